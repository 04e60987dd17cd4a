//! Emits the conversions that a chosen schedule needs, each as an ordinary statement that copies a tensor.
//!
//! ```text
//! y[m, n] += a[m, k] * b[k, n]         b_reordered[k, n] = b[k, n]         CSC to CSR
//!                                      y[m, n] += a[m, k] * b_reordered[k, n]
//! ```
//!
//! `schedule/operand_formats.rs` says which are needed. Later statements reuse a copy that was made whole.

use sparsec_dialects::Level;

use crate::planner::Planner;
use crate::planner::schedule::loops::without_threads;
use crate::tensor::{Expr, Statement, TensorVar};

impl Planner<'_> {
    /// Emits the conversions that `statement` needs, and returns its body with reads of the copies.
    pub fn insert_conversions(&mut self, statement: &Statement) -> Expr {
        let paddings = statement.body.accesses().into_iter().filter_map(|access| self.paddings.get(&access.tensor));
        self.finite.extend(paddings.map(|padding| padding.other_factor.clone()));
        self.with_converted_operands(statement, &mut |this, tensor, ty, local| {
            let key = (tensor.clone(), ty.clone());
            if let Some(known) = this.conversions.get(&key).filter(|_| local == 0) {
                return known.clone();
            }
            let purpose = match (ty.encoding.is_plain(), ty.encoding.is_dense()) {
                (_, true) if !tensor.ty.encoding.is_dense() => "padded",
                (true, _) => "reordered",
                (_, true) => "packed",
                _ if ty.encoding.levels().last().is_some_and(Level::is_full) => "reordered",
                _ => "tiled",
            };
            let copy = TensorVar::new(&format!("{}_{purpose}", tensor.name), ty);
            let mut conversion = this.schedule_copy(tensor, &copy, statement.location);
            // A piece is copied inside the loops of its reader, which has the threads already.
            if local > 0 {
                conversion.statement = Statement { local_levels: local, ..without_threads(&conversion.statement) };
            }
            let copy = this.emit(conversion.statement.clone(), conversion);
            this.estimates.set_copy(&copy, tensor);
            this.conversions.extend((local == 0).then(|| (key, copy.clone())));
            copy
        })
    }
}
