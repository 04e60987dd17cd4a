//! A sparse matrix as the controllers see it: a list of *fibers*. A fiber is a row or a column, held as sorted
//! coordinates with their values, so one type serves for both `csr` and `csc`.

use std::borrow::Cow;
use std::ops::Range;

use sparsec_runtime::memory::fallible;
use sparsec_runtime::tensor::buffer::element::NumericElement;
use sparsec_runtime::{Complex, Error, Result, Tensor};

/// An element type that the unit can compute in.
pub trait UnitElement: NumericElement {
    fn times(self, other: Self) -> Self;
}

macro_rules! unit_elements {
    ($($($type:ty),+: $times:expr;)*) => {$($(
        impl UnitElement for $type {
            fn times(self, other: Self) -> Self {
                ($times as fn(Self, Self) -> Self)(self, other)
            }
        }
    )+)*};
}

unit_elements! {
    bool: |left, right| left && right;
    u32, u64, i32, i64: Self::wrapping_mul;
    f32, f64, Complex<f32>, Complex<f64>: |left, right| left * right;
}

pub struct FiberMatrix<T> {
    /// The position at which each fiber starts, followed by the end of the last.
    pub starts: Vec<usize>,
    pub coordinates: Vec<u32>,
    pub values: Vec<T>,
    /// The size of the dimension along a fiber. Every coordinate is less than this.
    pub width: usize,
}

fn into_vec<T: Copy>(items: Cow<[T]>) -> Result<Vec<T>> {
    match items {
        Cow::Owned(items) => Ok(items),
        Cow::Borrowed(items) => fallible::collect(items.iter().copied()),
    }
}

impl FiberMatrix<()> {
    /// The pattern of a tensor that has a dense level and then a compressed one.
    pub fn pattern(tensor: &Tensor) -> Result<FiberMatrix<()>> {
        let (arrays, width) = (&tensor.levels()[1], tensor.encoding().levels()[1].size(tensor.shape()));
        if tensor.shape().iter().any(|&size| u32::try_from(size).is_err()) {
            return Err(Error::limit(format!(
                "the unit's coordinates have 32 bits, too few for the shape {:?}",
                tensor.shape()
            )));
        }
        let (positions, coordinates) =
            arrays.positions.as_ref().zip(arrays.coordinates.as_ref()).expect("it is compressed");
        let (starts, coordinates) = (into_vec(positions.to_indices()?)?, into_vec(coordinates.to_indices::<u32>()?)?);
        Ok(FiberMatrix { starts, values: vec![(); coordinates.len()], coordinates, width })
    }
}

impl<T: UnitElement> FiberMatrix<T> {
    pub fn of(tensor: &Tensor) -> Result<FiberMatrix<T>> {
        let FiberMatrix { starts, coordinates, width, .. } = FiberMatrix::pattern(tensor)?;
        Ok(FiberMatrix {
            starts,
            coordinates,
            values: into_vec(tensor.values().cast_wrapping(T::SCALAR)?.typed().into())?,
            width,
        })
    }
}

impl<T: Copy + Default> FiberMatrix<T> {
    pub fn empty(width: usize) -> FiberMatrix<T> {
        FiberMatrix { starts: vec![0], coordinates: Vec::new(), values: Vec::new(), width }
    }

    /// The number of fibers.
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The positions of a fiber's entries.
    pub fn fiber(&self, fiber_index: usize) -> Range<usize> {
        self.starts[fiber_index]..self.starts[fiber_index + 1]
    }

    pub fn entries(&self, fiber_index: usize) -> impl ExactSizeIterator<Item = (u32, T)> {
        self.fiber(fiber_index).map(|position| (self.coordinates[position], self.values[position]))
    }

    /// The index and the positions of each fiber that is not empty.
    pub fn stored_fibers(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.starts.windows(2).map(|ends| ends[0]..ends[1]).enumerate().filter(|(_, fiber)| !fiber.is_empty())
    }

    pub fn reserve(&mut self, entries: usize) -> Result<()> {
        fallible::reserve(&mut self.coordinates, entries)?;
        fallible::reserve(&mut self.values, entries)
    }

    /// Adds empty fibers until there are `count`.
    pub fn pad(&mut self, count: usize) -> Result<()> {
        let more = count - self.len();
        fallible::reserve(&mut self.starts, more)?;
        self.starts.resize(count + 1, self.values.len());
        Ok(())
    }

    /// Appends a fiber.
    pub fn push(&mut self, fiber: impl ExactSizeIterator<Item = (u32, T)>) -> Result<()> {
        self.reserve(fiber.len())?;
        for (coordinate, value) in fiber {
            self.coordinates.push(coordinate);
            self.values.push(value);
        }
        fallible::push(&mut self.starts, self.values.len())
    }

    pub fn transposed(&self) -> Result<FiberMatrix<T>> {
        let mut starts = fallible::zeros::<usize>(self.width + 2)?;
        self.coordinates.iter().for_each(|&coordinate| starts[coordinate as usize + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let (mut coordinates, mut values) = (fallible::zeros(self.values.len())?, fallible::zeros(self.values.len())?);
        for fiber in 0..self.len() {
            for (coordinate, value) in self.entries(fiber) {
                let next = &mut starts[coordinate as usize + 1];
                (coordinates[*next], values[*next]) = (fiber as u32, value);
                *next += 1;
            }
        }
        starts.pop();
        Ok(FiberMatrix { starts, coordinates, values, width: self.len() })
    }
}
