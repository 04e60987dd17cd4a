//! The `tensor` dialect as expression trees, which is how the front end, the planner and the sparsifier think of it.
//!
//! A [`Program`] says exactly what its function does: [`Program::read`] and [`Program::write`] lose nothing.

mod expr;
mod factoring;
mod fill;
pub mod long_sums;
mod operator;
mod presence;
mod read;
mod reduction;
pub mod result_size;
mod statement;
mod subscript;
pub mod transforms;
mod two_of_four;
mod write;

use std::rc::Rc;
use std::sync::Arc;

use sparsec_dialects::{Dim, LoopRole, TensorType};

pub use self::expr::Expr;
pub use self::factoring::Factoring;
pub use self::fill::{Fill, Rule};
pub use self::operator::Operator;
pub use self::presence::{AtMost, Leaf, Presence};
pub use self::reduction::reduce;
pub use self::statement::{Check, Program, Statement, Step, needed, needed_with};
pub use self::subscript::{Access, Affine, Bindings, Constraint, Gather, Indexed, Subscript, Term};
pub use self::two_of_four::TwoOfFour;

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

pub type IndexVar = Identity<IndexVarData>;

#[derive(Debug)]
pub struct IndexVarData {
    pub name: Arc<str>,
    pub size: Dim,
    pub sum_facts: SumFacts,
}

/// What is known of the sum that goes over an index.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SumFacts {
    /// Whether it may have so many terms that adding them one after another would lose digits.
    pub is_long: bool,
    /// Whether a long sum has no other index, so that it is short wherever this one takes few values.
    pub is_sole: bool,
    /// Whether an equation leaves only one value of the index a term, so that the sum adds nothing.
    pub is_single: bool,
    /// Whether its sum was written apart from others that a plan may join it with. Each is short, but two in one total
    /// need not be.
    pub is_merged: bool,
}

impl IndexVar {
    pub fn new(name: &str, size: Dim) -> IndexVar {
        Identity(Rc::new(IndexVarData { name: name.into(), size, sum_facts: SumFacts::default() }))
    }

    /// Another index with its name and size.
    pub fn summed_as(&self, summing: SumFacts) -> IndexVar {
        Identity(Rc::new(IndexVarData { name: self.name.clone(), size: self.size.clone(), sum_facts: summing }))
    }

    /// An index that nobody named takes the name of its dimension.
    pub fn over(size: &Dim) -> IndexVar {
        match size {
            Dim::Named(name) => IndexVar::new(&name.to_lowercase(), size.clone()),
            _ => IndexVar::new("i", size.clone()),
        }
    }
}

pub type TensorVar = Identity<TensorVarData>;

#[derive(Debug)]
pub struct TensorVarData {
    pub name: Arc<str>,
    pub ty: Arc<TensorType>,
}

impl TensorVar {
    pub fn new(name: &str, ty: impl Into<Arc<TensorType>>) -> TensorVar {
        Identity(Rc::new(TensorVarData { name: name.into(), ty: ty.into() }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub index: IndexVar,
    pub role: LoopRole,
}

impl Loop {
    pub fn serial(indices: &[IndexVar]) -> Vec<Loop> {
        indices.iter().map(|index| Loop { index: index.clone(), role: LoopRole::SERIAL }).collect()
    }

    /// The indices of `loops`, in the order in which they are visited.
    pub fn indices(loops: &[Loop]) -> Vec<IndexVar> {
        loops.iter().filter(|each| matches!(each.role, LoopRole::Visit { .. })).map(|each| each.index.clone()).collect()
    }
}
