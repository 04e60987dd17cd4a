//! Run-time values, and the meaning of each pure operation on them.
//!
//! Both interpreters and the host's side of a GPU call evaluate operations here, and the PTX writer takes its constants
//! from here, so they all agree.

use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;

use crate::tensor::byte_dot;
use cranelift_entity::SecondaryMap;
use half::f16;
use sparsec_dialects::{
    CompareOp, ComplexPart, ConstOp, Function, Immediate, Number, NumberKind, OpData, OpKind, Opcode, Scalar, Type,
    Value, round,
};

/// The value of an SSA value at run time. An `f32` is stored as the `f64` that equals it, a `bool` as 0 or 1, and a
/// `u64` or a 16-bit float as an `Integer` that holds its bits.
#[derive(Clone, Debug)]
pub enum DataValue {
    Integer(i64),
    Float(f64),
    Vector(Rc<[DataValue]>),
    /// A handle to a buffer: its index in the table of whichever interpreter is running.
    Buffer(usize),
}

impl Default for DataValue {
    fn default() -> DataValue {
        DataValue::Integer(0)
    }
}

impl DataValue {
    pub fn zero(ty: Scalar) -> DataValue {
        if ty.is_float() { DataValue::Float(0.0) } else { DataValue::Integer(0) }
    }

    pub fn integer(&self) -> i64 {
        let DataValue::Integer(value) = self else { unreachable!("the value has an integer type") };
        *value
    }

    pub fn float(&self) -> f64 {
        let DataValue::Float(value) = self else { unreachable!("the value has a float type") };
        *value
    }

    pub fn buffer(&self) -> usize {
        let DataValue::Buffer(handle) = self else { unreachable!("the value has a buffer type") };
        *handle
    }

    /// One lane of a vector, or a scalar itself.
    pub fn lane(&self, lane: usize) -> &DataValue {
        if let DataValue::Vector(lanes) = self { &lanes[lane] } else { self }
    }

    /// Whether `lane` is among these active lanes, which are a count or a mask.
    pub fn is_active(&self, lane: usize) -> bool {
        if let DataValue::Vector(mask) = self { mask[lane].integer() != 0 } else { (lane as i64) < self.integer() }
    }

    /// Builds a value of type `ty` from `lane(0)`, `lane(1)` and so on. A scalar has one lane.
    pub fn from_lanes<E>(ty: &Type, mut lane: impl FnMut(usize) -> Result<DataValue, E>) -> Result<DataValue, E> {
        match ty.lanes() {
            1 => lane(0),
            lanes => (0..lanes as usize).map(lane).collect::<Result<_, _>>().map(DataValue::Vector),
        }
    }

    /// Truncates `value` to the integer type `to`, and extends it back to 64 bits.
    pub fn wrap(value: i64, to: Scalar) -> DataValue {
        let spare_bits = 64 - 8 * to.bytes();
        DataValue::Integer(if to.is_signed_integer() {
            value << spare_bits >> spare_bits
        } else {
            ((value as u64) << spare_bits >> spare_bits) as i64
        })
    }

    /// The bits of this scalar, whose type is `ty`, as a 64-bit word.
    pub fn to_bits(&self, ty: Scalar) -> u64 {
        bitcast(self, ty, Scalar::I64).integer() as u64
    }

    /// Decodes a value of type `ty` from little-endian `bytes`.
    pub fn from_bytes(ty: &Type, bytes: &[u8]) -> DataValue {
        let (element, size) = (ty.element(), ty.element().bytes());
        let lane = |lane: usize| {
            let word = bytes[lane * size..][..size].iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte));
            Ok::<_, Infallible>(bitcast(&DataValue::Integer(word), Scalar::I64, element))
        };
        DataValue::from_lanes(ty, lane).unwrap_or_else(|never| match never {})
    }

    pub fn write_bytes(&self, ty: &Type, bytes: &mut [u8]) {
        for (lane, lane_bytes) in bytes.chunks_mut(ty.element().bytes()).enumerate() {
            lane_bytes.copy_from_slice(&self.lane(lane).to_bits(ty.element()).to_le_bytes()[..lane_bytes.len()]);
        }
    }

    /// The mathematical value of this integer, whose type is `ty`. An `i128` holds both `i64` and `u64`.
    fn exact_integer(&self, ty: Scalar) -> i128 {
        if ty == Scalar::U64 { (self.integer() as u64).into() } else { self.integer().into() }
    }
}

/// The range of bytes that a load or a store of type `ty` touches, relative to the start of its first element. `part`
/// selects the real or the imaginary part of a complex element.
pub fn accessed_bytes(part: Option<ComplexPart>, ty: &Type) -> Range<usize> {
    let (size, part) = (ty.element().bytes(), part.map_or(0, |part| part as usize));
    part * size..(part + ty.lanes() as usize) * size
}

/// Evaluates the pure operation `op` of `function`, whose operands are in `values`.
pub fn evaluate_op(function: &Function, op: &OpData, values: &SecondaryMap<Value, DataValue>) -> DataValue {
    let from = function.ty(*op.operands.last().unwrap_or(&op.results[0])).element();
    evaluate(op, from, function.ty(op.results[0]), |index| &values[op.operands[index]])
}

/// Evaluates the pure operation `op`, whose result has type `ty`. `from` is the element type of the last operand, and
/// `operand(i)` gives the value of operand `i`.
pub fn evaluate<'a>(op: &OpData, from: Scalar, ty: &Type, operand: impl Fn(usize) -> &'a DataValue) -> DataValue {
    let to = ty.element();
    if op.opcode == Opcode::MaskBits
        && let DataValue::Vector(lanes) = operand(0)
    {
        return DataValue::Integer(lanes.iter().rev().fold(0, |bits, lane| bits << 1 | lane.integer()));
    }
    if let OpKind::ReduceLanes { reduction } = op.kind
        && let DataValue::Vector(lanes) = operand(0)
    {
        let mut lanes = lanes.to_vec();
        while lanes.len() > 1 {
            let upper = lanes.split_off(lanes.len() / 2);
            lanes = lanes
                .iter()
                .zip(&upper)
                .map(|(lower, upper)| arithmetic(Opcode::combining(reduction), to, |index| [lower, upper][index]))
                .collect();
        }
        return lanes.swap_remove(0);
    }
    let lane = |lane: usize| {
        let operand_lane = |index: usize| operand(index).lane(lane);
        Ok::<_, Infallible>(match op.opcode {
            Opcode::Const => match op.cast::<ConstOp>().value {
                Immediate::Float(bits) if to.is_half() => {
                    let value = f64::from_bits(bits);
                    let bits = if to == Scalar::F16 {
                        half::f16::from_f64(value).to_bits()
                    } else {
                        half::bf16::from_f64(value).to_bits()
                    };
                    DataValue::Integer(bits.into())
                }
                Immediate::Float(bits) => DataValue::Float(round(f64::from_bits(bits), to)),
                Immediate::Integer(value) => DataValue::Integer(value),
            },
            Opcode::Splat => operand_lane(0).clone(),
            Opcode::Select => operand_lane(if operand_lane(0).integer() != 0 { 1 } else { 2 }).clone(),
            Opcode::Blend => operand_lane(if operand(0).is_active(lane) { 1 } else { 2 }).clone(),
            Opcode::Iota => DataValue::Integer(lane as i64),
            Opcode::Lane | Opcode::Permute => operand(1).lane(operand_lane(0).integer() as usize).clone(),
            Opcode::ZipLow => operand(lane % 2).lane(lane / 2).clone(),
            Opcode::ZipHigh => operand(lane % 2).lane((ty.lanes() as usize + lane) / 2).clone(),
            Opcode::Compare => {
                let CompareOp { predicate, .. } = op.cast();
                let holds = if from.is_float() {
                    predicate.holds(operand_lane(0).float(), operand_lane(1).float())
                } else {
                    predicate.holds(operand_lane(0).exact_integer(from), operand_lane(1).exact_integer(from))
                };
                DataValue::Integer(holds.into())
            }
            Opcode::Cast => cast(operand_lane(0), from, to),
            Opcode::Bitcast => bitcast(operand_lane(0), from, to),
            opcode => arithmetic(opcode, to, operand_lane),
        })
    };
    DataValue::from_lanes(ty, lane).unwrap_or_else(|never| match never {})
}

fn cast(value: &DataValue, from: Scalar, to: Scalar) -> DataValue {
    match (from, to) {
        (Scalar::F16, _) => DataValue::Float(f16::from_bits(value.integer() as u16).to_f64()),
        (_, Scalar::F16) => DataValue::Integer(f16::from_f32(value.float() as f32).to_bits().into()),
        _ if from.is_float() && to.is_float() => DataValue::Float(round(value.float(), to)),
        _ if from.is_float() => {
            DataValue::Integer(Number::truncated(value.float(), to).as_integer().unwrap_or_default() as i64)
        }
        _ if to.is_float() => DataValue::Float(Number::integer(value.exact_integer(from)).cast(to).to_f64()),
        _ => DataValue::wrap(value.integer(), to),
    }
}

pub fn bitcast(value: &DataValue, from: Scalar, to: Scalar) -> DataValue {
    let bits = match from {
        Scalar::F32 => (value.float() as f32).to_bits().into(),
        Scalar::F64 => value.float().to_bits() as i64,
        _ => value.integer(),
    };
    match to {
        Scalar::F32 => DataValue::Float(f32::from_bits(bits as u32).into()),
        Scalar::F64 => DataValue::Float(f64::from_bits(bits as u64)),
        _ => DataValue::wrap(bits, to),
    }
}

/// Evaluates an operation whose operands and result are all scalars of type `ty`. `x(i)` gives operand `i`.
pub fn arithmetic<'a>(opcode: Opcode, ty: Scalar, x: impl Fn(usize) -> &'a DataValue) -> DataValue {
    match ty.kind() {
        // Computing in `f64` and then rounding gives the correctly rounded `f32` for a sum, product, quotient or square
        // root.
        NumberKind::Float => DataValue::Float(round(float_op(opcode, ty, |index| x(index).float()), ty)),
        _ => DataValue::wrap(integer_op(opcode, ty, |index| x(index).exact_integer(ty)) as i64, ty),
    }
}

fn float_op(opcode: Opcode, ty: Scalar, x: impl Fn(usize) -> f64) -> f64 {
    match opcode {
        Opcode::Add => x(0) + x(1),
        Opcode::Sub => x(0) - x(1),
        Opcode::Mul => x(0) * x(1),
        Opcode::Div => x(0) / x(1),
        Opcode::Neg => -x(0),
        Opcode::Abs => x(0).abs(),
        Opcode::Sqrt => x(0).sqrt(),
        Opcode::Min | Opcode::Max if x(0).is_nan() || x(1).is_nan() => f64::NAN,
        Opcode::Min => std::cmp::min_by(x(0), x(1), f64::total_cmp),
        Opcode::Max => std::cmp::max_by(x(0), x(1), f64::total_cmp),
        Opcode::Fma if ty == Scalar::F32 => (x(0) as f32).mul_add(x(1) as f32, x(2) as f32).into(),
        Opcode::Fma => x(0).mul_add(x(1), x(2)),
        opcode => unreachable!("`{}` must be expanded first", opcode.name()),
    }
}

fn integer_op(opcode: Opcode, ty: Scalar, x: impl Fn(usize) -> i128) -> i128 {
    let unsigned = |index: usize| x(index) & ((1 << (8 * ty.bytes())) - 1);
    match opcode {
        Opcode::Add => x(0) + x(1),
        Opcode::Sub => x(0) - x(1),
        Opcode::Mul => x(0).wrapping_mul(x(1)),
        Opcode::DotAdd => byte_dot(x(0), x(1)) + x(2),
        Opcode::Div => unsigned(0) / unsigned(1),
        Opcode::Neg => -x(0),
        Opcode::Min => x(0).min(x(1)),
        Opcode::Max => x(0).max(x(1)),
        Opcode::And => x(0) & x(1),
        Opcode::Or => x(0) | x(1),
        Opcode::Not => 1 - x(0),
        Opcode::ShiftLeft => x(0) << x(1),
        Opcode::ShiftRight => unsigned(0) >> x(1),
        Opcode::TrailingZeros => (x(0) as u64).trailing_zeros().into(),
        Opcode::CountOnes => x(0).count_ones().into(),
        opcode => unreachable!("`{}` must be expanded first", opcode.name()),
    }
}
