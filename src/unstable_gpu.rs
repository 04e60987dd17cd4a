//! What the Python package needs in order to share GPU memory and streams with other libraries.
//!
//! Taking another library's stream or memory is `unsafe`. Those two constructors are the runtime's own, re-exported, so
//! that this crate needs no `unsafe` code.

use sparsec_compiler::driver::device_tensors;
pub use sparsec_compiler::driver::device_tensors::IndexFault;
use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind};
use sparsec_runtime::gpu::cuda;
pub use sparsec_runtime::gpu::cuda::{ForeignMemory, ForeignOwner, MemoryReuse, Stream};
use sparsec_runtime::gpu::{self, Device, DeviceArray};

use crate::device::device_tensors as runtime_tensors;
use crate::tensor::parse_encoding;
use crate::{DeviceTensor, Element, Error, ErrorKind, Kernel, Parameter, Prepared, Result, Tensor};

/// Runs `work`, and queues on `stream` all that it gives the GPU to do.
pub fn on_stream<T>(stream: &Stream, work: impl FnOnce() -> Result<T>) -> Result<T> {
    cuda::on_stream(stream, work).map_err(Error::runtime)?
}

/// Makes later work on `stream` wait for the work that is on `other` now.
pub fn order_after(stream: &Stream, other: &Stream) -> Result<()> {
    stream.wait_for(other).map_err(Error::runtime)
}

/// An array in another library's memory.
pub struct BorrowedArray(DeviceArray);

impl BorrowedArray {
    /// All of `memory`, as values of type `element`.
    pub fn new(memory: ForeignMemory, element: Element) -> BorrowedArray {
        BorrowedArray(DeviceArray::borrowing(memory, element.scalar()))
    }

    /// Whether kernels can use the array where it lies. A tensor copies one that they cannot.
    pub fn is_aligned(&self) -> bool {
        self.0.is_aligned()
    }
}

/// An array in sparsec's memory that nothing else refers to. Dropping it frees the memory after the work that is then
/// on the stream on which it was [taken](take_arrays).
pub struct TakenArray(DeviceArray);

impl TakenArray {
    /// Where the array starts in the GPU's memory.
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The type of the elements. That of positions and coordinates is signed.
    pub fn element(&self) -> Element {
        Element::of(self.0.scalar())
    }

    /// Frees the memory only after the work that is now on any stream.
    pub fn retire(self) {
        let bytes = self.0.allocated_bytes();
        cuda::retire(std::sync::Arc::new(self.0), bytes);
    }
}

fn wrap(tensor: std::result::Result<gpu::DeviceTensor, sparsec_compiler::Error>) -> Result<DeviceTensor> {
    tensor.map(DeviceTensor).map_err(without_source)
}

fn without_source(error: sparsec_compiler::Error) -> Error {
    Error::compiler(error, "")
}

/// Copies `tensor` to the GPU.
pub fn upload(tensor: &Tensor) -> Result<DeviceTensor> {
    gpu::DeviceTensor::upload(Device::Cuda, &tensor.0).map(DeviceTensor).map_err(Error::runtime)
}

/// A dense tensor over `values`, which stores its dimensions in this `order`, the outermost first.
pub fn dense(shape: &[usize], order: &[usize], values: BorrowedArray) -> Result<DeviceTensor> {
    let encoding = match order.iter().copied().eq(0..shape.len()) {
        true => Encoding::dense(shape.len()),
        false => Encoding::new(order.iter().map(|&dimension| Level::new(dimension, LevelKind::Dense)))
            .map_err(|message| Error::new(ErrorKind::Data, message))?,
    };
    gpu::DeviceTensor::dense(shape, encoding, values.0).map(DeviceTensor).map_err(Error::runtime)
}

/// Checks `arrays` on the GPU, and makes a sparse tensor over them. They are the positions and coordinates of each
/// level and then the values, except that `coo` has no positions. It waits for the current stream.
pub fn sparse(
    shape: &[usize],
    format: &str,
    arrays: Vec<BorrowedArray>,
) -> Result<std::result::Result<DeviceTensor, IndexFault>> {
    let (encoding, arrays) = (parse_encoding(format, shape.len())?, arrays.into_iter().map(|array| array.0).collect());
    Ok(device_tensors::validate(shape, &encoding, arrays).map_err(without_source)?.map(DeviceTensor))
}

/// Whether another library owns any of the tensor's arrays.
pub fn is_borrowed(tensor: &DeviceTensor) -> bool {
    tensor.0.is_borrowed()
}

/// Whether the two tensors are the same view of the same arrays.
pub fn is_same(DeviceTensor(left): &DeviceTensor, DeviceTensor(right): &DeviceTensor) -> bool {
    (left.shape(), left.encoding(), left.element()) == (right.shape(), right.encoding(), right.element())
        && left.arrays().iter().zip(right.arrays()).all(|(left, right)| left.is_same_as(right))
}

/// The tensor with each borrowed array replaced by a copy.
pub fn into_owned(tensor: DeviceTensor) -> Result<DeviceTensor> {
    tensor.0.into_owned().map(DeviceTensor).map_err(Error::runtime)
}

/// The number of stored entries, as [`Tensor::nnz`] gives it. A format that may have padding is counted on the host.
pub fn nnz(tensor: &DeviceTensor) -> Result<usize> {
    let (encoding, shape) = (tensor.0.encoding(), tensor.shape());
    let has_whole_blocks = (0..shape.len()).all(|axis| (shape[axis] as u64).is_multiple_of(encoding.block(axis)));
    let is_unpadded = |level: &Level| !level.has_gaps() && !matches!(level.part, sparsec_dialects::Part::Diagonal(_));
    match has_whole_blocks && encoding.levels().iter().all(is_unpadded) {
        true => Ok(tensor.0.values().len()),
        false => Ok(tensor.to_host()?.nnz()),
    }
}

/// Whether any stored value is zero. It waits for the current stream.
pub fn has_zero(tensor: &DeviceTensor) -> Result<bool> {
    device_tensors::has_zero(&tensor.0).map_err(without_source)
}

fn encoding_or_own(tensor: &DeviceTensor, format: Option<&str>) -> Result<Encoding> {
    format
        .map_or_else(|| Ok(tensor.0.encoding().without_widths()), |format| parse_encoding(format, tensor.shape().len()))
}

/// Converts the tensor as [`Tensor::to_element`] and [`Tensor::to_format`] do. With no `format`, it keeps its own.
pub fn convert(tensor: &DeviceTensor, element: Element, format: Option<&str>) -> Result<DeviceTensor> {
    wrap(device_tensors::convert(&tensor.0, element.scalar(), &encoding_or_own(tensor, format)?))
}

/// Like [`convert`], but the result also owns its arrays, and has been analysed so that calls on it are fast.
pub fn for_many_calls(tensor: &DeviceTensor, element: Element, format: Option<&str>) -> Result<DeviceTensor> {
    wrap(device_tensors::for_many_calls(&tensor.0, element.scalar(), &encoding_or_own(tensor, format)?))
}

/// Converts `tensor` as [`Parameter::convert`] does, or returns `None` if it fits the parameter already.
pub fn convert_argument(tensor: &DeviceTensor, parameter: &Parameter) -> Result<Option<DeviceTensor>> {
    let (tensor, param) = (&tensor.0, &parameter.inner);
    match param.check_type(tensor.element(), tensor.encoding(), tensor.shape()) {
        Ok(()) => Ok(None),
        Err(_) => wrap(device_tensors::convert_argument(tensor, param)).map(Some),
    }
}

/// Takes the tensor's arrays, in the order in which [`sparse`] takes them, for use on the current stream. An array is
/// copied only if something else shares it. All indices have one signed type, of 64 bits if `needs_wide_indices`.
pub fn take_arrays(DeviceTensor(tensor): DeviceTensor, needs_wide_indices: bool) -> Result<Vec<TakenArray>> {
    let is_wide = needs_wide_indices || tensor.encoding().coordinate_width == Some(IndexWidth::U64);
    let has_one_range = tensor.encoding().levels().first().is_some_and(Level::has_positions);
    let widened = device_tensors::with_index_width(&tensor, if is_wide { IndexWidth::U64 } else { IndexWidth::U32 });
    drop(tensor);
    let arrays = widened.map_err(without_source)?.into_arrays();
    let index_count = arrays.len() - 1;
    let take = |(array_index, array): (usize, DeviceArray)| {
        let array = array.into_unique()?;
        let signed = if array.scalar().bytes() == 8 { Element::I64 } else { Element::I32 };
        if array_index < index_count { array.prefix_as(array.len(), signed.scalar()) } else { Ok(array) }
            .map(TakenArray)
    };
    let taken = arrays.into_iter().enumerate().skip(usize::from(has_one_range)).map(take);
    taken.collect::<sparsec_runtime::Result<_>>().map_err(Error::runtime)
}

/// Calls `kernel`, or its `prepared` form, as `call_on_device` does. Where `destinations` has an array at the index of
/// a dense result, the result is written to it. No other result shares memory that an argument has borrowed.
pub fn call(
    kernel: &Kernel,
    prepared: Option<&Prepared>,
    arguments: &[&DeviceTensor],
    destinations: Vec<Option<BorrowedArray>>,
) -> Result<Vec<Option<DeviceTensor>>> {
    let destinations = Vec::from_iter(destinations.into_iter().map(|array| Some(array?.0)));
    let (arguments, kernel) = (runtime_tensors(arguments), prepared.map_or(kernel, |prepared| &prepared.kernel));
    let results = match prepared {
        Some(prepared) => prepared.prepared.call_on_device_into(&arguments, &destinations),
        None => kernel.compiled.call_on_device_into(&arguments, &destinations),
    };
    let keep = |(result_index, result)| match destinations.get(result_index) {
        Some(Some(_)) => Ok(None),
        _ => into_owned(DeviceTensor(result)).map(Some),
    };
    results.map_err(|error| kernel.error(error))?.into_iter().enumerate().map(keep).collect()
}

/// Describes the plan for these arguments, as [`Kernel::explain`] does.
pub fn explain(kernel: &Kernel, arguments: &[&DeviceTensor]) -> Result<String> {
    kernel.compiled.explain_on_device(&runtime_tensors(arguments)).map_err(|error| kernel.error(error))
}
