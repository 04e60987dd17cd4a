//! The functions of the language.

use sparsec_dialects::{Diagnostic, GatherMode, NumberKind, Opcode, Reduction, Span};

use super::{Translated, Translator};
use crate::frontend::array::Array;
use crate::frontend::ast::{self, ExprKind, Name};
use crate::frontend::einsum::einsum;
use crate::frontend::{elementwise, typing};
use crate::tensor::{Expr, Operator};

/// Each function but the casts and the `elementwise` ones, and how it is called.
const FUNCTIONS: [(&str, &str); 13] = [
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
    ("abs", "`abs(x)`"),
    ("conj", "`conj(x)`"),
    ("imag", "`imag(x)`"),
];

impl<'s> Translator<'_, 's> {
    pub fn call(
        &mut self,
        function: Name,
        arguments: &[(Option<Name<'s>>, ast::Expr<'s>)],
        summed: &[Name<'s>],
        span: Span,
    ) -> Translated {
        let Name { text: name, span: at } = function;
        let (operands, options) =
            arguments.split_at(arguments.iter().take_while(|(keyword, _)| keyword.is_none()).count());
        let operands: Vec<&ast::Expr> = operands.iter().map(|(_, operand)| operand).collect();
        let options: Vec<_> =
            options.iter().map(|(keyword, value)| (keyword.map_or("", |keyword| keyword.text), value)).collect();
        let arith = || Operator::Arith(Opcode::from_name(&format!("arith.{name}")).expect("an operation of that name"));
        match (name, &operands[..], &options[..], Reduction::from_name(name)) {
            ("min" | "max", [_, _], [], _) => {
                self.ordered(&operands, self.kind, |this| this.apply(arith(), &operands, &[], at))
            }
            (_, [operand], [], Some(reduction)) => {
                self.terms(reduction, operand, summed)?.reduce(reduction, None, span)
            }
            (_, [operand, axis], [], Some(reduction)) | (_, [operand], [("axis", axis)], Some(reduction)) => {
                let number =
                    axis.as_integer().ok_or_else(|| Diagnostic::new(axis.span, "the axis must be a whole number"))?;
                self.terms(reduction, operand, summed)?.reduce(reduction, Some((number, axis.span)), span)
            }
            ("conj", [operand], [], _) if self.kind != NumberKind::Complex => self.array(operand, &[]),
            ("conj", [_], [], _) => self.apply(arith(), &operands, &[], at),
            ("imag", [operand], [], _) => {
                let turned = self.in_region(self.precision, NumberKind::Complex, |this| {
                    this.apply(Operator::Arith(Opcode::TimesI), &[operand], &[], at)
                })?;
                Ok(turned.map(span, |value| Expr::apply(Operator::NEG, [value.clone().cast(value.element().part())])))
            }
            (_, _, [], _) if let Some(own) = elementwise::named(name).filter(|own| own.operands == operands.len()) => {
                self.elementwise(function, own, &operands)
            }
            ("abs", [operand], [], _) => {
                let kind = self.kind.min(NumberKind::Float).max(typing::kind(operand, self.scope));
                self.in_region(self.precision, kind, |this| this.apply(arith(), &operands, &[], at))
            }
            ("where", [condition, first, second], [], _) => Array::elementwise(
                Operator::WHERE,
                vec![self.truth(condition)?, self.array(first, &[])?, self.array(second, &[])?],
                at,
            ),
            ("stored", [operand], [], _) => Ok(self.by_itself(operand)?.map(span, |value| value.pattern())),
            ("take", [table, ids], [], _) => self.take(table, ids, GatherMode::Checked, span),
            ("take", [table, ids], [("mode", mode)], _) => self.take(table, ids, self.mode(mode)?, span),
            ("einsum", [formula, rest @ ..], [], _) if matches!(formula.kind, ExprKind::Text) => {
                let arrays = rest.iter().map(|operand| self.array(operand, &[])).collect::<Result<_, _>>()?;
                einsum(self.word(formula), formula.span, arrays, self.element())
            }
            (_, [operand], [], _) if let Some(to) = typing::cast(name) => {
                let precision = self.precision.inside(&[operand], self.scope).with(to);
                let kind = typing::kind(operand, self.scope).max(to.kind());
                Ok(self.in_region(precision, kind, |this| this.array(operand, &[]))?.map(span, |value| value.cast(to)))
            }
            _ => Err(misuse(function, span)),
        }
    }

    fn elementwise(&mut self, name: Name, function: &elementwise::Function, operands: &[&ast::Expr<'s>]) -> Translated {
        let greatest = *function.kinds.end();
        if let Some(operand) = operands.iter().find(|operand| typing::kind(operand, self.scope) > greatest) {
            let wanted = if greatest == NumberKind::Integer { "integers" } else { "real numbers" };
            return Err(Diagnostic::new(operand.span, format!("`{}` takes only {wanted}", name.text)));
        }
        self.in_region(self.precision, function.kind_for(self.kind), |this| {
            let operands = operands.iter().map(|own| this.array(own, &[])).collect::<Result<_, _>>()?;
            Array::combined(operands, name.span, function.build)
        })
    }

    /// The text of a name or a string, without its quotes.
    fn word(&self, expr: &ast::Expr) -> &'s str {
        self.scope.source[expr.span.start..expr.span.end]
            .trim_matches(|c: char| c.is_whitespace() || "\"()".contains(c))
    }

    fn mode(&self, mode: &ast::Expr) -> Result<GatherMode, Diagnostic> {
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

fn misuse(function: Name, span: Span) -> Diagnostic {
    let name = function.text;
    let usage = FUNCTIONS.iter().find(|(own, _)| *own == name).map(|(_, usage)| *usage);
    let count = elementwise::named(name).map(|own| own.operands).or(typing::cast(name).map(|_| 1));
    let letters = ('x'..='z').chain('a'..).map(String::from);
    let with_letters = |count| format!("`{name}({})`", letters.take(count).collect::<Vec<_>>().join(", "));
    match usage.map(String::from).or(count.map(with_letters)) {
        Some(usage) => Diagnostic::new(span, format!("wrong arguments to `{name}`")).help(format!("write {usage}")),
        None => Diagnostic::new(function.span, format!("unknown function `{name}`")).suggest(
            name,
            "functions",
            FUNCTIONS.iter().map(|own| own.0).chain(elementwise::FUNCTIONS.iter().map(|own| own.name)),
        ),
    }
}
