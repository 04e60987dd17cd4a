//! The simulated GPU's global memory, in which every access is bounds-checked.
//!
//! Addresses are synthetic, far apart and never reused, so an overrun or a use after free cannot land in another
//! allocation.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{CuResultCode, Result};
use crate::streams::note_use;

/// Each allocation has its own span of addresses. The low `SPAN_BITS` bits of an address lie within the span, and the
/// higher bits are the allocation's id.
const SPAN_BITS: u32 = 40;

/// Where an allocation starts in its span. It is aligned to 256 bytes and no more, and its low 32 bits are about to
/// overflow, which exposes code that computes addresses in 32 bits.
const START: u64 = (1 << (SPAN_BITS - 1)) - 256;

/// The byte that fills uninitialised memory. Repeated, it is large as an integer of any width, and so large as a float
/// that it spoils any sum.
pub(crate) const GARBAGE: u8 = 0x7b;

pub(crate) struct FakeDeviceMemory {
    allocations: BTreeMap<u64, Box<[u8]>>,
    /// How many allocations have ever been made, which is also the id of the latest.
    allocated: u64,
    /// The bytes that are still available.
    free: usize,
}

/// The id of the allocation whose span holds `address`, and the range of `length` bytes there as offsets into it.
pub(crate) fn locate(address: u64, length: usize) -> (u64, Range<usize>) {
    let start = (address % (1 << SPAN_BITS)).wrapping_sub(START) as usize;
    (address >> SPAN_BITS, start..start.saturating_add(length))
}

impl FakeDeviceMemory {
    pub fn new(capacity: usize) -> FakeDeviceMemory {
        FakeDeviceMemory { allocations: BTreeMap::new(), allocated: 0, free: capacity }
    }

    pub fn allocate(&mut self, length: usize) -> Result<u64> {
        CuResultCode::InvalidValue.unless(length > 0, "an allocation of no bytes")?;
        let mut bytes = Vec::new();
        if length > self.free || bytes.try_reserve_exact(length).is_err() {
            return Err(
                CuResultCode::OutOfMemory.because(format!("{length} bytes are wanted, and {} are free", self.free))
            );
        }
        bytes.resize(length, GARBAGE);
        self.free -= length;
        self.allocated += 1;
        self.allocations.insert(self.allocated, bytes.into());
        note_use(self.allocated, true)?;
        Ok((self.allocated << SPAN_BITS) + START)
    }

    pub fn release(&mut self, address: u64) -> Result<()> {
        let (id, range) = locate(address, 0);
        CuResultCode::InvalidValue.unless(range.start == 0, "the address is not the start of an allocation")?;
        note_use(id, true)?;
        let bytes = self.allocations.remove(&id);
        self.free += bytes.ok_or_else(|| CuResultCode::InvalidValue.because("the allocation is not live"))?.len();
        Ok(())
    }

    /// Fails unless the bytes lie in one live allocation.
    pub fn slice(&self, address: u64, length: usize) -> Result<&[u8]> {
        let (id, range) = locate(address, length);
        let Some(bytes) = self.allocations.get(&id) else {
            return Err(CuResultCode::InvalidValue.because(format!("{address:#x} is in no live allocation")));
        };
        note_use(id, false)?;
        bytes.get(range.clone()).ok_or_else(|| {
            let (start, size) = (range.start as isize, bytes.len());
            CuResultCode::InvalidValue
                .because(format!("{length} bytes at offset {start} lie outside an allocation of {size}"))
        })
    }

    pub fn slice_mut(&mut self, address: u64, length: usize) -> Result<&mut [u8]> {
        self.slice(address, length)?;
        let (id, range) = locate(address, length);
        Ok(&mut self.allocations.get_mut(&id).expect("it was just found")[range])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_live_bytes_can_be_reached() {
        let mut memory = FakeDeviceMemory::new(100);
        let address = memory.allocate(60).unwrap();
        assert_eq!(address % 512, 256);
        assert_eq!(memory.slice(address + 58, 2).unwrap(), [GARBAGE; 2]);
        assert!(memory.slice(address + 59, 2).is_err() && memory.slice(address - 1, 1).is_err());
        assert_eq!(memory.allocate(41).unwrap_err().code, CuResultCode::OutOfMemory);
        assert!(memory.release(address + 1).is_err());
        memory.release(address).unwrap();
        memory.allocate(100).unwrap();
        assert!(memory.slice(address, 1).is_err() && memory.release(address).is_err());
    }
}
