//! Passes arrays between NumPy and sparsec without copying them, wherever that is safe.

use numpy::ndarray::ArrayViewMut1;
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDyn, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use sparsec::{Array, Complex, Element, Indices, Values, bf16, f16};

pub type NumPyArray<'py> = Bound<'py, PyUntypedArray>;

/// Borrows the elements of an aligned, row-major array.
///
/// # Safety
///
/// The slice is not really `'static`: it may be used only while `array` is alive. Python code may write to the array,
/// but not while the slice is being read.
unsafe fn as_slice<T: numpy::Element>(array: &NumPyArray) -> PyResult<&'static [T]> {
    let typed = array.cast::<PyArrayDyn<T>>()?;
    if typed.is_empty() {
        return Ok(&[]);
    }
    if !(typed.is_c_contiguous() && typed.data().is_aligned()) {
        return Err(PyValueError::new_err("the array must be aligned, and in row-major order"));
    }
    // SAFETY: the array is contiguous and aligned and has this many elements, and the caller guarantees the lifetime.
    Ok(unsafe { std::slice::from_raw_parts(typed.data(), typed.len()) })
}

/// If the dtype of `$array` is one of the listed types, binds `$slice` to its elements, and returns `Ok($body)` from
/// the enclosing function. Otherwise does nothing. Each type is listed with NumPy's letter for its kind.
macro_rules! return_if_dtype_matches {
    ($array:ident, $slice:ident => $body:expr, $($kind:literal $type:ty),*) => {{
        let dtype = $array.dtype();
        $(if (dtype.kind(), dtype.itemsize()) == ($kind, size_of::<$type>()) {
            // SAFETY: the enclosing function requires its caller to keep the array alive and unchanged while it is
            // read.
            let $slice = unsafe { as_slice::<$type>($array) }?;
            return Ok($body);
        })*
    }};
}

/// Borrows a NumPy array as the values of a tensor.
///
/// # Safety
///
/// The result may be used only while `array` is alive, and nothing may write to the array while the result is being
/// read.
pub unsafe fn values(array: &NumPyArray) -> PyResult<Values<'static>> {
    return_if_dtype_matches!(array, slice => slice.into(),
        b'f' f32, b'f' f64, b'i' i32, b'i' i64, b'f' f16, b'c' Complex<f32>, b'c' Complex<f64>,
        b'i' i8, b'i' i16, b'u' u8, b'u' u16, b'u' u32, b'u' u64);
    if array.dtype().kind() == b'b' {
        let bytes = array.call_method1("view", ("u1",))?.cast_into()?;
        // SAFETY: the view shares the memory of `array`, which the caller keeps alive.
        let bytes = unsafe { as_slice::<u8>(&bytes) }?;
        // NumPy can view any bytes as `bool`, but a Rust `bool` must be 0 or 1. Copy and normalise any other values.
        if bytes.iter().fold(0, |bits, byte| bits | byte) > 1 {
            return Ok(Vec::from_iter(bytes.iter().map(|&byte| byte != 0)).into());
        }
    }
    return_if_dtype_matches!(array, slice => slice.into(), b'b' bool);
    if array.dtype().str()? == "bfloat16" {
        // SAFETY: the caller keeps `array` alive, and unchanged while it is read.
        return Ok(unsafe { as_slice::<bf16>(array) }?.into());
    }
    Err(PyTypeError::new_err(format!("sparsec has no values of type {}", array.dtype())))
}

/// Borrows a NumPy array as positions or coordinates, or copies it if `copies` is true.
///
/// # Safety
///
/// Borrowed indices may be used only while `array` is alive. Nothing may write to the array for as long as they are
/// used, because generated code relies on their having been validated.
pub unsafe fn indices(array: &NumPyArray, copies: bool) -> PyResult<Indices<'static>> {
    return_if_dtype_matches!(array, slice => if copies { slice.to_vec().into() } else { slice.into() },
        b'i' i32, b'i' i64, b'u' u32, b'u' u64, b'i' i8, b'i' i16, b'u' u8, b'u' u16);
    Err(PyValueError::new_err(format!("indices must be integers, not {}", array.dtype())))
}

/// Owns the memory of a NumPy array that sparsec has made. It is that array's `base` object.
#[pyclass(name = "Memory", module = "sparsec._native")]
struct ArrayOwner(Array);

/// Moves `array` into a writable, one-dimensional NumPy array.
pub fn to_numpy(py: Python, array: Array) -> PyResult<Bound<PyAny>> {
    fn wrap_as_numpy<T: sparsec::Number + numpy::Element>(owner: Bound<ArrayOwner>) -> Bound<PyAny> {
        let mut borrowed = owner.borrow_mut();
        let view = ArrayViewMut1::from(borrowed.0.as_mut_slice::<T>().expect("the type was chosen by the element"));
        // SAFETY: the NumPy array keeps `owner` alive. The owner never moves its elements, and Rust never uses it
        // again.
        unsafe { PyArray1::borrow_from_array(&view, owner.clone().into_any()) }.into_any()
    }
    let (element, owner) = (array.element(), Bound::new(py, ArrayOwner(array))?);
    macro_rules! by_element {
        ($($element:ident $type:ty),*) => {
            match element {
                $(Element::$element => Ok(wrap_as_numpy::<$type>(owner)),)*
                _ => Err(PyTypeError::new_err(format!("NumPy has no values of type {element}"))),
            }
        };
    }
    by_element!(
        Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
        F16 f16, BF16 bf16, F32 f32, F64 f64, C64 Complex<f32>, C128 Complex<f64>
    )
}
