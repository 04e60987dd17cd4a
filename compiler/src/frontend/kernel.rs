//! Translates one kernel to a [`Program`]: declares its parameters and results, translates its statements in order, and
//! collects the final value of each result.
//!
//! A program never changes a tensor, so an `inout` parameter becomes a parameter and an extra result.

use std::sync::Arc;

use sparsec_dialects::{Diagnostic, Dim, FunctionAttributes, TensorType};

use super::ast::{FileSyntax, KernelSyntax, check_no_repeats};
use super::body::{check_names, translate_body};
use super::scope::{KernelScope, TensorRole};
use super::signature::{self, SignatureSide};
use crate::tensor::sections::NestedProgram;
use crate::tensor::{Program, Statement, Step, TensorVar};

/// Returns the program, and the declared type of each of its results.
pub fn translate<'s>(
    file: &'s FileSyntax<'s>,
    kernel: &'s KernelSyntax<'s>,
    source: &'s str,
) -> Result<(NestedProgram, Vec<Arc<TensorType>>), Diagnostic> {
    check_names(kernel)?;
    check_no_repeats("format", file.formats.iter().map(|(name, _)| *name))?;
    let mut scope = KernelScope::new(source, file, kernel.name.text);
    let mut params = Vec::new();
    for param in &kernel.params {
        let tensor = TensorVar::new(param.name.text, signature::tensor_type(&param.ty, SignatureSide::Param, file)?);
        params.push(tensor.clone());
        scope.declare(param.name, tensor, if param.is_inout() { TensorRole::Result } else { TensorRole::Param });
    }
    for result in &kernel.results {
        let tensor = TensorVar::new(result.name.text, signature::result_type(result, file)?);
        scope.declare(result.name, tensor, TensorRole::UnsetResult);
    }
    let shapes =
        kernel.params.iter().chain(&kernel.results).map(|param| &scope.tensors[param.name.text].tensor.ty.shape);
    scope.checked_sizes = shapes.flatten().cloned().collect();
    let mut dimensions = Vec::new();
    for name in scope.checked_sizes.iter().flat_map(Dim::names) {
        dimensions.extend((!dimensions.contains(name)).then(|| name.clone()));
    }
    let is_open = |name: &&Arc<str>| !params.iter().any(|param| param.ty.shape.contains(&Dim::Named(Arc::clone(name))));
    scope.open_dimensions = dimensions.iter().filter(is_open).cloned().collect();
    scope.dimensions = dimensions.iter().map(|name| (name.to_string(), Dim::Named(name.clone()))).collect();

    let outputs = kernel.results.iter().chain(kernel.params.iter().filter(|param| param.is_inout()));
    let declared_types = outputs.map(|output| scope.tensors[output.name.text].tensor.ty.clone()).collect();
    let mut results = translate_body(&mut scope, kernel)?;
    let mut inout_params = Vec::new();
    for (param_index, param) in kernel.params.iter().enumerate().filter(|(_, param)| param.is_inout()) {
        let mut tensor = scope.tensors[param.name.text].tensor.clone();
        // An `inout` that is never assigned still needs a result, which is a copy of it.
        if tensor == params[param_index] {
            tensor = TensorVar::new(&tensor.name, tensor.ty.clone());
            scope.steps.push(Step::Compute(Statement::copy(&params[param_index], &tensor, param.name.span)));
        }
        results.push(tensor);
        inout_params.push(param_index);
    }
    if !scope.nodes.is_empty() {
        scope.end_section();
    }
    // Checks that read only parameters go first, so that they fail before anything has been written.
    let mut steps = scope.steps;
    steps.sort_by_cached_key(|step| {
        step.as_statement().is_some() || step.inputs().iter().any(|(input, _)| !params.contains(input))
    });
    let statics = kernel.params.iter().enumerate().filter(|(_, param)| param.modifier.is_some() && !param.is_inout());
    let static_params = statics.map(|(param_index, _)| param_index).collect();
    let attributes = FunctionAttributes {
        static_params,
        inout_params,
        size_rules: scope.size_rules,
        ..FunctionAttributes::default()
    };
    let outline =
        Program { name: kernel.name.text.into(), params, steps, results, attributes, location: kernel.name.span };
    dimensions.extend(scope.computed_dimensions);
    Ok((NestedProgram { outline, nodes: scope.nodes, declared: scope.declared, dimensions }, declared_types))
}
