//! Converts a [`Program`] to a function of the `tensor` dialect, which can be verified, printed and handed to the next
//! pass. `read.rs` is the inverse.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Builder, Function, GatherMode, QuotedText, Reduction, Region, ScheduledLoop, TensorAffineOp, TensorCheckOp,
    TensorComputeOp, TensorGatherOp, TensorReadOp, TensorReduceOp, TensorSizeOp, TensorWithinOp, Type, Value, Values,
};

use super::*;

impl Program {
    pub fn write(&self) -> Function {
        let mut writer = ProgramWriter {
            builder: Builder::new(&self.name),
            tensors: FxHashMap::default(),
            indices: FxHashMap::default(),
        };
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

struct ProgramWriter {
    builder: Builder,
    tensors: FxHashMap<TensorVar, Value>,
    indices: FxHashMap<IndexVar, Value>,
}

/// Returns `loops` as the IR holds a schedule, with each index as its position in `indices`. Returns `None` for the
/// default schedule: serial loops in the order of `indices`.
fn schedule(indices: &[IndexVar], loops: &[Loop]) -> Option<Arc<[ScheduledLoop]>> {
    let position =
        |entry: &Loop| indices.iter().position(|index| *index == entry.index).expect("each loop has an index");
    let schedule: Vec<ScheduledLoop> =
        loops.iter().map(|entry| ScheduledLoop { index: position(entry), role: entry.role }).collect();
    (schedule != ScheduledLoop::serial(indices.len())).then(|| schedule.into())
}

/// Returns the positions of the `indices` whose [`SumFacts`] pass `test`. The summed indices start at the position
/// `first`.
fn indices_where(indices: &[IndexVar], first: usize, test: fn(SumFacts) -> bool) -> Arc<[usize]> {
    let positions = Vec::from_iter((first..indices.len()).filter(|&position| test(indices[position].sum_facts)));
    // An empty `Arc::default()` needs no allocation.
    if positions.is_empty() { Arc::default() } else { positions.into() }
}

impl ProgramWriter {
    fn define(&mut self, tensor: &TensorVar, value: Value) {
        self.tensors.insert(tensor.clone(), self.builder.named(value, &tensor.name));
    }

    /// Builds a region that takes `indices` as its parameters, and yields `body`.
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
        let indices = [statement.indices.clone(), statement.reduced_indices()].concat();
        let body = self.region(&indices, &statement.body);
        let reduced_where = |test| indices_where(&indices, statement.indices.len(), test);
        let recurrence = statement.recurrence.as_ref();
        let start = statement.onto.as_ref().or(recurrence.map(|recurrence| &recurrence.state));
        let compute = TensorComputeOp {
            source: statement.pattern_source.as_ref().or(start).map(|tensor| self.tensors[tensor]),
            scan_axis: recurrence.map(|recurrence| recurrence.axis as i64),
            is_reversed: recurrence.is_some_and(|recurrence| recurrence.is_reversed),
            reduction: if statement.accumulates() { statement.reduction } else { Reduction::Sum },
            schedule: schedule(&indices, &statement.loops),
            assembly: statement.assembly,
            long_indices: reduced_where(|facts| facts.is_long),
            sole_indices: reduced_where(|facts| facts.is_sole),
            single_indices: reduced_where(|facts| facts.is_single),
            merged_indices: reduced_where(|facts| facts.is_merged),
            is_streaming: statement.is_streaming,
            local_levels: statement.local_levels,
            is_range_checked: statement.is_range_checked,
            body,
        };
        let result = self.builder.value(compute, Type::Tensor(statement.result.ty.clone()));
        self.define(&statement.result, result);
    }

    fn check(&mut self, check: &Check) {
        self.builder.location = check.location;
        let Gather { access, size, mode } = &check.gather;
        let body = self.region(&access.indices(), &Expr::Read(access.clone()));
        let source_place = QuotedText(check.source_place.clone());
        self.builder.effect(TensorCheckOp {
            size: size.clone(),
            source_place,
            fault: check.fault.clone().map(QuotedText),
            mode: *mode,
            body,
        });
    }

    fn expr(&mut self, expr: &Expr) -> Value {
        match expr {
            Expr::Read(access) => self.access(access),
            Expr::Literal(number, element) => self.builder.number(*number, (*element).into()),
            Expr::Coordinate(form) => match &form.terms[..] {
                [(1, only)] if form.offset == 0 => self.term(only),
                _ => self.affine(form),
            },
            Expr::Within(Constraint { form, size, fails_only_in_padding: pads }) => {
                let index = self.affine(form);
                self.builder
                    .value(TensorWithinOp { index, size: size.clone(), fails_only_in_padding: *pads }, Type::BOOL)
            }
            Expr::Apply(operator, operands) => {
                let operands: Vec<Value> = operands.iter().map(|operand| self.expr(operand)).collect();
                let element = operator.element(|| self.builder.ty(operands[operands.len() - 1]).element());
                self.builder.append(operator.to_op_kind(element), &operands, &[], &[element.into()])[0]
            }
            Expr::Reduce(reduction, loops, body) => {
                let indices = Loop::indices(loops);
                let reduce = TensorReduceOp {
                    reduction: *reduction,
                    schedule: schedule(&indices, loops),
                    long_indices: indices_where(&indices, 0, |facts| facts.is_long),
                    sole_indices: indices_where(&indices, 0, |facts| facts.is_sole),
                    single_indices: indices_where(&indices, 0, |facts| facts.is_single),
                    merged_indices: indices_where(&indices, 0, |facts| facts.is_merged),
                    body: self.region(&indices, body),
                };
                self.builder.value(reduce, body.element().into())
            }
        }
    }

    fn access(&mut self, access: &Access) -> Value {
        let ty = &access.tensor.ty;
        let subscripts =
            Values::from_iter(access.subscripts.iter().zip(&ty.shape).map(|(subscript, size)| match subscript {
                Subscript::Index(index) => self.indices[index],
                Subscript::Constant(coordinate) => {
                    self.builder.constant(*coordinate as i64, Type::Coordinate(size.clone()))
                }
                Subscript::Gather(gather) => self.gather(gather),
                Subscript::Affine(form) => self.affine(form),
            }));
        self.builder.value(TensorReadOp::new(self.tensors[&access.tensor], &subscripts), ty.element.into())
    }

    fn gather(&mut self, Gather { access, size, mode }: &Gather) -> Value {
        let (integer, ty) =
            (self.access(access), if *mode == GatherMode::Fill { Type::INDEX } else { Type::Coordinate(size.clone()) });
        self.builder.value(TensorGatherOp { integer, size: size.clone(), mode: *mode }, ty)
    }

    fn term(&mut self, term: &Term) -> Value {
        match term {
            Term::Index(index) => self.indices[index],
            Term::Gather(gather) => self.gather(gather),
            Term::Size(size) => self.builder.value(TensorSizeOp::new(size.clone()), Type::INDEX),
        }
    }

    fn affine(&mut self, form: &Affine) -> Value {
        let terms: Values = form.terms.iter().map(|(_, term)| self.term(term)).collect();
        let weights = form.terms.iter().map(|(weight, _)| *weight).collect();
        self.builder.value(TensorAffineOp { terms: &terms, weights, offset: form.offset }, Type::INDEX)
    }
}
