//! Moves the steps of a plan that depend only on `static` operands into a function of their own. It runs once, when the
//! kernel is prepared, so that calls do not repeat its work.
//!
//! ```text
//! k(static w, x):                 k.prepare(w):   t = convert(w)
//!     t = convert(w)
//!     y = t @ x                   k(w, x, t):     y = t @ x
//! ```

use rustc_hash::FxHashSet;
use sparsec_dialects::{FunctionAttributes, LoopRole};

use crate::tensor::{Program, Step, TensorVar};

/// A plan divided into the part that runs once and the part that runs on each call.
pub struct SetupSplit {
    /// The steps that run on each call. Its parameters are the kernel's, and then the results of `setup`.
    pub call: Program,
    /// The steps that run once, or `None` if there are none. Its parameters are the `static` ones.
    pub setup: Option<Program>,
    /// Every tensor that `setup` computes, including those that `call` does not read.
    pub setup_tensors: FxHashSet<TensorVar>,
}

impl SetupSplit {
    /// `statics` holds the positions of the `static` parameters.
    pub fn new(program: &Program, statics: &[usize]) -> SetupSplit {
        let params: Vec<TensorVar> = statics.iter().map(|&param_index| program.params[param_index].clone()).collect();
        let mut known: FxHashSet<TensorVar> = params.iter().cloned().collect();
        let (mut once, mut each_call, mut was_static) = (Vec::new(), Vec::new(), false);
        for mut step in program.steps.iter().cloned() {
            let result = step.as_statement().map(|statement| &statement.result);
            let is_static = !params.is_empty()
                && result.is_none_or(|tensor| !program.results.contains(tensor))
                && step.depends_only_on(&known);
            known.extend(result.filter(|_| is_static).cloned());
            // A statement can join the launch only of the step that the plan has before it.
            if let Step::Compute(statement) = &mut step
                && is_static != was_static
            {
                statement.loops.retain(|item| item.role != LoopRole::Join);
            }
            if is_static { &mut once } else { &mut each_call }.push(step);
            was_static = is_static;
        }
        let mut call = Program { steps: each_call, ..program.clone() };
        let computed: Vec<TensorVar> =
            once.iter().filter_map(Step::as_statement).map(|statement| statement.result.clone()).collect();
        let results: Vec<TensorVar> = computed.iter().filter(|tensor| call.reads(tensor)).cloned().collect();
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
        SetupSplit { call, setup, setup_tensors: computed.into_iter().collect() }
    }
}
