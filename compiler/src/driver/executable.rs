//! The compiled code of one planned function, and the calling convention for code that runs on a GPU. CPU code is
//! called through the runtime's [`CallLayout`], which object files use too.

use sparsec_dialects::{TensorType, arrays};
use sparsec_runtime::dense_size;
use sparsec_runtime::exec::call::CallLayout;
use sparsec_runtime::gpu::{DeviceArray, DeviceTensor};

use crate::backend::CompiledCode;
use crate::backend::gpu::{GpuInput, GpuOutputs};
use crate::{Error, KernelSignature};

/// Compiled code, and the layout of the arguments and results that it expects.
pub struct Executable {
    pub code: CompiledCode,
    pub layout: CallLayout,
}

impl Executable {
    /// Runs GPU code. Its inputs are the sizes of the dimensions, the arrays of each argument, and an array for each
    /// dense result. The code allocates the arrays of sparse results itself, and returns them. A dense result is
    /// written to the array at its index in `destinations`, if there is one that generated code can use.
    ///
    /// # Safety
    ///
    /// The arguments must be on the code's device, fit `signature` with these `sizes`, and have the key that the code
    /// was compiled for. Nothing else may refer to a destination's memory.
    pub unsafe fn call_on_device(
        &self,
        signature: &KernelSignature,
        sizes: &[u64],
        arguments: &[&DeviceTensor],
        destinations: &[Option<DeviceArray>],
    ) -> Result<Vec<DeviceTensor>, Error> {
        let program = self.code.as_gpu_code().expect("the code is for a GPU");
        arguments.iter().try_for_each(|argument| argument.acquire())?;
        let mut inputs: Vec<GpuInput> =
            self.layout.dimensions.iter().map(|&dimension| GpuInput::Size(sizes[dimension])).collect();
        inputs.extend(arguments.iter().flat_map(|argument| argument.arrays()).cloned().map(GpuInput::Array));
        // For each dense result, the index of the input that the code writes it to.
        let mut dense_inputs = Vec::new();
        for (result_index, result) in
            signature.results.iter().enumerate().filter(|(_, result)| result.ty.encoding.is_dense())
        {
            let shape = result.shape(sizes);
            let at_result = |error: sparsec_runtime::Error| {
                error.at(format_args!("the result `{}` of shape {shape:?}", result.name))
            };
            let length = dense_size(&shape, &result.ty.encoding).map_err(at_result)?;
            let destination = destinations.get(result_index).and_then(Option::as_ref);
            let values =
                DeviceArray::for_result(destination, program.device(), result.ty.element, length).map_err(at_result)?;
            let Some(param) = signature.updated_by(result_index) else {
                dense_inputs.push(inputs.len());
                inputs.push(GpuInput::Array(values));
                continue;
            };
            // The new value of an `inout` is written to a copy of its argument.
            let input_index =
                self.layout.dimensions.len() + arguments[..param].iter().flat_map(|before| before.arrays()).count();
            values.copy_from(arguments[param].values()).map_err(at_result)?;
            inputs[input_index] = GpuInput::Array(values);
            dense_inputs.push(input_index);
        }
        // SAFETY: the inputs are valid tensors of the types that the code expects, and new arrays of the results'
        // sizes.
        let GpuOutputs { mut written, returned } = unsafe { program.run(inputs, arguments) }?;

        let (mut dense_inputs, mut returned, mut results) =
            (dense_inputs.into_iter(), returned.into_iter(), Vec::new());
        for (result, ty) in signature.results.iter().zip(&self.layout.results) {
            let shape = result.shape(sizes);
            let dense_input = if ty.encoding.is_dense() { dense_inputs.next() } else { None };
            let arrays = match dense_input.and_then(|input_index| written[input_index].take()) {
                Some(values) => vec![values.prefix_as(values.len(), ty.element)?],
                None => take_sparse_arrays(ty, &shape, &mut returned)?,
            };
            // SAFETY: generated code makes canonical tensors, and nothing else has these arrays to write.
            let tensor =
                unsafe { DeviceTensor::from_arrays(&shape, ty.encoding.clone(), arrays) }.with_known_lengths()?;
            let at_result = |error: sparsec_runtime::Error| error.at(format_args!("the result `{}`", result.name));
            // A result that the plan built in another format than the declared one is converted on the host.
            results.push(match ty.encoding.levels() == result.ty.encoding.levels() {
                true => tensor,
                false => DeviceTensor::upload(
                    program.device(),
                    &tensor.download()?.convert(ty.element, &result.ty.encoding).map_err(at_result)?,
                )?,
            });
        }
        Ok(results)
    }
}

/// Takes the arrays of one sparse result from `returned`. The code may have allocated more than it filled, so each
/// array is trimmed to the length that the level above it implies.
fn take_sparse_arrays(
    ty: &TensorType,
    shape: &[usize],
    returned: &mut impl Iterator<Item = DeviceArray>,
) -> Result<Vec<DeviceArray>, Error> {
    let (mut elements, mut arrays, mut position_count) = (arrays::arrays(ty).map(|array| array.element), Vec::new(), 1);
    let mut take_array = |length: usize| {
        let (array, element) = returned.next().zip(elements.next()).expect("the code returns every array");
        array.prefix_as(length, element).inspect(|array| arrays.push(array.clone()))
    };
    for level in ty.encoding.levels() {
        let take_last_position =
            |length| Ok::<_, Error>(take_array(length)?.read(length - 1..length)?.index(0) as usize);
        let stored_count =
            level.position_count(position_count).map(take_last_position).transpose()?.unwrap_or_default();
        position_count = level.children(shape).map_or(stored_count, |children| position_count.saturating_mul(children));
        level.has_coordinates().then(|| take_array(position_count)).transpose()?;
    }
    take_array(position_count)?;
    Ok(arrays)
}
