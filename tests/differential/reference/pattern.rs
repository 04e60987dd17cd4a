//! The manual's rules for patterns. `None` stands for a case that they leave open.

use super::arithmetic::Domain;
use super::value::Value;
use crate::model::{Op, Reduction};

/// Why a sparse expression has absent entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Format,
    /// A union of the other two, for which the manual does not say whether a result drops its zeros.
    Either,
    Range,
}

#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    Full,
    Constant(Value),
    /// With what an absent entry stands for.
    Sparse(Value, Cause),
}

/// An operation is present where all the operands in any one of these lists are.
pub type Alternatives = Vec<Vec<usize>>;

impl Pattern {
    pub fn elsewhere(self) -> Option<Value> {
        match self {
            Pattern::Full => None,
            Pattern::Constant(value) | Pattern::Sparse(value, _) => Some(value),
        }
    }

    fn cause(self) -> Option<Cause> {
        if let Pattern::Sparse(_, cause) = self { Some(cause) } else { None }
    }
}

const FULL: Option<(Pattern, Alternatives)> = Some((Pattern::Full, Vec::new()));

fn sparse(absent: Value, present: Alternatives, operands: &[Pattern]) -> Option<(Pattern, Alternatives)> {
    let causes = present.iter().filter_map(|all| all.iter().filter_map(|&operand| operands[operand].cause()).min());
    let cause = causes.reduce(|one, other| if one == other { one } else { Cause::Either })?;
    (!absent.float()?.re.is_nan()).then_some((Pattern::Sparse(absent, cause), present))
}

/// A list of its own for each of `candidates` that is sparse.
fn any_of(candidates: impl IntoIterator<Item = usize>, operands: &[Pattern]) -> Alternatives {
    candidates.into_iter().filter(|&operand| operands[operand].cause().is_some()).map(|operand| vec![operand]).collect()
}

pub fn of_operation(op: Op, operands: &[Pattern], domain: Domain) -> Option<(Pattern, Alternatives)> {
    match (op, operands[0]) {
        (Op::Where, _) => return of_where(operands),
        (Op::Stored, Pattern::Constant(_)) => return None,
        (Op::Stored, Pattern::Sparse(..)) => return sparse(domain.admit(Value::ZERO), vec![vec![0]], operands),
        _ => {}
    }
    let mut deciding = Vec::new();
    for operand in 0..operands.len() {
        deciding.extend(decision(op, operand, operands)?.map(|value| (operand, value)));
    }
    if let Some(&(_, value)) = deciding.first() {
        return sparse(domain.admit(value), vec![deciding.iter().map(|decider| decider.0).collect()], operands);
    }
    let Some(values) = operands.iter().map(|operand| operand.elsewhere()).collect::<Option<Vec<Value>>>() else {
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

/// What the operation gives where this operand is absent, if the other has no say.
fn decision(op: Op, operand: usize, operands: &[Pattern]) -> Option<Option<Value>> {
    let Pattern::Sparse(absent, _) = operands[operand] else { return Some(None) };
    Some(match op {
        Op::Mul | Op::And => (!absent.truth()?).then_some(Value::ZERO),
        Op::Div if operand == 0 => (!absent.truth()?).then_some(Value::ZERO),
        Op::Or => absent.truth()?.then_some(Value::ONE),
        Op::Add | Op::Sub => {
            let term = |operand: usize| {
                let sign = if op == Op::Sub && operand == 1 { -1.0 } else { 1.0 };
                Some(sign * operands[operand].elsewhere()?.infinity()?)
            };
            term(operand).filter(|&own| term(1 - operand) != Some(-own)).map(Value::real)
        }
        _ => None,
    })
}

fn of_where(operands: &[Pattern]) -> Option<(Pattern, Alternatives)> {
    match operands[0] {
        Pattern::Constant(_) => None,
        Pattern::Full => match (operands[1].elsewhere(), operands[2].elsewhere()) {
            (Some(one), Some(other)) if one.equals(other)? => sparse(one, any_of([1, 2], operands), operands),
            _ => FULL,
        },
        Pattern::Sparse(condition, _) => {
            let (usual, other) = if condition.truth()? { (1, 2) } else { (2, 1) };
            let Some(absent) = operands[usual].elsewhere() else { return FULL };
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
        Reduction::Sum => (Op::Add, domain.admit(Value::ZERO)),
        Reduction::Prod => (Op::Mul, domain.admit(Value::ONE)),
        Reduction::Min => (Op::Min, domain.extremes()[1]),
        Reduction::Max => (Op::Max, domain.extremes()[0]),
        Reduction::Any => (Op::Or, domain.admit(Value::ZERO)),
        Reduction::All => (Op::And, domain.admit(Value::ONE)),
    }
}

/// The pattern, and whether it needs every term to be present rather than any.
pub fn of_reduction(reduction: Reduction, body: Pattern, terms: usize, domain: Domain) -> Option<(Pattern, bool)> {
    let Pattern::Sparse(absent, cause) = body else { return Some((Pattern::Full, false)) };
    let is_zero = !absent.truth()?;
    let absent = match reduction {
        Reduction::Any | Reduction::All => domain.admit(Value::from_truth(Some(!is_zero))),
        _ => absent,
    };
    let is_identity = absent.equals(fold_of(reduction, domain).1) == Some(true);
    match reduction {
        Reduction::Prod | Reduction::All if is_zero => Some((Pattern::Sparse(absent, cause), true)),
        Reduction::Sum | Reduction::Prod if !is_identity => Some((Pattern::Full, false)),
        // With no terms it would be absent, and yet have to be the identity.
        _ if terms == 0 && !is_identity => None,
        _ => Some((Pattern::Sparse(absent, cause), false)),
    }
}
