//! The `tensor` dialect as expression trees, which is how the front end, the planner and the sparsifier think of it.
//!
//! A [`Program`] says exactly what its function does: [`Program::read`] and [`Program::write`] lose nothing.

mod expr;
mod presence;
mod read;
mod write;

use std::rc::Rc;
use std::sync::Arc;

use sparsec_dialects::{Dim, Role, Span, TensorType};

pub use expr::{Access, Expr, Operator, Subscript, View};

/// The deepest expression. Every walk over one recurses, so this bounds the stack.
pub const MAX_DEPTH: usize = 256;

/// The most operations in one statement.
pub const MAX_NODES: usize = 2048;

/// The most loops around one operation.
pub const MAX_LOOPS: usize = 32;

/// A shared record that is equal only to its own clones.
#[derive(Debug)]
pub struct Identity<T>(Rc<T>);

impl<T> Clone for Identity<T> {
    fn clone(&self) -> Self {
        Identity(self.0.clone())
    }
}

impl<T> PartialEq for Identity<T> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Identity<T> {}

impl<T> std::hash::Hash for Identity<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.0).hash(state);
    }
}

impl<T> std::ops::Deref for Identity<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

pub type Index = Identity<IndexData>;

#[derive(Debug)]
pub struct IndexData {
    pub name: Arc<str>,
    pub size: Dim,
}

impl Index {
    pub fn new(name: &str, size: Dim) -> Index {
        Identity(Rc::new(IndexData { name: name.into(), size }))
    }

    /// An index that nobody named takes the name of its dimension.
    pub fn over(size: &Dim) -> Index {
        match size {
            Dim::Named(name) => Index::new(&name.to_lowercase(), size.clone()),
            _ => Index::new("i", size.clone()),
        }
    }
}

pub type Tensor = Identity<TensorData>;

#[derive(Debug)]
pub struct TensorData {
    pub name: Arc<str>,
    pub ty: Arc<TensorType>,
}

impl Tensor {
    pub fn new(name: &str, ty: impl Into<Arc<TensorType>>) -> Tensor {
        Identity(Rc::new(TensorData { name: name.into(), ty: ty.into() }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub index: Index,
    pub role: Role,
}

impl Loop {
    pub fn serial(indices: &[Index]) -> Vec<Loop> {
        indices.iter().map(|index| Loop { index: index.clone(), role: Role::SERIAL }).collect()
    }

    /// The indices of `loops`, in the order in which they are visited.
    pub fn indices(loops: &[Loop]) -> Vec<Index> {
        loops.iter().filter(|each| matches!(each.role, Role::Visit { .. })).map(|each| each.index.clone()).collect()
    }
}

/// `result[indices] = body`, summed over any other index that `loops` visits.
#[derive(Clone, Debug)]
pub struct Statement {
    pub result: Tensor,
    pub indices: Vec<Index>,
    pub loops: Vec<Loop>,
    /// A tensor whose pattern the result takes.
    pub pattern: Option<Tensor>,
    pub body: Expr,
    pub location: Span,
}

impl Statement {
    pub fn new(result: Tensor, indices: Vec<Index>, body: Expr, location: Span) -> Statement {
        Statement { result, loops: Loop::serial(&indices), indices, pattern: None, body, location }
    }

    /// The result's element at the statement's indices.
    pub fn target(&self) -> Access {
        Access::new(&self.result, &self.indices)
    }

    /// The result's indices in the order of its levels.
    pub fn level_indices(&self) -> Vec<Index> {
        self.result.ty.encoding.levels().iter().map(|level| self.indices[level.dimension].clone()).collect()
    }

    /// The element of `lender` that lies at the same place in its levels as the result's does.
    pub fn aligned(&self, lender: &Tensor) -> Access {
        let mut indices = self.indices.clone();
        for (level, index) in lender.ty.encoding.levels().iter().zip(self.level_indices()) {
            indices[level.dimension] = index;
        }
        Access::new(lender, &indices)
    }

    /// The indices that the statement's own loops sum over.
    pub fn summed(&self) -> Vec<Index> {
        Loop::indices(&self.loops).into_iter().filter(|index| !self.indices.contains(index)).collect()
    }

    /// The result's element as one expression, whatever the plan.
    pub fn summed_body(&self) -> Expr {
        Expr::sum(&self.summed(), self.body.clone())
    }

    /// Whether the result's entries have to be put together one by one.
    pub fn is_assembled(&self) -> bool {
        !self.result.ty.encoding.is_dense() && self.pattern.is_none()
    }

    /// How many of the outer loops follow the order of the result's levels, and how many levels they visit.
    pub fn ordered_prefix(&self) -> (usize, usize) {
        let (order, mut levels) = (self.level_indices(), 0);
        let follows = |each: &&Loop| {
            let follows = order.get(levels) == Some(&each.index);
            levels += usize::from(follows && matches!(each.role, Role::Visit { .. }));
            follows
        };
        (self.loops.iter().take_while(follows).count(), levels)
    }
}

/// Fails unless every integer that `access` reads can be a coordinate of a dimension of this `size`.
#[derive(Clone, Debug)]
pub struct Check {
    pub access: Access,
    pub size: Dim,
    pub place: Arc<str>,
    pub location: Span,
}

#[derive(Clone, Debug)]
pub enum Step {
    Compute(Statement),
    Check(Check),
}

#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    pub params: Vec<Tensor>,
    pub steps: Vec<Step>,
    pub results: Vec<Tensor>,
    pub location: Span,
}
