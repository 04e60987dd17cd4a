//! The planner. It decides, and writes its decisions into the `tensor` IR for later passes to carry out.
//!
//! For each statement it tries the orders of the loops (`order`, `solve`, `pad`), each with and without vectors (`tune`, `lanes`)
//! and `threads`, and the best of them with cache tiles (`tile`). It takes the one with the least estimated `cost`, counting
//! the `traffic` through the caches, the conversions that it needs (`convert`, `copy`) and the `assembly` of a sparse result, and
//! adds `hints`. A reduction moves to a `temporary` where that is cheaper (`extract`), and a `let` moves into its user, to be
//! split off again if need be. A product keeps its written order unless it pays to `regroup` it. A result may be computed transposed (`turn`). An `update` adds to a tensor where it
//! lies. On a GPU, a `grid` takes the place of threads, statements may `join` in one launch, and a 2:4 product goes to the `tensor_cores`. `explain` puts it all in words.

mod cost;
mod explain;
mod guidance;
mod schedule;
mod search;

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Diagnostic, Function, FunctionAttributes, IndexWidth, TensorType};

pub use self::cost::sizes::{DEFAULT_DENSITY, DEFAULT_SIZE, Estimates};
pub use self::guidance::{Guidance, Optimisation, without_guidance};
use self::search::loop_order::Candidate;
use self::search::pad::Padding;
use self::search::statements::product::Grouping;
use self::search::statements::temporary::{Replacement, StoredTemporary};
use crate::target::Machine;
use crate::tensor::transforms::inline;
use crate::tensor::{Program, Statement, Step, TensorVar, needed};

/// After costing this many operations in loops, the search takes its first guesses. It comes to about 20 ms.
const MAX_EFFORT: usize = 100_000;

/// A temporary that is only there for speed has at most this many values for each of the largest operand's.
pub const MAX_GROWTH: f64 = 8.0;

/// A planned program, and what the planner thought of each statement.
pub struct Plan {
    pub program: Program,
    estimates: Estimates,
    /// By the statement's result.
    chosen: FxHashMap<TensorVar, Candidate>,
    /// For a temporary that was split off a statement, the best nest for the whole.
    unsplit: FxHashMap<TensorVar, Candidate>,
    /// The estimated cycles of a call.
    pub cycles: f64,
}

pub fn run(function: &Function, machine: &Machine) -> Result<Plan, Diagnostic> {
    let program = Program::read(function)?;
    program.check_is_in_level_space()?;
    let listed =
        |positions: &[usize]| positions.iter().filter_map(|&position| program.params.get(position).cloned()).collect();
    let mut guidance = Guidance::of(function)?;
    if let Machine::Gpu(_) = machine {
        guidance.disabled.extend(search::gpu_grid::FOR_CACHES);
    }
    let mut planner = Planner {
        machine,
        guidance,
        estimates: Estimates::new(function, &program),
        statics: listed(&function.attributes.static_params),
        params: &program.params,
        results: &program.results,
        paddings: FxHashMap::default(),
        finite: FxHashSet::default(),
        regular: listed(&function.attributes.regular_params),
        finals: program.results.iter().filter(|result| !program.reads(result)).cloned().collect(),
        steps: Vec::new(),
        replacements: FxHashMap::default(),
        conversions: FxHashMap::default(),
        chosen: FxHashMap::default(),
        unsplit: FxHashMap::default(),
        cycles: 0.0,
        effort: 0,
        trial: None,
        can_start_again: true,
    };
    for (number, step) in program.steps.iter().enumerate() {
        let Step::Compute(statement) = step else {
            planner.steps.push(step.clone());
            continue;
        };
        planner.effort = 0;
        let later = &program.steps[number + 1..];
        let is_read_later = |tensor: &TensorVar| later.iter().flat_map(Step::inputs).any(|(input, _)| input == tensor);
        let may_overwrite = |&param: &usize| {
            let (old, new) = (&program.params[param], &statement.result.ty);
            old.ty.encoding.is_dense()
                && (old.ty.element, &old.ty.shape) == (new.element, &new.shape)
                && !is_read_later(old)
        };
        let overwrites = function.attributes.inout_params.iter().any(may_overwrite);
        let statement = planner.with_replacements(statement);
        let is_dense = statement.result.ty.encoding.is_dense();
        if inline::is_inlinable(&program, &statement, later) {
            planner.can_start_again &= !overwrites;
            planner.define(statement, later);
            continue;
        }
        let is_spent = |tensor: &TensorVar| {
            let is_ours = program
                .params
                .iter()
                .position(|param| param == tensor)
                .is_none_or(|param| function.attributes.inout_params.contains(&param));
            is_ours && !program.results.contains(tensor) && !is_read_later(tensor)
        };
        planner
            .updates(&statement, is_spent)
            .unwrap_or_else(|| vec![statement])
            .into_iter()
            .for_each(|part| planner.keep(part, overwrites && is_dense));
    }
    let stored = |result: &TensorVar| planner.stored(result).map_or(result, StoredTemporary::tensor).clone();
    let results: Vec<TensorVar> = program.results.iter().map(stored).collect();
    let mut steps = needed(std::mem::take(&mut planner.steps), &results);
    // An `inout` may be updated where it lies.
    let may_be_copied = |number: &usize| {
        !function.attributes.inout_params.contains(number) && planner.guidance.allows(Optimisation::Packing)
    };
    let aligned = (0..program.params.len()).filter(may_be_copied);
    let aligned = Vec::from_iter(aligned.filter(|&number| planner.is_worth_aligning(&program.params[number], &steps)));
    let Planner { estimates, chosen, unsplit, cycles, finite, guidance, .. } = planner;
    if let Machine::Gpu(_) = machine
        && guidance.allows(Optimisation::Fusion)
    {
        search::join_launches::run(&mut steps);
    }
    let is_finite = |&number: &usize| {
        finite.contains(&program.params[number]) || function.attributes.finite_params.contains(&number)
    };
    let attributes = FunctionAttributes {
        finite_params: (0..program.params.len()).filter(is_finite).collect(),
        aligned_params: aligned,
        is_for_gpu: matches!(machine, Machine::Gpu(_)),
        ..without_guidance(program.attributes.clone())
    };
    let program = Program { steps, results, attributes, ..program };
    Ok(Plan { program, estimates, chosen, unsplit, cycles })
}

struct Planner<'a> {
    machine: &'a Machine,
    guidance: Guidance,
    estimates: Estimates,
    params: &'a [TensorVar],
    results: &'a [TensorVar],
    paddings: FxHashMap<TensorVar, Padding>,
    /// The parameters that the plan takes to hold no infinity or NaN.
    finite: FxHashSet<TensorVar>,
    /// The tensors that are the same in every call.
    statics: FxHashSet<TensorVar>,
    /// The operands in which a row is usually as long as the one before it.
    regular: FxHashSet<TensorVar>,
    /// The results that no statement reads.
    finals: FxHashSet<TensorVar>,
    /// The planned steps so far.
    steps: Vec<Step>,
    /// What to read in place of a tensor.
    replacements: FxHashMap<TensorVar, Replacement>,
    conversions: FxHashMap<(TensorVar, TensorType), TensorVar>,
    chosen: FxHashMap<TensorVar, Candidate>,
    unsplit: FxHashMap<TensorVar, Candidate>,
    cycles: f64,
    /// How much the search for the current statement has costed.
    effort: usize,
    /// The grouping that the current statement is being tried with.
    trial: Option<Grouping>,
    /// Whether no `inout` can have been overwritten so far.
    can_start_again: bool,
}

impl Planner<'_> {
    /// Plans a statement whose format is not ours to choose, and which `overwrites` an `inout` or not.
    fn keep(&mut self, statement: Statement, overwrites: bool) {
        let (declared, indices) = (statement.result.clone(), statement.indices.clone());
        let stored = self.plan_writing(statement, overwrites);
        self.can_start_again &= !overwrites;
        self.replacements.insert(declared, Replacement::Stored(StoredTemporary::new(indices, &stored)));
    }

    /// As [`Planner::plan`], with the present grouping.
    fn plan_as_grouped(&mut self, mut statement: Statement) -> TensorVar {
        statement.body = self.with_merged_sums_marked(&statement.body);
        let mut best = loop {
            match self.split_off_a_reduction(&statement) {
                Ok(rest) => statement = rest,
                Err(best) => break *best,
            }
        };
        if let Some([turned, copy]) = self.turned(&statement, best.cost) {
            self.cycles += turned.cost;
            let name = self.emit_with_conversions(turned);
            self.unsplit.insert(name, std::mem::replace(&mut best, copy));
        }
        self.cycles += best.cost;
        self.emit_with_conversions(best)
    }

    fn is_in_a_hurry(&self) -> bool {
        self.effort > MAX_EFFORT
    }

    /// Whether `statement` gives the same in every call.
    fn is_static(&self, statement: &Statement) -> bool {
        !self.statics.is_empty()
            && !self.results.contains(&statement.result)
            && Step::Compute(statement.clone()).depends_only_on(&self.statics)
    }

    /// Whether the cost of `statement` is spread over many calls. Its result is kept, so it has to be of a modest size
    /// for certain, which a product of sparse operands is not: entries in a few rows can make it far larger than estimated.
    fn is_amortised(&self, statement: &Statement) -> bool {
        let is_bounded =
            || !statement.is_assembled() || statement.body.accesses().iter().filter(|own| !own.is_dense()).count() <= 1;
        self.is_static(statement)
            && is_bounded()
            && self.estimates.entries(&statement.result) <= MAX_GROWTH * self.estimates.volume
    }

    fn emit_with_conversions(&mut self, mut chosen: Candidate) -> TensorVar {
        chosen.statement.body = self.insert_conversions(&chosen.statement);
        self.emit(chosen)
    }

    fn emit(&mut self, chosen: Candidate) -> TensorVar {
        let is_static = self.is_static(&chosen.statement);
        let mut statement = self.with_hints(chosen.statement.clone(), self.finals.contains(&chosen.statement.result));
        let mut ty = TensorType::clone(&statement.result.ty);
        if let Some(lender) = &statement.pattern {
            (ty.encoding.position_width, ty.encoding.coordinate_width) =
                (lender.ty.encoding.position_width, lender.ty.encoding.coordinate_width);
        } else if !ty.encoding.is_dense() {
            ty.encoding = ty.encoding.appendable();
            // Estimates of sizes are upper bounds, except in an object file. The code checks that its indices fit.
            let sizes = || ty.shape.iter().map(|size| self.estimates.size(size));
            let (largest, points) = (sizes().fold(1.0, f64::max) - 1.0, sizes().product::<f64>());
            let width =
                |bound: f64| IndexWidth::default_for(if self.guidance.is_wide { u64::MAX } else { bound as u64 });
            ty.encoding.coordinate_width.get_or_insert(width(largest));
            ty.encoding.position_width.get_or_insert(width(points));
        }
        let entries = self.estimates.result_entries(&statement);
        if ty != *statement.result.ty {
            statement.result = TensorVar::new(&statement.result.name, ty);
        }
        self.estimates.set_entries(&statement.result, entries);
        self.statics.extend(is_static.then(|| statement.result.clone()));
        self.chosen.insert(statement.result.clone(), chosen);
        self.steps.push(Step::Compute(statement.clone()));
        statement.result
    }
}
