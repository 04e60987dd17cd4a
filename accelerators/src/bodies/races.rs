//! Finds a task of a `loop.parallel` that reaches an element which an earlier task has stored to.

use smallvec::smallvec;
use sparsec_dialects::{Function, OpData, Opcode, ParallelOp, Predicate, Rewriter, StoreOp, Value};

/// The buffers from outside a `parallel` that its tasks store to.
pub fn stored_to(function: &Function, parallel: &OpData) -> Vec<Value> {
    let (mut buffers, mut inner) = (Vec::new(), Vec::new());
    function.walk(parallel.cast::<ParallelOp>().body, &mut |op| {
        buffers.extend(op.dyn_cast::<StoreOp>().map(|store| store.buffer).filter(|buffer| !buffers.contains(buffer)));
        inner.extend(op.results.iter().chain(op.regions.iter().flat_map(|&region| &function[region].params)));
    });
    buffers.retain(|buffer| !inner.contains(&buffer));
    buffers
}

pub struct Writers {
    /// The one that is running.
    pub task: Value,
    /// Each such buffer, with a new one as long. That holds for each element 0, or 1 more than the task that stored to it.
    pub marks: Vec<(Value, Value)>,
}

impl Writers {
    /// The task reaches `count` elements of `buffer` from `first` on, which lie inside it.
    pub fn check(&self, rewriter: &mut Rewriter, buffer: Value, [first, count]: [Value; 2], writes: bool) {
        let Some(&(_, marks)) = self.marks.iter().find(|own| own.0 == buffer) else { return };
        let (name, builder) = (rewriter.old[buffer].name.as_deref().unwrap_or("a buffer"), &mut rewriter.new);
        let message = format!("a race: task {{}} reaches element {{}} of `{name}`, which task {{}} writes");
        let (own, end) = (builder.offset(self.task, 1), builder.add(first, count));
        builder.for_each([first, end], &[], |builder, at, _| {
            let mark = builder.load(marks, at);
            let allowed =
                [builder.compare_with(Predicate::Equal, mark, 0), builder.compare(Predicate::Equal, mark, own)];
            let (is_allowed, other) = (builder.arith(Opcode::Or, &allowed), builder.offset(mark, -1));
            builder.require(is_allowed, &message, &[self.task, at, other]);
            if writes {
                builder.store(own, marks, at);
            }
            smallvec![]
        });
    }
}
