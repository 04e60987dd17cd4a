//! Runs a kernel as a GPU would, and checks it: every access to `memory`, and that the threads of a `warp` or a block meet where
//! they must. Blocks run one after another. In each, every `thread` runs as far as it next has to wait for others.

mod memory;
#[cfg(test)]
mod tests;
mod thread;
mod warp;

use sparsec_dialects::{Function, Op, Opcode};
use sparsec_runtime::gpu::DeviceArray;

use self::memory::Memory;
use self::thread::Thread;
use crate::Error;
use crate::backend::interpreter::arithmetic::Datum;

const WARP: usize = 32;

pub enum Argument {
    Number(Datum),
    Array(DeviceArray),
}

fn fault(kernel: &Function, thread: u64, op: Op, fault: &str) -> Error {
    Error::Bug(format!(
        "the interpreter found a fault in `@{}`: thread {thread}, `{}` {fault}",
        kernel.name,
        kernel[op].opcode.name()
    ))
}

pub fn run(kernel: &Function, [blocks, size]: [u32; 2], arguments: &[Argument]) -> Result<(), Error> {
    let (mut memory, written) = (Memory::default(), &kernel.attributes.inout_params);
    let datum = |(number, argument): (usize, &Argument)| match argument {
        Argument::Number(number) => number.clone(),
        Argument::Array(array) => Datum::Buffer(memory.adopt(array, written.contains(&(number + 1)))),
    };
    let arguments: Vec<Datum> = arguments.iter().enumerate().map(datum).collect();
    let mut threads: Vec<Thread> = (0..size.min(blocks.saturating_mul(size))).map(|_| Thread::new(kernel)).collect();
    for block in 0..u64::from(blocks) {
        memory.start_block();
        (block * u64::from(size)..).zip(&mut threads).for_each(|(number, thread)| thread.start(number, &arguments));
        run_block(kernel, &mut threads, &mut memory)?;
    }
    Ok(())
}

fn run_block(kernel: &Function, threads: &mut [Thread], memory: &mut Memory) -> Result<(), Error> {
    loop {
        threads.iter_mut().filter(|thread| thread.waits_at.is_none()).try_for_each(|thread| thread.advance(memory))?;
        let Some((first, op)) =
            threads.iter().enumerate().find_map(|(number, thread)| Some((number, thread.waits_at?)))
        else {
            return Ok(());
        };
        let mut has_met = false;
        for number in first..threads.len() {
            let Some(op) = threads[number].waits_at else { continue };
            let size = kernel[op].kind.group_size().map_or(WARP, |size| size as usize);
            if size > WARP && size != threads.len() {
                return Err(fault(
                    kernel,
                    threads[number].number,
                    op,
                    "is for more than a warp, but not for the block",
                ));
            }
            let group = threads
                .get_mut(number..number + size)
                .filter(|group| number % size == 0 && group.iter().all(|own| own.waits_at == Some(op)));
            let Some(group) = group else { continue };
            match kernel[op].opcode {
                Opcode::GpuShuffle => warp::shuffle(&kernel[op], group),
                Opcode::GpuMmaSp => warp::multiply(kernel, &kernel[op], group)
                    .map_err(|reason| fault(kernel, group[0].number, op, &reason))?,
                _ => group.iter_mut().for_each(|thread| thread.pass_barrier(size as u64)),
            }
            group.iter_mut().for_each(|thread| thread.waits_at = None);
            has_met = true;
        }
        if !has_met {
            return Err(fault(
                kernel,
                threads[first].number,
                op,
                "waits for a thread that has ended, or that waits somewhere else",
            ));
        }
    }
}
