//! Where the sum over an index goes when the kernel does not say.
//!
//! It goes as deep as it can: into each term of `+` or `-` that uses the index, and into a factor or a numerator if
//! nothing else there uses it. So `a[i, j] * x[j] + b[i]` adds `b` once.

use sparsec_dialects::Diagnostic;

use super::ast::{Expr, ExprKind, Name};

/// The names that stand alone as subscripts in `expr`, outside any reduction that binds them.
pub fn free_subscripts<'s>(expr: &Expr<'s>) -> Vec<Name<'s>> {
    let mut names: Vec<Name> = Vec::new();
    for child in expr.children() {
        let own = child.as_name().filter(|_| matches!(expr.kind, ExprKind::Subscripted(..)));
        for name in own.into_iter().chain(free_subscripts(child)) {
            if !binds(expr, name.text) && names.iter().all(|seen| seen.text != name.text) {
                names.push(name);
            }
        }
    }
    names
}

pub fn binds(expr: &Expr, name: &str) -> bool {
    let is_named = |index: &Expr| index.as_name().is_some_and(|own| own.text == name);
    matches!(&expr.kind, ExprKind::Reduction(_, indices, _) if indices.iter().any(is_named))
}

/// Whether `expr` depends on the index `name`. A bare name is the index only if it `is_value`, and not a tensor.
pub fn uses(expr: &Expr, name: &str, is_value: bool) -> bool {
    match &expr.kind {
        ExprKind::Name(own) => is_value && *own == name,
        ExprKind::Subscripted(_, subscripts) => subscripts.iter().any(|subscript| uses(subscript, name, true)),
        _ => !binds(expr, name) && expr.children().iter().any(|child| uses(child, name, is_value)),
    }
}

/// Whether the sum over `name`, which `expr` uses, goes around `expr`. If not, it goes into each operand that uses it.
pub fn stops_at(expr: &Expr, name: &str, is_value: bool) -> Result<bool, Diagnostic> {
    let blocked = |span, place: &str| {
        Diagnostic::new(span, format!("`{name}` is summed, but only {place} uses it"))
            .help(format!("say where the sum goes with `sum[{name}](...)`, or add `{name}` on the left"))
    };
    match &expr.kind {
        ExprKind::Binary(operator, left, right) => {
            match (operator.text, uses(left, name, is_value), uses(right, name, is_value)) {
                ("*" | "/" | "@", true, true) => Ok(true),
                ("/", false, true) => Err(blocked(right.span, "a divisor")),
                _ => Ok(false),
            }
        }
        ExprKind::Call(function, _) if function.text != "sum" => Err(blocked(expr.span, "the argument of a function")),
        ExprKind::Name(_) | ExprKind::Subscripted(..) => Ok(true),
        _ => Ok(false),
    }
}
