//! Says whether a statement's work can be divided by equal shares of a sparse matrix's entries, which may cut its rows.
//!
//! That is right if all the work lies under the matrix's entries, or if each row ends in one reduction over them, whose
//! parts can be combined afterwards. The planner and the sparsifier both ask here, so they agree.

use sparsec_dialects::LoopRole;

use super::{Access, Expr, IndexVar, Loop, Statement, Subscript};

pub struct Balancing {
    /// The matrix whose entries are shared out.
    pub matrix: Access,
    pub rows: IndexVar,
    /// The index that goes along a row.
    pub entries: IndexVar,
    /// The reduction over `entries`, or `None` if that is one of the statement's own loops.
    pub sum: Option<Expr>,
}

impl Balancing {
    /// The way to balance `statement`, whose outermost visited index must go over the rows of a matrix that it reads.
    pub fn of(statement: &Statement) -> Option<Balancing> {
        let (loops, body) = statement.split_off_inner_reduction();
        let path = Loop::indices(loops);
        let rows = &loops.iter().find(|item| matches!(item.role, LoopRole::Visit { .. }))?.index;
        let is_cut_already = |item: &Loop| {
            matches!(item.role, LoopRole::Thread { .. })
                || matches!(item.role, LoopRole::Block { .. }) && item.index == *rows
        };
        (!loops.iter().any(is_cut_already) && statement.local_levels == 0).then_some(())?;
        let pattern_source = statement.pattern_source.as_ref().map(|source| statement.aligned_access(source));
        let balancing = |matrix: &Access| {
            let row_dimension = matrix.tensor.ty.encoding.row_dimension()?;
            // Only the positions of a last level can be cut.
            let has_levels_below = |access: &Access| access.shares_pattern_with(matrix) && access.subscripts.len() > 2;
            (!pattern_source.iter().chain(body.accesses()).any(has_levels_below)).then_some(())?;
            let Subscript::Index(entries) = &matrix.subscripts[1 - row_dimension] else { return None };
            (matrix.subscripts[row_dimension].is(rows) && entries != rows).then_some(())?;
            let sum = if path.contains(entries) {
                let is_the_pattern = pattern_source.as_ref().is_some_and(|source| source.shares_pattern_with(matrix));
                (is_the_pattern || !statement.writes_every_element() && body.lies_within(matrix)).then_some(None)?
            } else {
                Some(sum_over_row(statement, &body, matrix, entries)?)
            };
            Some(Balancing { matrix: matrix.clone(), rows: rows.clone(), entries: entries.clone(), sum })
        };
        pattern_source.iter().chain(body.accesses()).find_map(balancing)
    }
}

/// The one reduction in `body` over a row of `matrix`, if a cut row's total can be finished from its parts alone. So
/// the reduction must be present just where the row has entries, and every element of the row's result must be visited.
fn sum_over_row(statement: &Statement, body: &Expr, matrix: &Access, entries: &IndexVar) -> Option<Expr> {
    let sums = body.distinct(|node| match node {
        Expr::Reduce(_, loops, _) if Loop::indices(loops).contains(entries) => Some(node),
        _ => None,
    });
    let [sum @ Expr::Reduce(reduction, loops, term)] = sums[..] else { return None };
    let surroundings = body.without(sum);
    let can_be_cut = statement.result.ty.encoding.is_dense()
        && Loop::indices(statement.split_off_inner_reduction().0).iter().all(|index| statement.indices.contains(index))
        && Loop::indices(loops).len() == 1
        && reduction.can_be_spread(term.element())
        && term.fill().after_reduction(*reduction, term.element()).is_sparse()
        && term.has_pattern_of(matrix)
        && !surroundings.has_reduction()
        && (statement.writes_every_element() || !surroundings.any(&mut |node| node.is_test()))
        && surroundings.reads_only_dense_tensors();
    can_be_cut.then(|| sum.clone())
}
