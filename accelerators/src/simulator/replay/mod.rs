//! Computes the cycles of a grid on a machine with streams, after the grid has run.
//!
//! Tiles share HBM, so how long a transfer takes depends on what the other tiles move meanwhile. But what a tile does
//! never depends on timing. So the tiles first run in any order and record their [`TileEvent`]s, and this module
//! replays the events in the order of their cycles.

mod hbm;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use self::hbm::Hbm;
use super::machine::{ChannelTraffic, MachineDescription, Streams};
use crate::profile::{Activity, Interval};

/// One thing that a tile's processor does. `label` indexes the profile's labels.
#[derive(Clone, Copy)]
pub struct TileEvent {
    pub label: u32,
    pub action: TileAction,
}

#[derive(Clone, Copy)]
pub enum TileAction {
    Compute {
        cycles: u64,
    },
    /// Queues a transfer on the tile's channel, which runs its transfers one after another.
    Issue(ChannelTraffic),
    /// Waits until the transfer with this index among the tile's transfers has ended, and so all earlier ones too.
    Wait {
        transfer: usize,
    },
    Barrier,
}

/// The state of one tile in the replay, and the intervals that it has spent so far.
#[derive(Default)]
pub struct TileTimeline {
    pub clock: u64,
    pub intervals: Vec<Interval>,
    /// The index of the tile's first event that is not finished.
    next_event: usize,
    is_at_barrier: bool,
    /// The transfers that the tile has issued so far.
    issued: Vec<IssuedTransfer>,
    /// The cycle at which each finished transfer ended. They finish in order, so `ends.len()` indexes the current one.
    ends: Vec<u64>,
    /// The cycle at which the channel began its current transfer.
    transfer_start: u64,
}

#[derive(Clone, Copy)]
struct IssuedTransfer {
    label: u32,
    cycle: u64,
    traffic: ChannelTraffic,
}

/// The start or the end of a channel's current transfer. Within a cycle, ends come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TransferEdge {
    End,
    Start,
}

struct Replay<'a> {
    streams: &'a Streams,
    clock_ghz: f64,
    events: &'a [Vec<TileEvent>],
    tiles: Vec<TileTimeline>,
    hbm: Hbm,
    /// The starts and ends whose cycles are already known, as (cycle, edge, tile). The ends of transfers that use HBM
    /// are kept in `hbm` instead.
    due: BinaryHeap<Reverse<(u64, TransferEdge, usize)>>,
    /// For each core, how many of its tiles are at a barrier.
    arrived: Vec<usize>,
}

/// Replays each tile's `events` from the cycle `start`, and returns the tiles' timelines. The events cannot deadlock,
/// because the run that recorded them would have failed.
pub fn run(
    events: &[Vec<TileEvent>],
    start: u64,
    machine: &MachineDescription,
    streams: &Streams,
) -> Vec<TileTimeline> {
    let mut replay = Replay {
        streams,
        clock_ghz: machine.clock_ghz,
        events,
        tiles: events.iter().map(|_| TileTimeline { clock: start, ..TileTimeline::default() }).collect(),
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
            Some(Reverse((cycle, TransferEdge::Start, tile))) => replay.start_transfer(tile, cycle),
            Some(Reverse((cycle, TransferEdge::End, tile))) => replay.end_transfer(tile, cycle),
            None => return replay.tiles,
        }
    }
}

impl TileTimeline {
    /// Finishes the current event at the cycle `end`, or at once if `end` has passed. Any time that it took is recorded
    /// as an interval.
    fn finish(&mut self, activity: Activity, label: u32, end: u64) {
        self.intervals.extend((end > self.clock).then_some(Interval { activity, label, start: self.clock, end }));
        self.clock = self.clock.max(end);
        self.next_event += 1;
    }
}

impl Replay<'_> {
    fn cycles(&self, ns: f64) -> u64 {
        (ns * self.clock_ghz).ceil() as u64
    }

    /// Replays the events of the `ready` tiles, and of any that they release from a barrier, until each has to wait or
    /// has ended.
    fn resume(&mut self, mut ready: Vec<usize>) {
        let latency = self.cycles(self.streams.latency_ns);
        while let Some(tile_index) = ready.pop() {
            let tile = &mut self.tiles[tile_index];
            while let Some(&TileEvent { label, action }) = self.events[tile_index].get(tile.next_event) {
                match action {
                    TileAction::Compute { cycles } => tile.finish(Activity::Compute, label, tile.clock + cycles),
                    TileAction::Issue(traffic) => {
                        tile.finish(Activity::Compute, label, tile.clock + self.streams.issue_cycles);
                        let is_idle = tile.issued.len() == tile.ends.len();
                        self.due.extend(is_idle.then_some(Reverse((tile.clock, TransferEdge::Start, tile_index))));
                        tile.issued.push(IssuedTransfer { label, cycle: tile.clock, traffic });
                    }
                    TileAction::Wait { transfer } => match tile.ends.get(transfer) {
                        Some(end) => tile.finish(Activity::Wait, label, end + latency),
                        None => break,
                    },
                    TileAction::Barrier => {
                        if !std::mem::replace(&mut tile.is_at_barrier, true) {
                            ready.extend(self.arrive(tile_index));
                        }
                        break;
                    }
                }
            }
        }
    }

    /// Records that a tile has reached its core's barrier. If it is the last to arrive, returns all the core's tiles,
    /// which can then continue. Otherwise returns an empty range.
    fn arrive(&mut self, tile_index: usize) -> std::ops::Range<usize> {
        let size = self.streams.tiles_per_core as usize;
        let (core, group) =
            (tile_index / size, tile_index / size * size..self.tiles.len().min((tile_index / size + 1) * size));
        self.arrived[core] += 1;
        if self.arrived[core] < group.len() {
            return 0..0;
        }
        self.arrived[core] = 0;
        let last = self.tiles[group.clone()].iter().map(|tile| tile.clock).max().unwrap_or(0);
        for (tile, events) in self.tiles[group.clone()].iter_mut().zip(&self.events[group.clone()]) {
            tile.is_at_barrier = false;
            tile.finish(Activity::Sync, events[tile.next_event].label, last + self.streams.issue_cycles);
        }
        group
    }

    fn start_transfer(&mut self, tile_index: usize, cycle: u64) {
        let tile = &mut self.tiles[tile_index];
        tile.transfer_start = cycle;
        let ChannelTraffic { channel_ns, hbm_bytes } = tile.issued[tile.ends.len()].traffic;
        match (self.cycles(channel_ns), hbm_bytes as u64) {
            (cycles, 0) => self.due.push(Reverse((cycle + cycles, TransferEdge::End, tile_index))),
            (cycles, bytes) => self.hbm.start(cycle, tile_index, bytes, cycles),
        }
    }

    fn end_transfer(&mut self, tile_index: usize, cycle: u64) {
        let tile = &mut self.tiles[tile_index];
        let (label, start) = (tile.issued[tile.ends.len()].label, tile.transfer_start);
        tile.intervals.extend((cycle > start).then_some(Interval {
            activity: Activity::Transfer,
            label,
            start,
            end: cycle,
        }));
        tile.ends.push(cycle);
        let next = tile.issued.get(tile.ends.len());
        self.due.extend(next.map(|next| Reverse((cycle.max(next.cycle), TransferEdge::Start, tile_index))));
        self.resume(vec![tile_index]);
    }
}
