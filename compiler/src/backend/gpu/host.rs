//! The host's side of a call: its arithmetic, its allocations, and its launches.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    BufferAllocation, ClearOp, FreeOp, Function, GpuFragmentsOp, GpuHostOp, GpuLaunchOp, MemoryAccess, OpData, OpView,
    Opcode, RequireOp, Scalar, Type, Value,
};
use sparsec_runtime::exec::call::{Code as _, failed_check};
use sparsec_runtime::gpu::{DeviceArray, DeviceTensor};

use super::buffers::Buffers;
use super::interpreter::{self, Argument};
use super::ptx::STATUS_WORDS;
use super::{Program, kernels};
use crate::Error;
use crate::backend::interpreter::arithmetic::{Datum, evaluate, parts_of};

pub enum Input {
    Size(u64),
    Array(DeviceArray),
}

pub struct Outputs {
    /// For each input that is written, what now holds its elements.
    pub written: Vec<Option<DeviceArray>>,
    pub returned: Vec<DeviceArray>,
}

impl Program {
    /// Starts the call. It may return while kernels are still running. `tensors` are those that the `inputs` are the arrays of.
    ///
    /// # Safety
    ///
    /// `inputs` must be valid arguments for the function, as [`sparsec_runtime::exec::call::Layout`] describes. Nothing else may use one that is written.
    pub unsafe fn run(&self, inputs: Vec<Input>, tensors: &[&DeviceTensor]) -> Result<Outputs, Error> {
        let function = &self.module.functions[0];
        let mut host = Host {
            program: self,
            function,
            tensors,
            buffers: Buffers::new(self.device()),
            values: SecondaryMap::new(),
        };
        for (&param, input) in function.params().iter().zip(inputs) {
            host.values[param] = match input {
                Input::Size(size) => Datum::Integer(size as i64),
                Input::Array(array) => {
                    Datum::Buffer(host.buffers.adopt(array.first(array.len(), function.ty(param).element())?))
                }
            };
        }
        function[function.body].ops.iter().try_for_each(|&op| host.op(&function[op]))?;

        let first_destination = function.params().len() - function.attributes.destination_count;
        let mut array = |value: Value| host.buffers.on_the_device(host.values[value].buffer(), false);
        let is_written =
            |number: usize| number >= first_destination || function.attributes.inout_params.contains(&number);
        let written = function
            .params()
            .iter()
            .enumerate()
            .map(|(number, &param)| is_written(number).then(|| array(param)).transpose());
        Ok(Outputs {
            written: written.collect::<Result<_, _>>()?,
            returned: function.results().iter().map(|&result| array(result)).collect::<Result<_, _>>()?,
        })
    }
}

struct Host<'p> {
    program: &'p Program,
    function: &'p Function,
    tensors: &'p [&'p DeviceTensor],
    buffers: Buffers,
    values: SecondaryMap<Value, Datum>,
}

impl<'p> Host<'p> {
    fn op(&mut self, op: &'p OpData) -> Result<(), Error> {
        let function = self.function;
        let results = match op.opcode {
            opcode if opcode.is_pure() => {
                let from = function.ty(*op.operands.last().unwrap_or(&op.results[0])).element();
                vec![evaluate(op, from, function.ty(op.results[0]), |at| &self.values[op.operands[at]])]
            }
            Opcode::Allocate | Opcode::Grow => {
                let BufferAllocation { replaced, sizes, extra, is_zeroed } = op.cast();
                let len = sizes
                    .iter()
                    .fold(1usize, |len, &size| len.saturating_mul(self.values[size].integer() as usize))
                    .saturating_add(extra as usize);
                vec![Datum::Buffer(match replaced.map(|old| self.values[old].buffer()) {
                    None => self.buffers.allocate(function.ty(op.results[0]).element(), len, is_zeroed),
                    Some(old) => {
                        let grown = self.buffers.on_the_device(old, false)?.resized(len, is_zeroed)?;
                        self.buffers.free(old);
                        self.buffers.adopt(grown)
                    }
                })]
            }
            Opcode::Load | Opcode::Store => self.access(op)?,
            Opcode::GpuFragments => {
                let GpuFragmentsOp { values } = op.cast();
                let address = self.buffers.on_the_device(self.values[values].buffer(), false)?.address();
                let matrix =
                    self.tensors.iter().find(|own| own.values().address() == address && !own.encoding().is_dense());
                vec![Datum::Buffer(
                    self.buffers.adopt(matrix.ok_or_else(|| self.fault(op, "needs an argument"))?.fragments()?.clone()),
                )]
            }
            Opcode::GpuHost => self.run_on_the_processor(op)?,
            _ => self.act(op).map(|()| Vec::new())?,
        };
        op.results.iter().zip(results).for_each(|(&result, datum)| self.values[result] = datum);
        Ok(())
    }

    /// An operation with no results.
    fn act(&mut self, op: &'p OpData) -> Result<(), Error> {
        match op.view() {
            OpView::Free(FreeOp { buffer }) => self.buffers.free(self.values[buffer].buffer()),
            OpView::Clear(ClearOp { buffer, count }) => self
                .buffers
                .on_the_device(self.values[buffer].buffer(), true)?
                .clear(self.values[count].integer() as usize)?,
            OpView::Require(RequireOp { condition, .. }) if self.values[condition].integer() != 0 => {}
            OpView::Require(RequireOp { values, message, .. }) => {
                let values = Vec::from_iter(values.iter().map(|&value| self.values[value].integer()));
                return Err(failed_check(&message, &values).into());
            }
            OpView::GpuLaunch(_) => self.launch(op)?,
            _ => return Err(self.fault(op, "must be outlined before the back end sees it")),
        }
        Ok(())
    }

    fn fault(&self, op: &OpData, fault: &str) -> Error {
        Error::Bug(format!("a fault in `@{}`: `{}` {fault}", self.function.name, op.opcode.name()))
    }

    fn access(&mut self, op: &OpData) -> Result<Vec<Datum>, Error> {
        let (access, ty) = (op.cast::<MemoryAccess>(), self.function.ty(op.accessed_value()));
        let buffer = self.values[access.buffer].buffer();
        let first = self.values[access.index].integer().wrapping_add(access.offset) as usize;
        let (range, part) = (first..first.saturating_add(ty.lanes() as usize), parts_of(access.part, ty));
        if range.end > self.buffers.len(buffer) {
            return Err(self.fault(op, "is out of range"));
        }
        // A read waits for the GPU, which a store of whole elements need not.
        let mut bytes = match access.stored.is_none() || access.part.is_some() {
            true => self.buffers.read(buffer, range)?.as_bytes().to_vec(),
            false => vec![0; part.end],
        };
        let Some(value) = access.stored else { return Ok(vec![Datum::from_bytes(ty, &bytes[part])]) };
        self.values[value].write_bytes(ty, &mut bytes[part]);
        Ok(self.buffers.on_the_device(buffer, true)?.write(first, &bytes).map(|()| Vec::new())?)
    }

    fn run_on_the_processor(&mut self, op: &OpData) -> Result<Vec<Datum>, Error> {
        let GpuHostOp { arguments, callee } = op.cast();
        let (callee, mut words, mut lengths) = (self.program.module.callee(&callee), Vec::new(), Vec::new());
        for (number, (&argument, &param)) in arguments.iter().zip(callee.params()).enumerate() {
            let datum = &self.values[argument];
            let (word, length) = match *datum {
                Datum::Buffer(buffer) => self
                    .buffers
                    .on_the_host(buffer, callee.attributes.inout_params.contains(&number))
                    .map(|(start, length)| (start.expose_provenance() as u64, length))?,
                _ => (datum.word(callee.ty(param).element()), 0),
            };
            words.push(word);
            lengths.push(length);
        }
        words.resize(words.len().max(op.results.len()), 0);
        // SAFETY: these are the values that the nest had in the call's function, and the buffers are the context's own.
        unsafe { self.program.on_the_host[&callee.name].run(&self.buffers.context, &mut words, &lengths) }?;
        let adopt = |(&result, word): (&Value, u64)| {
            let (Type::Buffer(scalar), start) =
                (self.function.ty(result), std::ptr::with_exposed_provenance_mut(word as usize))
            else {
                unreachable!("an outlined function returns only buffers")
            };
            // SAFETY: the function returns buffers that it was given or has allocated, and it allocates only zeros.
            Datum::Buffer(unsafe { self.buffers.adopt_from_the_host(*scalar, start) })
        };
        Ok(op.results.iter().zip(words).map(adopt).collect())
    }

    fn launch(&mut self, op: &OpData) -> Result<(), Error> {
        let launch: GpuLaunchOp = op.cast();
        let (kernel, mut arguments) = (self.program.module.callee(&launch.callee), Vec::new());
        let (block, written) = (kernel.attributes.gpu_block_size.unwrap_or(1) as u64, &kernel.attributes.inout_params);
        let blocks = u32::try_from((self.values[launch.threads].integer() as u64).div_ceil(block))
            .ok()
            .filter(|&blocks| blocks < 1 << 31);
        let shape = [blocks.ok_or_else(|| self.fault(op, "has too many threads"))?, block as u32];
        for (number, datum) in (1..).zip(launch.arguments.iter().map(|&argument| &self.values[argument])) {
            arguments.push(match *datum {
                Datum::Buffer(buffer) => {
                    Argument::Array(self.buffers.on_the_device(buffer, written.contains(&number))?)
                }
                _ => Argument::Number(datum.clone()),
            });
        }
        let Some(loaded) = self.program.loaded.as_ref().filter(|_| shape[0] > 0) else {
            return interpreter::run(kernel, shape, &arguments);
        };

        let word = |(argument, &param): (&Argument, &Value)| match argument {
            Argument::Array(array) => array.address(),
            Argument::Number(number) => number.word(kernel.ty(param).element()),
        };
        let mut words: Vec<u64> = arguments.iter().zip(&kernel.params()[1..]).map(word).collect();
        let status = super::ptx::can_fail(kernel)
            .then(|| DeviceArray::new(self.program.device(), Scalar::I64, STATUS_WORDS))
            .transpose()?;
        status.iter().try_for_each(|status| status.clear(STATUS_WORDS))?;
        words.extend(status.as_ref().map(DeviceArray::address));
        let number = kernels(&self.program.module).position(|own| own.name == kernel.name).expect("it is a kernel");
        // SAFETY: these are the kernel's parameters, and generated code stays inside valid arguments.
        unsafe { loaded.code.launch(number, shape, &mut words) }?;
        let status = status.map(|status| status.read(0..STATUS_WORDS)).transpose()?;
        match status.as_ref().and_then(|status| status.as_slice::<i64>()) {
            Some([site, values @ ..]) if *site > 0 => {
                let message = &loaded.messages[*site as usize - 1];
                Err(failed_check(message, &values[..message.matches("{}").count()]).into())
            }
            _ => Ok(()),
        }
    }
}
