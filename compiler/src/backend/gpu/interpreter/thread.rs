//! One GPU thread in the interpreter. A thread must be able to stop at a barrier and resume later, so it keeps an
//! explicit stack of the regions that it is in, where the CPU's interpreter uses recursion.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    CHUNK_BYTES, ForOp, Function, GpuAwaitCopiesOp, GpuCompareAndSwapOp, GpuCopyOp, GpuSharedOp, IfOp, LoadOp,
    MemoryAccess, Op, OpData, OpView, Opcode, Region, RequireOp, Value, WhileOp,
};
use sparsec_runtime::exec::call::failed_check;

use super::counts::{LaunchCounter, Moment, within};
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
    moment: Moment,
}

/// A `gpu.copy` that has been started, and not yet awaited.
struct PendingCopy {
    /// How many `gpu.await_copies` the thread has run since it started the copy.
    age: i64,
    buffer: usize,
    index: i64,
    bytes: Vec<u8>,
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
    pending_copies: Vec<PendingCopy>,
    /// The moment of the operation that the thread is running, or of the end of the region that it is leaving.
    moment: Moment,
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
            pending_copies: Vec::new(),
            moment: 0,
        }
    }

    pub fn start(&mut self, thread_index: u64, arguments: &[DataValue]) {
        (self.index, self.barrier_count, self.barrier_group_size, self.moment) = (thread_index, 0, 1, 0);
        self.pending_copies.clear();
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
        self.frames.push(ThreadFrame {
            owner,
            region,
            next_op: 0,
            moment: within(self.moment, region.as_u32().into()),
        });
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
    pub fn advance(
        &mut self,
        memory: &mut RaceCheckedMemory,
        counter: &mut Option<LaunchCounter>,
    ) -> Result<(), Error> {
        let kernel = self.kernel;
        while let Some(frame) = self.frames.last_mut().filter(|_| self.waits_at.is_none()) {
            if let (Some(counter), 0) = (&mut *counter, frame.next_op) {
                // One more operation is the branch at the end.
                counter.run_region(self.index, frame.moment, kernel[frame.region].ops.len() + 1);
            }
            self.moment = within(frame.moment, frame.next_op as u64);
            let Some(&id) = kernel[frame.region].ops.get(frame.next_op) else {
                let ThreadFrame { owner, region, .. } = self.frames.pop().expect("just seen");
                owner.into_iter().for_each(|owner| self.leave_region(owner, region));
                continue;
            };
            frame.next_op += 1;
            let (op, thread_index) = (&kernel[id], self.index);
            let integer = |value: Value| self.values[value].integer();
            if let Some(counter) = counter
                && let Some(LoadOp { buffer, index, offset, part, .. }) = op.dyn_cast()
                && kernel.params().contains(&buffer)
            {
                let first = integer(index).wrapping_add(offset) as usize * kernel.ty(buffer).element().bytes();
                let bytes = accessed_bytes(part, kernel.ty(op.results[0]));
                counter.load(thread_index, self.moment, first + bytes.start..first + bytes.end);
            }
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
                OpView::GpuCompareAndSwap(_) | OpView::GpuCopy(_) | OpView::GpuAwaitCopies(_) => {
                    self.access_shared(op, memory).map_err(|reason| fault(kernel, thread_index, id, &reason))?
                }
                OpView::GpuShared(GpuSharedOp { length, group_size }) => {
                    let group = group_size.map_or(0, |size| thread_index / size as u64);
                    let buffer =
                        memory.shared_buffer(id, group, kernel.ty(op.results[0]).element(), length as usize)?;
                    self.values[op.results[0]] = DataValue::Buffer(buffer);
                }
                OpView::GpuAwaitProduct(_) => self.bind(&op.results, self.get_all(&op.operands)),
                _ if op.kind.group_size().is_some() => self.waits_at = Some(id),
                OpView::Require(RequireOp { condition, .. }) if integer(condition) != 0 => {}
                OpView::Require(RequireOp { values, message, .. }) => {
                    return Err(failed_check(&message, &Vec::from_iter(values.iter().copied().map(integer))).into());
                }
                _ => return Err(fault(kernel, thread_index, id, "cannot run on a GPU")),
            }
        }
        Ok(())
    }

    fn access_of_kind(&self, kind: ThreadAccessKind) -> ThreadAccess {
        ThreadAccess {
            thread: self.index,
            barrier_count: self.barrier_count,
            barrier_group_size: self.barrier_group_size,
            kind,
        }
    }

    /// The value of `index`, if that element of `buffer` starts at a multiple of `alignment` bytes.
    fn aligned_index(&self, buffer: Value, index: Value, alignment: usize) -> Result<i64, String> {
        let (index, count) = (self.values[index].integer(), alignment / self.kernel.ty(buffer).element().bytes());
        if index % count as i64 == 0 {
            Ok(index)
        } else {
            Err(format!("starts at element {index}, which is not aligned"))
        }
    }

    /// Reads `length` bytes from an element that must start at a multiple of `alignment` bytes.
    pub fn read_aligned(
        &self,
        memory: &mut RaceCheckedMemory,
        buffer: Value,
        index: Value,
        length: usize,
        alignment: usize,
    ) -> Result<Vec<u8>, String> {
        let (first, mut read) = (self.aligned_index(buffer, index, alignment)?, Vec::new());
        let access = self.access_of_kind(ThreadAccessKind::Read);
        memory.access(self.values[buffer].buffer(), first, 0..length, access, |bytes| read = bytes.to_vec())?;
        Ok(read)
    }

    /// Runs a `gpu.compare_and_swap`, a `gpu.copy` or a `gpu.await_copies`.
    fn access_shared(&mut self, op: &OpData, memory: &mut RaceCheckedMemory) -> Result<(), String> {
        let chunk = CHUNK_BYTES as usize;
        match op.view() {
            OpView::GpuCompareAndSwap(GpuCompareAndSwapOp { expected, value, buffer, index }) => {
                let (ty, access) = (self.kernel.ty(value), self.access_of_kind(ThreadAccessKind::Atomic));
                memory.access(self.values[buffer].buffer(), self.values[index].integer(), 0..4, access, |bytes| {
                    self.values[op.results[0]] = DataValue::from_bytes(ty, bytes);
                    if self.values[op.results[0]].integer() == self.values[expected].integer() {
                        self.values[value].write_bytes(ty, bytes);
                    }
                })
            }
            OpView::GpuCopy(GpuCopyOp { source, from, destination, to, is_valid }) => {
                let bytes = match self.values[is_valid].integer() {
                    0 => vec![0; chunk],
                    _ => self.read_aligned(memory, source, from, chunk, chunk)?,
                };
                let (buffer, index) = (self.values[destination].buffer(), self.aligned_index(destination, to, chunk)?);
                self.pending_copies.push(PendingCopy { age: 0, buffer, index, bytes });
                memory.access(buffer, index, 0..chunk, self.access_of_kind(ThreadAccessKind::Overwrite), |_| {})
            }
            _ => {
                let (GpuAwaitCopiesOp { pending }, access) = (op.cast(), self.access_of_kind(ThreadAccessKind::Write));
                self.pending_copies.iter_mut().for_each(|copy| copy.age += 1);
                self.pending_copies.extract_if(.., |copy| copy.age > pending).try_for_each(|copy| {
                    memory.access(copy.buffer, copy.index, 0..chunk, access, |bytes| bytes.copy_from_slice(&copy.bytes))
                })
            }
        }
    }

    fn access(&mut self, op: &OpData, memory: &mut RaceCheckedMemory) -> Result<(), String> {
        let MemoryAccess { stored, buffer, index, active_lanes, offset, part, is_aligned, reduction, .. } = op.cast();
        let accessed = stored.unwrap_or_else(|| op.results[0]);
        let (ty, first) = (self.kernel.ty(accessed), self.values[index].integer().wrapping_add(offset));
        if active_lanes.is_some() || is_aligned && first % i64::from(ty.lanes()) != 0 {
            return Err(format!("moves a vector from element {first} on that is masked, or not aligned as it says"));
        }
        let kind = match op.opcode {
            Opcode::Load => ThreadAccessKind::Read,
            Opcode::Store => ThreadAccessKind::Write,
            _ => ThreadAccessKind::Atomic,
        };
        let access = self.access_of_kind(kind);
        memory.access(self.values[buffer].buffer(), first, accessed_bytes(part, ty), access, |bytes| match kind {
            ThreadAccessKind::Read => self.values[accessed] = DataValue::from_bytes(ty, bytes),
            ThreadAccessKind::Write | ThreadAccessKind::Overwrite => self.values[accessed].write_bytes(ty, bytes),
            ThreadAccessKind::Atomic => {
                let terms = [DataValue::from_bytes(ty, bytes), self.values[accessed].clone()];
                arithmetic(Opcode::combining(reduction), ty.element(), |operand| &terms[operand])
                    .write_bytes(ty, bytes);
                op.results.iter().for_each(|&result| self.values[result] = terms[0].clone());
            }
        })
    }
}
