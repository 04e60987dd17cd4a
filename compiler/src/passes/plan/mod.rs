//! The planner. It decides, and writes its decisions into the `tensor` IR for later passes to carry out.
//!
//! For each statement it tries the orders of the loops (`order`), each with and without vectors (`tune`, `lanes`) and
//! `threads`, and takes the one with the least estimated `cost`, counting the conversions that it needs (`convert`) and
//! the `assembly` of a sparse result. A reduction moves to a `temporary` where that is cheaper (`extract`), and a `let`
//! moves into its user, to be split off again if need be. An `update` adds to a tensor where it lies.

mod assembly;
mod convert;
mod cost;
mod estimate;
mod extract;
mod lanes;
mod order;
mod product;
mod temporary;
mod threads;
mod tune;
mod update;

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Diagnostic, Function, IndexWidth, TensorType};

use self::estimate::Estimates;
use self::temporary::StandIn;
use crate::Machine;
use crate::algebra::{Program, Statement, Step, Tensor};

pub fn run(function: &Function, machine: &Machine) -> Result<Function, Diagnostic> {
    let program = Program::read(function)?;
    program.check_is_in_level_space()?;
    let estimates = Estimates::new(function, &program)?;
    let mut planner = Planner {
        machine,
        estimates,
        steps: Vec::new(),
        stand_ins: FxHashMap::default(),
        conversions: FxHashMap::default(),
    };
    for (number, step) in program.steps.iter().enumerate() {
        let Step::Compute(statement) = step else {
            planner.steps.push(step.clone());
            continue;
        };
        let (statement, later) = (planner.with_stand_ins(statement), &program.steps[number + 1..]);
        let gives_coordinates = later.iter().any(|step| step.inputs().contains(&(&statement.result, true)));
        if !program.results.contains(&statement.result) && !gives_coordinates && temporary::is_free_to_hold(&statement)
        {
            planner.define(statement, later);
            continue;
        }
        let is_spent = |tensor: &Tensor| {
            let is_ours = program
                .params
                .iter()
                .position(|param| param == tensor)
                .is_none_or(|param| function.updated().contains(&param));
            is_ours
                && !program.results.contains(tensor)
                && later.iter().flat_map(Step::inputs).all(|(input, _)| input != tensor)
        };
        planner
            .updates(&statement, is_spent)
            .unwrap_or_else(|| vec![statement])
            .into_iter()
            .for_each(|part| planner.keep(part));
    }
    let stored = |result: &Tensor| planner.stand_ins.get(result).and_then(StandIn::tensor).unwrap_or(result).clone();
    let results: Vec<Tensor> = program.results.iter().map(stored).collect();
    let attributes = program.attributes.clone().without("sizes").without("entries");
    Ok(Program { steps: needed(planner.steps, &results), results, attributes, ..program }.write())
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
        let stored = self.plan(statement);
        self.stand_ins.insert(declared, StandIn::stored(indices, &stored));
    }

    /// Plans a statement and the temporaries that it needs. Returns its result, whose index widths are now settled.
    fn plan(&mut self, mut statement: Statement) -> Tensor {
        let mut best = loop {
            match self.split_off_a_reduction(&statement) {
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
            ty.encoding = ty.encoding.appendable();
            // Estimates of sizes are upper bounds.
            let sizes = || ty.shape.iter().map(|size| self.estimates.size(size));
            let (largest, points) = (sizes().fold(1.0, f64::max) - 1.0, sizes().product::<f64>());
            ty.encoding.coordinate_width.get_or_insert(IndexWidth::default_for(largest as u64));
            ty.encoding.position_width.get_or_insert(IndexWidth::default_for(points as u64));
        }
        let entries = self.estimates.result_entries(&statement);
        if ty != *statement.result.ty {
            statement.result = Tensor::new(&statement.result.name, ty);
        }
        self.estimates.set_entries(&statement.result, entries);
        self.steps.push(Step::Compute(statement.clone()));
        statement.result
    }
}

/// The steps that a result or a check depends on.
fn needed(mut steps: Vec<Step>, results: &[Tensor]) -> Vec<Step> {
    let mut read: FxHashSet<Tensor> = results.iter().cloned().collect();
    steps.reverse();
    steps.retain(|step| {
        let is_needed = step.as_statement().is_none_or(|statement| read.contains(&statement.result));
        read.extend(step.inputs().into_iter().filter(|_| is_needed).map(|(input, _)| input.clone()));
        is_needed
    });
    steps.reverse();
    steps
}
