//! Translates the statements of a kernel, and inlines the kernels that they call.
//!
//! A call is translated ahead of its statement, and leaves only temporaries. So the planner fuses across it, and no
//! later stage knows of calls.
//!
//! ```text
//! y = layer(a, 2 * x) + 1        let x' = 2 * x
//!                                let out = ...          (the statements of `layer`)
//!                                y = out + 1
//! ```

use std::borrow::Cow;

use sparsec_dialects::{Diagnostic, Span};

use super::arguments::bind_arguments;
use super::ast::{
    ExprKind, ExprSyntax, KernelSyntax, Lexeme, LineSyntax, ParamSyntax, StatementSyntax, check_no_repeats,
};
use super::implicit_sum::{self, BareName};
use super::scope::{KernelScope, TensorBinding, TensorRole};
use super::statement::translate_statement;
use super::translator::{call, ranking};
use super::{loops, scan};
use crate::tensor::{MAX_DEPTH, TensorVar};

/// The most tensors in the signature of one kernel, and also the most statements in it, with those of its callees.
const MAX_ITEMS: usize = 1024;
/// The longest chain of kernels that call one another.
const MAX_CALL_DEPTH: usize = 16;

/// Fails if `kernel` is too long, or declares a tensor twice.
pub fn check_names(kernel: &KernelSyntax) -> Result<(), Diagnostic> {
    if (kernel.params.len() + kernel.results.len())
        .max(kernel.body.iter().map(|line| line.statements().len().max(1)).sum())
        > MAX_ITEMS
    {
        let message = format!("the kernel has more than the limit of {MAX_ITEMS} tensors or statements");
        return Err(Diagnostic::limit(kernel.name.span, message));
    }
    check_no_repeats("tensor", kernel.params.iter().chain(&kernel.results).map(|param| param.name))
}

/// Adds the steps of `kernel` to `scope`, where its signature is declared. Returns the last value of each result.
pub fn translate_body<'s>(
    scope: &mut KernelScope<'s>,
    kernel: &KernelSyntax<'s>,
) -> Result<Vec<TensorVar>, Diagnostic> {
    translate_lines(scope, &kernel.body)?;
    let last_value = |ParamSyntax { name, .. }: &ParamSyntax| match &scope.tensors[name.text] {
        TensorBinding { role: TensorRole::Result, tensor, .. } => Ok(tensor.clone()),
        _ => Err(Diagnostic::new(name.span, format!("the result `{}` is never assigned", name.text))
            .help(format!("add a statement `{} = ...`", name.text))),
    };
    kernel.results.iter().map(last_value).collect()
}

fn translate_lines<'s>(scope: &mut KernelScope<'s>, lines: &[LineSyntax<'s>]) -> Result<(), Diagnostic> {
    lines.iter().try_for_each(|line| match line {
        LineSyntax::Statement(statement) if !statement.further_targets.is_empty() => {
            translate_for_each_target(scope, statement)
        }
        LineSyntax::Statement(statement) => {
            let statement = without_calls(scope, statement)?;
            translate_statement(scope, &statement)
        }
        LineSyntax::Scan(index, order, statement) => {
            let inlined = without_calls(scope, statement)?;
            scan::translate_scan(scope, (*index, *order), &inlined, &statement.value)
        }
        LineSyntax::Loop(keyword, head, body) => {
            let inline = &|scope: &mut KernelScope<'s>, expr: &ExprSyntax<'s>| inline_calls(scope, expr, &[]);
            loops::translate_loop(scope, head, body, inline, |scope| translate_lines(scope, body))?;
            check_length(scope, keyword.span)
        }
    })
}

/// The indices that are in scope throughout the right side of `statement`.
fn outer_indices<'s>(scope: &KernelScope, statement: &StatementSyntax<'s>) -> Vec<Lexeme<'s>> {
    let on_the_left = implicit_sum::subscript_indices(statement.subscripts.as_deref().unwrap_or_default(), scope);
    [on_the_left, implicit_sum::free_indices(&statement.value, scope)].concat()
}

fn without_calls<'s>(
    scope: &mut KernelScope<'s>,
    statement: &StatementSyntax<'s>,
) -> Result<StatementSyntax<'s>, Diagnostic> {
    let indices = outer_indices(scope, statement);
    Ok(StatementSyntax { value: inline_calls(scope, &statement.value, &indices)?, ..statement.clone() })
}

fn check_length(scope: &KernelScope, at: Span) -> Result<(), Diagnostic> {
    let message = || format!("with its calls, the kernel has more than the limit of {MAX_ITEMS} statements");
    if scope.step_count() > MAX_ITEMS { Err(Diagnostic::limit(at, message())) } else { Ok(()) }
}

/// Translates a statement with several names on its left, which take the results of one call.
fn translate_for_each_target<'s>(
    scope: &mut KernelScope<'s>,
    statement: &StatementSyntax<'s>,
) -> Result<(), Diagnostic> {
    let targets = [&[statement.target], &statement.further_targets[..]].concat();
    let is_named = |target: &Lexeme| target.text != "_" || statement.declaration.is_none();
    check_no_repeats("tensor", targets.iter().copied().filter(is_named))?;
    let call = &statement.value;
    let results = match (callee_of(scope, call), &call.kind) {
        (Some(callee), _) => inline(scope, callee, call, &outer_indices(scope, statement), targets.len())?,
        (None, ExprKind::Call(Lexeme { text: "top_k", .. }, _)) if targets.len() == 2 => {
            let call = without_calls(scope, statement)?.value.with_constants(&scope.constants)?;
            ranking::top_k(scope, &call)?.into()
        }
        _ => {
            let message =
                format!("the left side has {} names, but this is no call of a kernel in this file", targets.len());
            return Err(Diagnostic::new(call.span, message));
        }
    };
    for (&target, result) in targets.iter().zip(results).filter(|(target, _)| is_named(target)) {
        let value = stand_in_for(scope, call, result)?;
        translate_statement(scope, &StatementSyntax { target, value, ..statement.clone() })?;
    }
    Ok(())
}

/// Returns the kernel that `expr` calls, if it is such a call.
fn callee_of<'s>(scope: &KernelScope<'s>, expr: &ExprSyntax) -> Option<&'s KernelSyntax<'s>> {
    let ExprKind::Call(Lexeme { text: name, .. }, _) = expr.kind else { return None };
    // A kernel that is named after a function can still use that function.
    let is_built_in = call::is_reserved(name) || (call::can_be_hidden(name) && scope.kernels.last() == Some(&name));
    scope.file.kernels.iter().find(|kernel| kernel.name.text == name).filter(|_| !is_built_in)
}

/// Inlines each call of a kernel in `expr`, around which these `indices` are in scope. Returns the expression with the
/// results in their places.
fn inline_calls<'s>(
    scope: &mut KernelScope<'s>,
    expr: &ExprSyntax<'s>,
    indices: &[Lexeme<'s>],
) -> Result<ExprSyntax<'s>, Diagnostic> {
    let mut indices = Cow::from(indices);
    if let ExprKind::Reduction(_, bound, _) = &expr.kind {
        indices.to_mut().extend(bound.iter().filter_map(ExprSyntax::as_name));
    }
    scope.nesting += 1;
    let replaced = match callee_of(scope, expr) {
        Some(callee) => {
            let result = inline(scope, callee, expr, &indices, 1)?.remove(0);
            stand_in_for(scope, expr, result)
        }
        None => expr.map_operands(|operand| inline_calls(scope, operand, &indices)),
    };
    scope.nesting -= 1;
    replaced
}

/// Returns a name for the `result` of `call`. It is the call's own text, which reads well in an error and is no name
/// of the user's.
fn stand_in_for<'s>(
    scope: &mut KernelScope<'s>,
    call: &ExprSyntax<'s>,
    result: TensorVar,
) -> Result<ExprSyntax<'s>, Diagnostic> {
    let text = &scope.source[call.span.start..call.span.end];
    scope.declare(Lexeme { text, span: call.span }, result, TensorRole::Temporary);
    call.with_kind(ExprKind::Name(text))
}

/// Adds the steps of a `call` of `callee` to `scope`, and returns its results, of which the caller takes `wanted`.
fn inline<'s>(
    scope: &mut KernelScope<'s>,
    callee: &KernelSyntax<'s>,
    call: &ExprSyntax<'s>,
    indices: &[Lexeme<'s>],
    wanted: usize,
) -> Result<Vec<TensorVar>, Diagnostic> {
    if let Some(index) =
        indices.iter().find(|index| implicit_sum::uses(call, index.text, BareName::of(index.text, scope)))
    {
        return Err(Diagnostic::new(call.span, format!("a kernel's argument cannot use the index `{}`", index.text))
            .help("compute the whole array in a `let`, and pass that"));
    }
    check_can_call(scope, callee, call, wanted)?;
    check_names(callee)?;
    let call = call.map_operands(|argument| inline_calls(scope, argument, indices))?;
    let names = bind_arguments(scope, callee, &call)?;
    let results = scope
        .in_callee(names, |scope| translate_body(scope, callee))
        .map_err(|error| error.label(call.span, format!("in this call of `{}`", callee.name.text)))?;
    check_length(scope, call.span).map(|()| results)
}

fn check_can_call(
    scope: &KernelScope,
    callee: &KernelSyntax,
    call: &ExprSyntax,
    wanted: usize,
) -> Result<(), Diagnostic> {
    let (name, given) = (callee.name.text, callee.results.len());
    let refusal = |message: String| Diagnostic::new(call.span, message);
    if scope.kernels.contains(&name) {
        return Err(refusal(format!("`{name}` calls itself: {} calls {name}", scope.kernels.join(" calls "))));
    }
    if scope.kernels.len() > MAX_CALL_DEPTH {
        return Err(Diagnostic::limit(
            call.span,
            format!("calls are nested deeper than the limit of {MAX_CALL_DEPTH}"),
        ));
    }
    if scope.nesting > MAX_DEPTH {
        let message = format!("with its calls, the expression is nested deeper than the limit of {MAX_DEPTH}");
        return Err(Diagnostic::limit(call.span, message).help("split it with `let`"));
    }
    if let Some(param) = callee.params.iter().find(|param| param.is_inout()) {
        return Err(refusal(format!("`{name}` has an `inout` parameter, so another kernel cannot call it"))
            .label(param.name.span, "declared here")
            .help("return the new value as a result"));
    }
    let results = Vec::from_iter(callee.results.iter().map(|result| result.name.text)).join(", ");
    match given {
        0 => Err(refusal(format!("`{name}` has no result"))),
        _ if given == wanted => Ok(()),
        _ => Err(refusal(format!("`{name}` has {given} result{}, not {wanted}", if given == 1 { "" } else { "s" }))
            .help(format!("write `let {results} = {name}(...)`"))),
    }
}
