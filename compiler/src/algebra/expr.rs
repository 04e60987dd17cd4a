//! Scalar expressions in index notation.

use sparsec_dialects::{Dim, Level, Opcode, Scalar};

use super::{Index, Loop, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub enum Subscript {
    Index(Index),
    /// A coordinate that is in range.
    Constant(u64),
    /// An element of a dense tensor of integers, and the size of the dimension that it is a coordinate of.
    Gather(Box<Access>, Dim),
}

/// What an access makes of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Value,
    /// 1 where it is stored.
    Stored,
    /// 1 where it is not zero, and absent where it is.
    Nonzero,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub tensor: Tensor,
    /// One for each dimension.
    pub subscripts: Vec<Subscript>,
    pub view: View,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Read(Access),
    Literal(f64, Scalar),
    /// A coordinate in a dimension of this size, as a number.
    Coordinate(Subscript, Dim),
    Size(Dim),
    Cast(Scalar, Box<Expr>),
    Neg(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    Sum(Vec<Loop>, Box<Expr>),
}

impl View {
    pub const OPCODES: [(View, Opcode); 3] =
        [(View::Value, Opcode::Read), (View::Stored, Opcode::Stored), (View::Nonzero, Opcode::Nonzero)];
}

impl Operator {
    pub const ALL: [Operator; 4] = [Operator::Add, Operator::Sub, Operator::Mul, Operator::Div];

    pub fn opcode(self) -> Opcode {
        match self {
            Operator::Add => Opcode::Add,
            Operator::Sub => Opcode::Sub,
            Operator::Mul => Opcode::Mul,
            Operator::Div => Opcode::Div,
        }
    }
}

impl Subscript {
    pub fn is(&self, index: &Index) -> bool {
        matches!(self, Subscript::Index(own) if own == index)
    }

    /// Whether `test` holds for any index that the subscript depends on.
    pub fn any_index(&self, test: &mut impl FnMut(&Index) -> bool) -> bool {
        match self {
            Subscript::Index(index) => test(index),
            Subscript::Constant(_) => false,
            Subscript::Gather(access, _) => access.subscripts.iter().any(|subscript| subscript.any_index(test)),
        }
    }

    pub fn uses(&self, index: &Index) -> bool {
        self.any_index(&mut |own| own == index)
    }

    fn add_indices(&self, indices: &mut Vec<Index>) {
        self.any_index(&mut |index| {
            if !indices.contains(index) {
                indices.push(index.clone());
            }
            false
        });
    }

    fn substitute(&self, bindings: &[(Index, Subscript)]) -> Subscript {
        match self {
            Subscript::Index(index) => {
                bindings.iter().find(|(old, _)| old == index).map_or(self, |(_, new)| new).clone()
            }
            Subscript::Constant(_) => self.clone(),
            Subscript::Gather(access, size) => Subscript::Gather(access.substitute(bindings).into(), size.clone()),
        }
    }
}

impl Access {
    pub fn new(tensor: &Tensor, indices: &[Index]) -> Access {
        Access {
            tensor: tensor.clone(),
            subscripts: indices.iter().cloned().map(Subscript::Index).collect(),
            view: View::Value,
        }
    }

    /// Each level of the tensor, with its subscript.
    pub fn levels(&self) -> impl DoubleEndedIterator<Item = (&Level, &Subscript)> {
        self.tensor.ty.encoding.levels().iter().map(|level| (level, &self.subscripts[level.dimension]))
    }

    pub fn is_dense(&self) -> bool {
        self.tensor.ty.encoding.is_dense()
    }

    pub fn uses(&self, index: &Index) -> bool {
        self.subscripts.iter().any(|subscript| subscript.uses(index))
    }

    pub fn indices(&self) -> Vec<Index> {
        let mut indices = Vec::new();
        self.levels().for_each(|(_, subscript)| subscript.add_indices(&mut indices));
        indices
    }

    pub fn substitute(&self, bindings: &[(Index, Subscript)]) -> Access {
        let subscripts = self.subscripts.iter().map(|subscript| subscript.substitute(bindings)).collect();
        Access { tensor: self.tensor.clone(), subscripts, view: self.view }
    }
}

impl Expr {
    pub fn binary(operator: Operator, left: Expr, right: Expr) -> Expr {
        Expr::Binary(operator, left.into(), right.into())
    }

    /// The product of `factors`, or 1 if there are none.
    pub fn product(factors: impl IntoIterator<Item = Expr>, element: Scalar) -> Expr {
        factors
            .into_iter()
            .reduce(|left, right| Expr::binary(Operator::Mul, left, right))
            .unwrap_or(Expr::Literal(1.0, element))
    }

    pub fn sum(indices: &[Index], body: Expr) -> Expr {
        if indices.is_empty() { body } else { Expr::Sum(Loop::serial(indices), body.into()) }
    }

    pub fn cast(self, to: Scalar) -> Expr {
        if self.element() == to { self } else { Expr::Cast(to, self.into()) }
    }

    pub fn element(&self) -> Scalar {
        match self {
            Expr::Read(access) => access.tensor.ty.element,
            Expr::Literal(_, element) | Expr::Cast(element, _) => *element,
            Expr::Coordinate(..) | Expr::Size(_) => Scalar::Index,
            Expr::Neg(operand) | Expr::Binary(_, _, operand) | Expr::Sum(_, operand) => operand.element(),
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Expr> {
        let (first, second) = match self {
            Expr::Read(_) | Expr::Literal(..) | Expr::Coordinate(..) | Expr::Size(_) => (None, None),
            Expr::Cast(_, operand) | Expr::Neg(operand) | Expr::Sum(_, operand) => (Some(&**operand), None),
            Expr::Binary(_, left, right) => (Some(&**left), Some(&**right)),
        };
        first.into_iter().chain(second)
    }

    /// The same operation, on what `map` makes of each operand.
    pub fn map_children(&self, mut map: impl FnMut(&Expr) -> Expr) -> Expr {
        match self {
            Expr::Read(_) | Expr::Literal(..) | Expr::Coordinate(..) | Expr::Size(_) => self.clone(),
            Expr::Cast(to, operand) => Expr::Cast(*to, map(operand).into()),
            Expr::Neg(operand) => Expr::Neg(map(operand).into()),
            Expr::Binary(operator, left, right) => Expr::binary(*operator, map(left), map(right)),
            Expr::Sum(loops, body) => Expr::Sum(loops.clone(), map(body).into()),
        }
    }

    /// Whether `test` holds for this node or any below it.
    pub fn any(&self, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        test(self) || self.children().any(|child| child.any(test))
    }

    pub fn has_sum(&self) -> bool {
        self.any(&mut |node| matches!(node, Expr::Sum(..)))
    }

    pub fn uses(&self, index: &Index) -> bool {
        self.any(&mut |node| match node {
            Expr::Read(access) => access.uses(index),
            Expr::Coordinate(subscript, _) => subscript.uses(index),
            _ => false,
        })
    }

    /// The distinct accesses, not counting those inside subscripts.
    pub fn accesses(&self) -> Vec<&Access> {
        fn collect<'a>(expr: &'a Expr, accesses: &mut Vec<&'a Access>) {
            match expr {
                Expr::Read(access) if !accesses.contains(&access) => accesses.push(access),
                _ => expr.children().for_each(|child| collect(child, accesses)),
            }
        }
        let mut accesses = Vec::new();
        collect(self, &mut accesses);
        accesses
    }

    /// The indices that the expression uses and does not sum over.
    pub fn free_indices(&self) -> Vec<Index> {
        fn collect(expr: &Expr, indices: &mut Vec<Index>) {
            match expr {
                Expr::Read(access) => access.levels().for_each(|(_, subscript)| subscript.add_indices(indices)),
                Expr::Coordinate(subscript, _) => subscript.add_indices(indices),
                _ => expr.children().for_each(|child| collect(child, indices)),
            }
            if let Expr::Sum(loops, _) = expr {
                indices.retain(|index| loops.iter().all(|each| each.index != *index));
            }
        }
        let mut indices = Vec::new();
        collect(self, &mut indices);
        indices
    }

    pub fn nodes(&self) -> usize {
        1 + self.children().map(Expr::nodes).sum::<usize>()
    }

    pub fn depth(&self) -> usize {
        1 + self.children().map(Expr::depth).max().unwrap_or(0)
    }

    /// The most summed indices around any one operation.
    pub fn loop_depth(&self) -> usize {
        let own = if let Expr::Sum(loops, _) = self { loops.len() } else { 0 };
        own + self.children().map(Expr::loop_depth).max().unwrap_or(0)
    }

    /// Replaces free indices. Sums get fresh indices, so that no two copies of an expression share one.
    pub fn substitute(&self, bindings: &[(Index, Subscript)]) -> Expr {
        match self {
            Expr::Read(access) => Expr::Read(access.substitute(bindings)),
            Expr::Coordinate(subscript, size) => Expr::Coordinate(subscript.substitute(bindings), size.clone()),
            Expr::Sum(loops, body) => {
                let old = Loop::indices(loops);
                let fresh: Vec<Index> = old.iter().map(|index| Index::new(&index.name, index.size.clone())).collect();
                let renamed = old.into_iter().zip(fresh.iter().cloned().map(Subscript::Index));
                Expr::sum(&fresh, body.substitute(&renamed.chain(bindings.iter().cloned()).collect::<Vec<_>>()))
            }
            _ => self.map_children(|child| child.substitute(bindings)),
        }
    }
}
