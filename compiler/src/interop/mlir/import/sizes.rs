//! Names for the sizes that MLIR leaves open. Axes that share a loop get one name, so a call checks that they agree.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Dim, MAX_SIZE, MathFunction, Scalar};
use sparsec_mlir_messages as messages;
use sparsec_mlir_messages::Operation;

use super::{Importer, Imports};
use crate::tensor::{Expr, Operator, Term};

#[derive(Default)]
pub struct Sizes {
    /// What a name has been found to equal.
    equal: FxHashMap<String, Dim>,
    /// The numbers of the arguments that are sizes.
    pub arguments: Vec<usize>,
}

impl Sizes {
    pub fn resolve(&self, name: &str) -> Dim {
        let mut size = Dim::Named(name.into());
        while let Dim::Named(name) = &size
            && let Some(next) = self.equal.get(&**name)
        {
            size = next.clone();
        }
        size
    }

    /// A parameter's size cannot be a formula, so one of those stays apart.
    pub fn equate(&mut self, first: &Dim, second: &Dim) {
        let mut sizes =
            [first, second].map(|size| if let Dim::Named(name) = size { self.resolve(name) } else { size.clone() });
        // A number is kept before an argument that is a size, and that before an axis; then the earlier argument.
        sizes.sort_by_key(|size| if let Dim::Named(name) = size { Some((name.len(), name.clone())) } else { None });
        if let [kept @ (Dim::Fixed(_) | Dim::Named(_)), other @ Dim::Named(name)] = &sizes
            && kept != other
        {
            self.equal.insert(name.to_string(), kept.clone());
        }
    }
}

impl Importer<'_> {
    pub(super) fn dimension(&mut self, op: &Operation) -> Imports<Expr> {
        let shape = self.held(&op.operands[0])?.ty.shape;
        let axis = if let Expr::Literal(axis, _) = self.scalar(&op.operands[1])? { axis.as_integer() } else { None };
        let size = axis.and_then(|axis| shape.get(usize::try_from(axis).ok()?));
        let size = size.ok_or_else(|| self.refusal(" unless its axis is a constant that the tensor has"))?;
        Ok(Expr::Coordinate(Term::Size(size.clone()).into()).cast(Scalar::I64))
    }

    pub(super) fn size(&mut self, value: &messages::Value) -> Imports<Dim> {
        let expr = self.scalar(value)?;
        self.formula(&expr).ok_or_else(|| {
            self.refusal(" with this size")
                .help("make it of constants, `tensor.dim` and arguments, by adding, subtracting, multiplying, and dividing by a constant")
        })
    }

    fn formula(&mut self, expr: &Expr) -> Option<Dim> {
        use MathFunction::{FloorQuotient, Quotient, UnsignedQuotient};
        let number = |expr: &Expr| if let Expr::Literal(number, _) = expr { number.as_integer() } else { None };
        match expr {
            Expr::Literal(..) => u64::try_from(number(expr)?).ok().filter(|&size| size <= MAX_SIZE).map(Dim::Fixed),
            Expr::Coordinate(form) if let [(1, Term::Size(size))] = &form.terms[..] => Some(size.clone()),
            Expr::Read(access) => {
                let &(_, argument) = self.indices.iter().find(|own| own.0 == access.tensor)?;
                self.sizes.arguments.extend((!self.sizes.arguments.contains(&argument)).then_some(argument));
                Some(Dim::Named(access.tensor.name.clone()))
            }
            Expr::Apply(Operator::Cast(Scalar::I64), operands) if matches!(operands[0], Expr::Coordinate(_)) => {
                self.formula(&operands[0])
            }
            Expr::Apply(operator, operands) if let [left, right] = &operands[..] => {
                let (sign, right) = match (*operator, number(right)) {
                    (Operator::ADD, Some(negative @ ..0)) => {
                        ('-', Dim::Fixed(u64::try_from(-negative).ok().filter(|&own| own <= MAX_SIZE)?))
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
