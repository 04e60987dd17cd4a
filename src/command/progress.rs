//! Shows progress bars on a terminal. A bar appears only once its job has run for a while, so short commands stay
//! quiet.

use std::io::IsTerminal;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use sparsec_runtime::system::progress::{self, Gauge};

/// How long a job runs before its bar appears.
const DELAY: Duration = Duration::from_millis(400);
/// How often a bar is redrawn.
const TICK: Duration = Duration::from_millis(100);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn show_on_a_terminal() {
    if std::io::stderr().is_terminal() {
        progress::watch(start);
    }
}

/// Hides the bars while `write` runs, so that its output is not mixed with them.
pub fn above_bars(write: impl FnOnce()) {
    BARS.suspend(write);
}

/// Clears a job's bar when it is dropped, at the end of the job.
struct BarGuard {
    bar: ProgressBar,
    /// The thread that shows the bar checks this under the lock, so the bar cannot appear after the job has ended.
    is_running: Arc<Mutex<bool>>,
}

impl Drop for BarGuard {
    fn drop(&mut self) {
        *self.is_running.lock().unwrap_or_else(PoisonError::into_inner) = false;
        self.bar.finish_and_clear();
        BARS.remove(&self.bar);
    }
}

/// Starts the bar for a job of `size` steps, or a spinner if the size is unknown. Returns the callback that updates it.
fn start(label: &str, size: Option<u64>) -> Gauge {
    let template = if size.is_some() {
        "{wide_msg} {bar:30} {percent:>3}% {elapsed:>4}"
    } else {
        "{spinner} {wide_msg} {prefix} {elapsed:>4}"
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::hidden().with_style(style).with_message(label.replace(char::is_control, "?"));
    size.into_iter().for_each(|size| bar.set_length(size));
    let is_running = Arc::new(Mutex::new(true));
    let guard = BarGuard { bar: bar.clone(), is_running: is_running.clone() };
    // If no thread can be started, the job simply runs without a bar.
    _ = thread::Builder::new().spawn(move || {
        thread::sleep(DELAY);
        let is_running = is_running.lock().unwrap_or_else(PoisonError::into_inner);
        is_running.then(|| BARS.add(bar).enable_steady_tick(TICK));
    });
    Box::new(move |done| {
        // Borrowing the whole guard moves all of it into the closure, so it is dropped when the job ends.
        let BarGuard { bar, .. } = &guard;
        if size.is_some() { bar.set_position(done) } else { bar.set_prefix(done.to_string()) }
    })
}
