//! Sharing coordinates out among threads.

use sparsec_dialects::{LoopRole, Opcode, ParallelOp, Part, SparseSplitOp, Type, Value, Values};

use super::Sparsifier;
use super::nest::Body;
use super::scope::Scope;
use crate::tensor::{Access, Expr, IndexVar, Loop};

impl Sparsifier {
    /// Runs `loops`, which begin with threads. There is a task for each combination of the shares of those.
    pub fn on_threads<'a>(&mut self, loops: &[Loop], domain: &Expr, scope: &Scope<'a>, body: Body<'_, 'a>) -> Values {
        let tasks = |each: &Loop| if let LoopRole::Thread { tasks } = each.role { Some(tasks) } else { None };
        let counts: Vec<u32> = loops.iter().map_while(tasks).collect();
        let (mut scope, mut task, inner) = (scope.clone(), self.open_task(), &loops[counts.len()..]);
        for (number, (Loop { index, .. }, &count)) in loops.iter().zip(&counts).enumerate() {
            let each: u32 = counts[number + 1..].iter().product();
            let own = if each == 1 { task } else { self.builder.by_constant(Opcode::Div, task, each.into()) };
            let range = self.share(index, own, count, inner, &scope);
            scope.ranges.push((index.clone(), range));
            if each > 1 {
                let first = self.builder.by_constant(Opcode::Mul, own, each.into());
                task = self.builder.sub(task, first);
            }
        }
        self.nest(inner, domain, &scope, &[], body);
        let (tasks, body) = (counts.iter().product::<u32>(), self.builder.close(&[]));
        self.builder.op(ParallelOp::new(tasks.into(), body), &[])
    }

    /// Opens the region of a task; returns its number.
    pub fn open_task(&mut self) -> Value {
        self.builder.open();
        let task = self.builder.param(Type::INDEX);
        self.builder.named(task, "task")
    }

    /// The coordinates of `index` that fall to this one of `tasks`, which runs the `inner` loops.
    pub fn share(&mut self, index: &IndexVar, task: Value, tasks: u32, inner: &[Loop], scope: &Scope) -> [Value; 2] {
        // The work follows a sparse operand that has the index outermost. With none, each block counts the same.
        let leader = |access: &Access| match access.levels().next() {
            Some((level, first)) if first.is(index) && !access.is_dense() => match level.part {
                Part::Whole => Some((self.tensors[&access.tensor], 1)),
                Part::Quotient(size) => Some((self.tensors[&access.tensor], size)),
                _ => None,
            },
            _ => None,
        };
        let (work, block) = scope.cursors.iter().find_map(|cursor| leader(cursor.access)).unwrap_or_else(|| {
            let planned = inner.iter().find_map(|each| match each.role {
                LoopRole::Block { size } if each.index == *index => Some(size),
                _ => None,
            });
            let (block, size) = (planned.or(scope.next_block(index)).unwrap_or(1), self.size(&index.size));
            (self.blocks_in(size, block), block)
        });
        let next = self.builder.offset(task, 1);
        [task, next].map(|task| {
            let first = self.builder.value(SparseSplitOp::new(work, task, tasks.into()), Type::INDEX);
            if block == 1 {
                return first;
            }
            let ends = [self.builder.by_constant(Opcode::Mul, first, block.into()), self.size(&index.size)];
            self.builder.arith(Opcode::Min, &ends)
        })
    }
}
