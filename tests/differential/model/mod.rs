//! The tests' own representation of a kernel and its arguments: a [`Case`].
//!
//! It shares nothing with the compiler's IR, so that a fault in the compiler cannot hide in the reference too.

mod calls;
mod element;
mod flow;
mod format;
mod lines;
mod source;
mod whole_array;

use std::collections::BTreeSet;

pub use element::{Element, ElementKind};
pub use flow::{Bound, Function, Loop, Scan, Selector};
pub use format::{Format, Level, LevelKind, Part};

/// The position of an index, a dimension or a tensor in the corresponding list of its [`Case`].
pub type Id = usize;
pub type Point = Vec<usize>;

/// The size that every dimension of a hypersparse case has when the compiler sees it.
pub const HUGE: usize = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dimension {
    Named(usize),
    Literal(usize),
    /// A size that a slice or a function makes. It is written as a name, for which the caller gives no size.
    Inferred(usize),
    /// `(input - window) / stride + 1`
    Windows {
        input: Id,
        window: Id,
        stride: i64,
    },
    /// `factor * base + 1`
    Spread {
        base: Id,
        factor: i64,
    },
}

/// What a gather does with an index that is out of range: the `mode` of `take`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GatherMode {
    Strict,
    Clip,
    Wrap,
    Fill,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subscript {
    Index(Id),
    /// The sum of each weight times its index in `terms`, the size of the dimension `size` if there is one, and
    /// `offset`.
    Affine {
        terms: Vec<(i64, Id)>,
        size: Option<Id>,
        offset: i64,
    },
    /// The value of the integer tensor `ids`, read `at` these subscripts.
    Gather {
        ids: Id,
        at: Vec<Subscript>,
        mode: GatherMode,
    },
    /// An axis of literal size 1, which a whole-array statement broadcasts.
    Broadcast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Add,
    Sub,
    Mul,
    Div,
    Neg,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
    And,
    Or,
    Not,
    Where,
    Min,
    Max,
    Abs,
    Sqrt,
    Exp,
    Log,
    Tanh,
    Pow,
    Conj,
    Stored,
    Dense,
    Keep,
    DropZeros,
    Cast(Element),
}

impl Op {
    pub const COMPARISONS: [Op; 6] = [Op::Less, Op::LessEqual, Op::Greater, Op::GreaterEqual, Op::Equal, Op::NotEqual];

    pub fn of(self, operands: impl Into<Vec<Expr>>) -> Expr {
        Expr::Apply(self, operands.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Prod,
    Min,
    Max,
    Any,
    All,
}

impl Reduction {
    pub fn over(self, indices: impl Into<Vec<Id>>, body: Expr) -> Expr {
        Expr::Reduce(self, indices.into(), Box::new(body))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Read(Id, Vec<Subscript>),
    /// Never negative. A whole number is written as an integer.
    Literal(f64),
    Index(Id),
    Size(Id),
    Apply(Op, Vec<Expr>),
    Reduce(Reduction, Vec<Id>, Box<Expr>),
    /// A function of these tensors. It can only be the whole value of a temporary.
    Call(Function, Vec<Id>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Param,
    Inout,
    Result,
    Let,
    /// A `let` that has no name in the source, since its value is written wherever it is read.
    Inline,
    /// A `var` that is declared with its type.
    Var,
    /// A `var` that takes its type from its first value.
    UntypedVar,
    Counter,
}

impl Role {
    pub fn is_temporary(self) -> bool {
        matches!(self, Role::Let | Role::Inline)
    }
}

/// One entry of an argument. For an integer tensor, `re` is a whole number within the type's range.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub at: Point,
    pub re: f64,
    pub im: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorDecl {
    pub role: Role,
    /// For a `let` this is only the generator's guess, and the evaluator infers the real type.
    pub element: Element,
    pub dimensions: Vec<Id>,
    pub format: Format,
    /// An argument's entries, in any order. Entries at the same point are summed.
    pub entries: Vec<Entry>,
}

/// How a statement is written in the source text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notation {
    Indices,
    /// Index notation, with each literal named by a `let`.
    NamedConstants,
    WholeArray,
    /// Whole-array syntax, with `einsum` wherever it can be used.
    Einsum,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub target: Id,
    /// The subscripts on the left side.
    pub place: Vec<Subscript>,
    /// The operation of `+=`, `-=`, `min=` or `max=`.
    pub update: Option<Op>,
    pub value: Expr,
    pub notation: Notation,
    /// The loops around the statement, from the outermost.
    pub within: Vec<Id>,
    pub scan: Option<Scan>,
    /// The slice of the target that is assigned. `place` then has an index for each axis of the slice.
    pub slice: Option<Vec<Selector>>,
}

/// A kernel with its arguments. A tensor that no statement mentions is not part of the kernel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Case {
    pub dimensions: Vec<Dimension>,
    /// The dimension that each index ranges over.
    pub indices: Vec<Id>,
    pub tensors: Vec<TensorDecl>,
    pub statements: Vec<Statement>,
    pub loops: Vec<Loop>,
    /// Whether the compiler sees the coordinates spread over dimensions of size [`HUGE`].
    pub is_hypersparse: bool,
}

/// Every point of `shape`, in row-major order.
pub fn points(shape: &[usize]) -> impl Iterator<Item = Point> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut point = vec![0; shape.len()];
        for (coordinate, size) in point.iter_mut().zip(shape).rev() {
            (*coordinate, flat) = (flat % size, flat / size);
        }
        point
    })
}

/// The row-major offset of `point`.
pub fn flat(point: &[usize], shape: &[usize]) -> usize {
    point.iter().zip(shape).fold(0, |flat, (coordinate, size)| flat * size + coordinate)
}

/// One subscript for each of `indices`, which is just that index.
pub fn plain(indices: &[Id]) -> Vec<Subscript> {
    indices.iter().copied().map(Subscript::Index).collect()
}

/// Returns the indices, or `None` if some subscript is more than a single index.
pub fn as_plain_indices(subscripts: &[Subscript]) -> Option<Vec<Id>> {
    subscripts
        .iter()
        .map(|subscript| if let Subscript::Index(index) = subscript { Some(*index) } else { None })
        .collect()
}

/// Returns the subscripts, followed by all that are nested in their gathers.
pub fn flatten_subscripts(subscripts: &[Subscript]) -> Vec<&Subscript> {
    let inner = subscripts.iter().flat_map(|subscript| match subscript {
        Subscript::Gather { at, .. } => flatten_subscripts(at),
        _ => Vec::new(),
    });
    subscripts.iter().chain(inner).collect()
}

pub fn indices_in(subscripts: &[Subscript]) -> BTreeSet<Id> {
    let direct_indices = |subscript: &Subscript| match subscript {
        Subscript::Index(index) => vec![*index],
        Subscript::Affine { terms, .. } => terms.iter().map(|term| term.1).collect(),
        _ => Vec::new(),
    };
    flatten_subscripts(subscripts).into_iter().flat_map(direct_indices).collect()
}

/// The integer tensors that the gathers among `subscripts` read.
fn ids_in(subscripts: &[Subscript]) -> impl Iterator<Item = Id> {
    let ids = |subscript: &Subscript| if let Subscript::Gather { ids, .. } = subscript { Some(*ids) } else { None };
    flatten_subscripts(subscripts).into_iter().filter_map(ids)
}

impl Expr {
    pub fn operands(&self) -> &[Expr] {
        match self {
            Expr::Apply(_, operands) => operands,
            Expr::Reduce(_, _, body) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    /// The expression and everything in it.
    pub fn parts(&self) -> Vec<&Expr> {
        std::iter::once(self).chain(self.operands().iter().flat_map(Expr::parts)).collect()
    }

    pub fn subscripts(&self) -> Vec<&Subscript> {
        self.parts()
            .into_iter()
            .flat_map(|part| if let Expr::Read(_, at) = part { flatten_subscripts(at) } else { vec![] })
            .collect()
    }

    /// Whether `index` is a whole subscript of some read in the expression. The language infers an index's size from
    /// such a read.
    pub fn sizes(&self, index: Id) -> bool {
        self.subscripts().contains(&&Subscript::Index(index))
    }

    pub fn tensors_read(&self) -> impl Iterator<Item = Id> {
        let read = |part: &Expr| match part {
            Expr::Read(tensor, subscripts) => [*tensor].into_iter().chain(ids_in(subscripts)).collect(),
            Expr::Call(Function::Slice(selectors), operands) => {
                flow::scalars_in(selectors).chain([operands[0]]).collect()
            }
            Expr::Call(_, operands) => operands.clone(),
            _ => Vec::new(),
        };
        self.parts().into_iter().flat_map(read)
    }

    pub fn free_indices(&self) -> BTreeSet<Id> {
        match self {
            Expr::Read(_, subscripts) => indices_in(subscripts),
            Expr::Index(index) => [*index].into(),
            Expr::Reduce(_, bound, body) => &body.free_indices() - &bound.iter().copied().collect(),
            _ => self.operands().iter().flat_map(Expr::free_indices).collect(),
        }
    }
}

impl Statement {
    /// `target[place] = value`, outside any loop.
    pub fn new(target: Id, place: Vec<Subscript>, value: Expr) -> Statement {
        let (notation, within) = (Notation::Indices, Vec::new());
        Statement { target, place, update: None, value, notation, within, scan: None, slice: None }
    }

    pub fn is_whole_array(&self) -> bool {
        matches!(self.notation, Notation::WholeArray | Notation::Einsum)
    }

    /// Whether the left side is distinct indices, which visit each element once.
    pub fn covers_its_target(&self) -> bool {
        let is_whole = self.slice.iter().flatten().all(|selector| *selector == Selector::ALL);
        is_whole && as_plain_indices(&self.place).is_some() && indices_in(&self.place).len() == self.place.len()
    }

    pub fn subscripts(&self) -> impl Iterator<Item = &Subscript> {
        flatten_subscripts(&self.place).into_iter().chain(self.value.subscripts())
    }

    pub fn tensors_read(&self) -> impl Iterator<Item = Id> {
        let scalars = flow::scalars_in(self.slice.as_deref().unwrap_or_default());
        self.value.tensors_read().chain(ids_in(&self.place)).chain(scalars)
    }
}

impl Case {
    /// The size of a dimension. A formula may give a negative size.
    pub fn signed_size(&self, dimension: Id) -> i64 {
        match self.dimensions[dimension] {
            Dimension::Named(size) | Dimension::Literal(size) | Dimension::Inferred(size) => size as i64,
            Dimension::Windows { input, window, stride } => {
                (self.signed_size(input) - self.signed_size(window)).div_euclid(stride) + 1
            }
            Dimension::Spread { base, factor } => factor * self.signed_size(base) + 1,
        }
    }

    pub fn size(&self, dimension: Id) -> usize {
        self.signed_size(dimension).max(0) as usize
    }

    pub fn is_formula(&self, dimension: Id) -> bool {
        matches!(self.dimensions[dimension], Dimension::Windows { .. } | Dimension::Spread { .. })
    }

    pub fn extent(&self, index: Id) -> usize {
        self.size(self.indices[index])
    }

    pub fn shape(&self, tensor: Id) -> Vec<usize> {
        self.tensors[tensor].dimensions.iter().map(|&dimension| self.size(dimension)).collect()
    }

    /// The kernel's tensors that have one of `roles`.
    pub fn with_roles(&self, roles: &[Role]) -> Vec<Id> {
        let mut mentioned = BTreeSet::new();
        for statement in &self.statements {
            let heads = statement.within.iter().flat_map(|&id| self.loops[id].head());
            mentioned
                .extend(statement.tensors_read().chain([statement.target]).chain(heads.flat_map(Expr::tensors_read)));
        }
        mentioned.into_iter().filter(|&tensor| roles.contains(&self.tensors[tensor].role)).collect()
    }

    pub fn inputs(&self) -> Vec<Id> {
        self.with_roles(&[Role::Param, Role::Inout])
    }

    /// The results and then the `inout` parameters, which is the order in which a call delivers them.
    pub fn outputs(&self) -> Vec<Id> {
        [self.with_roles(&[Role::Result]), self.with_roles(&[Role::Inout])].concat()
    }

    pub fn signature(&self) -> Vec<Id> {
        self.with_roles(&[Role::Param, Role::Inout, Role::Result])
    }

    pub fn dimensions_of(&self, tensors: &[Id]) -> BTreeSet<Id> {
        tensors.iter().flat_map(|&tensor| self.tensors[tensor].dimensions.iter().copied()).collect()
    }

    /// The names and sizes of the dimensions that no argument has, and that the caller must therefore set.
    pub fn caller_sizes(&self) -> Vec<(String, u64)> {
        let unbound = &self.dimensions_of(&self.outputs()) - &self.dimensions_of(&self.inputs());
        let named = unbound.into_iter().filter(|&dimension| matches!(self.dimensions[dimension], Dimension::Named(_)));
        named.map(|dimension| (self.dimension_text(dimension), self.size(dimension) as u64)).collect()
    }
}
