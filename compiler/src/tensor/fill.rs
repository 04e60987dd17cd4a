//! What an operation makes of absent operands. `docs/language.md` states these rules for users.
//!
//! An absent entry stands for a known number. Where that number decides the result, as zero does in a product, the
//! result is present only where that operand is. Otherwise it is present where any operand is.

use smallvec::{SmallVec, smallvec};
use sparsec_dialects::{MathFunction, Number, NumberKind, Opcode, Reduction, Scalar};

use super::Operator;

/// What is known of an expression without looking at any data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fill {
    /// It is present everywhere.
    Full,
    Constant(Number),
    /// It may be absent, and then stands for this.
    Absent(Number),
}

/// Where the result of one operation is present.
pub struct Rule {
    pub fill: Fill,
    /// It is present where, for any of these, all the operands whose bits are set are present.
    pub terms: SmallVec<[u8; 2]>,
    /// Whether the operation, done on what absent operands stand for, may give something else than `fill`.
    pub overrides: bool,
}

impl Fill {
    pub const ZERO: Fill = Fill::Absent(Number::ZERO);

    pub fn is_sparse(self) -> bool {
        matches!(self, Fill::Absent(_))
    }

    pub fn number(self) -> Option<Number> {
        match self {
            Fill::Full => None,
            Fill::Constant(number) | Fill::Absent(number) => Some(number),
        }
    }

    pub fn is_infinite(self) -> bool {
        self.number().is_some_and(|number| number.to_f64().is_infinite())
    }

    /// That of a reduction of such terms. It can skip the absent ones only if they change nothing.
    pub fn reduced(self, reduction: Reduction, ty: Scalar) -> Fill {
        if self == Fill::Absent(reduction.identity(ty)) { self } else { Fill::Full }
    }
}

impl Rule {
    fn everywhere(fill: Fill) -> Rule {
        Rule { fill, terms: smallvec![0], overrides: false }
    }

    /// Whether the presence of the operand with this number counts.
    pub fn depends_on(&self, operand: usize) -> bool {
        self.terms.iter().any(|term| term >> operand & 1 == 1)
    }
}

/// A bit for each operand that passes `test`.
fn bits(fills: &[Fill], test: impl Fn(usize, Fill) -> bool) -> u8 {
    fills.iter().enumerate().map(|(number, &fill)| u8::from(test(number, fill)) << number).sum()
}

fn any_of(operands: u8, fill: Number) -> Rule {
    let terms = (0..3).map(|number| operands & (1 << number)).filter(|&bit| bit != 0).collect();
    Rule { fill: Fill::Absent(fill), terms, overrides: false }
}

impl Operator {
    /// `ty` is the type of the last operand. For `Without`, the values then rule out more.
    pub fn rule(self, fills: &[Fill], ty: Scalar) -> Rule {
        let sparse = bits(fills, |_, fill| fill.is_sparse());
        match (self, fills) {
            (Operator::Everywhere, _) => return Rule::everywhere(Fill::Full),
            (Operator::Stored, [Fill::Absent(_)]) => return any_of(1, Number::ZERO),
            (Operator::Otherwise(fill), [Fill::Absent(_)]) => return Rule { overrides: true, ..any_of(1, fill) },
            (Operator::Without(fill), &[own]) if own == Fill::Absent(fill) => return any_of(1, fill),
            (Operator::Without(fill), _) => return Rule::everywhere(Fill::Absent(fill)),
            (Operator::WHERE, _) if sparse != 0 => return choice(fills),
            _ => {}
        }
        if let Some(rule) = self.decided(fills, ty) {
            return rule;
        }
        let Some(numbers) = fills.iter().map(|fill| fill.number()).collect::<Option<SmallVec<[Number; 3]>>>() else {
            return Rule::everywhere(Fill::Full);
        };
        let result = self.evaluate(&numbers, ty);
        // A fill is real, and where that is not finite the true value may have an imaginary part.
        let is_unknown = ty.kind() == NumberKind::Complex && !result.is_finite();
        // An infinity that nobody wrote must not swallow its opposite, and a zero must not depend on how factors group.
        let is_new_infinity = result.to_f64().is_infinite() && numbers.iter().all(|number| number.is_finite());
        match sparse {
            _ if is_unknown => Rule::everywhere(Fill::Full),
            0 => Rule::everywhere(Fill::Constant(result)),
            _ if is_new_infinity || (self == Operator::MUL && result == Number::ZERO) => Rule::everywhere(Fill::Full),
            _ => any_of(sparse, result),
        }
    }

    /// The rule where some absent operand decides the result alone.
    fn decided(self, fills: &[Fill], ty: Scalar) -> Option<Rule> {
        let (deciders, fill) = match self {
            Operator::MUL | Operator::AND | Operator::Call(MathFunction::And) => {
                (bits(fills, |_, fill| fill == Fill::ZERO), Number::ZERO)
            }
            Operator::DIV => (u8::from(fills[0] == Fill::ZERO), Number::ZERO),
            Operator::Call(MathFunction::Or | MathFunction::Xor) => return None,
            Operator::Call(_) if ty == Scalar::I64 => (u8::from(fills[0] == Fill::ZERO), Number::ZERO),
            Operator::OR => (bits(fills, |_, fill| fill == Fill::Absent(Number::ONE)), Number::ONE),
            Operator::Arith(opcode @ (Opcode::Add | Opcode::Sub)) if ty.is_float() => {
                let deciders = bits(fills, |_, fill| fill.is_sparse() && fill.is_infinite());
                let numbers = [0, 1].map(|number| fills[number].number().unwrap_or(Number::ZERO));
                (deciders, Some(Operator::Arith(opcode)).filter(|_| deciders != 0)?.evaluate(&numbers, ty))
            }
            _ => return None,
        };
        let decides = deciders != 0 && !fill.to_f64().is_nan();
        decides.then(|| Rule {
            fill: Fill::Absent(fill),
            terms: smallvec![deciders],
            overrides: ty.kind() >= NumberKind::Float,
        })
    }
}

/// The rule of `where`, with at least one sparse operand.
fn choice(fills: &[Fill]) -> Rule {
    let if_sparse = |number: usize| u8::from(fills[number].is_sparse()) << number;
    let Some(condition) = fills[0].number() else {
        return match (fills[1].number(), fills[2].number()) {
            (Some(first), Some(second)) if first == second => any_of(if_sparse(1) | if_sparse(2), first),
            _ => Rule::everywhere(Fill::Full),
        };
    };
    let (usual, other) = if condition == Number::ZERO { (2, 1) } else { (1, 2) };
    match fills[usual].number() {
        Some(fill) if fills[0].is_sparse() => {
            let mut rule = any_of(if_sparse(usual), fill);
            rule.terms.push(1 | u8::from(fills[other] == Fill::Absent(fill)) << other);
            rule
        }
        Some(fill) if fills[usual].is_sparse() => any_of(if_sparse(usual), fill),
        _ => Rule::everywhere(fills[usual]),
    }
}
