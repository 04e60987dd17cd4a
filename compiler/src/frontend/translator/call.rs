//! Translates calls of the language's built-in functions: reductions over axes, casts, `where`, `take`, `einsum` and
//! the like. A call that matches none gets an error that shows the right form.

use sparsec_dialects::{Diagnostic, GatherMode, NumberKind, Opcode, Reduction, Span};

use super::library::{LIBRARY, whole_number};
use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::ArrayExpr;
use crate::frontend::ast::{ExprKind, ExprSyntax, FileSyntax, Lexeme};
use crate::frontend::einsum::einsum;
use crate::frontend::{elementwise, typing};
use crate::tensor::{Expr, Operator};

/// Each function and its usage, for error messages. Casts and the functions in `elementwise.rs` are not listed.
const FUNCTIONS: [(&str, &str); 14] = [
    ("sum", "`sum(x)`, `sum(x, axis=1)` or `sum[k](x[k])`"),
    ("prod", "`prod(x)`, `prod(x, axis=1)` or `prod[k](x[k])`"),
    ("any", "`any(x)`, `any(x, axis=1)` or `any[k](x[k])`"),
    ("all", "`all(x)`, `all(x, axis=1)` or `all[k](x[k])`"),
    ("min", "`min(a, b)`, `min(x, axis=1)` or `min[k](x[k])`"),
    ("max", "`max(a, b)`, `max(x, axis=1)` or `max[k](x[k])`"),
    ("take", "`take(table, ids)` or `take(table, ids, mode=clip)`"),
    ("einsum", "`einsum(\"ij,jk->ik\", a, b)`"),
    ("where", "`where(condition, a, b)`"),
    ("stored", "`stored(a[i, j])`"),
    ("dense", "`dense(a[i, j])`"),
    ("abs", "`abs(x)`"),
    ("conj", "`conj(x)`"),
    ("imag", "`imag(x)`"),
];

/// Whether `name` is a function that no kernel can hide.
pub fn is_reserved(name: &str) -> bool {
    FUNCTIONS.iter().any(|(listed, _)| *listed == name)
        || elementwise::find(name).is_some()
        || typing::element_type_named(name).is_some()
}

pub fn can_be_hidden(name: &str) -> bool {
    LIBRARY.iter().any(|(listed, _)| *listed == name)
}

impl<'s> StatementTranslator<'_, 's> {
    pub fn call(
        &mut self,
        function: Lexeme,
        arguments: &[(Option<Lexeme<'s>>, ExprSyntax<'s>)],
        summed: &[Lexeme<'s>],
        span: Span,
    ) -> ArrayResult {
        let Lexeme { text: name, span: at } = function;
        let (operands, options) =
            arguments.split_at(arguments.iter().take_while(|(keyword, _)| keyword.is_none()).count());
        let operands: Vec<&ExprSyntax> = operands.iter().map(|(_, operand)| operand).collect();
        let options: Vec<_> =
            options.iter().map(|(keyword, value)| (keyword.map_or("", |keyword| keyword.text), value)).collect();
        let arith = || Operator::Arith(Opcode::from_name(&format!("arith.{name}")).expect("an operation of that name"));
        match (name, &operands[..], &options[..], Reduction::from_name(name)) {
            ("min" | "max", [_, _], [], _) => {
                self.in_ordered_region(&operands, self.kind, |this| this.apply(arith(), &operands, &[], at))
            }
            (_, [operand], [], Some(reduction)) => {
                self.reduction_terms(reduction, operand, summed)?.reduce(reduction, None, span)
            }
            (_, [operand, axis], [], Some(reduction)) | (_, [operand], [("axis", axis)], Some(reduction)) => {
                let axis = whole_number(axis, "axis")?;
                self.reduction_terms(reduction, operand, summed)?.reduce(reduction, Some(axis), span)
            }
            _ if can_be_hidden(name) => match self.library_call(function, &operands, &options, span)? {
                Some(array) => Ok(array),
                None => Err(bad_call_error(function, span, self.scope.file)),
            },
            ("conj", [operand], [], _) if self.kind != NumberKind::Complex => self.translate(operand, &[]),
            ("conj", [_], [], _) => self.apply(arith(), &operands, &[], at),
            ("imag", [operand], [], _) => {
                // The imaginary part of `z` is minus the real part of `i * z`.
                let times_i = self.in_region(self.precision, NumberKind::Complex, |this| {
                    this.apply(Operator::Arith(Opcode::TimesI), &[operand], &[], at)
                })?;
                Ok(times_i.map(span, |value| Expr::apply(Operator::NEG, [value.clone().cast(value.element().part())])))
            }
            (_, _, [], _)
                if let Some(found) = elementwise::find(name).filter(|found| found.operands == operands.len()) =>
            {
                self.elementwise(function, found, &operands)
            }
            ("abs", [operand], [], _) => {
                let kind = self.kind.min(NumberKind::Float).max(typing::kind(operand, self.scope));
                self.in_region(self.precision, kind, |this| this.apply(arith(), &operands, &[], at))
            }
            ("where", [condition, first, second], [], _) => {
                let operands = vec![
                    self.translate_condition(condition)?,
                    self.translate(first, &[])?,
                    self.translate(second, &[])?,
                ];
                self.elementwise_of(Operator::WHERE, operands, at)
            }
            ("stored", [operand], [], _) => {
                Ok(self.translate_in_operand_type(operand)?.map(span, |value| value.pattern()))
            }
            ("dense", [operand], [], _) => Ok(self.translate(operand, &[])?.map(span, Expr::into_full)),
            ("take", [table, ids], [], _) => self.take(table, ids, GatherMode::Checked, span),
            ("take", [table, ids], [("mode", mode)], _) => self.take(table, ids, self.mode(mode)?, span),
            ("einsum", [formula, factors @ ..], [], _) if matches!(formula.kind, ExprKind::Text) => {
                let arrays = factors.iter().map(|operand| self.translate(operand, &[])).collect::<Result<_, _>>()?;
                einsum(self.word(formula), formula.span, arrays, self.element())
            }
            (_, [operand], [], _) if let Some(to) = typing::element_type_named(name) => {
                let precision = self.precision.for_operands(&[operand], self.scope).with(to);
                let kind = typing::kind(operand, self.scope).max(to.kind());
                Ok(self
                    .in_region(precision, kind, |this| this.translate(operand, &[]))?
                    .map(span, |value| value.cast(to)))
            }
            _ => Err(bad_call_error(function, span, self.scope.file)),
        }
    }

    fn elementwise(
        &mut self,
        name: Lexeme,
        function: &elementwise::ElementwiseFunction,
        operands: &[&ExprSyntax<'s>],
    ) -> ArrayResult {
        let greatest = *function.kinds.end();
        if let Some(operand) = operands.iter().find(|operand| typing::kind(operand, self.scope) > greatest) {
            let wanted = if greatest == NumberKind::Integer { "integers" } else { "real numbers" };
            return Err(Diagnostic::new(operand.span, format!("`{}` takes only {wanted}", name.text)));
        }
        self.in_region(self.precision, function.kind_for(self.kind), |this| {
            let operands = operands.iter().map(|operand| this.translate(operand, &[])).collect::<Result<_, _>>()?;
            ArrayExpr::broadcast_with(this.scope.conform_all(operands), name.span, function.build)
        })
    }

    /// The text of a name or a string, without its quotes.
    fn word(&self, expr: &ExprSyntax) -> &'s str {
        self.scope.source[expr.span.start..expr.span.end]
            .trim_matches(|c: char| c.is_whitespace() || "\"()".contains(c))
    }

    fn mode(&self, mode: &ExprSyntax) -> Result<GatherMode, Diagnostic> {
        let word = self.word(mode);
        let unknown = || {
            Diagnostic::new(mode.span, format!("unknown mode `{word}`")).suggest(
                word,
                "modes",
                ["clip", "wrap", "fill"],
            )
        };
        GatherMode::from_name(word).ok_or_else(unknown)
    }
}

/// Returns the error for a call that matches no function: the usage if the name is known, and else the nearest name.
fn bad_call_error(function: Lexeme, span: Span, file: &FileSyntax) -> Diagnostic {
    let name = function.text;
    let usage = FUNCTIONS.iter().chain(LIBRARY).find(|(listed, _)| *listed == name).map(|(_, usage)| *usage);
    let count =
        elementwise::find(name).map(|function| function.operands).or(typing::element_type_named(name).map(|_| 1));
    let letters = ('x'..='z').chain('a'..).map(String::from);
    let with_letters = |count| format!("`{name}({})`", letters.take(count).collect::<Vec<_>>().join(", "));
    match usage.map(String::from).or(count.map(with_letters)) {
        Some(usage) => Diagnostic::new(span, format!("wrong arguments to `{name}`")).help(format!("write {usage}")),
        None => Diagnostic::new(function.span, format!("unknown function `{name}`")).suggest(
            name,
            "functions",
            (FUNCTIONS.iter().chain(LIBRARY).map(|(name, _)| *name))
                .chain(elementwise::FUNCTIONS.iter().map(|function| function.name))
                .chain(file.kernels.iter().map(|kernel| kernel.name.text).filter(|kernel| *kernel != name)),
        ),
    }
}
