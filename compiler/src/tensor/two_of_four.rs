//! The sum that a GPU's sparse tensor cores do.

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
    /// The sum of `term` over `loops` as one, if it is.
    pub fn of(loops: &[Loop], term: &'e Expr) -> Option<TwoOfFour<'e>> {
        let Expr::Apply(Operator::MUL, factors) = term else { return None };
        let widened = |factor: &'e Expr| match factor {
            Expr::Apply(Operator::Cast(to), operands)
                if let Expr::Read(access) = &operands[0]
                    && *to == operands[0].element().widened() =>
            {
                Some(access)
            }
            _ => None,
        };
        let (first, second) = (widened(&factors[0])?, widened(&factors[1])?);
        let (left, right) = if second.is_dense() { (first, second) } else { (second, first) };
        let ([Subscript::Index(rows), Subscript::Index(depth)], [Subscript::Index(one), Subscript::Index(other)]) =
            (&left.subscripts[..], &right.subscripts[..])
        else {
            return None;
        };
        let columns = if one == depth { other } else { Some(one).filter(|_| other == depth)? };
        let (sparse, dense) = (&left.tensor.ty, &right.tensor.ty);
        let suits = fragments::suit(sparse.element, &sparse.encoding)
            && dense.element == sparse.element
            && right.is_dense()
            && dense.encoding.is_plain();
        let are_distinct = rows != depth && columns != depth && rows != columns;
        (suits && are_distinct && Loop::indices(loops) == [depth.clone()]).then_some(TwoOfFour {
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
