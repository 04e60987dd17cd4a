//! The controller of the inner-product dataflow. Rows of the left factor stay in the multipliers while every column of
//! the right factor streams past them, zeros included. The tree adds up each row's products, so nothing needs merging.

use std::ops::Range;

use sparsec_runtime::Result;
use sparsec_runtime::memory::fallible;

use super::engine::{Engine, UnitPhase};
use super::matrix::{FiberMatrix, UnitElement};
use crate::simulator::machine::FlexagonUnit;

/// The cycles that the controller takes to see that a batch is over.
const BATCH_END_CYCLES: u64 = 1;

/// The values that the multipliers hold at one time: as many whole rows as fit, or a piece of a row that is too long.
pub struct InnerBatch {
    /// Each row, with the positions of its values.
    pub rows: Vec<(usize, Range<usize>)>,
    /// Whether the batch continues a long row from the batch before. That batch's partial sums then enter through the
    /// first multiplier.
    pub resumes: bool,
    /// Whether the row continues in the next batch.
    pub is_unfinished: bool,
    /// The range of coordinates that the batch needs from each column of the right factor.
    needed_coordinates: Range<u32>,
}

/// Divides the non-empty rows of `left` into batches for this many `multipliers`.
pub fn batches<T: Copy + Default>(left: &FiberMatrix<T>, multipliers: usize) -> impl Iterator<Item = InnerBatch> {
    // `unfinished` is the remainder of a long row, with the coordinate at which it continues.
    let (mut rows, mut unfinished) = (left.stored_fibers().peekable(), None);
    std::iter::from_fn(move || {
        let resumes = unfinished.is_some();
        let ((row, remaining), first): ((usize, Range<usize>), u32) =
            unfinished.take().or_else(|| Some((rows.next()?, 0)))?;
        let end = remaining.end.min(remaining.start + multipliers - usize::from(resumes));
        let is_unfinished = end < remaining.end;
        let last = if is_unfinished { left.coordinates[end - 1] + 1 } else { u32::MAX };
        unfinished = is_unfinished.then_some(((row, end..remaining.end), last));
        let mut batch_rows = vec![(row, remaining.start..end)];
        batch_rows.extend(std::iter::from_fn(|| {
            rows.next_if(|next| !resumes && next.1.end - remaining.start <= multipliers)
        }));
        Some(InnerBatch { rows: batch_rows, resumes, is_unfinished, needed_coordinates: first..last })
    })
}

/// Finds the node of the adder tree at which the sum of a range of `multipliers` is complete. Returns its level above
/// the multipliers, and the number of its collection bus.
///
/// Neighbouring nodes that have different parents are linked, so that a sum need not climb to their common ancestor.
/// Such a pair shares a bus. The pairs' buses are numbered first, from the root down, and then those of the nodes at
/// the tree's left and right edges.
fn sum_exit(multipliers: &Range<usize>, unit: &FlexagonUnit) -> (u64, usize) {
    let (mut first, mut last, height) = (multipliers.start, multipliers.end - 1, unit.multipliers.ilog2());
    let pairs_above = |depth: u32| (2..depth).map(|upper| (1 << (upper - 1)) - 1).sum::<usize>();
    for depth in (0..height).rev() {
        (first, last) = (first / 2, last / 2);
        last -= usize::from(first < last && last % 2 == 0);
        first += usize::from(first < last && first % 2 == 1);
        if first == last {
            let edge = 2 * pairs_above(height) + (2 * depth as usize + usize::from(first > 0)).saturating_sub(1);
            let is_paired = first > 0 && first + 1 < 1 << depth;
            return ((height - depth).into(), if is_paired { pairs_above(depth) + (first - 1) / 2 } else { edge });
        }
    }
    unreachable!("the root joins all")
}

/// The hardware that serves one row of a batch.
pub struct RowCluster {
    /// The distribution trees that feed the row's multipliers.
    pub trees: Range<usize>,
    /// The level at which the row's sum leaves the adder tree, and the bus that it takes. See [`sum_exit`].
    pub level: u64,
    pub bus: usize,
}

impl InnerBatch {
    /// The positions of the batch's values in the left factor.
    pub fn positions(&self) -> Range<usize> {
        self.rows[0].1.start..self.rows[self.rows.len() - 1].1.end
    }

    /// The positions of the values that the batch needs from a column of `right`.
    pub fn needed_positions<T: Copy + Default>(&self, right: &FiberMatrix<T>, column: usize) -> Range<usize> {
        let fiber = right.fiber(column);
        let before =
            |end: u32| fiber.start + right.coordinates[fiber.clone()].partition_point(|&coordinate| coordinate < end);
        if self.resumes || self.is_unfinished {
            before(self.needed_coordinates.start)..before(self.needed_coordinates.end)
        } else {
            fiber
        }
    }

    /// Places the batch on the hardware. Returns each row's cluster, and how many values each distribution tree passes
    /// for one column. Multipliers on one tree that need the same coordinate share a value.
    pub fn layout(&self, coordinates: &[u32], unit: &FlexagonUnit) -> (Vec<RowCluster>, Vec<u64>) {
        let multiplier = |position: usize| position - self.positions().start + usize::from(self.resumes);
        let cluster = |(_, positions): &(usize, Range<usize>)| {
            let multipliers = multiplier(positions.start) - usize::from(self.resumes)..multiplier(positions.end);
            let (level, bus) = sum_exit(&multipliers, unit);
            RowCluster { trees: unit.tree(multipliers.start)..unit.tree(multipliers.end - 1) + 1, level, bus }
        };
        let mut wanted: Vec<(usize, u32)> =
            self.positions().map(|position| (unit.tree(multiplier(position)), coordinates[position])).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut loads = vec![0; wanted[wanted.len() - 1].0 + 1];
        wanted.iter().for_each(|&(tree, _)| loads[tree] += 1);
        loads[0] += u64::from(self.resumes);
        (self.rows.iter().map(cluster).collect(), loads)
    }
}

/// Computes the product. The fibers of `left` are its rows, and those of `right` its columns.
pub fn run<T: UnitElement>(
    engine: &mut Engine,
    left: &FiberMatrix<T>,
    right: &FiberMatrix<T>,
) -> Result<FiberMatrix<T>> {
    let (mut product, columns) = (FiberMatrix::empty(right.len()), right.len());
    // `dense_column` is the current column of `right`, expanded. `running_sums` has a partial sum for each column while
    // a row takes several batches. In both, `None` is an absent entry, so a sum with no terms stays absent.
    let (mut dense_column, mut running_sums) =
        (fallible::zeros::<Option<T>>(left.width)?, fallible::zeros::<Option<T>>(columns)?);
    let mut is_spilled = false;
    for batch in batches(left, engine.unit.multipliers) {
        let ((clusters, loads), positions) = (batch.layout(&left.coordinates, engine.unit), batch.positions());
        engine.load_stationary(&positions, left.values.len(), batch.resumes.into());
        if batch.resumes {
            let arrival = engine.memory.load_partial_sums(engine.clock, columns as u64, is_spilled);
            engine.wait(engine.clock, arrival);
        }
        let (mut rows, mut ready, mut last_collected) =
            (vec![Vec::new(); clusters.len()], vec![0; loads.len()], engine.clock);
        for (column, running_sum) in running_sums.iter_mut().enumerate() {
            let Range { start: from, end: to } = batch.needed_positions(right, column);
            let earliest =
                if from < to || batch.resumes { engine.memory.earliest(engine.clock) } else { engine.clock + 1 };
            let arrival = if from < to { engine.memory.read_streaming(engine.clock, from..to) } else { earliest };
            engine.wait(earliest, arrival);
            for (tree, &count) in loads.iter().enumerate() {
                ready[tree] = engine.distribute(tree, engine.clock, count);
            }

            (from..to).for_each(|at| dense_column[right.coordinates[at] as usize] = Some(right.values[at]));
            for ((cluster, (_, row_positions)), row) in clusters.iter().zip(&batch.rows).zip(&mut rows) {
                let multiplied = ready[cluster.trees.clone()].iter().max().map_or(0, |cycle| cycle + 1);
                last_collected = last_collected.max(engine.collect(cluster.bus, multiplied + cluster.level));
                let products = row_positions
                    .clone()
                    .filter_map(|at| Some(left.values[at].times(dense_column[left.coordinates[at] as usize]?)));
                let useful = &mut engine.memory.counts.useful_products;
                match running_sum.take().into_iter().chain(products.inspect(|_| *useful += 1)).reduce(T::plus) {
                    sum if batch.is_unfinished => *running_sum = sum,
                    Some(sum) => fallible::push(row, (column as u32, sum))?,
                    None => {}
                }
            }
            (from..to).for_each(|at| dense_column[right.coordinates[at] as usize] = None);
            if !batch.is_unfinished {
                engine.memory.write(last_collected, clusters.len() as u64)?;
            }
        }
        engine.memory.counts.multiplications[batch.resumes.into()..][..positions.len()]
            .iter_mut()
            .for_each(|count| *count += columns as u64);
        is_spilled = batch.is_unfinished && engine.memory.store_partial_sums(last_collected, columns as u64)?;
        engine.end_phase(
            UnitPhase::Multiply,
            Engine::drain_end(last_collected, clusters.len().min(2)) + BATCH_END_CYCLES,
        )?;
        for ((row_index, _), row) in batch.rows.iter().zip(rows).filter(|_| !batch.is_unfinished) {
            product.pad(*row_index)?;
            product.push(row.into_iter())?;
        }
    }
    product.pad(left.len()).map(|()| product)
}
