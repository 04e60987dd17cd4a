//! An array of coordinates for each dimension, in 32 bits for as long as they fit.

use sparsec_dialects::Encoding;

use crate::memory::fallible;
use crate::system::host;
use crate::tensor::canonical::make_canonical;
use crate::tensor::indices::{self, StoredIndex};
use crate::tensor::validate::{check_coordinates, check_layout};
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

pub enum Axes {
    Narrow(Vec<Vec<u32>>),
    Wide(Vec<Vec<u64>>),
}

/// Evaluates `$body` with `$axes` as the arrays, of whichever type.
macro_rules! for_axes {
    ($all:expr, $axes:pat => $body:expr) => {
        match $all {
            $crate::io::files::listing::Axes::Narrow($axes) => $body,
            $crate::io::files::listing::Axes::Wide($axes) => $body,
        }
    };
}
pub(in crate::io::files) use for_axes;

impl Axes {
    pub(super) fn new(rank: usize) -> Axes {
        Axes::Narrow(vec![Vec::new(); rank])
    }

    /// `coordinates` are those of each entry in turn.
    pub(super) fn append(&mut self, coordinates: &[u64]) -> Result<()> {
        if let Axes::Narrow(axes) = self
            && coordinates.iter().fold(0, |bits, own| bits | own) > u32::MAX.into()
        {
            let widen = |axis: Vec<u32>| fallible::collect(axis.into_iter().map(u64::from));
            *self = Axes::Wide(axes.drain(..).map(widen).collect::<Result<_>>()?);
        }
        for_axes!(self, axes => {
            let rank = axes.len();
            axes.iter_mut().enumerate().try_for_each(|(dimension, axis)| {
                fallible::extend(axis, coordinates.chunks_exact(rank).map(|entry| StoredIndex::narrow(entry[dimension])))
            })
        })
    }

    /// An option applies to every file of a command, and may not have been meant for this one.
    pub fn doubt_base_0(&self, warn: &mut dyn FnMut(String)) {
        if for_axes!(self, axes => axes.iter().any(|axis| !axis.is_empty()) && !axes.iter().any(|axis| axis.contains(&0)))
        {
            warn(
                "it has no coordinate of 0, yet is read as 0-based, since `--index-base` applies to every file".into(),
            );
        }
    }

    /// The entries as `coo`, or as a scalar where the rank is 0.
    pub fn into_tensor(self, shape: &[usize], values: Buffer<'static>) -> Result<Tensor<'static>> {
        let encoding =
            Encoding::built_in(if shape.is_empty() { "dense" } else { "coo" }, shape.len()).map_err(Error::data)?;
        check_layout(shape, &encoding, values.scalar())?;
        let (values, axes): (_, Vec<Buffer>) = for_axes!(self, mut axes => {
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
