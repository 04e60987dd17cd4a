//! Marks the loads and stores of vectors that lie at a multiple of their size, which a GPU does as one.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{ConstOp, ForOp, Function, MemoryAccess, OpData, Opcode, Rewrite, Rewriter, Value};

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
            _ if let Some(ConstOp { value }) = op.dyn_cast() => {
                (op.results[0], value.as_integer().map_or(0, i64::trailing_zeros))
            }
            Opcode::Add | Opcode::Sub | Opcode::Min | Opcode::Max => (op.results[0], zeros(0).min(zeros(1))),
            Opcode::Mul => (op.results[0], (zeros(0) + zeros(1)).min(64)),
            _ if let Some(ForOp { lower, step, body, .. }) = op.dyn_cast() => {
                (old[body].params[0], self.zeros[lower].min(step.trailing_zeros()))
            }
            Opcode::Load | Opcode::Store => {
                let access: MemoryAccess = op.cast();
                let known = self.zeros[access.index].min(access.offset.trailing_zeros());
                let is_aligned = (1..=known).contains(&old.ty(op.accessed_value()).lanes().ilog2());
                return self.copy_with(op, MemoryAccess { is_aligned, ..access }.kind());
            }
            _ => return self.copy(op),
        };
        self.zeros[value] = known;
        self.copy(op);
    }
}
