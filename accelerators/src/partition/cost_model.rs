//! Estimates what a tile grid costs its busiest tile, in cycles and in bytes of buffers. The estimates only guide the
//! search: the cycles that a run reports come from the simulator.
//!
//! Computation is counted in *slots*. A slot is one turn of one of a tile's workers to issue instructions.

use sparsec_compiler::tensor::estimates::Estimates;
use sparsec_compiler::tensor::{Access, Expr, IndexVar, Indexed, Loop, Operator};
use sparsec_dialects::Reduction;
use sparsec_dialects::tile::Space;

use super::buffers::coordinate_width;
use super::mapping::{IndirectStream, TensorWindow, TileJob, TileMapping, WindowSpan};
use super::patterns::Patterns;
use super::shapes::fixed_size;
use super::tile_grid::{FinishShare, TileGrid};
use crate::simulator::{ChannelTraffic, Exchange, Fabric, MachineDescription, Streams, bucket_bytes};

/// The memory needed to assemble a sparse result, as a multiple of its size. The result is appended to in pieces that
/// have room to grow, then joined, and then stored in the output buffer.
const ASSEMBLY_COPIES: f64 = 4.0;

/// The slots to insert one term in a sparse result, on top of those to compute the term.
const ASSEMBLY_SLOTS: f64 = 20.0;

#[derive(Clone, Copy)]
pub struct GridCost {
    pub cycles: f64,
    pub bytes: f64,
}

/// The buckets that each part of a sparse matrix has.
pub struct BucketSizes {
    pub per_part: u64,
    /// How many blocks one bucket holds.
    pub capacity: u64,
}

/// The cost of the operations at one depth of the main job's loops: outside all reductions, or directly inside one.
struct LoopCost {
    /// The axes among the enclosing loops.
    axes: Vec<usize>,
    /// The slots for each combination of coordinates of `axes`.
    slots: f64,
    /// If the loop is vectorised along an axis: that axis, and how many of its coordinates one iteration handles.
    lanes: Option<(usize, u64)>,
    /// Whether the operations run only at the stored entries of a sparse operand.
    is_sparse: bool,
}

/// Costs the tile grids of one mapping on one machine.
pub struct GridCostModel<'a> {
    pub mapping: &'a TileMapping,
    pub machine: &'a MachineDescription,
    pub patterns: &'a Patterns,
    loops: Vec<LoopCost>,
}

impl<'a> GridCostModel<'a> {
    pub fn new(mapping: &'a TileMapping, machine: &'a MachineDescription, patterns: &'a Patterns) -> GridCostModel<'a> {
        let (mut model, mut estimates) =
            (GridCostModel { mapping, machine, patterns, loops: Vec::new() }, Estimates::default());
        patterns.iter().for_each(|(tensor, pattern)| estimates.set_entries(tensor, pattern.entries()));
        if mapping.main.copied_input().is_none() {
            model.add_loop_costs(&mapping.main.body, &mapping.main.indices, &estimates);
        }
        model
    }

    /// How many elements of a row of `job`'s output are accumulated in registers at once.
    pub fn lanes(&self, job: &TileJob) -> u64 {
        let widest = job.inputs.iter().map(|input| input.tensor.ty.element.bytes()).max().unwrap_or(4);
        (self.machine.processor.accumulator_bytes / widest as u64).max(1)
    }

    /// Records the cost of `expr` inside loops over the indices `bound`, and of each reduction in `expr`.
    fn add_loop_costs(&mut self, expr: &Expr, bound: &[IndexVar], estimates: &Estimates) {
        let (main, processor) = (&self.mapping.main, &self.machine.processor);
        let (is_outermost, mut pending, mut reads, mut operations) =
            (bound.len() == main.indices.len(), vec![expr], Vec::<&Access>::new(), 0.0);
        let mut overhead = if is_outermost { 2.0 } else { 0.0 };
        while let Some(node) = pending.pop() {
            match node {
                Expr::Read(access) => reads.push(access),
                Expr::Reduce(_, loops, term) => {
                    overhead += processor.loop_slots as f64 + 5.0;
                    self.add_loop_costs(term, &[bound, &Loop::indices(loops)].concat(), estimates);
                }
                _ => {
                    operations += f64::from(matches!(node, Expr::Apply(Operator::Arith(_), _)));
                    pending.extend(node.children());
                }
            }
        }
        let (is_dense, width) = (main.output.encoding.is_dense(), self.lanes(main));
        let is_contiguous_along = |index: &IndexVar, reads: &[&Access]| {
            reads.iter().all(|access| {
                !access.uses(index) || access.is_dense() && access.subscripts.last().is_some_and(|last| last.is(index))
            })
        };
        let lanes = main.indices.last().filter(|last| is_dense && is_contiguous_along(last, &main.body.accesses()));
        let is_a_dense_sum = !is_outermost && reads.iter().all(|access| access.is_dense());
        // A sparse read loads a coordinate as well as a value.
        let load_slots = reads.iter().map(|access| if access.is_dense() { 1.0 } else { 2.0 }).sum::<f64>();
        let slots_per_operation = (processor.accumulator_bytes as f64 / processor.vector_bytes as f64).max(1.0);
        let mut slots = match lanes {
            Some(_) => overhead + f64::max(load_slots, operations * slots_per_operation),
            None if is_a_dense_sum => overhead + operations * slots_per_operation / width as f64,
            None => overhead + f64::max(load_slots, operations),
        };
        let is_pattern_source =
            |access: &&Access| main.body.has_pattern_of(access) && access.subscripts.len() == main.indices.len();
        slots += if is_dense || main.body.accesses().iter().any(is_pattern_source) { 0.0 } else { ASSEMBLY_SLOTS };

        let density = if is_outermost && is_dense {
            1.0
        } else {
            estimates.density(&main.body, bound).min(estimates.density(expr, bound))
        };
        let axis = |index: &IndexVar| self.mapping.axes.iter().position(|axis| axis.index == *index);
        let uncut_points =
            estimates.points(bound.iter().filter(|index| axis(index).is_none()).map(|index| &index.size));
        let slots = slots * uncut_points * density
            / if lanes.is_some_and(|last| axis(last).is_none()) { width as f64 } else { 1.0 };
        let lanes = lanes.and_then(axis).map(|axis| (axis, width));
        self.loops.push(LoopCost {
            axes: bound.iter().filter_map(axis).collect(),
            slots,
            lanes,
            is_sparse: density < 1.0,
        });
    }

    /// The fraction of an axis that an average chunk covers. It is 1 for an axis of numbered entries, because the axis
    /// of their rows already accounts for the cut.
    fn chunk_fraction(&self, grid: &TileGrid, axis: usize) -> f64 {
        let (cut, size) = (&grid.cuts[axis], self.mapping.axes[axis].size.max(1) as f64);
        match (self.mapping.axes[axis].row_axis, &cut.bounds) {
            (Some(_), _) => 1.0,
            (_, Some(_)) => 1.0 / cut.chunks() as f64,
            _ => cut.chunk_size as f64 / size,
        }
    }

    /// The entries in a sparse `window`, if the tensor's entries were spread evenly.
    fn mean_entries(&self, grid: &TileGrid, window: &TensorWindow) -> f64 {
        let fractions = window.spans.iter().filter_map(|span| span.axis()).map(|axis| self.chunk_fraction(grid, axis));
        self.patterns[&window.tensor].entries() * fractions.product::<f64>()
    }

    /// The windows of the main job: its inputs, and then its output.
    pub fn windows(&self) -> impl Iterator<Item = &'a TensorWindow> {
        self.mapping.main.inputs.iter().chain([&self.mapping.main.output])
    }

    /// The entries in the fullest `window` of any tile and step. Until the search has counted them, this is the
    /// expected maximum for randomly placed entries, or just the mean if only one axis is cut, since balancing evens
    /// that out.
    fn max_entries(&self, grid: &TileGrid, window: &TensorWindow) -> f64 {
        let (mean, block_entries) =
            (self.mean_entries(grid, window), self.patterns[&window.tensor].block_entries as f64);
        if let Some((counts, position)) =
            grid.max_entries.as_ref().zip(self.windows().position(|other| std::ptr::eq(other, window)))
        {
            return counts[position];
        }
        let chunk_counts = window
            .spans
            .iter()
            .filter_map(|span| span.axis())
            .map(|axis| grid.cuts[axis].chunks() as f64)
            .filter(|&chunks| chunks > 1.0);
        let is_balanced = chunk_counts.clone().count() < 2 && !self.mapping.is_bucketed(window);
        // The largest of n counts with standard deviation s exceeds their mean by about s * sqrt(2 ln n).
        mean + if is_balanced { 0.0 } else { (2.0 * chunk_counts.product::<f64>().ln() * mean * block_entries).sqrt() }
    }

    /// Sizes the buckets of the matrix of `window`. A part of the matrix has one bucket for each tile that works on it.
    pub fn buckets(&self, grid: &TileGrid, window: &TensorWindow) -> BucketSizes {
        let contraction = self.mapping.contraction().expect("only a contraction has buckets");
        let axes = || window.spans.iter().filter_map(|span| span.axis());
        let blocks_per_dimension = window.spans.iter().enumerate().filter_map(|(dimension, span)| {
            Some(self.mapping.axes[span.axis()?].size.div_ceil(window.encoding.block(dimension)) as f64)
        });
        let room = self.machine.exchange().map_or(1.0, |exchange| exchange.bucket_room);
        let blocks = contraction.density.unwrap_or(0.0) * blocks_per_dimension.product::<f64>() * room;
        BucketSizes {
            per_part: grid.tiles() / axes().map(|axis| grid.cuts[axis].parts).product::<u64>(),
            capacity: (blocks / grid.tiles() as f64).ceil() as u64,
        }
    }

    fn bytes_per_bucket(&self, grid: &TileGrid, window: &TensorWindow) -> f64 {
        let BucketSizes { per_part, capacity } = self.buckets(grid, window);
        let rows = grid.extent(window.spans[0]).div_ceil(window.encoding.block(0)).div_ceil(per_part);
        bucket_bytes(capacity, self.patterns[&window.tensor].block_entries, window.tensor.ty.element, rows) as f64
    }

    /// The bytes of a buffer for the fullest `window`, with its index arrays.
    pub fn bytes(&self, grid: &TileGrid, window: &TensorWindow) -> f64 {
        let (levels, element) = (window.encoding.levels(), window.tensor.ty.element.bytes() as f64);
        if window.encoding.is_dense() {
            return grid.points(&window.spans) * element;
        }
        if self.mapping.is_bucketed(window) {
            return self.buckets(grid, window).per_part as f64 * self.bytes_per_bucket(grid, window);
        }
        let (entries, mut parents, mut bytes) = (self.max_entries(grid, window), 1.0, 0.0);
        let size = |level: &sparsec_dialects::Level| {
            level.size(&window.spans.iter().map(|&span| grid.extent(span) as usize).collect::<Vec<_>>()) as f64
        };
        let blocks =
            entries / levels.iter().rev().take_while(|level| level.is_full()).map(size).product::<f64>().max(1.0);
        let width = coordinate_width(grid, window).scalar().bytes() as f64;
        // Each compressed level has a 4-byte position for each parent, and a coordinate for each child.
        for level in levels.iter().take(levels.iter().rposition(|level| !level.is_full()).map_or(0, |last| last + 1)) {
            let children = if level.is_full() { parents * size(level) } else { blocks.min(parents * size(level)) };
            bytes += if level.is_full() { 0.0 } else { 4.0 * (parents + 1.0) + width * children };
            parents = children;
        }
        bytes + entries * element
    }

    /// The cycles of the main job in one step.
    fn compute_cycles(&self, grid: &TileGrid) -> f64 {
        let (processor, main) = (&self.machine.processor, &self.mapping.main);
        let sparse = || main.inputs.iter().filter(|input| !input.encoding.is_dense());
        let busiest_entries =
            |window: &TensorWindow| match self.mapping.contraction().and_then(|contraction| contraction.density) {
                // A program with buckets serves any pattern, so start from the density that the buckets are sized for.
                Some(density) => {
                    density * grid.points(&window.spans) * self.max_entries(grid, window).max(1.0)
                        / self.mean_entries(grid, window).max(1.0)
                }
                None => self.max_entries(grid, window),
            };
        if let Some((contraction, mode)) = self.mapping.contraction().and_then(|product| Some((product, product.unit?)))
        {
            let left = &main.inputs
                [main.accesses.iter().find(|(access, _)| *access == contraction.left).expect("it is a factor").1];
            let extent = |index: &IndexVar| {
                self.mapping
                    .axes
                    .iter()
                    .position(|axis| axis.index == *index)
                    .map_or(fixed_size(&index.size), |axis| grid.cuts[axis].chunk_size)
            };
            let entries = if left.encoding.is_dense() { grid.points(&left.spans) } else { busiest_entries(left) };
            let batches: f64 = main
                .indices
                .iter()
                .filter(|index| !contraction.left.uses(index) && **index != contraction.columns)
                .map(|index| extent(index) as f64)
                .product();
            let [start_cycles, column_cycles] = processor.matrix_cycles(mode);
            let block_cycles =
                20 + start_cycles + column_cycles * extent(&contraction.columns).div_ceil(processor.workers);
            return entries / (contraction.sides[0] * contraction.sides[1]) as f64 * batches * block_cycles as f64;
        }
        // How many times more entries the busiest tile has than the average tile.
        let skew =
            sparse().map(|input| busiest_entries(input) / self.mean_entries(grid, input).max(1.0)).fold(1.0, f64::max);
        let slots = |loop_cost: &LoopCost| {
            let extent = |&axis: &usize| {
                let extent = if loop_cost.is_sparse {
                    self.chunk_fraction(grid, axis) * self.mapping.axes[axis].size as f64
                } else {
                    grid.cuts[axis].chunk_size as f64
                };
                loop_cost
                    .lanes
                    .filter(|&(vector_axis, _)| vector_axis == axis)
                    .map_or(extent, |(_, width)| (extent / width as f64).ceil())
            };
            loop_cost.slots
                * loop_cost.axes.iter().map(extent).product::<f64>()
                * if loop_cost.is_sparse { skew } else { 1.0 }
        };
        let rows = main.output.spans.first().map_or(1, |&span| grid.extent(span)).max(1);
        let busiest_worker_fraction = rows.div_ceil(processor.workers) as f64 / rows as f64;
        (self.loops.iter().map(slots).sum::<f64>() * busiest_worker_fraction + processor.call_slots as f64)
            * processor.slot_cycles()
    }

    /// The cycles for the workers together to write this many `bytes` once.
    fn sweep_cycles(&self, bytes: f64) -> f64 {
        let processor = &self.machine.processor;
        (bytes / processor.store_bytes as f64 / processor.workers as f64 + processor.call_slots as f64)
            * processor.slot_cycles()
    }

    pub fn cost(&self, grid: &TileGrid) -> GridCost {
        match &self.machine.fabric {
            Fabric::Exchange(exchange) => self.cost_in_phases(grid, exchange),
            Fabric::Streams(streams) => self.cost_in_pipeline(grid, streams),
            Fabric::Unit(_) => unreachable!("a Flexagon has no tile grid"),
        }
    }

    /// The bytes for the main job's output, including the copies that exist while a sparse output is built.
    fn output_bytes(&self, grid: &TileGrid) -> f64 {
        let (output, body) = (&self.mapping.main.output, &self.mapping.main.body);
        let copies =
            if body.accesses().iter().any(|access| body.has_pattern_of(access)) { 2.0 } else { ASSEMBLY_COPIES };
        self.bytes(grid, output) * if output.encoding.is_dense() { 1.0 } else { copies }
    }

    /// The cost on an IPU, where exchanging and computing alternate, so that their times add up.
    fn cost_in_phases(&self, grid: &TileGrid, exchange: &Exchange) -> GridCost {
        let (mapping, steps, sync) = (self.mapping, grid.steps() as f64, exchange.sync_cycles as f64);
        let (peers, reduction_steps) = (grid.peers(mapping), grid.reduction_steps(mapping));
        let mut cost = GridCost { cycles: steps * (sync + self.compute_cycles(grid)), bytes: self.output_bytes(grid) };
        for input in &mapping.main.inputs {
            let bytes = self.bytes(grid, input);
            let is_paired =
                grid.order.last().is_some_and(|&last| !input.uses(last) && grid.cuts[last].parts.is_multiple_of(2));
            let cycles = if is_paired { exchange.cycles(0.0, bytes) } else { exchange.cycles(bytes, 0.0) };
            cost.cycles += cycles * steps / grid.reuse_period(mapping, input) as f64;
            cost.bytes += bytes;
            if mapping.is_bucketed(input) {
                let (BucketSizes { per_part, capacity }, bucket) =
                    (self.buckets(grid, input), self.bytes_per_bucket(grid, input));
                let (lookup, block_entries) =
                    (exchange.lookup_cycles as f64, self.patterns[&input.tensor].block_entries as f64);
                let overflows = self.max_entries(grid, input) / self.mean_entries(grid, input).max(block_entries)
                    > exchange.bucket_room
                    && capacity > 0;
                cost.cycles += steps
                    * per_part as f64
                    * (lookup + if overflows { sync + lookup + exchange.cycles(bucket, 0.0) } else { 0.0 });
                // The few tiles whose blocks overflowed compute them afterwards, while all the others wait.
                cost.cycles += if overflows { steps * self.compute_cycles(grid) / 2.0 } else { 0.0 };
                cost.bytes += 2.0 * bucket;
            }
        }
        let (partial_bytes, mut result_bytes) =
            (self.bytes(grid, &mapping.main.output), self.bytes(grid, &mapping.last_job().output));
        let mut finish_cycles = sync;
        if let Some(staging) = &mapping.staging {
            let share_fraction = grid
                .finish_share(mapping, self.lanes(&staging.finish))
                .map_or(1.0, |FinishShare { axis, size }| size as f64 / grid.cuts[axis].chunk_size.max(1) as f64);
            let (finish_input_bytes, peer_bytes) = (
                mapping.finish_inputs().map(|input| self.bytes(grid, input)).sum::<f64>(),
                share_fraction * partial_bytes * peers as f64,
            );
            result_bytes *= share_fraction;
            if peers > 1 || staging.finish.copied_input().is_none() {
                let per_peer = if staging.reduction == Reduction::Sum { 1.0 } else { 2.0 };
                finish_cycles += sync
                    + exchange.cycles(finish_input_bytes + peer_bytes - share_fraction * partial_bytes, 0.0)
                    + self.sweep_cycles(per_peer * peer_bytes + 4.0 * result_bytes);
                cost.bytes += finish_input_bytes + result_bytes + if peers > 1 { peer_bytes } else { 0.0 };
            }
            finish_cycles += if reduction_steps > 1
                || mapping.contraction().is_some_and(|contraction| contraction.uses_fixed_units())
            {
                self.sweep_cycles(partial_bytes)
            } else {
                0.0
            };
            cost.cycles +=
                if reduction_steps > 1 && mapping.contraction().is_none_or(|contraction| contraction.unit.is_none()) {
                    steps * self.sweep_cycles(partial_bytes)
                } else {
                    0.0
                };
        }
        finish_cycles +=
            mapping.rearrange_piece_length().map_or(0.0, |piece| exchange.rearranging(result_bytes, piece as f64));
        cost.cycles += (finish_cycles + exchange.cycles(result_bytes, 0.0)) * steps / reduction_steps as f64;
        cost
    }

    /// The cost of moving `window` once, between a tile and HBM. If a stream moves it, the first `offset_rank`
    /// dimensions select rows, and each row is a separate range of memory. Otherwise `offset_rank` is 0.
    fn traffic(&self, grid: &TileGrid, window: &TensorWindow, offset_rank: usize, streams: &Streams) -> ChannelTraffic {
        let is_cut =
            |span: &WindowSpan| span.axis().is_some_and(|axis| grid.extent(*span) < self.mapping.axes[axis].size);
        let outer = window.spans.iter().rposition(is_cut).unwrap_or(0).max(offset_rank);
        // A sparse window counts as three ranges of memory: its positions, coordinates and values.
        let runs = if window.encoding.is_dense() { grid.points(&window.spans[..outer]).max(1.0) } else { 3.0 };
        streams.traffic(Space::Hbm, runs, self.bytes(grid, window) / runs)
    }

    /// The cost on a SparseCore, where transfers overlap with computing, so that the slower of the two dominates.
    fn cost_in_pipeline(&self, grid: &TileGrid, streams: &Streams) -> GridCost {
        let (mapping, steps, reduction_steps) =
            (self.mapping, grid.steps() as f64, grid.reduction_steps(self.mapping) as f64);
        let (mut traffic, mut bytes, mut compute) = (ChannelTraffic::default(), 0.0, self.compute_cycles(grid));
        // A grid of one step is also charged for double buffers. If its window would fill the tile, the search then
        // cuts it into steps, whose transfers and computing overlap.
        let copies =
            |window: &TensorWindow| if grid.reuse_period(mapping, window) < grid.steps().max(2) { 2.0 } else { 1.0 };
        let offset_rank = |stream: Option<&IndirectStream>| stream.map_or(0, |stream| stream.offsets.indices.len());
        let (scatter, output) = (mapping.scatter.as_ref().map(|scatter| &scatter.stream), &mapping.last_job().output);
        let offset_jobs = || mapping.gathers.iter().chain(scatter).map(|stream| &stream.offsets);
        for input in
            mapping.main.inputs.iter().chain(mapping.finish_inputs()).chain(offset_jobs().flat_map(|job| &job.inputs))
        {
            let count = if copies(input) > 1.0 { steps } else { 1.0 };
            traffic =
                traffic.then(self.traffic(grid, input, offset_rank(mapping.gather_for(input)), streams).times(count));
            bytes += copies(input) * self.bytes(grid, input);
        }
        for job in offset_jobs() {
            let is_computed = f64::from(job.copied_input().is_none());
            compute += is_computed * 6.0 * grid.points(&job.output.spans);
            bytes += (1.0 + is_computed) * self.bytes(grid, &job.output);
        }
        // A scatter that adds both reads and writes each row.
        let count = steps / reduction_steps * if scatter.is_some() { 2.0 } else { 1.0 };
        traffic = traffic.then(self.traffic(grid, output, offset_rank(scatter), streams).times(count));
        if mapping.staging.is_some() {
            compute += 2.0 * self.sweep_cycles(self.output_bytes(grid));
            bytes += self.output_bytes(grid) + copies(output) * self.bytes(grid, output);
        } else if mapping.main.copied_input().is_none() {
            bytes += self.output_bytes(grid) + (copies(output) - 1.0) * self.bytes(grid, output);
        }
        let ns = traffic.channel_ns.max(grid.tiles() as f64 * traffic.hbm_bytes / streams.hbm_gb_per_s);
        let (moving, computing) = (ns * self.machine.clock_ghz, steps * compute);
        GridCost {
            cycles: moving.max(computing)
                + moving.min(computing) / steps
                + steps * streams.latency_ns * self.machine.clock_ghz,
            bytes,
        }
    }
}
