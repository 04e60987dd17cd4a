//! Estimates the cycles of each dataflow by formula, from the factors' patterns alone. The estimates let
//! `dataflow=auto` choose without simulating all three, and serve as a check on the simulator.
//!
//! Let L be the memory latency and h the height of the merger tree. Apart from a few cycles of overhead:
//!
//! - multiplying a batch takes L(1 + n), where n is the length of the longest row that is streamed;
//! - a merge takes m + h, where m is the length of the merged fiber;
//! - a batch of the inner product takes L for each column of the right factor.
//!
//! A batch takes longer if a distribution tree has more values than that to pass, and waits for DRAM are added.

use std::ops::Range;

use sparsec_dialects::{Dataflow, Scalar};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::system::interrupt;
use sparsec_runtime::{Result, Tensor};

use super::matrix::FiberMatrix;
use super::pattern::RowUnion;
use super::saved::CacheEntry;
use super::{inner, limits};
use crate::simulator::machine::{FlexagonUnit, MachineDescription, MemoryHierarchy};

/// How many column loads of an inner product are traced through the cache model. Later batches are extrapolated, to
/// keep the estimate quick.
const MAX_TRACED_COLUMNS: usize = 1 << 20;

/// The cycles to configure, fill and drain the networks, not counting the merger tree's height. There is a figure for a
/// batch of each dataflow, and one for a merge of stored partial sums. They are fitted to runs of STONNE, an
/// independent simulator.
const INNER_OVERHEAD: f64 = 5.0;
const OUTER_OVERHEAD: f64 = 7.0;
const GUSTAVSON_OVERHEAD: f64 = 6.0;
const MERGE_OVERHEAD: f64 = 4.0;

/// A dataflow's estimated cycles, or the reason why it cannot be simulated.
pub type Estimate = std::result::Result<f64, String>;

/// The formulas for one machine, with a simple model of the right factor's cache.
struct CycleEstimator<'a> {
    unit: &'a FlexagonUnit,
    value_bytes: u64,
    /// DRAM's latency in cycles, or 0 on a machine without DRAM.
    dram_latency: f64,
    /// How long one value occupies DRAM's channel, or 0 on a machine without DRAM.
    dram_cycles_per_value: f64,
    /// For each cache line, the value of `fetch_count` just after the line was last fetched, or 0 if it never was. The
    /// cache is assumed to hold the most recently fetched lines.
    last_fetch: Vec<u64>,
    fetch_count: u64,
}

/// Returns an estimate for each of [`Dataflow::ALL`], given both factors as `csr`. At least one is `Ok`: if no dataflow
/// can be simulated, the whole call fails.
pub fn estimate(factors: [&Tensor; 2], element: Scalar, machine: &MachineDescription) -> Result<Vec<Estimate>> {
    let (left, right) = (FiberMatrix::pattern(factors[0])?, FiberMatrix::pattern(factors[1])?);
    // Estimating takes a step for each scalar product, which would dominate a run whose result is cached. So estimates
    // are cached too.
    let entry = CacheEntry::new(machine, &format!("estimates {element}"), [&left, &right], [&[], &[]]);
    if let Some(estimates) = entry.as_ref().and_then(CacheEntry::read) {
        return Ok(estimates);
    }
    let unit = machine.unit().expect("it is a Flexagon");
    let refusals = limits::refusals(&left, &right, unit)?;
    let refusal =
        |dataflow| refusals.iter().find(|(refused, _)| *refused == dataflow).map(|(_, reason)| reason.clone());
    let merges = refusal(Dataflow::Outer).is_none() || refusal(Dataflow::Gustavson).is_none();
    let lengths = if merges { merged_lengths(&left, &right, unit.multipliers)? } else { Vec::new() };
    let estimate_one = |&dataflow: &Dataflow| {
        let mut model = CycleEstimator::new(unit, machine.clock_ghz, element, right.values.len())?;
        Ok(match (refusal(dataflow), dataflow) {
            (Some(reason), _) => Err(reason),
            (None, Dataflow::Inner) => Ok(model.inner(&left, &right.transposed()?)),
            (None, Dataflow::Outer) => Ok(model.outer(&left, &right, &lengths)?),
            (None, Dataflow::Gustavson) => Ok(model.gustavson(&left, &right, &lengths)?),
        })
    };
    let estimates: Vec<Estimate> = Dataflow::ALL.iter().map(estimate_one).collect::<Result<_>>()?;
    entry.iter().for_each(|entry| entry.write(&estimates));
    Ok(estimates)
}

/// The lengths of the fibers that merging produces, in one flat list. Each non-empty row of `left` adds a length for
/// each of its batches. A row of several batches then adds the length of the whole row of the product.
fn merged_lengths(left: &FiberMatrix<()>, right: &FiberMatrix<()>, multipliers: usize) -> Result<Vec<u32>> {
    let (mut union, mut lengths) = (RowUnion::new(right)?, Vec::new());
    for row in left.stored_fibers().map(|(_, positions)| &left.coordinates[positions]) {
        for right_rows in row.chunks(multipliers).chain((row.len() > multipliers).then_some(row)) {
            interrupt::check()?;
            fallible::push(&mut lengths, union.of(right_rows).len() as u32)?;
        }
    }
    Ok(lengths)
}

/// Yields the coordinates of each non-empty row of `left`, with that row's part of `lengths`, which [`merged_lengths`]
/// computed.
fn rows_with_lengths<'a>(
    left: &'a FiberMatrix<()>,
    mut lengths: &'a [u32],
    multipliers: usize,
) -> impl Iterator<Item = (&'a [u32], &'a [u32])> {
    left.stored_fibers().map(move |(_, positions)| {
        let batches = positions.len().div_ceil(multipliers);
        let row_lengths = lengths.split_off(..batches + usize::from(batches > 1)).expect("each row has its lengths");
        (&left.coordinates[positions], row_lengths)
    })
}

impl CycleEstimator<'_> {
    /// Starts with an empty cache, for a right factor that has this many `entries`.
    fn new(unit: &FlexagonUnit, clock_ghz: f64, element: Scalar, entries: usize) -> Result<CycleEstimator<'_>> {
        let (bytes, sizes) = (element.bytes() as u64, unit.hierarchy.as_ref());
        Ok(CycleEstimator {
            unit,
            value_bytes: bytes,
            dram_latency: sizes.map_or(0.0, |sizes| sizes.dram_latency(clock_ghz) as f64),
            dram_cycles_per_value: sizes.map_or(0.0, |sizes| bytes as f64 * clock_ghz / sizes.dram_gb_per_s),
            last_fetch: fallible::zeros(
                sizes.map_or(0, |sizes| (entries as u64 * bytes).div_ceil(sizes.line_bytes)) as usize
            )?,
            fetch_count: 0,
        })
    }

    /// The number of levels in the merger tree.
    fn height(&self) -> f64 {
        self.unit.multipliers.ilog2().into()
    }

    /// How many values the busiest distribution tree passes, if each multiplier in turn receives a fiber of one of
    /// these `lengths`.
    fn max_tree_load(&self, lengths: impl Iterator<Item = usize>) -> f64 {
        let (mut current_tree, mut load, mut max_load) = (0, 0, 0);
        for (tree, length) in lengths.enumerate().map(|(multiplier, length)| (self.unit.tree(multiplier), length)) {
            load = length + if tree == current_tree { load } else { 0 };
            current_tree = tree;
            max_load = max_load.max(load);
        }
        max_load as f64
    }

    /// The cache lines that hold the positions `fiber` of the right factor, as (byte offset in the fiber at which the
    /// line is first needed, line). Empty on a machine without a cache.
    fn lines(&self, fiber: Range<usize>) -> impl Iterator<Item = (u64, u64)> + use<> {
        let line_bytes = self.unit.hierarchy.as_ref().filter(|_| !fiber.is_empty()).map(|sizes| sizes.line_bytes);
        let [start, end] = [fiber.start, fiber.end].map(|position| position as u64 * self.value_bytes);
        let within = move |line_bytes: u64| {
            (start / line_bytes..end.div_ceil(line_bytes))
                .map(move |line| ((line * line_bytes).saturating_sub(start), line))
        };
        line_bytes.into_iter().flat_map(within)
    }

    /// Brings `line` into the cache, and returns whether that was a miss.
    fn fetch_if_missing(&mut self, line: u64) -> bool {
        let (last, capacity) =
            (&mut self.last_fetch[line as usize], self.unit.hierarchy.as_ref().map_or(0, MemoryHierarchy::lines));
        let misses = *last == 0 || self.fetch_count - *last >= capacity;
        if misses {
            self.fetch_count += 1;
            *last = self.fetch_count;
        }
        misses
    }

    /// The cycles to load stationary values and stream these rows of `right` past them.
    fn multiply(&mut self, rows: &[u32], right: &FiberMatrix<()>) -> Result<f64> {
        interrupt::check()?;
        let fibers = rows.iter().map(|&row| right.fiber(row as usize));
        let mut lines = Vec::new();
        fibers.clone().flat_map(|fiber| self.lines(fiber)).try_for_each(|line| fallible::push(&mut lines, line))?;
        lines.sort_unstable();
        lines.retain(|&(_, line)| self.fetch_if_missing(line));
        // The fibers are streamed together, so misses at the same offset cost only one wait.
        lines.dedup_by_key(|&mut (offset, _)| offset);
        let (longest, latency) =
            (fibers.clone().map(|fiber| fiber.len()).max().unwrap_or(0) as f64, self.unit.mem_latency as f64);
        let (load_cycles, tree_cycles) = (
            latency * longest + self.dram_latency * lines.len() as f64,
            self.max_tree_load(fibers.map(|fiber| fiber.len())),
        );
        // The trees keep working while the controller waits for DRAM, except during a miss on the very first values.
        Ok(latency
            + load_cycles
                .max(tree_cycles + if matches!(lines.first(), Some((0, _))) { self.dram_latency } else { 0.0 }))
    }

    /// Adjusts the `cycles` of a batch of `count` stationary values for the FIFO that reads them ahead. A batch cannot
    /// be quicker than the FIFO refills, and one that is larger than the FIFO waits for DRAM.
    fn with_fifo_limit(&self, cycles: f64, count: usize) -> f64 {
        let capacity =
            self.unit.hierarchy.as_ref().map_or(1.0, |sizes| (sizes.fifo_bytes / self.value_bytes).max(1) as f64);
        if count as f64 > capacity {
            cycles + self.dram_latency
        } else {
            cycles.max(self.dram_latency * count as f64 / capacity)
        }
    }

    /// The fraction of `count` partial sums that do not fit on the chip, and go to DRAM.
    fn spilled_fraction(&self, count: f64) -> f64 {
        self.unit.hierarchy.as_ref().map_or(0.0, |sizes| {
            (1.0 - (sizes.psum_kib << 10) as f64 / (count * self.value_bytes as f64).max(1.0)).max(0.0)
        })
    }

    fn gustavson(&mut self, left: &FiberMatrix<()>, right: &FiberMatrix<()>, lengths: &[u32]) -> Result<f64> {
        let mut cycles = 2.0 * self.dram_latency;
        for (row, lengths) in rows_with_lengths(left, lengths, self.unit.multipliers) {
            for (batch, &merged_length) in row.chunks(self.unit.multipliers).zip(lengths) {
                let batch_cycles =
                    self.multiply(batch, right)? + f64::from(merged_length) + self.height() + GUSTAVSON_OVERHEAD;
                cycles += self.with_fifo_limit(batch_cycles, batch.len());
            }
            if let [parts @ .., _, whole] = lengths {
                cycles += f64::from(*whole).max(self.max_tree_load(parts.iter().map(|&part| part as usize)))
                    + self.height()
                    + MERGE_OVERHEAD;
            }
        }
        Ok(cycles)
    }

    fn outer(&mut self, left: &FiberMatrix<()>, right: &FiberMatrix<()>, lengths: &[u32]) -> Result<f64> {
        let (mut right_rows, length) =
            (fallible::collect(left.coordinates.iter().copied())?, |&row: &u32| right.fiber(row as usize).len());
        right_rows.sort_unstable();
        let (products, mut cycles) = (right_rows.iter().map(length).sum::<usize>() as f64, 2.0 * self.dram_latency);
        for batch in right_rows.chunks(self.unit.multipliers) {
            let batch_cycles = self
                .multiply(batch, right)?
                .max(batch.iter().map(length).sum::<usize>() as f64 / self.unit.rn_bw as f64)
                + OUTER_OVERHEAD;
            cycles += self.with_fifo_limit(batch_cycles, batch.len());
        }
        // The products of the left factor's first columns fill the chip, and those of later columns spill to DRAM.
        let (spilled, mut kept) = (self.spilled_fraction(products), 0.0);
        let overflows = |row: &u32| {
            kept += length(row) as f64;
            kept > products * (1.0 - spilled)
        };
        let first_spilled = right_rows.iter().copied().find(overflows);
        for (row, lengths) in rows_with_lengths(left, lengths, self.unit.multipliers) {
            let batches = row.chunks(self.unit.multipliers);
            for (batch, &merged_length) in
                batches.map(Some).chain([None]).zip(lengths).filter(|&(_, &merged_length)| merged_length > 0)
            {
                let (batch, is_spilled) =
                    (batch.unwrap_or_default(), |row: &&u32| first_spilled.is_some_and(|first| **row >= first));
                let spilled_products = batch.iter().filter(is_spilled).map(length).sum::<usize>() as f64;
                cycles += f64::from(merged_length)
                    .max(self.max_tree_load(batch.iter().map(length).filter(|&count| count > 0)))
                    + self.height()
                    + MERGE_OVERHEAD;
                cycles += if spilled_products > 0.0 {
                    self.dram_latency + spilled_products * self.dram_cycles_per_value
                } else {
                    0.0
                };
            }
        }
        Ok(cycles)
    }

    /// The cycles that the inner product's controller takes to load these `positions` of a column. `resumes` is
    /// [`inner::InnerBatch::resumes`].
    fn column_load_cycles(&mut self, positions: Range<usize>, resumes: bool) -> f64 {
        let misses = self.lines(positions.clone()).filter(|&(_, line)| self.fetch_if_missing(line)).count() > 0;
        let latency = if positions.is_empty() && !resumes { 1.0 } else { self.unit.mem_latency as f64 };
        latency + if misses { self.dram_latency } else { 0.0 }
    }

    /// The cycles of the inner product. The fibers of `right` are its columns.
    fn inner(&mut self, left: &FiberMatrix<()>, right: &FiberMatrix<()>) -> f64 {
        let (columns, latency) = (right.len() as f64, self.unit.mem_latency as f64);
        let (traced_batches, mut traced_load_cycles) = ((MAX_TRACED_COLUMNS / right.len().max(1)).max(2), Vec::new());
        let mut cycles = 2.0 * self.dram_latency;
        for (batch_index, batch) in inner::batches(left, self.unit.multipliers).enumerate() {
            let (clusters, loads) = batch.layout(&left.coordinates, self.unit);
            let mut buses: Vec<usize> = clusters.iter().map(|cluster| cluster.bus % self.unit.rn_bw).collect();
            buses.sort_unstable();
            let busiest =
                buses.chunk_by(PartialEq::eq).map(|same_bus| same_bus.len() as u64).chain(loads).max().unwrap_or(0)
                    as f64;
            if batch_index < traced_batches {
                traced_load_cycles.push(
                    (0..right.len())
                        .map(|column| self.column_load_cycles(batch.needed_positions(right, column), batch.resumes))
                        .sum::<f64>(),
                );
            }
            // Batches that are not traced repeat the second half of the traced ones, for which the cache was warm.
            let load_cycles = traced_load_cycles.get(batch_index).copied().unwrap_or_else(|| {
                traced_load_cycles[traced_batches / 2 + batch_index % (traced_batches - traced_batches / 2)]
            });
            let batch_cycles = latency
                + load_cycles.max(columns * busiest.max(clusters.len() as f64 * self.dram_cycles_per_value))
                + self.height()
                + INNER_OVERHEAD;
            cycles += self.with_fifo_limit(batch_cycles, batch.positions().len());
        }
        cycles
    }
}
