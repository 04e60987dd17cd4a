//! Says whether a loop can be vectorised, and with how many lanes.
//!
//! The planner vectorises only with contiguous loads and stores, never with gathers. So each operand that depends on
//! the loop's index must store it in its last level, which must be dense. A dense operand may also qualify by being
//! transposed, which `operand_formats.rs` then asks for.

use sparsec_dialects::{Dim, NumberKind, Opcode, Scalar};

use super::loops::{has_unit_stride, is_contiguous_along, is_in_storage_order};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Constraint, Expr, IndexVar, Indexed, Loop, Operator};

/// How a loop divides into vectors.
pub struct VectorShape {
    pub lanes: u32,
    /// How many vectors cover the loop, or one stored block if an operand stores the loop's index in blocks.
    pub vectors: u32,
}

impl Planner<'_> {
    /// The vectors for the innermost loop of `path` around `body`, or `None` if that loop cannot be vectorised.
    pub fn vector_shape(&self, body: &Expr, path: &[IndexVar]) -> Option<VectorShape> {
        let index = path.last().filter(|_| self.guidance.allows(Optimisation::Vectors))?;
        // A constraint can become part of the loop's bounds only if the loops have bound every index in it.
        let mut in_loop_bounds = body.required_constraints();
        in_loop_bounds.retain(|constraint| constraint.form.is_bound(path));
        if in_loop_bounds.iter().any(|constraint| constraint.determines(index, &path[..path.len() - 1]))
            || !can_vectorize(body, index, path, &in_loop_bounds)
        {
            return None;
        }
        let mut elements = body.distinct(|node| node.uses(index).then(|| node.element()));
        elements.push(body.element());
        if self.machine.vectors().has_complex_vectors {
            elements.iter_mut().for_each(|element| *element = element.part());
        }
        let bytes = elements.iter().map(|element| element.bytes() as u32).fold(4, u32::max);
        let block = body.accesses().iter().filter_map(|access| access.block_size(index)).min();
        let extent = block.map_or_else(|| index.size.clone(), |block| Dim::Fixed(block.into()));
        let (size, widest) = (self.estimates.size(&extent), self.machine.vectors().widest_bytes / bytes);
        // A short loop takes a vector that it can fill, since a partial one needs masks.
        let narrowest = (self.machine.vectors().narrowest_bytes / bytes).min(widest);
        let lanes = (size.min(widest.into()) as u32).next_power_of_two().clamp(narrowest, widest);
        let fits = elements.iter().all(|&element: &Scalar| self.machine.vectors().has_vector(element, lanes));
        (size > 1.0 && fits).then(|| VectorShape { lanes, vectors: (size / f64::from(lanes)).ceil() as u32 })
    }
}

/// Whether `expr` can be computed for consecutive values of `index` at once. Each read that depends on `index` must be
/// contiguous, at least in a transposed copy, and each operation must have a vector form. `in_loop_bounds` holds the
/// constraints that the loop's bounds enforce, which need no test in each lane.
fn can_vectorize(expr: &Expr, index: &IndexVar, path: &[IndexVar], in_loop_bounds: &[Constraint]) -> bool {
    match expr {
        _ if !expr.uses(index) => true,
        Expr::Read(access) => {
            let mut uses = access.subscripts.iter().filter(|subscript| subscript.uses(index));
            let is_plain =
                uses.next().is_some_and(|subscript| has_unit_stride(subscript, index)) && uses.next().is_none();
            let is_in_range = access
                .constraints()
                .all(|constraint| !constraint.form.uses(index) || in_loop_bounds.contains(&constraint));
            is_in_range
                && if access.is_dense() {
                    is_plain
                } else {
                    is_contiguous_along(access, index) && is_in_storage_order(access, path)
                }
        }
        Expr::Reduce(_, loops, body) => {
            can_vectorize(body, index, &[path, &Loop::indices(loops)].concat(), in_loop_bounds)
        }
        // A test of a sparse operand's value is lowered to a select, which vectorises. Any other test is lowered to a
        // branch.
        Expr::Apply(Operator::Without(_), operands) if is_sparse_read(&operands[0]) => {
            can_vectorize(&operands[0], index, path, in_loop_bounds)
        }
        _ if let Some((base, _)) = expr.as_small_power() => can_vectorize(base, index, path, in_loop_bounds),
        Expr::Coordinate(_) | Expr::Within(_) | Expr::Apply(Operator::Without(_) | Operator::Arith(Opcode::Pow), _) => {
            false
        }
        Expr::Apply(Operator::Call(_), _) => false,
        Expr::Apply(
            Operator::Arith(Opcode::Abs | Opcode::Sqrt | Opcode::Exp | Opcode::Log | Opcode::Tanh),
            operands,
        ) if operands[0].element().kind() == NumberKind::Complex => false,
        _ => expr.children().iter().all(|child| can_vectorize(child, index, path, in_loop_bounds)),
    }
}

fn is_sparse_read(expr: &Expr) -> bool {
    matches!(expr, Expr::Read(access) if !access.is_dense())
}
