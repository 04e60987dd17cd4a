//! Liveness of whole tensors, which decides when a result can overwrite an earlier tensor, and when a temporary is
//! freed.
//!
//! In the `tensor` dialect every statement defines a new tensor, even one that updates an `inout` parameter. As in
//! MLIR's bufferization, the update is done in place if nothing still needs the old values, and otherwise in a copy.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Function, SparseReleaseOp, Value};

use super::Sparsifier;
use super::local::is_local;
use crate::tensor::{Program, Statement, Step, TensorVar};

/// How long each tensor of a program is needed, and where it should end up.
pub struct Lifetimes<'p> {
    program: &'p Program,
    /// The position in `program.steps` of the last step that needs each tensor. For a result it is `usize::MAX`.
    last_use: FxHashMap<&'p TensorVar, usize>,
    /// Maps the final version of each dense `inout` to its parameter, whose memory it must end up in. The earlier
    /// versions that it is accumulated onto map to that parameter too.
    pub inout_params: FxHashMap<&'p TensorVar, &'p TensorVar>,
    /// The tensors whose index arrays some result shares.
    pattern_sources: FxHashSet<&'p TensorVar>,
}

impl<'p> Lifetimes<'p> {
    pub fn new(function: &Function, program: &'p Program) -> Lifetimes<'p> {
        let uses = (program.steps.iter().enumerate())
            .flat_map(|(step_index, step)| step.inputs().into_iter().map(move |(input, _)| (input, step_index)));
        let mut last_use: FxHashMap<_, _> =
            uses.chain(program.results.iter().map(|result| (result, usize::MAX))).collect();
        let statements = || program.steps.iter().filter_map(Step::as_statement);
        // A local temporary is computed inside its reader's loops. So its inputs must outlive that reader, which could
        // otherwise overwrite them.
        for step in program.steps.iter().rev() {
            if let Some(producer) = step.as_statement().filter(|statement| is_local(statement, program)) {
                let after_reader = last_use[&producer.result] + 1;
                for (input, _) in step.inputs() {
                    last_use.entry(input).and_modify(|last| *last = after_reader.max(*last));
                }
            }
        }
        // The final versions of the `inout` parameters are the function's last results.
        let updated = function.attributes.inout_params.iter().rev().map(|&param_index| &program.params[param_index]);
        let mut inout_params: FxHashMap<_, _> =
            program.results.iter().rev().zip(updated).filter(|(_, param)| param.ty.encoding.is_dense()).collect();
        for statement in statements().rev() {
            let start = statement.onto.as_ref().or(statement.recurrence.as_ref().map(|recurrence| &recurrence.state));
            inout_params.extend(start.zip(inout_params.get(&statement.result).copied()));
        }
        Lifetimes {
            program,
            last_use,
            inout_params,
            pattern_sources: statements().filter_map(|statement| statement.pattern_source.as_ref()).collect(),
        }
    }

    fn is_dead_after(&self, tensor: &TensorVar, step_index: usize) -> bool {
        self.last_use.get(tensor).is_none_or(|&last| last <= step_index)
    }
}

/// How the body of a statement reads a tensor, in increasing order of conflict with overwriting that tensor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ReadConflict {
    NotRead,
    /// It reads only the element that it is about to write, as in `y[i] = 2 * y[i]`.
    SameElement,
    OtherElements,
}

fn read_conflict(statement: &Statement, tensor: &TensorVar) -> ReadConflict {
    let mut conflict = ReadConflict::NotRead;
    statement.body.walk_accesses(&mut |access, subscript_depth| {
        if access.tensor == *tensor {
            let is_same = subscript_depth == 0 && access.subscripts == statement.target().subscripts;
            conflict = conflict.max(if is_same { ReadConflict::SameElement } else { ReadConflict::OtherElements });
        }
    });
    conflict
}

impl Sparsifier {
    /// The existing tensor that `statement` should write its result to, or `None` if it needs new memory. A statement
    /// that accumulates onto a tensor gets that tensor if it can be overwritten, and otherwise a copy, which is emitted
    /// here.
    pub fn choose_destination(
        &mut self,
        statement: &Statement,
        step_index: usize,
        lifetimes: &Lifetimes,
    ) -> Option<Value> {
        let inout_param = lifetimes.inout_params.get(&statement.result).copied();
        let can_overwrite = |tensor: &TensorVar, tolerated: ReadConflict| {
            lifetimes.is_dead_after(tensor, step_index) && read_conflict(statement, tensor) <= tolerated
        };
        let Some(start) = &statement.onto else {
            // Where GPU threads share a reduction, one could write the element while the others still have to read it.
            let has_shared_reduction = self.is_for_gpu && statement.body.has_reduction();
            let tolerated = if has_shared_reduction { ReadConflict::NotRead } else { ReadConflict::SameElement };
            let is_reusable = |param: &&TensorVar| {
                let mut aliases = self.tensors.iter().filter(|(_, value)| **value == self.tensors[*param]);
                statement.writes_every_element() && aliases.all(|(alias, _)| can_overwrite(alias, tolerated))
            };
            return inout_param.filter(is_reusable).map(|param| self.tensors[param]);
        };
        Some(self.overwritable(start, statement, step_index, lifetimes))
    }

    /// Memory for the result of `statement` that holds the values of `start`: its own if possible, or else a copy.
    pub fn overwritable(
        &mut self,
        start: &TensorVar,
        statement: &Statement,
        step_index: usize,
        lifetimes: &Lifetimes,
    ) -> Value {
        let inout_param = lifetimes.inout_params.get(&statement.result).copied();
        let is_free = lifetimes.is_dead_after(start, step_index)
            && (statement.recurrence.is_some() || read_conflict(statement, start) == ReadConflict::NotRead);
        // The caller's memory may be overwritten only by a version of the same `inout`.
        let owner = lifetimes.program.params.iter().find(|param| self.tensors[*param] == self.tensors[start]);
        if is_free && owner.is_none_or(|owner| Some(owner) == inout_param) {
            return self.tensors[start];
        }
        self.copy_dense(start, &statement.result, None);
        self.tensors[&statement.result]
    }

    /// Frees the temporaries whose last use is the step at `step_index`, unless that step's result has taken over their
    /// memory. Nothing is freed after the last step, because the end of the call frees all that is left.
    pub fn release_dead_tensors(&mut self, step_index: usize, lifetimes: &Lifetimes) {
        let steps = &lifetimes.program.steps;
        let is_local = |statement: &Statement| self.locals.contains_key(&statement.result);
        if step_index + 1 == steps.len() || steps[step_index].as_statement().is_some_and(is_local) {
            return;
        }
        let step_result = steps[step_index].as_statement().map(|statement| self.tensors[&statement.result]);
        for producer in steps[..step_index].iter().filter_map(Step::as_statement) {
            let tensor = &producer.result;
            let Some(&value) = self.tensors.get(tensor).filter(|_| !self.locals.contains_key(tensor)) else {
                continue;
            };
            let is_param = || lifetimes.program.params.iter().any(|param| self.tensors[param] == value);
            if lifetimes.last_use.get(tensor) == Some(&step_index) && Some(value) != step_result && !is_param() {
                let frees_pattern = producer.is_assembled() && !lifetimes.pattern_sources.contains(tensor);
                self.builder.effect(SparseReleaseOp { storage: value, frees_pattern });
            }
        }
    }
}
