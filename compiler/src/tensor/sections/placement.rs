//! Decides which sections compute each statement.
//!
//! A tensor with a declared format is computed where it is written, and handed on. So is a `let` that several sections
//! read, if it is certain to be small. Any other `let` is computed by each section that reads it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Dim, Number, TensorType};

use super::{LoopTest, NestedProgram, Node, RankNode, Scores};
use crate::tensor::presence_needs::read_for_values_only;
use crate::tensor::transforms::inline;
use crate::tensor::{Access, Expr, Fill, Operator, Program, Statement, Step, TensorVar, live_steps};

/// A dimension of a fixed size up to this is small enough for a dense vector.
const SMALL_SIZE: u64 = 4096;

/// The steps of one section, before it has parameters.
#[derive(Default)]
pub struct SectionDraft {
    pub steps: Vec<Step>,
    /// The tensors that it computes for later actions.
    pub outputs: Vec<TensorVar>,
}

/// The steps as they are written, in order.
#[derive(Default)]
struct WrittenSteps {
    /// Each step with the number of its section.
    steps: Vec<(Step, usize)>,
    /// The sections that compute the same as the one before them, in another format.
    alternatives: FxHashSet<usize>,
    /// The tensors that the flow itself reads.
    handed_on: FxHashSet<TensorVar>,
    /// For each section, how many loops are around it.
    depths: Vec<usize>,
    /// The same for each tensor that the flow itself makes.
    made_at: FxHashMap<TensorVar, usize>,
}

impl WrittenSteps {
    fn add_section(&mut self, steps: impl IntoIterator<Item = Step>, depth: usize) {
        self.steps.extend(steps.into_iter().map(|step| (step, self.depths.len())));
        self.depths.push(depth);
    }

    fn add_nodes(&mut self, nodes: &[Node], depth: usize) {
        for node in nodes {
            self.made_at.extend(match node {
                Node::Nonzero { coordinates, .. } => vec![(coordinates.clone(), depth)],
                Node::Rank(RankNode { values, indices, .. }) => vec![(values.clone(), depth), (indices.clone(), depth)],
                _ => Vec::new(),
            });
            match node {
                Node::Steps(steps) => self.add_section(steps.iter().cloned(), depth),
                Node::Nonzero { mask: read, .. } | Node::Rank(RankNode { scores: Scores::Whole(read), .. }) => {
                    self.handed_on.insert(read.clone());
                }
                Node::Rank(RankNode { scores: Scores::Blocks { dense, sparse, .. }, .. }) => {
                    self.alternatives.extend(sparse.iter().map(|_| self.depths.len() + 1));
                    for statement in [dense].into_iter().chain(sparse) {
                        self.handed_on.insert(statement.result.clone());
                        self.add_section([Step::Compute(Statement::clone(statement))], depth + 1);
                    }
                }
                Node::Loop(repeated) => {
                    self.handed_on
                        .extend(repeated.carried.iter().flat_map(|value| [&value.initial, &value.next]).cloned());
                    if let LoopTest::Counted { bounds, counter } = &repeated.test {
                        self.handed_on.extend(bounds.iter().cloned());
                        self.made_at.insert(counter.clone(), depth + 1);
                    }
                    self.made_at.extend(repeated.carried.iter().map(|value| (value.current.clone(), depth + 1)));
                    self.add_nodes(&repeated.body, depth + 1);
                }
            }
        }
    }
}

/// Returns a draft for each [`Node::Steps`] and each statement of [`Scores::Blocks`], in order.
pub fn place(program: &NestedProgram) -> Vec<SectionDraft> {
    let mut written =
        WrittenSteps { handed_on: program.outline.results.iter().cloned().collect(), ..Default::default() };
    written.add_nodes(&program.nodes, 0);
    // A reader computes these once, in its setup. Handed on, they would be computed in each call or iteration.
    let mut moved = invariant_lets(program, &written);
    let WrittenSteps { mut steps, depths, alternatives, mut handed_on, .. } = written;
    let mut drafts = Vec::from_iter(depths.iter().map(|_| SectionDraft::default()));
    let (mut readers, mut homes) = (FxHashMap::<TensorVar, BTreeSet<usize>>::default(), Vec::new());
    let (mut stays, mut views) = (program.declared.clone(), FxHashMap::default());
    while let Some((step, home)) = steps.pop() {
        let readers_of = |tensor: &TensorVar| readers.get(tensor).cloned().unwrap_or_default();
        let sections = match &step {
            // A check goes along with the integers that it checks.
            Step::Check(check) if stays.contains(&check.gather.access.tensor) => [home].into(),
            Step::Check(check) => readers_of(&check.gather.access.tensor).into_iter().chain([home]).collect(),
            Step::Compute(statement) => {
                let (result, readers) = (&statement.result, readers_of(&statement.result));
                let is_shared = readers.iter().filter(|reader| !alternatives.contains(reader)).count() > 1
                    && !moved.contains(result)
                    && !inline::is_as_cheap_as_a_load(&statement.body)
                    && is_small(&result.ty, program);
                if readers.is_empty() && !handed_on.contains(result) {
                    continue;
                } else if stays.contains(result)
                    || handed_on.contains(result)
                    || is_shared && result.ty.encoding.is_dense()
                {
                    homes.push((result.clone(), home));
                    [home].into()
                } else if is_shared && let Some([values, mask, view]) = with_a_mask(statement) {
                    stays.insert(values.result.clone());
                    moved.extend([mask.result.clone(), view.result.clone()]);
                    // Out of range, a dense tensor reads as 0.
                    views.extend(
                        (result.ty.fill() == Number::ZERO || !is_read_out_of_range(result, &drafts))
                            .then(|| (result.clone(), values.result.clone())),
                    );
                    steps.extend([values, mask, view].map(|statement| (Step::Compute(statement), home)));
                    continue;
                } else {
                    readers
                }
            }
        };
        step.inputs().into_iter().for_each(|(input, _)| readers.entry(input.clone()).or_default().extend(&sections));
        sections.iter().for_each(|&section| drafts[section].steps.push(step.clone()));
    }
    // What a section reads from earlier ones is known only once its own outputs are.
    for (section, draft) in drafts.iter_mut().enumerate().rev() {
        let own = homes.iter().rev().filter(|(tensor, home)| *home == section && handed_on.contains(tensor));
        draft.outputs = own.map(|(tensor, _)| tensor.clone()).collect();
        draft.steps.reverse();
        draft.drop_needless_masks(&program.outline, &views);
        handed_on.extend(draft.inputs());
    }
    drafts
}

impl SectionDraft {
    /// The tensors that the section reads and does not compute, in order of first use.
    pub fn inputs(&self) -> Vec<TensorVar> {
        let mut seen = FxHashSet::from_iter(self.steps.iter().filter_map(Step::as_statement).map(|it| &it.result));
        self.steps
            .iter()
            .flat_map(Step::inputs)
            .filter(|(input, _)| seen.insert(input))
            .map(|(it, _)| it.clone())
            .collect()
    }

    /// Replaces each of the `views` by its values, unless the section depends on its pattern. Removes dead steps.
    fn drop_needless_masks(&mut self, outline: &Program, views: &FxHashMap<TensorVar, TensorVar>) {
        let program =
            Program { steps: std::mem::take(&mut self.steps), results: self.outputs.clone(), ..outline.clone() };
        let needless = read_for_values_only(&program, &inline::inlinable_lets(&program));
        let unmasked = views.iter().filter(|(view, _)| needless.contains(*view));
        let program = unmasked.fold(program, |program, (view, values)| {
            let read = |access: &Access| Expr::Read(Access { tensor: values.clone(), ..access.clone() });
            program.map_statements(|statement| statement.with_body(statement.body.replace_reads(view, &read)))
        });
        self.steps = live_steps(program.steps, &self.outputs);
    }
}

fn is_read_out_of_range(tensor: &TensorVar, drafts: &[SectionDraft]) -> bool {
    let statements = drafts.iter().flat_map(|draft| &draft.steps).filter_map(Step::as_statement);
    let mut accesses = statements.flat_map(|statement| statement.body.accesses());
    accesses.any(|access| access.tensor == *tensor && access.constraints().next().is_some())
}

/// The `let`s that depend only on `static` parameters, or on nothing that the loop around them changes.
fn invariant_lets(program: &NestedProgram, written: &WrittenSteps) -> FxHashSet<TensorVar> {
    let Program { params, attributes, .. } = &program.outline;
    // How many loops are around the innermost tensor that each depends on. It is `None` for a `static` one.
    let depth_of = |(position, param): (usize, &TensorVar)| {
        (param.clone(), (!attributes.static_params.contains(&position)).then_some(0))
    };
    let mut depths = FxHashMap::from_iter(params.iter().enumerate().map(depth_of));
    depths.extend(written.made_at.iter().map(|(tensor, &depth)| (tensor.clone(), Some(depth))));
    let mut invariant = FxHashSet::default();
    for (step, section) in &written.steps {
        let (Some(Statement { result, .. }), here) = (step.as_statement(), Some(written.depths[*section])) else {
            continue;
        };
        let of_inputs =
            step.inputs().into_iter().map(|(input, _)| depths.get(input).copied().unwrap_or(here)).max().flatten();
        let depth = if program.declared.contains(result) { here } else { of_inputs };
        invariant.extend((depth < here).then(|| result.clone()));
        depths.insert(result.clone(), depth);
    }
    invariant
}

/// Whether a dense tensor with the shape of `ty` is no larger than an array that the program has anyway.
fn is_small(ty: &TensorType, program: &NestedProgram) -> bool {
    let mut declared = program.declared.iter().map(|tensor| &tensor.ty);
    match &ty.shape[..] {
        [] | [Dim::Fixed(..=SMALL_SIZE)] => true,
        [size] => declared.any(|other| {
            other.encoding.levels().iter().any(|level| level.is_full() && other.shape[level.dimension] == *size)
        }),
        shape => declared.any(|other| other.encoding.is_dense() && other.shape == shape),
    }
}

/// Divides a `let` that may be absent into its values, held densely, a mask, and a view that puts the two together.
/// Loops read those far quicker than a sparse vector that is nearly full.
fn with_a_mask(statement: &Statement) -> Option<[Statement; 3]> {
    let (Statement { result, indices, body, location, .. }, Fill::Absent(fill)) = (statement, statement.body.fill())
    else {
        return None;
    };
    let dense = |name: &str, body: Expr| Statement::temporary(name, indices.clone(), body.into_full(), *location);
    let ((values, value), (mask, is_present)) =
        (dense(&result.name, body.clone()), dense(&format!("{}_mask", result.name), body.pattern()));
    let is_present = Expr::apply(Operator::Without(Number::ZERO), [is_present]);
    let view = Expr::apply(Operator::WHERE, [is_present, value, Expr::Literal(fill, body.element())]);
    Some([values, mask, statement.with_body(view)])
}
