//! A plan in words: each step, what it should cost, and what came second.

mod pseudocode;

use rustc_hash::FxHashSet;
use sparsec_dialects::{Dim, LoopRole};

use self::pseudocode::Names;
use super::Plan;
use super::cost::CALLS;
use super::search::loop_order::Candidate;
use crate::tensor::{Loop, Statement, Step, TensorVar};

/// `value` to about three digits, with a prefix for each power of 1000.
fn rounded(value: f64, unit: &str) -> String {
    let power = (value.max(1.0).log10() / 3.0).floor();
    let Some(prefix) = ["", "k", "M", "G", "T", "P"].get(power as usize) else { return format!("{value:.1e} {unit}") };
    let scaled = value / 1e3f64.powf(power);
    let digits = usize::from(scaled < 10.0 && power > 0.0);
    if unit == "B" { format!("{scaled:.digits$} {prefix}B") } else { format!("{scaled:.digits$}{prefix} {unit}") }
}

/// The loops of a nest on one line, with the names that they have in another plan for it.
fn outline(statement: &Statement, named_as: &Statement) -> String {
    let mut names = Names::of_statement(named_as);
    let word = |Loop { index, role }: &Loop| match (names.of(index), *role) {
        (name, LoopRole::Thread { .. }) => Some(format!("threads over {name}")),
        (name, LoopRole::Block { size }) => Some(format!("blocks of {size} of {name}")),
        (name, LoopRole::Spread { threads: ways }) => Some(format!("{ways} ways over {name}")),
        (
            _,
            LoopRole::Prefetch { .. } | LoopRole::Readahead { .. } | LoopRole::Share | LoopRole::Join | LoopRole::Mma,
        ) => None,
        (name, LoopRole::Visit { lanes: 1, unroll: 1 }) => Some(name),
        (name, LoopRole::Visit { lanes: 1, unroll }) => Some(format!("{name} by {unroll}")),
        (name, LoopRole::Visit { lanes, unroll }) => Some(format!("{name} by {unroll} x {lanes} lanes")),
    };
    pseudocode::all_loops(statement).iter().filter_map(word).collect::<Vec<_>>().join(", ")
}

fn is_a_long_sum(each: &Loop, statement: &Statement) -> bool {
    each.index.sum_facts.is_long && !statement.indices.contains(&each.index)
}

/// Why `loser` lost: the part of its cost that exceeds the winner's by the most.
fn verdict(winner: &Candidate, loser: &Candidate) -> String {
    let (ours, theirs) = (winner.parts, loser.parts);
    let causes = [
        (theirs.computing - ours.computing, "it computes more"),
        (theirs.memory - ours.memory, "it waits longer for memory"),
        (theirs.conversions - ours.conversions, "its conversions cost more"),
    ];
    let cause = match causes.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
        _ if loser.cost <= winner.cost => "a tie, which goes to the first one tried",
        Some((excess, cause)) if excess > 0.0 => cause,
        _ => "it uses threads less well",
    };
    format!("{}: {}; {cause}", outline(&loser.statement, &winner.statement), rounded(loser.cost, "cycles"))
}

impl Plan {
    /// `prepared` holds the results of the steps that run only once.
    pub fn explain(&self, prepared: &FxHashSet<TensorVar>) -> String {
        let (mut text, mut held) = (String::new(), [0.0; 2]);
        for step in &self.program.steps {
            let statement = match step {
                Step::Check(check) => {
                    text += &format!("check the indices in {}\n\n", check.gather.access.tensor.name);
                    continue;
                }
                Step::Compute(statement) => statement,
            };
            let (result, is_prepared) = (&statement.result, prepared.contains(&statement.result));
            let pieces: Vec<Dim> = (0..statement.local).map(|level| result.ty.level_size(level)).collect();
            let entries = self.estimates.entries(result) / self.estimates.points(&pieces);
            let indices = if statement.pattern.is_some() { 0.0 } else { self.estimates.index_bytes(&result.ty) };
            let bytes =
                if statement.onto.is_some() { 0.0 } else { entries * (result.ty.element.bytes() as f64 + indices) };
            let is_result = self.program.results.contains(result);
            held[usize::from(is_prepared)] += if is_result { 0.0 } else { bytes };
            let kind = if is_result { "result" } else { statement.copied().map_or("temporary", |_| "conversion") };
            let origin = match (&statement.pattern, &statement.onto) {
                (Some(lender), _) => format!(", with the pattern of {}", lender.name),
                (_, Some(start)) => format!(", added onto {}", start.name),
                _ => String::new(),
            };
            let when = if is_prepared {
                ", prepared once"
            } else if statement.local > 0 {
                ", a piece at a time in the loops that read it"
            } else {
                ""
            };
            let is_spread = |each: &Loop| matches!(each.role, LoopRole::Spread { .. } | LoopRole::Thread { .. });
            let is_on_the_host =
                self.program.attributes.is_for_gpu && !pseudocode::all_loops(statement).iter().any(is_spread);
            let place = if is_on_the_host { ", on the host" } else { "" };
            let order = if statement.is_range_checked { ", regrouped" } else { "" };
            text += &format!(
                "{kind} {}: {}{origin}{when}{place}{order}\n{}",
                result.name,
                result.ty,
                pseudocode::write(statement)
            );
            if statement.accumulates_a_long_sum() {
                text += "  long sum   each addition to memory is compensated\n";
            } else if pseudocode::all_loops(statement).iter().any(|each| is_a_long_sum(each, statement)) {
                text += "  long sum   added up in short runs\n";
            }
            let chosen = &self.chosen[result];
            text += &format!(
                "  estimate   {}, {}; {} of computing and {} of waiting for memory\n",
                rounded(entries, "values"),
                rounded(bytes, "B"),
                rounded(chosen.parts.computing, "cycles"),
                rounded(chosen.parts.memory, "cycles"),
            );
            if let Some(second) = &chosen.runner_up {
                text += &format!(
                    "  chosen at  {}\n  runner-up  {}\n",
                    rounded(chosen.cost, "cycles"),
                    verdict(chosen, second)
                );
            }
            if let Some(whole) = self.unsplit.get(result) {
                text += &format!(
                    "  without it {}: {} for the whole statement\n",
                    outline(&whole.statement, &whole.statement),
                    rounded(whole.cost, "cycles")
                );
            }
            text.push('\n');
        }
        for &number in &self.program.attributes.finite_params {
            text += &format!(
                "each call checks that {} is finite, and otherwise takes a plan with no padding\n",
                self.program.params[number].name
            );
        }
        for &number in &self.program.attributes.aligned_params {
            text += &format!("each call copies {} if that aligns its rows\n", self.program.params[number].name);
        }
        if self.program.is_range_checked() {
            text += "if a regrouped step overflows or underflows, the call runs again in the written order\n";
        }
        let kept = if prepared.is_empty() {
            String::new()
        } else {
            format!(", and {} prepared, whose cost is spread over {CALLS} calls", rounded(held[1], "B"))
        };
        text + &format!(
            "in all: about {} a call, {} of temporaries{kept}\n",
            rounded(self.cycles, "cycles"),
            rounded(held[0], "B")
        )
    }
}
