//! The public tensor type, a thin wrapper around the runtime's. This file has its accessors and conversions, and the
//! submodules add the other groups of methods.

mod constructors;
mod files;
mod into_arrays;
mod prune;
mod slice;

use std::borrow::Cow;
use std::fmt;

use sparsec_dialects::{Encoding, Span, parse_format};
use sparsec_runtime as runtime;
use sparsec_runtime::io::picture::{PanelSize, Picture, Shading};
use sparsec_runtime::{Buffer, Entries};

pub use self::constructors::Level;
pub use self::files::ReadOptions;
pub(crate) use self::files::read_any;
pub use self::into_arrays::{Arrays, LevelArrays};
pub use self::prune::{Pruned, Pruning};
use crate::{Element, Error, ErrorKind, Index, Number, Result};

/// An immutable tensor in some format, which may borrow its arrays for `'a`.
///
/// A tensor is validated once, when it is made, so calls need not check it again. Cloning copies no array.
///
/// A *format* is written as in a kernel's signature: `"dense"`, `"csr"`, `"coo"` and so on, or an encoding such as
/// `"{ map = (i, j) -> (j : dense, i : compressed), crdWidth = 16 }"`.
#[derive(Clone)]
pub struct Tensor<'a>(pub(crate) runtime::Tensor<'a>);

/// Parses `format`, such as `"csr"`, into the encoding that it means for a tensor of this `rank`.
pub(crate) fn parse_encoding(format: &str, rank: usize) -> Result<Encoding> {
    let parsed = parse_format(format, Span::new(0, format.len()))
        .map_err(|diagnostic| Error::compiler(diagnostic.into(), format))?;
    parsed.encoding(rank).map_err(|message| Error::new(ErrorKind::Source, message))
}

/// Converts a result from the runtime into the public tensor and error types.
pub(crate) fn wrap(tensor: runtime::Result<runtime::Tensor>) -> Result<Tensor> {
    tensor.map(Tensor).map_err(Error::runtime)
}

impl<'a> Tensor<'a> {
    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The type of the values.
    pub fn element(&self) -> Element {
        Element::of(self.0.element())
    }

    /// The format, without its index widths. It is a built-in name such as `csr` if the format has one, and otherwise
    /// an encoding. A later release may add names.
    pub fn format(&self) -> String {
        self.0.encoding().without_widths().to_string()
    }

    /// Whether every level is dense, in whichever order.
    pub fn is_dense(&self) -> bool {
        self.0.encoding().is_dense()
    }

    /// The total size of the tensor's arrays, in bytes.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// Whether the two tensors have the same shape and format, and their arrays have the same types and the same bits.
    /// Arrays that they share are known to be equal, and are not read.
    pub fn is_identical_to(&self, other: &Tensor) -> bool {
        self.0.is_identical_to(&other.0)
    }

    /// An SVG picture of the sparsity pattern, as `sparsec spy` draws it, with at most 256 pixels a side.
    pub fn to_svg(&self, title: &str) -> Result<String> {
        let mut picture = Picture::new(Shading::Pattern, PanelSize::Pixels(256));
        picture.add(title, &self.0).map(|()| picture.svg()).map_err(Error::runtime)
    }

    /// The number of stored entries, including stored zeros but not padding. If the format has padding, this walks the
    /// whole tensor.
    pub fn nnz(&self) -> usize {
        self.0.stored()
    }

    /// The array of values, in storage order. It is an error if they are not of type `T`.
    ///
    /// It includes any padding, which holds arbitrary values: gaps between ranges, and the parts of blocks, groups and
    /// diagonals that lie outside the shape.
    pub fn values<T: Number>(&self) -> Result<&[T]> {
        (T::VALUES.view)(self.0.values()).ok_or_else(|| self.wrong_element_error(T::ELEMENT))
    }

    /// The positions array of `level`, as any integer type that can hold them. The array is borrowed if `T` is
    /// [`Tensor::position_bits`] wide, and otherwise copied. It is an error if the level has no positions.
    pub fn positions<T: Index>(&self, level: usize) -> Result<Cow<'_, [T]>> {
        view_indices(self.0.levels().get(level).and_then(|arrays| arrays.positions.as_ref()), "positions", level)
    }

    /// The coordinates array of `level`, as any integer type that can hold them. The array is borrowed if `T` is
    /// [`Tensor::coordinate_bits`] wide, and otherwise copied. It is an error if the level has no coordinates.
    ///
    /// In `dia`, the coordinate of a diagonal is `column - row` plus the number of rows.
    pub fn coordinates<T: Index>(&self, level: usize) -> Result<Cow<'_, [T]>> {
        view_indices(self.0.levels().get(level).and_then(|arrays| arrays.coordinates.as_ref()), "coordinates", level)
    }

    /// The width of a position in bits, or `None` if no level has positions. In a kernel's result the width depends on
    /// the result's size, unless the declared format fixes it.
    pub fn position_bits(&self) -> Option<u32> {
        self.0.encoding().position_width.map(|width| width.bits())
    }

    /// The width of a coordinate in bits, or `None` if no level has coordinates. In a kernel's result the width depends
    /// on the result's size, unless the declared format fixes it.
    pub fn coordinate_bits(&self) -> Option<u32> {
        self.0.encoding().coordinate_width.map(|width| width.bits())
    }

    /// The coordinates and value of each stored entry, in storage order, whatever the format. Padding is left out.
    pub fn entries<T: Number>(&self) -> Result<impl Iterator<Item = (Vec<usize>, T)>> {
        self.values::<T>()?;
        let Entries { coordinates, values, .. } = self.0.entries().map_err(Error::runtime)?;
        Ok((0..values.len()).map_while(move |entry| {
            Some((coordinates.iter().map(|axis| axis[entry] as usize).collect(), (T::VALUES.view)(&values)?[entry]))
        }))
    }

    fn wrong_element_error(&self, element: Element) -> Error {
        Error::new(ErrorKind::Arguments, format!("the values are {}, not {element}", self.element()))
    }

    /// Converts the tensor to another format.
    ///
    /// A dense tensor that becomes sparse drops the values that equal the format's fill value (`implicitVal`). A sparse
    /// tensor that stays sparse keeps its stored entries, and its absent entries take on the new format's fill value.
    pub fn to_format(&self, format: &str) -> Result<Tensor<'a>> {
        wrap(self.0.convert(self.0.element(), &parse_encoding(format, self.shape().len())?))
    }

    /// Converts the values to another type. It is an error if any value would change by more than rounding.
    pub fn to_element(&self, element: Element) -> Result<Tensor<'a>> {
        wrap(self.0.convert(element.scalar(), self.0.encoding()))
    }

    /// Returns the tensor without its stored zeros. If it has none, the result shares its arrays.
    ///
    /// A block, a diagonal or a dense row is removed only if it is all zeros. If the fill value (`implicitVal`) is not
    /// 0, zeros stay stored.
    ///
    /// ```
    /// let tensor = sparsec::Tensor::csr([2, 2], &[0u32, 2, 3], &[0u32, 1, 0], &[0.0, 5.0, 0.0])?;
    /// assert_eq!(tensor.eliminate_zeros()?.entries::<f64>()?.collect::<Vec<_>>(), [(vec![0, 1], 5.0)]);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn eliminate_zeros(&self) -> Result<Tensor<'a>> {
        wrap(self.0.eliminate_zeros())
    }

    /// Keeps only the entries at which `mask` is not zero. It is an error unless `mask` stores the same entries as this
    /// tensor, in the same order.
    ///
    /// A block, a diagonal or a dense row is kept if any of its entries is kept.
    pub fn retain(&self, mask: &Tensor) -> Result<Tensor<'a>> {
        wrap(self.0.retain(&mask.0))
    }

    /// Copies any arrays that the tensor borrows, so that the result can outlive them.
    pub fn to_static(&self) -> Result<Tensor<'static>> {
        wrap(self.0.to_static())
    }
}

/// Views or copies an index array as `T`. `noun` and `level` name the array in errors.
fn view_indices<'t, T: Index>(array: Option<&'t Buffer>, noun: &str, level: usize) -> Result<Cow<'t, [T]>> {
    let missing = || Error::new(ErrorKind::Arguments, format!("the tensor has no {noun} in level {level}"));
    (T::INDICES.view)(array.ok_or_else(missing)?)
        .map_err(|error| Error::runtime(error.at(format_args!("the {noun} in level {level}"))))
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?} {}, {} stored)", self.0.element(), self.shape(), self.format(), self.nnz())
    }
}
