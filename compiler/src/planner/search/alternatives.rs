//! Lists the schedules that tuning should time, as outlines that differ from the plan's in one statement.

use super::follow::unscheduled;
use crate::planner::Planner;
use crate::planner::schedule::candidate::Candidate;
use crate::planner::schedule::loops::without_threads;
use crate::planner::schedule::outline::Outline;
use crate::tensor::Step;

/// How many of the search's other candidates are offered for tuning, for each statement.
const MAX_RIVALS: usize = 12;
/// An alternative is not worth timing if its estimate is more than this many times the chosen one's.
const MAX_COST_RATIO: f64 = 4.0;
/// Nor is one for a statement with less than this share of the kernel's cycles.
const LEAST_SHARE: f64 = 0.03;

impl Planner<'_> {
    /// Other loops for the planned `steps`, with the most promising first: the moves from each statement's present
    /// loops, and the search's other candidates.
    pub fn alternatives(&mut self, steps: &[Step]) -> Vec<Outline> {
        let (mut alternatives, least_cycles) = (Vec::new(), LEAST_SHARE * self.cycles);
        for (name, chosen) in self.outlined(steps).into_iter().filter(|(_, chosen)| chosen.cost >= least_cycles) {
            self.effort = 0;
            let serial = without_threads(&chosen.statement);
            let mut candidates = self.ranked_candidates(&unscheduled(&serial), true);
            candidates.truncate(MAX_RIVALS);
            let moves = self.neighbours(&serial);
            candidates.extend(moves.into_iter().map(|neighbour| self.parallelize_and_cost(neighbour)));
            candidates.retain(|candidate| candidate.cost <= MAX_COST_RATIO * chosen.cost);
            let extra_cost =
                |candidate: &Candidate| (candidate.cost - chosen.cost, Outline::of(&name, &candidate.statement));
            alternatives.extend(candidates.iter().map(extra_cost));
        }
        alternatives.sort_by(|a, b| a.0.total_cmp(&b.0));
        alternatives.into_iter().map(|(_, outline)| outline).collect()
    }
}
