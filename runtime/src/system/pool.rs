//! The thread pool that runs parallel loops. Its threads persist, because starting one costs more than a small kernel.
//!
//! A job is a set of numbered tasks. The caller runs tasks too, and waits only for the workers that have joined its
//! job, so a worker that is slow to wake delays nobody. One job runs at a time; a caller that finds the pool busy runs
//! its tasks alone.
//!
//! A task's panic reaches the caller, whichever thread ran it. An interrupt of the caller is seen by the workers too.
//!
//! Invariant: a worker holds a reference to the job only while it is counted in `STATE`. It can join the count only
//! while the job is open, and the caller neither returns nor unwinds until the job is closed and the count is zero.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError, TryLockError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::interrupt::{SharedWatch, ThrottledCheck};

/// How long an idle worker polls before it sleeps. Waking one costs tens of microseconds, as much as a small kernel.
const IDLE_SPIN_TIME: Duration = Duration::from_micros(300);

/// Bits 0 to 15 count the workers in the current job, bit 16 says whether more may join, and the higher bits are the
/// job's serial number.
static STATE: AtomicU64 = AtomicU64::new(0);
const OPEN: u64 = 1 << 16;
const SERIAL: u64 = 1 << 17;

static JOB: AtomicPtr<PoolJob<'static>> = AtomicPtr::new(std::ptr::null_mut());

/// The worker threads. The caller that holds this lock has the use of the pool.
static WORKERS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());

/// Set in the child of a `fork`, which inherits the list of workers but none of their threads.
static HAS_FORKED: AtomicBool = AtomicBool::new(false);
static WATCH_FOR_FORKS: Once = Once::new();

extern "C" fn note_fork() {
    HAS_FORKED.store(true, Ordering::Relaxed);
}

struct PoolJob<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    /// The tasks are divided evenly among the threads. This counts, for each thread's share, the tasks that have been
    /// claimed.
    claimed: SmallVec<[AtomicUsize; 16]>,
    watch: SharedWatch,
    /// The first panic on any worker.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl PoolJob<'_> {
    /// Runs tasks until none is left. A thread starts on its share, whose data its cache holds from the last call, and
    /// then steals from the other threads' shares.
    fn work(&self, thread: usize) {
        let threads = self.claimed.len();
        for owner in (thread..threads).chain(0..thread) {
            let (first, end) = (self.tasks * owner / threads, self.tasks * (owner + 1) / threads);
            let claim = || Some(first + self.claimed[owner].fetch_add(1, Ordering::Relaxed)).filter(|&task| task < end);
            std::iter::from_fn(claim).for_each(self.task);
        }
    }
}

/// Calls `task` once with each index in `0..tasks`, on up to `threads` threads, and returns when all have finished.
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
        WATCH_FOR_FORKS.call_once(|| crate::system::host::after_each_fork(note_fork));
        let thread_index = workers.len() + 1;
        // If no thread can be started, the job runs on fewer threads, and gives the same result.
        let Ok(worker) =
            thread::Builder::new().name(format!("sparsec-{thread_index}")).spawn(move || run_worker(thread_index))
        else {
            break;
        };
        workers.push(worker.thread().clone());
    }
    let claimed = (0..threads).map(|_| AtomicUsize::new(0)).collect();
    let job = PoolJob { task, tasks, claimed, watch: SharedWatch::of_this_thread(), panic: Mutex::new(None) };
    JOB.store(std::ptr::from_ref(&job).cast_mut().cast(), Ordering::Relaxed);
    STATE.fetch_add(SERIAL | OPEN, Ordering::Release);
    let guard = CloseOnUnwind;
    workers.iter().take(threads - 1).for_each(Thread::unpark);
    job.work(0);
    // Only this thread can run the interrupt hook, so it keeps checking while it waits. It can ignore the result,
    // because a task that is interrupted reports that itself.
    let mut steps = ThrottledCheck::default();
    close_job(|| _ = steps.check());
    std::mem::forget(guard);
    if let Some(panic) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(panic);
    }
}

/// Stops more workers from joining the job, and waits for those that have joined to leave.
fn close_job(mut while_waiting: impl FnMut()) {
    STATE.fetch_and(!OPEN, Ordering::Relaxed);
    let mut polls = 0;
    while !STATE.load(Ordering::Acquire).is_multiple_of(OPEN) {
        pause(&mut polls);
        while_waiting();
    }
}

/// Closes the job if the caller unwinds.
struct CloseOnUnwind;

impl Drop for CloseOnUnwind {
    fn drop(&mut self) {
        close_job(|| ());
    }
}

/// One step of a spin wait. Every 256th step yields the core, in case the thread that is being waited for needs it.
fn pause(polls: &mut u32) {
    *polls = polls.wrapping_add(1);
    if polls.is_multiple_of(256) { thread::yield_now() } else { std::hint::spin_loop() }
}

/// The main loop of a worker, which joins each job at most once. Thread 0 is the caller, so `thread_index` starts at 1.
fn run_worker(thread_index: usize) {
    let (mut last_serial, mut idle_since, mut polls) = (0, Instant::now(), 0);
    loop {
        let state = STATE.load(Ordering::Relaxed);
        if state & OPEN == 0 || state / SERIAL == last_serial {
            if idle_since.elapsed() < IDLE_SPIN_TIME {
                pause(&mut polls);
            } else {
                thread::park();
                idle_since = Instant::now();
            }
        } else if STATE.compare_exchange_weak(state, state + 1, Ordering::Acquire, Ordering::Relaxed).is_ok() {
            // SAFETY: this worker is counted in the open job, so by the invariant the job outlives the reference.
            let job = unsafe { &*JOB.load(Ordering::Relaxed) };
            if thread_index < job.claimed.len() {
                // SAFETY: the caller's watched work cannot end before the job does.
                let work = || unsafe { job.watch.during(|| job.work(thread_index)) };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
                    job.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic);
                }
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

    /// Runs `on_a_worker` on a worker thread, while the caller only waits.
    fn with_a_worker(on_a_worker: impl Fn() + Sync) {
        let (caller, has_started) = (thread::current().id(), AtomicBool::new(false));
        // Another test may have the pool, or the worker may be slow to wake.
        while !has_started.load(Ordering::Relaxed) {
            run_tasks(2, 2, &|_| match thread::current().id() == caller {
                true => thread::sleep(Duration::from_millis(1)),
                false => {
                    has_started.store(true, Ordering::Relaxed);
                    on_a_worker();
                }
            });
        }
    }

    #[test]
    fn a_workers_panic_reaches_the_caller_and_the_worker_lives_on() {
        for _ in 0..2 {
            let error = crate::catch_panic(|| with_a_worker(|| panic!("on a worker"))).unwrap_err();
            assert_eq!(error.message, "a fault in sparsec: on a worker");
        }
    }

    #[test]
    fn a_caller_that_is_waiting_can_stop_its_workers() {
        let is_waiting = AtomicBool::new(false);
        let until_stopped = || {
            is_waiting.store(true, Ordering::Relaxed);
            while crate::system::interrupt::check().is_ok() {}
        };
        crate::system::interrupt::watch(|| is_waiting.load(Ordering::Relaxed), || with_a_worker(until_stopped));
    }
}
