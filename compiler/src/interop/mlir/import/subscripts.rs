//! Imports `tensor.extract`. MLIR computes its subscripts with ordinary integer arithmetic. Where possible they are
//! turned back into affine subscripts, which the planner can analyse. Any other subscript becomes a gather.
//!
//! ```text
//! tensor.extract %x[%i + 1]     =>    x[i + 1]
//! tensor.extract %x[%id]        =>    x[ids[i]]     (%id is the element of ids at i)
//! ```

use sparsec_dialects::{Dim, GatherMode, Number, NumberKind, Predicate, Reason, Scalar};
use sparsec_mlir_messages::{LineColumn, ParsedOp};

use super::arithmetic::choose;
use super::{ImportResult, Importer};
use crate::tensor::*;

/// Translates `expr` to an affine form of indices and sizes, or returns `None` if it is not affine.
fn affine(expr: &Expr) -> Option<Affine> {
    let (operator, operands) = match expr {
        Expr::Literal(literal, _) => return Some(Affine::constant(literal.as_integer()? as i64)),
        Expr::Coordinate(form) => return Some(form.clone()),
        Expr::Apply(operator, operands) if expr.element() == Scalar::I64 => (*operator, operands),
        _ => return None,
    };
    match (operator, &operands.iter().map(affine).collect::<Option<Vec<_>>>()?[..]) {
        (Operator::Cast(_) | Operator::Everywhere, [only]) => Some(only.clone()),
        (Operator::ADD, [left, right]) => Some(left.clone().plus(1, right)),
        (Operator::SUB, [left, right]) => Some(left.clone().plus(-1, right)),
        (Operator::MUL, [factor, other] | [other, factor]) if factor.terms.is_empty() => {
            Some(Affine::default().plus(factor.offset, other))
        }
        _ => None,
    }
}

/// If `expr` is `where(n < 0, n + size, n)`, returns `n`. A gather already counts a negative index from the end.
fn without_wraparound<'e>(expr: &'e Expr, size: &Dim) -> Option<&'e Expr> {
    let Expr::Apply(Operator::WHERE, operands) = expr else { return None };
    let [Expr::Apply(Operator::Compare(Predicate::Less), tested), Expr::Apply(Operator::ADD, added), integer] =
        &operands[..]
    else {
        return None;
    };
    let end =
        if let Dim::Fixed(size) = size { Affine::constant(*size as i64) } else { Term::Size(size.clone()).into() };
    let is_negative = tested[0] == *integer && tested[1].fill() == Fill::Constant(Number::ZERO);
    (is_negative && added[0] == *integer && affine(&added[1]) == Some(end)).then_some(integer)
}

/// If `expr` is `where(condition, index, 0)`, returns the condition and the index.
fn as_guarded_index(expr: &Expr) -> Option<(&Expr, &Expr)> {
    match expr {
        Expr::Apply(Operator::WHERE, operands) if operands[2].fill() == Fill::Constant(Number::ZERO) => {
            Some((&operands[0], &operands[1]))
        }
        _ => None,
    }
}

impl Importer<'_> {
    /// The simplest kind of subscript that expresses `form` on an axis of this `size`.
    pub(super) fn subscript(&self, form: Affine, size: &Dim) -> ImportResult<Subscript> {
        match (&form.terms[..], form.offset, size) {
            ([(1, Term::Index(index))], 0, _) if index.size == *size => Ok(Subscript::Index(index.clone())),
            ([], coordinate @ 0.., Dim::Fixed(size)) if (coordinate as u64) < *size => {
                Ok(Subscript::Constant(coordinate as u64))
            }
            _ if form.has_bounded_coefficients() => Ok(Subscript::Affine(form)),
            _ => Err(self.refusal(": a number in a subscript is past the limit of 2^60").because(Reason::Limit)),
        }
    }

    pub(super) fn import_extract(&mut self, op: &ParsedOp) -> ImportResult<Expr> {
        let tensor = self.tensor(&op.operands[0])?;
        let index_values =
            op.operands[1..].iter().map(|operand| self.scalar(operand)).collect::<ImportResult<Vec<_>>>()?;
        let mut read = |index_values: Vec<&Expr>, mode| {
            let subscripts = index_values
                .into_iter()
                .zip(&tensor.ty.shape)
                .map(|(index_value, size)| self.coordinate(index_value, size, mode));
            Ok(tensor.read(subscripts.collect::<ImportResult<_>>()?).into_full())
        };
        // A guarded read has the form `x[where(in_range, i, 0)]`. Import it as `where(in_range, x[i], x[0])`, which
        // needs no range check, and keeps `i` affine if it was.
        let Some((condition, _)) = index_values.iter().find_map(as_guarded_index) else {
            return read(index_values.iter().collect(), GatherMode::Checked);
        };
        let zero = Expr::literal(Number::ZERO, Scalar::I64);
        let [then, otherwise] = [true, false].map(|holds| {
            let selected = index_values.iter().map(|index_value| match as_guarded_index(index_value) {
                Some((test, index)) if test == condition => {
                    if holds {
                        index
                    } else {
                        &zero
                    }
                }
                _ => index_value,
            });
            read(selected.collect(), GatherMode::Fill)
        });
        Ok(choose(condition.clone(), then?, otherwise?))
    }

    /// Imports one subscript of a `tensor.extract`. A gather needs its integers in a tensor, so computed ones go into a
    /// temporary. Unless `mode` is `Fill`, a range check is added too.
    fn coordinate(&mut self, index_value: &Expr, size: &Dim, mode: GatherMode) -> ImportResult<Subscript> {
        if let Some(form) = affine(index_value) {
            return self.subscript(form, size);
        }
        let index_value = without_wraparound(index_value, size).unwrap_or(index_value);
        let integer =
            if let Expr::Apply(Operator::Cast(_), operands) = index_value { &operands[0] } else { index_value };
        let is_stored = |access: &Access| {
            access.is_full() && access.tensor.ty.encoding.is_plain() && integer.element().kind() == NumberKind::Integer
        };
        let access = match integer {
            Expr::Read(access) if is_stored(access) => access.clone(),
            _ => match self.spill(index_value.clone().into_full())? {
                Expr::Read(access) => access,
                _ => unreachable!("a temporary is read"),
            },
        };
        let gather = Gather { access, size: size.clone(), mode };
        if mode == GatherMode::Fill {
            return Ok(Subscript::Affine(Term::Gather(gather.into()).into()));
        }
        let place = self
            .place
            .map_or("`tensor.extract`".into(), |LineColumn(line, column)| format!("line {line}, column {column}"));
        self.push(Step::Check(Check {
            fault: None,
            gather: gather.clone(),
            source_place: place.into(),
            location: self.location(),
        }))?;
        Ok(Subscript::Gather(gather.into()))
    }
}
