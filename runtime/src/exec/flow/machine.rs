//! Steps through the actions of a flow.

use std::borrow::Cow;

use smallvec::SmallVec;
use sparsec_dialects::Dim;

use super::masks;
use super::ranking::Ranked;
use super::{Action, Flow, Ranking, Repetition, ScoreBlocks, SectionCall, Slot, Trips};
use crate::exec::call::{KernelSignature, UNKNOWN_SIZE, apply_size_rules, evaluate};
use crate::system::interrupt;
use crate::{Buffer, BufferMut, Error, Tensor};

/// A frontier is pushed if at most one element in this many is true. Listing it then costs little, and pulling would
/// seldom find a true neighbour early.
const PUSH_BELOW: usize = 16;

/// The scores in one block for each thread, which stay in a core's cache from being computed to being ranked.
const BLOCK_SCORES: usize = 1 << 17;
/// A block has this many rows even if they are long, so that they share the loads of a product's other factor, unless
/// it would then have more than `MAX_BLOCK_SCORES`.
const LEAST_BLOCK_ROWS: usize = 32;
const MAX_BLOCK_SCORES: usize = 1 << 24;
/// Sparse blocks grow while they are nearly empty. The next rows may be full, so many scores take at least this many
/// blocks.
const LEAST_SPARSE_BLOCKS: usize = 256;
/// Scores are computed densely if more than one in this many is present, or if their rows are no longer than this.
const DENSE_FROM: usize = 64;

/// Identifies one run of a loop, from its first iteration to its last. What a section has computed from its invariant
/// inputs holds for as long as this stays the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoopEntry(u64);

/// What a section has computed from its invariant inputs, in the latest run of its loop.
#[derive(Clone, Default)]
pub struct LoopCache<T>(LoopEntry, T);

impl<T: Default> LoopCache<T> {
    /// The value for this run of the loop, which starts empty.
    pub fn of(&mut self, entry: LoopEntry) -> &mut T {
        if self.0 != entry {
            *self = LoopCache(entry, T::default());
        }
        &mut self.1
    }
}

/// Runs the sections of a flow on some target.
pub trait SectionRunner {
    /// A tensor as the target holds it.
    type Value: Clone;
    type Error: From<Error>;

    /// Calls a section whose dimensions have these `sizes`, and fills the slots of its outputs.
    fn call(
        &mut self,
        call: &SectionCall,
        sizes: &[u64],
        slots: &mut [Option<Self::Value>],
        entry: LoopEntry,
    ) -> Result<(), Self::Error>;

    fn download<'v>(&self, value: &'v Self::Value) -> Result<Cow<'v, Tensor<'v>>, Self::Error>;

    fn upload(&self, tensor: Tensor<'static>) -> Result<Self::Value, Self::Error>;

    /// The most threads that the host's own work may use.
    fn threads(&self) -> usize;

    /// Called before each iteration of any loop. An error ends the flow.
    fn before_iteration(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

struct FlowMachine<'a, R: SectionRunner> {
    flow: &'a Flow,
    signature: &'a KernelSignature,
    runner: &'a mut R,
    sizes: Vec<u64>,
    slots: Vec<Option<R::Value>>,
    loops_entered: u64,
}

impl Flow {
    /// Runs the flow of a kernel with this `signature`, on `arguments` that have been checked and have these `sizes`.
    pub fn run<R: SectionRunner>(
        &self,
        runner: &mut R,
        (signature, sizes): (&KernelSignature, &[u64]),
        arguments: impl Iterator<Item = R::Value>,
    ) -> Result<Vec<R::Value>, R::Error> {
        let (mut sizes, mut slots) = (sizes.to_vec(), Vec::from_iter(arguments.map(Some)));
        sizes.resize(self.dimensions.len(), UNKNOWN_SIZE);
        slots.resize(self.slots.len(), None);
        let mut machine = FlowMachine { flow: self, signature, runner, sizes, slots, loops_entered: 0 };
        machine.run(&self.actions, LoopEntry::default())?;
        Ok(self.results.iter().map(|&slot| machine.value(slot).clone()).collect())
    }
}

impl<R: SectionRunner> FlowMachine<'_, R> {
    fn value(&self, slot: Slot) -> &R::Value {
        self.slots[slot].as_ref().expect("a flow fills each slot before it reads it")
    }

    fn tensor(&self, slot: Slot) -> Result<Cow<'_, Tensor<'_>>, R::Error> {
        self.runner.download(self.value(slot))
    }

    fn store(&mut self, slot: Slot, tensor: Tensor<'static>) -> Result<(), R::Error> {
        self.runner.upload(tensor).map(|value| self.slots[slot] = Some(value))
    }

    fn size(&self, size: &Dim) -> Result<usize, Error> {
        let size = evaluate(size, &self.flow.dimensions, &self.sizes)
            .ok_or_else(|| Error::arguments(format!("the size {size} is needed before the statement that tells it")));
        size.map(|size| size as usize)
    }

    fn enter_a_loop(&mut self) -> LoopEntry {
        self.loops_entered += 1;
        LoopEntry(self.loops_entered)
    }

    fn run(&mut self, actions: &[Action], entry: LoopEntry) -> Result<(), R::Error> {
        actions.iter().try_for_each(|action| match *action {
            Action::Call(ref call) => self.call(call, entry),
            Action::PushOrPull { frontier, listed, ref push, ref pull } => {
                let few = masks::list_if_few(&*self.tensor(frontier)?, PUSH_BELOW)?;
                let Some(few) = few else { return self.call(pull, entry) };
                self.store(listed, few)?;
                self.call(push, entry)
            }
            Action::Repeat(ref repetition) => self.repeat(repetition),
            Action::Rank(ref ranking) => self.rank(ranking),
            Action::Nonzero { mask, coordinates, dimension } => {
                let found = masks::true_coordinates::<i64>(self.tensor(mask)?.values().typed())?;
                // In a loop, the dimensions that later actions compute still have the previous iteration's sizes.
                self.sizes[dimension..].fill(UNKNOWN_SIZE);
                self.sizes[dimension] = found.len() as u64;
                apply_size_rules(&self.signature.size_rules, &self.flow.dimensions, &mut self.sizes)?;
                let known = &self.sizes[..self.signature.dimensions.len()];
                self.signature.results.iter().try_for_each(|result| result.check_formulas(known))?;
                self.store(coordinates, Tensor::dense(&[found.len()], found)?)
            }
            Action::Release(ref slots) => {
                slots.iter().for_each(|&slot| self.slots[slot] = None);
                Ok(())
            }
        })
    }

    fn call(&mut self, call: &SectionCall, entry: LoopEntry) -> Result<(), R::Error> {
        let sizes: SmallVec<[u64; 8]> = call.dimensions.iter().map(|&dimension| self.sizes[dimension]).collect();
        if let Some(unknown) = sizes.iter().position(|&size| size == UNKNOWN_SIZE) {
            self.size(&Dim::Named(self.flow.dimensions[call.dimensions[unknown]].clone()))?;
        }
        self.runner.call(call, &sizes, &mut self.slots, entry)
    }

    fn repeat(&mut self, Repetition { trips, carried, body }: &Repetition) -> Result<(), R::Error> {
        carried.iter().for_each(|value| self.slots[value.current] = self.slots[value.initial].clone());
        let (entry, mut range) = (self.enter_a_loop(), 0..0);
        if let Trips::Counted { bounds: [first, end], .. } = *trips {
            range = self.tensor(first)?.values().typed::<i64>()[0]..self.tensor(end)?.values().typed::<i64>()[0];
        }
        loop {
            match *trips {
                Trips::While(condition) if self.tensor(condition)?.values().typed::<bool>()[0] => {}
                Trips::Counted { counter, .. } if let Some(number) = range.next() => {
                    if let Some(counter) = counter {
                        self.store(counter, Tensor::dense(&[], Buffer::from_vec(vec![number]))?)?;
                    }
                }
                _ => return Ok(()),
            }
            interrupt::check()?;
            self.runner.before_iteration()?;
            self.run(body, entry)?;
            // The next iteration then writes over the values that this one has read.
            carried.iter().for_each(|value| self.slots.swap(value.current, value.next));
        }
    }

    fn rank(&mut self, ranking: &Ranking) -> Result<(), R::Error> {
        let mut ranked = Ranked::new(self.size(&ranking.count)?, ranking.prefers_largest, self.runner.threads());
        match &ranking.blocks {
            Some(blocks) => self.rank_by_blocks(ranking.scores, blocks, &mut ranked)?,
            None => {
                let scores = self.tensor(ranking.scores)?;
                ranked.add_rows(&scores, 0, scores.shape()[0])?
            }
        }
        let [values, indices] = ranked.finish()?;
        self.store(ranking.values, values)?;
        self.store(ranking.indices, indices)
    }

    fn rank_by_blocks(&mut self, scores: Slot, blocks: &ScoreBlocks, ranked: &mut Ranked) -> Result<(), R::Error> {
        let (rows, row_length) = (self.size(&blocks.rows)?, self.size(&blocks.row_length)?.max(1));
        let (entry, wanted_scores) = (self.enter_a_loop(), BLOCK_SCORES * self.runner.threads());
        let dense_height = (wanted_scores / row_length).max(LEAST_BLOCK_ROWS).min(MAX_BLOCK_SCORES / row_length).max(1);
        let max_height = (MAX_BLOCK_SCORES / row_length).max(rows / LEAST_SPARSE_BLOCKS).max(dense_height);
        let (mut sparse, mut height, mut done) =
            (blocks.sparse.as_ref().filter(|_| row_length > DENSE_FROM), dense_height, 0);
        loop {
            // The last block overlaps the one before it, and so needs no plan for another height.
            height = height.min(rows);
            let first = done.min(rows - height);
            self.sizes[blocks.height] = height as u64;
            let listed = BufferMut::collect((first..first + height).map(|row| row as i64))?;
            self.store(blocks.listed, Tensor::dense(&[height], listed.freeze())?)?;
            self.call(sparse.unwrap_or(&blocks.dense), entry)?;
            let block = self.tensor(scores)?;
            ranked.add_rows(&block, first, rows)?;
            done = first + height;
            if done == rows {
                return Ok(());
            }
            interrupt::check()?;
            match block.values().len() {
                entries if entries.saturating_mul(DENSE_FROM) > height.saturating_mul(row_length) => {
                    (sparse, height) = (None, dense_height)
                }
                entries if entries.max(height) < wanted_scores / 16 => height = max_height.min(height * 16),
                _ => {}
            }
        }
    }
}
