//! Which subscripts an affine map can hold: MLIR leaves a read out of range undefined.

use rustc_hash::FxHashMap;
use sparsec_dialects::Dim;

use crate::tensor::{Access, Affine, Subscript, Term};

/// Whether `access` can be an operand of a `linalg.generic`.
pub fn is_an_operand(access: &Access) -> bool {
    access.subscripts.iter().zip(&access.tensor.ty.shape).all(|(subscript, size)| is_in_a_map(subscript, size))
}

pub fn is_in_a_map(subscript: &Subscript, size: &Dim) -> bool {
    match subscript {
        Subscript::Index(_) | Subscript::Constant(_) => true,
        Subscript::Gather(_) => false,
        Subscript::Affine(form) => is_always_below(form, size).unwrap_or(false),
    }
}

/// Whether `form` only grows with its indices from 0 or more, and stays below `size` whatever the named sizes are.
fn is_always_below(form: &Affine, size: &Dim) -> Option<bool> {
    let mut excess = Bound { constant: (form.offset >= 0).then_some(form.offset)?, sizes: FxHashMap::default() };
    for (weight, term) in &form.terms {
        let (1.., Term::Index(index)) = (weight, term) else { return None };
        excess.add(*weight, &index.size)?;
        excess.add(-weight, &Dim::Fixed(1))?;
    }
    excess.add(-1, size)?;
    Some(excess.constant < 0 && excess.sizes.values().all(|&weight| weight == 0))
}

/// An upper bound: `constant`, plus sizes times their weights.
struct Bound {
    constant: i64,
    sizes: FxHashMap<Dim, i64>,
}

impl Bound {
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
                _ => self.add_whole(weight, size)?,
            },
            Dim::Named(_) => self.add_whole(weight, size)?,
        }
        Some(())
    }

    fn add_whole(&mut self, weight: i64, size: &Dim) -> Option<()> {
        let total = self.sizes.entry(size.clone()).or_default();
        total.checked_add(weight).map(|sum| *total = sum)
    }
}
