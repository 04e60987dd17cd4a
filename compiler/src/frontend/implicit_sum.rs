//! Where the sum over an index goes when the kernel does not say.
//!
//! It goes as deep as it can: into each term of `+` or `-` that uses the index, and into a factor or a numerator if
//! nothing else there uses it. So `a[i, j] * x[j] + b[i]` adds `b` once.

use rustc_hash::FxHashSet;
use sparsec_dialects::{Diagnostic, NumberKind};

use super::ast::{Expr, ExprKind, Name};
use super::scope::Scope;

/// The indices in the subscripts of `expr`, outside any reduction that binds them.
pub fn free_indices<'s>(expr: &Expr<'s>, scope: &Scope) -> Vec<Name<'s>> {
    match &expr.kind {
        ExprKind::Subscripted(_, subscripts) => subscript_indices(subscripts, scope),
        _ => distinct(
            expr.children()
                .into_iter()
                .flat_map(|child| free_indices(child, scope))
                .filter(|name| !binds(expr, name.text)),
        ),
    }
}

/// The indices in `subscripts`. Inside an affine form, the name of a dimension is its size.
pub fn subscript_indices<'s>(subscripts: &[Expr<'s>], scope: &Scope) -> Vec<Name<'s>> {
    fn in_form<'s>(form: &Expr<'s>, scope: &Scope) -> Vec<Name<'s>> {
        match form.kind {
            ExprKind::Name(name) if !scope.has_dimension(name) => form.as_name().into_iter().collect(),
            ExprKind::Subscripted(..) => free_indices(form, scope),
            _ => form.children().into_iter().flat_map(|child| in_form(child, scope)).collect(),
        }
    }
    distinct(
        subscripts
            .iter()
            .flat_map(|subscript| subscript.as_name().map_or_else(|| in_form(subscript, scope), |name| vec![name])),
    )
}

fn distinct<'s>(names: impl Iterator<Item = Name<'s>>) -> Vec<Name<'s>> {
    let mut seen = FxHashSet::default();
    names.filter(|name| seen.insert(name.text)).collect()
}

/// Whether `test` holds for any subscript in `expr`.
fn any_subscript(expr: &Expr, test: &mut impl FnMut(&Expr) -> bool) -> bool {
    let is_subscripted = matches!(expr.kind, ExprKind::Subscripted(..));
    expr.children().into_iter().any(|child| (is_subscripted && test(child)) || any_subscript(child, test))
}

/// Refuses `t[n]` where `n` is an integer scalar and is used nowhere else: to sum `t` is never what that means.
pub fn check_none_is_a_scalar(summed: &[Name], value: &Expr, scope: &Scope) -> Result<(), Diagnostic> {
    let is_suspect = |name: &&Name| {
        let is_scalar = scope
            .tensors
            .get(name.text)
            .is_some_and(|own| own.rank == 0 && own.tensor.ty.element.kind() == NumberKind::Integer);
        let mut count = 0;
        is_scalar
            && !any_subscript(value, &mut |subscript| {
                count += usize::from(uses(subscript, name.text, true));
                count > 1
            })
    };
    summed.iter().find(is_suspect).map_or(Ok(()), |Name { text, span }| {
        Err(Diagnostic::new(
            *span,
            format!("`{text}` here would be a new index, to be summed over, and not the scalar `{text}`"),
        )
        .help(format!("write `{text}[]` for the scalar, or `sum[{text}](...)` for the sum")))
    })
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
                ("+" | "-" | "*" | "/" | "@", ..) => Ok(false),
                ("&&" | "||", ..) => Err(blocked(expr.span, "a condition")),
                _ => Err(blocked(expr.span, "a comparison")),
            }
        }
        ExprKind::Unary(Name { text: "!", .. }, _) => Err(blocked(expr.span, "a condition")),
        ExprKind::Call(function, _) | ExprKind::Reduction(function, ..) if function.text != "sum" => {
            Err(blocked(expr.span, "the argument of a function"))
        }
        ExprKind::Name(_) | ExprKind::Subscripted(..) => Ok(true),
        _ => Ok(false),
    }
}
