//! Assembles a sparse tensor from the arrays that SciPy or pydata/sparse saves for it in an `.npz` archive.

use sparsec_dialects::{Encoding, MAX_BLOCK, Number, NumberKind, Scalar};

use super::archive::{NpzArchive, in_array};
use crate::io::files::text::quoted;
use crate::memory::fallible;
use crate::tensor::buffer::indices::{self, describe_level};
use crate::tensor::validate::{check_coordinates, check_shape, dense_length};
use crate::{Buffer, ElementValue, Entries, Error, ErrorKind, LevelArrays, Result, Tensor};

/// Whether the archive holds one sparse array. Older versions of pydata/sparse save no `format` member, so their
/// archives are recognised by the other members.
pub fn is_sparse(archive: &NpzArchive) -> bool {
    let has_all = |names: &[&str]| names.iter().all(|name| archive.has(name));
    archive.has("format")
        || has_all(&["data", "shape", "fill_value"]) && (archive.has("coords") || archive.has("compressed_axes"))
}

pub fn read(archive: &mut NpzArchive) -> Result<Tensor<'static>> {
    let format = match (archive.has("compressed_axes"), archive.has("format")) {
        (true, _) => b"gcxs".to_vec(),
        (_, true) => archive.format()?,
        _ => b"coo".to_vec(),
    };
    let shape = read_sizes(archive, "shape")?;
    check_shape(&shape)?;
    let data_rank = match &format[..] {
        b"bsr" => 3,
        b"dia" => 2,
        _ => 1,
    };
    let data = archive.array("data", data_rank)?;
    let mut read = |data: &Tensor<'static>| match (&format[..], &shape[..]) {
        (b"coo", [_, ..]) => read_coo(archive, &shape, data.values().clone()),
        (b"csr", [_]) => read_compressed(archive, &shape, &built_in("coo", 1)?, data),
        (b"csr", [_, _]) => read_compressed(archive, &shape, &built_in("csr", 2)?, data),
        (b"csc", [_, _]) => read_compressed(archive, &shape, &built_in("csc", 2)?, data),
        (b"bsr", &[rows, columns]) => read_blocks(archive, rows, columns, data),
        (b"dia", &[rows, columns]) => read_diagonals(archive, rows, columns, data),
        (b"gcxs", [_, ..]) => read_gcxs(archive, &shape, data),
        _ => Err(Error::data(format!("there is no format {} of shape {shape:?}", quoted(&format)))),
    };
    // Summing duplicate entries may overflow the element type, so retry in the widest type of its kind. An error with
    // any other cause simply occurs again.
    let tensor = read(&data).or_else(|error| match widest_of_same_kind(data.element()) {
        wide if wide != data.element() && error.kind == ErrorKind::Data => read(&data.convert(wide, data.encoding())?),
        _ => Err(error),
    })?;
    match archive.has("fill_value") {
        true => apply_fill_value(tensor, archive.array("fill_value", 0)?.values().value(0)),
        false => Ok(tensor),
    }
}

fn widest_of_same_kind(element: Scalar) -> Scalar {
    match element.kind() {
        NumberKind::Integer if element != Scalar::U64 => Scalar::I64,
        NumberKind::Float => Scalar::F64,
        NumberKind::Complex => Scalar::C128,
        _ => element,
    }
}

fn built_in(name: &str, rank: usize) -> Result<Encoding> {
    Encoding::built_in(name, rank).map_err(Error::data)
}

fn read_sizes(archive: &mut NpzArchive, name: &str) -> Result<Vec<usize>> {
    let sizes = archive.indices(name, "number")?;
    fallible::collect((0..sizes.len()).map(|position| sizes.index(position) as usize))
}

/// Makes the tensor dense if its fill value is not 0. If it stayed sparse, converting it to the sparse format of a
/// kernel's parameter would lose the fill value.
fn apply_fill_value(tensor: Tensor<'static>, fill: ElementValue) -> Result<Tensor<'static>> {
    let mut encoding = tensor.encoding().clone();
    encoding.fill = match fill {
        ElementValue::Integer(integer) => Number::integer(integer),
        _ if fill.to_complex().im == 0.0 => Number::float(fill.to_complex().re),
        _ => return Err(Error::unsupported(format!("the `fill_value` {fill} is not supported, since it is not real"))),
    };
    if encoding.fill == Number::ZERO {
        return Ok(tensor);
    }
    let (element, dense) = (tensor.element(), Encoding::dense(tensor.shape().len()));
    let dense_tensor = tensor.convert(element, &encoding).and_then(|tensor| tensor.convert(element, &dense));
    dense_tensor.map_err(|error| error.at(format_args!("the `fill_value` {fill} makes the array dense")))
}

/// Reads a tensor with one compressed level, whose positions are the archive's `indptr` and whose coordinates are its
/// `indices`.
fn read_compressed(
    archive: &mut NpzArchive,
    shape: &[usize],
    encoding: &Encoding,
    data: &Tensor<'static>,
) -> Result<Tensor<'static>> {
    let positions = archive.indices("indptr", "position")?;
    let (mut coordinates, mut values) = (archive.array("indices", 1)?.values().clone(), data.values().clone());
    // SciPy may save unused capacity after the last entry, and that can hold anything.
    let capacity = coordinates.len();
    if let Some(count) = positions.last_index().filter(|&count| count < capacity as u64 && data.shape()[0] == capacity)
    {
        coordinates = coordinates.slice(0..count as usize);
        values = values.slice(0..values.len() / capacity * count as usize);
    }
    let coordinates = indices::to_unsigned(coordinates, "coordinate").map_err(in_array("indices"))?;
    let mut levels = vec![LevelArrays::default(); encoding.depth()];
    for (arrays, level) in levels.iter_mut().zip(encoding.levels()).filter(|(_, level)| level.has_positions()) {
        check_coordinates(&coordinates, describe_level(level), level.size(shape)).map_err(in_array("indices"))?;
        *arrays = LevelArrays { positions: Some(positions.clone()), coordinates: Some(coordinates.clone()) };
    }
    let tensor = Tensor::from_parts(shape, encoding, levels, values);
    tensor.map_err(|error| error.at("arrays `indptr`, `indices` and `data`"))
}

/// Reads pydata/sparse's GCXS format: a `csr` matrix whose rows are the flattened `compressed_axes`, and whose columns
/// are the other axes, flattened.
fn read_gcxs(archive: &mut NpzArchive, shape: &[usize], data: &Tensor<'static>) -> Result<Tensor<'static>> {
    let rank = shape.len();
    if rank == 1 {
        return Tensor::coo(shape, vec![archive.indices("indices", "coordinate")?], data.values().clone());
    }
    let outer = read_sizes(archive, "compressed_axes")?;
    let inner = Vec::from_iter((0..rank).filter(|axis| !outer.contains(axis)));
    if outer.len() + inner.len() != rank {
        return Err(in_array("compressed_axes")(Error::data(format!("they are not distinct axes of rank {rank}"))));
    }
    if let (&[axis], 2) = (&outer[..], rank) {
        return read_compressed(archive, shape, &built_in(["csr", "csc"][axis], 2)?, data);
    }
    let size = |axes: &[usize]| axes.iter().try_fold(1, |product, &axis| dense_length(product, shape[axis]));
    let matrix = read_compressed(archive, &[size(&outer)?, size(&inner)?], &built_in("csr", 2)?, data)?.entries()?;
    let mut coordinates = vec![Vec::new(); rank];
    for (axes, mut flat) in [outer, inner].into_iter().zip(matrix.coordinates) {
        for axis in axes.into_iter().rev() {
            coordinates[axis] = fallible::collect(flat.iter().map(|index| index % shape[axis] as u64))?;
            flat.iter_mut().for_each(|index| *index /= shape[axis] as u64);
        }
    }
    Entries { shape: shape.to_vec(), coordinates, values: matrix.values }.into_tensor(&built_in("coo", rank)?)
}

fn read_coo(archive: &mut NpzArchive, shape: &[usize], values: Buffer<'static>) -> Result<Tensor<'static>> {
    let (rank, count) = (shape.len(), values.len());
    let (names, coordinates) = if archive.has("coords") {
        let table = archive.array("coords", 2)?;
        if table.shape() != [rank, count] {
            return Err(Error::data(format!(
                "array `coords`: expected shape {:?}, found {:?}",
                [rank, count],
                table.shape()
            )));
        }
        let flat = indices::to_unsigned(table.values().clone(), "coordinate").map_err(in_array("coords"))?;
        (vec!["coords"; rank], (0..rank).map(|axis| flat.slice(axis * count..(axis + 1) * count)).collect())
    } else {
        let names = vec!["row", "col"];
        let arrays = names.iter().map(|name| archive.indices(name, "coordinate")).collect::<Result<Vec<_>>>()?;
        (names, arrays)
    };
    for (dimension, ((coordinates, &size), name)) in coordinates.iter().zip(shape).zip(names).enumerate() {
        check_coordinates(coordinates, format_args!("dimension {dimension}"), size).map_err(in_array(name))?;
    }
    Tensor::coo(shape, coordinates, values)
}

fn read_blocks(
    archive: &mut NpzArchive,
    rows: usize,
    columns: usize,
    data: &Tensor<'static>,
) -> Result<Tensor<'static>> {
    let (height, width) = (data.shape()[1], data.shape()[2]);
    if rows.checked_rem(height) != Some(0) || columns.checked_rem(width) != Some(0) {
        return Err(Error::data(format!("array `data`: {height} x {width} blocks do not divide {rows} x {columns}")));
    }
    if height.max(width) > MAX_BLOCK as usize {
        return Err(Error::limit(format!("array `data`: {height} x {width} blocks pass the limit of {MAX_BLOCK}")));
    }
    let encoding = Encoding::sized("bsr", &[height as u32, width as u32], 2).map_err(Error::data)?;
    read_compressed(archive, &[rows, columns], &encoding, data)
}

/// Reads SciPy's `dia` format. `data[d, column]` lies in row `column - offsets[d]`, and is padding if that row is
/// outside the matrix.
fn read_diagonals(
    archive: &mut NpzArchive,
    rows: usize,
    columns: usize,
    data: &Tensor<'static>,
) -> Result<Tensor<'static>> {
    let offsets = archive.array("offsets", 1)?;
    let offsets = offsets.convert(Scalar::I64, offsets.encoding()).map_err(in_array("offsets"))?;
    let (diagonals, length) = (data.shape()[0], data.shape()[1]);
    if offsets.stored() != diagonals {
        return Err(Error::data(format!("array `offsets`: expected {diagonals} offsets, found {}", offsets.stored())));
    }
    let (mut coordinates, mut value_positions) = (vec![Vec::new(); 2], Vec::new());
    for (diagonal, &offset) in offsets.values().typed::<i64>().iter().enumerate() {
        for column in offset.max(0)..offset.saturating_add(rows as i64).min(length.min(columns) as i64) {
            fallible::push(&mut coordinates[0], (column - offset) as u64)?;
            fallible::push(&mut coordinates[1], column as u64)?;
            fallible::push(&mut value_positions, diagonal * length + column as usize)?;
        }
    }
    // If the saved diagonals stop short of the last column, `dia` would store entries that the file lacks, so use
    // `coo`.
    let encoding = built_in(if length < columns { "coo" } else { "dia" }, 2)?;
    Entries { shape: vec![rows, columns], coordinates, values: data.values().gather(&value_positions)? }
        .into_tensor(&encoding)
}
