//! What a split should cost its busiest tile, in cycles and in bytes. Only the choice of a split rests on this.

use sparsec_compiler::planner::Estimates;
use sparsec_compiler::tensor::{Access, Expr, IndexVar, Indexed, Loop};
use sparsec_dialects::Reduction;
use sparsec_dialects::tile::Space;

use super::patterns::Patterns;
use super::split::Split;
use super::task::{Job, Span, Stream, Task, Window};
use crate::simulator::{Exchange, Fabric, MachineDescription, Streams, Traffic, bucket_bytes};

/// A sparse result that is appended to is held in pieces with room to grow, then joined, then kept.
const ASSEMBLY_COPIES: f64 = 4.0;

/// The slots for each term that is put in a sparse result, beyond computing it.
const ASSEMBLY_SLOTS: f64 = 20.0;

#[derive(Clone, Copy)]
pub struct Cost {
    pub cycles: f64,
    pub bytes: f64,
}

/// The operations inside one set of loops.
struct Level {
    axes: Vec<usize>,
    /// The slots for each point of those axes.
    slots: f64,
    /// The axis that is gone through a register tile at a time, and the width of one.
    lanes: Option<(usize, u64)>,
    is_sparse: bool,
}

pub struct Model<'a> {
    pub task: &'a Task,
    pub machine: &'a MachineDescription,
    pub patterns: &'a Patterns,
    levels: Vec<Level>,
}

impl<'a> Model<'a> {
    pub fn new(task: &'a Task, machine: &'a MachineDescription, patterns: &'a Patterns) -> Model<'a> {
        let (mut model, mut estimates) = (Model { task, machine, patterns, levels: Vec::new() }, Estimates::default());
        patterns.iter().for_each(|(tensor, pattern)| estimates.set_entries(tensor, pattern.entries()));
        if task.main.copied().is_none() {
            model.add_level(&task.main.body, &task.main.indices, &estimates);
        }
        model
    }

    /// How many of a job's elements a register tile spans.
    pub fn lanes(&self, job: &Job) -> u64 {
        let widest = job.inputs.iter().map(|input| input.tensor.ty.element.bytes()).max().unwrap_or(4);
        (self.machine.processor.accumulator_bytes / widest as u64).max(1)
    }

    fn add_level(&mut self, expr: &Expr, bound: &[IndexVar], estimates: &Estimates) {
        let (main, processor) = (&self.task.main, &self.machine.processor);
        let (is_outermost, mut waiting, mut reads, mut operations) =
            (bound.len() == main.indices.len(), vec![expr], Vec::<&Access>::new(), 0.0);
        let mut fixed = if is_outermost { 2.0 } else { 0.0 };
        while let Some(node) = waiting.pop() {
            match node {
                Expr::Read(access) => reads.push(access),
                Expr::Reduce(_, loops, term) => {
                    fixed += processor.loop_slots as f64 + 5.0;
                    self.add_level(term, &[bound, &Loop::indices(loops)].concat(), estimates);
                }
                _ => {
                    operations +=
                        f64::from(matches!(node, Expr::Apply(sparsec_compiler::tensor::Operator::Arith(_), _)));
                    waiting.extend(node.children());
                }
            }
        }
        let (is_dense, width) = (main.output.encoding.is_dense(), self.lanes(main));
        let runs_along = |index: &IndexVar, reads: &[&Access]| {
            reads.iter().all(|own| {
                !own.uses(index) || own.is_dense() && own.subscripts.last().is_some_and(|last| last.is(index))
            })
        };
        let lanes = main.indices.last().filter(|last| is_dense && runs_along(last, &main.body.accesses()));
        let is_a_dense_sum = !is_outermost && reads.iter().all(|own| own.is_dense());
        let loads = reads.iter().map(|own| if own.is_dense() { 1.0 } else { 2.0 }).sum::<f64>();
        let per_vector = (processor.accumulator_bytes as f64 / processor.vector_bytes as f64).max(1.0);
        let mut slots = match lanes {
            Some(_) => fixed + f64::max(loads, operations * per_vector),
            None if is_a_dense_sum => fixed + operations * per_vector / width as f64,
            None => fixed + f64::max(loads, operations),
        };
        let is_shared = |own: &&Access| main.body.has_pattern_of(own) && own.subscripts.len() == main.indices.len();
        slots += if is_dense || main.body.accesses().iter().any(is_shared) { 0.0 } else { ASSEMBLY_SLOTS };

        let density = if is_outermost && is_dense {
            1.0
        } else {
            estimates.density(&main.body, bound).min(estimates.density(expr, bound))
        };
        let axis = |index: &IndexVar| self.task.axes.iter().position(|axis| axis.index == *index);
        let uncut = estimates.points(bound.iter().filter(|index| axis(index).is_none()).map(|index| &index.size));
        let slots =
            slots * uncut * density / if lanes.is_some_and(|last| axis(last).is_none()) { width as f64 } else { 1.0 };
        let lanes = lanes.and_then(axis).map(|axis| (axis, width));
        self.levels.push(Level {
            axes: bound.iter().filter_map(axis).collect(),
            slots,
            lanes,
            is_sparse: density < 1.0,
        });
    }

    /// The share of an axis that a chunk has on average.
    fn share(&self, split: &Split, axis: usize) -> f64 {
        let (cut, size) = (&split.cuts[axis], self.task.axes[axis].size.max(1) as f64);
        match (self.task.axes[axis].leader, &cut.bounds) {
            (Some(_), _) => 1.0,
            (_, Some(_)) => 1.0 / cut.chunks() as f64,
            _ => cut.chunk as f64 / size,
        }
    }

    /// The entries in a chunk of a sparse window, if they were spread evenly.
    fn mean_entries(&self, split: &Split, window: &Window) -> f64 {
        let shares = window.spans.iter().filter_map(|span| span.axis()).map(|axis| self.share(split, axis));
        self.patterns[&window.tensor].entries() * shares.product::<f64>()
    }

    pub fn windows(&self) -> impl Iterator<Item = &'a Window> {
        self.task.main.inputs.iter().chain([&self.task.main.output])
    }

    /// Those in its fullest chunk: as counted, or else as chance would have it. Balancing evens out a single cut.
    fn most_entries(&self, split: &Split, window: &Window) -> f64 {
        let (mean, area) = (self.mean_entries(split, window), self.patterns[&window.tensor].area as f64);
        if let Some((loads, number)) =
            split.loads.as_ref().zip(self.windows().position(|own| std::ptr::eq(own, window)))
        {
            return loads[number];
        }
        let cuts = window
            .spans
            .iter()
            .filter_map(|span| span.axis())
            .map(|axis| split.cuts[axis].chunks() as f64)
            .filter(|&chunks| chunks > 1.0);
        let is_evened = cuts.clone().count() < 2 && !self.task.is_bucketed(window);
        mean + if is_evened { 0.0 } else { (2.0 * cuts.product::<f64>().ln() * mean * area).sqrt() }
    }

    /// How many buckets each part of the matrix has, and how many blocks each holds.
    pub fn buckets(&self, split: &Split, window: &Window) -> (u64, u64) {
        let contraction = self.task.contraction().expect("only it has buckets");
        let axes = || window.spans.iter().filter_map(|span| span.axis());
        let places = window.spans.iter().enumerate().filter_map(|(dimension, span)| {
            Some(self.task.axes[span.axis()?].size.div_ceil(window.encoding.block(dimension)) as f64)
        });
        let room = self.machine.exchange().map_or(1.0, |exchange| exchange.bucket_room);
        let blocks = contraction.density.unwrap_or(0.0) * places.product::<f64>() * room;
        (
            split.tiles() / axes().map(|axis| split.cuts[axis].parts).product::<u64>(),
            (blocks / split.tiles() as f64).ceil() as u64,
        )
    }

    fn bucket(&self, split: &Split, window: &Window) -> f64 {
        let (each, capacity) = self.buckets(split, window);
        let rows = split.extent(window.spans[0]).div_ceil(window.encoding.block(0)).div_ceil(each);
        bucket_bytes(capacity, self.patterns[&window.tensor].area, window.tensor.ty.element, rows) as f64
    }

    pub fn bytes(&self, split: &Split, window: &Window) -> f64 {
        let (levels, element) = (window.encoding.levels(), window.tensor.ty.element.bytes() as f64);
        if window.encoding.is_dense() {
            return split.points(&window.spans) * element;
        }
        if self.task.is_bucketed(window) {
            return self.buckets(split, window).0 as f64 * self.bucket(split, window);
        }
        let (entries, mut parents, mut bytes) = (self.most_entries(split, window), 1.0, 0.0);
        let size = |level: &sparsec_dialects::Level| {
            level.size(&window.spans.iter().map(|&span| split.extent(span) as usize).collect::<Vec<_>>()) as f64
        };
        let blocks =
            entries / levels.iter().rev().take_while(|level| level.is_full()).map(size).product::<f64>().max(1.0);
        let width = super::buffers::coordinate_width(split, window).scalar().bytes() as f64;
        for level in levels.iter().take(levels.iter().rposition(|level| !level.is_full()).map_or(0, |last| last + 1)) {
            let children = if level.is_full() { parents * size(level) } else { blocks.min(parents * size(level)) };
            bytes += if level.is_full() { 0.0 } else { 4.0 * (parents + 1.0) + width * children };
            parents = children;
        }
        bytes + entries * element
    }

    /// The cycles of the main job in one step.
    fn compute(&self, split: &Split) -> f64 {
        let (processor, main) = (&self.machine.processor, &self.task.main);
        let sparse = || main.inputs.iter().filter(|input| !input.encoding.is_dense());
        let load = |window: &Window| match self.task.contraction().and_then(|own| own.density) {
            // The program must not depend on the pattern at hand.
            Some(density) => {
                density * split.points(&window.spans) * self.most_entries(split, window).max(1.0)
                    / self.mean_entries(split, window).max(1.0)
            }
            None => self.most_entries(split, window),
        };
        if let Some((contraction, mode)) = self.task.contraction().and_then(|own| Some((own, own.unit?))) {
            let left =
                &main.inputs[main.accesses.iter().find(|own| own.0 == contraction.left).expect("it is a factor").1];
            let extent = |index: &IndexVar| {
                self.task
                    .axes
                    .iter()
                    .position(|axis| axis.index == *index)
                    .map_or(super::task::fixed(&index.size), |axis| split.cuts[axis].chunk)
            };
            let entries = if left.encoding.is_dense() { split.points(&left.spans) } else { load(left) };
            let repeats: f64 = main
                .indices
                .iter()
                .filter(|own| !contraction.left.uses(own) && **own != contraction.columns)
                .map(|own| extent(own) as f64)
                .product();
            let [start, column] = processor.matrix_cycles(mode);
            let block = 20 + start + column * extent(&contraction.columns).div_ceil(processor.workers);
            return entries / (contraction.sides[0] * contraction.sides[1]) as f64 * repeats * block as f64;
        }
        let skew = sparse().map(|input| load(input) / self.mean_entries(split, input).max(1.0)).fold(1.0, f64::max);
        let slots = |level: &Level| {
            let extent = |&axis: &usize| {
                let extent = if level.is_sparse {
                    self.share(split, axis) * self.task.axes[axis].size as f64
                } else {
                    split.cuts[axis].chunk as f64
                };
                level.lanes.filter(|own| own.0 == axis).map_or(extent, |(_, width)| (extent / width as f64).ceil())
            };
            level.slots * level.axes.iter().map(extent).product::<f64>() * if level.is_sparse { skew } else { 1.0 }
        };
        let rows = main.output.spans.first().map_or(1, |&span| split.extent(span)).max(1);
        let slowest = rows.div_ceil(processor.workers) as f64 / rows as f64;
        (self.levels.iter().map(slots).sum::<f64>() * slowest + processor.call_slots as f64) * processor.slot_cycles()
    }

    /// The cycles of a pass over this many `bytes`, shared among the workers.
    fn pass(&self, bytes: f64) -> f64 {
        let processor = &self.machine.processor;
        (bytes / processor.store_bytes as f64 / processor.workers as f64 + processor.call_slots as f64)
            * processor.slot_cycles()
    }

    pub fn cost(&self, split: &Split) -> Cost {
        match &self.machine.fabric {
            Fabric::Exchange(exchange) => self.in_phases(split, exchange),
            Fabric::Streams(streams) => self.in_a_pipeline(split, streams),
            Fabric::Unit(_) => unreachable!("nothing is split for a Flexagon"),
        }
    }

    fn output_bytes(&self, split: &Split) -> f64 {
        let (output, body) = (&self.task.main.output, &self.task.main.body);
        let copies = if body.accesses().iter().any(|own| body.has_pattern_of(own)) { 2.0 } else { ASSEMBLY_COPIES };
        self.bytes(split, output) * if output.encoding.is_dense() { 1.0 } else { copies }
    }

    fn in_phases(&self, split: &Split, exchange: &Exchange) -> Cost {
        let (task, steps, sync) = (self.task, split.steps() as f64, exchange.sync_cycles as f64);
        let (peers, repeats) = split.reducers(task);
        let mut cost = Cost { cycles: steps * (sync + self.compute(split)), bytes: self.output_bytes(split) };
        for input in &task.main.inputs {
            let bytes = self.bytes(split, input);
            let is_paired =
                split.order.last().is_some_and(|&last| !input.uses(last) && split.cuts[last].parts.is_multiple_of(2));
            let cycles = if is_paired { exchange.cycles(0.0, bytes) } else { exchange.cycles(bytes, 0.0) };
            cost.cycles += cycles * steps / split.period(task, input) as f64;
            cost.bytes += bytes;
            if task.is_bucketed(input) {
                let ((each, capacity), bucket) = (self.buckets(split, input), self.bucket(split, input));
                let (lookup, area) = (exchange.lookup_cycles as f64, self.patterns[&input.tensor].area as f64);
                let overflows = self.most_entries(split, input) / self.mean_entries(split, input).max(area)
                    > exchange.bucket_room
                    && capacity > 0;
                cost.cycles += steps
                    * each as f64
                    * (lookup + if overflows { sync + lookup + exchange.cycles(bucket, 0.0) } else { 0.0 });
                // The few tiles whose blocks have moved on compute them while all the others wait.
                cost.cycles += if overflows { steps * self.compute(split) / 2.0 } else { 0.0 };
                cost.bytes += 2.0 * bucket;
            }
        }
        let (partial, mut out) = (self.bytes(split, &task.main.output), self.bytes(split, &task.last().output));
        let mut finishing = sync;
        if let Some(staging) = &task.staging {
            let part = split
                .slice(task, self.lanes(&staging.finish))
                .map_or(1.0, |(axis, size)| size as f64 / split.cuts[axis].chunk.max(1) as f64);
            let (late, stack) =
                (task.late_inputs().map(|input| self.bytes(split, input)).sum::<f64>(), part * partial * peers as f64);
            out *= part;
            if peers > 1 || staging.finish.copied().is_none() {
                let per_peer = if staging.reduction == Reduction::Sum { 1.0 } else { 2.0 };
                finishing += sync
                    + exchange.cycles(late + stack - part * partial, 0.0)
                    + self.pass(per_peer * stack + 4.0 * out);
                cost.bytes += late + out + if peers > 1 { stack } else { 0.0 };
            }
            finishing += if repeats > 1 || task.contraction().is_some_and(|own| own.uses_fixed_units()) {
                self.pass(partial)
            } else {
                0.0
            };
            cost.cycles += if repeats > 1 && task.contraction().is_none_or(|own| own.unit.is_none()) {
                steps * self.pass(partial)
            } else {
                0.0
            };
        }
        finishing += task.rearranged().map_or(0.0, |piece| exchange.rearranging(out, piece as f64));
        cost.cycles += (finishing + exchange.cycles(out, 0.0)) * steps / repeats as f64;
        cost
    }

    /// That of moving a window once. For a stream's rows, the first `listed` dimensions count them.
    fn traffic(&self, split: &Split, window: &Window, listed: usize, streams: &Streams) -> Traffic {
        let is_cut = |span: &Span| span.axis().is_some_and(|axis| split.extent(*span) < self.task.axes[axis].size);
        let outer = window.spans.iter().rposition(is_cut).unwrap_or(0).max(listed);
        let runs = if window.encoding.is_dense() { split.points(&window.spans[..outer]).max(1.0) } else { 3.0 };
        streams.traffic(Space::Hbm, runs, self.bytes(split, window) / runs)
    }

    fn in_a_pipeline(&self, split: &Split, streams: &Streams) -> Cost {
        let (task, steps, repeats) = (self.task, split.steps() as f64, split.reducers(self.task).1 as f64);
        let (mut traffic, mut bytes, mut compute) = (Traffic::default(), 0.0, self.compute(split));
        // A single step is given room for two as well, so that one that fills the tile becomes two that overlap.
        let copies = |window: &Window| if split.period(task, window) < split.steps().max(2) { 2.0 } else { 1.0 };
        let rank = |stream: Option<&Stream>| stream.map_or(0, |own| own.offsets.indices.len());
        let (scatter, output) = (task.scatter.as_ref().map(|own| &own.0), &task.last().output);
        let lists = || task.gathers.iter().chain(scatter).map(|stream| &stream.offsets);
        for input in task.main.inputs.iter().chain(task.late_inputs()).chain(lists().flat_map(|list| &list.inputs)) {
            let count = if copies(input) > 1.0 { steps } else { 1.0 };
            traffic = traffic.then(self.traffic(split, input, rank(task.gather(input)), streams).times(count));
            bytes += copies(input) * self.bytes(split, input);
        }
        for list in lists() {
            let is_computed = f64::from(list.copied().is_none());
            compute += is_computed * 6.0 * split.points(&list.output.spans);
            bytes += (1.0 + is_computed) * self.bytes(split, &list.output);
        }
        let count = steps / repeats * if scatter.is_some() { 2.0 } else { 1.0 };
        traffic = traffic.then(self.traffic(split, output, rank(scatter), streams).times(count));
        if task.staging.is_some() {
            compute += 2.0 * self.pass(self.output_bytes(split));
            bytes += self.output_bytes(split) + copies(output) * self.bytes(split, output);
        } else if task.main.copied().is_none() {
            bytes += self.output_bytes(split) + (copies(output) - 1.0) * self.bytes(split, output);
        }
        let ns = traffic.channel_ns.max(split.tiles() as f64 * traffic.hbm_bytes / streams.hbm_gb_per_s);
        let (moving, computing) = (ns * self.machine.clock_ghz, steps * compute);
        Cost {
            cycles: moving.max(computing)
                + moving.min(computing) / steps
                + steps * streams.latency_ns * self.machine.clock_ghz,
            bytes,
        }
    }
}
