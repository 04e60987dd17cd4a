//! The elementwise operations of an expression tree, their conversion to and from IR operations, and their evaluation
//! on constants, which is how fill values are computed.
//!
//! The last four operators act on presence and do no arithmetic.

use sparsec_dialects::{
    Immediate, MathFunction, Number, NumberKind, OpData, OpKind, Opcode, Predicate, Reduction, Scalar,
};
use sparsec_runtime::math;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    /// An operation of the `arith` dialect that has no attributes and no choice of result type.
    Arith(Opcode),
    Call(MathFunction),
    Compare(Predicate),
    Cast(Scalar),
    /// True where the operand is present, and absent, with the fill value false, elsewhere.
    Stored,
    /// The operand's entries, with this number as the fill value.
    Otherwise(Number),
    /// The operand, made absent wherever it equals this number, which becomes the fill value.
    Without(Number),
    /// The operand, made present everywhere. Its fill value becomes an ordinary value.
    Everywhere,
}

impl Operator {
    pub const ADD: Operator = Operator::Arith(Opcode::Add);
    pub const SUB: Operator = Operator::Arith(Opcode::Sub);
    pub const MUL: Operator = Operator::Arith(Opcode::Mul);
    pub const DOT: Operator = Operator::Arith(Opcode::Dot);
    pub const DIV: Operator = Operator::Arith(Opcode::Div);
    pub const NEG: Operator = Operator::Arith(Opcode::Neg);
    pub const AND: Operator = Operator::Arith(Opcode::And);
    pub const OR: Operator = Operator::Arith(Opcode::Or);
    pub const WHERE: Operator = Operator::Arith(Opcode::Select);

    /// Returns the operator that combines two terms of `reduction`.
    pub fn combining(reduction: Reduction) -> Operator {
        Operator::Arith(Opcode::combining(reduction))
    }

    /// Returns the operator that multiplies values of type `element`, which is `and` for `bool`.
    pub fn times(element: Scalar) -> Operator {
        if element == Scalar::Bool { Operator::AND } else { Operator::MUL }
    }

    /// Returns the operator of a verified IR operation whose result has the type `element`.
    pub fn of(op: &OpData, element: Scalar) -> Operator {
        match op.kind {
            OpKind::Compare { predicate } => Operator::Compare(predicate),
            OpKind::Call { function } => Operator::Call(function),
            OpKind::Cast {} => Operator::Cast(element),
            OpKind::TensorStored {} => Operator::Stored,
            OpKind::TensorOtherwise { value } => Operator::Otherwise(value.to_number().cast(element)),
            OpKind::TensorWithout { value } => Operator::Without(value.to_number().cast(element)),
            OpKind::TensorEverywhere {} => Operator::Everywhere,
            _ => Operator::Arith(op.opcode),
        }
    }

    pub fn to_op_kind(self, element: Scalar) -> OpKind {
        match self {
            Operator::Arith(opcode) => OpKind::plain(opcode),
            Operator::Call(function) => OpKind::Call { function },
            Operator::Compare(predicate) => OpKind::Compare { predicate },
            Operator::Cast(_) => OpKind::Cast {},
            Operator::Stored => OpKind::TensorStored {},
            Operator::Otherwise(number) => OpKind::TensorOtherwise { value: Immediate::new(number, element) },
            Operator::Without(number) => OpKind::TensorWithout { value: Immediate::new(number, element) },
            Operator::Everywhere => OpKind::TensorEverywhere {},
        }
    }

    /// Returns the type of the result. `last` gives the type of the last operand.
    pub fn element(self, last: impl FnOnce() -> Scalar) -> Scalar {
        match self {
            Operator::Compare(_) | Operator::Stored => Scalar::Bool,
            Operator::Cast(to) => to,
            Operator::Arith(Opcode::Abs) => last().part(),
            _ => last(),
        }
    }

    /// Applies the operator to constants. `ty` is the type of the last operand. The constants are real even if `ty` is
    /// complex.
    pub fn evaluate(self, operands: &[Number], ty: Scalar) -> Number {
        let (first, last, is_float) = (operands[0], operands[operands.len() - 1], ty.kind() >= NumberKind::Float);
        let truth = |holds: bool| Number::integer(holds.into());
        match self {
            Operator::Cast(to) if is_float && to.kind() == NumberKind::Integer => Number::truncated(first.to_f64(), to),
            Operator::Cast(to) => first.cast(to),
            Operator::Compare(predicate) if is_float => truth(predicate.holds(first.to_f64(), last.to_f64())),
            Operator::Compare(predicate) => truth(predicate.holds(first.as_integer(), last.as_integer())),
            Operator::Call(function) if is_float => Number::float(f64::from_bits(
                math(function, &[first, last].map(|operand| operand.to_f64().to_bits()))[0],
            ))
            .cast(ty),
            Operator::Call(function) => {
                let bits = [first, last].map(|operand| operand.as_integer().unwrap_or_default() as u64);
                Number::integer(math(function, &bits)[0].into()).cast(ty)
            }
            Operator::Stored => Number::ONE,
            Operator::WHERE => operands[if first == Number::ZERO { 2 } else { 1 }],
            Operator::Arith(opcode) if is_float => {
                Number::float(on_floats(opcode, first.to_f64(), last.to_f64())).cast(ty)
            }
            Operator::Arith(opcode) => {
                let [first, last] = [first, last].map(|number| number.as_integer().unwrap_or_default());
                Number::integer(on_integers(opcode, first, last) & i128::from(u64::MAX)).cast(ty)
            }
            Operator::Otherwise(_) | Operator::Without(_) | Operator::Everywhere => first,
        }
    }
}

fn on_floats(opcode: Opcode, x: f64, y: f64) -> f64 {
    match opcode {
        Opcode::Add => x + y,
        Opcode::Sub => x - y,
        Opcode::Mul => x * y,
        Opcode::Div => x / y,
        Opcode::Neg => -x,
        Opcode::Min | Opcode::Max if x.is_nan() || y.is_nan() => f64::NAN,
        Opcode::Min => x.min(y),
        Opcode::Max => x.max(y),
        Opcode::Abs => x.abs(),
        Opcode::Sqrt => x.sqrt(),
        Opcode::Exp => x.exp(),
        Opcode::Log => x.ln(),
        Opcode::Tanh => x.tanh(),
        Opcode::Pow => x.powf(y),
        Opcode::TimesI if x != 0.0 => f64::NAN,
        Opcode::TimesI | Opcode::Conj => x,
        _ => unreachable!("`{}` does not work on floats", opcode.name()),
    }
}

/// Evaluates `arith.dot`.
pub fn byte_dot(unsigned: i128, signed: i128) -> i128 {
    [0, 8, 16, 24].map(|bit| i128::from((unsigned >> bit) as u8) * i128::from((signed >> bit) as i8)).iter().sum()
}

/// Evaluates an integer operation. Only the low 64 bits of the result are meaningful.
fn on_integers(opcode: Opcode, x: i128, y: i128) -> i128 {
    match opcode {
        Opcode::Add => x + y,
        Opcode::Sub => x - y,
        Opcode::Mul => x.wrapping_mul(y),
        Opcode::Dot => byte_dot(x, y),
        Opcode::Neg => -x,
        Opcode::Min => x.min(y),
        Opcode::Max => x.max(y),
        Opcode::Abs => x.abs(),
        Opcode::Pow if y < 0 && x.abs() != 1 => 0,
        Opcode::Pow => (0..64)
            .rev()
            .fold(1, |power: i128, bit| power.wrapping_mul(power).wrapping_mul(if y >> bit & 1 == 1 { x } else { 1 })),
        Opcode::And => x & y,
        Opcode::Or => x | y,
        Opcode::Not => 1 - x,
        _ => unreachable!("`{}` does not work on integers", opcode.name()),
    }
}
