//! Matrix Market files.

use std::io::Write;

use super::text::{EntryList, Line, Lines, Number, for_each_entry, quoted, write_lines};
use crate::memory::BufferMut;
use crate::transpose::column_major;
use crate::validate::{check_shape, dense_size};
use crate::{Buffer, Error, Result, Tensor, fallible};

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
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
}

pub fn read(text: &[u8]) -> Result<Tensor<'static>> {
    let mut lines = Lines::new(text);
    let banner = Banner::parse(lines.next().ok_or_else(|| Error::data("the file is empty"))?)?;
    match banner.field {
        Field::Integer => read_body::<i64>(lines, &banner),
        Field::Real | Field::Pattern => read_body::<f64>(lines, &banner),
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
            b"complex" => return Err(line.error("complex values are not supported yet")),
            other => return Err(unknown(other, "real, integer or pattern")),
        };
        let symmetry = match &symmetry[..] {
            b"general" => Symmetry::General,
            b"symmetric" | b"hermitian" => Symmetry::Symmetric,
            b"skew-symmetric" => Symmetry::Skew,
            other => return Err(unknown(other, "general, symmetric, skew-symmetric or hermitian")),
        };
        Ok(Banner { rank, is_array, field, symmetry })
    }
}

impl Symmetry {
    fn mirrored<T: Number>(self, value: T) -> T {
        if self == Symmetry::Skew { value.negated() } else { value }
    }
}

fn read_body<T: Number>(lines: Lines, banner: &Banner) -> Result<Tensor<'static>> {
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
        return read_array::<T>(lines, &shape, banner.symmetry);
    }
    let mut list = EntryList::read(lines, &shape, count, (banner.field == Field::Pattern).then_some(T::ONE))?;
    if banner.symmetry != Symmetry::General {
        add_mirror_images(&mut list, banner.symmetry)?;
    }
    list.into_entries(shape).pack_as_coo()
}

fn add_mirror_images<T: Number>(list: &mut EntryList<T>, symmetry: Symmetry) -> Result<()> {
    for entry in 0..list.values.len() {
        let (row, column, value) = (list.coordinates[0][entry], list.coordinates[1][entry], list.values[entry]);
        if row != column {
            fallible::push(&mut list.coordinates[0], column)?;
            fallible::push(&mut list.coordinates[1], row)?;
            fallible::push(&mut list.values, symmetry.mirrored(value))?;
        }
    }
    Ok(())
}

/// Reads values by columns. A file with a symmetry lists only the lower triangle.
fn read_array<'a, T: Number>(
    lines: impl Iterator<Item = Line<'a>>,
    shape: &[usize],
    symmetry: Symmetry,
) -> Result<Tensor<'static>> {
    let encoding = column_major(shape.len())?;
    let cells = dense_size(shape, &encoding)?;
    let count = match symmetry {
        Symmetry::General => cells,
        Symmetry::Symmetric => (cells + shape[0]) / 2,
        Symmetry::Skew => (cells - shape[0]) / 2,
    };
    let mut listed = Vec::new();
    for_each_entry(lines, Some(count), |line| {
        let mut fields = line.fields();
        match (fields.next(), fields.next()) {
            (Some(field), None) => fallible::push(&mut listed, line.value::<T>(field)?),
            _ => Err(line.expected("one value")),
        }
    })?;
    if symmetry == Symmetry::General {
        return Tensor::from_dense_parts(shape, encoding, Buffer::borrowed(&listed).to_static()?);
    }
    let (side, below) = (shape[0], usize::from(symmetry == Symmetry::Skew));
    let triangle = (0..side).flat_map(|column| (column + below..side).map(move |row| (row, column)));
    let mut values = BufferMut::zeroed(cells)?;
    for ((row, column), value) in triangle.zip(listed) {
        values[row * side + column] = symmetry.mirrored(value);
        values[column * side + row] = value;
    }
    Tensor::from_dense_parts(shape, encoding, values.freeze())
}

/// Writes a matrix, or a vector as one column.
pub fn write(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let (shape, element) = (tensor.shape(), tensor.element());
    let (rows, columns) = (shape[0], shape.get(1).copied().unwrap_or(1));
    let field = if element.is_float() { "real" } else { "integer" };
    if tensor.encoding().is_dense() {
        let by_columns = tensor.convert(element, &column_major(shape.len())?)?;
        writeln!(out, "%%MatrixMarket matrix array {field} general\n{rows} {columns}")?;
        return Ok(write_lines(out, &[], by_columns.values())?);
    }
    let mut coordinates = tensor.stored_coordinates()?;
    if shape.len() == 1 {
        coordinates.push(fallible::zeros(tensor.stored())?);
    }
    writeln!(out, "%%MatrixMarket matrix coordinate {field} general\n{rows} {columns} {}", tensor.stored())?;
    Ok(write_lines(out, &coordinates, tensor.values())?)
}
