//! Tuning: times other schedules on a call's own arguments, and keeps the fastest for calls with the same key.
//!
//! It climbs as the planner's search does, but by the clock. Each round times the alternatives to the best schedule so
//! far, and the first that is clearly faster starts the next round.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use sparsec_dialects::Function;
use sparsec_runtime::{ErrorKind, Tensor};

use super::Kernel;
use crate::driver::cache::CompiledPlan;
use crate::driver::store::{Entry, Shelf};
use crate::planner::{Optimisation, Schedule};
use crate::{Error, Key};

/// The optimisations that a rule decides on and no outline shows, so that tuning tries doing without each.
const DOUBTED: [Optimisation; 10] = {
    use Optimisation::*;
    [Prefetch, StreamingStores, Threads, Packing, Retiling, Padding, DenseTiles, Fusion, Sweeps, Bitmaps]
};

/// A schedule is called at least this often, and for at least this long.
const LEAST_CALLS: usize = 3;
const LEAST_TIME: Duration = Duration::from_millis(10);
/// A schedule must take at most this share of the best time so far, twice over, to replace it.
const CLEARLY_FASTER: f64 = 0.97;
/// A schedule that takes this many times as long as the best is not called again.
const HOPELESS: u32 = 3;

/// When to tune, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// No further schedule is tried after this time, for one key.
    pub budget: Duration,
    /// Whether to tune even if an earlier process has stored a winner.
    pub is_forced: bool,
}

/// What tuning found for one key.
#[derive(Clone, Debug, Default)]
pub struct TuningReport {
    pub winner: Schedule,
    /// Each schedule with the time of its fastest call, starting with the given one or the planner's. It is empty if
    /// the winner came from the store, or nothing could be timed.
    pub trials: Vec<(Schedule, Duration)>,
    /// Why the winner could not be stored, if it could not.
    pub store_error: Option<String>,
}

/// Runs one plan's code on the arguments, and drops the results.
pub(crate) type Trial<'a> = &'a mut dyn FnMut(&Arc<CompiledPlan>) -> Result<(), Error>;

/// The time of the fastest of several calls. It gives up once that is above `hopeless`.
fn fastest_call(code: &Arc<CompiledPlan>, run: Trial, hopeless: Duration) -> Result<Duration, Error> {
    // The first call runs any setup, and takes the page faults.
    run(code)?;
    let (start, mut fastest, mut calls) = (Instant::now(), Duration::MAX, 0);
    while calls == 0 || fastest <= hopeless && (calls < LEAST_CALLS || start.elapsed() < LEAST_TIME) {
        let before = Instant::now();
        run(code)?;
        (fastest, calls) = (fastest.min(before.elapsed()), calls + 1);
    }
    Ok(fastest)
}

impl Kernel {
    /// Where the winner for a specialised `function` is stored.
    fn winner_entry(&self, function: &Function) -> Option<Entry> {
        let key = format!("{} {:?} {function}", self.backend().name(), self.machine());
        Some(self.store.as_ref()?.entry(Shelf::Schedules, &key))
    }

    fn stored_winner(&self, function: &Function) -> Option<Schedule> {
        String::from_utf8(self.winner_entry(function)?.read()?).ok()?.parse().ok()
    }

    /// The schedule that tuning has found for `key`: in this process or, unless the user has given one, in an earlier
    /// process. `function` is specialised for the key.
    pub(super) fn tuned_schedule(&self, key: &Key, function: &Function) -> Option<Schedule> {
        let stored = || self.stored_winner(function).filter(|_| self.schedule.is_none());
        let tuned = self.tuned.read().unwrap_or_else(PoisonError::into_inner);
        tuned.get(key).map(|report| report.winner.clone()).or_else(stored)
    }

    /// What tuning has found for each key so far.
    pub fn tuning_reports(&self) -> Vec<TuningReport> {
        let of_sections = self.sections.iter().flat_map(|sections| &sections.kernels).flat_map(Kernel::tuning_reports);
        self.tuned.read().unwrap_or_else(PoisonError::into_inner).values().cloned().chain(of_sections).collect()
    }

    /// Tunes for `key`, if the settings ask for that and it has not been done.
    pub(crate) fn tune_once(&self, key: &Key, arguments: &[&Tensor], run: Trial) -> Result<(), Error> {
        let is_done = || self.tuned.read().unwrap_or_else(PoisonError::into_inner).contains_key(key);
        let Some(tuning) = self.tuning.filter(|_| key.takes_a_schedule() && !is_done()) else { return Ok(()) };
        let function = self.specialize_with(key, &Schedule::default())?;
        let report = match self.stored_winner(&function) {
            Some(winner) if !tuning.is_forced && self.schedule.is_none() => {
                TuningReport { winner, ..TuningReport::default() }
            }
            stored => {
                // These values take another plan, but later ones may not.
                if !self.code_for(key)?.finite_params.iter().all(|&param| arguments[param].values().is_finite()) {
                    return Ok(());
                }
                // The winner replaces what later calls would otherwise use, so it must have beaten that.
                let rivals = [Schedule::default()].into_iter().chain(stored).collect();
                let mut report = self.climb(key, arguments, run, rivals, tuning.budget)?;
                let entry = self.winner_entry(&function).filter(|_| !report.trials.is_empty());
                let written = entry.map(|entry| entry.write(report.winner.to_string().as_bytes()));
                report.store_error = written.and_then(Result::err).map(|error| error.to_string());
                report
            }
        };
        self.tuned.write().unwrap_or_else(PoisonError::into_inner).insert(key.clone(), report);
        self.cache.forget(key);
        Ok(())
    }

    /// Finds the fastest schedule within the `budget`. The `rivals` are timed even past that. If the first call fails,
    /// as when a regrouped product overflows, the report has no trials.
    fn climb(
        &self,
        key: &Key,
        arguments: &[&Tensor],
        run: Trial,
        mut rivals: Vec<Schedule>,
        budget: Duration,
    ) -> Result<TuningReport, Error> {
        let (mut seen, start) = (FxHashSet::default(), Instant::now());
        // Gives `None` for a schedule that does not fit, that gives a plan seen before, or that these values rule out.
        let mut compile = |schedule: &Schedule| {
            let planned =
                self.specialize_with(key, schedule).and_then(|function| self.pipeline.plan_functions(function));
            let planned = planned.ok().filter(|planned| seen.insert(planned.to_string()))?;
            let code = self.compile_plan(planned, None).ok()?;
            code.finite_params.iter().all(|&param| arguments[param].values().is_finite()).then(|| Arc::new(code))
        };
        let mut time = |code: &Arc<CompiledPlan>, hopeless| match fastest_call(code, run, hopeless) {
            Err(Error::Runtime(error)) if error.kind == ErrorKind::Interrupted => Err(Error::Runtime(error)),
            outcome => Ok(outcome.ok()),
        };
        let first = self.given_schedule(key);
        let untimed = TuningReport { winner: first.clone(), ..TuningReport::default() };
        let Some(mut best_code) = compile(&first) else { return Ok(untimed) };
        let Some(first_time) = time(&best_code, Duration::MAX)? else { return Ok(untimed) };
        let (mut best, (first, mut untried)) = (0, self.alternatives_to(key, &first)?);
        let mut trials = vec![(first, first_time)];
        while let Some(schedule) = rivals.pop().or_else(|| untried.pop().filter(|_| start.elapsed() < budget)) {
            let hopeless = HOPELESS * trials[best].1;
            let Some(code) = compile(&schedule) else { continue };
            let Some(mut taken) = time(&code, hopeless)? else { continue };
            // The machine's speed drifts, so a challenger meets the best again.
            if taken < trials[best].1.mul_f64(CLEARLY_FASTER) {
                trials[best].1 = trials[best].1.min(time(&best_code, hopeless)?.unwrap_or(Duration::MAX));
                taken = taken.max(time(&code, hopeless)?.unwrap_or(Duration::MAX));
            }
            if taken < trials[best].1.mul_f64(CLEARLY_FASTER) {
                let (whole, alternatives) = self.alternatives_to(key, &schedule)?;
                (best, best_code, untried) = (trials.len(), code, alternatives);
                trials.push((whole, taken));
            } else {
                trials.push((schedule, taken));
            }
        }
        Ok(TuningReport { winner: trials[best].0.clone(), trials, store_error: None })
    }

    /// `schedule` with a line for every statement, and the schedules that differ from that in one way, with the most
    /// promising last.
    fn alternatives_to(&self, key: &Key, schedule: &Schedule) -> Result<(Schedule, Vec<Schedule>), Error> {
        let mut function = self.specialize_with(key, schedule)?;
        function.attributes.lists_alternatives = true;
        let plan = self.pipeline.plan(function)?;
        let whole = Schedule { is_optional: false, disabled: schedule.disabled.clone(), outlines: plan.outlines };
        let mut alternatives = Vec::from_iter(plan.alternatives.into_iter().rev().map(|outline| whole.with(outline)));
        for doubted in DOUBTED.into_iter().rev().filter(|doubted| !whole.disabled.contains(doubted)) {
            // Doing without an optimisation may change the statements, and then the present lines do not fit.
            let disabled = [&whole.disabled[..], &[doubted]].concat();
            alternatives.push(Schedule { disabled: disabled.clone(), ..Schedule::default() });
            alternatives.push(Schedule { disabled, ..whole.clone() });
        }
        Ok((whole, alternatives))
    }
}
