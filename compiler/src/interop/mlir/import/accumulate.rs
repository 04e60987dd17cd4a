//! Reductions. MLIR writes each as a step from the running total to the next, and this finds which one that is.

use sparsec_dialects::{Diagnostic, Number, NumberKind, Predicate, Reduction, Scalar};
use sparsec_mlir_messages::{Operation, Place};

use super::arithmetic::{cast, choose, signed, unsigned};
use super::identity::{self, Outs};
use super::semiring::{only_where, stored};
use super::tensors::Contents;
use super::{Importer, Imports, Known, span};
use crate::tensor::*;

/// The running total of an output, with what one step has put into it so far.
#[derive(Clone)]
pub struct Partial {
    /// The block's argument that it began as.
    pub output: u64,
    /// Its element of `outs`.
    pub start: Expr,
    /// The term is in the type in which the reduction computes.
    step: Option<(Reduction, Expr)>,
    /// That of a `sparse_tensor.reduce`, with the operation's place.
    identity: Option<(Expr, Option<Place>)>,
}

/// A comparison of a running total with a term, which a `select` may make a minimum or a maximum of.
#[derive(Clone)]
pub struct Comparison {
    output: u64,
    term: u64,
    /// Whether it holds where the term is the smaller, and where the term is NaN.
    holds_if_less: bool,
    holds_if_nan: bool,
    is_unsigned: bool,
}

fn without_nan(reduction: Reduction, term: Expr) -> Expr {
    if !term.element().is_float() {
        return term;
    }
    let identity = Expr::literal(reduction.identity(term.element()), term.element());
    choose(Expr::apply(Operator::Compare(Predicate::NotEqual), [term.clone(), term.clone()]), identity, term)
}

impl Partial {
    pub fn new(output: u64, start: Expr) -> Partial {
        Partial { output, start, step: None, identity: None }
    }

    /// `None` if the step already is another reduction.
    fn with(&self, reduction: Reduction, term: Expr) -> Option<Partial> {
        let term = match &self.step {
            Some((own, first)) if *own == reduction && first.element() == term.element() => {
                Expr::apply(Operator::combining(reduction), [first.clone(), term])
            }
            Some(_) => return None,
            None => term,
        };
        (term.nodes() <= MAX_NODES && term.depth() <= MAX_DEPTH)
            .then(|| Partial { step: Some((reduction, term)), ..self.clone() })
    }

    /// The step, such as `total || true` or `total * 0`, that MLIR has folded to this `constant`.
    pub fn absorbed_by(&self, constant: &Expr) -> Option<Partial> {
        let Expr::Literal(number, ty) = *constant else { return None };
        let reduction = match ty.kind() {
            NumberKind::Bool if number == Number::ZERO => Reduction::All,
            NumberKind::Bool => Reduction::Any,
            NumberKind::Integer if number == Number::ZERO => Reduction::Prod,
            NumberKind::Integer if number == Reduction::Min.identity(ty) => Reduction::Max,
            NumberKind::Integer if number == Reduction::Max.identity(ty) => Reduction::Min,
            _ => return None,
        };
        self.with(reduction, constant.clone())
    }
}

/// Moves out of a sum the factors and the condition that its loops leave alone, as the front end does.
fn factored(expr: Expr) -> Expr {
    let Expr::Reduce(Reduction::Sum, loops, term) = &expr else { return expr };
    let (indices, ty) = (Loop::indices(loops), expr.element());
    let varies = |own: &Expr| indices.iter().any(|index| own.uses(index));
    let sum = |term| factored(Expr::reduce(Reduction::Sum, &indices, term));
    if let Expr::Apply(Operator::WHERE, operands) = &**term
        && let [condition, value, otherwise] = &operands[..]
        && !varies(condition)
        && otherwise.fill() == Fill::Constant(Number::ZERO)
    {
        return choose(condition.clone(), sum(value.clone()), otherwise.clone());
    }
    match term.factors().into_iter().cloned().partition::<Vec<_>, _>(varies) {
        (inner, outer) if inner.is_empty() || outer.is_empty() => expr,
        (inner, outer) => Expr::product(outer.into_iter().chain([sum(Expr::product(inner, ty))]), ty),
    }
}

impl Importer<'_> {
    pub(super) fn unknown_reduction(&self) -> Diagnostic {
        self.refusal(" as part of this reduction")
            .help("a reduction must be a sum, a product, a minimum, a maximum, or an `and` or an `or` of `i1`")
    }

    /// The element of the result, once the steps over `reduced` have run on `outs`.
    pub(super) fn total(&self, partial: &Partial, reduced: &[IndexVar], outs: &Outs) -> Imports<Expr> {
        let Some((reduction, term)) = partial.step.clone() else { return Ok(partial.start.clone()) };
        let (ty, is_dense) = (term.element(), outs.held.ty.encoding.is_dense());
        let (neutral, is_empty) =
            (Expr::literal(reduction.identity(ty), ty), matches!(outs.held.contents, Contents::Empty));
        let start = match &partial.identity {
            Some((identity, place)) => {
                identity::start(identity, &partial.start, outs, reduction, ty).ok_or_else(|| {
                    let message = "`sparse_tensor.reduce` cannot be imported with this identity: \
                    MLIR's order of loops would decide whether it starts from that or from `outs`";
                    Diagnostic::new(span(self.source, *place), message)
                        .help("fill `outs` with the identity, or use a neutral constant, such as 0 for a sum")
                })?
            }
            None if is_empty && is_dense => neutral.clone(),
            None if is_empty => Expr::literal(Number::ZERO, ty),
            None => partial.start.clone(),
        };
        let start =
            if ty.is_signed_integer() || !start.element().is_signed_integer() { start } else { unsigned(start) };
        // Where only values count, absent terms need not be visited.
        let term = match term {
            Expr::Apply(Operator::Everywhere, mut inner) if is_dense => inner.remove(0),
            term => term,
        };
        let (start, terms) = (cast(start, ty), factored(reduce(reduction, reduced, term)));
        let is_custom_and_sparse = partial.identity.is_some() && !is_dense;
        let mut total = terms.clone();
        if *(if is_dense { identity::value_of(&start) } else { &start }) != neutral {
            total = Expr::apply(Operator::combining(reduction), [start, total]);
            // The identity alone makes no entry.
            if is_custom_and_sparse && is_empty && terms.fill().is_sparse() {
                total = only_where(terms.pattern(), total.made_full());
            }
        }
        if is_custom_and_sparse && total.fill().is_sparse() && total.fill() != Fill::ZERO {
            total = Expr::apply(Operator::Otherwise(Number::ZERO), [total]);
        }
        Ok(total.cast(outs.held.ty.element))
    }

    /// An operation that has a running total, or a comparison of one, among its operands.
    pub(super) fn accumulate(&mut self, op: &Operation) -> Imports<Known> {
        let operands = Vec::from_iter(op.operands.iter().filter_map(|own| self.known.get(&own.id)));
        let made = match (&*op.name, &operands[..]) {
            ("arith.extf" | "arith.truncf", [total]) => Some((*total).clone()),
            ("arith.cmpf" | "arith.cmpi", [Known::Partial(total), Known::Scalar(_)]) if total.step.is_none() => {
                compared(op, total, 1)
            }
            ("arith.cmpf" | "arith.cmpi", [Known::Scalar(_), Known::Partial(total)]) if total.step.is_none() => {
                compared(op, total, 0)
            }
            ("arith.select", [condition, then, otherwise]) => {
                selected(op, condition, then, otherwise).map(Known::Partial)
            }
            ("math.fma", [Known::Scalar(x), Known::Scalar(y), Known::Partial(total)]) => total
                .with(Reduction::Sum, Expr::apply(Operator::MUL, [x, y].map(|own| signed(own.clone()))))
                .map(Known::Partial),
            ("arith.subf" | "arith.subi" | "complex.sub", [Known::Partial(total), Known::Scalar(term)])
                if term.element() != Scalar::Bool =>
            {
                total.with(Reduction::Sum, Expr::apply(Operator::NEG, [signed(term.clone())])).map(Known::Partial)
            }
            (name, [Known::Partial(total), Known::Scalar(term)] | [Known::Scalar(term), Known::Partial(total)]) => {
                step(name, term.clone()).and_then(|(reduction, term)| total.with(reduction, term)).map(Known::Partial)
            }
            _ => None,
        };
        made.ok_or_else(|| self.unknown_reduction())
    }

    /// `sparse_tensor.reduce`, which leaves out the terms that are missing.
    pub(super) fn reduce(&mut self, op: &Operation) -> Imports<Known> {
        let at = op.operands[..2].iter().position(|own| matches!(self.known.get(&own.id), Some(Known::Partial(_))));
        let at = at.ok_or_else(|| self.refusal(" unless an operand is the output of a reduction"))?;
        let ((_, total), (value, term)) = (self.repeated(&op.operands[at])?, self.repeated(&op.operands[1 - at])?);
        let (Known::Partial(total), Known::Scalar(_)) = (total, &term) else { return Err(self.unknown_reduction()) };
        let mut arguments = vec![term];
        arguments.insert(at, Known::Partial(Partial { step: None, ..total.clone() }));
        let yielded = self.region(&op.regions[0], arguments)?;
        self.enter(op);
        let Some(Known::Partial(Partial { step: Some((reduction, term)), .. })) = yielded else {
            return Err(self.unknown_reduction());
        };
        let identity = reduction.identity(term.element());
        let term = match value.fill() {
            Fill::Absent(fill) if term == value && fill == identity => term,
            Fill::Absent(_) if term == value => Expr::apply(Operator::Otherwise(identity), [term]),
            Fill::Absent(_) => {
                choose(stored(&value), term.clone().made_full(), Expr::literal(identity, term.element()))
            }
            _ => term,
        };
        let total = total.with(reduction, term).ok_or_else(|| self.unknown_reduction())?;
        let identity = self.scalar(&op.operands[2])?;
        if !identity.indices().is_empty() || total.identity.as_ref().is_some_and(|first| first.0 != identity) {
            return Err(self.refusal(" unless its identity is one value for the whole reduction"));
        }
        Ok(Known::Partial(Partial { identity: Some((identity, self.place)), ..total }))
    }
}

/// The reduction that the operation `name` is a step of, and its term.
fn step(name: &str, term: Expr) -> Option<(Reduction, Expr)> {
    use Reduction::*;
    Some(match (name.strip_prefix("arith.").unwrap_or(name), term.element() == Scalar::Bool) {
        ("ori" | "maxui" | "minsi", true) => (Any, term),
        ("andi" | "muli" | "minui" | "maxsi", true) => (All, term),
        ("addf" | "addi" | "complex.add", false) => (Sum, signed(term)),
        ("mulf" | "muli" | "complex.mul", false) => (Prod, signed(term)),
        ("minimumf" | "minsi", _) => (Min, signed(term)),
        ("maximumf" | "maxsi", _) => (Max, signed(term)),
        ("minui", _) => (Min, unsigned(term)),
        ("maxui", _) => (Max, unsigned(term)),
        ("minnumf", _) => (Min, without_nan(Min, signed(term))),
        ("maxnumf", _) => (Max, without_nan(Max, signed(term))),
        _ => return None,
    })
}

/// A comparison whose operand with this number is the `term`.
fn compared(op: &Operation, total: &Partial, term: usize) -> Option<Known> {
    let predicate = op.attribute("predicate")?.as_integer()?;
    let (is_less, is_other_kind) = match (op.name == "arith.cmpf", predicate) {
        (true, 2..=5 | 9..=12) => (matches!(predicate, 4 | 5 | 11 | 12), predicate >= 9),
        (false, 2..=9) => (matches!(predicate, 2 | 3 | 6 | 7), predicate >= 6),
        _ => return None,
    };
    let is_float = op.name == "arith.cmpf";
    Some(Known::Comparison(Comparison {
        output: total.output,
        term: op.operands[term].id,
        holds_if_less: is_less == (term == 0),
        holds_if_nan: is_other_kind && is_float,
        is_unsigned: is_other_kind && !is_float,
    }))
}

fn selected(op: &Operation, condition: &Known, then: &Known, otherwise: &Known) -> Option<Partial> {
    match (condition, then, otherwise) {
        (Known::Comparison(test), Known::Scalar(term), Known::Partial(total))
        | (Known::Comparison(test), Known::Partial(total), Known::Scalar(term)) => {
            let takes_if_it_holds = matches!(then, Known::Scalar(_));
            let reduction = if test.holds_if_less == takes_if_it_holds { Reduction::Min } else { Reduction::Max };
            let term = if test.is_unsigned { unsigned(term.clone()) } else { signed(term.clone()) };
            let term = if test.holds_if_nan == takes_if_it_holds { term } else { without_nan(reduction, term) };
            let is_the_same = op.operands[if takes_if_it_holds { 1 } else { 2 }].id == test.term
                && total.output == test.output
                && total.step.is_none();
            total.with(reduction, term).filter(|_| is_the_same)
        }
        (Known::Scalar(condition), Known::Partial(then), Known::Partial(otherwise))
            if then.output == otherwise.output =>
        {
            let (reduction, some) = then.step.as_ref().or(otherwise.step.as_ref())?;
            let term = |side: &Partial| match &side.step {
                Some((own, term)) => (own == reduction && term.element() == some.element()).then(|| term.clone()),
                None => Some(Expr::literal(reduction.identity(some.element()), some.element())),
            };
            let identity = match (&then.identity, &otherwise.identity) {
                (Some(first), Some(second)) if first.0 != second.0 => return None,
                (first, second) => first.as_ref().or(second.as_ref()).cloned(),
            };
            Partial { step: None, identity, ..then.clone() }
                .with(*reduction, choose(condition.clone(), term(then)?, term(otherwise)?))
        }
        _ => None,
    }
}
