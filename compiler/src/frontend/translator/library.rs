//! The table of the functions that are built from other parts of the language, and the reading of their arguments.

use sparsec_dialects::{Diagnostic, Number, Reduction, Span};

use super::StatementTranslator;
use crate::frontend::array::ArrayExpr;
use crate::frontend::ast::{ExprKind, ExprSyntax, Lexeme};
use crate::tensor::Operator;

/// Each function and its usage. A kernel of the same name hides one of these, so that a function can be added here
/// without changing the meaning of any program.
pub const LIBRARY: &[(&str, &str)] = &[
    ("argmax", "`argmax(x)`, `argmax(x, axis=1)` or `argmax[k](x[k])`"),
    ("argmin", "`argmin(x)`, `argmin(x, axis=1)` or `argmin[k](x[k])`"),
    ("compress", "`compress(mask, x)` or `compress(mask, x, axis=1)`"),
    ("concat", "`concat(a, b)` or `concat(a, b, c, axis=1)`"),
    ("count", "`count(a)`, `count(a, axis=1)` or `count[k](a[k])`"),
    ("cumsum", "`cumsum(x)` or `cumsum(x, axis=1)`"),
    ("diag", "`diag(a)` or `diag(a, k=1)`"),
    ("drop_zeros", "`drop_zeros(a)`"),
    ("from_coordinates", "`from_coordinates(values, rows, columns, M, N)`"),
    ("keep", "`keep(a, condition)`"),
    ("kron", "`kron(a, b)`"),
    ("nonzero", "`nonzero(mask)`"),
    ("reshape", "`reshape(x, M, N)` or `reshape(x, -1, 4)`"),
    ("softmax", "`softmax(a)` or `softmax(a, axis=0)`"),
    ("solve_triangular", "`solve_triangular(a, b)` or `solve_triangular(a, b, lower=false, unit_diagonal=true)`"),
    ("stack", "`stack(a, b)` or `stack(a, b, c, axis=1)`"),
    ("top_k", "`let values, indices = top_k(x, 10)`"),
    ("tril", "`tril(a)` or `tril(a, k=-1)`"),
    ("triu", "`triu(a)` or `triu(a, k=1)`"),
];

/// Returns the value of an argument that must be a literal, and where it stands. `what` names it in the error.
pub fn whole_number(argument: &ExprSyntax, what: &str) -> Result<(i128, Span), Diagnostic> {
    let number = argument.as_integer().map(|number| (number, argument.span));
    number.ok_or_else(|| Diagnostic::new(argument.span, format!("the {what} must be a whole number")))
}

/// Returns the value of the option `name`, which is `true` or `false`, or else `default`.
fn flag(options: &[(&str, &ExprSyntax)], name: &str, default: bool) -> Result<bool, Diagnostic> {
    match options.iter().find(|(keyword, _)| *keyword == name).map(|(_, value)| (&value.kind, value.span)) {
        None => Ok(default),
        Some((ExprKind::Name(word @ ("true" | "false")), _)) => Ok(*word == "true"),
        Some((_, span)) => Err(Diagnostic::new(span, format!("`{name}` must be `true` or `false`"))),
    }
}

impl<'s> StatementTranslator<'_, 's> {
    /// Translates a call of a function in [`LIBRARY`]. Returns `None` if the arguments do not fit it.
    pub fn library_call(
        &mut self,
        function: Lexeme,
        operands: &[&ExprSyntax<'s>],
        options: &[(&str, &ExprSyntax<'s>)],
        span: Span,
    ) -> Result<Option<ArrayExpr>, Diagnostic> {
        let name = function.text;
        // Most take one whole number, by name or after their arrays.
        let (keyword, arrays) = match name {
            "diag" | "tril" | "triu" => (("k", "diagonal"), 1),
            "argmax" | "argmin" | "count" | "cumsum" | "softmax" => (("axis", "axis"), 1),
            "compress" => (("axis", "axis"), 2),
            "concat" | "stack" => (("axis", "axis"), operands.len()),
            _ => (("?", ""), operands.len()),
        };
        let (operands, number, options) = match (operands.split_at(arrays.min(operands.len())), options) {
            ((operands, [number]), []) => (operands, Some(whole_number(number, keyword.1)?), options),
            ((operands, []), [(given, number)]) if *given == keyword.0 => {
                (operands, Some(whole_number(number, keyword.1)?), &[][..])
            }
            _ => (operands, None, options),
        };
        let (or, is_a_flag) =
            (|default| number.unwrap_or((default, span)), |name: &&str| matches!(*name, "lower" | "unit_diagonal"));
        let array = match (name, operands, options) {
            ("argmax" | "argmin", [operand], []) => self.best_index(function, operand, number, span),
            ("compress", [mask, operand], []) => self.compress(mask, operand, or(0), span),
            ("concat", [_, ..], []) => self.concat(operands, or(0), span),
            ("count", [operand], []) => self.one_for_each_entry(operand)?.reduce(Reduction::Sum, number, span),
            ("cumsum", [operand], []) => self.cumulative_sum(operand, number, span),
            ("diag", [operand], []) => self.diagonal(operand, or(0).0, span),
            ("drop_zeros", [_], []) => self.apply(Operator::Without(Number::ZERO), operands, &[], function.span),
            ("from_coordinates", [_, _, _, ..], []) if operands.len() % 2 == 1 => self.assemble(operands, span),
            ("keep", [operand, condition], []) => self.keep(operand, condition, function.span),
            ("kron", [left, right], []) => self.kronecker(left, right, span),
            ("nonzero", [mask], []) => self.nonzero(mask, span),
            ("reshape", [operand, sizes @ ..], []) => self.reshape(operand, sizes, span),
            ("softmax", [operand], []) => self.softmax(operand, or(-1), span),
            ("solve_triangular", [matrix, right], _) if options.iter().map(|(name, _)| name).all(is_a_flag) => {
                let shape = super::recurrences::Triangle {
                    is_lower: flag(options, "lower", true)?,
                    has_unit_diagonal: flag(options, "unit_diagonal", false)?,
                };
                self.solve_triangular(matrix, right, shape, span)
            }
            ("stack", [_, ..], []) => self.stack(operands, or(0), span),
            ("tril" | "triu", [operand], []) => self.triangle(function, operand, or(0).0, span),
            _ => return Ok(None),
        };
        array.map(Some)
    }
}
