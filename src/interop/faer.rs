//! Conversions between tensors and faer's sparse and dense matrices.

use faer::sparse::{
    SparseColMat, SparseColMatRef, SparseRowMatRef, SymbolicSparseColMat, SymbolicSparseColMatRef,
    SymbolicSparseRowMatRef,
};
use faer::{Mat, MatRef};

use super::matrix::{borrow_arrays, convert_matrix, matrix_shape};
use super::{argument_error, column_major, is_column_major};
use crate::{Error, Index, Number, Reason, Result, Tensor};

/// Borrows the matrix as `csc`. If its arrays have unused gaps between or around the columns, it is copied.
impl<'a, I: Index + faer::Index, T: Number> TryFrom<SparseColMatRef<'a, I, T>> for Tensor<'a> {
    type Error = Error;

    fn try_from(matrix: SparseColMatRef<'a, I, T>) -> Result<Self> {
        from_compressed(matrix, [matrix.nrows(), matrix.ncols()], "csc")
    }
}

/// Borrows the matrix as `csr`. If its arrays have unused gaps between or around the rows, it is copied.
impl<'a, I: Index + faer::Index, T: Number> TryFrom<SparseRowMatRef<'a, I, T>> for Tensor<'a> {
    type Error = Error;

    fn try_from(matrix: SparseRowMatRef<'a, I, T>) -> Result<Self> {
        from_compressed(matrix.transpose(), [matrix.nrows(), matrix.ncols()], "csr")
    }
}

/// Makes a `csc` or `csr` tensor, as `format` says. For `csr`, `columns_or_rows` is the transpose of the matrix, so
/// that its columns are the tensor's rows.
fn from_compressed<'a, I: Index + faer::Index, T: Number>(
    columns_or_rows: SparseColMatRef<'a, I, T>,
    shape: [usize; 2],
    format: &str,
) -> Result<Tensor<'a>> {
    let (pattern, values) = columns_or_rows.parts();
    let (positions, coordinates) = (pattern.col_ptr(), pattern.row_idx());
    if pattern.col_nnz().is_none() && positions[0].zx() == 0 && positions[pattern.ncols()].zx() == values.len() {
        let constructor = if format == "csr" { Tensor::csr } else { Tensor::csc };
        return constructor(shape, positions, coordinates, values);
    }
    let stored = (0..pattern.ncols()).flat_map(|outer| pattern.col_range(outer).map(move |position| (outer, position)));
    let point = |outer, position: usize| {
        if format == "csr" { [outer, coordinates[position].zx()] } else { [coordinates[position].zx(), outer] }
    };
    Tensor::from_entries(&shape, format, stored.map(|(outer, position)| (point(outer, position), values[position])))
}

/// The shape of a matrix, or an error if its sizes or its entry count do not fit the signed form of the index type `I`.
/// faer would panic on such a matrix.
fn indexable_shape<I>(tensor: &Tensor) -> Result<[usize; 2]> {
    let ([rows, columns], bits) = (matrix_shape(tensor)?, 8 * size_of::<I>() - 1);
    match rows.max(columns).max(tensor.nnz()) >> bits {
        0 => Ok([rows, columns]),
        _ => argument_error(format!("{tensor:?} is too large for indices below 2^{bits}"))
            .map_err(|error| error.because(Reason::Limit)),
    }
}

/// Borrows a `csc` matrix whose indices are as wide as `I`.
impl<'t, I: Index + faer::Index, T: Number> TryFrom<&'t Tensor<'_>> for SparseColMatRef<'t, I, T> {
    type Error = Error;

    fn try_from(tensor: &'t Tensor<'_>) -> Result<Self> {
        let ((positions, coordinates, values), [rows, columns]) =
            (borrow_arrays(tensor, "csc")?, indexable_shape::<I>(tensor)?);
        Ok(Self::new(SymbolicSparseColMatRef::new_checked(rows, columns, positions, None, coordinates), values))
    }
}

/// Borrows a `csr` matrix whose indices are as wide as `I`.
impl<'t, I: Index + faer::Index, T: Number> TryFrom<&'t Tensor<'_>> for SparseRowMatRef<'t, I, T> {
    type Error = Error;

    fn try_from(tensor: &'t Tensor<'_>) -> Result<Self> {
        let ((positions, coordinates, values), [rows, columns]) =
            (borrow_arrays(tensor, "csr")?, indexable_shape::<I>(tensor)?);
        Ok(Self::new(SymbolicSparseRowMatRef::new_checked(rows, columns, positions, None, coordinates), values))
    }
}

/// Copies a matrix in any format.
impl<I: Index + faer::Index, T: Number> TryFrom<&Tensor<'_>> for SparseColMat<I, T> {
    type Error = Error;

    fn try_from(tensor: &Tensor<'_>) -> Result<Self> {
        let tensor = convert_matrix(tensor, "csc")?;
        let [rows, columns] = indexable_shape::<I>(&tensor)?;
        let (positions, coordinates) = (tensor.positions(1)?.into_owned(), tensor.coordinates(1)?.into_owned());
        let pattern = SymbolicSparseColMat::new_checked(rows, columns, positions, None, coordinates);
        Ok(Self::new(pattern, tensor.values()?.to_vec()))
    }
}

/// Copies the matrix to a column-major tensor. It cannot be borrowed, because faer pads its columns.
impl<T: Number> TryFrom<MatRef<'_, T>> for Tensor<'static> {
    type Error = Error;

    fn try_from(matrix: MatRef<'_, T>) -> Result<Self> {
        let values: Vec<T> = matrix.col_iter().flat_map(|column| column.iter().copied()).collect();
        column_major(&[matrix.nrows(), matrix.ncols()], values.into())
    }
}

/// Borrows a row-major or column-major matrix.
impl<'t, T: Number> TryFrom<&'t Tensor<'_>> for MatRef<'t, T> {
    type Error = Error;

    fn try_from(tensor: &'t Tensor<'_>) -> Result<Self> {
        let [rows, columns] = matrix_shape(tensor)?;
        let view =
            if is_column_major(tensor)? { MatRef::from_column_major_slice } else { MatRef::from_row_major_slice };
        Ok(view(tensor.values()?, rows, columns))
    }
}

/// Copies a matrix in any format, and writes the fill value in place of each absent entry.
impl<T: Number> TryFrom<&Tensor<'_>> for Mat<T> {
    type Error = Error;

    fn try_from(tensor: &Tensor<'_>) -> Result<Self> {
        let dense = tensor.to_format("dense")?;
        let view = MatRef::<T>::try_from(&dense)?;
        Ok(Mat::from_fn(view.nrows(), view.ncols(), |row, column| view[(row, column)]))
    }
}
