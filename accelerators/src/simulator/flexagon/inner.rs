//! The controller of the inner product. Rows of the left factor stay in the multipliers while every column of the right passes
//! them, zeros included, and the tree adds each row's products.

use std::ops::Range;

use sparsec_runtime::memory::fallible;

use super::Unit;
use super::engine::{Engine, Phase};
use super::matrix::{Factor, Matrix};
use crate::simulator::Trouble;

/// The cycles that the controller takes to see that a batch is over.
const SETTLE: u64 = 1;

/// What the multipliers hold at one time: as many whole rows as fit, or a piece of one that is too long.
pub struct Batch {
    /// Each row, with the positions of its values.
    pub rows: Vec<(usize, Range<usize>)>,
    /// Whether it goes on from the batch before, whose sums then take the first multiplier.
    pub resumes: bool,
    pub is_unfinished: bool,
    /// The coordinates of each column that it needs.
    wanted: Range<u32>,
}

pub fn batches<T: Copy + Default>(left: &Matrix<T>, multipliers: usize) -> impl Iterator<Item = Batch> {
    // What is left of a long row, and the coordinate from which it goes on.
    let (mut rows, mut unfinished) = (left.stored_fibers().peekable(), None);
    std::iter::from_fn(move || {
        let resumes = unfinished.is_some();
        let ((row, rest), first): ((usize, Range<usize>), u32) =
            unfinished.take().or_else(|| Some((rows.next()?, 0)))?;
        let end = rest.end.min(rest.start + multipliers - usize::from(resumes));
        let is_unfinished = end < rest.end;
        let last = if is_unfinished { left.coordinates[end - 1] + 1 } else { u32::MAX };
        unfinished = is_unfinished.then_some(((row, end..rest.end), last));
        let mut held = vec![(row, rest.start..end)];
        held.extend(std::iter::from_fn(|| rows.next_if(|next| !resumes && next.1.end - rest.start <= multipliers)));
        Some(Batch { rows: held, resumes, is_unfinished, wanted: first..last })
    })
}

/// The level of the node at which the sum of these `multipliers` is complete, and that node's bus.
///
/// Neighbouring nodes that have different parents are linked, so that a sum need not climb to their common ancestor. Such a
/// pair shares a bus. The pairs are numbered from the root down, and then the nodes at the tree's edges.
fn exit(multipliers: &Range<usize>, unit: &Unit) -> (u64, usize) {
    let (mut first, mut last, height) = (multipliers.start, multipliers.end - 1, unit.multipliers.ilog2());
    let pairs_above = |depth: u32| (2..depth).map(|own| (1 << (own - 1)) - 1).sum::<usize>();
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

/// A row's place in the multipliers.
pub struct Cluster {
    pub trees: Range<usize>,
    pub level: u64,
    pub bus: usize,
}

impl Batch {
    pub fn positions(&self) -> Range<usize> {
        self.rows[0].1.start..self.rows[self.rows.len() - 1].1.end
    }

    /// The positions of the values that it needs of a column of `right`.
    pub fn needs<T: Copy + Default>(&self, right: &Matrix<T>, column: usize) -> Range<usize> {
        let all = right.fiber(column);
        let before = |end: u32| all.start + right.coordinates[all.clone()].partition_point(|&own| own < end);
        if self.resumes || self.is_unfinished { before(self.wanted.start)..before(self.wanted.end) } else { all }
    }

    /// Each row's cluster, and how many different values each tree passes for a column.
    pub fn layout(&self, coordinates: &[u32], unit: &Unit) -> (Vec<Cluster>, Vec<u64>) {
        let multiplier = |position: usize| position - self.positions().start + usize::from(self.resumes);
        let cluster = |(_, positions): &(usize, Range<usize>)| {
            let own = multiplier(positions.start) - usize::from(self.resumes)..multiplier(positions.end);
            let (level, bus) = exit(&own, unit);
            Cluster { trees: unit.tree(own.start)..unit.tree(own.end - 1) + 1, level, bus }
        };
        let mut wanted: Vec<(usize, u32)> =
            self.positions().map(|at| (unit.tree(multiplier(at)), coordinates[at])).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut loads = vec![0; wanted[wanted.len() - 1].0 + 1];
        wanted.iter().for_each(|own| loads[own.0] += 1);
        loads[0] += u64::from(self.resumes);
        (self.rows.iter().map(cluster).collect(), loads)
    }
}

/// `left` is by rows and `right` by columns.
pub fn run<T: Factor>(engine: &mut Engine, left: &Matrix<T>, right: &Matrix<T>) -> Trouble<Matrix<T>> {
    let (mut product, columns) = (Matrix::empty(right.len()), right.len());
    // The column that is passing, and the sums of a row that takes several batches. `None` is absent, and so stays absent.
    let (mut passing, mut running) =
        (fallible::zeros::<Option<T>>(left.width)?, fallible::zeros::<Option<T>>(columns)?);
    let mut is_spilled = false;
    for batch in batches(left, engine.unit.multipliers) {
        let ((clusters, loads), positions) = (batch.layout(&left.coordinates, engine.unit), batch.positions());
        engine.hold(&positions, left.values.len(), batch.resumes.into());
        if batch.resumes {
            let arrival = engine.memory.take(engine.clock, columns as u64, is_spilled);
            engine.wait(engine.clock, arrival);
        }
        let (mut rows, mut ready, mut last) = (vec![Vec::new(); clusters.len()], vec![0; loads.len()], engine.clock);
        for (column, running) in running.iter_mut().enumerate() {
            let Range { start: from, end: to } = batch.needs(right, column);
            let soonest =
                if from < to || batch.resumes { engine.memory.soonest(engine.clock) } else { engine.clock + 1 };
            let arrival = if from < to { engine.memory.streaming(engine.clock, from..to) } else { soonest };
            engine.wait(soonest, arrival);
            for (tree, &count) in loads.iter().enumerate() {
                ready[tree] = engine.distribute(tree, engine.clock, count);
            }

            (from..to).for_each(|at| passing[right.coordinates[at] as usize] = Some(right.values[at]));
            for ((cluster, (_, own)), row) in clusters.iter().zip(&batch.rows).zip(&mut rows) {
                let multiplied = ready[cluster.trees.clone()].iter().max().map_or(0, |cycle| cycle + 1);
                last = last.max(engine.collect(cluster.bus, multiplied + cluster.level));
                let products =
                    own.clone().filter_map(|at| Some(left.values[at].times(passing[left.coordinates[at] as usize]?)));
                let useful = &mut engine.memory.counts.useful_products;
                match running.take().into_iter().chain(products.inspect(|_| *useful += 1)).reduce(T::plus) {
                    sum if batch.is_unfinished => *running = sum,
                    Some(sum) => fallible::push(row, (column as u32, sum))?,
                    None => {}
                }
            }
            (from..to).for_each(|at| passing[right.coordinates[at] as usize] = None);
            if !batch.is_unfinished {
                engine.memory.write(last, clusters.len() as u64)?;
            }
        }
        engine.memory.counts.multiplications[batch.resumes.into()..][..positions.len()]
            .iter_mut()
            .for_each(|count| *count += columns as u64);
        is_spilled = batch.is_unfinished && engine.memory.keep(last, columns as u64)?;
        engine.end_phase(Phase::Multiply, Engine::taken_in(last, clusters.len().min(2)) + SETTLE)?;
        for ((number, _), row) in batch.rows.iter().zip(rows).filter(|_| !batch.is_unfinished) {
            product.pad(*number)?;
            product.push(row.into_iter())?;
        }
    }
    product.pad(left.len()).map(|()| product)
}
