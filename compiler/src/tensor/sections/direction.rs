//! Makes the *push* version of a section that multiplies a sparse matrix by a dense vector of `bool`s, the *frontier*.
//!
//! ```text
//! any[i](frontier[i] && a[i, j])        any[i](listed[i] && a[i, j])        `listed` stores the true elements
//! ```
//!
//! As written, the product costs the whole matrix. Pushed, it costs only the rows of the true elements. The flow picks
//! one in each iteration, by how many those are.

use sparsec_dialects::{Encoding, Scalar, TensorType};

use crate::tensor::presence_needs::read_for_values_only;
use crate::tensor::transforms::inline;
use crate::tensor::{Access, Expr, Indexed, Loop, Program, TensorVar};

/// If `frontier` is such a vector in `section`, returns the section with one more parameter, which lists it.
pub fn push_version(section: &Program, frontier: &TensorVar) -> Option<(Program, TensorVar)> {
    let ty = &frontier.ty;
    (ty.element == Scalar::Bool && ty.rank() == 1 && ty.encoding.is_row_major()).then_some(())?;
    let encoding = Encoding::built_in("csf", 1).ok()?;
    let listed = TensorVar::new(&format!("{}_listed", frontier.name), TensorType { encoding, ..TensorType::clone(ty) });
    let mut pushed = inline::single_use_lets_where(section.clone(), |definition| !definition.body.has_reduction())
        .map_statements(|statement| statement.with_body(push(&statement.body, frontier, &listed)));
    // A false element has become an absent one, which must not show.
    let mut candidates = inline::inlinable_lets(&pushed);
    candidates.insert(listed.clone());
    let is_the_same = read_for_values_only(&pushed, &candidates).contains(&listed) && !pushed.has_a_recurrence();
    pushed.params.push(listed.clone());
    (is_the_same && pushed.reads(&listed)).then_some((pushed, listed))
}

/// Returns `expr` with `listed` in place of `frontier`, in each reduction that can then skip rows of a sparse matrix.
fn push(expr: &Expr, frontier: &TensorVar, listed: &TensorVar) -> Expr {
    if let Expr::Reduce(reduction, loops, term) = expr {
        let list = |access: &Access| Expr::Read(Access { tensor: listed.clone(), ..access.clone() });
        let (pushed, indices) = (term.replace_reads(frontier, &list), Loop::indices(loops));
        let skips_rows = |access: &&Access| {
            let selects_a_row = |index| {
                let is_a_matrix =
                    |other: &&Access| other.subscripts.len() > 1 && !other.is_dense() && other.uses(index);
                access.subscripts[0].is(index) && pushed.accesses().iter().any(is_a_matrix)
            };
            access.tensor == *listed && indices.iter().any(selects_a_row) && pushed.lies_within(access)
        };
        if pushed.fill().after_reduction(*reduction, term.element()).is_sparse()
            && pushed.accesses().iter().any(skips_rows)
        {
            return Expr::Reduce(*reduction, loops.clone(), pushed.into());
        }
    }
    expr.map_children(|child| push(child, frontier, listed))
}
