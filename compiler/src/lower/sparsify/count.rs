//! Builds a sparse result in two passes over the statement's loops, as a counting sort does. The first pass counts the
//! entries under each *parent*, a position of the result's leading dense levels. The second stores each entry in its
//! place. The arrays are allocated once, and the parents may come in any order. With `a` in CSR and `y` in CSC:
//!
//! ```text
//! y[i, j] = a[i, j]       y = sparse.begin
//!                         for i, for j in a[i] { sparse.count y, j }
//!                         y = sparse.reserve y
//!                         for i, for j in a[i] { sparse.place y, a[i, j], j, i }
//!                         sparse.finish y
//! ```

use std::sync::Arc;

use smallvec::smallvec;
use sparsec_dialects::{
    LoopRole, Opcode, ParallelOp, SparseBeginOp, SparseCountOp, SparseDrainOp, SparseFinishOp, SparsePlaceOp,
    TensorType, Type, Value,
};

use super::entries::serial_schedule;
use super::scope::LoopScope;
use super::{EmitBody, Sparsifier};
use crate::tensor::{Loop, Statement};

/// What one of the two passes does with each entry.
#[derive(Clone, Copy)]
pub struct AssemblyPass {
    /// `SparseCount` or `SparsePlace`.
    opcode: Opcode,
    builder: Value,
    /// How many of the entry's leading coordinates that operation takes.
    levels: usize,
}

impl Sparsifier {
    /// Emits both passes, and returns the finished tensor. `emit_pass` emits the loops of one pass.
    pub fn count_and_place(
        &mut self,
        statement: &Statement,
        ty: &Arc<TensorType>,
        emit_pass: &dyn Fn(&mut Self, AssemblyPass),
    ) -> Value {
        let counts = self.builder.value(SparseBeginOp::new(None), Type::Builder(ty.clone()));
        self.builder.named(counts, &statement.result.name);
        let parent_levels = ty.encoding.counted_levels().expect("the format can be assembled by counting");
        emit_pass(self, AssemblyPass { opcode: Opcode::SparseCount, builder: counts, levels: parent_levels });
        let reserved = self.builder.arith(Opcode::SparseReserve, &[counts]);
        emit_pass(self, AssemblyPass { opcode: Opcode::SparsePlace, builder: reserved, levels: ty.rank() });
        self.builder.value(SparseFinishOp::new(reserved), Type::Tensor(ty.clone()))
    }

    /// Emits a pass for loops that produce each entry once, and in order under its parent.
    pub fn emit_direct_pass(&mut self, statement: &Statement, pass: AssemblyPass) {
        // Outer loops stay parallel only if different threads get different parents, and so update different counts.
        let stays_parallel = |item: &&Loop| {
            matches!(item.role, LoopRole::Thread { .. } | LoopRole::Spread { .. })
                && statement.has_separate_counts(&item.index)
        };
        let parallel_loops = statement.loops.iter().take_while(stays_parallel).cloned();
        let loops: Vec<Loop> = parallel_loops.chain(serial_schedule(&statement.loops)).collect();
        let body = &statement.body;
        let scope = LoopScope::for_body(&mut self.builder, body, None);
        self.enter_scope(body, scope, &[], &|this, scope, _| {
            this.emit_loops(&loops, body, scope, &[], &|this, scope, _| {
                let coordinates = this.result_coordinates(statement, 0..pass.levels, scope);
                this.add_entry(pass.opcode, &[], pass.builder, body, &coordinates, scope)
            })
        });
    }

    /// Emits a pass for loops that produce the entries under a parent in any order, or more than once. Each of the
    /// `tasks` sorts them in a bitmap workspace, which is updated in place, so that the loops carry nothing.
    pub fn emit_workspace_pass(&mut self, statement: &Statement, tasks: u32, pass: AssemblyPass) {
        let (ordered_loops, ordered_levels) = statement.ordered_prefix();
        let (body, rank, first_index) = (&statement.body, statement.indices.len(), &statement.loops[0].index);
        let (outer, inner) = statement.loops.split_at(ordered_loops);
        let (outer, inner) = (serial_schedule(outer), serial_schedule(inner));
        let mut scope = LoopScope::for_body(&mut self.builder, body, None);
        let task = self.open_task();
        let range = self.task_range(first_index, task, tasks, &[], &scope);
        scope.ranges.push((first_index.clone(), range));
        let workspace = self.create_workspace(statement, ordered_levels..rank);
        let outer_body: EmitBody = &|this, scope, _| {
            this.emit_loops(&inner, body, scope, &[], &|this, scope, _| {
                let coordinates = this.result_coordinates(statement, ordered_levels..rank, scope);
                this.add_entry(Opcode::SparseScatter, &[], workspace, body, &coordinates, scope)
            });
            let mut coordinates = this.result_coordinates(statement, 0..ordered_levels, scope);
            let builder = &mut this.builder;
            builder.open();
            let value = builder.param(statement.result.ty.element.into());
            coordinates.extend((ordered_levels..rank).map(|_| builder.param(Type::INDEX)));
            match pass.opcode {
                Opcode::SparsePlace => {
                    builder.effect(SparsePlaceOp::new(pass.builder, value, &coordinates[..pass.levels]))
                }
                _ => builder.effect(SparseCountOp::new(pass.builder, &coordinates[..pass.levels])),
            }
            let (drain_body, ty) = (builder.close(&[]), builder.ty(workspace).clone());
            builder.op(SparseDrainOp::new(workspace, &[], drain_body), &[ty]);
            smallvec![]
        };
        self.enter_scope(body, scope, &[], &|this, scope, _| this.emit_loops(&outer, body, scope, &[], outer_body));
        let task_body = self.builder.close(&[]);
        self.builder.effect(ParallelOp::new(tasks.into(), task_body));
    }
}
