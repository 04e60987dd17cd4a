//! Cutting a tensor along an axis, and joining the parts.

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

    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Tensor<'a>> {
        let (size, side, open) =
            (self.size_of_axis(axis)?, self.encoding().block(axis) as usize, self.encoding().without_widths());
        if range.start > range.end || range.end > size {
            return Err(Error::arguments(format!("{range:?} is no range within axis {axis} of size {size}")));
        }
        if !range.is_empty() && [range.start, range.end].iter().any(|&at| at % side != 0 && at != size) {
            return Err(Error::arguments(format!("{range:?} cuts through blocks of {side} on axis {axis}")));
        }
        let mut bounds = Bounds::whole(self.shape());
        bounds.0[axis] = range.clone();
        if open.is_dense() {
            return self.row_major()?.window(&bounds, &open)?.convert(self.element(), &open);
        }
        if open.has_windows() {
            return self.window(&bounds, &open);
        }
        let Entries { mut coordinates, values, .. } = self.entries()?;
        let are_inside = fallible::collect(coordinates[axis].iter().map(|&at| range.contains(&(at as usize))))?;
        coordinates.iter_mut().for_each(|own| fallible::keep(own, &are_inside));
        coordinates[axis].iter_mut().for_each(|at| *at -= range.start as u64);
        let values = values.gather(&fallible::places_of(&are_inside)?)?;
        Entries { shape: bounds.shape(), coordinates, values }.into_tensor(&open)
    }

    pub fn count_along(&self, axis: usize, width: usize) -> Result<Vec<usize>> {
        let size = self.size_of_axis(axis)?;
        if width == 0 {
            return Err(Error::arguments("the width of a stretch must be at least 1"));
        }
        let mut counts = fallible::zeros(size.div_ceil(width))?;
        if self.encoding().is_dense() {
            let each = self.stored() / size.max(1);
            (0..).step_by(width).zip(&mut counts).for_each(|(start, count)| *count = each * width.min(size - start));
        } else {
            self.entries()?.coordinates[axis].iter().for_each(|&at| counts[at as usize / width] += 1);
        }
        Ok(counts)
    }

    pub fn concatenate(parts: &[&Tensor], axis: usize) -> Result<Tensor<'static>> {
        let first = parts.first().ok_or_else(|| Error::arguments("there are no parts to concatenate"))?;
        let (element, open) = (first.element(), first.encoding().without_widths());
        let without_axis = |part: &Tensor| {
            part.size_of_axis(axis).map(|_| [&part.shape()[..axis], &[0], &part.shape()[axis + 1..]].concat())
        };
        let mut shape = without_axis(first)?;
        for (number, part) in parts.iter().enumerate() {
            if (part.element(), part.encoding().without_widths(), without_axis(part)?)
                != (element, open.clone(), without_axis(first)?)
            {
                let [own, first] = [part, first]
                    .map(|own| format!("{}{:?} {}", own.element(), own.shape(), own.encoding().without_widths()));
                return Err(Error::arguments(format!(
                    "part {number} is {own}, which cannot follow {first} along axis {axis}"
                )));
            }
            shape[axis] = shape[axis].saturating_add(part.shape()[axis]);
        }
        if let [only] = parts {
            return only.to_static();
        }
        if open.is_dense() {
            let parts = parts.iter().map(|part| part.row_major()).collect::<Result<Vec<_>>>()?;
            let rounds = shape[..axis].iter().fold(1, |all: usize, &size| all.saturating_mul(size));
            let values = interleaved(&Vec::from_iter(parts.iter().map(Tensor::values)), rounds)?;
            return Tensor::dense(&shape, values)?.convert(element, &open);
        }
        let (mut coordinates, mut values, mut start) = (vec![Vec::new(); shape.len()], Vec::new(), 0u64);
        for part in parts {
            let own = part.entries()?;
            for (number, (all, own)) in coordinates.iter_mut().zip(own.coordinates).enumerate() {
                fallible::extend(
                    all,
                    own.into_iter().map(|at| if number == axis { start.saturating_add(at) } else { at }),
                )?;
            }
            values.push(own.values);
            start = start.saturating_add(part.shape()[axis] as u64);
        }
        Entries { shape, coordinates, values: interleaved(&Vec::from_iter(&values), 1)? }.into_tensor(&open)
    }
}

/// An equal share of each array in turn, in this many `rounds`.
fn interleaved(arrays: &[&Buffer], rounds: usize) -> Result<Buffer<'static>> {
    let mut joined = BufferMut::<u8>::zeroed(arrays.iter().map(|own| own.as_bytes().len()).sum())?;
    let (mut rest, mut round) = (&mut joined[..], 0);
    while !rest.is_empty() {
        for bytes in arrays.iter().map(|own| own.as_bytes()) {
            let share = bytes.len() / rounds;
            rest.split_off_mut(..share).expect("the lengths add up").copy_from_slice(&bytes[round * share..][..share]);
        }
        round += 1;
    }
    Ok(joined.freeze_as(arrays[0].scalar()))
}
