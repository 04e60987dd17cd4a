//! The controllers of the outer-product dataflow and of Gustavson's. Both multiply each value of the left factor by a
//! row of the right, which gives a fiber of partial sums, and both merge such fibers into the rows of the product.
//!
//! The outer product goes through the left factor by columns, stores all fibers, and merges them at the end.
//! Gustavson's dataflow goes by rows, and merges each batch at once.

use sparsec_runtime::Result;
use sparsec_runtime::memory::fallible;

use super::engine::{Engine, TimedValue, UnitPhase};
use super::matrix::{FiberMatrix, UnitElement};

/// The cycles that Gustavson's controller takes to notice that a batch's products are complete, and to release them
/// into the merger tree.
const RELEASE_CYCLES: u64 = 2;

/// Fibers of partial sums that wait to be merged.
struct PartialSums<T> {
    fibers: FiberMatrix<T>,
    /// For each fiber, whether it is in DRAM and not on the chip.
    is_spilled: Vec<bool>,
}

impl<T: UnitElement> PartialSums<T> {
    fn new(width: usize) -> PartialSums<T> {
        PartialSums { fibers: FiberMatrix::empty(width), is_spilled: Vec::new() }
    }

    /// Stores a fiber and returns its index. An empty fiber is not stored, and gives `None`.
    fn store(&mut self, engine: &mut Engine, fiber: &[TimedValue<T>]) -> Result<Option<usize>> {
        let Some(last) = fiber.last() else { return Ok(None) };
        fallible::push(&mut self.is_spilled, engine.memory.store_partial_sums(last.cycle, fiber.len() as u64)?)?;
        self.fibers.push(fiber.iter().map(|element| (element.coordinate, element.value)))?;
        Ok(Some(self.fibers.len() - 1))
    }

    /// Merges the stored fibers at `fiber_indices` into one. If there are more than multipliers, they are merged in
    /// groups, over several rounds.
    fn merge(&self, engine: &mut Engine, fiber_indices: &[usize]) -> Result<Vec<TimedValue<T>>> {
        if fiber_indices.is_empty() {
            return Ok(Vec::new());
        }
        if fiber_indices.len() > engine.unit.multipliers {
            let mut next = PartialSums::new(self.fibers.width);
            for group in fiber_indices.chunks(engine.unit.multipliers) {
                let merged = self.merge(engine, group)?;
                next.store(engine, &merged)?;
            }
            return next.merge_all(engine);
        }
        let cycle = engine.clock + 1;
        let load = |&index: &usize| {
            engine.memory.load_partial_sums(cycle, self.fibers.fiber(index).len() as u64, self.is_spilled[index])
        };
        let arrival = fiber_indices.iter().map(load).max();
        engine.wait(cycle, arrival.unwrap_or(0));
        let elements = |&index: &usize| {
            fallible::collect(self.fibers.entries(index).map(|(coordinate, value)| TimedValue {
                cycle,
                coordinate,
                value,
            }))
        };
        let mut fibers = fiber_indices.iter().map(elements).collect::<Result<Vec<_>>>()?;
        engine.forward(&mut fibers);
        run_merge_phase(engine, fibers)
    }

    fn merge_all(&self, engine: &mut Engine) -> Result<Vec<TimedValue<T>>> {
        self.merge(engine, &fallible::collect(0..self.fibers.len())?)
    }
}

/// Merges fibers that are at the multipliers, and ends the phase. That takes one cycle past the last element, because
/// the controller learns that a merge is over from a cycle in which nothing arrives.
fn run_merge_phase<T: UnitElement>(engine: &mut Engine, fibers: Vec<Vec<TimedValue<T>>>) -> Result<Vec<TimedValue<T>>> {
    let merged = engine.merge(fibers)?;
    engine.end_phase(UnitPhase::Merge, merged.last().map_or(0, |last| last.cycle + 1).max(engine.clock))?;
    Ok(merged)
}

/// Writes a row of the product. Any rows that were skipped before it are left empty.
fn write_row<T: UnitElement>(
    engine: &mut Engine,
    row_index: usize,
    row: &[TimedValue<T>],
    product: &mut FiberMatrix<T>,
) -> Result<()> {
    row.last().into_iter().try_for_each(|last| engine.memory.write(last.cycle, row.len() as u64))?;
    product.pad(row_index)?;
    product.push(row.iter().map(|element| (element.coordinate, element.value)))
}

/// Computes the product in the outer-product dataflow. The fibers of `left` are its columns, and those of `right` its
/// rows.
pub fn outer<T: UnitElement>(
    engine: &mut Engine,
    left: &FiberMatrix<T>,
    right: &FiberMatrix<T>,
) -> Result<FiberMatrix<T>> {
    let (total, multipliers) = (left.values.len(), engine.unit.multipliers);
    // `fibers_by_row` has, for each stored fiber, the row of the product that it adds to and its index in
    // `partial_sums`.
    let (mut partial_sums, mut fibers_by_row) =
        (PartialSums::new(right.width), fallible::with_capacity::<(u32, usize)>(total)?);
    partial_sums
        .fibers
        .reserve((0..left.len()).map(|middle| left.fiber(middle).len() * right.fiber(middle).len()).sum())?;
    let mut entries =
        (0..left.len()).flat_map(|column| left.entries(column).map(move |(_, value)| (column as u32, value)));
    for batch in (0..total).step_by(multipliers).map(|first| first..total.min(first + multipliers)) {
        engine.load_stationary(&batch, total, 0);
        let mut products = engine.multiply(&entries.by_ref().take(batch.len()).collect::<Vec<_>>(), right)?;
        let longest = products.iter().map(Vec::len).max().unwrap_or(0);
        let mut active: Vec<_> = products.iter_mut().map(|fiber| fiber.iter_mut()).enumerate().collect();
        while !active.is_empty() {
            active.retain_mut(|(bus, remaining)| {
                remaining.next().map(|element| element.cycle = engine.collect(*bus, element.cycle)).is_some()
            });
        }
        let last =
            products.iter().filter_map(|fiber| fiber.last()).map(|element| element.cycle).max().unwrap_or(engine.clock);
        let end = Engine::drain_end(last, products.iter().filter(|fiber| fiber.len() == longest).count());
        for (fiber, &row) in products.iter().zip(&left.coordinates[batch]) {
            fibers_by_row.extend(partial_sums.store(engine, fiber)?.map(|fiber_index| (row, fiber_index)));
        }
        engine.end_phase(UnitPhase::Multiply, end)?;
    }
    let mut product = FiberMatrix::empty(right.width);
    fibers_by_row.sort_unstable();
    for same_row in fibers_by_row.chunk_by(|first, second| first.0 == second.0) {
        let row =
            partial_sums.merge(engine, &fallible::collect(same_row.iter().map(|&(_, fiber_index)| fiber_index))?)?;
        write_row(engine, same_row[0].0 as usize, &row, &mut product)?;
    }
    product.pad(left.width).map(|()| product)
}

/// Computes the product in Gustavson's dataflow. The fibers of both factors are their rows.
pub fn gustavson<T: UnitElement>(
    engine: &mut Engine,
    left: &FiberMatrix<T>,
    right: &FiberMatrix<T>,
) -> Result<FiberMatrix<T>> {
    let (mut product, multipliers) = (FiberMatrix::empty(right.width), engine.unit.multipliers);
    for (row_index, row_positions) in left.stored_fibers() {
        let (mut row, mut partial_sums) = (Vec::new(), None);
        for batch in
            row_positions.clone().step_by(multipliers).map(|first| first..row_positions.end.min(first + multipliers))
        {
            engine.load_stationary(&batch, left.values.len(), 0);
            let mut products = engine.multiply(
                &batch.map(|position| (left.coordinates[position], left.values[position])).collect::<Vec<_>>(),
                right,
            )?;
            // The products wait at their multipliers until the last of the batch is complete.
            let released_at = products
                .iter()
                .filter_map(|fiber| fiber.last())
                .map(|element| element.cycle)
                .max()
                .unwrap_or(engine.clock)
                + RELEASE_CYCLES;
            engine.end_phase(UnitPhase::Multiply, released_at)?;
            products.iter_mut().for_each(|fiber| {
                fiber.iter_mut().zip(released_at..).for_each(|(element, cycle)| element.cycle = cycle)
            });
            row = run_merge_phase(engine, products)?;
            if row_positions.len() > multipliers {
                partial_sums.get_or_insert_with(|| PartialSums::new(right.width)).store(engine, &row)?;
            }
        }
        let row = partial_sums.map_or(Ok(row), |partial_sums| partial_sums.merge_all(engine))?;
        write_row(engine, row_index, &row, &mut product)?;
    }
    product.pad(left.len()).map(|()| product)
}
