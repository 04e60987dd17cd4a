//! Writes a grid plan for a SparseCore as a software pipeline, so that a tile's transfers overlap with its computing.
//! Buffers have two or three copies, which the chunks use in turn. With a gather, step `s` of the grid does this:
//!
//! ```text
//! chunk s        start copying in the gather's indices
//! chunk s - 1    compute the offsets, and start copying in the data
//! chunk s - 2    compute, and start copying out the result
//! chunk s - 4    wait until the result has left, so that its buffer is free (this comes before computing)
//! ```
//!
//! Without a gather there is no first stage, and the others come one step sooner. The grid has extra steps in which the
//! pipeline drains, and each stage is skipped in the steps that have no chunk for it.

use sparsec_dialects::{
    Encoding, Opcode, Predicate, TensorType, TileFlagOp, TileGatherOp, TileGranulesOp, TileNumberOp, TileScatterOp,
    TileStartOp, TileWaitOp, Type, Value,
};

use super::body::TileBody;
use super::buffers::buffer_type;
use super::cost_model::GridCostModel;
use super::grid_writer::{GridWriter, TileChunk};
use super::host_writer::HostWriter;
use super::mapping::{IndirectStream, NumberedMatrix, TensorWindow, WindowSpan};
use super::plan::GridPlan;
use super::shapes::fixed_size;

#[derive(Clone, Copy)]
enum TransferDirection {
    IntoTile,
    OutOfTile,
}

/// The buffers through which one window enters or leaves the tile, and the flags that count the data moved.
#[derive(Clone, Copy)]
struct WindowTransfer<'a> {
    window: &'a TensorWindow,
    /// The tensor or table in HBM.
    remote: Value,
    buffers: Value,
    flags: Value,
    /// Whether the window is the same in every step, and so moves only once.
    is_invariant: bool,
}

/// The offsets of one stream.
struct StreamOffsets<'a> {
    stream: &'a IndirectStream,
    /// The windows of indices from which the offsets come.
    inputs: Vec<WindowTransfer<'a>>,
    /// The body that computes the offsets, and its output buffer. `None` if the one input is used as the offsets.
    computed: Option<(&'a TileBody, Value)>,
}

impl<'a> WindowTransfer<'a> {
    fn new(
        writer: &mut GridWriter,
        window: &'a TensorWindow,
        remote: Value,
        ty: TensorType,
        copies: u64,
    ) -> WindowTransfer<'a> {
        let (name, is_invariant) =
            (&window.tensor.name, writer.grid.reuse_period(writer.model.mapping, window) == writer.grid.steps());
        let copies = if is_invariant { 1 } else { copies };
        let buffers = writer.allocate(&format!("{name}_here"), ty, copies);
        let flags = writer.builder.value(TileFlagOp { copies: copies as i64 }, Type::Flag);
        WindowTransfer {
            window,
            remote,
            buffers,
            flags: writer.builder.named(flags, &format!("{name}_moved")),
            is_invariant,
        }
    }

    /// Makes the operations that `write` emits run only in the steps in which the window moves.
    fn when_due(&self, writer: &mut GridWriter, step: Value, write: impl FnOnce(&mut GridWriter)) {
        writer.every(step, if self.is_invariant { writer.grid.steps() } else { 1 }, 0, |writer| write(writer));
    }

    /// Starts the copy of the window for `chunk`. `turn` selects the copy of the buffer and of the flag.
    fn start(&self, writer: &mut GridWriter, chunk: &TileChunk, turn: Value, direction: TransferDirection) {
        let (remote, local, flag) = (
            writer.window(self.remote, &chunk.ranges(&self.window.spans)),
            writer.pick(self.buffers, turn),
            writer.pick(self.flags, turn),
        );
        writer.builder.effect(match direction {
            TransferDirection::IntoTile => TileStartOp::new(remote, local, flag),
            TransferDirection::OutOfTile => TileStartOp::new(local, remote, flag),
        });
    }

    fn wait(&self, writer: &mut GridWriter, turn: Value) {
        let (buffer, flag) = (writer.pick(self.buffers, turn), writer.pick(self.flags, turn));
        let granules = writer.builder.value(TileGranulesOp::new(buffer), Type::INDEX);
        writer.builder.effect(TileWaitOp::new(flag, granules));
    }

    /// Waits for the window of this `step`, and returns the buffer that holds it.
    fn receive(&self, writer: &mut GridWriter, step: Value) -> Value {
        self.when_due(writer, step, |writer| self.wait(writer, step));
        writer.pick(self.buffers, step)
    }
}

impl StreamOffsets<'_> {
    fn receive(&self, writer: &mut GridWriter, step: Value) -> Vec<Value> {
        self.inputs.iter().map(|input| input.receive(writer, step)).collect()
    }

    /// Computes the offsets from the buffers `inputs`, if they need computing. `turn` selects the copy that receives
    /// them.
    fn compute(&self, writer: &mut GridWriter, inputs: &[Value], chunk: &TileChunk, turn: Value) {
        if let Some((body, offsets)) = self.computed {
            let output = writer.pick(offsets, turn);
            writer.compute(body, chunk, &[inputs, &[output]].concat(), 0);
        }
    }

    /// Starts the gather or scatter between the table of `transfer` and its buffer for this `turn`.
    fn start(
        &self,
        writer: &mut GridWriter,
        transfer: &WindowTransfer,
        chunk: &TileChunk,
        turn: Value,
        direction: TransferDirection,
    ) {
        let offsets = writer.pick(self.computed.map_or_else(|| self.inputs[0].buffers, |(_, buffer)| buffer), turn);
        let spans = [
            &[WindowSpan::Whole(fixed_size(&self.stream.table.ty.shape[0]))],
            &transfer.window.spans[self.stream.offsets.indices.len()..],
        ]
        .concat();
        let table = writer.window(transfer.remote, &chunk.ranges(&spans));
        let (rows, flag) = (writer.pick(transfer.buffers, turn), writer.pick(transfer.flags, turn));
        match direction {
            TransferDirection::IntoTile => writer.builder.effect(TileGatherOp::new(table, offsets, rows, flag)),
            TransferDirection::OutOfTile => {
                writer.builder.effect(TileScatterOp { adds: true, ..TileScatterOp::new(rows, offsets, table, flag) })
            }
        }
    }
}

/// Emits a stage that runs `lag` steps behind the grid. `write` receives the step of the stage's chunk, and its
/// operations are skipped while there is no such chunk.
fn write_stage(writer: &mut GridWriter, lag: u64, write: impl FnOnce(&mut GridWriter, Value)) {
    let (grid_step, steps) = (writer.step, writer.grid.steps());
    if steps == 1 {
        return write(writer, grid_step);
    }
    let (step, first) = (writer.builder.offset(grid_step, -(lag as i64)), writer.builder.index(lag as i64));
    let tests = [
        writer.builder.compare(Predicate::LessOrEqual, first, grid_step),
        writer.builder.compare_with(Predicate::Less, step, steps as i64),
    ];
    let exists = if lag == 0 { tests[1] } else { writer.builder.and(tests[0], tests[1]) };
    writer.when(exists, |writer| write(writer, step));
}

pub fn write(host: &mut HostWriter, model: &GridCostModel, plan: &GridPlan) {
    let (mapping, grid) = (model.mapping, &plan.grid);
    let numbered =
        mapping.numbered.as_ref().map(|NumberedMatrix { original: matrix, renumbered: numbered, columns }| {
            let (matrix, types) =
                (host.tensor(matrix), [numbered, columns].map(|tensor| Type::Tensor(tensor.ty.clone())));
            let results = host.builder.op(TileNumberOp::new(matrix), &types);
            [numbered, columns].into_iter().zip(results).for_each(|(tensor, value)| host.define(tensor, value));
            host.place(numbered, &numbered.ty.encoding)
        });
    let streams: Vec<&IndirectStream> =
        mapping.gathers.iter().chain(mapping.scatter.iter().map(|scatter| &scatter.stream)).collect();
    let index_sources: Vec<Vec<Value>> =
        streams.iter().map(|stream| stream.offsets.inputs.iter().map(|input| host.source(input)).collect()).collect();
    let windows: Vec<&TensorWindow> = mapping.main.inputs.iter().chain(mapping.finish_inputs()).collect();
    let source = |window: &&TensorWindow| match mapping.gather_for(window) {
        Some(stream) => host.place(&stream.table, &Encoding::dense(stream.table.ty.rank())),
        None => host.source(window),
    };
    let sources: Vec<Value> = windows.iter().map(source).collect();
    let result = match &mapping.scatter {
        Some(scatter) => host.scatter_destination(&mapping.result, scatter.initial.as_ref()),
        None => host.reserve(&mapping.result, &mapping.last_job().output.encoding),
    };

    // A plain copy sends its input buffer out again. That buffer must be free before the next data is requested into
    // it, so the wait for the result comes a step sooner.
    let (request_lag, is_plain_copy) = (u64::from(!mapping.gathers.is_empty()), plan.main.is_none());
    let drain_lag = request_lag + if is_plain_copy { 2 } else { 3 };
    let mut writer = GridWriter::open(
        &mut host.builder,
        model,
        grid,
        if grid.steps() > 1 { grid.steps() + drain_lag } else { 1 },
        numbered,
    );
    let mut all_offsets = Vec::new();
    for ((stream, sources), body) in streams.into_iter().zip(index_sources).zip(&plan.offsets) {
        // Indices that serve directly as offsets stay in use until their rows have arrived, so they need a third copy.
        let transfer = |(input, remote)| {
            WindowTransfer::new(
                &mut writer,
                input,
                remote,
                buffer_type(grid, input),
                if body.is_some() { 2 } else { 3 },
            )
        };
        let (inputs, job) = (stream.offsets.inputs.iter().zip(sources).map(transfer).collect(), &stream.offsets);
        let computed = body
            .as_ref()
            .map(|body| (body, writer.allocate(&job.name, buffer_type(grid, &job.output), grid.steps().min(2))));
        all_offsets.push(StreamOffsets { stream, inputs, computed });
    }
    let transfers: Vec<WindowTransfer> = windows
        .into_iter()
        .zip(sources)
        .map(|(window, remote)| WindowTransfer::new(&mut writer, window, remote, buffer_type(grid, window), 2))
        .collect();
    let (last, last_body) = (&mapping.last_job().output, plan.finish.as_ref().or(plan.main.as_ref()));
    let out = match last_body {
        Some(body) => WindowTransfer::new(
            &mut writer,
            last,
            result,
            TensorType { encoding: body.encoding.clone(), ..buffer_type(grid, last) },
            2,
        ),
        None => WindowTransfer { window: last, remote: result, ..transfers[0] },
    };
    let partial = mapping
        .staging
        .as_ref()
        .map(|_| writer.allocate(&mapping.main.output.tensor.name, buffer_type(grid, &mapping.main.output), 1));
    let (gathers, scatter) = all_offsets.split_at(mapping.gathers.len());
    PipelineStages { plan, gathers, scatter: scatter.first(), transfers: &transfers, out, partial }.write(
        &mut writer,
        request_lag,
        drain_lag,
    );
    writer.close();
}

struct PipelineStages<'a> {
    plan: &'a GridPlan,
    gathers: &'a [StreamOffsets<'a>],
    scatter: Option<&'a StreamOffsets<'a>>,
    /// The inputs of the main job, and then those of the finish job that come from outside the tile.
    transfers: &'a [WindowTransfer<'a>],
    out: WindowTransfer<'a>,
    /// The buffer of partial results, if a reduction is staged.
    partial: Option<Value>,
}

impl PipelineStages<'_> {
    /// Emits all stages. `request_lag` and `drain_lag` are how many steps after its first stage a chunk's data is
    /// requested, and its result is waited for.
    fn write(&self, writer: &mut GridWriter, request_lag: u64, drain_lag: u64) {
        let (is_looped, is_plain_copy) = (writer.grid.steps() > 1, self.plan.main.is_none());
        let wait_for_result = |writer: &mut GridWriter| {
            write_stage(writer, drain_lag, |writer, step| {
                self.when_result_complete(writer, step, |writer, turn| self.out.wait(writer, turn))
            });
        };
        if request_lag > 0 {
            write_stage(writer, 0, |writer, step| self.request_indices(writer, step));
            write_stage(writer, request_lag, |writer, step| self.compute_offsets(writer, step));
        }
        // The wait comes as late as it can: just before the stage that reuses the result's buffer.
        if is_looped && is_plain_copy {
            wait_for_result(writer);
        }
        write_stage(writer, request_lag, |writer, step| self.request_data(writer, step));
        if is_looped && !is_plain_copy {
            wait_for_result(writer);
        }
        write_stage(writer, request_lag + 1, |writer, step| self.compute(writer, step));
        if !is_looped {
            wait_for_result(writer);
        }
    }

    /// Makes the operations that `write` emits run only in the steps that complete a window of the result. `write`
    /// receives the count of windows completed before, which selects the copy of the output buffer.
    fn when_result_complete(&self, writer: &mut GridWriter, step: Value, write: impl FnOnce(&mut GridWriter, Value)) {
        let reduction_steps = writer.grid.reduction_steps(writer.model.mapping);
        let turn = writer.builder.by_constant(Opcode::Div, step, reduction_steps as i64);
        writer.every(step, reduction_steps, reduction_steps - 1, |writer| write(writer, turn));
    }

    fn request_indices(&self, writer: &mut GridWriter, step: Value) {
        let (chunk, transfers) =
            (writer.chunk(step), self.gathers.iter().flat_map(|stream_offsets| &stream_offsets.inputs));
        transfers.for_each(|transfer| {
            transfer.when_due(writer, step, |writer| transfer.start(writer, &chunk, step, TransferDirection::IntoTile))
        });
    }

    /// The offsets of the gather that fills `transfer`, or `None` if it is a plain copy.
    fn offsets_for(&self, transfer: &WindowTransfer) -> Option<&StreamOffsets<'_>> {
        self.gathers.iter().find(|stream_offsets| stream_offsets.stream.rows == transfer.window.tensor)
    }

    /// Computes the gathers' offsets. This stage comes before the wait for a free buffer, so that it runs while the
    /// tile's channel is busy anyway.
    fn compute_offsets(&self, writer: &mut GridWriter, step: Value) {
        let chunk = writer.chunk(step);
        for (transfer, stream_offsets) in
            self.transfers.iter().filter_map(|transfer| Some((transfer, self.offsets_for(transfer)?)))
        {
            let inputs = stream_offsets.receive(writer, step);
            transfer.when_due(writer, step, |writer| stream_offsets.compute(writer, &inputs, &chunk, step));
        }
    }

    fn request_data(&self, writer: &mut GridWriter, step: Value) {
        let chunk = writer.chunk(step);
        for transfer in
            self.transfers.iter().chain(self.scatter.iter().flat_map(|stream_offsets| &stream_offsets.inputs))
        {
            transfer.when_due(writer, step, |writer| match self.offsets_for(transfer) {
                Some(stream_offsets) => {
                    stream_offsets.start(writer, transfer, &chunk, step, TransferDirection::IntoTile)
                }
                None => transfer.start(writer, &chunk, step, TransferDirection::IntoTile),
            });
        }
    }

    fn compute(&self, writer: &mut GridWriter, step: Value) {
        let (mapping, chunk) = (writer.model.mapping, writer.chunk(step));
        let buffers: Vec<Value> = self.transfers.iter().map(|transfer| transfer.receive(writer, step)).collect();
        let scatter_offsets = self.scatter.map(|stream_offsets| (stream_offsets, stream_offsets.receive(writer, step)));
        let (main_inputs, finish_inputs) = buffers.split_at(mapping.main.inputs.len());
        if let Some(main) = &self.plan.main {
            let (output, reduction_steps) = (
                self.partial.unwrap_or_else(|| writer.pick(self.out.buffers, step)),
                writer.grid.reduction_steps(mapping),
            );
            self.plan.clear.iter().for_each(|clear| {
                writer.every(step, reduction_steps, 0, |writer| writer.compute(clear, &chunk, &[output], 0))
            });
            writer.compute(main, &chunk, &[main_inputs, &[output]].concat(), 0);
        }
        self.when_result_complete(writer, step, |writer, turn| {
            if let Some((finish, partial)) = self.plan.finish.as_ref().zip(self.partial) {
                let mut finish_inputs = finish_inputs.iter().copied();
                let input = |window: &TensorWindow| {
                    if window.tensor == mapping.main.output.tensor { Some(partial) } else { finish_inputs.next() }
                };
                let buffers: Vec<Value> = mapping
                    .last_job()
                    .inputs
                    .iter()
                    .filter_map(input)
                    .chain([writer.pick(self.out.buffers, turn)])
                    .collect();
                writer.compute(finish, &chunk, &buffers, 0);
            }
            match scatter_offsets {
                Some((stream_offsets, inputs)) => {
                    stream_offsets.compute(writer, &inputs, &chunk, turn);
                    stream_offsets.start(writer, &self.out, &chunk, turn, TransferDirection::OutOfTile);
                }
                None => self.out.start(writer, &chunk, turn, TransferDirection::OutOfTile),
            }
        });
    }
}
