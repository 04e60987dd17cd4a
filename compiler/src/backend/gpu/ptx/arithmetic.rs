//! PTX for the pure operations. Floating-point instructions state their rounding mode (`.rn`), which stops the driver
//! from fusing a multiplication and an addition that our passes have left separate.

use sparsec_dialects::{CompareOp, NumberKind, OpData, Opcode, Predicate, ReduceLanesOp, Scalar};

use super::{PtxWriter, RegisterClass, put};
use crate::backend::interpreter::arithmetic::evaluate;

/// The PTX suffix for a type, such as `f32` or `s8`. A 16-bit float is `u16`, since it is handled as its bits.
pub fn type_name(ty: Scalar) -> String {
    let letter = match ty {
        _ if ty.is_float() && !ty.is_half() => 'f',
        _ if ty.is_signed_integer() => 's',
        _ => 'u',
    };
    format!("{letter}{}", 8 * ty.bytes())
}

impl PtxWriter<'_> {
    pub(super) fn arithmetic(&mut self, op: &OpData) {
        let (kernel, ty) = (self.kernel, self.kernel.ty(op.results[0]));
        let (from, to) = (kernel.ty(*op.operands.last().unwrap_or(&op.results[0])).element(), ty.element());
        if let Some(ReduceLanesOp { vector, .. }) = op.dyn_cast() {
            let mut lanes = self.values[vector].clone();
            while lanes.len() > 1 {
                let upper = lanes.split_off(lanes.len() / 2);
                lanes = lanes
                    .iter()
                    .zip(&upper)
                    .map(|(lower, upper)| self.apply(Opcode::Add, to, &[lower, upper]))
                    .collect();
            }
            return self.values[op.results[0]] = lanes;
        }
        let (class, divisor) =
            (RegisterClass::of(ty), op.operands.get(1).and_then(|&last| kernel.integer_constant(last)));
        let lane = |lane: usize| {
            let operands: Vec<String> = op
                .operands
                .iter()
                .map(|&operand| self.values[operand][lane % self.values[operand].len()].clone())
                .collect();
            let x: Vec<&str> = operands.iter().map(String::as_str).collect();
            match op.opcode {
                Opcode::Const => {
                    let bits = evaluate(op, to, &to.into(), |_| unreachable!("it has no operands")).to_bits(to);
                    let literal = match class {
                        RegisterClass::F32 => format!("0f{:08X}", bits as u32),
                        RegisterClass::F64 => format!("0d{bits:016X}"),
                        RegisterClass::B32 => (bits as i32).to_string(),
                        _ => format!("0x{bits:X}"),
                    };
                    self.compute(class, &format!("mov.{}", class.name()), &[&literal])
                }
                Opcode::Splat => self.compute(class, &format!("mov.{}", class.name()), &x),
                Opcode::Select if class == RegisterClass::Predicate => {
                    let result = self.compute(class, "mov.pred", &x[2..]);
                    put!(self, "@{} mov.pred {result}, {}", x[0], x[1]);
                    result
                }
                Opcode::Select => self.compute(class, &format!("selp.{}", class.name()), &[x[1], x[2], x[0]]),
                Opcode::Compare => {
                    let test = match op.cast::<CompareOp>().predicate {
                        Predicate::NotEqual if from.is_float() => "neu",
                        other => other.name(),
                    };
                    self.compute(class, &format!("setp.{test}.{}", type_name(from)), &x)
                }
                Opcode::Cast => self.cast(x[0], from, to),
                Opcode::Bitcast if to.bytes() < 4 => self.narrow(x[0], to),
                Opcode::Bitcast => self.compute(class, &format!("mov.b{}", 8 * to.bytes()), &x),
                Opcode::Div
                    if let Some(divisor) =
                        divisor.filter(|divisor| to == Scalar::Index && divisor.count_ones() == 1) =>
                {
                    self.compute(class, "shr.u64", &[x[0], &divisor.ilog2().to_string()])
                }
                opcode => self.apply(opcode, to, &x),
            }
        };
        self.values[op.results[0]] = (0..ty.lanes() as usize).map(lane).collect();
    }

    /// Writes an operation whose operands `x` and result all have the type `ty`. Returns the result's register.
    pub(super) fn apply(&mut self, opcode: Opcode, ty: Scalar, x: &[&str]) -> String {
        let (class, suffix, bits) = (RegisterClass::of(&ty.into()), type_name(ty), 8 * ty.bytes());
        let mnemonic = opcode.name().trim_start_matches("arith.");
        let instruction = match (opcode, ty.kind()) {
            (Opcode::And | Opcode::Or | Opcode::Not, _) => format!("{mnemonic}.{}", class.name()),
            (Opcode::Min | Opcode::Max, NumberKind::Float) => {
                // PTX's `min` and `max` ignore a NaN operand, but ours propagate it.
                let (plain, has_nan) = (
                    self.compute(class, &format!("{mnemonic}.{suffix}"), x),
                    self.compute(RegisterClass::Predicate, &format!("setp.nan.{suffix}"), x),
                );
                return self.compute(
                    class,
                    &format!("selp.{suffix}"),
                    &[if bits == 32 { "0f7FC00000" } else { "0d7FF8000000000000" }, &plain, &has_nan],
                );
            }
            (Opcode::Min | Opcode::Max, _) | (Opcode::Neg | Opcode::Abs, NumberKind::Float) => {
                format!("{mnemonic}.{suffix}")
            }
            (_, NumberKind::Float) => format!("{mnemonic}.rn.{suffix}"),
            (Opcode::Add | Opcode::Sub | Opcode::Neg, _) => format!("{mnemonic}.s{bits}"),
            (Opcode::Mul, _) => format!("mul.lo.s{bits}"),
            (Opcode::Div, _) => format!("div.u{bits}"),
            (Opcode::ShiftLeft | Opcode::ShiftRight, _) => {
                let amount =
                    if bits == 64 { self.compute(RegisterClass::B32, "cvt.u32.u64", &x[1..]) } else { x[1].into() };
                return self.compute(
                    class,
                    &format!("{}{bits}", if opcode == Opcode::ShiftLeft { "shl.b" } else { "shr.u" }),
                    &[x[0], &amount],
                );
            }
            (Opcode::TrailingZeros, _) => {
                let reversed = self.compute(class, "brev.b64", x);
                let count = self.compute(RegisterClass::B32, "clz.b64", &[&reversed]);
                return self.compute(class, "cvt.u64.u32", &[&count]);
            }
            (Opcode::CountOnes, _) => {
                let count = self.compute(RegisterClass::B32, "popc.b64", x);
                return self.compute(class, "cvt.u64.u32", &[&count]);
            }
            _ => unreachable!("`{}` cannot stand in a kernel", opcode.name()),
        };
        self.compute(class, &instruction, x)
    }

    /// Truncates the 32-bit register `word` to the type `to`, and extends it back to 32 bits.
    fn narrow(&mut self, word: &str, to: Scalar) -> String {
        self.compute(
            RegisterClass::B32,
            &format!("cvt.{}32.{}", if to.is_signed_integer() { 's' } else { 'u' }, type_name(to)),
            &[word],
        )
    }

    /// Writes a cast. Only the casts that the pass `expand-functions` leaves need to be handled.
    fn cast(&mut self, value: &str, from: Scalar, to: Scalar) -> String {
        let (class, source, destination) = (RegisterClass::of(&to.into()), type_name(from), type_name(to));
        match (from, to) {
            (Scalar::F16, _) => self.compute(class, "cvt.f32.f16", &[value]),
            (_, Scalar::F16) => {
                let half = self.compute(class, "cvt.rn.f16.f32", &[value]);
                self.narrow(&half, to)
            }
            (Scalar::F32, Scalar::F64) => self.compute(class, "cvt.f64.f32", &[value]),
            _ if to.is_float() => self.compute(class, &format!("cvt.rn.{destination}.{source}"), &[value]),
            // PTX's conversion saturates, as our cast does, but it does not turn NaN into 0.
            _ if from.is_float() => {
                let truncated = self.compute(class, &format!("cvt.rzi.{destination}.{source}"), &[value]);
                let is_nan = self.compute(RegisterClass::Predicate, &format!("setp.nan.{source}"), &[value, value]);
                self.compute(class, "selp.b64", &["0", &truncated, &is_nan])
            }
            _ => {
                let resized = match (from.bytes() == 8, to.bytes() == 8) {
                    (false, true) => self.compute(
                        class,
                        if from.is_signed_integer() { "cvt.s64.s32" } else { "cvt.u64.u32" },
                        &[value],
                    ),
                    (true, false) => self.compute(class, "cvt.u32.u64", &[value]),
                    _ => self.compute(class, &format!("mov.{}", class.name()), &[value]),
                };
                if to.bytes() < 4 { self.narrow(&resized, to) } else { resized }
            }
        }
    }
}
