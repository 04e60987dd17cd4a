//! Makes long single-precision sums accumulate in double precision before upstream runs them. Upstream adds the terms
//! one after another, so in `f32` twenty million ones would sum to only 2^24.
//!
//! ```text
//! y[i] = sum[j](a[i, j])    =>    y[i] = f32(sum[j](f64(a[i, j])))
//! ```

use sparsec_dialects::{Reduction, Scalar};

use crate::tensor::{Expr, Program, Statement};

/// Returns `program` with each sum that is marked as long widened, or `None` if there is nothing to widen.
pub fn widen(program: &Program) -> Option<Program> {
    let mut is_changed = false;
    let widened = program.clone().map_statements(|statement| {
        let body = widen_sums(&statement.body);
        is_changed |= body != statement.body;
        Statement { body, ..statement }
    });
    is_changed.then_some(widened)
}

fn widen_sums(expr: &Expr) -> Expr {
    let wide = match expr.element() {
        Scalar::F32 => Some(Scalar::F64),
        Scalar::C64 => Some(Scalar::C128),
        _ => None,
    };
    match (expr, wide) {
        (Expr::Reduce(Reduction::Sum, loops, term), Some(wide)) if loops[0].index.sum_facts.is_long => {
            Expr::Reduce(Reduction::Sum, loops.clone(), widen_sums(term).cast(wide).into()).cast(expr.element())
        }
        _ => expr.map_children(widen_sums),
    }
}
