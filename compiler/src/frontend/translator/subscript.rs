//! Translates subscripts, and infers the size of each index.
//!
//! Indices are never declared. An index takes its size from the dimensions where it is the whole subscript, as `j` is
//! in `a[i + 1, j]`, and those must all agree.

use sparsec_dialects::{Diagnostic, Dim, Number, Span};

use super::StatementTranslator;
use crate::frontend::array::{same_size_help, shape_text};
use crate::frontend::ast::{ExprKind, ExprSyntax, Lexeme};
use crate::frontend::implicit_sum;
use crate::frontend::scope::{TensorBinding, TensorRole};
use crate::tensor::{Affine, Expr, IndexVar, Operator, Subscript, Term};

impl<'s> StatementTranslator<'_, 's> {
    /// Looks up the innermost index called `name`. Returns it with the span of the subscript that gave it its size.
    pub fn index(&self, name: &str) -> Option<&(IndexVar, Span)> {
        self.indices.iter().rev().find(|(index, _)| *index.name == *name)
    }

    /// Brings a new index `name` into scope. Its size is that of the dimensions that it subscripts in `body`, or
    /// failing that, anywhere in the statement.
    pub fn bind(&mut self, name: Lexeme, body: &ExprSyntax) -> Result<IndexVar, Diagnostic> {
        let found =
            self.find_size(name.text, body).transpose().or_else(|| self.find_size(name.text, self.value).transpose());
        let (size, origin) = found.ok_or_else(|| {
            let text = name.text;
            Diagnostic::new(name.span, format!("the size of the index `{text}` is unknown"))
                .label(body.span, format!("`{text}` is no tensor's whole subscript here"))
                .help(format!("also use it by itself, as in `w[{text}]`, where `w` has the size that it should span"))
        })??;
        let index = IndexVar::new(name.text, size);
        self.indices.push((index.clone(), origin));
        Ok(index)
    }

    /// Returns the size of the dimensions in `expr` whose whole subscript is `name`, and the span of the first such
    /// subscript. Returns `None` if there is none, and fails if their sizes differ.
    pub fn find_size(&self, name: &str, expr: &ExprSyntax) -> Result<Option<(Dim, Span)>, Diagnostic> {
        let mut found: Option<(Dim, Span)> = None;
        let children = if implicit_sum::binds(expr, name) { Vec::new() } else { expr.children() };
        for (position, child) in children.into_iter().enumerate() {
            let in_child = match &expr.kind {
                ExprKind::Subscripted(tensor, subscripts)
                    if child.as_name().is_some_and(|index| index.text == name) =>
                {
                    Some((
                        self.lookup_subscripted(*tensor, subscripts.len(), expr.span)?.shape()[position].clone(),
                        child.span,
                    ))
                }
                _ => self.find_size(name, child)?,
            };
            if let (Some((first, origin)), Some((size, span))) = (&found, &in_child)
                && first != size
            {
                return Err(two_sizes_error(name, (first, *origin), (size, *span)));
            }
            found = found.or(in_child);
        }
        Ok(found)
    }

    /// Looks up the tensor `name` to read, and checks that it takes this many `subscripts`.
    pub fn lookup_subscripted(&self, name: Lexeme, subscripts: usize, span: Span) -> Result<TensorBinding, Diagnostic> {
        let binding = self.scope.tensor(name)?;
        check_subscript_count(name.text, &binding, subscripts, span).map(|()| binding)
    }

    /// Translates the read `name[subscripts]`.
    pub fn read_element(
        &mut self,
        name: Lexeme,
        subscripts: &[ExprSyntax<'s>],
        span: Span,
    ) -> Result<Expr, Diagnostic> {
        let binding = self.lookup_subscripted(name, subscripts.len(), span)?;
        let read = binding.read(self.subscripts(subscripts, binding.shape())?);
        // A read outside a temporary's shape gives 0. Left absent, it would give the fill value, which depends on the
        // formats of the temporary's operands.
        let is_padded = binding.role == TensorRole::Temporary && binding.tensor.ty.fill() != Number::ZERO;
        let constraints = read.required_constraints().into_iter().filter(|_| is_padded);
        let zero = Expr::Literal(Number::ZERO, read.element());
        Ok(constraints
            .fold(read, |read, inside| Expr::apply(Operator::WHERE, [Expr::Within(inside), read, zero.clone()])))
    }

    pub fn subscripts(&mut self, subscripts: &[ExprSyntax<'s>], shape: &[Dim]) -> Result<Vec<Subscript>, Diagnostic> {
        subscripts.iter().zip(shape).map(|(subscript, size)| self.subscript(subscript, size)).collect()
    }

    pub fn subscript(&mut self, subscript: &ExprSyntax<'s>, size: &Dim) -> Result<Subscript, Diagnostic> {
        match (&subscript.kind, subscript.as_integer(), size) {
            (ExprKind::Name(name), ..) => self.plain_subscript(name, size, subscript.span),
            (ExprKind::Subscripted(..), ..) => self.gather(subscript, size),
            (_, Some(at), Dim::Fixed(size)) if (0..i128::from(*size)).contains(&at) => {
                Ok(Subscript::Constant(at as u64))
            }
            _ => self.affine(subscript).map(Subscript::Affine),
        }
    }

    fn plain_subscript(&self, name: &str, size: &Dim, span: Span) -> Result<Subscript, Diagnostic> {
        let (index, origin) = self.index(name).expect("every subscript is on the left, bound or summed");
        match index.size == *size {
            true => Ok(Subscript::Index(index.clone())),
            false => Err(two_sizes_error(name, (&index.size, *origin), (size, span))),
        }
    }

    /// Translates an affine subscript such as `2 * i + r - 1`. A name in it is an index, or else a dimension.
    fn affine(&self, expr: &ExprSyntax) -> Result<Affine, Diagnostic> {
        let not_affine = || {
            Diagnostic::new(expr.span, "this is not a subscript")
                .help("write an index, a form such as `2 * i + r - 1`, or an element of an integer tensor")
        };
        let zero = Affine::default();
        let form = match &expr.kind {
            ExprKind::Number(_) => {
                Affine::constant(expr.as_integer().ok_or_else(not_affine)?.try_into().unwrap_or(i64::MAX))
            }
            ExprKind::Name(name) => self
                .index(name)
                .map_or_else(|| Term::Size(self.scope.dimensions[*name].clone()).into(), |(index, _)| index.into()),
            ExprKind::Unary(Lexeme { text: "-", .. }, operand) => zero.plus(-1, &self.affine(operand)?),
            ExprKind::Binary(operator, left, right) => match (operator.text, self.affine(left)?, self.affine(right)?) {
                ("+", left, right) => left.plus(1, &right),
                ("-", left, right) => left.plus(-1, &right),
                ("*", factor, form) | ("*", form, factor) if factor.terms.is_empty() => zero.plus(factor.offset, &form),
                _ => return Err(not_affine()),
            },
            ExprKind::Subscripted(..) => return Err(not_affine().help("compute the whole index in a `let` first")),
            ExprKind::Call(..) => {
                return Err(Diagnostic::new(expr.span, "a subscript cannot be a call")
                    .help("name its value with `let ids = ...`, and write `x[ids[i]]` or `take(x, ids)`"));
            }
            _ => return Err(not_affine()),
        };
        let too_large = || Diagnostic::limit(expr.span, "a number in this subscript is past the limit of 2^60");
        if form.has_bounded_coefficients() { Ok(form) } else { Err(too_large()) }
    }
}

fn two_sizes_error(name: &str, (first, origin): (&Dim, Span), (size, span): (&Dim, Span)) -> Diagnostic {
    Diagnostic::new(span, format!("the index `{name}` has two sizes: {first} and {size}"))
        .label(span, format!("here it ranges over {size}"))
        .label(origin, format!("here it ranges over {first}"))
        .help(format!("{}; write `{name} + 0` where it need not span the dimension", same_size_help(first, size)))
}

pub fn check_subscript_count(
    name: &str,
    binding: &TensorBinding,
    subscripts: usize,
    span: Span,
) -> Result<(), Diagnostic> {
    if binding.rank == subscripts {
        return Ok(());
    }
    let shape = shape_text(&binding.shape().iter().map(IndexVar::for_dimension).collect::<Vec<_>>());
    Err(Diagnostic::new(
        span,
        format!("`{name}` has shape {shape}, so it takes {} subscripts, not {subscripts}", binding.rank),
    ))
}
