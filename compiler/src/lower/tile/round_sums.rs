//! Keeps partial sums in `f16`, where the function's attribute `partials = f16` asks. Its last parameter, a `buffer<f32>` of
//! sums, becomes a `buffer<f16>`, and each `f32` that a loop carries is rounded on every trip.

use smallvec::smallvec;
use sparsec_dialects::{Function, MemoryAccess, OpData, Opcode, Rewrite, Rewriter, Scalar, Type, Value, Values};

pub fn run(function: &Function) -> Function {
    let is_asked = function.attributes.partial_sum_type == Some(Scalar::F16);
    let Some(&sums) =
        function.params().last().filter(|&&last| is_asked && *function.ty(last) == Type::Buffer(Scalar::F32))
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
    sums: Value,
}

impl<'a> Rewrite<'a> for Rounder<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        vec![if old == self.sums { Type::Buffer(Scalar::F16) } else { self.rewriter.old.ty(old).clone() }]
    }

    fn passed(&mut self, source: Value, receiver: Option<Value>) -> Values {
        let (old, value) = (self.rewriter.old, self.rewriter.get(source));
        if receiver.is_none()
            || old.defined_by(source, Opcode::Add).is_none()
            || old.ty(source).element() != Scalar::F32
        {
            return smallvec![value];
        }
        let half = self.rewriter.new.cast(value, Scalar::F16);
        smallvec![self.rewriter.new.cast(half, Scalar::F32)]
    }

    fn op(&mut self, op: &'a OpData) {
        if !matches!(op.opcode, Opcode::Load | Opcode::Store) || !op.operands.contains(&self.sums) {
            return self.copy(op);
        }
        let access = op.cast::<MemoryAccess>().map_operands(|operand| self.rewriter.get(operand));
        let builder = &mut self.rewriter.new;
        if let [result] = op.results[..] {
            let ty = self.rewriter.old.ty(result).with_element(Scalar::F16);
            let half = builder.value(access, ty);
            let wide = builder.cast(half, Scalar::F32);
            return self.rewriter.set(result, wide);
        }
        let stored = access.stored.map(|value| builder.cast(value, Scalar::F16));
        builder.effect(MemoryAccess { stored, ..access });
    }
}
