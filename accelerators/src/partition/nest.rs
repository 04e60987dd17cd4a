//! Writing the inside of a grid: where a tile's chunk lies at a step, its windows and buffers, and the bodies run on them.

use sparsec_dialects::tile::{AffineForm, GridDimension, Space};
use sparsec_dialects::{
    Builder, Opcode, Predicate, TensorType, TileAllocateOp, TileBeforeOp, TileComputeOp, TileCopyOp, TileExchangeOp,
    TileGridOp, TilePickOp, TileTableOp, TileWindowOp, Type, Value,
};

use super::body::Body;
use super::estimate::Model;
use super::localize::Argument;
use super::split::Split;
use super::task::Span;

/// `offset`, plus values times their weights.
#[derive(Clone, Default)]
pub struct Linear {
    terms: Vec<(i64, Value)>,
    offset: i64,
}

impl From<Value> for Linear {
    fn from(value: Value) -> Linear {
        Linear { terms: vec![(1, value)], offset: 0 }
    }
}

impl From<u64> for Linear {
    fn from(number: u64) -> Linear {
        Linear { terms: Vec::new(), offset: number as i64 }
    }
}

impl Linear {
    pub fn plus(mut self, weight: i64, other: impl Into<Linear>) -> Linear {
        let other = other.into();
        self.terms.extend(other.terms.iter().map(|&(own, value)| (weight * own, value)));
        Linear { offset: self.offset + weight * other.offset, ..self }
    }
}

/// Where something starts, and its size before the tensor's edge cuts it short.
pub type Stretch = (Linear, Linear);

/// A stretch of each axis.
#[derive(Clone)]
pub struct Chunk(pub Vec<Stretch>);

impl Chunk {
    pub fn stretch(&self, span: Span) -> Stretch {
        match span {
            Span::Whole(size) => (0.into(), size.into()),
            Span::Axis(axis) => self.0[axis].clone(),
            Span::Halo { axis, weight, low, high, .. } => {
                let ((from, size), constant) = (self.0[axis].clone(), |offset| Linear { terms: Vec::new(), offset });
                let size = constant(high - low + 1 - weight).plus(weight, size);
                // An axis with no coordinates would reach fewer than none.
                let size = if size.terms.is_empty() { constant(size.offset.max(0)) } else { size };
                (constant(low).plus(weight, from), size)
            }
        }
    }

    pub fn stretches(&self, spans: &[Span]) -> Vec<Stretch> {
        spans.iter().map(|&span| self.stretch(span)).collect()
    }
}

pub struct Nest<'a> {
    pub builder: &'a mut Builder,
    pub model: &'a Model<'a>,
    pub split: &'a Split,
    /// The tile's part of each axis.
    pub parts: Vec<Value>,
    pub step: Value,
    dimensions: Vec<GridDimension>,
    /// The matrix whose entries an axis numbers.
    numbered: Option<Value>,
}

impl<'a> Nest<'a> {
    /// Opens the region of a grid with this many `steps`.
    pub fn open(
        builder: &'a mut Builder,
        model: &'a Model<'a>,
        split: &'a Split,
        steps: u64,
        numbered: Option<Value>,
    ) -> Nest<'a> {
        let zero = builder.index(0);
        let mut nest = Nest {
            builder,
            model,
            split,
            parts: vec![zero; split.cuts.len()],
            step: zero,
            dimensions: Vec::new(),
            numbered,
        };
        nest.builder.open();
        for &axis in &split.order {
            nest.parts[axis] =
                nest.dimension(&format!("{}_part", model.task.axes[axis].index.name), true, split.cuts[axis].parts);
        }
        if steps > 1 {
            nest.step = nest.dimension("step", false, steps);
        }
        nest
    }

    fn dimension(&mut self, name: &str, is_parallel: bool, size: u64) -> Value {
        self.dimensions.push(GridDimension { is_parallel, size });
        let param = self.builder.param(Type::INDEX);
        self.builder.named(param, name)
    }

    pub fn close(self) {
        let region = self.builder.close(&[]);
        self.builder.effect(TileGridOp::new(self.dimensions.into(), region));
    }

    pub fn value(&mut self, linear: &Linear) -> Value {
        linear.terms.iter().fold(self.builder.index(linear.offset), |sum, &(weight, value)| {
            let term = self.builder.by_constant(Opcode::Mul, value, weight);
            self.builder.add(term, sum)
        })
    }

    /// `value / period % count`
    pub fn digit(&mut self, value: Value, period: u64, count: u64) -> Value {
        if count == 1 {
            return self.builder.index(0);
        }
        let rounds = self.builder.by_constant(Opcode::Div, value, period as i64);
        if period.saturating_mul(count) == self.split.steps() && self.split.steps() > 1 {
            return rounds;
        }
        self.modulo(rounds, count)
    }

    pub fn modulo(&mut self, value: Value, count: u64) -> Value {
        let rounds = self.builder.by_constant(Opcode::Div, value, count as i64);
        let whole = self.builder.by_constant(Opcode::Mul, rounds, count as i64);
        self.builder.sub(value, whole)
    }

    /// Has `write` run only where `condition` holds.
    pub fn when(&mut self, condition: Value, write: impl FnOnce(&mut Self)) {
        self.builder.open();
        write(self);
        self.builder.close_if(condition, &[], &[]);
    }

    /// Has `write` run at the step with this `number` in each `period` of steps.
    pub fn every(&mut self, step: Value, period: u64, number: u64, write: impl FnOnce(&mut Self)) {
        if period == 1 {
            return write(self);
        }
        let own = self.digit(step, 1, period);
        let is_time = self.builder.compare_with(Predicate::Equal, own, number as i64);
        self.when(is_time, write);
    }

    fn table(&mut self, name: String, number: Value, values: impl Iterator<Item = u64>) -> Linear {
        let value =
            self.builder.value(TileTableOp::new(number, values.map(|value| value as i64).collect()), Type::INDEX);
        self.builder.named(value, &name).into()
    }

    /// The tile's chunk at one of the split's steps.
    pub fn chunk(&mut self, step: Value) -> Chunk {
        let (mut chunk, mut period, split) = (Chunk(Vec::new()), self.split.steps(), self.split);
        for ((cut, axis), part) in split.cuts.iter().zip(&self.model.task.axes).zip(self.parts.clone()) {
            period /= cut.steps;
            let (own, mut number) = (self.digit(step, period, cut.steps), Linear::default());
            for (weight, value, count) in [(cut.steps, part, cut.parts), (1, own, cut.steps)] {
                number = if count > 1 { number.plus(weight as i64, value) } else { number };
            }
            let stretch = match (&cut.bounds, axis.leader.zip(self.numbered)) {
                (_, Some((rows, matrix))) => {
                    let (from, size) = chunk.0[rows].clone();
                    let [first, end] = [from.clone(), from.plus(1, size)].map(|row| {
                        let row = self.value(&row);
                        self.builder.value(TileBeforeOp::new(matrix, row), Type::INDEX)
                    });
                    (first.into(), Linear::from(end).plus(-1, first))
                }
                (Some(bounds), _) => {
                    let (number, name) = (self.value(&number), &axis.index.name);
                    let from = self.table(format!("{name}_from"), number, bounds.windows(2).map(|pair| pair[0]));
                    (from, self.table(format!("{name}_size"), number, bounds.windows(2).map(|pair| pair[1] - pair[0])))
                }
                _ => (Linear::default().plus(cut.chunk as i64, number), cut.chunk.into()),
            };
            chunk.0.push(stretch);
        }
        chunk
    }

    /// The first coordinate of a span and how many it has, as the edges of its tensor leave them.
    pub fn clipped(&mut self, chunk: &Chunk, span: Span) -> [Value; 2] {
        let (from, size) = chunk.stretch(span);
        let (from, size) = (self.value(&from), self.value(&size));
        let edge = match span {
            Span::Axis(axis)
                if self.split.cuts[axis].bounds.is_some() || self.model.task.axes[axis].leader.is_some() =>
            {
                return [from, size];
            }
            Span::Axis(axis) => self.model.task.axes[axis].size,
            Span::Whole(size) | Span::Halo { size, .. } => size,
        };
        let size =
            if matches!(span, Span::Halo { .. }) { self.builder.by_constant(Opcode::Max, size, 0) } else { size };
        let end = self.builder.add(from, size);
        let [from, end] = [from, end].map(|at| {
            let at = if matches!(span, Span::Halo { .. }) { self.builder.by_constant(Opcode::Max, at, 0) } else { at };
            self.builder.by_constant(Opcode::Min, at, edge as i64)
        });
        [from, self.builder.sub(end, from)]
    }

    pub fn window(&mut self, tensor: Value, stretches: &[Stretch]) -> Value {
        let (ty, mut variables) = (self.builder.ty(tensor).clone(), Vec::new());
        let is_whole = |((from, size), own): (&Stretch, usize)| {
            from.terms.is_empty() && size.terms.is_empty() && from.offset == 0 && size.offset >= own as i64
        };
        if stretches.iter().zip(ty.as_placed().and_then(|own| own.1.fixed_shape()).expect("it is placed")).all(is_whole)
        {
            return tensor;
        }
        let mut form = |linear: &Linear| {
            let mut number = |value: Value| {
                variables.extend((!variables.contains(&value)).then_some(value));
                variables.iter().position(|&own| own == value).expect("just added")
            };
            AffineForm {
                terms: linear.terms.iter().map(|&(weight, value)| (weight, number(value))).collect(),
                offset: linear.offset,
            }
        };
        let origin = stretches.iter().map(|stretch| form(&stretch.0)).collect();
        let shape = stretches.iter().map(|stretch| form(&stretch.1)).collect();
        self.builder.value(TileWindowOp { tensor, variables: &variables, origin, shape }, ty)
    }

    pub fn allocate(&mut self, name: &str, ty: TensorType, copies: u64) -> Value {
        let buffer =
            self.builder.value(TileAllocateOp { copies: copies as i64 }, Type::Placed(Space::Local, ty.into()));
        self.builder.named(buffer, name)
    }

    /// The copy of a buffer or a flag with this `number`, if there are several.
    pub fn pick(&mut self, copies: Value, number: Value) -> Value {
        let function = self.builder.function();
        match function[copies].definition.is_some_and(|op| function[op].kind.tile_copies() > 1) {
            true => self.builder.value(TilePickOp::new(copies, number), self.builder.ty(copies).clone()),
            false => copies,
        }
    }

    /// Runs `body` on a chunk, with this many `buckets` if it takes any. The last of `buffers` is the output.
    pub fn compute(&mut self, body: &Body, chunk: &Chunk, buffers: &[Value], buckets: u64) {
        let argument = |&argument: &Argument| match argument {
            Argument::From(span) => self.clipped(chunk, span)[0],
            Argument::Size(span) => self.clipped(chunk, span)[1],
            Argument::Buckets => self.builder.index(buckets as i64),
        };
        let operands: Vec<Value> = body.arguments.iter().map(argument).chain(buffers.iter().copied()).collect();
        let callee = body.function.name.as_str().into();
        self.builder.effect(TileComputeOp { arguments: &operands, callee, output_shape: body.shape.clone() });
    }

    pub fn exchange(&mut self, write: impl FnOnce(&mut Self)) {
        self.builder.open();
        write(self);
        let body = self.builder.close(&[]);
        self.builder.effect(TileExchangeOp::new(body));
    }

    pub fn copy(&mut self, from: Value, to: Value) {
        self.builder.effect(TileCopyOp::new(from, to));
    }
}
