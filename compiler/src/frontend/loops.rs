//! Translates `while` and `for`. Each tensor that the body assigns is *carried*: its name stands for a new tensor,
//! which has the earlier value in the first iteration, and after that the value that the previous iteration left.
//!
//! A condition is computed ahead of the loop and again at the end of the body, where it shares the body's passes over
//! memory:
//!
//! ```text
//! while sum(x) > 1 {        go = sum(x) > 1
//!     x = a @ x             while go { x = a @ x; go = sum(x) > 1 }
//! }
//! ```

use std::mem::{replace, take};

use sparsec_dialects::{Diagnostic, NumberKind, Scalar, TensorType};
use sparsec_runtime::exec::flow::Carried;

use super::array::shape_text;
use super::ast::{ExprSyntax, Lexeme, LineSyntax, LoopHead, StatementSyntax};
use super::implicit_sum;
use super::scope::{KernelScope, TensorRole};
use super::statement::{check_is_new, start_at_zero};
use super::translator::StatementTranslator;
use super::typing::{self, Precision};
use crate::tensor::TensorVar;
use crate::tensor::sections::{LoopNode, LoopTest, Node};

/// Replaces the calls of kernels in an expression by their results.
type InlineCalls<'a, 's> = &'a dyn Fn(&mut KernelScope<'s>, &ExprSyntax<'s>) -> Result<ExprSyntax<'s>, Diagnostic>;

/// Adds a loop to `scope`. `translate_body` adds the steps of its `body`.
pub fn translate_loop<'s>(
    scope: &mut KernelScope<'s>,
    head: &LoopHead<'s>,
    body: &[LineSyntax<'s>],
    inline_calls: InlineCalls<'_, 's>,
    translate_body: impl FnOnce(&mut KernelScope<'s>) -> Result<(), Diagnostic>,
) -> Result<(), Diagnostic> {
    let assigned = carried_names(scope, body);
    let scalar = |scope: &mut KernelScope<'s>, name, expr, element| {
        let expr = inline_calls(scope, expr)?.with_constants(&scope.constants)?;
        store_scalar(scope, name, &expr, element)
    };
    let new_scalar = |name, element| TensorVar::new(name, TensorType::dense(element, Vec::new()));
    assigned.iter().for_each(|&name| start_at_zero(scope, name));
    let (test, first_condition) = match head {
        LoopHead::While(condition) => (
            LoopTest::While(new_scalar("condition", Scalar::Bool)),
            Some(scalar(scope, "condition", condition, Scalar::Bool)?),
        ),
        LoopHead::For(counter, bounds) => {
            let bounds =
                [scalar(scope, "first", &bounds[0], Scalar::I64)?, scalar(scope, "end", &bounds[1], Scalar::I64)?];
            (LoopTest::Counted { bounds, counter: new_scalar(counter.text, Scalar::I64) }, None)
        }
    };
    scope.end_section();
    let earlier_nodes = take(&mut scope.nodes);
    let enter = |name: &Lexeme<'s>| {
        let binding = scope.tensors.get_mut(name.text).expect("a carried name is bound");
        let current = TensorVar::new(name.text, binding.tensor.ty.clone());
        scope.declared.insert(current.clone());
        (replace(&mut binding.tensor, current.clone()), current)
    };
    let entered = Vec::from_iter(assigned.iter().map(enter));
    // What the body defines ends with it.
    let names = (scope.tensors.clone(), scope.constants.clone(), scope.unwidened.clone(), scope.selections.clone());
    if let (LoopHead::For(name, _), LoopTest::Counted { counter, .. }) = (head, &test)
        && name.text != "_"
    {
        check_is_new(scope, *name)?;
        scope.declare(*name, counter.clone(), TensorRole::Counter);
    }
    let was_in_a_loop = replace(&mut scope.is_in_a_loop, true);
    translate_body(scope)?;
    scope.is_in_a_loop = was_in_a_loop;
    let leave = |(name, (initial, current)): (&Lexeme, _)| Carried {
        initial,
        current,
        next: scope.tensors[name.text].tensor.clone(),
    };
    let mut carried = Vec::from_iter(assigned.iter().zip(entered).map(leave));
    if let (LoopHead::While(condition), LoopTest::While(current), Some(initial)) = (head, &test, first_condition) {
        scope.tensors.retain(|name, _| names.0.contains_key(name));
        scope.constants = names.1.clone();
        carried.push(Carried {
            initial,
            current: current.clone(),
            next: scalar(scope, "condition", condition, Scalar::Bool)?,
        });
    }
    (scope.tensors, scope.constants, scope.unwidened, scope.selections) = names;
    scope.end_section();
    let body = replace(&mut scope.nodes, earlier_nodes);
    scope.add_node(Node::Loop(LoopNode { test, carried, body }));
    Ok(())
}

/// The results and variables from outside `body` that it assigns.
fn carried_names<'s>(scope: &KernelScope, body: &[LineSyntax<'s>]) -> Vec<Lexeme<'s>> {
    let targets = |statement: &StatementSyntax<'s>| [&[statement.target], &statement.further_targets[..]].concat();
    let assignments = body.iter().flat_map(LineSyntax::statements).filter(|statement| statement.declaration.is_none());
    let is_assignable = |name: &Lexeme| {
        scope.tensors.get(name.text).is_some_and(|it| it.role.can_be_updated() || it.role == TensorRole::UnsetResult)
    };
    implicit_sum::distinct(assignments.flat_map(targets).filter(is_assignable))
}

/// Adds a step that computes a loop's condition, as a `bool`, or one of its bounds, as an `i64`.
fn store_scalar<'s>(
    scope: &mut KernelScope<'s>,
    name: &str,
    expr: &ExprSyntax<'s>,
    element: Scalar,
) -> Result<TensorVar, Diagnostic> {
    let (kind, what) =
        (typing::kind(expr, scope), if element == Scalar::Bool { "a loop's condition" } else { "a loop's bound" });
    if let Some(index) = implicit_sum::free_indices(expr, scope).first() {
        return Err(Diagnostic::new(index.span, format!("{what} cannot depend on the index `{}`", index.text))
            .help(format!("reduce over it, as in `any[{}](...)`", index.text)));
    }
    if element == Scalar::I64 && kind > NumberKind::Integer {
        return Err(Diagnostic::new(expr.span, format!("{what} must be an integer")).help("cast it with `i64(...)`"));
    }
    let precision = Precision::of_temporary(expr, scope).with(element);
    let array = StatementTranslator::new(scope, expr, precision, kind).translate(expr, &[])?;
    if !array.axes.is_empty() {
        let error = Diagnostic::new(
            expr.span,
            format!("{what} must be a scalar, but this has shape {}", shape_text(&array.axes)),
        );
        return Err(if element == Scalar::Bool {
            error.help("reduce it with `any(...)` or `all(...)`")
        } else {
            error
        });
    }
    Ok(scope.store(name, Vec::new(), array.element.cast(element), expr.span))
}
