//! Divides the coordinates of a statement's outer loops among tasks, which the runtime runs on threads.
//!
//! ```text
//! thread(i, 4), serial(i)       loop.parallel task in 0..4 {
//!                                   for i in sparse.split(a, task)..sparse.split(a, task + 1) { ... }
//!                               }
//! ```
//!
//! Where it can, the division follows the entries of a sparse operand, `a` here, so that the tasks have equal work.

use sparsec_dialects::{LoopRole, Opcode, ParallelOp, Part, SparseSplitOp, Type, Value, Values};

use super::scope::LoopScope;
use super::{EmitBody, Sparsifier};
use crate::tensor::{Access, Expr, IndexVar, Loop};

impl Sparsifier {
    /// Emits `loops`, which begin with one or more `thread` items, as a `loop.parallel`. Each such item divides its
    /// index into ranges, and there is one task for each combination of ranges.
    pub fn emit_parallel_loops<'a>(
        &mut self,
        loops: &[Loop],
        domain: &Expr,
        scope: &LoopScope<'a>,
        body: EmitBody<'_, 'a>,
    ) -> Values {
        let counts: Vec<u32> = loops.iter().map_while(|item| item.role.tasks()).collect();
        let (mut scope, mut task, inner_loops) = (scope.clone(), self.open_task(), &loops[counts.len()..]);
        // The task's number is a mixed-radix number, with one digit for each `thread` item.
        for (depth, (Loop { index, .. }, &count)) in loops.iter().zip(&counts).enumerate() {
            let stride: u32 = counts[depth + 1..].iter().product();
            let digit = if stride == 1 { task } else { self.builder.by_constant(Opcode::Div, task, stride.into()) };
            let range = self.task_range(index, digit, count, inner_loops, &scope);
            scope.ranges.push((index.clone(), range));
            if stride > 1 {
                let first_task = self.builder.by_constant(Opcode::Mul, digit, stride.into());
                task = self.builder.sub(task, first_task);
            }
        }
        self.emit_loops(inner_loops, domain, &scope, &[], body);
        let (tasks, body) = (counts.iter().product::<u32>(), self.builder.close(&[]));
        self.builder.op(ParallelOp::new(tasks.into(), body), &[])
    }

    /// Opens the region that each task runs, and returns its parameter, the task's number.
    pub fn open_task(&mut self) -> Value {
        self.builder.open();
        let task = self.builder.param(Type::INDEX);
        self.builder.named(task, "task")
    }

    /// The range of `index` that goes to `task`, out of `tasks`.
    ///
    /// If `index` is the first level of a sparse operand, the ranges divide that operand's entries equally. Otherwise
    /// they divide the coordinates equally, in whole blocks if `inner_loops` or an operand's format has blocks of
    /// `index`.
    pub fn task_range(
        &mut self,
        index: &IndexVar,
        task: Value,
        tasks: u32,
        inner_loops: &[Loop],
        scope: &LoopScope,
    ) -> [Value; 2] {
        let sparse_work = |access: &Access| match access.levels().next() {
            Some((level, subscript)) if subscript.is(index) && !access.is_dense() => match level.part {
                Part::Whole => Some((self.tensors[&access.tensor], 1)),
                Part::Quotient(size) => Some((self.tensors[&access.tensor], size)),
                _ => None,
            },
            _ => None,
        };
        let (work, block_size) =
            scope.cursors.iter().find_map(|cursor| sparse_work(cursor.access)).unwrap_or_else(|| {
                let scheduled_size = inner_loops.iter().find_map(|item| match item.role {
                    LoopRole::Block { size } if item.index == *index => Some(size),
                    _ => None,
                });
                let block_size = scheduled_size.or(scope.next_block_size(index)).unwrap_or(1);
                let size = self.size(&index.size);
                (self.block_count(size, block_size), block_size)
            });
        let next_task = self.builder.offset(task, 1);
        [task, next_task].map(|task| {
            let first = self.builder.value(SparseSplitOp::new(work, task, tasks.into()), Type::INDEX);
            if block_size == 1 {
                return first;
            }
            let (start, size) =
                (self.builder.by_constant(Opcode::Mul, first, block_size.into()), self.size(&index.size));
            self.builder.arith(Opcode::Min, &[start, size])
        })
    }
}
