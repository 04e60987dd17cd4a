//! Reads and writes Matrix Market files (`.mtx`), the format of the SuiteSparse collection.
//!
//! A file has a banner line, a line of sizes, and then either entries with their coordinates or a dense array in
//! column-major order. A symmetric matrix lists only one triangle. The reader also accepts the dialects of TACO and
//! LAGraph.

use std::io::Write;

use sparsec_dialects::{NumberKind, Scalar};

use super::ReadOptions;
use super::listing::{self, EntryList, EntrySyntax, for_coordinate_arrays};
use super::number::{TextNumber, for_number};
use super::stream::TextStream;
use super::text::{ComplexSpelling, Line, Lines, quoted, write_lines};
use crate::memory::fallible;
use crate::tensor::buffer::BufferMut;
use crate::tensor::buffer::element::ElementValue;
use crate::tensor::buffer::indices::StoredIndex;
use crate::tensor::transpose::column_major;
use crate::tensor::validate::{check_shape, dense_size};
use crate::{Buffer, Entries, Error, Result, Tensor};

/// The first line of a file, such as `%%MatrixMarket matrix coordinate real general`.
struct Banner {
    /// `None` for TACO's `tensor` object, whose line of sizes gives the rank.
    rank: Option<usize>,
    /// Whether the file lists a dense array's values, and not entries with coordinates.
    is_array: bool,
    field: BannerField,
    symmetry: BannerSymmetry,
}

/// The kind of the values, which the format calls their field.
#[derive(Clone, Copy, PartialEq)]
enum BannerField {
    Real,
    Integer,
    Complex,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
enum BannerSymmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

pub fn read(mut stream: TextStream, options: ReadOptions, warn: &mut dyn FnMut(String)) -> Result<Tensor<'static>> {
    let head = stream.head()?;
    let mut lines = Lines::new(&head);
    let mut banner = Banner::parse(lines.next().ok_or_else(|| Error::data("the file is empty"))?)?;
    if banner.field == BannerField::Integer && lines.clone().next().is_some_and(declares_floats) {
        banner.field = BannerField::Real;
    }
    let (shape, count) =
        banner.parse_sizes(lines.next_data().ok_or_else(|| Error::data("the file ends before its line of sizes"))?)?;
    let (default_type, value_fields) = match banner.field {
        BannerField::Real => (Scalar::F64, 1),
        BannerField::Integer => (Scalar::I64, 1),
        BannerField::Complex => (Scalar::C128, 2),
        BannerField::Pattern => (Scalar::F64, 0),
    };
    let index_base = u64::from(options.is_zero_based != Some(true));
    let base = Some(index_base);
    if !banner.is_array {
        let layout = EntrySyntax { shape: &shape, base, value_fields, default_type, count: Some(count) };
        let EntryList { mut axes, mut values } = listing::read(stream, lines, &layout)?;
        if index_base == 0 {
            axes.warn_if_no_coordinate_is_0(warn);
        }
        if banner.symmetry != BannerSymmetry::General && options.mirrors != Some(false) {
            for_coordinate_arrays!(&mut axes, axes => {
                options.mirrors.map_or_else(|| check_one_triangle(axes, index_base), |_| Ok(()))?;
                values = for_number!(values.scalar(), T => add_mirror_images(axes, values.typed::<T>(), banner.symmetry))?;
            });
        }
        return axes.into_tensor(&shape, values);
    }
    let layout = EntrySyntax { shape: &[], base, value_fields, default_type, count: Some(count) };
    let values = listing::read(stream, lines, &layout)?.values;
    let values = match banner.symmetry {
        BannerSymmetry::General => values,
        symmetry => for_number!(values.scalar(), T => from_triangle(values.typed::<T>(), shape[0], symmetry))?,
    };
    Tensor::from_dense_parts(&shape, column_major(shape.len())?, values)
}

/// Whether `line` is `%%GraphBLAS type float` or `double`. As the second line of one of LAGraph's files, that overrides
/// an `integer` banner.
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
            b"real" | b"double" => BannerField::Real,
            b"integer" | b"unsigned-integer" => BannerField::Integer,
            b"pattern" if is_array => return Err(line.error("an array cannot be a pattern")),
            b"pattern" => BannerField::Pattern,
            b"complex" => BannerField::Complex,
            other => return Err(unknown(other, "real, integer, complex or pattern")),
        };
        let symmetry = match &symmetry[..] {
            b"general" => BannerSymmetry::General,
            b"symmetric" => BannerSymmetry::Symmetric,
            b"hermitian" => BannerSymmetry::Hermitian,
            b"skew-symmetric" => BannerSymmetry::Skew,
            other => return Err(unknown(other, "general, symmetric, skew-symmetric or hermitian")),
        };
        Ok(Banner { rank, is_array, field, symmetry })
    }

    /// Parses the line of sizes. Returns the shape, and how many entries or values follow.
    fn parse_sizes(&self, line: Line) -> Result<(Vec<usize>, usize)> {
        let mut shape = line.sizes()?;
        let count = if self.is_array { None } else { shape.pop() };
        let rank = self.rank.unwrap_or(shape.len());
        if shape.len() != rank {
            return Err(line.expected(format_args!("{rank} sizes{}", if self.is_array { "" } else { " and a count" })));
        }
        check_shape(&shape).map_err(|error| line.error(error.message).because(error.reason))?;
        if self.symmetry != BannerSymmetry::General && !matches!(shape[..], [rows, columns] if rows == columns) {
            return Err(line.error(format!("only a square matrix can have a symmetry, but the shape is {shape:?}")));
        }
        let cells = || dense_size(&shape, &column_major(rank)?);
        let count = match (count, self.symmetry) {
            (Some(count), _) => count,
            (_, BannerSymmetry::General) => cells()?,
            (_, BannerSymmetry::Symmetric | BannerSymmetry::Hermitian) => (cells()? + shape[0]) / 2,
            (_, BannerSymmetry::Skew) => (cells()? - shape[0]) / 2,
        };
        Ok((shape, count))
    }
}

impl BannerSymmetry {
    /// The value at `(column, row)` of a matrix that has `value` at `(row, column)`.
    fn mirror_value<T: TextNumber>(self, value: T) -> Result<T> {
        let image = match (self, value.to_value()) {
            (BannerSymmetry::Skew, ElementValue::Integer(value)) => ElementValue::Integer(-value),
            (BannerSymmetry::Skew, ElementValue::Real(value)) => ElementValue::Real(-value),
            (BannerSymmetry::Skew, ElementValue::Complex(value)) => ElementValue::Complex(-value),
            (BannerSymmetry::Hermitian, ElementValue::Complex(value)) => ElementValue::Complex(value.conj()),
            _ => return Ok(value),
        };
        T::from_value(image).ok_or_else(|| Error::data(format!("the mirrored value {image} is not {}", T::DESCRIPTION)))
    }
}

/// Refuses a symmetric file that lists both `(i, j)` and `(j, i)`. Mirroring would count each twice, which the file's
/// writer may not have meant. `base` is the index base, for the message.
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
    let [row, column] = [row, column].map(|coordinate| coordinate.widen() + base);
    Err(Error::data(format!(
        "this file is ambiguous: it has a symmetry, yet lists both ({row}, {column}) and ({column}, {row}). \
         `--mirror no` takes the entries as they are listed, and `--mirror yes` adds the mirror image of each"
    )))
}

/// Appends to `axes` the mirror image of each entry off the diagonal. Returns the `listed` values followed by those of
/// the images.
fn add_mirror_images<K: StoredIndex, T: TextNumber>(
    axes: &mut [Vec<K>],
    listed: &[T],
    symmetry: BannerSymmetry,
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
            values.push(symmetry.mirror_value(value)?);
        }
    }
    Ok(Buffer::from_vec(values))
}

/// Expands the lower triangle of a dense matrix into the whole matrix. Both are column-major. A skew-symmetric file
/// omits the diagonal.
fn from_triangle<T: TextNumber>(listed: &[T], side: usize, symmetry: BannerSymmetry) -> Result<Buffer<'static>> {
    let skipped_diagonals = usize::from(symmetry == BannerSymmetry::Skew);
    let triangle = (0..side).flat_map(|column| (column + skipped_diagonals..side).map(move |row| (row, column)));
    let mut values = BufferMut::zeroed(side * side)?;
    for ((row, column), &value) in triangle.zip(listed) {
        values[row * side + column] = symmetry.mirror_value(value)?;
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
        return Ok(write_lines(out, &[], by_columns.values(), ComplexSpelling::TwoFields)?);
    }
    let Entries { mut coordinates, values, .. } = tensor.entries()?;
    if shape.len() == 1 {
        coordinates.push(fallible::zeros(values.len())?);
    }
    writeln!(out, "%%MatrixMarket matrix coordinate {field} general\n{rows} {columns} {}", values.len())?;
    Ok(write_lines(out, &coordinates, &values, ComplexSpelling::TwoFields)?)
}
