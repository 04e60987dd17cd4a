//! The one argument through which generated code reaches memory, sorting, threads, functions and failure.
//!
//! Every generated function, and the context's own [`EntryPoint`], has one signature: the context, an array of 64-bit
//! *slots* that carries arguments in and results out, and one more word. It returns 0, or 1 once a failure is recorded.
//!
//! Invariant: the context owns each allocation from the request until the call has ended, or until it is freed.

mod complex;
mod launch;
pub mod math;
mod range_check;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;
use sparsec_dialects::MathFunction;

pub use self::math::math;
use self::range_check::RangeCheck;
use crate::memory::fallible;
use crate::system::interrupt::{self, ticker};
use crate::{Allocation, Error, Result, catch_panic, sorted_order};

pub type EntryPoint = unsafe extern "C" fn(context: *const CallContext, slots: *mut u64, word: u64) -> u64;

/// What generated code can ask for, with the slots that each request takes. Object files hold these by their places, so a
/// new one goes at the end.
#[derive(Clone, Copy, Debug)]
pub enum Service {
    /// `old buffer or 0, element bytes, extra, zeroed, sizes...`; the first slot receives the buffer.
    Allocate,
    /// `buffer, element bytes, count`
    Clear,
    /// `count, element bytes, values, keys...`
    Sort,
    /// `entry, tasks, results, element bytes of each..., arguments...`; the first slots receive the results.
    Launch,
    /// `buffer`
    Free,
    /// `function, operands...`; the first slots receive the results.
    Math,
    /// `site, values...`
    Fail,
    /// No slots. Fails if the call has been interrupted. Code asks only when the ticker has moved: see [`CallContext::TICKS_AT`].
    Poll,
    /// `is_on`: starts the [`RangeCheck`], or stops it and fails if a float has overflowed or underflowed.
    RangeCheck,
}

impl Service {
    const ALL: [Service; 9] = [
        Service::Allocate,
        Service::Clear,
        Service::Sort,
        Service::Launch,
        Service::Free,
        Service::Math,
        Service::Fail,
        Service::Poll,
        Service::RangeCheck,
    ];

    /// The word that asks for this service with this many slots.
    pub fn word(self, slots: usize) -> u64 {
        (slots as u64) << 8 | self as u64
    }
}

/// Why a call ended early.
#[derive(Clone, Debug)]
pub enum CallFailure {
    /// The check with this number did not hold of these values.
    Check {
        site: usize,
        values: Vec<i64>,
    },
    Error(Error),
}

/// The state of one call.
#[repr(C)]
pub struct CallContext {
    /// First, so that generated code finds it at the context's own address.
    entry: EntryPoint,
    ticks: &'static AtomicU64,
    ticks_seen: AtomicU64,
    threads: usize,
    range_check: RangeCheck,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    allocations: SmallVec<[Arc<Allocation>; 4]>,
    failure: Option<CallFailure>,
    /// Scratch space for sorting, which a kernel may do for every row.
    order: Vec<usize>,
    sorted: Vec<u8>,
}

impl CallContext {
    /// Where generated code finds the address of the ticker's count, and the count at its last [`Service::Poll`]. Object
    /// files do not poll, so these may move.
    pub const TICKS_AT: usize = std::mem::offset_of!(CallContext, ticks);
    pub const TICKS_SEEN_AT: usize = std::mem::offset_of!(CallContext, ticks_seen);

    pub fn new(threads: usize) -> CallContext {
        // No count is this high, so the first poll asks, which starts the ticker.
        let ticks_seen = AtomicU64::new(u64::MAX);
        CallContext {
            entry: serve,
            ticks: &ticker::TICKS,
            ticks_seen,
            threads,
            range_check: RangeCheck::default(),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As [`Service::RangeCheck`].
    pub fn check_range(&self, is_on: bool) -> Result<()> {
        if is_on {
            self.range_check.start();
            return Ok(());
        }
        self.range_check.stop()
    }

    /// The first failure of the call.
    pub fn failure(&self) -> Option<CallFailure> {
        self.state().failure.clone()
    }

    /// The allocation that starts at `address`, for a result to keep.
    pub fn allocation(&self, address: *const u8) -> Option<Arc<Allocation>> {
        self.state().allocations.iter().find(|allocation| allocation.as_ptr().cast_const() == address).cloned()
    }

    /// Lets go of the allocation that starts at `address`.
    pub fn free(&self, address: *const u8) {
        self.state().allocations.retain(|allocation| allocation.as_ptr().cast_const() != address);
    }

    /// Room for the product of `sizes`, plus `extra`, of elements.
    pub fn allocate(&self, element_bytes: usize, sizes: &[u64], extra: u64, zeroed: bool) -> Result<Arc<Allocation>> {
        let new = Arc::new(Allocation::reused(total_bytes(element_bytes, sizes, extra)?, zeroed)?);
        self.state().allocations.push(new.clone());
        Ok(new)
    }

    /// As [`CallContext::allocate`], taking over from the allocation at `old`. That fails unless only the context holds it.
    pub fn grow(
        &self,
        old: *const u8,
        element_bytes: usize,
        sizes: &[u64],
        extra: u64,
        zeroed: bool,
    ) -> Result<Arc<Allocation>> {
        let (bytes, allocations) = (total_bytes(element_bytes, sizes, extra)?, &mut self.state().allocations);
        let not_ours = || Error::memory("cannot grow memory that the call does not own alone");
        let old = allocations.iter_mut().rfind(|own| own.as_ptr().cast_const() == old).ok_or_else(not_ours)?;
        Arc::get_mut(old).ok_or_else(not_ours)?.resize(bytes, zeroed)?;
        Ok(old.clone())
    }

    /// Sorts `count` entries by their keys, stably.
    ///
    /// # Safety
    ///
    /// `values` must point at `count` initialised elements of 1, 2, 4, 8 or 16 bytes and each key at `count` initialised words,
    /// in distinct arrays that nothing else is using.
    unsafe fn sort(&self, count: usize, element_bytes: usize, values: *mut u8, keys: &[*mut u64]) -> Result<()> {
        let State { order, sorted, .. } = &mut *self.state();
        // SAFETY: the caller vouches for the arrays, and these borrows end before any array is written.
        let borrowed: SmallVec<[&[u64]; 4]> =
            keys.iter().map(|&key| unsafe { std::slice::from_raw_parts(key, count) }).collect();
        sorted_order(&borrowed, count, order)?;
        drop(borrowed);
        if order.is_sorted() {
            return Ok(());
        }
        let room = count * element_bytes.max(8);
        fallible::reserve(sorted, room.saturating_sub(sorted.len()))?;
        sorted.resize(room.max(sorted.len()), 0);
        for (array, bytes) in keys.iter().map(|key| (key.cast::<u8>(), 8)).chain([(values, element_bytes)]) {
            // SAFETY: the caller vouches for the arrays, and each is borrowed alone.
            let array = unsafe { std::slice::from_raw_parts_mut(array, count * bytes) };
            [permute::<1>, permute::<2>, permute::<4>, permute::<8>, permute::<16>][bytes.ilog2() as usize](
                array, order, sorted,
            );
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The slots must hold what the service documents, with valid addresses.
    unsafe fn request(&self, service: Service, slots: &mut [u64]) -> std::result::Result<(), CallFailure> {
        match (service, &*slots) {
            (Service::Allocate, [old, bytes, extra, zeroed, sizes @ ..]) => {
                let allocation = match *old {
                    0 => self.allocate(*bytes as usize, sizes, *extra, *zeroed != 0),
                    old => self.grow(address(old), *bytes as usize, sizes, *extra, *zeroed != 0),
                };
                slots[0] = allocation.map_err(CallFailure::Error)?.as_ptr().expose_provenance() as u64;
            }
            // SAFETY: the caller vouches that the buffer has this many elements.
            (Service::Clear, [buffer, bytes, count]) => unsafe {
                address(*buffer).write_bytes(0, (bytes * count) as usize)
            },
            (Service::Sort, [count, bytes, values, keys @ ..]) => {
                let keys: SmallVec<[*mut u64; 4]> = keys.iter().map(|&key| address(key).cast()).collect();
                // SAFETY: the caller vouches for the arrays.
                unsafe { self.sort(*count as usize, *bytes as usize, address(*values), &keys) }
                    .map_err(CallFailure::Error)?;
            }
            (Service::Launch, [entry, tasks, results, rest @ ..]) => {
                let (element_bytes, arguments) = rest.split_at(*results as usize);
                // SAFETY: the caller vouches that this is the address of a generated function, and for its slots.
                let joined = unsafe {
                    self.launch(
                        std::mem::transmute::<*mut u8, EntryPoint>(address(*entry)),
                        *tasks as usize,
                        element_bytes,
                        arguments,
                    )
                }?;
                slots[..joined.len()].copy_from_slice(&joined);
            }
            (Service::RangeCheck, [is_on]) => self.check_range(*is_on != 0).map_err(CallFailure::Error)?,
            (Service::Free, [buffer]) => self.free(address(*buffer)),
            (Service::Math, [function, operands @ ..]) => {
                let results = math(MathFunction::ALL[*function as usize], operands);
                slots[..2].copy_from_slice(&results);
            }
            (Service::Fail, [site, values @ ..]) => {
                return Err(CallFailure::Check {
                    site: *site as usize,
                    values: values.iter().map(|&value| value as i64).collect(),
                });
            }
            (Service::Poll, []) => {
                self.ticks_seen.store(ticker::read(), Ordering::Relaxed);
                interrupt::check().map_err(CallFailure::Error)?;
            }
            _ => unreachable!("generated code gives each service its slots"),
        }
        Ok(())
    }
}

fn total_bytes(element_bytes: usize, sizes: &[u64], extra: u64) -> Result<usize> {
    let product = sizes.iter().fold(1u128, |product, &size| product.saturating_mul(size.into()));
    let bytes = product.saturating_add(extra.into()).saturating_mul(element_bytes as u128);
    usize::try_from(bytes).map_err(|_| Error::memory(format!("cannot allocate {bytes} bytes of memory")))
}

fn address(slot: u64) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(slot as usize)
}

fn permute<const BYTES: usize>(array: &mut [u8], order: &[usize], scratch: &mut [u8]) {
    let elements = array.as_chunks::<BYTES>().0;
    scratch.as_chunks_mut().0.iter_mut().zip(order).for_each(|(slot, &entry)| *slot = elements[entry]);
    array.copy_from_slice(&scratch[..array.len()]);
}

/// # Safety
///
/// `context` must be live, and `word` and `slots` must be a request as [`Service`] documents.
unsafe extern "C" fn serve(context: *const CallContext, slots: *mut u64, word: u64) -> u64 {
    // SAFETY: the caller vouches for all three arguments, and does not touch the slots until this returns.
    let (context, slots) = unsafe { (&*context, std::slice::from_raw_parts_mut(slots, (word >> 8) as usize)) };
    // SAFETY: likewise.
    let outcome = catch_panic(|| unsafe { context.request(Service::ALL[word as u8 as usize], slots) })
        .unwrap_or_else(|panic| Err(CallFailure::Error(panic)));
    outcome.map_err(|failure| _ = context.state().failure.get_or_insert(failure)).is_err().into()
}
