//! A scheme as the phases of an IPU: exchange the windows, compute, exchange the partial results, reduce, and send home.

use sparsec_dialects::tile::Space;
use sparsec_dialects::{
    Dim, ForAttributes, Opcode, Predicate, TensorType, TileAcrossOp, TileBucketsOp, TileCopyOp, Type, Value,
};

use super::buffers::{bucket_type, buffer_type};
use super::estimate::Model;
use super::host::Host;
use super::nest::{Chunk, Linear, Nest, Stretch};
use super::scheme::Scheme;
use super::task::{Span, Window, fixed};

/// A matrix in buckets.
#[derive(Clone, Copy)]
struct Dealt<'a> {
    window: &'a Window,
    buckets: Value,
    /// How many each part of the matrix has, and the most parts that a block has passed on by.
    each: u64,
    distance: Value,
}

fn deal<'a>(host: &mut Host, model: &Model, scheme: &Scheme, window: &'a Window) -> Dealt<'a> {
    let (each, capacity) = model.buckets(&scheme.split, window);
    let size = |dimension: usize| {
        scheme.split.extent(window.spans[dimension]).max(1).next_multiple_of(window.encoding.block(dimension)) as i64
    };
    let (matrix, ty) =
        (host.tensor(&window.tensor), Type::Placed(Space::Spread, bucket_type(window, scheme.split.tiles()).into()));
    let buckets = TileBucketsOp {
        matrix,
        part_shape: [0, 1].map(size),
        buckets_per_part: each as i64,
        capacity: capacity as i64,
    };
    let made = host.builder.op(buckets, &[ty, Type::INDEX]);
    Dealt {
        window,
        each,
        buckets: host.builder.named(made[0], &window.tensor.name),
        distance: host.builder.named(made[1], "distance"),
    }
}

pub fn write(host: &mut Host, model: &Model, scheme: &Scheme) {
    let (task, split) = (model.task, &scheme.split);
    let dealt = task.bucketed().map(|window| deal(host, model, scheme, window));
    let is_dealt = |input: &Window| dealt.filter(|_| task.is_bucketed(input));
    let sources: Vec<Value> = task
        .main
        .inputs
        .iter()
        .map(|input| is_dealt(input).map_or_else(|| host.source(input), |own| own.buckets))
        .collect();
    let late: Vec<Value> = task.late_inputs().map(|input| host.source(input)).collect();
    let result = host.blank(&task.result, &task.last().output.encoding);

    let mut nest = Nest::open(&mut host.builder, model, split, split.steps(), None);
    let allocate = |input: &Window| {
        let ty = is_dealt(input).map_or_else(|| buffer_type(split, input), |own| bucket_type(input, own.each));
        nest.allocate(&format!("{}_here", input.tensor.name), ty, 1)
    };
    let (inputs, step): (Vec<Value>, _) = (task.main.inputs.iter().map(allocate).collect(), nest.step);
    let chunk = nest.chunk(step);
    nest.exchange(|nest| {
        for ((input, &source), &buffer) in task.main.inputs.iter().zip(&sources).zip(&inputs) {
            let stretches = is_dealt(input).map_or_else(|| chunk.stretches(&input.spans), |own| own.of_this_part(nest));
            nest.every(step, split.period(task, input), 0, |nest| {
                let window = nest.window(source, &stretches);
                nest.copy(window, buffer);
            });
        }
    });

    let repeats = split.reducers(task).1;
    let mut output = inputs.first().copied().unwrap_or(step);
    if let Some(main) = &scheme.main {
        let ty = TensorType { encoding: main.encoding.clone(), ..buffer_type(split, &task.main.output) };
        output = nest.allocate(&format!("{}_here", task.main.output.tensor.name), ty, 1);
        scheme
            .clear
            .iter()
            .for_each(|clear| nest.every(step, repeats, 0, |nest| nest.compute(clear, &chunk, &[output], 0)));
        let compute = |nest: &mut Nest, passing: Option<Value>| {
            let mut buffers = [&inputs[..], &[output]].concat();
            let count = if passing.is_some() { 1 } else { dealt.map_or(0, |own| own.each) };
            for (input, buffer) in task.main.inputs.iter().zip(&mut buffers).filter(|own| task.is_bucketed(own.0)) {
                *buffer = nest.window(
                    passing.unwrap_or(*buffer),
                    &[vec![(0.into(), count.into())], chunk.stretches(&input.spans)].concat(),
                );
            }
            nest.compute(main, &chunk, &buffers, count);
        };
        compute(&mut nest, None);
        dealt.iter().for_each(|dealt| dealt.propagate(&mut nest, compute));
    }
    nest.every(step, repeats, repeats - 1, |nest| finish(nest, scheme, chunk.clone(), output, &late, result));
    nest.close();
}

impl Dealt<'_> {
    fn stretches(&self, first: Linear, count: u64) -> Vec<Stretch> {
        let whole = self.window.tensor.ty.shape.iter().map(|size| (0.into(), fixed(size).into()));
        [(first, count.into())].into_iter().chain(whole).collect()
    }

    /// The tile's part along each dimension of the matrix, and how many there are.
    fn place(&self, nest: &Nest) -> [(Value, u64); 2] {
        [0, 1].map(|dimension| nest.split.order[dimension]).map(|axis| (nest.parts[axis], nest.split.cuts[axis].parts))
    }

    fn of_this_part(&self, nest: &Nest) -> Vec<Stretch> {
        let [(row, _), (column, columns)] = self.place(nest);
        self.stretches(
            Linear::default().plus((columns * self.each) as i64, row).plus(self.each as i64, column),
            self.each,
        )
    }

    /// Has every bucket that may hold some of the tile's blocks pass by, one at each turn of a ring.
    fn propagate(&self, nest: &mut Nest, compute: impl Fn(&mut Nest, Option<Value>)) {
        let passing = nest.allocate(&format!("{}_passing", self.window.tensor.name), bucket_type(self.window, 1), 2);
        let range = [nest.builder.index(0), nest.builder.by_constant(Opcode::Mul, self.distance, self.each as i64)];
        let (turn, _) = nest.builder.open_for(&[]);
        let ([(row, rows), (column, columns)], turn) = (self.place(nest), nest.builder.named(turn, "turn"));
        let rounds = nest.builder.by_constant(Opcode::Div, turn, self.each as i64);
        let away = nest.builder.offset(rounds, 1);
        let down = nest.builder.by_constant(Opcode::Div, away, columns as i64);
        let mut bucket = Linear::default();
        for (own, shift, count) in
            [(row, down, rows), (column, away, columns), (nest.parts[nest.split.order[2]], turn, self.each)]
        {
            let moved = nest.builder.add(own, shift);
            bucket = Linear::default().plus(count as i64, bucket).plus(1, nest.modulo(moved, count));
        }
        let (window, buffer) = (nest.window(self.buckets, &self.stretches(bucket, 1)), nest.pick(passing, turn));
        nest.exchange(|nest| nest.copy(window, buffer));
        compute(nest, Some(buffer));
        nest.builder.close_for(range, &[], ForAttributes::default(), &[]);
    }
}

/// Makes the tile's share of the result from the main body's `output`, and sends it to `result`.
fn finish(nest: &mut Nest, scheme: &Scheme, mut chunk: Chunk, mut output: Value, late: &[Value], result: Value) {
    let (task, split) = (nest.model.task, nest.split);
    let (last, peers, slice) = (task.last(), split.reducers(task).0, split.slice(task, nest.model.lanes(task.last())));
    let peer = task.reduced().map(|axis| nest.parts[axis]);
    if let Some((body, peer)) = scheme.finish.as_ref().zip(peer) {
        let (sliced, spans) = (split.sliced(slice), &task.main.output.spans);
        let mut within: Vec<Stretch> = spans.iter().map(|&span| (0.into(), split.extent(span).into())).collect();
        if let Some((axis, share)) = slice {
            let (before, [from, size]) =
                (Linear::default().plus(share as i64, peer), nest.clipped(&chunk, Span::Axis(axis)));
            let left = nest.value(&Linear::from(size).plus(-1, before.clone()));
            let own = nest.builder.by_constant(Opcode::Min, left, share as i64);
            chunk.0[axis] = (before.clone().plus(1, from), nest.builder.by_constant(Opcode::Max, own, 0).into());
            within
                .iter_mut()
                .zip(spans)
                .filter(|own| *own.1 == Span::Axis(axis))
                .for_each(|own| *own.0 = (before.clone(), share.into()));
        }
        let (mut copies, mut buffers, mut late) = (Vec::new(), Vec::new(), late.iter());
        for input in &last.inputs {
            let stacked = |ty: TensorType| TensorType::dense(ty.element, [vec![Dim::Fixed(peers)], ty.shape].concat());
            let (window, ty) = if input.tensor != task.main.output.tensor {
                (
                    nest.window(*late.next().expect("each has been placed"), &chunk.stretches(&input.spans)),
                    buffer_type(&sliced, input),
                )
            } else if let Some(dimension) =
                split.order.iter().position(|&axis| Some(axis) == task.reduced()).filter(|_| peers > 1)
            {
                let ty = Type::Placed(Space::Local, stacked(buffer_type(split, input)).into());
                let all = nest.builder.value(TileAcrossOp::new(output, dimension), ty);
                (
                    nest.window(all, &[vec![(0.into(), peers.into())], within.clone()].concat()),
                    stacked(buffer_type(&sliced, input)),
                )
            } else {
                buffers.push(output);
                continue;
            };
            buffers.push(nest.allocate(&format!("{}_share", input.tensor.name), ty, 1));
            copies.push((window, buffers[buffers.len() - 1]));
        }
        if !copies.is_empty() {
            nest.exchange(|nest| copies.into_iter().for_each(|(from, to)| nest.copy(from, to)));
        }
        output = nest.allocate(&format!("{}_here", task.result.name), buffer_type(&sliced, &last.output), 1);
        nest.compute(body, &chunk, &[&buffers[..], &[output]].concat(), 0);
    }
    let window = nest.window(result, &chunk.stretches(&last.output.spans));
    let piece_length = task.rearranged().map(|length| length as i64);
    let send = |nest: &mut Nest| nest.builder.effect(TileCopyOp { source: output, destination: window, piece_length });
    nest.exchange(|nest| match peer.filter(|_| peers > 1 && slice.is_none()) {
        // With nothing to divide, every peer has made the whole.
        Some(peer) => {
            let is_first = nest.builder.compare_with(Predicate::Equal, peer, 0);
            nest.when(is_first, send);
        }
        None => send(nest),
    });
}
