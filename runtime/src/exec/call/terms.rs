//! How many terms a sum adds into one element: a formula that the compiler writes, and that each call evaluates.

use serde::{Deserialize, Serialize};
use sparsec_dialects::Dim;

use super::Signature;
use super::stored::stored_size;
use crate::tensor::degrees::{Degrees, LONG_SUM};

/// An upper bound. Arguments go by their numbers, and are asked what [`Degrees`] tells.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Terms {
    Size(#[serde(with = "stored_size")] Dim),
    Entries(usize),
    Degree {
        param: usize,
        axis: usize,
    },
    Repeats(usize),
    /// The cheapest to evaluate come first, since one that is low enough spares the others.
    Least(Vec<Terms>),
    Product(Vec<Terms>),
    Sum(Vec<Terms>),
}

impl Terms {
    /// Whether the sum may be long in a call with these `sizes` and the arguments that `argument` gives.
    pub fn is_long<'a>(
        &self,
        signature: &Signature,
        sizes: &[u64],
        argument: &dyn Fn(usize) -> &'a dyn Degrees,
    ) -> bool {
        self.bound(LONG_SUM, &|size| signature.resolve(size, sizes), argument) > LONG_SUM
    }

    /// It looks for no bound below one that is `enough`.
    fn bound<'a>(&self, enough: u64, size: &dyn Fn(&Dim) -> u64, argument: &dyn Fn(usize) -> &'a dyn Degrees) -> u64 {
        let bound = |part: &Terms, enough| part.bound(enough, size, argument);
        match self {
            Terms::Size(own) => size(own),
            Terms::Entries(param) => argument(*param).value_count(),
            Terms::Degree { param, axis } => argument(*param).degree(*axis),
            Terms::Repeats(param) => argument(*param).repeats(),
            Terms::Least(parts) => parts
                .iter()
                .fold(u64::MAX, |least, part| if least <= enough { least } else { least.min(bound(part, enough)) }),
            Terms::Product(parts) => parts.iter().fold(1, |product, part| product.saturating_mul(bound(part, 0))),
            Terms::Sum(parts) => {
                parts.iter().fold(0, |sum, part| sum.saturating_add(bound(part, enough / parts.len() as u64)))
            }
        }
    }

    pub fn nodes(&self) -> usize {
        match self {
            Terms::Least(parts) | Terms::Product(parts) | Terms::Sum(parts) => {
                1 + parts.iter().map(Terms::nodes).sum::<usize>()
            }
            _ => 1,
        }
    }
}
