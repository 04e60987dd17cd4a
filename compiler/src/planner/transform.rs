//! The planner's first layer, which decides what is computed, and so how a program's cost grows.
//!
//! It runs the transforms that the guidance allows, in an order in which each sees what it needs. Each fires only where
//! sizes say that it pays. The planner then plans both this program and the one that was written, and keeps the
//! cheaper, so no transform can make a plan worse by the cost model's measure.

use super::{Guidance, Optimisation};
use crate::target::Machine;
use crate::tensor::Program;
use crate::tensor::estimates::Estimates;
use crate::tensor::transforms::context::{IMPLICIT_FROM, TransformContext};
use crate::tensor::transforms::{
    code_motion, cse, demand, diagonal_products, group_scatters, invert_gather, open_chains, split_fill,
};

/// The transformed program and what was done to it, or `None` if no transform applies.
pub fn transform(
    program: &Program,
    estimates: Estimates,
    machine: &Machine,
    guidance: &Guidance,
    updates_a_parameter: bool,
) -> Option<(Program, TransformContext)> {
    // The partitioner has fitted a tile's body to its memory, which a new temporary could overflow.
    if machine.as_cpu().is_some_and(|cpu| cpu.is_simulated) || program.has_a_recurrence() {
        return None;
    }
    let threshold = if guidance.shuffle.is_some() { 0.0 } else { IMPLICIT_FROM };
    let mut context = TransformContext::new(estimates, program, threshold);
    let mut program = program.clone();
    if guidance.allows(Optimisation::Fusion) {
        program = diagonal_products::run(&program, &mut context);
    }
    if guidance.allows(Optimisation::Regrouping) {
        program = open_chains::run(&program, &mut context);
    }
    if guidance.allows(Optimisation::Cse) {
        program = cse::run(&program, &mut context);
    }
    if guidance.allows(Optimisation::Demand) {
        program = demand::run(&program, &mut context);
    }
    if guidance.allows(Optimisation::SplitFill) {
        // A call that has changed an `inout` cannot start again.
        let can_check_range = machine.as_cpu().is_some_and(|cpu| cpu.has_float_flags)
            && guidance.allows(Optimisation::Regrouping)
            && !updates_a_parameter;
        program = split_fill::run(&program, &mut context, can_check_range);
    }
    // A closed form counts the stored entries in several places.
    if guidance.allows(Optimisation::Cse) && context.notes.iter().any(|note| note.transform == split_fill::NAME) {
        program = cse::run(&program, &mut context);
    }
    if guidance.allows(Optimisation::InvertGathers) {
        program = invert_gather::run(&program, &mut context);
        program = group_scatters::run(&program, &mut context);
    }
    if guidance.allows(Optimisation::Temporaries) {
        program = code_motion::run(&program, &mut context);
    }
    (!context.notes.is_empty()).then_some((program, context))
}
