//! Translates `let`s and assignments. Each becomes one [`Statement`] that defines a new tensor in full, so an update
//! reads the previous version of its result:
//!
//! ```text
//! y[i] += x[i]        y'[i] = y[i] + x[i]
//! ```

use sparsec_dialects::{Diagnostic, Encoding, LevelKind, Number, NumberKind, Reduction, Scalar, Span, TensorType};

use super::array::{ArrayExpr, shape_text};
use super::ast::{Declaration, ExprSyntax, Lexeme, StatementSyntax, TypeSyntax, has_a_range};
use super::scope::{KernelScope, TensorBinding, TensorRole};
use super::signature::SignatureSide;
use super::translator::StatementTranslator;
use super::translator::left_side::LeftSide;
use super::typing::{self, Precision};
use super::{implicit_sum, signature};
use crate::tensor::{
    Access, Affine, Constraint, Expr, Fill, IndexVar, Indexed, MAX_LOOPS, Operator, Statement, TensorVar,
};

/// The most nodes in a constant that is substituted into its uses. A larger one stays a temporary, because a chain of
/// `let`s could double the size on every line.
const MAX_CONSTANT_NODES: usize = 64;

/// Appends the steps of `statement` to `scope`, and binds the name on its left to the new tensor.
pub fn translate_statement<'s>(scope: &mut KernelScope<'s>, statement: &StatementSyntax<'s>) -> Result<(), Diagnostic> {
    let (name, value) = (statement.target, statement.value.with_constants(&scope.constants)?);
    let is_constant = value.nodes() <= MAX_CONSTANT_NODES && value.is_constant(!scope.tensors.contains_key("inf"));
    let statement = &StatementSyntax { value, ..statement.clone() };
    let left_indices = implicit_sum::subscript_indices(statement.subscripts.as_deref().unwrap_or_default(), scope);
    let mut summed = implicit_sum::free_indices(&statement.value, scope);
    check_none_names_a_position(&[&left_indices[..], &summed].concat(), scope)?;
    summed.retain(|index| left_indices.iter().all(|left_index| left_index.text != index.text));
    implicit_sum::check_none_is_a_scalar(&summed, &statement.value, scope)?;
    let (role, (computed, rank)) = match &statement.declaration {
        Some(Declaration::Let) => (TensorRole::Temporary, translate_let(scope, statement, &summed)?),
        Some(Declaration::Var(ty)) => (TensorRole::Variable, translate_var(scope, statement, ty.as_deref(), &summed)?),
        None if scope.tensors.get(name.text).is_some_and(|binding| binding.role == TensorRole::Variable) => {
            (TensorRole::Variable, translate_assignment(scope, statement, &summed)?)
        }
        None => (TensorRole::Result, translate_assignment(scope, statement, &summed)?),
    };
    check_loop_depth(&computed, name.span)?;
    if role == TensorRole::Temporary && typing::kind(&statement.value, scope) == NumberKind::Integer {
        scope.unwidened.insert(name.text, typing::unwidened_type(&statement.value, scope));
    }
    if role == TensorRole::Temporary && is_constant {
        scope.constants.insert(name.text, statement.value.clone());
    }
    scope.define(name, computed, rank, role);
    Ok(())
}

/// Fails if one of a statement's new `indices` is named like an integer that a loop changes. In `history[k] = ...` the
/// user surely means the integer, and an index would silently assign every element.
fn check_none_names_a_position(indices: &[Lexeme], scope: &KernelScope) -> Result<(), Diagnostic> {
    let is_a_position = |index: &&Lexeme| {
        scope.tensors.get(index.text).is_some_and(|TensorBinding { tensor, rank, role, .. }| {
            let can_change = matches!(role, TensorRole::Counter | TensorRole::Variable)
                || scope.is_in_a_loop && *role == TensorRole::Result;
            can_change && *rank == 0 && tensor.ty.element.kind() == NumberKind::Integer
        })
    };
    indices.iter().find(is_a_position).map_or(Ok(()), |Lexeme { text, span }| {
        Err(Diagnostic::new(*span, format!("`{text}` here would be a new index, and not the scalar `{text}`"))
            .help(format!("write `{text}[]` for the scalar, as in `x[{text}[]]`, or give the index another name")))
    })
}

/// Gives the result `name` the value that it starts from, if no statement has assigned it yet.
pub fn start_at_zero<'s>(scope: &mut KernelScope<'s>, name: Lexeme<'s>) {
    if let Some(TensorBinding { tensor, rank, role: TensorRole::UnsetResult, .. }) =
        scope.tensors.get(name.text).cloned()
    {
        let body = stored_as(&tensor.ty, Expr::literal(tensor.ty.fill(), tensor.ty.element), scope);
        let statement = Statement::new(
            TensorVar::new(name.text, tensor.ty.clone()),
            LeftSide::whole(&tensor.ty).indices,
            body,
            name.span,
        );
        scope.define(name, statement, rank, TensorRole::Result);
    }
}

pub fn check_loop_depth(statement: &Statement, at: Span) -> Result<(), Diagnostic> {
    if statement.indices.len() + statement.body.loop_depth() > MAX_LOOPS {
        let message = format!("the statement nests more than the limit of {MAX_LOOPS} indices");
        return Err(Diagnostic::limit(at, message).help("split it with `let`"));
    }
    Ok(())
}

/// Translates a `let` with the implicit sums over `summed`. Returns the statement, and the rank that the user sees. The
/// temporary gets a format that holds exactly its expression's pattern; the planner may find a better one.
fn translate_let<'s>(
    scope: &mut KernelScope<'s>,
    statement: &StatementSyntax<'s>,
    summed: &[Lexeme<'s>],
) -> Result<(Statement, usize), Diagnostic> {
    let (indices, body) = defined_value(scope, statement, summed)?;
    let (rank, name) = (indices.len(), statement.target);
    Ok((scope.temporary(name.text, indices, body, name.span.to(statement.value.span)).0, rank))
}

/// Translates a `var`, which has the `declared` type, or else one that suits its first value.
fn translate_var<'s>(
    scope: &mut KernelScope<'s>,
    statement: &StatementSyntax<'s>,
    declared: Option<&TypeSyntax>,
    summed: &[Lexeme<'s>],
) -> Result<(Statement, usize), Diagnostic> {
    let name = statement.target;
    let Some(declared) = declared else {
        let (indices, body) = defined_value(scope, statement, summed)?;
        // A counter or a total starts from a plain number, which says nothing of how large it will grow.
        let is_a_plain_integer = body.element().kind() == NumberKind::Integer && statement.value.as_integer().is_some();
        let body = if is_a_plain_integer && body.element().bytes() < 8 { body.cast(Scalar::I64) } else { body };
        let (ty, rank) = (variable_type(scope, &indices, &body), indices.len());
        return Ok((
            Statement::new(TensorVar::new(name.text, ty), indices, body, name.span.to(statement.value.span)),
            rank,
        ));
    };
    check_is_new(scope, name)?;
    let mut ty = signature::tensor_type(declared, SignatureSide::Result, scope.file)?;
    ty.shape = declared.shape.iter().map(|size| scope.size_argument(size)).collect::<Result<_, _>>()?;
    if ty.encoding.levels().iter().any(|level| matches!(level.kind, LevelKind::Structured(..))) {
        return Err(Diagnostic::new(declared.span, "a `var` cannot have an N:M format"));
    }
    scope.declare(name, TensorVar::new(name.text, ty), TensorRole::UnsetResult);
    translate_assignment(scope, statement, summed)
}

/// The type of a `var` whose first value is `body`. It is sparse if the value is, along each of its `indices`, and then
/// has the format of an operand. A product with a dense vector is dense, although it is absent in the empty rows.
fn variable_type(scope: &KernelScope, indices: &[IndexVar], body: &Expr) -> TensorType {
    let mut ty = TensorType::dense(body.element(), indices.iter().map(|index| index.size.clone()).collect());
    let (pattern, accesses) = (body.pattern(), body.accesses());
    let is_a_model = |tensor: &&TensorVar| {
        let encoding = &tensor.ty.encoding;
        scope.declared.contains(*tensor)
            && tensor.ty.rank() == ty.rank()
            && !encoding.is_dense()
            && encoding.can_be_appended_to()
            && encoding.is_plain()
    };
    let model =
        accesses.iter().map(|access| &access.tensor).find(is_a_model).map(|tensor| tensor.ty.encoding.without_widths());
    // Such as `tril` of a dense matrix, whose pattern `softmax` and `count` go by. A shifted read has no such test.
    let selects_entries = ty.rank() > 1
        && (accesses.iter().any(|access| !access.is_dense())
            || body.required_constraints().iter().any(Constraint::is_equation)
            || body.any(&mut |node| matches!(node, Expr::Apply(Operator::Without(_), _))));
    if let Fill::Absent(fill) = body.fill()
        && (scope.is_bounded(body) || selects_entries)
        && indices.iter().all(|index| pattern.uses(index))
        && let Some(encoding) = model.or_else(|| Encoding::built_in("csr", ty.rank()).ok())
    {
        ty.encoding = encoding;
        ty.encoding.fill = fill;
    }
    ty
}

pub fn check_is_new(scope: &KernelScope, name: Lexeme) -> Result<(), Diagnostic> {
    let Some(earlier) = scope.tensors.get(name.text) else { return Ok(()) };
    Err(Diagnostic::new(name.span, format!("`{}` is already defined", name.text))
        .label(earlier.declared_at, "here")
        .help(match earlier.role {
            TensorRole::Result | TensorRole::UnsetResult => "leave out `let` to assign to a result",
            TensorRole::Variable => "leave out the keyword to assign to a `var`",
            _ => "choose another name",
        }))
}

/// Translates the right side of a `let`, or of a `var` with no type. Returns its indices and its element.
fn defined_value<'s>(
    scope: &mut KernelScope<'s>,
    statement: &StatementSyntax<'s>,
    summed: &[Lexeme<'s>],
) -> Result<(Vec<IndexVar>, Expr), Diagnostic> {
    let (name, value) = (statement.target, &statement.value);
    check_is_new(scope, name)?;
    if statement.operator.text != "=" {
        return Err(Diagnostic::new(statement.operator.span, "a `let` takes `=`"));
    }
    let plain = |subscript: &ExprSyntax<'s>| {
        subscript.as_name().ok_or_else(|| {
            Diagnostic::new(subscript.span, "a `let` takes plain indices, which give it its shape")
                .help("assign to a result, whose shape is declared")
        })
    };
    let names: Vec<Lexeme> = statement.subscripts.iter().flatten().map(plain).collect::<Result<_, _>>()?;

    let precision = Precision::of_temporary(value, scope);
    let kind = typing::kind(value, scope).max(if summed.is_empty() { NumberKind::Bool } else { NumberKind::Integer });
    let mut translator = StatementTranslator::new(scope, value, precision, kind);
    let left_side = translator.let_left_side(&names, value)?;
    let array = translator.translate(value, summed)?;
    let (indices, body) = match statement.subscripts {
        Some(_) => (left_side.indices.clone(), left_side.scatter(one_element(array)?)),
        None => (array.axes, array.element),
    };
    signature::check_rank(indices.len(), name.span).map(|()| (indices, body))
}

/// Looks up the tensor on the left of an assignment. Fails unless it is a result or an `inout`.
fn lookup_assignable(scope: &KernelScope, name: Lexeme) -> Result<TensorBinding, Diagnostic> {
    let refusal = |what: &str, binding: &TensorBinding| {
        Diagnostic::new(name.span, format!("`{}` is {what}, so it cannot be assigned", name.text))
            .label(binding.declared_at, "defined here")
    };
    match scope.tensors.get(name.text) {
        Some(binding @ TensorBinding { role: TensorRole::Param, .. }) => {
            Err(refusal("a parameter", binding).help("assign to a result, declared after `->`, or make it `inout`"))
        }
        Some(binding @ TensorBinding { role: TensorRole::Temporary, .. }) => {
            Err(refusal("a temporary", binding)
                .help("give the new value a new name with `let`, or declare it with `var`"))
        }
        Some(binding @ TensorBinding { role: TensorRole::Counter, .. }) => Err(refusal("a loop's counter", binding)),
        Some(binding) => Ok(binding.clone()),
        None => {
            let unknown =
                scope.unknown_tensor_error(name, |role| role.can_be_updated() || role == TensorRole::UnsetResult);
            let is_typo = unknown.help.as_ref().is_some_and(|help| help.starts_with("did you"));
            Err(if is_typo {
                unknown
            } else {
                unknown.help(format!("declare it as a result, or write `let {} = ...`", name.text))
            })
        }
    }
}

/// Translates an assignment or an update with the implicit sums over `summed`. Returns the statement, and the result's
/// rank.
fn translate_assignment<'s>(
    scope: &mut KernelScope<'s>,
    statement: &StatementSyntax<'s>,
    summed: &[Lexeme<'s>],
) -> Result<(Statement, usize), Diagnostic> {
    let (name, value, operator) = (statement.target, &statement.value, statement.operator.text);
    let previous = lookup_assignable(scope, name)?;
    let mut ty = previous.tensor.ty.clone();
    let is_arithmetic = operator != "=" || !summed.is_empty();
    let kind = storable_kind(value, name, ty.element, scope)?.max(if is_arithmetic {
        NumberKind::Integer
    } else {
        NumberKind::Bool
    });
    let extremum = extremum_of(statement, &previous, summed, kind)?;
    let precision = Precision::of(value, scope).with(ty.element);
    let mut translator = StatementTranslator::new(scope, value, precision, kind);
    let (left_side, body) = match &statement.subscripts {
        Some(subscripts) if has_a_range(subscripts) => {
            let (left_side, axes) = translator.sliced_left_side(&ty, subscripts, name.span)?;
            let array = translator.translate(value, summed)?;
            (left_side, fitted(scope, array, &axes).broadcast_to_result(&axes, name.text, name.span)?)
        }
        Some(subscripts) => (
            translator.assignment_left_side(&previous, subscripts, statement)?,
            one_element(translator.translate(value, summed)?)?,
        ),
        None => {
            let array = translator.translate(value, summed)?;
            if previous.role == TensorRole::UnsetResult {
                ty = scope.with_computed_sizes(&ty, &array)?.into();
            }
            let left_side = LeftSide::whole(&ty);
            if let ([first, ..], [_, ..], []) = (summed, &left_side.indices[..], &array.axes[..]) {
                let message =
                    format!("`{}` has shape {}, but no subscripts", name.text, shape_text(&left_side.indices));
                return Err(Diagnostic::new(name.span, message)
                    .label(first.span, "every index here would be summed")
                    .help(format!("name its indices, as in `{}[{}, ...] = ...`", name.text, first.text)));
            }
            let body = fitted(scope, array, &left_side.indices).broadcast_to_result(
                &left_side.indices,
                name.text,
                name.span,
            )?;
            (left_side, body)
        }
    };
    let before = Expr::Read(Access::new(&previous.tensor, &left_side.indices)).cast(body.element());
    // An update of some elements keeps every entry that was stored, so only its new values can be dropped as zeros.
    let keeps_entries = previous.role.can_be_updated() && !left_side.is_whole() && !ty.encoding.is_dense();
    let scattered = |value: Expr, fill: Number| match left_side.scatter(value) {
        value if keeps_entries && !scope.is_bounded(&value) => Expr::apply(Operator::Without(fill), [value]),
        value => value,
    };
    // The second item says whether the result has a value yet. Without one, it starts at zero.
    let body = match (operator, previous.role.can_be_updated()) {
        _ if let Some(extremum) = extremum => {
            Expr::apply(Operator::combining(extremum), [before, left_side.scatter_with(extremum, body)])
        }
        ("+=", true) => Expr::apply(Operator::ADD, [before, scattered(body, Number::ZERO)]),
        ("-=", true) => Expr::apply(Operator::SUB, [before, scattered(body, Number::ZERO)]),
        ("-=", false) => Expr::apply(Operator::NEG, [left_side.scatter(body)]),
        // An assignment to some of the elements keeps the previous values of the others.
        (_, true) if !left_side.is_whole() => {
            let is_selected = left_side.scatter(Expr::Literal(Number::ONE, Scalar::Bool));
            Expr::apply(Operator::WHERE, [is_selected, scattered(body, ty.fill()), before])
        }
        _ => left_side.scatter(body),
    };
    let body = match body.cast(ty.element) {
        body if keeps_entries && body.fill() == Fill::Absent(ty.fill()) => body,
        body => stored_as(&ty, body, scope),
    };
    Ok((
        Statement::new(TensorVar::new(name.text, ty), left_side.indices, body, name.span.to(value.span)),
        previous.rank,
    ))
}

/// Returns `array` with the sizes of the `axes` that it is assigned to, wherever its own may equal those.
fn fitted(scope: &mut KernelScope, array: ArrayExpr, axes: &[IndexVar]) -> ArrayExpr {
    let pairs = (0..array.axes.len()).rev().zip(axes.iter().rev());
    pairs.fold(array, |array, (axis, index)| scope.conform(array, axis, &index.size))
}

/// Returns the reduction of a `min=` or a `max=` that computes in this `kind`, and `None` for any other operator.
fn extremum_of(
    statement: &StatementSyntax,
    previous: &TensorBinding,
    summed: &[Lexeme],
    kind: NumberKind,
) -> Result<Option<Reduction>, Diagnostic> {
    let (Lexeme { text: operator, span }, name) = (statement.operator, statement.target.text);
    let reduction = match operator {
        "=" | "+=" | "-=" => return Ok(None),
        "min" => Reduction::Min,
        "max" => Reduction::Max,
        _ => {
            return Err(Diagnostic::new(span, format!("unknown assignment `{operator}=`"))
                .help("write `=`, `+=`, `-=`, `min=` or `max=`"));
        }
    };
    match summed.first() {
        _ if kind == NumberKind::Complex => Err(Diagnostic::new(span, "complex numbers have no order")),
        _ if !previous.role.can_be_updated() => Err(Diagnostic::new(
            span,
            format!("`{operator}=` needs a value to compare with, and `{name}` has none yet"),
        )
        .help("assign to it first, or make it an `inout` parameter")),
        Some(Lexeme { text, span }) => {
            Err(Diagnostic::new(*span, format!("`{text}` is not on the left, and `{operator}=` sums no index"))
                .help(format!("write `{operator}[{text}](...)` or `sum[{text}](...)`")))
        }
        None => Ok(Some(reduction)),
    }
}

/// Returns `body` as a tensor of the declared type `ty` holds it. A sparse one takes the body's pattern if a sparse
/// operand limits that and the fill values agree. Otherwise it stores the values that differ from its fill value.
pub fn stored_as(ty: &TensorType, body: Expr, scope: &KernelScope) -> Expr {
    let body = body.cast(ty.element);
    match ty.encoding.is_dense() || body.fill() == Fill::Absent(ty.fill()) && scope.is_bounded(&body) {
        true => body,
        // No loop need visit every element to find that none is stored.
        false if body.fill() == Fill::Constant(ty.fill()) => {
            let never = Constraint::equation(Affine::constant(1), &Affine::default());
            Expr::apply(Operator::WHERE, [Expr::Within(never), body.clone(), body])
        }
        false => Expr::apply(Operator::Without(ty.fill()), [body]),
    }
}

/// Returns the kind of number in which to compute `value` for the result `name`, whose element type is `to`. Fails if
/// storing the value needs an explicit cast.
pub fn storable_kind(
    value: &ExprSyntax,
    name: Lexeme,
    to: Scalar,
    scope: &KernelScope,
) -> Result<NumberKind, Diagnostic> {
    let kind = typing::kind(value, scope);
    if kind <= to.kind() || to == Scalar::Bool {
        return Ok(kind.max(to.kind()));
    }
    let (what, effect) =
        if kind == NumberKind::Complex { ("complex", "keep the real part") } else { ("a float", "truncate it") };
    Err(Diagnostic::new(value.span, format!("this is {what}, but `{}` holds {to} values", name.text))
        .help(format!("cast it with `{to}(...)` to {effect}")))
}

/// Returns the value of a statement that has subscripts on its left. Fails if `array` has axes, since the left side is
/// one element.
fn one_element(array: ArrayExpr) -> Result<Expr, Diagnostic> {
    if array.axes.is_empty() {
        return Ok(array.element);
    }
    Err(Diagnostic::new(
        array.span,
        format!("the left side is one element, but this has shape {}", shape_text(&array.axes)),
    )
    .help("give every tensor its subscripts, or leave them out on both sides"))
}
