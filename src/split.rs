use std::fmt;

use sparsec_compiler as compiler;
use sparsec_dialects::Reduction;

use crate::{Kernel, Result};

/// A way to divide a kernel's work along one index, among parts that share no memory.
///
/// Cut the [operands](Split::operands) at the same places, call the [kernel](Split::kernel) once for each part, and combine
/// the [results](Split::results).
///
/// ```
/// use sparsec::{Combination, Kernel, Tensor};
///
/// let spmv = Kernel::compile("kernel spmv(a: f64[M, N] csr, x: f64[N]) -> (y: f64[M]) { y = a @ x }")?;
/// let splits = spmv.splits()?;
/// let by_rows = splits.iter().find(|split| split.results() == [Combination::Concatenate(0)]).unwrap();
/// assert_eq!(Vec::from_iter(by_rows.operands().iter().map(|own| own.axis)), [Some(0), None]);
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
    index: String,
    operands: Vec<Share>,
    results: Vec<Combination>,
    step: usize,
}

/// What one part of a [`Split`] takes of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Share {
    /// The number of the whole kernel's parameter.
    pub parameter: usize,
    /// The axis along which it is cut, unless every part takes all of it.
    pub axis: Option<usize>,
}

/// How the parts of a result make the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combination {
    /// They follow one another along this axis.
    Concatenate(usize),
    /// Their sum, element by element.
    Sum,
    /// Their product.
    Product,
    /// The least, which for `bool` is whether all are true.
    Min,
    /// The greatest, which for `bool` is whether any is true.
    Max,
    /// Each is the whole.
    Same,
}

impl Combination {
    fn of(combination: compiler::Combination) -> Combination {
        match combination {
            compiler::Combination::Concatenate(axis) => Combination::Concatenate(axis),
            compiler::Combination::Reduce(Reduction::Sum) => Combination::Sum,
            compiler::Combination::Reduce(Reduction::Prod) => Combination::Product,
            compiler::Combination::Reduce(Reduction::Min | Reduction::All) => Combination::Min,
            compiler::Combination::Reduce(Reduction::Max | Reduction::Any) => Combination::Max,
            compiler::Combination::Same => Combination::Same,
        }
    }
}

impl Kernel {
    /// The ways in which the kernel divides, in an order that is fixed within a release. Later releases may find more, so pass
    /// over one whose [`Combination`] you do not know.
    ///
    /// It does not divide along an index that is used as a number, in an affine subscript, or twice in one access.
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
    /// Computes one part.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// One for each argument of [`Split::kernel`]. A parameter of the whole may come twice, or not at all.
    pub fn operands(&self) -> &[Share] {
        &self.operands
    }

    /// One for each result.
    pub fn results(&self) -> &[Combination] {
        &self.results
    }

    /// Each cut must be at a multiple of this, so that none goes through a block.
    pub fn step(&self) -> usize {
        self.step
    }
}

impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Split({}, {:?} -> {:?})", self.index, self.operands, self.results)
    }
}
