//! Runs a kernel through one of its splits: in parts, whose results are then combined.

use std::hash::{DefaultHasher, Hash, Hasher};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use sparsec_compiler::{ClusterSplit, Combination, CompileSettings, Error, Kernel};
use sparsec_dialects::Reduction;
use sparsec_runtime::Tensor;

use crate::harness::call;

pub fn run(source: &str, settings: &CompileSettings, arguments: &[Tensor]) -> Result<Vec<Tensor<'static>>, Error> {
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    let (random, whole) = (&mut Random::seed_from_u64(hasher.finish()), Kernel::compile(source, settings)?);
    whole.check(&Vec::from_iter(arguments))?;
    let number = match whole.splits()?.len() {
        0 => return Err(Error::Upstream("the kernel does not split".into())),
        count => random.random_range(..count),
    };
    let ClusterSplit { operands, results, step, .. } = whole.splits()?.swap_remove(number);
    let size = operands.iter().find_map(|&(param, axis)| Some(arguments[param].shape()[axis?])).expect("one is cut");
    let mut bounds = [0, random.random_range(..=size) / step * step, random.random_range(..=size) / step * step, size];
    bounds.sort();

    let part = |range: &[usize]| {
        let kernel = whole.splits()?.swap_remove(number).kernel;
        let piece = |(&(param, axis), declared): (&(usize, Option<usize>), &sparsec_compiler::Parameter)| match axis {
            Some(axis) => declared.convert(&arguments[param].slice(axis, range[0]..range[1])?),
            None => Ok(arguments[param].clone()),
        };
        let pieces = operands.iter().zip(&kernel.signature().params).map(piece).collect::<Result<Vec<_>, _>>()?;
        call(kernel, &pieces)
    };
    let parts = bounds.windows(2).map(part).collect::<Result<Vec<_>, _>>()?;
    let combined = |(place, combination): (usize, Combination)| {
        let own = Vec::from_iter(parts.iter().map(|results| &results[place]));
        let combined = match combination {
            Combination::Concatenate(axis) => Tensor::concatenate(&own, axis)?,
            Combination::Reduce(reduction) => reduce(reduction, &own, settings)?,
            Combination::Same => own[0].clone(),
        };
        Ok(whole.signature().results[place].convert(&combined)?)
    };
    results.into_iter().enumerate().map(combined).collect()
}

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
