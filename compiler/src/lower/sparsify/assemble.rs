//! Emits a statement whose sparse result has a new pattern, which is built entry by entry.
//!
//! A builder accepts entries only in storage order. So the outer loops that follow the result's levels append directly,
//! and the entries from any loops inside those are first collected in a workspace. With all three matrices in CSR:
//!
//! ```text
//! y[i, j] = sum[k](a[i, k] * b[k, j])     y = sparse.begin
//! in the order i, k, j                    w = sparse.workspace
//!                                         for i {
//!                                             for k in a[i], for j in b[k] { sparse.scatter w, a * b, j }
//!                                             sparse.drain (value, j) in w { sparse.insert y, value, i, j }
//!                                         }
//!                                         sparse.finish y
//! ```
//!
//! On threads, each task builds a *piece* of the result in this way, and the pieces are concatenated. The alternative
//! to appending is to count the entries first: see [`super::count`].

use std::sync::Arc;

use smallvec::smallvec;
use sparsec_dialects::{
    Assembly, LoopRole, OpKind, Opcode, SparseAssembleOp, SparseBeginOp, SparseDrainOp, SparseFinishOp, SparseInsertOp,
    SparseReleaseOp, TensorType, Type, Value, Values, WorkspaceKind, WorkspaceType,
};

use super::entries::serial_schedule;
use super::scope::LoopScope;
use super::{EmitBody, Sparsifier, level_space_type};
use crate::tensor::{Expr, IndexVar, Statement};

/// The part of a result that one task builds.
#[derive(Clone, Copy)]
struct ResultPiece {
    /// The coordinates of the first level that the piece covers.
    range: [Value; 2],
    /// The length of `range`.
    span: Value,
}

impl Sparsifier {
    /// Emits `statement`. It counts the entries first if the statement asks for that and its loops allow it, and
    /// otherwise appends them, on threads if the outermost loop follows the result's first level.
    pub fn assemble(&mut self, statement: &Statement) {
        let declared = &level_space_type(&statement.result.ty);
        let ty = Arc::new(TensorType { encoding: declared.encoding.appendable(), ..TensorType::clone(declared) });
        if statement.assembly == Assembly::Collected && statement.can_be_collected() && self.runs_on_the_gpu(statement)
        {
            return self.collect(statement);
        }
        let (_, ordered_levels) = statement.ordered_prefix();
        let tensor = match statement.loops[0].role {
            _ if statement.assembly == Assembly::Counted && statement.can_be_counted() => {
                self.count_and_place(statement, &ty)
            }
            LoopRole::Thread { tasks } if ordered_levels > 0 => {
                let scope = LoopScope::for_body(&mut self.builder, &statement.body, None);
                let task = self.open_task();
                let range = self.task_range(&statement.loops[0].index, task, tasks, &[], &scope);
                let span = self.builder.sub(range[1], range[0]);
                let builder = self.append_entries(statement, &ty, Some(ResultPiece { range, span }));
                let body = self.builder.close(&[builder, span]);
                self.builder.value(SparseAssembleOp::new(tasks.into(), body), Type::Tensor(ty))
            }
            _ => {
                let builder = self.append_entries(statement, &ty, None);
                self.builder.value(SparseFinishOp::new(builder), Type::Tensor(ty))
            }
        };
        self.define(&statement.result, tensor);
    }

    /// Emits loops that append the entries of `piece`, or of the whole result, to a new builder. Returns that builder.
    fn append_entries(&mut self, statement: &Statement, ty: &Arc<TensorType>, piece: Option<ResultPiece>) -> Value {
        let (ordered_loops, ordered_levels) = statement.ordered_prefix();
        let (outer, inner) = statement.loops.split_at(ordered_loops);
        let (outer, level_indices) = (serial_schedule(outer), statement.level_indices());
        let (unordered_indices, rank) = (&level_indices[ordered_levels..], level_indices.len());
        let (body, inner) = match (unordered_indices, inner) {
            // The outer loops bind every level, so the inner ones only reduce, and need no workspace.
            ([], [_, ..]) => {
                (Expr::Reduce(statement.reduction, inner.to_vec(), statement.body.clone().into()), Vec::new())
            }
            _ => (statement.body.clone(), serial_schedule(inner)),
        };
        // In a piece, the coordinates of a dense first level count from the start of the piece.
        let origin = piece.filter(|_| ty.encoding.levels()[0].is_full()).map(|piece| piece.range[0]);

        let begin = SparseBeginOp::new(piece.map(|piece| piece.span));
        // The loops carry the builder, and then the workspace if adding to it may reallocate it.
        let mut initial: Values = smallvec![self.builder.value(begin, Type::Builder(ty.clone()))];
        self.builder.named(initial[0], &statement.result.name);
        let is_ordered = unordered_indices.is_empty() || statement.solves_in_order();
        let workspace = (!is_ordered).then(|| self.create_workspace(statement, ordered_levels..rank));
        let can_grow = |workspace: &Value| {
            !matches!(
                self.builder.ty(*workspace),
                Type::Workspace(WorkspaceType { kind: WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_), .. })
            )
        };
        initial.extend(workspace.filter(can_grow));

        let outer_body: EmitBody = &|this, scope, carried| {
            let mut prefix = this.result_coordinates(statement, 0..ordered_levels, scope);
            if let Some(origin) = origin {
                prefix[0] = this.builder.sub(prefix[0], origin);
            }
            let Some(workspace) = workspace else {
                return this.emit_loops(&inner, &body, scope, carried, &|this, scope, carried| {
                    let coordinates =
                        [&prefix[..], &this.result_coordinates(statement, ordered_levels..rank, scope)].concat();
                    this.add_entry(OpKind::plain(Opcode::SparseInsert), carried, carried[0], &body, &coordinates, scope)
                });
            };
            let current_workspace = |carried: &[Value]| carried.first().copied().unwrap_or(workspace);
            let filled = this.emit_loops(&inner, &body, scope, &carried[1..], &|this, scope, carried| {
                let coordinates = this.result_coordinates(statement, ordered_levels..rank, scope);
                this.add_entry(
                    OpKind::plain(Opcode::SparseScatter),
                    carried,
                    current_workspace(carried),
                    &body,
                    &coordinates,
                    scope,
                )
            });
            this.drain_into_builder(current_workspace(&filled), carried[0], prefix, unordered_indices)[..carried.len()]
                .into()
        };
        let mut scope = LoopScope::for_body(&mut self.builder, &body, None);
        scope.ranges.extend(piece.map(|piece| (level_indices[0].clone(), piece.range)));
        let results = self.enter_scope(&body, scope, &initial, &|this, scope, carried| {
            this.emit_loops(&outer, &body, scope, carried, outer_body)
        });
        if let Some(workspace) = results.get(1).copied().or(workspace) {
            self.builder.effect(SparseReleaseOp::new(workspace));
        }
        results[0]
    }

    /// Appends a workspace's entries to `builder`, in order. `coordinates` are those of the levels above the workspace,
    /// and `indices` name the workspace's coordinates. Returns the updated builder, and the emptied workspace.
    fn drain_into_builder(
        &mut self,
        workspace: Value,
        builder: Value,
        mut coordinates: Values,
        indices: &[IndexVar],
    ) -> [Value; 2] {
        self.builder.open();
        let value = self.builder.param(self.builder.ty(workspace).element().into());
        for index in indices {
            let coordinate = self.builder.param(Type::INDEX);
            coordinates.push(self.builder.named(coordinate, &index.name));
        }
        let (current, types) =
            (self.builder.params_like(&[builder])[0], self.builder.function().types(&[workspace, builder]));
        let next = self.builder.op(SparseInsertOp::new(current, value, &coordinates), &types[1..]);
        let body = self.builder.close(&next);
        let results = self.builder.op(SparseDrainOp::new(workspace, &[builder], body), &types);
        [results[1], results[0]]
    }
}
