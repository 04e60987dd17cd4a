//! One thread on its way through a kernel.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    ForOp, Function, GpuSharedOp, IfOp, MemoryAccess, Op, OpData, OpView, Opcode, Region, RequireOp, Value, WhileOp,
};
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
        let ForOp { upper, body, .. } = op.cast();
        match index < self.values[upper].integer() {
            true => self.enter(Some(id), body, [Datum::Integer(index)].into_iter().chain(carried)),
            false => self.bind(&op.results, carried),
        }
    }

    /// Goes on after a `region` of the operation `id`.
    fn leave(&mut self, id: Op, region: Region) {
        let (op, mut yields) = (&self.kernel[id], self.all(&self.kernel[region].yields));
        match op.view() {
            OpView::For(ForOp { step, .. }) => {
                self.step(id, self.values[self.kernel[region].params[0]].integer().saturating_add(step), yields)
            }
            OpView::While(WhileOp { header, body, .. }) if region == body => self.enter(Some(id), header, yields),
            OpView::While(WhileOp { body, .. }) if yields.remove(0).integer() != 0 => {
                self.enter(Some(id), body, yields)
            }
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
            let integer = |value: Value| self.values[value].integer();
            match op.view() {
                _ if op.opcode.is_pure() => {
                    let from = kernel.ty(*op.operands.last().unwrap_or(&op.results[0])).element();
                    self.values[op.results[0]] =
                        evaluate(op, from, kernel.ty(op.results[0]), |at| &self.values[op.operands[at]]);
                }
                OpView::For(ForOp { lower, carried, .. }) => self.step(id, integer(lower), self.all(carried)),
                OpView::While(WhileOp { carried, header, .. }) => self.enter(Some(id), header, self.all(carried)),
                OpView::If(IfOp { condition, then, otherwise, .. }) => {
                    self.enter(Some(id), if integer(condition) == 0 { otherwise } else { then }, [])
                }
                OpView::Load(_) | OpView::Store(_) | OpView::GpuAtomic(_) => {
                    self.access(op, memory).map_err(|reason| fault(kernel, number, id, &reason))?
                }
                OpView::GpuShared(GpuSharedOp { length }) => {
                    let buffer = memory.shared(id, kernel.ty(op.results[0]).element(), length as usize)?;
                    self.values[op.results[0]] = Datum::Buffer(buffer);
                }
                OpView::GpuBarrier(_) | OpView::GpuShuffle(_) | OpView::GpuMmaSp(_) => self.waits_at = Some(id),
                OpView::Require(RequireOp { condition, .. }) if integer(condition) != 0 => {}
                OpView::Require(RequireOp { values, message, .. }) => {
                    return Err(failed_check(&message, &Vec::from_iter(values.iter().copied().map(integer))).into());
                }
                _ => return Err(fault(kernel, number, id, "cannot run on a GPU")),
            }
        }
        Ok(())
    }

    fn access(&mut self, op: &OpData, memory: &mut Memory) -> Result<(), String> {
        let MemoryAccess { stored, buffer, index, lane_count, offset, part, is_aligned, reduction, .. } = op.cast();
        let moved = stored.unwrap_or_else(|| op.results[0]);
        let (ty, first) = (self.kernel.ty(moved), self.values[index].integer().wrapping_add(offset));
        if lane_count.is_some() || is_aligned && first % i64::from(ty.lanes()) != 0 {
            return Err(format!("moves a vector from element {first} on that is masked, or not aligned as it says"));
        }
        let kind = match op.opcode {
            Opcode::Load => Kind::Reads,
            Opcode::Store => Kind::Writes,
            _ => Kind::Combines,
        };
        let access = Access { thread: self.number, barriers: self.barriers, group: self.group, kind };
        memory.reach(self.values[buffer].buffer(), first, parts_of(part, ty), access, |bytes| match kind {
            Kind::Reads => self.values[moved] = Datum::from_bytes(ty, bytes),
            Kind::Writes => self.values[moved].write_bytes(ty, bytes),
            Kind::Combines => {
                let terms = [Datum::from_bytes(ty, bytes), self.values[moved].clone()];
                arithmetic(Opcode::combining(reduction), ty.element(), |number| &terms[number]).write_bytes(ty, bytes);
                op.results.iter().for_each(|&before| self.values[before] = terms[0].clone());
            }
        })
    }
}
