//! JAX's BCOO and BCSR arrays: leading batch dimensions, then sparse ones, then dense ones.
//!
//! Each batch has the same number of *slots*, and those that it does not need hold coordinates out of range.

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, NumberKind};

use super::indices;
use super::validate::{check_shape, dense_size};
use crate::memory::fallible;
use crate::{Buffer, ElementValue, Error, LevelArrays, Result, Tensor};

/// A tensor from `data` of shape `[batch.., slots, dense..]` and `indices` of shape `[batch.., slots, sparse]`.
pub fn bcoo<'a>(shape: &[usize], data: &Tensor<'a>, indices: &Tensor) -> Result<Tensor<'a>> {
    let &[ref batch @ .., slots, sparse] = indices.shape() else {
        return Err(Error::data(format!("`indices` needs rank 2 or more, but has shape {:?}", indices.shape())));
    };
    let mut slots_kept = Slots::new(shape, batch.len(), slots, sparse, data)?;
    let indices = Batched::of_integers("indices", indices, &shape[..batch.len()], &[slots, sparse])?;
    let mut at = vec![0; sparse];
    for number in 0..slots_kept.batches {
        for slot in 0..slots {
            at.iter_mut().enumerate().for_each(|(axis, at)| *at = indices.integer(number, slot * sparse + axis));
            slots_kept.add(number, slot, &at)?;
        }
        slots_kept.end_parent()?;
    }
    slots_kept.finish(batch.len())
}

/// A tensor from `data` of shape `[batch.., slots, dense..]`, `indices` of shape `[batch.., slots]` and `indptr` of
/// shape `[batch.., rows + 1]`.
pub fn bcsr<'a>(shape: &[usize], data: &Tensor<'a>, indices: &Tensor, indptr: &Tensor) -> Result<Tensor<'a>> {
    let &[ref batch @ .., slots] = indices.shape() else { return Err(Error::data("`indices` cannot be a scalar")) };
    let mut slots_kept = Slots::new(shape, batch.len(), slots, 2, data)?;
    let (batch, rows) = (&shape[..batch.len()], shape[batch.len()]);
    let indices = Batched::of_integers("indices", indices, batch, &[slots])?;
    let indptr = Batched::of_integers("indptr", indptr, batch, &[rows + 1])?;
    for number in 0..slots_kept.batches {
        for row in 0..rows {
            let (start, end) = (indptr.integer(number, row), indptr.integer(number, row + 1));
            if !(0 <= start && start <= end && end <= slots as i128) {
                return Err(Error::data(format!(
                    "`indptr` gives row {row} of batch {number} {start}..{end}, which is no range within 0..{slots}"
                )));
            }
            for slot in start as usize..end as usize {
                slots_kept.add(number, slot, &[row as i128, indices.integer(number, slot)])?;
            }
            slots_kept.end_parent()?;
        }
    }
    slots_kept.finish(batch.len() + 1)
}

/// A row-major array whose leading dimensions are those of the batch, or 1 to serve all.
struct Batched<'a> {
    values: Buffer<'a>,
    /// From the inside out: the size of each batch dimension, and the step through `values` along it.
    steps: Vec<(usize, usize)>,
}

impl<'a> Batched<'a> {
    fn new(name: &str, array: &Tensor<'a>, batch: &[usize], rest: &[usize]) -> Result<Batched<'a>> {
        let shape = array.shape();
        let fits = |own: &[usize]| {
            own.len() == batch.len() && own.iter().zip(batch).all(|(own, size)| [1, *size].contains(own))
        };
        if !shape.strip_suffix(rest).is_some_and(fits) {
            return Err(Error::data(format!("`{name}` has shape {shape:?}, not {:?}", [batch, rest].concat())));
        }
        let values = array.convert(array.element(), &Encoding::dense(shape.len()))?.values().clone();
        let step = |axis: usize| {
            shape[axis + 1..].iter().fold(usize::from(shape[axis] > 1), |step, &size| step.saturating_mul(size))
        };
        Ok(Batched { values, steps: (0..batch.len()).rev().map(|axis| (batch[axis], step(axis))).collect() })
    }

    fn of_integers(name: &str, array: &Tensor<'a>, batch: &[usize], rest: &[usize]) -> Result<Batched<'a>> {
        match array.element().kind() {
            NumberKind::Integer => Batched::new(name, array, batch, rest),
            _ => Err(Error::data(format!("`{name}` must hold integers, not {}", array.element()))),
        }
    }

    fn start_of(&self, batch: usize) -> usize {
        self.steps.iter().fold((batch, 0), |(outer, start), (size, step)| (outer / size, start + outer % size * step)).1
    }

    fn integer(&self, batch: usize, place: usize) -> i128 {
        let ElementValue::Integer(value) = self.values.value(self.start_of(batch) + place) else {
            unreachable!("the array was checked to hold integers")
        };
        value
    }
}

/// The slots that are not padding.
struct Slots<'s, 'a> {
    shape: &'s [usize],
    batch_rank: usize,
    batches: usize,
    data: Batched<'a>,
    /// The number of values in a slot.
    block: usize,
    /// Where the values of each slot start in `data`.
    starts: Vec<usize>,
    positions: Vec<u64>,
    /// For each sparse dimension.
    coordinates: Vec<Vec<u64>>,
}

impl<'s, 'a> Slots<'s, 'a> {
    fn new(shape: &'s [usize], batch_rank: usize, slots: usize, sparse: usize, data: &Tensor<'a>) -> Result<Self> {
        check_shape(shape)?;
        let dense = shape.get(batch_rank + sparse..).ok_or_else(|| {
            Error::data(format!(
                "the shape {shape:?} has no room for {batch_rank} batch and {sparse} sparse dimensions"
            ))
        })?;
        let (batch, size) = (&shape[..batch_rank], |shape: &[usize]| dense_size(shape, &Encoding::dense(shape.len())));
        let (data, batches) = (Batched::new("data", data, batch, &[&[slots], dense].concat())?, size(batch)?);
        let mut positions = fallible::with_capacity(batches + 1)?;
        positions.push(0);
        let coordinates = vec![Vec::new(); sparse];
        Ok(Slots { shape, batch_rank, batches, data, block: size(dense)?, starts: Vec::new(), positions, coordinates })
    }

    fn add(&mut self, batch: usize, slot: usize, at: &[i128]) -> Result<()> {
        if !at.iter().zip(&self.shape[self.batch_rank..]).all(|(at, &size)| (0..size as i128).contains(at)) {
            return Ok(());
        }
        self.coordinates.iter_mut().zip(at).try_for_each(|(all, &at)| fallible::push(all, at as u64))?;
        fallible::push(&mut self.starts, self.data.start_of(batch) + slot * self.block)
    }

    fn end_parent(&mut self) -> Result<()> {
        fallible::push(&mut self.positions, self.starts.len() as u64)
    }

    /// The tensor whose levels are dense before `first`, then those of `coo` up to the dense dimensions.
    fn finish(self, first: usize) -> Result<Tensor<'a>> {
        let Slots { batch_rank, block, starts, mut coordinates, data: Batched { mut values, .. }, .. } = self;
        let length = starts.len().saturating_mul(block);
        if length <= values.len() && starts.iter().enumerate().all(|(slot, &start)| start == slot * block) {
            values = values.slice(0..length);
        } else {
            let mut places = fallible::with_capacity(length)?;
            starts.iter().for_each(|&start| places.extend(start..start + block));
            values = values.gather(&places)?;
        }
        // With no sparse dimension a batch is the sum of its slots, which a stand-in of size 1 brings about.
        let (mut shape, is_dense) = (self.shape.to_vec(), coordinates.is_empty());
        if is_dense {
            shape.insert(first, 1);
            coordinates.push(fallible::zeros(starts.len())?);
        }
        let end = batch_rank + coordinates.len();
        let level = |dimension| match dimension {
            _ if !(first..end).contains(&dimension) => Level::new(dimension, LevelKind::Dense),
            _ => {
                let kind = if dimension == first { LevelKind::Compressed } else { LevelKind::Singleton };
                Level { unique: dimension + 1 == end, ..Level::new(dimension, kind) }
            }
        };
        let encoding = Encoding::new((0..shape.len()).map(level)).map_err(Error::data)?;
        let store =
            |all: &[u64], bound: usize| indices::store(all.iter().copied(), IndexWidth::default_for(bound as u64));
        let mut levels = vec![LevelArrays::default(); shape.len()];
        levels[first].positions = Some(store(&self.positions, starts.len())?);
        for dimension in first..end {
            let largest = shape[dimension].saturating_sub(1);
            levels[dimension].coordinates = Some(store(&coordinates[dimension - batch_rank], largest)?);
        }
        let tensor = Tensor::from_parts(&shape, &encoding, levels, values)?;
        match is_dense {
            true => Tensor::dense(
                self.shape,
                tensor.convert(tensor.element(), &Encoding::dense(shape.len()))?.values().clone(),
            ),
            false => Ok(tensor),
        }
    }
}
