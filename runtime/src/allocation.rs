//! Raw memory.
//!
//! Invariant: an [`Allocation`] owns `bytes` bytes from `start`, which is 64-byte aligned.

use std::alloc::{self, Layout};

use crate::{Error, Result, budget};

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
        let layout = layout(0, bytes)?;
        // SAFETY: the layout's size is not zero.
        let block = unsafe { allocate(layout) };
        let start = aligned(block, bytes)?;
        budget::record(0, bytes);
        Ok(Allocation { block, layout, start, bytes })
    }

    /// Changes the size, keeping the contents. The system moves a large block without copying it.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let (layout, offset) = (layout(self.bytes, bytes)?, self.start.addr() - self.block.addr());
        // SAFETY: the block came from the global allocator with its layout, and the new size is that of another.
        let block = unsafe { alloc::realloc(self.block, self.layout, layout.size()) };
        let start = aligned(block, bytes)?;
        if start.addr() - block.addr() != offset {
            // SAFETY: both ranges start within `ALIGNMENT` of the block, which has that many bytes to spare.
            unsafe { start.copy_from(block.add(offset), self.bytes.min(bytes)) };
        }
        budget::record(self.bytes, bytes);
        (self.block, self.layout, self.start, self.bytes) = (block, layout, start, bytes);
        Ok(())
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// For `bytes` in place of `old` ones. Aligning by hand keeps this on malloc, calloc and realloc. An aligned request is
/// slower, is zeroed eagerly, and grows by copying.
fn layout(old: usize, bytes: usize) -> Result<Layout> {
    Layout::array::<u8>(bytes.saturating_add(ALIGNMENT))
        .ok()
        .filter(|_| budget::allows(old, bytes))
        .ok_or_else(|| out_of_memory::<u8>(bytes))
}

/// Where `bytes` start in a block that the allocator has returned, if it has.
fn aligned(block: *mut u8, bytes: usize) -> Result<*mut u8> {
    if block.is_null() {
        return Err(out_of_memory::<u8>(bytes));
    }
    #[cfg(target_os = "linux")]
    ask_for_huge_pages(block, bytes + ALIGNMENT);
    Ok(block.map_addr(|address| address.next_multiple_of(ALIGNMENT)))
}

impl Drop for Allocation {
    fn drop(&mut self) {
        budget::record(self.bytes, 0);
        // SAFETY: the block came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.block, self.layout) }
    }
}

/// Faulting in small pages can cost more than the kernel that fills them.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    const PAGE: usize = 4 << 10;
    const HUGE_PAGE: usize = 2 << 20;
    if bytes >= 2 * HUGE_PAGE {
        // Advice for a part of a mapping would split it, and then it could only grow by being copied.
        let first = start.map_addr(|address| address / PAGE * PAGE);
        // SAFETY: this advice changes no contents, even on the pages at each end that may be shared. A refusal is harmless.
        unsafe { libc::madvise(first.cast(), bytes + (start.addr() - first.addr()), libc::MADV_HUGEPAGE) };
    }
}

pub(crate) fn out_of_memory<T>(len: usize) -> Error {
    Error::memory(format!("cannot allocate {} bytes of memory", len as u128 * size_of::<T>() as u128))
}
