//! Marks the vector loads and stores whose index is a multiple of their number of lanes. A GPU can do such an access
//! with one instruction, and must split any other into scalar accesses.
//!
//! ```text
//! for i in 0..n [step = 4] {                          for i in 0..n [step = 4] {
//!   v = load x, i [offset = 1] : vector<f32, 4>         v = load x, i [offset = 1] : vector<f32, 4>
//!   store v, y, i                                       store v, y, i [aligned = 1]
//! }                                                   }
//! ```
//!
//! The pass is a known-bits analysis: it tracks how many trailing zeros each index has. Earlier marks stay.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{ConstOp, ForOp, Function, MemoryAccess, OpData, Opcode, Rewrite, Rewriter, Value};

pub fn run(function: &Function) -> Function {
    let mut pass = Aligner { rewriter: Rewriter::new(function), known_zeros: SecondaryMap::new() };
    pass.body();
    pass.rewriter.finish()
}

struct Aligner<'a> {
    rewriter: Rewriter<'a>,
    /// How many of the lowest bits of each index are known to be zero.
    known_zeros: SecondaryMap<Value, u32>,
}

impl<'a> Rewrite<'a> for Aligner<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let (old, known_zeros) = (self.rewriter.source, |position: usize| self.known_zeros[op.operands[position]]);
        let (value, known) = match op.opcode {
            _ if let Some(ConstOp { value }) = op.dyn_cast() => {
                (op.results[0], value.as_integer().map_or(0, i64::trailing_zeros))
            }
            Opcode::Add | Opcode::Sub | Opcode::Min | Opcode::Max => {
                (op.results[0], known_zeros(0).min(known_zeros(1)))
            }
            Opcode::Mul => (op.results[0], (known_zeros(0) + known_zeros(1)).min(64)),
            _ if let Some(ForOp { lower, step, body, .. }) = op.dyn_cast() => {
                (old[body].params[0], self.known_zeros[lower].min(step.trailing_zeros()))
            }
            Opcode::Load | Opcode::Store => {
                let access: MemoryAccess = op.cast();
                let known = self.known_zeros[access.index].min(access.offset.trailing_zeros());
                let is_aligned =
                    access.is_aligned || (1..=known).contains(&old.ty(op.accessed_value()).lanes().ilog2());
                return self.copy_with(op, MemoryAccess { is_aligned, ..access }.kind());
            }
            _ => return self.copy(op),
        };
        self.known_zeros[value] = known;
        self.copy(op);
    }
}
