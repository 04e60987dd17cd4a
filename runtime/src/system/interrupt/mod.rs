//! Stopping long work early.
//!
//! A caller *watches* some work with a hook. Long loops [`check`] now and then. On the caller's own thread that runs the
//! hook, if it is due, and a hook that says to stop raises a flag. The pool's workers only read the flag. Generated code
//! cannot afford a call in its loops, so it waits for the `ticker` before it checks.
//!
//! Invariant: a thread's `WATCH` points only at a flag and a hook that outlive the [`Watch::during`] that has set it.

pub mod ticker;

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::float_flags;
use crate::{Error, ErrorKind, Result};

/// How long work runs before each call of its hook, which may be as slow as taking Python's lock.
const PERIOD: Duration = Duration::from_millis(100);

struct Hook<'a> {
    should_stop: RefCell<&'a mut dyn FnMut() -> bool>,
    /// `None` until the first check, so that work which makes none never reads the clock.
    due: Cell<Option<Instant>>,
    /// The watch that this one is inside, which can stop the work too.
    outer: Option<Watch>,
}

#[derive(Clone, Copy)]
struct Watch {
    is_stopped: NonNull<AtomicBool>,
    /// `None` on a worker.
    hook: Option<NonNull<Hook<'static>>>,
}

thread_local!(static WATCH: Cell<Option<Watch>> = const { Cell::new(None) });

impl Watch {
    /// Runs `work` under `watch`, and then puts back the thread's own, also after a panic.
    ///
    /// # Safety
    ///
    /// The watch's flag and hook must live until this returns, and the hook must be this thread's.
    unsafe fn during<T>(watch: Option<Watch>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Watch>);
        impl Drop for Restore {
            fn drop(&mut self) {
                WATCH.set(self.0);
            }
        }
        let _restore = Restore(WATCH.replace(watch));
        work()
    }

    fn is_stopped(self) -> bool {
        // SAFETY: a watch is reached only from `WATCH`, or from a hook inside its `during`, so by the invariant both live.
        let (is_stopped, hook) = unsafe { (self.is_stopped.as_ref(), self.hook.map(|hook| hook.as_ref())) };
        if !is_stopped.load(Ordering::Relaxed) && hook.is_some_and(Hook::says_to_stop) {
            is_stopped.store(true, Ordering::Relaxed);
        }
        is_stopped.load(Ordering::Relaxed)
    }
}

impl Hook<'_> {
    fn says_to_stop(&self) -> bool {
        if self.outer.is_some_and(Watch::is_stopped) {
            return true;
        }
        let (now, due) = (Instant::now(), self.due.get());
        if due.is_some_and(|due| now < due) {
            return false;
        }
        let ask = || float_flags::preserved(|| self.should_stop.borrow_mut()());
        // SAFETY: there is no watch to outlive. The hook runs under none, since it may start work of its own.
        let stops = due.is_some() && unsafe { Watch::during(None, ask) };
        self.due.set(Some(Instant::now() + PERIOD));
        stops
    }
}

/// Runs `work`, whose checks fail once `should_stop` has returned true. That is called only on this thread.
pub fn watch<T>(mut should_stop: impl FnMut() -> bool, work: impl FnOnce() -> T) -> T {
    let is_stopped = AtomicBool::new(false);
    let hook = Hook { should_stop: RefCell::new(&mut should_stop), due: Cell::new(None), outer: WATCH.get() };
    let watch = Watch { is_stopped: NonNull::from(&is_stopped), hook: Some(NonNull::from(&hook).cast()) };
    // SAFETY: both are in this frame.
    unsafe { Watch::during(Some(watch), work) }
}

/// Fails if the work that this thread is doing has been stopped. It may run the hook, so hold no shared lock.
pub fn check() -> Result<()> {
    match WATCH.get().is_some_and(Watch::is_stopped) {
        true => Err(Error::new(ErrorKind::Interrupted, "the call was interrupted")),
        false => Ok(()),
    }
}

pub(crate) fn is_watched() -> bool {
    WATCH.get().is_some()
}

/// Spreads the cost of [`check`], which reads the clock, over steps that are too short to bear it.
#[derive(Default)]
pub struct Steps(u32);

impl Steps {
    pub fn check(&mut self) -> Result<()> {
        self.0 = self.0.wrapping_add(1);
        if self.0.is_multiple_of(256) { check() } else { Ok(()) }
    }
}

/// The flag of a thread's watch, for the workers that help it.
#[derive(Clone, Copy)]
pub(crate) struct SharedWatch(Option<NonNull<AtomicBool>>);

// SAFETY: it leads only to an atomic flag.
unsafe impl Sync for SharedWatch {}

impl SharedWatch {
    pub fn of_this_thread() -> SharedWatch {
        SharedWatch(WATCH.get().map(|watch| watch.is_stopped))
    }

    /// # Safety
    ///
    /// The work that was being watched when this was made must not end until this returns.
    pub unsafe fn during<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the flag lives as long as that work.
        unsafe { Watch::during(self.0.map(|is_stopped| Watch { is_stopped, hook: None }), work) }
    }
}
