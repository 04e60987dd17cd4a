//! A matrix as the unit's controllers hold it: *fibers*, which are its rows or its columns, of sorted coordinates and values.

use std::borrow::Cow;
use std::ops::Range;

use sparsec_runtime::memory::fallible;
use sparsec_runtime::tensor::element::NumericElement;
use sparsec_runtime::{Complex, Tensor};

use crate::simulator::{Trouble, trouble};

/// A type that the unit can compute in.
pub trait Factor: NumericElement {
    fn times(self, other: Self) -> Self;
}

macro_rules! factors {
    ($($($type:ty),+: $times:expr;)*) => {$($(
        impl Factor for $type {
            fn times(self, other: Self) -> Self {
                ($times as fn(Self, Self) -> Self)(self, other)
            }
        }
    )+)*};
}

factors! {
    bool: |left, right| left && right;
    u32, u64, i32, i64: Self::wrapping_mul;
    f32, f64, Complex<f32>, Complex<f64>: |left, right| left * right;
}

pub struct Matrix<T> {
    pub starts: Vec<usize>,
    pub coordinates: Vec<u32>,
    pub values: Vec<T>,
    /// How many coordinates a fiber can have.
    pub width: usize,
}

fn owned<T: Copy>(items: Cow<[T]>) -> Trouble<Vec<T>> {
    match items {
        Cow::Owned(items) => Ok(items),
        Cow::Borrowed(items) => fallible::collect(items.iter().copied()),
    }
}

impl Matrix<()> {
    /// That of a tensor with a dense level and a compressed one.
    pub fn pattern(tensor: &Tensor) -> Trouble<Matrix<()>> {
        let (arrays, width) = (&tensor.levels()[1], tensor.encoding().levels()[1].size(tensor.shape()));
        if tensor.shape().iter().any(|&size| u32::try_from(size).is_err()) {
            return trouble(format!("the unit's coordinates have 32 bits, too few for the shape {:?}", tensor.shape()));
        }
        let (positions, coordinates) =
            arrays.positions.as_ref().zip(arrays.coordinates.as_ref()).expect("it is compressed");
        let (starts, coordinates) = (owned(positions.to_indices()?)?, owned(coordinates.to_indices::<u32>()?)?);
        Ok(Matrix { starts, values: vec![(); coordinates.len()], coordinates, width })
    }
}

impl<T: Factor> Matrix<T> {
    pub fn of(tensor: &Tensor) -> Trouble<Matrix<T>> {
        let Matrix { starts, coordinates, width, .. } = Matrix::pattern(tensor)?;
        Ok(Matrix { starts, coordinates, values: owned(tensor.values().wrapped(T::SCALAR)?.typed().into())?, width })
    }
}

impl<T: Copy + Default> Matrix<T> {
    pub fn empty(width: usize) -> Matrix<T> {
        Matrix { starts: vec![0], coordinates: Vec::new(), values: Vec::new(), width }
    }

    /// How many fibers it has.
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn fiber(&self, number: usize) -> Range<usize> {
        self.starts[number]..self.starts[number + 1]
    }

    pub fn entries(&self, number: usize) -> impl ExactSizeIterator<Item = (u32, T)> {
        self.fiber(number).map(|at| (self.coordinates[at], self.values[at]))
    }

    /// The number and the positions of each fiber that is not empty.
    pub fn stored_fibers(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.starts.windows(2).map(|ends| ends[0]..ends[1]).enumerate().filter(|own| !own.1.is_empty())
    }

    pub fn reserve(&mut self, entries: usize) -> Trouble {
        fallible::reserve(&mut self.coordinates, entries)?;
        fallible::reserve(&mut self.values, entries)
    }

    /// Adds empty fibers until there are `count`.
    pub fn pad(&mut self, count: usize) -> Trouble {
        let more = count - self.len();
        fallible::reserve(&mut self.starts, more)?;
        self.starts.resize(count + 1, self.values.len());
        Ok(())
    }

    pub fn push(&mut self, fiber: impl ExactSizeIterator<Item = (u32, T)>) -> Trouble {
        self.reserve(fiber.len())?;
        for (coordinate, value) in fiber {
            self.coordinates.push(coordinate);
            self.values.push(value);
        }
        fallible::push(&mut self.starts, self.values.len())
    }

    pub fn transposed(&self) -> Trouble<Matrix<T>> {
        let mut starts = fallible::zeros::<usize>(self.width + 2)?;
        self.coordinates.iter().for_each(|&coordinate| starts[coordinate as usize + 2] += 1);
        (2..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let (mut coordinates, mut values) = (fallible::zeros(self.values.len())?, fallible::zeros(self.values.len())?);
        for fiber in 0..self.len() {
            for (coordinate, value) in self.entries(fiber) {
                let next = &mut starts[coordinate as usize + 1];
                (coordinates[*next], values[*next]) = (fiber as u32, value);
                *next += 1;
            }
        }
        starts.pop();
        Ok(Matrix { starts, coordinates, values, width: self.len() })
    }
}
