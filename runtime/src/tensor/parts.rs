//! Slices a tensor along an axis, and concatenates such parts, for example to spread a tensor over a cluster.

use std::ops::Range;

use sparsec_dialects::Encoding;

use super::window::Bounds;
use crate::memory::fallible;
use crate::{Buffer, BufferMut, Entries, Error, Result, Tensor};

impl<'a> Tensor<'a> {
    fn size_of_axis(&self, axis: usize) -> Result<usize> {
        let missing = || Error::arguments(format!("there is no axis {axis} in the shape {:?}", self.shape()));
        self.shape().get(axis).copied().ok_or_else(missing)
    }

    fn row_major(&self) -> Result<Tensor<'a>> {
        self.convert(self.element(), &Encoding::dense(self.shape().len()))
    }

    /// The part that lies in `range` along `axis`, in the same format. The range may not cut through a block.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Tensor<'a>> {
        let (size, block_size, encoding) =
            (self.size_of_axis(axis)?, self.encoding().block(axis) as usize, self.encoding().without_widths());
        if range.start > range.end || range.end > size {
            return Err(Error::arguments(format!("{range:?} is no range within axis {axis} of size {size}")));
        }
        if !range.is_empty()
            && [range.start, range.end].iter().any(|&coordinate| coordinate % block_size != 0 && coordinate != size)
        {
            return Err(Error::arguments(format!("{range:?} cuts through blocks of {block_size} on axis {axis}")));
        }
        let mut bounds = Bounds::whole(self.shape());
        bounds.0[axis] = range.clone();
        if encoding.is_dense() {
            return self.row_major()?.window(&bounds, &encoding)?.convert(self.element(), &encoding);
        }
        if encoding.has_windows() {
            return self.window(&bounds, &encoding);
        }
        let Entries { mut coordinates, values, .. } = self.entries()?;
        let are_inside =
            fallible::collect(coordinates[axis].iter().map(|&coordinate| range.contains(&(coordinate as usize))))?;
        coordinates.iter_mut().for_each(|array| fallible::retain_flagged(array, &are_inside));
        coordinates[axis].iter_mut().for_each(|coordinate| *coordinate -= range.start as u64);
        let values = values.gather(&fallible::true_indices(&are_inside)?)?;
        Entries { shape: bounds.shape(), coordinates, values }.into_tensor(&encoding)
    }

    /// The number of stored entries in each run of `width` coordinates along `axis`.
    pub fn count_along(&self, axis: usize, width: usize) -> Result<Vec<usize>> {
        let size = self.size_of_axis(axis)?;
        if width == 0 {
            return Err(Error::arguments("the width of a stretch must be at least 1"));
        }
        let mut counts = fallible::zeros(size.div_ceil(width))?;
        if self.encoding().is_dense() {
            let entries_per_coordinate = self.stored() / size.max(1);
            (0..)
                .step_by(width)
                .zip(&mut counts)
                .for_each(|(start, count)| *count = entries_per_coordinate * width.min(size - start));
        } else {
            self.entries()?.coordinates[axis].iter().for_each(|&coordinate| counts[coordinate as usize / width] += 1);
        }
        Ok(counts)
    }

    /// Joins `parts` along `axis`. They must agree in element type, format, and the sizes of the other axes.
    pub fn concatenate(parts: &[&Tensor], axis: usize) -> Result<Tensor<'static>> {
        let first = parts.first().ok_or_else(|| Error::arguments("there are no parts to concatenate"))?;
        let (element, encoding) = (first.element(), first.encoding().without_widths());
        let without_axis = |part: &Tensor| {
            part.size_of_axis(axis).map(|_| [&part.shape()[..axis], &[0], &part.shape()[axis + 1..]].concat())
        };
        let mut shape = without_axis(first)?;
        for (part_index, part) in parts.iter().enumerate() {
            if (part.element(), part.encoding().without_widths(), without_axis(part)?)
                != (element, encoding.clone(), without_axis(first)?)
            {
                let [found, first] = [part, first]
                    .map(|part| format!("{}{:?} {}", part.element(), part.shape(), part.encoding().without_widths()));
                return Err(Error::arguments(format!(
                    "part {part_index} is {found}, which cannot follow {first} along axis {axis}"
                )));
            }
            shape[axis] = shape[axis].saturating_add(part.shape()[axis]);
        }
        if let [only] = parts {
            return only.to_static();
        }
        if encoding.is_dense() {
            let parts = parts.iter().map(|part| part.row_major()).collect::<Result<Vec<_>>>()?;
            let rounds = shape[..axis].iter().fold(1, |product: usize, &size| product.saturating_mul(size));
            let values = interleave(&Vec::from_iter(parts.iter().map(Tensor::values)), rounds)?;
            return Tensor::dense(&shape, values)?.convert(element, &encoding);
        }
        let (mut coordinates, mut values, mut start) = (vec![Vec::new(); shape.len()], Vec::new(), 0u64);
        for part in parts {
            let entries = part.entries()?;
            for (dimension, (joined, array)) in coordinates.iter_mut().zip(entries.coordinates).enumerate() {
                let offset = if dimension == axis { start } else { 0 };
                fallible::extend(joined, array.into_iter().map(|coordinate| offset.saturating_add(coordinate)))?;
            }
            values.push(entries.values);
            start = start.saturating_add(part.shape()[axis] as u64);
        }
        Entries { shape, coordinates, values: interleave(&Vec::from_iter(&values), 1)? }.into_tensor(&encoding)
    }
}

/// Cuts each array into `rounds` equal pieces, and joins the first piece of each array, then the second of each, and so
/// on.
fn interleave(arrays: &[&Buffer], rounds: usize) -> Result<Buffer<'static>> {
    let mut joined = BufferMut::<u8>::zeroed(arrays.iter().map(|array| array.as_bytes().len()).sum())?;
    let (mut unfilled, mut round) = (&mut joined[..], 0);
    while !unfilled.is_empty() {
        for bytes in arrays.iter().map(|array| array.as_bytes()) {
            let piece_bytes = bytes.len() / rounds;
            unfilled
                .split_off_mut(..piece_bytes)
                .expect("the lengths add up")
                .copy_from_slice(&bytes[round * piece_bytes..][..piece_bytes]);
        }
        round += 1;
    }
    Ok(joined.freeze_as(arrays[0].scalar()))
}
