//! Loops, scans, slices and the functions of whole arrays.

use super::{Case, Expr, Id};

#[derive(Clone, Debug, PartialEq)]
pub enum Loop {
    While(Expr),
    /// `counter` is a scalar with the role [`super::Role::Counter`].
    For {
        counter: Id,
        bounds: [Expr; 2],
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scan {
    pub index: Id,
    pub is_reversed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    /// A negative one counts from the end.
    Number(i64),
    /// `dimension / divisor - less`, which counts as 0 if it is negative and bounds a range.
    Formula { dimension: Id, divisor: i64, less: i64 },
}

/// What a slice takes along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selector {
    Range {
        start: Option<Bound>,
        stop: Option<Bound>,
        step: i64,
    },
    One(Bound),
    /// The coordinate that this scalar holds.
    Scalar(Id),
}

/// A function of whole arrays. An `axis` of `None` stands for all elements in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    Slice(Vec<Selector>),
    /// The new dimensions, with `None` for -1.
    Reshape(Vec<Option<Id>>),
    Concat {
        axis: usize,
    },
    Stack {
        axis: usize,
    },
    Kron,
    Diag {
        offset: i64,
    },
    Compress {
        axis: usize,
    },
    Nonzero,
    FromCoordinates(Vec<Id>),
    Best {
        is_greatest: bool,
        axis: Option<usize>,
    },
    /// One of the two results of `top_k`. `count` is a dimension.
    TopK {
        count: Id,
        gives_indices: bool,
    },
    Cumsum {
        axis: Option<usize>,
    },
    SolveTriangular {
        is_lower: bool,
        has_unit_diagonal: bool,
    },
}

impl Loop {
    /// The condition, or the bounds.
    pub fn head(&self) -> &[Expr] {
        match self {
            Loop::While(condition) => std::slice::from_ref(condition),
            Loop::For { bounds, .. } => bounds,
        }
    }
}

impl Bound {
    pub fn value(self, case: &Case) -> i64 {
        match self {
            Bound::Number(number) => number,
            Bound::Formula { dimension, divisor, less } => (case.signed_size(dimension) / divisor - less).max(0),
        }
    }
}

impl Selector {
    pub const ALL: Selector = Selector::Range { start: None, stop: None, step: 1 };

    /// The coordinates that a range takes from an axis of this `size`, as Python's `range(size)[start:stop:step]`.
    /// `None` for any other selector.
    pub fn range(self, case: &Case, size: usize) -> Option<Vec<usize>> {
        let Selector::Range { start, stop, step } = self else { return None };
        let size = size as i64;
        let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
        let clamped = |bound: Bound| match bound.value(case) {
            from_end @ ..0 => (from_end + size).max(low),
            from_start => from_start.min(high),
        };
        let (first, end) = if step > 0 { (low, high) } else { (high, low) };
        let (first, end) = (start.map_or(first, clamped), stop.map_or(end, clamped));
        let all = std::iter::successors(Some(first), |at| Some(at + step));
        Some(all.take_while(|at| (end - at) * step > 0).map(|at| at as usize).collect())
    }
}

/// The scalars that `selectors` read.
pub fn scalars_in(selectors: &[Selector]) -> impl Iterator<Item = Id> {
    selectors.iter().filter_map(|selector| if let Selector::Scalar(scalar) = selector { Some(*scalar) } else { None })
}
