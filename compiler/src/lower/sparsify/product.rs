//! Emits a product of matrices as one `sparse.product`, for a GPU's tensor cores. The rest of the statement becomes the
//! product's epilogue.
//!
//! ```text
//! y[h, i, j] = max(sum[k](a[h, i, k] * b[k, j]), 0)      for h {
//!                                                            sparse.product a[h], b (i, j, sum) {
//!                                                                y[h, i, j] = max(sum, 0)
//!                                                            }
//!                                                        }
//! ```

use smallvec::smallvec;
use sparsec_dialects::{LeftFactor, LoopRole, Number, Scalar, SparseProductOp, Type};

use super::Sparsifier;
use super::scope::{FlaggedValue, LoopScope};
use crate::tensor::{Access, Expr, IndexVar, Loop, MatrixProduct, Statement};

/// Whether the dense `access` stores `index` last.
fn is_contiguous_along(access: &Access, index: &IndexVar) -> bool {
    access.levels().next_back().is_some_and(|(_, subscript)| subscript.is(index))
}

impl Sparsifier {
    /// Emits `statement`, whose result is already allocated, if its schedule asks for tensor cores and they can compute
    /// it. Returns whether it has done so.
    pub fn try_tensor_cores(&mut self, statement: &Statement) -> bool {
        let Some(product) = MatrixProduct::of(statement).filter(|_| self.runs_on_the_gpu(statement)) else {
            return false;
        };
        let Some(tile) = product.scheduled_tile() else { return false };
        let (target, batch, everywhere) =
            (statement.target(), product.batch(statement), Expr::Literal(Number::ONE, Scalar::Bool));
        let is_for_the_batch = |item: &&Loop| {
            batch.contains(&item.index) && matches!(item.role, LoopRole::Spread { .. } | LoopRole::SERIAL)
        };
        let mut loops = Vec::from_iter(statement.loops.iter().filter(is_for_the_batch).cloned());
        if Loop::indices(&loops).len() < batch.len() {
            loops = Loop::serial(&batch);
        }
        let gpu_threads = statement.loops.iter().find_map(|item| match item.role {
            LoopRole::Spread { threads } if item.index == *product.rows => Some(threads.into()),
            _ => None,
        });

        let writer = self.begin_writing(statement, 0, false);
        let scope = LoopScope::new(&mut self.builder, vec![product.left, product.right]);
        self.emit_loops(&loops, &everywhere, &scope, &[], &|this, batch_scope, _| {
            let [rows, depth, columns] =
                [product.rows, product.depth, product.columns].map(|index| this.size(&index.size));
            this.builder.open();
            let types = [Type::INDEX, Type::INDEX, product.sum.element().into(), Type::BOOL];
            let [row, column, value, present] = types.map(|ty| this.builder.param(ty));
            let total = FlaggedValue { value, present: Some(present), fill: product.sum.fill() };
            let scope = LoopScope {
                coordinates: batch_scope.coordinates.clone(),
                write_only: Some(&target),
                known_total: Some((product.sum, total)),
                ..LoopScope::for_body(&mut this.builder, &product.surroundings, Some(&target))
            };
            this.enter_point(
                [(product.rows, row), (product.columns, column)],
                &everywhere,
                scope,
                &[],
                &|this, scope, _| {
                    this.write_element(&writer, &statement.body, &target, scope);
                    smallvec![]
                },
            );
            let epilogue = this.builder.close(&[]);
            this.builder.effect(SparseProductOp {
                left: this.tensors[&product.left.tensor],
                right: this.tensors[&product.right.tensor],
                left_matrix: batch_scope.cursors[0].position,
                right_matrix: batch_scope.cursors[1].position,
                rows,
                depth,
                columns,
                tile,
                gpu_threads: gpu_threads.unwrap_or(1),
                is_left_transposed: product.left_factor == LeftFactor::Dense
                    && !is_contiguous_along(product.left, product.depth),
                is_right_transposed: is_contiguous_along(product.right, product.depth),
                is_result_transposed: is_contiguous_along(&target, product.rows),
                epilogue,
            });
            smallvec![]
        });
        self.finish_writing(writer);
        true
    }
}
