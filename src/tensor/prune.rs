//! Magnitude pruning, which makes a tensor of weights sparse by keeping only its largest entries or blocks.

use sparsec_runtime::tensor::prune;

use crate::{Error, ErrorKind, Result, Tensor};

/// Which entries [`Tensor::prune`] keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pruning(prune::Pruning);

impl Pruning {
    /// Keeps the `floor(density x elements)` elements of largest magnitude. A matrix becomes `csr`, or `dcsr` if it has
    /// millions of rows that are nearly all empty. Any other tensor becomes `coo`.
    pub fn elements(density: f64) -> Pruning {
        Pruning(prune::Pruning::Density { density, block: None })
    }

    /// Keeps the `floor(density x blocks)` blocks of a matrix that have the largest Frobenius norm. The matrix becomes
    /// `bsr`. Partial blocks at its edges count as blocks.
    pub fn blocks(density: f64, block: [usize; 2]) -> Pruning {
        Pruning(prune::Pruning::Density { density, block: Some(block) })
    }

    /// Keeps the `kept` entries of largest magnitude in each `group` consecutive entries along the last dimension. The
    /// tensor becomes `nm<kept, group>`.
    pub fn nm(kept: usize, group: usize) -> Pruning {
        Pruning(prune::Pruning::Groups { kept, group })
    }
}

/// The result of [`Tensor::prune`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pruned {
    /// The entries that are kept, with their values unchanged.
    pub tensor: Tensor<'static>,
    /// The Frobenius norm of the pruned tensor divided by that of the original, from 0 to 1.
    pub norm_kept: f64,
}

impl Tensor<'_> {
    /// Drops all but the entries of largest magnitude. In a tie, the entry that is earlier in row-major order is kept.
    /// A zero is stored only to complete a block or a group. A value that is not finite is an error.
    ///
    /// ```
    /// use sparsec::{Pruning, Tensor};
    ///
    /// let pruned = Tensor::dense(&[2, 2], &[1.0, -4.0, 2.0, 2.0])?.prune(Pruning::elements(0.25))?;
    /// assert_eq!(pruned.tensor.entries::<f64>()?.collect::<Vec<_>>(), [(vec![0, 1], -4.0)]);
    /// assert_eq!(pruned.norm_kept, 0.8);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn prune(&self, pruning: Pruning) -> Result<Pruned> {
        pruning.0.check().map_err(|error| Error::new(ErrorKind::Arguments, error.message).because(error.reason))?;
        let prune::Pruned { entries, norm_kept } = pruning.0.apply(&self.0).map_err(Error::runtime)?;
        Ok(Pruned { tensor: Tensor(pruning.0.pack(entries).map_err(Error::runtime)?), norm_kept })
    }
}
