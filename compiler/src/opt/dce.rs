//! Dead code elimination: removes the operations and loop-carried values on which no side effect or result depends.
//!
//! ```text
//! sum, count = for i (sum = 0, count = 0) {      sum = for i (sum = 0) {
//!   yield sum + x[i], count + 1                    yield sum + x[i]
//! }                                              }
//! yield sum                                      yield sum
//! ```
//!
//! Every value is dead until it is shown to be live, so a loop-carried value that feeds only itself is removed too.
//! Other passes rely on this one to remove the operations that they leave unused.

use cranelift_entity::EntitySet;
use sparsec_dialects::{Function, OpData, Opcode, Region, Rewrite, Rewriter, Type, Value, Values};

pub fn run(function: &Function) -> Function {
    let mut live = Liveness { function, values: EntitySet::new(), changed: true };
    live.mark(function.params());
    live.mark(function.results());
    while std::mem::take(&mut live.changed) {
        live.propagate(function.body);
    }
    let mut pass = Dce { rewriter: Rewriter::new(function), live };
    pass.body();
    pass.rewriter.finish()
}

/// The values that are known to be live, which grow to a fixed point.
struct Liveness<'a> {
    function: &'a Function,
    values: EntitySet<Value>,
    /// Whether the current sweep has found a new live value.
    changed: bool,
}

impl Liveness<'_> {
    fn any(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.values.contains(value))
    }

    fn mark(&mut self, values: &[Value]) {
        values.iter().for_each(|&value| self.changed |= self.values.insert(value));
    }

    /// Whether `op` has a side effect or a live result, or contains an operation that does.
    fn is_needed(&self, op: &OpData) -> bool {
        let function = self.function;
        let contains_needed =
            |&region: &Region| function[region].ops.iter().any(|&inner| self.is_needed(&function[inner]));
        op.opcode.has_side_effect() || self.any(&op.results) || op.regions.iter().any(contains_needed)
    }

    /// Sweeps `region` backwards once, and marks as live whatever its needed operations use.
    fn propagate(&mut self, region: Region) {
        let function = self.function;
        for op in function[region].ops.iter().rev().map(|&op| &function[op]) {
            if !self.is_needed(op) {
                continue;
            }
            self.mark(function.controls(op));
            // An induction variable, or the coordinate of a task or tile, cannot be removed even if it is unused.
            if let [region] = op.regions[..] {
                let params = &function[region].params;
                self.mark(if op.opcode == Opcode::For { &params[..1] } else { params });
            }
            // These operations identify their results by position, so all of their results must stay.
            if matches!(op.opcode, Opcode::Parallel | Opcode::Launch | Opcode::Math | Opcode::Find | Opcode::GpuHost) {
                self.mark(&op.results);
                op.regions.iter().for_each(|&inner| self.mark(&function[inner].yields));
            }
            self.propagate_through_channels(op);
            op.regions.iter().rev().for_each(|&inner| self.propagate(inner));
            self.propagate_through_channels(op);
        }
    }

    /// Marks as live the values that the loop or branch `op` passes to a live region parameter or result.
    fn propagate_through_channels(&mut self, op: &OpData) {
        for channel in self.function.channels(op) {
            if self.any(&channel.receivers) {
                self.mark(&channel.receivers);
                self.mark(&channel.sources);
            }
        }
    }
}

/// Copies a function without its dead operations and values.
struct Dce<'a> {
    rewriter: Rewriter<'a>,
    live: Liveness<'a>,
}

impl<'a> Rewrite<'a> for Dce<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, value: Value) -> Vec<Type> {
        vec![self.rewriter.source.ty(value).clone(); self.live.any(&[value]).into()]
    }

    fn passed(&mut self, source: Value, receiver: Option<Value>) -> Values {
        if receiver.is_none_or(|receiver| self.live.any(&[receiver])) {
            self.rewriter.all(&[source])
        } else {
            Values::new()
        }
    }

    fn op(&mut self, op: &'a OpData) {
        if self.live.is_needed(op) {
            self.copy(op);
        }
    }
}
