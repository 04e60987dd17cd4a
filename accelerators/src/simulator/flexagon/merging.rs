//! The controllers of the two dataflows that merge: the outer product and Gustavson's.

use sparsec_runtime::memory::fallible;

use super::engine::{Engine, Phase, Token};
use super::matrix::{Factor, Matrix};
use crate::simulator::Trouble;

/// The cycles that Gustavson's controller takes to see that the products have ended, and to let them into the tree.
const RELEASE: u64 = 2;

/// Fibers of partial sums that wait to be merged.
struct Kept<T> {
    fibers: Matrix<T>,
    is_spilled: Vec<bool>,
}

impl<T: Factor> Kept<T> {
    fn new(width: usize) -> Kept<T> {
        Kept { fibers: Matrix::empty(width), is_spilled: Vec::new() }
    }

    /// Returns the fiber's number, unless it is empty.
    fn keep(&mut self, engine: &mut Engine, fiber: &[Token<T>]) -> Trouble<Option<usize>> {
        let Some(last) = fiber.last() else { return Ok(None) };
        fallible::push(&mut self.is_spilled, engine.memory.keep(last.cycle, fiber.len() as u64)?)?;
        self.fibers.push(fiber.iter().map(|token| (token.coordinate, token.value)))?;
        Ok(Some(self.fibers.len() - 1))
    }

    /// Merges the fibers with these `numbers`, as many at a time as there are multipliers, until one is left.
    fn merge(&self, engine: &mut Engine, numbers: &[usize]) -> Trouble<Vec<Token<T>>> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        if numbers.len() > engine.unit.multipliers {
            let mut next = Kept::new(self.fibers.width);
            for group in numbers.chunks(engine.unit.multipliers) {
                let merged = self.merge(engine, group)?;
                next.keep(engine, &merged)?;
            }
            return next.merge_all(engine);
        }
        let cycle = engine.clock + 1;
        let take = |&own: &usize| engine.memory.take(cycle, self.fibers.fiber(own).len() as u64, self.is_spilled[own]);
        let arrival = numbers.iter().map(take).max();
        engine.wait(cycle, arrival.unwrap_or(0));
        let tokens = |&own: &usize| {
            fallible::collect(self.fibers.entries(own).map(|(coordinate, value)| Token { cycle, coordinate, value }))
        };
        let mut fibers = numbers.iter().map(tokens).collect::<Trouble<Vec<_>>>()?;
        engine.forward(&mut fibers);
        merge(engine, fibers)
    }

    fn merge_all(&self, engine: &mut Engine) -> Trouble<Vec<Token<T>>> {
        self.merge(engine, &fallible::collect(0..self.fibers.len())?)
    }
}

/// The controller knows that a merge is over once a cycle has brought nothing.
fn merge<T: Factor>(engine: &mut Engine, fibers: Vec<Vec<Token<T>>>) -> Trouble<Vec<Token<T>>> {
    let merged = engine.merge(fibers)?;
    engine.end_phase(Phase::Merge, merged.last().map_or(0, |last| last.cycle + 1).max(engine.clock))?;
    Ok(merged)
}

/// Writes the row with this `number`. Those that were passed over are empty.
fn write<T: Factor>(engine: &mut Engine, number: usize, row: &[Token<T>], product: &mut Matrix<T>) -> Trouble {
    row.last().into_iter().try_for_each(|last| engine.memory.write(last.cycle, row.len() as u64))?;
    product.pad(number)?;
    product.push(row.iter().map(|token| (token.coordinate, token.value)))
}

/// `left` is by columns and `right` by rows.
pub fn outer<T: Factor>(engine: &mut Engine, left: &Matrix<T>, right: &Matrix<T>) -> Trouble<Matrix<T>> {
    let (all, multipliers) = (left.values.len(), engine.unit.multipliers);
    // Beside the fibers, the row and the number of each.
    let (mut kept, mut places) = (Kept::new(right.width), fallible::with_capacity::<(u32, usize)>(all)?);
    kept.fibers.reserve((0..left.len()).map(|own| left.fiber(own).len() * right.fiber(own).len()).sum())?;
    let mut entries =
        (0..left.len()).flat_map(|column| left.entries(column).map(move |(_, value)| (column as u32, value)));
    for batch in (0..all).step_by(multipliers).map(|first| first..all.min(first + multipliers)) {
        engine.hold(&batch, all, 0);
        let mut products = engine.multiply(&entries.by_ref().take(batch.len()).collect::<Vec<_>>(), right)?;
        let longest = products.iter().map(Vec::len).max().unwrap_or(0);
        let mut active: Vec<_> = products.iter_mut().map(|own| own.iter_mut()).enumerate().collect();
        while !active.is_empty() {
            active.retain_mut(|(bus, rest)| {
                rest.next().map(|token| token.cycle = engine.collect(*bus, token.cycle)).is_some()
            });
        }
        let last = products.iter().filter_map(|own| own.last()).map(|token| token.cycle).max().unwrap_or(engine.clock);
        let end = Engine::taken_in(last, products.iter().filter(|own| own.len() == longest).count());
        for (fiber, &row) in products.iter().zip(&left.coordinates[batch]) {
            places.extend(kept.keep(engine, fiber)?.map(|number| (row, number)));
        }
        engine.end_phase(Phase::Multiply, end)?;
    }
    let mut product = Matrix::empty(right.width);
    places.sort_unstable();
    for own in places.chunk_by(|first, second| first.0 == second.0) {
        let row = kept.merge(engine, &fallible::collect(own.iter().map(|place| place.1))?)?;
        write(engine, own[0].0 as usize, &row, &mut product)?;
    }
    product.pad(left.width).map(|()| product)
}

/// Both factors are by rows.
pub fn gustavson<T: Factor>(engine: &mut Engine, left: &Matrix<T>, right: &Matrix<T>) -> Trouble<Matrix<T>> {
    let (mut product, multipliers) = (Matrix::empty(right.width), engine.unit.multipliers);
    for (number, whole) in left.stored_fibers() {
        let (mut row, mut kept) = (Vec::new(), None);
        for batch in whole.clone().step_by(multipliers).map(|first| first..whole.end.min(first + multipliers)) {
            engine.hold(&batch, left.values.len(), 0);
            let mut products =
                engine.multiply(&batch.map(|at| (left.coordinates[at], left.values[at])).collect::<Vec<_>>(), right)?;
            // The products wait at their multipliers until the last has been made.
            let made =
                products.iter().filter_map(|own| own.last()).map(|token| token.cycle).max().unwrap_or(engine.clock)
                    + RELEASE;
            engine.end_phase(Phase::Multiply, made)?;
            products
                .iter_mut()
                .for_each(|own| own.iter_mut().zip(made..).for_each(|(token, cycle)| token.cycle = cycle));
            row = merge(engine, products)?;
            if whole.len() > multipliers {
                kept.get_or_insert_with(|| Kept::new(right.width)).keep(engine, &row)?;
            }
        }
        let row = kept.map_or(Ok(row), |kept| kept.merge_all(engine))?;
        write(engine, number, &row, &mut product)?;
    }
    product.pad(left.len()).map(|()| product)
}
