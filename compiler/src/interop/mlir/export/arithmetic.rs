//! Writes operations on scalars in the `arith`, `math` and `complex` dialects. Where MLIR leaves a result undefined and
//! sparsec defines it, as for division by zero, the operation is wrapped in guards.

use half::{bf16, f16};
use sparsec_dialects::{MathFunction, Number, NumberKind, Opcode, Predicate, Scalar};

use super::writer::{MlirWriter, SsaValue};
use crate::interop::mlir::types::{element_text, function_name, is_a_division, signless};
use crate::tensor::Operator;

/// Spells a float literal. MLIR requires a decimal point, and accepts infinities and NaN only as hexadecimal bits.
fn float_text(value: f64, ty: Scalar) -> String {
    let bits = match ty {
        _ if value.is_finite() => {
            let text = if ty == Scalar::F64 { format!("{value:?}") } else { format!("{:?}", value as f32) };
            return if text.contains('.') { text } else { text.replace('e', ".0e") };
        }
        Scalar::F16 => f16::from_f64(value).to_bits().into(),
        Scalar::BF16 => bf16::from_f64(value).to_bits().into(),
        Scalar::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    };
    format!("{bits:#X}")
}

impl MlirWriter {
    pub fn literal(&mut self, number: Number, ty: Scalar) -> SsaValue {
        let (name, part) = (element_text(ty), ty.part());
        let text = match ty.kind() {
            NumberKind::Bool => format!("arith.constant {}", number != Number::ZERO),
            NumberKind::Integer => format!("arith.constant {} : {name}", number.cast(signless(ty))),
            NumberKind::Float => format!("arith.constant {} : {name}", float_text(number.to_f64(), ty)),
            NumberKind::Complex => {
                format!("complex.constant [{} : {part}, 0.0 : {part}] : {name}", float_text(number.to_f64(), part))
            }
        };
        self.op(text, &[])
    }

    /// Writes an operation whose syntax has a single type: `name %a, %b : ty`.
    pub fn single_type_op(&mut self, name: &str, operands: &[&SsaValue], ty: Scalar) -> SsaValue {
        let names = Vec::from_iter(operands.iter().map(|operand| operand.name.as_str())).join(", ");
        self.op(format!("{name} {names} : {}", element_text(ty)), operands)
    }

    pub fn select(&mut self, condition: &SsaValue, then: &SsaValue, otherwise: &SsaValue, ty: Scalar) -> SsaValue {
        self.single_type_op("arith.select", &[condition, then, otherwise], ty)
    }

    /// Writes `operator` applied to `operands`. `ty` is the type of the last operand.
    pub fn apply(&mut self, operator: Operator, operands: &[&SsaValue], ty: Scalar) -> SsaValue {
        let by_kind = |signed, unsigned, float, complex| match ty.kind() {
            NumberKind::Complex => complex,
            NumberKind::Float => float,
            _ if ty.is_signed_integer() => signed,
            _ => unsigned,
        };
        let real_or_complex = |name| format!("{}.{name}", by_kind("math", "math", "math", "complex"));
        let name = match operator {
            Operator::Cast(to) => return self.cast(operands[0], ty, to),
            Operator::Call(function) if is_a_division(function) => return self.divide(function, operands, ty),
            Operator::Call(function) => &function_name(function),
            Operator::Compare(Predicate::Equal) => {
                by_kind("arith.cmpi eq,", "arith.cmpi eq,", "arith.cmpf oeq,", "complex.eq")
            }
            Operator::Compare(Predicate::NotEqual) => {
                by_kind("arith.cmpi ne,", "arith.cmpi ne,", "arith.cmpf une,", "complex.neq")
            }
            Operator::Compare(Predicate::Less) => by_kind("arith.cmpi slt,", "arith.cmpi ult,", "arith.cmpf olt,", ""),
            Operator::Compare(Predicate::LessOrEqual) => {
                by_kind("arith.cmpi sle,", "arith.cmpi ule,", "arith.cmpf ole,", "")
            }
            Operator::ADD => by_kind("arith.addi", "arith.addi", "arith.addf", "complex.add"),
            Operator::SUB => by_kind("arith.subi", "arith.subi", "arith.subf", "complex.sub"),
            Operator::MUL => by_kind("arith.muli", "arith.muli", "arith.mulf", "complex.mul"),
            Operator::DIV => by_kind("", "", "arith.divf", "complex.div"),
            // `arith` has no integer negation. Multiply by -1, because upstream would make `0 - x` dense.
            Operator::NEG if ty.kind() == NumberKind::Integer => {
                let minus_one = self.literal(Number::integer(-1), ty);
                return self.apply(Operator::MUL, &[operands[0], &minus_one], ty);
            }
            Operator::NEG => by_kind("", "", "arith.negf", "complex.neg"),
            Operator::AND => "arith.andi",
            Operator::OR => "arith.ori",
            Operator::WHERE => "arith.select",
            Operator::Arith(Opcode::Not) => {
                let truth = self.literal(Number::ONE, ty);
                return self.single_type_op("arith.xori", &[operands[0], &truth], ty);
            }
            Operator::Arith(Opcode::Min) => by_kind("arith.minsi", "arith.minui", "arith.minimumf", ""),
            Operator::Arith(Opcode::Max) => by_kind("arith.maxsi", "arith.maxui", "arith.maximumf", ""),
            Operator::Arith(Opcode::Abs) if ty.kind() == NumberKind::Integer && !ty.is_signed_integer() => {
                return operands[0].clone();
            }
            Operator::Arith(Opcode::Abs) => by_kind("math.absi", "", "math.absf", "complex.abs"),
            Operator::Arith(Opcode::Pow) if ty.kind() == NumberKind::Integer => {
                return self.integer_power(operands[0], operands[1], ty);
            }
            Operator::Arith(Opcode::Pow) => by_kind("", "", "math.powf", "complex.pow"),
            Operator::Arith(Opcode::Conj) => "complex.conj",
            Operator::Arith(Opcode::TimesI) => {
                let [real, imaginary] =
                    ["complex.re", "complex.im"].map(|name| self.single_type_op(name, operands, ty));
                let negated = self.apply(Operator::NEG, &[&imaginary], ty.part());
                return self.single_type_op("complex.create", &[&negated, &real], ty);
            }
            Operator::Arith(opcode) => &real_or_complex(opcode.name().trim_start_matches("arith.")),
            Operator::Stored | Operator::Otherwise(_) | Operator::Without(_) | Operator::Everywhere => {
                unreachable!("{operator:?} is about presence")
            }
        };
        self.single_type_op(name, operands, ty)
    }

    /// Writes an integer division or remainder that gives 0 for a divisor of 0. MLIR leaves that case undefined.
    fn divide(&mut self, function: MathFunction, operands: &[&SsaValue], ty: Scalar) -> SsaValue {
        let [zero, one] = [Number::ZERO, Number::ONE].map(|number| self.literal(number, ty));
        let is_zero = self.apply(Operator::Compare(Predicate::Equal), &[operands[1], &zero], ty);
        let divisor = self.select(&is_zero, &one, operands[1], ty);
        let result = self.single_type_op(&function_name(function), &[operands[0], &divisor], ty);
        self.select(&is_zero, &zero, &result, ty)
    }

    /// Writes an integer power, working around two limits of `math.ipowi`. It divides by zero for a negative power of
    /// 0, so that exponent is replaced by 1. And it takes its exponent as signed, so an unsigned `b^e` is computed as
    /// `(b * b)^(e / 2) * b^(e % 2)`.
    fn integer_power(&mut self, base: &SsaValue, exponent: &SsaValue, ty: Scalar) -> SsaValue {
        let [zero, one] = [Number::ZERO, Number::ONE].map(|number| self.literal(number, ty));
        if ty.is_signed_integer() {
            let is_zero = self.apply(Operator::Compare(Predicate::Equal), &[base, &zero], ty);
            let nonnegative = self.single_type_op("arith.maxsi", &[exponent, &zero], ty);
            let is_negative = self.apply(Operator::Compare(Predicate::NotEqual), &[exponent, &nonnegative], ty);
            let is_undefined = self.apply(Operator::AND, &[&is_zero, &is_negative], Scalar::Bool);
            let exponent = self.select(&is_undefined, &one, exponent, ty);
            return self.single_type_op("math.ipowi", &[base, &exponent], ty);
        }
        let (half, odd) = (
            self.single_type_op("arith.shrui", &[exponent, &one], ty),
            self.single_type_op("arith.andi", &[exponent, &one], ty),
        );
        let square = self.apply(Operator::MUL, &[base, base], ty);
        let powers = [(&square, &half), (base, &odd)]
            .map(|(base, exponent)| self.single_type_op("math.ipowi", &[base, exponent], ty));
        self.apply(Operator::MUL, &[&powers[0], &powers[1]], ty)
    }

    pub fn cast(&mut self, value: &SsaValue, from: Scalar, to: Scalar) -> SsaValue {
        let (is_signed, widens) = (from.is_signed_integer(), from.bytes() < to.bytes() || from == Scalar::Bool);
        let name = match (from.kind(), to.kind()) {
            _ if element_text(from) == element_text(to) => return value.clone(),
            (_, NumberKind::Bool) => {
                let zero = self.literal(Number::ZERO, from);
                return self.apply(Operator::Compare(Predicate::NotEqual), &[value, &zero], from);
            }
            (NumberKind::Complex, _) | (_, NumberKind::Complex) => return self.cast_by_parts(value, from, to),
            (_, NumberKind::Integer) if from == Scalar::Index || to == Scalar::Index => {
                if is_signed {
                    "arith.index_cast"
                } else {
                    "arith.index_castui"
                }
            }
            _ if from == Scalar::Index => return self.cast_through(value, [from, Scalar::I64, to]),
            (NumberKind::Float, NumberKind::Float) if from.bytes() == to.bytes() => {
                return self.cast_through(value, [from, Scalar::F32, to]);
            }
            (NumberKind::Float, NumberKind::Float) => {
                if widens {
                    "arith.extf"
                } else {
                    "arith.truncf"
                }
            }
            (NumberKind::Float, _) if from.is_half() => return self.cast_through(value, [from, Scalar::F32, to]),
            (NumberKind::Float, _) if to.bytes() < 8 => return self.cast_through(value, [from, Scalar::I64, to]),
            (NumberKind::Float, _) => return self.saturating_cast(value, from, to),
            (_, NumberKind::Float) => {
                if is_signed {
                    "arith.sitofp"
                } else {
                    "arith.uitofp"
                }
            }
            _ if !widens => "arith.trunci",
            _ => {
                if is_signed {
                    "arith.extsi"
                } else {
                    "arith.extui"
                }
            }
        };
        self.convert_scalar(name, value, from, to)
    }

    fn convert_scalar(&mut self, name: &str, value: &SsaValue, from: Scalar, to: Scalar) -> SsaValue {
        self.op(format!("{name} {value} : {} to {}", element_text(from), element_text(to)), &[value])
    }

    fn cast_through(&mut self, value: &SsaValue, [from, through, to]: [Scalar; 3]) -> SsaValue {
        let between = self.cast(value, from, through);
        self.cast(&between, through, to)
    }

    /// Casts to or from a complex type, by casting the real and imaginary parts.
    fn cast_by_parts(&mut self, value: &SsaValue, from: Scalar, to: Scalar) -> SsaValue {
        let mut part = |name| {
            let part = if from.kind() == NumberKind::Complex {
                self.single_type_op(name, &[value], from)
            } else {
                value.clone()
            };
            self.cast(&part, from.part(), to.part())
        };
        let real = part("complex.re");
        if to.kind() != NumberKind::Complex {
            return real;
        }
        let imaginary =
            if from.kind() == NumberKind::Complex { part("complex.im") } else { self.literal(Number::ZERO, to.part()) };
        self.single_type_op("complex.create", &[&real, &imaginary], to)
    }

    /// Casts a float to a 64-bit integer. Values out of range saturate, and NaN gives 0. MLIR leaves both undefined.
    fn saturating_cast(&mut self, value: &SsaValue, from: Scalar, to: Scalar) -> SsaValue {
        let mut result =
            self.convert_scalar(if to == Scalar::U64 { "arith.fptoui" } else { "arith.fptosi" }, value, from, to);
        let [least, greatest] = to.limits().map(Number::integer);
        for (test, bound, instead) in
            [("ole", Some(least), least), ("oge", Some(greatest), greatest), ("uno", None, Number::ZERO)]
        {
            let bound = bound.map_or(value.clone(), |bound| self.literal(bound.cast(from), from));
            let (holds, instead) = (
                self.single_type_op(&format!("arith.cmpf {test},"), &[value, &bound], from),
                self.literal(instead, to),
            );
            result = self.select(&holds, &instead, &result, to);
        }
        result
    }
}
