//! Works out where it matters whether a value is absent, and where its fill value would do as well.
//!
//! In `a[i] + x[i]` with a dense result, an absent entry of `a` acts just as a stored zero does. In `a[i] * x[i]` it
//! does not, since `x[i]` may be infinite. Where only values matter, a temporary needs no record of its pattern.

use rustc_hash::FxHashSet;
use sparsec_dialects::Number;

use super::{Expr, Fill, Operator, Program, Step, TensorVar};

/// For each operand of `operator`, whether an absent entry must be told from a stored fill value. `presence_matters`
/// says the same of the operation's result, and `fill` gives an operand's fill.
pub fn operands_needing_presence(
    operator: Operator,
    operands: &[Expr],
    fill: impl Fn(&Expr) -> Fill,
    presence_matters: bool,
) -> Vec<bool> {
    let fills: Vec<Fill> = operands.iter().map(fill).collect();
    let rule = operator.rule(&fills, operands[operands.len() - 1].element());
    let others_are_finite = |position: usize| {
        fills
            .iter()
            .enumerate()
            .all(|(other, fill)| other == position || matches!(fill, Fill::Constant(constant) if constant.is_finite()))
    };
    let overrides = |position: usize| match operator {
        Operator::MUL | Operator::ADD | Operator::SUB => rule.overrides && !others_are_finite(position),
        Operator::DIV => rule.overrides && !(others_are_finite(position) && fills[1] != Fill::Constant(Number::ZERO)),
        _ => rule.overrides,
    };
    // Both fill values are infinite. If one operand were taken to be present, its infinity would swallow the
    // other's.
    let has_two_infinite_fills = matches!(operator, Operator::ADD | Operator::SUB)
        && fills.iter().all(|fill| fill.number().is_some_and(|fill| !fill.is_finite()));
    (0..operands.len())
        .map(|position| {
            has_two_infinite_fills || (rule.depends_on(position) && (presence_matters || overrides(position)))
        })
        .collect()
}

/// Adds to `needed` the tensors in `expr` whose patterns matter.
fn add_needed<'e>(expr: &'e Expr, presence_matters: bool, needed: &mut FxHashSet<&'e TensorVar>) {
    match expr {
        Expr::Read(access) => needed.extend(presence_matters.then_some(&access.tensor)),
        Expr::Apply(Operator::Stored, operands) => add_needed(&operands[0], true, needed),
        Expr::Apply(operator, operands) => {
            let needs = operands_needing_presence(*operator, operands, Expr::fill, presence_matters);
            operands.iter().zip(needs).for_each(|(operand, needs)| add_needed(operand, needs, needed));
        }
        _ => expr.children().iter().for_each(|child| add_needed(child, presence_matters, needed)),
    }
}

/// Those of the `lets` of which `program` uses only the values, so that any more of their entries could be present.
pub fn read_for_values_only(program: &Program, lets: &FxHashSet<TensorVar>) -> FxHashSet<TensorVar> {
    let mut needed = FxHashSet::default();
    for statement in program.steps.iter().filter_map(Step::as_statement).rev() {
        let result = &statement.result;
        let presence_matters = !result.ty.encoding.is_dense() && (needed.contains(result) || !lets.contains(result));
        add_needed(&statement.body, presence_matters, &mut needed);
    }
    lets.iter().filter(|tensor| !needed.contains(tensor)).cloned().collect()
}
