//! Finds the values that differ from one iteration of a loop to the next, which are called *varying*. All others are
//! *uniform*.
//!
//! `vectorize` and `unroll` run several iterations at once. They need a lane or a copy of each varying value, and
//! compute each uniform value only once.

use cranelift_entity::EntitySet;
use sparsec_dialects::{
    ForOp, Function, IfOp, MemoryAccess, NumberKind, OpData, Opcode, Reduction, Region, StoreOp, Type, Value,
};

/// The values in a loop's body that may differ between iterations: chiefly those that depend on the induction variable
/// or on a loop-carried value.
pub struct Varying<'a> {
    function: &'a Function,
    /// The loop's body.
    body: Region,
    values: EntitySet<Value>,
    /// The buffers that the body stores to.
    written: Vec<Value>,
}

impl<'a> Varying<'a> {
    pub fn new(function: &'a Function, body: Region) -> Varying<'a> {
        // A load from a buffer that the body also stores to is varying, even if its index is uniform.
        let mut written = Vec::new();
        function.walk(body, &mut |op| written.extend(op.dyn_cast::<StoreOp>().map(|store| store.buffer)));
        let mut varying = Varying { function, body, values: EntitySet::new(), written };
        varying.mark(&function[body].params);
        function.walk(body, &mut |op| {
            if matches!(op.opcode, Opcode::Load | Opcode::LoadWord)
                && varying.is_written(op.cast::<MemoryAccess>().buffer)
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

    pub fn is_written(&self, buffer: Value) -> bool {
        self.written.contains(&buffer)
    }

    /// Whether `index` is the induction variable plus a uniform value.
    pub fn has_unit_stride(&self, index: Value) -> bool {
        index == self.function[self.body].params[0]
            || self.function.defined_by(index, Opcode::Add).is_some_and(|add| {
                let mut terms = add.operands.iter().filter(|&&operand| self.contains(operand));
                matches!((terms.next(), terms.next()), (Some(&term), None) if self.has_unit_stride(term))
            })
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

/// A loop-carried value that only has terms combined into it, so that they may be combined in any order.
#[derive(Clone, Copy)]
pub struct CarriedReduction {
    pub reduction: Reduction,
    /// Whether a branch decides if an iteration has a term.
    pub is_conditional: bool,
}

/// The reduction of each loop-carried value, or `None` if any is another kind of recurrence, such as a running index.
pub fn carried_reductions(function: &Function, ForOp { body, .. }: ForOp) -> Option<Vec<CarriedReduction>> {
    let count_uses = |wanted: Value| {
        let mut uses = 0;
        function.walk_uses(body, &mut |value| uses += usize::from(value == wanted));
        uses
    };
    let reduction = |(&total, &next): (&Value, &Value)| {
        let (mut pending, mut reductions, mut uses, mut is_conditional) = (vec![next], Vec::new(), 0, false);
        while let Some(value) = pending.pop() {
            if value == total {
                uses += 1;
            } else if *function.ty(value) == Type::BOOL && function.integer_constant(value) == Some(1) {
                // This is what `fold` makes of `total || true`.
                reductions.push(Reduction::Any);
            } else {
                let op = &function[function[value].definition.filter(|_| count_uses(value) == 1)?];
                if let Some(IfOp { then, otherwise, .. }) = op.dyn_cast() {
                    let position = op.results.iter().position(|&result| result == value)?;
                    pending.extend([then, otherwise].map(|branch| function[branch].yields[position]));
                    is_conditional = true;
                } else {
                    let mut all = Reduction::NAMES.into_iter().filter_map(Reduction::from_name);
                    let reduction = all.find(|&reduction| Opcode::combining(reduction) == op.opcode)?;
                    reductions.push(op.operands.contains(&total).then_some(reduction)?);
                    uses += 1;
                }
            }
        }
        let (&reduction, element) = (reductions.first()?, function.ty(total).element());
        let is_uniform = reductions.iter().all(|&other| other == reduction);
        // A partial product of floats could overflow where the written order would not.
        let can_be_reordered = reduction != Reduction::Prod || element.kind() < NumberKind::Float;
        (can_be_reordered
            && element.is_element()
            && reduction.takes(element)
            && is_uniform
            && uses == count_uses(total))
        .then_some(CarriedReduction { reduction, is_conditional })
    };
    function[body].params[1..].iter().zip(&function[body].yields).map(reduction).collect()
}
