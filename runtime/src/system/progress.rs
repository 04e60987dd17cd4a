//! How far long jobs have come, for whoever wants to show it.

use std::sync::OnceLock;

/// Takes how much of a job is done. It is dropped when the job ends.
pub type Gauge = Box<dyn Fn(u64) + Send + Sync>;

/// Makes a gauge from a job's label and, where that is known, its size.
pub type Watcher = fn(&str, Option<u64>) -> Gauge;

static WATCHER: OnceLock<Watcher> = OnceLock::new();

/// Only the first call in a process counts.
pub fn watch(watcher: Watcher) {
    _ = WATCHER.set(watcher);
}

pub struct ProgressJob(Option<Gauge>);

impl ProgressJob {
    pub fn start(label: &str, size: Option<u64>) -> ProgressJob {
        ProgressJob(WATCHER.get().map(|watcher| watcher(label, size)))
    }

    pub fn reach(&self, done: u64) {
        self.0.iter().for_each(|gauge| gauge(done));
    }
}
