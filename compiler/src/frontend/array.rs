//! Whole-array operations by NumPy's rules, each rewritten in index notation.

use sparsec_dialects::{Diagnostic, Dim, Reduction, Span};

use super::ast::Name;
use super::scope::Binding;
use super::signature::check_rank;
use crate::tensor::{Expr, IndexVar, Operator, Subscript, reduce};

/// An array whose element at `axes` is `element`.
pub struct Array {
    pub axes: Vec<IndexVar>,
    pub element: Expr,
    /// The text that it came from.
    pub span: Span,
}

type Bindings = Vec<(IndexVar, Subscript)>;

pub fn shape_text(axes: &[IndexVar]) -> String {
    format!("[{}]", axes.iter().map(|axis| axis.size.to_string()).collect::<Vec<_>>().join(", "))
}

/// How to mend two sizes that ought to be one.
pub fn same_size_help(first: &Dim, second: &Dim) -> String {
    format!("if {first} and {second} are always equal, write them alike in the signature")
}

impl Array {
    pub fn scalar(element: Expr, span: Span) -> Array {
        Array { axes: Vec::new(), element, span }
    }

    pub fn whole(binding: &Binding, span: Span) -> Array {
        let axes: Vec<IndexVar> = binding.shape().iter().map(IndexVar::over).collect();
        Array { element: binding.read(axes.iter().cloned().map(Subscript::Index).collect()), axes, span }
    }

    pub fn map(self, span: Span, map: impl FnOnce(Expr) -> Expr) -> Array {
        Array { axes: self.axes, element: map(self.element), span }
    }

    fn described(&self, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.label(self.span, format!("has shape {}", shape_text(&self.axes)))
    }

    fn mismatch(&self, other: &Array, at: Span, message: String) -> Diagnostic {
        other.described(self.described(Diagnostic::new(at, message)))
    }

    /// `operator` on operands that are broadcast to one shape.
    pub fn elementwise(operator: Operator, operands: Vec<Array>, at: Span) -> Result<Array, Diagnostic> {
        Array::combined(operands, at, |elements| Expr::Apply(operator, elements))
    }

    /// The same, with any way to `combine` their elements.
    pub fn combined(
        operands: Vec<Array>,
        at: Span,
        combine: impl FnOnce(Vec<Expr>) -> Expr,
    ) -> Result<Array, Diagnostic> {
        let (mut axes, mut elements) = (Vec::new(), Vec::new());
        for operand in &operands {
            let bindings;
            (axes, bindings) = broadcast(&axes, &operand.axes).map_err(|(first, second)| {
                let mismatch = Diagnostic::new(at, format!("the shapes do not match: {first} is not {second}"));
                operands
                    .iter()
                    .fold(mismatch, |mismatch, own| own.described(mismatch))
                    .help(same_size_help(&first, &second))
            })?;
            elements.push(operand.element.clone());
            if !bindings.is_empty() {
                elements = elements.iter().map(|element| element.substitute(&bindings)).collect();
            }
        }
        Ok(Array { axes, element: combine(elements), span: at })
    }

    pub fn matmul(self, right: Array, at: Span) -> Result<Array, Diagnostic> {
        let (Some((inner, left_rest)), [_, ..]) = (self.axes.split_last(), right.axes.as_slice()) else {
            return Err(self
                .mismatch(&right, at, "`@` needs arrays, not scalars".into())
                .help("multiply by a scalar with `*`"));
        };
        let (left_batch, rows) = left_rest.split_at(left_rest.len().saturating_sub(1));
        let (right_batch, right_matrix) = right.axes.split_at(right.axes.len().saturating_sub(2));
        let (right_inner, columns) = (&right_matrix[0], &right_matrix[1..]);
        if inner.size != right_inner.size {
            let message = format!("the inner sizes of `@` do not match: {} is not {}", inner.size, right_inner.size);
            let help = match columns.first().is_some_and(|column| column.size == inner.size) {
                true => {
                    format!("transpose the right operand with `{}`", if right_batch.is_empty() { ".T" } else { ".mT" })
                }
                false => same_size_help(&inner.size, &right_inner.size),
            };
            return Err(self.mismatch(&right, at, message).help(help));
        }
        let (batch, mut bindings) = broadcast(left_batch, right_batch).map_err(|(first, second)| {
            self.mismatch(&right, at, format!("the batch sizes of `@` do not match: {first} is not {second}"))
                .help(same_size_help(&first, &second))
        })?;
        bindings.push((right_inner.clone(), Subscript::Index(inner.clone())));
        let (axes, span) = ([&batch, rows, columns].concat(), self.span.to(right.span));
        let product = Expr::apply(Operator::MUL, [self.element, right.element]).substitute(&bindings);
        Ok(Array { axes, element: reduce(Reduction::Sum, std::slice::from_ref(inner), product), span })
    }

    /// `.T` reverses the axes, and `.mT` swaps the last two.
    pub fn attribute(mut self, name: Name, span: Span) -> Result<Array, Diagnostic> {
        match (name.text, self.axes.len()) {
            ("T", _) => self.axes.reverse(),
            ("mT", rank @ 2..) => self.axes.swap(rank - 2, rank - 1),
            ("mT", _) => return Err(self.described(Diagnostic::new(span, "`.mT` needs at least two dimensions"))),
            (other, _) => {
                return Err(Diagnostic::new(name.span, format!("unknown attribute `{other}`")).suggest(
                    other,
                    "attributes",
                    ["T", "mT"],
                ));
            }
        }
        Ok(self)
    }

    pub fn reduce(mut self, reduction: Reduction, axis: Option<(i128, Span)>, span: Span) -> Result<Array, Diagnostic> {
        let rank = self.axes.len() as i128;
        let summed = match axis {
            None => std::mem::take(&mut self.axes),
            Some((axis, _)) if (-rank..rank).contains(&axis) => vec![self.axes.remove(axis.rem_euclid(rank) as usize)],
            Some((axis, at)) => {
                return Err(
                    self.described(Diagnostic::new(at, format!("there is no axis {axis} in {rank} dimensions")))
                );
            }
        };
        Ok(self.map(span, |element| reduce(reduction, &summed, element)))
    }

    /// Replaces the first axis by `axes`, over which `subscript` ranges.
    pub fn take(self, axes: Vec<IndexVar>, subscript: Subscript, span: Span) -> Result<Array, Diagnostic> {
        let axes = [&axes, &self.axes[1..]].concat();
        check_rank(axes.len(), span)?;
        Ok(Array { axes, element: self.element.substitute(&[(self.axes[0].clone(), subscript)]), span })
    }

    /// The element to store at `axes` of the result `name`.
    pub fn assigned_to(self, axes: &[IndexVar], name: &str, at: Span) -> Result<Expr, Diagnostic> {
        let mismatch = || {
            let message =
                format!("`{name}` has shape {}, but the value has shape {}", shape_text(axes), shape_text(&self.axes));
            self.described(Diagnostic::new(at, message))
        };
        match broadcast(axes, &self.axes) {
            Ok((joint, bindings)) if joint == axes => Ok(self.element.substitute(&bindings)),
            Ok(_) => Err(mismatch()),
            Err(_) if axes.iter().map(|axis| &axis.size).eq(self.axes.iter().rev().map(|axis| &axis.size)) => {
                Err(mismatch().help("transpose the value with `.T`"))
            }
            Err((first, second)) => Err(mismatch().help(same_size_help(&first, &second))),
        }
    }
}

/// The axes of two shapes aligned at their ends, and what to put for the axes that go. Fails with the sizes that clash.
fn broadcast(left: &[IndexVar], right: &[IndexVar]) -> Result<(Vec<IndexVar>, Bindings), (Dim, Dim)> {
    let shared = left.len().min(right.len());
    let ((left_only, left), (right_only, right)) =
        (left.split_at(left.len() - shared), right.split_at(right.len() - shared));
    let (mut axes, mut bindings) = ([left_only, right_only].concat(), Vec::new());
    for (left, right) in left.iter().zip(right) {
        let (kept, dropped, subscript) = match (&left.size, &right.size) {
            (first, second) if first == second => (left, right, Subscript::Index(left.clone())),
            (_, Dim::Fixed(1)) => (left, right, Subscript::Constant(0)),
            (Dim::Fixed(1), _) => (right, left, Subscript::Constant(0)),
            (first, second) => return Err((first.clone(), second.clone())),
        };
        axes.push(kept.clone());
        bindings.push((dropped.clone(), subscript));
    }
    Ok((axes, bindings))
}
