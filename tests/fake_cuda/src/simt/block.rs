//! Runs the threads of a block one after another, and synchronises them at barriers and shuffles.

use std::mem::discriminant;

use super::access::LaunchMemory;
use super::thread::{SimtState, SimtThread};
use super::{UNDEFINED, WARP, illegal};
use crate::error::{CuResultCode, Result};
use crate::ptx::Collective;

pub(super) fn run(threads: &mut [SimtThread], spaces: &mut LaunchMemory) -> Result<()> {
    loop {
        for warp in threads.chunks_mut(WARP) {
            run_warp(warp, spaces)?;
        }
        // Threads that have exited count as arrived.
        let mut barrier = None;
        for thread in threads.iter_mut() {
            match thread.state {
                SimtState::Waiting(&Collective::BlockBarrier { number })
                    if *barrier.get_or_insert(number) == number =>
                {
                    thread.state = SimtState::Ready;
                }
                SimtState::Exited => {}
                _ => {
                    return Err(thread
                        .blame(CuResultCode::LaunchTimeout.because("deadlock: the threads it waits for never come")));
                }
            }
        }
        if barrier.is_none() {
            return Ok(());
        }
        spaces.order.pass_block_barrier();
    }
}

/// Runs a warp until every lane has exited, or cannot continue without the rest of the block.
fn run_warp(warp: &mut [SimtThread], spaces: &mut LaunchMemory) -> Result<()> {
    while warp.iter().any(|thread| matches!(thread.state, SimtState::Ready)) {
        for thread in warp.iter_mut().filter(|thread| matches!(thread.state, SimtState::Ready)) {
            thread.state = thread.run(spaces).map_err(|error| thread.blame(error))?;
        }
        for lane in 0..warp.len() {
            meet(warp, lane, spaces).map_err(|error| warp[lane].blame(error))?;
        }
    }
    Ok(())
}

/// The mask of the lanes that take part in the instruction at which `thread` waits.
fn members(thread: &SimtThread, collective: &Collective) -> u32 {
    match *collective {
        Collective::WarpBarrier { members } | Collective::Butterfly { members, .. } => thread.slots[members] as u32,
        Collective::BlockBarrier { .. } => u32::MAX,
    }
}

/// Completes the instruction at which `lane` waits, if all the lanes that it needs are there.
fn meet(warp: &mut [SimtThread], lane: usize, spaces: &mut LaunchMemory) -> Result<()> {
    let SimtState::Waiting(collective) = warp[lane].state else { return Ok(()) };
    let mask = members(&warp[lane], collective);
    if mask >> lane & 1 == 0 {
        return illegal(format!("the member mask {mask:#010x} lacks the caller"));
    }
    let is_aligned = matches!(collective, Collective::BlockBarrier { .. });
    let mut present = 0u32;
    for (other, thread) in warp.iter().enumerate().filter(|(other, _)| mask >> other & 1 == 1) {
        match thread.state {
            SimtState::Exited => {}
            SimtState::Waiting(awaited)
                if discriminant(awaited) == discriminant(collective) && members(thread, awaited) == mask =>
            {
                if is_aligned && thread.next != warp[lane].next {
                    return illegal(format!("the warp has diverged: lane {other} is at line {}", thread.line()));
                }
                present |= 1 << other;
            }
            _ => return Ok(()),
        }
    }
    match collective {
        Collective::BlockBarrier { .. } => return Ok(()),
        Collective::WarpBarrier { .. } => {}
        Collective::Butterfly { .. } => butterfly(warp, present),
    }
    spaces.order.meet(warp[0].index, present, matches!(collective, Collective::WarpBarrier { .. }));
    warp.iter_mut()
        .filter(|thread| present >> (thread.index % WARP) & 1 == 1)
        .for_each(|thread| thread.state = SimtState::Ready);
    Ok(())
}

/// Performs a butterfly shuffle among the `present` lanes. They may be at different `shfl` instructions, so each lane
/// uses the operands of its own.
fn butterfly(warp: &mut [SimtThread], present: u32) {
    let mut offered = [UNDEFINED as u32; WARP];
    for (lane, thread) in warp.iter().enumerate().filter(|(lane, _)| present >> lane & 1 == 1) {
        if let SimtState::Waiting(&Collective::Butterfly { from, .. }) = thread.state {
            offered[lane] = thread.slots[from] as u32;
        }
    }
    for (lane, thread) in warp.iter_mut().enumerate().filter(|(lane, _)| present >> lane & 1 == 1) {
        if let SimtState::Waiting(&Collective::Butterfly { to, flip, limits, .. }) = thread.state {
            let (limits, partner) = (thread.slots[limits] as usize, lane ^ (thread.slots[flip] as usize % WARP));
            let (clamp, segment) = (limits % WARP, (limits >> 8) % WARP);
            let last = (lane & segment) | (clamp & !segment);
            thread.slots[to] = offered[if partner <= last { partner } else { lane }].into();
        }
    }
}
