//! What differs from one iteration of a loop to the next. Vectorising and jamming both widen just that.

use cranelift_entity::EntitySet;
use sparsec_dialects::{ForOp, Function, MemoryAccess, OpData, Opcode, Region, StoreOp, Value};

/// The values in a loop's body that depend on its parameters.
pub struct Varying<'a> {
    function: &'a Function,
    values: EntitySet<Value>,
}

impl<'a> Varying<'a> {
    pub fn new(function: &'a Function, body: Region) -> Varying<'a> {
        let mut varying = Varying { function, values: EntitySet::new() };
        varying.mark(&function[body].params);
        // What the body writes may change under a load, wherever that load's index comes from.
        let mut written = Vec::new();
        function.walk(body, &mut |op| written.extend(op.dyn_cast::<StoreOp>().map(|store| store.buffer)));
        function.walk(body, &mut |op| {
            if matches!(op.opcode, Opcode::Load | Opcode::LoadWord)
                && written.contains(&op.cast::<MemoryAccess>().buffer)
            {
                varying.mark(&op.results);
            }
        });
        while varying.spread(body) {}
        varying
    }

    pub fn contains(&self, value: Value) -> bool {
        self.values.contains(value)
    }

    pub fn any(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.contains(value))
    }

    /// Whether `op` or anything inside it uses a varying value.
    pub fn reaches(&self, op: &OpData) -> bool {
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

    /// Returns whether any of `values` is newly marked.
    fn mark(&mut self, values: &[Value]) -> bool {
        values.iter().fold(false, |changed, &value| self.values.insert(value) | changed)
    }

    fn spread(&mut self, region: Region) -> bool {
        let (function, mut changed) = (self.function, false);
        for op in function[region].ops.iter().map(|&op| &function[op]) {
            // Each allocation is a buffer of its own.
            if self.any(function.controls(op)) || op.opcode == Opcode::Allocate {
                changed |= self.mark(&op.results);
                op.regions.iter().for_each(|&inner| changed |= self.mark(&function[inner].params));
            }
            op.regions.iter().for_each(|&inner| changed |= self.spread(inner));
            for channel in function.channels(op) {
                changed |= self.any(&channel.sources) && self.mark(&channel.receivers);
            }
        }
        changed
    }
}

/// Whether all that a `loop.for` carries is sums of elements, whose terms may be added in any order.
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
