//! The `tensor` dialect as expression trees in index notation. The front end builds these trees, the planner rewrites
//! and schedules them, and the sparsifier turns them into loops. Trees suit that work better than the IR's lists of
//! operations, because they are easy to match, copy and substitute into. [`Program::read`] and [`Program::write`]
//! convert between the two forms, and lose nothing.
//!
//! # Programs, steps and statements
//!
//! A [`Program`] is one kernel: its parameters, a list of steps that run in order, and its results. A [`Step`] is a
//! [`Statement`], which defines a tensor, or a [`Check`], which fails the call if the integers of a gather are out of
//! range.
//!
//! ```text
//! y[i] = sum[j](a[i, j] * x[j])
//! ```
//!
//! This statement has the result `y`, the index `i`, and an [`Expr`] as its body. Each [`Access`], such as `a[i, j]`,
//! reads one element. Programs are in SSA form: one statement defines each tensor, and nothing changes the tensor
//! afterwards. A statement also carries its *schedule*, a list of [`Loop`]s that affects only how it is computed.
//!
//! # Presence
//!
//! At each value of its indices, an expression is either *present* or *absent*. A read of a sparse tensor is present
//! where the tensor stores an entry, even if that entry is zero. A read of a dense tensor is present wherever its
//! subscripts are in range. The set of points at which an expression is present is its *pattern*, and an expression
//! that is present everywhere is *full*.
//!
//! An absent value differs from a stored zero in two ways:
//!
//! - Loops skip absent values, and a sparse result has no entry for them.
//! - An absent zero times anything is absent, even if the other factor is infinite or NaN. A stored zero is an ordinary
//!   number, so its product with infinity is NaN.
//!
//! Presence is thus part of a program's meaning, and every rewrite has to keep it.
//!
//! # Fill values
//!
//! An absent value still stands for a number, the expression's *fill value*. For a tensor that is 0, unless its format
//! says otherwise. For any other expression, it is worked out at compile time from the operands' fill values, together
//! with the pattern. With sparse `a` and `b`, and a dense `x`:
//!
//! | Expression | Present | Fill value |
//! |---|---|---|
//! | `a[i] * b[i]` | Where both are | 0 |
//! | `a[i] + b[i]` | Where either is | 0 |
//! | `a[i] * x[i]` | Where `a` is | 0 |
//! | `exp(a[i])` | Where `a` is | 1 |
//! | `a[i] + x[i]` | Everywhere | None |
//!
//! [`Operator::rule`] holds these rules for one operation. [`Expr::fill`] and [`Expr::presence`] apply them to a whole
//! tree.

mod balancing;
pub mod estimates;
mod expr;
mod factoring;
mod fill;
pub mod long_sums;
mod matrix_product;
mod operator;
mod presence;
pub mod presence_needs;
mod read;
mod reduction;
pub mod result_size;
pub mod sections;
mod statement;
mod subscript;
mod sweep;
pub mod transforms;
mod write;

use std::rc::Rc;
use std::sync::Arc;

use sparsec_dialects::{Dim, LoopRole, TensorType};

pub use self::balancing::Balancing;
pub use self::expr::Expr;
pub use self::factoring::Factoring;
pub use self::fill::{Fill, PresenceRule};
pub use self::matrix_product::MatrixProduct;
pub use self::operator::{Operator, byte_dot};
pub use self::presence::{AtMost, Leaf, Presence};
pub use self::reduction::reduce;
pub use self::statement::{Check, Program, Recurrence, Statement, Step, live_steps, live_steps_with_checks};
pub use self::subscript::{Access, Affine, Bindings, Constraint, Gather, Indexed, Subscript, Term};

/// The greatest depth of an expression tree. Every walk over a tree recurses, so this bounds the stack.
pub const MAX_DEPTH: usize = 256;

/// The most operations in one statement.
pub const MAX_NODES: usize = 2048;

/// The most loops around one operation.
pub const MAX_LOOPS: usize = 32;

/// A shared pointer that is compared and hashed by address, so that two variables with the same name stay distinct.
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

/// An index variable, such as the `i` of `a[i, j]`. It ranges over `0..size`.
pub type IndexVar = Identity<IndexVarData>;

#[derive(Debug)]
pub struct IndexVarData {
    pub name: Arc<str>,
    pub size: Dim,
    pub sum_facts: SumFacts,
}

/// What is known about the sum over an index. The facts live on the index, so they follow it when the planner moves the
/// sum.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SumFacts {
    /// Whether the sum may have so many terms that adding them one after another would lose accuracy. See
    /// [`long_sums`].
    pub is_long: bool,
    /// Whether this is the only index of a long sum. The sum is then short whenever the loop over this index is, as in
    /// a short row of a sparse matrix.
    pub is_sole: bool,
    /// Whether an equation is met by at most one value of the index. The sum then only selects a term, and does no
    /// addition.
    pub is_single: bool,
    /// Whether the sum was written separately from other sums that the planner may merge it with. Each may be short
    /// alone, but two that accumulate into one total count as a long sum.
    pub is_merged: bool,
}

impl IndexVar {
    pub fn new(name: &str, size: Dim) -> IndexVar {
        Identity(Rc::new(IndexVarData { name: name.into(), size, sum_facts: SumFacts::default() }))
    }

    /// Returns a new, distinct index with the same name and size, and these `sum_facts`.
    pub fn with_sum_facts(&self, sum_facts: SumFacts) -> IndexVar {
        Identity(Rc::new(IndexVarData { name: self.name.clone(), size: self.size.clone(), sum_facts }))
    }

    /// Returns a new index over a dimension of this `size`, named after it: `n` for `N`, and `i` if the size has no
    /// name.
    pub fn for_dimension(size: &Dim) -> IndexVar {
        match size {
            Dim::Named(name) => IndexVar::new(&name.to_lowercase(), size.clone()),
            _ => IndexVar::new("i", size.clone()),
        }
    }
}

/// A tensor in a [`Program`]: a parameter, or the result of a statement.
pub type TensorVar = Identity<TensorVarData>;

#[derive(Debug)]
pub struct TensorVarData {
    pub name: Arc<str>,
    pub ty: Arc<TensorType>,
    /// The tensor whose index arrays this one shares, if a plan has it share any. That one shares no other's.
    pattern_source: Option<TensorVar>,
}

impl TensorVar {
    pub fn new(name: &str, ty: impl Into<Arc<TensorType>>) -> TensorVar {
        Identity(Rc::new(TensorVarData { name: name.into(), ty: ty.into(), pattern_source: None }))
    }

    /// A tensor that is made of the index arrays of `source`, if there is one, and new values.
    pub fn with_pattern_of(name: &str, ty: impl Into<Arc<TensorType>>, source: Option<&TensorVar>) -> TensorVar {
        let pattern_source = source.map(|source| source.pattern_owner().clone());
        Identity(Rc::new(TensorVarData { name: name.into(), ty: ty.into(), pattern_source }))
    }

    /// The tensor that its index arrays belong to. Tensors with one owner have their entries at the same positions.
    pub fn pattern_owner(&self) -> &TensorVar {
        self.pattern_source.as_ref().unwrap_or(self)
    }
}

/// One entry of a schedule, which lists them from the outermost inwards. Each index has one entry whose role is
/// [`LoopRole::Visit`], the loop that binds it. Other entries for that index tile the loop, divide it among threads, or
/// give it hints.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub index: IndexVar,
    pub role: LoopRole,
}

impl Loop {
    /// Returns the default schedule: one plain loop for each of `indices`, in order.
    pub fn serial(indices: &[IndexVar]) -> Vec<Loop> {
        indices.iter().map(|index| Loop { index: index.clone(), role: LoopRole::SERIAL }).collect()
    }

    /// Returns the indices that `loops` bind, outermost first.
    pub fn indices(loops: &[Loop]) -> Vec<IndexVar> {
        let visits = loops.iter().filter(|entry| matches!(entry.role, LoopRole::Visit { .. }));
        visits.map(|entry| entry.index.clone()).collect()
    }
}
