//! Finds the values that differ from one iteration of a loop to the next, which are called *varying*. All others are
//! *uniform*.
//!
//! `vectorize` and `unroll` run several iterations at once. They need a lane or a copy of each varying value, and
//! compute each uniform value only once.

use cranelift_entity::EntitySet;
use sparsec_dialects::{ForOp, Function, MemoryAccess, OpData, Opcode, Region, StoreOp, Value};

/// The values in a loop's body that may differ between iterations: chiefly those that depend on the induction variable
/// or on a loop-carried value.
pub struct Varying<'a> {
    function: &'a Function,
    values: EntitySet<Value>,
}

impl<'a> Varying<'a> {
    pub fn new(function: &'a Function, body: Region) -> Varying<'a> {
        let mut varying = Varying { function, values: EntitySet::new() };
        varying.mark(&function[body].params);
        // A load from a buffer that the body also stores to is varying, even if its index is uniform.
        let mut written = Vec::new();
        function.walk(body, &mut |op| written.extend(op.dyn_cast::<StoreOp>().map(|store| store.buffer)));
        function.walk(body, &mut |op| {
            if matches!(op.opcode, Opcode::Load | Opcode::LoadWord)
                && written.contains(&op.cast::<MemoryAccess>().buffer)
            {
                varying.mark(&op.results);
            }
        });
        while varying.propagate(body) {}
        varying
    }

    pub fn contains(&self, value: Value) -> bool {
        self.values.contains(value)
    }

    pub fn any(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.contains(value))
    }

    /// Whether `op` or anything inside it uses a varying value.
    pub fn is_used_in(&self, op: &OpData) -> bool {
        let mut reached = self.any(&op.operands);
        op.regions
            .iter()
            .for_each(|&region| self.function.walk_uses(region, &mut |value| reached |= self.contains(value)));
        reached
    }

    /// Whether `op` is a loop or a branch that takes the same path in every iteration.
    pub fn has_uniform_control(&self, op: &OpData) -> bool {
        matches!(op.opcode, Opcode::For | Opcode::While | Opcode::If) && !self.any(self.function.controls(op))
    }

    /// Marks `values` as varying, and returns whether any was not marked before.
    fn mark(&mut self, values: &[Value]) -> bool {
        values.iter().fold(false, |changed, &value| self.values.insert(value) | changed)
    }

    /// Sweeps `region` once, and marks whatever depends on a varying value. Returns whether it marked anything new.
    fn propagate(&mut self, region: Region) -> bool {
        let (function, mut changed) = (self.function, false);
        for op in function[region].ops.iter().map(|&op| &function[op]) {
            // An allocation is always varying, since each iteration gets a separate buffer.
            if self.any(function.controls(op)) || op.opcode == Opcode::Allocate {
                changed |= self.mark(&op.results);
                op.regions.iter().for_each(|&inner| changed |= self.mark(&function[inner].params));
            }
            op.regions.iter().for_each(|&inner| changed |= self.propagate(inner));
            for channel in function.channels(op) {
                changed |= self.any(&channel.sources) && self.mark(&channel.receivers);
            }
        }
        changed
    }
}

/// Whether every loop-carried value is a plain sum, so that its terms may be added in any order: it has an element type
/// (so it is not an index), and the body does nothing with it but add one term and yield the result.
pub fn carries_only_sums(function: &Function, ForOp { body, .. }: ForOp) -> bool {
    function[body].params[1..].iter().zip(&function[body].yields).all(|(&total, &next)| {
        let mut uses = [0, 0];
        function.walk_uses(body, &mut |value| {
            uses = [uses[0] + usize::from(value == total), uses[1] + usize::from(value == next)]
        });
        let is_added_to = function.defined_by(next, Opcode::Add).is_some_and(|add| add.operands.contains(&total));
        function.ty(total).element().is_element() && is_added_to && uses == [1, 1]
    })
}
