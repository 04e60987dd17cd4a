//! Translates the functions that move elements to other coordinates: `reshape`, `concat`, `stack` and `kron`. Each
//! becomes affine subscripts or equations, so it works on any format and any target.
//!
//! ```text
//! concat(x, y)        where(i < M, x[i], y[i - M])
//! kron(x, y)          sum[i, k]((p == i * N + k) * x[i] * y[k])
//! ```
//!
//! An affine form has only numbers as weights. So `i * N` is read from a small table, as a gather is.

use sparsec_dialects::{Diagnostic, Dim, GatherMode, MathFunction, Scalar, Span};

use super::slices::as_form;
use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::{ArrayExpr, same_size_help, shape_error, shape_text};
use crate::frontend::ast::ExprSyntax;
use crate::frontend::signature::check_rank;
use crate::frontend::sizes::reindex;
use crate::tensor::transforms::level_space::only_term;
use crate::tensor::{
    Affine, Constraint, Expr, Fill, Gather, IndexVar, Indexed, Operator, Statement, Step, Subscript, SumFacts, Term,
};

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

fn integer(form: Affine) -> Expr {
    Expr::Coordinate(form).cast(Scalar::I64)
}

/// `dividend / divisor`, rounded down. It is 0 if the divisor is.
fn quotient(dividend: Expr, divisor: &Dim) -> Expr {
    Expr::apply(Operator::Call(MathFunction::FloorQuotient), [dividend, integer(as_form(divisor))])
}

impl<'s> StatementTranslator<'_, 's> {
    /// Adds a table of what `entry` gives for each coordinate of `axis`, and returns it as a coordinate in a dimension
    /// of `size`. Every entry must be in range, unless that dimension is empty and the table is never used.
    fn table(
        &mut self,
        name: &str,
        axis: &IndexVar,
        size: Dim,
        span: Span,
        entry: impl FnOnce(Expr) -> Expr,
    ) -> Box<Gather> {
        let (table, _) = Statement::temporary(name, vec![axis.clone()], entry(integer(axis.into())), span);
        let gather = Gather { access: table.target(), size, mode: GatherMode::Clip };
        self.scope.steps.push(Step::Compute(table));
        gather.into()
    }

    /// The element at the `new` axes of an array whose `old` axes have as many points, in row-major order.
    fn moved(&mut self, element: Expr, old: &[IndexVar], new: &[IndexVar], span: Span) -> Result<Expr, Diagnostic> {
        Ok(match (old, new) {
            ([], _) => element,
            ([only], _) => reindex(&element, &[(only.clone(), Subscript::Affine(self.flat_position(new, span)?))]),
            (_, [] | [_]) => {
                let equation = Constraint::equation(self.flat_position(new, span)?, &self.flat_position(old, span)?);
                at_solution(&element, old, vec![equation])
            }
            ([old_row, old_column], [row, column]) => {
                // Only a few old rows overlap a new one, and the loop over them needs to know which.
                let start = |at| Expr::apply(Operator::MUL, [at, integer(as_form(&column.size))]);
                let first = self
                    .table("first_rows", row, old_row.size.clone(), span, |at| quotient(start(at), &old_column.size));
                let width = Dim::formula('>', old_column.size.clone(), Dim::Fixed(1));
                let overlapping = Constraint {
                    form: Affine::from(old_row).plus(-1, &Term::Gather(first).into()),
                    size: Dim::formula('/', column.size.clone(), width).plus(Dim::Fixed(2)),
                    fails_only_in_padding: false,
                };
                let equation = Constraint::equation(self.flat_position(new, span)?, &self.flat_position(old, span)?);
                at_solution(&element, old, vec![overlapping, equation])
            }
            // Any other change goes through a matrix on each side.
            _ => {
                let merged = if old.len() > 2 { old } else { new };
                let rest =
                    IndexVar::for_dimension(&self.scope.checked_size(Dim::product(sizes_of(&merged[1..])), span)?);
                let matrix = [merged[0].clone(), rest];
                let element = match old.len() > 2 {
                    true => self.moved(element, &old[1..], &matrix[1..], span)?,
                    false => self.moved(element, old, &matrix, span)?,
                };
                let stored = self.name_value("merged", &matrix, element, span)?;
                match old.len() > 2 {
                    true => self.moved(stored, &matrix, new, span)?,
                    false => self.moved(stored, &matrix[1..], &new[1..], span)?,
                }
            }
        })
    }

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
            let start = self.table("starts", axis, size, span, |at| Expr::apply(Operator::MUL, [at, integer(stride)]));
            position = position.plus(1, &Term::Gather(start).into());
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
        // Axes at either end that keep their sizes are left alone. With no elements, the others need not match.
        let is_empty = shape.contains(&Dim::Fixed(0));
        let mut new = Vec::from_iter(axes.iter_mut().filter(|axis| axis.size != Dim::Fixed(1)));
        let mut old = &old[..];
        while let (Some((first, rest)), Some(axis)) = (old.split_first(), new.first())
            && first.size == axis.size
            && !is_empty
        {
            (*new.remove(0), old) = (first.clone(), rest);
        }
        while let Some((last, rest)) = old.split_last()
            && let Some(axis) = new.pop_if(|axis| axis.size == last.size && !is_empty)
        {
            (*axis, old) = (last.clone(), rest);
        }
        let new = Vec::from_iter(new.into_iter().map(|axis| axis.clone()));
        let [before, after] = [old, &new].map(|axes| Dim::product(sizes_of(axes)));
        if before != after {
            self.scope.require_equal(&before, &after, "the new shape has another number of elements", span)?;
        }
        let element = self.moved(element, old, &new, span)?;
        Ok(ArrayExpr { axes, element, span })
    }

    /// Translates `kron`. As in NumPy, the operand with fewer axes counts as having leading ones of size 1.
    pub fn kronecker(&mut self, left: &ExprSyntax<'s>, right: &ExprSyntax<'s>, span: Span) -> ArrayResult {
        let (left, right) = (self.translate(left, &[])?, self.translate(right, &[])?);
        let shared = left.axes.len().min(right.axes.len());
        let [(left_only, outer), (right_only, inner)] =
            [&left.axes, &right.axes].map(|axes| axes.split_at(axes.len() - shared));
        let (mut axes, mut product) =
            ([left_only, right_only].concat(), Expr::apply(Operator::MUL, [left.element, right.element]));
        for (position, (outer, inner)) in outer.iter().zip(inner).enumerate() {
            let pair = [outer.clone(), inner.clone()];
            let axis = IndexVar::for_dimension(&self.scope.checked_size(Dim::product(sizes_of(&pair)), span)?);
            // Each row of the result comes from one row of each operand, so its loop can be outermost.
            product = if position + 1 < shared {
                let block = self.table("blocks", &axis, outer.size.clone(), span, |at| quotient(at, &inner.size));
                let within = self.table("offsets", &axis, inner.size.clone(), span, |at| {
                    let start =
                        Expr::apply(Operator::MUL, [quotient(at.clone(), &inner.size), integer(as_form(&inner.size))]);
                    Expr::apply(Operator::SUB, [at, start])
                });
                product.substitute(&[
                    (outer.clone(), Subscript::Gather(block)),
                    (inner.clone(), Subscript::Gather(within)),
                ])
            } else {
                self.moved(product, &pair, std::slice::from_ref(&axis), span)?
            };
            axes.push(axis);
        }
        Ok(ArrayExpr { axes, element: product, span })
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
        let (mut place, mut end, mut pieces) = (Affine::from(&axes[axis]), Dim::Fixed(0), Vec::new());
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
            let range = Constraint { form: place.clone(), size: size.clone(), fails_only_in_padding: false };
            let element = if pieces.is_empty() { element } else { confined(element, range, &axes[axis]) };
            end = end.plus(size.clone());
            pieces.push((
                Constraint { form: (&axes[axis]).into(), size: end.clone(), fails_only_in_padding: false },
                element,
            ));
            place = place.plus(-1, &as_form(&size));
        }
        Ok(ArrayExpr { axes, element: piecewise(pieces), span })
    }
}

/// Returns `piece`, absent outside its `range`. A sparse piece that is broadcast along the joined axis would otherwise
/// add its pattern to that of every earlier piece.
fn confined(piece: Expr, range: Constraint, axis: &IndexVar) -> Expr {
    match piece.fill() {
        Fill::Absent(fill) if !matches!(&piece, Expr::Read(access) if access.uses(axis) && !access.is_dense()) => {
            let outside = Expr::literal(fill, piece.element());
            Expr::apply(Operator::WHERE, [Expr::Within(range), piece, outside])
        }
        _ => piece,
    }
}

/// The value of the first of the `pieces` whose constraint holds. That of the last always does.
fn piecewise(mut pieces: Vec<(Constraint, Expr)>) -> Expr {
    let (_, last) = pieces.pop().expect("there is an operand");
    pieces
        .into_iter()
        .rfold(last, |rest, (range, piece)| Expr::apply(Operator::WHERE, [Expr::Within(range), piece, rest]))
}
