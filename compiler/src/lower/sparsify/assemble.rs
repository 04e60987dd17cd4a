//! A sparse result that is put together entry by entry.

use std::ops::Range;
use std::sync::Arc;

use smallvec::smallvec;
use sparsec_dialects::{
    Assembly, Builder, LoopRole, OpKind, Opcode, SparseAssembleOp, SparseBeginOp, SparseDrainOp, SparseFinishOp,
    SparseInsertOp, SparseReleaseOp, SparseWorkspaceOp, TensorType, Type, Value, Values, WorkspaceKind, WorkspaceType,
};

use super::nest::Body;
use super::scope::Scope;
use super::{Sparsifier, as_stored};
use crate::tensor::{Expr, IndexVar, Loop, Statement};

impl Sparsifier {
    pub fn assemble(&mut self, statement: &Statement) {
        let declared = &as_stored(&statement.result.ty);
        let ty = Arc::new(TensorType { encoding: declared.encoding.appendable(), ..TensorType::clone(declared) });
        let tensor = match (statement.loops[0].role, statement.ordered_prefix().1) {
            _ if statement.assembly == Assembly::Counted && statement.can_be_counted() => {
                self.count_and_place(statement, &ty, &|this, run| this.entry_by_entry(statement, run))
            }
            (LoopRole::Thread { tasks }, ordered)
                if let Assembly::CountedIn(WorkspaceKind::Bitmap(_)) = statement.assembly
                    && statement.can_be_counted_by_parents()
                    && ordered < ty.rank() =>
            {
                self.count_and_place(statement, &ty, &|this, run| this.through_a_workspace(statement, tasks, run))
            }
            (LoopRole::Thread { tasks }, 1..) => {
                let scope = Scope::over(&mut self.builder, &statement.body, None);
                let task = self.open_task();
                let range = self.share(&statement.loops[0].index, task, tasks, &[], &scope);
                let span = self.builder.sub(range[1], range[0]);
                let piece = self.append(statement, &ty, Some((range, span)));
                let body = self.builder.close(&[piece, span]);
                self.builder.value(SparseAssembleOp::new(tasks.into(), body), Type::Tensor(ty))
            }
            _ => {
                let builder = self.append(statement, &ty, None);
                self.builder.value(SparseFinishOp::new(builder), Type::Tensor(ty))
            }
        };
        self.define(&statement.result, tensor);
    }

    /// Appends entries in storage order; below the loops that follow that order, they pass through a workspace.
    /// Returns the builder, of the whole or of the `piece` with this range and span.
    fn append(&mut self, statement: &Statement, ty: &Arc<TensorType>, piece: Option<([Value; 2], Value)>) -> Value {
        let (ordered, levels) = statement.ordered_prefix();
        let (outer, inner) = statement.loops.split_at(ordered);
        let (outer, order) = (serial(outer), statement.level_indices());
        let unordered = &order[levels..];
        let (body, inner) = match (unordered, inner) {
            ([], [_, ..]) => {
                (Expr::Reduce(statement.reduction, inner.to_vec(), statement.body.clone().into()), Vec::new())
            }
            _ => (statement.body.clone(), serial(inner)),
        };
        let origin = piece.filter(|_| ty.encoding.levels()[0].is_full()).map(|([low, _], _)| low);
        let known = |this: &mut Self, scope: &Scope| {
            let mut coordinates = this.coordinates(statement, 0..levels, scope);
            origin.into_iter().for_each(|origin| coordinates[0] = this.builder.sub(coordinates[0], origin));
            coordinates
        };

        let span = piece.map(|(_, span)| span);
        let mut initial: Values = smallvec![self.builder.value(SparseBeginOp::new(span), Type::Builder(ty.clone()))];
        self.builder.named(initial[0], &statement.result.name);
        let workspace = (!unordered.is_empty()).then(|| self.workspace(statement, levels..order.len()));
        // A bitmap stays where it is, so the loops need not carry it.
        let moves = |workspace: &Value| {
            !matches!(
                self.builder.ty(*workspace),
                Type::Workspace(WorkspaceType { kind: WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_), .. })
            )
        };
        initial.extend(workspace.filter(moves));

        let each: Body = &|this, scope, carried| {
            let known = known(this, scope);
            let Some(workspace) = workspace else {
                return this.add_entry(Opcode::SparseInsert, carried, carried[0], &body, &known, scope);
            };
            let current = |carried: &[Value]| carried.first().copied().unwrap_or(workspace);
            let filled = this.nest(&inner, &body, scope, &carried[1..], &|this, scope, carried| {
                let coordinates = this.coordinates(statement, levels..order.len(), scope);
                this.add_entry(Opcode::SparseScatter, carried, current(carried), &body, &coordinates, scope)
            });
            this.drain(current(&filled), carried[0], known, unordered)[..carried.len()].into()
        };
        let mut scope = Scope::over(&mut self.builder, &body, None);
        scope.ranges.extend(piece.map(|(range, _)| (order[0].clone(), range)));
        let built =
            self.enter(&body, scope, &initial, &|this, scope, carried| this.nest(&outer, &body, scope, carried, each));
        if let Some(workspace) = built.get(1).copied().or(workspace) {
            self.builder.effect(SparseReleaseOp::new(workspace));
        }
        built[0]
    }

    pub(super) fn workspace(&mut self, statement: &Statement, levels: Range<usize>) -> Value {
        let holding = if let Assembly::Workspace(holding) | Assembly::CountedIn(holding) = statement.assembly {
            holding
        } else {
            WorkspaceKind::List
        };
        let (element, reduction) =
            (statement.result.ty.element, statement.accumulates().then_some(statement.reduction));
        let ty = Type::Workspace(WorkspaceType {
            element,
            rank: levels.len() as u32,
            kind: holding,
            reduction,
            is_compensated: statement.accumulates_a_long_sum(),
        });
        let sizes: Values = levels.map(|level| self.size(&statement.result.ty.level_size(level))).collect();
        self.builder.value(SparseWorkspaceOp::new(&sizes), ty)
    }

    /// Adds the entry of `body` to `container`, where it is present. `carried` holds the container, or nothing.
    pub(super) fn add_entry(
        &mut self,
        opcode: Opcode,
        carried: &[Value],
        container: Value,
        body: &Expr,
        coordinates: &[Value],
        scope: &Scope,
    ) -> Values {
        let entry = self.entry(body, scope);
        let operands =
            [&[container], &[entry.value][..usize::from(opcode != Opcode::SparseCount)], coordinates].concat();
        let types = vec![
            self.builder.ty(container).clone();
            usize::from(matches!(opcode, Opcode::SparseInsert | Opcode::SparseScatter))
        ];
        let add = |builder: &mut Builder| {
            builder.append(OpKind::plain(opcode), &operands, &[], &types)[..carried.len()].into()
        };
        // The loops have passed over every point at which the flags rule the entry out.
        match entry.present.filter(|_| !scope.decides(body)) {
            Some(present) => self.builder.when(present, carried, add),
            None => add(&mut self.builder),
        }
    }

    /// Moves a workspace's entries to the builder, under the coordinates `known`. Returns the builder and the workspace.
    fn drain(&mut self, workspace: Value, builder: Value, mut known: Values, unordered: &[IndexVar]) -> [Value; 2] {
        self.builder.open();
        let value = self.builder.param(self.builder.ty(workspace).element().into());
        for index in unordered {
            let coordinate = self.builder.param(Type::INDEX);
            known.push(self.builder.named(coordinate, &index.name));
        }
        let (current, types) =
            (self.builder.params_like(&[builder])[0], self.builder.function().types(&[workspace, builder]));
        let next = self.builder.op(SparseInsertOp::new(current, value, &known), &types[1..]);
        let region = self.builder.close(&next);
        let drained = self.builder.op(SparseDrainOp::new(workspace, &[builder], region), &types);
        [drained[1], drained[0]]
    }

    /// The current entry's coordinates in these levels of the result.
    pub(super) fn coordinates(&mut self, statement: &Statement, levels: Range<usize>, scope: &Scope) -> Values {
        let (target, bound) = (statement.target(), scope.bound());
        let own = target.levels().take(levels.end).skip(levels.start);
        own.filter_map(|(level, subscript)| self.level_coordinate(level.part, subscript, &bound, scope)).collect()
    }
}

/// `loops`, with no threads, vectors or unrolling: entries are added one after another.
pub(super) fn serial(loops: &[Loop]) -> Vec<Loop> {
    let demote = |each: &Loop| match each.role {
        LoopRole::Thread { .. } | LoopRole::Spread { .. } => None,
        LoopRole::Visit { .. } => Some(Loop { index: each.index.clone(), role: LoopRole::SERIAL }),
        _ => Some(each.clone()),
    };
    loops.iter().filter_map(demote).collect()
}
