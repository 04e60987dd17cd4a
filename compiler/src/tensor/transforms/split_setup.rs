//! The steps of a plan that read only `static` operands, as a function of their own that runs once.

use rustc_hash::FxHashSet;
use sparsec_dialects::FunctionAttributes;

use crate::tensor::{Program, Step, TensorVar};

/// A plan in two parts.
pub struct SetupSplit {
    /// Takes the kernel's parameters, and then the results of `setup`.
    pub call: Program,
    /// Takes the `static` parameters.
    pub setup: Option<Program>,
    /// Every tensor that `setup` makes.
    pub made: FxHashSet<TensorVar>,
}

impl SetupSplit {
    /// `statics` holds the numbers of the `static` parameters.
    pub fn new(program: &Program, statics: &[usize]) -> SetupSplit {
        let params: Vec<TensorVar> = statics.iter().map(|&number| program.params[number].clone()).collect();
        let mut known: FxHashSet<TensorVar> = params.iter().cloned().collect();
        let (once, each_call): (Vec<Step>, Vec<Step>) = program.steps.iter().cloned().partition(|step| {
            let result = step.as_statement().map(|statement| &statement.result);
            let is_static = !params.is_empty()
                && result.is_none_or(|own| !program.results.contains(own))
                && step.depends_only_on(&known);
            known.extend(result.filter(|_| is_static).cloned());
            is_static
        });
        let mut call = Program { steps: each_call, ..program.clone() };
        let made: Vec<TensorVar> =
            once.iter().filter_map(Step::as_statement).map(|statement| statement.result.clone()).collect();
        let results: Vec<TensorVar> = made.iter().filter(|tensor| call.reads(tensor)).cloned().collect();
        call.params.extend(results.iter().cloned());
        let (name, attributes) = (format!("{}.prepare", program.name), FunctionAttributes::default());
        let setup = (!once.is_empty()).then_some(Program {
            name,
            params,
            steps: once,
            results,
            attributes,
            location: program.location,
        });
        SetupSplit { call, setup, made: made.into_iter().collect() }
    }
}
