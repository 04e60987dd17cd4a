//! Removes what ranges over a dimension of size 0, so that no plan has to agree with another about an empty range.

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

/// An empty reduction is its identity, on the pattern of what does not depend on its indices. So `s * (a @ b)` has the
/// pattern of `s` whatever the inner size.
fn simplify(expr: &Expr) -> Expr {
    let Expr::Reduce(reduction, loops, body) = expr else { return expr.map_children(simplify) };
    if !is_empty(&Loop::indices(loops)) {
        return expr.map_children(simplify);
    }
    let identity = Expr::Literal(reduction.identity(body.element()), body.element());
    if expr.is_full() {
        identity.made_full()
    } else {
        Expr::apply(Operator::WHERE, [expr.pattern(), identity.clone(), identity])
    }
}
