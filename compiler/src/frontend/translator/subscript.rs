//! Indices, their sizes, and the subscripts that are made of them.

use sparsec_dialects::{Diagnostic, Dim, Number, Span};

use super::Translator;
use crate::frontend::array::{same_size_help, shape_text};
use crate::frontend::ast::{self, ExprKind, Name};
use crate::frontend::implicit_sum;
use crate::frontend::scope::{Binding, Use};
use crate::tensor::{Affine, Expr, IndexVar, Operator, Subscript, Term};

impl<'s> Translator<'_, 's> {
    pub fn index(&self, name: &str) -> Option<&(IndexVar, Span)> {
        self.indices.iter().rev().find(|(index, _)| *index.name == *name)
    }

    /// Brings the index `name` into reach, with the size of the dimensions that it subscripts in `body`, or else
    /// anywhere in the statement.
    pub fn bind(&mut self, name: Name, body: &ast::Expr) -> Result<IndexVar, Diagnostic> {
        let found = self
            .find_size(name.text, body)
            .transpose()
            .or_else(|| self.find_size(name.text, &self.statement.value).transpose());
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

    /// The one size of all the dimensions in `expr` whose whole subscript is `name`, and the first such subscript.
    pub fn find_size(&self, name: &str, expr: &ast::Expr) -> Result<Option<(Dim, Span)>, Diagnostic> {
        let mut found: Option<(Dim, Span)> = None;
        let children = if implicit_sum::binds(expr, name) { Vec::new() } else { expr.children() };
        for (number, child) in children.into_iter().enumerate() {
            let own = match &expr.kind {
                ExprKind::Subscripted(tensor, subscripts) if child.as_name().is_some_and(|own| own.text == name) => {
                    Some((self.subscripted(*tensor, subscripts.len(), expr.span)?.shape()[number].clone(), child.span))
                }
                _ => self.find_size(name, child)?,
            };
            if let (Some((first, origin)), Some((size, span))) = (&found, &own)
                && first != size
            {
                return Err(two_sizes(name, (first, *origin), (size, *span)));
            }
            found = found.or(own);
        }
        Ok(found)
    }

    pub fn subscripted(&self, name: Name, subscripts: usize, span: Span) -> Result<Binding, Diagnostic> {
        let binding = self.scope.tensor(name)?;
        check_subscript_count(name.text, &binding, subscripts, span).map(|()| binding)
    }

    pub fn element_at(&mut self, name: Name, subscripts: &[ast::Expr<'s>], span: Span) -> Result<Expr, Diagnostic> {
        let binding = self.subscripted(name, subscripts.len(), span)?;
        let read = binding.read(self.subscripts(subscripts, binding.shape())?);
        // Outside a temporary there are zeros, whatever its operands' formats make its absent entries stand for.
        let is_padded = binding.used_as == Use::Temporary && binding.tensor.ty.fill() != Number::ZERO;
        let constraints = read.required().into_iter().filter(|_| is_padded);
        let zero = Expr::Literal(Number::ZERO, read.element());
        Ok(constraints
            .fold(read, |read, inside| Expr::apply(Operator::WHERE, [Expr::Within(inside), read, zero.clone()])))
    }

    pub fn subscripts(&mut self, subscripts: &[ast::Expr<'s>], shape: &[Dim]) -> Result<Vec<Subscript>, Diagnostic> {
        subscripts.iter().zip(shape).map(|(subscript, size)| self.subscript(subscript, size)).collect()
    }

    pub fn subscript(&mut self, subscript: &ast::Expr<'s>, size: &Dim) -> Result<Subscript, Diagnostic> {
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
            false => Err(two_sizes(name, (&index.size, *origin), (size, span))),
        }
    }

    fn affine(&self, expr: &ast::Expr) -> Result<Affine, Diagnostic> {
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
                .map_or_else(|| Term::Size(Dim::Named((*name).into())).into(), |(index, _)| index.into()),
            ExprKind::Unary(Name { text: "-", .. }, operand) => zero.plus(-1, &self.affine(operand)?),
            ExprKind::Binary(operator, left, right) => match (operator.text, self.affine(left)?, self.affine(right)?) {
                ("+", left, right) => left.plus(1, &right),
                ("-", left, right) => left.plus(-1, &right),
                ("*", factor, form) | ("*", form, factor) if factor.terms.is_empty() => zero.plus(factor.offset, &form),
                _ => return Err(not_affine()),
            },
            ExprKind::Subscripted(..) => return Err(not_affine().help("compute the whole index in a `let` first")),
            _ => return Err(not_affine()),
        };
        let too_large = || Diagnostic::new(expr.span, "a number in this subscript is past the limit of 2^60");
        if form.is_modest() { Ok(form) } else { Err(too_large()) }
    }
}

fn two_sizes(name: &str, (first, origin): (&Dim, Span), (size, span): (&Dim, Span)) -> Diagnostic {
    Diagnostic::new(span, format!("the index `{name}` has two sizes: {first} and {size}"))
        .label(span, format!("here it ranges over {size}"))
        .label(origin, format!("here it ranges over {first}"))
        .help(format!("{}; write `{name} + 0` where it need not span the dimension", same_size_help(first, size)))
}

pub fn check_subscript_count(name: &str, binding: &Binding, subscripts: usize, span: Span) -> Result<(), Diagnostic> {
    if binding.rank == subscripts {
        return Ok(());
    }
    let shape = shape_text(&binding.shape().iter().map(IndexVar::over).collect::<Vec<_>>());
    Err(Diagnostic::new(
        span,
        format!("`{name}` has shape {shape}, so it takes {} subscripts, not {subscripts}", binding.rank),
    ))
}
