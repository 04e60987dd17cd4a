//! Progress reports from long jobs, such as reading a large file. The command installs a [`Watcher`] to draw progress
//! bars; without one, reports are discarded.

use std::sync::OnceLock;

/// A callback that is told how much of a job is done. It is dropped when the job ends.
pub type Gauge = Box<dyn Fn(u64) + Send + Sync>;

/// Makes the gauge for a job from the job's label and its total size, if that is known.
pub type Watcher = fn(&str, Option<u64>) -> Gauge;

static WATCHER: OnceLock<Watcher> = OnceLock::new();

/// Installs the watcher for the process. Only the first call has any effect.
pub fn watch(watcher: Watcher) {
    _ = WATCHER.set(watcher);
}

/// A running job's handle for reporting progress. Dropping it ends the job.
pub struct ProgressJob(Option<Gauge>);

impl ProgressJob {
    pub fn start(label: &str, size: Option<u64>) -> ProgressJob {
        ProgressJob(WATCHER.get().map(|watcher| watcher(label, size)))
    }

    /// Reports the total done so far, in the same unit as the job's size.
    pub fn reach(&self, done: u64) {
        self.0.iter().for_each(|gauge| gauge(done));
    }
}
