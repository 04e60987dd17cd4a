//! The table of elementwise functions, such as `sqrt` and `pow`, whose operands all have one type.
//!
//! A function that can be built from existing operators needs only a row here. It then gets its presence rules from
//! those operators, and is vectorised wherever they are.

use std::ops::RangeInclusive;

use sparsec_dialects::MathFunction::*;
use sparsec_dialects::{MathFunction, NumberKind, Opcode, Scalar};

use crate::tensor::{Expr, Operator};

pub struct ElementwiseFunction {
    pub name: &'static str,
    /// The number of operands.
    pub operands: usize,
    /// The kinds of number that the function computes in. An operand of a lower kind is widened, and one of a higher
    /// kind is an error.
    pub kinds: RangeInclusive<NumberKind>,
    /// Builds the expression from operands that already have the right type.
    pub build: fn(Vec<Expr>) -> Expr,
}

const INTEGERS: RangeInclusive<NumberKind> = NumberKind::Integer..=NumberKind::Integer;
const REALS: RangeInclusive<NumberKind> = NumberKind::Float..=NumberKind::Float;
const FLOATS: RangeInclusive<NumberKind> = NumberKind::Float..=NumberKind::Complex;
const NUMBERS: RangeInclusive<NumberKind> = NumberKind::Integer..=NumberKind::Complex;

pub const FUNCTIONS: &[ElementwiseFunction] = &[
    function("sqrt", 1, FLOATS, |x| arith(Opcode::Sqrt, x)),
    function("exp", 1, FLOATS, |x| arith(Opcode::Exp, x)),
    function("log", 1, FLOATS, |x| arith(Opcode::Log, x)),
    function("tanh", 1, FLOATS, |x| arith(Opcode::Tanh, x)),
    function("pow", 2, NUMBERS, |x| arith(Opcode::Pow, x)),
    function("floor", 1, REALS, |x| call(Floor, x)),
    function("ceil", 1, REALS, |x| call(Ceil, x)),
    function("trunc", 1, REALS, |x| call(Trunc, x)),
    function("rint", 1, REALS, |x| call(RoundEven, x)),
    function("sin", 1, REALS, |x| call(Sin, x)),
    function("cos", 1, REALS, |x| call(Cos, x)),
    function("tan", 1, REALS, |x| call(Tan, x)),
    function("asin", 1, REALS, |x| call(Asin, x)),
    function("acos", 1, REALS, |x| call(Acos, x)),
    function("atan", 1, REALS, |x| call(Atan, x)),
    function("atan2", 2, REALS, |x| call(Atan2, x)),
    function("sinh", 1, REALS, |x| call(Sinh, x)),
    function("cosh", 1, REALS, |x| call(Cosh, x)),
    function("asinh", 1, REALS, |x| call(Asinh, x)),
    function("acosh", 1, REALS, |x| call(Acosh, x)),
    function("atanh", 1, REALS, |x| call(Atanh, x)),
    function("exp2", 1, REALS, |x| call(Exp2, x)),
    function("expm1", 1, REALS, |x| call(Expm1, x)),
    function("log2", 1, REALS, |x| call(Log2, x)),
    function("log10", 1, REALS, |x| call(Log10, x)),
    function("log1p", 1, REALS, |x| call(Log1p, x)),
    function("erf", 1, REALS, |x| call(Erf, x)),
    function("erfc", 1, REALS, |x| call(Erfc, x)),
    function("cbrt", 1, REALS, |x| call(Cbrt, x)),
    function("copysign", 2, REALS, |x| call(CopySign, x)),
    function("fmod", 2, REALS, |x| call(Remainder, x)),
    function("floordiv", 2, INTEGERS, |x| call(FloorQuotient, x)),
    function("bitand", 2, INTEGERS, |x| call(And, x)),
    function("bitor", 2, INTEGERS, |x| call(Or, x)),
    function("bitxor", 2, INTEGERS, |x| call(Xor, x)),
];

const fn function(
    name: &'static str,
    operands: usize,
    kinds: RangeInclusive<NumberKind>,
    build: fn(Vec<Expr>) -> Expr,
) -> ElementwiseFunction {
    ElementwiseFunction { name, operands, kinds, build }
}

fn arith(opcode: Opcode, operands: Vec<Expr>) -> Expr {
    Expr::Apply(Operator::Arith(opcode), operands)
}

/// Builds a call to the runtime's math library. That takes only 64-bit integers, so narrower ones are cast there and
/// back.
fn call(function: MathFunction, operands: Vec<Expr>) -> Expr {
    let element = operands[0].element();
    let wide = if element.kind() == NumberKind::Integer { Scalar::I64 } else { element };
    let function = if (function, element) == (FloorQuotient, Scalar::U64) { UnsignedQuotient } else { function };
    Expr::Apply(Operator::Call(function), operands.into_iter().map(|operand| operand.cast(wide)).collect())
        .cast(element)
}

pub fn find(name: &str) -> Option<&'static ElementwiseFunction> {
    FUNCTIONS.iter().find(|function| function.name == name)
}

impl ElementwiseFunction {
    /// Returns the kind that the function computes in for operands of this `kind`.
    pub fn kind_for(&self, kind: NumberKind) -> NumberKind {
        kind.clamp(*self.kinds.start(), *self.kinds.end())
    }
}
