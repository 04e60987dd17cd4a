//! The headline figures of a run, such as its rates and balance, which the reports and the JSON output share.

use super::units::ratio;
use super::usage::Usage;
use super::{Activity, Profile, TimeShares};

impl Profile {
    /// The rate of arithmetic on stored entries, in TFLOP/s. `None` if the rate is unknown or 0.
    pub fn tflops(&self) -> Option<f64> {
        Some(ratio(self.operations?, self.seconds()) / 1e12).filter(|&rate| rate > 0.0)
    }

    /// The rate at which the machine writes results, in GB/s.
    pub fn gb_per_s(&self) -> f64 {
        ratio(self.result_bytes as f64, self.seconds()) / 1e9
    }

    /// The rate at which HBM was read and written, and then HBM's peak rate, in GB/s. `None` on a machine without HBM.
    pub fn hbm_gb_per_s(&self) -> Option<[f64; 2]> {
        self.hbm.map(|hbm| [ratio(hbm.bytes, self.seconds()) / 1e9, hbm.peak_gb_per_s])
    }

    /// The mean busy cycles of the used tiles, divided by those of the busiest tile. Returns 1 if no tile is busy.
    ///
    /// A tile's busy cycles are its compute cycles or its transfer cycles, whichever are more.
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

    /// How the used tiles' time divides among the activities.
    pub fn shares(&self) -> TimeShares {
        Usage::of(self).shares()
    }

    /// Converts `cycles` to simulated seconds. Returns 0 if the clock rate is 0.
    pub(super) fn seconds_of(&self, cycles: u64) -> f64 {
        ratio(cycles as f64, self.clock_hz)
    }

    /// The text of an interval's label, or the name of its activity if the label is out of range.
    pub(super) fn label_text(&self, label: u32, activity: Activity) -> &str {
        self.labels.get(label as usize).map_or(activity.name(), String::as_str)
    }
}
