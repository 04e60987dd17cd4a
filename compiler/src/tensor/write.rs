//! From a [`Program`] to a function of the `tensor` stage.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Attribute, Attributes, Builder, Dim, Function, GatherMode, Opcode, Region, ScheduledLoop, Type, Value,
};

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
        (function.attributes, function.location) = (self.attributes.clone(), self.location);
        function
    }
}

struct Writer {
    builder: Builder,
    tensors: FxHashMap<TensorVar, Value>,
    indices: FxHashMap<IndexVar, Value>,
}

/// The `loops` attribute, which is left out where the loops are serial and in the order of `indices`.
fn plan(indices: &[IndexVar], loops: &[Loop]) -> Attributes {
    let number = |each: &Loop| indices.iter().position(|index| *index == each.index).expect("each loop has an index");
    let plan: Vec<ScheduledLoop> =
        loops.iter().map(|each| ScheduledLoop { index: number(each), role: each.role }).collect();
    if plan == ScheduledLoop::serial(indices.len()) {
        Attributes::NONE
    } else {
        Attributes::of("loops", ScheduledLoop::to_attribute(&plan))
    }
}

/// The attributes that hold the [`SumFacts`] of the `indices` that are summed: those from `first` on.
fn summing(indices: &[IndexVar], first: usize) -> Attributes {
    let those =
        |test: fn(SumFacts) -> bool| (first..indices.len()).filter(move |&number| test(indices[number].sum_facts));
    Attributes::NONE
        .with_numbers("long", those(|own| own.is_long))
        .with_numbers("sole", those(|own| own.is_sole))
        .with_numbers("single", those(|own| own.is_single))
        .with_numbers("merged", those(|own| own.is_merged))
}

impl Writer {
    fn define(&mut self, tensor: &TensorVar, value: Value) {
        self.tensors.insert(tensor.clone(), self.builder.named(value, &tensor.name));
    }

    fn region(&mut self, indices: &[IndexVar], body: &Expr) -> Region {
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
        let indices = [statement.indices.clone(), statement.reduced()].concat();
        let region = self.region(&indices, &statement.body);
        let operands: Vec<Value> =
            statement.pattern.iter().chain(&statement.onto).map(|tensor| self.tensors[tensor]).collect();
        let by = if statement.accumulates() { statement.reduction.to_attributes() } else { Attributes::NONE };
        let attributes = by.and(plan(&indices, &statement.loops)).and(statement.assembly.to_attributes());
        let attributes = attributes.and(summing(&indices, statement.indices.len()));
        let attributes = attributes.with_integer("streams", statement.streams.into(), 0).with_integer(
            "local",
            statement.local as i64,
            0,
        );
        let attributes = attributes.with_integer("range_checked", statement.is_range_checked.into(), 0);
        let ty = Type::Tensor(statement.result.ty.clone());
        let result = self.builder.op(Opcode::Compute, &operands, attributes, &[region], &[ty])[0];
        self.define(&statement.result, result);
    }

    fn check(&mut self, check: &Check) {
        self.builder.location = check.location;
        let Gather { access, size, mode } = &check.gather;
        let region = self.region(&access.indices(), &Expr::Read(access.clone()));
        let attributes = sized(size).with("place", Attribute::Text(check.place.clone())).and(mode.to_attributes());
        self.builder.op(Opcode::Check, &[], attributes, &[region], &[]);
    }

    fn expr(&mut self, expr: &Expr) -> Value {
        match expr {
            Expr::Read(access) => self.access(access),
            Expr::Literal(number, element) => self.builder.number(*number, (*element).into()),
            Expr::Coordinate(form) => match &form.terms[..] {
                [(1, only)] if form.offset == 0 => self.term(only),
                _ => self.affine(form),
            },
            Expr::Within(Constraint { form, size, pads }) => {
                let form = self.affine(form);
                self.builder.value(
                    Opcode::Within,
                    &[form],
                    sized(size).with_integer("pads", (*pads).into(), 0),
                    Type::BOOL,
                )
            }
            Expr::Apply(operator, operands) => {
                let operands: Vec<Value> = operands.iter().map(|operand| self.expr(operand)).collect();
                let element = operator.element(|| self.builder.ty(operands[operands.len() - 1]).element());
                let (opcode, attributes) = operator.to_op(element);
                self.builder.value(opcode, &operands, attributes, element.into())
            }
            Expr::Reduce(reduction, loops, body) => {
                let indices = Loop::indices(loops);
                let (region, attributes) = (
                    self.region(&indices, body),
                    reduction.to_attributes().and(plan(&indices, loops)).and(summing(&indices, 0)),
                );
                self.builder.op(Opcode::Reduce, &[], attributes, &[region], &[body.element().into()])[0]
            }
        }
    }

    fn access(&mut self, access: &Access) -> Value {
        let ty = &access.tensor.ty;
        let mut operands = vec![self.tensors[&access.tensor]];
        operands.extend(access.subscripts.iter().zip(&ty.shape).map(|(subscript, size)| match subscript {
            Subscript::Index(index) => self.indices[index],
            Subscript::Constant(coordinate) => {
                self.builder.constant(*coordinate as i64, Type::Coordinate(size.clone()))
            }
            Subscript::Gather(gather) => self.gather(gather),
            Subscript::Affine(form) => self.affine(form),
        }));
        self.builder.value(Opcode::Read, &operands, Attributes::NONE, ty.element.into())
    }

    fn gather(&mut self, Gather { access, size, mode }: &Gather) -> Value {
        let (integer, ty) =
            (self.access(access), if *mode == GatherMode::Fill { Type::INDEX } else { Type::Coordinate(size.clone()) });
        self.builder.value(Opcode::Gather, &[integer], sized(size).and(mode.to_attributes()), ty)
    }

    fn term(&mut self, term: &Term) -> Value {
        match term {
            Term::Index(index) => self.indices[index],
            Term::Gather(gather) => self.gather(gather),
            Term::Size(size) => self.builder.value(Opcode::Size, &[], sized(size), Type::INDEX),
        }
    }

    fn affine(&mut self, form: &Affine) -> Value {
        let (weights, terms): (_, Vec<Value>) =
            form.terms.iter().map(|(weight, term)| (Attribute::Integer(*weight), self.term(term))).unzip();
        let attributes = Attributes::of("weights", Attribute::List(weights)).with_integer("offset", form.offset, 0);
        self.builder.value(Opcode::Affine, &terms, attributes, Type::INDEX)
    }
}

fn sized(size: &Dim) -> Attributes {
    Attributes::of("size", Attribute::dim(size))
}
