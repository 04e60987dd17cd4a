//! Changes one loop of a schedule: its unroll factor, or its blocks. The search, tuning and a user's schedule all build
//! on these.

use sparsec_dialects::{LoopRole, Part};

use crate::planner::schedule::loops::{all_loops, block_loop};
use crate::tensor::{Expr, IndexVar, Indexed, Loop, Statement};

/// A loop within a longer stored block costs little enough.
const MAX_UNROLLED_BLOCK: u32 = 8;

/// The lanes and the unroll factor of the loop that visits `index`.
pub fn visit_of(statement: &Statement, index: &IndexVar) -> Option<(u32, u32)> {
    all_loops(statement).iter().find_map(|scheduled| match scheduled.role {
        LoopRole::Visit { lanes, unroll } if scheduled.index == *index => Some((lanes, unroll)),
        _ => None,
    })
}

/// `statement` with `change` applied to the role of each loop over `index`, those of its reductions too.
fn with_roles(statement: &Statement, index: &IndexVar, change: &impl Fn(LoopRole) -> LoopRole) -> Statement {
    fn in_loops(loops: &[Loop], index: &IndexVar, change: &impl Fn(LoopRole) -> LoopRole) -> Vec<Loop> {
        let role = |scheduled: &Loop| if scheduled.index == *index { change(scheduled.role) } else { scheduled.role };
        loops.iter().map(|scheduled| Loop { role: role(scheduled), ..scheduled.clone() }).collect()
    }
    fn in_expr(expr: &Expr, index: &IndexVar, change: &impl Fn(LoopRole) -> LoopRole) -> Expr {
        match expr.map_children(|child| in_expr(child, index, change)) {
            Expr::Reduce(reduction, loops, body) => Expr::Reduce(reduction, in_loops(&loops, index, change), body),
            other => other,
        }
    }
    let (loops, body) = (in_loops(&statement.loops, index, change), in_expr(&statement.body, index, change));
    Statement { loops, body, ..statement.clone() }
}

/// `statement` with the loop over `index` unrolled by `unroll`. A panel that was one register tile wide stays so.
pub fn with_unroll(statement: &Statement, index: &IndexVar, unroll: u32) -> Statement {
    let (lanes, before) = visit_of(statement, index).unwrap_or((1, 1));
    with_roles(statement, index, &|role| match role {
        LoopRole::Visit { lanes, .. } => LoopRole::Visit { lanes, unroll },
        LoopRole::Block { size } if lanes > 1 && size == lanes * before => LoopRole::Block { size: lanes * unroll },
        other => other,
    })
}

/// Whether a gather ties `index` to other indices, as in a scatter. Each block of it would repeat all the other loops.
pub fn is_scattered(statement: &Statement, index: &IndexVar) -> bool {
    let required = statement.body.required_constraints();
    required.iter().any(|constraint| constraint.form.uses(index) && constraint.form.gathers().next().is_some())
}

/// `statement` with a loop over blocks of `size` of `index`, just outside the loop that visits `outside`. The error
/// says why that cannot be.
pub fn with_block(
    statement: &Statement,
    index: &IndexVar,
    size: u32,
    outside: &IndexVar,
) -> Result<Statement, &'static str> {
    let visit = |statement: &Statement, index: &IndexVar| {
        statement.loops.iter().rposition(|scheduled| scheduled.index == *index)
    };
    let mut blocked = statement.clone();
    while visit(&blocked, index).is_none() {
        blocked =
            blocked.factor_in_place().ok_or("more is computed from its sum, which blocks would leave unfinished")?;
    }
    match visit(&blocked, outside).filter(|&at| Some(at) <= visit(&blocked, index)) {
        _ if statement.is_assembled() => Err("the entries of a new pattern must come in order"),
        _ if is_scattered(statement, index) => Err("it is scattered to"),
        _ if blocked.loops.iter().filter(|scheduled| scheduled.index == *index).count() > 1 => {
            Err("it has blocks already")
        }
        None => Err("its blocks must come before the loop that visits it"),
        Some(at) => {
            blocked.loops.insert(at, block_loop(index, size));
            Ok(blocked)
        }
    }
}

/// The size of the short dense blocks in which a sparse operand of `term` stores `index`, if one does.
pub fn dense_block(term: &Expr, index: &IndexVar) -> Option<u32> {
    let sparse = term.accesses().into_iter().filter(|access| !access.is_dense());
    let mut levels = sparse.flat_map(|access| access.levels()).filter(|(_, subscript)| subscript.is(index));
    levels.find_map(|(level, _)| match level.part {
        Part::Remainder(size @ 2..=MAX_UNROLLED_BLOCK) if level.is_full() => Some(size),
        _ => None,
    })
}

/// Whether a subscript in `body` is computed from `index`, such as `ids[index]`.
pub fn is_gathered(body: &Expr, index: &IndexVar) -> bool {
    let mut subscripts = body.accesses().into_iter().flat_map(|access| &access.subscripts);
    subscripts.any(|subscript| subscript.uses(index) && !subscript.is(index))
}
