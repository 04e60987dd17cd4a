//! Lowers workspaces: scratch storage that collects a sparse result's entries in any order (`sparse.scatter`), and
//! gives them back sorted, with duplicates combined (`sparse.drain`). The planner chooses the kind:
//!
//! | Kind | Memory grows with | A scatter | A drain |
//! |---|---|---|---|
//! | [`list`] | The terms | Appends | Sorts all the terms |
//! | [`hashed`] | The distinct entries | Probes a hash table | Sorts the distinct entries |
//! | [`bitmap`], [`bytemap`] | The sizes of the levels | Updates a dense array, and sets bits | Scans the bits |
//!
//! Two more kinds, [`shared_table`] and [`shared_window`], hold only coordinates, for a GPU's [`super::collect`].
//!
//! A workspace is lowered to a list of buffers and counters, its *parts*. In a compensated sum each value has a
//! *compensation term* beside it, which holds what its additions have rounded away.

mod bitmap;
mod bytemap;
mod hashed;
mod list;
pub mod shared_table;
pub mod shared_window;

use smallvec::smallvec;
use sparsec_dialects::arrays::buffer;
use sparsec_dialects::{
    Builder, OpData, Opcode, Rewrite, Scalar, SparseDrainOp, SparseScatterOp, SparseWorkspaceOp, Type, Value, Values,
    WorkspaceKind, WorkspaceType,
};

use super::LevelLowering;
use super::memory::{load_value, store_value};
use crate::lower::reduction::compensated;

/// A callback that emits the body of a drain. It takes an entry, as `value, coordinates...`, and the current
/// loop-carried values, and returns their next values.
type EmitDrainBody<'v, 'a> = &'v mut dyn FnMut(&mut LevelLowering<'a>, &[Value], &[Value]) -> Values;

/// The types of a workspace's parts. The module of each kind says what those parts are.
pub fn part_types(ty: &WorkspaceType) -> Vec<Type> {
    let (indices, buffers) = (|count| vec![Type::INDEX; count], |count| vec![Type::Buffer(Scalar::Index); count]);
    let (values, rank) = (vec![buffer(ty.element)], ty.rank as usize);
    let compensation = vec![buffer(ty.element); usize::from(ty.is_compensated)];
    match ty.kind {
        WorkspaceKind::List => [indices(2), values, buffers(rank)].concat(),
        WorkspaceKind::Hashed => [indices(2), values, buffers(rank), compensation, buffers(1), indices(1)].concat(),
        WorkspaceKind::Bytemap(tiers) => {
            [values, compensation, buffers(tiers as usize - 1), vec![bytemap::TYPE], indices(rank)].concat()
        }
        WorkspaceKind::Bitmap(tiers) => [values, compensation, buffers(tiers as usize), indices(rank)].concat(),
        WorkspaceKind::SharedTable => shared_table::part_types(),
        WorkspaceKind::SharedWindow => shared_window::part_types(),
    }
}

/// Combines `term` with `before`, by the workspace's reduction, or just gives `term` if it has none. `before` and the
/// result are each a total, followed by its compensation term if the sum is compensated.
fn combine(builder: &mut Builder, ty: &WorkspaceType, before: &[Value], term: Value) -> Values {
    match (before, ty.reduction) {
        (&[total, compensation], _) => compensated::add(builder, [total, compensation], term)[..].into(),
        (&[total], Some(reduction)) => smallvec![builder.arith(Opcode::combining(reduction), &[total, term])],
        _ => smallvec![term],
    }
}

/// Combines `term` into the element at `index` of `arrays`, which are the values and any compensation terms.
fn combine_at(builder: &mut Builder, ty: &WorkspaceType, arrays: &[Value], index: Value, term: Value) {
    let arrays_to_load = arrays.iter().filter(|_| ty.reduction.is_some());
    let before: Values = arrays_to_load.map(|&array| load_value(builder, array, index, ty.element)).collect();
    let after = combine(builder, ty, &before, term);
    after.iter().zip(arrays).for_each(|(&value, &array)| store_value(builder, value, array, index));
}

impl<'a> LevelLowering<'a> {
    fn workspace_type(&self, source: Value) -> &'a WorkspaceType {
        let Type::Workspace(ty) = self.rewriter.source.ty(source) else {
            unreachable!("the operation works on a workspace")
        };
        ty
    }

    pub(super) fn lower_workspace(&mut self, op: &OpData) -> Values {
        let (ty, sizes) = (self.workspace_type(op.results[0]), self.rewriter.all(op.cast::<SparseWorkspaceOp>().sizes));
        match ty.kind {
            WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_) => bitmap::new(self.builder(), ty, &sizes),
            WorkspaceKind::List | WorkspaceKind::Hashed => list::new(self.builder(), ty),
            WorkspaceKind::SharedTable | WorkspaceKind::SharedWindow => {
                unreachable!("only a `sparse.collect` makes it")
            }
        }
    }

    pub(super) fn lower_scatter(&mut self, op: &OpData) -> Values {
        let SparseScatterOp { workspace, value, coordinates } = op.cast();
        let (ty, parts) = (self.workspace_type(workspace), self.rewriter.all(&[workspace]));
        let entry = self.rewriter.all(&[&[value], coordinates].concat());
        match ty.kind {
            WorkspaceKind::List => list::scatter(self.builder(), &parts, &entry),
            WorkspaceKind::Hashed => hashed::scatter(self.builder(), ty, &parts, &entry),
            WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_) => bitmap::scatter(self.builder(), ty, &parts, &entry),
            WorkspaceKind::SharedTable => {
                shared_table::scatter(self.builder(), &parts, entry[1]);
                parts
            }
            WorkspaceKind::SharedWindow => {
                shared_window::scatter(self.builder(), &parts, entry[1]);
                parts
            }
        }
    }

    pub(super) fn lower_drain(&mut self, op: &'a OpData) -> Values {
        let SparseDrainOp { workspace, carried, body } = op.cast();
        let (ty, parts, carried) =
            (self.workspace_type(workspace), self.rewriter.all(&[workspace]), self.rewriter.all(carried));
        let body: EmitDrainBody = &mut |this, entry, carried| this.inline(body, &[entry, carried].concat());
        let (emptied_parts, results) = match ty.kind {
            WorkspaceKind::List => (list::clear(self.builder(), &parts), list::drain(self, ty, &parts, &carried, body)),
            WorkspaceKind::Hashed => {
                // The entries are distinct already, so the list has nothing to combine.
                let distinct = WorkspaceType { reduction: None, is_compensated: false, ..*ty };
                (
                    hashed::clear(self.builder(), &parts),
                    list::drain(self, &distinct, hashed::list_parts(ty, &parts), &carried, body),
                )
            }
            WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_) => {
                (parts.clone(), bitmap::drain(self, ty, &parts, &carried, body))
            }
            WorkspaceKind::SharedTable | WorkspaceKind::SharedWindow => {
                unreachable!("only a `sparse.collect` drains it")
            }
        };
        [emptied_parts, results].concat().into()
    }
}
