//! Floats with Rust's operators, so that the code that expands a function reads like its formula.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use sparsec_dialects::{Builder, Opcode, Predicate, Scalar, Value};

/// An `f32` or an `f64` in the function that is being built. Each operator emits an operation.
#[derive(Clone, Copy)]
pub struct Real<'r, 'b> {
    builder: &'r RefCell<&'b mut Builder>,
    pub value: Value,
}

/// A [`Real`] or a constant.
pub trait RealOperand: Copy {
    /// The operand, as a value with the type of `model`.
    fn emit(self, builder: &mut Builder, model: Value) -> Value;
}

impl RealOperand for f64 {
    fn emit(self, builder: &mut Builder, model: Value) -> Value {
        builder.float(self, builder.ty(model).element())
    }
}

impl RealOperand for Real<'_, '_> {
    fn emit(self, _: &mut Builder, _: Value) -> Value {
        self.value
    }
}

/// A `bool` that chooses between reals.
#[derive(Clone, Copy)]
pub struct Condition<'r, 'b> {
    holds: Value,
    /// One of the compared values, which gives constants their type.
    model: Real<'r, 'b>,
}

impl<'r, 'b> Condition<'r, 'b> {
    pub fn select(self, if_true: impl RealOperand, if_false: impl RealOperand) -> Real<'r, 'b> {
        self.model.map(|builder, model| {
            let (if_true, if_false) = (if_true.emit(builder, model), if_false.emit(builder, model));
            builder.select(self.holds, if_true, if_false)
        })
    }

    /// Branches, and gives what `compute` builds if the condition holds, and `otherwise` if not.
    pub fn then<const N: usize>(
        self,
        otherwise: [Real<'r, 'b>; N],
        compute: impl FnOnce() -> [Real<'r, 'b>; N],
    ) -> [Real<'r, 'b>; N] {
        self.model.builder.borrow_mut().open();
        let yields = compute().map(|real| real.value);
        let results = self.model.builder.borrow_mut().close_if(self.holds, &yields, &otherwise.map(|real| real.value));
        std::array::from_fn(|position| Real { value: results[position], ..self.model })
    }
}

impl<'r, 'b> Real<'r, 'b> {
    pub fn new(builder: &'r RefCell<&'b mut Builder>, value: Value) -> Self {
        Real { builder, value }
    }

    pub fn map(self, build: impl FnOnce(&mut Builder, Value) -> Value) -> Self {
        Real { value: build(&mut self.builder.borrow_mut(), self.value), ..self }
    }

    pub fn constant(self, constant: f64) -> Self {
        self.map(|builder, x| constant.emit(builder, x))
    }

    fn unary(self, opcode: Opcode) -> Self {
        self.map(|builder, x| builder.arith(opcode, &[x]))
    }

    fn binary(self, opcode: Opcode, other: impl RealOperand) -> Self {
        self.map(|builder, x| {
            let y = other.emit(builder, x);
            builder.arith(opcode, &[x, y])
        })
    }

    fn compare(self, predicate: Predicate, other: impl RealOperand) -> Condition<'r, 'b> {
        let mut builder = self.builder.borrow_mut();
        let other = other.emit(&mut builder, self.value);
        Condition { holds: builder.compare(predicate, self.value, other), model: self }
    }

    pub fn is_below(self, other: impl RealOperand) -> Condition<'r, 'b> {
        self.compare(Predicate::Less, other)
    }

    pub fn is_above(self, constant: f64) -> Condition<'r, 'b> {
        self.constant(constant).is_below(self)
    }

    pub fn equals(self, other: impl RealOperand) -> Condition<'r, 'b> {
        self.compare(Predicate::Equal, other)
    }

    /// Whether it is an `f32`.
    pub fn is_single(self) -> bool {
        self.builder.borrow().ty(self.value).element() == Scalar::F32
    }

    pub fn abs(self) -> Self {
        self.unary(Opcode::Abs)
    }

    pub fn round_even(self) -> Self {
        // Every float of at least this magnitude is an integer.
        let whole_from = 2f64.powi(if self.is_single() { 23 } else { 52 });
        self.abs().is_below(whole_from).select((self.abs() + whole_from - whole_from).copysign(self), self)
    }

    pub fn sqrt(self) -> Self {
        self.unary(Opcode::Sqrt)
    }

    pub fn exp(self) -> Self {
        self.map(super::transcendental::exp)
    }

    pub fn log(self) -> Self {
        self.map(super::transcendental::log)
    }

    /// `self * factor + addend`, rounded once.
    pub fn mul_add(self, factor: impl RealOperand, addend: impl RealOperand) -> Self {
        self.map(|builder, x| {
            let operands = [x, factor.emit(builder, x), addend.emit(builder, x)];
            builder.arith(Opcode::Fma, &operands)
        })
    }

    /// The rounded product and its rounding error. The first is an `fma`, which no pass fuses into a later sum.
    pub fn exact_product(self, factor: impl RealOperand) -> [Self; 2] {
        let product = self.mul_add(factor, -0.0);
        [product, self.mul_add(factor, -product)]
    }

    /// The magnitude of `self`, with the sign bit of `sign`.
    pub fn copysign(self, sign: Self) -> Self {
        let [float, integer] = if self.is_single() { [Scalar::F32, Scalar::I32] } else { [Scalar::F64, Scalar::I64] };
        self.abs().map(|builder, magnitude| {
            let [magnitude, sign] = [magnitude, sign.value].map(|float| builder.bitcast(float, integer));
            let sign_bit = builder.by_constant(Opcode::And, sign, integer.limits()[0] as i64);
            let bits = builder.arith(Opcode::Or, &[magnitude, sign_bit]);
            builder.bitcast(bits, float)
        })
    }

    /// The first `terms` of the power series with these coefficients, from the constant one up.
    pub fn series(self, terms: u32, coefficient: impl Fn(u32) -> f64) -> Self {
        let last = self.constant(coefficient(terms - 1));
        (0..terms - 1).rev().fold(last, |total, power| total.mul_add(self, coefficient(power)))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: RealOperand> $operator<T> for Real<'_, '_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Opcode::$operator, other)
            }
        }

        impl<'r, 'b> $operator<Real<'r, 'b>> for f64 {
            type Output = Real<'r, 'b>;

            fn $method(self, other: Real<'r, 'b>) -> Real<'r, 'b> {
                other.constant(self).binary(Opcode::$operator, other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Real<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Opcode::Neg)
    }
}

pub fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// `(-1)^n`
pub fn alternating(n: u32) -> f64 {
    if n.is_multiple_of(2) { 1.0 } else { -1.0 }
}
