//! Views device tensors as cuSPARSE's operands and results, and converts their indices to the widths that it needs.

use std::borrow::Cow;

use sparsec_dialects::{Encoding, IndexWidth, Reason, Scalar};

use super::{CusparseFormat, CusparseLayout};
use crate::gpu::{Device, DeviceArray, DeviceTensor};
use crate::{Error, Result};

/// An operand of cuSPARSE: a tensor on the GPU or its transpose, in a format that the library has.
#[derive(Clone)]
pub struct CusparseMatrix<'t> {
    pub(super) tensor: Cow<'t, DeviceTensor>,
    pub(super) layout: CusparseLayout,
    /// The numbers of rows and columns, after any transposition. Both are multiples of the block size.
    pub(super) shape: [usize; 2],
}

/// The type of the tensor that a routine is to return.
#[derive(Clone, Copy)]
pub struct CusparseOutput<'e> {
    pub element: Scalar,
    pub encoding: &'e Encoding,
    /// Whether the tensor holds the transpose of the product.
    pub is_transposed: bool,
    /// An array for the values of a dense tensor, which the routine uses in place of a new one if it fits. Nothing else
    /// may refer to its memory.
    pub destination: Option<&'e DeviceArray>,
}

fn layout(element: Scalar, encoding: &Encoding, is_transposed: bool) -> Result<CusparseLayout> {
    match CusparseLayout::of(element, encoding) {
        Ok(layout) if is_transposed && layout.format == CusparseFormat::Vector => {
            Err(Error::unsupported("a vector has no transpose"))
        }
        Ok(layout) => Ok(if is_transposed { layout.transposed() } else { layout }),
        Err(lacking) => Err(Error::unsupported(format!("it takes no tensor with {lacking}"))),
    }
}

impl<'t> CusparseMatrix<'t> {
    pub fn new(tensor: &'t DeviceTensor, is_transposed: bool) -> Result<CusparseMatrix<'t>> {
        if tensor.device() != Device::Cuda {
            return Err(Error::device("cuSPARSE cannot reach a tensor on an interpreted device"));
        }
        let layout = layout(tensor.element(), tensor.encoding(), is_transposed)?;
        let (size, side) = (|axis| tensor.shape().get(axis).copied().unwrap_or(1), layout.format.side());
        // The padding in a partial block may hold anything, and cuSPARSE would multiply by it.
        if tensor.shape().iter().any(|size| size % side != 0) {
            let shape = tensor.shape();
            return Err(Error::unsupported(format!(
                "it needs whole blocks, and {side} does not divide the shape {shape:?}"
            )));
        }
        let shape = if is_transposed { [size(1), size(0)] } else { [size(0), size(1)] };
        Ok(CusparseMatrix { tensor: Cow::Borrowed(tensor), layout, shape })
    }

    pub(super) fn transposed(self) -> CusparseMatrix<'t> {
        CusparseMatrix { layout: self.layout.transposed(), shape: [self.shape[1], self.shape[0]], ..self }
    }

    /// The shape of `self @ right`.
    pub(super) fn product_shape(&self, right: &CusparseMatrix) -> Result<[usize; 2]> {
        match (self.shape, right.shape) {
            ([rows, depth], [right_rows, columns]) if depth == right_rows => Ok([rows, columns]),
            (left, right) => Err(Error::data(format!("the shapes {left:?} and {right:?} have no product"))),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tensor.values().is_empty()
    }

    /// A sparse matrix's two index arrays: the row offsets (in COO, the outer coordinates), and the inner coordinates.
    pub(super) fn indices(&self) -> Result<[&DeviceArray; 2]> {
        match self.tensor.arrays() {
            [.., outer, inner, _] => Ok([outer, inner]),
            _ => Err(Error::data("a dense matrix has no indices").because(Reason::Bug)),
        }
    }

    /// Whether the sizes and the number of values fit `i32`, so that cuSPARSE's 32-bit indices can hold every index.
    pub(super) fn fits_i32(&self) -> bool {
        self.shape.into_iter().chain([self.tensor.values().len()]).all(|size| i32::try_from(size).is_ok())
    }

    /// Converts both index arrays to one width that cuSPARSE takes: 32 bits, unless they are already 64-bit or must be.
    pub(super) fn with_library_widths(self) -> Result<CusparseMatrix<'t>> {
        let is_wide = self.indices()?.iter().all(|array| array.scalar() == Scalar::U64);
        let width = if self.fits_i32() && !is_wide { IndexWidth::U32 } else { IndexWidth::U64 };
        self.with_width(width)
    }

    pub(super) fn with_width(self, width: IndexWidth) -> Result<CusparseMatrix<'t>> {
        if self.indices()?.iter().all(|array| array.scalar() == width.scalar()) {
            return Ok(self);
        }
        let mut encoding = self.tensor.encoding().clone();
        (encoding.position_width, encoding.coordinate_width) = (Some(width), Some(width));
        Ok(CusparseMatrix { tensor: Cow::Owned(convert(&self.tensor, &encoding)?), ..self })
    }
}

impl CusparseOutput<'_> {
    /// The layout in which the product, before any transposition, is stored.
    pub(super) fn layout(&self) -> Result<CusparseLayout> {
        layout(self.element, self.encoding, self.is_transposed)
    }

    /// The shape of the result tensor, for a product with these `rows` and `columns`.
    pub(super) fn shape(&self, [rows, columns]: [usize; 2]) -> Vec<usize> {
        let shape = if self.is_transposed { [columns, rows] } else { [rows, columns] };
        shape.into_iter().take(self.encoding.rank()).collect()
    }
}

/// Converts a tensor by way of the host, which checks that its indices fit the new widths.
fn convert(tensor: &DeviceTensor, encoding: &Encoding) -> Result<DeviceTensor> {
    DeviceTensor::upload(tensor.device(), &tensor.download()?.convert(tensor.element(), encoding)?)
}

/// Converts `tensor` to the index widths that the declared `encoding` fixes, if its own widths differ.
pub fn with_widths(tensor: DeviceTensor, encoding: &Encoding) -> Result<DeviceTensor> {
    let actual = tensor.encoding();
    let widths =
        [(encoding.position_width, actual.position_width), (encoding.coordinate_width, actual.coordinate_width)];
    match widths.iter().all(|(fixed, actual)| fixed.is_none() || actual.is_none() || fixed == actual) {
        true => Ok(tensor),
        false => convert(&tensor, encoding),
    }
}

/// The values of `tensor` as a dense vector, in the same memory.
pub fn flat_values(tensor: &DeviceTensor) -> DeviceTensor {
    let values = tensor.values();
    // SAFETY: a valid tensor's values are all initialised, and a dense vector of that length has no other array.
    unsafe { DeviceTensor::from_arrays(&[values.len()], Encoding::dense(1), vec![values.clone()]) }
}

/// A tensor that shares the index arrays of `tensor` and the values of `donor`. Both must have the same number of
/// values.
pub fn with_values(tensor: &DeviceTensor, donor: &DeviceTensor) -> Result<DeviceTensor> {
    let (old_values, values) = (tensor.values(), donor.values());
    if (old_values.len(), old_values.device()) != (values.len(), values.device()) {
        return Err(Error::device(format!(
            "{} values cannot take the place of {} on a GPU",
            values.len(),
            old_values.len()
        ))
        .because(Reason::Bug));
    }
    let arrays = tensor.index_arrays().iter().chain([values]).cloned().collect();
    // SAFETY: the indices and the values each come from a valid tensor, and the number of values was checked above.
    Ok(unsafe { tensor.with_arrays(arrays) })
}
