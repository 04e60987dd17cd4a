//! Imports `sparse_tensor.unary`, `binary` and `select`. These operations have a region for each combination of
//! operands that can be present, and an empty region means that the result has no entry. They become `where`s on
//! `stored(...)`:
//!
//! ```text
//! sparse_tensor.binary %a, %b  overlap = { f }  left = { g }  right = {}
//!     =>    where(stored(a), where(stored(b), f(a, b), g(a)), 0)
//! ```

use sparsec_dialects::{Number, Opcode};
use sparsec_mlir_messages::{ParsedBasicBlock, ParsedOp, ParsedType, ParsedValue};

use super::arithmetic::choose;
use super::tensors::missing;
use super::{ImportResult, ImportedValue, Importer};
use crate::interop::mlir::original::yielded;
use crate::tensor::{Expr, Fill, Operator};

/// The most nodes that an operand may have before it goes into a temporary. The operand's expression is copied into
/// every `stored` test and every region.
const MAX_REPEATED: usize = 32;

/// The test `stored(value)`. A constant counts as present everywhere.
pub fn stored(value: &Expr) -> Expr {
    let value = if matches!(value.fill(), Fill::Constant(_)) { value.clone().into_full() } else { value.clone() };
    Expr::apply(Operator::Stored, [value])
}

fn both(first: &Expr, second: &Expr) -> Expr {
    Expr::apply(Operator::AND, [first.clone(), second.clone()])
}

fn not(test: &Expr) -> Expr {
    Expr::apply(Operator::Arith(Opcode::Not), [test.clone()])
}

/// Makes `test` absent wherever it is false.
fn only_true(test: Expr) -> Expr {
    Expr::apply(Operator::Without(Number::ZERO), [test])
}

/// An expression that equals `value` where `test` is true, and is absent where `test` is absent.
pub fn only_where(test: Expr, value: Expr) -> Expr {
    let zero = Expr::literal(Number::ZERO, value.element());
    choose(test, value, zero)
}

impl Importer<'_> {
    /// Imports a region with its block arguments bound to `arguments`. Returns the value that it yields, or `None` if
    /// the region is empty.
    pub(super) fn import_region(
        &mut self,
        region: &[ParsedBasicBlock],
        arguments: Vec<ImportedValue>,
    ) -> ImportResult<Option<ImportedValue>> {
        let Some(block) = region.first() else { return Ok(None) };
        self.values.extend(block.arguments.iter().map(|argument| argument.id).zip(arguments));
        self.import_block(block)?;
        Ok(self.values.get(&yielded(block)[0].id).cloned())
    }

    /// Prepares an operand of a semiring operation. Returns the expression whose presence is tested, and the value to
    /// bind to the regions' arguments. For a running total, the presence is that of its element of `outs`.
    pub(super) fn semiring_operand(&mut self, value: &ParsedValue) -> ImportResult<(Expr, ImportedValue)> {
        if let Some(imported @ ImportedValue::RunningTotal(running_total)) = self.values.get(&value.id) {
            return Ok((running_total.start.clone(), imported.clone()));
        }
        let value = self.scalar(value)?;
        let value = if value.node_count() > MAX_REPEATED { self.spill(value)? } else { value };
        Ok((value.clone(), ImportedValue::Scalar(value)))
    }

    /// Imports a region that must yield a plain scalar. Returns `None` if the region is empty.
    fn import_branch(
        &mut self,
        region: &[ParsedBasicBlock],
        arguments: &[&ImportedValue],
    ) -> ImportResult<Option<Expr>> {
        match self.import_region(region, arguments.iter().copied().cloned().collect())? {
            Some(ImportedValue::Scalar(value)) => Ok(Some(value)),
            Some(_) => Err(self.unknown_reduction()),
            None => Ok(None),
        }
    }

    /// If the encoding of `ty` has an `explicitVal`, replaces the value of each stored `element` by that constant.
    /// Upstream does not read the values of such a tensor either.
    pub(super) fn with_explicit_value(&self, element: Expr, ty: &ParsedType) -> ImportResult<Expr> {
        let Some((_, after_key)) = ty.encoding.as_ref().and_then(|text| text.split_once("explicitVal = ")) else {
            return Ok(element);
        };
        let word = after_key.split([' ', ',', '}']).next().unwrap_or_default();
        let integer = word.parse().ok().or(word.parse::<bool>().ok().map(i128::from)).map(Number::integer);
        let number = integer.or(word.parse().ok().map(Number::float));
        let number =
            number.ok_or_else(|| self.refusal(&format!(" with an operand whose `explicitVal` is `{word}`")))?;
        Ok(only_where(stored(&element), Expr::literal(number, element.element()).into_full()))
    }

    pub(super) fn import_semiring(&mut self, op: &ParsedOp) -> ImportResult<Expr> {
        let (element, (x, first)) = (self.element(&op.results[0].ty)?, self.semiring_operand(&op.operands[0])?);
        let has_x = stored(&x);
        if op.name == "sparse_tensor.select" {
            let keeps = self.import_branch(&op.regions[0], &[&first])?.expect("it is verified");
            return Ok(only_where(only_true(both(&has_x, &keeps)), self.scalar(&op.operands[0])?.into_full()));
        }
        if op.name == "sparse_tensor.unary" {
            return Ok(
                match (self.import_branch(&op.regions[0], &[&first])?, self.import_branch(&op.regions[1], &[])?) {
                    (Some(present), Some(absent)) => choose(has_x, present, absent).into_full(),
                    (Some(present), None) => only_where(has_x, present),
                    (None, Some(absent)) => only_where(only_true(not(&has_x)), absent.into_full()),
                    (None, None) => missing(element),
                },
            );
        }
        let (y, second) = self.semiring_operand(&op.operands[1])?;
        let (has_y, overlap) = (stored(&y), self.import_branch(&op.regions[0], &[&first, &second])?);
        let mut side = |position: usize, key, imported| match op.attribute(key) {
            Some(_) => self.scalar(&op.operands[position]).map(Some),
            None => self.import_branch(&op.regions[1 + position], &[imported]),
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
        Ok(only_where(pattern, value.into_full()))
    }
}
