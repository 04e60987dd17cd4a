//! Removes operations, and the variables of loops and branches, on which no effect or result depends.

use cranelift_entity::EntitySet;
use sparsec_dialects::{Function, OpData, Opcode, Region, Rewrite, Rewriter, Type, Value, Values};

pub fn run(function: &Function) -> Function {
    let mut live = Liveness { function, values: EntitySet::new(), changed: true };
    live.mark(function.params());
    live.mark(function.results());
    while std::mem::take(&mut live.changed) {
        live.spread(function.body);
    }
    let mut pass = Pruner { rewriter: Rewriter::new(function), live };
    pass.body();
    pass.rewriter.finish()
}

struct Liveness<'a> {
    function: &'a Function,
    values: EntitySet<Value>,
    changed: bool,
}

impl Liveness<'_> {
    fn any(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.values.contains(value))
    }

    fn mark(&mut self, values: &[Value]) {
        values.iter().for_each(|&value| self.changed |= self.values.insert(value));
    }

    fn is_needed(&self, op: &OpData) -> bool {
        let function = self.function;
        let holds_needed =
            |&region: &Region| function[region].ops.iter().any(|&inner| self.is_needed(&function[inner]));
        op.opcode.has_side_effect() || self.any(&op.results) || op.regions.iter().any(holds_needed)
    }

    fn spread(&mut self, region: Region) {
        let function = self.function;
        for op in function[region].ops.iter().rev().map(|&op| &function[op]) {
            if !self.is_needed(op) {
                continue;
            }
            self.mark(function.controls(op));
            // A loop's index, or a grid's point, is no variable, and stays whether or not it is used.
            if let [region] = op.regions[..] {
                let params = &function[region].params;
                self.mark(if op.opcode == Opcode::For { &params[..1] } else { params });
            }
            // The results of these go by their places, and so stay together.
            if matches!(op.opcode, Opcode::Parallel | Opcode::Launch | Opcode::Math | Opcode::GpuHost) {
                self.mark(&op.results);
                op.regions.iter().for_each(|&inner| self.mark(&function[inner].yields));
            }
            self.follow_channels(op);
            op.regions.iter().rev().for_each(|&inner| self.spread(inner));
            self.follow_channels(op);
        }
    }

    fn follow_channels(&mut self, op: &OpData) {
        for channel in self.function.channels(op) {
            if self.any(&channel.receivers) {
                self.mark(&channel.receivers);
                self.mark(&channel.sources);
            }
        }
    }
}

struct Pruner<'a> {
    rewriter: Rewriter<'a>,
    live: Liveness<'a>,
}

impl<'a> Rewrite<'a> for Pruner<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        vec![self.rewriter.old.ty(old).clone(); self.live.any(&[old]).into()]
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
