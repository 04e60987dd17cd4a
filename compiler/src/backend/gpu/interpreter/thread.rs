//! One GPU thread in the interpreter. A thread must be able to stop at a barrier and resume later, so it keeps an
//! explicit stack of the regions that it is in, where the CPU's interpreter uses recursion.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    ForOp, Function, GpuSharedOp, IfOp, MemoryAccess, Op, OpData, OpView, Opcode, Region, RequireOp, Value, WhileOp,
};
use sparsec_runtime::exec::call::failed_check;

use super::fault;
use super::memory::{RaceCheckedMemory, ThreadAccess, ThreadAccessKind};
use crate::Error;
use crate::backend::interpreter::arithmetic::{DataValue, accessed_bytes, arithmetic, evaluate_op};

struct ThreadFrame {
    /// The operation that the region belongs to. `None` for the kernel's body.
    owner: Option<Op>,
    region: Region,
    /// The position in the region of the next operation to run.
    next_op: usize,
}

pub struct GpuThread<'k> {
    kernel: &'k Function,
    /// The thread's index within the whole launch.
    pub index: u64,
    pub values: SecondaryMap<Value, DataValue>,
    frames: Vec<ThreadFrame>,
    /// The collective operation at which the thread is waiting for others, if any.
    pub waits_at: Option<Op>,
    /// How many barriers the thread has passed.
    barrier_count: u32,
    /// The number of threads that the last of those barriers synchronised.
    barrier_group_size: u64,
}

impl<'k> GpuThread<'k> {
    pub fn new(kernel: &'k Function) -> GpuThread<'k> {
        GpuThread {
            kernel,
            index: 0,
            values: SecondaryMap::with_capacity(kernel.value_count()),
            frames: Vec::new(),
            waits_at: None,
            barrier_count: 0,
            barrier_group_size: 1,
        }
    }

    pub fn start(&mut self, thread_index: u64, arguments: &[DataValue]) {
        (self.index, self.barrier_count, self.barrier_group_size) = (thread_index, 0, 1);
        self.enter_region(
            None,
            self.kernel.body,
            [DataValue::Integer(thread_index as i64)].into_iter().chain(arguments.iter().cloned()),
        );
    }

    pub fn pass_barrier(&mut self, barrier_group_size: u64) {
        (self.barrier_count, self.barrier_group_size) = (self.barrier_count + 1, barrier_group_size);
    }

    fn get_all(&self, values: &[Value]) -> Vec<DataValue> {
        values.iter().map(|&value| self.values[value].clone()).collect()
    }

    fn bind(&mut self, values: &[Value], data: impl IntoIterator<Item = DataValue>) {
        values.iter().zip(data).for_each(|(&value, data_value)| self.values[value] = data_value);
    }

    fn enter_region(&mut self, owner: Option<Op>, region: Region, arguments: impl IntoIterator<Item = DataValue>) {
        self.bind(&self.kernel[region].params, arguments);
        self.frames.push(ThreadFrame { owner, region, next_op: 0 });
    }

    /// Enters the body of the `loop.for` `id` with `index` as the induction variable. If `index` has reached the upper
    /// bound, binds the loop's results instead.
    fn start_iteration(&mut self, id: Op, index: i64, carried: Vec<DataValue>) {
        let op = &self.kernel[id];
        let ForOp { upper, body, .. } = op.cast();
        match index < self.values[upper].integer() {
            true => self.enter_region(Some(id), body, [DataValue::Integer(index)].into_iter().chain(carried)),
            false => self.bind(&op.results, carried),
        }
    }

    /// Continues the operation `id` after one of its regions has ended: starts another iteration, or binds its results.
    fn leave_region(&mut self, id: Op, region: Region) {
        let (op, mut yields) = (&self.kernel[id], self.get_all(&self.kernel[region].yields));
        match op.view() {
            OpView::For(ForOp { step, .. }) => self.start_iteration(
                id,
                self.values[self.kernel[region].params[0]].integer().saturating_add(step),
                yields,
            ),
            OpView::While(WhileOp { header, body, .. }) if region == body => {
                self.enter_region(Some(id), header, yields)
            }
            OpView::While(WhileOp { body, .. }) if yields.remove(0).integer() != 0 => {
                self.enter_region(Some(id), body, yields)
            }
            _ => self.bind(&op.results, yields),
        }
    }

    /// Runs the thread until it ends, or has to wait for other threads.
    pub fn advance(&mut self, memory: &mut RaceCheckedMemory) -> Result<(), Error> {
        let kernel = self.kernel;
        while let Some(frame) = self.frames.last_mut().filter(|_| self.waits_at.is_none()) {
            let Some(&id) = kernel[frame.region].ops.get(frame.next_op) else {
                let ThreadFrame { owner, region, .. } = self.frames.pop().expect("just seen");
                owner.into_iter().for_each(|owner| self.leave_region(owner, region));
                continue;
            };
            frame.next_op += 1;
            let (op, thread_index) = (&kernel[id], self.index);
            let integer = |value: Value| self.values[value].integer();
            match op.view() {
                _ if op.opcode.is_pure() => {
                    self.values[op.results[0]] = evaluate_op(kernel, op, &self.values);
                }
                OpView::For(ForOp { lower, carried, .. }) => {
                    self.start_iteration(id, integer(lower), self.get_all(carried))
                }
                OpView::While(WhileOp { carried, header, .. }) => {
                    self.enter_region(Some(id), header, self.get_all(carried))
                }
                OpView::If(IfOp { condition, then, otherwise, .. }) => {
                    self.enter_region(Some(id), if integer(condition) == 0 { otherwise } else { then }, [])
                }
                OpView::Load(_) | OpView::Store(_) | OpView::GpuAtomic(_) => {
                    self.access(op, memory).map_err(|reason| fault(kernel, thread_index, id, &reason))?
                }
                OpView::GpuShared(GpuSharedOp { length }) => {
                    let buffer = memory.shared_buffer(id, kernel.ty(op.results[0]).element(), length as usize)?;
                    self.values[op.results[0]] = DataValue::Buffer(buffer);
                }
                OpView::GpuBarrier(_) | OpView::GpuShuffle(_) | OpView::GpuMmaSp(_) => self.waits_at = Some(id),
                OpView::Require(RequireOp { condition, .. }) if integer(condition) != 0 => {}
                OpView::Require(RequireOp { values, message, .. }) => {
                    return Err(failed_check(&message, &Vec::from_iter(values.iter().copied().map(integer))).into());
                }
                _ => return Err(fault(kernel, thread_index, id, "cannot run on a GPU")),
            }
        }
        Ok(())
    }

    fn access(&mut self, op: &OpData, memory: &mut RaceCheckedMemory) -> Result<(), String> {
        let MemoryAccess { stored, buffer, index, lane_count, offset, part, is_aligned, reduction, .. } = op.cast();
        let accessed = stored.unwrap_or_else(|| op.results[0]);
        let (ty, first) = (self.kernel.ty(accessed), self.values[index].integer().wrapping_add(offset));
        if lane_count.is_some() || is_aligned && first % i64::from(ty.lanes()) != 0 {
            return Err(format!("moves a vector from element {first} on that is masked, or not aligned as it says"));
        }
        let kind = match op.opcode {
            Opcode::Load => ThreadAccessKind::Read,
            Opcode::Store => ThreadAccessKind::Write,
            _ => ThreadAccessKind::Atomic,
        };
        let access = ThreadAccess {
            thread: self.index,
            barrier_count: self.barrier_count,
            barrier_group_size: self.barrier_group_size,
            kind,
        };
        memory.access(self.values[buffer].buffer(), first, accessed_bytes(part, ty), access, |bytes| match kind {
            ThreadAccessKind::Read => self.values[accessed] = DataValue::from_bytes(ty, bytes),
            ThreadAccessKind::Write => self.values[accessed].write_bytes(ty, bytes),
            ThreadAccessKind::Atomic => {
                let terms = [DataValue::from_bytes(ty, bytes), self.values[accessed].clone()];
                arithmetic(Opcode::combining(reduction), ty.element(), |operand| &terms[operand])
                    .write_bytes(ty, bytes);
                op.results.iter().for_each(|&result| self.values[result] = terms[0].clone());
            }
        })
    }
}
