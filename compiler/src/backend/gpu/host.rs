//! The host's side of a GPU call: an interpreter for the module's first function.
//!
//! That function has no loops. It computes sizes, allocates buffers, and launches kernels and host functions, so
//! compiling it would gain little.

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    BufferAllocation, ClearOp, FreeOp, Function, GpuFragmentsOp, GpuHostOp, GpuLaunchOp, MemoryAccess, OpData, OpView,
    Opcode, RequireOp, Scalar, Type, Value,
};
use sparsec_runtime::exec::call::{Code as _, failed_check};
use sparsec_runtime::gpu::{DeviceArray, DeviceTensor};

use super::buffers::{BufferUse, GpuCallBuffers};
use super::interpreter::{self, LaunchArgument, LaunchShape};
use super::{GpuCode, LoadedKernels};
use crate::Error;
use crate::backend::gpu_kernels::{STATUS_WORDS, can_fail, kernels};
use crate::backend::interpreter::arithmetic::{DataValue, accessed_bytes, evaluate_op};
use crate::backend::limit_error;

/// An argument of the module's first function.
pub enum GpuInput {
    Size(u64),
    Array(DeviceArray),
}

pub struct GpuOutputs {
    /// One item for each input. If the call writes the input, this is the array that holds its final contents, which
    /// need not be the array that was passed. Otherwise it is `None`.
    pub written: Vec<Option<DeviceArray>>,
    /// The buffers that the function returns.
    pub returned: Vec<DeviceArray>,
}

impl GpuCode {
    /// Runs the module's first function. Kernels may still be running when this returns. `tensors` are the call's
    /// arguments, whose arrays are among the `inputs`.
    ///
    /// # Safety
    ///
    /// `inputs` must be valid arguments for the function, in the order that [`sparsec_runtime::exec::call::CallLayout`]
    /// describes. Nothing else may use an input that the function writes.
    pub unsafe fn run(&self, inputs: Vec<GpuInput>, tensors: &[&DeviceTensor]) -> Result<GpuOutputs, Error> {
        let function = &self.module.functions[0];
        let mut host = HostInterpreter {
            program: self,
            function,
            tensors,
            buffers: GpuCallBuffers::new(self.device()),
            values: SecondaryMap::new(),
        };
        for (&param, input) in function.params().iter().zip(inputs) {
            host.values[param] = match input {
                GpuInput::Size(size) => DataValue::Integer(size as i64),
                GpuInput::Array(array) => {
                    DataValue::Buffer(host.buffers.adopt(array.prefix_as(array.len(), function.ty(param).element())?))
                }
            };
        }
        function[function.body].ops.iter().try_for_each(|&op| host.run_op(&function[op]))?;

        let first_destination = function.params().len() - function.attributes.destination_count;
        let mut array = |value: Value| host.buffers.device_copy(host.values[value].buffer(), BufferUse::Read);
        let is_written = |param_index: usize| {
            param_index >= first_destination || function.attributes.inout_params.contains(&param_index)
        };
        let written = function
            .params()
            .iter()
            .enumerate()
            .map(|(param_index, &param)| is_written(param_index).then(|| array(param)).transpose());
        Ok(GpuOutputs {
            written: written.collect::<Result<_, _>>()?,
            returned: function.results().iter().map(|&result| array(result)).collect::<Result<_, _>>()?,
        })
    }
}

struct HostInterpreter<'p> {
    program: &'p GpuCode,
    function: &'p Function,
    tensors: &'p [&'p DeviceTensor],
    buffers: GpuCallBuffers,
    values: SecondaryMap<Value, DataValue>,
}

impl<'p> HostInterpreter<'p> {
    fn run_op(&mut self, op: &'p OpData) -> Result<(), Error> {
        let function = self.function;
        let results = match op.opcode {
            opcode if opcode.is_pure() => vec![evaluate_op(function, op, &self.values)],
            Opcode::Allocate | Opcode::Grow => {
                let BufferAllocation { replaced, sizes, extra, is_zeroed } = op.cast();
                let len = sizes
                    .iter()
                    .fold(1usize, |len, &size| len.saturating_mul(self.values[size].integer() as usize))
                    .saturating_add(extra as usize);
                vec![DataValue::Buffer(match replaced.map(|old| self.values[old].buffer()) {
                    None => self.buffers.allocate(function.ty(op.results[0]).element(), len, is_zeroed),
                    Some(old) => {
                        let grown = self.buffers.device_copy(old, BufferUse::Read)?.resized(len, is_zeroed)?;
                        self.buffers.free(old);
                        self.buffers.adopt(grown)
                    }
                })]
            }
            Opcode::Load | Opcode::Store => self.access(op)?,
            Opcode::GpuFragments => {
                let GpuFragmentsOp { values } = op.cast();
                let address = self.buffers.device_copy(self.values[values].buffer(), BufferUse::Read)?.address();
                // The repacked form of a 2:4 matrix belongs to its tensor, so find the argument that has these values.
                let matrix = self
                    .tensors
                    .iter()
                    .find(|tensor| tensor.values().address() == address && !tensor.encoding().is_dense());
                vec![DataValue::Buffer(
                    self.buffers.adopt(matrix.ok_or_else(|| self.fault(op, "needs an argument"))?.fragments()?.clone()),
                )]
            }
            Opcode::GpuHost => self.run_host_function(op)?,
            _ => self.run_effect(op).map(|()| Vec::new())?,
        };
        op.results.iter().zip(results).for_each(|(&result, data_value)| self.values[result] = data_value);
        Ok(())
    }

    /// Runs an operation that has no results.
    fn run_effect(&mut self, op: &'p OpData) -> Result<(), Error> {
        match op.view() {
            OpView::Free(FreeOp { buffer }) => self.buffers.free(self.values[buffer].buffer()),
            OpView::Clear(ClearOp { buffer, count }) => self
                .buffers
                .device_copy(self.values[buffer].buffer(), BufferUse::Write)?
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

    fn describe_fault(&self, op: &OpData, fault: &str) -> String {
        format!("a fault in `@{}`: `{}` {fault}", self.function.name, op.opcode.name())
    }

    fn fault(&self, op: &OpData, fault: &str) -> Error {
        Error::Bug(self.describe_fault(op, fault))
    }

    /// Runs a load or a store, and returns its results.
    fn access(&mut self, op: &OpData) -> Result<Vec<DataValue>, Error> {
        let (access, ty) = (op.cast::<MemoryAccess>(), self.function.ty(op.accessed_value()));
        let buffer = self.values[access.buffer].buffer();
        let first = self.values[access.index].integer().wrapping_add(access.offset) as usize;
        let (range, part) = (first..first.saturating_add(ty.lanes() as usize), accessed_bytes(access.part, ty));
        if range.end > self.buffers.len(buffer) {
            return Err(self.fault(op, "is out of range"));
        }
        // Reading waits for the GPU, so avoid it where possible. Only a load, or a store to one part of a complex
        // number, needs the element's present bytes.
        let mut bytes = match access.stored.is_none() || access.part.is_some() {
            true => self.buffers.read(buffer, range)?.as_bytes().to_vec(),
            false => vec![0; part.end],
        };
        let Some(value) = access.stored else { return Ok(vec![DataValue::from_bytes(ty, &bytes[part])]) };
        self.values[value].write_bytes(ty, &mut bytes[part]);
        Ok(self.buffers.device_copy(buffer, BufferUse::Write)?.write(first, &bytes).map(|()| Vec::new())?)
    }

    /// Runs a `gpu.host`: calls a function that was compiled for the CPU, on host copies of its buffers.
    fn run_host_function(&mut self, op: &OpData) -> Result<Vec<DataValue>, Error> {
        let GpuHostOp { arguments, callee } = op.cast();
        let (callee, mut slots, mut lengths) = (self.program.module.callee(&callee), Vec::new(), Vec::new());
        for (param_index, (&argument, &param)) in arguments.iter().zip(callee.params()).enumerate() {
            let data_value = &self.values[argument];
            let (word, length) = match *data_value {
                DataValue::Buffer(buffer) => self
                    .buffers
                    .host_copy(buffer, BufferUse::of_param(callee, param_index))
                    .map(|(start, length)| (start.expose_provenance() as u64, length))?,
                _ => (data_value.to_bits(callee.ty(param).element()), 0),
            };
            slots.push(word);
            lengths.push(length);
        }
        slots.resize(slots.len().max(op.results.len()), 0);
        // SAFETY: the arguments are the values that the loop nest used before it was outlined into `callee`, and the
        // context owns every buffer among them.
        unsafe { self.program.host_code[&callee.name].run(&self.buffers.context, &mut slots, &lengths) }?;
        let adopt = |(&result, word): (&Value, u64)| {
            let (Type::Buffer(scalar), start) =
                (self.function.ty(result), std::ptr::with_exposed_provenance_mut(word as usize))
            else {
                unreachable!("an outlined function returns only buffers")
            };
            // SAFETY: a host function returns only buffers that it was given or has allocated, and it zeroes all that
            // it allocates.
            DataValue::Buffer(unsafe { self.buffers.adopt_host_allocation(*scalar, start) })
        };
        Ok(op.results.iter().zip(slots).map(adopt).collect())
    }

    fn launch(&mut self, op: &OpData) -> Result<(), Error> {
        let launch: GpuLaunchOp = op.cast();
        let (kernel, mut arguments) = (self.program.module.callee(&launch.callee), Vec::new());
        let block_size = kernel.attributes.gpu_block_size.unwrap_or(1) as u64;
        // CUDA allows fewer than 2^31 blocks in a launch.
        let block_count = u32::try_from((self.values[launch.threads].integer() as u64).div_ceil(block_size))
            .ok()
            .filter(|&block_count| block_count < 1 << 31)
            .ok_or_else(|| limit_error(self.describe_fault(op, "has too many threads")))?;
        let shape = LaunchShape { block_count, block_size: block_size as u32 };
        // Parameter 0 is the thread's index, so the arguments start at 1.
        for (param_index, data_value) in (1..).zip(launch.arguments.iter().map(|&argument| &self.values[argument])) {
            arguments.push(match *data_value {
                DataValue::Buffer(buffer) => {
                    LaunchArgument::Array(self.buffers.device_copy(buffer, BufferUse::of_param(kernel, param_index))?)
                }
                _ => LaunchArgument::Scalar(data_value.clone()),
            });
        }
        // A launch of no blocks also goes to the interpreter, which does nothing, because a driver would refuse it.
        if block_count == 0 || matches!(self.program.kernels, LoadedKernels::Interpreted) {
            return interpreter::run(kernel, shape, &arguments);
        }

        let word = |(argument, &param): (&LaunchArgument, &Value)| match argument {
            LaunchArgument::Array(array) => array.address(),
            LaunchArgument::Scalar(scalar) => scalar.to_bits(kernel.ty(param).element()),
        };
        let mut words: Vec<u64> = arguments.iter().zip(&kernel.params()[1..]).map(word).collect();
        let status =
            can_fail(kernel).then(|| DeviceArray::new(self.program.device(), Scalar::I64, STATUS_WORDS)).transpose()?;
        status.iter().try_for_each(|status| status.clear(STATUS_WORDS))?;
        words.extend(status.as_ref().map(DeviceArray::address));
        let kernel_index =
            kernels(&self.program.module).position(|candidate| candidate.name == kernel.name).expect("it is a kernel");
        let grid = [shape.block_count, shape.block_size];
        // SAFETY: the words match the kernel's parameters, and generated code stays within the bounds of valid
        // arguments.
        unsafe {
            match &self.program.kernels {
                LoadedKernels::Cuda(module) => module.launch(kernel_index, grid, &mut words),
                LoadedKernels::Rocm(module) => module.launch(kernel_index, grid, &mut words),
                LoadedKernels::Interpreted => unreachable!("the interpreter has run it"),
            }
        }?;
        let status = status.map(|status| status.read(0..STATUS_WORDS)).transpose()?;
        match status.as_ref().and_then(|status| status.as_slice::<i64>()) {
            Some([message_number, values @ ..]) if *message_number > 0 => {
                let message = &self.program.messages[*message_number as usize - 1];
                Err(failed_check(message, &values[..message.matches("{}").count()]).into())
            }
            _ => Ok(()),
        }
    }
}
