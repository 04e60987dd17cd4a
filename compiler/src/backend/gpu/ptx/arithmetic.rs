//! The pure operations. Floats name their rounding, which keeps the driver from fusing what the passes have not.

use sparsec_dialects::{CompareOp, NumberKind, OpData, Opcode, Predicate, Scalar, SumLanesOp};

use super::{Class, Writer, put};
use crate::backend::interpreter::arithmetic::evaluate;

/// What PTX calls a type of its size.
pub fn name(ty: Scalar) -> String {
    let letter = match ty {
        _ if ty.is_float() && !ty.is_half() => 'f',
        _ if ty.is_signed_integer() => 's',
        _ => 'u',
    };
    format!("{letter}{}", 8 * ty.bytes())
}

impl Writer<'_> {
    pub(super) fn arithmetic(&mut self, op: &OpData) {
        let (kernel, ty) = (self.kernel, self.kernel.ty(op.results[0]));
        let (from, to) = (kernel.ty(*op.operands.last().unwrap_or(&op.results[0])).element(), ty.element());
        if let Some(SumLanesOp { vector }) = op.dyn_cast() {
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
        let (class, divisor) = (Class::of(ty), op.operands.get(1).and_then(|&last| kernel.integer_constant(last)));
        let lane = |lane: usize| {
            let operands: Vec<String> = op
                .operands
                .iter()
                .map(|&operand| self.values[operand][lane % self.values[operand].len()].clone())
                .collect();
            let x: Vec<&str> = operands.iter().map(String::as_str).collect();
            match op.opcode {
                Opcode::Const => {
                    let bits = evaluate(op, to, &to.into(), |_| unreachable!("it has no operands")).word(to);
                    let literal = match class {
                        Class::Single => format!("0f{:08X}", bits as u32),
                        Class::Double => format!("0d{bits:016X}"),
                        Class::Word => (bits as i32).to_string(),
                        _ => format!("0x{bits:X}"),
                    };
                    self.compute(class, &format!("mov.{}", class.name()), &[&literal])
                }
                Opcode::Splat => self.compute(class, &format!("mov.{}", class.name()), &x),
                Opcode::Select if class == Class::Predicate => {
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
                    self.compute(class, &format!("setp.{test}.{}", name(from)), &x)
                }
                Opcode::Cast => self.cast(x[0], from, to),
                Opcode::Bitcast if to.bytes() < 4 => self.narrowed(x[0], to),
                Opcode::Bitcast => self.compute(class, &format!("mov.b{}", 8 * to.bytes()), &x),
                Opcode::Div
                    if let Some(divisor) = divisor.filter(|own| to == Scalar::Index && own.count_ones() == 1) =>
                {
                    self.compute(class, "shr.u64", &[x[0], &divisor.ilog2().to_string()])
                }
                opcode => self.apply(opcode, to, &x),
            }
        };
        self.values[op.results[0]] = (0..ty.lanes() as usize).map(lane).collect();
    }

    /// An operation whose operands and result are all of type `ty`.
    pub(super) fn apply(&mut self, opcode: Opcode, ty: Scalar, x: &[&str]) -> String {
        let (class, typed, bits) = (Class::of(&ty.into()), name(ty), 8 * ty.bytes());
        let verb = opcode.name().trim_start_matches("arith.");
        let instruction = match (opcode, ty.kind()) {
            (Opcode::And | Opcode::Or | Opcode::Not, _) => format!("{verb}.{}", class.name()),
            (Opcode::Min | Opcode::Max, NumberKind::Float) => {
                let (plain, has_nan) = (
                    self.compute(class, &format!("{verb}.{typed}"), x),
                    self.compute(Class::Predicate, &format!("setp.nan.{typed}"), x),
                );
                return self.compute(
                    class,
                    &format!("selp.{typed}"),
                    &[if bits == 32 { "0f7FC00000" } else { "0d7FF8000000000000" }, &plain, &has_nan],
                );
            }
            (Opcode::Min | Opcode::Max, _) | (Opcode::Neg | Opcode::Abs, NumberKind::Float) => {
                format!("{verb}.{typed}")
            }
            (_, NumberKind::Float) => format!("{verb}.rn.{typed}"),
            (Opcode::Add | Opcode::Sub | Opcode::Neg, _) => format!("{verb}.s{bits}"),
            (Opcode::Mul, _) => format!("mul.lo.s{bits}"),
            (Opcode::Div, _) => format!("div.u{bits}"),
            (Opcode::ShiftLeft | Opcode::ShiftRight, _) => {
                let by = if bits == 64 { self.compute(Class::Word, "cvt.u32.u64", &x[1..]) } else { x[1].into() };
                return self.compute(
                    class,
                    &format!("{}{bits}", if opcode == Opcode::ShiftLeft { "shl.b" } else { "shr.u" }),
                    &[x[0], &by],
                );
            }
            (Opcode::TrailingZeros, _) => {
                let reversed = self.compute(class, "brev.b64", x);
                let count = self.compute(Class::Word, "clz.b64", &[&reversed]);
                return self.compute(class, "cvt.u64.u32", &[&count]);
            }
            _ => unreachable!("`{}` cannot stand in a kernel", opcode.name()),
        };
        self.compute(class, &instruction, x)
    }

    /// The low bits of a `word`, extended as a narrow type is held.
    fn narrowed(&mut self, word: &str, to: Scalar) -> String {
        self.compute(
            Class::Word,
            &format!("cvt.{}32.{}", if to.is_signed_integer() { 's' } else { 'u' }, name(to)),
            &[word],
        )
    }

    /// One of the casts that `expand-functions` leaves.
    fn cast(&mut self, value: &str, from: Scalar, to: Scalar) -> String {
        let (class, source, target) = (Class::of(&to.into()), name(from), name(to));
        match (from, to) {
            (Scalar::F16, _) => self.compute(class, "cvt.f32.f16", &[value]),
            (_, Scalar::F16) => {
                let half = self.compute(class, "cvt.rn.f16.f32", &[value]);
                self.narrowed(&half, to)
            }
            (Scalar::F32, Scalar::F64) => self.compute(class, "cvt.f64.f32", &[value]),
            _ if to.is_float() => self.compute(class, &format!("cvt.rn.{target}.{source}"), &[value]),
            // It saturates as ours does, but what it makes of NaN is not 0.
            _ if from.is_float() => {
                let whole = self.compute(class, &format!("cvt.rzi.{target}.{source}"), &[value]);
                let is_nan = self.compute(Class::Predicate, &format!("setp.nan.{source}"), &[value, value]);
                self.compute(class, "selp.b64", &["0", &whole, &is_nan])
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
                if to.bytes() < 4 { self.narrowed(&resized, to) } else { resized }
            }
        }
    }
}
