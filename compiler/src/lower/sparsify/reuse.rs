//! When a tensor's memory can take a later one, and when it is freed.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Function, SparseReleaseOp, Value};

use super::fill::writes_all;
use super::{Sparsifier, local};
use crate::tensor::{Program, Statement, Step, TensorVar};

pub struct Lifetimes<'p> {
    program: &'p Program,
    /// The number of the last step that needs each tensor. A result is needed after them all.
    last_use: FxHashMap<&'p TensorVar, usize>,
    /// The dense `inout` parameter that each of its later versions should end up in.
    pub homes: FxHashMap<&'p TensorVar, &'p TensorVar>,
    lenders: FxHashSet<&'p TensorVar>,
}

impl<'p> Lifetimes<'p> {
    pub fn new(function: &Function, program: &'p Program) -> Lifetimes<'p> {
        let uses = program
            .steps
            .iter()
            .enumerate()
            .flat_map(|(number, step)| step.inputs().into_iter().map(move |(input, _)| (input, number)));
        let mut last_use: FxHashMap<_, _> =
            uses.chain(program.results.iter().map(|result| (result, usize::MAX))).collect();
        let statements = || program.steps.iter().filter_map(Step::as_statement);
        // What a local temporary is made from is read all through its reader, which therefore must not overwrite it.
        for step in program.steps.iter().rev() {
            if let Some(maker) = step.as_statement().filter(|statement| local::reader(statement, program).is_some()) {
                let after = last_use[&maker.result] + 1;
                step.inputs()
                    .into_iter()
                    .for_each(|(input, _)| _ = last_use.entry(input).and_modify(|last| *last = after.max(*last)));
            }
        }
        let updated = function.attributes.inout_params.iter().rev().map(|&number| &program.params[number]);
        let mut homes: FxHashMap<_, _> =
            program.results.iter().rev().zip(updated).filter(|(_, param)| param.ty.encoding.is_dense()).collect();
        for statement in statements().rev() {
            homes.extend(statement.onto.as_ref().zip(homes.get(&statement.result).copied()));
        }
        Lifetimes {
            program,
            last_use,
            homes,
            lenders: statements().filter_map(|statement| statement.pattern.as_ref()).collect(),
        }
    }

    fn is_spent_by(&self, tensor: &TensorVar, step: usize) -> bool {
        self.last_use.get(tensor).is_none_or(|&last| last <= step)
    }
}

impl Sparsifier {
    /// The memory that the statement with this number is to write into, if not new memory.
    pub fn existing(&mut self, statement: &Statement, number: usize, lifetimes: &Lifetimes) -> Option<Value> {
        let home = lifetimes.homes.get(&statement.result).copied();
        let is_read = |tensor: &TensorVar, but_in_place: bool| {
            let mut is_read = false;
            statement.body.walk_accesses(&mut |access, depth| {
                is_read |= access.tensor == *tensor
                    && !(but_in_place && depth == 0 && access.subscripts == statement.target().subscripts)
            });
            is_read
        };
        let Some(start) = &statement.onto else {
            // The lanes that share a sum would still be reading the element as the first of them wrote it.
            let can_overwrite = !(self.is_for_a_gpu && statement.body.has_reduction());
            let is_free = |home: &&TensorVar| {
                let mut tenants = self.tensors.iter().filter(|(_, value)| **value == self.tensors[*home]);
                writes_all(statement)
                    && tenants
                        .all(|(tenant, _)| lifetimes.is_spent_by(tenant, number) && !is_read(tenant, can_overwrite))
            };
            return home.filter(is_free).map(|home| self.tensors[home]);
        };
        let owner = lifetimes.program.params.iter().find(|param| self.tensors[*param] == self.tensors[start]);
        if lifetimes.is_spent_by(start, number)
            && !is_read(start, false)
            && owner.is_none_or(|owner| Some(owner) == home)
        {
            return Some(self.tensors[start]);
        }
        self.copy(start, &statement.result, None);
        Some(self.tensors[&statement.result])
    }

    /// Frees what the step with this number was the last to need. The end of the call frees the rest.
    pub fn release_spent(&mut self, number: usize, lifetimes: &Lifetimes) {
        let steps = &lifetimes.program.steps;
        let successor = steps[number].as_statement().map(|statement| self.tensors[&statement.result]);
        for maker in steps[..number].iter().filter_map(Step::as_statement).filter(|_| number + 1 < steps.len()) {
            let tensor = &maker.result;
            let Some(&value) = self.tensors.get(tensor).filter(|_| !self.locals.contains_key(tensor)) else {
                continue;
            };
            let is_a_param = || lifetimes.program.params.iter().any(|param| self.tensors[param] == value);
            if lifetimes.last_use.get(tensor) == Some(&number) && Some(value) != successor && !is_a_param() {
                let owns_pattern = maker.is_assembled() && !lifetimes.lenders.contains(tensor);
                self.builder.effect(SparseReleaseOp { storage: value, frees_pattern: owns_pattern });
            }
        }
    }
}
