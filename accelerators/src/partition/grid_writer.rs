//! Writes the region of a `tile.grid`: the index arithmetic that finds a tile's chunk in each step, and the operations
//! on its windows and buffers. `write_phases` and `write_pipeline` both build on this.

use sparsec_dialects::tile::{AffineForm, GridDimension, Space};
use sparsec_dialects::{
    Builder, Opcode, Predicate, TensorType, TileAllocateOp, TileBeforeOp, TileComputeOp, TileCopyOp, TileExchangeOp,
    TileGridOp, TilePickOp, TileTableOp, TileWindowOp, Type, Value,
};

use super::body::TileBody;
use super::cost_model::GridCostModel;
use super::localize::BodyArgument;
use super::mapping::WindowSpan;
use super::tile_grid::TileGrid;

/// An index in the form `offset + weight * value + ...`. It stays symbolic, so that it can become the affine bound of a
/// `tile.window` as well as a computed value.
#[derive(Clone, Default)]
pub struct LinearIndex {
    terms: Vec<(i64, Value)>,
    offset: i64,
}

impl From<Value> for LinearIndex {
    fn from(value: Value) -> LinearIndex {
        LinearIndex { terms: vec![(1, value)], offset: 0 }
    }
}

impl From<u64> for LinearIndex {
    fn from(constant: u64) -> LinearIndex {
        LinearIndex { terms: Vec::new(), offset: constant as i64 }
    }
}

impl LinearIndex {
    /// Returns `self + weight * other`.
    pub fn plus(mut self, weight: i64, other: impl Into<LinearIndex>) -> LinearIndex {
        let other = other.into();
        self.terms.extend(other.terms.iter().map(|&(inner_weight, value)| (weight * inner_weight, value)));
        LinearIndex { offset: self.offset + weight * other.offset, ..self }
    }
}

/// A range of coordinates, before it is clipped to the edge of its tensor.
#[derive(Clone)]
pub struct CoordinateRange {
    pub start: LinearIndex,
    pub size: LinearIndex,
}

impl CoordinateRange {
    pub fn new(start: impl Into<LinearIndex>, size: impl Into<LinearIndex>) -> CoordinateRange {
        CoordinateRange { start: start.into(), size: size.into() }
    }
}

/// The range of each axis that a tile has in one step.
#[derive(Clone)]
pub struct TileChunk(pub Vec<CoordinateRange>);

impl TileChunk {
    pub fn range(&self, span: WindowSpan) -> CoordinateRange {
        match span {
            WindowSpan::Whole(size) => CoordinateRange::new(0, size),
            WindowSpan::Axis(axis) => self.0[axis].clone(),
            WindowSpan::Halo { axis, weight, low, high, .. } => {
                let CoordinateRange { start, size } = self.0[axis].clone();
                let constant = |offset| LinearIndex { terms: Vec::new(), offset };
                let size = constant(high - low + 1 - weight).plus(weight, size);
                // For an axis with no coordinates, the formula above can give a negative size.
                let size = if size.terms.is_empty() { constant(size.offset.max(0)) } else { size };
                CoordinateRange::new(constant(low).plus(weight, start), size)
            }
        }
    }

    pub fn ranges(&self, spans: &[WindowSpan]) -> Vec<CoordinateRange> {
        spans.iter().map(|&span| self.range(span)).collect()
    }
}

/// Writes operations into an open `tile.grid`.
pub struct GridWriter<'a> {
    pub builder: &'a mut Builder,
    pub model: &'a GridCostModel<'a>,
    pub grid: &'a TileGrid,
    /// For each axis, the position of the running tile's part.
    pub parts: Vec<Value>,
    /// The induction variable of the grid's sequential dimension, or the constant 0 if there is only one step.
    pub step: Value,
    dimensions: Vec<GridDimension>,
    /// The renumbered matrix on the machine, if an axis runs over its entries.
    numbered: Option<Value>,
}

impl<'a> GridWriter<'a> {
    /// Opens the region of a grid. `steps` is more than the tile grid's steps if a pipeline has to fill and drain.
    pub fn open(
        builder: &'a mut Builder,
        model: &'a GridCostModel<'a>,
        grid: &'a TileGrid,
        steps: u64,
        numbered: Option<Value>,
    ) -> GridWriter<'a> {
        let zero = builder.index(0);
        let mut writer = GridWriter {
            builder,
            model,
            grid,
            parts: vec![zero; grid.cuts.len()],
            step: zero,
            dimensions: Vec::new(),
            numbered,
        };
        writer.builder.open();
        for &axis in &grid.order {
            writer.parts[axis] = writer.add_dimension(
                &format!("{}_part", model.mapping.axes[axis].index.name),
                GridDimension { is_parallel: true, size: grid.cuts[axis].parts },
            );
        }
        if steps > 1 {
            writer.step = writer.add_dimension("step", GridDimension { is_parallel: false, size: steps });
        }
        writer
    }

    fn add_dimension(&mut self, name: &str, dimension: GridDimension) -> Value {
        self.dimensions.push(dimension);
        let param = self.builder.param(Type::INDEX);
        self.builder.named(param, name)
    }

    pub fn close(self) {
        let region = self.builder.close(&[]);
        self.builder.effect(TileGridOp::new(self.dimensions.into(), region));
    }

    /// Emits the arithmetic that computes `linear`.
    pub fn value(&mut self, linear: &LinearIndex) -> Value {
        linear.terms.iter().fold(self.builder.index(linear.offset), |sum, &(weight, value)| {
            let term = self.builder.by_constant(Opcode::Mul, value, weight);
            self.builder.add(term, sum)
        })
    }

    /// Emits `value / period % count`, which is one digit of a step's number in a mixed radix. `value` must be less
    /// than the number of steps, so the leading digit needs no remainder.
    pub fn digit(&mut self, value: Value, period: u64, count: u64) -> Value {
        if count == 1 {
            return self.builder.index(0);
        }
        let quotient = self.builder.by_constant(Opcode::Div, value, period as i64);
        if period.saturating_mul(count) == self.grid.steps() && self.grid.steps() > 1 {
            return quotient;
        }
        self.modulo(quotient, count)
    }

    pub fn modulo(&mut self, value: Value, count: u64) -> Value {
        let quotient = self.builder.by_constant(Opcode::Div, value, count as i64);
        let multiple = self.builder.by_constant(Opcode::Mul, quotient, count as i64);
        self.builder.sub(value, multiple)
    }

    /// Puts the operations that `write` emits inside a `loop.if` on `condition`.
    pub fn when(&mut self, condition: Value, write: impl FnOnce(&mut Self)) {
        self.builder.open();
        write(self);
        self.builder.close_if(condition, &[], &[]);
    }

    /// Makes the operations that `write` emits run only in the steps where `step % period == remainder`.
    pub fn every(&mut self, step: Value, period: u64, remainder: u64, write: impl FnOnce(&mut Self)) {
        if period == 1 {
            return write(self);
        }
        let step_in_period = self.digit(step, 1, period);
        let is_due = self.builder.compare_with(Predicate::Equal, step_in_period, remainder as i64);
        self.when(is_due, write);
    }

    /// Emits a look-up of the element at `position` in a constant list of `values`.
    fn table(&mut self, name: String, position: Value, values: impl Iterator<Item = u64>) -> LinearIndex {
        let value =
            self.builder.value(TileTableOp::new(position, values.map(|value| value as i64).collect()), Type::INDEX);
        self.builder.named(value, &name).into()
    }

    /// Emits the arithmetic that finds the tile's chunk in this `step`.
    pub fn chunk(&mut self, step: Value) -> TileChunk {
        let (mut chunk, mut period, grid) = (TileChunk(Vec::new()), self.grid.steps(), self.grid);
        for ((cut, axis), part) in grid.cuts.iter().zip(&self.model.mapping.axes).zip(self.parts.clone()) {
            period /= cut.steps;
            let (axis_step, mut chunk_index) = (self.digit(step, period, cut.steps), LinearIndex::default());
            for (weight, value, count) in [(cut.steps, part, cut.parts), (1, axis_step, cut.steps)] {
                chunk_index = if count > 1 { chunk_index.plus(weight as i64, value) } else { chunk_index };
            }
            let range = match (&cut.bounds, axis.row_axis.zip(self.numbered)) {
                (_, Some((rows, matrix))) => {
                    let CoordinateRange { start, size } = chunk.0[rows].clone();
                    let [first, end] = [start.clone(), start.plus(1, size)].map(|row| {
                        let row = self.value(&row);
                        self.builder.value(TileBeforeOp::new(matrix, row), Type::INDEX)
                    });
                    CoordinateRange::new(first, LinearIndex::from(end).plus(-1, first))
                }
                (Some(bounds), _) => {
                    let (chunk_index, name) = (self.value(&chunk_index), &axis.index.name);
                    let start = self.table(format!("{name}_from"), chunk_index, bounds.windows(2).map(|pair| pair[0]));
                    CoordinateRange::new(
                        start,
                        self.table(
                            format!("{name}_size"),
                            chunk_index,
                            bounds.windows(2).map(|pair| pair[1] - pair[0]),
                        ),
                    )
                }
                _ => CoordinateRange::new(
                    LinearIndex::default().plus(cut.chunk_size as i64, chunk_index),
                    cut.chunk_size,
                ),
            };
            chunk.0.push(range);
        }
        chunk
    }

    /// Emits the first coordinate of `span` and its size, both clipped to the edges of the tensor.
    pub fn clip(&mut self, chunk: &TileChunk, span: WindowSpan) -> [Value; 2] {
        let CoordinateRange { start, size } = chunk.range(span);
        let (start, size) = (self.value(&start), self.value(&size));
        let edge = match span {
            WindowSpan::Axis(axis)
                if self.grid.cuts[axis].bounds.is_some() || self.model.mapping.axes[axis].row_axis.is_some() =>
            {
                return [start, size];
            }
            WindowSpan::Axis(axis) => self.model.mapping.axes[axis].size,
            WindowSpan::Whole(size) | WindowSpan::Halo { size, .. } => size,
        };
        let size =
            if matches!(span, WindowSpan::Halo { .. }) { self.builder.by_constant(Opcode::Max, size, 0) } else { size };
        let end = self.builder.add(start, size);
        let [start, end] = [start, end].map(|bound| {
            let bound = if matches!(span, WindowSpan::Halo { .. }) {
                self.builder.by_constant(Opcode::Max, bound, 0)
            } else {
                bound
            };
            self.builder.by_constant(Opcode::Min, bound, edge as i64)
        });
        [start, self.builder.sub(end, start)]
    }

    /// Emits the window of `tensor` with these `ranges`. Returns `tensor` itself if they cover all of it.
    pub fn window(&mut self, tensor: Value, ranges: &[CoordinateRange]) -> Value {
        let (ty, mut variables) = (self.builder.ty(tensor).clone(), Vec::new());
        let is_whole = |(CoordinateRange { start, size }, extent): (&CoordinateRange, usize)| {
            start.terms.is_empty() && size.terms.is_empty() && start.offset == 0 && size.offset >= extent as i64
        };
        let full_shape = ty.as_placed().and_then(|(_, tensor_type)| tensor_type.fixed_shape()).expect("it is placed");
        if ranges.iter().zip(full_shape).all(is_whole) {
            return tensor;
        }
        let mut form = |linear: &LinearIndex| {
            let mut position_of = |value: Value| {
                variables.extend((!variables.contains(&value)).then_some(value));
                variables.iter().position(|&variable| variable == value).expect("just added")
            };
            AffineForm {
                terms: linear.terms.iter().map(|&(weight, value)| (weight, position_of(value))).collect(),
                offset: linear.offset,
            }
        };
        let origin = ranges.iter().map(|range| form(&range.start)).collect();
        let shape = ranges.iter().map(|range| form(&range.size)).collect();
        self.builder.value(TileWindowOp { tensor, variables: &variables, origin, shape }, ty)
    }

    pub fn allocate(&mut self, name: &str, ty: TensorType, copies: u64) -> Value {
        let buffer =
            self.builder.value(TileAllocateOp { copies: copies as i64 }, Type::Placed(Space::Local, ty.into()));
        self.builder.named(buffer, name)
    }

    /// Selects the copy of a buffer or flag for this `turn`, modulo the number of copies. Emits nothing for a single
    /// copy.
    pub fn pick(&mut self, copies: Value, turn: Value) -> Value {
        let function = self.builder.function();
        match function[copies].definition.is_some_and(|op| function[op].kind.tile_copies() > 1) {
            true => self.builder.value(TilePickOp::new(copies, turn), self.builder.ty(copies).clone()),
            false => copies,
        }
    }

    /// Emits a call of `body` on `chunk`. The last of `buffers` is the output. `buckets` is how many buckets its sparse
    /// input has, and is ignored by a body without buckets.
    pub fn compute(&mut self, body: &TileBody, chunk: &TileChunk, buffers: &[Value], buckets: u64) {
        let argument = |&argument: &BodyArgument| match argument {
            BodyArgument::Start(span) => self.clip(chunk, span)[0],
            BodyArgument::Size(span) => self.clip(chunk, span)[1],
            BodyArgument::Buckets => self.builder.index(buckets as i64),
        };
        let operands: Vec<Value> = body.arguments.iter().map(argument).chain(buffers.iter().copied()).collect();
        let callee = body.function.name.as_str().into();
        self.builder.effect(TileComputeOp { arguments: &operands, callee, output_shape: body.shape.clone() });
    }

    /// Puts the copies that `write` emits inside one `tile.exchange`.
    pub fn exchange(&mut self, write: impl FnOnce(&mut Self)) {
        self.builder.open();
        write(self);
        let body = self.builder.close(&[]);
        self.builder.effect(TileExchangeOp::new(body));
    }

    pub fn copy(&mut self, source: Value, destination: Value) {
        self.builder.effect(TileCopyOp::new(source, destination));
    }
}
