//! A kernel's loads and stores, each checked for its range, its alignment and races.

use std::collections::BTreeMap;

use super::races::{BarrierOrder, MemoryUse, RaceHistory};
use crate::error::{CuResultCode, Result};
use crate::memory::{FakeDeviceMemory, GARBAGE, locate};
use crate::ptx::{DecodedKernel, SHARED_SPAN, StateSpace};

/// The global and shared memory that one launch can reach, with the history of its accesses.
pub(super) struct LaunchMemory<'a> {
    global: &'a mut FakeDeviceMemory,
    global_histories: BTreeMap<u64, RaceHistory>,
    shared: Vec<SharedStorage>,
    pub order: BarrierOrder,
}

struct SharedStorage {
    address: usize,
    bytes: Vec<u8>,
    history: RaceHistory,
}

type SpaceAddress = (StateSpace, u64);

fn read(bytes: &[u8]) -> u128 {
    let mut wide = [0; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(wide)
}

impl<'a> LaunchMemory<'a> {
    pub fn new(global: &'a mut FakeDeviceMemory, kernel: &DecodedKernel, threads: usize) -> LaunchMemory<'a> {
        let shared = kernel.shared.iter().map(|variable| SharedStorage {
            address: variable.address,
            bytes: vec![0; variable.length],
            history: RaceHistory::default(),
        });
        LaunchMemory {
            global,
            global_histories: BTreeMap::new(),
            shared: shared.collect(),
            order: BarrierOrder::new(threads),
        }
    }

    pub fn start_block(&mut self, block: u32) {
        self.order.start_block(block);
        for variable in &mut self.shared {
            variable.bytes.fill(GARBAGE);
            variable.history = RaceHistory::default();
        }
    }

    /// Returns the `length` bytes at `place`, after checking their range, their alignment, and that the access does not
    /// race. `usage` classifies the access, given the bytes' current contents.
    fn checked_bytes(
        &mut self,
        thread: usize,
        place: SpaceAddress,
        length: usize,
        usage: impl Fn(&[u8]) -> MemoryUse,
    ) -> Result<&mut [u8]> {
        let (space, address) = place;
        let (bytes, history, offset) = match space {
            StateSpace::Global => {
                let bytes = self
                    .global
                    .slice_mut(address, length)
                    .map_err(|error| CuResultCode::IllegalAddress.because(error.reason))?;
                let (allocation_id, range) = locate(address, length);
                (bytes, self.global_histories.entry(allocation_id).or_default(), range.start)
            }
            StateSpace::Shared => {
                let outside = || {
                    CuResultCode::IllegalAddress
                        .because(format!("{length} bytes at {address:#x} are in no shared variable"))
                };
                let variable =
                    self.shared.get_mut((address as usize / SHARED_SPAN).wrapping_sub(1)).ok_or_else(outside)?;
                let offset = (address as usize).checked_sub(variable.address).ok_or_else(outside)?;
                (variable.bytes.get_mut(offset..offset + length).ok_or_else(outside)?, &mut variable.history, offset)
            }
        };
        if address & (length as u64 - 1) != 0 {
            return Err(
                CuResultCode::MisalignedAddress.because(format!("{length} bytes at offset {offset} are misaligned"))
            );
        }
        history.record(offset, length, usage(bytes), thread, &self.order)?;
        Ok(bytes)
    }

    pub fn load(&mut self, thread: usize, place: SpaceAddress, length: usize, non_coherent: bool) -> Result<u128> {
        let usage = if non_coherent { MemoryUse::NonCoherentLoad } else { MemoryUse::Load };
        self.checked_bytes(thread, place, length, |_| usage).map(|bytes| read(bytes))
    }

    pub fn store(&mut self, thread: usize, place: SpaceAddress, length: usize, value: u128) -> Result<()> {
        let new = &value.to_le_bytes()[..length];
        self.checked_bytes(thread, place, length, |old| MemoryUse::Store { changes: old != new })
            .map(|bytes| bytes.copy_from_slice(new))
    }

    /// Atomically replaces a value with `update` of it, and returns the old value.
    pub fn update(
        &mut self,
        thread: usize,
        place: SpaceAddress,
        length: usize,
        update: impl Fn(u64) -> u64,
    ) -> Result<u64> {
        let bytes = self.checked_bytes(thread, place, length, |_| MemoryUse::Atomic)?;
        let old = read(bytes) as u64;
        bytes.copy_from_slice(&update(old).to_le_bytes()[..length]);
        Ok(old)
    }
}
