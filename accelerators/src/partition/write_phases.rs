//! Writes a grid plan for an IPU, whose tiles alternate between phases of exchange and of computing:
//!
//! ```text
//! exchange    copy in the windows of the main job
//! compute     run the main body; with buckets, exchange and compute again for those that overflowed
//! exchange    copy in the peers' partial results, and the finish job's other inputs
//! compute     run the finish body
//! exchange    copy the tile's piece of the result out
//! ```
//!
//! The third and fourth phases exist only for a staged reduction. The last three run only in a step that completes a
//! piece of the result.

use sparsec_dialects::tile::Space;
use sparsec_dialects::{
    Dim, ForAttributes, Opcode, Predicate, TensorType, TileAcrossOp, TileBucketsOp, TileCopyOp, Type, Value,
};

use super::buffers::{bucket_type, buffer_type};
use super::cost_model::{BucketSizes, GridCostModel};
use super::grid_writer::{CoordinateRange, GridWriter, LinearIndex, TileChunk};
use super::host_writer::HostWriter;
use super::mapping::{TensorWindow, WindowSpan};
use super::plan::GridPlan;
use super::shapes::fixed_size;
use super::tile_grid::FinishShare;

/// A sparse matrix that the host has packed into buckets.
#[derive(Clone, Copy)]
struct BucketedMatrix<'a> {
    window: &'a TensorWindow,
    buckets: Value,
    buckets_per_part: u64,
    /// How many parts away from its home the furthest block has overflowed. It is known only when the program runs.
    distance: Value,
}

/// Makes the host pack the matrix of `window` into buckets.
fn pack_buckets<'a>(
    host: &mut HostWriter,
    model: &GridCostModel,
    plan: &GridPlan,
    window: &'a TensorWindow,
) -> BucketedMatrix<'a> {
    let BucketSizes { per_part, capacity } = model.buckets(&plan.grid, window);
    let size = |dimension: usize| {
        plan.grid.extent(window.spans[dimension]).max(1).next_multiple_of(window.encoding.block(dimension)) as i64
    };
    let (matrix, ty) =
        (host.tensor(&window.tensor), Type::Placed(Space::Spread, bucket_type(window, plan.grid.tiles()).into()));
    let buckets = TileBucketsOp {
        matrix,
        part_shape: [0, 1].map(size),
        buckets_per_part: per_part as i64,
        capacity: capacity as i64,
    };
    let results = host.builder.op(buckets, &[ty, Type::INDEX]);
    BucketedMatrix {
        window,
        buckets_per_part: per_part,
        buckets: host.builder.named(results[0], &window.tensor.name),
        distance: host.builder.named(results[1], "distance"),
    }
}

pub fn write(host: &mut HostWriter, model: &GridCostModel, plan: &GridPlan) {
    let (mapping, grid) = (model.mapping, &plan.grid);
    let bucketed = mapping.bucketed_input().map(|window| pack_buckets(host, model, plan, window));
    let buckets_for = |input: &TensorWindow| bucketed.filter(|_| mapping.is_bucketed(input));
    let sources: Vec<Value> = mapping
        .main
        .inputs
        .iter()
        .map(|input| buckets_for(input).map_or_else(|| host.source(input), |matrix| matrix.buckets))
        .collect();
    let finish_sources: Vec<Value> = mapping.finish_inputs().map(|input| host.source(input)).collect();
    let result = host.reserve(&mapping.result, &mapping.last_job().output.encoding);

    let mut writer = GridWriter::open(&mut host.builder, model, grid, grid.steps(), None);
    let allocate = |input: &TensorWindow| {
        let ty = buckets_for(input)
            .map_or_else(|| buffer_type(grid, input), |matrix| bucket_type(input, matrix.buckets_per_part));
        writer.allocate(&format!("{}_here", input.tensor.name), ty, 1)
    };
    let (inputs, step): (Vec<Value>, _) = (mapping.main.inputs.iter().map(allocate).collect(), writer.step);
    let chunk = writer.chunk(step);
    writer.exchange(|writer| {
        for ((input, &source), &buffer) in mapping.main.inputs.iter().zip(&sources).zip(&inputs) {
            let ranges =
                buckets_for(input).map_or_else(|| chunk.ranges(&input.spans), |matrix| matrix.home_buckets(writer));
            writer.every(step, grid.reuse_period(mapping, input), 0, |writer| {
                let window = writer.window(source, &ranges);
                writer.copy(window, buffer);
            });
        }
    });

    let reduction_steps = grid.reduction_steps(mapping);
    // A plain copy has no body, and sends its input buffer out again.
    let mut output = inputs.first().copied().unwrap_or(step);
    if let Some(main) = &plan.main {
        let ty = TensorType { encoding: main.encoding.clone(), ..buffer_type(grid, &mapping.main.output) };
        output = writer.allocate(&format!("{}_here", mapping.main.output.tensor.name), ty, 1);
        plan.clear.iter().for_each(|clear| {
            writer.every(step, reduction_steps, 0, |writer| writer.compute(clear, &chunk, &[output], 0))
        });
        // Runs the main body on the tile's buckets, or on one `passing` bucket from another part.
        let compute = |writer: &mut GridWriter, passing: Option<Value>| {
            let mut buffers = [&inputs[..], &[output]].concat();
            let count = if passing.is_some() { 1 } else { bucketed.map_or(0, |matrix| matrix.buckets_per_part) };
            for (input, buffer) in
                mapping.main.inputs.iter().zip(&mut buffers).filter(|(input, _)| mapping.is_bucketed(input))
            {
                *buffer = writer.window(
                    passing.unwrap_or(*buffer),
                    &[vec![CoordinateRange::new(0, count)], chunk.ranges(&input.spans)].concat(),
                );
            }
            writer.compute(main, &chunk, &buffers, count);
        };
        compute(&mut writer, None);
        bucketed.iter().for_each(|bucketed| bucketed.compute_overflow(&mut writer, compute));
    }
    writer.every(step, reduction_steps, reduction_steps - 1, |writer| {
        finish(writer, plan, chunk.clone(), output, &finish_sources, result)
    });
    writer.close();
}

impl BucketedMatrix<'_> {
    /// The ranges that select `count` whole buckets, from `first` on.
    fn ranges(&self, first: LinearIndex, count: u64) -> Vec<CoordinateRange> {
        let whole = self.window.tensor.ty.shape.iter().map(|size| CoordinateRange::new(0, fixed_size(size)));
        [CoordinateRange::new(first, count)].into_iter().chain(whole).collect()
    }

    /// For the matrix's rows and then its columns: the position of the tile's part, and the number of parts.
    fn part_position(&self, writer: &GridWriter) -> [(Value, u64); 2] {
        [0, 1]
            .map(|dimension| writer.grid.order[dimension])
            .map(|axis| (writer.parts[axis], writer.grid.cuts[axis].parts))
    }

    /// The ranges that select the buckets of the tile's part of the matrix.
    fn home_buckets(&self, writer: &GridWriter) -> Vec<CoordinateRange> {
        let [(row, _), (column, columns)] = self.part_position(writer);
        self.ranges(
            LinearIndex::default()
                .plus((columns * self.buckets_per_part) as i64, row)
                .plus(self.buckets_per_part as i64, column),
            self.buckets_per_part,
        )
    }

    /// Handles overflow. The parts form a ring, and blocks that did not fit lie in the buckets of the parts that
    /// follow. Each turn of a loop copies in one of those buckets, and runs `compute` on it.
    fn compute_overflow(&self, writer: &mut GridWriter, compute: impl Fn(&mut GridWriter, Option<Value>)) {
        let passing = writer.allocate(&format!("{}_passing", self.window.tensor.name), bucket_type(self.window, 1), 2);
        let range = [
            writer.builder.index(0),
            writer.builder.by_constant(Opcode::Mul, self.distance, self.buckets_per_part as i64),
        ];
        let (turn, _) = writer.builder.open_for(&[]);
        let ([(row, rows), (column, columns)], turn) = (self.part_position(writer), writer.builder.named(turn, "turn"));
        let rounds = writer.builder.by_constant(Opcode::Div, turn, self.buckets_per_part as i64);
        let parts_ahead = writer.builder.offset(rounds, 1);
        let rows_ahead = writer.builder.by_constant(Opcode::Div, parts_ahead, columns as i64);
        let mut bucket = LinearIndex::default();
        for (position, shift, count) in [
            (row, rows_ahead, rows),
            (column, parts_ahead, columns),
            (writer.parts[writer.grid.order[2]], turn, self.buckets_per_part),
        ] {
            let shifted = writer.builder.add(position, shift);
            bucket = LinearIndex::default().plus(count as i64, bucket).plus(1, writer.modulo(shifted, count));
        }
        let (window, buffer) = (writer.window(self.buckets, &self.ranges(bucket, 1)), writer.pick(passing, turn));
        writer.exchange(|writer| writer.copy(window, buffer));
        compute(writer, Some(buffer));
        writer.builder.close_for(range, &[], ForAttributes::default(), &[]);
    }
}

/// Computes the tile's share of the result from the main body's `output`, and copies it to `result`. `finish_sources`
/// are the tensors on the machine from which the finish job's other inputs come.
fn finish(
    writer: &mut GridWriter,
    plan: &GridPlan,
    mut chunk: TileChunk,
    mut output: Value,
    finish_sources: &[Value],
    result: Value,
) {
    let (mapping, grid) = (writer.model.mapping, writer.grid);
    let (last_job, peers, share) =
        (mapping.last_job(), grid.peers(mapping), grid.finish_share(mapping, writer.model.lanes(mapping.last_job())));
    let peer = mapping.reduction_axis().map(|axis| writer.parts[axis]);
    if let Some((body, peer)) = plan.finish.as_ref().zip(peer) {
        let (share_grid, spans) = (grid.narrowed_to(share), &mapping.main.output.spans);
        let mut share_ranges: Vec<CoordinateRange> =
            spans.iter().map(|&span| CoordinateRange::new(0, grid.extent(span))).collect();
        if let Some(FinishShare { axis, size: share_size }) = share {
            let (share_start, [chunk_start, size]) =
                (LinearIndex::default().plus(share_size as i64, peer), writer.clip(&chunk, WindowSpan::Axis(axis)));
            let remaining = writer.value(&LinearIndex::from(size).plus(-1, share_start.clone()));
            let capped_size = writer.builder.by_constant(Opcode::Min, remaining, share_size as i64);
            chunk.0[axis] = CoordinateRange::new(
                share_start.clone().plus(1, chunk_start),
                writer.builder.by_constant(Opcode::Max, capped_size, 0),
            );
            share_ranges
                .iter_mut()
                .zip(spans)
                .filter(|(_, span)| **span == WindowSpan::Axis(axis))
                .for_each(|(range, _)| *range = CoordinateRange::new(share_start.clone(), share_size));
        }
        let (mut copies, mut buffers, mut finish_sources) = (Vec::new(), Vec::new(), finish_sources.iter());
        for input in &last_job.inputs {
            let stacked = |ty: TensorType| TensorType::dense(ty.element, [vec![Dim::Fixed(peers)], ty.shape].concat());
            let (window, ty) = if input.tensor != mapping.main.output.tensor {
                (
                    writer.window(
                        *finish_sources.next().expect("every finish input has a source"),
                        &chunk.ranges(&input.spans),
                    ),
                    buffer_type(&share_grid, input),
                )
            } else if let Some(dimension) =
                grid.order.iter().position(|&axis| Some(axis) == mapping.reduction_axis()).filter(|_| peers > 1)
            {
                let ty = Type::Placed(Space::Local, stacked(buffer_type(grid, input)).into());
                let all_partials = writer.builder.value(TileAcrossOp::new(output, dimension), ty);
                (
                    writer.window(all_partials, &[vec![CoordinateRange::new(0, peers)], share_ranges.clone()].concat()),
                    stacked(buffer_type(&share_grid, input)),
                )
            } else {
                buffers.push(output);
                continue;
            };
            buffers.push(writer.allocate(&format!("{}_share", input.tensor.name), ty, 1));
            copies.push((window, buffers[buffers.len() - 1]));
        }
        if !copies.is_empty() {
            writer.exchange(|writer| {
                copies.into_iter().for_each(|(source, destination)| writer.copy(source, destination))
            });
        }
        output =
            writer.allocate(&format!("{}_here", mapping.result.name), buffer_type(&share_grid, &last_job.output), 1);
        writer.compute(body, &chunk, &[&buffers[..], &[output]].concat(), 0);
    }
    let window = writer.window(result, &chunk.ranges(&last_job.output.spans));
    let piece_length = mapping.rearrange_piece_length().map(|length| length as i64);
    let send = |writer: &mut GridWriter| {
        writer.builder.effect(TileCopyOp { source: output, destination: window, piece_length })
    };
    writer.exchange(|writer| match peer.filter(|_| peers > 1 && share.is_none()) {
        // The chunk has no axis to divide, so every peer has computed all of it. Only the first sends it.
        Some(peer) => {
            let is_first = writer.builder.compare_with(Predicate::Equal, peer, 0);
            writer.when(is_first, send);
        }
        None => send(writer),
    });
}
