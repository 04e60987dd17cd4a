//! Loop-invariant code motion: moves each pure operation out of the loops that it does not depend on.
//!
//! ```text
//! for i {                      square = n * n
//!   for j {                    for i {
//!     square = n * n             row = i * n
//!     row = i * n                for j {
//!     at = row + j                 at = row + j
//!   }                            }
//! }                            }
//! ```
//!
//! A load stays where it is, since its loop may not run and its address may then be out of range. Every constant moves
//! to the start of the function, where `cse` can merge it with its equals.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{Function, OpData, Opcode, Region, Rewrite, Rewriter, Value};

pub fn run(function: &Function) -> Function {
    let mut pass = Licm { rewriter: Rewriter::new(function), is_loop: vec![false], depths: SecondaryMap::new() };
    pass.body();
    pass.rewriter.finish()
}

struct Licm<'a> {
    rewriter: Rewriter<'a>,
    /// For each region around the operation being copied, outermost first, whether it belongs to a loop.
    is_loop: Vec<bool>,
    /// For each source value, the nesting depth at which its copy is defined.
    depths: SecondaryMap<Value, usize>,
}

impl<'a> Rewrite<'a> for Licm<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let (old, current) = (self.rewriter.source, self.is_loop.len() - 1);
        if !op.opcode.is_pure() {
            op.results.iter().for_each(|&result| self.depths[result] = current);
            let params = op.regions.iter().flat_map(|&region| &old[region].params);
            params.for_each(|&param| self.depths[param] = current + 1);
            return self.copy(op);
        }
        let earliest = op.operands.iter().map(|&operand| self.depths[operand]).max().unwrap_or(0);
        // Moving an operation out of a branch saves nothing unless it also moves out of a loop.
        let outside_a_loop = (earliest..current).find(|&depth| self.is_loop[depth + 1] || op.opcode == Opcode::Const);
        let depth = outside_a_loop.unwrap_or(current);
        let (operands, ty) = (self.rewriter.all(&op.operands), old.ty(op.results[0]).clone());
        let value = self
            .rewriter
            .builder
            .at_depth(depth + 1, |builder| builder.append(op.kind.clone(), &operands, &[], &[ty])[0]);
        self.depths[op.results[0]] = depth;
        self.rewriter.set(op.results[0], value);
    }

    fn copy_region(&mut self, op: &'a OpData, region_index: usize) -> Region {
        self.is_loop.push(op.opcode != Opcode::If);
        let region = self.default_copy_region(op, region_index);
        self.is_loop.pop();
        region
    }
}
