//! Converts between N:M sparsity and its packed metadata, as JAX's `nm_pack` lays it out.
//!
//! In N:M sparsity, each group of M neighbours along the last dimension keeps N entries. The metadata has a field of
//! log2(M) bits for each kept entry, which holds its coordinate within the group. The fields are packed into 16-bit
//! words, from the lowest bit.

use sparsec_dialects::{Encoding, Scalar};

use super::buffer::{BufferMut, indices};
use super::locate::leave_dense_level;
use crate::{Error, LevelArrays, Result, Tensor};

/// The N and M of N:M sparsity: `kept` entries in every `group` neighbours along the last dimension.
#[derive(Clone, Copy, Debug)]
pub struct NmRatio {
    kept: usize,
    group: usize,
}

impl NmRatio {
    pub const TWO_OF_FOUR: NmRatio = NmRatio { kept: 2, group: 4 };

    pub fn new(kept: usize, group: usize) -> Result<NmRatio> {
        let fits = |ratio: NmRatio| (1..=group).contains(&kept) && kept <= 16 && kept * ratio.bits_per_field() <= 16;
        Some(NmRatio { kept, group }).filter(|&ratio| group > 1 && group.is_power_of_two() && fits(ratio)).ok_or_else(
            || {
                Error::data(format!(
                    "{kept}:{group} has no metadata: M must be a power of two from 2, \
                 and N from 1 to M with N log2(M) <= 16"
                ))
            },
        )
    }

    fn bits_per_field(self) -> usize {
        self.group.ilog2() as usize
    }

    fn groups_per_word(self) -> usize {
        16 / (self.kept * self.bits_per_field())
    }

    /// The `u16` metadata for a mask of `bool`s, which must be true for exactly `kept` elements of each group.
    pub fn pack(self, mask: &Tensor) -> Result<Tensor<'static>> {
        let NmRatio { kept, group } = self;
        let (mask, elements_per_word) = (row_major(mask, "mask", Some(Scalar::Bool))?, group * self.groups_per_word());
        let shape = divide_last_size(mask.shape(), elements_per_word, "mask")?;
        let mut words = BufferMut::<u16>::zeroed(mask.values().len() / elements_per_word)?;
        for (group_index, flags) in mask.values().typed::<bool>().chunks_exact(group).enumerate() {
            let kept_coordinates = || (0..group).filter(|&coordinate| flags[coordinate]);
            if kept_coordinates().count() != kept {
                let (location, found) = (coordinates(mask.shape(), group_index * group)?, kept_coordinates().count());
                return Err(Error::data(format!(
                    "the mask's group at {location:?} keeps {found} entries, \
                     but {kept}:{group} sparsity keeps exactly {kept}"
                )));
            }
            let first_field = group_index % self.groups_per_word() * kept;
            for (field, coordinate) in (first_field..).zip(kept_coordinates()) {
                words[group_index / self.groups_per_word()] |= (coordinate as u16) << (field * self.bits_per_field());
            }
        }
        Tensor::dense(&shape, words.freeze())
    }

    /// The `nm` tensor with these kept values and this metadata. It shares the values if they are dense and row-major.
    pub fn unpack<'a>(self, values: &Tensor<'a>, metadata: &Tensor) -> Result<Tensor<'a>> {
        let NmRatio { kept, group } = self;
        let (values, metadata) =
            (row_major(values, "values", None)?, row_major(metadata, "metadata", Some(Scalar::U16))?);
        let fields_per_word = kept * self.groups_per_word();
        let expected = divide_last_size(values.shape(), fields_per_word, "kept values")?;
        if metadata.shape() != expected {
            return Err(Error::data(format!(
                "the metadata has shape {:?}, but {kept}:{group} values of shape {:?} need {expected:?}",
                metadata.shape(),
                values.shape()
            )));
        }
        let words = metadata.values().typed::<u16>();
        let field = |position: usize| {
            (usize::from(words[position / fields_per_word]) >> (position % fields_per_word * self.bits_per_field()))
                & (group - 1)
        };
        if let Some(position) =
            (0..values.values().len()).find(|&position| position % kept != 0 && field(position - 1) >= field(position))
        {
            let (word, location) =
                (words[position / fields_per_word], coordinates(metadata.shape(), position / fields_per_word)?);
            return Err(Error::data(format!(
                "the metadata {word:#06x} at {location:?} has the invalid pair ({}, {}) in group {}: \
                 positions must ascend",
                field(position - 1),
                field(position),
                position % fields_per_word / kept
            )));
        }

        let mut shape = values.shape().to_vec();
        let last = shape.len() - 1;
        shape[last] = (shape[last] / kept).saturating_mul(group);
        let encoding = Encoding::sized("nm", &[kept as u32, group as u32], shape.len()).map_err(Error::limit)?;
        let width = encoding.default_coordinate_width(group as u64 - 1);
        let coordinates = indices::store((0..values.values().len()).map(|position| field(position) as u64), width)?;
        let mut levels = vec![LevelArrays::default(); shape.len()];
        levels.push(LevelArrays { positions: None, coordinates: Some(coordinates) });
        Tensor::from_parts(&shape, &encoding, levels, values.values().clone())
    }
}

/// Converts an argument to dense row-major, after checking its `element` type if one is given. `noun` names it in
/// errors.
fn row_major<'a>(tensor: &Tensor<'a>, noun: &str, element: Option<Scalar>) -> Result<Tensor<'a>> {
    match element.filter(|&element| element != tensor.element()) {
        Some(element) => Err(Error::data(format!("the {noun} must be {element}, not {}", tensor.element()))),
        None => tensor.convert(tensor.element(), &Encoding::dense(tensor.shape().len())),
    }
}

fn divide_last_size(shape: &[usize], divisor: usize, noun: &str) -> Result<Vec<usize>> {
    match shape {
        [leading @ .., last] if last.is_multiple_of(divisor) => Ok([leading, &[last / divisor]].concat()),
        _ => Err(Error::data(format!(
            "the last axis of the {noun} must be a multiple of {divisor}, but the shape is {shape:?}"
        ))),
    }
}

/// The coordinates of the element at `position` in a row-major array.
fn coordinates(shape: &[usize], position: usize) -> Result<Vec<u64>> {
    let mut position = [position];
    let innermost_first = shape.iter().rev().map(|&size| leave_dense_level(&mut position, size));
    Ok(innermost_first.collect::<Result<Vec<_>>>()?.into_iter().rev().flatten().collect())
}
