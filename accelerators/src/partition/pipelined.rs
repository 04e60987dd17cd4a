//! A scheme as a software pipeline, for a machine with streams. In one step of the grid a tile asks for the indices of one
//! chunk, asks for the data of the chunk before, computes the one before that, and waits for an earlier one to leave.

use sparsec_dialects::{
    Encoding, Opcode, Predicate, TensorType, TileFlagOp, TileGatherOp, TileGranulesOp, TileNumberOp, TileScatterOp,
    TileStartOp, TileWaitOp, Type, Value,
};

use super::body::Body;
use super::buffers::buffer_type;
use super::estimate::Model;
use super::host::Host;
use super::nest::{Chunk, Nest};
use super::scheme::Scheme;
use super::task::{Span, Stream, Window, fixed};

/// The buffers and flags through which one window passes.
#[derive(Clone, Copy)]
struct Lane<'a> {
    window: &'a Window,
    /// The tensor or table outside the tile.
    far: Value,
    buffers: Value,
    flags: Value,
    /// Whether it is the same at every step, and so moves once.
    stays: bool,
}

/// How the offsets of a stream are made.
struct List<'a> {
    stream: &'a Stream,
    inputs: Vec<Lane<'a>>,
    computed: Option<(&'a Body, Value)>,
}

impl<'a> Lane<'a> {
    fn new(nest: &mut Nest, window: &'a Window, far: Value, ty: TensorType, copies: u64) -> Lane<'a> {
        let (name, stays) = (&window.tensor.name, nest.split.period(nest.model.task, window) == nest.split.steps());
        let copies = if stays { 1 } else { copies };
        let buffers = nest.allocate(&format!("{name}_here"), ty, copies);
        let flags = nest.builder.value(TileFlagOp { copies: copies as i64 }, Type::Flag);
        Lane { window, far, buffers, flags: nest.builder.named(flags, &format!("{name}_moved")), stays }
    }

    /// Has `write` run at each step at which the window comes in.
    fn when_due(&self, nest: &mut Nest, step: Value, write: impl FnOnce(&mut Nest)) {
        nest.every(step, if self.stays { nest.split.steps() } else { 1 }, 0, |nest| write(nest));
    }

    fn start(&self, nest: &mut Nest, chunk: &Chunk, turn: Value, comes_in: bool) {
        let (far, near, flag) = (
            nest.window(self.far, &chunk.stretches(&self.window.spans)),
            nest.pick(self.buffers, turn),
            nest.pick(self.flags, turn),
        );
        nest.builder.effect(if comes_in {
            TileStartOp::new(far, near, flag)
        } else {
            TileStartOp::new(near, far, flag)
        });
    }

    fn wait(&self, nest: &mut Nest, turn: Value) {
        let (buffer, flag) = (nest.pick(self.buffers, turn), nest.pick(self.flags, turn));
        let granules = nest.builder.value(TileGranulesOp::new(buffer), Type::INDEX);
        nest.builder.effect(TileWaitOp::new(flag, granules));
    }

    fn arrive(&self, nest: &mut Nest, step: Value) -> Value {
        self.when_due(nest, step, |nest| self.wait(nest, step));
        nest.pick(self.buffers, step)
    }
}

impl List<'_> {
    fn arrive(&self, nest: &mut Nest, step: Value) -> Vec<Value> {
        self.inputs.iter().map(|input| input.arrive(nest, step)).collect()
    }

    /// Makes the offsets for this `turn` of `inputs`.
    fn compute(&self, nest: &mut Nest, inputs: &[Value], chunk: &Chunk, turn: Value) {
        if let Some((body, offsets)) = self.computed {
            let output = nest.pick(offsets, turn);
            nest.compute(body, chunk, &[inputs, &[output]].concat(), 0);
        }
    }

    /// Starts the stream between `lane`'s table and its buffer for this `turn`.
    fn start(&self, nest: &mut Nest, lane: &Lane, chunk: &Chunk, turn: Value, comes_in: bool) {
        let offsets = nest.pick(self.computed.map_or_else(|| self.inputs[0].buffers, |own| own.1), turn);
        let spans = [
            &[Span::Whole(fixed(&self.stream.table.ty.shape[0]))],
            &lane.window.spans[self.stream.offsets.indices.len()..],
        ]
        .concat();
        let table = nest.window(lane.far, &chunk.stretches(&spans));
        let (rows, flag) = (nest.pick(lane.buffers, turn), nest.pick(lane.flags, turn));
        match comes_in {
            true => nest.builder.effect(TileGatherOp::new(table, offsets, rows, flag)),
            false => {
                nest.builder.effect(TileScatterOp { adds: true, ..TileScatterOp::new(rows, offsets, table, flag) })
            }
        }
    }
}

/// Has `write` run for the chunk that is `lag` steps behind the grid's, while there is one.
fn behind(nest: &mut Nest, lag: u64, write: impl FnOnce(&mut Nest, Value)) {
    let (own, steps) = (nest.step, nest.split.steps());
    if steps == 1 {
        return write(nest, own);
    }
    let (step, first) = (nest.builder.offset(own, -(lag as i64)), nest.builder.index(lag as i64));
    let tests = [
        nest.builder.compare(Predicate::LessOrEqual, first, own),
        nest.builder.compare_with(Predicate::Less, step, steps as i64),
    ];
    let exists = if lag == 0 { tests[1] } else { nest.builder.and(tests[0], tests[1]) };
    nest.when(exists, |nest| write(nest, step));
}

pub fn write(host: &mut Host, model: &Model, scheme: &Scheme) {
    let (task, split) = (model.task, &scheme.split);
    let numbered = task.numbered.as_ref().map(|[matrix, numbered, columns]| {
        let (matrix, types) = (host.tensor(matrix), [numbered, columns].map(|own| Type::Tensor(own.ty.clone())));
        let made = host.builder.op(TileNumberOp::new(matrix), &types);
        [numbered, columns].into_iter().zip(made).for_each(|(tensor, value)| host.define(tensor, value));
        host.place(numbered, &numbered.ty.encoding)
    });
    let streams: Vec<&Stream> = task.gathers.iter().chain(task.scatter.iter().map(|own| &own.0)).collect();
    let listed: Vec<Vec<Value>> =
        streams.iter().map(|own| own.offsets.inputs.iter().map(|input| host.source(input)).collect()).collect();
    let windows: Vec<&Window> = task.main.inputs.iter().chain(task.late_inputs()).collect();
    let source = |window: &&Window| match task.gather(window) {
        Some(stream) => host.place(&stream.table, &Encoding::dense(stream.table.ty.rank())),
        None => host.source(window),
    };
    let sources: Vec<Value> = windows.iter().map(source).collect();
    let result = match &task.scatter {
        Some((_, start)) => host.sums(&task.result, start.as_ref()),
        None => host.blank(&task.result, &task.last().output.encoding),
    };

    // Rows that leave as they came hold their buffer from the asking on, so the wait for them comes a step sooner.
    let (asking, is_direct) = (u64::from(!task.gathers.is_empty()), scheme.main.is_none());
    let leaving = asking + if is_direct { 2 } else { 3 };
    let mut nest = Nest::open(
        &mut host.builder,
        model,
        split,
        if split.steps() > 1 { split.steps() + leaving } else { 1 },
        numbered,
    );
    let mut lists = Vec::new();
    for ((stream, sources), body) in streams.into_iter().zip(listed).zip(&scheme.offsets) {
        // Offsets that are used as they come are in use until their rows have arrived.
        let lane = |(input, far)| {
            Lane::new(&mut nest, input, far, buffer_type(split, input), if body.is_some() { 2 } else { 3 })
        };
        let (inputs, job) = (stream.offsets.inputs.iter().zip(sources).map(lane).collect(), &stream.offsets);
        let computed = body
            .as_ref()
            .map(|body| (body, nest.allocate(&job.name, buffer_type(split, &job.output), split.steps().min(2))));
        lists.push(List { stream, inputs, computed });
    }
    let lanes: Vec<Lane> = windows
        .into_iter()
        .zip(sources)
        .map(|(own, far)| Lane::new(&mut nest, own, far, buffer_type(split, own), 2))
        .collect();
    let (last, maker) = (&task.last().output, scheme.finish.as_ref().or(scheme.main.as_ref()));
    let out = match maker {
        Some(body) => Lane::new(
            &mut nest,
            last,
            result,
            TensorType { encoding: body.encoding.clone(), ..buffer_type(split, last) },
            2,
        ),
        None => Lane { window: last, far: result, ..lanes[0] },
    };
    let partial = task
        .staging
        .as_ref()
        .map(|_| nest.allocate(&task.main.output.tensor.name, buffer_type(split, &task.main.output), 1));
    let (gathers, scatter) = lists.split_at(task.gathers.len());
    Pipeline { scheme, gathers, scatter: scatter.first(), lanes: &lanes, out, partial }
        .write(&mut nest, asking, leaving);
    nest.close();
}

struct Pipeline<'a> {
    scheme: &'a Scheme,
    gathers: &'a [List<'a>],
    scatter: Option<&'a List<'a>>,
    /// The main job's inputs, and then the last job's.
    lanes: &'a [Lane<'a>],
    out: Lane<'a>,
    partial: Option<Value>,
}

impl Pipeline<'_> {
    fn write(&self, nest: &mut Nest, asking: u64, leaving: u64) {
        let (is_looped, is_direct) = (nest.split.steps() > 1, self.scheme.main.is_none());
        let leave = |nest: &mut Nest, is_its_place: bool| {
            if is_its_place {
                behind(nest, leaving, |nest, step| self.when_whole(nest, step, |nest, turn| self.out.wait(nest, turn)));
            }
        };
        if asking > 0 {
            behind(nest, 0, |nest, step| self.ask_for_indices(nest, step));
            behind(nest, asking, |nest, step| self.make_offsets(nest, step));
        }
        leave(nest, is_looped && is_direct);
        behind(nest, asking, |nest, step| self.ask_for_data(nest, step));
        leave(nest, is_looped && !is_direct);
        behind(nest, asking + 1, |nest, step| self.compute(nest, step));
        leave(nest, !is_looped);
    }

    /// Has `write` run at each step that completes an output, with that output's number.
    fn when_whole(&self, nest: &mut Nest, step: Value, write: impl FnOnce(&mut Nest, Value)) {
        let repeats = nest.split.reducers(nest.model.task).1;
        let turn = nest.builder.by_constant(Opcode::Div, step, repeats as i64);
        nest.every(step, repeats, repeats - 1, |nest| write(nest, turn));
    }

    fn ask_for_indices(&self, nest: &mut Nest, step: Value) {
        let (chunk, lanes) = (nest.chunk(step), self.gathers.iter().flat_map(|list| &list.inputs));
        lanes.for_each(|lane| lane.when_due(nest, step, |nest| lane.start(nest, &chunk, step, true)));
    }

    fn list(&self, lane: &Lane) -> Option<&List<'_>> {
        self.gathers.iter().find(|list| list.stream.rows == lane.window.tensor)
    }

    /// It comes ahead of the wait for a free buffer, while the channel is busy anyway.
    fn make_offsets(&self, nest: &mut Nest, step: Value) {
        let chunk = nest.chunk(step);
        for (lane, list) in self.lanes.iter().filter_map(|lane| Some((lane, self.list(lane)?))) {
            let inputs = list.arrive(nest, step);
            lane.when_due(nest, step, |nest| list.compute(nest, &inputs, &chunk, step));
        }
    }

    fn ask_for_data(&self, nest: &mut Nest, step: Value) {
        let chunk = nest.chunk(step);
        for lane in self.lanes.iter().chain(self.scatter.iter().flat_map(|list| &list.inputs)) {
            lane.when_due(nest, step, |nest| match self.list(lane) {
                Some(list) => list.start(nest, lane, &chunk, step, true),
                None => lane.start(nest, &chunk, step, true),
            });
        }
    }

    fn compute(&self, nest: &mut Nest, step: Value) {
        let (task, chunk) = (nest.model.task, nest.chunk(step));
        let buffers: Vec<Value> = self.lanes.iter().map(|lane| lane.arrive(nest, step)).collect();
        let listed = self.scatter.map(|list| (list, list.arrive(nest, step)));
        let (early, late) = buffers.split_at(task.main.inputs.len());
        if let Some(main) = &self.scheme.main {
            let (output, repeats) =
                (self.partial.unwrap_or_else(|| nest.pick(self.out.buffers, step)), nest.split.reducers(task).1);
            self.scheme
                .clear
                .iter()
                .for_each(|clear| nest.every(step, repeats, 0, |nest| nest.compute(clear, &chunk, &[output], 0)));
            nest.compute(main, &chunk, &[early, &[output]].concat(), 0);
        }
        self.when_whole(nest, step, |nest, turn| {
            if let Some((finish, partial)) = self.scheme.finish.as_ref().zip(self.partial) {
                let mut late = late.iter().copied();
                let input =
                    |own: &Window| if own.tensor == task.main.output.tensor { Some(partial) } else { late.next() };
                let buffers: Vec<Value> =
                    task.last().inputs.iter().filter_map(input).chain([nest.pick(self.out.buffers, turn)]).collect();
                nest.compute(finish, &chunk, &buffers, 0);
            }
            match listed {
                Some((list, inputs)) => {
                    list.compute(nest, &inputs, &chunk, turn);
                    list.start(nest, &self.out, &chunk, turn, false);
                }
                None => self.out.start(nest, &chunk, turn, false),
            }
        });
    }
}
