//! Translates the functions that are recurrences. Each is a `scan` over a copy of its operand:
//!
//! ```text
//! cumsum(x)                     scan i: x[i] = x[i] + x[i - 1]
//! solve_triangular(a, x)        scan i: x[i] = (x[i] - tril(a, k=-1)[i, j] * x[j]) * (1 / a[i, i])
//! ```
//!
//! The reciprocal keeps the division, which is slow, out of the chain from one row to the next. A matrix that is stored
//! by columns is not transposed: each column in turn is taken away from the later rows.

use sparsec_dialects::{Diagnostic, Dim, GatherMode, Number, Predicate, Reduction, Scalar, Span};

use super::patterns::only_where;
use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::{ArrayExpr, indices_to_store, same_size_help, shape_error};
use crate::frontend::ast::ExprSyntax;
use crate::frontend::sizes::describe_place;
use crate::tensor::sections::Node;
use crate::tensor::{
    Access, Affine, Check, Constraint, Expr, Fill, Gather, IndexVar, Indexed, Operator, Recurrence, Statement, Step,
    Subscript, TensorVar, reduce,
};

/// Which part of a matrix a triangular solve reads.
pub struct Triangle {
    pub is_lower: bool,
    pub has_unit_diagonal: bool,
}

impl<'s> StatementTranslator<'_, 's> {
    /// Returns a read of `array` from a dense row-major tensor, which a new step fills unless there is one already.
    fn dense_state(&mut self, name: &str, array: &ArrayExpr) -> Result<Access, Diagnostic> {
        let indices = indices_to_store(&array.axes, &array.element, array.span)?;
        let tensor = self.scope.row_major(name, indices.clone(), array.element.clone(), array.span);
        Ok(Access::new(&tensor, &indices))
    }

    /// Adds the `checks`, and then a scan of `state` along `index` that assigns `body`. With no index,
    /// `body` is a sum, whose terms are added in order. Returns a read of the result.
    fn scan(
        &mut self,
        name: &str,
        state: &Access,
        (index, is_reversed): (Option<&IndexVar>, bool),
        body: Expr,
        checks: Option<Check>,
        span: Span,
    ) -> Expr {
        let indices = state.indices();
        let axis = indices.iter().position(|other| Some(other) == index).unwrap_or(indices.len());
        let statement = Statement::new(TensorVar::new(name, state.tensor.ty.clone()), indices, body, span);
        let (read, recurrence) =
            (statement.target(), Some(Recurrence { state: state.tensor.clone(), axis, is_reversed }));
        self.scope.declared.insert(read.tensor.clone());
        let steps = checks.map(Step::Check).into_iter().chain([Step::Compute(Statement { recurrence, ..statement })]);
        self.scope.add_node(Node::Steps(steps.collect()));
        Expr::Read(read)
    }

    /// Translates `cumsum`. With no `axis`, it runs through all the elements.
    pub fn cumulative_sum(&mut self, operand: &ExprSyntax<'s>, axis: Option<(i128, Span)>, span: Span) -> ArrayResult {
        let array = self.translate(operand, &[])?;
        let array = if axis.is_some() { array } else { self.flattened(array, span)? };
        let along = array.axes[array.axis_position(axis.unwrap_or((0, span)))?].clone();
        let terms = self.dense_state("terms", &array)?;
        let earlier = Subscript::Affine(Affine::from(&along).plus(-1, &Affine::constant(1)));
        let body =
            Expr::apply(Operator::ADD, [terms.substitute(&[(along.clone(), earlier)]), terms.clone()].map(Expr::Read));
        Ok(ArrayExpr {
            axes: array.axes,
            element: self.scan("totals", &terms, (Some(&along), false), body, None, span),
            span,
        })
    }

    pub fn solve_triangular(
        &mut self,
        matrix: &ExprSyntax<'s>,
        right: &ExprSyntax<'s>,
        triangle: Triangle,
        span: Span,
    ) -> ArrayResult {
        let (matrix, right) = (self.translate(matrix, &[])?, self.translate(right, &[])?);
        if matrix.axes.len() != 2 || indices_to_store(&matrix.axes, &matrix.element, span)?.len() != 2 {
            return Err(shape_error(&matrix, "`solve_triangular` needs a whole matrix"));
        } else if !(1..=2).contains(&right.axes.len()) {
            return Err(shape_error(&right, "the right-hand side must be a vector or a matrix"));
        }
        let [matrix, right] = self.scope.conform_pair((matrix, 0), (right, 0));
        let (row, matrix) = (right.axes[0].clone(), self.scope.conform(matrix, 1, &right.axes[0].size));
        if let Some(other) = matrix.axes.iter().find(|axis| axis.size != row.size) {
            return Err(shape_error(
                &matrix,
                &format!("the right-hand side needs a matrix of shape [{0}, {0}]", row.size),
            )
            .help(same_size_help(&row.size, &other.size)));
        }
        let (column, element) = (IndexVar::new("j", row.size.clone()), matrix.element.element());
        let sparse = Vec::from_iter(matrix.element.accesses().into_iter().filter(|access| !access.is_dense()));
        let is_by_columns = !sparse.is_empty()
            && !matrix.element.has_reduction()
            && sparse.iter().all(|access| access.has_row_at(&matrix.axes[1]));
        let named = self.name_value("matrix", &matrix.axes, matrix.element, span)?;
        let at = |column: &IndexVar| {
            named.substitute(&Vec::from_iter(
                matrix.axes.iter().cloned().zip([&row, column].map(|it| Subscript::Index(it.clone()))),
            ))
        };
        let [earlier, later] = if triangle.is_lower { [&column, &row] } else { [&row, &column] }.map(Affine::from);
        // A dense row's loop is narrowed to the triangle. A sparse row would have to be searched for that.
        let off_diagonal = match named.is_full() {
            true => {
                let form = later.plus(-1, &earlier).plus(-1, &Affine::constant(1));
                at(&column).sum_where(&[], [Constraint { form, size: row.size.clone(), fails_only_in_padding: false }])
            }
            false => {
                let ordered = [earlier, later].map(|form| Expr::Coordinate(form).cast(Scalar::I64));
                only_where(Expr::apply(Operator::Compare(Predicate::Less), ordered), at(&column))
            }
        };
        let order = if is_by_columns { [column.clone(), row.clone()] } else { [row.clone(), column.clone()] };
        let off_diagonal = self.name_value("triangle", &order, off_diagonal, span)?;
        let state = self.dense_state("remainder", &right)?;
        let (reciprocal, check) =
            (!triangle.has_unit_diagonal).then(|| self.reciprocal(&row, at(&row), span)).transpose()?.unzip();
        let scaled = |value: Expr| Expr::product([value].into_iter().chain(reciprocal.clone()), element);
        let (to_column, remainder) = ([(row.clone(), Subscript::Index(column.clone()))], Expr::Read(state.clone()));
        let times = |known: Expr| {
            let term = Expr::apply(Operator::MUL, [off_diagonal.clone(), known.substitute(&to_column)]);
            reduce(Reduction::Sum, std::slice::from_ref(&column), term).substitute(&[])
        };
        let element = if is_by_columns && off_diagonal.fill() == Fill::ZERO {
            let taken = times(Expr::apply(Operator::NEG, [scaled(remainder)]));
            scaled(self.scan("remainder", &state, (None, !triangle.is_lower), taken, check, span))
        } else {
            let body = scaled(Expr::apply(Operator::SUB, [remainder.clone(), times(remainder)]));
            self.scan("solution", &state, (Some(&row), !triangle.is_lower), body, check, span)
        };
        Ok(ArrayExpr { axes: right.axes, element, span })
    }

    /// Returns the reciprocal of `diagonal`, a function of `row`, and a check that it is nowhere 0.
    fn reciprocal(&mut self, row: &IndexVar, diagonal: Expr, span: Span) -> Result<(Expr, Check), Diagnostic> {
        let (rows, [zero, one]) =
            (std::slice::from_ref(row), [Number::ZERO, Number::ONE].map(|it| Expr::literal(it, diagonal.element())));
        let diagonal = self.name_value("diagonal", rows, diagonal.into_full(), span)?;
        let is_zero = Expr::apply(Operator::Compare(Predicate::Equal), [diagonal.clone(), zero]);
        let Expr::Read(access) = self.name_value("is_singular", rows, is_zero.cast(Scalar::I32), span)? else {
            unreachable!("a `let` is read")
        };
        // 1 is no coordinate in a dimension of size 1.
        let check = Check {
            gather: Gather { access, size: Dim::Fixed(1), mode: GatherMode::Checked },
            source_place: describe_place(self.scope.source, span, false).into(),
            fault: Some("the matrix is singular: its diagonal is 0 in row {}".into()),
            location: span,
        };
        Ok((self.name_value("reciprocal", rows, Expr::apply(Operator::DIV, [one, diagonal]), span)?, check))
    }
}
