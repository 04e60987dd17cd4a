//! Adds up the intervals of each tile. There may be millions, so a report does this once.

use super::units::ratio;
use super::{Activity, Interval, Profile, TileProfile};

/// How the time of the used tiles divides, in fractions of it. All but `transfer` add up to 1, unless there is no time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares {
    pub compute: f64,
    pub exchange: f64,
    pub sync: f64,
    pub wait: f64,
    pub idle: f64,
    /// This overlaps the others.
    pub transfer: f64,
}

impl Shares {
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

/// The used tiles of a run.
pub(super) struct Usage {
    pub cycles: u64,
    pub loads: Vec<Load>,
}

/// The cycles of one tile in each activity.
pub(super) struct Load {
    pub tile: usize,
    cycles: [u64; Activity::ALL.len()],
}

impl Usage {
    pub fn of(profile: &Profile) -> Self {
        let used = profile.tiles.iter().enumerate().filter(|(_, tile)| tile.is_used());
        let loads = used.map(|(number, tile)| {
            let mut cycles = [0; Activity::ALL.len()];
            tile.disjoint_intervals().for_each(|interval| cycles[interval.activity as usize] += interval.cycles());
            Load { tile: number, cycles }
        });
        Self { cycles: profile.cycles, loads: loads.collect() }
    }

    /// The first of the busiest tiles.
    pub fn slowest(&self) -> Option<&Load> {
        self.loads.iter().rev().max_by_key(|load| load.busy())
    }

    pub fn mean(&self, cycles: impl Fn(&Load) -> u64) -> f64 {
        ratio(self.loads.iter().map(|load| cycles(load) as f64).sum(), self.loads.len() as f64)
    }

    pub fn balance(&self) -> f64 {
        match self.slowest().map_or(0, Load::busy) {
            0 => 1.0,
            most => self.mean(Load::busy) / most as f64,
        }
    }

    pub fn shares(&self) -> Shares {
        let share = |activity| ratio(self.mean(|load| load.spent(activity)), self.cycles as f64);
        Shares {
            compute: share(Activity::Compute),
            exchange: share(Activity::Exchange),
            sync: share(Activity::Sync),
            wait: share(Activity::Wait),
            idle: ratio(self.mean(|load| self.idle(load)), self.cycles as f64),
            transfer: share(Activity::Transfer),
        }
    }

    pub fn idle(&self, load: &Load) -> u64 {
        self.cycles.saturating_sub(Activity::EXCLUSIVE.iter().map(|&activity| load.spent(activity)).sum())
    }
}

impl Load {
    pub fn spent(&self, activity: Activity) -> u64 {
        self.cycles[activity as usize]
    }

    /// Compute and transfers overlap, so the longer of them is the least that the tile could take.
    pub fn busy(&self) -> u64 {
        self.spent(Activity::Compute).max(self.spent(Activity::Transfer))
    }
}

impl Activity {
    pub(super) const ALL: [Self; 5] = [Self::Compute, Self::Exchange, Self::Sync, Self::Wait, Self::Transfer];
    /// A tile is in at most one of these at a time.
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
    /// A tile that only serves its share of a spread tensor, or only joins barriers, was given no work.
    pub(super) fn is_used(&self) -> bool {
        self.intervals.iter().any(|interval| matches!(interval.activity, Activity::Compute | Activity::Transfer))
    }

    /// The intervals that take time, each cut to begin where the last of its lane ended, so no cycle counts twice.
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
