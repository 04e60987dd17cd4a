//! Translates the functions that select, place or count a tensor's entries, such as `tril`, `keep` and `softmax`. Each
//! is built from ordinary operators, so it fuses and runs on every target.

use sparsec_dialects::{Diagnostic, MAX_SIZE, Number, Opcode, Predicate, Reduction, Scalar, Span};

use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::{ArrayExpr, indices_to_store, same_size_help, shape_text};
use crate::frontend::ast::{ExprSyntax, Lexeme};
use crate::tensor::{Affine, Constraint, Expr, IndexVar, Operator, Step, Subscript, reduce};

/// Returns `value` where `condition` holds. Elsewhere it is absent, and stands for 0.
fn only_where(condition: Expr, value: Expr) -> Expr {
    let zero = Expr::literal(Number::ZERO, value.element());
    Expr::apply(Operator::WHERE, [Expr::apply(Operator::Without(Number::ZERO), [condition]), value, zero])
}

fn shape_error(array: &ArrayExpr, wanted: &str) -> Diagnostic {
    Diagnostic::new(array.span, format!("{wanted}, but this has shape {}", shape_text(&array.axes)))
}

impl<'s> StatementTranslator<'_, 's> {
    pub fn keep(&mut self, operand: &ExprSyntax<'s>, condition: &ExprSyntax<'s>, at: Span) -> ArrayResult {
        let operands = vec![self.translate(operand, &[])?, self.translate_condition(condition)?];
        ArrayExpr::broadcast_with(operands, at, |mut elements| only_where(elements.remove(1), elements.remove(0)))
    }

    /// Translates `tril` or `triu`, as `function` says. The triangle ends with the diagonal `j - i == offset`.
    pub fn triangle(&mut self, function: Lexeme, operand: &ExprSyntax<'s>, offset: i128, span: Span) -> ArrayResult {
        let array = self.translate(operand, &[])?;
        let [.., row, column] = &array.axes[..] else {
            return Err(shape_error(&array, &format!("`{}` needs a matrix", function.text)));
        };
        let coordinate = |index: &IndexVar| Expr::Coordinate(Affine::from(index)).cast(Scalar::I64);
        let diagonal = Expr::apply(Operator::SUB, [coordinate(column), coordinate(row)]);
        let last = Expr::Literal(Number::integer(offset.clamp(-i128::from(MAX_SIZE), MAX_SIZE.into())), Scalar::I64);
        let ordered = if function.text == "tril" { [diagonal, last] } else { [last, diagonal] };
        Ok(array.map(span, |value| only_where(Expr::apply(Operator::Compare(Predicate::LessOrEqual), ordered), value)))
    }

    /// Translates `diag`: the diagonal of a square matrix, or the matrix that has a vector on its diagonal.
    pub fn diagonal(&mut self, operand: &ExprSyntax<'s>, span: Span) -> ArrayResult {
        let array = self.translate(operand, &[])?;
        match &array.axes[..] {
            [row] => {
                let column = IndexVar::for_dimension(&row.size);
                let element = array.element.sum_where(&[], [Constraint::equation((&column).into(), &row.into())]);
                Ok(ArrayExpr { axes: vec![row.clone(), column], element, span })
            }
            [row, column] if row.size == column.size => {
                let element = array.element.substitute(&[(column.clone(), Subscript::Index(row.clone()))]);
                Ok(ArrayExpr { axes: vec![row.clone()], element, span })
            }
            [row, column] => {
                Err(shape_error(&array, "`diag` needs a square matrix").help(same_size_help(&row.size, &column.size)))
            }
            _ => Err(shape_error(&array, "`diag` needs a vector or a square matrix")),
        }
    }

    /// Translates the terms that `count` adds up.
    pub fn one_for_each_entry(&mut self, operand: &ExprSyntax<'s>) -> ArrayResult {
        Ok(self.translate_in_operand_type(operand)?.map(operand.span, |value| value.pattern().cast(Scalar::I64)))
    }

    /// Translates the softmax of the entries that are present along `axis`. The others stay absent.
    pub fn softmax(&mut self, operand: &ExprSyntax<'s>, axis: (i128, Span), span: Span) -> ArrayResult {
        let array = self.in_ordered_region(&[operand], self.kind, |this| this.translate(operand, &[]))?;
        if array.axes.is_empty() {
            return Err(Diagnostic::new(array.span, "`softmax` takes a whole array, not one element")
                .help("leave out the subscripts, as in `y = softmax(a, axis=1)`"));
        }
        let along = [array.axes[array.axis_position(axis)?].clone()];
        let others = Vec::from_iter(array.axes.iter().filter(|axis| **axis != along[0]).cloned());
        let scores = self.name_value("scores", &array.axes, array.element, span)?;
        let where_present = |value: Expr, otherwise: f64| match scores.fill().is_sparse() {
            true => {
                let otherwise = Expr::literal(Number::float(otherwise), value.element());
                Expr::apply(Operator::WHERE, [scores.pattern(), value, otherwise])
            }
            false => value,
        };
        // Subtracting the largest score keeps `exp` from overflowing.
        let largest = reduce(Reduction::Max, &along, where_present(scores.clone(), f64::NEG_INFINITY));
        let largest = self.name_value("largest", &others, largest, span)?;
        let shifted = Expr::apply(Operator::SUB, [scores.clone(), largest]);
        let weights = where_present(Expr::apply(Operator::Arith(Opcode::Exp), [shifted]), 0.0);
        let weights = self.name_value("weights", &array.axes, weights, span)?;
        let total = self.name_value("total", &others, reduce(Reduction::Sum, &along, weights.clone()), span)?;
        Ok(ArrayExpr { axes: array.axes, element: Expr::apply(Operator::DIV, [weights, total]), span })
    }

    /// Adds a `let` of `value`, over its `axes` and any other indices that it uses. Returns a read of that.
    fn name_value(&mut self, name: &str, axes: &[IndexVar], value: Expr, span: Span) -> Result<Expr, Diagnostic> {
        let indices = indices_to_store(axes, &value, span)?;
        let (statement, read) = self.scope.temporary(name, indices, value.substitute(&[]), span);
        self.scope.steps.push(Step::Compute(statement));
        Ok(read)
    }
}
