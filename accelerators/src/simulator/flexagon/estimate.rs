//! The cycles of each dataflow by formula, from the patterns alone. They choose a dataflow, and check the simulator.
//!
//! With L the latency, h the height of the tree, `len` the longest fiber of a batch and `out` a merged fiber's length:
//! a batch of products takes L(1 + len) and a few cycles more, a merge out + h and a few more, and an inner batch L for each column.
//! To those are added the limits of the distribution trees and the waits for DRAM.

use std::ops::Range;

use sparsec_dialects::{Dataflow, Scalar};
use sparsec_runtime::Tensor;
use sparsec_runtime::memory::fallible;
use sparsec_runtime::system::interrupt;

use super::matrix::Matrix;
use super::pattern::Union;
use super::saved::Entry;
use super::{Hierarchy, Unit, inner, limits};
use crate::simulator::{MachineDescription, Trouble};

/// How many columns of an inner product are followed through the cache.
const MAX_FOLLOWED: usize = 1 << 20;

/// The cycles to configure, fill and drain the networks, apart from the tree's height: for a batch of each dataflow, and for a
/// merge of fibers that were kept. They are fitted to STONNE's runs.
const INNER_OVERHEAD: f64 = 5.0;
const OUTER_OVERHEAD: f64 = 7.0;
const GUSTAVSON_OVERHEAD: f64 = 6.0;
const MERGE_OVERHEAD: f64 = 4.0;

/// A dataflow's cycles, or why it cannot be simulated.
pub type Estimate = Result<f64, String>;

struct Model<'a> {
    unit: &'a Unit,
    bytes: u64,
    /// DRAM's latency, and its cycles for one value.
    latency: f64,
    per_value: f64,
    /// For each line, how many had been fetched once it last was. The cache is taken to hold the latest.
    fetched: Vec<u64>,
    fetches: u64,
}

/// That of each of [`Dataflow::ALL`], for factors that are held by rows. At least one has cycles.
pub fn estimate(
    factors: [&Tensor; 2],
    element: Scalar,
    machine: &MachineDescription,
) -> sparsec_runtime::Result<Vec<Estimate>> {
    let (left, right) = (Matrix::pattern(factors[0])?, Matrix::pattern(factors[1])?);
    // Estimating takes a step for each product, which is too long for a run that is then found in the cache.
    let entry = Entry::new(machine, &format!("estimates {element}"), [&left, &right], [&[], &[]]);
    if let Some(estimates) = entry.as_ref().and_then(Entry::read) {
        return Ok(estimates);
    }
    let unit = machine.unit().expect("it is a Flexagon");
    let refusals = limits::refusals(&left, &right, unit)?;
    let refusal = |dataflow| refusals.iter().find(|own| own.0 == dataflow).map(|own| own.1.clone());
    let merges = refusal(Dataflow::Outer).is_none() || refusal(Dataflow::Gustavson).is_none();
    let outs = if merges { merged_lengths(&left, &right, unit.multipliers)? } else { Vec::new() };
    let of = |&dataflow: &Dataflow| {
        let mut model = Model::new(unit, machine.clock_ghz, element, right.values.len())?;
        Ok(match (refusal(dataflow), dataflow) {
            (Some(reason), _) => Err(reason),
            (None, Dataflow::Inner) => Ok(model.inner(&left, &right.transposed()?)),
            (None, Dataflow::Outer) => Ok(model.outer(&left, &right, &outs)?),
            (None, Dataflow::Gustavson) => Ok(model.gustavson(&left, &right, &outs)?),
        })
    };
    let estimates: Vec<Estimate> = Dataflow::ALL.iter().map(of).collect::<Trouble<_>>()?;
    entry.iter().for_each(|entry| entry.write(&estimates));
    Ok(estimates)
}

/// For each row of `left` that has entries, the length of each batch's merged fiber, and then if there are several that of the whole.
fn merged_lengths(left: &Matrix<()>, right: &Matrix<()>, multipliers: usize) -> Trouble<Vec<u32>> {
    let (mut union, mut lengths) = (Union::new(right)?, Vec::new());
    for row in left.stored_fibers().map(|own| &left.coordinates[own.1]) {
        for picked in row.chunks(multipliers).chain((row.len() > multipliers).then_some(row)) {
            interrupt::check()?;
            fallible::push(&mut lengths, union.of(picked).len() as u32)?;
        }
    }
    Ok(lengths)
}

/// The coordinates of each of those rows, with its part of the [`merged_lengths`].
fn rows<'a>(
    left: &'a Matrix<()>,
    mut outs: &'a [u32],
    multipliers: usize,
) -> impl Iterator<Item = (&'a [u32], &'a [u32])> {
    left.stored_fibers().map(move |(_, positions)| {
        let batches = positions.len().div_ceil(multipliers);
        let own = outs.split_off(..batches + usize::from(batches > 1)).expect("each row has its lengths");
        (&left.coordinates[positions], own)
    })
}

impl Model<'_> {
    /// For a right factor with this many `entries`.
    fn new(unit: &Unit, clock_ghz: f64, element: Scalar, entries: usize) -> Trouble<Model<'_>> {
        let (bytes, sizes) = (element.bytes() as u64, unit.hierarchy.as_ref());
        Ok(Model {
            unit,
            bytes,
            latency: sizes.map_or(0.0, |own| own.dram_latency(clock_ghz) as f64),
            per_value: sizes.map_or(0.0, |own| bytes as f64 * clock_ghz / own.dram_gb_per_s),
            fetched: fallible::zeros(sizes.map_or(0, |own| (entries as u64 * bytes).div_ceil(own.line_bytes)) as usize)?,
            fetches: 0,
        })
    }

    fn height(&self) -> f64 {
        self.unit.multipliers.ilog2().into()
    }

    /// The most values that one tree passes of fibers of these lengths.
    fn tree_load(&self, lengths: impl Iterator<Item = usize>) -> f64 {
        let (mut load, mut most) = ((0, 0), 0);
        for (tree, length) in lengths.enumerate().map(|(multiplier, length)| (self.unit.tree(multiplier), length)) {
            load = (tree, length + if tree == load.0 { load.1 } else { 0 });
            most = most.max(load.1);
        }
        most as f64
    }

    /// The lines that a `fiber` lies in, each after the place in the fiber at which it is met.
    fn lines(&self, fiber: Range<usize>) -> impl Iterator<Item = (u64, u64)> + use<> {
        let size = self.unit.hierarchy.as_ref().filter(|_| !fiber.is_empty()).map(|sizes| sizes.line_bytes);
        let [start, end] = [fiber.start, fiber.end].map(|position| position as u64 * self.bytes);
        let within = move |size: u64| {
            (start / size..end.div_ceil(size)).map(move |line| ((line * size).saturating_sub(start), line))
        };
        size.into_iter().flat_map(within)
    }

    /// Whether the cache lacks a line, which it then has.
    fn misses(&mut self, line: u64) -> bool {
        let (last, room) = (&mut self.fetched[line as usize], self.unit.hierarchy.as_ref().map_or(0, Hierarchy::lines));
        let misses = *last == 0 || self.fetches - *last >= room;
        if misses {
            self.fetches += 1;
            *last = self.fetches;
        }
        misses
    }

    /// The cycles to load stationary values and stream these rows of `right` past them.
    fn multiply(&mut self, rows: &[u32], right: &Matrix<()>) -> Trouble<f64> {
        interrupt::check()?;
        let fibers = rows.iter().map(|&row| right.fiber(row as usize));
        let mut lines = Vec::new();
        fibers.clone().flat_map(|fiber| self.lines(fiber)).try_for_each(|line| fallible::push(&mut lines, line))?;
        lines.sort_unstable();
        lines.retain(|own| self.misses(own.1));
        // The misses at one place are waited for together.
        lines.dedup_by_key(|own| own.0);
        let (longest, latency) =
            (fibers.clone().map(|own| own.len()).max().unwrap_or(0) as f64, self.unit.mem_latency as f64);
        let (loading, passing) =
            (latency * longest + self.latency * lines.len() as f64, self.tree_load(fibers.map(|own| own.len())));
        // The trees work on while the controller waits, but not before the first values have come.
        Ok(latency + loading.max(passing + if matches!(lines.first(), Some((0, _))) { self.latency } else { 0.0 }))
    }

    /// A batch of this many stationary values cannot be quicker than the FIFO refills.
    fn paced(&self, cycles: f64, count: usize) -> f64 {
        let room = self.unit.hierarchy.as_ref().map_or(1.0, |sizes| (sizes.fifo_bytes / self.bytes).max(1) as f64);
        if count as f64 > room { cycles + self.latency } else { cycles.max(self.latency * count as f64 / room) }
    }

    /// The share of this many partial sums that find no room.
    fn spilled(&self, count: f64) -> f64 {
        self.unit
            .hierarchy
            .as_ref()
            .map_or(0.0, |sizes| (1.0 - (sizes.psum_kib << 10) as f64 / (count * self.bytes as f64).max(1.0)).max(0.0))
    }

    fn gustavson(&mut self, left: &Matrix<()>, right: &Matrix<()>, outs: &[u32]) -> Trouble<f64> {
        let mut cycles = 2.0 * self.latency;
        for (row, outs) in rows(left, outs, self.unit.multipliers) {
            for (batch, &out) in row.chunks(self.unit.multipliers).zip(outs) {
                let own = self.multiply(batch, right)? + f64::from(out) + self.height() + GUSTAVSON_OVERHEAD;
                cycles += self.paced(own, batch.len());
            }
            if let [parts @ .., _, whole] = outs {
                cycles += f64::from(*whole).max(self.tree_load(parts.iter().map(|&part| part as usize)))
                    + self.height()
                    + MERGE_OVERHEAD;
            }
        }
        Ok(cycles)
    }

    fn outer(&mut self, left: &Matrix<()>, right: &Matrix<()>, outs: &[u32]) -> Trouble<f64> {
        let (mut picked, length) =
            (fallible::collect(left.coordinates.iter().copied())?, |&row: &u32| right.fiber(row as usize).len());
        picked.sort_unstable();
        let (products, mut cycles) = (picked.iter().map(length).sum::<usize>() as f64, 2.0 * self.latency);
        for batch in picked.chunks(self.unit.multipliers) {
            let own = self
                .multiply(batch, right)?
                .max(batch.iter().map(length).sum::<usize>() as f64 / self.unit.rn_bw as f64)
                + OUTER_OVERHEAD;
            cycles += self.paced(own, batch.len());
        }
        // The products of the first columns are the ones that find room.
        let (spilled, mut kept) = (self.spilled(products), 0.0);
        let overflows = |row: &u32| {
            kept += length(row) as f64;
            kept > products * (1.0 - spilled)
        };
        let first_spilled = picked.iter().copied().find(overflows);
        for (row, outs) in rows(left, outs, self.unit.multipliers) {
            let batches = row.chunks(self.unit.multipliers);
            for (batch, &out) in batches.map(Some).chain([None]).zip(outs).filter(|own| *own.1 > 0) {
                let (batch, is_late) =
                    (batch.unwrap_or_default(), |row: &&u32| first_spilled.is_some_and(|first| **row >= first));
                let late = batch.iter().filter(is_late).map(length).sum::<usize>() as f64;
                cycles += f64::from(out).max(self.tree_load(batch.iter().map(length).filter(|&own| own > 0)))
                    + self.height()
                    + MERGE_OVERHEAD;
                cycles += if late > 0.0 { self.latency + late * self.per_value } else { 0.0 };
            }
        }
        Ok(cycles)
    }

    /// The cycles that the inner product's controller takes to load these positions of a column.
    fn load(&mut self, positions: Range<usize>, resumes: bool) -> f64 {
        let misses = self.lines(positions.clone()).filter(|own| self.misses(own.1)).count() > 0;
        let latency = if positions.is_empty() && !resumes { 1.0 } else { self.unit.mem_latency as f64 };
        latency + if misses { self.latency } else { 0.0 }
    }

    /// `right` is by columns.
    fn inner(&mut self, left: &Matrix<()>, right: &Matrix<()>) -> f64 {
        let (columns, latency) = (right.len() as f64, self.unit.mem_latency as f64);
        let (followed, mut loadings) = ((MAX_FOLLOWED / right.len().max(1)).max(2), Vec::new());
        let mut cycles = 2.0 * self.latency;
        for (number, batch) in inner::batches(left, self.unit.multipliers).enumerate() {
            let (clusters, loads) = batch.layout(&left.coordinates, self.unit);
            let mut buses: Vec<usize> = clusters.iter().map(|cluster| cluster.bus % self.unit.rn_bw).collect();
            buses.sort_unstable();
            let busiest =
                buses.chunk_by(PartialEq::eq).map(|own| own.len() as u64).chain(loads).max().unwrap_or(0) as f64;
            if number < followed {
                loadings.push(
                    (0..right.len()).map(|column| self.load(batch.needs(right, column), batch.resumes)).sum::<f64>(),
                );
            }
            // The later ones are taken to be like the second half of those, when the cache was warm.
            let loading = loadings
                .get(number)
                .copied()
                .unwrap_or_else(|| loadings[followed / 2 + number % (followed - followed / 2)]);
            let own = latency
                + loading.max(columns * busiest.max(clusters.len() as f64 * self.per_value))
                + self.height()
                + INNER_OVERHEAD;
            cycles += self.paced(own, batch.positions().len());
        }
        cycles
    }
}
