//! The persistent threads that run parallel loops.
//!
//! The caller works too, and waits only for workers that have joined its job, so a worker that is slow to wake
//! delays nobody. One job runs at a time; a caller that finds the pool busy runs its tasks alone.
//!
//! Invariant: a worker holds a reference to the job only while it is counted in `STATE`. It can be counted only while
//! the job is open, and the caller neither returns nor unwinds until the job is closed and the count is zero.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError, TryLockError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

/// How long an idle worker polls before it sleeps. Waking one costs tens of microseconds, as much as a small kernel.
const POLL_FOR: Duration = Duration::from_micros(300);

/// From the lowest bit: how many workers are in the job, whether it is open, and its serial number.
static STATE: AtomicU64 = AtomicU64::new(0);
const OPEN: u64 = 1 << 16;
const SERIAL: u64 = 1 << 17;

static JOB: AtomicPtr<Job<'static>> = AtomicPtr::new(std::ptr::null_mut());

/// Whoever holds this lock owns the pool.
static WORKERS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());

/// Whether this process is a copy, which has none of the workers.
static HAS_FORKED: AtomicBool = AtomicBool::new(false);
static WATCH_FOR_FORKS: Once = Once::new();

extern "C" fn note_fork() {
    HAS_FORKED.store(true, Ordering::Relaxed);
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    /// For each thread, how many of its own tasks have been claimed.
    claimed: SmallVec<[AtomicUsize; 16]>,
}

impl Job<'_> {
    /// A thread starts on its own tasks, whose data its cache holds from the last call, then helps with the others'.
    fn work(&self, thread: usize) {
        let threads = self.claimed.len();
        for owner in (thread..threads).chain(0..thread) {
            let (first, end) = (self.tasks * owner / threads, self.tasks * (owner + 1) / threads);
            let claim = || Some(first + self.claimed[owner].fetch_add(1, Ordering::Relaxed)).filter(|&task| task < end);
            std::iter::from_fn(claim).for_each(self.task);
        }
    }
}

/// Calls `task` once for each number below `tasks`, on up to `threads` threads.
pub fn run_tasks(threads: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = threads.min(tasks);
    let mut workers = match (threads > 1).then(|| WORKERS.try_lock()) {
        Some(Ok(workers)) => workers,
        Some(Err(TryLockError::Poisoned(poisoned))) => PoisonError::into_inner(poisoned),
        None | Some(Err(TryLockError::WouldBlock)) => return (0..tasks).for_each(task),
    };
    if HAS_FORKED.swap(false, Ordering::Relaxed) {
        workers.clear();
    }
    while workers.len() + 1 < threads {
        WATCH_FOR_FORKS.call_once(|| crate::host::after_each_fork(note_fork));
        let number = workers.len() + 1;
        // Fewer threads than asked for give the same result.
        let Ok(worker) = thread::Builder::new().name(format!("sparsec-{number}")).spawn(move || serve(number)) else {
            break;
        };
        workers.push(worker.thread().clone());
    }
    let job = Job { task, tasks, claimed: (0..threads).map(|_| AtomicUsize::new(0)).collect() };
    JOB.store(std::ptr::from_ref(&job).cast_mut().cast(), Ordering::Relaxed);
    STATE.fetch_add(SERIAL | OPEN, Ordering::Release);
    let _closer = Closer;
    workers.iter().take(threads - 1).for_each(Thread::unpark);
    job.work(0);
}

/// Closes the job and waits for its workers, however the caller leaves.
struct Closer;

impl Drop for Closer {
    fn drop(&mut self) {
        STATE.fetch_and(!OPEN, Ordering::Relaxed);
        let mut polls = 0;
        while !STATE.load(Ordering::Acquire).is_multiple_of(OPEN) {
            pause(&mut polls);
        }
    }
}

/// Now and then gives up the core, in case the thread that is being waited for needs it.
fn pause(polls: &mut u32) {
    *polls = polls.wrapping_add(1);
    if polls.is_multiple_of(256) { thread::yield_now() } else { std::hint::spin_loop() }
}

/// `extern "C"` turns a task's panic into an abort, where unwinding would leave the caller waiting for ever.
extern "C" fn serve(number: usize) {
    let (mut last_serial, mut idle_since, mut polls) = (0, Instant::now(), 0);
    loop {
        let state = STATE.load(Ordering::Relaxed);
        if state & OPEN == 0 || state / SERIAL == last_serial {
            if idle_since.elapsed() < POLL_FOR {
                pause(&mut polls);
            } else {
                thread::park();
                idle_since = Instant::now();
            }
        } else if STATE.compare_exchange_weak(state, state + 1, Ordering::Acquire, Ordering::Relaxed).is_ok() {
            // SAFETY: this worker is counted in the open job, so by the invariant the job outlives the reference.
            let job = unsafe { &*JOB.load(Ordering::Relaxed) };
            if number < job.claimed.len() {
                job.work(number);
                idle_since = Instant::now();
            }
            last_serial = state / SERIAL;
            STATE.fetch_sub(1, Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whoever_else_is_calling() {
        thread::scope(|scope| {
            for threads in 1..=4 {
                scope.spawn(move || {
                    for tasks in 0..200 {
                        let runs: Vec<AtomicUsize> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                        run_tasks(threads, tasks, &|task| _ = runs[task].fetch_add(1, Ordering::Relaxed));
                        assert!(
                            runs.iter().all(|count| count.load(Ordering::Relaxed) == 1),
                            "{tasks} tasks on {threads} threads"
                        );
                    }
                });
            }
        });
    }
}
