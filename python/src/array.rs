//! NumPy's memory as sparsec's, and back.

use numpy::ndarray::ArrayViewMut1;
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDyn, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use sparsec::{Array, Complex, Element, Indices, Values, bf16, f16};

pub type NumPy<'py> = Bound<'py, PyUntypedArray>;

/// # Safety
///
/// The slice may be used only while `array` lives. Python code may write to it, but not while it is being read.
unsafe fn numbers<T: numpy::Element>(array: &NumPy) -> PyResult<&'static [T]> {
    let typed = array.cast::<PyArrayDyn<T>>()?;
    if typed.is_empty() {
        return Ok(&[]);
    }
    if !(typed.is_c_contiguous() && typed.data().is_aligned()) {
        return Err(PyValueError::new_err("the array must be aligned, and in row-major order"));
    }
    // SAFETY: these are its elements, and the caller vouches for the lifetime.
    Ok(unsafe { std::slice::from_raw_parts(typed.data(), typed.len()) })
}

/// Evaluates `$body` with `$slice` as the numbers of `$array`, if they are of one of these types.
macro_rules! with_numbers {
    ($array:ident, $slice:ident => $body:expr, $($kind:literal $type:ty),*) => {{
        let dtype = $array.dtype();
        $(if (dtype.kind(), dtype.itemsize()) == ($kind, size_of::<$type>()) {
            // SAFETY: passed on from the caller of the function around this.
            let $slice = unsafe { numbers::<$type>($array) }?;
            return Ok($body);
        })*
    }};
}

/// # Safety
///
/// As for [`numbers`].
pub unsafe fn values(array: &NumPy) -> PyResult<Values<'static>> {
    with_numbers!(array, slice => slice.into(),
        b'f' f32, b'f' f64, b'i' i32, b'i' i64, b'f' f16, b'c' Complex<f32>, b'c' Complex<f64>,
        b'i' i8, b'i' i16, b'u' u8, b'u' u16, b'u' u32, b'u' u64);
    if array.dtype().kind() == b'b' {
        let bytes = array.call_method1("view", ("u1",))?.cast_into()?;
        // SAFETY: they are those of `array`.
        let bytes = unsafe { numbers::<u8>(&bytes) }?;
        // A view of other bytes as `bool` may hold more than 0 and 1, which Rust's type may not.
        if bytes.iter().fold(0, |all, byte| all | byte) > 1 {
            return Ok(Vec::from_iter(bytes.iter().map(|&byte| byte != 0)).into());
        }
    }
    with_numbers!(array, slice => slice.into(), b'b' bool);
    if array.dtype().str()? == "bfloat16" {
        // SAFETY: passed on from the caller.
        return Ok(unsafe { numbers::<bf16>(array) }?.into());
    }
    Err(PyTypeError::new_err(format!("sparsec has no values of type {}", array.dtype())))
}

/// # Safety
///
/// Unless it `copies` them, as for [`numbers`], and nothing may write to the array for as long as the indices are used.
pub unsafe fn indices(array: &NumPy, copies: bool) -> PyResult<Indices<'static>> {
    with_numbers!(array, slice => if copies { slice.to_vec().into() } else { slice.into() },
        b'i' i32, b'i' i64, b'u' u32, b'u' u64, b'i' i8, b'i' i16, b'u' u8, b'u' u16);
    Err(PyValueError::new_err(format!("indices must be integers, not {}", array.dtype())))
}

/// The memory of a NumPy array.
#[pyclass(module = "sparsec._native")]
struct Memory(Array);

/// A writable vector that owns `array`.
pub fn to_numpy(py: Python, array: Array) -> PyResult<Bound<PyAny>> {
    fn lend<T: sparsec::Number + numpy::Element>(memory: Bound<Memory>) -> Bound<PyAny> {
        let mut held = memory.borrow_mut();
        let view = ArrayViewMut1::from(held.0.as_mut_slice::<T>().expect("the type was chosen by the element"));
        // SAFETY: the vector keeps `memory` alive, which never moves its numbers and is never used again.
        unsafe { PyArray1::borrow_from_array(&view, memory.clone().into_any()) }.into_any()
    }
    let (element, memory) = (array.element(), Bound::new(py, Memory(array))?);
    macro_rules! by_element {
        ($($element:ident $type:ty),*) => {
            match element {
                $(Element::$element => Ok(lend::<$type>(memory)),)*
                _ => Err(PyTypeError::new_err(format!("NumPy has no values of type {element}"))),
            }
        };
    }
    by_element!(
        Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
        F16 f16, BF16 bf16, F32 f32, F64 f64, C64 Complex<f32>, C128 Complex<f64>
    )
}
