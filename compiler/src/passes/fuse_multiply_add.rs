//! Turns `a * b + c` into one operation, on a machine that has it.

use sparsec_dialects::{Function, OpData, Opcode, Rewrite, Rewriter};

use crate::Machine;

pub fn run(function: &Function, machine: &Machine) -> Function {
    if !machine.has_fma {
        return function.clone();
    }
    let mut pass = Fuser(Rewriter::new(function));
    pass.body();
    pass.0.finish()
}

struct Fuser<'a>(Rewriter<'a>);

impl<'a> Rewrite<'a> for Fuser<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.0.old;
        if op.opcode != Opcode::Add || !old.ty(op.results[0]).element().is_float() {
            return self.copy(op);
        }
        let fusable = |(product, addend): (usize, usize)| {
            Some((old.defined_by(op.operands[product], Opcode::Mul)?, op.operands[addend]))
        };
        let Some((product, addend)) = [(1, 0), (0, 1)].into_iter().find_map(fusable) else { return self.copy(op) };
        let operands = self.0.all(&[product.operands[0], product.operands[1], addend]);
        let fused = self.0.new.arith(Opcode::Fma, &operands);
        self.0.set(op.results[0], fused);
    }
}
