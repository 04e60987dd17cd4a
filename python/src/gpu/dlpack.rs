//! Passes dense GPU arrays to and from other libraries by DLPack.
//!
//! Both directions use the unversioned capsule, `dltensor`. It is the only one that JAX has, and the protocol lets a
//! producer answer any request with it.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut, without_provenance_mut};
use std::sync::Arc;

use dlpk::sys::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLTensor};
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use sparsec::Element;
use sparsec::unstable::gpu::{self, BorrowedArray, ForeignMemory, MemoryReuse, Stream, TakenArray};

use super::stream::LibraryStream;
use crate::error::to_exception;

const CAPSULE_NAME: &CStr = c"dltensor";

/// Each element type, with DLPack's code for its kind and its size in bits.
const ELEMENTS: [(Element, DLDataTypeCode, u8); 15] = {
    use DLDataTypeCode::{kDLBfloat, kDLBool, kDLComplex, kDLFloat, kDLInt, kDLUInt};
    [
        (Element::F32, kDLFloat, 32),
        (Element::F16, kDLFloat, 16),
        (Element::F64, kDLFloat, 64),
        (Element::BF16, kDLBfloat, 16),
        (Element::I8, kDLInt, 8),
        (Element::I16, kDLInt, 16),
        (Element::I32, kDLInt, 32),
        (Element::I64, kDLInt, 64),
        (Element::U8, kDLUInt, 8),
        (Element::U16, kDLUInt, 16),
        (Element::U32, kDLUInt, 32),
        (Element::U64, kDLUInt, 64),
        (Element::C64, kDLComplex, 64),
        (Element::C128, kDLComplex, 128),
        (Element::Bool, kDLBool, 8),
    ]
};

fn data_type(element: Element) -> DLDataType {
    let &(_, code, bits) = ELEMENTS.iter().find(|(known, ..)| *known == element).expect("each type is listed");
    DLDataType { code, bits, lanes: 1 }
}

/// A dense array that another library has lent, and whose elements fill one range of memory.
pub struct ImportedArray {
    pub shape: Vec<usize>,
    /// The dimensions in the order in which they are stored, the outermost first.
    pub order: Vec<usize>,
    pub values: BorrowedArray,
}

/// Borrows the array in `capsule`, or returns `None` if its elements have gaps or overlap.
///
/// The capsule is not consumed, but kept: its destructor then gives the memory back. Unlike a call of the deleter,
/// dropping a Python object needs no GIL, so any thread can do that without waiting.
pub fn import(capsule: &Bound<PyCapsule>, lender: &LibraryStream) -> PyResult<Option<ImportedArray>> {
    let managed = capsule.pointer_checked(Some(CAPSULE_NAME))?.cast::<DLManagedTensor>().as_ptr();
    // SAFETY: a capsule of this name holds a `DLManagedTensor`. These two fields are read as integers, since a newer
    // library may use values that the enums lack.
    let (device_type, code) = unsafe {
        let tensor = &raw const (*managed).dl_tensor;
        (
            (&raw const (*tensor).device.device_type).cast::<u32>().read(),
            (&raw const (*tensor).dtype.code).cast::<u8>().read(),
        )
    };
    if ![DLDeviceType::kDLCUDA as u32, DLDeviceType::kDLCUDAManaged as u32].contains(&device_type) {
        return Err(PyValueError::new_err(format!(
            "the array is not on an NVIDIA GPU, but on DLPack's device type {device_type}"
        )));
    }
    let unknown_type = || PyTypeError::new_err("sparsec has no values of the array's type");
    ELEMENTS.iter().find(|&&(_, known, _)| known as u8 == code).ok_or_else(unknown_type)?;
    // SAFETY: the struct lives as long as the capsule, and both enums have been found to be valid.
    let tensor = unsafe { (*managed).dl_tensor };
    let (element, _, bits) =
        *ELEMENTS.iter().find(|(element, ..)| data_type(*element) == tensor.dtype).ok_or_else(unknown_type)?;
    if tensor.device.device_id != 0 {
        return Err(PyValueError::new_err(format!(
            "the array is on GPU {}, but sparsec uses only GPU 0; move it there, or set CUDA_VISIBLE_DEVICES",
            tensor.device.device_id
        )));
    }
    let malformed = || PyValueError::new_err("the array's DLPack capsule is malformed");
    let rank = usize::try_from(tensor.ndim).map_err(|_| malformed())?;
    // SAFETY: DLPack gives a size, and unless that pointer is null a stride, for each dimension.
    let list =
        |start: *mut i64| NonNull::new(start).map(|start| unsafe { std::slice::from_raw_parts(start.as_ptr(), rank) });
    let sizes = if rank == 0 { &[] } else { list(tensor.shape).ok_or_else(malformed)? };
    let shape =
        sizes.iter().map(|&size| usize::try_from(size).map_err(|_| malformed())).collect::<PyResult<Vec<_>>>()?;
    let bytes = shape.iter().try_fold(usize::from(bits / 8), |bytes, &size| bytes.checked_mul(size));
    let bytes = bytes.filter(|&bytes| bytes == 0 || !tensor.data.is_null()).ok_or_else(malformed)?;
    let Some(order) = storage_order(&shape, list(tensor.strides).filter(|_| bytes > 0)) else { return Ok(None) };
    let (address, owner) =
        ((tensor.data.addr() as u64).wrapping_add(tensor.byte_offset), Arc::new(capsule.clone().unbind()));
    // SAFETY: the elements fill these bytes of the first GPU, which the capsule keeps alive. The module's two rules
    // give the order of the work, and this crate uses GPU memory only in `detached_on`.
    let memory = unsafe { ForeignMemory::new(address, bytes, lender.stream.clone(), owner, lender.reuse) };
    Ok(Some(ImportedArray { shape, order, values: BorrowedArray::new(memory, element) }))
}

/// Like [`import`], for an array that must be in row-major order.
pub fn import_row_major(capsule: &Bound<PyCapsule>, lender: &LibraryStream) -> PyResult<Option<BorrowedArray>> {
    Ok(import(capsule, lender)?.filter(|array| array.order.is_sorted()).map(|array| array.values))
}

/// An order of the dimensions in which the array is contiguous, if it has one. It is row-major if that will do.
fn storage_order(shape: &[usize], strides: Option<&[i64]>) -> Option<Vec<usize>> {
    let mut order = Vec::from_iter(0..shape.len());
    let Some(strides) = strides else { return Some(order) };
    let is_contiguous = |order: &[usize]| {
        let next_stride = |stride: usize, &axis: &usize| {
            (shape[axis] == 1 || usize::try_from(strides[axis]) == Ok(stride)).then(|| stride * shape[axis])
        };
        order.iter().rev().try_fold(1, next_stride).is_some()
    };
    if is_contiguous(&order) {
        return Some(order);
    }
    order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
    is_contiguous(&order).then_some(order)
}

/// An array of sparsec's that a library's `from_dlpack` can take over, once.
#[pyclass(name = "ExportedArray", module = "sparsec._native")]
pub struct PyExportedArray {
    array: Option<TakenArray>,
    shape: Vec<i64>,
    /// The stream on which the contents are ready.
    stream: Stream,
    /// `InStreamOrder` if the library will use the array only in the order of that stream.
    reuse: MemoryReuse,
}

/// What a capsule from [`PyExportedArray`] points to. The DLPack struct comes first, so the two have one address.
#[repr(C)]
struct ExportedMemory {
    managed: DLManagedTensor,
    shape: Vec<i64>,
    strides: Vec<i64>,
    array: TakenArray,
    reuse: MemoryReuse,
}

/// The deleter of an exported array. It needs no GIL, and does not wait for the GPU.
unsafe extern "C" fn delete(managed: *mut DLManagedTensor) {
    // SAFETY: DLPack calls the deleter once, with the pointer that `__dlpack__` made from this box.
    let ExportedMemory { array, reuse, .. } = *unsafe { Box::from_raw(managed.cast::<ExportedMemory>()) };
    if reuse == MemoryReuse::AtOnce {
        array.retire();
    }
}

/// Frees the array of a capsule that nothing has consumed. A consumer renames the capsule, and calls the deleter
/// itself.
unsafe extern "C" fn destroy_capsule(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a live capsule with the GIL held. Under its first name, it still owns its array.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, CAPSULE_NAME.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, CAPSULE_NAME.as_ptr()).cast());
        }
    }
}

impl PyExportedArray {
    pub fn new(array: TakenArray, stream: Stream, reuse: MemoryReuse) -> PyExportedArray {
        PyExportedArray { shape: vec![array.count() as i64], array: Some(array), stream, reuse }
    }
}

#[pymethods]
impl PyExportedArray {
    fn __len__(&self) -> usize {
        self.array.as_ref().map_or(0, TakenArray::count)
    }

    /// Gives the array this row-major shape, and returns it.
    fn reshaped(mut this: PyRefMut<Self>, shape: Vec<i64>) -> PyResult<PyRefMut<Self>> {
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.try_into().ok()?));
        if count != Some(this.__len__()) {
            return Err(PyValueError::new_err(format!("{} elements cannot have the shape {shape:?}", this.__len__())));
        }
        this.shape = shape;
        Ok(this)
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        (DLDeviceType::kDLCUDA as u32, 0)
    }

    /// `stream` is the consumer's, which is made to wait for the contents unless it is -1.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &mut self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // Every version can be answered with the unversioned capsule, and nothing else shares the array, as for a copy.
        _ = (max_version, copy);
        if dl_device.is_some_and(|device| device != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err("the array cannot leave GPU 0"));
        }
        if let Ok(handle) = usize::try_from(stream.unwrap_or(1)) {
            // SAFETY: the protocol has the consumer pass a live stream of the array's device. It is not kept.
            gpu::order_after(&unsafe { Stream::foreign(handle, None) }, &self.stream).map_err(to_exception)?;
        }
        let array = self.array.take().ok_or_else(|| PyBufferError::new_err("the array has been taken already"))?;
        let mut shape = self.shape.clone();
        let stride =
            |axis: usize| shape[axis + 1..].iter().fold(1i64, |stride, &size| stride.saturating_mul(size.max(1)));
        let mut strides = Vec::from_iter((0..shape.len()).map(stride));
        let dl_tensor = DLTensor {
            // DLPack advises a null pointer for an empty array, but PyTorch and CuPy ask the driver about the address.
            data: without_provenance_mut(array.address() as usize),
            device: DLDevice { device_type: DLDeviceType::kDLCUDA, device_id: 0 },
            ndim: shape.len() as i32,
            dtype: data_type(array.element()),
            shape: shape.as_mut_ptr(),
            strides: strides.as_mut_ptr(),
            byte_offset: 0,
        };
        let managed = DLManagedTensor { dl_tensor, manager_ctx: null_mut(), deleter: Some(delete) };
        let memory = Box::leak(Box::new(ExportedMemory { managed, shape, strides, array, reuse: self.reuse }));
        // SAFETY: the pointer is to a `DLManagedTensor`, which lives until its deleter is called, by the consumer or
        // else by the destructor.
        unsafe {
            let pointer = NonNull::from(memory).cast::<c_void>();
            PyCapsule::new_with_pointer_and_destructor(py, pointer, CAPSULE_NAME, Some(destroy_capsule))
        }
    }
}
