//! Rounds partial sums to `f16`, as an accelerator that accumulates in half precision does. The function's attribute
//! `partials = f16` requests it.
//!
//! ```text
//! func @f(..., sums: buffer<f32>) {        func @f(..., sums: buffer<f16>) {
//!   for k { total = total + x[k] }           for k { total = f32(f16(total + x[k])) }
//!   sums[i] = total                          sums[i] = f16(total)
//! }                                        }
//! ```
//!
//! The sums are the function's last parameter. If that is not a `buffer<f32>`, the function stays as it is.

use smallvec::smallvec;
use sparsec_dialects::{Function, MemoryAccess, OpData, Opcode, Rewrite, Rewriter, Scalar, Type, Value, Values};

pub fn run(function: &Function) -> Function {
    let is_requested = function.attributes.partial_sum_type == Some(Scalar::F16);
    let Some(&sums) =
        function.params().last().filter(|&&last| is_requested && *function.ty(last) == Type::Buffer(Scalar::F32))
    else {
        return function.clone();
    };
    let mut pass = Rounder { rewriter: Rewriter::new(function), sums };
    pass.body();
    let mut rounded = pass.rewriter.finish();
    rounded.attributes.partial_sum_type = None;
    rounded
}

struct Rounder<'a> {
    rewriter: Rewriter<'a>,
    /// The parameter that holds the partial sums.
    sums: Value,
}

impl<'a> Rewrite<'a> for Rounder<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, value: Value) -> Vec<Type> {
        vec![if value == self.sums { Type::Buffer(Scalar::F16) } else { self.rewriter.source.ty(value).clone() }]
    }

    /// Rounds the result of each `f32` addition that a loop carries or a branch yields.
    fn passed(&mut self, source: Value, receiver: Option<Value>) -> Values {
        let (old, value) = (self.rewriter.source, self.rewriter.get(source));
        if receiver.is_none()
            || old.defined_by(source, Opcode::Add).is_none()
            || old.ty(source).element() != Scalar::F32
        {
            return smallvec![value];
        }
        let half = self.rewriter.builder.cast(value, Scalar::F16);
        smallvec![self.rewriter.builder.cast(half, Scalar::F32)]
    }

    fn op(&mut self, op: &'a OpData) {
        if !matches!(op.opcode, Opcode::Load | Opcode::Store) || !op.operands.contains(&self.sums) {
            return self.copy(op);
        }
        let access = op.cast::<MemoryAccess>().map_operands(|operand| self.rewriter.get(operand));
        let builder = &mut self.rewriter.builder;
        if let [result] = op.results[..] {
            let ty = self.rewriter.source.ty(result).with_element(Scalar::F16);
            let half = builder.value(access, ty);
            let wide = builder.cast(half, Scalar::F32);
            return self.rewriter.set(result, wide);
        }
        let stored = access.stored.map(|value| builder.cast(value, Scalar::F16));
        builder.effect(MemoryAccess { stored, ..access });
    }
}
