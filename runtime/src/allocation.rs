//! Raw memory.
//!
//! Invariant: an [`Allocation`] owns `bytes` bytes from `start`, which is 64-byte aligned.

use std::alloc::{self, Layout};

use crate::{Error, Result};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// Owned raw bytes, 64-byte aligned.
#[derive(Debug)]
pub struct Allocation {
    block: *mut u8,
    layout: Layout,
    start: *mut u8,
    bytes: usize,
}

// SAFETY: the block belongs to no thread, and whoever dereferences `as_ptr` answers for the access.
unsafe impl Send for Allocation {}
// SAFETY: no method touches the bytes.
unsafe impl Sync for Allocation {}

impl Allocation {
    pub fn uninit(bytes: usize) -> Result<Allocation> {
        Allocation::new(bytes, alloc::alloc)
    }

    /// Large blocks come straight from the system, which commits a page only when it is touched.
    pub fn zeroed(bytes: usize) -> Result<Allocation> {
        Allocation::new(bytes, alloc::alloc_zeroed)
    }

    fn new(bytes: usize, allocate: unsafe fn(Layout) -> *mut u8) -> Result<Allocation> {
        // Aligning by hand keeps this on malloc and calloc. An aligned request is slower, and is zeroed eagerly.
        let layout = Layout::array::<u8>(bytes.saturating_add(ALIGNMENT)).map_err(|_| out_of_memory::<u8>(bytes))?;
        // SAFETY: the layout's size is not zero.
        let block = unsafe { allocate(layout) };
        if block.is_null() {
            return Err(out_of_memory::<u8>(bytes));
        }
        let start = block.map_addr(|address| address.next_multiple_of(ALIGNMENT));
        #[cfg(target_os = "linux")]
        ask_for_huge_pages(start, bytes);
        Ok(Allocation { block, layout, start, bytes })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the block came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.block, self.layout) }
    }
}

/// Faulting in small pages can cost more than the kernel that fills them.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes >= 2 * HUGE_PAGE {
        let first = start.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        // SAFETY: the range lies in a block that we own, and this advice changes no contents. A refusal is harmless.
        unsafe { libc::madvise(first.cast(), bytes - (first.addr() - start.addr()), libc::MADV_HUGEPAGE) };
    }
}

pub(crate) fn out_of_memory<T>(len: usize) -> Error {
    Error::memory(format!("cannot allocate {} bytes of memory", len as u128 * size_of::<T>() as u128))
}
