//! Binds the signature of a called kernel to the arguments of the call.
//!
//! A call means what it would from outside: each argument is converted to its parameter's type, as a value is to a
//! result's, and the arguments' shapes give the sizes of the callee's dimensions.

use sparsec_dialects::{Diagnostic, Dim, LevelKind, Span, TensorType};

use super::array::{ArrayExpr, shape_text};
use super::ast::{ExprKind, ExprSyntax, KernelSyntax, Lexeme, ParamSyntax, check_no_repeats};
use super::scope::{KernelScope, TensorRole};
use super::signature::{self, SignatureSide};
use super::sizes::{Dimensions, resolve};
use super::statement::{check_loop_depth, storable_kind, stored_as};
use super::translator::StatementTranslator;
use super::typing::Precision;
use crate::tensor::{Access, Expr, Statement, Step, TensorVar};

/// Adds the steps that compute the arguments of `call` to `scope`, and returns the scope of the callee's names.
pub fn bind_arguments<'s>(
    scope: &mut KernelScope<'s>,
    callee: &KernelSyntax<'s>,
    call: &ExprSyntax<'s>,
) -> Result<KernelScope<'s>, Diagnostic> {
    let call = call.with_constants(&scope.constants)?;
    let mut arguments = named_arguments(callee, &call)?;
    let results = callee.results.iter().map(|result| signature::result_type(result, scope.file));
    let results: Vec<TensorType> = results.collect::<Result<_, _>>()?;
    let is_known = |name: &str| {
        let mut sizes = results.iter().flat_map(|ty| &ty.shape).flat_map(Dim::names);
        callee.params.iter().any(|param| param.name.text == name) || sizes.any(|size| **size == *name)
    };
    // A misspelt name also leaves a parameter with no value, so it is reported first.
    if let Some((name, _)) = arguments.iter().find(|(name, _)| !is_known(name.text)) {
        return Err(no_such_parameter(callee, *name));
    }
    let mut inner = KernelScope::new(scope.source, scope.file, callee.name.text);
    for param in &callee.params {
        let Some(position) = arguments.iter().position(|(name, _)| name.text == param.name.text) else {
            return Err(Diagnostic::new(call.span, format!("this call gives no value for `{}`", param.name.text))
                .label(param.name.span, "declared here"));
        };
        bind_param(scope, &mut inner, param, arguments.remove(position).1)?;
    }

    // The remaining arguments give the sizes that only results use.
    for (name, value) in arguments {
        if inner.has_dimension(name.text) {
            return Err(no_such_parameter(callee, name));
        }
        inner.dimensions.insert(name.text.into(), scope.size_argument(value)?);
    }
    for (result, mut ty) in callee.results.iter().zip(results) {
        for size in &mut ty.shape {
            let resolved = resolve(size, &inner.dimensions).map_err(|unknown| {
                Diagnostic::new(call.span, format!("no argument gives the size of `{unknown}`"))
                    .label(result.ty.span, "this result needs it")
                    .help(format!("add `{unknown}=SIZE` to the call"))
            })?;
            *size = scope.checked_size(resolved, call.span)?;
        }
        check_can_be_a_temporary(&ty, result, call.span)?;
        inner.declare(result.name, TensorVar::new(result.name.text, ty), TensorRole::UnsetResult);
    }
    Ok(inner)
}

fn no_such_parameter(callee: &KernelSyntax, name: Lexeme) -> Diagnostic {
    let message = format!("`{}` has no parameter `{}`", callee.name.text, name.text);
    Diagnostic::new(name.span, message).suggest(name.text, "parameters", callee.params.iter().map(|it| it.name.text))
}

/// Returns the arguments of `call`, each with its keyword or the name of the parameter at its position.
fn named_arguments<'a, 's>(
    callee: &KernelSyntax<'s>,
    call: &'a ExprSyntax<'s>,
) -> Result<Vec<(Lexeme<'s>, &'a ExprSyntax<'s>)>, Diagnostic> {
    let ExprKind::Call(_, arguments) = &call.kind else { unreachable!("only a call has a callee") };
    let mut named = Vec::new();
    for (position, (keyword, value)) in arguments.iter().enumerate() {
        let at_position = callee.params.get(position).map(|param| Lexeme { span: value.span, ..param.name });
        let too_many = || {
            let params = Vec::from_iter(callee.params.iter().map(|param| param.name.text)).join(", ");
            Diagnostic::new(value.span, format!("too many arguments for `{}({params})`", callee.name.text))
        };
        named.push((keyword.or(at_position).ok_or_else(too_many)?, value));
    }
    check_no_repeats("argument", named.iter().map(|(name, _)| *name))?;
    Ok(named)
}

/// Computes `value` in the caller's `scope`, and declares it as `param` in the `inner` one.
fn bind_param<'s>(
    scope: &mut KernelScope<'s>,
    inner: &mut KernelScope<'s>,
    param: &ParamSyntax<'s>,
    value: &ExprSyntax<'s>,
) -> Result<(), Diagnostic> {
    let mut ty = signature::tensor_type(&param.ty, SignatureSide::Param, scope.file)?;
    let kind = storable_kind(value, param.name, ty.element, scope)?;
    let precision = Precision::of(value, scope).with(ty.element);
    let mut array = StatementTranslator::new(scope, value, precision, kind).translate(value, &[])?;
    for (axis, declared) in ty.shape.iter().enumerate().take(array.axes.len()) {
        if let Ok(size) = resolve(declared, &inner.dimensions) {
            array = scope.conform(array, axis, &size);
        }
    }
    bind_shape(param, &ty.shape, &array, &mut inner.dimensions)?;
    ty.shape = array.axes.iter().map(|axis| axis.size.clone()).collect();

    // A tensor of the right type is passed as it is, so that it stays `static` and keeps the identity of its pattern.
    // A result is not, since one in an N:M format is padded only once the kernel has ended.
    let named = value.as_name().and_then(|name| scope.tensors.get(name.text));
    let named = named.filter(|binding| binding.role != TensorRole::Result).map(|binding| binding.tensor.clone());
    let tensor = match named.filter(|tensor| *tensor.ty == ty) {
        Some(tensor) if ty.encoding.is_dense() || scope.is_bounded(&Expr::Read(Access::new(&tensor, &array.axes))) => {
            tensor
        }
        _ => {
            check_can_be_a_temporary(&ty, param, value.span)?;
            let body = stored_as(&ty, array.element, scope);
            let statement = Statement::new(TensorVar::new(param.name.text, ty), array.axes, body, value.span);
            check_loop_depth(&statement, value.span)?;
            let tensor = statement.result.clone();
            scope.steps.push(Step::Compute(statement));
            tensor
        }
    };
    inner.declare(param.name, tensor, TensorRole::Param);
    Ok(())
}

/// Fails for an N:M format, whose groups are checked and filled only in a result of the outermost kernel.
fn check_can_be_a_temporary(ty: &TensorType, declared: &ParamSyntax, at: Span) -> Result<(), Diagnostic> {
    if !ty.encoding.levels().iter().any(|level| matches!(level.kind, LevelKind::Structured(..))) {
        return Ok(());
    }
    Err(Diagnostic::new(at, format!("a call cannot compute `{}`, which has an N:M format", declared.name.text))
        .label(declared.ty.span, "its type")
        .help("only a parameter of exactly this type can be passed on"))
}

/// Matches the `declared` shape of `param` with that of its `argument`, and adds its new names to `dimensions`.
fn bind_shape(
    param: &ParamSyntax,
    declared: &[Dim],
    argument: &ArrayExpr,
    dimensions: &mut Dimensions,
) -> Result<(), Diagnostic> {
    let mismatch = || {
        let message =
            format!("this has shape {}, which does not fit `{}`", shape_text(&argument.axes), param.name.text);
        Diagnostic::new(argument.span, message).label(param.ty.span, "its type")
    };
    if declared.len() != argument.axes.len() {
        return Err(mismatch());
    }
    for (declared, given) in declared.iter().zip(argument.axes.iter().map(|axis| &axis.size)) {
        match declared {
            Dim::Named(name) => {
                let earlier = dimensions.entry(name.to_string()).or_insert_with(|| given.clone());
                if earlier != given {
                    return Err(mismatch().help(format!("the callee's {name} would be both {earlier} and {given}")));
                }
            }
            fixed if fixed != given => return Err(mismatch()),
            _ => {}
        }
    }
    Ok(())
}
