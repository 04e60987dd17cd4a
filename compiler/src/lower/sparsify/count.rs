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

use sparsec_dialects::{
    IndexWidth, LoopRole, OpKind, Opcode, Part, SparseBeginOp, SparseFinishOp, SparsePrefetchPlaceOp, TensorType, Type,
    Value,
};

use super::Sparsifier;
use super::entries::serial_schedule;
use super::scope::LoopScope;
use crate::tensor::{Access, Loop, Statement, TensorVar};

/// What one of the two passes does with each entry.
struct AssemblyPass {
    /// A `sparse.count` or a `sparse.place`.
    kind: OpKind,
    builder: Value,
    /// How many of the entry's leading coordinates that operation takes.
    levels: usize,
}

impl Sparsifier {
    /// Emits both passes, and returns the finished tensor. The loops must produce each entry once, and in order under
    /// its parent.
    pub fn count_and_place(&mut self, statement: &Statement, ty: &Arc<TensorType>) -> Value {
        // Outer loops stay parallel only if different threads get different parents, and so update different counts.
        let stays_parallel = |item: &&Loop| {
            matches!(item.role, LoopRole::Thread { .. } | LoopRole::Spread { .. })
                && statement.has_separate_counts(&item.index)
        };
        let parallel_loops = statement.loops.iter().take_while(stays_parallel).cloned();
        self.emit_passes(statement, ty, &Vec::from_iter(parallel_loops.chain(serial_schedule(&statement.loops))), false)
    }

    /// Returns a tensor with the statement's entries under their parents, but in no order there, because all of a GPU's
    /// threads place them at once.
    pub fn bucket_by_parents(&mut self, statement: &Statement) -> TensorVar {
        let mut ty = TensorType::clone(&statement.result.ty);
        (ty.encoding.position_width, ty.encoding.coordinate_width) = (Some(IndexWidth::U64), Some(IndexWidth::U32));
        let keep_threads = |item: &Loop| match item.role {
            LoopRole::Thread { .. } | LoopRole::Spread { .. } => Some(item.clone()),
            LoopRole::Visit { .. } => Some(Loop { index: item.index.clone(), role: LoopRole::SERIAL }),
            _ => None,
        };
        let (buckets, loops) =
            (TensorVar::new("buckets", ty), Vec::from_iter(statement.loops.iter().filter_map(keep_threads)));
        let tensor = self.emit_passes(statement, &buckets.ty, &loops, true);
        self.define(&buckets, tensor);
        buckets
    }

    fn emit_passes(&mut self, statement: &Statement, ty: &Arc<TensorType>, loops: &[Loop], is_atomic: bool) -> Value {
        let builder = self.builder.value(SparseBeginOp::new(None), Type::Builder(ty.clone()));
        self.builder.named(builder, &statement.result.name);
        let levels = ty.encoding.counted_levels().expect("the format can be assembled by counting");
        self.emit_pass(statement, loops, &AssemblyPass { kind: OpKind::SparseCount { is_atomic }, builder, levels });
        let (builder, levels) = (self.builder.arith(Opcode::SparseReserve, &[builder]), ty.rank());
        self.emit_pass(statement, loops, &AssemblyPass { kind: OpKind::SparsePlace { is_atomic }, builder, levels });
        self.builder.value(SparseFinishOp::new(builder), Type::Tensor(ty.clone()))
    }

    fn emit_pass(&mut self, statement: &Statement, loops: &[Loop], pass: &AssemblyPass) {
        let body = &statement.body;
        // GPU threads that divided a run would race on its parent's count.
        let is_spread = loops.iter().any(|item| matches!(item.role, LoopRole::Spread { .. }));
        let splits_runs =
            !is_spread && !self.is_for_gpu && statement.copied_access().is_some_and(Access::has_distinct_indices);
        let scope = LoopScope { splits_runs, ..LoopScope::for_body(&mut self.builder, body, None) };
        self.enter_scope(body, scope, &[], &|this, scope, _| {
            this.emit_loops(loops, body, scope, &[], &|this, scope, _| {
                let coordinates = this.result_coordinates(statement, 0..pass.levels, scope);
                // The ranges of a bucketed result fill side by side, in more streams than the hardware follows.
                let levels = statement.result.ty.encoding.levels();
                if pass.kind.opcode() == Opcode::SparsePlace
                    && levels[0].part != Part::Whole
                    && levels[1].has_positions()
                    && !this.is_for_gpu
                {
                    this.builder.effect(SparsePrefetchPlaceOp::new(pass.builder, &coordinates[..1]));
                }
                this.add_entry(pass.kind.clone(), &[], pass.builder, body, &coordinates, scope)
            })
        });
    }
}
