//! Detects races in a `loop.parallel`: a task that reads or writes an element which an earlier task has written.
//!
//! The guard runs tasks one after another, so a race would give a repeatable result in the simulator, but not on a real
//! tile. To catch it, each shared buffer gets a shadow buffer that records which task wrote each element.

use smallvec::smallvec;
use sparsec_dialects::{Function, OpData, Opcode, ParallelOp, Predicate, Rewriter, StoreOp, Value};

/// The buffers that are defined outside `parallel`, and that its tasks store to.
pub fn shared_buffers(function: &Function, parallel: &OpData) -> Vec<Value> {
    let (mut buffers, mut inner) = (Vec::new(), Vec::new());
    function.walk(parallel.cast::<ParallelOp>().body, &mut |op| {
        buffers.extend(op.dyn_cast::<StoreOp>().map(|store| store.buffer).filter(|buffer| !buffers.contains(buffer)));
        inner.extend(op.results.iter().chain(op.regions.iter().flat_map(|&region| &function[region].params)));
    });
    buffers.retain(|buffer| !inner.contains(&buffer));
    buffers
}

/// The state of the race check inside one `loop.parallel`.
pub struct RaceCheck {
    /// The index of the running task.
    pub task: Value,
    /// Each shared buffer, with its shadow buffer. An element of the shadow is 0 until a task writes that element of
    /// the shared buffer, and then the task's index plus 1.
    pub marks: Vec<(Value, Value)>,
}

impl RaceCheck {
    /// Emits the check for an access to `count` elements of `buffer` from `first` on, and records the access if it is a
    /// store. The elements must already be known to lie inside the buffer.
    pub fn check(&self, rewriter: &mut Rewriter, buffer: Value, [first, count]: [Value; 2], is_store: bool) {
        let Some(&(_, marks)) = self.marks.iter().find(|&&(shared, _)| shared == buffer) else { return };
        let (name, builder) = (rewriter.source[buffer].name.as_deref().unwrap_or("a buffer"), &mut rewriter.builder);
        let message = format!("a race: task {{}} reaches element {{}} of `{name}`, which task {{}} writes");
        let (task_mark, end) = (builder.offset(self.task, 1), builder.add(first, count));
        builder.for_each([first, end], &[], |builder, position, _| {
            let mark = builder.load(marks, position);
            let allowed =
                [builder.compare_with(Predicate::Equal, mark, 0), builder.compare(Predicate::Equal, mark, task_mark)];
            let (is_allowed, writer) = (builder.arith(Opcode::Or, &allowed), builder.offset(mark, -1));
            builder.require(is_allowed, &message, &[self.task, position, writer]);
            if is_store {
                builder.store(task_mark, marks, position);
            }
            smallvec![]
        });
    }
}
