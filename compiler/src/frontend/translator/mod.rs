//! Checks an expression and translates it into index notation.

mod call;
mod comparison;
mod gather;
pub mod left_side;
mod subscript;

use sparsec_dialects::{Diagnostic, Dim, Number, NumberKind, Opcode, Reduction, Scalar, Span};

use crate::frontend::array::Array;
use crate::frontend::ast::{self, ExprKind, Name, no_repeats};
use crate::frontend::implicit_sum;
use crate::frontend::scope::Scope;
use crate::frontend::typing::{self, Precision};
use crate::tensor::{Expr, IndexVar, Operator, Term, reduce};

/// The translation of one statement.
pub struct Translator<'a, 's> {
    pub scope: &'a mut Scope<'s>,
    pub statement: &'a ast::Statement<'s>,
    /// The indices in reach, innermost last, each with the text that gave it its size.
    pub indices: Vec<(IndexVar, Span)>,
    pub precision: Precision,
    /// That of the current region.
    pub kind: NumberKind,
}

pub type Translated = Result<Array, Diagnostic>;

impl<'a, 's> Translator<'a, 's> {
    pub fn new(
        scope: &'a mut Scope<'s>,
        statement: &'a ast::Statement<'s>,
        precision: Precision,
        kind: NumberKind,
    ) -> Self {
        Translator { scope, statement, indices: Vec::new(), precision, kind }
    }

    pub fn element(&self) -> Scalar {
        self.precision.element(self.kind)
    }

    /// What `translate` makes in a region of its own.
    pub fn in_region(
        &mut self,
        precision: Precision,
        kind: NumberKind,
        translate: impl FnOnce(&mut Self) -> Translated,
    ) -> Translated {
        let outer = (std::mem::replace(&mut self.precision, precision), std::mem::replace(&mut self.kind, kind));
        let array = translate(self);
        (self.precision, self.kind) = outer;
        array
    }

    /// Translates `expr` in the current region's type, summed over those of the indices `summed` that it uses.
    pub fn array(&mut self, expr: &ast::Expr<'s>, summed: &[Name<'s>]) -> Translated {
        let (mut here, mut deeper) = (Vec::new(), Vec::new());
        for &name in summed {
            let is_value = self.scope.element_of(name.text).is_none();
            if implicit_sum::uses(expr, name.text, is_value) {
                if implicit_sum::stops_at(expr, name.text, is_value)? { &mut here } else { &mut deeper }.push(name);
            }
        }
        self.reducing(Reduction::Sum, &here, expr, |this| {
            let (array, element) = (this.operation(expr, &deeper)?, this.element());
            Ok(array.map(expr.span, |value| value.cast(element)))
        })
    }

    /// Whether `expr` is not zero.
    pub fn truth(&mut self, expr: &ast::Expr<'s>) -> Translated {
        Ok(self.by_itself(expr)?.map(expr.span, |value| value.cast(Scalar::Bool)))
    }

    /// `expr` in the type of its own operands.
    pub fn by_itself(&mut self, expr: &ast::Expr<'s>) -> Translated {
        let (precision, kind) = (self.precision.inside(&[expr], self.scope), typing::kind(expr, self.scope));
        self.in_region(precision, kind, |this| this.array(expr, &[]))
    }

    /// What `translate` makes of `body`, reduced over the indices `names`.
    fn reducing(
        &mut self,
        reduction: Reduction,
        names: &[Name<'s>],
        body: &ast::Expr<'s>,
        translate: impl FnOnce(&mut Self) -> Translated,
    ) -> Translated {
        let indices: Vec<IndexVar> = names.iter().map(|&name| self.bind(name, body)).collect::<Result<_, _>>()?;
        let array = translate(self)?;
        self.indices.truncate(self.indices.len() - indices.len());
        Ok(array.map(body.span, |element| reduce(reduction, &indices, element)))
    }

    /// The terms of a reduction, in a type that it takes.
    pub fn terms(&mut self, reduction: Reduction, body: &ast::Expr<'s>, summed: &[Name<'s>]) -> Translated {
        match reduction {
            Reduction::Any | Reduction::All => self.truth(body),
            Reduction::Min | Reduction::Max => self.ordered(&[body], self.kind, |this| this.array(body, &[])),
            Reduction::Sum | Reduction::Prod => self.array(body, summed),
        }
    }

    /// Runs `translate` in a real region of at least this `kind`, as `operands` are to be put in order.
    pub fn ordered(
        &mut self,
        operands: &[&ast::Expr],
        kind: NumberKind,
        translate: impl FnOnce(&mut Self) -> Translated,
    ) -> Translated {
        if let Some(complex) = operands.iter().find(|operand| typing::kind(operand, self.scope) == NumberKind::Complex)
        {
            return Err(Diagnostic::new(complex.span, "complex numbers have no order")
                .help("take `abs(...)`, or the real part with `f64(...)`"));
        }
        self.in_region(self.precision, kind.min(NumberKind::Float), translate)
    }

    pub fn apply(
        &mut self,
        operator: Operator,
        operands: &[&ast::Expr<'s>],
        summed: &[Name<'s>],
        at: Span,
    ) -> Translated {
        let operands = operands.iter().map(|operand| self.array(operand, summed)).collect::<Result<_, _>>()?;
        Array::elementwise(operator, operands, at)
    }

    /// The result may be of a narrower kind than the region.
    fn operation(&mut self, expr: &ast::Expr<'s>, summed: &[Name<'s>]) -> Translated {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Number(digits) => {
                let fraction = || Number::float(digits.parse().expect("the lexer matched a number"));
                let number = digits.parse::<u64>().map_or_else(|_| fraction(), |whole| Number::integer(whole.into()));
                Ok(Array::scalar(Expr::literal(number, self.element()), span))
            }
            ExprKind::Text => Err(Diagnostic::new(span, "a string is not a value")),
            ExprKind::Name(text) => self.name(Name { text, span }),
            ExprKind::Subscripted(name, subscripts) => {
                Ok(Array::scalar(self.element_at(*name, subscripts, span)?, span))
            }
            ExprKind::Call(function, arguments) => self.call(*function, arguments, summed, span),
            ExprKind::Reduction(name, indices, body) => self.reduction(*name, indices, body, summed),
            ExprKind::Attribute(operand, name) => self.array(operand, summed)?.attribute(*name, span),
            ExprKind::Unary(symbol @ Name { text: "-", .. }, operand) => {
                self.apply(Operator::NEG, &[operand], summed, symbol.span)
            }
            ExprKind::Unary(symbol, operand) => {
                Array::elementwise(Operator::Arith(Opcode::Not), vec![self.truth(operand)?], symbol.span)
            }
            ExprKind::Binary(symbol, left, right) => self.binary(*symbol, left, right, summed),
        }
    }

    fn binary(&mut self, symbol: Name, left: &ast::Expr<'s>, right: &ast::Expr<'s>, summed: &[Name<'s>]) -> Translated {
        let operator = match symbol.text {
            "+" => Operator::ADD,
            "-" => Operator::SUB,
            "*" => Operator::MUL,
            "/" => Operator::DIV,
            "@" => return self.array(left, summed)?.matmul(self.array(right, summed)?, symbol.span),
            "&&" => return Array::elementwise(Operator::AND, vec![self.truth(left)?, self.truth(right)?], symbol.span),
            "||" => return Array::elementwise(Operator::OR, vec![self.truth(left)?, self.truth(right)?], symbol.span),
            _ => return self.comparison(symbol, left, right),
        };
        self.apply(operator, &[left, right], summed, symbol.span)
    }

    /// A bare name is a tensor, else an index, else a dimension.
    fn name(&self, name: Name) -> Translated {
        let element = match self.index(name.text) {
            _ if self.scope.element_of(name.text).is_some() => None,
            Some((index, _)) => Some(Expr::Coordinate(index.into())),
            None if self.scope.has_dimension(name.text) => {
                Some(Expr::Coordinate(Term::Size(Dim::Named(name.text.into())).into()))
            }
            None => (name.text == "inf").then(|| Expr::Literal(Number::float(f64::INFINITY), self.element())),
        };
        element.map_or_else(
            || Ok(Array::whole(&self.scope.tensor(name)?, name.span)),
            |element| Ok(Array::scalar(element, name.span)),
        )
    }

    fn reduction(
        &mut self,
        name: Name,
        indices: &[ast::Expr<'s>],
        body: &ast::Expr<'s>,
        summed: &[Name<'s>],
    ) -> Translated {
        let reduction = Reduction::from_name(name.text).ok_or_else(|| {
            Diagnostic::new(name.span, format!("unknown reduction `{}`", name.text)).suggest(
                name.text,
                "reductions",
                Reduction::NAMES,
            )
        })?;
        let plain = |index: &ast::Expr<'s>| {
            index.as_name().ok_or_else(|| Diagnostic::new(index.span, "a reduction runs over plain indices"))
        };
        let names: Vec<Name> = indices.iter().map(plain).collect::<Result<_, _>>()?;
        no_repeats("index", names.iter().copied())?;
        self.reducing(reduction, &names, body, |this| this.terms(reduction, body, summed))
    }
}
