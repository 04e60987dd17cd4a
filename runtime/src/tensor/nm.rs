//! N:M metadata, as JAX's `nm_pack` lays it out: log2(M) bits for each kept position, lowest first, in 16-bit words.

use sparsec_dialects::{Encoding, Scalar};

use super::indices;
use super::unpack::leave_dense_level;
use crate::memory::buffer::BufferMut;
use crate::{Error, LevelArrays, Result, Tensor};

/// `kept` of every `group` neighbours along the last dimension.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    kept: usize,
    group: usize,
}

impl Ratio {
    pub const TWO_OF_FOUR: Ratio = Ratio { kept: 2, group: 4 };

    pub fn new(kept: usize, group: usize) -> Result<Ratio> {
        let fits = |ratio: Ratio| (1..=group).contains(&kept) && kept <= 16 && kept * ratio.bits() <= 16;
        Some(Ratio { kept, group }).filter(|&ratio| group > 1 && group.is_power_of_two() && fits(ratio)).ok_or_else(
            || {
                Error::data(format!(
                    "{kept}:{group} has no metadata: M must be a power of two from 2, \
                 and N from 1 to M with N log2(M) <= 16"
                ))
            },
        )
    }

    fn bits(self) -> usize {
        self.group.ilog2() as usize
    }

    fn groups_in_a_word(self) -> usize {
        16 / (self.kept * self.bits())
    }

    /// The `u16` metadata for a mask of `bool`s.
    pub fn pack(self, mask: &Tensor) -> Result<Tensor<'static>> {
        let Ratio { kept, group } = self;
        let (mask, covered) = (row_major(mask, "mask", Some(Scalar::Bool))?, group * self.groups_in_a_word());
        let shape = with_last_divided(mask.shape(), covered, "mask")?;
        let mut words = BufferMut::<u16>::zeroed(mask.values().len() / covered)?;
        for (number, flags) in mask.values().typed::<bool>().chunks_exact(group).enumerate() {
            let positions = || (0..group).filter(|&position| flags[position]);
            if positions().count() != kept {
                let (at, found) = (coordinates(mask.shape(), number * group)?, positions().count());
                return Err(Error::data(format!(
                    "the mask's group at {at:?} keeps {found} entries, but {kept}:{group} sparsity keeps exactly {kept}"
                )));
            }
            let first_field = number % self.groups_in_a_word() * kept;
            for (field, position) in (first_field..).zip(positions()) {
                words[number / self.groups_in_a_word()] |= (position as u16) << (field * self.bits());
            }
        }
        Tensor::dense(&shape, words.freeze())
    }

    /// The `nm` tensor with these kept values, which it shares if they are dense and row-major.
    pub fn unpack<'a>(self, values: &Tensor<'a>, metadata: &Tensor) -> Result<Tensor<'a>> {
        let Ratio { kept, group } = self;
        let (values, metadata) =
            (row_major(values, "values", None)?, row_major(metadata, "metadata", Some(Scalar::U16))?);
        let fields = kept * self.groups_in_a_word();
        let expected = with_last_divided(values.shape(), fields, "kept values")?;
        if metadata.shape() != expected {
            return Err(Error::data(format!(
                "the metadata has shape {:?}, but {kept}:{group} values of shape {:?} need {expected:?}",
                metadata.shape(),
                values.shape()
            )));
        }
        let words = metadata.values().typed::<u16>();
        let field = |at: usize| (usize::from(words[at / fields]) >> (at % fields * self.bits())) & (group - 1);
        if let Some(at) = (0..values.values().len()).find(|&at| at % kept != 0 && field(at - 1) >= field(at)) {
            let (word, place) = (words[at / fields], coordinates(metadata.shape(), at / fields)?);
            return Err(Error::data(format!(
                "the metadata {word:#06x} at {place:?} has the invalid pair ({}, {}) in group {}: \
                 positions must ascend",
                field(at - 1),
                field(at),
                at % fields / kept
            )));
        }

        let mut shape = values.shape().to_vec();
        let last = shape.len() - 1;
        shape[last] = (shape[last] / kept).saturating_mul(group);
        let encoding = Encoding::sized("nm", &[kept as u32, group as u32], shape.len()).map_err(Error::data)?;
        let width = encoding.default_coordinate_width(group as u64 - 1);
        let coordinates = indices::store((0..values.values().len()).map(|at| field(at) as u64), width)?;
        let mut levels = vec![LevelArrays::default(); shape.len()];
        levels.push(LevelArrays { positions: None, coordinates: Some(coordinates) });
        Tensor::from_parts(&shape, &encoding, levels, values.values().clone())
    }
}

fn row_major<'a>(tensor: &Tensor<'a>, noun: &str, element: Option<Scalar>) -> Result<Tensor<'a>> {
    match element.filter(|&element| element != tensor.element()) {
        Some(element) => Err(Error::data(format!("the {noun} must be {element}, not {}", tensor.element()))),
        None => tensor.convert(tensor.element(), &Encoding::dense(tensor.shape().len())),
    }
}

fn with_last_divided(shape: &[usize], divisor: usize, noun: &str) -> Result<Vec<usize>> {
    match shape {
        [leading @ .., last] if last.is_multiple_of(divisor) => Ok([leading, &[last / divisor]].concat()),
        _ => Err(Error::data(format!(
            "the last axis of the {noun} must be a multiple of {divisor}, but the shape is {shape:?}"
        ))),
    }
}

/// The coordinates of a place in a row-major array.
fn coordinates(shape: &[usize], place: usize) -> Result<Vec<u64>> {
    let mut place = [place];
    let inside_out = shape.iter().rev().map(|&size| leave_dense_level(&mut place, size));
    Ok(inside_out.collect::<Result<Vec<_>>>()?.into_iter().rev().flatten().collect())
}
