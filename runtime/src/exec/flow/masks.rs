//! Lists the elements of a `bool` vector that are true.

use sparsec_dialects::Encoding;

use crate::{Buffer, BufferMut, Error, LevelArrays, Native, Result, Tensor, one_range};

/// How many elements are tested together, with vectors, before any is looked at alone.
const CHUNK: usize = 64;

fn count_true(mask: &[bool]) -> usize {
    // Bytes are added many at a time, and 255 of them cannot overflow.
    mask.chunks(255).map(|chunk| usize::from(chunk.iter().map(|&is_true| u8::from(is_true)).sum::<u8>())).sum()
}

/// The coordinates at which `mask` is true. `T` must be able to hold them.
pub fn true_coordinates<T: Native + TryFrom<usize> + Default>(mask: &[bool]) -> Result<Buffer<'static>> {
    let count = count_true(mask);
    let (mut found, mut end) = (BufferMut::<T>::zeroed(count + 1)?, 0);
    let places = &mut found[..];
    for (chunk, first) in mask.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
        if chunk.iter().fold(false, |any, &is_true| any | is_true) {
            // Each coordinate is written, and kept only if it is wanted, so that no branch depends on the mask.
            for (&is_true, coordinate) in chunk.iter().zip(first..) {
                places[end] = T::try_from(coordinate).unwrap_or_default();
                end += usize::from(is_true);
            }
        }
    }
    Ok(found.freeze().slice(0..count))
}

/// The dense `bool` vector `mask` as a sparse one, or `None` if more than one element in `below` is true.
pub fn list_if_few(mask: &Tensor, below: usize) -> Result<Option<Tensor<'static>>> {
    let (elements, count) = (mask.values().typed::<bool>(), count_true(mask.values().typed()));
    if count * below > elements.len() || u32::try_from(elements.len()).is_err() {
        return Ok(None);
    }
    let level =
        LevelArrays { positions: Some(one_range(count)?), coordinates: Some(true_coordinates::<u32>(elements)?) };
    let values = BufferMut::collect(std::iter::repeat_n(true, count))?.freeze();
    let encoding = Encoding::built_in("csf", 1).map_err(Error::data)?;
    Tensor::from_parts(mask.shape(), &encoding, vec![level], values).map(Some)
}
