//! The call context, through which generated code allocates memory, sorts, starts threads, calls mathematical functions
//! and reports failures. All of those go through one function pointer in the context, so the code needs no linking.
//!
//! That function and every generated function have the same signature, [`EntryPoint`].
//!
//! Invariant: the context owns each allocation from when the code requests it until the code frees it or the call ends.
//! So a call that fails leaks nothing.

mod complex;
mod launch;
pub mod math;
mod range_check;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;
use sparsec_dialects::{MathFunction, Reason};

pub use self::math::math;
use self::range_check::RangeCheck;
use crate::memory::fallible;
use crate::system::interrupt::{self, ticker};
use crate::{Allocation, Error, Result, catch_panic, sorted_order};

/// The signature of generated functions, and of the context's function that serves their requests.
///
/// `slots` is an array of 64-bit words that carries arguments in and results out. `word` is the task's number for a
/// generated function, and a [`Service::word`] for a request. Returns 0, or 1 after a failure is recorded in the
/// context.
pub type EntryPoint = unsafe extern "C" fn(context: *const CallContext, slots: *mut u64, word: u64) -> u64;

/// A request that generated code can make of the context. Each variant lists the slots that it takes.
///
/// Object files identify a service by its position in this list, so a new one must go at the end.
#[derive(Clone, Copy, Debug)]
pub enum Service {
    /// Allocates `product(sizes) + extra` elements, or grows an old buffer to that many. The first slot receives the
    /// buffer. Slots: `old buffer or 0, element bytes, extra, zeroed, sizes...`
    Allocate,
    /// Sets the first `count` elements of a buffer to zero. Slots: `buffer, element bytes, count`
    Clear,
    /// Sorts entries in place by their keys. Slots: `count, element bytes, values, keys...`
    Sort,
    /// Runs a function as parallel tasks, and concatenates the arrays that they return. The first slots receive those
    /// arrays. Slots: `entry, tasks, results, element bytes of each result..., arguments...`
    Launch,
    /// Frees a buffer. Slots: `buffer`
    Free,
    /// Evaluates a mathematical function. The first two slots receive the results. Slots: `function, operands...`
    Math,
    /// Records that check number `site` failed, with the values for its message. Slots: `site, values...`
    Fail,
    /// Fails if the call has been interrupted. It takes no slots. To keep polling cheap, code makes this request only
    /// when the ticker's count has changed: see [`CallContext::TICKS_OFFSET`].
    Poll,
    /// Starts watching for floats that overflow or underflow, or stops and fails if any did. Slots: `is_on`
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

    /// Encodes a request: the service in the low byte, and the number of slots above it.
    pub fn word(self, slots: usize) -> u64 {
        (slots as u64) << 8 | self as u64
    }
}

/// Why a call ended early.
#[derive(Clone, Debug)]
pub enum CallFailure {
    /// The `loop.require` with the number `site` failed. `values` go into its message.
    Check {
        site: usize,
        values: Vec<i64>,
    },
    Error(Error),
}

/// The state of one call.
#[repr(C)]
pub struct CallContext {
    /// The function that serves requests. It is the first field, so generated code finds it at the context's address.
    entry: EntryPoint,
    /// A counter that a background thread, the ticker, increments at regular intervals.
    ticks: &'static AtomicU64,
    /// The value of `ticks` at the last [`Service::Poll`].
    ticks_seen: AtomicU64,
    threads: usize,
    range_check: RangeCheck,
    state: Mutex<ContextState>,
}

#[derive(Default)]
struct ContextState {
    allocations: SmallVec<[Arc<Allocation>; 4]>,
    failure: Option<CallFailure>,
    /// Scratch space for sorting. It is kept between requests, because a kernel may sort once for every row.
    order: Vec<usize>,
    sorted: Vec<u8>,
}

impl CallContext {
    /// The byte offsets of `ticks` and `ticks_seen`, which generated code compares to decide whether to poll. Object
    /// files never poll, so the offsets may change between releases.
    pub const TICKS_OFFSET: usize = std::mem::offset_of!(CallContext, ticks);
    pub const TICKS_SEEN_OFFSET: usize = std::mem::offset_of!(CallContext, ticks_seen);

    pub fn new(threads: usize) -> CallContext {
        // The ticker never reaches this count, so the code's first comparison leads to a poll, which starts the ticker.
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

    fn state(&self) -> MutexGuard<'_, ContextState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the range check if `is_on`. Otherwise stops it, and fails if a float has overflowed or underflowed.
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

    /// Drops the context's reference to the allocation that starts at `address`.
    pub fn free(&self, address: *const u8) {
        self.state().allocations.retain(|allocation| allocation.as_ptr().cast_const() != address);
    }

    /// Allocates `product(sizes) + extra` elements, which the context owns. The size is computed without overflow.
    pub fn allocate(&self, element_bytes: usize, sizes: &[u64], extra: u64, zeroed: bool) -> Result<Arc<Allocation>> {
        let allocation = Arc::new(Allocation::reused(total_bytes(element_bytes, sizes, extra)?, zeroed)?);
        self.state().allocations.push(allocation.clone());
        Ok(allocation)
    }

    /// Resizes the allocation at `old` to `product(sizes) + extra` elements, and keeps its contents. It is an error if
    /// anything but the context holds that allocation.
    pub fn grow(
        &self,
        old: *const u8,
        element_bytes: usize,
        sizes: &[u64],
        extra: u64,
        zeroed: bool,
    ) -> Result<Arc<Allocation>> {
        let (bytes, allocations) = (total_bytes(element_bytes, sizes, extra)?, &mut self.state().allocations);
        let not_owned = || Error::memory("cannot grow memory that the call does not own alone").because(Reason::Bug);
        let old =
            allocations.iter_mut().rfind(|allocation| allocation.as_ptr().cast_const() == old).ok_or_else(not_owned)?;
        Arc::get_mut(old).ok_or_else(not_owned)?.resize(bytes, zeroed)?;
        Ok(old.clone())
    }

    /// Sorts `count` entries by their keys, stably.
    ///
    /// # Safety
    ///
    /// `values` must point at `count` initialised elements of 1, 2, 4, 8 or 16 bytes, and each key at `count`
    /// initialised words. The arrays must be distinct, and nothing else may be using them.
    unsafe fn sort(&self, count: usize, element_bytes: usize, values: *mut u8, keys: &[*mut u64]) -> Result<()> {
        let ContextState { order, sorted, .. } = &mut *self.state();
        // SAFETY: the caller guarantees that the arrays are valid, and these borrows end before any array is written.
        let borrowed: SmallVec<[&[u64]; 4]> =
            keys.iter().map(|&key| unsafe { std::slice::from_raw_parts(key, count) }).collect();
        sorted_order(&borrowed, count, order)?;
        drop(borrowed);
        if order.is_sorted() {
            return Ok(());
        }
        let scratch_bytes = count * element_bytes.max(8);
        fallible::reserve(sorted, scratch_bytes.saturating_sub(sorted.len()))?;
        sorted.resize(scratch_bytes.max(sorted.len()), 0);
        for (array, bytes) in keys.iter().map(|key| (key.cast::<u8>(), 8)).chain([(values, element_bytes)]) {
            // SAFETY: the caller guarantees that the arrays are valid, and each is borrowed alone.
            let array = unsafe { std::slice::from_raw_parts_mut(array, count * bytes) };
            [permute::<1>, permute::<2>, permute::<4>, permute::<8>, permute::<16>][bytes.ilog2() as usize](
                array, order, sorted,
            );
        }
        Ok(())
    }

    /// Carries out one request, and writes any results into `slots`.
    ///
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
            // SAFETY: the caller guarantees that the buffer has this many elements.
            (Service::Clear, [buffer, bytes, count]) => unsafe {
                address(*buffer).write_bytes(0, (bytes * count) as usize)
            },
            (Service::Sort, [count, bytes, values, keys @ ..]) => {
                let keys: SmallVec<[*mut u64; 4]> = keys.iter().map(|&key| address(key).cast()).collect();
                // SAFETY: the caller guarantees that the arrays are valid.
                unsafe { self.sort(*count as usize, *bytes as usize, address(*values), &keys) }
                    .map_err(CallFailure::Error)?;
            }
            (Service::Launch, [entry, tasks, results, sizes_and_arguments @ ..]) => {
                let (element_bytes, arguments) = sizes_and_arguments.split_at(*results as usize);
                // SAFETY: the caller guarantees that this is the address of a generated function that takes these slots.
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

/// Reorders the elements of `array`, each `BYTES` long, so that element `i` is the old element `order[i]`.
fn permute<const BYTES: usize>(array: &mut [u8], order: &[usize], scratch: &mut [u8]) {
    let elements = array.as_chunks::<BYTES>().0;
    scratch.as_chunks_mut().0.iter_mut().zip(order).for_each(|(slot, &entry)| *slot = elements[entry]);
    array.copy_from_slice(&scratch[..array.len()]);
}

/// The function that generated code calls to make a request. It records the first failure in the context.
///
/// # Safety
///
/// `context` must be live, and `word` and `slots` must be a request as [`Service`] documents.
unsafe extern "C" fn serve(context: *const CallContext, slots: *mut u64, word: u64) -> u64 {
    // SAFETY: the caller guarantees that the context and the slots are valid, and leaves the slots alone until this
    // returns.
    let (context, slots) = unsafe { (&*context, std::slice::from_raw_parts_mut(slots, (word >> 8) as usize)) };
    // SAFETY: the caller guarantees that the slots hold what the service takes.
    let outcome = catch_panic(|| unsafe { context.request(Service::ALL[word as u8 as usize], slots) })
        .unwrap_or_else(|panic| Err(CallFailure::Error(panic)));
    outcome.map_err(|failure| _ = context.state().failure.get_or_insert(failure)).is_err().into()
}
