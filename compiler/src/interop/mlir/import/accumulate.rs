//! Recognises reductions. MLIR writes a reduction as a step from one running total to the next, in arbitrary
//! arithmetic. sparsec needs to know which reduction it is, and what the term is, so that it can skip and reorder
//! terms.
//!
//! ```text
//! %next = arith.addf %total, %term                  =>    sum(term)
//!
//! %is_larger = arith.cmpf ogt, %term, %total        =>    max(term), with NaN terms left out
//! %next = arith.select %is_larger, %term, %total
//! ```
//!
//! The importer follows the running total through the body as a [`RunningTotal`], and refuses any use of it that is not
//! a step of a known reduction.

use sparsec_dialects::{Diagnostic, Number, NumberKind, Predicate, Reduction, Scalar};
use sparsec_mlir_messages::{LineColumn, ParsedOp};

use super::arithmetic::{cast, choose, signed, unsigned};
use super::identity::{self, ReductionOutput};
use super::semiring::{only_where, stored};
use super::tensors::ImportedContents;
use super::{ImportResult, ImportedValue, Importer, span};
use crate::tensor::*;

/// The running total of one output of a `linalg.generic`, and what the body has combined with it so far.
#[derive(Clone)]
pub struct RunningTotal {
    /// The id of the output's block argument.
    pub output: u64,
    /// The initial value: this output's element of `outs`.
    pub start: Expr,
    /// The reduction and its term, or `None` if nothing has been combined with the total yet. The term has the type in
    /// which the reduction computes.
    step: Option<(Reduction, Expr)>,
    /// If the step is a `sparse_tensor.reduce`: its identity operand, and its place in the text.
    identity: Option<(Expr, Option<LineColumn>)>,
}

/// A comparison of a running total with a term. An `arith.select` on it may turn out to be a minimum or a maximum.
#[derive(Clone)]
pub struct TotalComparison {
    /// The id of the block argument that the running total started as.
    output: u64,
    /// The id of the term.
    term: u64,
    /// Whether the comparison is true when the term is less than the total.
    holds_if_less: bool,
    /// Whether the comparison is true when the term is NaN.
    holds_if_nan: bool,
    is_unsigned: bool,
}

/// Replaces a NaN `term` by the reduction's identity, for the forms of minimum and maximum that ignore NaN.
fn without_nan(reduction: Reduction, term: Expr) -> Expr {
    if !term.element().is_float() {
        return term;
    }
    let identity = Expr::literal(reduction.identity(term.element()), term.element());
    choose(Expr::apply(Operator::Compare(Predicate::NotEqual), [term.clone(), term.clone()]), identity, term)
}

impl RunningTotal {
    pub fn new(output: u64, start: Expr) -> RunningTotal {
        RunningTotal { output, start, step: None, identity: None }
    }

    /// Combines one more `term` with the total. Returns `None` if the total is already part of a different reduction,
    /// or if the combined term is too large.
    fn with_term(&self, reduction: Reduction, term: Expr) -> Option<RunningTotal> {
        let term = match &self.step {
            Some((earlier, first)) if *earlier == reduction && first.element() == term.element() => {
                Expr::apply(Operator::combining(reduction), [first.clone(), term])
            }
            Some(_) => return None,
            None => term,
        };
        (term.node_count() <= MAX_NODES && term.depth() <= MAX_DEPTH)
            .then(|| RunningTotal { step: Some((reduction, term)), ..self.clone() })
    }

    /// Recovers a step that MLIR has folded to `constant`, such as `total || true` or `total * 0`. Returns `None` if
    /// the constant is not the absorbing element of any reduction.
    pub fn absorbed_by(&self, constant: &Expr) -> Option<RunningTotal> {
        let Expr::Literal(number, ty) = *constant else { return None };
        let reduction = match ty.kind() {
            NumberKind::Bool if number == Number::ZERO => Reduction::All,
            NumberKind::Bool => Reduction::Any,
            NumberKind::Integer if number == Number::ZERO => Reduction::Prod,
            NumberKind::Integer if number == Reduction::Min.identity(ty) => Reduction::Max,
            NumberKind::Integer if number == Reduction::Max.identity(ty) => Reduction::Min,
            _ => return None,
        };
        self.with_term(reduction, constant.clone())
    }
}

/// Moves loop-invariant factors and conditions out of a sum, as the front end does: `sum[k](s * a[k])` becomes `s *
/// sum[k](a[k])`.
fn factor_out_invariants(expr: Expr) -> Expr {
    let Expr::Reduce(Reduction::Sum, loops, term) = &expr else { return expr };
    let (indices, ty) = (Loop::indices(loops), expr.element());
    let varies = |expr: &Expr| indices.iter().any(|index| expr.uses(index));
    let sum = |term| factor_out_invariants(Expr::reduce(Reduction::Sum, &indices, term));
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

    /// The final value of an output element: its initial value, combined with the reduction of the term over the
    /// indices `reduced`.
    pub(super) fn final_value(
        &self,
        running_total: &RunningTotal,
        reduced: &[IndexVar],
        outs: &ReductionOutput,
    ) -> ImportResult<Expr> {
        let Some((reduction, term)) = running_total.step.clone() else { return Ok(running_total.start.clone()) };
        let (ty, is_dense) = (term.element(), outs.tensor.ty.encoding.is_dense());
        let (neutral, is_empty) =
            (Expr::literal(reduction.identity(ty), ty), matches!(outs.tensor.contents, ImportedContents::Empty));
        let start = match &running_total.identity {
            Some((identity, place)) => identity::start(identity, &running_total.start, outs, reduction, ty)
                .ok_or_else(|| {
                    let message = "`sparse_tensor.reduce` cannot be imported with this identity: \
                    MLIR's order of loops would decide whether it starts from that or from `outs`";
                    Diagnostic::unsupported(span(self.source, *place), message)
                        .help("fill `outs` with the identity, or use a neutral constant, such as 0 for a sum")
                })?,
            None if is_empty && is_dense => neutral.clone(),
            None if is_empty => Expr::literal(Number::ZERO, ty),
            None => running_total.start.clone(),
        };
        let start =
            if ty.is_signed_integer() || !start.element().is_signed_integer() { start } else { unsigned(start) };
        // A dense result has no pattern, so the term need not be made present everywhere, and its absent entries can be
        // skipped.
        let term = match term {
            Expr::Apply(Operator::Everywhere, mut inner) if is_dense => inner.remove(0),
            term => term,
        };
        let (start, terms) = (cast(start, ty), factor_out_invariants(reduce(reduction, reduced, term)));
        let is_custom_and_sparse = running_total.identity.is_some() && !is_dense;
        let mut total = terms.clone();
        if *(if is_dense { identity::value_of(&start) } else { &start }) != neutral {
            total = Expr::apply(Operator::combining(reduction), [start, total]);
            // The result has an entry only where some term is present. The identity alone does not create one.
            if is_custom_and_sparse && is_empty && terms.fill().is_sparse() {
                total = only_where(terms.pattern(), total.into_full());
            }
        }
        if is_custom_and_sparse && total.fill().is_sparse() && total.fill() != Fill::ZERO {
            total = Expr::apply(Operator::Otherwise(Number::ZERO), [total]);
        }
        Ok(total.cast(outs.tensor.ty.element))
    }

    /// Imports an operation whose operands include a running total, or a comparison with one.
    pub(super) fn import_accumulation(&mut self, op: &ParsedOp) -> ImportResult<ImportedValue> {
        let operands = Vec::from_iter(op.operands.iter().filter_map(|operand| self.values.get(&operand.id)));
        let imported = match (&*op.name, &operands[..]) {
            ("arith.extf" | "arith.truncf", [total]) => Some((*total).clone()),
            ("arith.cmpf" | "arith.cmpi", [ImportedValue::RunningTotal(total), ImportedValue::Scalar(_)])
                if total.step.is_none() =>
            {
                import_comparison(op, total, 1)
            }
            ("arith.cmpf" | "arith.cmpi", [ImportedValue::Scalar(_), ImportedValue::RunningTotal(total)])
                if total.step.is_none() =>
            {
                import_comparison(op, total, 0)
            }
            ("arith.select", [condition, then, otherwise]) => {
                import_select(op, condition, then, otherwise).map(ImportedValue::RunningTotal)
            }
            ("math.fma", [ImportedValue::Scalar(x), ImportedValue::Scalar(y), ImportedValue::RunningTotal(total)]) => {
                total
                    .with_term(Reduction::Sum, Expr::apply(Operator::MUL, [x, y].map(|factor| signed(factor.clone()))))
                    .map(ImportedValue::RunningTotal)
            }
            (
                "arith.subf" | "arith.subi" | "complex.sub",
                [ImportedValue::RunningTotal(total), ImportedValue::Scalar(term)],
            ) if term.element() != Scalar::Bool => total
                .with_term(Reduction::Sum, Expr::apply(Operator::NEG, [signed(term.clone())]))
                .map(ImportedValue::RunningTotal),
            (
                name,
                [ImportedValue::RunningTotal(total), ImportedValue::Scalar(term)]
                | [ImportedValue::Scalar(term), ImportedValue::RunningTotal(total)],
            ) => reduction_step(name, term.clone())
                .and_then(|(reduction, term)| total.with_term(reduction, term))
                .map(ImportedValue::RunningTotal),
            _ => None,
        };
        imported.ok_or_else(|| self.unknown_reduction())
    }

    /// Imports a `sparse_tensor.reduce`. It skips absent terms, so those are given the reduction's identity as their
    /// value.
    pub(super) fn import_reduce(&mut self, op: &ParsedOp) -> ImportResult<ImportedValue> {
        let total_position = op.operands[..2]
            .iter()
            .position(|operand| matches!(self.values.get(&operand.id), Some(ImportedValue::RunningTotal(_))));
        let total_position =
            total_position.ok_or_else(|| self.refusal(" unless an operand is the output of a reduction"))?;
        let ((_, total), (value, term)) = (
            self.semiring_operand(&op.operands[total_position])?,
            self.semiring_operand(&op.operands[1 - total_position])?,
        );
        let (ImportedValue::RunningTotal(total), ImportedValue::Scalar(_)) = (total, &term) else {
            return Err(self.unknown_reduction());
        };
        let mut arguments = vec![term];
        arguments.insert(total_position, ImportedValue::RunningTotal(RunningTotal { step: None, ..total.clone() }));
        let yielded = self.import_region(&op.regions[0], arguments)?;
        self.enter(op);
        let Some(ImportedValue::RunningTotal(RunningTotal { step: Some((reduction, term)), .. })) = yielded else {
            return Err(self.unknown_reduction());
        };
        let identity = reduction.identity(term.element());
        let term = match value.fill() {
            Fill::Absent(fill) if term == value && fill == identity => term,
            Fill::Absent(_) if term == value => Expr::apply(Operator::Otherwise(identity), [term]),
            Fill::Absent(_) => {
                choose(stored(&value), term.clone().into_full(), Expr::literal(identity, term.element()))
            }
            _ => term,
        };
        let total = total.with_term(reduction, term).ok_or_else(|| self.unknown_reduction())?;
        let identity = self.scalar(&op.operands[2])?;
        if !identity.indices().is_empty() || total.identity.as_ref().is_some_and(|first| first.0 != identity) {
            return Err(self.refusal(" unless its identity is one value for the whole reduction"));
        }
        Ok(ImportedValue::RunningTotal(RunningTotal { identity: Some((identity, self.place)), ..total }))
    }
}

/// If the operation called `name` combines a running total with `term`, returns which reduction that is, and the term
/// converted to the type in which the reduction computes.
fn reduction_step(name: &str, term: Expr) -> Option<(Reduction, Expr)> {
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

/// Imports a comparison of `total` with the operand at `term_position`. Returns `None` unless it is one of `<`, `<=`,
/// `>` and `>=`.
fn import_comparison(op: &ParsedOp, total: &RunningTotal, term_position: usize) -> Option<ImportedValue> {
    let predicate = op.attribute("predicate")?.as_integer()?;
    // `arith.cmpf` numbers ogt, oge, olt, ole as 2 to 5, and ugt, uge, ult, ule as 9 to 12. `arith.cmpi` numbers slt,
    // sle, sgt, sge as 2 to 5, and ult, ule, ugt, uge as 6 to 9.
    let (is_less, is_unordered_or_unsigned) = match (op.name == "arith.cmpf", predicate) {
        (true, 2..=5 | 9..=12) => (matches!(predicate, 4 | 5 | 11 | 12), predicate >= 9),
        (false, 2..=9) => (matches!(predicate, 2 | 3 | 6 | 7), predicate >= 6),
        _ => return None,
    };
    let is_float = op.name == "arith.cmpf";
    Some(ImportedValue::Comparison(TotalComparison {
        output: total.output,
        term: op.operands[term_position].id,
        holds_if_less: is_less == (term_position == 0),
        holds_if_nan: is_unordered_or_unsigned && is_float,
        is_unsigned: is_unordered_or_unsigned && !is_float,
    }))
}

/// Imports an `arith.select` that involves a running total. It either completes a minimum or a maximum, or chooses
/// between two updates of the same total. Returns `None` for anything else.
fn import_select(
    op: &ParsedOp,
    condition: &ImportedValue,
    then: &ImportedValue,
    otherwise: &ImportedValue,
) -> Option<RunningTotal> {
    match (condition, then, otherwise) {
        (ImportedValue::Comparison(test), ImportedValue::Scalar(term), ImportedValue::RunningTotal(total))
        | (ImportedValue::Comparison(test), ImportedValue::RunningTotal(total), ImportedValue::Scalar(term)) => {
            let takes_if_it_holds = matches!(then, ImportedValue::Scalar(_));
            let reduction = if test.holds_if_less == takes_if_it_holds { Reduction::Min } else { Reduction::Max };
            let term = if test.is_unsigned { unsigned(term.clone()) } else { signed(term.clone()) };
            let term = if test.holds_if_nan == takes_if_it_holds { term } else { without_nan(reduction, term) };
            let selects_compared_values = op.operands[if takes_if_it_holds { 1 } else { 2 }].id == test.term
                && total.output == test.output
                && total.step.is_none();
            total.with_term(reduction, term).filter(|_| selects_compared_values)
        }
        (
            ImportedValue::Scalar(condition),
            ImportedValue::RunningTotal(then),
            ImportedValue::RunningTotal(otherwise),
        ) if then.output == otherwise.output => {
            let (reduction, sample_term) = then.step.as_ref().or(otherwise.step.as_ref())?;
            let term = |side: &RunningTotal| match &side.step {
                Some((side_reduction, term)) => {
                    (side_reduction == reduction && term.element() == sample_term.element()).then(|| term.clone())
                }
                None => Some(Expr::literal(reduction.identity(sample_term.element()), sample_term.element())),
            };
            let identity = match (&then.identity, &otherwise.identity) {
                (Some(first), Some(second)) if first.0 != second.0 => return None,
                (first, second) => first.as_ref().or(second.as_ref()).cloned(),
            };
            RunningTotal { step: None, identity, ..then.clone() }
                .with_term(*reduction, choose(condition.clone(), term(then)?, term(otherwise)?))
        }
        _ => None,
    }
}
