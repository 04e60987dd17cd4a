//! The reference back end. It runs `loop` one operation at a time and checks every access: range, reads of what was
//! never written, writes to an argument, use after growing, races between tasks, and results left unwritten.

pub mod arithmetic;
mod memory;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    BufferAllocation, ClearOp, ForOp, FreeOp, Function, IfOp, LaunchOp, LoadWordOp, MathOp, MemoryAccess, Module,
    OpData, OpView, RangeCheckOp, Region, RequireOp, Scalar, SortOp, Type, Value, WhileOp,
};
use sparsec_runtime::exec::call::failed_check;
use sparsec_runtime::system::interrupt::Steps;
use sparsec_runtime::{CallContext, math};

use self::arithmetic::Datum;
use self::memory::{Memory, Role, parts};
use crate::Error;

/// # Safety
///
/// As for [`super::Code::run`].
pub unsafe fn run(module: &Module, context: &CallContext, slots: &mut [u64], lengths: &[usize]) -> Result<(), Error> {
    let (kernel, mut memory) = (&module.functions[0], Memory::new(context));
    let destinations = kernel.attributes.destination_count;
    let role = |number: usize| match number + destinations >= kernel.params().len() {
        true => Role::Destination,
        false if kernel.attributes.inout_params.contains(&number) => Role::Updated,
        false => Role::Argument,
    };
    let argument = |(number, &param): (usize, &Value)| match kernel.ty(param) {
        // SAFETY: the caller vouches for the buffer, and for our sole use of one that is written.
        Type::Buffer(ty) => Datum::Buffer(unsafe { memory.adopt(slots[number], lengths[number], *ty, role(number)) }),
        _ => Datum::Integer(slots[number] as i64),
    };
    let arguments: Vec<Datum> = kernel.params().iter().enumerate().map(argument).collect();
    let results = Frame::new(module, kernel, &mut memory).region(kernel.body, arguments)?;
    memory.check_destinations().map_err(|fault| fault_in(kernel, "the function", &fault))?;
    slots.iter_mut().zip(results).for_each(|(slot, result)| *slot = memory.address(result.buffer()));
    Ok(())
}

fn fault_in(function: &Function, what: &str, fault: &str) -> Error {
    Error::Bug(format!("the interpreter found a fault in `@{}`: {what} {fault}", function.name))
}

struct Frame<'a, 'c> {
    module: &'a Module,
    function: &'a Function,
    memory: &'a mut Memory<'c>,
    values: SecondaryMap<Value, Datum>,
    /// Polls are placed for the speed of machine code, so the interpreter counts regions instead.
    regions: Steps,
}

impl<'a, 'c> Frame<'a, 'c> {
    fn new(module: &'a Module, function: &'a Function, memory: &'a mut Memory<'c>) -> Self {
        Frame { module, function, memory, values: SecondaryMap::new(), regions: Steps::default() }
    }

    fn all(&self, values: &[Value]) -> Vec<Datum> {
        values.iter().map(|&value| self.values[value].clone()).collect()
    }

    fn bind(&mut self, values: &[Value], data: Vec<Datum>) {
        values.iter().zip(data).for_each(|(&value, datum)| self.values[value] = datum);
    }

    fn region(&mut self, region: Region, arguments: Vec<Datum>) -> Result<Vec<Datum>, Error> {
        let function = self.function;
        self.regions.check()?;
        self.bind(&function[region].params, arguments);
        for op in function[region].ops.iter().map(|&op| &function[op]) {
            if op.opcode.is_pure() {
                let (from, ty) =
                    (function.ty(*op.operands.last().unwrap_or(&op.results[0])).element(), function.ty(op.results[0]));
                self.values[op.results[0]] =
                    arithmetic::evaluate(op, from, ty, |number| &self.values[op.operands[number]]);
            } else {
                let results = self.op(op)?;
                self.bind(&op.results, results);
            }
        }
        Ok(self.all(&function[region].yields))
    }

    fn op(&mut self, op: &OpData) -> Result<Vec<Datum>, Error> {
        let function = self.function;
        let integer = |value: Value| self.values[value].integer();
        let fault = |fault: String| fault_in(function, &format!("`{}`", op.opcode.name()), &fault);
        match op.view() {
            OpView::For(ForOp { lower, upper, carried, step, body, .. }) => {
                let mut carried = self.all(carried);
                for index in (integer(lower)..integer(upper)).step_by(step as usize) {
                    carried.insert(0, Datum::Integer(index));
                    carried = self.region(body, carried)?;
                }
                return Ok(carried);
            }
            OpView::While(WhileOp { carried, header, body, .. }) => {
                let mut carried = self.all(carried);
                loop {
                    let mut passed = self.region(header, carried)?;
                    if passed.remove(0).integer() == 0 {
                        return Ok(passed);
                    }
                    carried = self.region(body, passed)?;
                }
            }
            OpView::If(IfOp { condition, then, otherwise, .. }) => {
                return self.region(if integer(condition) == 0 { otherwise } else { then }, Vec::new());
            }
            OpView::Launch(launch) => return self.launch(launch, &op.results),
            OpView::Load(_) | OpView::Store(_) => {
                let access: MemoryAccess = op.cast();
                let (buffer, ty) = (self.values[access.buffer].buffer(), function.ty(op.accessed_value()));
                let index = integer(access.index).wrapping_add(access.offset);
                let stride = parts(function.ty(access.buffer).element());
                let first = index.saturating_mul(stride).saturating_add(access.part.map_or(0, |part| part as i64));
                let count = access.lane_count.map_or(i64::MAX, integer).clamp(0, ty.lanes().into()) as usize;
                let Some(value) = access.stored.map(|stored| &self.values[stored]) else {
                    let load = |lane| {
                        if lane < count {
                            self.memory.load(buffer, first + stride * lane as i64)
                        } else {
                            Ok(Datum::zero(ty.element()))
                        }
                    };
                    return Ok(vec![Datum::from_lanes(ty, load).map_err(fault)?]);
                };
                (0..count)
                    .try_for_each(|lane| self.memory.store(buffer, first + stride * lane as i64, value.lane(lane)))
                    .map_err(fault)?;
            }
            OpView::Prefetch(_) | OpView::Poll(_) => {}
            OpView::LoadWord(LoadWordOp { buffer, index }) => {
                let (buffer, first) = (self.values[buffer].buffer(), integer(index).saturating_mul(8));
                let word = (0..8).try_fold(0, |word, byte| {
                    self.memory.load(buffer, first + byte).map(|datum| word | datum.integer() << (8 * byte))
                });
                return Ok(vec![Datum::Integer(word.map_err(fault)?)]);
            }
            OpView::Free(FreeOp { buffer }) => self.memory.free(self.values[buffer].buffer()).map_err(fault)?,
            OpView::RangeCheck(RangeCheckOp { is_start }) => self.memory.context.check_range(is_start)?,
            OpView::Math(MathOp { arguments, function: chosen }) => {
                let is_float = chosen.scalar().is_float();
                let bits = |own: &Datum| if is_float { own.float().to_bits() } else { own.integer() as u64 };
                let datum =
                    |bits| if is_float { Datum::Float(f64::from_bits(bits)) } else { Datum::Integer(bits as i64) };
                return Ok(math(chosen, &Vec::from_iter(self.all(arguments).iter().map(bits))).map(datum).into());
            }
            OpView::Allocate(_) | OpView::Grow(_) => {
                let BufferAllocation { replaced, sizes, extra, is_zeroed } = op.cast();
                let old = replaced.map(|old| self.values[old].buffer());
                let sizes: Vec<u64> = sizes.iter().map(|&size| integer(size) as u64).collect();
                let buffer =
                    self.memory.allocate(old, function.ty(op.results[0]).element(), &sizes, extra as u64, is_zeroed)?;
                return Ok(vec![Datum::Buffer(buffer)]);
            }
            OpView::Clear(ClearOp { buffer, count }) => {
                let (buffer, ty) = (self.values[buffer].buffer(), function.ty(buffer).element());
                let mut elements = 0..integer(count) * parts(ty);
                elements
                    .try_for_each(|index| self.memory.store(buffer, index, &Datum::zero(ty.part())))
                    .map_err(fault)?;
            }
            OpView::Sort(SortOp { count, values, keys }) => {
                let buffers = self.all(&[&[values], keys].concat());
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

    fn launch(&mut self, op: LaunchOp, results: &[Value]) -> Result<Vec<Datum>, Error> {
        let (callee, arguments) = (self.module.callee(&op.callee), &self.all(op.arguments)[..]);
        let (first, mut pieces) = (self.memory.next_task(), Vec::new());
        for task in 0..op.tasks {
            self.memory.start_task(first);
            let mut frame = Frame::new(self.module, callee, self.memory);
            pieces.push(frame.region(callee.body, [&[Datum::Integer(task)], arguments].concat())?);
        }
        self.memory.end_tasks();
        let function = self.function;
        let join = |(number, &result): (usize, &Value)| {
            let (ty, fault) =
                (function.ty(result).element(), |fault: String| fault_in(function, "`loop.launch`", &fault));
            let places = |piece: &Vec<Datum>| {
                let [buffer, begin, end] = &piece.as_chunks().0[number];
                std::iter::repeat(buffer.buffer()).zip(begin.integer() * parts(ty)..end.integer() * parts(ty))
            };
            let data: Vec<Datum> = pieces
                .iter()
                .flat_map(places)
                .map(|(buffer, at)| self.memory.load(buffer, at))
                .collect::<Result<_, _>>()
                .map_err(fault)?;
            let whole = self.memory.allocate(None, ty, &[data.len() as u64 / parts(ty) as u64], 0, false)?;
            (0..).zip(&data).try_for_each(|(at, datum)| self.memory.store(whole, at, datum)).map_err(fault)?;
            Ok(Datum::Buffer(whole))
        };
        results.iter().enumerate().map(join).collect()
    }

    /// `buffers` are the values, of type `ty`, and then the keys.
    fn sort(&mut self, count: i64, ty: Scalar, buffers: &[Datum]) -> Result<(), String> {
        let places = |entry: i64| {
            let keys = buffers[1..].iter().map(move |keys| (keys.buffer(), entry));
            keys.chain((0..parts(ty)).map(move |part| (buffers[0].buffer(), entry * parts(ty) + part)))
        };
        let read =
            |entry| places(entry).map(|(buffer, at)| self.memory.load(buffer, at)).collect::<Result<Vec<_>, _>>();
        let mut entries: Vec<Vec<Datum>> = (0..count).map(read).collect::<Result<_, _>>()?;
        entries.sort_by_cached_key(|entry| entry[..buffers.len() - 1].iter().map(Datum::integer).collect::<Vec<_>>());
        (0..count)
            .flat_map(places)
            .zip(entries.iter().flatten())
            .try_for_each(|((buffer, at), datum)| self.memory.store(buffer, at, datum))
    }
}
