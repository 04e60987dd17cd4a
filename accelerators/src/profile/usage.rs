//! Adds up the cycles that each tile spent in each activity. A run may have millions of intervals, so a report does
//! this once and takes its figures from the totals.

use super::units::ratio;
use super::{Activity, Interval, Profile, TileProfile};

/// The fraction of the used tiles' time that went to each activity. The fields other than `transfer` add up to 1,
/// unless the run took no cycles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimeShares {
    pub compute: f64,
    pub exchange: f64,
    pub sync: f64,
    pub wait: f64,
    pub idle: f64,
    /// Transfers overlap the other activities.
    pub transfer: f64,
}

impl TimeShares {
    /// The shares that add up to 1, with their names.
    pub(super) fn parts(&self) -> [(&'static str, f64); 5] {
        [
            (Activity::Compute.name(), self.compute),
            (Activity::Exchange.name(), self.exchange),
            (Activity::Sync.name(), self.sync),
            (Activity::Wait.name(), self.wait),
            ("idle", self.idle),
        ]
    }
}

/// The totals of a run: its length, and the load of each tile that was given work.
pub(super) struct Usage {
    pub cycles: u64,
    pub loads: Vec<TileLoad>,
}

/// The cycles of one tile in each activity.
pub(super) struct TileLoad {
    pub tile: usize,
    cycles: [u64; Activity::ALL.len()],
}

impl Usage {
    pub fn of(profile: &Profile) -> Self {
        let used = profile.tiles.iter().enumerate().filter(|(_, tile)| tile.is_used());
        let loads = used.map(|(tile_index, tile)| {
            let mut cycles = [0; Activity::ALL.len()];
            tile.disjoint_intervals().for_each(|interval| cycles[interval.activity as usize] += interval.cycles());
            TileLoad { tile: tile_index, cycles }
        });
        Self { cycles: profile.cycles, loads: loads.collect() }
    }

    /// The load of the busiest tile, or of the first among equals. `None` if no tile is used.
    pub fn slowest(&self) -> Option<&TileLoad> {
        self.loads.iter().rev().max_by_key(|load| load.busy())
    }

    /// The mean of `cycles` over the used tiles.
    pub fn mean(&self, cycles: impl Fn(&TileLoad) -> u64) -> f64 {
        ratio(self.loads.iter().map(|load| cycles(load) as f64).sum(), self.loads.len() as f64)
    }

    /// See [`Profile::balance`].
    pub fn balance(&self) -> f64 {
        match self.slowest().map_or(0, TileLoad::busy) {
            0 => 1.0,
            busiest => self.mean(TileLoad::busy) / busiest as f64,
        }
    }

    pub fn shares(&self) -> TimeShares {
        let share = |activity| ratio(self.mean(|load| load.spent(activity)), self.cycles as f64);
        TimeShares {
            compute: share(Activity::Compute),
            exchange: share(Activity::Exchange),
            sync: share(Activity::Sync),
            wait: share(Activity::Wait),
            idle: ratio(self.mean(|load| self.idle(load)), self.cycles as f64),
            transfer: share(Activity::Transfer),
        }
    }

    /// The cycles of the run in which a tile neither computes, exchanges, syncs nor waits.
    pub fn idle(&self, load: &TileLoad) -> u64 {
        self.cycles.saturating_sub(Activity::EXCLUSIVE.iter().map(|&activity| load.spent(activity)).sum())
    }
}

impl TileLoad {
    pub fn spent(&self, activity: Activity) -> u64 {
        self.cycles[activity as usize]
    }

    /// The tile's compute cycles or its transfer cycles, whichever are more. The two can overlap, so this is the least
    /// time that the tile's work could take.
    pub fn busy(&self) -> u64 {
        self.spent(Activity::Compute).max(self.spent(Activity::Transfer))
    }
}

impl Activity {
    pub(super) const ALL: [Self; 5] = [Self::Compute, Self::Exchange, Self::Sync, Self::Wait, Self::Transfer];
    /// The activities that cannot overlap: a tile is in at most one of them at a time.
    pub(super) const EXCLUSIVE: [Self; 4] = [Self::Compute, Self::Exchange, Self::Sync, Self::Wait];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Exchange => "exchange",
            Self::Sync => "sync",
            Self::Wait => "wait",
            Self::Transfer => "transfer",
        }
    }
}

impl Interval {
    pub(super) fn cycles(&self) -> u64 {
        self.end - self.start
    }

    pub(super) fn is_transfer(&self) -> bool {
        self.activity == Activity::Transfer
    }
}

impl TileProfile {
    /// Whether the tile was given work. A tile that only sends its share of a spread tensor, or only joins barriers,
    /// was not.
    pub(super) fn is_used(&self) -> bool {
        self.intervals.iter().any(|interval| matches!(interval.activity, Activity::Compute | Activity::Transfer))
    }

    /// The tile's intervals, trimmed so that no cycle counts twice: no two transfers overlap, and no two of the other
    /// intervals do. Empty intervals are left out.
    pub(super) fn disjoint_intervals(&self) -> impl Iterator<Item = Interval> {
        let mut ends = [0; 2];
        self.intervals.iter().filter_map(move |interval| {
            let end = &mut ends[usize::from(interval.is_transfer())];
            let start = interval.start.max(*end);
            *end = interval.end.max(*end);
            (start < interval.end).then_some(Interval { start, ..*interval })
        })
    }
}
