//! Takes a tensor apart into arrays that the caller owns, so that another library can adopt them without a copy.

use sparsec_runtime::UniqueBuffer;

use crate::{Array, Error, Result, Tensor};

/// All the arrays of a tensor, as [`Tensor::into_arrays`] returns them.
#[derive(Debug)]
#[non_exhaustive]
pub struct Arrays {
    /// The index arrays of each level, starting with the outermost.
    pub levels: Vec<LevelArrays>,
    /// The values in storage order, including any padding. See [`Tensor::values`].
    pub values: Array,
}

/// The index arrays of one level, in [`Arrays`].
#[derive(Debug)]
#[non_exhaustive]
pub struct LevelArrays {
    /// The level's [positions](Tensor::positions), or `None` if its kind of level has none.
    pub positions: Option<Array>,
    /// The level's [coordinates](Tensor::coordinates), or `None` if its kind of level has none.
    pub coordinates: Option<Array>,
}

impl Tensor<'_> {
    /// Takes the tensor apart into arrays that the caller can keep or change. An array is copied only if it is
    /// borrowed, or is shared with another tensor.
    ///
    /// ```
    /// let tensor = sparsec::Tensor::dense(&[2], vec![1f32, 2.0])?;
    /// let mut copy = tensor.clone().into_arrays()?.values;
    /// copy.as_mut_slice::<f32>().unwrap().fill(0.0);
    /// assert_eq!(tensor.values::<f32>()?, [1.0, 2.0]);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn into_arrays(self) -> Result<Arrays> {
        let (levels, values) = self.0.into_parts();
        let unique = |buffer| UniqueBuffer::new(buffer).map(Array).map_err(Error::runtime);
        let level = |sparsec_runtime::LevelArrays { positions, coordinates }| {
            Ok(LevelArrays {
                positions: positions.map(unique).transpose()?,
                coordinates: coordinates.map(unique).transpose()?,
            })
        };
        Ok(Arrays { levels: levels.into_iter().map(level).collect::<Result<_>>()?, values: unique(values)? })
    }
}
