//! Prepares a proposed schedule for the cost model, which is pure: works out the conversions and the assembly that
//! follow from its loops, and charges the search for the effort.

use crate::planner::Planner;
use crate::planner::cost::{AMORTISED_CALLS, CostModel};
use crate::planner::schedule::candidate::CostBreakdown;
use crate::planner::schedule::loops::is_in_storage_order;
use crate::tensor::{Expr, Loop, Statement, TensorVar};

impl Planner<'_> {
    /// Returns the cost of `statement` on one thread, and its body as it will be once its operands are converted.
    ///
    /// Costing also settles two things in `statement` that follow from its loops. It chooses how a sparse result is
    /// assembled. And it drops the pattern source if the loops do not follow that operand's storage order, since a
    /// result can share an operand's index arrays only if the operand is read in its stored format.
    pub fn cost(&mut self, statement: &mut Statement) -> (CostBreakdown, Expr) {
        let path = Loop::indices(&statement.loops);
        if statement
            .pattern_source
            .as_ref()
            .is_some_and(|source| !is_in_storage_order(&statement.aligned_access(source), &path))
        {
            statement.pattern_source = None;
            statement.loops = Loop::serial(&path);
        }
        if let Some(source) = &statement.pattern_source {
            self.estimates
                .set_entries(&statement.result, self.estimates.entries_with_pattern_of(&statement.result.ty, source));
        }
        self.effort += statement.body.node_count() * (path.len() + statement.body.loop_depth());
        let mut copies: Vec<(TensorVar, TensorVar)> = Vec::new();
        let body = self.with_converted_operands(statement, &mut |this, tensor, ty, _| {
            if let Some((_, copy)) = copies.iter().find(|(source, copy)| source == tensor && *copy.ty == ty) {
                return copy.clone();
            }
            let copy = TensorVar::new(&tensor.name, ty);
            this.estimates.set_copy(&copy, tensor);
            copies.push((tensor.clone(), copy.clone()));
            copy
        });
        // Each call scans the other factor of a padded operand, to check that it is finite.
        let checked = statement.body.accesses().into_iter().filter_map(|access| self.paddings.get(&access.tensor));
        let checks =
            checked.map(|padding| self.machine.timings().copied_byte * self.estimates.bytes(&padding.other_factor));
        let model = CostModel { machine: self.machine, estimates: &self.estimates, regular: &self.regular };
        let per_call = |(tensor, copy): &(TensorVar, TensorVar)| {
            model.conversion_cost(tensor, &copy.ty)
                / if self.static_tensors.contains(tensor) { AMORTISED_CALLS } else { 1.0 }
        };
        let conversions = copies.iter().map(per_call).chain(checks).sum();
        let mut converted = Statement { body, ..statement.clone() };
        if statement.is_assembled() && statement.ordered_prefix().1 < statement.indices.len() {
            statement.assembly = self.choose_assembly(statement, model.stores(&converted));
            converted.assembly = statement.assembly;
        }
        (CostBreakdown { conversions, ..model.cost(&converted) }, converted.body)
    }
}
