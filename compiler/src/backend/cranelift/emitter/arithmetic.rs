//! The pure operations, as Cranelift's instructions. They rely on how each type is represented in a register:
//!
//! - A scalar integer is extended to 64 bits, which a load can do in the same instruction.
//! - Every vector has 128 bits, so a narrow lane is extended too. A lane of `bool` is all ones or all zeros.
//! - A 16-bit float is an integer that holds its bits.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, types};
use sparsec_dialects::{Opcode, Predicate, Scalar, Type};

use super::CraneliftEmitter;
use crate::backend::emitter::Arithmetic;

/// The type of the register that holds a value of type `ty`.
pub fn machine_type(ty: &Type) -> ir::Type {
    let lane = match (ty, ty.element()) {
        (Type::Buffer(_), _) => types::I64,
        (_, Scalar::F32) => types::F32,
        (_, Scalar::F64) => types::F64,
        (Type::Scalar(_), Scalar::Bool) => types::I8,
        (Type::Vector(_, 4), _) => types::I32,
        _ => types::I64,
    };
    lane.by(ty.lanes()).expect("the machine has this vector")
}

fn integer_type(scalar: Scalar) -> ir::Type {
    ir::Type::int_with_byte_size(scalar.bytes() as u16).expect("a machine integer")
}

impl CraneliftEmitter<'_> {
    pub fn reinterpret(&mut self, value: ir::Value, ty: ir::Type) -> ir::Value {
        let flags = MemFlagsData::new().with_endianness(ir::Endianness::Little);
        if self.builder.func.dfg.value_type(value) == ty { value } else { self.builder.ins().bitcast(ty, flags, value) }
    }

    /// Permutes the bytes of `vector`: byte `i` of the result is byte `order(i)` of the source.
    pub fn shuffle_bytes(&mut self, vector: ir::Value, order: impl Fn(u8) -> u8) -> ir::Value {
        let order = self.builder.func.dfg.immediates.push((0..16).map(order).collect::<Vec<u8>>().into());
        let bytes = self.reinterpret(vector, types::I8X16);
        self.builder.ins().shuffle(bytes, bytes, order)
    }

    /// Sign-extends or zero-extends the low bits of `value`, which are a `ty`, to the whole register or lane.
    fn extend(&mut self, value: ir::Value, ty: &Type) -> ir::Value {
        let (register_type, element) = (machine_type(ty), ty.element());
        let spare_bits = i64::from(register_type.lane_bits()) - 8 * element.bytes() as i64;
        if spare_bits == 0 || element == Scalar::Bool {
            return value;
        }
        if register_type.is_vector() {
            let high = self.builder.ins().ishl_imm_u(value, spare_bits);
            return if element.is_signed_integer() {
                self.builder.ins().sshr_imm_u(high, spare_bits)
            } else {
                self.builder.ins().ushr_imm_u(high, spare_bits)
            };
        }
        let narrow = self.builder.ins().ireduce(integer_type(element), value);
        if element.is_signed_integer() {
            self.builder.ins().sextend(register_type, narrow)
        } else {
            self.builder.ins().uextend(register_type, narrow)
        }
    }

    fn cast(&mut self, value: ir::Value, from: &Type, to: &Type) -> ir::Value {
        let (source, destination, register_type) = (from.element(), to.element(), machine_type(to));
        // Few machines can convert between vectors of floats and of 64-bit integers, so convert each lane separately.
        if to.lanes() == 2 && source.is_float() != destination.is_float() {
            let [first, second] = [0, 1].map(|lane| {
                let scalar = self.builder.ins().extractlane(value, lane);
                self.cast(scalar, &source.into(), &destination.into())
            });
            let both = self.builder.ins().splat(register_type, first);
            return self.builder.ins().insertlane(both, second, 1);
        }
        let ins = self.builder.ins();
        match (source.is_float(), destination.is_float()) {
            (true, true) if destination == Scalar::F64 => ins.fpromote(register_type, value),
            (true, true) => ins.fdemote(register_type, value),
            (true, _) if destination == Scalar::U64 => ins.fcvt_to_uint_sat(register_type, value),
            (true, _) => ins.fcvt_to_sint_sat(register_type, value),
            (_, true) if source.is_signed_integer() || (source == Scalar::U32 && to.lanes() == 1) => {
                ins.fcvt_from_sint(register_type, value)
            }
            (_, true) => ins.fcvt_from_uint(register_type, value),
            _ if source.bytes() < destination.bytes() && destination.is_signed_integer() => value,
            _ => self.extend(value, to),
        }
    }

    fn bitcast(&mut self, value: ir::Value, from: &Type, to: &Type) -> ir::Value {
        match (from.as_scalar(), to.as_scalar()) {
            (Some(Scalar::F32), _) => {
                let bits = self.reinterpret(value, types::I32);
                let wide = self.builder.ins().uextend(types::I64, bits);
                self.extend(wide, to)
            }
            (_, Some(Scalar::F32)) => {
                let bits = self.builder.ins().ireduce(types::I32, value);
                self.reinterpret(bits, types::F32)
            }
            _ => self.reinterpret(value, machine_type(to)),
        }
    }

    fn splat(&mut self, mut value: ir::Value, ty: &Type) -> ir::Value {
        let register_type = machine_type(ty);
        if ty.element() == Scalar::Bool {
            let zero_or_one = self.builder.ins().uextend(register_type.lane_type(), value);
            value = self.builder.ins().ineg(zero_or_one);
        } else if register_type == types::I32X4 {
            value = self.builder.ins().ireduce(types::I32, value);
        }
        self.builder.ins().splat(register_type, value)
    }

    pub fn emit_reduce_lanes(&mut self, opcode: Opcode, mut vector: ir::Value, ty: &Type) -> ir::Value {
        let register_type = machine_type(ty);
        for distance in [8, 4].into_iter().filter(|&distance| distance >= register_type.lane_bits() as u8 / 8) {
            let swapped = self.shuffle_bytes(vector, |byte| byte ^ distance);
            let swapped = self.reinterpret(swapped, register_type);
            vector = self.emit_arithmetic(Arithmetic::uniform(opcode, &[vector, swapped], ty));
        }
        let total = self.builder.ins().extractlane(vector, 0);
        if register_type != types::I32X4 {
            return total;
        }
        let wide = self.builder.ins().uextend(types::I64, total);
        self.extend(wide, &ty.element().into())
    }

    fn compare(&mut self, predicate: Predicate, a: ir::Value, b: ir::Value, element: Scalar) -> ir::Value {
        let (integer_condition, float_condition) = match predicate {
            Predicate::Equal => (IntCC::Equal, FloatCC::Equal),
            Predicate::NotEqual => (IntCC::NotEqual, FloatCC::NotEqual),
            Predicate::Less => (IntCC::SignedLessThan, FloatCC::LessThan),
            Predicate::LessOrEqual => (IntCC::SignedLessThanOrEqual, FloatCC::LessThanOrEqual),
        };
        match element.is_float() {
            true => self.builder.ins().fcmp(float_condition, a, b),
            false => self.builder.ins().icmp(
                if element.is_signed_integer() { integer_condition } else { integer_condition.unsigned() },
                a,
                b,
            ),
        }
    }

    pub fn emit_arithmetic(&mut self, op: Arithmetic<ir::Value>) -> ir::Value {
        match (op.opcode, op.operands) {
            (Opcode::Select, &[mask, a, b]) if self.builder.func.dfg.value_type(mask).is_vector() => {
                let mask = self.reinterpret(mask, machine_type(op.to));
                self.builder.ins().bitselect(mask, a, b)
            }
            (Opcode::Select, &[condition, a, b]) => self.builder.ins().select(condition, a, b),
            (Opcode::Splat, &[a]) => self.splat(a, op.to),
            (Opcode::Compare, &[a, b]) if let Some(predicate) = op.predicate => {
                self.compare(predicate, a, b, op.from.element())
            }
            (Opcode::Cast, &[a]) => self.cast(a, op.from, op.to),
            (Opcode::Bitcast, &[a]) => self.bitcast(a, op.from, op.to),
            _ if op.to.element().is_float() => self.float_op(op.opcode, op.operands),
            _ => {
                let value = self.integer_op(&op);
                self.extend(value, op.to)
            }
        }
    }

    fn float_op(&mut self, opcode: Opcode, operands: &[ir::Value]) -> ir::Value {
        let ins = self.builder.ins();
        match (opcode, operands) {
            (Opcode::Add, &[a, b]) => ins.fadd(a, b),
            (Opcode::Sub, &[a, b]) => ins.fsub(a, b),
            (Opcode::Mul, &[a, b]) => ins.fmul(a, b),
            (Opcode::Div, &[a, b]) => ins.fdiv(a, b),
            (Opcode::Min, &[a, b]) => ins.fmin(a, b),
            (Opcode::Max, &[a, b]) => ins.fmax(a, b),
            (Opcode::Neg, &[a]) => ins.fneg(a),
            (Opcode::Abs, &[a]) => ins.fabs(a),
            (Opcode::Sqrt, &[a]) => ins.sqrt(a),
            (Opcode::Fma, &[a, b, c]) => ins.fma(b, a, c),
            _ => unreachable!("`{}` is not for this machine", opcode.name()),
        }
    }

    fn integer_op(&mut self, op: &Arithmetic<ir::Value>) -> ir::Value {
        let (is_signed, mut first) = (op.to.element().is_signed_integer(), op.operands[0]);
        if op.opcode == Opcode::ShiftRight && op.to.element() == Scalar::I32 {
            // The shift is a logical one, so the register's sign extension must not be shifted in.
            first = self.extend(first, &op.to.with_element(Scalar::U32));
        }
        let constant_log2 = op
            .constant
            .filter(|&factor| factor > 0 && factor.count_ones() == 1)
            .map(|factor| i64::from(factor.ilog2()));
        let (ins, last) = (self.builder.ins(), op.operands[op.operands.len() - 1]);
        match (op.opcode, constant_log2, op.constant) {
            (Opcode::Add, ..) => ins.iadd(first, last),
            (Opcode::Sub, ..) => ins.isub(first, last),
            (Opcode::Mul, Some(shift), _) | (Opcode::ShiftLeft, _, Some(shift)) => ins.ishl_imm_u(first, shift),
            (Opcode::Div, Some(shift), _) | (Opcode::ShiftRight, _, Some(shift)) => ins.ushr_imm_u(first, shift),
            (Opcode::Mul, ..) => ins.imul(first, last),
            (Opcode::Div, ..) => ins.udiv(first, last),
            (Opcode::ShiftLeft, ..) => ins.ishl(first, last),
            (Opcode::ShiftRight, ..) => ins.ushr(first, last),
            (Opcode::Neg, ..) => ins.ineg(first),
            (Opcode::Min, ..) if is_signed => ins.smin(first, last),
            (Opcode::Max, ..) if is_signed => ins.smax(first, last),
            (Opcode::Min, ..) => ins.umin(first, last),
            (Opcode::Max, ..) => ins.umax(first, last),
            (Opcode::And, ..) => ins.band(first, last),
            (Opcode::Or, ..) => ins.bor(first, last),
            (Opcode::Not, ..) if op.to.lanes() > 1 => ins.bnot(first),
            (Opcode::Not, ..) => ins.bxor_imm_u(first, 1),
            (Opcode::TrailingZeros, ..) => ins.ctz(first),
            (Opcode::CountOnes, ..) => ins.popcnt(first),
            (opcode, ..) => unreachable!("`{}` is not for this machine", opcode.name()),
        }
    }
}
