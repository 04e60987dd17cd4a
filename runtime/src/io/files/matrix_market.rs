//! Matrix Market files.

use std::io::Write;

use sparsec_dialects::{NumberKind, Scalar};

use super::ReadOptions;
use super::listing::{self, Layout, Listing, for_axes};
use super::number::{Number, for_number};
use super::stream::Stream;
use super::text::{Line, Lines, quoted, write_lines};
use crate::memory::buffer::BufferMut;
use crate::memory::fallible;
use crate::tensor::element::ElementValue;
use crate::tensor::indices::StoredIndex;
use crate::tensor::transpose::column_major;
use crate::tensor::validate::{check_shape, dense_size};
use crate::{Buffer, Entries, Error, Result, Tensor};

struct Banner {
    /// `None` for TACO's `tensor` object, whose line of sizes gives the rank.
    rank: Option<usize>,
    is_array: bool,
    field: Field,
    symmetry: Symmetry,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Real,
    Integer,
    Complex,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

pub fn read(mut stream: Stream, options: ReadOptions, warn: &mut dyn FnMut(String)) -> Result<Tensor<'static>> {
    let head = stream.head()?;
    let mut lines = Lines::new(&head);
    let mut banner = Banner::parse(lines.next().ok_or_else(|| Error::data("the file is empty"))?)?;
    if banner.field == Field::Integer && lines.clone().next().is_some_and(declares_floats) {
        banner.field = Field::Real;
    }
    let (shape, count) =
        banner.sizes(lines.next_data().ok_or_else(|| Error::data("the file ends before its line of sizes"))?)?;
    let (usual, value_fields) = match banner.field {
        Field::Real => (Scalar::F64, 1),
        Field::Integer => (Scalar::I64, 1),
        Field::Complex => (Scalar::C128, 2),
        Field::Pattern => (Scalar::F64, 0),
    };
    let first = u64::from(options.is_zero_based != Some(true));
    let base = Some(first);
    if !banner.is_array {
        let layout = Layout { shape: &shape, base, value_fields, usual, count: Some(count) };
        let Listing { mut axes, mut values } = listing::read(stream, lines, &layout)?;
        if first == 0 {
            axes.doubt_base_0(warn);
        }
        if banner.symmetry != Symmetry::General && options.mirrors != Some(false) {
            for_axes!(&mut axes, axes => {
                options.mirrors.map_or_else(|| check_one_triangle(axes, first), |_| Ok(()))?;
                values = for_number!(values.scalar(), T => add_mirror_images(axes, values.typed::<T>(), banner.symmetry))?;
            });
        }
        return axes.into_tensor(&shape, values);
    }
    let layout = Layout { shape: &[], base, value_fields, usual, count: Some(count) };
    let values = listing::read(stream, lines, &layout)?.values;
    let values = match banner.symmetry {
        Symmetry::General => values,
        symmetry => for_number!(values.scalar(), T => from_triangle(values.typed::<T>(), shape[0], symmetry))?,
    };
    Tensor::from_dense_parts(&shape, column_major(shape.len())?, values)
}

/// In LAGraph's files, such a second line overrides the banner.
fn declares_floats(line: Line) -> bool {
    matches!(line.fields().take(4).collect::<Vec<_>>()[..], [b"%%GraphBLAS", b"type", b"float" | b"double"])
}

impl Banner {
    fn parse(line: Line) -> Result<Banner> {
        const WANTED: &str = "a banner such as `%%MatrixMarket matrix coordinate real general`";
        let words: Vec<Vec<u8>> = line.fields().take(6).map(<[u8]>::to_ascii_lowercase).collect();
        if !matches!(&words[0][..], b"%%matrixmarket" | b"%matrixmarket") {
            return Err(line.expected(WANTED).at("the file has no banner"));
        }
        let [_, object, layout, field, symmetry] = &words[..] else { return Err(line.expected(WANTED)) };
        let unknown = |word, expected| line.error(format!("unknown word {}; expected {expected}", quoted(word)));
        let rank = match &object[..] {
            b"matrix" => Some(2),
            b"vector" => Some(1),
            b"tensor" => None,
            other => return Err(unknown(other, "matrix, vector or tensor")),
        };
        let is_array = match &layout[..] {
            b"array" => true,
            b"coordinate" => false,
            other => return Err(unknown(other, "coordinate or array")),
        };
        let field = match &field[..] {
            b"real" | b"double" => Field::Real,
            b"integer" | b"unsigned-integer" => Field::Integer,
            b"pattern" if is_array => return Err(line.error("an array cannot be a pattern")),
            b"pattern" => Field::Pattern,
            b"complex" => Field::Complex,
            other => return Err(unknown(other, "real, integer, complex or pattern")),
        };
        let symmetry = match &symmetry[..] {
            b"general" => Symmetry::General,
            b"symmetric" => Symmetry::Symmetric,
            b"hermitian" => Symmetry::Hermitian,
            b"skew-symmetric" => Symmetry::Skew,
            other => return Err(unknown(other, "general, symmetric, skew-symmetric or hermitian")),
        };
        Ok(Banner { rank, is_array, field, symmetry })
    }

    /// The shape, and how many lines follow.
    fn sizes(&self, line: Line) -> Result<(Vec<usize>, usize)> {
        let mut shape = line.sizes()?;
        let count = if self.is_array { None } else { shape.pop() };
        let rank = self.rank.unwrap_or(shape.len());
        if shape.len() != rank {
            return Err(line.expected(format_args!("{rank} sizes{}", if self.is_array { "" } else { " and a count" })));
        }
        check_shape(&shape).map_err(|error| line.error(error.message))?;
        if self.symmetry != Symmetry::General && !matches!(shape[..], [rows, columns] if rows == columns) {
            return Err(line.error(format!("only a square matrix can have a symmetry, but the shape is {shape:?}")));
        }
        let cells = || dense_size(&shape, &column_major(rank)?);
        let count = match (count, self.symmetry) {
            (Some(count), _) => count,
            (_, Symmetry::General) => cells()?,
            (_, Symmetry::Symmetric | Symmetry::Hermitian) => (cells()? + shape[0]) / 2,
            (_, Symmetry::Skew) => (cells()? - shape[0]) / 2,
        };
        Ok((shape, count))
    }
}

impl Symmetry {
    fn mirrored<T: Number>(self, value: T) -> Result<T> {
        let image = match (self, value.to_value()) {
            (Symmetry::Skew, ElementValue::Integer(value)) => ElementValue::Integer(-value),
            (Symmetry::Skew, ElementValue::Real(value)) => ElementValue::Real(-value),
            (Symmetry::Skew, ElementValue::Complex(value)) => ElementValue::Complex(-value),
            (Symmetry::Hermitian, ElementValue::Complex(value)) => ElementValue::Complex(value.conj()),
            _ => return Ok(value),
        };
        T::from_value(image).ok_or_else(|| Error::data(format!("the mirrored value {image} is not {}", T::DESCRIPTION)))
    }
}

/// An entry that is listed on both sides of the diagonal would count twice, which its writer may not have meant.
fn check_one_triangle<K: StoredIndex>(axes: &[Vec<K>], base: u64) -> Result<()> {
    let pairs = || axes[0].iter().copied().zip(axes[1].iter().copied());
    let upper = || pairs().filter(|(row, column)| row < column);
    if pairs().all(|(row, column)| row <= column) {
        return Ok(());
    }
    let mut images = fallible::with_capacity(upper().count())?;
    images.extend(upper().map(|(row, column)| (column, row)));
    images.sort_unstable();
    let Some((row, column)) = pairs().find(|pair| images.binary_search(pair).is_ok()) else { return Ok(()) };
    let [row, column] = [row, column].map(|own| own.widen() + base);
    Err(Error::data(format!(
        "this file is ambiguous: it has a symmetry, yet lists both ({row}, {column}) and ({column}, {row}). \
         `--mirror no` takes the entries as they are listed, and `--mirror yes` adds the mirror image of each"
    )))
}

/// Returns the values, with those of the images after them.
fn add_mirror_images<K: StoredIndex, T: Number>(
    axes: &mut [Vec<K>],
    listed: &[T],
    symmetry: Symmetry,
) -> Result<Buffer<'static>> {
    let [rows, columns] = axes else { unreachable!("only a matrix has a symmetry") };
    let images = rows.iter().zip(&*columns).filter(|(row, column)| row != column).count();
    let mut values = fallible::with_capacity(listed.len() + images)?;
    values.extend_from_slice(listed);
    fallible::reserve(rows, images).and_then(|()| fallible::reserve(columns, images))?;
    for (entry, &value) in listed.iter().enumerate() {
        let (row, column) = (rows[entry], columns[entry]);
        if row != column {
            rows.push(column);
            columns.push(row);
            values.push(symmetry.mirrored(value)?);
        }
    }
    Ok(Buffer::from_vec(values))
}

/// A whole matrix by columns, from its lower triangle.
fn from_triangle<T: Number>(listed: &[T], side: usize, symmetry: Symmetry) -> Result<Buffer<'static>> {
    let below = usize::from(symmetry == Symmetry::Skew);
    let triangle = (0..side).flat_map(|column| (column + below..side).map(move |row| (row, column)));
    let mut values = BufferMut::zeroed(side * side)?;
    for ((row, column), &value) in triangle.zip(listed) {
        values[row * side + column] = symmetry.mirrored(value)?;
        values[column * side + row] = value;
    }
    Ok(values.freeze())
}

/// Writes a matrix, or a vector as one column.
pub fn write(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let (shape, element) = (tensor.shape(), tensor.element());
    let (rows, columns) = (shape[0], shape.get(1).copied().unwrap_or(1));
    let field = match element.kind() {
        _ if element == Scalar::U64 => "unsigned-integer",
        NumberKind::Bool | NumberKind::Integer => "integer",
        NumberKind::Float => "real",
        NumberKind::Complex => "complex",
    };
    if tensor.encoding().is_dense() {
        let by_columns = tensor.convert(element, &column_major(shape.len())?)?;
        writeln!(out, "%%MatrixMarket matrix array {field} general\n{rows} {columns}")?;
        return Ok(write_lines(out, &[], by_columns.values(), true)?);
    }
    let Entries { mut coordinates, values, .. } = tensor.entries()?;
    if shape.len() == 1 {
        coordinates.push(fallible::zeros(values.len())?);
    }
    writeln!(out, "%%MatrixMarket matrix coordinate {field} general\n{rows} {columns} {}", values.len())?;
    Ok(write_lines(out, &coordinates, &values, true)?)
}
