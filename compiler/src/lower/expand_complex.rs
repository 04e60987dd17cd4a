//! Replaces each complex value by its real and imaginary parts, so that later passes and the back ends see only real
//! arithmetic.
//!
//! ```text
//! x = load p, i : c64          a = load p, i [part = 0] : f32
//! y = conj x                   b = load p, i [part = 1] : f32
//! store y, p, i                store a, p, i [part = 0]
//!                              store -b, p, i [part = 1]
//! ```
//!
//! Buffers keep their complex element type, and each access names the part that it wants. `abs`, `sqrt`, `pow` and the
//! transcendental functions become calls to the runtime.

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, CompareOp, ComplexPart, ConstOp, Function, MathFunction, MemoryAccess, NumberKind, OpData, Opcode,
    Predicate, Rewrite, Rewriter, Scalar, Type, Value, Values,
};

use super::expand_functions::call_math;

pub fn run(function: &Function) -> Function {
    let mut pass = ComplexExpander(Rewriter::new(function));
    pass.body();
    pass.0.finish()
}

struct ComplexExpander<'a>(Rewriter<'a>);

fn is_complex(ty: &Type) -> bool {
    ty.as_scalar().is_some_and(|scalar| scalar.kind() == NumberKind::Complex)
}

impl<'a> Rewrite<'a> for ComplexExpander<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        let ty = self.0.source.ty(old);
        if is_complex(ty) { vec![ty.element().part().into(); 2] } else { vec![ty.clone()] }
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.0.source;
        let only_passes_values = !op.regions.is_empty() || op.opcode == Opcode::Launch;
        if only_passes_values || !op.operands.iter().chain(&op.results).any(|&value| is_complex(old.ty(value))) {
            return self.copy(op);
        }
        if let Some(access) = op.dyn_cast::<MemoryAccess>() {
            let [buffer, index] = self.0.get_each([access.buffer, access.index]);
            let types = vec![old.ty(op.accessed_value()).element().part().into(); op.results.len()];
            let access_part = |part: ComplexPart| {
                let stored = access.stored.map(|stored| self.0.parts(stored)[part as usize]);
                self.0.builder.op(MemoryAccess { stored, buffer, index, part: Some(part), ..access }, &types)
            };
            let parts: Values = ComplexPart::BOTH.into_iter().flat_map(access_part).collect();
            return self.distribute(&op.results, &parts);
        }
        let (operands, builder) = (self.0.all(&op.operands), &mut self.0.builder);
        let ty = old.ty(op.results[0]).element();
        let parts = match op.opcode {
            Opcode::Const => {
                smallvec![builder.value(op.cast::<ConstOp>(), ty.part().into()), builder.float(0.0, ty.part())]
            }
            Opcode::Cast => cast(builder, &operands, ty),
            _ => expand_arithmetic(builder, op, &operands),
        };
        self.0.set_parts(op.results[0], parts);
    }
}

/// Casts a real or complex number, given as its one or two `parts`, and returns the parts of the result. A cast to a
/// real type drops the imaginary part, and a cast to `bool` tests both parts.
fn cast(builder: &mut Builder, parts: &[Value], to: Scalar) -> Values {
    let mut parts: Values = parts.iter().map(|&part| builder.cast(part, to.part())).collect();
    match (to.kind(), &parts[..]) {
        (NumberKind::Bool, both) => return smallvec![builder.arith(Opcode::Or, both)],
        (NumberKind::Complex, [_]) => parts.push(builder.float(0.0, to.part())),
        (NumberKind::Complex, _) => {}
        _ => parts.truncate(1),
    }
    parts
}

/// Builds the parts of the result of `op`. In `operands`, each complex number is a real part followed by an imaginary
/// part, so `[a, b, c, d]` stands for `a + bi` and `c + di`.
fn expand_arithmetic(builder: &mut Builder, op: &OpData, operands: &[Value]) -> Values {
    let is_zero = |builder: &Builder, value: Value| builder.function().float_constant(value) == Some(0.0);
    match (op.opcode, operands) {
        (Opcode::Add | Opcode::Sub, &[a, b, c, d]) => {
            smallvec![builder.arith(op.opcode, &[a, c]), builder.arith(op.opcode, &[b, d])]
        }
        (Opcode::Neg, &[a, b]) => smallvec![builder.arith(Opcode::Neg, &[a]), builder.arith(Opcode::Neg, &[b])],
        (Opcode::Conj, &[a, b]) => smallvec![a, builder.arith(Opcode::Neg, &[b])],
        (Opcode::TimesI, &[a, b]) => smallvec![builder.arith(Opcode::Neg, &[b]), a],
        (Opcode::Select, &[condition, a, b, c, d]) => {
            smallvec![builder.select(condition, a, c), builder.select(condition, b, d)]
        }
        (Opcode::Mul, &[real, zero, a, b] | &[a, b, real, zero]) if is_zero(builder, zero) => {
            smallvec![builder.mul(real, a), builder.mul(real, b)]
        }
        (Opcode::Mul, &[a, b, c, d]) => multiply(builder, [a, b], [c, d]).into_iter().collect(),
        (Opcode::Div, &[a, b, c, d]) => divide(builder, [a, b], [c, d]),
        (Opcode::Compare, &[a, b, c, d]) => {
            let CompareOp { predicate, .. } = op.cast();
            let parts = [builder.compare(predicate, a, c), builder.compare(predicate, b, d)];
            smallvec![builder.arith(if predicate == Predicate::Equal { Opcode::And } else { Opcode::Or }, &parts)]
        }
        (Opcode::Abs, _) => call_math(builder, MathFunction::Hypot, operands),
        (Opcode::Sqrt, _) => call_math(builder, MathFunction::ComplexSqrt, operands),
        (Opcode::Exp, _) => call_math(builder, MathFunction::ComplexExp, operands),
        (Opcode::Log, _) => call_math(builder, MathFunction::ComplexLog, operands),
        (Opcode::Tanh, _) => call_math(builder, MathFunction::ComplexTanh, operands),
        (Opcode::Pow, _) => call_math(builder, MathFunction::ComplexPow, operands),
        (opcode, _) => unreachable!("`{}` does not work on complex numbers", opcode.name()),
    }
}

fn multiply(builder: &mut Builder, [a, b]: [Value; 2], [c, d]: [Value; 2]) -> [Value; 2] {
    let [ac, bd, ad, bc] = [(a, c), (b, d), (a, d), (b, c)].map(|(left, right)| builder.mul(left, right));
    [builder.sub(ac, bd), builder.add(ad, bc)]
}

/// Builds `dividend / (c + di)` by Smith's method. It scales the divisor by its larger part, which avoids `c * c + d *
/// d` and so its overflow.
fn divide(builder: &mut Builder, dividend: [Value; 2], [c, d]: [Value; 2]) -> Values {
    let ty = builder.ty(c).element();
    let [zero, one] = [0.0, 1.0].map(|constant| builder.float(constant, ty));
    let magnitudes = [c, d].map(|part| builder.arith(Opcode::Abs, &[part]));
    let is_mostly_real = builder.compare(Predicate::LessOrEqual, magnitudes[1], magnitudes[0]);
    let (smaller, larger) = (builder.select(is_mostly_real, d, c), builder.select(is_mostly_real, c, d));
    let (ratio, is_on_an_axis) =
        (builder.arith(Opcode::Div, &[smaller, larger]), builder.compare(Predicate::Equal, smaller, zero));
    let ratio = builder.select(is_on_an_axis, zero, ratio);
    let imaginary = builder.select(is_mostly_real, ratio, one);
    let conjugate = [builder.select(is_mostly_real, one, ratio), builder.arith(Opcode::Neg, &[imaginary])];
    let scaled_smaller = builder.mul(smaller, ratio);
    let divisor = builder.add(larger, scaled_smaller);
    multiply(builder, dividend, conjugate)
        .into_iter()
        .map(|part| builder.arith(Opcode::Div, &[part, divisor]))
        .collect()
}
