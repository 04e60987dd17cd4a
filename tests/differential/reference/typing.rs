//! Which type an expression computes in, and where its implicit sums go.

use std::collections::BTreeSet;

use super::arithmetic::Domain;
use crate::model::{Element, Expr, Id, Kind, Op, Reduction};

/// What an expression asks of the type around it.
#[derive(Clone, Copy)]
pub struct Needs {
    /// The join of its operands' types.
    pub operands: Element,
    /// What its operations and literals need at least.
    least: Kind,
    /// Whether a condition in it has a 32- or 64-bit integer, which may or may not widen the integers outside.
    hides_wide_integers: bool,
    /// Whether a tensor or a cast outside any condition gives integers of 32 bits or more.
    has_wide_values: bool,
}

impl Needs {
    const NOTHING: Needs =
        Needs { operands: Element::Bool, least: Kind::Bool, hides_wide_integers: false, has_wide_values: false };

    pub fn of_all(exprs: &[Expr], element_of: &dyn Fn(Id) -> Element) -> Needs {
        exprs.iter().map(|expr| Needs::of(expr, element_of)).fold(Needs::NOTHING, |all, one| Needs {
            operands: merged(all.operands, one.operands),
            least: all.least.max(one.least),
            hides_wide_integers: all.hides_wide_integers || one.hides_wide_integers,
            has_wide_values: all.has_wide_values || one.has_wide_values,
        })
    }

    pub fn of(expr: &Expr, element_of: &dyn Fn(Id) -> Element) -> Needs {
        let inner = Needs::of_all(expr.operands(), element_of);
        let operand = |element| Needs { operands: merged(Element::Bool, element), ..Needs::NOTHING };
        let value = |element: Element| Needs {
            has_wide_values: element.kind() == Kind::Integer && element.precision() >= 32,
            ..operand(element)
        };
        let at_least = |kind| Needs { least: inner.least.max(kind), ..inner };
        let is_wide = matches!(inner.operands, Element::U32 | Element::U64 | Element::I64);
        let condition = Needs { hides_wide_integers: inner.hides_wide_integers || is_wide, ..Needs::NOTHING };
        match expr {
            Expr::Read(tensor, _) => value(element_of(*tensor)),
            Expr::Index(_) | Expr::Size(_) => operand(Element::I64),
            Expr::Literal(value) if *value < 0.0 && value.fract() == 0.0 => operand(Element::I8),
            Expr::Apply(Op::Neg, negated) if matches!(negated[..], [Expr::Literal(value)] if value > 0.0 && value.fract() == 0.0) => {
                operand(Element::I8)
            }
            Expr::Literal(value) => at_least(if value.fract() == 0.0 { Kind::Integer } else { Kind::Float }),
            Expr::Apply(Op::Cast(element), _) => value(*element),
            Expr::Apply(Op::Abs, _) if inner.operands == Element::C64 => operand(Element::F32),
            Expr::Apply(Op::Abs, _) if inner.operands == Element::C128 => operand(Element::F64),
            Expr::Apply(Op::Div | Op::Sqrt | Op::Exp | Op::Log | Op::Tanh, _) => at_least(Kind::Float),
            Expr::Apply(Op::Where, _) => inner,
            Expr::Apply(op, _) if is_condition(*op) => condition,
            Expr::Reduce(Reduction::Any | Reduction::All, ..) => condition,
            Expr::Apply(..) | Expr::Reduce(..) => at_least(Kind::Integer),
        }
    }

    pub fn kind(self) -> Kind {
        self.operands.kind().max(self.least)
    }

    /// The type of a cast to `to`, in a statement that computes in `around`.
    pub fn cast_domain(self, to: Element, around: Element) -> Domain {
        let is_wide = to.kind() == Kind::Integer && to.precision() >= 32;
        let domain = self.domain(to, if is_wide { Element::F64 } else { Element::F32 });
        match (domain.element, around) {
            (Element::F32, Element::F64 | Element::C128) => Domain { element: Element::F64, ..domain },
            _ => domain,
        }
    }

    /// `result` is `Bool` where there is none, and `float` serves where one is needed and no operand has it.
    pub fn domain(self, result: Element, float: Element) -> Domain {
        let joined = merged(self.operands, result).join(Element::Bool);
        let element = match self.least {
            least if least <= joined.kind() => joined,
            Kind::Integer => Element::I32,
            _ if self.has_wide_values => Element::F64,
            _ => float,
        };
        Domain { element, is_certain: element == joined && (element == Element::I64 || !self.hides_wide_integers) }
    }
}

/// The join, in which a narrow unsigned type stays unsigned for as long as it may yet meet a wide one.
fn merged(left: Element, right: Element) -> Element {
    let unsigned = [Element::Bool, Element::U8, Element::U16, Element::U32, Element::U64];
    let ranks = [left, right].map(|element| unsigned.iter().position(|&own| own == element));
    ranks[0].zip(ranks[1]).map_or_else(|| left.join(right), |(left, right)| unsigned[left.max(right)])
}

pub fn is_condition(op: Op) -> bool {
    Op::COMPARISONS.contains(&op) || matches!(op, Op::And | Op::Or | Op::Not | Op::Stored)
}

/// Writes out the sums over `indices`. `None` if one would have to enter a function or a divisor.
pub fn with_sums(expr: &Expr, indices: &BTreeSet<Id>) -> Option<Expr> {
    let indices = indices & &expr.free_indices();
    let summed = |over: &BTreeSet<Id>, body| match over.is_empty() {
        true => body,
        false => Reduction::Sum.over(Vec::from_iter(over.iter().copied()), body),
    };
    match expr {
        _ if indices.is_empty() => Some(expr.clone()),
        Expr::Read(..) | Expr::Index(_) => Some(summed(&indices, expr.clone())),
        Expr::Apply(op @ (Op::Add | Op::Sub | Op::Neg), terms) => {
            Some(op.of(terms.iter().map(|term| with_sums(term, &indices)).collect::<Option<Vec<_>>>()?))
        }
        Expr::Apply(op @ (Op::Mul | Op::Div), operands) => {
            let in_left = &indices & &operands[0].free_indices();
            if *op == Op::Div && in_left != indices {
                return None;
            }
            let shared = &in_left & &operands[1].free_indices();
            let deeper = &indices - &shared;
            Some(summed(&shared, op.of([with_sums(&operands[0], &deeper)?, with_sums(&operands[1], &deeper)?])))
        }
        _ => None,
    }
}
