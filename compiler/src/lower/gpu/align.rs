//! Marks the loads and stores of vectors that lie at a multiple of their size, which a GPU does as one.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{Function, OpData, Opcode, Rewrite, Rewriter, Value};

pub fn run(function: &Function) -> Function {
    let mut pass = Aligner { rewriter: Rewriter::new(function), zeros: SecondaryMap::new() };
    pass.body();
    pass.rewriter.finish()
}

struct Aligner<'a> {
    rewriter: Rewriter<'a>,
    /// How many of the lowest bits of each index are known to be zero.
    zeros: SecondaryMap<Value, u32>,
}

impl<'a> Rewrite<'a> for Aligner<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let (old, zeros) = (self.rewriter.old, |at: usize| self.zeros[op.operands[at]]);
        let (value, known) = match op.opcode {
            Opcode::Const => (op.results[0], op.attributes.integer("value").map_or(0, i64::trailing_zeros)),
            Opcode::Add | Opcode::Sub | Opcode::Min | Opcode::Max => (op.results[0], zeros(0).min(zeros(1))),
            Opcode::Mul => (op.results[0], (zeros(0) + zeros(1)).min(64)),
            Opcode::For => (old[op.regions[0]].params[0], zeros(0).min(op.attributes.factor("step").trailing_zeros())),
            Opcode::Load | Opcode::Store => {
                let (index, moved) =
                    (1 + usize::from(op.opcode == Opcode::Store), *op.results.first().unwrap_or(&op.operands[0]));
                let known = zeros(index).min(op.attributes.integer("offset").unwrap_or(0).trailing_zeros());
                let is_aligned = (1..=known).contains(&old.ty(moved).lanes().ilog2());
                return self.copy_with(op, op.attributes.clone().with_integer("aligned", is_aligned.into(), 0));
            }
            _ => return self.copy(op),
        };
        self.zeros[value] = known;
        self.copy(op);
    }
}
