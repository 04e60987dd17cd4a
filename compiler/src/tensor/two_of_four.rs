//! Recognises the product that a GPU's sparse tensor cores compute: a 2:4 matrix, which stores two of every four
//! consecutive elements in a row, times a dense matrix.
//!
//! The planner and the lowering both use this match, so they agree on which sums can run there.

use sparsec_runtime::gpu::fragments;

use super::{Access, Expr, IndexVar, Loop, Operator, Subscript};

/// `sum[depth](left[rows, depth] * right[depth, columns])`, where `left` is 2:4 and `right` is dense.
pub struct TwoOfFour<'e> {
    pub left: &'e Access,
    pub right: &'e Access,
    pub rows: &'e IndexVar,
    pub depth: &'e IndexVar,
    pub columns: &'e IndexVar,
}

impl<'e> TwoOfFour<'e> {
    /// Matches the sum of `term` over `loops`. Returns `None` if it has another form, or types or formats that the
    /// tensor cores do not take.
    pub fn of(loops: &[Loop], term: &'e Expr) -> Option<TwoOfFour<'e>> {
        let Expr::Apply(Operator::MUL, factors) = term else { return None };
        let widened_access = |factor: &'e Expr| match factor {
            Expr::Apply(Operator::Cast(to), operands)
                if let Expr::Read(access) = &operands[0]
                    && *to == operands[0].element().widened() =>
            {
                Some(access)
            }
            _ => None,
        };
        let (first, second) = (widened_access(&factors[0])?, widened_access(&factors[1])?);
        let (left, right) = if second.is_dense() { (first, second) } else { (second, first) };
        let (
            [Subscript::Index(rows), Subscript::Index(depth)],
            [Subscript::Index(right_row), Subscript::Index(right_column)],
        ) = (&left.subscripts[..], &right.subscripts[..])
        else {
            return None;
        };
        let columns =
            if right_row == depth { right_column } else { Some(right_row).filter(|_| right_column == depth)? };
        let (sparse, dense) = (&left.tensor.ty, &right.tensor.ty);
        let has_supported_types = fragments::is_supported(sparse.element, &sparse.encoding)
            && dense.element == sparse.element
            && right.is_dense()
            && dense.encoding.is_plain();
        let are_distinct = rows != depth && columns != depth && rows != columns;
        (has_supported_types && are_distinct && Loop::indices(loops) == [depth.clone()]).then_some(TwoOfFour {
            left,
            right,
            rows,
            depth,
            columns,
        })
    }

    /// Whether `right` is stored column by column.
    pub fn is_transposed(&self) -> bool {
        self.right.levels().next().is_some_and(|(_, first)| first.is(self.columns))
    }
}
