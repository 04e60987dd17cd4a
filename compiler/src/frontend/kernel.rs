//! Translates one kernel to a [`Program`]: declares its parameters and results, translates its statements in order, and
//! collects the final value of each result.
//!
//! A program never changes a tensor, so an `inout` parameter becomes a parameter and an extra result.

use sparsec_dialects::{Diagnostic, FunctionAttributes};

use super::ast::{FileSyntax, KernelSyntax, Lexeme, ParamSyntax, check_no_repeats};
use super::scope::{KernelScope, TensorBinding, TensorRole};
use super::signature::{self, SignatureSide};
use super::statement::translate_statement;
use crate::tensor::{Program, Statement, Step, TensorVar};

/// The most tensors in the signature of one kernel, and also the most statements in it.
const MAX_ITEMS: usize = 1024;

pub fn translate<'s>(file: &FileSyntax<'s>, kernel: &KernelSyntax<'s>, source: &'s str) -> Result<Program, Diagnostic> {
    if (kernel.params.len() + kernel.results.len()).max(kernel.statements.len()) > MAX_ITEMS {
        let message = format!("the kernel has more than the limit of {MAX_ITEMS} tensors or statements");
        return Err(Diagnostic::limit(kernel.name.span, message));
    }
    check_no_repeats("format", file.formats.iter().map(|(name, _)| *name))?;
    check_no_repeats("tensor", kernel.params.iter().chain(&kernel.results).map(|param| param.name))?;
    let mut scope = KernelScope::new(source);
    let params: Vec<TensorVar> = kernel
        .params
        .iter()
        .map(|param| declare(&mut scope, param, SignatureSide::Param, file))
        .collect::<Result<_, _>>()?;
    kernel.results.iter().try_for_each(|result| declare(&mut scope, result, SignatureSide::Result, file).map(drop))?;
    kernel.statements.iter().try_for_each(|statement| translate_statement(&mut scope, statement))?;

    let final_value = |result: &ParamSyntax| match &scope.tensors[result.name.text] {
        TensorBinding { role: TensorRole::Result, tensor, .. } => Ok(tensor.clone()),
        _ => Err(Diagnostic::new(result.name.span, format!("the result `{}` is never assigned", result.name.text))
            .help(format!("add a statement `{} = ...`", result.name.text))),
    };
    let mut results: Vec<TensorVar> = kernel.results.iter().map(final_value).collect::<Result<_, _>>()?;
    let mut inout_params = Vec::new();
    for (param_index, param) in kernel.params.iter().enumerate().filter(|(_, param)| is_inout(param)) {
        let mut tensor = scope.tensors[param.name.text].tensor.clone();
        // An `inout` that is never assigned still needs a result, which is a copy of it.
        if tensor == params[param_index] {
            tensor = TensorVar::new(&tensor.name, tensor.ty.clone());
            scope.steps.push(Step::Compute(Statement::copy(&params[param_index], &tensor, param.name.span)));
        }
        results.push(tensor);
        inout_params.push(param_index);
    }
    // Checks that read only parameters go first, so that they fail before anything has been written.
    let mut steps = scope.steps;
    steps.sort_by_cached_key(|step| {
        step.as_statement().is_some() || step.inputs().iter().any(|(input, _)| !params.contains(input))
    });
    let statics = kernel.params.iter().enumerate().filter(|(_, param)| param.modifier.is_some() && !is_inout(param));
    let static_params = statics.map(|(param_index, _)| param_index).collect();
    let attributes = FunctionAttributes { static_params, inout_params, ..FunctionAttributes::default() };
    Ok(Program { name: kernel.name.text.into(), params, steps, results, attributes, location: kernel.name.span })
}

fn is_inout(param: &ParamSyntax) -> bool {
    param.modifier.is_some_and(|modifier| modifier.text == "inout")
}

/// Adds a parameter or a result to `scope`, and returns its tensor.
fn declare<'s>(
    scope: &mut KernelScope<'s>,
    param: &ParamSyntax<'s>,
    side: SignatureSide,
    file: &FileSyntax,
) -> Result<TensorVar, Diagnostic> {
    let tensor = TensorVar::new(param.name.text, signature::tensor_type(&param.ty, side, file)?);
    let role = match (param.modifier, side) {
        (Some(Lexeme { text, span }), SignatureSide::Result) => {
            return Err(Diagnostic::new(span, format!("a result cannot be `{text}`")));
        }
        (_, SignatureSide::Result) => TensorRole::UnsetResult,
        _ if is_inout(param) => TensorRole::Result,
        _ => TensorRole::Param,
    };
    let binding = TensorBinding { tensor: tensor.clone(), rank: tensor.ty.rank(), role, declared_at: param.name.span };
    scope.tensors.insert(param.name.text, binding);
    Ok(tensor)
}
