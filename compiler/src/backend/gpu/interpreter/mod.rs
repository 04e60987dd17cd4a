//! An interpreter for GPU kernels, so that they can be tested without a GPU. It also finds faults that a GPU would
//! hide: bad accesses and races (`memory`), and barriers or warp operations that only some of their threads reach.
//!
//! Blocks run one after another. Within a block, each `thread` runs until it reaches a *collective* operation, which is
//! a barrier, a shuffle or an instruction of the `tensor_cores`. When every thread of a group waits at the same one, it
//! is carried out, and they go on.

mod counts;
mod memory;
mod tensor_cores;
#[cfg(test)]
mod tests;
mod thread;

use sparsec_dialects::{Function, GpuShuffleOp, Op, OpData, Opcode};
use sparsec_runtime::gpu::DeviceArray;

use self::counts::LaunchCounter;
pub use self::counts::{LaunchCounts, count_launches};
use self::memory::RaceCheckedMemory;
use self::thread::GpuThread;
use super::buffers::BufferUse;
use crate::Error;
use crate::backend::interpreter::arithmetic::DataValue;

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
    let (mut memory, mut array_bytes) = (RaceCheckedMemory::default(), 0);
    let to_value = |(param_index, argument): (usize, &LaunchArgument)| match argument {
        LaunchArgument::Scalar(scalar) => scalar.clone(),
        LaunchArgument::Array(array) => {
            array_bytes += array.allocated_bytes();
            DataValue::Buffer(memory.adopt(array, BufferUse::of_param(kernel, param_index)))
        }
    };
    let arguments: Vec<DataValue> = (1..).zip(arguments).map(to_value).collect();
    // Every block reuses the same threads.
    let thread_count = if block_count == 0 { 0 } else { block_size };
    let mut threads: Vec<GpuThread> = (0..thread_count).map(|_| GpuThread::new(kernel)).collect();
    let mut counter = LaunchCounter::if_asked_for(kernel.attributes.warp_size() as u64, array_bytes);
    for block in 0..u64::from(block_count) {
        memory.start_block();
        (block * u64::from(block_size)..).zip(&mut threads).for_each(|(index, thread)| thread.start(index, &arguments));
        run_block(kernel, &mut threads, &mut memory, &mut counter)?;
        counter.iter_mut().for_each(LaunchCounter::finish_block);
    }
    counter.into_iter().for_each(LaunchCounter::finish_launch);
    Ok(())
}

fn run_block(
    kernel: &Function,
    threads: &mut [GpuThread],
    memory: &mut RaceCheckedMemory,
    counter: &mut Option<LaunchCounter>,
) -> Result<(), Error> {
    let warp_size = kernel.attributes.warp_size() as usize;
    loop {
        threads
            .iter_mut()
            .filter(|thread| thread.waits_at.is_none())
            .try_for_each(|thread| thread.advance(memory, counter))?;
        let Some((first_waiting, op)) =
            threads.iter().enumerate().find_map(|(position, thread)| Some((position, thread.waits_at?)))
        else {
            return Ok(());
        };
        let mut has_progressed = false;
        for position in first_waiting..threads.len() {
            let Some(op) = threads[position].waits_at else { continue };
            let group_size = kernel[op].kind.group_size().expect("it is collective") as usize;
            if kernel[op].opcode == Opcode::GpuBarrier && group_size > warp_size && group_size != threads.len() {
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
            run_collective(kernel, &kernel[op], group, memory)
                .map_err(|reason| fault(kernel, group[0].index, op, &reason))?;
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

fn run_collective(
    kernel: &Function,
    op: &OpData,
    group: &mut [GpuThread],
    memory: &mut RaceCheckedMemory,
) -> Result<(), String> {
    let size = group.len();
    match op.opcode {
        Opcode::GpuLoadMatrices => tensor_cores::load_matrices(kernel, op, group, memory)?,
        Opcode::GpuMma => tensor_cores::mma(kernel, op, group)?,
        Opcode::GpuWaveMma => tensor_cores::wave_mma(op, group)?,
        Opcode::GpuWarpgroupMma => tensor_cores::warpgroup_mma(kernel, op, group, memory)?,
        Opcode::GpuShuffle => {
            let GpuShuffleOp { value, xor_mask, .. } = op.cast();
            for lane in 0..size {
                group[lane].values[op.results[0]] = group[lane ^ xor_mask as usize].values[value].clone();
            }
        }
        _ => group.iter_mut().for_each(|thread| thread.pass_barrier(size as u64)),
    }
    Ok(())
}
