//! Translates the functions that select, place or count a tensor's entries, such as `tril`, `keep` and `softmax`. Each
//! is built from ordinary operators, so it fuses and runs on every target.

use sparsec_dialects::{Diagnostic, Dim, MAX_SIZE, Number, Opcode, Predicate, Reduction, Scalar, Span};

use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::{ArrayExpr, shape_error};
use crate::frontend::ast::{ExprSyntax, Lexeme};
use crate::frontend::sizes::reindex;
use crate::tensor::{Affine, Constraint, Expr, IndexVar, Operator, Subscript, reduce};

/// Returns `value` where `condition` holds. Elsewhere it is absent, and stands for 0.
pub fn only_where(condition: Expr, value: Expr) -> Expr {
    let zero = Expr::literal(Number::ZERO, value.element());
    Expr::apply(Operator::WHERE, [Expr::apply(Operator::Without(Number::ZERO), [condition]), value, zero])
}

impl<'s> StatementTranslator<'_, 's> {
    pub fn keep(&mut self, operand: &ExprSyntax<'s>, condition: &ExprSyntax<'s>, at: Span) -> ArrayResult {
        let operands = vec![self.translate(operand, &[])?, self.translate_condition(condition)?];
        ArrayExpr::broadcast_with(self.scope.conform_all(operands), at, |mut elements| {
            only_where(elements.remove(1), elements.remove(0))
        })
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

    /// Translates `diag`: the diagonal `j - i == offset` of a matrix, or the square matrix that has a vector there.
    pub fn diagonal(&mut self, operand: &ExprSyntax<'s>, offset: i128, span: Span) -> ArrayResult {
        let array = self.translate(operand, &[])?;
        let [down, across] = [-offset, offset].map(|distance| distance.clamp(0, 1 << 60) as u64);
        let shifted = |index: &IndexVar, distance: u64| Affine::from(index).plus(1, &Affine::constant(distance as i64));
        match &array.axes[..] {
            [row] if offset == 0 => {
                let column = IndexVar::for_dimension(&row.size);
                let element = array.element.sum_where(&[], [Constraint::equation((&column).into(), &row.into())]);
                Ok(ArrayExpr { axes: vec![row.clone(), column], element, span })
            }
            [along] => {
                let size = self.scope.checked_size(along.size.clone().plus(Dim::Fixed(down + across)), span)?;
                let axes = ["i", "j"].map(|name| IndexVar::new(name, size.clone()));
                let equation =
                    |(axis, distance): (&IndexVar, u64)| Constraint::equation(axis.into(), &shifted(along, distance));
                let element = array.element.sum_where(&array.axes, axes.iter().zip([down, across]).map(equation));
                Ok(ArrayExpr { axes: axes.into(), element, span })
            }
            [row, column] => {
                let size = row
                    .size
                    .clone()
                    .saturating_sub(Dim::Fixed(down))
                    .min(column.size.clone().saturating_sub(Dim::Fixed(across)));
                let along = IndexVar::new(&row.name, self.scope.checked_size(size, span)?);
                let binding = |(axis, distance): (&IndexVar, u64)| match axis.size == along.size && distance == 0 {
                    true => (axis.clone(), Subscript::Index(along.clone())),
                    false => (axis.clone(), Subscript::Affine(shifted(&along, distance))),
                };
                let element = reindex(&array.element, &[(row, down), (column, across)].map(binding));
                Ok(ArrayExpr { axes: vec![along], element, span })
            }
            _ => Err(shape_error(&array, "`diag` needs a vector or a matrix")),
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

    /// Translates `from_coordinates`, whose `operands` are the values, an array of coordinates for each dimension, and
    /// the size of each dimension. The arrays are broadcast. Values with the same coordinates are added, and every one
    /// that is listed is an entry.
    pub fn assemble(&mut self, operands: &[&ExprSyntax<'s>], span: Span) -> ArrayResult {
        let (lists, sizes) = operands[1..].split_at(operands.len() / 2);
        let (mut arrays, mut axes) = (vec![self.translate(operands[0], &[])?], Vec::new());
        for (list, size) in lists.iter().zip(sizes) {
            let axis = IndexVar::for_dimension(&self.scope.size_argument(size)?);
            let (list_axes, subscript) = self.coordinates(list, &axis.size)?;
            let element = Expr::Within(Constraint::equation((&axis).into(), &subscript.to_affine()));
            arrays.push(ArrayExpr { axes: list_axes, element, span: list.span });
            axes.push(axis);
        }
        let terms = ArrayExpr::broadcast_with(self.scope.conform_all(arrays), span, |mut elements| {
            let value = elements.remove(0).into_full();
            let element = value.element();
            Expr::product(elements.into_iter().map(|test| test.cast(element)).chain([value]), element)
        })?;
        let element = self.name_value("assembled", &axes, terms.element.sum_where(&terms.axes, []), span)?;
        element.accesses().into_iter().for_each(|access| _ = self.scope.unbounded.remove(&access.tensor));
        Ok(ArrayExpr { axes, element, span })
    }
}
