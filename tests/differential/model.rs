//! A generated kernel, and its text.

use sparsec_dialects::{Encoding, Scalar};
use sparsec_runtime::Tensor;

/// Index number `n` always ranges over dimension number `n % sizes.len()`.
pub type Index = usize;

#[derive(Clone)]
pub enum Subscript {
    Index(Index),
    /// The vector of integers with this number, at an index.
    Gather(usize, Index),
}

#[derive(Clone)]
pub enum Expr {
    Read(usize, Vec<Subscript>),
    Literal(f64),
    Coordinate(Index),
    Neg(Box<Expr>),
    Binary(char, Box<Expr>, Box<Expr>),
    Sum(Index, Box<Expr>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Param,
    Let,
    Result,
}

pub struct Declared {
    pub role: Role,
    pub element: Scalar,
    pub dimensions: Vec<usize>,
    pub encoding: Encoding,
}

pub struct Statement {
    pub target: usize,
    pub indices: Vec<Index>,
    pub adds: bool,
    pub value: Expr,
}

#[derive(Default)]
pub struct Case {
    pub sizes: Vec<usize>,
    /// Whether each dimension is written as a number.
    pub is_literal: Vec<bool>,
    pub tensors: Vec<Declared>,
    pub statements: Vec<Statement>,
    /// One for each parameter, in order.
    pub arguments: Vec<Tensor<'static>>,
}

fn joined(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn subscripted(tensor: usize, subscripts: impl IntoIterator<Item = String>) -> String {
    match joined(subscripts) {
        none if none.is_empty() => format!("t{tensor}"),
        some => format!("t{tensor}[{some}]"),
    }
}

impl Expr {
    fn text(&self) -> String {
        let subscript = |subscript: &Subscript| match subscript {
            Subscript::Index(index) => format!("i{index}"),
            Subscript::Gather(ids, index) => format!("t{ids}[i{index}]"),
        };
        match self {
            Expr::Read(tensor, subscripts) => subscripted(*tensor, subscripts.iter().map(subscript)),
            Expr::Literal(value) => format!("{value:?}"),
            Expr::Coordinate(index) => format!("i{index}"),
            Expr::Neg(operand) => format!("-{}", operand.text()),
            Expr::Binary(operator, left, right) => format!("({} {operator} {})", left.text(), right.text()),
            Expr::Sum(index, body) => format!("sum[i{index}]({})", body.text()),
        }
    }
}

impl Case {
    pub fn size(&self, index: Index) -> usize {
        self.sizes[index % self.sizes.len()]
    }

    pub fn shape(&self, tensor: usize) -> Vec<usize> {
        self.tensors[tensor].dimensions.iter().map(|&dimension| self.sizes[dimension]).collect()
    }

    /// The dimensions that the signature names.
    pub fn named_sizes(&self) -> Vec<(String, u64)> {
        let is_named = |dimension: &usize| {
            !self.is_literal[*dimension]
                && self.tensors.iter().any(|tensor| tensor.role != Role::Let && tensor.dimensions.contains(dimension))
        };
        (0..self.sizes.len())
            .filter(is_named)
            .map(|dimension| (format!("D{dimension}"), self.sizes[dimension] as u64))
            .collect()
    }

    pub fn source(&self) -> String {
        let size = |&dimension: &usize| {
            if self.is_literal[dimension] { self.sizes[dimension].to_string() } else { format!("D{dimension}") }
        };
        let declarations = |role: Role| {
            let own = self.tensors.iter().enumerate().filter(|(_, tensor)| tensor.role == role);
            joined(own.map(|(number, tensor)| {
                format!(
                    "t{number}: {}[{}] {}",
                    tensor.element,
                    joined(tensor.dimensions.iter().map(size)),
                    tensor.encoding
                )
            }))
        };
        let statement = |statement: &Statement| {
            let keyword = if self.tensors[statement.target].role == Role::Let { "let " } else { "" };
            let target = subscripted(statement.target, statement.indices.iter().map(|index| format!("i{index}")));
            format!("    {keyword}{target} {} {}\n", if statement.adds { "+=" } else { "=" }, statement.value.text())
        };
        let body: String = self.statements.iter().map(statement).collect();
        format!("kernel k({}) -> ({}) {{\n{body}}}\n", declarations(Role::Param), declarations(Role::Result))
    }
}
