//! The reference back end. It runs `loop` one operation at a time and checks every access: range, reads of what was
//! never written, writes to an argument, use after growing, races between tasks, and results left unwritten.

mod arithmetic;
mod memory;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{Function, Module, OpData, Opcode, Region, Type, Value};
use sparsec_runtime::Context;

use self::arithmetic::Datum;
use self::memory::Memory;
use super::failed_check;
use crate::Error;

/// # Safety
///
/// As for [`super::Code::run`].
pub unsafe fn run(module: &Module, context: &Context, slots: &mut [u64], lengths: &[usize]) -> Result<(), Error> {
    let (kernel, mut memory) = (&module.functions[0], Memory::new(context));
    let destinations = kernel.attributes.integer("destinations").unwrap_or(0) as usize;
    let argument = |(number, &param): (usize, &Value)| match kernel.ty(param) {
        // SAFETY: the caller vouches for the buffer, and for our sole use of a destination.
        Type::Buffer(element) => Datum::Buffer(unsafe {
            memory.adopt(slots[number], lengths[number], *element, number + destinations >= kernel.params().len())
        }),
        _ => Datum::Integer(slots[number] as i64),
    };
    let arguments: Vec<Datum> = kernel.params().iter().enumerate().map(argument).collect();
    let results = Frame { module, function: kernel, memory: &mut memory, values: SecondaryMap::new() }
        .region(kernel.body, arguments)?;
    memory.check_destinations().map_err(|fault| fault_in(kernel, "the function", &fault))?;
    slots.iter_mut().zip(results).for_each(|(slot, result)| *slot = memory.address(result.buffer()));
    Ok(())
}

fn fault_in(function: &Function, what: &str, fault: &str) -> Error {
    Error::Backend(format!("the interpreter found a fault in `@{}`: {what} {fault}", function.name))
}

struct Frame<'a, 'c> {
    module: &'a Module,
    function: &'a Function,
    memory: &'a mut Memory<'c>,
    values: SecondaryMap<Value, Datum>,
}

impl Frame<'_, '_> {
    fn all(&self, values: &[Value]) -> Vec<Datum> {
        values.iter().map(|&value| self.values[value].clone()).collect()
    }

    fn bind(&mut self, values: &[Value], data: Vec<Datum>) {
        values.iter().zip(data).for_each(|(&value, datum)| self.values[value] = datum);
    }

    fn region(&mut self, region: Region, arguments: Vec<Datum>) -> Result<Vec<Datum>, Error> {
        let function = self.function;
        self.bind(&function[region].params, arguments);
        for op in function[region].ops.iter().map(|&op| &function[op]) {
            if op.opcode.is_pure() {
                self.values[op.results[0]] =
                    arithmetic::evaluate(op, function.ty(op.results[0]), |number| &self.values[op.operands[number]]);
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
            Opcode::Launch => {
                let callee = op
                    .attributes
                    .get("callee")
                    .and_then(|callee| self.module.function(callee.as_word()?))
                    .expect("verified");
                let first = self.memory.next_task();
                for task in 0..number("tasks") {
                    self.memory.start_task(first);
                    let mut frame = Frame {
                        module: self.module,
                        function: callee,
                        memory: self.memory,
                        values: SecondaryMap::new(),
                    };
                    frame.region(callee.body, [&[Datum::Integer(task)], &operands[..]].concat())?;
                }
                self.memory.end_tasks();
            }
            Opcode::Load => {
                let (ty, first) = (function.ty(op.results[0]), operands[1].integer().wrapping_add(number("offset")));
                let count = operands.get(2).map_or(i64::MAX, Datum::integer);
                let lane = |lane: i64| {
                    if lane < count {
                        self.memory.load(operands[0].buffer(), first + lane)
                    } else {
                        Ok(Datum::Float(0.0))
                    }
                };
                return Ok(vec![Datum::from_lanes(ty, lane).map_err(fault)?]);
            }
            Opcode::Store => {
                let (lanes, first) =
                    (function.ty(op.operands[0]).lanes().into(), operands[2].integer().wrapping_add(number("offset")));
                for lane in 0..operands.get(3).map_or(lanes, |count| count.integer().min(lanes)) {
                    self.memory
                        .store(operands[1].buffer(), first + lane, &operands[0].lane(lane as usize))
                        .map_err(fault)?;
                }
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
                let zero = if function.ty(op.operands[0]).element().is_float() {
                    Datum::Float(0.0)
                } else {
                    Datum::Integer(0)
                };
                (0..operands[1].integer())
                    .try_for_each(|index| self.memory.store(operands[0].buffer(), index, &zero))
                    .map_err(fault)?;
            }
            Opcode::Sort => self.sort(operands[0].integer(), &operands[1..]).map_err(fault)?,
            Opcode::Require if operands[0].integer() != 0 => {}
            Opcode::Require => {
                let message = op.attributes.get("message").and_then(|message| message.as_text()).expect("verified");
                return Err(failed_check(message, &integers(&operands[1..])));
            }
            _ => return Err(fault("must be lowered before a back end sees it".into())),
        }
        Ok(Vec::new())
    }

    fn sort(&mut self, count: i64, buffers: &[Datum]) -> Result<(), String> {
        let entry = |index| {
            buffers.iter().map(|buffer| self.memory.load(buffer.buffer(), index)).collect::<Result<Vec<_>, _>>()
        };
        let mut entries: Vec<Vec<Datum>> = (0..count).map(entry).collect::<Result<_, _>>()?;
        entries.sort_by(|left, right| left[1..].iter().map(Datum::integer).cmp(right[1..].iter().map(Datum::integer)));
        for (index, entry) in (0..).zip(entries) {
            buffers
                .iter()
                .zip(entry)
                .try_for_each(|(buffer, datum)| self.memory.store(buffer.buffer(), index, &datum))?;
        }
        Ok(())
    }
}
