use std::fmt;
use std::path::Path;

use sparsec_dialects::{Encoding, Span, parse_format};
use sparsec_runtime::{self as runtime, Buffer, Entries, LevelArrays, files};

use crate::{Array, Element, Error, ErrorKind, Number, Result};

/// An immutable tensor in some format, which may borrow its arrays for `'a`.
///
/// It is checked once, when it is made, so calls need not check it again. A *format* is written as in a kernel's
/// signature: `"dense"`, `"csr"`, `"coo"` and so on, or an encoding such as
/// `"{ map = (i, j) -> (j : dense, i : compressed), crdWidth = 16 }"`. Cloning copies no array.
#[derive(Clone)]
pub struct Tensor<'a>(pub(crate) runtime::Tensor<'a>);

/// The arrays of one level of a format, for [`Tensor::from_levels`].
#[derive(Clone, Debug)]
pub struct Level<'a>(LevelArrays<'a>);

impl<'a> Level<'a> {
    /// A level that stores every coordinate, and so has no arrays.
    pub fn dense() -> Level<'a> {
        Level(LevelArrays::default())
    }

    /// A level in which parent `p` has the `coordinates` from `positions[p]` up to `positions[p + 1]`.
    pub fn compressed(positions: impl Into<Array<'a>>, coordinates: impl Into<Array<'a>>) -> Level<'a> {
        Level(LevelArrays { positions: Some(positions.into().0), coordinates: Some(coordinates.into().0) })
    }

    /// A level with one coordinate for each parent.
    pub fn singleton(coordinates: impl Into<Array<'a>>) -> Level<'a> {
        Level(LevelArrays { positions: None, coordinates: Some(coordinates.into().0) })
    }
}

fn encoding(format: &str, rank: usize) -> Result<Encoding> {
    let parsed = parse_format(format, Span::new(0, format.len()))
        .map_err(|diagnostic| Error::compiler(diagnostic.into(), format))?;
    parsed.encoding(rank).map_err(|message| Error::new(ErrorKind::Source, message))
}

fn wrap(tensor: runtime::Result<runtime::Tensor>) -> Result<Tensor> {
    tensor.map(Tensor).map_err(Error::runtime)
}

impl<'a> Tensor<'a> {
    /// A dense tensor with its values in row-major order. A scalar has the shape `&[]`.
    pub fn dense(shape: &[usize], values: impl Into<Array<'a>>) -> Result<Tensor<'a>> {
        wrap(runtime::Tensor::dense(shape, values.into().0))
    }

    /// A matrix in `csr`, from what SciPy calls `indptr`, `indices` and `data`. See [`Tensor::from_levels`].
    pub fn csr(
        shape: [usize; 2],
        positions: impl Into<Array<'a>>,
        columns: impl Into<Array<'a>>,
        values: impl Into<Array<'a>>,
    ) -> Result<Tensor<'a>> {
        let levels = vec![Level::dense().0, Level::compressed(positions, columns).0];
        wrap(runtime::Tensor::from_parts(
            &shape,
            &Encoding::built_in("csr", 2).expect("a matrix format"),
            levels,
            values.into().0,
        ))
    }

    /// A tensor in any format, from the arrays of each of its levels.
    ///
    /// They are used as they are if the entries are sorted and distinct, and the indices have the widths that the
    /// format asks for. Otherwise they are copied, with duplicates summed.
    pub fn from_levels(
        shape: &[usize],
        format: &str,
        levels: impl IntoIterator<Item = Level<'a>>,
        values: impl Into<Array<'a>>,
    ) -> Result<Tensor<'a>> {
        let levels = levels.into_iter().map(|level| level.0).collect();
        wrap(runtime::Tensor::from_parts(shape, &encoding(format, shape.len())?, levels, values.into().0))
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The type of the values.
    pub fn element(&self) -> Element {
        Element::of(self.0.element())
    }

    /// The format, without its index widths: a built-in name where there is one.
    pub fn format(&self) -> String {
        self.0.encoding().without_widths().to_string()
    }

    /// How many values are stored, zeros included.
    pub fn stored(&self) -> usize {
        self.0.stored()
    }

    /// The stored values, in storage order. It is an error if they are not of type `T`.
    pub fn values<T: Number>(&self) -> Result<&[T]> {
        view(Some(self.0.values()), "values")
    }

    /// The positions of a compressed level. They are unsigned; it is an error if they are not of type `T`.
    pub fn positions<T: Number>(&self, level: usize) -> Result<&[T]> {
        view(
            self.0.levels().get(level).and_then(|arrays| arrays.positions.as_ref()),
            format_args!("positions in level {level}"),
        )
    }

    /// The coordinates of a sparse level. They are unsigned; it is an error if they are not of type `T`.
    pub fn coordinates<T: Number>(&self, level: usize) -> Result<&[T]> {
        view(
            self.0.levels().get(level).and_then(|arrays| arrays.coordinates.as_ref()),
            format_args!("coordinates in level {level}"),
        )
    }

    /// The coordinates and value of each stored entry, in storage order, whatever the format.
    pub fn entries<T: Number>(&self) -> Result<impl Iterator<Item = (Vec<usize>, T)>> {
        let (values, Entries { coordinates, .. }) = (self.values::<T>()?, self.0.entries().map_err(Error::runtime)?);
        Ok(values
            .iter()
            .enumerate()
            .map(move |(entry, &value)| (coordinates.iter().map(|axis| axis[entry] as usize).collect(), value)))
    }

    /// The same tensor in another format. A dense tensor loses its zeros when it becomes sparse.
    pub fn to_format(&self, format: &str) -> Result<Tensor<'a>> {
        wrap(self.0.convert(self.0.element(), &encoding(format, self.shape().len())?))
    }

    /// The same tensor with values of another type. It is an error if one would lose more than rounding.
    pub fn to_element(&self, element: Element) -> Result<Tensor<'a>> {
        wrap(self.0.convert(element.scalar(), self.0.encoding()))
    }

    /// The same tensor, with a copy of whatever it borrows.
    pub fn to_static(&self) -> Result<Tensor<'static>> {
        wrap(self.0.to_static())
    }

    /// Writes a `.mtx`, `.tns`, `.npy` or `.npz` file. If that fails, an existing file is left as it was.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        files::stage(path.as_ref(), &self.0).and_then(files::Staged::commit).map_err(Error::runtime)
    }
}

impl Tensor<'static> {
    /// A tensor of rank 0.
    pub fn scalar<T: Number>(value: T) -> Result<Tensor<'static>> {
        Tensor::dense(&[], vec![value])
    }

    /// A tensor in any format, from entries in any order. Duplicates are summed, and zeros stay stored.
    pub fn from_entries<T: Number, C: AsRef<[usize]>>(
        shape: &[usize],
        format: &str,
        entries: impl IntoIterator<Item = (C, T)>,
    ) -> Result<Tensor<'static>> {
        let (mut coordinates, mut values) = (vec![Vec::new(); shape.len()], Vec::new());
        for (at, value) in entries {
            if at.as_ref().len() != shape.len() {
                return Err(Error::new(
                    ErrorKind::Data,
                    format!("entry {} is at {:?}, but the shape is {shape:?}", values.len(), at.as_ref()),
                ));
            }
            coordinates.iter_mut().zip(at.as_ref()).for_each(|(axis, &coordinate)| axis.push(coordinate as u64));
            values.push(value);
        }
        wrap(
            Entries { shape: shape.to_vec(), coordinates, values: Buffer::from_vec(values) }
                .pack(&encoding(format, shape.len())?),
        )
    }

    /// Reads a `.mtx`, `.tns`, `.npy` or `.npz` file, in its own layout and element type.
    pub fn read(path: impl AsRef<Path>) -> Result<Tensor<'static>> {
        wrap(files::read(path.as_ref()))
    }
}

fn view<'t, T: Number>(array: Option<&'t Buffer>, what: impl fmt::Display) -> Result<&'t [T]> {
    let array = array.ok_or_else(|| Error::new(ErrorKind::Arguments, format!("the tensor has no {what}")))?;
    array.as_slice().ok_or_else(|| {
        Error::new(ErrorKind::Arguments, format!("the {what} are {}, not {}", array.scalar(), T::SCALAR))
    })
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?} {}, {} stored)", self.0.element(), self.shape(), self.format(), self.stored())
    }
}
