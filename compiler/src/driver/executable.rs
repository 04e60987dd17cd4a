//! The code of one planned function, and how tensors on a GPU go in and out of it.

use sparsec_dialects::{TensorType, arrays};
use sparsec_runtime::dense_size;
use sparsec_runtime::gpu::{DeviceArray, DeviceTensor};

use crate::backend::CompiledCode;
use crate::backend::gpu::{Input, Outputs};
use crate::{Error, Signature};
use sparsec_runtime::exec::call::CallLayout;

/// The code of one planned function.
pub struct Executable {
    pub code: CompiledCode,
    pub layout: CallLayout,
}

impl Executable {
    /// # Safety
    ///
    /// The arguments must be on the code's device, fit `signature` with these `sizes`, and have the key that it was made for.
    pub unsafe fn call_on_device(
        &self,
        signature: &Signature,
        sizes: &[u64],
        arguments: &[&DeviceTensor],
    ) -> Result<Vec<DeviceTensor>, Error> {
        let program = self.code.on_a_gpu().expect("the code is for a GPU");
        let mut inputs: Vec<Input> = self.layout.dimensions.iter().map(|&number| Input::Size(sizes[number])).collect();
        inputs.extend(arguments.iter().flat_map(|argument| argument.arrays()).cloned().map(Input::Array));
        let mut places = Vec::new();
        for (number, result) in signature.results.iter().enumerate().filter(|(_, result)| result.ty.encoding.is_dense())
        {
            let shape = result.shape(sizes);
            let at_result = |error: sparsec_runtime::Error| {
                error.at(format_args!("the result `{}` of shape {shape:?}", result.name))
            };
            let length = dense_size(&shape, &result.ty.encoding).map_err(at_result)?;
            let Some(param) = signature.updated_by(number) else {
                places.push(inputs.len());
                inputs.push(Input::Array(
                    DeviceArray::new(program.device(), result.ty.element, length).map_err(at_result)?,
                ));
                continue;
            };
            let place =
                self.layout.dimensions.len() + arguments[..param].iter().flat_map(|before| before.arrays()).count();
            inputs[place] = Input::Array(arguments[param].values().resized(length, false).map_err(at_result)?);
            places.push(place);
        }
        // SAFETY: the inputs are valid tensors of the types that the code expects, and new arrays of the results' sizes.
        let Outputs { mut written, returned } = unsafe { program.run(inputs, arguments) }?;

        let (mut places, mut returned, mut results) = (places.into_iter(), returned.into_iter(), Vec::new());
        for (result, ty) in signature.results.iter().zip(&self.layout.results) {
            let shape = result.shape(sizes);
            let arrays =
                match ty.encoding.is_dense().then(|| places.next().and_then(|place| written[place].take())).flatten() {
                    Some(values) => vec![values.first(values.len(), ty.element)?],
                    None => fitted(ty, &shape, &mut returned)?,
                };
            // SAFETY: generated code makes canonical tensors, and nothing else has these arrays to write.
            let made = unsafe { DeviceTensor::from_arrays(&shape, ty.encoding.clone(), arrays) };
            let at_result = |error: sparsec_runtime::Error| error.at(format_args!("the result `{}`", result.name));
            results.push(match ty.encoding.levels() == result.ty.encoding.levels() {
                true => made,
                false => DeviceTensor::upload(
                    program.device(),
                    &made.download()?.convert(ty.element, &result.ty.encoding).map_err(at_result)?,
                )?,
            });
        }
        Ok(results)
    }
}

/// The next of the `returned` arrays, for a sparse result, without any room to spare.
fn fitted(
    ty: &TensorType,
    shape: &[usize],
    returned: &mut impl Iterator<Item = DeviceArray>,
) -> Result<Vec<DeviceArray>, Error> {
    let (mut elements, mut arrays, mut count) = (arrays::arrays(ty).map(|array| array.element), Vec::new(), 1);
    let mut next = |length: usize| {
        let (array, element) = returned.next().zip(elements.next()).expect("the code returns every array");
        array.first(length, element).inspect(|array| arrays.push(array.clone()))
    };
    for level in ty.encoding.levels() {
        let last = |length| Ok::<_, Error>(next(length)?.read(length - 1..length)?.index(0) as usize);
        let listed = level.position_count(count).map(last).transpose()?.unwrap_or_default();
        count = level.children(shape).map_or(listed, |children| count.saturating_mul(children));
        level.has_coordinates().then(|| next(count)).transpose()?;
    }
    next(count)?;
    Ok(arrays)
}
