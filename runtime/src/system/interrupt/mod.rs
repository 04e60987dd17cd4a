//! Stops long work early, for example when a Python user presses Ctrl-C.
//!
//! A caller runs some work under [`watch`], with a *hook*: a callback that says whether to stop. Long loops call
//! [`check`] now and then. On the caller's thread, a check runs the hook if it is due, and sets a flag if the hook says
//! to stop. On the pool's workers, a check only reads that flag. Generated code cannot afford a call on every
//! iteration, so it checks only when the [`ticker`] has advanced.
//!
//! Invariant: a thread's `WATCH` points only at a flag and a hook that outlive the [`Watch::during`] that has set it.

pub mod ticker;

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::float_flags;
use crate::{Error, ErrorKind, Result};

/// The time between calls of a hook. It is long because a hook may be slow, as when it takes Python's global lock.
const HOOK_PERIOD: Duration = Duration::from_millis(100);

struct Hook<'a> {
    should_stop: RefCell<&'a mut dyn FnMut() -> bool>,
    /// When the hook is next to run. `None` until the first check, so that work which never checks never reads the
    /// clock.
    due: Cell<Option<Instant>>,
    /// The enclosing watch, if watches are nested. Stopping the outer work stops the inner work too.
    outer: Option<Watch>,
}

/// The state that a thread's checks consult.
#[derive(Clone, Copy)]
struct Watch {
    is_stopped: NonNull<AtomicBool>,
    /// `None` on a worker of the pool, which only reads the flag.
    hook: Option<NonNull<Hook<'static>>>,
}

thread_local!(static WATCH: Cell<Option<Watch>> = const { Cell::new(None) });

impl Watch {
    /// Runs `work` under `watch`, and then restores the thread's previous watch, even after a panic.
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
        // SAFETY: a watch is reached only from `WATCH`, or from a hook inside its `during`, so by the invariant its
        // flag and its hook are alive.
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
        let ask = || float_flags::preserve_during(|| self.should_stop.borrow_mut()());
        // SAFETY: `None` points at nothing. The hook runs unwatched, because it may itself start work that checks.
        let stops = due.is_some() && unsafe { Watch::during(None, ask) };
        self.due.set(Some(Instant::now() + HOOK_PERIOD));
        stops
    }
}

/// Runs `work`, in which [`check`] fails once `should_stop` has returned true. `should_stop` is called only on this
/// thread.
pub fn watch<T>(mut should_stop: impl FnMut() -> bool, work: impl FnOnce() -> T) -> T {
    let is_stopped = AtomicBool::new(false);
    let hook = Hook { should_stop: RefCell::new(&mut should_stop), due: Cell::new(None), outer: WATCH.get() };
    let watch = Watch { is_stopped: NonNull::from(&is_stopped), hook: Some(NonNull::from(&hook).cast()) };
    // SAFETY: the flag and the hook are locals of this function, and so outlive the call.
    unsafe { Watch::during(Some(watch), work) }
}

/// Fails if the work that this thread is doing has been stopped. This may run the user's hook, so the caller must not
/// hold a lock that other code takes.
pub fn check() -> Result<()> {
    match WATCH.get().is_some_and(Watch::is_stopped) {
        true => Err(Error::new(ErrorKind::Interrupted, "the call was interrupted")),
        false => Ok(()),
    }
}

pub(crate) fn is_watched() -> bool {
    WATCH.get().is_some()
}

/// Calls [`check`] on only every 256th step of a loop, for loops whose steps are too short to read the clock each time.
#[derive(Default)]
pub struct ThrottledCheck(u32);

impl ThrottledCheck {
    pub fn check(&mut self) -> Result<()> {
        self.0 = self.0.wrapping_add(1);
        if self.0.is_multiple_of(256) { check() } else { Ok(()) }
    }
}

/// The stop flag of a thread's watch, to be shared with the workers that help that thread. `None` if it is not watched.
#[derive(Clone, Copy)]
pub(crate) struct SharedWatch(Option<NonNull<AtomicBool>>);

// SAFETY: the pointer is used only to reach an atomic flag.
unsafe impl Sync for SharedWatch {}

impl SharedWatch {
    pub fn of_this_thread() -> SharedWatch {
        SharedWatch(WATCH.get().map(|watch| watch.is_stopped))
    }

    /// Runs `work` on this thread, with checks that read the shared flag.
    ///
    /// # Safety
    ///
    /// The work that was being watched when this was made must not end until this returns.
    pub unsafe fn during<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the flag lives as long as that work.
        unsafe { Watch::during(self.0.map(|is_stopped| Watch { is_stopped, hook: None }), work) }
    }
}
