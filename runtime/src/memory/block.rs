//! Raw memory from the system.
//!
//! Invariant: a [`Block`] owns `capacity` bytes from `start`, which is 64-byte aligned, and the budget counts them.

use std::alloc::{self, Layout};

use super::budget;

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

#[derive(Debug)]
pub struct Block {
    base: *mut u8,
    layout: Layout,
    start: *mut u8,
}

// SAFETY: the memory belongs to no thread, and whoever dereferences `as_ptr` answers for the access.
unsafe impl Send for Block {}
// SAFETY: no method that takes `&self` touches the bytes.
unsafe impl Sync for Block {}

impl Block {
    /// `None` if there is not the memory. The system commits a page of a large block only when it is touched.
    pub fn new(capacity: usize, zeroed: bool) -> Option<Block> {
        let layout = layout(0, capacity)?;
        // SAFETY: the layout's size is not zero.
        let base = unsafe { if zeroed { alloc::alloc_zeroed(layout) } else { alloc::alloc(layout) } };
        let start = aligned(base, capacity)?;
        budget::record(0, capacity);
        Some(Block { base, layout, start })
    }

    /// Keeps the contents, or changes nothing if there is not the memory. The system moves a large block without copying.
    pub fn resize(&mut self, capacity: usize) -> Option<()> {
        let (old, offset) = (self.capacity(), self.start.addr() - self.base.addr());
        let layout = layout(old, capacity)?;
        // SAFETY: the block came from the global allocator with its layout, and the new size is that of another.
        let base = unsafe { alloc::realloc(self.base, self.layout, layout.size()) };
        let start = aligned(base, capacity)?;
        if start.addr() - base.addr() != offset {
            // SAFETY: both ranges start within `ALIGNMENT` of the base, which has that many bytes to spare.
            unsafe { start.copy_from(base.add(offset), old.min(capacity)) };
        }
        budget::record(old, capacity);
        (self.base, self.layout, self.start) = (base, layout, start);
        Some(())
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn capacity(&self) -> usize {
        self.layout.size() - ALIGNMENT
    }
}

/// For `bytes` in place of `old` ones. Aligning by hand keeps this on malloc, calloc and realloc. An aligned request is
/// slower, is zeroed eagerly, and grows by copying.
fn layout(old: usize, bytes: usize) -> Option<Layout> {
    Layout::array::<u8>(bytes.saturating_add(ALIGNMENT)).ok().filter(|_| budget::allows(old, bytes))
}

/// Where `bytes` start in what the allocator has returned, if it has.
fn aligned(base: *mut u8, bytes: usize) -> Option<*mut u8> {
    if base.is_null() {
        return None;
    }
    #[cfg(target_os = "linux")]
    ask_for_huge_pages(base, bytes + ALIGNMENT);
    Some(base.map_addr(|address| address.next_multiple_of(ALIGNMENT)))
}

impl Drop for Block {
    fn drop(&mut self) {
        budget::record(self.capacity(), 0);
        // SAFETY: the block came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.base, self.layout) }
    }
}

/// Faulting in small pages can cost more than the kernel that fills them.
#[cfg(target_os = "linux")]
pub fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    const PAGE: usize = 4 << 10;
    const HUGE_PAGE: usize = 2 << 20;
    if bytes >= 2 * HUGE_PAGE {
        // Advice for a part of a mapping would split it, and then it could only grow by being copied.
        let first = start.map_addr(|address| address / PAGE * PAGE);
        // SAFETY: this advice changes no contents, even on the pages at each end that may be shared. A refusal is harmless.
        unsafe { libc::madvise(first.cast(), bytes + (start.addr() - first.addr()), libc::MADV_HUGEPAGE) };
    }
}
