//! Separates an expression into where its sparse operands lie, and its value elsewhere.
//!
//! ```text
//! (x[i, j] - m[j]) * w[j]        pattern: stored(x[i, j])        value elsewhere: (0 - m[j]) * w[j]
//! ```

use crate::tensor::transforms::context::TransformContext;
use crate::tensor::{Expr, Fill, IndexVar, Indexed, Leaf, Operator};

pub struct Background {
    /// True where any of the sparse operands is present, and absent elsewhere.
    pub pattern: Expr,
    /// What the expression is where `pattern` is absent. It may be absent there too.
    pub value: Expr,
}

impl Background {
    /// The background of `expr` along `indices`. `None` if no operand is sparse along those, if `expr` itself is, or if
    /// the operands leave too few points to the background for it to be worth separating.
    pub fn of(expr: &Expr, indices: &[IndexVar], context: &TransformContext) -> Option<Background> {
        if is_sparse_along(expr, indices) {
            return None;
        }
        let mut patterns = Vec::new();
        let value = without_sparse_operands(expr, indices, &mut patterns).substitute(&[]);
        let pattern = patterns.into_iter().reduce(|left, right| Expr::apply(Operator::OR, [left, right]))?;
        let used = pattern.indices();
        let share = context.estimates.entries_of(&pattern, &used) / context.estimates.points_of(&used);
        context.is_small_share(share).then_some(Background { pattern, value })
    }
}

/// Whether each entry of `expr` needs an entry of a sparse tensor that one of `indices` subscripts. `x[i, j] - m[j]` is
/// not sparse along i even if both operands are sparse, since one entry of `m` fills a whole column.
pub fn is_sparse_along(expr: &Expr, indices: &[IndexVar]) -> bool {
    let is_present_without_them = expr.presence(&mut |leaf| match leaf {
        Leaf::Access(access) => access.is_dense() || !indices.iter().any(|index| access.uses(index)),
        Leaf::Test(_) => true,
    });
    !is_present_without_them
}

/// Whether `expr` is sparse along each of its indices.
pub fn is_sparse(expr: &Expr) -> bool {
    !expr.is_full() && expr.indices().into_iter().all(|index| is_sparse_along(expr, &[index]))
}

/// `expr` with each operand that is sparse along `indices` made absent, and that operand's pattern added to `patterns`.
fn without_sparse_operands(expr: &Expr, indices: &[IndexVar], patterns: &mut Vec<Expr>) -> Expr {
    match (expr.fill(), expr) {
        (Fill::Absent(fill), _) if is_sparse_along(expr, indices) => {
            let pattern = expr.pattern();
            patterns.extend((!patterns.contains(&pattern)).then_some(pattern));
            // Unlike a plain zero, an absent one times infinity is still absent.
            Expr::apply(Operator::Without(fill), [Expr::Literal(fill, expr.element())])
        }
        // The operands of a reduction have its indices too, which the pattern could not name.
        (_, Expr::Reduce(..)) => expr.clone(),
        _ => expr.map_children(|child| without_sparse_operands(child, indices, patterns)),
    }
}
