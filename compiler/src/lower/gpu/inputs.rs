//! Decides how an outlined nest gets each value that it uses from the host's function: as an argument, or by computing
//! it again.
//!
//! Tensors are in device memory, so the host would have to wait for the GPU in order to load an element. A kernel
//! therefore loads such elements itself, and repeats the arithmetic on them:
//!
//! ```text
//! scale = 1 / norm[0]                    launch kernel(norm, x, y)
//! for i [ways = 1024] {                  func @kernel(thread, norm, x, y) {
//!   y[i] = x[i] * scale                    scale = 1 / norm[0]
//! }                                        ...
//! ```

use rustc_hash::FxHashMap;
use sparsec_dialects::{Function, LoadOp, OpData, Opcode, Type, Value};

use super::walk;
use crate::lower::outline::captures;

#[derive(Default)]
pub struct NestInputs<'a> {
    /// The values that the host passes to the outlined function.
    pub arguments: Vec<Value>,
    /// The host's operations that the outlined function repeats, with definitions before their uses.
    pub repeated: Vec<&'a OpData>,
}

/// For each buffer, the results of the host's loads from it that would still be the same if they were repeated.
#[derive(Default)]
pub struct AvailableLoads(FxHashMap<Value, Vec<Value>>);

impl AvailableLoads {
    /// Updates the set for the host's next operation. Any use of a buffer, other than a load, invalidates the loads
    /// from that buffer.
    pub fn update(&mut self, function: &Function, op: &OpData) {
        if let Some(LoadOp { buffer, .. }) = op.dyn_cast() {
            return self.0.entry(buffer).or_default().push(op.results[0]);
        }
        walk(function, op, &mut |inner| {
            inner
                .operands
                .iter()
                .filter(|_| inner.opcode != Opcode::Load)
                .for_each(|operand| _ = self.0.remove(operand))
        });
    }

    fn contains(&self, load: &OpData) -> bool {
        self.0.get(&load.cast::<LoadOp>().buffer).is_some_and(|results| results.contains(&load.results[0]))
    }
}

impl<'a> NestInputs<'a> {
    /// Finds the inputs of the nest `op`. `loads` is `None` if the nest will run on the host, where only constants and
    /// vectors are computed again.
    pub fn of(function: &'a Function, op: &OpData, loads: Option<&AvailableLoads>) -> NestInputs<'a> {
        let mut inputs = NestInputs::default();
        let used = op.operands.iter().copied().chain(op.regions.iter().flat_map(|&region| captures(function, region)));
        used.for_each(|value| inputs.add(function, value, loads));
        inputs
    }

    /// Records `value` as an argument, or else records its definition as repeated and adds the operands of that.
    fn add(&mut self, function: &'a Function, value: Value, loads: Option<&AvailableLoads>) {
        let ty = function.ty(value);
        let is_repeated = |op: &&OpData| match (op.opcode, loads) {
            (Opcode::Const, _) => true,
            _ if *ty == Type::INDEX => false,
            (Opcode::Load, Some(loads)) => loads.contains(op),
            (opcode, _) => opcode.is_pure() && (loads.is_some() || ty.lanes() > 1),
        };
        match function[value].definition.map(|op| &function[op]).filter(is_repeated) {
            Some(op) if self.repeated.iter().all(|repeated| repeated.results[0] != value) => {
                op.operands.iter().for_each(|&operand| self.add(function, operand, loads));
                self.repeated.push(op);
            }
            None if !self.arguments.contains(&value) => self.arguments.push(value),
            _ => {}
        }
    }
}
