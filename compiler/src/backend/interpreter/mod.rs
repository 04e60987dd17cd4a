//! The reference back end, which runs the `loop` dialect one operation at a time.
//!
//! Machine code has no bounds checks, so a bug in a pass could go unnoticed there. The interpreter checks every access,
//! and reports any of these as a *fault*: an index out of range, a read of an element that was never written, a write
//! to a read-only argument, a use of a buffer that was grown or freed, a race between tasks, and a result left
//! unwritten.

pub mod arithmetic;
mod memory;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    BufferAllocation, ClearOp, ForOp, FreeOp, Function, GatherOp, IfOp, LaunchOp, LoadWordOp, MathOp, MemoryAccess,
    Module, OpData, OpView, RangeCheckOp, Region, RequireOp, Scalar, SortOp, Type, Value, WhileOp,
};
use sparsec_runtime::exec::call::failed_check;
use sparsec_runtime::system::interrupt::ThrottledCheck;
use sparsec_runtime::{CallContext, math};

use self::arithmetic::DataValue;
use self::memory::{BufferRole, CheckedMemory, part_count};
use crate::Error;

/// Interprets the module's first function on the arguments in `slots`, and leaves its results there.
///
/// # Safety
///
/// The requirements are those of [`sparsec_runtime::exec::call::Code::run`].
pub unsafe fn run(module: &Module, context: &CallContext, slots: &mut [u64], lengths: &[usize]) -> Result<(), Error> {
    let (kernel, mut memory) = (&module.functions[0], CheckedMemory::new(context));
    let destination_count = kernel.attributes.destination_count;
    let role = |param_index: usize| match param_index + destination_count >= kernel.params().len() {
        true => BufferRole::Destination,
        false if kernel.attributes.inout_params.contains(&param_index) => BufferRole::InOut,
        false => BufferRole::Argument,
    };
    let argument = |(param_index, &param): (usize, &Value)| match kernel.ty(param) {
        Type::Buffer(ty) => {
            // SAFETY: the caller guarantees that the buffer is valid, and that nothing else uses one that the kernel
            // writes.
            DataValue::Buffer(unsafe { memory.adopt(slots[param_index], lengths[param_index], *ty, role(param_index)) })
        }
        _ => DataValue::Integer(slots[param_index] as i64),
    };
    let arguments: Vec<DataValue> = kernel.params().iter().enumerate().map(argument).collect();
    let results = CallFrame::new(module, kernel, &mut memory).run_region(kernel.body, arguments)?;
    memory.check_destinations().map_err(|fault| fault_in(kernel, "the function", &fault))?;
    slots.iter_mut().zip(results).for_each(|(slot, result)| *slot = memory.address(result.buffer()));
    Ok(())
}

fn fault_in(function: &Function, culprit: &str, fault: &str) -> Error {
    Error::Bug(format!("the interpreter found a fault in `@{}`: {culprit} {fault}", function.name))
}

/// The state of one running function: the kernel, or one of its tasks.
struct CallFrame<'a, 'c> {
    module: &'a Module,
    function: &'a Function,
    memory: &'a mut CheckedMemory<'c>,
    values: SecondaryMap<Value, DataValue>,
    /// Counts the regions entered, to check for an interrupt every so often. The interpreter ignores `loop.poll`,
    /// because those are spaced for the speed of machine code.
    interrupt_steps: ThrottledCheck,
}

impl<'a, 'c> CallFrame<'a, 'c> {
    fn new(module: &'a Module, function: &'a Function, memory: &'a mut CheckedMemory<'c>) -> Self {
        CallFrame { module, function, memory, values: SecondaryMap::new(), interrupt_steps: ThrottledCheck::default() }
    }

    fn get_all(&self, values: &[Value]) -> Vec<DataValue> {
        values.iter().map(|&value| self.values[value].clone()).collect()
    }

    fn bind(&mut self, values: &[Value], data: Vec<DataValue>) {
        values.iter().zip(data).for_each(|(&value, data_value)| self.values[value] = data_value);
    }

    /// Runs `region` with these `arguments`, and returns the values that it yields.
    fn run_region(&mut self, region: Region, arguments: Vec<DataValue>) -> Result<Vec<DataValue>, Error> {
        let function = self.function;
        self.interrupt_steps.check()?;
        self.bind(&function[region].params, arguments);
        for op in function[region].ops.iter().map(|&op| &function[op]) {
            if op.opcode.is_pure() {
                self.values[op.results[0]] = arithmetic::evaluate_op(function, op, &self.values);
            } else {
                let results = self.run_op(op)?;
                self.bind(&op.results, results);
            }
        }
        Ok(self.get_all(&function[region].yields))
    }

    /// Runs an operation that is not pure, and returns its results.
    fn run_op(&mut self, op: &OpData) -> Result<Vec<DataValue>, Error> {
        let function = self.function;
        let integer = |value: Value| self.values[value].integer();
        let fault = |fault: String| fault_in(function, &format!("`{}`", op.opcode.name()), &fault);
        match op.view() {
            OpView::For(ForOp { lower, upper, carried, step, body, .. }) => {
                let mut carried = self.get_all(carried);
                for index in (integer(lower)..integer(upper)).step_by(step as usize) {
                    carried.insert(0, DataValue::Integer(index));
                    carried = self.run_region(body, carried)?;
                }
                return Ok(carried);
            }
            OpView::While(WhileOp { carried, header, body, .. }) => {
                let mut carried = self.get_all(carried);
                loop {
                    let mut header_yields = self.run_region(header, carried)?;
                    if header_yields.remove(0).integer() == 0 {
                        return Ok(header_yields);
                    }
                    carried = self.run_region(body, header_yields)?;
                }
            }
            OpView::If(IfOp { condition, then, otherwise, .. }) => {
                return self.run_region(if integer(condition) == 0 { otherwise } else { then }, Vec::new());
            }
            OpView::Launch(launch) => return self.launch(launch, &op.results),
            OpView::Load(_) | OpView::Store(_) => {
                let access: MemoryAccess = op.cast();
                let (buffer, ty) = (self.values[access.buffer].buffer(), function.ty(op.accessed_value()));
                let index = integer(access.index).wrapping_add(access.offset);
                let stride = part_count(function.ty(access.buffer).element());
                let first = index.saturating_mul(stride).saturating_add(access.part.map_or(0, |part| part as i64));
                let address = |lane: usize| first + stride * lane as i64;
                let Some(value) = access.stored.map(|stored| &self.values[stored]) else {
                    return Ok(vec![self.load_lanes(buffer, ty, access.active_lanes, address).map_err(fault)?]);
                };
                (0..ty.lanes() as usize)
                    .filter(|&lane| access.active_lanes.is_none_or(|active| self.values[active].is_active(lane)))
                    .try_for_each(|lane| self.memory.store(buffer, address(lane), value.lane(lane)))
                    .map_err(fault)?;
            }
            OpView::Gather(GatherOp { buffer, index, offsets, active_lanes, scale }) => {
                let (buffer, first, offsets) =
                    (self.values[buffer].buffer(), integer(index), self.values[offsets].clone());
                let address = |lane: usize| first.wrapping_add(scale.wrapping_mul(offsets.lane(lane).integer()));
                let gathered = self.load_lanes(buffer, function.ty(op.results[0]), active_lanes, address);
                return Ok(vec![gathered.map_err(fault)?]);
            }
            OpView::Prefetch(_) | OpView::Poll(_) => {}
            OpView::LoadWord(LoadWordOp { buffer, index }) => {
                let (buffer, first) = (self.values[buffer].buffer(), integer(index).saturating_mul(8));
                let word = (0..8).try_fold(0, |word, byte| {
                    self.memory.load(buffer, first + byte).map(|data_value| word | data_value.integer() << (8 * byte))
                });
                return Ok(vec![DataValue::Integer(word.map_err(fault)?)]);
            }
            OpView::Free(FreeOp { buffer }) => self.memory.free(self.values[buffer].buffer()).map_err(fault)?,
            OpView::RangeCheck(RangeCheckOp { is_start }) => self.memory.context.check_range(is_start)?,
            OpView::Math(MathOp { arguments, function: math_function }) => {
                let is_float = math_function.scalar().is_float();
                let to_bits = |argument: &DataValue| {
                    if is_float { argument.float().to_bits() } else { argument.integer() as u64 }
                };
                let from_bits = |bits| {
                    if is_float { DataValue::Float(f64::from_bits(bits)) } else { DataValue::Integer(bits as i64) }
                };
                return Ok(math(math_function, &Vec::from_iter(self.get_all(arguments).iter().map(to_bits)))
                    .map(from_bits)
                    .into());
            }
            OpView::Allocate(_) | OpView::Grow(_) => {
                let BufferAllocation { replaced, sizes, extra, is_zeroed } = op.cast();
                let old = replaced.map(|old| self.values[old].buffer());
                let sizes: Vec<u64> = sizes.iter().map(|&size| integer(size) as u64).collect();
                let buffer =
                    self.memory.allocate(old, function.ty(op.results[0]).element(), &sizes, extra as u64, is_zeroed)?;
                return Ok(vec![DataValue::Buffer(buffer)]);
            }
            OpView::Clear(ClearOp { buffer, count }) => {
                let (buffer, ty) = (self.values[buffer].buffer(), function.ty(buffer).element());
                let mut elements = 0..integer(count) * part_count(ty);
                elements
                    .try_for_each(|index| self.memory.store(buffer, index, &DataValue::zero(ty.part())))
                    .map_err(fault)?;
            }
            OpView::Sort(SortOp { count, values, keys }) => {
                let buffers = self.get_all(&[&[values], keys].concat());
                self.sort(integer(count), function.ty(values).element(), &buffers).map_err(fault)?
            }
            OpView::Require(RequireOp { condition, .. }) if integer(condition) != 0 => {}
            OpView::Require(RequireOp { values, message, .. }) => {
                return Err(failed_check(&message, &Vec::from_iter(values.iter().copied().map(integer))).into());
            }
            _ => return Err(fault("must be lowered before a back end sees it".into())),
        }
        Ok(Vec::new())
    }

    /// Loads a value of type `ty`, each lane from its `address`. An inactive lane is zero, and touches no memory.
    fn load_lanes(
        &mut self,
        buffer: usize,
        ty: &Type,
        active_lanes: Option<Value>,
        address: impl Fn(usize) -> i64,
    ) -> Result<DataValue, String> {
        DataValue::from_lanes(ty, |lane| match active_lanes.is_none_or(|active| self.values[active].is_active(lane)) {
            true => self.memory.load(buffer, address(lane)),
            false => Ok(DataValue::zero(ty.element())),
        })
    }

    /// Runs the tasks of a `loop.launch` one after another. Each task yields `buffer, begin, end` for each result, and
    /// the result is the concatenation of those ranges.
    fn launch(&mut self, op: LaunchOp, results: &[Value]) -> Result<Vec<DataValue>, Error> {
        let (callee, arguments) = (self.module.callee(&op.callee), &self.get_all(op.arguments)[..]);
        let (first_stamp, mut task_yields) = (self.memory.next_stamp(), Vec::new());
        for task in 0..op.tasks {
            self.memory.start_task(first_stamp);
            let mut frame = CallFrame::new(self.module, callee, self.memory);
            task_yields.push(frame.run_region(callee.body, [&[DataValue::Integer(task)], arguments].concat())?);
        }
        self.memory.end_tasks();
        let function = self.function;
        let join = |(result_index, &result): (usize, &Value)| {
            let (ty, fault) =
                (function.ty(result).element(), |fault: String| fault_in(function, "`loop.launch`", &fault));
            let locations = |yields: &Vec<DataValue>| {
                let [buffer, begin, end] = &yields.as_chunks().0[result_index];
                std::iter::repeat(buffer.buffer()).zip(begin.integer() * part_count(ty)..end.integer() * part_count(ty))
            };
            let elements: Vec<DataValue> = task_yields
                .iter()
                .flat_map(locations)
                .map(|(buffer, index)| self.memory.load(buffer, index))
                .collect::<Result<_, _>>()
                .map_err(fault)?;
            let joined = self.memory.allocate(None, ty, &[elements.len() as u64 / part_count(ty) as u64], 0, false)?;
            (0..)
                .zip(&elements)
                .try_for_each(|(index, data_value)| self.memory.store(joined, index, data_value))
                .map_err(fault)?;
            Ok(DataValue::Buffer(joined))
        };
        results.iter().enumerate().map(join).collect()
    }

    /// Stably sorts the first `count` entries by their keys. `buffers` has the buffer of values, whose type is `ty`,
    /// and then the buffers of keys.
    fn sort(&mut self, count: i64, ty: Scalar, buffers: &[DataValue]) -> Result<(), String> {
        // The buffer and index of each key of an entry, and then of each part of its value.
        let locations = |entry: i64| {
            let keys = buffers[1..].iter().map(move |keys| (keys.buffer(), entry));
            keys.chain((0..part_count(ty)).map(move |part| (buffers[0].buffer(), entry * part_count(ty) + part)))
        };
        let read = |entry| {
            locations(entry).map(|(buffer, index)| self.memory.load(buffer, index)).collect::<Result<Vec<_>, _>>()
        };
        let mut entries: Vec<Vec<DataValue>> = (0..count).map(read).collect::<Result<_, _>>()?;
        entries
            .sort_by_cached_key(|entry| entry[..buffers.len() - 1].iter().map(DataValue::integer).collect::<Vec<_>>());
        (0..count)
            .flat_map(locations)
            .zip(entries.iter().flatten())
            .try_for_each(|((buffer, index), data_value)| self.memory.store(buffer, index, data_value))
    }
}
