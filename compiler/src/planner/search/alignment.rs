//! Decides which dense parameters each call should copy to aligned memory.
//!
//! A vector load that straddles two cache lines costs two reads, and most allocators align large arrays to only 16
//! bytes. The copy pays for a parameter whose values are each read many times in wide vectors, such as the dense
//! operand of an SpMM. The plan lists those parameters in its `aligned` attribute.

use sparsec_dialects::LoopRole;

use crate::planner::Planner;
use crate::planner::schedule::loops::is_contiguous_along;
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Step, TensorVar};

/// Copying a value costs about as much as this many straddling reads of it. The threshold is multiplied by the number
/// of threads, since one thread makes the copy while all of them share the reads.
const READS_PER_COPY: f64 = 5.0;

/// Loads of fewer bytes than this seldom straddle two cache lines.
const LEAST_VECTOR_BYTES: usize = 32;

impl Planner<'_> {
    /// Whether the planned `steps` read `param` in vectors often enough to repay an aligned copy.
    pub fn is_worth_aligning(&self, param: &TensorVar, steps: &[Step]) -> bool {
        let statements = steps.iter().filter_map(Step::as_statement);
        let reads: f64 =
            statements.map(|statement| self.vector_reads(param, &statement.body, &[], &statement.loops, 1.0)).sum();
        let Some(cpu) = self.machine.as_cpu() else { return false };
        param.ty.encoding.is_dense() && reads >= READS_PER_COPY * f64::from(cpu.threads) * self.estimates.entries(param)
    }

    /// How many values of `param` are read in wide vectors by `body`. `new_loops` are directly around `body`, and are
    /// entered `runs` times inside the `outer` loops.
    fn vector_reads(&self, param: &TensorVar, body: &Expr, outer: &[Loop], new_loops: &[Loop], runs: f64) -> f64 {
        let loops = [outer, new_loops].concat();
        let density = |loops| self.estimates.density(body, &Loop::indices(loops));
        let runs = runs * self.estimates.points_of(&Loop::indices(new_loops)) * density(&loops) / density(outer);
        let is_in_vectors = |access: &Access, index: &IndexVar, lanes: u32| {
            lanes as usize * param.ty.element.bytes() >= LEAST_VECTOR_BYTES && is_contiguous_along(access, index)
        };
        match body {
            Expr::Read(access) if access.tensor == *param => {
                let visits = loops.iter().filter_map(|scheduled| match scheduled.role {
                    LoopRole::Visit { lanes, unroll } => Some((&scheduled.index, lanes, unroll)),
                    _ => None,
                });
                // The unrolled copies of a loop that the access does not depend on share one load.
                let copies_per_load: u32 =
                    visits.clone().filter(|(index, ..)| !access.uses(index)).map(|(.., unroll)| unroll).product();
                let is_wide = visits.clone().any(|(index, lanes, _)| lanes > 1 && is_in_vectors(access, index, lanes));
                if is_wide { runs / f64::from(copies_per_load) } else { 0.0 }
            }
            Expr::Reduce(_, inner, term) => self.vector_reads(param, term, &loops, inner, runs),
            _ => body.children().iter().map(|child| self.vector_reads(param, child, &loops, &[], runs)).sum(),
        }
    }
}
