//! Checks an expression and translates it into index notation.

use sparsec_dialects::{Diagnostic, Dim, Scalar, Span};

use super::array::{Array, same_size_help, shape_text};
use super::ast::{self, ExprKind, Name, no_repeats};
use super::kernel::Scope;
use super::{implicit_sum, signature};
use crate::algebra::{Access, Expr, Index, Operator, Subscript, Tensor, View};

const FUNCTIONS: [&str; 4] = ["sum", "take", "f32", "f64"];
const LATER_FUNCTIONS: [&str; 12] =
    ["min", "max", "abs", "sqrt", "exp", "log", "tanh", "pow", "conj", "where", "stored", "einsum"];
const LATER_REDUCTIONS: [&str; 5] = ["prod", "min", "max", "any", "all"];

type Arguments<'a, 's> = &'a [(Option<Name<'s>>, ast::Expr<'s>)];

/// The translation of one statement.
pub struct Translator<'a, 's> {
    pub scope: &'a mut Scope<'s>,
    /// The indices in reach, innermost last, each with the text that gave it its size.
    pub indices: Vec<(Index, Span)>,
    /// The type that the statement computes in.
    pub element: Scalar,
}

/// The widest float among the operands of `expr`, if it has one. Fractions and division count as `f32`.
pub fn widest_float(expr: &ast::Expr, scope: &Scope) -> Option<Scalar> {
    let of_tensor = |name: &str| scope.element_of(name).filter(|element| element.is_float());
    let own = match &expr.kind {
        ExprKind::Name("inf") if !scope.is_tensor("inf") => Some(Scalar::F32),
        ExprKind::Name(name) | ExprKind::Subscripted(Name { text: name, .. }, _) => return of_tensor(name),
        ExprKind::Call(function, _) if matches!(function.text, "f32" | "f64") => {
            return Scalar::from_name(function.text);
        }
        ExprKind::Number(digits) if digits.contains(['.', 'e', 'E']) => Some(Scalar::F32),
        ExprKind::Binary(Name { text: "/", .. }, ..) => Some(Scalar::F32),
        _ => None,
    };
    expr.children().into_iter().map(|child| widest_float(child, scope)).fold(own, Option::max)
}

impl<'s> Translator<'_, 's> {
    /// Translates `expr`, summed over those of the indices `summed` that it uses.
    pub fn array(&mut self, expr: &ast::Expr<'s>, summed: &[Name<'s>]) -> Result<Array, Diagnostic> {
        let (mut here, mut deeper) = (Vec::new(), Vec::new());
        for &name in summed {
            let is_value = !self.scope.is_tensor(name.text);
            if implicit_sum::uses(expr, name.text, is_value) {
                if implicit_sum::stops_at(expr, name.text, is_value)? { &mut here } else { &mut deeper }.push(name);
            }
        }
        self.summing(&here, expr, |this| this.operation(expr, &deeper))
    }

    /// What `translate` makes of `body`, summed over the indices `names`.
    fn summing(
        &mut self,
        names: &[Name<'s>],
        body: &ast::Expr<'s>,
        translate: impl FnOnce(&mut Self) -> Result<Array, Diagnostic>,
    ) -> Result<Array, Diagnostic> {
        let indices: Vec<Index> = names.iter().map(|&name| self.bind(name, body)).collect::<Result<_, _>>()?;
        let array = translate(self)?;
        self.indices.truncate(self.indices.len() - indices.len());
        Ok(array.map(body.span, |element| Expr::sum(&indices, element)))
    }

    /// Brings the index `name` into reach, with the size of the first dimension that it subscripts in `body`.
    pub fn bind(&mut self, name: Name, body: &ast::Expr) -> Result<Index, Diagnostic> {
        let (size, origin) = self.find_size(name.text, body)?.ok_or_else(|| {
            Diagnostic::new(name.span, format!("the size of the index `{}` is unknown", name.text))
                .label(body.span, format!("`{}` is no tensor's subscript here", name.text))
        })?;
        let index = Index::new(name.text, size);
        self.indices.push((index.clone(), origin));
        Ok(index)
    }

    fn find_size(&self, name: &str, expr: &ast::Expr) -> Result<Option<(Dim, Span)>, Diagnostic> {
        if let ExprKind::Subscripted(tensor, subscripts) = &expr.kind
            && let Some(dimension) = subscripts.iter().position(|own| own.as_name().is_some_and(|own| own.text == name))
        {
            let tensor = self.subscripted_tensor(*tensor, subscripts.len(), expr.span)?;
            return Ok(Some((tensor.ty.shape[dimension].clone(), subscripts[dimension].span)));
        }
        if let ExprKind::Subscripted(_, subscripts) = &expr.kind
            && let Some(affine) =
                subscripts.iter().find(|own| matches!(own.kind, ExprKind::Binary(..) | ExprKind::Unary(..)))
        {
            return Err(Diagnostic::unsupported(affine.span, "an affine subscript"));
        }
        let children = if implicit_sum::binds(expr, name) { Vec::new() } else { expr.children() };
        children.into_iter().find_map(|child| self.find_size(name, child).transpose()).transpose()
    }

    fn operation(&mut self, expr: &ast::Expr<'s>, summed: &[Name<'s>]) -> Result<Array, Diagnostic> {
        let span = expr.span;
        let scalar = |element: Expr| Ok(Array::scalar(element, span));
        match &expr.kind {
            ExprKind::Number(digits) => {
                scalar(Expr::Literal(digits.parse().expect("the lexer matched a number"), self.element))
            }
            ExprKind::Text => Err(Diagnostic::new(span, "a string is not a value")),
            ExprKind::Name(text) => self.name(Name { text, span }),
            ExprKind::Subscripted(name, subscripts) => {
                let read = Expr::Read(self.access(*name, subscripts, span)?);
                scalar(self.scope.with_mask(read).cast(self.element))
            }
            ExprKind::Call(function, arguments) => self.call(*function, arguments, summed, span),
            ExprKind::Reduction(kind, indices, body) => {
                self.reduction(*kind, indices, body, summed).map(|array| Array { span, ..array })
            }
            ExprKind::Attribute(operand, name) => {
                let mut array = self.array(operand, summed)?;
                match name.text {
                    "T" => array.axes.reverse(),
                    "mT" => return array.matrix_transpose(span),
                    other => {
                        return Err(Diagnostic::new(name.span, format!("unknown attribute `{other}`")).suggest(
                            other,
                            "attributes",
                            ["T", "mT"],
                        ));
                    }
                }
                Ok(Array { span, ..array })
            }
            ExprKind::Unary(Name { text: "-", .. }, operand) => {
                Ok(self.array(operand, summed)?.map(span, |element| Expr::Neg(element.into())))
            }
            ExprKind::Binary(symbol, left, right) if matches!(symbol.text, "+" | "-" | "*" | "/" | "@") => {
                let (left, right) = (self.array(left, summed)?, self.array(right, summed)?);
                match ["+", "-", "*", "/"].iter().position(|own| *own == symbol.text) {
                    Some(number) => left.elementwise(Operator::ALL[number], right, symbol.span),
                    None => left.matmul(right, symbol.span),
                }
            }
            ExprKind::Unary(symbol, _) | ExprKind::Binary(symbol, ..) => {
                Err(Diagnostic::unsupported(symbol.span, format!("the operator `{}`", symbol.text)))
            }
        }
    }

    fn index(&self, name: &str) -> Option<&(Index, Span)> {
        self.indices.iter().rev().find(|(index, _)| *index.name == *name)
    }

    /// A bare name is a tensor, else an index, else a dimension.
    fn name(&self, name: Name) -> Result<Array, Diagnostic> {
        let dimension = Dim::Named(name.text.into());
        let element = match self.index(name.text) {
            _ if self.scope.is_tensor(name.text) => None,
            Some((index, _)) => Some(Expr::Coordinate(Subscript::Index(index.clone()), index.size.clone())),
            None if self.scope.has_dimension(&dimension) => Some(Expr::Size(dimension)),
            None => (name.text == "inf").then_some(Expr::Literal(f64::INFINITY, self.element)),
        };
        let array = match element {
            Some(element) => Array::scalar(element, name.span),
            None => {
                Array::whole(&self.scope.tensor(name)?, name.span).map(name.span, |read| self.scope.with_mask(read))
            }
        };
        Ok(array.map(name.span, |element| element.cast(self.element)))
    }

    fn subscripted_tensor(&self, name: Name, subscripts: usize, span: Span) -> Result<Tensor, Diagnostic> {
        let tensor = self.scope.tensor(name)?;
        check_subscript_count(&tensor, subscripts, span).map(|()| tensor)
    }

    fn access(&mut self, name: Name, subscripts: &[ast::Expr], span: Span) -> Result<Access, Diagnostic> {
        let tensor = self.subscripted_tensor(name, subscripts.len(), span)?;
        let subscripts =
            subscripts.iter().zip(&tensor.ty.shape).map(|(subscript, size)| self.subscript(subscript, size));
        Ok(Access { subscripts: subscripts.collect::<Result<_, _>>()?, tensor, view: View::Value })
    }

    fn subscript(&mut self, subscript: &ast::Expr, size: &Dim) -> Result<Subscript, Diagnostic> {
        match (&subscript.kind, subscript.as_integer(), size) {
            (ExprKind::Name(name), ..) => {
                let (index, origin) = self.index(name).expect("every subscript is on the left, bound or summed");
                if index.size == *size {
                    return Ok(Subscript::Index(index.clone()));
                }
                Err(Diagnostic::new(
                    subscript.span,
                    format!("the index `{name}` has two sizes: {} and {size}", index.size),
                )
                .label(subscript.span, format!("here it ranges over {size}"))
                .label(*origin, format!("here it ranges over {}", index.size))
                .help(same_size_help(&index.size, size)))
            }
            (ExprKind::Subscripted(name, inner), ..) => {
                let access = self.access(*name, inner, subscript.span)?;
                self.scope.gather(access, size, subscript.span)
            }
            (_, Some(at), Dim::Fixed(size)) if (0..i128::from(*size)).contains(&at) => {
                Ok(Subscript::Constant(at as u64))
            }
            (_, Some(_), _) => {
                Err(Diagnostic::unsupported(subscript.span, "an integer subscript that may be out of range"))
            }
            (ExprKind::Binary(..) | ExprKind::Unary(..), ..) => {
                Err(Diagnostic::unsupported(subscript.span, "an affine subscript"))
            }
            _ => Err(Diagnostic::new(subscript.span, "this is not a subscript")
                .help("write an index, or an element of an integer tensor")),
        }
    }

    fn reduction(
        &mut self,
        kind: Name,
        indices: &[ast::Expr<'s>],
        body: &ast::Expr<'s>,
        summed: &[Name<'s>],
    ) -> Result<Array, Diagnostic> {
        match kind.text {
            "sum" => {}
            other if LATER_REDUCTIONS.contains(&other) => {
                return Err(Diagnostic::unsupported(kind.span, format!("the reduction `{other}`")));
            }
            other => {
                return Err(Diagnostic::new(kind.span, format!("unknown reduction `{other}`")).suggest(
                    other,
                    "reductions",
                    ["sum"],
                ));
            }
        }
        let name = |index: &ast::Expr<'s>| {
            index.as_name().ok_or_else(|| Diagnostic::new(index.span, "a sum runs over plain indices"))
        };
        let names: Vec<Name> = indices.iter().map(name).collect::<Result<_, _>>()?;
        no_repeats("index", names.iter().copied())?;
        self.summing(&names, body, |this| this.array(body, summed))
    }

    fn call(
        &mut self,
        function: Name,
        arguments: Arguments<'_, 's>,
        summed: &[Name<'s>],
        span: Span,
    ) -> Result<Array, Diagnostic> {
        let usage = |usage: &str| {
            Err(Diagnostic::new(span, format!("wrong arguments to `{}`", function.text)).help(format!("write {usage}")))
        };
        match (function.text, arguments) {
            ("sum", [(None, operand)]) => self.array(operand, summed)?.sum(None, span),
            ("sum", [(None, operand), (None | Some(Name { text: "axis", .. }), axis)]) => match axis.as_integer() {
                Some(number) => self.array(operand, summed)?.sum(Some((number, axis.span)), span),
                None => Err(Diagnostic::new(axis.span, "the axis must be a whole number")),
            },
            ("sum", _) => usage("`sum(x)`, `sum(x, axis=1)` or `sum[k](x[k])`"),
            ("take", [(None, table), (None, ids)]) => self.take(table, ids, span),
            ("take", [_, _, (Some(mode @ Name { text: "mode", .. }), _)]) => {
                Err(Diagnostic::unsupported(mode.span, "`take` with a `mode`"))
            }
            ("take", _) => usage("`take(table, ids)`"),
            ("f32" | "f64", [(None, operand)]) => {
                let (to, outer) = (signature::element(function)?, self.element);
                self.element = widest_float(operand, self.scope).map_or(to, |widest| widest.max(to));
                let array = self.array(operand, summed);
                self.element = outer;
                Ok(array?.map(span, |element| element.cast(to).cast(outer)))
            }
            ("f32" | "f64", _) => usage("one value in the brackets"),
            _ => Err(unknown_function(function)),
        }
    }

    fn take(&mut self, table: &ast::Expr<'s>, ids: &ast::Expr<'s>, span: Span) -> Result<Array, Diagnostic> {
        let table = self.array(table, &[])?;
        let Some(rows) = table.axes.first() else {
            return Err(Diagnostic::new(table.span, "`take` needs an array to take rows from, not a scalar"));
        };
        let Array { axes, element, span: ids_span } = self.array(ids, &[])?;
        let access = match element {
            Expr::Read(access) => Some(access),
            Expr::Cast(_, operand) => {
                if let Expr::Read(access) = *operand {
                    Some(access)
                } else {
                    None
                }
            }
            _ => None,
        };
        let access = access.ok_or_else(|| Diagnostic::unsupported(ids_span, "computing the indices of `take`"))?;
        let subscript = self.scope.gather(access, &rows.size, ids_span)?;
        table.take(axes, subscript, span)
    }
}

/// Why `name` cannot be called.
fn unknown_function(name: Name) -> Diagnostic {
    match name.text {
        later if LATER_FUNCTIONS.contains(&later) => {
            Diagnostic::unsupported(name.span, format!("the function `{later}`"))
        }
        later if signature::is_element_name(later) => {
            Diagnostic::unsupported(name.span, format!("a cast to `{later}`"))
        }
        other => {
            Diagnostic::new(name.span, format!("unknown function `{other}`")).suggest(other, "functions", FUNCTIONS)
        }
    }
}

pub fn check_subscript_count(tensor: &Tensor, subscripts: usize, span: Span) -> Result<(), Diagnostic> {
    let rank = tensor.ty.rank();
    if rank == subscripts {
        return Ok(());
    }
    let shape = shape_text(&Array::whole(tensor, span).axes);
    Err(Diagnostic::new(
        span,
        format!("`{}` has shape {shape}, so it takes {rank} subscripts, not {subscripts}", tensor.name),
    ))
}
