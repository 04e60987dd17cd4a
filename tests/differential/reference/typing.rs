//! Infers the type that an expression computes in, and places its implicit sums.

use std::collections::BTreeSet;

use super::arithmetic::Domain;
use crate::model::{Element, ElementKind, Expr, Id, Op, Reduction};

/// What an expression requires of the type that its statement computes in.
#[derive(Clone, Copy)]
pub struct TypeDemands {
    /// The narrowest type that holds all of the expression's operands.
    pub operands: Element,
    /// The lowest kind that the expression's operations and literals allow. For example, `/` needs a float.
    least: ElementKind,
    /// Whether a condition in the expression has a 32- or 64-bit integer operand. The manual does not say whether that
    /// widens the integers outside the condition.
    hides_wide_integers: bool,
    /// Whether a tensor or a cast outside any condition gives integers of 32 bits or more.
    has_wide_values: bool,
}

impl TypeDemands {
    const NOTHING: TypeDemands = TypeDemands {
        operands: Element::Bool,
        least: ElementKind::Bool,
        hides_wide_integers: false,
        has_wide_values: false,
    };

    pub fn of_all(exprs: &[Expr], element_of: &dyn Fn(Id) -> Element) -> TypeDemands {
        exprs.iter().map(|expr| TypeDemands::of(expr, element_of)).fold(TypeDemands::NOTHING, |total, next| {
            TypeDemands {
                operands: join_keeping_unsigned(total.operands, next.operands),
                least: total.least.max(next.least),
                hides_wide_integers: total.hides_wide_integers || next.hides_wide_integers,
                has_wide_values: total.has_wide_values || next.has_wide_values,
            }
        })
    }

    pub fn of(expr: &Expr, element_of: &dyn Fn(Id) -> Element) -> TypeDemands {
        let inner = TypeDemands::of_all(expr.operands(), element_of);
        let operand =
            |element| TypeDemands { operands: join_keeping_unsigned(Element::Bool, element), ..TypeDemands::NOTHING };
        let value = |element: Element| TypeDemands {
            has_wide_values: element.kind() == ElementKind::Integer && element.precision() >= 32,
            ..operand(element)
        };
        let at_least = |kind| TypeDemands { least: inner.least.max(kind), ..inner };
        let is_wide = matches!(inner.operands, Element::U32 | Element::U64 | Element::I64);
        let condition =
            TypeDemands { hides_wide_integers: inner.hides_wide_integers || is_wide, ..TypeDemands::NOTHING };
        match expr {
            Expr::Read(tensor, _) => value(element_of(*tensor)),
            Expr::Index(_) | Expr::Size(_) => operand(Element::I64),
            Expr::Literal(value) if *value < 0.0 && value.fract() == 0.0 => operand(Element::I8),
            Expr::Apply(Op::Neg, negated) if matches!(negated[..], [Expr::Literal(value)] if value > 0.0 && value.fract() == 0.0) => {
                operand(Element::I8)
            }
            Expr::Literal(value) => {
                at_least(if value.fract() == 0.0 { ElementKind::Integer } else { ElementKind::Float })
            }
            Expr::Apply(Op::Cast(element), _) => value(*element),
            Expr::Apply(Op::Abs, _) if inner.operands == Element::C64 => operand(Element::F32),
            Expr::Apply(Op::Abs, _) if inner.operands == Element::C128 => operand(Element::F64),
            Expr::Apply(Op::Div | Op::Sqrt | Op::Exp | Op::Log | Op::Tanh, _) => at_least(ElementKind::Float),
            Expr::Apply(Op::Where | Op::Keep | Op::DropZeros, _) => inner,
            Expr::Apply(op, _) if is_condition(*op) => condition,
            Expr::Reduce(Reduction::Any | Reduction::All, ..) => condition,
            Expr::Apply(..) | Expr::Reduce(..) | Expr::Call(..) => at_least(ElementKind::Integer),
        }
    }

    pub fn kind(self) -> ElementKind {
        self.operands.kind().max(self.least)
    }

    /// The type in which the operand of a cast to `to` is computed, in a statement that computes in `around`.
    pub fn cast_domain(self, to: Element, around: Element) -> Domain {
        let is_wide = to.kind() == ElementKind::Integer && to.precision() >= 32;
        let domain = self.domain(to, if is_wide { Element::F64 } else { Element::F32 });
        match (domain.element, around) {
            (Element::F32, Element::F64 | Element::C128) => Domain { element: Element::F64, ..domain },
            _ => domain,
        }
    }

    /// The type that the expression computes in, if it is stored in a `result` of this type. Pass `Bool` if nothing
    /// constrains the type. `float` is the type to use if a float is needed and no operand is one.
    pub fn domain(self, result: Element, float: Element) -> Domain {
        let comma_separated = join_keeping_unsigned(self.operands, result).join(Element::Bool);
        let element = match self.least {
            least if least <= comma_separated.kind() => comma_separated,
            ElementKind::Integer => Element::I32,
            _ if self.has_wide_values => Element::F64,
            _ => float,
        };
        Domain {
            element,
            is_certain: element == comma_separated && (element == Element::I64 || !self.hides_wide_integers),
        }
    }
}

/// Like [`Element::join`], except that two unsigned types give the wider of them. A narrow unsigned type is thus not
/// widened to `i32` before it has had the chance to meet a wide unsigned one.
fn join_keeping_unsigned(left: Element, right: Element) -> Element {
    let unsigned = [Element::Bool, Element::U8, Element::U16, Element::U32, Element::U64];
    let ranks = [left, right].map(|element| unsigned.iter().position(|&candidate| candidate == element));
    ranks[0].zip(ranks[1]).map_or_else(|| left.join(right), |(left, right)| unsigned[left.max(right)])
}

pub fn is_condition(op: Op) -> bool {
    Op::COMPARISONS.contains(&op) || matches!(op, Op::And | Op::Or | Op::Not | Op::Stored)
}

/// Makes the implicit sums over `indices` explicit, each as deep in `expr` as it can go. Returns `None` if a sum would
/// have to enter a function or a divisor.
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
