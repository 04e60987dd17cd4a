//! From a [`Program`] to a function of the `tensor` stage.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Attribute, Attributes, Builder, Dim, Function, Opcode, PlannedLoop, Region, Type, Value};

use super::*;

impl Program {
    pub fn write(&self) -> Function {
        let mut writer =
            Writer { builder: Builder::new(&self.name), tensors: FxHashMap::default(), indices: FxHashMap::default() };
        for param in &self.params {
            let value = writer.builder.param(Type::Tensor(param.ty.clone()));
            writer.define(param, value);
        }
        for step in &self.steps {
            match step {
                Step::Compute(statement) => writer.statement(statement),
                Step::Check(check) => writer.check(check),
            }
        }
        let results: Vec<Value> = self.results.iter().map(|result| writer.tensors[result]).collect();
        let mut function = writer.builder.finish(&results);
        function.location = self.location;
        function
    }
}

struct Writer {
    builder: Builder,
    tensors: FxHashMap<Tensor, Value>,
    indices: FxHashMap<Index, Value>,
}

/// The `loops` attribute, which is left out where the loops are serial and in the order of `indices`.
fn plan(indices: &[Index], loops: &[Loop]) -> Attributes {
    let number = |each: &Loop| indices.iter().position(|index| *index == each.index).expect("each loop has an index");
    let plan: Vec<PlannedLoop> =
        loops.iter().map(|each| PlannedLoop { index: number(each), role: each.role }).collect();
    if plan == PlannedLoop::serial(indices.len()) {
        Attributes::NONE
    } else {
        Attributes::of("loops", PlannedLoop::to_attribute(&plan))
    }
}

impl Writer {
    fn define(&mut self, tensor: &Tensor, value: Value) {
        self.tensors.insert(tensor.clone(), self.builder.named(value, &tensor.name));
    }

    fn region(&mut self, indices: &[Index], body: &Expr) -> Region {
        self.builder.open();
        for index in indices {
            let param = self.builder.param(Type::Coordinate(index.size.clone()));
            self.indices.insert(index.clone(), self.builder.named(param, &index.name));
        }
        let value = self.expr(body);
        self.builder.close(&[value])
    }

    fn statement(&mut self, statement: &Statement) {
        self.builder.location = statement.location;
        let indices = [statement.indices.clone(), statement.summed()].concat();
        let region = self.region(&indices, &statement.body);
        let lender: Vec<Value> = statement.pattern.iter().map(|lender| self.tensors[lender]).collect();
        let ty = Type::Tensor(statement.result.ty.clone());
        let result = self.builder.op(Opcode::Compute, &lender, plan(&indices, &statement.loops), &[region], &[ty])[0];
        self.define(&statement.result, result);
    }

    fn check(&mut self, check: &Check) {
        self.builder.location = check.location;
        let region = self.region(&check.access.indices(), &Expr::Read(check.access.clone()));
        let attributes =
            Attributes::of("size", Attribute::dim(&check.size)).with("place", Attribute::Text(check.place.clone()));
        self.builder.op(Opcode::Check, &[], attributes, &[region], &[]);
    }

    fn expr(&mut self, expr: &Expr) -> Value {
        match expr {
            Expr::Read(access) => self.access(access),
            Expr::Literal(value, element) => self.builder.float(*value, *element),
            Expr::Coordinate(subscript, size) => self.subscript(subscript, size),
            Expr::Size(size) => {
                self.builder.value(Opcode::Size, &[], Attributes::of("size", Attribute::dim(size)), Type::INDEX)
            }
            Expr::Cast(to, operand) => {
                let operand = self.expr(operand);
                self.builder.cast(operand, *to)
            }
            Expr::Neg(operand) => {
                let operand = self.expr(operand);
                self.builder.arith(Opcode::Neg, &[operand])
            }
            Expr::Binary(operator, left, right) => {
                let operands = [self.expr(left), self.expr(right)];
                self.builder.arith(operator.opcode(), &operands)
            }
            Expr::Sum(loops, body) => {
                let indices = Loop::indices(loops);
                let region = self.region(&indices, body);
                self.builder.op(Opcode::Sum, &[], plan(&indices, loops), &[region], &[body.element().into()])[0]
            }
        }
    }

    fn access(&mut self, access: &Access) -> Value {
        let ty = &access.tensor.ty;
        let mut operands = vec![self.tensors[&access.tensor]];
        operands
            .extend(access.subscripts.iter().zip(&ty.shape).map(|(subscript, size)| self.subscript(subscript, size)));
        self.builder.value(View::OPCODES[access.view as usize].1, &operands, Attributes::NONE, ty.element.into())
    }

    fn subscript(&mut self, subscript: &Subscript, size: &Dim) -> Value {
        let ty = Type::Coordinate(size.clone());
        match subscript {
            Subscript::Index(index) => self.indices[index],
            Subscript::Constant(coordinate) => self.builder.constant(*coordinate as i64, ty),
            Subscript::Gather(access, _) => {
                let integer = self.access(access);
                self.builder.value(Opcode::Gather, &[integer], Attributes::NONE, ty)
            }
        }
    }
}
