//! Raw, aligned memory from the system allocator, counted against the memory budget.
//!
//! Invariant: a [`MemoryBlock`] owns `capacity` bytes from `start`, which is 64-byte aligned, and the budget counts
//! them.

use std::alloc::{self, Layout};

use super::budget;

/// The size in bytes of a cache line, and of the widest vector register.
const ALIGNMENT: usize = 64;

#[derive(Debug)]
pub struct MemoryBlock {
    /// What the allocator returned. `start` is the first aligned address from here.
    base: *mut u8,
    layout: Layout,
    start: *mut u8,
}

// SAFETY: the memory belongs to no thread, and code that dereferences `as_ptr` is responsible for that access.
unsafe impl Send for MemoryBlock {}
// SAFETY: no method that takes `&self` touches the bytes.
unsafe impl Sync for MemoryBlock {}

impl MemoryBlock {
    /// Returns `None` if there is not enough memory. The system commits a page of a large block only when it is
    /// touched.
    pub fn new(capacity: usize, zeroed: bool) -> Option<MemoryBlock> {
        let layout = layout_within_budget(0, capacity)?;
        // SAFETY: the layout's size is not zero.
        let base = unsafe { if zeroed { alloc::alloc_zeroed(layout) } else { alloc::alloc(layout) } };
        let start = aligned_start(base, capacity)?;
        budget::record(0, capacity);
        Some(MemoryBlock { base, layout, start })
    }

    /// Changes the capacity and keeps the contents. Returns `None`, and changes nothing, if there is not enough memory.
    /// The system remaps a large block without copying it.
    pub fn resize(&mut self, capacity: usize) -> Option<()> {
        let (old_capacity, offset) = (self.capacity(), self.start.addr() - self.base.addr());
        let layout = layout_within_budget(old_capacity, capacity)?;
        // SAFETY: the block came from the global allocator with `self.layout`, and the new size is that of a valid
        // layout.
        let base = unsafe { alloc::realloc(self.base, self.layout, layout.size()) };
        let start = aligned_start(base, capacity)?;
        if start.addr() - base.addr() != offset {
            // SAFETY: both ranges start within `ALIGNMENT` of the base, which has that many bytes to spare.
            unsafe { start.copy_from(base.add(offset), old_capacity.min(capacity)) };
        }
        budget::record(old_capacity, capacity);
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

/// The layout for a block of `bytes` that replaces one of `old_bytes`, or `None` if the budget refuses the growth.
///
/// The layout asks for extra bytes and no alignment, so that the allocator uses plain `malloc`, `calloc` and `realloc`.
/// An aligned request is slower, is zeroed eagerly, and grows by copying.
fn layout_within_budget(old_bytes: usize, bytes: usize) -> Option<Layout> {
    Layout::array::<u8>(bytes.saturating_add(ALIGNMENT)).ok().filter(|_| budget::allows(old_bytes, bytes))
}

/// The first aligned address in a fresh allocation at `base`, or `None` if the allocation failed. Also asks for huge
/// pages.
fn aligned_start(base: *mut u8, bytes: usize) -> Option<*mut u8> {
    if base.is_null() {
        return None;
    }
    #[cfg(target_os = "linux")]
    ask_for_huge_pages(base, bytes + ALIGNMENT);
    Some(base.map_addr(|address| address.next_multiple_of(ALIGNMENT)))
}

impl Drop for MemoryBlock {
    fn drop(&mut self) {
        budget::record(self.capacity(), 0);
        // SAFETY: the block came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.base, self.layout) }
    }
}

/// Advises the system to back a large range with huge pages, because faulting in small pages can cost more than the
/// kernel that fills them.
#[cfg(target_os = "linux")]
pub fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    const PAGE: usize = 4 << 10;
    const HUGE_PAGE: usize = 2 << 20;
    if bytes >= 2 * HUGE_PAGE {
        // The advice starts at a page boundary so that it covers the whole mapping. Advice for only a part would split
        // the mapping, which could then grow only by being copied.
        let first = start.map_addr(|address| address / PAGE * PAGE);
        // SAFETY: this advice changes no contents, even on the first and last pages, which may hold other data. A
        // refusal is harmless.
        unsafe { libc::madvise(first.cast(), bytes + (start.addr() - first.addr()), libc::MADV_HUGEPAGE) };
    }
}
