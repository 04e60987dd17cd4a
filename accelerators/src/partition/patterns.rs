//! Finds where the entries of each sparse tensor lie. The search uses this to give tiles equal numbers of entries, and
//! to size their buffers.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;
use sparsec_compiler::Error;
use sparsec_compiler::driver::pipeline::CompilePipeline;
use sparsec_compiler::planner::{Guidance, Optimisation};
use sparsec_compiler::tensor::{Program, Step, TensorVar};
use sparsec_dialects::FunctionAttributes;

use sparsec_runtime as runtime;

/// The coordinates of a tensor's stored blocks. In a format without blocks, each entry is a block.
#[derive(Default)]
pub struct SparsePattern {
    /// `coordinates[dimension][block]` is the coordinate at which that block starts.
    pub coordinates: Vec<Vec<u64>>,
    /// The entries in each block.
    pub block_entries: u64,
    /// Each list of `coordinates` in ascending order, sorted when it is first needed.
    sorted: Vec<OnceCell<Vec<u64>>>,
}

impl SparsePattern {
    pub fn new(coordinates: Vec<Vec<u64>>, block_entries: u64) -> SparsePattern {
        SparsePattern { sorted: vec![OnceCell::new(); coordinates.len()], coordinates, block_entries }
    }

    fn of(tensor: &runtime::Tensor) -> Result<SparsePattern, Error> {
        let (mut coordinates, encoding) = (tensor.entries()?.coordinates, tensor.encoding());
        let sides: Vec<u64> = (0..coordinates.len())
            .map(|dimension| if encoding.has_windows() { encoding.block(dimension) } else { 1 })
            .collect();
        if sides.iter().any(|&side| side > 1) {
            let starts_a_block =
                |entry: usize| coordinates.iter().zip(&sides).all(|(list, &side)| list[entry].is_multiple_of(side));
            let block_starts: Vec<usize> = (0..coordinates[0].len()).filter(|&entry| starts_a_block(entry)).collect();
            coordinates =
                coordinates.iter().map(|list| block_starts.iter().map(|&entry| list[entry]).collect()).collect();
        }
        Ok(SparsePattern::new(coordinates, sides.iter().product()))
    }

    pub fn blocks(&self) -> u64 {
        self.coordinates.first().map_or(0, Vec::len) as u64
    }

    pub fn entries(&self) -> f64 {
        self.blocks() as f64 * self.block_entries as f64
    }

    /// How many entries lie in blocks that start before `coordinate` in this `dimension`.
    pub fn entries_before(&self, dimension: usize, coordinate: u64) -> u64 {
        let sort = || {
            let mut list = self.coordinates[dimension].clone();
            list.sort_unstable();
            list
        };
        self.sorted[dimension].get_or_init(sort).partition_point(|&start| start < coordinate) as u64
            * self.block_entries
    }
}

pub type Patterns = FxHashMap<TensorVar, SparsePattern>;

/// Returns the pattern of each sparse argument, and of each sparse tensor that `program` computes. If there is such a
/// tensor, this runs the whole program on the `host` to find it.
pub fn find(program: &Program, arguments: &[&runtime::Tensor], host: &CompilePipeline) -> Result<Patterns, Error> {
    let is_sparse = |tensor: &&TensorVar| !tensor.ty.encoding.is_dense();
    let sparse_arguments = program.params.iter().zip(arguments).filter(|(param, _)| is_sparse(param));
    let mut patterns: Patterns = sparse_arguments
        .map(|(param, tensor)| Ok((param.clone(), SparsePattern::of(tensor)?)))
        .collect::<Result<_, Error>>()?;
    let results: Vec<TensorVar> = program
        .steps
        .iter()
        .filter_map(Step::as_statement)
        .map(|statement| &statement.result)
        .filter(is_sparse)
        .cloned()
        .collect();
    if results.is_empty() {
        return Ok(patterns);
    }
    let entry_estimates = program.attributes.entry_estimates.clone();
    let mut attributes = FunctionAttributes { entry_estimates, ..FunctionAttributes::default() };
    Guidance { disabled: vec![Optimisation::Padding], ..Guidance::default() }.apply_to(&mut attributes);
    let function = Program { results: results.clone(), attributes, ..program.clone() }.write();
    // SAFETY: the program was specialised for just the sizes and widths of these arguments, which have been checked.
    let computed = unsafe { host.run_once(function, arguments, host.machine.parallelism() as usize) }?;
    for (result, tensor) in results.into_iter().zip(computed) {
        patterns.insert(result, SparsePattern::of(&tensor)?);
    }
    Ok(patterns)
}
