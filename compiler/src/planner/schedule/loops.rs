//! Small questions about a statement's loops and how they meet its operands. None depends on sizes or on the machine.

use sparsec_dialects::{LoopRole, TensorType};

use crate::tensor::{Access, Constraint, Expr, Fill, IndexVar, Indexed, Loop, Statement, Subscript};

/// A loop over blocks of `size` coordinates of `index`.
pub fn block_loop(index: &IndexVar, size: u32) -> Loop {
    Loop { index: index.clone(), role: LoopRole::Block { size } }
}

pub fn without_threads(statement: &Statement) -> Statement {
    let loops = statement.loops.iter().filter(|scheduled| !matches!(scheduled.role, LoopRole::Thread { .. }));
    let serial = Statement { loops: loops.cloned().collect(), ..statement.clone() };
    // A reduction that came among the statement's loops only so that threads could split it goes back into the body.
    let (outer, body) = serial.split_off_inner_reduction();
    match statement.threaded_reduction().is_some() && outer.iter().all(|outer| serial.indices.contains(&outer.index)) {
        true => Statement { loops: outer.to_vec(), body, ..serial.clone() },
        false => serial,
    }
}

/// Whether one of the `required` constraints leaves `index` at most one value inside loops over `outer`. The loop over
/// `index` then only solves an equation, such as `v == ids[n]` in a scatter.
pub fn is_determined(required: &[Constraint], index: &IndexVar, outer: &[IndexVar]) -> bool {
    required.iter().any(|constraint| constraint.determines(index, outer))
}

/// How many of the outermost loops of `path` must be entered before `subscript` has a value.
pub fn binding_depth(subscript: &Subscript, path: &[IndexVar]) -> usize {
    path.iter().rposition(|index| subscript.uses(index)).map_or(0, |last| last + 1)
}

/// Whether loops over `path` reach each sparse level of `access` no earlier than the levels above it, and so can step
/// through the level instead of searching it. For a CSR `a[i, j]`, that holds for the path `i, j` and not for `j, i`.
pub fn is_in_storage_order(access: &Access, path: &[IndexVar]) -> bool {
    let mut deepest = 0;
    access.levels().all(|(level, subscript)| {
        deepest = deepest.max(binding_depth(subscript, path));
        level.is_full() || !matches!(subscript, Subscript::Index(_)) || binding_depth(subscript, path) == deepest
    })
}

/// Whether adding 1 to `index` adds 1 to `subscript`.
pub fn has_unit_stride(subscript: &Subscript, index: &IndexVar) -> bool {
    subscript.is(index) || matches!(subscript, Subscript::Affine(form) if form.weight(index) == Some(1))
}

/// Whether the elements of `access` at consecutive values of `index` are neighbours in memory.
pub fn is_contiguous_along(access: &Access, index: &IndexVar) -> bool {
    let uses = access.subscripts.iter().filter(|subscript| subscript.uses(index)).count();
    uses == 1
        && access
            .levels()
            .next_back()
            .is_some_and(|(level, subscript)| level.is_full() && has_unit_stride(subscript, index))
}

/// An access in `body` whose index arrays the result of `statement` can share, because it has the result's pattern and
/// stores it in the same levels. In `y = 2 * a`, with both in CSR, that is `a`, and only the values of `y` need to be
/// written.
pub fn find_pattern_source<'e>(statement: &Statement, body: &'e Expr) -> Option<&'e Access> {
    let (result, order) = (&statement.result.ty, statement.level_indices());
    let can_be_the_source = |access: &&Access| {
        let (source_type, mut result_with_widths) = (&access.tensor.ty, TensorType::clone(result));
        result_with_widths.encoding.position_width =
            result.encoding.position_width.or(source_type.encoding.position_width);
        result_with_widths.encoding.coordinate_width =
            result.encoding.coordinate_width.or(source_type.encoding.coordinate_width);
        let mut subscripts = access.levels().zip(&order).take(result.encoding.pattern_depth());
        result.encoding.has_the_dense_blocks_of(&source_type.encoding)
            && source_type.can_share_pattern_with(&result_with_widths)
            && subscripts.all(|((_, subscript), index)| subscript.is(index))
            && body.can_share_pattern_of(access)
    };
    let has_a_pattern = !result.encoding.is_dense() && body.fill() == Fill::Absent(result.fill());
    has_a_pattern
        .then(|| body.accesses().into_iter().filter(|access| !access.is_dense()).find(can_be_the_source))
        .flatten()
}

/// The free indices of `expr`, in the order in which its operands store them. An index that an equation ties to a level
/// takes the place of that level.
pub fn free_indices_in_storage_order(expr: &Expr) -> Vec<IndexVar> {
    let (required, mut indices) = (expr.required_constraints(), expr.indices());
    let with_ties = |index: IndexVar| {
        let tied = required.iter().filter(|constraint| constraint.is_equation() && constraint.form.uses(&index));
        tied.flat_map(|equation| equation.form.indices()).chain([index.clone()]).collect::<Vec<_>>()
    };
    let stored: Vec<IndexVar> =
        expr.accesses().iter().flat_map(|access| access.indices()).flat_map(with_ties).collect();
    indices.sort_by_key(|index| stored.iter().position(|known| known == index).unwrap_or(usize::MAX));
    indices
}

/// The loops of a statement and of its reductions, in the order in which they are written.
pub fn all_loops(statement: &Statement) -> Vec<Loop> {
    let inner = statement.body.distinct(|node| if let Expr::Reduce(_, loops, _) = node { Some(loops) } else { None });
    [&statement.loops].into_iter().chain(inner).flatten().cloned().collect()
}
