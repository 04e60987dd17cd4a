//! Expands the functions and casts that machines lack into plain arithmetic. That gives every back end the same
//! results, and lets `vectorize` treat them like any other code.
//!
//! ```text
//! y = pow x, 2.0                 y = x * x
//! z = cast y : i8                z = cast (cast y : i64) : i8
//! e = exp x                      e = 2^n * polynomial(r), where x = n ln 2 + r
//! ```
//!
//! A function that [`Machine::expands`] leaves out becomes a `loop.math`, which calls the runtime.

mod casts;
mod integers;
mod pow_hypot;
mod rare;
mod real;
mod transcendental;
mod trigonometry;

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, CallOp, ConstOp, Function, MathFunction, MathOp, OpData, Opcode, Predicate, Rewrite, Rewriter, Scalar,
    Type, Value, Values,
};

use crate::target::Machine;

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass = FunctionExpander { rewriter: Rewriter::new(function), machine };
    pass.body();
    pass.rewriter.finish()
}

struct FunctionExpander<'a> {
    rewriter: Rewriter<'a>,
    machine: &'a Machine,
}

impl<'a> Rewrite<'a> for FunctionExpander<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        if let Some(MathOp { function, arguments }) = op.dyn_cast()
            && let Machine::Gpu(_) = self.machine
            && let parts = self.rewriter.all(arguments)
            && let Some(value) = rare::expand(&mut self.rewriter.builder, function, &parts)
        {
            return self.rewriter.set(op.results[0], value);
        }
        let result = op.results.first().map(|&result| self.rewriter.source.ty(result)).filter(|_| op.opcode.is_pure());
        // Operations with a complex result are left for `expand_complex`.
        let Some(result_type) = result.filter(|ty| ty.element().part() == ty.element()) else { return self.copy(op) };
        let ty = result_type.element();
        let (operands, builder) = (self.rewriter.all(&op.operands), &mut self.rewriter.builder);
        let value = match (op.opcode, &operands[..]) {
            (Opcode::Const, _) if ty.is_half() => {
                casts::half_constant(builder, op.cast::<ConstOp>().value.to_number(), result_type)
            }
            (Opcode::Cast, &[x]) => casts::cast(builder, x, ty, self.machine),
            (Opcode::Exp | Opcode::Log | Opcode::Tanh | Opcode::Pow, _) if result_type.lanes() > 1 => {
                return self.copy(op);
            }
            (Opcode::Exp, &[x]) => transcendental::exp(builder, x),
            (Opcode::Log, &[x]) => transcendental::log(builder, x),
            (Opcode::Tanh, &[x]) => transcendental::tanh(builder, x),
            (Opcode::Pow, &[base, exponent]) => power(builder, base, exponent, self.machine),
            (Opcode::Call, _) if self.machine.expands(op.cast::<CallOp>().function, ty) => {
                inline_math(builder, op.cast::<CallOp>().function, &operands)
            }
            (Opcode::Call, _) => call_math(builder, op.cast::<CallOp>().function, &operands)[0],
            (Opcode::Abs, &[x]) if ty.is_signed_integer() => {
                let negated = builder.arith(Opcode::Neg, &[x]);
                builder.arith(Opcode::Max, &[x, negated])
            }
            (Opcode::Abs, &[x]) if !ty.is_float() => x,
            _ => return self.copy(op),
        };
        self.rewriter.set(op.results[0], value);
    }
}

/// Emits a call to the runtime, which computes `function` in 64 bits, and casts its results back to the type of the
/// operands.
pub fn call_math(builder: &mut Builder, function: MathFunction, operands: &[Value]) -> Values {
    let ty = builder.ty(operands[0]).element();
    let wide: Values = operands.iter().map(|&operand| builder.cast(operand, function.scalar())).collect();
    let results = builder.op(MathOp::new(&wide, function), &vec![Type::from(function.scalar()); function.arity()[1]]);
    results.into_iter().map(|result| builder.cast(result, ty)).collect()
}

/// Builds what [`call_math`] would compute for a callable `function`, with no call.
fn inline_math(builder: &mut Builder, function: MathFunction, operands: &[Value]) -> Value {
    let ty = builder.ty(operands[0]).element();
    let computed_in = if function.has_an_f32_form() { ty } else { function.scalar() };
    let wide: Values = operands.iter().map(|&operand| builder.cast(operand, computed_in)).collect();
    let result = match function.scalar() {
        Scalar::I64 => integers::expand(builder, function, wide[0], wide[1]),
        _ => rare::expand(builder, function, &wide).expect("it is a function of real numbers"),
    };
    builder.cast(result, ty)
}

/// Builds `base` raised to `exponent`. An integer power that would be a fraction is 0.
fn power(builder: &mut Builder, base: Value, exponent: Value, machine: &Machine) -> Value {
    let (function, ty) = (builder.function(), builder.ty(base).clone());
    if function.float_constant(exponent) == Some(2.0) || function.integer_constant(exponent) == Some(2) {
        return builder.mul(base, base);
    }
    if ty.element().is_float() && machine.expands(MathFunction::Pow, ty.element()) {
        let [base, exponent] = [base, exponent].map(|operand| builder.cast(operand, Scalar::F64));
        let power = pow_hypot::pow(builder, base, exponent, ty.element());
        return builder.cast(power, ty.element());
    }
    if ty.element().is_float() {
        return call_math(builder, MathFunction::Pow, &[base, exponent])[0];
    }
    // Exponentiation by squaring, whose state is the product so far, the current square and the exponent's remaining
    // bits. With a negative exponent only a base of 1 or -1 has an integer power, and the lowest bit still gives its
    // sign.
    let [zero, one] = [0, 1].map(|constant| builder.constant(constant, ty.clone()));
    let has_bits = |builder: &mut Builder, state: &[Value]| builder.compare(Predicate::NotEqual, state[2], zero);
    let power = builder.repeat(&[one, base, exponent], has_bits, |builder, state| {
        let bit = builder.and(state[2], one);
        let (is_set, product) = (builder.compare(Predicate::Equal, bit, one), builder.mul(state[0], state[1]));
        smallvec![
            builder.select(is_set, product, state[0]),
            builder.mul(state[1], state[1]),
            builder.arith(Opcode::ShiftRight, &[state[2], one])
        ]
    })[0];
    let negated = builder.arith(Opcode::Neg, &[base]);
    let magnitude = builder.arith(Opcode::Max, &[base, negated]);
    let tests =
        [builder.compare(Predicate::Less, exponent, zero), builder.compare(Predicate::NotEqual, magnitude, one)];
    let is_a_fraction = builder.and(tests[0], tests[1]);
    builder.select(is_a_fraction, zero, power)
}
