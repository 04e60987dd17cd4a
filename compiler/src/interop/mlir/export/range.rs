//! Decides which subscripts can go into the indexing map of a `linalg.generic`.
//!
//! In sparsec, a read out of range gives an absent entry, but in MLIR it is undefined. So an affine subscript goes into
//! a map only if it provably stays in range. For example, `x[i + k]` does when `i < N - K + 1` and `k < K`, but `x[i +
//! 1]` with `i < N` does not. Other reads are written with a guard.

use rustc_hash::FxHashMap;
use sparsec_dialects::Dim;

use crate::tensor::{Access, Affine, Subscript, Term};

/// Whether `access` can be an operand of a `linalg.generic`, which means that all its subscripts fit an indexing map.
pub fn is_an_operand(access: &Access) -> bool {
    access.subscripts.iter().zip(&access.tensor.ty.shape).all(|(subscript, size)| fits_indexing_map(subscript, size))
}

/// Whether `subscript`, on an axis of this `size`, can be a result of an indexing map.
pub fn fits_indexing_map(subscript: &Subscript, size: &Dim) -> bool {
    match subscript {
        Subscript::Index(_) | Subscript::Constant(_) => true,
        Subscript::Gather(_) => false,
        Subscript::Affine(form) => is_always_below(form, size).unwrap_or(false),
    }
}

/// Returns `Some(true)` if `form` lies in `0..size` for all values of its indices and of the named sizes. Returns
/// `None` if it cannot be analysed: it has a negative offset or weight, a term other than an index, or a number that
/// overflows.
fn is_always_below(form: &Affine, size: &Dim) -> Option<bool> {
    // `excess` bounds the largest value of `form`, minus `size`.
    let mut excess = SizeBound { constant: (form.offset >= 0).then_some(form.offset)?, sizes: FxHashMap::default() };
    for (weight, term) in &form.terms {
        let (1.., Term::Index(index)) = (weight, term) else { return None };
        excess.add(*weight, &index.size)?;
        excess.add(-weight, &Dim::Fixed(1))?;
    }
    excess.add(-1, size)?;
    Some(excess.constant < 0 && excess.sizes.values().all(|&weight| weight == 0))
}

/// An upper bound of the form `constant + sum(weight * size)`.
struct SizeBound {
    constant: i64,
    sizes: FxHashMap<Dim, i64>,
}

impl SizeBound {
    /// Adds `weight * size`, expanding the linear parts of a formula. Returns `None` on overflow.
    fn add(&mut self, weight: i64, size: &Dim) -> Option<()> {
        match size {
            Dim::Fixed(size) => self.constant = self.constant.checked_add(weight.checked_mul(*size as i64)?)?,
            Dim::Formula(formula) => match &**formula {
                (sign @ ('+' | '-'), left, right) => {
                    self.add(weight, left)?;
                    self.add(if *sign == '+' { weight } else { weight.checked_neg()? }, right)?;
                }
                ('*', Dim::Fixed(factor), other) | ('*', other, Dim::Fixed(factor)) => {
                    self.add(weight.checked_mul(*factor as i64)?, other)?
                }
                ('/', left, Dim::Fixed(divisor @ 1..)) if weight > 0 && weight % *divisor as i64 == 0 => {
                    self.add(weight / *divisor as i64, left)?
                }
                _ => self.add_symbol(weight, size)?,
            },
            Dim::Named(_) => self.add_symbol(weight, size)?,
        }
        Some(())
    }

    /// Adds `weight * size`, treating `size` as an opaque symbol.
    fn add_symbol(&mut self, weight: i64, size: &Dim) -> Option<()> {
        let total = self.sizes.entry(size.clone()).or_default();
        total.checked_add(weight).map(|sum| *total = sum)
    }
}
