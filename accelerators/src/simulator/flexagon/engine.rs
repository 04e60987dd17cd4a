//! The parts that values pass through, in order: distribution trees, multipliers, the merger tree and the collection buses.
//! Each takes a cycle, and passes one value in a cycle.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::system::progress::ProgressJob;

use super::Unit;
use super::matrix::{Factor, Matrix};
use super::memory::Memory;
use crate::profile::Counts;
use crate::simulator::Trouble;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Multiply,
    Merge,
    /// The cycles of the next phase that go on waiting for DRAM, put together.
    Stall,
}

impl Phase {
    pub const NAMES: [&str; 3] = ["multiply", "merge", "wait for DRAM"];
}

/// A value on its way.
#[derive(Clone, Copy)]
pub struct Token<T> {
    /// When it can enter the next part.
    pub cycle: u64,
    pub coordinate: u32,
    pub value: T,
}

pub struct Engine<'u> {
    pub unit: &'u Unit,
    pub memory: Memory,
    /// The controller's. It makes no request while a load is outstanding.
    pub clock: u64,
    /// When each distribution tree and each collection bus is next free.
    trees: Vec<u64>,
    buses: Vec<u64>,
    phases: Vec<(Phase, u64)>,
    /// In the present phase.
    stalled: u64,
    /// It counts the stationary values.
    job: Option<ProgressJob>,
}

impl<'u> Engine<'u> {
    pub fn new(unit: &'u Unit, clock_ghz: f64, bytes: u64) -> Engine<'u> {
        let mut memory = Memory::new(unit, clock_ghz, bytes);
        memory.counts.multiplications = vec![0; unit.multipliers];
        Engine {
            unit,
            memory,
            clock: 0,
            trees: vec![0; unit.dn_bw],
            buses: vec![0; unit.rn_bw],
            phases: Vec::new(),
            stalled: 0,
            job: None,
        }
    }

    /// Stalls the controller until `arrival`, of a request that could have come at `soonest`.
    pub fn wait(&mut self, soonest: u64, arrival: u64) {
        (self.clock, self.stalled) = (arrival.max(soonest), self.stalled + arrival.saturating_sub(soonest));
    }

    pub fn end_phase(&mut self, phase: Phase, end: u64) -> Trouble {
        sparsec_runtime::system::interrupt::check()?;
        let (start, stalled, counts) =
            (self.phases.last().map_or(0, |last| last.1), std::mem::take(&mut self.stalled), &mut self.memory.counts);
        *(if phase == Phase::Merge { &mut counts.merge_cycles } else { &mut counts.multiply_cycles }) +=
            end - start - stalled;
        fallible::reserve(&mut self.phases, 2)?;
        self.phases.extend((stalled > 0).then_some((Phase::Stall, start + stalled)));
        self.phases.pop_if(|last| last.0 == phase);
        self.phases.push((phase, end));
        self.clock = end;
        Ok(())
    }

    /// Sends `count` values down a tree from this `cycle` on. Returns when the last is at its multiplier.
    pub fn distribute(&mut self, tree: usize, cycle: u64, count: u64) -> u64 {
        self.trees[tree] = self.trees[tree].max(cycle) + count;
        self.trees[tree]
    }

    /// Returns when a value that asks for a bus at this `cycle` is at the controller.
    pub fn collect(&mut self, bus: usize, cycle: u64) -> u64 {
        let free = &mut self.buses[bus % self.unit.rn_bw];
        *free = cycle.max(*free) + 1;
        *free
    }

    /// When the controller has taken in `count` values that came together at this `cycle`. It takes half of those that wait in
    /// each cycle.
    pub fn taken_in(cycle: u64, count: usize) -> u64 {
        cycle + u64::from(usize::BITS - count.leading_zeros())
    }

    /// Configures the networks, and puts the stationary values at these `positions`, of `all`, in the multipliers from `first` on.
    pub fn hold(&mut self, positions: &Range<usize>, all: usize, first: usize) {
        self.job
            .get_or_insert_with(|| ProgressJob::start("multiplying", Some(all as u64)))
            .reach(positions.start as u64);
        self.clock += 1;
        let arrival = self.memory.stationary(self.clock, positions.len() as u64, (all - positions.end) as u64);
        self.wait(self.memory.soonest(self.clock), arrival);
        for multiplier in first..first + positions.len() {
            self.distribute(self.unit.tree(multiplier), self.clock, 1);
        }
    }

    /// Streams a fiber of `right` past each of the `held` values, an element of each at a time. Returns each one's products.
    pub fn multiply<T: Factor>(&mut self, held: &[(u32, T)], right: &Matrix<T>) -> Trouble<Vec<Vec<Token<T>>>> {
        let mut products: Vec<Vec<Token<T>>> = held
            .iter()
            .map(|own| fallible::with_capacity(right.fiber(own.0 as usize).len()))
            .collect::<Trouble<_>>()?;
        let mut active: Vec<(usize, Range<usize>)> =
            held.iter().map(|own| right.fiber(own.0 as usize)).enumerate().collect();
        active.retain(|own| !own.1.is_empty());
        while !active.is_empty() {
            let arrivals = active.iter().map(|(_, rest)| self.memory.streaming(self.clock, rest.start..rest.start + 1));
            let arrival = arrivals.max().unwrap_or(0);
            self.wait(self.memory.soonest(self.clock), arrival);
            active.retain_mut(|(multiplier, rest)| {
                let (cycle, at) = (self.distribute(self.unit.tree(*multiplier), self.clock, 1) + 1, rest.start);
                products[*multiplier].push(Token {
                    cycle,
                    coordinate: right.coordinates[at],
                    value: held[*multiplier].1.times(right.values[at]),
                });
                rest.start += 1;
                rest.start < rest.end
            });
        }
        for (count, own) in self.memory.counts.multiplications.iter_mut().zip(&products) {
            *count += own.len() as u64;
            self.memory.counts.useful_products += own.len() as u64;
        }
        Ok(products)
    }

    /// Sends each of these fibers through a multiplier unchanged, an element of each at a time.
    pub fn forward<T>(&mut self, fibers: &mut [Vec<Token<T>>]) {
        let mut active: Vec<_> = fibers.iter_mut().map(|fiber| fiber.iter_mut()).enumerate().collect();
        while !active.is_empty() {
            active.retain_mut(|(multiplier, rest)| {
                rest.next()
                    .map(|token| token.cycle = self.distribute(self.unit.tree(*multiplier), self.clock, 1) + 1)
                    .is_some()
            });
            self.clock += 1;
        }
    }

    /// Takes a sorted fiber from each multiplier up the tree and over the root's bus.
    pub fn merge<T: Factor>(&mut self, mut fibers: Vec<Vec<Token<T>>>) -> Trouble<Vec<Token<T>>> {
        let mut levels = self.unit.multipliers.ilog2();
        while fibers.len() > 1 {
            fibers = fibers
                .chunks(2)
                .map(|pair| node(&pair[0], pair.get(1).map_or(&[], Vec::as_slice)))
                .collect::<Trouble<_>>()?;
            levels -= 1;
        }
        let mut merged = fibers.pop().unwrap_or_default();
        merged.iter_mut().for_each(|token| token.cycle = self.collect(0, token.cycle + u64::from(levels)));
        Ok(merged)
    }

    pub fn finish(mut self) -> (Counts, Vec<(Phase, u64)>) {
        let counts = self.memory.finish(self.clock);
        self.phases.extend((counts.cycles > self.clock).then_some((Phase::Stall, counts.cycles)));
        (counts, self.phases)
    }
}

/// A node of the merger tree. In each cycle it passes on the input with the smaller coordinate, or the sum of two equal ones.
/// It cannot tell which that is until both have come, or one fiber has ended.
fn node<T: Factor>(mut left: &[Token<T>], mut right: &[Token<T>]) -> Trouble<Vec<Token<T>>> {
    let (mut merged, mut cycle) = (fallible::with_capacity(left.len() + right.len())?, 0);
    while let (Some(&first), Some(&second)) = (left.first(), right.first()) {
        cycle = cycle.max(first.cycle).max(second.cycle) + 1;
        let (takes_left, takes_right) = (first.coordinate <= second.coordinate, second.coordinate <= first.coordinate);
        let passed = if takes_left { first } else { second };
        merged.push(Token {
            cycle,
            value: if takes_left && takes_right { first.value.plus(second.value) } else { passed.value },
            ..passed
        });
        (left, right) = (&left[usize::from(takes_left)..], &right[usize::from(takes_right)..]);
    }
    for &token in left.iter().chain(right) {
        cycle = cycle.max(token.cycle) + 1;
        merged.push(Token { cycle, ..token });
    }
    Ok(merged)
}
