//! Checks the expressions of one statement, and translates them to index notation.
//!
//! The translation is one recursive walk, and each subexpression becomes an [`ArrayExpr`]. Two things pass down the
//! walk. One is the type that the current *region* of the expression computes in, as `typing.rs` explains. The other is
//! `summed`, the indices whose implicit sums have yet to be placed, as `implicit_sum.rs` explains.
//!
//! This file handles operators, names and reductions. The others add calls, comparisons, subscripts, gathers,
//! functions of patterns, shapes, rankings, recurrences and the left side of the statement.

pub mod call;
mod comparison;
mod gather;
pub mod left_side;
mod library;
mod masks;
mod patterns;
pub mod ranking;
mod recurrences;
mod shapes;
mod slices;
mod subscript;

use sparsec_dialects::{Diagnostic, Number, NumberKind, Opcode, Reduction, Scalar, Span};

use crate::frontend::array::{ArrayExpr, indices_to_store};
use crate::frontend::ast::{ExprKind, ExprSyntax, Lexeme, check_no_repeats};
use crate::frontend::implicit_sum::{self, BareName};
use crate::frontend::scope::KernelScope;
use crate::frontend::typing::{self, Precision};
use crate::tensor::{Expr, IndexVar, Operator, Step, Term, reduce};

/// The state of the translation of one statement.
pub struct StatementTranslator<'a, 's> {
    pub scope: &'a mut KernelScope<'s>,
    /// The statement's whole right side.
    pub value: &'a ExprSyntax<'s>,
    /// The indices in scope, innermost last, each with the span of the subscript that gave it its size.
    pub indices: Vec<(IndexVar, Span)>,
    /// The precision of the current region.
    pub precision: Precision,
    /// The kind of number that the current region computes in.
    pub kind: NumberKind,
}

pub type ArrayResult = Result<ArrayExpr, Diagnostic>;

impl<'a, 's> StatementTranslator<'a, 's> {
    pub fn new(
        scope: &'a mut KernelScope<'s>,
        value: &'a ExprSyntax<'s>,
        precision: Precision,
        kind: NumberKind,
    ) -> Self {
        StatementTranslator { scope, value, indices: Vec::new(), precision, kind }
    }

    /// Returns the type that the current region computes in.
    pub fn element(&self) -> Scalar {
        self.precision.element(self.kind)
    }

    /// Runs `translate` in an inner region with this `precision` and `kind`.
    pub fn in_region(
        &mut self,
        precision: Precision,
        kind: NumberKind,
        translate: impl FnOnce(&mut Self) -> ArrayResult,
    ) -> ArrayResult {
        let outer = (std::mem::replace(&mut self.precision, precision), std::mem::replace(&mut self.kind, kind));
        let array = translate(self);
        (self.precision, self.kind) = outer;
        array
    }

    /// Translates `expr` to the current region's type, and sums it over those of the `summed` indices that it uses.
    /// Each sum goes around `expr` or deeper inside it.
    pub fn translate(&mut self, expr: &ExprSyntax<'s>, summed: &[Lexeme<'s>]) -> ArrayResult {
        let (mut here, mut deeper) = (Vec::new(), Vec::new());
        for &name in summed {
            let bare_name = BareName::of(name.text, self.scope);
            if implicit_sum::uses(expr, name.text, bare_name) {
                if implicit_sum::stops_at(expr, name.text, bare_name)? { &mut here } else { &mut deeper }.push(name);
            }
        }
        self.with_reduction(Reduction::Sum, &here, expr, |this| {
            let (array, element) = (this.operation(expr, &deeper)?, this.element());
            Ok(array.map(expr.span, |value| value.cast(element)))
        })
    }

    /// Translates `expr` to a `bool`, which is true where the value is not zero.
    pub fn translate_condition(&mut self, expr: &ExprSyntax<'s>) -> ArrayResult {
        Ok(self.translate_in_operand_type(expr)?.map(expr.span, |value| value.cast(Scalar::Bool)))
    }

    /// Translates `expr` in the type that its operands call for, instead of the current region's.
    pub fn translate_in_operand_type(&mut self, expr: &ExprSyntax<'s>) -> ArrayResult {
        let (precision, kind) = (self.precision.for_operands(&[expr], self.scope), typing::kind(expr, self.scope));
        self.in_region(precision, kind, |this| this.translate(expr, &[]))
    }

    /// Brings the indices `names` into scope with their sizes from `body`, runs `translate`, and reduces its result
    /// over them.
    fn with_reduction(
        &mut self,
        reduction: Reduction,
        names: &[Lexeme<'s>],
        body: &ExprSyntax<'s>,
        translate: impl FnOnce(&mut Self) -> ArrayResult,
    ) -> ArrayResult {
        let indices: Vec<IndexVar> = names.iter().map(|&name| self.bind(name, body)).collect::<Result<_, _>>()?;
        let array = translate(self)?;
        self.indices.truncate(self.indices.len() - indices.len());
        Ok(array.map(body.span, |element| reduce(reduction, &indices, element)))
    }

    /// Translates the `body` of a reduction, in a type that the reduction accepts.
    pub fn reduction_terms(
        &mut self,
        reduction: Reduction,
        body: &ExprSyntax<'s>,
        summed: &[Lexeme<'s>],
    ) -> ArrayResult {
        match reduction {
            Reduction::Any | Reduction::All => self.translate_condition(body),
            Reduction::Min | Reduction::Max => {
                self.in_ordered_region(&[body], self.kind, |this| this.translate(body, &[]))
            }
            Reduction::Sum | Reduction::Prod => self.translate(body, summed),
        }
    }

    /// Runs `translate` for an operation that orders its `operands`, such as `<` or `max`. The region has this `kind`,
    /// but at most float. Fails if an operand is complex.
    pub fn in_ordered_region(
        &mut self,
        operands: &[&ExprSyntax],
        kind: NumberKind,
        translate: impl FnOnce(&mut Self) -> ArrayResult,
    ) -> ArrayResult {
        if let Some(complex) = operands.iter().find(|operand| typing::kind(operand, self.scope) == NumberKind::Complex)
        {
            return Err(Diagnostic::new(complex.span, "complex numbers have no order")
                .help("take `abs(...)`, or the real part with `f64(...)`"));
        }
        self.in_region(self.precision, kind.min(NumberKind::Float), translate)
    }

    /// Translates the `operands` in the current region, and applies `operator` to them elementwise.
    pub fn apply(
        &mut self,
        operator: Operator,
        operands: &[&ExprSyntax<'s>],
        summed: &[Lexeme<'s>],
        at: Span,
    ) -> ArrayResult {
        let operands = operands.iter().map(|operand| self.translate(operand, summed)).collect::<Result<_, _>>()?;
        self.elementwise_of(operator, operands, at)
    }

    /// Broadcasts the `operands` to one shape, and applies `operator` to their elements.
    pub fn elementwise_of(&mut self, operator: Operator, operands: Vec<ArrayExpr>, at: Span) -> ArrayResult {
        ArrayExpr::elementwise(operator, self.scope.conform_all(operands), at)
    }

    /// Adds a `let` of `value`, over its `axes` and any other indices that it uses. Returns a read of that.
    pub fn name_value(&mut self, name: &str, axes: &[IndexVar], value: Expr, span: Span) -> Result<Expr, Diagnostic> {
        let indices = indices_to_store(axes, &value, span)?;
        let (statement, read) = self.scope.temporary(name, indices, value.substitute(&[]), span);
        self.scope.steps.push(Step::Compute(statement));
        Ok(read)
    }

    /// Translates the outermost operation of `expr`. The result may have a narrower type than the region, and the
    /// caller casts it.
    fn operation(&mut self, expr: &ExprSyntax<'s>, summed: &[Lexeme<'s>]) -> ArrayResult {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Number(digits) => {
                let fraction = || Number::float(digits.parse().expect("the lexer matched a number"));
                let number = digits.parse::<u64>().map_or_else(|_| fraction(), |whole| Number::integer(whole.into()));
                Ok(ArrayExpr::scalar(Expr::literal(number, self.element()), span))
            }
            ExprKind::Text => Err(Diagnostic::new(span, "a string is not a value")),
            ExprKind::Name(text) => self.name(Lexeme { text, span }),
            ExprKind::Subscripted(name, subscripts) => {
                Ok(ArrayExpr::scalar(self.read_element(*name, subscripts, span)?, span))
            }
            ExprKind::Sliced(operand, subscripts) => {
                let array = self.translate(operand, summed)?;
                self.slice(array, subscripts, span)
            }
            ExprKind::Range(_) => Err(Diagnostic::new(span, "a range is not a value")),
            ExprKind::Call(function, arguments) => self.call(*function, arguments, summed, span),
            ExprKind::Reduction(name, indices, body) => self.reduction(*name, indices, body, summed),
            ExprKind::Attribute(operand, name) => self.translate(operand, summed)?.attribute(*name, span),
            ExprKind::Unary(symbol @ Lexeme { text: "-", .. }, operand) => {
                // A negative number is real. Negating a complex 1 would give `-1 - 0j`, whose square root is `-1j`.
                let is_a_number = matches!(operand.kind, ExprKind::Number(_));
                let kind = if is_a_number { self.kind.min(NumberKind::Float) } else { self.kind };
                self.in_region(self.precision, kind, |this| this.apply(Operator::NEG, &[operand], summed, symbol.span))
            }
            ExprKind::Unary(symbol, operand) => ArrayExpr::elementwise(
                Operator::Arith(Opcode::Not),
                vec![self.translate_condition(operand)?],
                symbol.span,
            ),
            ExprKind::Binary(symbol, left, right) => self.binary(*symbol, left, right, summed),
        }
    }

    fn binary(
        &mut self,
        symbol: Lexeme,
        left: &ExprSyntax<'s>,
        right: &ExprSyntax<'s>,
        summed: &[Lexeme<'s>],
    ) -> ArrayResult {
        let operator = match symbol.text {
            "+" => Operator::ADD,
            "-" => Operator::SUB,
            "*" => Operator::MUL,
            "/" => Operator::DIV,
            "@" => {
                let mut factors = [self.translate(left, summed)?, self.translate(right, summed)?];
                if let (left @ 1.., right @ 1..) = (factors[0].axes.len(), factors[1].axes.len()) {
                    let [first, second] = factors;
                    factors = self.scope.conform_pair((first, left - 1), (second, right.saturating_sub(2)));
                }
                let [left, right] = factors;
                return left.matmul(right, symbol.span);
            }
            "&&" | "||" => {
                let operands = vec![self.translate_condition(left)?, self.translate_condition(right)?];
                return self.elementwise_of(
                    if symbol.text == "&&" { Operator::AND } else { Operator::OR },
                    operands,
                    symbol.span,
                );
            }
            _ => return self.comparison(symbol, left, right),
        };
        self.apply(operator, &[left, right], summed, symbol.span)
    }

    /// Translates a name without subscripts. It is looked up as a tensor, then as an index, then as a dimension, and
    /// last as `inf`.
    fn name(&self, name: Lexeme) -> ArrayResult {
        let element = match self.index(name.text) {
            _ if self.scope.element_of(name.text).is_some() => None,
            Some((index, _)) => Some(Expr::Coordinate(index.into())),
            None if let Some(size) = self.scope.dimensions.get(name.text) => {
                Some(Expr::Coordinate(Term::Size(size.clone()).into()))
            }
            None => (name.text == "inf").then(|| Expr::Literal(Number::float(f64::INFINITY), self.element())),
        };
        element.map_or_else(
            || Ok(ArrayExpr::whole(&self.scope.tensor(name)?, name.span)),
            |element| Ok(ArrayExpr::scalar(element, name.span)),
        )
    }

    fn reduction(
        &mut self,
        name: Lexeme,
        indices: &[ExprSyntax<'s>],
        body: &ExprSyntax<'s>,
        summed: &[Lexeme<'s>],
    ) -> ArrayResult {
        let (is_a_count, is_a_search) = (name.text == "count", matches!(name.text, "argmax" | "argmin"));
        let reduction = Reduction::from_name(name.text)
            .or((is_a_count || is_a_search).then_some(Reduction::Sum))
            .ok_or_else(|| {
                Diagnostic::new(name.span, format!("unknown reduction `{}`", name.text)).suggest(
                    name.text,
                    "reductions",
                    Reduction::NAMES.into_iter().chain(["count", "argmax", "argmin"]),
                )
            })?;
        let plain = |index: &ExprSyntax<'s>| {
            index.as_name().ok_or_else(|| Diagnostic::new(index.span, "a reduction runs over plain indices"))
        };
        let names: Vec<Lexeme> = indices.iter().map(plain).collect::<Result<_, _>>()?;
        check_no_repeats("index", names.iter().copied())?;
        if is_a_search {
            return self.best_index_of(name, &names, body);
        }
        self.with_reduction(reduction, &names, body, |this| match is_a_count {
            true => this.one_for_each_entry(body),
            false => this.reduction_terms(reduction, body, summed),
        })
    }
}
