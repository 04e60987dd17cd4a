//! Which dense parameters are worth an aligned copy.
//!
//! A vector that straddles two cache lines costs two reads, and most allocators align large arrays to only 16 bytes.

use sparsec_dialects::LoopRole;

use crate::planner::Planner;
use crate::planner::schedule::lanes::is_last;
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Step, TensorVar};

/// A copy costs about as much as this many straddling reads of each value. One thread makes it, while all would read.
const READS_PER_COPY: f64 = 5.0;

/// Narrower vectors seldom straddle.
const LEAST_VECTOR_BYTES: usize = 32;

impl Planner<'_> {
    pub fn is_worth_aligning(&self, param: &TensorVar, steps: &[Step]) -> bool {
        let statements = steps.iter().filter_map(Step::as_statement);
        let reads: f64 = statements.map(|own| self.vector_reads(param, &own.body, &[], &own.loops, 1.0)).sum();
        let Some(cpu) = self.machine.as_cpu() else { return false };
        param.ty.encoding.is_dense() && reads >= READS_PER_COPY * f64::from(cpu.threads) * self.estimates.entries(param)
    }

    /// How many values of `param` are read in vectors by `body`, inside its `own` loops, which are started this many `times`
    /// inside the `outer` ones.
    fn vector_reads(&self, param: &TensorVar, body: &Expr, outer: &[Loop], own: &[Loop], times: f64) -> f64 {
        let loops = [outer, own].concat();
        let density = |loops| self.estimates.density(body, &Loop::indices(loops));
        let times = times * self.estimates.points_of(&Loop::indices(own)) * density(&loops) / density(outer);
        let is_in_vectors = |access: &Access, index: &IndexVar, lanes: u32| {
            lanes as usize * param.ty.element.bytes() >= LEAST_VECTOR_BYTES && is_last(access, index)
        };
        match body {
            Expr::Read(access) if access.tensor == *param => {
                let visits = loops.iter().filter_map(|each| match each.role {
                    LoopRole::Visit { lanes, unroll } => Some((&each.index, lanes, unroll)),
                    _ => None,
                });
                let sharers: u32 = visits.clone().filter(|own| !access.uses(own.0)).map(|own| own.2).product();
                let is_wide = visits.clone().any(|(index, lanes, _)| lanes > 1 && is_in_vectors(access, index, lanes));
                if is_wide { times / f64::from(sharers) } else { 0.0 }
            }
            Expr::Reduce(_, inner, term) => self.vector_reads(param, term, &loops, inner, times),
            _ => body.children().iter().map(|child| self.vector_reads(param, child, &loops, &[], times)).sum(),
        }
    }
}
