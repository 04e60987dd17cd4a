use std::borrow::Cow;
use std::fmt;

use sparsec_dialects::{Encoding, Span, parse_format};
use sparsec_runtime as runtime;
use sparsec_runtime::io::picture::{Picture, Room, Shown};
use sparsec_runtime::{Buffer, Entries};

use crate::{Element, Error, ErrorKind, Index, Number, Result};

/// An immutable tensor in some format, which may borrow its arrays for `'a`.
///
/// It is checked once, when it is made, so calls need not check it again. A *format* is written as in a kernel's
/// signature: `"dense"`, `"csr"`, `"coo"` and so on, or an encoding such as
/// `"{ map = (i, j) -> (j : dense, i : compressed), crdWidth = 16 }"`. Cloning copies no array.
#[derive(Clone)]
pub struct Tensor<'a>(pub(crate) runtime::Tensor<'a>);

pub(crate) fn encoding(format: &str, rank: usize) -> Result<Encoding> {
    let parsed = parse_format(format, Span::new(0, format.len()))
        .map_err(|diagnostic| Error::compiler(diagnostic.into(), format))?;
    parsed.encoding(rank).map_err(|message| Error::new(ErrorKind::Source, message))
}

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

    /// The format, without its index widths: a built-in name where there is one. A later release may have more names.
    pub fn format(&self) -> String {
        self.0.encoding().without_widths().to_string()
    }

    /// Whether every level is dense, in whichever order.
    pub fn is_dense(&self) -> bool {
        self.0.encoding().is_dense()
    }

    /// The size of all its arrays.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// Whether the two have the same shape and format, and arrays of the same types and bits. Shared arrays are not read.
    pub fn is_identical_to(&self, other: &Tensor) -> bool {
        self.0.is_identical_to(&other.0)
    }

    /// A picture of where the entries lie, as `sparsec spy` draws it, at most 256 pixels a side.
    pub fn to_svg(&self, title: &str) -> Result<String> {
        let mut picture = Picture::new(Shown::Pattern, Room::Pixels(256));
        picture.add(title, &self.0).map(|()| picture.svg()).map_err(Error::runtime)
    }

    /// How many entries are stored, zeros included. Where the format has padding, this walks the whole tensor.
    pub fn nnz(&self) -> usize {
        self.0.stored()
    }

    /// The array of values, in storage order. It is an error if they are not of type `T`.
    ///
    /// It includes any padding, which holds arbitrary values: gaps between ranges, and the parts of blocks, groups and
    /// diagonals that lie outside the shape.
    pub fn values<T: Number>(&self) -> Result<&[T]> {
        (T::VALUES.view)(self.0.values()).ok_or_else(|| self.not_of(T::ELEMENT))
    }

    /// The positions of a level, as any type that holds them. They are borrowed if `T` has [`Tensor::position_bits`].
    pub fn positions<T: Index>(&self, level: usize) -> Result<Cow<'_, [T]>> {
        indices(self.0.levels().get(level).and_then(|arrays| arrays.positions.as_ref()), "positions", level)
    }

    /// The coordinates of a level, as any type that holds them. They are borrowed if `T` has
    /// [`Tensor::coordinate_bits`]. A diagonal is numbered as in [`Tensor::from_levels`].
    pub fn coordinates<T: Index>(&self, level: usize) -> Result<Cow<'_, [T]>> {
        indices(self.0.levels().get(level).and_then(|arrays| arrays.coordinates.as_ref()), "coordinates", level)
    }

    /// The width of the positions, if there are any. Unless the format fixes it, a result's depends on its size.
    pub fn position_bits(&self) -> Option<u32> {
        self.0.encoding().position_width.map(|width| width.bits())
    }

    /// The width of the coordinates, if there are any. Unless the format fixes it, a result's depends on its size.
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

    fn not_of(&self, element: Element) -> Error {
        Error::new(ErrorKind::Arguments, format!("the values are {}, not {element}", self.element()))
    }

    /// The same tensor in another format. A dense tensor that becomes sparse loses the values that equal the format's
    /// `implicitVal`. A sparse one keeps its stored entries, and its absent ones then stand for the new `implicitVal`.
    pub fn to_format(&self, format: &str) -> Result<Tensor<'a>> {
        wrap(self.0.convert(self.0.element(), &encoding(format, self.shape().len())?))
    }

    /// The same tensor with values of another type. It is an error if one would lose more than rounding.
    pub fn to_element(&self, element: Element) -> Result<Tensor<'a>> {
        wrap(self.0.convert(element.scalar(), self.0.encoding()))
    }

    /// The same tensor without its stored zeros. One that has none shares its arrays with the result.
    ///
    /// A block, a diagonal or a dense row goes only if it is all zeros. Under an `implicitVal` other than 0, zeros stay.
    ///
    /// ```
    /// let tensor = sparsec::Tensor::csr([2, 2], &[0u32, 2, 3], &[0u32, 1, 0], &[0.0, 5.0, 0.0])?;
    /// assert_eq!(tensor.eliminate_zeros()?.entries::<f64>()?.collect::<Vec<_>>(), [(vec![0, 1], 5.0)]);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn eliminate_zeros(&self) -> Result<Tensor<'a>> {
        wrap(self.0.eliminate_zeros())
    }

    /// The entries at which `mask` is not zero. It is an error unless `mask` stores the same entries in the same order.
    ///
    /// A block, a diagonal or a dense row stays if any of it stays.
    pub fn retain(&self, mask: &Tensor) -> Result<Tensor<'a>> {
        wrap(self.0.retain(&mask.0))
    }

    /// The same tensor, with a copy of whatever it borrows.
    pub fn to_static(&self) -> Result<Tensor<'static>> {
        wrap(self.0.to_static())
    }
}

fn indices<'t, T: Index>(array: Option<&'t Buffer>, noun: &str, level: usize) -> Result<Cow<'t, [T]>> {
    let missing = || Error::new(ErrorKind::Arguments, format!("the tensor has no {noun} in level {level}"));
    (T::INDICES.view)(array.ok_or_else(missing)?)
        .map_err(|error| Error::runtime(error.at(format_args!("the {noun} in level {level}"))))
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?} {}, {} stored)", self.0.element(), self.shape(), self.format(), self.nnz())
    }
}
