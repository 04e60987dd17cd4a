//! The manual's rules for which elements of an expression are present. A function returns `None` for a case that the
//! rules leave open.

use super::arithmetic::Domain;
use super::value::Value;
use crate::model::{Op, Reduction};

/// Why a sparse expression has absent entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AbsenceCause {
    /// A tensor's format does not store them. A result keeps such a pattern, with any zeros in it.
    Format,
    /// Some for one reason and some for the other. The manual does not say whether a result then drops its zeros.
    Either,
    /// An affine subscript is out of range, or a test fails. A result drops the zeros of such an expression.
    Range,
}

#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    /// Every element is present.
    Full,
    Constant(Value),
    /// Some elements are absent, and have this fill value.
    Sparse(Value, AbsenceCause),
}

/// An operation is present where all the operands in any one of these lists are.
pub type Alternatives = Vec<Vec<usize>>;

impl Pattern {
    /// The fill value of a sparse expression, the value of a constant, or `None` for a full expression.
    pub fn default_value(self) -> Option<Value> {
        match self {
            Pattern::Full => None,
            Pattern::Constant(value) | Pattern::Sparse(value, _) => Some(value),
        }
    }

    fn cause(self) -> Option<AbsenceCause> {
        if let Pattern::Sparse(_, cause) = self { Some(cause) } else { None }
    }
}

const FULL: Option<(Pattern, Alternatives)> = Some((Pattern::Full, Vec::new()));

fn sparse(absent: Value, present: Alternatives, operands: &[Pattern]) -> Option<(Pattern, Alternatives)> {
    let causes =
        present.iter().filter_map(|required| required.iter().filter_map(|&operand| operands[operand].cause()).min());
    let cause = causes.reduce(|left, right| if left == right { left } else { AbsenceCause::Either })?;
    (!absent.float()?.re.is_nan()).then_some((Pattern::Sparse(absent, cause), present))
}

/// The alternatives for an operation that is present wherever any sparse one of `candidates` is.
fn any_of(candidates: impl IntoIterator<Item = usize>, operands: &[Pattern]) -> Alternatives {
    candidates.into_iter().filter(|&operand| operands[operand].cause().is_some()).map(|operand| vec![operand]).collect()
}

/// Returns the pattern of `op` on operands with these patterns, and where its result is present.
pub fn of_operation(op: Op, operands: &[Pattern], domain: Domain) -> Option<(Pattern, Alternatives)> {
    match (op, operands[0]) {
        (Op::Where, _) => return of_where(operands),
        (Op::Dense, _) => return FULL,
        (Op::Keep | Op::DropZeros, _) => return of_filter(operands, domain),
        (Op::Stored, Pattern::Constant(_)) => return None,
        (Op::Stored, Pattern::Sparse(..)) => return sparse(domain.convert(Value::ZERO), vec![vec![0]], operands),
        _ => {}
    }
    let mut deciding = Vec::new();
    for operand in 0..operands.len() {
        if let Absence::Annihilates(value) = effect_of_absence(op, operand, operands)? {
            deciding.push((operand, value));
        }
    }
    if let Some(&(_, value)) = deciding.first() {
        return sparse(domain.convert(value), vec![deciding.iter().map(|decider| decider.0).collect()], operands);
    }
    let Some(values) = operands.iter().map(|operand| operand.default_value()).collect::<Option<Vec<Value>>>() else {
        return FULL;
    };
    let (left, right) = (values[0], values[values.len() - 1]);
    let value = domain.apply(op, left, right);
    let present = any_of(0..operands.len(), operands);
    if present.is_empty() {
        return value.float().map(|_| (Pattern::Constant(value), present));
    }
    let divides_by_zero = op == Op::Div && left.truth()? && !right.truth()?;
    let are_finite = values.iter().all(|value| value.infinity().is_none());
    if (are_finite && (value.infinity().is_some() || divides_by_zero)) || (op == Op::Mul && !value.truth()?) {
        return FULL;
    }
    sparse(value, present, operands)
}

/// What an absent operand does to an operation.
enum Absence {
    /// The result is this value whatever the other operand is, as with 0 in a product.
    Annihilates(Value),
    DependsOnOther,
}

fn effect_of_absence(op: Op, operand: usize, operands: &[Pattern]) -> Option<Absence> {
    let Pattern::Sparse(absent, _) = operands[operand] else { return Some(Absence::DependsOnOther) };
    let result = match op {
        Op::Mul | Op::And => (!absent.truth()?).then_some(Value::ZERO),
        Op::Div if operand == 0 => (!absent.truth()?).then_some(Value::ZERO),
        Op::Or => absent.truth()?.then_some(Value::ONE),
        Op::Add | Op::Sub => {
            let term = |operand: usize| {
                let sign = if op == Op::Sub && operand == 1 { -1.0 } else { 1.0 };
                Some(sign * operands[operand].default_value()?.infinity()?)
            };
            term(operand).filter(|&infinity| term(1 - operand) != Some(-infinity)).map(Value::real)
        }
        _ => None,
    };
    Some(result.map_or(Absence::DependsOnOther, Absence::Annihilates))
}

/// The pattern of `keep` or `drop_zeros`, whose last operand is the test. The caller also drops what fails the test.
fn of_filter(operands: &[Pattern], domain: Domain) -> Option<(Pattern, Alternatives)> {
    let mut causes = Vec::new();
    let mut required = Vec::new();
    for (position, operand) in operands.iter().enumerate() {
        match *operand {
            Pattern::Constant(_) => return None,
            Pattern::Sparse(absent, cause) if !absent.truth()? => {
                causes.push(cause);
                required.push(position);
            }
            _ => {}
        }
    }
    let cause = causes.into_iter().min().unwrap_or(AbsenceCause::Range);
    Some((Pattern::Sparse(domain.convert(Value::ZERO), cause), vec![required]))
}

fn of_where(operands: &[Pattern]) -> Option<(Pattern, Alternatives)> {
    match operands[0] {
        Pattern::Constant(_) => None,
        Pattern::Full => match (operands[1].default_value(), operands[2].default_value()) {
            (Some(if_true), Some(if_false)) if if_true.equals(if_false)? => {
                sparse(if_true, any_of([1, 2], operands), operands)
            }
            _ => FULL,
        },
        Pattern::Sparse(condition, _) => {
            let (usual, other) = if condition.truth()? { (1, 2) } else { (2, 1) };
            let Some(absent) = operands[usual].default_value() else { return FULL };
            let mut present = any_of([usual], operands);
            present.push(match operands[other] {
                Pattern::Sparse(value, _) if value.equals(absent)? => vec![0, other],
                _ => vec![0],
            });
            sparse(absent, present, operands)
        }
    }
}

/// The operation that a reduction folds with, and its identity.
pub fn fold_of(reduction: Reduction, domain: Domain) -> (Op, Value) {
    match reduction {
        Reduction::Sum => (Op::Add, domain.convert(Value::ZERO)),
        Reduction::Prod => (Op::Mul, domain.convert(Value::ONE)),
        Reduction::Min => (Op::Min, domain.extremes()[1]),
        Reduction::Max => (Op::Max, domain.extremes()[0]),
        Reduction::Any => (Op::Or, domain.convert(Value::ZERO)),
        Reduction::All => (Op::And, domain.convert(Value::ONE)),
    }
}

/// Returns the pattern of a reduction of this many `terms`. The flag is true if an element is present only where every
/// term is, as in a product, and false if one present term is enough.
pub fn of_reduction(reduction: Reduction, body: Pattern, terms: usize, domain: Domain) -> Option<(Pattern, bool)> {
    let Pattern::Sparse(absent, cause) = body else { return Some((Pattern::Full, false)) };
    let is_zero = !absent.truth()?;
    let absent = match reduction {
        Reduction::Any | Reduction::All => domain.convert(Value::from_truth(Some(!is_zero))),
        _ => absent,
    };
    let is_identity = absent.equals(fold_of(reduction, domain).1) == Some(true);
    match reduction {
        Reduction::Prod | Reduction::All if is_zero => Some((Pattern::Sparse(absent, cause), true)),
        Reduction::Sum | Reduction::Prod if !is_identity => Some((Pattern::Full, false)),
        // A reduction with no terms would be absent, and so have the fill value, but must also equal the identity.
        _ if terms == 0 && !is_identity => None,
        _ => Some((Pattern::Sparse(absent, cause), false)),
    }
}
