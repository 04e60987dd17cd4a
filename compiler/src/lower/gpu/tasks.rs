//! Turns each `loop.parallel` that makes no buffers into a spread loop. A thread cannot allocate, so what every task would is
//! allocated once for all, ahead of the loop.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Attributes, Function, OpData, Opcode, Rewrite, Rewriter, Value};

use super::with_ways;
use crate::lower::outline::captures;

pub fn run(function: &Function) -> Function {
    let mut pass = Tasks { rewriter: Rewriter::new(function), starts: FxHashMap::default() };
    pass.body();
    pass.rewriter.finish()
}

struct Tasks<'a> {
    rewriter: Rewriter<'a>,
    /// Where the task's part of each such buffer starts.
    starts: FxHashMap<Value, Value>,
}

/// Whether `op`, in a task, allocates what is only loaded from and stored to, in sizes that are known `outside`.
fn can_leave(function: &Function, task: &OpData, op: &OpData, outside: &[Value]) -> bool {
    let is_known = op.opcode == Opcode::Allocate
        && op.attributes.get("extra").is_none()
        && op.operands.iter().all(|size| outside.contains(size));
    let mut others = 0;
    if is_known {
        function.walk_uses(task.regions[0], &mut |value| others += i32::from(value == op.results[0]));
        function.walk(task.regions[0], &mut |user| {
            others -=
                i32::from(matches!(user.opcode, Opcode::Load | Opcode::Store) && user.operands.contains(&op.results[0]))
        });
    }
    is_known && others == 0
}

impl<'a> Tasks<'a> {
    fn spread(&mut self, op: &'a OpData) {
        let (old, tasks, outside) =
            (self.rewriter.old, op.attributes.factor("tasks"), captures(self.rewriter.old, op.regions[0]));
        let (range, mut lengths) = ([0, tasks].map(|bound| self.rewriter.new.index(bound)), Vec::new());
        for own in old[op.regions[0]].ops.iter().map(|&own| &old[own]).filter(|own| can_leave(old, op, own, &outside)) {
            let (sizes, builder) = (self.rewriter.all(&own.operands), &mut self.rewriter.new);
            let all = builder.value(
                Opcode::Allocate,
                &[&range[1..], &sizes].concat(),
                own.attributes.clone(),
                old.ty(own.results[0]).clone(),
            );
            lengths
                .push((own.results[0], sizes.iter().fold(builder.index(1), |length, &size| builder.mul(length, size))));
            self.rewriter.set(own.results[0], all);
        }
        let (task, _) = self.rewriter.new.open_for(&[]);
        self.starts = lengths.iter().map(|&(buffer, length)| (buffer, self.rewriter.new.mul(task, length))).collect();
        self.inline(op.regions[0], &[task]);
        self.rewriter.new.close_loop(Opcode::For, &range, with_ways(tasks), &[]);
        for (buffer, _) in lengths {
            let all = self.rewriter.get(buffer);
            self.rewriter.new.effect(Opcode::Free, &[all], Attributes::NONE);
        }
    }
}

impl<'a> Rewrite<'a> for Tasks<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let buffer = usize::from(op.opcode == Opcode::Store);
        match op.opcode {
            Opcode::Parallel if op.results.is_empty() => self.spread(op),
            Opcode::Allocate if self.starts.contains_key(&op.results[0]) => {}
            Opcode::Load | Opcode::Store if let Some(&start) = self.starts.get(&op.operands[buffer]) => {
                let (mut operands, types) = (self.rewriter.all(&op.operands), self.rewriter.old.types(&op.results));
                operands[buffer + 1] = self.rewriter.new.add(start, operands[buffer + 1]);
                let results = self.rewriter.new.op(op.opcode, &operands, op.attributes.clone(), &[], &types);
                self.rewriter.set_each(&op.results, &results);
            }
            _ => self.copy(op),
        }
    }
}
