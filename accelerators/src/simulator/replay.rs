//! The cycles of a grid on a machine with streams.
//!
//! Tiles share HBM, so how long a transfer takes depends on what the others move meanwhile. What a tile does never depends
//! on time, though. So the tiles first run in any order and record their [`Event`]s, which are replayed here in the order
//! of their cycles.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::hbm::Hbm;
use super::{MachineDescription, Streams, Traffic};
use crate::profile::{Activity, Interval};

/// One thing that a tile's processor does. `label` is what the profile calls it.
#[derive(Clone, Copy)]
pub struct Event {
    pub label: u32,
    pub action: Action,
}

#[derive(Clone, Copy)]
pub enum Action {
    Compute {
        cycles: u64,
    },
    /// Hands the tile's next transfer to its channel, which takes them one after another.
    Issue(Traffic),
    /// Until the flag shows the tile's transfer with this number, and so all before it.
    Wait {
        transfer: usize,
    },
    Barrier,
}

/// What one tile has done so far.
#[derive(Default)]
pub struct Timeline {
    pub clock: u64,
    pub intervals: Vec<Interval>,
    /// How many of its events are over.
    done: usize,
    is_at_barrier: bool,
    /// The transfers that it has issued, and the cycle at which each has ended.
    issued: Vec<Issued>,
    ends: Vec<u64>,
    /// When its channel began the first transfer that has not ended.
    began: u64,
}

#[derive(Clone, Copy)]
struct Issued {
    label: u32,
    cycle: u64,
    traffic: Traffic,
}

/// What happens to the transfer at the head of a channel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    End,
    Start,
}

struct Replay<'a> {
    streams: &'a Streams,
    clock_ghz: f64,
    events: &'a [Vec<Event>],
    tiles: Vec<Timeline>,
    hbm: Hbm,
    /// Edges whose cycles do not depend on HBM, each with its tile.
    due: BinaryHeap<Reverse<(u64, Edge, usize)>>,
    /// For each core, how many of its tiles are at a barrier.
    arrived: Vec<usize>,
}

/// The timeline of each tile, given its `events`, from the cycle `start`. The recording has ruled out a deadlock.
pub fn run(events: &[Vec<Event>], start: u64, machine: &MachineDescription, streams: &Streams) -> Vec<Timeline> {
    let mut replay = Replay {
        streams,
        clock_ghz: machine.clock_ghz,
        events,
        tiles: events.iter().map(|_| Timeline { clock: start, ..Timeline::default() }).collect(),
        hbm: Hbm::new(streams.hbm_gb_per_s / machine.clock_ghz),
        due: BinaryHeap::new(),
        arrived: vec![0; events.len().div_ceil(streams.tiles_per_core as usize)],
    };
    replay.resume((0..events.len()).collect());
    loop {
        let next = replay.due.peek().map(|due| due.0);
        if let Some((cycle, tile)) = replay.hbm.next_end().filter(|end| next.is_none_or(|next| end.0 <= next.0)) {
            replay.hbm.end(cycle);
            replay.end_transfer(tile, cycle);
            continue;
        }
        match replay.due.pop() {
            Some(Reverse((cycle, Edge::Start, tile))) => replay.start_transfer(tile, cycle),
            Some(Reverse((cycle, Edge::End, tile))) => replay.end_transfer(tile, cycle),
            None => return replay.tiles,
        }
    }
}

impl Timeline {
    /// Ends the event with this `label` at the cycle `end`, if that is later than the clock.
    fn finish(&mut self, activity: Activity, label: u32, end: u64) {
        self.intervals.extend((end > self.clock).then_some(Interval { activity, label, start: self.clock, end }));
        self.clock = self.clock.max(end);
        self.done += 1;
    }
}

impl Replay<'_> {
    fn cycles(&self, ns: f64) -> u64 {
        (ns * self.clock_ghz).ceil() as u64
    }

    /// Runs the processors of these tiles, and of those that they free from a barrier, until each has to wait.
    fn resume(&mut self, mut ready: Vec<usize>) {
        let latency = self.cycles(self.streams.latency_ns);
        while let Some(number) = ready.pop() {
            let tile = &mut self.tiles[number];
            while let Some(&Event { label, action }) = self.events[number].get(tile.done) {
                match action {
                    Action::Compute { cycles } => tile.finish(Activity::Compute, label, tile.clock + cycles),
                    Action::Issue(traffic) => {
                        tile.finish(Activity::Compute, label, tile.clock + self.streams.issue_cycles);
                        let is_idle = tile.issued.len() == tile.ends.len();
                        self.due.extend(is_idle.then_some(Reverse((tile.clock, Edge::Start, number))));
                        tile.issued.push(Issued { label, cycle: tile.clock, traffic });
                    }
                    Action::Wait { transfer } => match tile.ends.get(transfer) {
                        Some(end) => tile.finish(Activity::Wait, label, end + latency),
                        None => break,
                    },
                    Action::Barrier => {
                        if !std::mem::replace(&mut tile.is_at_barrier, true) {
                            ready.extend(self.arrive(number));
                        }
                        break;
                    }
                }
            }
        }
    }

    /// Counts a tile in at its core's barrier. Returns the tiles that go on, which are none until the last has come.
    fn arrive(&mut self, number: usize) -> std::ops::Range<usize> {
        let size = self.streams.tiles_per_core as usize;
        let (core, group) = (number / size, number / size * size..self.tiles.len().min((number / size + 1) * size));
        self.arrived[core] += 1;
        if self.arrived[core] < group.len() {
            return 0..0;
        }
        self.arrived[core] = 0;
        let last = self.tiles[group.clone()].iter().map(|tile| tile.clock).max().unwrap_or(0);
        for (tile, events) in self.tiles[group.clone()].iter_mut().zip(&self.events[group.clone()]) {
            tile.is_at_barrier = false;
            tile.finish(Activity::Sync, events[tile.done].label, last + self.streams.issue_cycles);
        }
        group
    }

    fn start_transfer(&mut self, number: usize, cycle: u64) {
        let tile = &mut self.tiles[number];
        tile.began = cycle;
        let Traffic { channel_ns, hbm_bytes } = tile.issued[tile.ends.len()].traffic;
        match (self.cycles(channel_ns), hbm_bytes as u64) {
            (cycles, 0) => self.due.push(Reverse((cycle + cycles, Edge::End, number))),
            (cycles, bytes) => self.hbm.start(cycle, number, bytes, cycles),
        }
    }

    fn end_transfer(&mut self, number: usize, cycle: u64) {
        let tile = &mut self.tiles[number];
        let (label, start) = (tile.issued[tile.ends.len()].label, tile.began);
        tile.intervals.extend((cycle > start).then_some(Interval {
            activity: Activity::Transfer,
            label,
            start,
            end: cycle,
        }));
        tile.ends.push(cycle);
        let next = tile.issued.get(tile.ends.len());
        self.due.extend(next.map(|next| Reverse((cycle.max(next.cycle), Edge::Start, number))));
        self.resume(vec![number]);
    }
}
