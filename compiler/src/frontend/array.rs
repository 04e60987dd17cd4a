//! Whole-array operations with NumPy's rules: broadcasting, `@`, transposes, reductions and `take`. Each is rewritten
//! in index notation at once, so no intermediate array is ever stored.
//!
//! ```text
//! (a @ b).T        axes [n, m], element sum[k](a[m, k] * b[k, n])
//! ```

use sparsec_dialects::{Diagnostic, Dim, Reduction, Span};

use super::ast::Lexeme;
use super::scope::TensorBinding;
use super::signature::check_rank;
use crate::tensor::{Expr, IndexVar, Indexed, Operator, Subscript, reduce};

/// An array-valued expression: an index for each axis, and the element as a function of those indices. A scalar has no
/// axes, and neither has a subscripted read such as `a[i, j]`.
pub struct ArrayExpr {
    pub axes: Vec<IndexVar>,
    pub element: Expr,
    /// The source text of the expression.
    pub span: Span,
}

/// Pairs of an index and the subscript that replaces it.
type Substitution = Vec<(IndexVar, Subscript)>;

/// Returns the shape as error messages show it, such as `[M, N]`.
pub fn shape_text(axes: &[IndexVar]) -> String {
    format!("[{}]", axes.iter().map(|axis| axis.size.to_string()).collect::<Vec<_>>().join(", "))
}

/// Returns the help for an error in which two sizes should be equal.
pub fn same_size_help(first: &Dim, second: &Dim) -> String {
    format!("if {first} and {second} are always equal, write them alike in the signature")
}

pub fn shape_error(array: &ArrayExpr, wanted: &str) -> Diagnostic {
    Diagnostic::new(array.span, format!("{wanted}, but this has shape {}", shape_text(&array.axes)))
}

impl ArrayExpr {
    pub fn scalar(element: Expr, span: Span) -> ArrayExpr {
        ArrayExpr { axes: Vec::new(), element, span }
    }

    /// Returns the array that the bare name of a tensor stands for.
    pub fn whole(binding: &TensorBinding, span: Span) -> ArrayExpr {
        let axes: Vec<IndexVar> = binding.shape().iter().map(IndexVar::for_dimension).collect();
        ArrayExpr { element: binding.read(axes.iter().cloned().map(Subscript::Index).collect()), axes, span }
    }

    pub fn map(self, span: Span, map: impl FnOnce(Expr) -> Expr) -> ArrayExpr {
        ArrayExpr { axes: self.axes, element: map(self.element), span }
    }

    /// Adds a label to `diagnostic` that gives this array's shape.
    fn label_shape(&self, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.label(self.span, format!("has shape {}", shape_text(&self.axes)))
    }

    fn mismatch(&self, other: &ArrayExpr, at: Span, message: String) -> Diagnostic {
        other.label_shape(self.label_shape(Diagnostic::new(at, message)))
    }

    /// Broadcasts the `operands` to one shape, and applies `operator` to their elements.
    pub fn elementwise(operator: Operator, operands: Vec<ArrayExpr>, at: Span) -> Result<ArrayExpr, Diagnostic> {
        ArrayExpr::broadcast_with(operands, at, |elements| Expr::Apply(operator, elements))
    }

    /// Broadcasts the `operands` to one shape, and builds the element of the result from theirs with `combine`.
    pub fn broadcast_with(
        operands: Vec<ArrayExpr>,
        at: Span,
        combine: impl FnOnce(Vec<Expr>) -> Expr,
    ) -> Result<ArrayExpr, Diagnostic> {
        let (mut axes, mut elements) = (Vec::new(), Vec::new());
        for operand in &operands {
            let bindings;
            (axes, bindings) = broadcast(&axes, &operand.axes).map_err(|(first, second)| {
                let mismatch = Diagnostic::new(at, format!("the shapes do not match: {first} is not {second}"));
                operands
                    .iter()
                    .fold(mismatch, |mismatch, operand| operand.label_shape(mismatch))
                    .help(same_size_help(&first, &second))
            })?;
            elements.push(operand.element.clone());
            if !bindings.is_empty() {
                elements = elements.iter().map(|element| element.substitute(&bindings)).collect();
            }
        }
        Ok(ArrayExpr { axes, element: combine(elements), span: at })
    }

    pub fn matmul(self, right: ArrayExpr, at: Span) -> Result<ArrayExpr, Diagnostic> {
        let (Some((inner, left_outer)), [_, ..]) = (self.axes.split_last(), right.axes.as_slice()) else {
            return Err(self
                .mismatch(&right, at, "`@` needs arrays, not scalars".into())
                .help("multiply by a scalar with `*`"));
        };
        let (left_batch, rows) = left_outer.split_at(left_outer.len().saturating_sub(1));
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
        Ok(ArrayExpr { axes, element: reduce(Reduction::Sum, std::slice::from_ref(inner), product), span })
    }

    /// `.T` reverses the axes, and `.mT` swaps the last two.
    pub fn attribute(mut self, name: Lexeme, span: Span) -> Result<ArrayExpr, Diagnostic> {
        match (name.text, self.axes.len()) {
            ("T", _) => self.axes.reverse(),
            ("mT", rank @ 2..) => self.axes.swap(rank - 2, rank - 1),
            ("mT", _) => return Err(self.label_shape(Diagnostic::new(span, "`.mT` needs at least two dimensions"))),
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

    /// Returns the position in `axes` of the user's `axis`, which counts from the end if it is negative.
    pub fn axis_position(&self, (axis, at): (i128, Span)) -> Result<usize, Diagnostic> {
        let rank = self.axes.len() as i128;
        match (-rank..rank).contains(&axis) {
            true => Ok(axis.rem_euclid(rank) as usize),
            false => {
                Err(self.label_shape(Diagnostic::new(at, format!("there is no axis {axis} in {rank} dimensions"))))
            }
        }
    }

    /// Reduces over `axis`, or over all axes if it is `None`.
    pub fn reduce(
        mut self,
        reduction: Reduction,
        axis: Option<(i128, Span)>,
        span: Span,
    ) -> Result<ArrayExpr, Diagnostic> {
        let summed = match axis {
            None => std::mem::take(&mut self.axes),
            Some(axis) => vec![self.axes.remove(self.axis_position(axis)?)],
        };
        Ok(self.map(span, |element| reduce(reduction, &summed, element)))
    }

    /// Reads the first axis at `subscript`, a function of the indices `axes`. Those replace the first axis in the
    /// result.
    pub fn take(self, axes: Vec<IndexVar>, subscript: Subscript, span: Span) -> Result<ArrayExpr, Diagnostic> {
        let axes = [&axes, &self.axes[1..]].concat();
        check_rank(axes.len(), span)?;
        Ok(ArrayExpr { axes, element: self.element.substitute(&[(self.axes[0].clone(), subscript)]), span })
    }

    /// Broadcasts the array to the result `name`, whose indices are `axes`, and returns the element to store there.
    pub fn broadcast_to_result(self, axes: &[IndexVar], name: &str, at: Span) -> Result<Expr, Diagnostic> {
        let mismatch = || {
            let message =
                format!("`{name}` has shape {}, but the value has shape {}", shape_text(axes), shape_text(&self.axes));
            self.label_shape(Diagnostic::new(at, message))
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

/// Returns the indices of a temporary for the array with these `axes` and this `element`. Indices of the statement
/// around it that the element uses come first.
pub fn indices_to_store(axes: &[IndexVar], element: &Expr, span: Span) -> Result<Vec<IndexVar>, Diagnostic> {
    let outer = element.indices().into_iter().filter(|index| !axes.contains(index));
    let indices = Vec::from_iter(outer.chain(axes.iter().cloned()));
    check_rank(indices.len(), span).map(|()| indices)
}

/// Broadcasts two shapes, aligned at their last axes. Returns the axes of the result, and a substitution for each axis
/// that was dropped: the matching axis, or 0 for an axis of size 1. Fails with the two sizes that do not match.
fn broadcast(left: &[IndexVar], right: &[IndexVar]) -> Result<(Vec<IndexVar>, Substitution), (Dim, Dim)> {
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
