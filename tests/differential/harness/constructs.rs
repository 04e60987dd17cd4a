//! Tells which loops, scans and functions of whole arrays a kernel has, for the counts of coverage.

use crate::model::{Case, Expr, Function, Loop, Role, Selector, Statement};
use crate::reference::Expected;

pub const ALL: &str = "while for nested-loops no-iteration counter-read typed-var untyped-var var-in-loop carried-sparse \
                       carried-bools carried-inout static-in-loop scan reversed-scan scan-in-loop call-in-loop \
                       nested-calls empty-operand sparse-operand inferred-size sliced-target slice negative-step one-coordinate reshape \
                       concat stack kron diag compress nonzero from_coordinates argmax argmin top_k cumsum \
                       solve_triangular";

pub fn of(case: &Case, expected: &Expected) -> Vec<&'static str> {
    let source = case.source().unwrap_or_default();
    let has_a_loop = case.statements.iter().any(|statement| !statement.within.is_empty());
    let is_inferred = |&dimension: &usize| matches!(case.dimensions[dimension], crate::model::Dimension::Inferred(_));
    let open = &case.dimensions_of(&case.outputs()) - &case.dimensions_of(&case.inputs());
    let whole = [
        ("no-iteration", has_a_loop && expected.iterations == 0),
        ("counter-read", !case.with_roles(&[Role::Counter]).is_empty()),
        ("static-in-loop", expected.iterations > 1 && source.contains("static")),
        ("inferred-size", open.iter().any(is_inferred)),
    ];
    let functions = ALL.split_whitespace().map(|name| (name, source.contains(&format!("{name}("))));
    let of_statements = case.statements.iter().flat_map(|statement| of_statement(case, statement));
    whole.into_iter().chain(functions).chain(of_statements).filter(|found| found.1).map(|found| found.0).collect()
}

fn of_statement(case: &Case, statement: &Statement) -> Vec<(&'static str, bool)> {
    let (target, innermost) = (&case.tensors[statement.target], statement.within.last().map(|&id| &case.loops[id]));
    let (function, operands) = if let Expr::Call(function, operands) = &statement.value {
        (Some(function), &operands[..])
    } else {
        (None, &[][..])
    };
    let selectors = if let Some(Function::Slice(selectors)) = function { &selectors[..] } else { &[] };
    let first_of = |tensor| case.statements.iter().find(|other| other.target == tensor);
    let is_carried = innermost.is_some() && statement.tensors_read().any(|read| read == statement.target);
    let is_a_call = |tensor| first_of(tensor).is_some_and(|other| matches!(other.value, Expr::Call(..)));
    vec![
        ("while", matches!(innermost, Some(Loop::While(_)))),
        ("for", matches!(innermost, Some(Loop::For { .. }))),
        ("nested-loops", statement.within.len() > 1),
        ("typed-var", target.role == Role::Var),
        ("untyped-var", target.role == Role::UntypedVar && !target.dimensions.is_empty()),
        ("var-in-loop", target.role == Role::Var && first_of(statement.target).is_some_and(|it| !it.within.is_empty())),
        ("carried-sparse", is_carried && !target.format.is_dense()),
        ("carried-bools", is_carried && target.element == crate::model::Element::Bool),
        ("carried-inout", is_carried && target.role == Role::Inout),
        ("scan", statement.scan.is_some()),
        ("reversed-scan", statement.scan.is_some_and(|scan| scan.is_reversed)),
        ("scan-in-loop", statement.scan.is_some() && innermost.is_some()),
        ("call-in-loop", function.is_some() && innermost.is_some()),
        (
            "nested-calls",
            operands.iter().any(|&operand| case.tensors[operand].role == Role::Inline && is_a_call(operand)),
        ),
        ("empty-operand", operands.iter().any(|&operand| case.shape(operand).contains(&0))),
        ("sparse-operand", operands.iter().any(|&operand| !case.tensors[operand].format.is_dense())),
        ("sliced-target", statement.slice.is_some()),
        ("slice", !selectors.is_empty()),
        ("negative-step", selectors.iter().any(|selector| matches!(selector, Selector::Range { step: ..0, .. }))),
        ("one-coordinate", selectors.iter().any(|selector| !matches!(selector, Selector::Range { .. }))),
    ]
}
