//! Checks a kernel's names, and translates its statements into a [`Program`].

use sparsec_dialects::{Diagnostic, FunctionAttributes};

use super::ast::{self, File, Kernel, Name, no_repeats};
use super::scope::{Binding, Scope, Use};
use super::signature;
use crate::tensor::{Program, Statement, Step, TensorVar};

/// The most parameters and results, together, and the most statements, of one kernel.
const MAX_ITEMS: usize = 1024;

pub fn translate<'s>(file: &File<'s>, kernel: &Kernel<'s>, source: &'s str) -> Result<Program, Diagnostic> {
    if (kernel.params.len() + kernel.results.len()).max(kernel.statements.len()) > MAX_ITEMS {
        let message = format!("the kernel has more than the limit of {MAX_ITEMS} tensors or statements");
        return Err(Diagnostic::new(kernel.name.span, message));
    }
    no_repeats("format", file.formats.iter().map(|(name, _)| *name))?;
    no_repeats("tensor", kernel.params.iter().chain(&kernel.results).map(|param| param.name))?;
    let mut scope = Scope::new(source);
    let params: Vec<TensorVar> =
        kernel.params.iter().map(|param| declare(&mut scope, param, false, file)).collect::<Result<_, _>>()?;
    kernel.results.iter().try_for_each(|result| declare(&mut scope, result, true, file).map(drop))?;
    kernel.statements.iter().try_for_each(|statement| scope.statement(statement))?;

    let latest = |result: &ast::Param| match &scope.tensors[result.name.text] {
        Binding { used_as: Use::Result, tensor, .. } => Ok(tensor.clone()),
        _ => Err(Diagnostic::new(result.name.span, format!("the result `{}` is never assigned", result.name.text))
            .help(format!("add a statement `{} = ...`", result.name.text))),
    };
    let mut results: Vec<TensorVar> = kernel.results.iter().map(latest).collect::<Result<_, _>>()?;
    let mut updated = Vec::new();
    for (number, param) in kernel.params.iter().enumerate().filter(|(_, param)| is_inout(param)) {
        let mut tensor = scope.tensors[param.name.text].tensor.clone();
        if tensor == params[number] {
            tensor = TensorVar::new(&tensor.name, tensor.ty.clone());
            scope.steps.push(Step::Compute(Statement::copy(&params[number], &tensor, param.name.span)));
        }
        results.push(tensor);
        updated.push(number);
    }
    // What can be checked before anything is written, is.
    let mut steps = scope.steps;
    steps.sort_by_cached_key(|step| {
        step.as_statement().is_some() || step.inputs().iter().any(|(input, _)| !params.contains(input))
    });
    let statics = kernel.params.iter().enumerate().filter(|(_, param)| param.modifier.is_some() && !is_inout(param));
    let static_params = statics.map(|(number, _)| number).collect();
    let attributes = FunctionAttributes { static_params, inout_params: updated, ..FunctionAttributes::default() };
    Ok(Program { name: kernel.name.text.into(), params, steps, results, attributes, location: kernel.name.span })
}

fn is_inout(param: &ast::Param) -> bool {
    param.modifier.is_some_and(|modifier| modifier.text == "inout")
}

fn declare<'s>(
    scope: &mut Scope<'s>,
    param: &ast::Param<'s>,
    is_result: bool,
    file: &File,
) -> Result<TensorVar, Diagnostic> {
    let tensor = TensorVar::new(param.name.text, signature::tensor_type(&param.ty, is_result, file)?);
    let used_as = match (param.modifier, is_result) {
        (Some(Name { text, span }), true) => return Err(Diagnostic::new(span, format!("a result cannot be `{text}`"))),
        (_, true) => Use::UnsetResult,
        _ if is_inout(param) => Use::Result,
        _ => Use::Param,
    };
    let binding = Binding { tensor: tensor.clone(), rank: tensor.ty.rank(), used_as, declared_at: param.name.span };
    scope.tensors.insert(param.name.text, binding);
    Ok(tensor)
}
