//! Runs a kernel on the CPU: one block at a time and, within it, one thread at a time until that thread must wait for
//! others.
//!
//! The lanes of a warp are therefore as far out of step as the ISA allows, and code that relies on lockstep fails.

mod access;
mod arithmetic;
mod block;
mod convert;
mod races;
#[cfg(test)]
mod tests;
mod thread;

use crate::error::{CuResultCode, Result};
use crate::memory::{FakeDeviceMemory, GARBAGE};
use crate::ptx::{DecodedKernel, SPECIAL_REGISTERS};
use access::LaunchMemory;
use thread::SimtThread;

const WARP: usize = 32;

/// Stands for a result that the ISA leaves undefined.
const UNDEFINED: u64 = u64::from_le_bytes([GARBAGE; 8]);

/// Runs a kernel to its end. An error means that the kernel has faulted.
pub(crate) fn launch(
    kernel: &DecodedKernel,
    [blocks, threads]: [u32; 2],
    arguments: &[u64],
    memory: &mut FakeDeviceMemory,
) -> Result<()> {
    let mut slots = kernel.slots.clone();
    slots[SPECIAL_REGISTERS.len()..][..arguments.len()].copy_from_slice(arguments);
    let mut spaces = LaunchMemory::new(memory, kernel, threads as usize);
    let mut block_threads: Vec<SimtThread> =
        (0..threads as usize).map(|index| SimtThread::new(kernel, index)).collect();
    for block in 0..blocks {
        for (index, thread) in (0..).zip(&mut block_threads) {
            let special = [index, index % WARP as u32, threads, block, blocks].map(u64::from);
            slots[..SPECIAL_REGISTERS.len()].copy_from_slice(&special);
            thread.start(&slots);
        }
        spaces.start_block(block);
        block::run(&mut block_threads, &mut spaces)
            .map_err(|error| error.code.because(format!("kernel {}, block {block}, {}", kernel.name, error.reason)))?;
    }
    Ok(())
}

fn illegal<T>(reason: impl Into<String>) -> Result<T> {
    Err(CuResultCode::IllegalInstruction.because(reason))
}
