//! Turns each `loop.parallel` with no results into a spread loop, with one iteration for each task.
//!
//! ```text
//! parallel [tasks = 8] (task) {        scratch = allocate 8, n
//!   scratch = allocate n               for task in 0..8 [ways = 8] {
//!   scratch[j] = ...                     scratch[task * n + j] = ...
//! }                                    }
//!                                      free scratch
//! ```
//!
//! A GPU thread cannot allocate. So a task's scratch buffer is allocated ahead of the loop where possible, with a slice
//! for each task.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    AllocateOp, ForAttributes, FreeOp, Function, MemoryAccess, OpData, Opcode, ParallelOp, Region, Rewrite, Rewriter,
    Value,
};

use crate::lower::outline::captures;

pub fn run(function: &Function) -> Function {
    let mut pass = TaskSpreader { rewriter: Rewriter::new(function), slice_starts: FxHashMap::default() };
    pass.body();
    pass.rewriter.finish()
}

struct TaskSpreader<'a> {
    rewriter: Rewriter<'a>,
    /// For each buffer whose allocation was moved out of the tasks, the index at which the current task's slice starts.
    slice_starts: FxHashMap<Value, Value>,
}

/// Whether `op` is an allocation that can move out of the region `task`. Its sizes must be among the `captured` values,
/// and its buffer must be used only by loads and stores.
fn can_allocate_outside(function: &Function, task: Region, op: &OpData, captured: &[Value]) -> bool {
    let has_known_size = op
        .dyn_cast()
        .is_some_and(|AllocateOp { sizes, extra, .. }| extra == 0 && sizes.iter().all(|size| captured.contains(size)));
    let mut other_uses = 0;
    if has_known_size {
        function.walk_uses(task, &mut |value| other_uses += i32::from(value == op.results[0]));
        function.walk(task, &mut |user| {
            other_uses -=
                i32::from(matches!(user.opcode, Opcode::Load | Opcode::Store) && user.operands.contains(&op.results[0]))
        });
    }
    has_known_size && other_uses == 0
}

impl<'a> TaskSpreader<'a> {
    /// Emits the spread loop that replaces the `loop.parallel` `op`.
    fn spread(&mut self, op: &'a OpData) {
        let ParallelOp { tasks, body } = op.cast();
        let (old, captured) = (self.rewriter.source, captures(self.rewriter.source, body));
        let (range, mut lengths) = ([0, tasks].map(|bound| self.rewriter.builder.index(bound)), Vec::new());
        for candidate in old[body]
            .ops
            .iter()
            .map(|&inner| &old[inner])
            .filter(|candidate| can_allocate_outside(old, body, candidate, &captured))
        {
            let allocation: AllocateOp = candidate.cast();
            let (sizes, builder) = (self.rewriter.all(allocation.sizes), &mut self.rewriter.builder);
            let for_all_tasks = AllocateOp { sizes: &[&range[1..], &sizes].concat(), ..allocation };
            let combined = builder.value(for_all_tasks, old.ty(candidate.results[0]).clone());
            lengths.push((
                candidate.results[0],
                sizes.iter().fold(builder.index(1), |length, &size| builder.mul(length, size)),
            ));
            self.rewriter.set(candidate.results[0], combined);
        }
        let (task, _) = self.rewriter.builder.open_for(&[]);
        self.slice_starts =
            lengths.iter().map(|&(buffer, length)| (buffer, self.rewriter.builder.mul(task, length))).collect();
        self.inline(body, &[task]);
        self.rewriter.builder.close_for(range, &[], ForAttributes::with_gpu_threads(tasks), &[]);
        for (buffer, _) in lengths {
            let combined = self.rewriter.get(buffer);
            self.rewriter.builder.effect(FreeOp::new(combined));
        }
    }
}

impl<'a> Rewrite<'a> for TaskSpreader<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        match op.opcode {
            Opcode::Parallel if op.results.is_empty() => self.spread(op),
            Opcode::Allocate if self.slice_starts.contains_key(&op.results[0]) => {}
            Opcode::Load | Opcode::Store
                if let Some(&start) = self.slice_starts.get(&op.cast::<MemoryAccess>().buffer) =>
            {
                let mut access = op.cast::<MemoryAccess>().map_operands(|operand| self.rewriter.get(operand));
                access.index = self.rewriter.builder.add(start, access.index);
                let results = self.rewriter.builder.op(access, &self.rewriter.source.types(&op.results));
                self.rewriter.set_each(&op.results, &results);
            }
            _ => self.copy(op),
        }
    }
}
