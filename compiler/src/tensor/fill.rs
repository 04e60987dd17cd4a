//! The presence rules: for one operation, where its result is present and what its fill value is, given the operands'
//! fill values. They decide which points a loop may skip. `docs/language.md` states the same rules for users.
//!
//! Some fill values decide the result alone, as zero does in a product. The result is then present only where every
//! such operand is present. Otherwise it is present where any sparse operand is, and its fill value is the operation
//! applied to the operands' fill values. If that value cannot be known at compile time, as with `a[i] + x[i]` for a
//! dense `x`, the result is present everywhere.

use smallvec::{SmallVec, smallvec};
use sparsec_dialects::{MathFunction, Number, NumberKind, Opcode, Reduction, Scalar};

use super::Operator;

/// Whether an expression may be absent, and its fill value if so. This is known without looking at any data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fill {
    /// The expression is present everywhere, and its value is unknown.
    Full,
    /// The expression is present everywhere, and always has this value.
    Constant(Number),
    /// The expression may be absent, and has this fill value.
    Absent(Number),
}

/// Where the result of one operation is present, and its fill value.
pub struct PresenceRule {
    pub fill: Fill,
    /// The result's pattern, as a union of intersections. Each term is a bit set of operands, and the result is present
    /// where all the operands of some term are. For `a * b` the terms are `[0b11]`, and for `a + b` they are
    /// `[0b01, 0b10]`. The term 0 means everywhere.
    pub terms: SmallVec<[u8; 2]>,
    /// Whether plain arithmetic on the operands' fill values may differ from `fill` where the result is absent, as
    /// `0 * inf` does. Code that evaluates the operation there has to select `fill` explicitly.
    pub overrides: bool,
}

impl Fill {
    pub const ZERO: Fill = Fill::Absent(Number::ZERO);

    pub fn is_sparse(self) -> bool {
        matches!(self, Fill::Absent(_))
    }

    /// Returns the constant or the fill value, or `None` for [`Fill::Full`].
    pub fn number(self) -> Option<Number> {
        match self {
            Fill::Full => None,
            Fill::Constant(number) | Fill::Absent(number) => Some(number),
        }
    }

    pub fn is_infinite(self) -> bool {
        self.number().is_some_and(|number| number.to_f64().is_infinite())
    }

    /// Returns the fill of a reduction whose terms have this fill. The reduction can skip absent terms, and so be
    /// sparse, only if their fill value is its identity.
    pub fn after_reduction(self, reduction: Reduction, ty: Scalar) -> Fill {
        if self == Fill::Absent(reduction.identity(ty)) { self } else { Fill::Full }
    }
}

impl PresenceRule {
    fn everywhere(fill: Fill) -> PresenceRule {
        PresenceRule { fill, terms: smallvec![0], overrides: false }
    }

    /// Whether the result's pattern depends on that of the operand at position `operand`.
    pub fn depends_on(&self, operand: usize) -> bool {
        self.terms.iter().any(|term| term >> operand & 1 == 1)
    }
}

/// Returns the bit set of the operands that pass `test`.
fn bits(fills: &[Fill], test: impl Fn(usize, Fill) -> bool) -> u8 {
    fills.iter().enumerate().map(|(position, &fill)| u8::from(test(position, fill)) << position).sum()
}

/// Returns the rule for a result that is present where any of the bit set `operands` is, with the fill value `fill`.
fn any_of(operands: u8, fill: Number) -> PresenceRule {
    let terms = (0..3).map(|position| operands & (1 << position)).filter(|&bit| bit != 0).collect();
    PresenceRule { fill: Fill::Absent(fill), terms, overrides: false }
}

impl Operator {
    /// Returns the presence rule for operands with these `fills`. `ty` is the type of the last operand.
    ///
    /// For [`Operator::Without`], the rule says only where the result may be present, since that also depends on the
    /// values.
    pub fn rule(self, fills: &[Fill], ty: Scalar) -> PresenceRule {
        let sparse = bits(fills, |_, fill| fill.is_sparse());
        match (self, fills) {
            (Operator::Everywhere, _) => return PresenceRule::everywhere(Fill::Full),
            (Operator::Stored, [Fill::Absent(_)]) => return any_of(1, Number::ZERO),
            (Operator::Otherwise(fill), [Fill::Absent(_)]) => {
                return PresenceRule { overrides: true, ..any_of(1, fill) };
            }
            (Operator::Without(fill), &[operand]) if operand == Fill::Absent(fill) => return any_of(1, fill),
            (Operator::Without(fill), _) => return PresenceRule::everywhere(Fill::Absent(fill)),
            (Operator::WHERE, _) if sparse != 0 => return select_rule(fills),
            _ => {}
        }
        if let Some(rule) = self.absorbing_rule(fills, ty) {
            return rule;
        }
        let Some(numbers) = fills.iter().map(|fill| fill.number()).collect::<Option<SmallVec<[Number; 3]>>>() else {
            return PresenceRule::everywhere(Fill::Full);
        };
        let result = self.evaluate(&numbers, ty);
        // Fill values are real, so a complex operation is evaluated on real numbers. A result that is not finite, such
        // as that of `sqrt(-1)`, may then stand for a number with an imaginary part.
        let is_unknown = ty.kind() == NumberKind::Complex && !result.is_finite();
        // Two fill values would wrongly decide later operations, so the result is made full instead. One is an infinity
        // from finite operands, as in `log(0)`: a later sum would stay infinite where adding the opposite infinity
        // should give NaN. The other is a zero product with no absent zero among its factors: whether it cancelled a
        // later NaN would depend on how the factors are parenthesised.
        let is_new_infinity = result.to_f64().is_infinite() && numbers.iter().all(|number| number.is_finite());
        match sparse {
            _ if is_unknown => PresenceRule::everywhere(Fill::Full),
            0 => PresenceRule::everywhere(Fill::Constant(result)),
            _ if is_new_infinity || (self == Operator::MUL && result == Number::ZERO) => {
                PresenceRule::everywhere(Fill::Full)
            }
            _ => any_of(sparse, result),
        }
    }

    /// Returns the rule for an operation in which an operand's fill value decides the result alone, such as 0 in a
    /// product or an infinity in a sum. Returns `None` if no operand has such a fill value.
    fn absorbing_rule(self, fills: &[Fill], ty: Scalar) -> Option<PresenceRule> {
        let (deciders, fill) = match self {
            Operator::MUL | Operator::DOT | Operator::AND | Operator::Call(MathFunction::And) => {
                (bits(fills, |_, fill| fill == Fill::ZERO), Number::ZERO)
            }
            Operator::DIV => (u8::from(fills[0] == Fill::ZERO), Number::ZERO),
            Operator::Call(MathFunction::Or | MathFunction::Xor) => return None,
            Operator::Call(_) if ty == Scalar::I64 => (u8::from(fills[0] == Fill::ZERO), Number::ZERO),
            Operator::OR => (bits(fills, |_, fill| fill == Fill::Absent(Number::ONE)), Number::ONE),
            Operator::Arith(opcode @ (Opcode::Add | Opcode::Sub)) if ty.is_float() => {
                let deciders = bits(fills, |_, fill| fill.is_sparse() && fill.is_infinite());
                let numbers = [0, 1].map(|position| fills[position].number().unwrap_or(Number::ZERO));
                (deciders, Some(Operator::Arith(opcode)).filter(|_| deciders != 0)?.evaluate(&numbers, ty))
            }
            _ => return None,
        };
        let decides = deciders != 0 && !fill.to_f64().is_nan();
        decides.then(|| PresenceRule {
            fill: Fill::Absent(fill),
            terms: smallvec![deciders],
            overrides: ty.kind() >= NumberKind::Float,
        })
    }
}

/// Returns the rule for `where(condition, a, b)`, when at least one of the three is sparse.
fn select_rule(fills: &[Fill]) -> PresenceRule {
    let if_sparse = |position: usize| u8::from(fills[position].is_sparse()) << position;
    let Some(condition) = fills[0].number() else {
        return match (fills[1].number(), fills[2].number()) {
            (Some(first), Some(second)) if first == second => any_of(if_sparse(1) | if_sparse(2), first),
            _ => PresenceRule::everywhere(Fill::Full),
        };
    };
    // `usual` is the position of the operand that the condition's fill value, or its constant value, selects.
    let (usual, other) = if condition == Number::ZERO { (2, 1) } else { (1, 2) };
    match fills[usual].number() {
        Some(fill) if fills[0].is_sparse() => {
            let mut rule = any_of(if_sparse(usual), fill);
            rule.terms.push(1 | u8::from(fills[other] == Fill::Absent(fill)) << other);
            rule
        }
        Some(fill) if fills[usual].is_sparse() => any_of(if_sparse(usual), fill),
        _ => PresenceRule::everywhere(fills[usual]),
    }
}
