//! Turns each `loop.parallel` that makes no buffers into a spread loop. A thread cannot allocate, so what every task would is
//! allocated once for all, ahead of the loop.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    AllocateOp, ForAttributes, FreeOp, Function, MemoryAccess, OpData, Opcode, ParallelOp, Region, Rewrite, Rewriter,
    Value,
};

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
fn can_leave(function: &Function, task: Region, op: &OpData, outside: &[Value]) -> bool {
    let is_known = op
        .dyn_cast()
        .is_some_and(|AllocateOp { sizes, extra, .. }| extra == 0 && sizes.iter().all(|size| outside.contains(size)));
    let mut others = 0;
    if is_known {
        function.walk_uses(task, &mut |value| others += i32::from(value == op.results[0]));
        function.walk(task, &mut |user| {
            others -=
                i32::from(matches!(user.opcode, Opcode::Load | Opcode::Store) && user.operands.contains(&op.results[0]))
        });
    }
    is_known && others == 0
}

impl<'a> Tasks<'a> {
    fn spread(&mut self, op: &'a OpData) {
        let ParallelOp { tasks, body } = op.cast();
        let (old, outside) = (self.rewriter.old, captures(self.rewriter.old, body));
        let (range, mut lengths) = ([0, tasks].map(|bound| self.rewriter.new.index(bound)), Vec::new());
        for own in old[body].ops.iter().map(|&own| &old[own]).filter(|own| can_leave(old, body, own, &outside)) {
            let allocation: AllocateOp = own.cast();
            let (sizes, builder) = (self.rewriter.all(allocation.sizes), &mut self.rewriter.new);
            let for_all_tasks = AllocateOp { sizes: &[&range[1..], &sizes].concat(), ..allocation };
            let all = builder.value(for_all_tasks, old.ty(own.results[0]).clone());
            lengths
                .push((own.results[0], sizes.iter().fold(builder.index(1), |length, &size| builder.mul(length, size))));
            self.rewriter.set(own.results[0], all);
        }
        let (task, _) = self.rewriter.new.open_for(&[]);
        self.starts = lengths.iter().map(|&(buffer, length)| (buffer, self.rewriter.new.mul(task, length))).collect();
        self.inline(body, &[task]);
        self.rewriter.new.close_for(range, &[], ForAttributes::with_gpu_threads(tasks), &[]);
        for (buffer, _) in lengths {
            let all = self.rewriter.get(buffer);
            self.rewriter.new.effect(FreeOp::new(all));
        }
    }
}

impl<'a> Rewrite<'a> for Tasks<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        match op.opcode {
            Opcode::Parallel if op.results.is_empty() => self.spread(op),
            Opcode::Allocate if self.starts.contains_key(&op.results[0]) => {}
            Opcode::Load | Opcode::Store if let Some(&start) = self.starts.get(&op.cast::<MemoryAccess>().buffer) => {
                let mut access = op.cast::<MemoryAccess>().map_operands(|operand| self.rewriter.get(operand));
                access.index = self.rewriter.new.add(start, access.index);
                let results = self.rewriter.new.op(access, &self.rewriter.old.types(&op.results));
                self.rewriter.set_each(&op.results, &results);
            }
            _ => self.copy(op),
        }
    }
}
