//! The sparsifier: turns `tensor` statements into loops over levels, obeying their plans.
//!
//! Each access has a cursor that walks down its tensor's levels as loops bind indices (`cursor`). A loop steps
//! through the sparse levels that are waiting for its index, and visits the coordinates where the expression can be
//! present (`nest`). A level whose index was bound earlier is searched. So every loop order is right, and a good one
//! is fast. Where an operand may be absent, a flag says so at run time (`value`), which keeps the code linear in the
//! number of operands. `result` stores or assembles what the loops compute.

mod cursor;
mod nest;
mod result;
mod value;

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use sparsec_dialects::{
    Attribute, Attributes, Builder, Diagnostic, Dim, Function, Opcode, Predicate, Scalar, Type, Value,
};

use self::cursor::Scope;
use crate::algebra::{Check, Expr, Loop, Program, Step, Tensor};

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let program = Program::read(function)?;
    let mut sparsifier = Sparsifier { builder: Builder::new(&program.name), tensors: FxHashMap::default() };
    for param in &program.params {
        let value = sparsifier.builder.param(Type::Tensor(param.ty.clone()));
        sparsifier.define(param, value);
    }
    for step in &program.steps {
        match step {
            Step::Compute(statement) => sparsifier.statement(statement)?,
            Step::Check(check) => sparsifier.check(check),
        }
    }
    let results: Vec<Value> = program.results.iter().map(|result| sparsifier.tensors[result]).collect();
    let mut function = sparsifier.builder.finish(&results);
    function.location = program.location;
    Ok(function)
}

struct Sparsifier {
    builder: Builder,
    tensors: FxHashMap<Tensor, Value>,
}

impl Sparsifier {
    fn define(&mut self, tensor: &Tensor, value: Value) {
        self.tensors.insert(tensor.clone(), self.builder.named(value, &tensor.name));
    }

    fn size(&mut self, size: &Dim) -> Value {
        self.builder.value(Opcode::Extent, &[], Attributes::of("size", Attribute::dim(size)), Type::INDEX)
    }

    /// Indices are checked ahead of the statement that gathers with them, so that its loops need no way out and
    /// the error does not depend on the plan.
    fn check(&mut self, check: &Check) {
        self.builder.location = check.location;
        let access = &check.access;
        let holes = if access.subscripts.is_empty() {
            String::new()
        } else {
            format!("[{}]", vec!["{}"; access.subscripts.len()].join(", "))
        };
        let place = check.place.replace("{}", "");
        let message = format!(
            "{place}: the index {{}} in `{}{holes}` is out of range for a dimension of size {{}}",
            access.tensor.name
        );
        let (everywhere, loops) = (Expr::Literal(1.0, Scalar::F32), Loop::serial(&access.indices()));
        let scope = Scope::new(&mut self.builder, Vec::new());
        self.nest(&loops, &everywhere, &scope, &[], &|this, scope, _| {
            let index = this.integer(access, scope);
            let (size, zero) = (this.size(&check.size), this.builder.index(0));
            let lowest = this.builder.sub(zero, size);
            let bounds = [
                this.builder.compare(Predicate::LessOrEqual, lowest, index),
                this.builder.compare(Predicate::Less, index, size),
            ];
            let in_range = this.builder.arith(Opcode::And, &bounds);
            let coordinates: Vec<Value> =
                access.subscripts.iter().map(|subscript| this.coordinate(subscript, scope)).collect();
            this.builder.require(in_range, &message, &[&[index], &coordinates[..], &[size]].concat());
            smallvec![]
        });
    }
}
