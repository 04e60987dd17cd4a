//! Gives a statement the loops that a user's [`Outline`] asks for.
//!
//! An outline is built by the search's own steps, so it can be slow but never wrong. It replaces the search's winner
//! only as that is emitted. The choice of temporaries still goes by the winner's cost, and so the statements are those
//! of the schedule that was printed.

use sparsec_dialects::LoopRole;

use super::reschedule::{visit_of, with_block, with_unroll};
use crate::planner::schedule::candidate::Candidate;
use crate::planner::schedule::loops::all_loops;
use crate::planner::schedule::outline::{Outline, OutlinedLoop, named_indices, numbered};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Expr, IndexVar, Statement, Step};

/// `statement` with its reductions back in its body and nothing decided, as the search takes it.
pub fn unscheduled(statement: &Statement) -> Statement {
    let body = Expr::reduce(statement.reduction, &statement.reduced_indices(), statement.body.clone());
    Statement { onto: statement.onto.clone(), reduction: statement.reduction, ..statement.with_body(body) }
}

impl Planner<'_> {
    /// The name and the winning candidate of each of the `steps` that a schedule can have a line for.
    pub fn outlined(&self, steps: &[Step]) -> Vec<(String, Candidate)> {
        let mut named: Vec<(String, Candidate)> = Vec::new();
        for chosen in steps.iter().filter_map(|step| self.chosen.get(&step.as_statement()?.result)) {
            let result = &chosen.statement.result;
            if chosen.statement.copied_access().is_none() && !all_loops(&chosen.statement).is_empty() {
                let earlier = named.iter().filter(|(_, known)| known.statement.result.name == result.name).count();
                named.push((numbered(&result.name, earlier), chosen.clone()));
            }
        }
        named
    }

    /// `chosen`, or the same statement with the loops that the guidance gives for it. An outline that does not fit is
    /// passed over here, since this may be a trial that loses, and [`Planner::refusal`] reports it.
    pub fn with_given_loops(&mut self, chosen: Candidate) -> Candidate {
        if self.guidance.outlines.is_empty() || chosen.statement.copied_access().is_some() {
            return chosen;
        }
        let result = &chosen.statement.result.name;
        let earlier =
            self.outlined(&self.steps).iter().filter(|(_, known)| known.statement.result.name == *result).count();
        let given = self.guidance.outlines.iter().find(|outline| outline.result == numbered(result, earlier));
        let given = given.map(|given| self.fitted(given, &chosen.statement));
        match given.filter(|given| *given != Outline::of(&given.result, &chosen.statement)) {
            Some(given) if let Ok(statement) = self.follow(&chosen.statement, &given) => {
                Candidate { runner_up: Some(Box::new(chosen)), ..self.parallelize_and_cost(statement) }
            }
            _ => chosen,
        }
    }

    /// `outline` with a plain loop for each index of `statement` whose size is 1, so that a schedule serves that size
    /// too.
    fn fitted(&self, outline: &Outline, statement: &Statement) -> Outline {
        let (names, mut fitted) = (named_indices(statement), outline.clone());
        for (name, outlined) in &mut fitted.loops {
            let is_single = names.iter().any(|(known, index)| known == name && self.estimates.size(&index.size) <= 1.0);
            if is_single && matches!(outlined, OutlinedLoop::Visit { .. }) {
                *outlined = OutlinedLoop::Visit { is_vector: false, unroll: 1 };
            }
        }
        fitted
    }

    /// `statement` with the loops of `outline` and no threads, or the reason that it cannot have them.
    fn follow(&self, statement: &Statement, outline: &Outline) -> Result<Statement, String> {
        let names = named_indices(statement);
        let index_of = |name: &str| {
            let known = || Vec::from_iter(names.iter().map(|(name, _)| format!("`{name}`"))).join(", ");
            let found = names.iter().find(|(known, _)| known == name).map(|(_, index)| index.clone());
            found.ok_or_else(|| format!("there is no index `{name}`; there are {}", known()))
        };
        let mut visits: Vec<(&str, IndexVar, bool, u32)> = Vec::new();
        for (name, outlined) in &outline.loops {
            if let (index, OutlinedLoop::Visit { is_vector, unroll }) = (index_of(name)?, *outlined) {
                visits.push((name, index, is_vector, unroll));
            }
        }
        if let Some((name, _)) =
            names.iter().find(|(name, _)| visits.iter().filter(|visit| visit.0 == name).count() != 1)
        {
            return Err(format!("`{name}` needs exactly one loop, besides any over its blocks"));
        }
        let order = Vec::from_iter(visits.iter().map(|(_, index, ..)| index.clone()));
        let has_these_vectors = |variant: &Statement| {
            let is_vector = |index| visit_of(variant, index).is_some_and(|(lanes, _)| lanes > 1);
            visits.iter().all(|(_, index, wants_vector, _)| is_vector(index) == *wants_vector)
        };
        let variants = self.vector_variants(self.in_order(&unscheduled(statement), &order));
        let mut scheduled = variants.into_iter().find(has_these_vectors).ok_or(match self.guidance.allows(Optimisation::Vectors) {
            true => {
                "these loops cannot take those vectors; vectors go along the last loop over the result, or along every \
                 innermost sum"
            }
            false => "there are vectors, but `vectors` is disabled",
        })?;
        scheduled.loops.retain(|scheduled| matches!(scheduled.role, LoopRole::Visit { .. }));
        let unrollable = self.unrollable(&scheduled);
        for (name, index, _, unroll) in &visits {
            let limit = unrollable.iter().find(|(known, _)| known == index).map_or(1, |(_, limit)| *limit);
            match limit.max(visit_of(&scheduled, index).map_or(1, |(_, proposed)| proposed)) {
                1 if *unroll > 1 => {
                    return Err(format!(
                        "several steps of `{name}` cannot run side by side here; that takes an innermost loop, or one just outside the vectors whose steps share loads"
                    ));
                }
                limit if *unroll > limit => return Err(format!("`{name}` can go by at most {limit}")),
                _ => scheduled = with_unroll(&scheduled, index, *unroll),
            }
        }
        for (at, (name, outlined)) in outline.loops.iter().enumerate() {
            let OutlinedLoop::Block { size } = *outlined else { continue };
            let next = outline.loops[at..].iter().find(|(_, next)| matches!(next, OutlinedLoop::Visit { .. }));
            let (outside, _) = next.ok_or("a loop over blocks cannot come last")?;
            scheduled = with_block(&scheduled, &index_of(name)?, size, &index_of(outside)?)
                .map_err(|cause| format!("`{name}` cannot go in blocks: {cause}"))?;
        }
        Ok(scheduled)
    }

    /// The loops of the planned `steps`.
    pub fn outlines(&self, steps: &[Step]) -> Vec<Outline> {
        self.outlined(steps).iter().map(|(name, chosen)| Outline::of(name, &chosen.statement)).collect()
    }

    /// Why the planned `steps` do not have the loops that the guidance gives, if they do not.
    pub fn refusal(&self, steps: &[Step]) -> Option<String> {
        let outlined = self.outlined(steps);
        self.guidance.outlines.iter().find_map(|given| {
            let Some((name, chosen)) = outlined.iter().find(|(name, _)| *name == given.result) else {
                let names = Vec::from_iter(outlined.iter().map(|(name, _)| format!("`{name}`"))).join(", ");
                return Some(format!(
                    "the schedule names `{}`, but the plan for this call computes {names}",
                    given.result
                ));
            };
            let given = &self.fitted(given, &chosen.statement);
            (Outline::of(name, &chosen.statement) != *given).then(|| {
                let cause = self.follow(&chosen.statement, given).err();
                let cause = cause.unwrap_or_else(|| {
                    format!(
                        "the loops cannot come in this order; the nearest is `{}`",
                        Outline::of(name, &chosen.statement)
                    )
                });
                format!("in the schedule of `{name}`, {cause}")
            })
        })
    }
}
