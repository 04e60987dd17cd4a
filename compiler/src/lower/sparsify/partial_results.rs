//! Emits a statement whose threads split a reduced index. Each task reduces its range into a result of its own, and a
//! second statement combines those in the order of the tasks, so that timing cannot change the total.
//!
//! ```text
//! y[j] = sum[i](a[i, j] * x[i])       loop.parallel task in 0..4 {
//! with thread(i, 4)                       own[j] = sum[i in the task's range](a[i, j] * x[i])
//!                                         parts[task, j] = own[j]
//!                                     }
//!                                     y[j] = sum[task](parts[task, j])
//! ```

use sparsec_dialects::{Dim, LoopRole, ParallelOp, SparseEmptyOp, SparseReleaseOp, TensorType, Type, Value};

use super::Sparsifier;
use super::known_pattern::BlockPadding;
use super::scope::LoopScope;
use crate::tensor::{Access, Expr, IndexVar, Loop, Statement, TensorVar};

/// One thread combines up to this many elements sooner than several could start.
const SERIAL_ELEMENTS: u64 = 1024;

impl Sparsifier {
    /// Emits `statement`, which has a [`Statement::threaded_reduction`] of `index` in this many `tasks`. It writes to
    /// `destination` as [`Sparsifier::write_result`] does.
    pub fn write_by_parts(&mut self, statement: &Statement, index: &IndexVar, tasks: u32, destination: Option<Value>) {
        let (Statement { result, location, .. }, levels) = (statement, statement.level_indices());
        let task_index = IndexVar::new("task", Dim::Fixed(tasks.into()));
        let indices = [std::slice::from_ref(&task_index), &levels].concat();
        let shape = indices.iter().map(|index| index.size.clone()).collect();
        let parts = TensorVar::new(&format!("{}_parts", result.name), TensorType::dense(result.ty.element, shape));
        let all_parts = self.builder.value(SparseEmptyOp::new(None), Type::Tensor(parts.ty.clone()));
        self.define(&parts, all_parts);

        let task = self.open_task();
        let own = Statement {
            result: TensorVar::new(&format!("{}_own", result.name), result.ty.clone()),
            loops: statement.loops[1..].to_vec(),
            onto: None,
            ..statement.clone()
        };
        self.allocate_result(&own, BlockPadding::Unspecified);
        let operands = LoopScope::for_body(&mut self.builder, &own.body, None);
        let range = self.task_range(index, task, tasks, &own.loops, &operands);
        self.emit_writing_loops(&own, LoopScope { ranges: vec![(index.clone(), range)], ..LoopScope::default() }, 0);
        let copy = Statement {
            loops: Loop::serial(&levels),
            ..Statement::new(parts.clone(), indices.clone(), Expr::Read(own.target()), *location)
        };
        let at_the_task = LoopScope { coordinates: vec![(task_index.clone(), task)], ..LoopScope::default() };
        self.emit_writing_loops(&copy, at_the_task, 0);
        self.builder.effect(SparseReleaseOp::new(self.tensors[&own.result]));
        let body = self.builder.close(&[]);
        self.builder.effect(ParallelOp::new(tasks.into(), body));

        // A result of more than one dimension, or of a size that only the call knows, may be large.
        let is_large = |first: &&IndexVar| levels.len() > 1 || !matches!(first.size, Dim::Fixed(..=SERIAL_ELEMENTS));
        let threads = levels
            .first()
            .filter(is_large)
            .map(|first| Loop { index: first.clone(), role: LoopRole::Thread { tasks } });
        let combination = Statement {
            loops: threads.into_iter().chain(Loop::serial(&levels)).collect(),
            body: Expr::reduce(statement.reduction, &[task_index], Expr::Read(Access::new(&parts, &indices))),
            ..statement.clone()
        };
        self.write_result(&combination, destination, BlockPadding::Initialised);
        self.builder.effect(SparseReleaseOp::new(all_parts));
        self.tensors.retain(|tensor, _| ![&parts, &own.result].contains(&tensor));
    }
}
