//! Seeded random tensors.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Generator;
use sparsec_dialects::{Encoding, Scalar};

use crate::memory::BufferMut;
use crate::sort::{compare, sorted_order};
use crate::unpack::leave_dense_level;
use crate::validate::check_layout;
use crate::{Buffer, Entries, Error, Native, Result, Tensor, fallible};

/// With at most this many cells for each entry, visiting every cell is quicker than drawing coordinates and sorting.
const CELLS_WORTH_VISITING: usize = 24;

/// A tensor with `round(density * size)` uniformly placed entries. The encoding has no effect on which.
///
/// Floats are uniform in `[-1, 1)`, and integers in `0..integer_bound` as far as the element type reaches.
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
    let cells = shape.iter().fold(1, |cells: usize, &size| cells.saturating_mul(size));
    let wanted = (density * shape.iter().map(|&size| size as f64).product::<f64>()).round();
    let count = cells.min(wanted as usize);

    let mut generator = Generator::seed_from_u64(seed);
    let values = random_values(element, count, integer_bound, &mut generator)
        .map_err(|error| error.at(format_args!("a random tensor of shape {shape:?} and density {density}")))?;
    if count == cells && count > 0 && encoding.is_dense() {
        return Tensor::dense(shape, values)?.convert(element, encoding);
    }
    let coordinates = match cells / CELLS_WORTH_VISITING < count {
        true => select_cells(shape, cells, count, &mut generator)?,
        false => draw_coordinates(shape, count, &mut generator)?,
    };
    Entries { shape: shape.to_vec(), coordinates, values }.pack(encoding)
}

fn random_values(element: Scalar, count: usize, bound: u64, generator: &mut Generator) -> Result<Buffer<'static>> {
    fn fill<T: Native>(count: usize, mut draw: impl FnMut() -> T) -> Result<Buffer<'static>> {
        Ok(BufferMut::collect((0..count).map(|_| draw()))?.freeze())
    }
    match element {
        Scalar::F32 => fill(count, || 2.0 * generator.random::<f32>() - 1.0),
        Scalar::F64 => fill(count, || 2.0 * generator.random::<f64>() - 1.0),
        _ if bound == 0 && count > 0 => Err(Error::data("there is no integer to draw in 0..0")),
        Scalar::I32 => fill(count, || generator.random_range(0..bound.min(1 << 31)) as i32),
        _ => fill(count, || generator.random_range(0..bound.min(1 << 63)) as i64),
    }
}

/// Visits the cells in row-major order, and takes each with the chance that leaves exactly `count` taken.
fn select_cells(shape: &[usize], cells: usize, count: usize, generator: &mut Generator) -> Result<Vec<Vec<u64>>> {
    let mut places = fallible::with_capacity(count)?;
    for cell in 0..cells {
        if generator.random_range(0..(cells - cell) as u64) < (count - places.len()) as u64 {
            places.push(cell);
        }
    }
    let mut coordinates =
        shape.iter().rev().map(|&size| leave_dense_level(&mut places, size)).collect::<Result<Vec<_>>>()?;
    coordinates.reverse();
    Ok(coordinates)
}

/// Draws entries, then replaces the few that collide until none does. The result is in row-major order.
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
        coordinates = keys.iter().map(|key| fallible::gather(key, &distinct)).collect::<Result<_>>()?;
    }
    Ok(coordinates)
}
