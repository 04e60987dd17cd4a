//! Long sums in single precision, for upstream. It adds terms one after another, so twenty million ones would sum to 2^24.
//!
//! ```text
//! y[i] = sum[j](a[i, j])        y[i] = f32(sum[j](f64(a[i, j])))
//! ```

use sparsec_dialects::{Reduction, Scalar};

use crate::tensor::{Expr, Program, Statement};

/// `program`, with the sums that are marked as long in double precision. `None` if it has none.
pub fn widen(program: &Program) -> Option<Program> {
    let mut is_changed = false;
    let widened = program.clone().map_statements(|statement| {
        let body = widened(&statement.body);
        is_changed |= body != statement.body;
        Statement { body, ..statement }
    });
    is_changed.then_some(widened)
}

fn widened(expr: &Expr) -> Expr {
    let wide = match expr.element() {
        Scalar::F32 => Some(Scalar::F64),
        Scalar::C64 => Some(Scalar::C128),
        _ => None,
    };
    match (expr, wide) {
        (Expr::Reduce(Reduction::Sum, loops, term), Some(wide)) if loops[0].index.sum_facts.is_long => {
            Expr::Reduce(Reduction::Sum, loops.clone(), widened(term).cast(wide).into()).cast(expr.element())
        }
        _ => expr.map_children(widened),
    }
}
