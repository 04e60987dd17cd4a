//! The ways in which a kernel's work divides along one index, for parts that share no memory.
//!
//! A result divides along each of its axes, and along each index of a reduction that makes it. A split starts from one axis
//! of one parameter, and divides each result in a way that cuts that axis. Every part computes any other result whole.

mod cutter;

use std::sync::Arc;

use sparsec_dialects::{Dim, Function, Reduction};

use self::cutter::Cutter;
use crate::Signature;
use crate::tensor::{Expr, Factoring, IndexVar, Loop, Program, Statement, Step, TensorVar};

/// How the parts of a result make the whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combination {
    Concatenate(usize),
    Reduce(Reduction),
    Same,
}

/// `K` is a function until the driver has made a kernel of it.
pub struct ClusterSplit<K> {
    /// Computes one part.
    pub kernel: K,
    pub index: Arc<str>,
    /// For each parameter of that kernel, the number of the whole kernel's, and the axis along which it is cut.
    pub operands: Vec<(usize, Option<usize>)>,
    pub results: Vec<Combination>,
    /// Each cut must be at a multiple of this, so that none goes through a block.
    pub step: usize,
}

/// One way to divide one result.
struct Division {
    /// Makes the result.
    statement: Statement,
    index: IndexVar,
    combination: Combination,
}

/// Each way to split `program`. The sums of a kernel that `is_simulated` are left as its machine does them.
pub fn splits(program: &Program, signature: &Signature, is_simulated: bool) -> Vec<ClusterSplit<Function>> {
    let new_cutter = || Cutter::new(program, signature, is_simulated);
    let with_cuts = |division: Division| {
        let mut cutter = new_cutter();
        cutter.divide(&division).map(|_| (division, cutter.cut_params()))
    };
    let ways = Vec::from_iter(
        program.results.iter().map(|own| Vec::from_iter(divisions(program, own).into_iter().filter_map(with_cuts))),
    );
    let (mut tried, mut splits) = (Vec::new(), Vec::new());
    for seed in ways.iter().flatten().flat_map(|(_, cuts)| cuts) {
        let choice = Vec::from_iter(ways.iter().map(|own| own.iter().position(|(_, cuts)| cuts.contains(seed))));
        if !tried.contains(&choice) {
            let chosen = Vec::from_iter(choice.iter().zip(&ways).map(|(way, own)| way.map(|way| &own[way].0)));
            splits.extend(split(new_cutter(), program, &chosen));
            tried.push(choice);
        }
    }
    splits
}

fn split(mut cutter: Cutter, program: &Program, divisions: &[Option<&Division>]) -> Option<ClusterSplit<Function>> {
    let part = |(result, division): (&TensorVar, &Option<&Division>)| match division {
        Some(division) => cutter.divide(division),
        None => Some(result.clone()),
    };
    let results = program.results.iter().zip(divisions).map(part).collect::<Option<Vec<_>>>()?;
    let step = cutter.step();
    let (part, operands) = cutter.finish(results);
    Some(ClusterSplit {
        kernel: part.write(),
        index: divisions.iter().flatten().next().expect("some result cuts the seed").index.name.clone(),
        operands,
        results: divisions.iter().map(|own| own.map_or(Combination::Same, |own| own.combination)).collect(),
        step,
    })
}

fn maker<'p>(program: &'p Program, tensor: &TensorVar) -> Option<&'p Statement> {
    program.steps.iter().filter_map(Step::as_statement).find(|statement| statement.result == *tensor)
}

fn divisions(program: &Program, result: &TensorVar) -> Vec<Division> {
    let Some(statement) = maker(program, result) else { return Vec::new() };
    let along = |(axis, index): (usize, &IndexVar)| Division {
        statement: statement.clone(),
        index: index.clone(),
        combination: Combination::Concatenate(axis),
    };
    let mut all = Vec::from_iter(statement.indices.iter().enumerate().map(along));

    // A copy of a reduction divides as that does.
    let mut body = statement.whole_body();
    while let Expr::Read(access) = &body
        && let Some(copied) = maker(program, &access.tensor)
        && access.constraints().next().is_none()
        && (access.is_dense() || !copied.result.ty.encoding.levels().iter().any(|level| level.is_full()))
    {
        body = copied.whole_body().substitute(&access.bindings(&copied.indices));
    }
    if let Some(Factoring { reduction, loops, .. }) = Factoring::whole(&body) {
        let combination = Combination::Reduce(reduction);
        let over = |index| Division { statement: statement.with_body(body.clone()), index, combination };
        all.extend(Loop::indices(loops).into_iter().map(over));
    }
    all.retain(|division| division.index.size != Dim::Fixed(1));
    all
}
