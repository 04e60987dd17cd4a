//! Places the implicit sums. An index that is neither on the left nor bound by a reduction is summed, and the text does
//! not say where.
//!
//! The sum goes as deep as it can: into each term of `+` or `-` that uses the index, and into a factor or a numerator
//! if nothing else there uses it. So `b` is added once here, and not once for each `j`:
//!
//! ```text
//! y[i] = a[i, j] * x[j] + b[i]        y[i] = sum[j](a[i, j] * x[j]) + b[i]
//! ```

use rustc_hash::FxHashSet;
use sparsec_dialects::{Diagnostic, NumberKind};

use super::ast::{ExprKind, ExprSyntax, Lexeme, has_a_range};
use super::scope::KernelScope;

/// What a name stands for outside a subscript, where a tensor hides an index of the same name.
#[derive(Clone, Copy, PartialEq)]
pub enum BareName {
    Index,
    Tensor,
}

impl BareName {
    pub fn of(name: &str, scope: &KernelScope) -> BareName {
        if scope.element_of(name).is_some() { BareName::Tensor } else { BareName::Index }
    }
}

/// Returns the distinct indices in the subscripts of `expr`, except those that a reduction in it binds.
pub fn free_indices<'s>(expr: &ExprSyntax<'s>, scope: &KernelScope) -> Vec<Lexeme<'s>> {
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

/// Returns the distinct indices in `subscripts`. A name that is a whole subscript is always an index. In an affine form
/// such as `N - i`, the name of a dimension stands for its size.
pub fn subscript_indices<'s>(subscripts: &[ExprSyntax<'s>], scope: &KernelScope) -> Vec<Lexeme<'s>> {
    fn in_form<'s>(form: &ExprSyntax<'s>, scope: &KernelScope) -> Vec<Lexeme<'s>> {
        match form.kind {
            ExprKind::Name(name) if !scope.has_dimension(name) => form.as_name().into_iter().collect(),
            ExprKind::Subscripted(..) => free_indices(form, scope),
            // A call is no subscript, and the error must say so, not take its arguments for indices.
            ExprKind::Call(..) => Vec::new(),
            _ => form.children().into_iter().flat_map(|child| in_form(child, scope)).collect(),
        }
    }
    distinct(
        subscripts
            .iter()
            .filter(|_| !has_a_range(subscripts))
            .flat_map(|subscript| subscript.as_name().map_or_else(|| in_form(subscript, scope), |name| vec![name])),
    )
}

pub fn distinct<'s>(names: impl Iterator<Item = Lexeme<'s>>) -> Vec<Lexeme<'s>> {
    let mut seen = FxHashSet::default();
    names.filter(|name| seen.insert(name.text)).collect()
}

/// Whether `test` holds for any subscript in `expr`.
fn any_subscript(expr: &ExprSyntax, test: &mut impl FnMut(&ExprSyntax) -> bool) -> bool {
    let is_subscripted = matches!(expr.kind, ExprKind::Subscripted(..));
    expr.children().into_iter().any(|child| (is_subscripted && test(child)) || any_subscript(child, test))
}

/// Fails if one of the `summed` indices has the name of an integer scalar and appears in only one subscript. A user who
/// writes `t[n]` then means the element at `n`, and not the sum of `t`.
pub fn check_none_is_a_scalar(summed: &[Lexeme], value: &ExprSyntax, scope: &KernelScope) -> Result<(), Diagnostic> {
    let is_suspect = |name: &&Lexeme| {
        let is_scalar = scope
            .tensors
            .get(name.text)
            .is_some_and(|binding| binding.rank == 0 && binding.tensor.ty.element.kind() == NumberKind::Integer);
        let mut count = 0;
        is_scalar
            && !any_subscript(value, &mut |subscript| {
                count += usize::from(uses(subscript, name.text, BareName::Index));
                count > 1
            })
    };
    summed.iter().find(is_suspect).map_or(Ok(()), |Lexeme { text, span }| {
        Err(Diagnostic::new(
            *span,
            format!("`{text}` here would be a new index, to be summed over, and not the scalar `{text}`"),
        )
        .help(format!("write `{text}[]` for the scalar, or `sum[{text}](...)` for the sum")))
    })
}

/// Whether `expr` is a reduction over the index `name`.
pub fn binds(expr: &ExprSyntax, name: &str) -> bool {
    let is_named = |index: &ExprSyntax| index.as_name().is_some_and(|index| index.text == name);
    matches!(&expr.kind, ExprKind::Reduction(_, indices, _) if indices.iter().any(is_named))
}

/// Whether `expr` depends on the index `name`. `bare_name` says what `name` means outside subscripts.
pub fn uses(expr: &ExprSyntax, name: &str, bare_name: BareName) -> bool {
    match &expr.kind {
        ExprKind::Name(text) => bare_name == BareName::Index && *text == name,
        ExprKind::Subscripted(_, subscripts) => {
            subscripts.iter().any(|subscript| uses(subscript, name, BareName::Index))
        }
        _ => !binds(expr, name) && expr.children().iter().any(|child| uses(child, name, bare_name)),
    }
}

/// Whether the sum over the index `name`, which `expr` uses, goes around `expr`. If not, it goes into each operand that
/// uses the index. Fails if the sum would have to enter a divisor, a condition or a function.
pub fn stops_at(expr: &ExprSyntax, name: &str, bare_name: BareName) -> Result<bool, Diagnostic> {
    let blocked = |span, place: &str| {
        Diagnostic::new(span, format!("`{name}` is summed, but only {place} uses it"))
            .help(format!("say where the sum goes with `sum[{name}](...)`, or add `{name}` on the left"))
    };
    match &expr.kind {
        ExprKind::Binary(operator, left, right) => {
            match (operator.text, uses(left, name, bare_name), uses(right, name, bare_name)) {
                ("*" | "/" | "@", true, true) => Ok(true),
                ("/", false, true) => Err(blocked(right.span, "a divisor")),
                ("+" | "-" | "*" | "/" | "@", ..) => Ok(false),
                ("&&" | "||", ..) => Err(blocked(expr.span, "a condition")),
                _ => Err(blocked(expr.span, "a comparison")),
            }
        }
        ExprKind::Unary(Lexeme { text: "!", .. }, _) => Err(blocked(expr.span, "a condition")),
        ExprKind::Call(Lexeme { text: "count", .. }, _) => {
            Err(blocked(expr.span, "the argument of a function").help(format!("write `count[{name}](...)`")))
        }
        ExprKind::Call(function, _) | ExprKind::Reduction(function, ..) if function.text != "sum" => {
            Err(blocked(expr.span, "the argument of a function"))
        }
        ExprKind::Name(_) | ExprKind::Subscripted(..) => Ok(true),
        _ => Ok(false),
    }
}
