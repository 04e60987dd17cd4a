//! Bounds how many terms a sum adds into one element of its result.
//!
//! Rounding errors grow with the length of a sum, so a long sum needs slower, more accurate code. The length depends on
//! the arguments. So the compiler writes a formula for a bound, and each call evaluates it to choose a plan.

use serde::{Deserialize, Serialize};
use sparsec_dialects::Dim;

use super::KernelSignature;
use super::stored::stored_size;
use crate::tensor::degrees::{Degrees, LONG_SUM};

/// A formula for an upper bound on the number of terms in a sum. It refers to arguments by their parameters' indices.
///
/// Object files store the names of the variants and their fields, so those must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TermBound {
    /// The size of an index that is summed over.
    Size(#[serde(with = "stored_size")] Dim),
    /// The number of values that this argument stores.
    Entries(usize),
    /// The most entries of the argument that share one coordinate along `axis`: see [`Degrees::degree`].
    Degree {
        param: usize,
        axis: usize,
    },
    /// The most scatter indices in this argument that refer to the same element: see [`Degrees::repeats`].
    Repeats(usize),
    /// The minimum of several bounds. The cheapest to evaluate come first, because evaluation stops at the first that
    /// is low enough.
    Least(Vec<TermBound>),
    Product(Vec<TermBound>),
    Sum(Vec<TermBound>),
}

impl TermBound {
    /// Whether the sum may have more than [`LONG_SUM`] terms in a call with these `sizes`. `argument` returns the
    /// argument for a parameter's index.
    pub fn is_long<'a>(
        &self,
        signature: &KernelSignature,
        sizes: &[u64],
        argument: &dyn Fn(usize) -> &'a dyn Degrees,
    ) -> bool {
        self.bound(LONG_SUM, &|size| signature.resolve(size, sizes), argument) > LONG_SUM
    }

    /// Evaluates the bound. Once it is known to be at most `enough`, no work is spent on making it tighter.
    fn bound<'a>(&self, enough: u64, size: &dyn Fn(&Dim) -> u64, argument: &dyn Fn(usize) -> &'a dyn Degrees) -> u64 {
        let bound = |part: &TermBound, enough| part.bound(enough, size, argument);
        match self {
            TermBound::Size(dim) => size(dim),
            TermBound::Entries(param) => argument(*param).value_count(),
            TermBound::Degree { param, axis } => argument(*param).degree(*axis),
            TermBound::Repeats(param) => argument(*param).repeats(),
            TermBound::Least(parts) => parts
                .iter()
                .fold(u64::MAX, |least, part| if least <= enough { least } else { least.min(bound(part, enough)) }),
            TermBound::Product(parts) => parts.iter().fold(1, |product, part| product.saturating_mul(bound(part, 0))),
            TermBound::Sum(parts) => {
                parts.iter().fold(0, |sum, part| sum.saturating_add(bound(part, enough / parts.len() as u64)))
            }
        }
    }

    /// The number of nodes in the formula.
    pub fn node_count(&self) -> usize {
        match self {
            TermBound::Least(parts) | TermBound::Product(parts) | TermBound::Sum(parts) => {
                1 + parts.iter().map(TermBound::node_count).sum::<usize>()
            }
            _ => 1,
        }
    }
}
