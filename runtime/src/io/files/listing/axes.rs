//! Collects the coordinates of a file's entries, in one array for each dimension. The arrays are 32-bit until a
//! coordinate needs more, which halves their memory for nearly all files.

use sparsec_dialects::Encoding;

use crate::memory::fallible;
use crate::system::host;
use crate::tensor::buffer::indices::{self, StoredIndex};
use crate::tensor::canonical::make_canonical;
use crate::tensor::validate::{check_coordinates, check_layout};
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

pub enum CoordinateArrays {
    Narrow(Vec<Vec<u32>>),
    Wide(Vec<Vec<u64>>),
}

/// Evaluates `$body` with `$axes` bound to the vector of arrays, whether their type is `u32` or `u64`.
macro_rules! for_coordinate_arrays {
    ($arrays:expr, $axes:pat => $body:expr) => {
        match $arrays {
            $crate::io::files::listing::CoordinateArrays::Narrow($axes) => $body,
            $crate::io::files::listing::CoordinateArrays::Wide($axes) => $body,
        }
    };
}
pub(in crate::io::files) use for_coordinate_arrays;

impl CoordinateArrays {
    pub(super) fn new(rank: usize) -> CoordinateArrays {
        CoordinateArrays::Narrow(vec![Vec::new(); rank])
    }

    /// Appends entries. `coordinates` holds all the coordinates of the first entry, then those of the second, and so
    /// on.
    pub(super) fn append(&mut self, coordinates: &[u64]) -> Result<()> {
        if let CoordinateArrays::Narrow(axes) = self
            && coordinates.iter().fold(0, |bits, coordinate| bits | coordinate) > u32::MAX.into()
        {
            let widen = |axis: Vec<u32>| fallible::collect(axis.into_iter().map(u64::from));
            *self = CoordinateArrays::Wide(axes.drain(..).map(widen).collect::<Result<_>>()?);
        }
        for_coordinate_arrays!(self, axes => {
            let rank = axes.len();
            axes.iter_mut().enumerate().try_for_each(|(dimension, axis)| {
                fallible::extend(axis, coordinates.chunks_exact(rank).map(|entry| StoredIndex::narrow(entry[dimension])))
            })
        })
    }

    /// Warns about a file that was read as 0-based but has no coordinate of 0. `--index-base` applies to every file of
    /// a command, and may not have been meant for this one.
    pub fn warn_if_no_coordinate_is_0(&self, warn: &mut dyn FnMut(String)) {
        if for_coordinate_arrays!(self, axes => axes.iter().any(|axis| !axis.is_empty()) && !axes.iter().any(|axis| axis.contains(&0)))
        {
            warn(
                "it has no coordinate of 0, yet is read as 0-based, since `--index-base` applies to every file".into(),
            );
        }
    }

    /// Builds a `coo` tensor, or a scalar if the rank is 0. The entries are sorted, and duplicates are summed.
    pub fn into_tensor(self, shape: &[usize], values: Buffer<'static>) -> Result<Tensor<'static>> {
        let encoding =
            Encoding::built_in(if shape.is_empty() { "dense" } else { "coo" }, shape.len()).map_err(Error::data)?;
        check_layout(shape, &encoding, values.scalar())?;
        let (values, axes): (_, Vec<Buffer>) = for_coordinate_arrays!(self, mut axes => {
            let values = make_canonical(&mut axes, values, host::cores(), &std::convert::identity)?;
            (values, axes.into_iter().map(Buffer::from_vec).collect())
        });
        if shape.is_empty() {
            return Tensor::dense(shape, values.scatter(&[0], 1, encoding.fill)?);
        }
        let width =
            encoding.default_coordinate_width(shape.iter().max().map_or(0, |size| size.saturating_sub(1) as u64));
        let mut levels = Vec::new();
        for (dimension, (axis, &size)) in axes.into_iter().zip(shape).enumerate() {
            check_coordinates(&axis, format_args!("dimension {dimension}"), size)?;
            let positions = (dimension == 0).then(|| indices::one_range(axis.len())).transpose()?;
            levels.push(LevelArrays { positions, coordinates: Some(indices::with_width(&axis, width)?) });
        }
        Ok(Tensor::assemble(shape, encoding, levels, values))
    }
}
