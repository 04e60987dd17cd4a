//! `let`s and assignments.

use sparsec_dialects::{Diagnostic, Number, NumberKind, Scalar};

use super::array::{Array, shape_text};
use super::ast::{self, Name};
use super::scope::{Binding, Scope, Use};
use super::translator::Translator;
use super::translator::left_side::Place;
use super::typing::{self, Precision};
use super::{implicit_sum, signature};
use crate::tensor::{Access, Expr, Fill, MAX_LOOPS, Operator, Statement, Step, TensorVar};

/// A larger constant stays a temporary, or a few lines could double it without end.
const MAX_CONSTANT_NODES: usize = 64;

impl<'s> Scope<'s> {
    pub fn statement(&mut self, statement: &ast::Statement<'s>) -> Result<(), Diagnostic> {
        let (name, value) = (statement.target, statement.value.with_constants(&self.constants)?);
        let is_constant = value.nodes() <= MAX_CONSTANT_NODES && value.is_constant(!self.tensors.contains_key("inf"));
        let statement = &ast::Statement { value, ..statement.clone() };
        let left = implicit_sum::subscript_indices(statement.subscripts.as_deref().unwrap_or_default(), self);
        let mut summed = implicit_sum::free_indices(&statement.value, self);
        summed.retain(|index| left.iter().all(|own| own.text != index.text));
        implicit_sum::check_none_is_a_scalar(&summed, &statement.value, self)?;
        let (used_as, (computed, rank)) = match statement.is_let {
            true => (Use::Temporary, self.temporary(statement, &summed)?),
            false => (Use::Result, self.assignment(statement, &summed)?),
        };
        if computed.indices.len() + computed.body.loop_depth() > MAX_LOOPS {
            let message = format!("the statement nests more than the limit of {MAX_LOOPS} indices");
            return Err(Diagnostic::new(name.span, message).help("split it with `let`"));
        }
        if statement.is_let && typing::kind(&statement.value, self) == NumberKind::Integer {
            self.unwidened.insert(name.text, typing::unwidened(&statement.value, self));
        }
        if statement.is_let && is_constant {
            self.constants.insert(name.text, statement.value.clone());
        }
        self.assigned.extend((!statement.is_let).then(|| computed.result.clone()));
        let declared_at = self.tensors.get(name.text).map_or(name.span, |binding| binding.declared_at);
        self.tensors.insert(name.text, Binding { tensor: computed.result.clone(), rank, used_as, declared_at });
        self.steps.push(Step::Compute(computed));
        Ok(())
    }

    /// A `let`, and its rank. Its format is one that holds exactly its expression's pattern; the planner may find a
    /// better one.
    fn temporary(
        &mut self,
        statement: &ast::Statement<'s>,
        summed: &[Name<'s>],
    ) -> Result<(Statement, usize), Diagnostic> {
        let (name, value) = (statement.target, &statement.value);
        if let Some(earlier) = self.tensors.get(name.text) {
            let is_result = matches!(earlier.used_as, Use::Result | Use::UnsetResult);
            return Err(Diagnostic::new(name.span, format!("`{}` is already defined", name.text))
                .label(earlier.declared_at, "here")
                .help(if is_result { "leave out `let` to assign to a result" } else { "choose another name" }));
        }
        if statement.operator.text != "=" {
            return Err(Diagnostic::new(statement.operator.span, "a `let` takes `=`"));
        }
        let plain = |subscript: &ast::Expr<'s>| {
            subscript.as_name().ok_or_else(|| {
                Diagnostic::new(subscript.span, "a `let` takes plain indices, which give it its shape")
                    .help("assign to a result, whose shape is declared")
            })
        };
        let names: Vec<Name> = statement.subscripts.iter().flatten().map(plain).collect::<Result<_, _>>()?;

        let precision = Precision::of_temporary(value, self);
        let kind =
            typing::kind(value, self).max(if summed.is_empty() { NumberKind::Bool } else { NumberKind::Integer });
        let mut translator = Translator::new(self, statement, precision, kind);
        let place = translator.new_place(&names, value)?;
        let array = translator.array(value, summed)?;
        let (indices, body) = match statement.subscripts {
            Some(_) => (place.indices.clone(), place.spread(one_element(array)?)),
            None => (array.axes, array.element),
        };
        let rank = indices.len();
        signature::check_rank(rank, name.span)?;
        let (computed, _) = Statement::temporary(name.text, indices, body, name.span.to(value.span));
        if !self.is_bounded(&computed.body) {
            self.unbounded.insert(computed.result.clone());
        }
        Ok((computed, rank))
    }

    /// What `name` stands for on the left of an assignment.
    fn assignable(&self, name: Name) -> Result<Binding, Diagnostic> {
        let refusal = |what: &str, binding: &Binding| {
            Diagnostic::new(name.span, format!("`{}` is {what}, so it cannot be assigned", name.text))
                .label(binding.declared_at, "defined here")
        };
        match self.tensors.get(name.text) {
            Some(binding @ Binding { used_as: Use::Param, .. }) => {
                Err(refusal("a parameter", binding).help("assign to a result, declared after `->`, or make it `inout`"))
            }
            Some(binding @ Binding { used_as: Use::Temporary, .. }) => {
                Err(refusal("a temporary", binding).help("give the new value a new name with `let`"))
            }
            Some(binding) => Ok(binding.clone()),
            None => {
                let unknown = self.unknown(name, |used_as| matches!(used_as, Use::Result | Use::UnsetResult));
                let is_typo = unknown.help.as_ref().is_some_and(|help| help.starts_with("did you"));
                Err(if is_typo {
                    unknown
                } else {
                    unknown.help(format!("declare it as a result, or write `let {} = ...`", name.text))
                })
            }
        }
    }

    fn assignment(
        &mut self,
        statement: &ast::Statement<'s>,
        summed: &[Name<'s>],
    ) -> Result<(Statement, usize), Diagnostic> {
        let (name, value, operator) = (statement.target, &statement.value, statement.operator.text);
        let old = self.assignable(name)?;
        let ty = old.tensor.ty.clone();
        let is_arithmetic = operator != "=" || !summed.is_empty();
        let kind = storable_kind(value, name, ty.element, self)?.max(if is_arithmetic {
            NumberKind::Integer
        } else {
            NumberKind::Bool
        });
        let precision = Precision::of(value, self).with(ty.element);
        let mut translator = Translator::new(self, statement, precision, kind);
        let (place, body) = match &statement.subscripts {
            Some(subscripts) => {
                (translator.place(&old, subscripts, statement)?, one_element(translator.array(value, summed)?)?)
            }
            None => {
                let place = Place::whole(&ty);
                let array = translator.array(value, summed)?;
                if let ([first, ..], [_, ..], []) = (summed, &place.indices[..], &array.axes[..]) {
                    let message =
                        format!("`{}` has shape {}, but no subscripts", name.text, shape_text(&place.indices));
                    return Err(Diagnostic::new(name.span, message)
                        .label(first.span, "every index here would be summed")
                        .help(format!("name its indices, as in `{}[{}, ...] = ...`", name.text, first.text)));
                }
                let body = array.assigned_to(&place.indices, name.text, name.span)?;
                (place, body)
            }
        };
        let before = Expr::Read(Access::new(&old.tensor, &place.indices)).cast(body.element());
        let body = match (operator, place.spread(body), old.used_as == Use::Result) {
            ("+=", body, true) => Expr::apply(Operator::ADD, [before, body]),
            ("-=", body, true) => Expr::apply(Operator::SUB, [before, body]),
            ("-=", body, false) => Expr::apply(Operator::NEG, [body]),
            (_, body, true) if !place.is_whole() => {
                Expr::apply(Operator::WHERE, [place.spread(Expr::Literal(Number::ONE, Scalar::Bool)), body, before])
            }
            (_, body, _) => body,
        };
        let mut body = body.cast(ty.element);
        if !(ty.encoding.is_dense() || body.fill() == Fill::Absent(ty.fill()) && self.is_bounded(&body)) {
            body = Expr::apply(Operator::Without(ty.fill()), [body]);
        }
        Ok((Statement::new(TensorVar::new(name.text, ty), place.indices, body, name.span.to(value.span)), old.rank))
    }
}

/// The kind in which to compute `value` for the result `name` of type `to`.
fn storable_kind(value: &ast::Expr, name: Name, to: Scalar, scope: &Scope) -> Result<NumberKind, Diagnostic> {
    let kind = typing::kind(value, scope);
    if kind <= to.kind() || to == Scalar::Bool {
        return Ok(kind.max(to.kind()));
    }
    let (what, effect) =
        if kind == NumberKind::Complex { ("complex", "keep the real part") } else { ("a float", "truncate it") };
    Err(Diagnostic::new(value.span, format!("this is {what}, but `{}` holds {to} values", name.text))
        .help(format!("cast it with `{to}(...)` to {effect}")))
}

/// The value of a statement in index notation, which describes one element.
fn one_element(array: Array) -> Result<Expr, Diagnostic> {
    if array.axes.is_empty() {
        return Ok(array.element);
    }
    Err(Diagnostic::new(
        array.span,
        format!("the left side is one element, but this has shape {}", shape_text(&array.axes)),
    )
    .help("give every tensor its subscripts, or leave them out on both sides"))
}
