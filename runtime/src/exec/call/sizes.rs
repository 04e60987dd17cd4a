//! Infers the sizes of a kernel's named dimensions from a call's arguments, and checks the rules that tie them
//! together.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use sparsec_dialects::{Dim, SizeRule};

use super::signature::{KernelSignature, Parameter, UNKNOWN_SIZE, describe_sizes, evaluate};
use crate::Error;

/// Where a dimension got its size, for the message when a later argument disagrees.
#[derive(Clone, Copy)]
enum SizeOrigin<'a> {
    /// The user set the size explicitly.
    Caller,
    /// This axis of the argument for this parameter.
    Argument(&'a Parameter, usize),
}

/// Infers the sizes of a signature's named dimensions from the arguments of a call, one argument at a time.
pub struct DimensionSizes<'a> {
    signature: &'a KernelSignature,
    known: SmallVec<[Option<(u64, SizeOrigin<'a>)>; 8]>,
    /// The sizes of the arguments' axes that are declared as formulas, which only a section's parameters have.
    formula_axes: Vec<(&'a Parameter, usize, usize)>,
}

impl<'a> DimensionSizes<'a> {
    /// Starts from the sizes that the user has set, as pairs of a dimension's index and its size.
    pub fn new(signature: &'a KernelSignature, explicit: &[(usize, u64)]) -> DimensionSizes<'a> {
        let mut known: SmallVec<_> = smallvec![None; signature.dimensions.len()];
        explicit.iter().for_each(|&(dimension, size)| known[dimension] = Some((size, SizeOrigin::Caller)));
        DimensionSizes { signature, known, formula_axes: Vec::new() }
    }

    /// Records the sizes in the `shape` of one argument. It is an error if one disagrees with a size that is already
    /// known.
    pub fn bind(&mut self, parameter: &'a Parameter, shape: &[usize]) -> Result<(), Error> {
        parameter.check_rank(shape)?;
        for (axis, (declared, &dimension)) in parameter.ty.shape.iter().zip(&parameter.dimension_indices).enumerate() {
            let size = shape[axis] as u64;
            let (expected, origin) = match declared {
                Dim::Fixed(fixed) => (*fixed, None),
                Dim::Formula(_) => {
                    self.formula_axes.push((parameter, axis, shape[axis]));
                    continue;
                }
                Dim::Named(_) => {
                    let (expected, origin) =
                        *self.known[dimension].get_or_insert((size, SizeOrigin::Argument(parameter, axis)));
                    (expected, Some(origin))
                }
            };
            if size != expected {
                let reason = match origin {
                    None => format!("it is declared as `{}`", parameter.ty),
                    Some(SizeOrigin::Caller) => format!("{declared} is set to {expected}"),
                    Some(SizeOrigin::Argument(other, axis)) => {
                        format!("{declared} is {expected}, from axis {axis} of `{}`", other.name)
                    }
                };
                return Err(Error::arguments(format!(
                    "shape mismatch: `{}` has shape {shape:?}, with {size} on axis {axis}, but {reason}",
                    parameter.name
                )));
            }
        }
        Ok(())
    }

    /// The size of the dimension at this index, if it is known yet.
    pub fn get(&self, dimension: usize) -> Option<u64> {
        self.known[dimension].map(|(size, _)| size)
    }

    /// Returns the size of every dimension, and checks the formulas and the rules that use them. One that depends on
    /// the data, as the number of selected rows does, is [`UNKNOWN_SIZE`]. Any other that is still unknown gets
    /// `default`, or is an error if that is `None`.
    pub fn finish(&self, default: Option<u64>) -> Result<SmallVec<[u64; 8]>, Error> {
        let KernelSignature { params, results, dimensions, size_rules, .. } = self.signature;
        let mut sizes =
            SmallVec::from_iter(self.known.iter().map(|known| known.map_or(UNKNOWN_SIZE, |(size, _)| size)));
        apply_size_rules(size_rules, dimensions, &mut sizes)?;
        for (dimension, name) in dimensions.iter().enumerate() {
            if sizes[dimension] != UNKNOWN_SIZE || self.signature.depends_on_the_data(name) {
                continue;
            }
            sizes[dimension] = default.ok_or_else(|| {
                Error::arguments(format!(
                    "nothing gives the dimension {name} a size; set it with `--dim {name}=SIZE`, `Options::dim` or `dims=`"
                ))
            })?;
            // A default only serves to plan, so it may break a rule.
            solve(size_rules, dimensions, &mut sizes);
        }
        params.iter().chain(results).try_for_each(|parameter| parameter.check_formulas(&sizes))?;
        let is_wrong = |&&(parameter, axis, size): &&(&Parameter, usize, usize)| parameter.shape(&sizes)[axis] != size;
        match self.formula_axes.iter().filter(|_| default.is_none()).find(is_wrong) {
            Some((Parameter { name, ty, .. }, axis, size)) => Err(Error::arguments(format!(
                "shape mismatch: `{name}` has {size} on axis {axis}, but it is declared as `{ty}`"
            ))),
            None => Ok(sizes),
        }
    }
}

/// Gives a size to each unknown dimension that a rule ties to known ones.
fn solve(rules: &[SizeRule], names: &[Arc<str>], sizes: &mut [u64]) {
    let solution = |rule: &SizeRule, sizes: &[u64]| {
        let Dim::Named(name) = &rule.left else { return None };
        let dimension = names.iter().position(|known| known == name).filter(|&at| sizes[at] == UNKNOWN_SIZE)?;
        Some((dimension, u64::try_from(evaluate(&rule.right, names, sizes)?).ok()?))
    };
    while let Some((dimension, size)) = rules.iter().find_map(|rule| solution(rule, sizes)) {
        sizes[dimension] = size;
    }
}

/// Infers what `sizes` it can from the `rules`, and checks each rule whose sizes are then known.
pub fn apply_size_rules(rules: &[SizeRule], names: &[Arc<str>], sizes: &mut [u64]) -> Result<(), Error> {
    solve(rules, names, sizes);
    let is_known = |name: &Arc<str>| evaluate(&Dim::Named(name.clone()), names, sizes).is_some();
    for SizeRule { left, right, fault } in rules {
        let problem = match [left, right].map(|size| evaluate(size, names, sizes)) {
            [Some(first @ 0..), Some(second)] if first == second => continue,
            [None, _] if left.parts().is_none() => continue,
            _ if !right.names().into_iter().all(is_known) || !left.names().into_iter().all(is_known) => continue,
            [Some(first), Some(second)] if first != second => format!("{first} is not {second}"),
            [Some(negative), Some(_)] => format!("the size {left} is {negative}"),
            [first, _] => {
                format!("the size {} divides by zero or passes 2^62", if first.is_none() { left } else { right })
            }
        };
        let values = describe_sizes(&[left, right], names, sizes);
        return Err(Error::arguments(format!("{fault}: {problem}{values}")));
    }
    Ok(())
}
