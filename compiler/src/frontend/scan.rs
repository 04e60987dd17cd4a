//! Translates `scan`, which makes an assignment a recurrence: it is done for one value of an index after another, and
//! its right side sees what has been assigned so far.
//!
//! ```text
//! scan i: c[i] = c[i - 1] + x[i]
//! ```

use sparsec_dialects::Diagnostic;

use super::ast::{ExprKind, ExprSyntax, Lexeme, StatementSyntax};
use super::scope::KernelScope;
use super::statement::{start_at_zero, translate_statement};
use crate::tensor::sections::Node;
use crate::tensor::{Access, Indexed, Recurrence, Statement, Step};

/// Adds `statement` to `scope` as a recurrence over `index`. `written` is its right side with its calls of kernels.
pub fn translate_scan<'s>(
    scope: &mut KernelScope<'s>,
    (index, order): (Lexeme<'s>, Option<Lexeme<'s>>),
    statement: &StatementSyntax<'s>,
    written: &ExprSyntax<'s>,
) -> Result<(), Diagnostic> {
    let name = statement.target;
    if let Some(order) = order.filter(|order| order.text != "reversed") {
        return Err(
            Diagnostic::new(order.span, format!("unknown order `{}`", order.text)).help("write `reversed`, or nothing")
        );
    }
    let axis = scanned_axis(index, statement)?;
    start_at_zero(scope, name);
    scope.end_section();
    let (state, first_node) = (scope.tensors.get(name.text).map(|binding| binding.tensor.clone()), scope.nodes.len());
    translate_statement(scope, statement)?;
    let (Some(state), Some(Step::Compute(assignment))) = (state, scope.steps.pop()) else {
        unreachable!("it was an assignment")
    };
    if !state.ty.encoding.is_dense() || !state.ty.encoding.is_plain() {
        return Err(Diagnostic::new(
            name.span,
            format!("`scan` assigns to a dense tensor, but `{}` is `{}`", name.text, state.ty),
        ));
    }
    // Anything that became a step of its own would be computed once, from the values before the scan.
    scope.end_section();
    let reads_state = |node: &Node| match node {
        Node::Steps(steps) => steps.iter().flat_map(Step::inputs).any(|(input, _)| *input == state),
        _ => mentions(written, name.text),
    };
    let mut is_read_plainly =
        !scope.nodes[first_node..].iter().any(reads_state) && !is_passed(written, &statement.value, name.text);
    assignment.body.walk_accesses(&mut |access, depth| {
        is_read_plainly &= access.tensor != state || depth == 0 && is_in_line(access, &assignment, axis)
    });
    if !is_read_plainly {
        return Err(Diagnostic::new(
            written.span,
            format!("`scan` cannot follow this use of `{}` as it changes", name.text),
        )
        .help(format!(
            "read its elements, with the subscripts of the left side but for `{}`, and use none as an index; \
             `let` names its values from before the scan",
            index.text
        )));
    }
    let recurrence = Some(Recurrence { state, axis, is_reversed: order.is_some() });
    scope.add_node(Node::Steps(vec![Step::Compute(Statement {
        recurrence,
        body: assignment.body.into_full(),
        ..assignment
    })]));
    Ok(())
}

/// The position of `index` among the subscripts on the left, which must be distinct indices.
fn scanned_axis(index: Lexeme, statement: &StatementSyntax) -> Result<usize, Diagnostic> {
    let subscripts = statement.subscripts.as_deref().filter(|_| statement.declaration.is_none()).unwrap_or_default();
    let names = Vec::from_iter(subscripts.iter().filter_map(ExprSyntax::as_name));
    let are_plain = super::implicit_sum::distinct(names.iter().copied()).len() == subscripts.len();
    names.iter().position(|name| name.text == index.text).filter(|_| are_plain).ok_or_else(|| {
        let (name, index) = (statement.target.text, index.text);
        Diagnostic::new(
            statement.target.span,
            format!("`scan` needs an assignment with distinct indices, among them `{index}`"),
        )
        .help(format!("declare `{name}` first, as a result or a `var`, and write `{name}[{index}] = ...`"))
    })
}

/// Whether `access` stays on the line along `axis` that is being assigned, and moves along it inside the scan's loop.
fn is_in_line(access: &Access, assignment: &Statement, axis: usize) -> bool {
    let mut pairs = access.subscripts.iter().zip(&assignment.indices).enumerate();
    pairs.all(|(position, (subscript, index))| match position == axis {
        true => subscript.uses(index) || !subscript.is_bound(&assignment.indices),
        false => subscript.is(index),
    })
}

fn mentions(expr: &ExprSyntax, name: &str) -> bool {
    matches!(expr.kind, ExprKind::Name(text) | ExprKind::Subscripted(Lexeme { text, .. }, _) if text == name)
        || expr.children().into_iter().any(|child| mentions(child, name))
}

/// Whether a call of a kernel in `written` mentions `name`. In `inlined`, each such call has become a name.
fn is_passed(written: &ExprSyntax, inlined: &ExprSyntax, name: &str) -> bool {
    match (&written.kind, &inlined.kind) {
        (ExprKind::Call(..), ExprKind::Name(_)) => mentions(written, name),
        _ => written
            .children()
            .into_iter()
            .zip(inlined.children())
            .any(|(written, inlined)| is_passed(written, inlined, name)),
    }
}
