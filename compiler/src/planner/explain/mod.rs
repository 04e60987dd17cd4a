//! Puts a plan into words for `sparsec explain`, so that a user can see what will run and why it was chosen.
//!
//! Each step is printed with its loops, its estimated cost, and the schedule that came second:
//!
//! ```text
//! result y: f32[M]
//!   for m in 0..M
//!     t1 = 0
//!     for k in a
//!       t1 += a[m, k] * x[k]
//!     y[m] = t1
//!   estimate   1.0k values, 4.1 kB; 63k cycles of computing and 3.3k cycles of waiting for memory
//!   chosen at  64k cycles
//!   runner-up  m, k by 4: 70k cycles; it computes more
//! ```

mod pseudocode;
mod quadratic;

use rustc_hash::FxHashSet;
use sparsec_dialects::{Dim, LoopRole};

use self::pseudocode::IndexNames;
use super::cost::AMORTISED_CALLS;
use super::schedule::candidate::Candidate;
use super::schedule::loops::all_loops;
use super::schedule::plan::Plan;
use crate::tensor::{Loop, Statement, Step, TensorVar};

/// `value` to about three digits, with an SI prefix and its `unit`: "4.1 kB" or "63k cycles".
fn format_quantity(value: f64, unit: &str) -> String {
    let power = (value.max(1.0).log10() / 3.0).floor();
    let Some(prefix) = ["", "k", "M", "G", "T", "P"].get(power as usize) else { return format!("{value:.1e} {unit}") };
    let scaled = value / 1e3f64.powf(power);
    let digits = usize::from(scaled < 10.0 && power > 0.0);
    if unit == "B" { format!("{scaled:.digits$} {prefix}B") } else { format!("{scaled:.digits$}{prefix} {unit}") }
}

/// The schedule of `statement` on one line, such as "m, n by 4 x 8 lanes, k". Indices get the names that they have in
/// `named_as`, another schedule for the same statement.
fn outline(statement: &Statement, named_as: &Statement) -> String {
    let mut names = IndexNames::of_statement(named_as);
    let word = |Loop { index, role }: &Loop| match (names.of(index), *role) {
        (name, LoopRole::Thread { .. }) => Some(format!("threads over {name}")),
        (name, LoopRole::Block { size }) => Some(format!("blocks of {size} of {name}")),
        (name, LoopRole::Balance { share }) => Some(format!("shares of {share} of {name}")),
        (name, LoopRole::Spread { threads }) => Some(format!("{threads} ways over {name}")),
        (
            _,
            LoopRole::Prefetch { .. }
            | LoopRole::Readahead { .. }
            | LoopRole::Stage
            | LoopRole::Filter
            | LoopRole::Join
            | LoopRole::Sweep { .. }
            | LoopRole::Mma(_),
        ) => None,
        (name, LoopRole::Visit { lanes: 1, unroll: 1 }) => Some(name),
        (name, LoopRole::Visit { lanes: 1, unroll }) => Some(format!("{name} by {unroll}")),
        (name, LoopRole::Visit { lanes, unroll }) => Some(format!("{name} by {unroll} x {lanes} lanes")),
    };
    all_loops(statement).iter().filter_map(word).collect::<Vec<_>>().join(", ")
}

/// Whether the loop `scheduled` of `statement` runs over a sum that is long enough to lose digits.
fn is_a_long_sum(scheduled: &Loop, statement: &Statement) -> bool {
    scheduled.index.sum_facts.is_long && !statement.indices.contains(&scheduled.index)
}

/// The schedule and the cost of `loser`, and why it lost: the part of its cost that exceeds the winner's by the most.
fn describe_runner_up(winner: &Candidate, loser: &Candidate) -> String {
    let (winning, losing) = (winner.breakdown, loser.breakdown);
    let causes = [
        (losing.computing - winning.computing, "it computes more"),
        (losing.memory - winning.memory, "it waits longer for memory"),
        (losing.conversions - winning.conversions, "its conversions cost more"),
    ];
    let cause = match causes.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
        _ if loser.cost < winner.cost => "the schedule overrules it",
        _ if loser.cost == winner.cost => "a tie, which goes to the first one tried",
        Some((excess, cause)) if excess > 0.0 => cause,
        _ => "it uses threads less well",
    };
    format!("{}: {}; {cause}", outline(&loser.statement, &winner.statement), format_quantity(loser.cost, "cycles"))
}

/// Returns `plan` as text. `prepared` holds the results of the steps that run only once, ahead of the calls.
pub fn explain(plan: &Plan, prepared: &FxHashSet<TensorVar>) -> String {
    let (mut text, mut temporary_bytes, mut prepared_bytes) = (String::new(), 0.0, 0.0);
    for note in &plan.notes {
        text += &format!("{}: {} {}\n", note.transform, note.tensor, note.action);
    }
    text.extend((!plan.notes.is_empty()).then_some('\n'));
    for step in &plan.program.steps {
        let statement = match step {
            Step::Check(check) => {
                text += &format!("check the indices in {}\n\n", check.gather.access.tensor.name);
                continue;
            }
            Step::Compute(statement) => statement,
        };
        let (result, is_prepared) = (&statement.result, prepared.contains(&statement.result));
        let pieces: Vec<Dim> = (0..statement.local_levels).map(|level| result.ty.level_size(level)).collect();
        let entries = plan.estimates.entries(result) / plan.estimates.points(&pieces);
        let index_bytes = if statement.pattern_source.is_some() { 0.0 } else { plan.estimates.index_bytes(&result.ty) };
        let bytes =
            if statement.onto.is_some() { 0.0 } else { entries * (result.ty.element.bytes() as f64 + index_bytes) };
        let is_result = plan.program.results.contains(result);
        let total_bytes = if is_prepared { &mut prepared_bytes } else { &mut temporary_bytes };
        *total_bytes += if is_result { 0.0 } else { bytes };
        let kind = if is_result { "result" } else { statement.copied_access().map_or("temporary", |_| "conversion") };
        let origin = match (&statement.pattern_source, &statement.onto) {
            (Some(pattern_source), _) => format!(", with the pattern of {}", pattern_source.name),
            (_, Some(start)) => format!(", added onto {}", start.name),
            _ => String::new(),
        };
        let when = if is_prepared {
            ", prepared once"
        } else if statement.local_levels > 0 {
            ", a piece at a time in the loops that read it"
        } else {
            ""
        };
        let is_spread = |scheduled: &Loop| matches!(scheduled.role, LoopRole::Spread { .. } | LoopRole::Thread { .. });
        let is_on_the_host = plan.program.attributes.is_for_gpu && !all_loops(statement).iter().any(is_spread);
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
        } else if all_loops(statement).iter().any(|scheduled| is_a_long_sum(scheduled, statement)) {
            text += "  long sum   added up in short runs\n";
        }
        if let Some((term, points)) = quadratic::dense_term(plan, statement) {
            let (term, points) = (pseudocode::write_term(statement, term), format_quantity(points, "points"));
            text += &format!("  warning    `{term}` is computed at {points}, and no sparse operand limits that\n");
        }
        let chosen = &plan.chosen[result];
        text += &format!(
            "  estimate   {}, {}; {} of computing and {} of waiting for memory\n",
            format_quantity(entries, "values"),
            format_quantity(bytes, "B"),
            format_quantity(chosen.breakdown.computing, "cycles"),
            format_quantity(chosen.breakdown.memory, "cycles"),
        );
        if let Some(second) = &chosen.runner_up {
            text += &format!(
                "  chosen at  {}\n  runner-up  {}\n",
                format_quantity(chosen.cost, "cycles"),
                describe_runner_up(chosen, second)
            );
        }
        if let Some(unsplit) = plan.unsplit.get(result) {
            text += &format!(
                "  without it {}: {} for the whole statement\n",
                outline(&unsplit.statement, &unsplit.statement),
                format_quantity(unsplit.cost, "cycles")
            );
        }
        text.push('\n');
    }
    for &param_index in &plan.program.attributes.finite_params {
        text += &format!(
            "each call checks that {} is finite, and otherwise takes a plan that skips absent entries\n",
            plan.program.params[param_index].name
        );
    }
    for &param_index in &plan.program.attributes.aligned_params {
        text += &format!("each call copies {} if that aligns its rows\n", plan.program.params[param_index].name);
    }
    if plan.program.is_range_checked() {
        text += "if a regrouped step overflows or underflows, the call runs again in the written order\n";
    }
    let prepared_note = if prepared.is_empty() {
        String::new()
    } else {
        format!(
            ", and {} prepared, whose cost is spread over {AMORTISED_CALLS} calls",
            format_quantity(prepared_bytes, "B")
        )
    };
    // The plan's cycles are those of the search's winners, which a given schedule may have replaced.
    let extra_cycles = |chosen: &Candidate| chosen.runner_up.as_ref().map(|loser| (chosen.cost - loser.cost).max(0.0));
    let statements = plan.program.steps.iter().filter_map(Step::as_statement);
    let overruled_cycles: f64 =
        statements.filter_map(|statement| extra_cycles(plan.chosen.get(&statement.result)?)).sum();
    text + &format!(
        "in all: about {} a call, {} of temporaries{prepared_note}\n",
        format_quantity(plan.cycles + overruled_cycles, "cycles"),
        format_quantity(temporary_bytes, "B")
    )
}
