//! Seeded random tensors, for tests, benchmarks and trying out a kernel. The time and memory follow the entries, so the
//! shape may be huge. A *cell* is any element of the shape, whether or not it is an entry.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Generator;
use sparsec_dialects::{Encoding, Level, LevelKind, Number, NumberKind, Scalar};

use super::buffer::element::{ElementValue, NumericElement};
use super::buffer::{BufferMut, indices};
use super::locate::leave_dense_level;
use super::sort::{compare, sorted_order};
use super::validate::check_layout;
use crate::memory::fallible;
use crate::{Buffer, Complex, Entries, Error, Result, Tensor, for_element};

/// With at most this many cells for each entry, visiting every cell is quicker than drawing coordinates and sorting.
const MAX_VISITED_CELLS_PER_ENTRY: usize = 24;

/// A tensor with `round(density * size)` uniformly placed entries. One seed gives the same tensor in every encoding
/// that has no blocks, diagonals or groups. In a sparse encoding that has them, `density` is the fraction of the blocks
/// or diagonals that are stored, and every N:M group is full.
///
/// Floats, and the parts of complex numbers, are uniform in `[-1, 1)`. Integers are uniform in `0..integer_bound`, as
/// far as the element type reaches. A `bool` entry is true, except that at a density of 1 it is true or false at
/// random.
pub fn random(
    shape: &[usize],
    element: Scalar,
    encoding: &Encoding,
    density: f64,
    integer_bound: u64,
    seed: u64,
) -> Result<Tensor<'static>> {
    check_layout(shape, encoding, element)?;
    if !(0.0..=1.0).contains(&density) {
        return Err(Error::data(format!("the density {density} is not between 0 and 1")));
    }
    let mut generator = Generator::seed_from_u64(seed);
    let draw = |count, generator: &mut Generator| {
        random_values(element, count, integer_bound, density, generator)
            .map_err(|error| error.at(format_args!("a random tensor of shape {shape:?} and density {density}")))
    };
    let is_grouped = |level: &Level| matches!(level.kind, LevelKind::Structured(_));
    if !encoding.is_dense() && (!encoding.is_plain() || encoding.levels().iter().any(is_grouped)) {
        let pattern = block_pattern(shape, encoding, density, &mut generator)?;
        let values = draw(pattern.values().len(), &mut generator)?;
        return Tensor::from_parts(shape, encoding, pattern.levels().to_vec(), values);
    }
    let (cells, count) = cell_and_entry_counts(shape, density);
    let values = draw(count, &mut generator)?;
    if count == cells && count > 0 && encoding.is_dense() {
        return Tensor::dense(shape, values)?.convert(element, encoding);
    }
    Entries { shape: shape.to_vec(), coordinates: choose_cells(shape, density, &mut generator)?, values }
        .into_tensor(encoding)
}

/// The number of cells in the shape, which saturates, and the number of entries that `density` calls for.
fn cell_and_entry_counts(shape: &[usize], density: f64) -> (usize, usize) {
    let cells = shape.iter().fold(1, |cells: usize, &size| cells.saturating_mul(size));
    (cells, cells.min((density * shape.iter().map(|&size| size as f64).product::<f64>()).round() as usize))
}

/// The coordinates of uniformly chosen, distinct cells, as one array for each dimension.
fn choose_cells(shape: &[usize], density: f64, generator: &mut Generator) -> Result<Vec<Vec<u64>>> {
    match cell_and_entry_counts(shape, density) {
        (cells, count) if cells / MAX_VISITED_CELLS_PER_ENTRY < count => select_cells(shape, cells, count, generator),
        (_, count) => draw_coordinates(shape, count, generator),
    }
}

/// A random pattern for an encoding with blocks, diagonals or groups. The result has one dimension for each level of
/// `encoding`, and its values are only placeholders. `density` applies to the levels down to the last sparse one, so it
/// chooses whole blocks.
fn block_pattern(
    shape: &[usize],
    encoding: &Encoding,
    density: f64,
    generator: &mut Generator,
) -> Result<Tensor<'static>> {
    let sizes: Vec<usize> = encoding.levels().iter().map(|level| level.size(shape)).collect();
    let is_sparse = |level: &Level| !matches!(level.kind, LevelKind::Dense | LevelKind::Structured(_));
    let sparse_depth = encoding.levels().iter().rposition(is_sparse).map_or(0, |last| last + 1);
    let density = if sparse_depth == 0 || sizes.contains(&0) { 0.0 } else { density };
    let count = cell_and_entry_counts(&sizes[..sparse_depth], density).1;
    let values = BufferMut::<u8>::zeroed(count)?.freeze();
    let mut coordinates = choose_cells(&sizes[..sparse_depth], density, generator)?;
    for _ in sparse_depth..sizes.len() {
        coordinates.push(fallible::zeros(count)?);
    }
    let mut level_space = encoding.level_space();
    level_space.fill = Number::ZERO;
    let pattern = Entries { shape: sizes.clone(), coordinates, values }.into_tensor(&level_space)?;

    let last = sizes.len() - 1;
    let (LevelKind::Structured(kept), Some(width)) =
        (encoding.levels()[last].kind, pattern.encoding().coordinate_width)
    else {
        return Ok(pattern);
    };
    // Selection sampling in each group: each coordinate in turn is taken with probability (still needed) / (still to
    // come), which takes exactly `kept`.
    let (kept, size, mut next) = (u64::from(kept), sizes[last] as u64, 0);
    let coordinates = (0..pattern.values().len()).map(|position| {
        let missing = kept - position as u64 % kept;
        next = if missing == kept { 0 } else { next + 1 };
        while generator.random_range(0..size - next) >= missing {
            next += 1;
        }
        next
    });
    let mut levels = pattern.levels().to_vec();
    levels[last].coordinates = Some(indices::store(coordinates, width)?);
    Ok(Tensor::assemble(&sizes, level_space, levels, pattern.values().clone()))
}

fn random_values(
    element: Scalar,
    count: usize,
    bound: u64,
    density: f64,
    generator: &mut Generator,
) -> Result<Buffer<'static>> {
    if element.kind() == NumberKind::Integer && bound == 0 && count > 0 {
        return Err(Error::data("there is no integer to draw in 0..0"));
    }
    let bound = (element.limits()[1] + 1).min(bound.into()) as u64;
    // Each float is drawn from a grid of values that its type represents exactly, so that none rounds up to 1.
    let real = |generator: &mut Generator| match element.part() {
        Scalar::F16 => f64::from(generator.random_range(-2048..2048)) / 2048.0,
        Scalar::BF16 => f64::from(generator.random_range(-256..256)) / 256.0,
        Scalar::F32 => (2.0 * generator.random::<f32>() - 1.0).into(),
        _ => 2.0 * generator.random::<f64>() - 1.0,
    };
    let mut draw = || match element.kind() {
        NumberKind::Bool => ElementValue::Integer((density < 1.0 || generator.random()).into()),
        NumberKind::Integer => ElementValue::Integer(generator.random_range(0..bound).into()),
        NumberKind::Float => ElementValue::Real(real(generator)),
        NumberKind::Complex => ElementValue::Complex(Complex::new(real(generator), real(generator))),
    };
    for_element!(element, T => {
        Ok(BufferMut::collect((0..count).map(|_| T::from_value(draw()).unwrap_or_default()))?.freeze())
    })
}

/// Chooses exactly `count` cells by selection sampling: each cell in row-major order is taken with probability (still
/// needed) / (still to come).
fn select_cells(shape: &[usize], cells: usize, count: usize, generator: &mut Generator) -> Result<Vec<Vec<u64>>> {
    let mut positions = fallible::with_capacity(count)?;
    for cell in 0..cells {
        if generator.random_range(0..(cells - cell) as u64) < (count - positions.len()) as u64 {
            positions.push(cell);
        }
    }
    let mut coordinates =
        shape.iter().rev().map(|&size| leave_dense_level(&mut positions, size)).collect::<Result<Vec<_>>>()?;
    coordinates.reverse();
    Ok(coordinates)
}

/// Chooses `count` cells by drawing coordinates at random, and drawing again for the few duplicates until there are
/// none. The result is in row-major order.
fn draw_coordinates(shape: &[usize], count: usize, generator: &mut Generator) -> Result<Vec<Vec<u64>>> {
    let mut coordinates = vec![Vec::new(); shape.len()];
    let mut distinct = Vec::new();
    while distinct.len() < count {
        let missing = count - distinct.len();
        for (drawn, &size) in coordinates.iter_mut().zip(shape) {
            fallible::reserve(drawn, missing)?;
            drawn.extend((0..missing).map(|_| generator.random_range(0..size as u64)));
        }
        let keys: Vec<&[u64]> = coordinates.iter().map(Vec::as_slice).collect();
        sorted_order(&keys, count, &mut distinct)?;
        distinct.dedup_by(|later, earlier| compare(&keys, *earlier, *later).is_eq());
        for drawn in &mut coordinates {
            *drawn = fallible::gather(drawn, &distinct)?;
        }
    }
    Ok(coordinates)
}
