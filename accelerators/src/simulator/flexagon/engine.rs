//! The hardware that all three dataflows share. A controller drives it by calling these methods.
//!
//! Values pass through the distribution trees, the multipliers, the merger tree and the collection buses, in that
//! order. Each stage takes one cycle, and each tree, node or bus passes one value per cycle.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sparsec_runtime::Result;
use sparsec_runtime::memory::fallible;
use sparsec_runtime::system::progress::ProgressJob;

use super::matrix::{FiberMatrix, UnitElement};
use super::memory::UnitMemory;
use crate::profile::ProductCounts;
use crate::simulator::machine::FlexagonUnit;

/// What the unit is doing during a range of cycles.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum UnitPhase {
    Multiply,
    Merge,
    /// Waiting for DRAM. The stalls that occur during a multiply or merge phase are added up, and recorded as one stall
    /// just before that phase.
    Stall,
}

impl UnitPhase {
    /// The label of each phase in a profile, in the order of the variants.
    pub const NAMES: [&str; 3] = ["multiply", "merge", "wait for DRAM"];
}

/// An element of a fiber on its way through the hardware.
#[derive(Clone, Copy)]
pub struct TimedValue<T> {
    /// The cycle at which the value can enter the next stage.
    pub cycle: u64,
    pub coordinate: u32,
    pub value: T,
}

pub struct Engine<'u> {
    pub unit: &'u FlexagonUnit,
    pub memory: UnitMemory,
    /// The controller's current cycle. The controller makes no request while a load is outstanding.
    pub clock: u64,
    /// The cycle at which each distribution tree, and each collection bus, is next free.
    tree_free_at: Vec<u64>,
    bus_free_at: Vec<u64>,
    /// The phases so far, each with the cycle at which it ends.
    phases: Vec<(UnitPhase, u64)>,
    /// How long the controller has waited for DRAM in the current phase.
    stalled_cycles: u64,
    /// Shows the user how many of the stationary values have been loaded.
    progress: Option<ProgressJob>,
}

impl<'u> Engine<'u> {
    pub fn new(unit: &'u FlexagonUnit, clock_ghz: f64, value_bytes: u64) -> Engine<'u> {
        let mut memory = UnitMemory::new(unit, clock_ghz, value_bytes);
        memory.counts.multiplications = vec![0; unit.multipliers];
        Engine {
            unit,
            memory,
            clock: 0,
            tree_free_at: vec![0; unit.dn_bw],
            bus_free_at: vec![0; unit.rn_bw],
            phases: Vec::new(),
            stalled_cycles: 0,
            progress: None,
        }
    }

    /// Advances the clock to the `arrival` of a load. The time past `earliest`, when it would have arrived without
    /// going to DRAM, counts as a stall.
    pub fn wait(&mut self, earliest: u64, arrival: u64) {
        (self.clock, self.stalled_cycles) =
            (arrival.max(earliest), self.stalled_cycles + arrival.saturating_sub(earliest));
    }

    /// Records that the cycles from the last phase up to `end` were spent in `phase`, and advances the clock to `end`.
    pub fn end_phase(&mut self, phase: UnitPhase, end: u64) -> Result<()> {
        sparsec_runtime::system::interrupt::check()?;
        let (start, stalled_cycles, counts) = (
            self.phases.last().map_or(0, |last| last.1),
            std::mem::take(&mut self.stalled_cycles),
            &mut self.memory.counts,
        );
        *(if phase == UnitPhase::Merge { &mut counts.merge_cycles } else { &mut counts.multiply_cycles }) +=
            end - start - stalled_cycles;
        fallible::reserve(&mut self.phases, 2)?;
        self.phases.extend((stalled_cycles > 0).then_some((UnitPhase::Stall, start + stalled_cycles)));
        self.phases.pop_if(|last| last.0 == phase);
        self.phases.push((phase, end));
        self.clock = end;
        Ok(())
    }

    /// Sends `count` values down a distribution tree, starting no earlier than `cycle`. Returns the cycle at which the
    /// last reaches its multiplier.
    pub fn distribute(&mut self, tree: usize, cycle: u64, count: u64) -> u64 {
        self.tree_free_at[tree] = self.tree_free_at[tree].max(cycle) + count;
        self.tree_free_at[tree]
    }

    /// Sends a value that is ready at `cycle` over a collection bus. Returns the cycle at which it reaches the
    /// controller.
    pub fn collect(&mut self, bus: usize, cycle: u64) -> u64 {
        let free = &mut self.bus_free_at[bus % self.unit.rn_bw];
        *free = cycle.max(*free) + 1;
        *free
    }

    /// The cycle by which the controller has accepted `count` values that all arrived at `cycle`. In each cycle it
    /// accepts half of the values that are waiting.
    pub fn drain_end(cycle: u64, count: usize) -> u64 {
        cycle + u64::from(usize::BITS - count.leading_zeros())
    }

    /// Starts a batch: configures the networks, and loads the values at `positions` of the left factor, which has
    /// `total` values, into the multipliers from `first_multiplier` on.
    pub fn load_stationary(&mut self, positions: &Range<usize>, total: usize, first_multiplier: usize) {
        self.progress
            .get_or_insert_with(|| ProgressJob::start("multiplying", Some(total as u64)))
            .reach(positions.start as u64);
        self.clock += 1;
        let arrival = self.memory.read_stationary(self.clock, positions.len() as u64, (total - positions.end) as u64);
        self.wait(self.memory.earliest(self.clock), arrival);
        for multiplier in first_multiplier..first_multiplier + positions.len() {
            self.distribute(self.unit.tree(multiplier), self.clock, 1);
        }
    }

    /// Multiplies each stationary value by a row of `right`. `stationary` gives the row and the value for each
    /// multiplier. The rows are streamed together, one element of each at a time. Returns the fiber of products that
    /// each multiplier makes.
    pub fn multiply<T: UnitElement>(
        &mut self,
        stationary: &[(u32, T)],
        right: &FiberMatrix<T>,
    ) -> Result<Vec<Vec<TimedValue<T>>>> {
        let mut products: Vec<Vec<TimedValue<T>>> = stationary
            .iter()
            .map(|&(row, _)| fallible::with_capacity(right.fiber(row as usize).len()))
            .collect::<Result<_>>()?;
        let mut active: Vec<(usize, Range<usize>)> =
            stationary.iter().map(|&(row, _)| right.fiber(row as usize)).enumerate().collect();
        active.retain(|(_, remaining)| !remaining.is_empty());
        while !active.is_empty() {
            let arrivals = active
                .iter()
                .map(|(_, remaining)| self.memory.read_streaming(self.clock, remaining.start..remaining.start + 1));
            let arrival = arrivals.max().unwrap_or(0);
            self.wait(self.memory.earliest(self.clock), arrival);
            active.retain_mut(|(multiplier, remaining)| {
                let (cycle, position) =
                    (self.distribute(self.unit.tree(*multiplier), self.clock, 1) + 1, remaining.start);
                products[*multiplier].push(TimedValue {
                    cycle,
                    coordinate: right.coordinates[position],
                    value: stationary[*multiplier].1.times(right.values[position]),
                });
                remaining.start += 1;
                remaining.start < remaining.end
            });
        }
        for (count, fiber) in self.memory.counts.multiplications.iter_mut().zip(&products) {
            *count += fiber.len() as u64;
            self.memory.counts.useful_products += fiber.len() as u64;
        }
        Ok(products)
    }

    /// Passes each fiber through a multiplier unchanged, which is how stored partial sums reach the merger tree. The
    /// fibers move together, one element of each at a time, and their cycles are updated in place.
    pub fn forward<T>(&mut self, fibers: &mut [Vec<TimedValue<T>>]) {
        let mut active: Vec<_> = fibers.iter_mut().map(|fiber| fiber.iter_mut()).enumerate().collect();
        while !active.is_empty() {
            active.retain_mut(|(multiplier, remaining)| {
                remaining
                    .next()
                    .map(|token| token.cycle = self.distribute(self.unit.tree(*multiplier), self.clock, 1) + 1)
                    .is_some()
            });
            self.clock += 1;
        }
    }

    /// Merges one sorted fiber from each multiplier in the merger tree, and sends the result over the root's collection
    /// bus.
    pub fn merge<T: UnitElement>(&mut self, mut fibers: Vec<Vec<TimedValue<T>>>) -> Result<Vec<TimedValue<T>>> {
        let mut levels = self.unit.multipliers.ilog2();
        while fibers.len() > 1 {
            fibers = fibers
                .chunks(2)
                .map(|pair| merge_node(&pair[0], pair.get(1).map_or(&[], Vec::as_slice)))
                .collect::<Result<_>>()?;
            levels -= 1;
        }
        let mut merged = fibers.pop().unwrap_or_default();
        merged.iter_mut().for_each(|token| token.cycle = self.collect(0, token.cycle + u64::from(levels)));
        Ok(merged)
    }

    /// Waits for the last writes. Returns the run's counts, and its phases with the cycle at which each ends.
    pub fn finish(mut self) -> (ProductCounts, Vec<(UnitPhase, u64)>) {
        let counts = self.memory.finish(self.clock);
        self.phases.extend((counts.cycles > self.clock).then_some((UnitPhase::Stall, counts.cycles)));
        (counts, self.phases)
    }
}

/// Simulates one node of the merger tree. In each cycle the node passes on the input with the smaller coordinate, or
/// the sum of both if their coordinates are equal. It cannot decide until both inputs have arrived, or one fiber has
/// ended.
fn merge_node<T: UnitElement>(mut left: &[TimedValue<T>], mut right: &[TimedValue<T>]) -> Result<Vec<TimedValue<T>>> {
    let (mut merged, mut cycle) = (fallible::with_capacity(left.len() + right.len())?, 0);
    while let (Some(&first), Some(&second)) = (left.first(), right.first()) {
        cycle = cycle.max(first.cycle).max(second.cycle) + 1;
        let (takes_left, takes_right) = (first.coordinate <= second.coordinate, second.coordinate <= first.coordinate);
        let passed = if takes_left { first } else { second };
        merged.push(TimedValue {
            cycle,
            value: if takes_left && takes_right { first.value.plus(second.value) } else { passed.value },
            ..passed
        });
        (left, right) = (&left[usize::from(takes_left)..], &right[usize::from(takes_right)..]);
    }
    for &token in left.iter().chain(right) {
        cycle = cycle.max(token.cycle) + 1;
        merged.push(TimedValue { cycle, ..token });
    }
    Ok(merged)
}
