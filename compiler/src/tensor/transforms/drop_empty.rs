//! The pass `drop-empty`: replaces each computation over a dimension of size 0 with a constant.
//!
//! ```text
//! top[i] = max[j](a[i, j])     with a: f32[M, 0]       top[i] = -inf
//! ```
//!
//! Different plans could give an empty reduction different patterns. Settling the case here, before planning, means
//! that they never have to agree on it.

use sparsec_dialects::{Diagnostic, Dim, Function};

use crate::tensor::{Expr, IndexVar, Loop, Operator, Program};

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let simplified = Program::read(function)?.map_statements(|statement| {
        let (whole, ty) = (statement.whole_body(), &statement.result.ty);
        let body = if is_empty(&statement.indices) { Expr::Literal(ty.fill(), ty.element) } else { simplify(&whole) };
        if body == whole { statement } else { statement.with_body(body) }
    });
    Ok(simplified.write())
}

fn is_empty(indices: &[IndexVar]) -> bool {
    indices.iter().any(|index| index.size == Dim::Fixed(0))
}

/// Replaces each empty reduction with its identity. The identity keeps the pattern of the factors that do not depend on
/// the reduced indices, so `s * (a @ b)` has the pattern of `s` even if the inner size is 0.
fn simplify(expr: &Expr) -> Expr {
    let Expr::Reduce(reduction, loops, body) = expr else { return expr.map_children(simplify) };
    if !is_empty(&Loop::indices(loops)) {
        return expr.map_children(simplify);
    }
    let identity = Expr::Literal(reduction.identity(body.element()), body.element());
    if expr.is_full() {
        identity.into_full()
    } else {
        Expr::apply(Operator::WHERE, [expr.pattern(), identity.clone(), identity])
    }
}
