//! Workspaces: a `list` that is sorted when it is drained, the same with a hash `table`, or a `bitmap` over dense values.

mod bitmap;
mod flags;
mod list;
mod table;

use smallvec::smallvec;
use sparsec_dialects::arrays::buffer;
use sparsec_dialects::{
    Builder, OpData, Opcode, Rewrite, Scalar, SparseDrainOp, SparseScatterOp, SparseWorkspaceOp, Type, Value, Values,
    WorkspaceKind, WorkspaceType,
};

use super::Lowering;
use super::memory::{load_value, store_value};
use crate::lower::reduction::compensated;

/// Builds the body of a drain: from an entry's value and coordinates and what is carried in, what is carried on.
type Visit<'v, 'a> = &'v mut dyn FnMut(&mut Lowering<'a>, &[Value], &[Value]) -> Values;

/// The types of a workspace's parts.
pub fn types(ty: &WorkspaceType) -> Vec<Type> {
    let (indices, buffers) = (|count| vec![Type::INDEX; count], |count| vec![Type::Buffer(Scalar::Index); count]);
    let (values, rank) = (vec![buffer(ty.element)], ty.rank as usize);
    let remainders = vec![buffer(ty.element); usize::from(ty.is_compensated)];
    match ty.kind {
        WorkspaceKind::List => [indices(2), values, buffers(rank)].concat(),
        WorkspaceKind::Hashed => [indices(2), values, buffers(rank), remainders, buffers(1), indices(1)].concat(),
        WorkspaceKind::Bytemap(tiers) => {
            [values, remainders, buffers(tiers as usize - 1), vec![flags::TYPE], indices(rank)].concat()
        }
        WorkspaceKind::Bitmap(tiers) => [values, remainders, buffers(tiers as usize), indices(rank)].concat(),
    }
}

/// `before` combined with `term`. Where the workspace is compensated, each value comes with its remainder: what it has lost.
fn combine(builder: &mut Builder, ty: &WorkspaceType, before: &[Value], term: Value) -> Values {
    match (before, ty.reduction) {
        (&[total, lost], _) => compensated::add(builder, [total, lost], term)[..].into(),
        (&[total], Some(reduction)) => smallvec![builder.arith(Opcode::combining(reduction), &[total, term])],
        _ => smallvec![term],
    }
}

/// Combines `term` with what lies `at` one place of `arrays`: the values, and any remainders.
fn combine_at(builder: &mut Builder, ty: &WorkspaceType, arrays: &[Value], at: Value, term: Value) {
    let read = arrays.iter().filter(|_| ty.reduction.is_some());
    let before: Values = read.map(|&array| load_value(builder, array, at, ty.element)).collect();
    let after = combine(builder, ty, &before, term);
    after.iter().zip(arrays).for_each(|(&value, &array)| store_value(builder, value, array, at));
}

impl<'a> Lowering<'a> {
    fn workspace_type(&self, old: Value) -> &'a WorkspaceType {
        let Type::Workspace(ty) = self.rewriter.old.ty(old) else { unreachable!("the operation works on a workspace") };
        ty
    }

    pub(super) fn workspace(&mut self, op: &OpData) -> Values {
        let (ty, sizes) = (self.workspace_type(op.results[0]), self.rewriter.all(op.cast::<SparseWorkspaceOp>().sizes));
        match ty.kind {
            WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_) => bitmap::new(self.builder(), ty, &sizes),
            _ => list::new(self.builder(), ty),
        }
    }

    pub(super) fn scatter(&mut self, op: &OpData) -> Values {
        let SparseScatterOp { workspace, value, coordinates } = op.cast();
        let (ty, parts) = (self.workspace_type(workspace), self.rewriter.all(&[workspace]));
        let entry = self.rewriter.all(&[&[value], coordinates].concat());
        match ty.kind {
            WorkspaceKind::List => list::scatter(self.builder(), &parts, &entry),
            WorkspaceKind::Hashed => table::scatter(self.builder(), ty, &parts, &entry),
            WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_) => bitmap::scatter(self.builder(), ty, &parts, &entry),
        }
    }

    pub(super) fn drain(&mut self, op: &'a OpData) -> Values {
        let SparseDrainOp { workspace, carried, body } = op.cast();
        let (ty, parts, carried) =
            (self.workspace_type(workspace), self.rewriter.all(&[workspace]), self.rewriter.all(carried));
        let visit: Visit = &mut |this, entry, carried| this.inline(body, &[entry, carried].concat());
        let (parts, carried) = match ty.kind {
            WorkspaceKind::List => {
                (list::emptied(self.builder(), &parts), list::drain(self, ty, &parts, &carried, visit))
            }
            WorkspaceKind::Hashed => {
                let distinct = WorkspaceType { reduction: None, is_compensated: false, ..*ty };
                (
                    table::emptied(self.builder(), &parts),
                    list::drain(self, &distinct, table::list(ty, &parts), &carried, visit),
                )
            }
            WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_) => {
                (parts.clone(), bitmap::drain(self, ty, &parts, &carried, visit))
            }
        };
        [parts, carried].concat().into()
    }
}
