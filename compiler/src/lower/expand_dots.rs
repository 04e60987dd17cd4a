//! Turns each `arith.dot` into the machine's instruction, together with the sum that takes it, or else into plain
//! arithmetic. It runs after `vectorize`, since the instruction exists only for some vectors.
//!
//! ```text
//! product = dot a, b         sum = dot_add a, b, c        sum = c + u8(a) * i8(b) + u8(a >> 8) * i8(b >> 8) + ...
//! sum = product + c
//! ```

use sparsec_dialects::{Builder, Function, OpData, Opcode, Rewrite, Rewriter, Value};

use crate::target::{Machine, VectorUnit};

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass = DotExpander { rewriter: Rewriter::new(function), vectors: machine.vectors() };
    pass.body();
    pass.rewriter.finish()
}

struct DotExpander<'a> {
    rewriter: Rewriter<'a>,
    vectors: &'a VectorUnit,
}

impl<'a> Rewrite<'a> for DotExpander<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.rewriter.source;
        let is_native = || {
            self.vectors.has_byte_dots
                && (16..=self.vectors.widest_bytes).contains(&(4 * old.ty(op.results[0]).lanes()))
        };
        let with_addend = |at: usize| Some((old.defined_by(op.operands[at], Opcode::Dot)?, op.operands[1 - at]));
        let value = match op.opcode {
            Opcode::Add
                if is_native()
                    && let Some((dot, addend)) = with_addend(1).or_else(|| with_addend(0)) =>
            {
                let operands = self.rewriter.all(&[dot.operands[0], dot.operands[1], addend]);
                self.rewriter.builder.arith(Opcode::DotAdd, &operands)
            }
            Opcode::Dot => {
                let ([unsigned, signed], is_native) =
                    (self.rewriter.get_each([op.operands[0], op.operands[1]]), is_native());
                let builder = &mut self.rewriter.builder;
                if is_native {
                    let zero = builder.constant(0, builder.ty(signed).clone());
                    builder.arith(Opcode::DotAdd, &[unsigned, signed, zero])
                } else {
                    by_bytes(builder, unsigned, signed)
                }
            }
            _ => return self.copy(op),
        };
        self.rewriter.set(op.results[0], value);
    }
}

fn by_bytes(builder: &mut Builder, unsigned: Value, signed: Value) -> Value {
    let products = [0, 8, 16, 24].map(|bit| {
        let [unsigned, signed] = [unsigned, signed].map(|word| builder.by_constant(Opcode::ShiftRight, word, bit));
        let [unsigned, magnitude, sign] = [(unsigned, 0xff), (signed, 0x7f), (signed, 0x80)]
            .map(|(word, bits)| builder.by_constant(Opcode::And, word, bits));
        let signed = builder.sub(magnitude, sign);
        builder.mul(unsigned, signed)
    });
    products.into_iter().reduce(|sum, product| builder.add(sum, product)).expect("there are four")
}
