//! Brings a product of narrow numbers into the form that a GPU's tensor cores take: both factors stored in their narrow
//! type, and integers summed as integers.
//!
//! ```text
//! y[i, j] = sum[k](f32(u[i, k]) * f32(f16(tanh(x[k, j]))))      y_factor[k, j] = f16(tanh(x[k, j]))
//!                                                               y[i, j] = sum[k](f32(u[i, k]) * f32(y_factor[k, j]))
//! ```
//!
//! Every element of a factor is used many times, so storing it costs far less than the tensor cores save.

use sparsec_dialects::{ProductTile, Reduction, Scalar, TensorType};

use crate::planner::schedule::loops::free_indices_in_storage_order;
use crate::planner::{MAX_GROWTH, Optimisation, Planner};
use crate::target::{Machine, TensorCores};
use crate::tensor::{Expr, Indexed, Operator, Statement, TensorVar};

/// The value of a type that the tensor cores take, and that `factor` merely widens.
pub fn narrow_operand(factor: &Expr) -> Option<&Expr> {
    let Expr::Apply(Operator::Cast(to), operands) = factor else { return None };
    let element = operands[0].element();
    (ProductTile::takes(element) && [element.widened(), Scalar::F32].contains(to)).then_some(&operands[0])
}

/// Whether `factor` has an index that `other` lacks, as each of two matrices does and a vector does not.
fn has_own_index(factor: &Expr, other: &Expr) -> bool {
    factor.indices().iter().any(|index| !other.uses(index))
}

impl Planner<'_> {
    pub fn has_tensor_cores(&self) -> bool {
        matches!(self.machine, Machine::Gpu(gpu) if gpu.tensor_cores != TensorCores::Absent)
            && self.guidance.allows(Optimisation::TensorCores)
    }

    /// `expr`, which is part of `statement`, with each product of narrow matrices rewritten. Plans the temporaries.
    pub fn with_narrow_factors(&mut self, expr: &Expr, statement: &Statement) -> Expr {
        let expr = expr.map_children(|child| self.with_narrow_factors(child, statement));
        let Expr::Reduce(Reduction::Sum, loops, term) = &expr else { return expr };
        let (Expr::Apply(Operator::MUL, factors), [depth]) = (&**term, &loops[..]) else { return expr };
        let [Some(left), Some(right)] = [0, 1].map(|position| narrow_operand(&factors[position])) else { return expr };
        let can_be_stored = |factor: &Expr| {
            let points = self.estimates.points_of(&factor.indices());
            matches!(factor, Expr::Read(_))
                || factor.is_full()
                    && points <= MAX_GROWTH * self.estimates.max_stored_values
                    && self.guidance.allows(Optimisation::Temporaries)
        };
        let is_a_matrix = |factor: &Expr, other: &Expr| factor.uses(&depth.index) && has_own_index(factor, other);
        let sum_type = left.element().widened();
        // A sum that is not long is exact in 32-bit integers, so converting only its total loses nothing.
        let suits = left.element() == right.element()
            && (sum_type == term.element() || !depth.index.sum_facts.is_long)
            && [(left, right), (right, left)].iter().all(|(one, other)| is_a_matrix(one, other) && can_be_stored(one))
            && expr.indices().iter().all(|index| statement.indices.contains(index));
        if !suits {
            return expr;
        }
        let factors = [left, right].map(|factor| self.stored_factor(factor, statement).cast(sum_type));
        Expr::Reduce(Reduction::Sum, loops.clone(), Expr::product(factors, sum_type).into()).cast(term.element())
    }

    /// A read of `factor`, which is stored first unless it is a read already.
    pub fn stored_factor(&mut self, factor: &Expr, statement: &Statement) -> Expr {
        if let Expr::Read(_) = factor {
            return factor.clone();
        }
        let indices = free_indices_in_storage_order(factor);
        let ty = TensorType::dense(factor.element(), indices.iter().map(|index| index.size.clone()).collect());
        let tensor = TensorVar::new(&format!("{}_factor", statement.result.name), ty);
        Expr::Read(self.materialize(Statement::new(tensor, indices, factor.clone(), statement.location)).read)
    }
}
