//! What an outlined nest takes from the host's function.
//!
//! The host would have to wait for the GPU to learn a value of a tensor. So a kernel loads such numbers itself, and repeats the
//! arithmetic on them.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Function, LoadOp, OpData, Opcode, Type, Value};

use super::walk;
use crate::lower::outline::captures;

#[derive(Default)]
pub struct Inputs<'a> {
    pub given: Vec<Value>,
    /// The host's operations that the nest does again, in order.
    pub repeated: Vec<&'a OpData>,
}

/// The host's loads, by buffer, that would still give the same result.
#[derive(Default)]
pub struct Loads(FxHashMap<Value, Vec<Value>>);

impl Loads {
    /// Takes in the next outermost operation.
    pub fn follow(&mut self, function: &Function, op: &OpData) {
        if let Some(LoadOp { buffer, .. }) = op.dyn_cast() {
            return self.0.entry(buffer).or_default().push(op.results[0]);
        }
        walk(function, op, &mut |inner| {
            inner.operands.iter().filter(|_| inner.opcode != Opcode::Load).for_each(|own| _ = self.0.remove(own))
        });
    }

    fn has(&self, load: &OpData) -> bool {
        self.0.get(&load.cast::<LoadOp>().buffer).is_some_and(|results| results.contains(&load.results[0]))
    }
}

impl<'a> Inputs<'a> {
    /// There are `loads` to repeat only for a kernel.
    pub fn of(function: &'a Function, op: &OpData, loads: Option<&Loads>) -> Inputs<'a> {
        let mut inputs = Inputs::default();
        let used = op.operands.iter().copied().chain(op.regions.iter().flat_map(|&region| captures(function, region)));
        used.for_each(|value| inputs.add(function, value, loads));
        inputs
    }

    fn add(&mut self, function: &'a Function, value: Value, loads: Option<&Loads>) {
        let ty = function.ty(value);
        let is_repeated = |op: &&OpData| match (op.opcode, loads) {
            (Opcode::Const, _) => true,
            _ if *ty == Type::INDEX => false,
            (Opcode::Load, Some(loads)) => loads.has(op),
            (opcode, _) => opcode.is_pure() && (loads.is_some() || ty.lanes() > 1),
        };
        match function[value].definition.map(|op| &function[op]).filter(is_repeated) {
            Some(op) if self.repeated.iter().all(|own| own.results[0] != value) => {
                op.operands.iter().for_each(|&operand| self.add(function, operand, loads));
                self.repeated.push(op);
            }
            None if !self.given.contains(&value) => self.given.push(value),
            _ => {}
        }
    }
}
