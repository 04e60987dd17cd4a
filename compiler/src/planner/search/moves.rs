//! Small changes to a finished schedule: another unroll factor, another block size, one block more or fewer.
//!
//! `register_tiles.rs` and `cache_tiles.rs` give the search good places to start. From the best of those it makes one
//! move at a time, for as long as the estimated cost falls. Tuning times the same moves, and a user's schedule is
//! checked against them, so what may be unrolled is written down only here.

use sparsec_dialects::{LoopRole, MAX_BLOCK, Part, Reduction};

use super::register_tiles::RowSharing;
use super::reschedule::{dense_block, is_gathered, visit_of, with_unroll};
use crate::planner::schedule::candidate::Candidate;
use crate::planner::schedule::lanes::entry_patterns;
use crate::planner::schedule::loops::{block_loop, is_determined, without_threads};
use crate::planner::schedule::outline::MAX_UNROLL;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Expr, IndexVar, Loop, Statement};

/// A statement of fewer cycles than this keeps its first schedule. The search would take longer than many calls.
const REFINED_FROM_CYCLES: f64 = 20_000.0;
const MAX_MOVES: usize = 4;
/// A move must save this share of the cost, since the estimate is no more exact than that.
const LEAST_SAVING: f64 = 0.06;

impl Planner<'_> {
    /// The indices of `statement` whose loops can be unrolled so that the copies run side by side, each with the
    /// largest factor that they can take.
    pub fn unrollable(&self, statement: &Statement) -> Vec<(IndexVar, u32)> {
        let (outer, body) = statement.split_off_inner_reduction();
        let is_in_blocks = |term: &Expr, index: &IndexVar| {
            let mut levels = term.accesses().into_iter().flat_map(|access| access.levels());
            levels.any(|(level, subscript)| !level.is_full() && level.part != Part::Whole && subscript.is(index))
        };
        let mut unrollable = body.distinct(|node| {
            let Expr::Reduce(reduction, loops, term) = node else { return None };
            let Loop { index, role: LoopRole::Visit { lanes, .. } } = loops.last()? else { return None };
            let patterns = entry_patterns(term, index).len();
            if let Some(block) = dense_block(term, index).filter(|_| *lanes == 1 && !term.has_reduction()) {
                return Some((index.clone(), block));
            }
            let fits = match lanes {
                1 => *reduction == Reduction::Sum && patterns <= 1 && !is_in_blocks(term, index),
                _ => patterns == 0,
            };
            (fits && !term.has_reduction() && !index.sum_facts.is_single).then(|| (index.clone(), MAX_UNROLL))
        });
        let (path, required) = (Loop::indices(outer), body.required_constraints());
        let Some((last, around)) = path.split_last().filter(|_| !statement.is_assembled()) else { return unrollable };
        let shared_rows = |rows: &IndexVar| match self.row_sharing(&body, rows) {
            _ if !statement.indices.contains(rows) => None,
            RowSharing::None => None,
            RowSharing::Any => Some((rows.clone(), MAX_UNROLL)),
            RowSharing::WithinBlock(block) => Some((rows.clone(), block.min(MAX_UNROLL))),
        };
        if visit_of(statement, last).is_some_and(|(lanes, _)| lanes == 1) {
            let has_dense_sums = self.can_share_dense_sums(&body, last).then(|| (last.clone(), MAX_UNROLL));
            unrollable.extend(has_dense_sums.or_else(|| shared_rows(last)));
        } else if entry_patterns(&body, last).is_empty() {
            unrollable.push((last.clone(), MAX_UNROLL));
            let rows = (0..around.len()).rfind(|&at| !is_determined(&required, &around[at], &around[..at]));
            unrollable.extend(rows.map(|at| &around[at]).and_then(|rows| match body.has_reduction() {
                true => shared_rows(rows),
                false => {
                    let shares = !statement.indices.contains(rows) || is_gathered(&body, rows);
                    (shares && !self.scatters_rows(statement, rows)).then(|| (rows.clone(), MAX_UNROLL))
                }
            }));
        }
        unrollable
    }

    /// Each schedule that is one move away from `statement`, which has no threads.
    pub fn neighbours(&self, statement: &Statement) -> Vec<Statement> {
        let mut neighbours = Vec::new();
        for (index, largest) in
            self.unrollable(statement).iter().filter(|_| self.guidance.allows(Optimisation::RegisterTiles))
        {
            let (lanes, unroll) = visit_of(statement, index).expect("an unrollable index has a loop");
            let steps = (self.estimates.size(&index.size) / f64::from(lanes)).ceil() as u32;
            let mut factors = vec![unroll / 2, unroll - 1, unroll + 1, (2 * unroll).min(steps).min(*largest)];
            if dense_block(&statement.body, index).is_some() && !statement.indices.contains(index) && lanes == 1 {
                factors = vec![1, *largest];
            }
            factors.retain(|factor| (1..=steps.min(*largest)).contains(factor) && *factor != unroll);
            factors.dedup();
            neighbours.extend(factors.into_iter().map(|factor| with_unroll(statement, index, factor)));
        }
        for (at, scheduled) in statement.loops.iter().enumerate() {
            let Loop { index, role: LoopRole::Block { size } } = scheduled else { continue };
            let tile = visit_of(statement, index).map_or(1, |(lanes, unroll)| lanes * unroll);
            let fits =
                |size: &u32| (tile..=MAX_BLOCK).contains(size) && f64::from(*size) < self.estimates.size(&index.size);
            for size in [size / 2, size * 2].into_iter().filter(fits) {
                let mut resized = statement.clone();
                resized.loops[at] = block_loop(index, size);
                neighbours.push(resized);
            }
        }
        neighbours
    }

    /// `best` after the moves that lower its cost. A simulator's schedules stay as the rules make them.
    pub fn refine(&mut self, mut best: Candidate) -> Candidate {
        if !self.machine.is_a_real_cpu() || !self.guidance.decide(best.breakdown.work() >= REFINED_FROM_CYCLES) {
            return best;
        }
        for _ in 0..MAX_MOVES {
            let neighbours =
                if self.is_over_budget() { Vec::new() } else { self.neighbours(&without_threads(&best.statement)) };
            let costed = neighbours.into_iter().map(|neighbour| self.parallelize_and_cost(neighbour));
            match costed.min_by(|a, b| a.cost.total_cmp(&b.cost)) {
                Some(better) if better.cost < (1.0 - LEAST_SAVING) * best.cost => {
                    best = Candidate { runner_up: best.runner_up, ..better }
                }
                _ => break,
            }
        }
        best
    }
}
