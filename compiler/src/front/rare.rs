//! The functions that the runtime works out, one element at a time.

use sparsec_dialects::MathFunction::{self, *};
use sparsec_dialects::{Diagnostic, Kind, Scalar};

use super::array::Array;
use super::ast::{self, Name};
use super::expression::{Translated, Translator};
use super::typing;
use crate::algebra::Operator;

#[rustfmt::skip]
pub const FUNCTIONS: &[(&str, MathFunction)] = &[
    ("floor", Floor), ("ceil", Ceil), ("trunc", Trunc), ("rint", RoundEven),
    ("sin", Sin), ("cos", Cos), ("tan", Tan), ("asin", Asin), ("acos", Acos), ("atan", Atan), ("atan2", Atan2),
    ("sinh", Sinh), ("cosh", Cosh), ("asinh", Asinh), ("acosh", Acosh), ("atanh", Atanh),
    ("exp2", Exp2), ("expm1", Expm1), ("log2", Log2), ("log10", Log10), ("log1p", Log1p),
    ("erf", Erf), ("erfc", Erfc), ("cbrt", Cbrt), ("copysign", CopySign), ("fmod", Remainder),
    ("floordiv", FloorQuotient), ("bitand", And), ("bitor", Or), ("bitxor", Xor),
];

pub fn named(name: &str) -> Option<MathFunction> {
    FUNCTIONS.iter().find(|own| own.0 == name).map(|own| own.1)
}

impl<'s> Translator<'_, 's> {
    pub fn rare(&mut self, name: Name, function: MathFunction, operands: &[&ast::Expr<'s>]) -> Translated {
        let kind = function.scalar().kind();
        if let Some(operand) = operands.iter().find(|operand| typing::kind(operand, self.scope) > kind) {
            let wanted = if kind == Kind::Integer { "integers" } else { "real numbers" };
            return Err(Diagnostic::new(operand.span, format!("`{}` takes only {wanted}", name.text)));
        }
        self.in_region(self.precision, kind, |this| {
            let element = this.element();
            let wide = if kind == Kind::Integer { Scalar::I64 } else { element };
            let function =
                if (function, element) == (FloorQuotient, Scalar::U64) { UnsignedQuotient } else { function };
            let widened = |own: &&ast::Expr<'s>| Ok(this.array(own, &[])?.map(own.span, |value| value.cast(wide)));
            let operands = operands.iter().map(widened).collect::<Result<_, Diagnostic>>()?;
            let result = Array::elementwise(Operator::Call(function), operands, name.span)?;
            Ok(result.map(name.span, |value| value.cast(element)))
        })
    }
}
