//! Where the entries of each sparse tensor lie, which is what tiles are balanced by.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;
use sparsec_compiler::Error;
use sparsec_compiler::driver::pipeline::Pipeline;
use sparsec_compiler::planner::{Guidance, Optimisation};
use sparsec_compiler::tensor::{Program, Step, TensorVar};
use sparsec_dialects::FunctionAttributes;

use sparsec_runtime as runtime;

/// The stored blocks of a tensor, or its entries.
#[derive(Default)]
pub struct Pattern {
    /// For each dimension, the first coordinate of each.
    pub coordinates: Vec<Vec<u64>>,
    /// How many values each has.
    pub area: u64,
    sorted: Vec<OnceCell<Vec<u64>>>,
}

impl Pattern {
    pub fn new(coordinates: Vec<Vec<u64>>, area: u64) -> Pattern {
        Pattern { sorted: vec![OnceCell::new(); coordinates.len()], coordinates, area }
    }

    fn of(tensor: &runtime::Tensor) -> Result<Pattern, Error> {
        let (mut coordinates, encoding) = (tensor.entries()?.coordinates, tensor.encoding());
        let sides: Vec<u64> =
            (0..coordinates.len()).map(|own| if encoding.has_windows() { encoding.block(own) } else { 1 }).collect();
        if sides.iter().any(|&side| side > 1) {
            let is_first =
                |entry: usize| coordinates.iter().zip(&sides).all(|(all, &side)| all[entry].is_multiple_of(side));
            let firsts: Vec<usize> = (0..coordinates[0].len()).filter(|&entry| is_first(entry)).collect();
            coordinates = coordinates.iter().map(|all| firsts.iter().map(|&entry| all[entry]).collect()).collect();
        }
        Ok(Pattern::new(coordinates, sides.iter().product()))
    }

    pub fn blocks(&self) -> u64 {
        self.coordinates.first().map_or(0, Vec::len) as u64
    }

    pub fn entries(&self) -> f64 {
        self.blocks() as f64 * self.area as f64
    }

    /// How many entries lie before `coordinate` along a `dimension`.
    pub fn before(&self, dimension: usize, coordinate: u64) -> u64 {
        let sort = || {
            let mut all = self.coordinates[dimension].clone();
            all.sort_unstable();
            all
        };
        self.sorted[dimension].get_or_init(sort).partition_point(|&own| own < coordinate) as u64 * self.area
    }
}

pub type Patterns = FxHashMap<TensorVar, Pattern>;

/// The pattern of each sparse argument and of each sparse tensor that `program` makes. For those it runs on the `host`.
pub fn find(program: &Program, arguments: &[&runtime::Tensor], host: &Pipeline) -> Result<Patterns, Error> {
    let is_sparse = |tensor: &&TensorVar| !tensor.ty.encoding.is_dense();
    let given = program.params.iter().zip(arguments).filter(|(param, _)| is_sparse(param));
    let mut patterns: Patterns =
        given.map(|(param, tensor)| Ok((param.clone(), Pattern::of(tensor)?))).collect::<Result<_, Error>>()?;
    let results: Vec<TensorVar> =
        program.steps.iter().filter_map(Step::as_statement).map(|own| &own.result).filter(is_sparse).cloned().collect();
    if results.is_empty() {
        return Ok(patterns);
    }
    let entry_estimates = program.attributes.entry_estimates.clone();
    let mut attributes = FunctionAttributes { entry_estimates, ..FunctionAttributes::default() };
    Guidance { disabled: vec![Optimisation::Padding], ..Guidance::default() }.apply_to(&mut attributes);
    let function = Program { results: results.clone(), attributes, ..program.clone() }.write();
    // SAFETY: the program was specialised for just the sizes and widths of these arguments, which have been checked.
    let made = unsafe { host.run_once(function, arguments, host.machine.parallelism() as usize) }?;
    for (result, tensor) in results.into_iter().zip(made) {
        patterns.insert(result, Pattern::of(&tensor)?);
    }
    Ok(patterns)
}
