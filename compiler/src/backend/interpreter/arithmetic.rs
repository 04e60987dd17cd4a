//! The meaning of each pure operation.

use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;

use half::f16;
use sparsec_dialects::{
    CompareOp, ComplexPart, ConstOp, Immediate, Number, NumberKind, OpData, Opcode, Scalar, Type, round,
};

/// A value. An `f32` is held as the `f64` that equals it, a `bool` as 0 or 1, and a `u64` or a half as its bits.
#[derive(Clone, Debug)]
pub enum Datum {
    Integer(i64),
    Float(f64),
    Vector(Rc<[Datum]>),
    /// Its number among those of the call.
    Buffer(usize),
}

impl Default for Datum {
    fn default() -> Datum {
        Datum::Integer(0)
    }
}

impl Datum {
    pub fn zero(ty: Scalar) -> Datum {
        if ty.is_float() { Datum::Float(0.0) } else { Datum::Integer(0) }
    }

    pub fn integer(&self) -> i64 {
        let Datum::Integer(value) = self else { unreachable!("the value has an integer type") };
        *value
    }

    pub fn float(&self) -> f64 {
        let Datum::Float(value) = self else { unreachable!("the value has a float type") };
        *value
    }

    pub fn buffer(&self) -> usize {
        let Datum::Buffer(number) = self else { unreachable!("the value has a buffer type") };
        *number
    }

    /// One lane of a vector, or a scalar itself.
    pub fn lane(&self, lane: usize) -> &Datum {
        if let Datum::Vector(lanes) = self { &lanes[lane] } else { self }
    }

    pub fn from_lanes<E>(ty: &Type, mut lane: impl FnMut(usize) -> Result<Datum, E>) -> Result<Datum, E> {
        match ty.lanes() {
            1 => lane(0),
            lanes => (0..lanes as usize).map(lane).collect::<Result<_, _>>().map(Datum::Vector),
        }
    }

    /// The low bits of `value`, as an integer of type `to`.
    pub fn wrapped(value: i64, to: Scalar) -> Datum {
        let spare = 64 - 8 * to.bytes();
        Datum::Integer(if to.is_signed_integer() {
            value << spare >> spare
        } else {
            ((value as u64) << spare >> spare) as i64
        })
    }

    /// The bits of a scalar of type `ty`.
    pub fn word(&self, ty: Scalar) -> u64 {
        bitcast(self, ty, Scalar::I64).integer() as u64
    }

    /// The value of type `ty` that lies in `bytes`.
    pub fn from_bytes(ty: &Type, bytes: &[u8]) -> Datum {
        let (element, size) = (ty.element(), ty.element().bytes());
        let lane = |lane: usize| {
            let word = bytes[lane * size..][..size].iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte));
            Ok::<_, Infallible>(bitcast(&Datum::Integer(word), Scalar::I64, element))
        };
        Datum::from_lanes(ty, lane).unwrap_or_else(|never| match never {})
    }

    pub fn write_bytes(&self, ty: &Type, bytes: &mut [u8]) {
        for (lane, place) in bytes.chunks_mut(ty.element().bytes()).enumerate() {
            place.copy_from_slice(&self.lane(lane).word(ty.element()).to_le_bytes()[..place.len()]);
        }
    }

    /// The value of an integer of type `ty`.
    fn exact(&self, ty: Scalar) -> i128 {
        if ty == Scalar::U64 { (self.integer() as u64).into() } else { self.integer().into() }
    }
}

/// The bytes that a load or a store of type `ty` moves, counted from the start of its first element.
pub fn parts_of(part: Option<ComplexPart>, ty: &Type) -> Range<usize> {
    let (size, part) = (ty.element().bytes(), part.map_or(0, |part| part as usize));
    part * size..(part + ty.lanes() as usize) * size
}

/// `from` is the element type of the last operand.
pub fn evaluate<'a>(op: &OpData, from: Scalar, ty: &Type, operand: impl Fn(usize) -> &'a Datum) -> Datum {
    let to = ty.element();
    if let (Opcode::SumLanes, Datum::Vector(lanes)) =
        (op.opcode, op.operands.first().map_or(&Datum::Integer(0), |_| operand(0)))
    {
        let mut lanes = lanes.to_vec();
        while lanes.len() > 1 {
            let upper = lanes.split_off(lanes.len() / 2);
            lanes = lanes
                .iter()
                .zip(&upper)
                .map(|(lower, upper)| arithmetic(Opcode::Add, to, |number| [lower, upper][number]))
                .collect();
        }
        return lanes.swap_remove(0);
    }
    let lane = |lane: usize| {
        let x = |number: usize| operand(number).lane(lane);
        Ok::<_, Infallible>(match op.opcode {
            Opcode::Const => match op.cast::<ConstOp>().value {
                Immediate::Float(bits) if to.is_half() => {
                    let value = f64::from_bits(bits);
                    let bits = if to == Scalar::F16 {
                        half::f16::from_f64(value).to_bits()
                    } else {
                        half::bf16::from_f64(value).to_bits()
                    };
                    Datum::Integer(bits.into())
                }
                Immediate::Float(bits) => Datum::Float(round(f64::from_bits(bits), to)),
                Immediate::Integer(value) => Datum::Integer(value),
            },
            Opcode::Splat => x(0).clone(),
            Opcode::Select => x(if x(0).integer() != 0 { 1 } else { 2 }).clone(),
            Opcode::Blend => x(if (lane as i64) < x(0).integer() { 1 } else { 2 }).clone(),
            Opcode::ZipLow => operand(lane % 2).lane(lane / 2).clone(),
            Opcode::ZipHigh => operand(lane % 2).lane((ty.lanes() as usize + lane) / 2).clone(),
            Opcode::Compare => {
                let CompareOp { predicate, .. } = op.cast();
                let holds = if from.is_float() {
                    predicate.holds(x(0).float(), x(1).float())
                } else {
                    predicate.holds(x(0).exact(from), x(1).exact(from))
                };
                Datum::Integer(holds.into())
            }
            Opcode::Cast => cast(x(0), from, to),
            Opcode::Bitcast => bitcast(x(0), from, to),
            opcode => arithmetic(opcode, to, x),
        })
    };
    Datum::from_lanes(ty, lane).unwrap_or_else(|never| match never {})
}

fn cast(value: &Datum, from: Scalar, to: Scalar) -> Datum {
    match (from, to) {
        (Scalar::F16, _) => Datum::Float(f16::from_bits(value.integer() as u16).to_f64()),
        (_, Scalar::F16) => Datum::Integer(f16::from_f32(value.float() as f32).to_bits().into()),
        _ if from.is_float() && to.is_float() => Datum::Float(round(value.float(), to)),
        _ if from.is_float() => {
            Datum::Integer(Number::truncated(value.float(), to).as_integer().unwrap_or_default() as i64)
        }
        _ if to.is_float() => Datum::Float(Number::integer(value.exact(from)).cast(to).to_f64()),
        _ => Datum::wrapped(value.integer(), to),
    }
}

pub fn bitcast(value: &Datum, from: Scalar, to: Scalar) -> Datum {
    let bits = match from {
        Scalar::F32 => (value.float() as f32).to_bits().into(),
        Scalar::F64 => value.float().to_bits() as i64,
        _ => value.integer(),
    };
    match to {
        Scalar::F32 => Datum::Float(f32::from_bits(bits as u32).into()),
        Scalar::F64 => Datum::Float(f64::from_bits(bits as u64)),
        _ => Datum::wrapped(bits, to),
    }
}

pub fn arithmetic<'a>(opcode: Opcode, ty: Scalar, x: impl Fn(usize) -> &'a Datum) -> Datum {
    match ty.kind() {
        // To round an `f64` sum, product, quotient or root of `f32`s again gives the correctly rounded `f32`.
        NumberKind::Float => Datum::Float(round(float(opcode, ty, |number| x(number).float()), ty)),
        _ => Datum::wrapped(integer(opcode, ty, |number| x(number).exact(ty)) as i64, ty),
    }
}

fn float(opcode: Opcode, ty: Scalar, x: impl Fn(usize) -> f64) -> f64 {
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

fn integer(opcode: Opcode, ty: Scalar, x: impl Fn(usize) -> i128) -> i128 {
    let unsigned = |number: usize| x(number) & ((1 << (8 * ty.bytes())) - 1);
    match opcode {
        Opcode::Add => x(0) + x(1),
        Opcode::Sub => x(0) - x(1),
        Opcode::Mul => x(0).wrapping_mul(x(1)),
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
        opcode => unreachable!("`{}` must be expanded first", opcode.name()),
    }
}
