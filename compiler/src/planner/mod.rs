//! The planner: decides how each statement of a kernel is computed, from estimated sizes and a description of the
//! machine.
//!
//! It is the only pass that knows what is fast. It reads `tensor` IR and returns `tensor` IR in which every decision is
//! written down, so the lowering only obeys. A wrong estimate makes a plan slow, but never wrong.
//!
//! ```text
//! y = a @ x       a: CSR      becomes      for each of 32 shares of m, on threads
//!                 x: dense                   for m in 0..M
//!                                              for n in 0..64, 8 x 8 lanes at a time
//!                                                t1 = 0
//!                                                for k in a, prefetching 16 ahead
//!                                                  t1 += a[m, k] * x[k, n]
//!                                                y[m, n] = t1
//! ```
//!
//! `sparsec explain` prints a plan in this form. A *schedule* is the loops of one statement: their order, tiles,
//! vectors and threads. A *plan* is all that is decided for a kernel: its temporaries, its conversions and each
//! schedule. A *candidate* is one schedule with its estimated cost in cycles.
//!
//! # Where each decision is made
//!
//! [`run`] first tries the whole-program transforms (`transform.rs`), which decide what is computed. It then plans the
//! program as it is written and as it is transformed, and keeps the cheaper plan. For each statement, in program order,
//! it decides:
//!
//! | Decision | File |
//! |---|---|
//! | Whether a `let` is inlined | `search/statements/fusion.rs` |
//! | The format of a temporary | `search/statements/temporary.rs` |
//! | Whether a sum is added onto a tensor in place | `search/statements/update_in_place.rs` |
//! | Whether a product is regrouped (reassociated) | `search/statements/regroup.rs` |
//! | Which reductions become temporaries | `search/statements/extract_reductions.rs` |
//! | The loop order | `search/loop_order.rs` |
//! | Vectors and register tiles | `search/register_tiles.rs` |
//! | Which operands are converted, and to what format | `schedule/operand_formats.rs` |
//! | The workspace of a sparse result | `schedule/assembly.rs` |
//! | Threads on a CPU | `search/threads.rs` |
//! | Threads and tensor cores on a GPU | `search/gpu_grid.rs`, `search/tensor_cores.rs` |
//! | Cache tiles | `search/cache_tiles.rs` |
//! | Other sizes for both kinds of tile | `search/moves.rs` |
//! | Whether a dense result is computed transposed | `search/transposed_result.rs` |
//! | The loops of a recurrence | `search/recurrence.rs` |
//! | Prefetches and streaming stores | `search/cache_hints.rs` |
//!
//! Three more decisions look at the finished program: which parameters are copied to aligned memory
//! (`search/alignment.rs`), and which statements share a loop on a CPU (`search/sweeps.rs`) or a launch on a GPU
//! (`search/join_launches.rs`).
//!
//! # Layout
//!
//! Imports point down this list. Most files add methods to `Planner`, which holds the state of one run.
//!
//! - `explain/` puts a finished plan into words.
//! - `search/` proposes candidates and keeps the cheapest. Its effort is bounded, so that planning takes milliseconds.
//! - `cost/` estimates the cycles of one schedule.
//! - `schedule/` defines plans and candidates, and answers the questions about loops that the other three ask.
//! - `optimisation.rs` names what can be turned off.
//!
//! `guidance.rs` holds what the caller has turned off or decided. Sizes and densities come from `tensor/estimates.rs`.

mod cost;
pub mod explain;
mod guidance;
mod optimisation;
mod schedule;
mod search;
mod transform;

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Diagnostic, Function, FunctionAttributes, IndexWidth, TensorType};

pub use self::explain::explain;
pub use self::guidance::{Guidance, without_guidance};
pub use self::optimisation::Optimisation;
use self::schedule::candidate::Candidate;
use self::schedule::operand_formats::Padding;
use self::schedule::outline::OPTIONAL;
pub use self::schedule::outline::{Outline, Schedule};
pub use self::schedule::plan::Plan;
use self::search::flat_product::Grouping;
use self::search::statements::assume_finite;
use self::search::statements::extract_reductions::SplitOutcome;
use self::search::statements::regroup::ResultMemory;
use self::search::statements::temporary::{Replacement, StoredTemporary};
use self::transform::transform;
use crate::target::Machine;
use crate::tensor::estimates::Estimates;
use crate::tensor::presence_needs::read_for_values_only;
use crate::tensor::transforms::inline;
use crate::tensor::{Program, Recurrence, Statement, Step, TensorVar, live_steps};

/// The search budget for one statement, in the unit of `Planner::effort`. It comes to about 20 ms. Past it, the search
/// takes its first guesses.
const MAX_EFFORT: usize = 100_000;

/// A temporary that exists only for speed may store at most this many times as many values as the largest operand.
pub const MAX_GROWTH: f64 = 8.0;

/// Plans `function` for `machine`. Fails only if the function is malformed, has guidance that cannot be followed, or
/// has not been through the pass `level-space`.
pub fn run(function: &Function, machine: &Machine) -> Result<Plan, Diagnostic> {
    let mut program = Program::read(function)?;
    program.check_is_in_level_space()?;
    // A `let` that nothing reads must not count as a reader of others.
    program.steps = live_steps(program.steps, &program.results);
    let (mut guidance, estimates) = (Guidance::of(function)?, Estimates::new(function, &program));
    let transformed =
        transform(&program, estimates.clone(), machine, &guidance, !function.attributes.inout_params.is_empty());
    let written = plan_program(function, program, estimates.clone(), FxHashSet::default(), machine)?;
    let mut best = written;
    if let Some((program, context)) = transformed {
        let plan = plan_program(function, program, estimates, context.must_store, machine)?;
        if guidance.decide(plan.cycles < best.cycles) {
            best = Plan { notes: context.notes, ..plan };
        }
    }
    best.refusal.take().map_or(Ok(best), |cause| {
        let help = format!("if the schedule is meant for other sizes or another target, add the line `{OPTIONAL}`");
        Err(Diagnostic::new(function.location, cause).help(help))
    })
}

/// Plans each statement of `program` in turn. It is `function`, or what the transforms have made of that.
fn plan_program(
    function: &Function,
    program: Program,
    estimates: Estimates,
    mut must_store: FxHashSet<TensorVar>,
    machine: &Machine,
) -> Result<Plan, Diagnostic> {
    // A range check covers whole steps, and should cover no more than it must.
    must_store.extend(
        program
            .steps
            .iter()
            .filter_map(Step::as_statement)
            .filter(|statement| statement.is_range_checked)
            .map(|statement| statement.result.clone()),
    );
    // Inlined into a recurrence, a `let` would see the state change.
    let statements = || program.steps.iter().filter_map(Step::as_statement);
    for Recurrence { state, .. } in statements().filter_map(|statement| statement.recurrence.as_ref()) {
        let readers = program.steps.iter().filter(|step| step.inputs().iter().any(|(input, _)| *input == state));
        must_store.extend(readers.filter_map(Step::as_statement).map(|statement| statement.result.clone()));
    }
    let listed =
        |positions: &[usize]| positions.iter().filter_map(|&position| program.params.get(position).cloned()).collect();
    let mut guidance = Guidance::of(function)?;
    if let Machine::Gpu(_) = machine {
        guidance.disabled.extend(search::gpu_grid::CPU_ONLY);
    }
    let lets = inline::inlinable_lets(&program);
    let mut planner = Planner {
        machine,
        guidance,
        estimates,
        must_store,
        values_only: read_for_values_only(&program, &lets),
        is_range_checked: false,
        static_tensors: listed(&function.attributes.unchanging_params()),
        params: &program.params,
        results: &program.results,
        paddings: FxHashMap::default(),
        finite: FxHashSet::default(),
        often_read: assume_finite::often_read(&program),
        regular: listed(&function.attributes.regular_params),
        unread_results: program.results.iter().filter(|result| !program.reads(result)).cloned().collect(),
        steps: Vec::new(),
        replacements: FxHashMap::default(),
        conversions: FxHashMap::default(),
        chosen: FxHashMap::default(),
        unsplit: FxHashMap::default(),
        cycles: 0.0,
        effort: 0,
        trial_grouping: None,
        can_rerun: true,
    };
    for (position, step) in program.steps.iter().enumerate() {
        let Step::Compute(statement) = step else {
            planner.steps.push(step.clone());
            continue;
        };
        planner.effort = 0;
        let later = &program.steps[position + 1..];
        let is_read_later = |tensor: &TensorVar| later.iter().flat_map(Step::inputs).any(|(input, _)| input == tensor);
        // An `inout` that no later step reads may give its memory to a result of the same shape.
        let may_overwrite = |&param: &usize| {
            let (inout, result_type) = (&program.params[param], &statement.result.ty);
            inout.ty.encoding.is_dense()
                && (inout.ty.element, &inout.ty.shape) == (result_type.element, &result_type.shape)
                && !is_read_later(inout)
        };
        let may_overwrite_inout = function.attributes.inout_params.iter().any(may_overwrite);
        planner.is_range_checked = statement.is_range_checked;
        let statement = planner.with_replacements(statement);
        let is_dense = statement.result.ty.encoding.is_dense();
        if statement.recurrence.is_some() {
            planner.plan_recurrence(statement);
            continue;
        }
        if lets.contains(&statement.result) {
            planner.can_rerun &= !may_overwrite_inout;
            planner.inline_or_store_let(statement, later);
            continue;
        }
        let is_last_use = |tensor: &TensorVar| {
            let is_writable = program
                .params
                .iter()
                .position(|param| param == tensor)
                .is_none_or(|param| function.attributes.inout_params.contains(&param));
            is_writable && !program.results.contains(tensor) && !is_read_later(tensor)
        };
        let memory = if may_overwrite_inout && is_dense { ResultMemory::Inout } else { ResultMemory::Fresh };
        planner
            .as_updates_in_place(&statement, is_last_use)
            .unwrap_or_else(|| vec![statement])
            .into_iter()
            .for_each(|part| planner.plan_in_declared_format(part, memory));
    }
    let stored = |result: &TensorVar| planner.stored_temporary(result).map_or(result, StoredTemporary::tensor).clone();
    let results: Vec<TensorVar> = program.results.iter().map(stored).collect();
    let mut steps = live_steps(std::mem::take(&mut planner.steps), &results);
    // An `inout` may be updated in place, so it cannot be replaced by an aligned copy.
    let may_be_copied = |param_index: &usize| {
        !function.attributes.inout_params.contains(param_index) && planner.guidance.allows(Optimisation::Packing)
    };
    let aligned = (0..program.params.len()).filter(may_be_copied);
    let aligned =
        Vec::from_iter(aligned.filter(|&param_index| planner.is_worth_aligning(&program.params[param_index], &steps)));
    let (outlines, refusal) = (planner.outlines(&steps), planner.refusal(&steps));
    let alternatives = if function.attributes.lists_alternatives { planner.alternatives(&steps) } else { Vec::new() };
    // A sweep writes new memory, where an `inout` could have been updated in place.
    if machine.is_a_real_cpu()
        && planner.guidance.allows(Optimisation::Sweeps)
        && function.attributes.inout_params.is_empty()
    {
        steps = planner.with_sweeps(steps);
    }
    let Planner { estimates, chosen, unsplit, cycles, finite, guidance, .. } = planner;
    if let Machine::Gpu(gpu) = machine
        && guidance.allows(Optimisation::Fusion)
    {
        search::join_launches::run(&mut steps, gpu);
    }
    let is_finite = |&param_index: &usize| {
        finite.contains(&program.params[param_index]) || function.attributes.finite_params.contains(&param_index)
    };
    let attributes = FunctionAttributes {
        finite_params: (0..program.params.len()).filter(is_finite).collect(),
        aligned_params: aligned,
        is_for_gpu: matches!(machine, Machine::Gpu(_)),
        has_waves: matches!(machine, Machine::Gpu(gpu) if gpu.warp_size == sparsec_dialects::WAVE_SIZE),
        ..without_guidance(program.attributes.clone())
    };
    let program = Program { steps, results, attributes, ..program };
    Ok(Plan { program, notes: Vec::new(), estimates, outlines, alternatives, refusal, chosen, unsplit, cycles })
}

/// The state of one run of the planner: its inputs, and the part of the plan that is decided so far.
struct Planner<'a> {
    machine: &'a Machine,
    guidance: Guidance,
    /// The `let`s that may not be inlined.
    must_store: FxHashSet<TensorVar>,
    /// The `let`s whose patterns do not matter to their readers, and which therefore read their operands with no masks.
    values_only: FxHashSet<TensorVar>,
    /// Whether a transform has regrouped the statement being planned, so that all its steps need a range check.
    is_range_checked: bool,
    estimates: Estimates,
    params: &'a [TensorVar],
    results: &'a [TensorVar],
    /// The placeholders for dense copies of sparse factors that some candidate reads.
    paddings: FxHashMap<TensorVar, Padding>,
    /// The parameters that the plan assumes to hold no infinity or NaN, which each call must check.
    finite: FxHashSet<TensorVar>,
    /// The parameters that are read often enough to repay a check that they are finite.
    often_read: FxHashSet<TensorVar>,
    /// The tensors that are the same in many calls: `static` and invariant parameters, and what is computed only from
    /// them.
    static_tensors: FxHashSet<TensorVar>,
    /// The operands in which a row is usually as long as the one before it, so that the end of a row is a predictable
    /// branch.
    regular: FxHashSet<TensorVar>,
    /// The results that no statement reads.
    unread_results: FxHashSet<TensorVar>,
    /// The planned steps so far.
    steps: Vec<Step>,
    /// What later statements read in place of each tensor that the program has defined so far.
    replacements: FxHashMap<TensorVar, Replacement>,
    /// The copies made so far, by their source and their type, for later statements to reuse.
    conversions: FxHashMap<(TensorVar, TensorType), TensorVar>,
    /// The winning candidate of each statement, by the statement's result.
    chosen: FxHashMap<TensorVar, Candidate>,
    /// For each temporary that was split off a statement, the best schedule for that statement without the temporary.
    unsplit: FxHashMap<TensorVar, Candidate>,
    /// The estimated cycles of the steps so far.
    cycles: f64,
    /// How much searching the current statement has taken: for each schedule costed, its operations times its loops.
    effort: usize,
    /// The grouping that the current statement is being tried with, if it is being planned both ways.
    trial_grouping: Option<Grouping>,
    /// Whether the steps so far leave every `inout` untouched, so that a call could still start again after a failed
    /// range check.
    can_rerun: bool,
}

impl Planner<'_> {
    /// Plans a statement whose result must be stored in the format that the program declares.
    fn plan_in_declared_format(&mut self, statement: Statement, memory: ResultMemory) {
        let (declared, indices) = (statement.result.clone(), statement.indices.clone());
        let stored = self.plan_into(statement, memory);
        self.can_rerun &= memory == ResultMemory::Fresh;
        self.replacements.insert(declared, Replacement::Stored(StoredTemporary::new(indices, &stored)));
    }

    /// Splits temporaries off `statement` for as long as that pays, schedules what remains, and appends it all to the
    /// steps. Returns the statement's result.
    fn plan_with_current_grouping(&mut self, mut statement: Statement) -> TensorVar {
        if self.has_tensor_cores() {
            statement.body = self.with_narrow_factors(&statement.body, &statement);
        }
        statement.body = self.with_byte_dots(&statement);
        statement.body = self.with_merged_sums_marked(&statement.body);
        let mut best = loop {
            match self.split_off_a_reduction(&statement) {
                SplitOutcome::Remainder(remainder) => statement = *remainder,
                SplitOutcome::Unsplit(best) => break *best,
            }
        };
        if let Some([transposed, copy]) = self.try_transposed_result(&statement, best.cost) {
            self.cycles += transposed.cost;
            let name = self.emit_with_conversions(transposed);
            self.unsplit.insert(name, std::mem::replace(&mut best, copy));
        }
        self.cycles += best.cost;
        self.emit_with_conversions(best)
    }

    fn is_over_budget(&self) -> bool {
        self.effort > MAX_EFFORT
    }

    /// Whether `statement` computes the same temporary in every call, so that it can run once, ahead of the calls.
    fn is_static(&self, statement: &Statement) -> bool {
        !self.static_tensors.is_empty()
            && !self.results.contains(&statement.result)
            && Step::Compute(statement.clone()).depends_only_on(&self.static_tensors)
    }

    /// Whether the cost of `statement` may be divided over many calls.
    ///
    /// Its result is kept between calls, so it must be certain to have a modest size. A product of sparse operands is
    /// not: entries that crowd into a few rows can make it far larger than estimated.
    fn is_amortised(&self, statement: &Statement) -> bool {
        let is_bounded = || {
            !statement.is_assembled()
                || statement.body.accesses().iter().filter(|access| !access.is_dense()).count() <= 1
        };
        self.is_static(statement)
            && is_bounded()
            && self.estimates.entries(&statement.result) <= MAX_GROWTH * self.estimates.max_stored_values
    }

    /// Appends the conversions that `chosen` needs to the steps, and then `chosen` itself. Returns its result.
    fn emit_with_conversions(&mut self, chosen: Candidate) -> TensorVar {
        let chosen = self.with_given_loops(chosen);
        let body = self.insert_conversions(&chosen.statement);
        self.emit(Statement { body, ..chosen.statement.clone() }, chosen)
    }

    /// Appends `statement`, which is `chosen` with its operands converted, to the steps. It gets its cache hints, and
    /// the index widths of a sparse result are settled. Returns its result, which is a new variable if that changed its
    /// type.
    fn emit(&mut self, statement: Statement, chosen: Candidate) -> TensorVar {
        let statement = self.scatter_through_buckets(&statement, &chosen).unwrap_or(statement);
        let is_static = self.is_static(&statement);
        let mut statement = if statement.recurrence.is_some() { statement } else { self.with_cache_hints(statement) };
        statement.is_range_checked = self.is_range_checked;
        let mut ty = TensorType::clone(&statement.result.ty);
        if let Some(pattern_source) = &statement.pattern_source {
            (ty.encoding.position_width, ty.encoding.coordinate_width) =
                (pattern_source.ty.encoding.position_width, pattern_source.ty.encoding.coordinate_width);
        } else if !ty.encoding.is_dense() {
            ty.encoding = ty.encoding.appendable();
            // Estimated sizes are upper bounds, so they can decide the widths. In an object file they are not, and the
            // generated code checks that its indices fit.
            let sizes = || ty.shape.iter().map(|size| self.estimates.size(size));
            let (largest, points) = (sizes().fold(1.0, f64::max) - 1.0, sizes().product::<f64>());
            let width = |bound: f64| {
                IndexWidth::default_for(if self.guidance.needs_wide_indices { u64::MAX } else { bound as u64 })
            };
            ty.encoding.coordinate_width.get_or_insert(width(largest));
            ty.encoding.position_width.get_or_insert(width(points));
        }
        let entries = self.estimates.result_entries(&statement);
        if !ty.encoding.is_dense() || ty != *statement.result.ty {
            statement.result =
                TensorVar::with_pattern_of(&statement.result.name, ty, statement.pattern_source.as_ref());
        }
        self.estimates.set_entries(&statement.result, entries);
        self.static_tensors.extend(is_static.then(|| statement.result.clone()));
        self.chosen.insert(statement.result.clone(), chosen);
        self.steps.push(Step::Compute(statement.clone()));
        statement.result
    }
}
