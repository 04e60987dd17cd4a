//! `sparse_tensor.unary`, `binary` and `select`, which ask where their operands are stored.

use sparsec_dialects::{Number, Opcode};
use sparsec_mlir_messages as messages;
use sparsec_mlir_messages::{Block, Operation};

use super::arithmetic::choose;
use super::tensors::missing;
use super::{Importer, Imports, Known, yielded};
use crate::tensor::{Expr, Fill, Operator};

/// An operand is written out again for each question and region, so a larger one becomes a temporary.
const MAX_REPEATED: usize = 32;

pub fn stored(value: &Expr) -> Expr {
    let value = if matches!(value.fill(), Fill::Constant(_)) { value.clone().made_full() } else { value.clone() };
    Expr::apply(Operator::Stored, [value])
}

fn both(first: &Expr, second: &Expr) -> Expr {
    Expr::apply(Operator::AND, [first.clone(), second.clone()])
}

fn not(test: &Expr) -> Expr {
    Expr::apply(Operator::Arith(Opcode::Not), [test.clone()])
}

/// `test`, absent wherever it is false.
fn only_true(test: Expr) -> Expr {
    Expr::apply(Operator::Without(Number::ZERO), [test])
}

/// `value` where `test` is present, and missing elsewhere.
pub fn only_where(test: Expr, value: Expr) -> Expr {
    let zero = Expr::literal(Number::ZERO, value.element());
    choose(test, value, zero)
}

impl Importer<'_> {
    /// What a region yields for these arguments, unless it is empty.
    pub(super) fn region(&mut self, region: &[Block], arguments: Vec<Known>) -> Imports<Option<Known>> {
        let Some(block) = region.first() else { return Ok(None) };
        self.known.extend(block.arguments.iter().map(|own| own.id).zip(arguments));
        self.block(block)?;
        Ok(self.known.get(&yielded(block)[0].id).cloned())
    }

    /// An operand, and what its region's argument stands for. Of a running total, only its place in `outs` can be asked.
    pub(super) fn repeated(&mut self, value: &messages::Value) -> Imports<(Expr, Known)> {
        if let Some(known @ Known::Partial(partial)) = self.known.get(&value.id) {
            return Ok((partial.start.clone(), known.clone()));
        }
        let value = self.scalar(value)?;
        let value = if value.nodes() > MAX_REPEATED { self.spill(value)? } else { value };
        Ok((value.clone(), Known::Scalar(value)))
    }

    fn branch(&mut self, region: &[Block], arguments: &[&Known]) -> Imports<Option<Expr>> {
        match self.region(region, arguments.iter().copied().cloned().collect())? {
            Some(Known::Scalar(value)) => Ok(Some(value)),
            Some(_) => Err(self.unknown_reduction()),
            None => Ok(None),
        }
    }

    /// Upstream does not read the values of a tensor whose encoding has an `explicitVal`, but takes each to be that.
    pub(super) fn with_explicit_value(&self, element: Expr, ty: &messages::Type) -> Imports<Expr> {
        let Some((_, rest)) = ty.encoding.as_ref().and_then(|text| text.split_once("explicitVal = ")) else {
            return Ok(element);
        };
        let word = rest.split([' ', ',', '}']).next().unwrap_or_default();
        let integer = word.parse().ok().or(word.parse::<bool>().ok().map(i128::from)).map(Number::integer);
        let number = integer.or(word.parse().ok().map(Number::float));
        let number =
            number.ok_or_else(|| self.refusal(&format!(" with an operand whose `explicitVal` is `{word}`")))?;
        Ok(only_where(stored(&element), Expr::literal(number, element.element()).made_full()))
    }

    pub(super) fn semiring(&mut self, op: &Operation) -> Imports<Expr> {
        let (element, (x, first)) = (self.element(&op.results[0].ty)?, self.repeated(&op.operands[0])?);
        let has_x = stored(&x);
        if op.name == "sparse_tensor.select" {
            let keeps = self.branch(&op.regions[0], &[&first])?.expect("it is verified");
            return Ok(only_where(only_true(both(&has_x, &keeps)), self.scalar(&op.operands[0])?.made_full()));
        }
        if op.name == "sparse_tensor.unary" {
            return Ok(match (self.branch(&op.regions[0], &[&first])?, self.branch(&op.regions[1], &[])?) {
                (Some(present), Some(absent)) => choose(has_x, present, absent).made_full(),
                (Some(present), None) => only_where(has_x, present),
                (None, Some(absent)) => only_where(only_true(not(&has_x)), absent.made_full()),
                (None, None) => missing(element),
            });
        }
        let (y, second) = self.repeated(&op.operands[1])?;
        let (has_y, overlap) = (stored(&y), self.branch(&op.regions[0], &[&first, &second])?);
        let mut side = |number: usize, key, known| match op.attribute(key) {
            Some(_) => self.scalar(&op.operands[number]).map(Some),
            None => self.branch(&op.regions[1 + number], &[known]),
        };
        let (left, right) = (side(0, "left_identity", &first)?, side(1, "right_identity", &second)?);
        let either = |first, second| Expr::apply(Operator::OR, [first, second]);
        let (only_x, only_y) = (only_true(both(&has_x, &not(&has_y))), only_true(both(&has_y, &not(&has_x))));
        let (pattern, value) = match (overlap, left, right) {
            (Some(overlap), None, None) => return Ok(only_where(both(&has_x, &has_y), overlap)),
            (Some(overlap), Some(left), None) => (has_x, choose(has_y, overlap, left)),
            (Some(overlap), None, Some(right)) => (has_y, choose(has_x, overlap, right)),
            (Some(overlap), Some(left), Some(right)) => {
                (either(has_x.clone(), has_y.clone()), choose(has_x, choose(has_y, overlap, left), right))
            }
            (None, Some(left), Some(right)) => (either(only_x, only_y), choose(has_x, left, right)),
            (None, Some(left), None) => (only_x, left),
            (None, None, Some(right)) => (only_y, right),
            (None, None, None) => return Ok(missing(element)),
        };
        Ok(only_where(pattern, value.made_full()))
    }
}
