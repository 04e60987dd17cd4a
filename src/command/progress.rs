//! Bars on a terminal, for the jobs that turn out to be long.

use std::io::IsTerminal;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use sparsec_runtime::system::progress::{self, Gauge};

/// A job that is over sooner is never shown.
const DELAY: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn show_on_a_terminal() {
    if std::io::stderr().is_terminal() {
        progress::watch(start);
    }
}

/// Runs `write` with the bars out of the way.
pub fn above_bars(write: impl FnOnce()) {
    BARS.suspend(write);
}

/// The bar is cleared when its job ends. The lock keeps it from appearing after that.
struct Running(ProgressBar, Arc<Mutex<bool>>);

impl Drop for Running {
    fn drop(&mut self) {
        *self.1.lock().unwrap_or_else(PoisonError::into_inner) = false;
        self.0.finish_and_clear();
        BARS.remove(&self.0);
    }
}

fn start(label: &str, size: Option<u64>) -> Gauge {
    let template = if size.is_some() {
        "{wide_msg} {bar:30} {percent:>3}% {elapsed:>4}"
    } else {
        "{spinner} {wide_msg} {prefix} {elapsed:>4}"
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::hidden().with_style(style).with_message(label.replace(char::is_control, "?"));
    size.into_iter().for_each(|size| bar.set_length(size));
    let running = Running(bar.clone(), Arc::new(Mutex::new(true)));
    let is_running = running.1.clone();
    // With no thread to spare, the job goes unseen.
    _ = thread::Builder::new().spawn(move || {
        thread::sleep(DELAY);
        let is_running = is_running.lock().unwrap_or_else(PoisonError::into_inner);
        is_running.then(|| BARS.add(bar).enable_steady_tick(TICK));
    });
    Box::new(move |done| {
        let Running(bar, _) = &running;
        if size.is_some() { bar.set_position(done) } else { bar.set_prefix(done.to_string()) }
    })
}
