//! The reference back end. It runs `loop` one operation at a time and checks every access: range, reads of what was
//! never written, writes to an argument, use after growing, races between tasks, and results left unwritten.

pub mod arithmetic;
mod memory;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{Function, MathFunction, Module, OpData, Opcode, Region, Scalar, Type, Value};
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
    let destinations = kernel.attributes.integer("destinations").unwrap_or(0) as usize;
    let role = |number: usize| match number + destinations >= kernel.params().len() {
        true => Role::Destination,
        false if kernel.updated().contains(&number) => Role::Updated,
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
                let results = self.op(op, self.all(&op.operands))?;
                self.bind(&op.results, results);
            }
        }
        Ok(self.all(&function[region].yields))
    }

    fn op(&mut self, op: &OpData, mut operands: Vec<Datum>) -> Result<Vec<Datum>, Error> {
        let function = self.function;
        let number = |key: &str| op.attributes.integer(key).unwrap_or(0);
        let integers = |data: &[Datum]| data.iter().map(Datum::integer).collect::<Vec<_>>();
        let fault = |fault: String| fault_in(function, &format!("`{}`", op.opcode.name()), &fault);
        match op.opcode {
            Opcode::For => {
                let mut carried = operands.split_off(2);
                for index in
                    (operands[0].integer()..operands[1].integer()).step_by(op.attributes.factor("step") as usize)
                {
                    carried.insert(0, Datum::Integer(index));
                    carried = self.region(op.regions[0], carried)?;
                }
                return Ok(carried);
            }
            Opcode::While => loop {
                let mut passed = self.region(op.regions[0], operands)?;
                if passed.remove(0).integer() == 0 {
                    return Ok(passed);
                }
                operands = self.region(op.regions[1], passed)?;
            },
            Opcode::If => return self.region(op.regions[usize::from(operands[0].integer() == 0)], Vec::new()),
            Opcode::Launch => return self.launch(op, &operands),
            Opcode::Load | Opcode::Store => {
                let (stored, place) = operands.split_at(usize::from(op.opcode == Opcode::Store));
                let (buffer, ty) = (place[0].buffer(), function.ty(*op.results.first().unwrap_or(&op.operands[0])));
                let index = place[1].integer().wrapping_add(number("offset"));
                let stride = parts(function.ty(op.operands[stored.len()]).element());
                let first = index.saturating_mul(stride).saturating_add(number("part"));
                let count = place.get(2).map_or(i64::MAX, Datum::integer).clamp(0, ty.lanes().into()) as usize;
                let [value] = stored else {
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
            Opcode::Prefetch | Opcode::Poll => {}
            Opcode::LoadWord => {
                let (buffer, first) = (operands[0].buffer(), operands[1].integer().saturating_mul(8));
                let word = (0..8).try_fold(0, |word, byte| {
                    self.memory.load(buffer, first + byte).map(|datum| word | datum.integer() << (8 * byte))
                });
                return Ok(vec![Datum::Integer(word.map_err(fault)?)]);
            }
            Opcode::Free => self.memory.free(operands[0].buffer()).map_err(fault)?,
            Opcode::RangeCheck => self.memory.context.check_range(op.attributes.integer("on") == Some(1))?,
            Opcode::Math => {
                let chosen = MathFunction::of(&op.attributes).expect("verified");
                let is_float = chosen.scalar().is_float();
                let bits = |own: &Datum| if is_float { own.float().to_bits() } else { own.integer() as u64 };
                let datum =
                    |bits| if is_float { Datum::Float(f64::from_bits(bits)) } else { Datum::Integer(bits as i64) };
                return Ok(math(chosen, &Vec::from_iter(operands.iter().map(bits))).map(datum).into());
            }
            Opcode::Allocate | Opcode::Grow => {
                let old = (op.opcode == Opcode::Grow).then(|| operands.remove(0).buffer());
                let sizes: Vec<u64> = integers(&operands).into_iter().map(|size| size as u64).collect();
                let buffer = self.memory.allocate(
                    old,
                    function.ty(op.results[0]).element(),
                    &sizes,
                    number("extra") as u64,
                    number("zeroed") != 0,
                )?;
                return Ok(vec![Datum::Buffer(buffer)]);
            }
            Opcode::Clear => {
                let (buffer, ty) = (operands[0].buffer(), function.ty(op.operands[0]).element());
                let mut elements = 0..operands[1].integer() * parts(ty);
                elements
                    .try_for_each(|index| self.memory.store(buffer, index, &Datum::zero(ty.part())))
                    .map_err(fault)?;
            }
            Opcode::Sort => self
                .sort(operands[0].integer(), function.ty(op.operands[1]).element(), &operands[1..])
                .map_err(fault)?,
            Opcode::Require if operands[0].integer() != 0 => {}
            Opcode::Require => {
                let message = op.attributes.get("message").and_then(|message| message.as_text()).expect("verified");
                return Err(failed_check(message, &integers(&operands[1..])).into());
            }
            _ => return Err(fault("must be lowered before a back end sees it".into())),
        }
        Ok(Vec::new())
    }

    fn launch(&mut self, op: &OpData, arguments: &[Datum]) -> Result<Vec<Datum>, Error> {
        let callee =
            op.attributes.get("callee").and_then(|callee| self.module.function(callee.as_word()?)).expect("verified");
        let (first, mut pieces) = (self.memory.next_task(), Vec::new());
        for task in 0..op.attributes.integer("tasks").expect("verified") {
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
                let [buffer, begin, end] = &piece[3 * number..][..3] else { unreachable!("verified") };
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
        op.results.iter().enumerate().map(join).collect()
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
