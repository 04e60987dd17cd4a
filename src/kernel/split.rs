//! Cluster splits: the ways to divide a kernel's work among processes that share no memory. The Python package's Dask
//! support is built on these. The compiler finds them in `interop::cluster`.

use std::fmt;

use sparsec_compiler as compiler;
use sparsec_dialects::Reduction;

use crate::{Kernel, Result};

/// A way to divide a kernel's work along one index, among parts that share no memory.
///
/// To use a split, slice each of its [operands](Split::operands) at the same coordinates, call its
/// [kernel](Split::kernel) once for each part, and combine the parts' results as [`Split::results`] says.
///
/// ```
/// use sparsec::{Combination, Kernel, Tensor};
///
/// let spmv = Kernel::compile("kernel spmv(a: f64[M, N] csr, x: f64[N]) -> (y: f64[M]) { y = a @ x }")?;
/// let splits = spmv.splits()?;
/// let by_rows = splits.iter().find(|split| split.results() == [Combination::Concatenate(0)]).unwrap();
/// assert_eq!(Vec::from_iter(by_rows.operands().iter().map(|share| share.axis)), [Some(0), None]);
///
/// let a = Tensor::csr([2, 2], &[0, 1, 2], &[1, 0], &[2.0, 3.0])?;
/// let x = Tensor::dense(&[2], &[1.0, 10.0])?;
/// let top = by_rows.kernel().call(&[&a.slice(0, 0..1)?, &x])?;
/// let bottom = by_rows.kernel().call(&[&a.slice(0, 1..2)?, &x])?;
/// assert_eq!(Tensor::concatenate(&[&top, &bottom], 0)?.values::<f64>()?, [20.0, 3.0]);
/// # Ok::<(), sparsec::Error>(())
/// ```
#[derive(Clone)]
pub struct Split {
    kernel: Kernel,
    /// The name of the index along which the work is divided.
    index: String,
    operands: Vec<Share>,
    results: Vec<Combination>,
    step: usize,
}

/// Where one argument of a [`Split`]'s kernel comes from: a parameter of the original kernel, whole or sliced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Share {
    /// The position of the parameter among the original kernel's parameters.
    pub parameter: usize,
    /// The axis along which to slice the argument, or `None` if every part takes all of it.
    pub axis: Option<usize>,
}

/// How to combine the results of the parts of a [`Split`] into one result of the original kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combination {
    /// Concatenate the parts in order along this axis.
    Concatenate(usize),
    /// Add the parts, element by element.
    Sum,
    /// Multiply the parts, element by element.
    Product,
    /// Take the minimum of the parts, element by element. For `bool`, that is whether all are true.
    Min,
    /// Take the maximum of the parts, element by element. For `bool`, that is whether any is true.
    Max,
    /// Every part computes the whole result, so take any one.
    Same,
}

impl Combination {
    fn of(combination: compiler::PartCombination) -> Combination {
        match combination {
            compiler::PartCombination::Concatenate(axis) => Combination::Concatenate(axis),
            compiler::PartCombination::Reduce(Reduction::Sum) => Combination::Sum,
            compiler::PartCombination::Reduce(Reduction::Prod) => Combination::Product,
            compiler::PartCombination::Reduce(Reduction::Min | Reduction::All) => Combination::Min,
            compiler::PartCombination::Reduce(Reduction::Max | Reduction::Any) => Combination::Max,
            compiler::PartCombination::Same => Combination::Same,
        }
    }
}

impl Kernel {
    /// Lists the ways to divide the kernel's work, in an order that is fixed within a release. Later releases may find
    /// more, so skip a split that has a [`PartCombination`] that you do not know.
    ///
    /// There is no split along an index that is used as a value, in an affine subscript, or twice in one access.
    pub fn splits(&self) -> Result<Vec<Split>> {
        let wrap = |compiler::ClusterSplit::<compiler::Kernel> { kernel, index, operands, results, step }| Split {
            kernel: Kernel { compiled: kernel.into(), ..self.clone() },
            index: index.to_string(),
            operands: operands.into_iter().map(|(parameter, axis)| Share { parameter, axis }).collect(),
            results: results.into_iter().map(Combination::of).collect(),
            step,
        };
        Ok(self.compiled.splits().map_err(|error| self.error(error))?.into_iter().map(wrap).collect())
    }
}

impl Split {
    /// The kernel that computes one part.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Where each argument of [`Split::kernel`] comes from. A parameter of the original kernel may appear twice, or not
    /// at all.
    pub fn operands(&self) -> &[Share] {
        &self.operands
    }

    /// For each result of the kernel, how to combine its parts.
    pub fn results(&self) -> &[Combination] {
        &self.results
    }

    /// Slices must start at multiples of this number, so that no slice cuts through a block.
    pub fn step(&self) -> usize {
        self.step
    }
}

impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Split({}, {:?} -> {:?})", self.index, self.operands, self.results)
    }
}
