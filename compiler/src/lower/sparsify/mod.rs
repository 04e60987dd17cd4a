//! The sparsifier: turns `tensor` statements into loops over levels, obeying their plans.
//!
//! Each access has a cursor that walks down its tensor's levels as loops bind indices (`scope`, `cursor`). A loop steps
//! through the sparse levels that are waiting for its index, and visits the coordinates where the expression can be
//! present (`nest`, `step`), within the bounds that each `constraint` leaves it. A level whose index was bound earlier is
//! searched. So every loop order is right, and a good one is fast. Where an operand may be absent, a flag says so at
//! run time (`value`), which keeps the code linear in the number of operands. `fill`, `assemble` and `count` make the result.

mod accumulate;
mod assemble;
mod constraint;
mod count;
mod cursor;
mod fill;
mod gather;
mod local;
mod nest;
mod prefetch;
mod reuse;
mod scope;
mod step;
mod tasks;
mod value;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Builder, Diagnostic, Dim, Function, LARGEST_SPREAD, LoopRole, RangeCheckOp, SparseSizeOp, TensorType, Type, Value,
};

use self::reuse::Lifetimes;
use crate::tensor::{Expr, Fill, IndexVar, Indexed, Loop, Program, Statement, Step, TensorVar};

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let program = Program::read(function)?.map_statements(without_mismatched_fills);
    program.check_is_in_level_space()?;
    let mut sparsifier = Sparsifier {
        builder: Builder::new(&program.name),
        tensors: FxHashMap::default(),
        locals: FxHashMap::default(),
        is_for_a_gpu: function.attributes.is_for_gpu,
    };
    for param in &program.params {
        let value = sparsifier.builder.param(Type::Tensor(as_stored(&param.ty)));
        sparsifier.define(param, value);
    }
    let lifetimes = Lifetimes::new(function, &program);
    for (number, step) in program.steps.iter().enumerate() {
        match step {
            Step::Compute(statement) if local::reader(statement, &program).is_some() => {
                sparsifier.check_magnitudes(&statement.body);
                sparsifier.locals.insert(statement.result.clone(), statement.clone());
                continue;
            }
            Step::Compute(statement) => {
                sparsifier.builder.location = statement.location;
                sparsifier.check_magnitudes(&statement.body);
                sparsifier.check_range(statement, true);
                match statement.is_assembled() {
                    true => sparsifier.assemble(statement),
                    false => {
                        let existing = sparsifier.existing(statement, number, &lifetimes);
                        sparsifier.fill(statement, existing, program.results.contains(&statement.result));
                    }
                }
                sparsifier.check_range(statement, false);
            }
            Step::Check(check) => sparsifier.check(check),
        }
        sparsifier.release_spent(number, &lifetimes);
    }
    let results: Vec<Value> =
        program.results.iter().map(|result| sparsifier.deliver(result, lifetimes.homes.get(result).copied())).collect();
    let mut lowered = sparsifier.builder.finish(&results);
    (lowered.attributes, lowered.location) =
        (crate::planner::without_guidance(program.attributes.clone()), program.location);
    Ok(lowered)
}

/// The `sparse` stage has a dimension for each level.
fn as_stored(ty: &Arc<TensorType>) -> Arc<TensorType> {
    if ty.encoding.is_plain() { ty.clone() } else { ty.level_space().into() }
}

/// Loops skip an absent entry, which is right only where it stands for what the result will show in its place.
fn without_mismatched_fills(statement: Statement) -> Statement {
    let ty = &statement.result.ty;
    let whole = statement.whole_body();
    if !ty.encoding.is_dense() && matches!(whole.fill(), Fill::Absent(fill) if fill != ty.fill()) {
        let (pattern, is_range_checked) = (statement.pattern.clone(), statement.is_range_checked);
        return Statement { pattern, is_range_checked, ..statement.with_body(Expr::made_full(whole)) };
    }
    match statement.accumulates() {
        true => {
            Statement { body: statement.body.absent_only_as(statement.reduction.identity(ty.element)), ..statement }
        }
        false => statement,
    }
}

struct Sparsifier {
    builder: Builder,
    tensors: FxHashMap<TensorVar, Value>,
    /// By their results, which exist only in pieces.
    locals: FxHashMap<TensorVar, Statement>,
    is_for_a_gpu: bool,
}

impl Sparsifier {
    fn define(&mut self, tensor: &TensorVar, value: Value) {
        self.tensors.insert(tensor.clone(), self.builder.named(value, &tensor.name));
    }

    /// Turns the range check of `statement` on or off, if it has one.
    fn check_range(&mut self, statement: &Statement, is_on: bool) {
        if statement.is_range_checked {
            self.builder.effect(RangeCheckOp { is_start: is_on });
        }
    }

    fn size(&mut self, size: &Dim) -> Value {
        self.builder.value(SparseSizeOp::new(size.clone()), Type::INDEX)
    }

    /// Loops that no plan has seen, over independent points. A GPU spreads the first and the last.
    fn unplanned(&self, indices: &[IndexVar]) -> Vec<Loop> {
        let mut loops = Loop::serial(indices);
        let spread = |at: usize, ways| Loop { index: indices[at].clone(), role: LoopRole::Spread { threads: ways } };
        if self.is_for_a_gpu && indices.len() > 1 {
            loops.insert(indices.len() - 1, spread(indices.len() - 1, 32));
        }
        (self.is_for_a_gpu && !indices.is_empty()).then(|| spread(0, LARGEST_SPREAD)).into_iter().chain(loops).collect()
    }

    /// Copies a dense tensor, into `existing` if that is given.
    fn copy(&mut self, source: &TensorVar, result: &TensorVar, existing: Option<Value>) {
        self.unplanned_fill(Statement::copy(source, result, self.builder.location), existing);
    }

    /// Runs a statement that no plan has seen, over dense tensors, in the order of its result.
    fn unplanned_fill(&mut self, statement: Statement, existing: Option<Value>) {
        let loops = self.unplanned(&statement.target().indices());
        self.fill(&Statement { loops, ..statement }, existing, true);
    }

    /// The value to return for `result`. A dense `inout` is returned in the parameter that is its `home`.
    fn deliver(&mut self, result: &TensorVar, home: Option<&TensorVar>) -> Value {
        let value = self.tensors[home.unwrap_or(result)];
        if value != self.tensors[result] {
            self.copy(result, &TensorVar::new(&result.name, result.ty.clone()), Some(value));
        }
        value
    }
}
