//! Imports JAX's BCOO and BCSR arrays, whose dimensions are: batch dimensions, then sparse ones, then dense ones.
//!
//! JAX's shapes are static, so every batch has the same number of *slots* for entries. The slots that a batch does not
//! need hold coordinates that are out of range, and are dropped here.

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, NumberKind};

use super::buffer::indices;
use super::validate::{check_shape, dense_size};
use crate::memory::fallible;
use crate::{Buffer, ElementValue, Error, LevelArrays, Result, Tensor};

/// A tensor from `data` of shape `[batch.., slots, dense..]` and `indices` of shape `[batch.., slots, sparse]`.
pub fn bcoo<'a>(shape: &[usize], data: &Tensor<'a>, indices: &Tensor) -> Result<Tensor<'a>> {
    let &[ref batch @ .., slots, sparse_rank] = indices.shape() else {
        return Err(Error::data(format!("`indices` needs rank 2 or more, but has shape {:?}", indices.shape())));
    };
    let mut collector = SlotCollector::new(shape, batch.len(), slots, sparse_rank, data)?;
    let indices = BatchedArray::of_integers("indices", indices, &shape[..batch.len()], &[slots, sparse_rank])?;
    let mut slot_coordinates = vec![0; sparse_rank];
    for batch_index in 0..collector.batches {
        for slot in 0..slots {
            slot_coordinates.iter_mut().enumerate().for_each(|(dimension, coordinate)| {
                *coordinate = indices.integer(batch_index, slot * sparse_rank + dimension)
            });
            collector.add(batch_index, slot, &slot_coordinates)?;
        }
        collector.end_parent()?;
    }
    collector.finish(batch.len())
}

/// A tensor from `data` of shape `[batch.., slots, dense..]`, `indices` of shape `[batch.., slots]` and `indptr` of
/// shape `[batch.., rows + 1]`.
pub fn bcsr<'a>(shape: &[usize], data: &Tensor<'a>, indices: &Tensor, indptr: &Tensor) -> Result<Tensor<'a>> {
    let &[ref batch @ .., slots] = indices.shape() else { return Err(Error::data("`indices` cannot be a scalar")) };
    let mut collector = SlotCollector::new(shape, batch.len(), slots, 2, data)?;
    let (batch, rows) = (&shape[..batch.len()], shape[batch.len()]);
    let indices = BatchedArray::of_integers("indices", indices, batch, &[slots])?;
    let indptr = BatchedArray::of_integers("indptr", indptr, batch, &[rows + 1])?;
    for batch_index in 0..collector.batches {
        for row in 0..rows {
            let (start, end) = (indptr.integer(batch_index, row), indptr.integer(batch_index, row + 1));
            if !(0 <= start && start <= end && end <= slots as i128) {
                return Err(Error::data(format!(
                    "`indptr` gives row {row} of batch {batch_index} {start}..{end}, \
                     which is no range within 0..{slots}"
                )));
            }
            for slot in start as usize..end as usize {
                collector.add(batch_index, slot, &[row as i128, indices.integer(batch_index, slot)])?;
            }
            collector.end_parent()?;
        }
    }
    collector.finish(batch.len() + 1)
}

/// A row-major array that starts with the batch dimensions. A batch dimension of size 1 is broadcast.
struct BatchedArray<'a> {
    values: Buffer<'a>,
    /// For each batch dimension, innermost first: its size, and its stride in `values`, which is 0 if it is broadcast.
    batch_strides: Vec<(usize, usize)>,
}

impl<'a> BatchedArray<'a> {
    fn new(name: &str, array: &Tensor<'a>, batch: &[usize], inner_shape: &[usize]) -> Result<BatchedArray<'a>> {
        let shape = array.shape();
        let fits = |leading: &[usize]| {
            leading.len() == batch.len() && leading.iter().zip(batch).all(|(found, size)| [1, *size].contains(found))
        };
        if !shape.strip_suffix(inner_shape).is_some_and(fits) {
            return Err(Error::data(format!("`{name}` has shape {shape:?}, not {:?}", [batch, inner_shape].concat())));
        }
        let values = array.convert(array.element(), &Encoding::dense(shape.len()))?.values().clone();
        let stride = |dimension: usize| {
            shape[dimension + 1..]
                .iter()
                .fold(usize::from(shape[dimension] > 1), |stride, &size| stride.saturating_mul(size))
        };
        Ok(BatchedArray {
            values,
            batch_strides: (0..batch.len()).rev().map(|dimension| (batch[dimension], stride(dimension))).collect(),
        })
    }

    fn of_integers(name: &str, array: &Tensor<'a>, batch: &[usize], inner_shape: &[usize]) -> Result<BatchedArray<'a>> {
        match array.element().kind() {
            NumberKind::Integer => BatchedArray::new(name, array, batch, inner_shape),
            _ => Err(Error::data(format!("`{name}` must hold integers, not {}", array.element()))),
        }
    }

    /// Where a batch starts in `values`. Batches are numbered in row-major order.
    fn start_of(&self, batch: usize) -> usize {
        self.batch_strides
            .iter()
            .fold((batch, 0), |(outer, start), (size, stride)| (outer / size, start + outer % size * stride))
            .1
    }

    fn integer(&self, batch: usize, offset: usize) -> i128 {
        let ElementValue::Integer(value) = self.values.value(self.start_of(batch) + offset) else {
            unreachable!("the array was checked to hold integers")
        };
        value
    }
}

/// Collects the slots that hold entries, and builds the tensor from them.
struct SlotCollector<'s, 'a> {
    shape: &'s [usize],
    batch_rank: usize,
    batches: usize,
    data: BatchedArray<'a>,
    /// The number of values in a slot.
    values_per_slot: usize,
    /// Where the values of each collected slot start in `data`.
    starts: Vec<usize>,
    /// The positions of the tensor's compressed level.
    positions: Vec<u64>,
    /// For each sparse dimension, the coordinate of each collected slot.
    coordinates: Vec<Vec<u64>>,
}

impl<'s, 'a> SlotCollector<'s, 'a> {
    fn new(shape: &'s [usize], batch_rank: usize, slots: usize, sparse_rank: usize, data: &Tensor<'a>) -> Result<Self> {
        check_shape(shape)?;
        let dense = shape.get(batch_rank + sparse_rank..).ok_or_else(|| {
            Error::data(format!(
                "the shape {shape:?} has no room for {batch_rank} batch and {sparse_rank} sparse dimensions"
            ))
        })?;
        let (batch, size) = (&shape[..batch_rank], |shape: &[usize]| dense_size(shape, &Encoding::dense(shape.len())));
        let (data, batches) = (BatchedArray::new("data", data, batch, &[&[slots], dense].concat())?, size(batch)?);
        let mut positions = fallible::with_capacity(batches + 1)?;
        positions.push(0);
        let coordinates = vec![Vec::new(); sparse_rank];
        Ok(SlotCollector {
            shape,
            batch_rank,
            batches,
            data,
            values_per_slot: size(dense)?,
            starts: Vec::new(),
            positions,
            coordinates,
        })
    }

    /// Collects a slot, unless one of its coordinates is out of range.
    fn add(&mut self, batch: usize, slot: usize, slot_coordinates: &[i128]) -> Result<()> {
        if !slot_coordinates
            .iter()
            .zip(&self.shape[self.batch_rank..])
            .all(|(coordinate, &size)| (0..size as i128).contains(coordinate))
        {
            return Ok(());
        }
        self.coordinates
            .iter_mut()
            .zip(slot_coordinates)
            .try_for_each(|(array, &coordinate)| fallible::push(array, coordinate as u64))?;
        fallible::push(&mut self.starts, self.data.start_of(batch) + slot * self.values_per_slot)
    }

    /// Ends the children of one parent of the compressed level: a batch in BCOO, or a row in BCSR.
    fn end_parent(&mut self) -> Result<()> {
        fallible::push(&mut self.positions, self.starts.len() as u64)
    }

    /// Builds the tensor. Level `first_sparse` is compressed, the later sparse dimensions are singletons as in `coo`,
    /// and all other levels are dense.
    fn finish(self, first_sparse: usize) -> Result<Tensor<'a>> {
        let SlotCollector {
            batch_rank,
            values_per_slot,
            starts,
            mut coordinates,
            data: BatchedArray { mut values, .. },
            ..
        } = self;
        let length = starts.len().saturating_mul(values_per_slot);
        if length <= values.len() && starts.iter().enumerate().all(|(slot, &start)| start == slot * values_per_slot) {
            values = values.slice(0..length);
        } else {
            let mut positions = fallible::with_capacity(length)?;
            starts.iter().for_each(|&start| positions.extend(start..start + values_per_slot));
            values = values.gather(&positions)?;
        }
        // With no sparse dimension, a batch is the sum of its slots. A temporary sparse dimension of size 1 makes the
        // slots duplicates of one another, which `from_parts` sums.
        let (mut shape, is_dense) = (self.shape.to_vec(), coordinates.is_empty());
        if is_dense {
            shape.insert(first_sparse, 1);
            coordinates.push(fallible::zeros(starts.len())?);
        }
        let sparse_end = batch_rank + coordinates.len();
        let level = |dimension| match dimension {
            _ if !(first_sparse..sparse_end).contains(&dimension) => Level::new(dimension, LevelKind::Dense),
            _ => {
                let kind = if dimension == first_sparse { LevelKind::Compressed } else { LevelKind::Singleton };
                Level { unique: dimension + 1 == sparse_end, ..Level::new(dimension, kind) }
            }
        };
        let encoding = Encoding::new((0..shape.len()).map(level)).map_err(Error::data)?;
        let store =
            |array: &[u64], bound: usize| indices::store(array.iter().copied(), IndexWidth::default_for(bound as u64));
        let mut levels = vec![LevelArrays::default(); shape.len()];
        levels[first_sparse].positions = Some(store(&self.positions, starts.len())?);
        for dimension in first_sparse..sparse_end {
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
