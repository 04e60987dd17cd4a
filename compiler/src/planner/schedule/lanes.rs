//! Whether an index can become the lanes of a vector.

use sparsec_dialects::{Dim, NumberKind, Opcode, Scalar};

use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Constraint, Expr, IndexVar, Indexed, Loop, Operator, Subscript};

impl Planner<'_> {
    /// How many lanes a loop over `index` around `body` can use, and how many such vectors it spans. `path` holds the
    /// enclosing indices, and ends with `index`.
    pub fn lanes(&self, body: &Expr, path: &[IndexVar]) -> Option<(u32, u32)> {
        let index = path.last().filter(|_| self.guidance.allows(Optimisation::Vectors))?;
        // A loop's bounds keep a subscript in range only where every other index in it is known.
        let mut kept = body.required();
        kept.retain(|constraint| constraint.form.is_bound(path));
        if kept.iter().any(|constraint| constraint.determines(index, &path[..path.len() - 1]))
            || !can_be_lanes(body, index, path, &kept)
        {
            return None;
        }
        let mut elements = body.distinct(|node| node.uses(index).then(|| node.element()));
        elements.push(body.element());
        if self.machine.vectors().has_complex_vectors {
            elements.iter_mut().for_each(|element| *element = element.part());
        }
        let bytes = elements.iter().map(|element| element.bytes() as u32).fold(4, u32::max);
        let block = body.accesses().iter().filter_map(|access| access.block(index)).min();
        let extent = block.map_or_else(|| index.size.clone(), |block| Dim::Fixed(block.into()));
        let (size, widest) = (self.estimates.size(&extent), self.machine.vectors().widest_bytes / bytes);
        let mut lanes = widest;
        if let Dim::Fixed(size) = extent {
            lanes = size
                .next_power_of_two()
                .clamp((self.machine.vectors().narrowest_bytes / bytes).min(widest).into(), widest.into())
                as u32;
        }
        let fits = elements.iter().all(|&element: &Scalar| self.machine.vectors().has_vector(element, lanes));
        (size > 1.0 && fits).then(|| (lanes, (size / f64::from(lanes)).ceil() as u32))
    }
}

/// Whether consecutive values of `index` are consecutive values of `subscript`.
pub fn follows(subscript: &Subscript, index: &IndexVar) -> bool {
    subscript.is(index) || matches!(subscript, Subscript::Affine(form) if form.weight(index) == Some(1))
}

/// Whether consecutive values of `index` are neighbours in memory.
pub fn is_last(access: &Access, index: &IndexVar) -> bool {
    let uses = access.subscripts.iter().filter(|subscript| subscript.uses(index)).count();
    uses == 1
        && access.levels().next_back().is_some_and(|(level, subscript)| level.is_full() && follows(subscript, index))
}

/// Whether all that `index` changes in `expr` is values that are neighbours in memory, or would be in a transposed copy.
fn can_be_lanes(expr: &Expr, index: &IndexVar, path: &[IndexVar], kept: &[Constraint]) -> bool {
    match expr {
        _ if !expr.uses(index) => true,
        Expr::Read(access) => {
            let mut uses = access.subscripts.iter().filter(|subscript| subscript.uses(index));
            let is_plain = uses.next().is_some_and(|subscript| follows(subscript, index)) && uses.next().is_none();
            let is_in_range = access.constraints().all(|own| !own.form.uses(index) || kept.contains(&own));
            is_in_range
                && if access.is_dense() {
                    is_plain
                } else {
                    is_last(access, index) && crate::planner::search::convert::is_in_order(access, path)
                }
        }
        Expr::Reduce(_, loops, body) => can_be_lanes(body, index, &[path, &Loop::indices(loops)].concat(), kept),
        // The test of a sparse operand's value is a choice between values, and that of any other a branch.
        Expr::Apply(Operator::Without(_), operands) if matches!(&operands[0], Expr::Read(own) if !own.is_dense()) => {
            can_be_lanes(&operands[0], index, path, kept)
        }
        Expr::Coordinate(_) | Expr::Within(_) | Expr::Apply(Operator::Without(_) | Operator::Arith(Opcode::Pow), _) => {
            false
        }
        Expr::Apply(Operator::Call(_), _) => false,
        Expr::Apply(
            Operator::Arith(Opcode::Abs | Opcode::Sqrt | Opcode::Exp | Opcode::Log | Opcode::Tanh),
            operands,
        ) if operands[0].element().kind() == NumberKind::Complex => false,
        _ => expr.children().iter().all(|child| can_be_lanes(child, index, path, kept)),
    }
}
