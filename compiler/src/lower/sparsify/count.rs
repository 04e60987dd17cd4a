//! A sparse result whose loops run twice: to count the entries under each parent, and then to put each in its place.

use std::sync::Arc;

use smallvec::smallvec;
use sparsec_dialects::{
    LoopRole, Opcode, ParallelOp, SparseBeginOp, SparseCountOp, SparseDrainOp, SparseFinishOp, SparsePlaceOp,
    TensorType, Type, Value,
};

use super::Sparsifier;
use super::assemble::serial;
use super::nest::Body;
use super::scope::Scope;
use crate::tensor::{Loop, Statement};

/// One run of the loops, which does `opcode` to the `builder` with each entry's first `levels` coordinates.
#[derive(Clone, Copy)]
pub struct Run {
    opcode: Opcode,
    builder: Value,
    levels: usize,
}

impl Sparsifier {
    pub fn count_and_place(
        &mut self,
        statement: &Statement,
        ty: &Arc<TensorType>,
        run: &dyn Fn(&mut Self, Run),
    ) -> Value {
        let counts = self.builder.value(SparseBeginOp::new(None), Type::Builder(ty.clone()));
        self.builder.named(counts, &statement.result.name);
        run(
            self,
            Run {
                opcode: Opcode::SparseCount,
                builder: counts,
                levels: ty.encoding.counted_levels().expect("it can be counted"),
            },
        );
        let reserved = self.builder.arith(Opcode::SparseReserve, &[counts]);
        run(self, Run { opcode: Opcode::SparsePlace, builder: reserved, levels: ty.rank() });
        self.builder.value(SparseFinishOp::new(reserved), Type::Tensor(ty.clone()))
    }

    /// Where the loops meet each entry once.
    pub fn entry_by_entry(&mut self, statement: &Statement, run: Run) {
        let is_apart = |each: &&Loop| {
            matches!(each.role, LoopRole::Thread { .. } | LoopRole::Spread { .. })
                && statement.is_counted_apart(&each.index)
        };
        let (loops, body): (Vec<Loop>, _) = (
            statement.loops.iter().take_while(is_apart).cloned().chain(serial(&statement.loops)).collect(),
            &statement.body,
        );
        let scope = Scope::over(&mut self.builder, body, None);
        self.enter(body, scope, &[], &|this, scope, _| {
            this.nest(&loops, body, scope, &[], &|this, scope, _| {
                let coordinates = this.coordinates(statement, 0..run.levels, scope);
                this.add_entry(run.opcode, &[], run.builder, body, &coordinates, scope)
            })
        });
    }

    /// Where the entries under a parent come in any order. Each of the `tasks` has a workspace that stays where it is.
    pub fn through_a_workspace(&mut self, statement: &Statement, tasks: u32, run: Run) {
        let ((ordered, levels), body, rank) = (statement.ordered_prefix(), &statement.body, statement.indices.len());
        let (outer, inner) = (serial(&statement.loops[..ordered]), serial(&statement.loops[ordered..]));
        let (mut scope, task, first) =
            (Scope::over(&mut self.builder, body, None), self.open_task(), &statement.loops[0].index);
        let range = self.share(first, task, tasks, &[], &scope);
        scope.ranges.push((first.clone(), range));
        let workspace = self.workspace(statement, levels..rank);
        let each: Body = &|this, scope, _| {
            this.nest(&inner, body, scope, &[], &|this, scope, _| {
                let coordinates = this.coordinates(statement, levels..rank, scope);
                this.add_entry(Opcode::SparseScatter, &[], workspace, body, &coordinates, scope)
            });
            let (mut coordinates, builder) = (this.coordinates(statement, 0..levels, scope), &mut this.builder);
            builder.open();
            let value = builder.param(statement.result.ty.element.into());
            coordinates.extend((levels..rank).map(|_| builder.param(Type::INDEX)));
            match run.opcode {
                Opcode::SparsePlace => {
                    builder.effect(SparsePlaceOp::new(run.builder, value, &coordinates[..run.levels]))
                }
                _ => builder.effect(SparseCountOp::new(run.builder, &coordinates[..run.levels])),
            }
            let (region, ty) = (builder.close(&[]), builder.ty(workspace).clone());
            builder.op(SparseDrainOp::new(workspace, &[], region), &[ty]);
            smallvec![]
        };
        self.enter(body, scope, &[], &|this, scope, _| this.nest(&outer, body, scope, &[], each));
        let body = self.builder.close(&[]);
        self.builder.effect(ParallelOp::new(tasks.into(), body));
    }
}
