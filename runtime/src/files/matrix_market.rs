//! Matrix Market files.

use std::io::Write;

use sparsec_dialects::{Kind, Scalar};

use super::number::{Number, for_number, read_as_spelled};
use super::text::{EntryList, Line, Lines, for_each_entry, quoted, write_lines};
use crate::element::Value;
use crate::memory::BufferMut;
use crate::transpose::column_major;
use crate::validate::{check_shape, dense_size};
use crate::{Buffer, Entries, Error, Result, Tensor, fallible};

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

/// What follows the banner.
enum Body {
    Array(Tensor<'static>),
    Coordinate(Entries),
}

pub fn read(text: Vec<u8>) -> Result<Tensor<'static>> {
    let mut lines = Lines::new(&text);
    let banner = Banner::parse(lines.next().ok_or_else(|| Error::data("the file is empty"))?)?;
    let read = |scalar| for_number!(scalar, T => read_body::<T>(lines.clone(), &banner));
    let body = match banner.field {
        Field::Real => read_as_spelled(&text, Scalar::F64, read, Body::values),
        Field::Integer => read_as_spelled(&text, Scalar::I64, read, Body::values),
        Field::Complex => read(Scalar::C128),
        Field::Pattern => read(Scalar::F64),
    };
    drop(text);
    match body? {
        Body::Array(tensor) => Ok(tensor),
        Body::Coordinate(entries) => entries.into_coo(),
    }
}

impl Body {
    fn values(&self) -> &Buffer<'static> {
        match self {
            Body::Array(tensor) => tensor.values(),
            Body::Coordinate(entries) => &entries.values,
        }
    }
}

impl Banner {
    fn parse(line: Line) -> Result<Banner> {
        let malformed = || line.expected("a banner such as `%%MatrixMarket matrix coordinate real general`");
        let words: Vec<Vec<u8>> = line.fields().take(6).map(<[u8]>::to_ascii_lowercase).collect();
        let [magic, object, layout, field, symmetry] = &words[..] else { return Err(malformed()) };
        if !matches!(&magic[..], b"%%matrixmarket" | b"%matrixmarket") {
            return Err(malformed());
        }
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
}

impl Symmetry {
    fn mirrored<T: Number>(self, value: T) -> Result<T> {
        let image = match (self, value.to_value()) {
            (Symmetry::Skew, Value::Integer(value)) => Value::Integer(-value),
            (Symmetry::Skew, Value::Real(value)) => Value::Real(-value),
            (Symmetry::Skew, Value::Complex(value)) => Value::Complex(-value),
            (Symmetry::Hermitian, Value::Complex(value)) => Value::Complex(value.conj()),
            _ => return Ok(value),
        };
        T::from_value(image).ok_or_else(|| Error::data(format!("the mirrored value {image} is not {}", T::DESCRIPTION)))
    }
}

fn read_body<T: Number>(lines: Lines, banner: &Banner) -> Result<Body> {
    let mut lines = lines.without_comments();
    let line = lines.next().ok_or_else(|| Error::data("the file ends before its line of sizes"))?;
    let mut shape = line.sizes()?;
    let count = if banner.is_array { None } else { shape.pop() };
    let rank = banner.rank.unwrap_or(shape.len());
    if shape.len() != rank {
        return Err(line.expected(format_args!("{rank} sizes{}", if banner.is_array { "" } else { " and a count" })));
    }
    check_shape(&shape).map_err(|error| line.error(error.message))?;
    if banner.symmetry != Symmetry::General && !matches!(shape[..], [rows, columns] if rows == columns) {
        return Err(line.error(format!("only a square matrix can have a symmetry, but the shape is {shape:?}")));
    }
    if banner.is_array {
        return read_array::<T>(lines, &shape, banner).map(Body::Array);
    }
    let value_fields = match banner.field {
        Field::Pattern => 0,
        Field::Real | Field::Integer => 1,
        Field::Complex => 2,
    };
    let mut list = EntryList::<T>::read(lines, &shape, count, value_fields)?;
    if banner.symmetry != Symmetry::General {
        add_mirror_images(&mut list, banner.symmetry)?;
    }
    Ok(Body::Coordinate(list.into_entries(shape)))
}

fn add_mirror_images<T: Number>(list: &mut EntryList<T>, symmetry: Symmetry) -> Result<()> {
    for entry in 0..list.values.len() {
        let (row, column, value) = (list.coordinates[0][entry], list.coordinates[1][entry], list.values[entry]);
        if row != column {
            fallible::push(&mut list.coordinates[0], column)?;
            fallible::push(&mut list.coordinates[1], row)?;
            fallible::push(&mut list.values, symmetry.mirrored(value)?)?;
        }
    }
    Ok(())
}

/// Reads values by columns. A file with a symmetry lists only the lower triangle.
fn read_array<'a, T: Number>(
    lines: impl Iterator<Item = Line<'a>>,
    shape: &[usize],
    banner: &Banner,
) -> Result<Tensor<'static>> {
    let (symmetry, is_complex) = (banner.symmetry, banner.field == Field::Complex);
    let encoding = column_major(shape.len())?;
    let cells = dense_size(shape, &encoding)?;
    let count = match symmetry {
        Symmetry::General => cells,
        Symmetry::Symmetric | Symmetry::Hermitian => (cells + shape[0]) / 2,
        Symmetry::Skew => (cells - shape[0]) / 2,
    };
    let mut listed = Vec::new();
    for_each_entry(lines, Some(count), |line| {
        let mut fields = line.fields();
        match (line.next_value::<T>(&mut fields, is_complex), fields.next()) {
            (Some(value), None) => fallible::push(&mut listed, value?),
            _ => Err(line.expected(if is_complex { "a real and an imaginary part" } else { "one value" })),
        }
    })?;
    if symmetry == Symmetry::General {
        return Tensor::from_dense_parts(shape, encoding, Buffer::borrowed(&listed).to_static()?);
    }
    let (side, below) = (shape[0], usize::from(symmetry == Symmetry::Skew));
    let triangle = (0..side).flat_map(|column| (column + below..side).map(move |row| (row, column)));
    let mut values = BufferMut::zeroed(cells)?;
    for ((row, column), value) in triangle.zip(listed) {
        values[row * side + column] = symmetry.mirrored(value)?;
        values[column * side + row] = value;
    }
    Tensor::from_dense_parts(shape, encoding, values.freeze())
}

/// Writes a matrix, or a vector as one column.
pub fn write(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let (shape, element) = (tensor.shape(), tensor.element());
    let (rows, columns) = (shape[0], shape.get(1).copied().unwrap_or(1));
    let field = match element.kind() {
        _ if element == Scalar::U64 => "unsigned-integer",
        Kind::Bool | Kind::Integer => "integer",
        Kind::Float => "real",
        Kind::Complex => "complex",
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
