//! Runs a kernel as a cluster would: picks one of its cluster splits, cuts the operands into three parts at random
//! places, runs the kernel on each part, and combines the parts' results.

use std::hash::{DefaultHasher, Hash, Hasher};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use sparsec_compiler::{ClusterSplit, CompileSettings, Error, Kernel, PartCombination};
use sparsec_dialects::{Reason, Reduction};
use sparsec_runtime::Tensor;

use crate::harness::call;

/// Declines a kernel that has no cluster split. The choices depend only on `source`, so a failure repeats.
pub fn run(source: &str, settings: &CompileSettings, arguments: &[Tensor]) -> Result<Vec<Tensor<'static>>, Error> {
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    let (random, whole) = (&mut Random::seed_from_u64(hasher.finish()), Kernel::compile(source, settings)?);
    whole.check(&Vec::from_iter(arguments))?;
    let split_index = match whole.splits()?.len() {
        0 => return Err(Error::Upstream { reason: Reason::Unsupported, message: "the kernel does not split".into() }),
        count => random.random_range(..count),
    };
    let ClusterSplit { operands, results, step, .. } = whole.splits()?.swap_remove(split_index);
    let size = operands.iter().find_map(|&(param, axis)| Some(arguments[param].shape()[axis?])).expect("one is cut");
    let mut bounds = [0, random.random_range(..=size) / step * step, random.random_range(..=size) / step * step, size];
    bounds.sort();

    let run_part = |range: &[usize]| {
        let kernel = whole.splits()?.swap_remove(split_index).kernel;
        let piece = |(&(param, axis), declared): (&(usize, Option<usize>), &sparsec_compiler::Parameter)| match axis {
            Some(axis) => declared.convert(&arguments[param].slice(axis, range[0]..range[1])?),
            None => Ok(arguments[param].clone()),
        };
        let pieces = operands.iter().zip(&kernel.signature().params).map(piece).collect::<Result<Vec<_>, _>>()?;
        call(kernel, &pieces)
    };
    let parts = bounds.windows(2).map(run_part).collect::<Result<Vec<_>, _>>()?;
    let combine = |(result_index, combination): (usize, PartCombination)| {
        let part_results = Vec::from_iter(parts.iter().map(|results| &results[result_index]));
        let combined = match combination {
            PartCombination::Concatenate(axis) => Tensor::concatenate(&part_results, axis)?,
            PartCombination::Reduce(reduction) => reduce(reduction, &part_results, settings)?,
            PartCombination::Same => part_results[0].clone(),
        };
        Ok(whole.signature().results[result_index].convert(&combined)?)
    };
    results.into_iter().enumerate().map(combine).collect()
}

/// Combines the three `parts` element by element, by compiling a kernel that applies the `reduction` to them.
fn reduce(
    reduction: Reduction,
    parts: &[&Tensor<'static>],
    settings: &CompileSettings,
) -> Result<Tensor<'static>, Error> {
    let (element, shape, format) = (parts[0].element(), parts[0].shape(), parts[0].encoding().without_widths());
    let ty = if shape.is_empty() { element.to_string() } else { format!("{element}{shape:?} {format}") };
    let value = match reduction {
        Reduction::Sum => "a + b + c",
        Reduction::Prod => "a * b * c",
        Reduction::Min | Reduction::All => "min(min(a, b), c)",
        Reduction::Max | Reduction::Any => "max(max(a, b), c)",
    };
    let source = format!("kernel k(a: {ty}, b: {ty}, c: {ty}) -> (all: {ty}) {{ all = {value} }}");
    let kernel = Kernel::compile(&source, &CompileSettings { sizes: Vec::new(), ..settings.clone() })?;
    Ok(call(kernel, &Vec::from_iter(parts.iter().copied().cloned()))?.remove(0))
}
