//! Translates the functions that move elements to other coordinates: `reshape`, `concat`, `stack` and `kron`. Each
//! becomes affine subscripts or equations, so it works on any format and any target.
//!
//! ```text
//! concat(x, y)        where(i < M, x[i], y[i - M])
//! kron(x, y)          sum[i, k]((p == i * N + k) * x[i] * y[k])
//! ```
//!
//! An affine form has only numbers as weights. So `i * N` is read from a small table, as a gather is.

use sparsec_dialects::{Diagnostic, Dim, GatherMode, Scalar, Span};

use super::patterns::shape_error;
use super::slices::as_form;
use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::{ArrayExpr, same_size_help, shape_text};
use crate::frontend::ast::ExprSyntax;
use crate::frontend::signature::check_rank;
use crate::frontend::sizes::reindex;
use crate::tensor::transforms::level_space::only_term;
use crate::tensor::{Affine, Constraint, Expr, Gather, IndexVar, Operator, Statement, Step, Subscript, SumFacts, Term};

fn sizes_of(axes: &[IndexVar]) -> Vec<Dim> {
    axes.iter().map(|axis| axis.size.clone()).collect()
}

/// The value of `element` at the one point of its `axes` that meets the `equations`.
fn at_solution(element: &Expr, axes: &[IndexVar], equations: Vec<Constraint>) -> Expr {
    let solved = Vec::from_iter(
        axes.iter().map(|axis| axis.with_sum_facts(SumFacts { is_single: true, ..SumFacts::default() })),
    );
    let bindings = Vec::from_iter(axes.iter().cloned().zip(solved.iter().cloned().map(Subscript::Index)));
    let rename = |equation: Constraint| Constraint { form: equation.form.substitute(&bindings), ..equation };
    only_term(element.substitute(&bindings), &solved, equations.into_iter().map(rename).collect(), element.fill())
}

impl<'s> StatementTranslator<'_, 's> {
    /// The position of the point at `axes` among all their points, in row-major order.
    fn flat_position(&mut self, axes: &[IndexVar], span: Span) -> Result<Affine, Diagnostic> {
        let mut position = Affine::default();
        for (depth, axis) in axes.iter().enumerate().filter(|(_, axis)| axis.size != Dim::Fixed(1)) {
            let stride = as_form(&Dim::product(sizes_of(&axes[depth + 1..])));
            if stride.terms.is_empty() {
                position = position.plus(stride.offset, &axis.into());
                continue;
            }
            let size = self.scope.checked_size(Dim::product(sizes_of(&axes[depth..])), span)?;
            let start = [axis.into(), stride].map(|factor| Expr::Coordinate(factor).cast(Scalar::I64));
            let (table, _) =
                Statement::temporary("starts", vec![axis.clone()], Expr::apply(Operator::MUL, start), span);
            // Every start is in range unless the stride is 0, and then there are no points.
            let gather = Gather { access: table.target(), size, mode: GatherMode::Clip };
            self.scope.steps.push(Step::Compute(table));
            position = position.plus(1, &Term::Gather(gather.into()).into());
        }
        Ok(position)
    }

    /// Translates `reshape`. One of the `sizes` may be -1, for whatever the others leave.
    pub fn reshape(&mut self, operand: &ExprSyntax<'s>, sizes: &[&ExprSyntax<'s>], span: Span) -> ArrayResult {
        let array = self.translate(operand, &[])?;
        check_rank(sizes.len(), span)?;
        let open = sizes.iter().position(|size| size.as_integer() == Some(-1));
        let known = sizes.iter().enumerate().filter(|(position, _)| Some(*position) != open);
        let mut shape: Vec<Dim> = known.map(|(_, size)| self.scope.size_argument(size)).collect::<Result<_, _>>()?;
        if let Some(open) = open {
            // Sizes that both shapes have cancel, so that the quotient is written as the user would.
            let (mut above, mut below) = (sizes_of(&array.axes), Vec::new());
            for size in &shape {
                match above.iter().position(|other| other == size) {
                    Some(position) => drop(above.remove(position)),
                    None => below.push(size.clone()),
                }
            }
            let (above, below) = (Dim::product(above), Dim::product(below));
            let rest = if below == Dim::Fixed(1) { above } else { Dim::formula('/', above, below) };
            shape.insert(open, self.scope.checked_size(rest, span)?);
        }
        self.with_shape(array, &shape, span)
    }

    /// Returns `array` as a vector, in row-major order.
    pub fn flattened(&mut self, array: ArrayExpr, span: Span) -> ArrayResult {
        let size = self.scope.checked_size(Dim::product(sizes_of(&array.axes)), span)?;
        self.with_shape(array, &[size], span)
    }

    fn with_shape(&mut self, array: ArrayExpr, shape: &[Dim], span: Span) -> ArrayResult {
        let mut axes = Vec::from_iter(shape.iter().map(IndexVar::for_dimension));
        let (units, old): (Vec<_>, Vec<_>) = array.axes.into_iter().partition(|axis| axis.size == Dim::Fixed(1));
        let element =
            array.element.substitute(&Vec::from_iter(units.into_iter().map(|axis| (axis, Subscript::Constant(0)))));
        // Axes at either end that keep their sizes are left alone.
        let mut new = Vec::from_iter(axes.iter_mut().filter(|axis| axis.size != Dim::Fixed(1)));
        let mut old = &old[..];
        while let (Some((first, rest)), Some(axis)) = (old.split_first(), new.first())
            && first.size == axis.size
        {
            (*new.remove(0), old) = (first.clone(), rest);
        }
        while let Some((last, rest)) = old.split_last()
            && let Some(axis) = new.pop_if(|axis| axis.size == last.size)
        {
            (*axis, old) = (last.clone(), rest);
        }
        let new = Vec::from_iter(new.into_iter().map(|axis| axis.clone()));
        let [before, after] = [old, &new].map(|axes| Dim::product(sizes_of(axes)));
        if before != after {
            self.scope.require_equal(&before, &after, "the new shape has another number of elements", span)?;
        }
        let element = match (old, &new[..]) {
            ([], _) => element,
            ([only], _) => reindex(&element, &[(only.clone(), Subscript::Affine(self.flat_position(&new, span)?))]),
            (_, [only]) => {
                at_solution(&element, old, vec![Constraint::equation(only.into(), &self.flat_position(old, span)?)])
            }
            _ => {
                let flat = [IndexVar::for_dimension(&self.scope.checked_size(before, span)?)];
                let merged = at_solution(
                    &element,
                    old,
                    vec![Constraint::equation((&flat[0]).into(), &self.flat_position(old, span)?)],
                );
                let merged = self.name_value("flat", &flat, merged, span)?;
                reindex(&merged, &[(flat[0].clone(), Subscript::Affine(self.flat_position(&new, span)?))])
            }
        };
        Ok(ArrayExpr { axes, element, span })
    }

    /// Translates `kron`. As in NumPy, the operand with fewer axes counts as having leading ones of size 1.
    pub fn kronecker(&mut self, left: &ExprSyntax<'s>, right: &ExprSyntax<'s>, span: Span) -> ArrayResult {
        let (left, right) = (self.translate(left, &[])?, self.translate(right, &[])?);
        let shared = left.axes.len().min(right.axes.len());
        let [(left_only, outer), (right_only, inner)] =
            [&left.axes, &right.axes].map(|axes| axes.split_at(axes.len() - shared));
        let (mut axes, mut equations) = ([left_only, right_only].concat(), Vec::new());
        let pairs = Vec::from_iter(outer.iter().zip(inner).map(|(outer, inner)| [outer.clone(), inner.clone()]));
        for pair in &pairs {
            let axis = IndexVar::for_dimension(&self.scope.checked_size(Dim::product(sizes_of(pair)), span)?);
            equations.push(Constraint::equation((&axis).into(), &self.flat_position(pair, span)?));
            axes.push(axis);
        }
        let product = Expr::apply(Operator::MUL, [left.element, right.element]);
        Ok(ArrayExpr { axes, element: at_solution(&product, &pairs.concat(), equations), span })
    }

    pub fn concat(&mut self, operands: &[&ExprSyntax<'s>], axis: (i128, Span), span: Span) -> ArrayResult {
        let arrays: Vec<ArrayExpr> =
            operands.iter().map(|operand| self.translate(operand, &[])).collect::<Result<_, _>>()?;
        let axis = arrays[0].axis_position(axis)?;
        self.joined(arrays, axis, span)
    }

    /// Translates `stack`, which joins its operands along a new axis.
    pub fn stack(&mut self, operands: &[&ExprSyntax<'s>], axis: (i128, Span), span: Span) -> ArrayResult {
        let (mut arrays, mut position) = (Vec::new(), 0);
        for operand in operands {
            let mut array = self.translate(operand, &[])?;
            array.axes.push(IndexVar::for_dimension(&Dim::Fixed(1)));
            check_rank(array.axes.len(), span)?;
            position = array.axis_position(axis)?;
            array.axes[position..].rotate_right(1);
            arrays.push(array);
        }
        self.joined(arrays, position, span)
    }

    /// Returns the `arrays` end to end along `axis`.
    fn joined(&mut self, arrays: Vec<ArrayExpr>, axis: usize, span: Span) -> ArrayResult {
        let (mut axes, first_span) = (arrays[0].axes.clone(), arrays[0].span);
        if let Some(other) = arrays.iter().find(|array| array.axes.len() != axes.len()) {
            return Err(shape_error(other, &format!("the first operand has {} dimensions", axes.len())));
        }
        let total = arrays.iter().fold(Dim::Fixed(0), |total, array| total.plus(array.axes[axis].size.clone()));
        axes[axis] = IndexVar::new(&axes[axis].name, self.scope.checked_size(total, span)?);
        let (mut place, mut pieces) = (Affine::from(&axes[axis]), Vec::new());
        for mut array in arrays {
            for (position, wanted) in axes.iter().enumerate().filter(|(position, _)| *position != axis) {
                array = self.scope.conform(array, position, &wanted.size);
                let size = &array.axes[position].size;
                if *size != wanted.size {
                    return Err(Diagnostic::new(
                        span,
                        format!("the shapes do not match: {} is not {size}", wanted.size),
                    )
                    .label(first_span, "the first operand")
                    .label(array.span, format!("has shape {}", shape_text(&array.axes)))
                    .help(same_size_help(&wanted.size, size)));
                }
            }
            let size = array.axes[axis].size.clone();
            let mut subscripts = Vec::from_iter(axes.iter().cloned().map(Subscript::Index));
            subscripts[axis] =
                if size == Dim::Fixed(1) { Subscript::Constant(0) } else { Subscript::Affine(place.clone()) };
            let element = reindex(&array.element, &Vec::from_iter(array.axes.into_iter().zip(subscripts)));
            pieces
                .push((Constraint { form: place.clone(), size: size.clone(), fails_only_in_padding: false }, element));
            place = place.plus(-1, &as_form(&size));
        }
        Ok(ArrayExpr { axes, element: piecewise(pieces), span })
    }
}

/// The value of whichever of the `pieces` has a constraint that holds. Exactly one does.
fn piecewise(mut pieces: Vec<(Constraint, Expr)>) -> Expr {
    let (_, last) = pieces.pop().expect("there is an operand");
    pieces
        .into_iter()
        .rfold(last, |rest, (range, piece)| Expr::apply(Operator::WHERE, [Expr::Within(range), piece, rest]))
}
