//! Gives names to the sizes that MLIR writes as `?`, because every dimension in sparsec has a name, a number or a
//! formula.
//!
//! Axis 1 of the first argument starts as `arg0_1`. Axes that share a loop are then merged under one name, so that each
//! call checks that their sizes agree. A size that the function computes from other sizes becomes a formula.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Dim, MAX_SIZE, MathFunction, Scalar};
use sparsec_mlir_messages::{ParsedOp, ParsedValue};

use super::{ImportResult, Importer};
use crate::tensor::{Expr, Operator, Term};

/// A union-find structure over the names of sizes.
#[derive(Default)]
pub struct SizeNames {
    /// For each name that has been merged away, the size that replaces it.
    equal: FxHashMap<String, Dim>,
    /// The positions of the `index` arguments that are used as sizes.
    pub arguments: Vec<usize>,
}

impl SizeNames {
    /// The representative of all the sizes that are known to equal `name`.
    pub fn resolve(&self, name: &str) -> Dim {
        let mut size = Dim::Named(name.into());
        while let Dim::Named(name) = &size
            && let Some(next) = self.equal.get(&**name)
        {
            size = next.clone();
        }
        size
    }

    /// Records that two sizes are equal. Nothing is recorded for a formula, because a parameter's size cannot be one.
    pub fn equate(&mut self, first: &Dim, second: &Dim) {
        let mut sizes =
            [first, second].map(|size| if let Dim::Named(name) = size { self.resolve(name) } else { size.clone() });
        // Choose the representative: a constant first, then the shortest name. So a size argument (`arg1`) comes before
        // an axis (`arg0_1`), and an earlier argument before a later one.
        sizes.sort_by_key(|size| if let Dim::Named(name) = size { Some((name.len(), name.clone())) } else { None });
        if let [kept @ (Dim::Fixed(_) | Dim::Named(_)), other @ Dim::Named(name)] = &sizes
            && kept != other
        {
            self.equal.insert(name.to_string(), kept.clone());
        }
    }
}

impl Importer<'_> {
    /// Imports a `tensor.dim`.
    pub(super) fn import_dim(&mut self, op: &ParsedOp) -> ImportResult<Expr> {
        let shape = self.tensor(&op.operands[0])?.ty.shape;
        let axis = if let Expr::Literal(axis, _) = self.scalar(&op.operands[1])? { axis.as_integer() } else { None };
        let size = axis.and_then(|axis| shape.get(usize::try_from(axis).ok()?));
        let size = size.ok_or_else(|| self.refusal(" unless its axis is a constant that the tensor has"))?;
        Ok(Expr::Coordinate(Term::Size(size.clone()).into()).cast(Scalar::I64))
    }

    /// Imports a value that is used as the size of a tensor.
    pub(super) fn size(&mut self, value: &ParsedValue) -> ImportResult<Dim> {
        let expr = self.scalar(value)?;
        self.formula(&expr).ok_or_else(|| {
            self.refusal(" with this size")
                .help("make it of constants, `tensor.dim` and arguments, by adding, subtracting, multiplying, and dividing by a constant")
        })
    }

    /// Translates `expr` to a size, or returns `None` if it is not a formula of sizes. Any `index` argument that it
    /// reads is recorded as a size.
    fn formula(&mut self, expr: &Expr) -> Option<Dim> {
        use MathFunction::{FloorQuotient, Quotient, UnsignedQuotient};
        let integer = |expr: &Expr| if let Expr::Literal(number, _) = expr { number.as_integer() } else { None };
        match expr {
            Expr::Literal(..) => u64::try_from(integer(expr)?).ok().filter(|&size| size <= MAX_SIZE).map(Dim::Fixed),
            Expr::Coordinate(form) if let [(1, Term::Size(size))] = &form.terms[..] => Some(size.clone()),
            Expr::Read(access) => {
                let &(_, argument) = self.index_arguments.iter().find(|(param, _)| *param == access.tensor)?;
                self.sizes.arguments.extend((!self.sizes.arguments.contains(&argument)).then_some(argument));
                Some(Dim::Named(access.tensor.name.clone()))
            }
            Expr::Apply(Operator::Cast(Scalar::I64), operands) if matches!(operands[0], Expr::Coordinate(_)) => {
                self.formula(&operands[0])
            }
            Expr::Apply(operator, operands) if let [left, right] = &operands[..] => {
                let (sign, right) = match (*operator, integer(right)) {
                    (Operator::ADD, Some(negative @ ..0)) => {
                        ('-', Dim::Fixed(u64::try_from(-negative).ok().filter(|&size| size <= MAX_SIZE)?))
                    }
                    (Operator::ADD, _) => ('+', self.formula(right)?),
                    (Operator::SUB, _) => ('-', self.formula(right)?),
                    (Operator::MUL, _) => ('*', self.formula(right)?),
                    (Operator::Call(Quotient | FloorQuotient | UnsignedQuotient), Some(1..)) => {
                        ('/', self.formula(right)?)
                    }
                    _ => return None,
                };
                Some(Dim::formula(sign, self.formula(left)?, right))
            }
            _ => None,
        }
    }
}
