//! One thread on its way through a kernel.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{Function, Op, OpData, Opcode, Reduction, Region, Value};
use sparsec_runtime::exec::call::failed_check;

use super::fault;
use super::memory::{Access, Kind, Memory};
use crate::Error;
use crate::backend::interpreter::arithmetic::{Datum, arithmetic, evaluate, parts_of};

struct Frame {
    /// `None` for the kernel's body.
    owner: Option<Op>,
    region: Region,
    next: usize,
}

pub struct Thread<'k> {
    kernel: &'k Function,
    pub number: u64,
    pub values: SecondaryMap<Value, Datum>,
    frames: Vec<Frame>,
    pub waits_at: Option<Op>,
    /// How many barriers it has passed, and how many threads the last was for.
    barriers: u32,
    group: u64,
}

impl<'k> Thread<'k> {
    pub fn new(kernel: &'k Function) -> Thread<'k> {
        Thread {
            kernel,
            number: 0,
            values: SecondaryMap::with_capacity(kernel.value_count()),
            frames: Vec::new(),
            waits_at: None,
            barriers: 0,
            group: 1,
        }
    }

    pub fn start(&mut self, number: u64, arguments: &[Datum]) {
        (self.number, self.barriers, self.group) = (number, 0, 1);
        self.enter(
            None,
            self.kernel.body,
            [Datum::Integer(number as i64)].into_iter().chain(arguments.iter().cloned()),
        );
    }

    pub fn pass_barrier(&mut self, group: u64) {
        (self.barriers, self.group) = (self.barriers + 1, group);
    }

    fn all(&self, values: &[Value]) -> Vec<Datum> {
        values.iter().map(|&value| self.values[value].clone()).collect()
    }

    fn bind(&mut self, values: &[Value], data: impl IntoIterator<Item = Datum>) {
        values.iter().zip(data).for_each(|(&value, datum)| self.values[value] = datum);
    }

    fn enter(&mut self, owner: Option<Op>, region: Region, arguments: impl IntoIterator<Item = Datum>) {
        self.bind(&self.kernel[region].params, arguments);
        self.frames.push(Frame { owner, region, next: 0 });
    }

    /// Starts the step of a `loop.for` at `index`, or ends the loop.
    fn step(&mut self, id: Op, index: i64, carried: Vec<Datum>) {
        let op = &self.kernel[id];
        match index < self.values[op.operands[1]].integer() {
            true => self.enter(Some(id), op.regions[0], [Datum::Integer(index)].into_iter().chain(carried)),
            false => self.bind(&op.results, carried),
        }
    }

    /// Goes on after a `region` of the operation `id`.
    fn leave(&mut self, id: Op, region: Region) {
        let (op, mut yields) = (&self.kernel[id], self.all(&self.kernel[region].yields));
        match op.opcode {
            Opcode::For => self.step(
                id,
                self.values[self.kernel[region].params[0]].integer().saturating_add(op.attributes.factor("step")),
                yields,
            ),
            Opcode::While if region == op.regions[1] => self.enter(Some(id), op.regions[0], yields),
            Opcode::While if yields.remove(0).integer() != 0 => self.enter(Some(id), op.regions[1], yields),
            _ => self.bind(&op.results, yields),
        }
    }

    /// Runs until it ends, or has to wait for other threads.
    pub fn advance(&mut self, memory: &mut Memory) -> Result<(), Error> {
        let kernel = self.kernel;
        while let Some(frame) = self.frames.last_mut().filter(|_| self.waits_at.is_none()) {
            let Some(&id) = kernel[frame.region].ops.get(frame.next) else {
                let Frame { owner, region, .. } = self.frames.pop().expect("just seen");
                owner.into_iter().for_each(|owner| self.leave(owner, region));
                continue;
            };
            frame.next += 1;
            let (op, number) = (&kernel[id], self.number);
            let integer = |at: usize| self.values[op.operands[at]].integer();
            match op.opcode {
                opcode if opcode.is_pure() => {
                    let from = kernel.ty(*op.operands.last().unwrap_or(&op.results[0])).element();
                    self.values[op.results[0]] =
                        evaluate(op, from, kernel.ty(op.results[0]), |at| &self.values[op.operands[at]]);
                }
                Opcode::For => self.step(id, integer(0), self.all(&op.operands[2..])),
                Opcode::While => self.enter(Some(id), op.regions[0], self.all(&op.operands)),
                Opcode::If => self.enter(Some(id), op.regions[usize::from(integer(0) == 0)], []),
                Opcode::Load | Opcode::Store | Opcode::GpuAtomic => {
                    self.access(op, memory).map_err(|reason| fault(kernel, number, id, &reason))?
                }
                Opcode::GpuShared => {
                    let buffer =
                        memory.shared(id, kernel.ty(op.results[0]).element(), op.attributes.factor("size") as usize)?;
                    self.values[op.results[0]] = Datum::Buffer(buffer);
                }
                Opcode::GpuBarrier | Opcode::GpuShuffle | Opcode::GpuMma => self.waits_at = Some(id),
                Opcode::Require if integer(0) != 0 => {}
                Opcode::Require => {
                    let message = op.attributes.get("message").and_then(|message| message.as_text()).expect("verified");
                    return Err(failed_check(message, &(1..op.operands.len()).map(integer).collect::<Vec<_>>()).into());
                }
                _ => return Err(fault(kernel, number, id, "cannot run on a GPU")),
            }
        }
        Ok(())
    }

    fn access(&mut self, op: &OpData, memory: &mut Memory) -> Result<(), String> {
        let (at, ty) =
            (usize::from(op.opcode != Opcode::Load), self.kernel.ty(*op.results.first().unwrap_or(&op.operands[0])));
        let first =
            self.values[op.operands[at + 1]].integer().wrapping_add(op.attributes.integer("offset").unwrap_or(0));
        if op.operands.len() > at + 2 || op.attributes.get("aligned").is_some() && first % i64::from(ty.lanes()) != 0 {
            return Err(format!("moves a vector from element {first} on that is masked, or not aligned as it says"));
        }
        let kind = match op.opcode {
            Opcode::Load => Kind::Reads,
            Opcode::Store => Kind::Writes,
            _ => Kind::Combines,
        };
        let access = Access { thread: self.number, barriers: self.barriers, group: self.group, kind };
        memory.reach(self.values[op.operands[at]].buffer(), first, parts_of(op, ty), access, |bytes| match kind {
            Kind::Reads => self.values[op.results[0]] = Datum::from_bytes(ty, bytes),
            Kind::Writes => self.values[op.operands[0]].write_bytes(ty, bytes),
            Kind::Combines => {
                let (terms, by) = (
                    [Datum::from_bytes(ty, bytes), self.values[op.operands[0]].clone()],
                    Reduction::of(&op.attributes).expect("verified"),
                );
                arithmetic(by.opcode(), ty.element(), |number| &terms[number]).write_bytes(ty, bytes);
                op.results.iter().for_each(|&before| self.values[before] = terms[0].clone());
            }
        })
    }
}
