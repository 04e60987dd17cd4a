//! The range of cycles that a timeline shows. Intervals are averaged into a fixed number of columns, so that a chart's
//! size does not depend on the length of the run.

use crate::profile::{Activity, Interval, TileProfile};

/// The cycles `start..end`, divided into equal columns. The range is never empty.
#[derive(Clone, Copy)]
pub struct TimeWindow {
    pub start: u64,
    pub end: u64,
    pub columns: usize,
}

/// For each activity and column, the mean number of tiles in that activity.
pub type Occupancy = [Vec<f64>; Activity::ALL.len()];

impl TimeWindow {
    /// How far across the window `cycle` is, from 0 to 1.
    pub fn fraction(self, cycle: u64) -> f64 {
        (cycle.clamp(self.start, self.end) - self.start) as f64 / (self.end - self.start) as f64
    }

    /// How far across the window `cycle` is, measured in columns.
    pub fn position(self, cycle: u64) -> f64 {
        self.fraction(cycle) * self.columns as f64
    }

    pub fn first_cycle(self, column: usize) -> u64 {
        self.start + ((self.end - self.start) as f64 * column as f64 / self.columns as f64) as u64
    }

    /// The intervals of `tile` that overlap the window.
    pub fn intervals(self, tile: &TileProfile) -> impl Iterator<Item = Interval> {
        tile.disjoint_intervals().filter(move |interval| interval.start < self.end && interval.end > self.start)
    }

    pub fn occupancy<'a>(self, tiles: impl IntoIterator<Item = &'a TileProfile>) -> Occupancy {
        let mut occupancy = Activity::ALL.map(|_| vec![0.0; self.columns]);
        for tile in tiles {
            for interval in self.intervals(tile) {
                let (left, right) = (self.position(interval.start), self.position(interval.end));
                let columns = &mut occupancy[interval.activity as usize];
                for (column, tiles) in columns.iter_mut().enumerate().take(right as usize + 1).skip(left as usize) {
                    *tiles += right.min(column as f64 + 1.0) - left.max(column as f64);
                }
            }
        }
        occupancy
    }
}
