//! One thread, and the instructions that it runs alone.

use super::access::LaunchMemory;
use super::arithmetic::{atomic, compute};
use super::convert::convert;
use crate::error::{CuResultCode, Error, Result};
use crate::ptx::{AddressOperand, Collective, DecodedAction, DecodedKernel};

/// A thread that takes this many branches is assumed to be in an infinite loop.
const MAX_BRANCHES: u32 = 1 << 28;

#[derive(Clone, Copy)]
pub(super) enum SimtState<'a> {
    Ready,
    Waiting(&'a Collective),
    Exited,
}

pub(super) struct SimtThread<'a> {
    kernel: &'a DecodedKernel,
    pub index: usize,
    pub slots: Vec<u64>,
    /// The index of the next instruction to run.
    pub next: usize,
    pub state: SimtState<'a>,
    branches: u32,
}

impl<'a> SimtThread<'a> {
    pub fn new(kernel: &'a DecodedKernel, index: usize) -> SimtThread<'a> {
        SimtThread { kernel, index, slots: kernel.slots.clone(), next: 0, state: SimtState::Exited, branches: 0 }
    }

    pub fn start(&mut self, slots: &[u64]) {
        self.slots.copy_from_slice(slots);
        (self.next, self.state, self.branches) = (0, SimtState::Ready, 0);
    }

    pub fn line(&self) -> usize {
        self.kernel.code[self.next - 1].line
    }

    /// Puts this thread's index and source line in front of an error's reason.
    pub fn blame(&self, error: Error) -> Error {
        error.code.because(format!("thread {}, line {}: {}", self.index, self.line(), error.reason))
    }

    /// Runs the thread until it reaches a collective instruction or exits, and returns its new state.
    pub fn run(&mut self, spaces: &mut LaunchMemory) -> Result<SimtState<'a>> {
        let (kernel, index, slots) = (self.kernel, self.index, &mut self.slots[..]);
        let locate = |slots: &[u64], address: &AddressOperand| {
            (address.space, slots[address.base.slot].wrapping_add(address.offset) & address.base.ty.mask())
        };
        loop {
            let instruction = &kernel.code[self.next];
            self.next += 1;
            if matches!(instruction.guard, Some((slot, runs_if)) if (slots[slot] != 0) != runs_if) {
                continue;
            }
            match &instruction.action {
                &DecodedAction::Compute { operation, ty, to, from: [a, b, c] } => {
                    slots[to] = compute(operation, ty, slots[a], slots[b], slots[c]);
                }
                &DecodedAction::Convert { conversion, to, from } => {
                    slots[to.slot] = conversion.to.integer(convert(conversion, slots[from])) as u64 & to.ty.mask();
                }
                DecodedAction::Pack { bits, to, from } => slots[*to] = slots[from[0]] | slots[from[1]] << bits,
                DecodedAction::Unpack { part, to, from } => {
                    (slots[to[0]], slots[to[1]]) = (slots[*from] & part.mask(), slots[*from] >> part.bits);
                }
                DecodedAction::Load { address, ty, non_coherent, to } => {
                    let length = to.len() * ty.bits as usize / 8;
                    let value = spaces.load(index, locate(slots, address), length, *non_coherent)?;
                    for (element, to) in (0..).zip(to) {
                        slots[to.slot] = ty.integer((value >> (element * ty.bits)) as u64) as u64 & to.ty.mask();
                    }
                }
                DecodedAction::Store { address, ty, from } => {
                    let value =
                        from.iter().rfold(0, |high, &slot| high << ty.bits | u128::from(slots[slot] & ty.mask()));
                    spaces.store(index, locate(slots, address), from.len() * ty.bits as usize / 8, value)?;
                }
                &DecodedAction::Atomic { ref address, operation, ty, old, from: [b, c] } => {
                    let update = |a| atomic(operation, ty, a, slots[b], slots[c]);
                    let value = spaces.update(index, locate(slots, address), ty.bits as usize / 8, update)?;
                    if let Some(old) = old {
                        slots[old] = value;
                    }
                }
                &DecodedAction::Branch { label } => {
                    self.branches += 1;
                    CuResultCode::LaunchTimeout.unless(self.branches < MAX_BRANCHES, "the thread does not end")?;
                    self.next = kernel.labels[label];
                }
                DecodedAction::Return => return Ok(SimtState::Exited),
                DecodedAction::Collective(collective) => return Ok(SimtState::Waiting(collective)),
            }
        }
    }
}
