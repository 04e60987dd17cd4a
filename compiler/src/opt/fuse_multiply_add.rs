//! Contracts a float multiplication and an addition into a fused multiply-add, on a machine that has that instruction.
//! It is faster, and rounds only once.
//!
//! ```text
//! product = a * b            sum = fma a, b, c
//! sum = product + c
//! ```
//!
//! The multiplication is left for `dce` to remove if nothing else uses it.

use sparsec_dialects::{Function, OpData, Opcode, Rewrite, Rewriter};

use crate::target::Machine;

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass = Fuser { rewriter: Rewriter::new(function), machine };
    pass.body();
    pass.rewriter.finish()
}

struct Fuser<'a> {
    rewriter: Rewriter<'a>,
    machine: &'a Machine,
}

impl<'a> Rewrite<'a> for Fuser<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.rewriter.source;
        if !self.machine.vectors().has_fma || op.opcode != Opcode::Add || !old.ty(op.results[0]).element().is_float() {
            return self.copy(op);
        }
        // A splat is reused across a whole register tile. If the instruction overwrites a factor, fusing would cost two
        // moves: one to save the splat, and one to put the sum back in its accumulator.
        let needs_moves = |product: &OpData| {
            self.machine.vectors().fma_overwrites_a_factor
                && product.operands.iter().any(|&factor| old.defined_by(factor, Opcode::Splat).is_some())
        };
        let fusable = |(product, addend): (usize, usize)| {
            let product = old.defined_by(op.operands[product], Opcode::Mul).filter(|product| !needs_moves(product))?;
            Some([product.operands[0], product.operands[1], op.operands[addend]])
        };
        let Some(operands) = [(1, 0), (0, 1)].into_iter().find_map(fusable) else { return self.copy(op) };
        let operands = self.rewriter.all(&operands);
        let fused = self.rewriter.builder.arith(Opcode::Fma, &operands);
        self.rewriter.set(op.results[0], fused);
    }
}
