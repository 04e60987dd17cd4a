//! The planner. It decides, and writes its decisions into the `tensor` IR for later passes to carry out.
//!
//! For each statement it tries the orders of the loops (`order`), each with and without vectors (`tune`), and takes
//! the one with the least estimated `cost`, counting the conversions that it needs (`convert`). A sum moves to a
//! `temporary` where that is cheaper (`extract`), and a `let` moves into its user, to be split off again if need be.

mod convert;
mod cost;
mod estimate;
mod extract;
mod order;
mod product;
mod temporary;
mod tune;

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Diagnostic, Function, IndexWidth, TensorType};

use self::estimate::Estimates;
use self::temporary::StandIn;
use crate::Machine;
use crate::algebra::{Program, Statement, Step, Tensor};

pub fn run(function: &Function, machine: &Machine) -> Result<Function, Diagnostic> {
    let program = Program::read(function)?;
    let estimates = Estimates::new(function, &program)?;
    let mut planner = Planner {
        machine,
        estimates,
        steps: Vec::new(),
        stand_ins: FxHashMap::default(),
        conversions: FxHashMap::default(),
    };
    for (number, step) in program.steps.iter().enumerate() {
        match step {
            Step::Check(_) => planner.steps.push(step.clone()),
            Step::Compute(statement) => {
                let statement = planner.with_stand_ins(statement);
                match !program.results.contains(&statement.result) && temporary::is_free_to_hold(&statement) {
                    true => planner.define(statement, &program.steps[number + 1..]),
                    false => planner.keep(statement),
                }
            }
        }
    }
    let stored = |result: &Tensor| planner.stand_ins.get(result).and_then(StandIn::tensor).unwrap_or(result).clone();
    let results: Vec<Tensor> = program.results.iter().map(stored).collect();
    Ok(Program { steps: needed(planner.steps, &results), results, ..program }.write())
}

struct Planner<'a> {
    machine: &'a Machine,
    estimates: Estimates,
    /// The planned steps so far.
    steps: Vec<Step>,
    /// What to read in place of a tensor.
    stand_ins: FxHashMap<Tensor, StandIn>,
    conversions: FxHashMap<(Tensor, TensorType), Tensor>,
}

impl Planner<'_> {
    /// Plans a statement whose format is not ours to choose.
    fn keep(&mut self, statement: Statement) {
        let (declared, indices) = (statement.result.clone(), statement.indices.clone());
        let stored = self.plan(statement, false);
        self.stand_ins.insert(declared, StandIn::stored(indices, &stored));
    }

    /// Plans a statement and the temporaries that it needs. Returns its result, whose index widths are now settled.
    /// A statement that `counts` is zero exactly where it is absent, so its temporaries need no masks.
    fn plan(&mut self, mut statement: Statement, counts: bool) -> Tensor {
        let mut best = loop {
            match self.split_off_a_sum(&statement, counts) {
                Ok(rest) => statement = rest,
                Err(best) => break best,
            }
        };
        best.statement.body = self.insert_conversions(&best.statement);
        self.emit(best.statement)
    }

    fn emit(&mut self, mut statement: Statement) -> Tensor {
        let mut ty = TensorType::clone(&statement.result.ty);
        if let Some(lender) = &statement.pattern {
            (ty.encoding.position_width, ty.encoding.coordinate_width) =
                (lender.ty.encoding.position_width, lender.ty.encoding.coordinate_width);
        } else if !ty.encoding.is_dense() {
            // Estimates of sizes are upper bounds.
            let sizes = || ty.shape.iter().map(|size| self.estimates.size(size));
            let (largest, points) = (sizes().fold(1.0, f64::max) - 1.0, sizes().product::<f64>());
            ty.encoding.coordinate_width.get_or_insert(IndexWidth::default_for(largest as u64));
            ty.encoding.position_width.get_or_insert(IndexWidth::default_for(points as u64));
        }
        let entries = self.estimates.result_entries(&statement);
        statement.result = Tensor::new(&statement.result.name, ty);
        self.estimates.set_entries(&statement.result, entries);
        self.steps.push(Step::Compute(statement.clone()));
        statement.result
    }
}

/// The steps that a result or a check depends on.
fn needed(mut steps: Vec<Step>, results: &[Tensor]) -> Vec<Step> {
    let mut read: FxHashSet<Tensor> = results.iter().cloned().collect();
    steps.reverse();
    steps.retain(|step| match step {
        Step::Compute(statement) if !read.contains(&statement.result) => false,
        Step::Compute(statement) => {
            read.extend(
                statement.body.accesses().iter().map(|access| &access.tensor).chain(&statement.pattern).cloned(),
            );
            true
        }
        Step::Check(_) => true,
    });
    steps.reverse();
    steps
}
