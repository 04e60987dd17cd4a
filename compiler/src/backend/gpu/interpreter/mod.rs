//! An interpreter for GPU kernels, so that they can be tested without a GPU. It also finds faults that a GPU would
//! hide: bad accesses and races (`memory`), and barriers or warp operations that only some of their threads reach.
//!
//! Blocks run one after another. Within a block, each `thread` runs until it reaches a *collective* operation, which is
//! a barrier, a shuffle or an `mma.sp`. When every thread of a group waits at the same one, it is carried out (`warp`),
//! and they go on.

mod memory;
#[cfg(test)]
mod tests;
mod thread;
mod warp;

use sparsec_dialects::{Function, Op, Opcode};
use sparsec_runtime::gpu::DeviceArray;

use self::memory::RaceCheckedMemory;
use self::thread::GpuThread;
use super::buffers::BufferUse;
use crate::Error;
use crate::backend::interpreter::arithmetic::DataValue;

const WARP_SIZE: usize = 32;

pub enum LaunchArgument {
    Scalar(DataValue),
    Array(DeviceArray),
}

#[derive(Clone, Copy)]
pub struct LaunchShape {
    pub block_count: u32,
    /// The number of threads in each block.
    pub block_size: u32,
}

fn fault(kernel: &Function, thread: u64, op: Op, fault: &str) -> Error {
    Error::Bug(format!(
        "the interpreter found a fault in `@{}`: thread {thread}, `{}` {fault}",
        kernel.name,
        kernel[op].opcode.name()
    ))
}

/// Runs one launch of `kernel`. `arguments` are for its parameters after the first, which is the thread's index.
pub fn run(kernel: &Function, shape: LaunchShape, arguments: &[LaunchArgument]) -> Result<(), Error> {
    let LaunchShape { block_count, block_size } = shape;
    let mut memory = RaceCheckedMemory::default();
    let to_value = |(param_index, argument): (usize, &LaunchArgument)| match argument {
        LaunchArgument::Scalar(scalar) => scalar.clone(),
        LaunchArgument::Array(array) => {
            DataValue::Buffer(memory.adopt(array, BufferUse::of_param(kernel, param_index)))
        }
    };
    let arguments: Vec<DataValue> = (1..).zip(arguments).map(to_value).collect();
    // Every block reuses the same threads.
    let thread_count = if block_count == 0 { 0 } else { block_size };
    let mut threads: Vec<GpuThread> = (0..thread_count).map(|_| GpuThread::new(kernel)).collect();
    for block in 0..u64::from(block_count) {
        memory.start_block();
        (block * u64::from(block_size)..).zip(&mut threads).for_each(|(index, thread)| thread.start(index, &arguments));
        run_block(kernel, &mut threads, &mut memory)?;
    }
    Ok(())
}

fn run_block(kernel: &Function, threads: &mut [GpuThread], memory: &mut RaceCheckedMemory) -> Result<(), Error> {
    loop {
        threads.iter_mut().filter(|thread| thread.waits_at.is_none()).try_for_each(|thread| thread.advance(memory))?;
        let Some((first_waiting, op)) =
            threads.iter().enumerate().find_map(|(position, thread)| Some((position, thread.waits_at?)))
        else {
            return Ok(());
        };
        let mut has_progressed = false;
        for position in first_waiting..threads.len() {
            let Some(op) = threads[position].waits_at else { continue };
            let group_size = kernel[op].kind.group_size().map_or(WARP_SIZE, |group_size| group_size as usize);
            if group_size > WARP_SIZE && group_size != threads.len() {
                return Err(fault(
                    kernel,
                    threads[position].index,
                    op,
                    "is for more than a warp, but not for the block",
                ));
            }
            // A group is aligned to its size, and can go on once all its threads wait at this operation.
            let group = threads
                .get_mut(position..position + group_size)
                .filter(|group| position % group_size == 0 && group.iter().all(|thread| thread.waits_at == Some(op)));
            let Some(group) = group else { continue };
            match kernel[op].opcode {
                Opcode::GpuShuffle => warp::shuffle(&kernel[op], group),
                Opcode::GpuMmaSp => warp::mma_sp(kernel, &kernel[op], group)
                    .map_err(|reason| fault(kernel, group[0].index, op, &reason))?,
                _ => group.iter_mut().for_each(|thread| thread.pass_barrier(group_size as u64)),
            }
            group.iter_mut().for_each(|thread| thread.waits_at = None);
            has_progressed = true;
        }
        if !has_progressed {
            return Err(fault(
                kernel,
                threads[first_waiting].index,
                op,
                "waits for a thread that has ended, or that waits somewhere else",
            ));
        }
    }
}
