//! The meaning of each pure operation.

use std::convert::Infallible;
use std::rc::Rc;

use sparsec_dialects::{OpData, Opcode, Predicate, Scalar, Type};

/// A value. An `f32` is held as the `f64` that equals it, and a `bool` as 0 or 1.
#[derive(Clone, Debug)]
pub enum Datum {
    Integer(i64),
    Float(f64),
    Vector(Rc<[f64]>),
    /// A number in [`super::memory::Memory`].
    Buffer(usize),
}

impl Default for Datum {
    fn default() -> Datum {
        Datum::Integer(0)
    }
}

impl Datum {
    pub fn integer(&self) -> i64 {
        let Datum::Integer(value) = self else { unreachable!("verified") };
        *value
    }

    pub fn float(&self) -> f64 {
        let Datum::Float(value) = self else { unreachable!("verified") };
        *value
    }

    pub fn buffer(&self) -> usize {
        let Datum::Buffer(number) = self else { unreachable!("verified") };
        *number
    }

    /// One lane of a vector, or a scalar itself.
    pub fn lane(&self, lane: usize) -> Datum {
        if let Datum::Vector(lanes) = self { Datum::Float(lanes[lane]) } else { self.clone() }
    }

    pub fn from_lanes<E>(ty: &Type, mut lane: impl FnMut(i64) -> Result<Datum, E>) -> Result<Datum, E> {
        match ty.lanes() {
            1 => lane(0),
            lanes => (0..lanes.into())
                .map(|number| lane(number).map(|datum| datum.float()))
                .collect::<Result<_, _>>()
                .map(Datum::Vector),
        }
    }
}

/// Rounding an `f64` sum, product or quotient of two `f32`s again gives the correctly rounded `f32`.
fn round(value: f64, to: Scalar) -> f64 {
    if to == Scalar::F32 { (value as f32).into() } else { value }
}

pub fn evaluate<'a>(op: &OpData, ty: &Type, operand: impl Fn(usize) -> &'a Datum) -> Datum {
    let element = ty.element();
    match op.opcode {
        Opcode::Select => operand(if operand(0).integer() != 0 { 1 } else { 2 }).clone(),
        Opcode::Compare => {
            let predicate = Predicate::of(&op.attributes).expect("verified");
            Datum::Integer(i64::from(match (operand(0), operand(1)) {
                (Datum::Float(left), right) => predicate.holds(*left, right.float()),
                (left, right) => predicate.holds(left.integer(), right.integer()),
            }))
        }
        Opcode::Cast => match (operand(0), element) {
            (Datum::Float(value), _) => Datum::Float(round(*value, element)),
            (integer, Scalar::F32) => Datum::Float((integer.integer() as f32).into()),
            (integer, Scalar::F64) => Datum::Float(integer.integer() as f64),
            (integer, _) => Datum::Integer(wrap(integer.integer(), element)),
        },
        Opcode::SumLanes => {
            let Datum::Vector(lanes) = operand(0) else { unreachable!("verified") };
            let mut lanes = lanes.to_vec();
            while lanes.len() > 1 {
                let upper = lanes.split_off(lanes.len() / 2);
                lanes.iter_mut().zip(upper).for_each(|(lower, upper)| *lower = round(*lower + upper, element));
            }
            Datum::Float(lanes[0])
        }
        _ if element.is_float() => {
            let lane =
                |lane: i64| Ok::<_, Infallible>(Datum::Float(round(float(op, element, lane, &operand), element)));
            Datum::from_lanes(ty, lane).unwrap_or_else(|never| match never {})
        }
        _ => Datum::Integer(integer(op, |number| operand(number).integer())),
    }
}

/// The low bits of `value`, as an integer of this type.
fn wrap(value: i64, to: Scalar) -> i64 {
    let spare = 64 - 8 * to.bytes();
    if to.is_signed_integer() { value << spare >> spare } else { ((value as u64) << spare >> spare) as i64 }
}

fn float<'a>(op: &OpData, element: Scalar, lane: i64, operand: &impl Fn(usize) -> &'a Datum) -> f64 {
    let x = |number: usize| operand(number).lane(lane as usize).float();
    match op.opcode {
        Opcode::Const => op.attributes.get("value").and_then(|value| value.as_float()).expect("verified"),
        Opcode::Add => x(0) + x(1),
        Opcode::Sub => x(0) - x(1),
        Opcode::Mul => x(0) * x(1),
        Opcode::Div => x(0) / x(1),
        Opcode::Neg => -x(0),
        Opcode::Fma if element == Scalar::F32 => (x(0) as f32).mul_add(x(1) as f32, x(2) as f32).into(),
        Opcode::Fma => x(0).mul_add(x(1), x(2)),
        Opcode::Splat => x(0),
        Opcode::Blend => x(if lane < operand(0).integer() { 1 } else { 2 }),
        opcode => unreachable!("`{}` does not make floats", opcode.name()),
    }
}

fn integer(op: &OpData, x: impl Fn(usize) -> i64) -> i64 {
    match op.opcode {
        Opcode::Const => op.attributes.integer("value").expect("verified"),
        Opcode::Add => x(0).wrapping_add(x(1)),
        Opcode::Sub => x(0).wrapping_sub(x(1)),
        Opcode::Mul => x(0).wrapping_mul(x(1)),
        Opcode::Div => (x(0) as u64 / x(1) as u64) as i64,
        Opcode::Min => x(0).min(x(1)),
        Opcode::Max => x(0).max(x(1)),
        Opcode::And => x(0) & x(1),
        Opcode::Or => x(0) | x(1),
        opcode => unreachable!("`{}` does not make integers", opcode.name()),
    }
}
