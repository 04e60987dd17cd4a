//! `tensor.extract`: from numbers back to affine forms and gathers.

use sparsec_dialects::{Dim, GatherMode, Number, NumberKind, Predicate, Scalar};
use sparsec_mlir_messages::{Operation, Place};

use super::arithmetic::choose;
use super::{Importer, Imports};
use crate::tensor::*;

/// `expr` as a sum of coordinates and sizes, if it is one.
fn affine(expr: &Expr) -> Option<Affine> {
    let (operator, operands) = match expr {
        Expr::Literal(number, _) => return Some(Affine::constant(number.as_integer()? as i64)),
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

/// The integer in `expr`, if that only counts a negative one from the end of `size`, as a gather does anyway.
fn unwrapped<'e>(expr: &'e Expr, size: &Dim) -> Option<&'e Expr> {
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

/// The condition of `where(condition, index, 0)`, and its index.
fn guarded(expr: &Expr) -> Option<(&Expr, &Expr)> {
    match expr {
        Expr::Apply(Operator::WHERE, operands) if operands[2].fill() == Fill::Constant(Number::ZERO) => {
            Some((&operands[0], &operands[1]))
        }
        _ => None,
    }
}

impl Importer<'_> {
    pub(super) fn subscript(&self, form: Affine, size: &Dim) -> Imports<Subscript> {
        match (&form.terms[..], form.offset, size) {
            ([(1, Term::Index(index))], 0, _) if index.size == *size => Ok(Subscript::Index(index.clone())),
            ([], at @ 0.., Dim::Fixed(size)) if (at as u64) < *size => Ok(Subscript::Constant(at as u64)),
            _ if form.is_modest() => Ok(Subscript::Affine(form)),
            _ => Err(self.refusal(": a number in a subscript is past the limit of 2^60")),
        }
    }

    pub(super) fn extract(&mut self, op: &Operation) -> Imports<Expr> {
        let tensor = self.held(&op.operands[0])?;
        let numbers = op.operands[1..].iter().map(|own| self.scalar(own)).collect::<Imports<Vec<_>>>()?;
        let mut read = |numbers: Vec<&Expr>, mode| {
            let subscripts =
                numbers.into_iter().zip(&tensor.ty.shape).map(|(number, size)| self.coordinate(number, size, mode));
            Ok(tensor.read(subscripts.collect::<Imports<_>>()?).made_full())
        };
        // An index that is replaced by 0 where it would be out of range needs no check, and stays as regular as it was.
        let Some((condition, _)) = numbers.iter().find_map(guarded) else {
            return read(numbers.iter().collect(), GatherMode::Checked);
        };
        let zero = Expr::literal(Number::ZERO, Scalar::I64);
        let [then, otherwise] = [true, false].map(|holds| {
            let own = numbers.iter().map(|number| match guarded(number) {
                Some((test, index)) if test == condition => {
                    if holds {
                        index
                    } else {
                        &zero
                    }
                }
                _ => number,
            });
            read(own.collect(), GatherMode::Fill)
        });
        Ok(choose(condition.clone(), then?, otherwise?))
    }

    fn coordinate(&mut self, number: &Expr, size: &Dim, mode: GatherMode) -> Imports<Subscript> {
        if let Some(form) = affine(number) {
            return self.subscript(form, size);
        }
        let number = unwrapped(number, size).unwrap_or(number);
        let integer = if let Expr::Apply(Operator::Cast(_), operands) = number { &operands[0] } else { number };
        let is_stored = |own: &Access| {
            own.is_full() && own.tensor.ty.encoding.is_plain() && integer.element().kind() == NumberKind::Integer
        };
        let access = match integer {
            Expr::Read(access) if is_stored(access) => access.clone(),
            _ => match self.spill(number.clone().made_full())? {
                Expr::Read(access) => access,
                _ => unreachable!("a temporary is read"),
            },
        };
        let gather = Gather { access, size: size.clone(), mode };
        if mode == GatherMode::Fill {
            return Ok(Subscript::Affine(Term::Gather(gather.into()).into()));
        }
        let place =
            self.place.map_or("`tensor.extract`".into(), |Place(line, column)| format!("line {line}, column {column}"));
        self.push(Step::Check(Check { gather: gather.clone(), place: place.into(), location: self.location() }))?;
        Ok(Subscript::Gather(gather.into()))
    }
}
