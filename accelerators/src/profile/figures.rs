//! The headline figures of a run.

use super::units::ratio;
use super::usage::Usage;
use super::{Activity, Profile, Shares};

impl Profile {
    /// The rate of arithmetic on stored entries, unless that is unknown or 0.
    pub fn tflops(&self) -> Option<f64> {
        Some(ratio(self.operations?, self.seconds()) / 1e12).filter(|&rate| rate > 0.0)
    }

    /// The rate at which results are made.
    pub fn gb_per_s(&self) -> f64 {
        ratio(self.result_bytes as f64, self.seconds()) / 1e9
    }

    /// The rate at which HBM is read and written, and the most that it could be, on a machine that has HBM.
    pub fn hbm_gb_per_s(&self) -> Option<[f64; 2]> {
        self.hbm.map(|hbm| [ratio(hbm.bytes, self.seconds()) / 1e9, hbm.peak_gb_per_s])
    }

    /// The mean of the used tiles' busy cycles over the most of any, or 1 if none is busy.
    ///
    /// A tile's busy cycles are those of its compute, or of its transfers where they take longer.
    pub fn balance(&self) -> f64 {
        Usage::of(self).balance()
    }

    /// The bytes in the fullest tile.
    pub fn peak_memory(&self) -> u64 {
        self.tiles.iter().map(|tile| tile.memory.total()).max().unwrap_or(0)
    }

    /// How many tiles compute or transfer.
    pub fn tiles_used(&self) -> usize {
        self.tiles.iter().filter(|tile| tile.is_used()).count()
    }

    pub fn shares(&self) -> Shares {
        Usage::of(self).shares()
    }

    /// The simulated time of `cycles`, or 0 if there is no clock.
    pub(super) fn seconds_of(&self, cycles: u64) -> f64 {
        ratio(cycles as f64, self.clock_hz)
    }

    /// The text of an interval's label, or else the name of its activity.
    pub(super) fn label_text(&self, label: u32, activity: Activity) -> &str {
        self.labels.get(label as usize).map_or(activity.name(), String::as_str)
    }
}
