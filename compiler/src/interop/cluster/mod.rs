//! Finds the ways to divide a kernel along one index into parts that share no memory, so that the workers of a cluster
//! can each compute one part. Dask uses this.
//!
//! A result can be divided along any of its axes, and its parts are then concatenated. If it is a reduction, it can
//! also be divided along a reduced index, and its parts are then reduced. So `y[i] = sum[j](a[i, j] * x[j])` has two
//! cluster splits:
//!
//! ```text
//! along i:  cut the rows of a; pass x whole     y is the concatenation of the parts
//! along j:  cut the columns of a, and cut x     y is the sum of the parts
//! ```
//!
//! A kernel may have several results. Each cluster split starts from one axis of one parameter, called the seed, and
//! divides every result in a way that cuts that axis. If a result has no such way, every part computes all of that
//! result.

mod part;

use std::sync::Arc;

use sparsec_dialects::{Dim, Function, Reduction};

use self::part::PartBuilder;
use crate::KernelSignature;
use crate::tensor::{Expr, Factoring, IndexVar, Loop, Program, Statement, Step, TensorVar};

/// How the parts of a result are combined into the whole result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PartCombination {
    /// Join the parts along this axis.
    Concatenate(usize),
    /// Reduce the parts element by element.
    Reduce(Reduction),
    /// Every part computes the whole result, so take any of them.
    Same,
}

/// One way to divide a kernel among workers. `K` is an IR function at first, which the driver turns into a kernel.
pub struct ClusterSplit<K> {
    /// The kernel that computes one part.
    pub kernel: K,
    /// The name of the index along which the work is divided.
    pub index: Arc<str>,
    /// For each parameter of `kernel`: the position of the whole kernel's parameter that supplies it, and the axis
    /// along which that is cut (`None` if it is passed whole).
    pub operands: Vec<(usize, Option<usize>)>,
    pub results: Vec<PartCombination>,
    /// Each cut must be at a multiple of this number, so that no cut goes through a block of a blocked format.
    pub step: usize,
}

/// One way to divide one result.
struct ResultDivision {
    /// The statement that computes the result.
    statement: Statement,
    index: IndexVar,
    combination: PartCombination,
}

/// Lists the cluster splits of `program`. `is_simulated` says that the target is a simulator, whose sums must stay as
/// the simulated hardware does them.
pub fn splits(program: &Program, signature: &KernelSignature, is_simulated: bool) -> Vec<ClusterSplit<Function>> {
    let new_builder = || PartBuilder::new(program, signature, is_simulated);
    let with_cuts = |division: ResultDivision| {
        let mut builder = new_builder();
        builder.divide(&division).map(|_| (division, builder.cut_params()))
    };
    // For each result: the divisions that are possible, each with the axes of parameters that it cuts.
    let options_by_result = Vec::from_iter(
        program
            .results
            .iter()
            .map(|result| Vec::from_iter(candidate_divisions(program, result).into_iter().filter_map(with_cuts))),
    );
    let (mut tried, mut splits) = (Vec::new(), Vec::new());
    for seed in options_by_result.iter().flatten().flat_map(|(_, cuts)| cuts) {
        let choice = Vec::from_iter(
            options_by_result.iter().map(|options| options.iter().position(|(_, cuts)| cuts.contains(seed))),
        );
        if !tried.contains(&choice) {
            let chosen = Vec::from_iter(
                choice
                    .iter()
                    .zip(&options_by_result)
                    .map(|(position, options)| position.map(|position| &options[position].0)),
            );
            splits.extend(build_split(new_builder(), program, &chosen));
            tried.push(choice);
        }
    }
    splits
}

/// Builds the cluster split that divides each result as `divisions` says. A result with no division stays whole.
fn build_split(
    mut builder: PartBuilder,
    program: &Program,
    divisions: &[Option<&ResultDivision>],
) -> Option<ClusterSplit<Function>> {
    let part_of = |(result, division): (&TensorVar, &Option<&ResultDivision>)| match division {
        Some(division) => builder.divide(division),
        None => Some(result.clone()),
    };
    let results = program.results.iter().zip(divisions).map(part_of).collect::<Option<Vec<_>>>()?;
    let step = builder.step();
    let (part, operands) = builder.finish(results);
    Some(ClusterSplit {
        kernel: part.write(),
        index: divisions.iter().flatten().next().expect("some result cuts the seed").index.name.clone(),
        operands,
        results: divisions
            .iter()
            .map(|division| division.map_or(PartCombination::Same, |division| division.combination))
            .collect(),
        step,
    })
}

/// The statement that computes `tensor`, or `None` for a parameter.
fn defining_statement<'p>(program: &'p Program, tensor: &TensorVar) -> Option<&'p Statement> {
    program.steps.iter().filter_map(Step::as_statement).find(|statement| statement.result == *tensor)
}

/// The candidate ways to divide `result`: along each of its axes, then along each index that it reduces over.
fn candidate_divisions(program: &Program, result: &TensorVar) -> Vec<ResultDivision> {
    let Some(statement) = defining_statement(program, result) else { return Vec::new() };
    let along = |(axis, index): (usize, &IndexVar)| ResultDivision {
        statement: statement.clone(),
        index: index.clone(),
        combination: PartCombination::Concatenate(axis),
    };
    let mut candidates = Vec::from_iter(statement.indices.iter().enumerate().map(along));

    // Look through copies, so that a copy of a reduction can be divided along the reduced indices too.
    let mut body = statement.whole_body();
    while let Expr::Read(access) = &body
        && let Some(copied) = defining_statement(program, &access.tensor)
        && access.constraints().next().is_none()
        && (access.is_dense() || !copied.result.ty.encoding.levels().iter().any(|level| level.is_full()))
    {
        body = copied.whole_body().substitute(&access.bindings(&copied.indices));
    }
    if let Some(Factoring { reduction, loops, .. }) = Factoring::of_whole_body(&body) {
        let combination = PartCombination::Reduce(reduction);
        let over = |index| ResultDivision { statement: statement.with_body(body.clone()), index, combination };
        candidates.extend(Loop::indices(loops).into_iter().map(over));
    }
    candidates.retain(|division| division.index.size != Dim::Fixed(1));
    candidates
}
