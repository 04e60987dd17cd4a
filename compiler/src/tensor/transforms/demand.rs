//! Demand propagation: computes a value only where it is read.
//!
//! ```text
//! let t[i, j] = sum[k](x[i, k] * x[j, k])      let t[i, j] = where(stored(a[i, j]), sum[k](x[i, k] * x[j, k]), 0)
//! y[i, j] = a[i, j] * t[i, j] * t[i, j]        y[i, j] = a[i, j] * t[i, j] * t[i, j]
//! ```
//!
//! `t` had N x N entries, and now has the pattern of `a`. A *mask* of a read is a sparse access that must be present
//! for the value read to matter. Masks are collected from the results backwards, so they reach through any number of
//! `let`s, uses and reductions. A `let` that is read at few of its points is then either stored at the entries of a
//! mask that all its reads share, or, if it has no such mask or is cheap, computed anew by each read.

use rustc_hash::FxHashMap;
use sparsec_dialects::Number;

use super::context::TransformContext;
use super::inline::{self, LetDefinition};
use crate::tensor::{
    Access, Expr, Fill, IndexVar, Indexed, Leaf, Loop, Operator, Presence, Program, Statement, Step, Subscript,
    TensorVar, live_steps,
};

pub const NAME: &str = "demand";

/// A `let` that is read under more sets of masks than this is taken to be read everywhere, which keeps the analysis
/// linear.
const MAX_SAMPLES: usize = 8;

/// Sparse accesses that are all present wherever some value matters.
#[derive(Clone, Default, PartialEq)]
struct Masks(Vec<Access>);

impl Presence for Masks {
    fn everywhere() -> Masks {
        Masks::default()
    }

    fn both(mut self, other: Masks) -> Masks {
        let added: Vec<Access> = other.0.into_iter().filter(|mask| !self.0.contains(mask)).collect();
        self.0.extend(added);
        self
    }

    fn either(mut self, other: Masks) -> Masks {
        self.0.retain(|mask| other.0.contains(mask));
        self
    }

    fn over_reduction(mut self, loops: &[Loop]) -> Masks {
        self.0.retain(|mask| !loops.iter().any(|inner| mask.uses(&inner.index)));
        self
    }
}

impl Masks {
    /// The masks whose indices are all among `from`, with each of those renamed to the one at its place in `to`.
    fn renamed(&self, from: &[Subscript], to: &[Subscript]) -> Masks {
        let rename = |subscript: &Subscript| {
            let new = &to[from.iter().position(|old| old == subscript)?];
            matches!(new, Subscript::Index(_)).then(|| new.clone())
        };
        let rename_mask = |mask: &Access| {
            Some(Access {
                tensor: mask.tensor.clone(),
                subscripts: mask.subscripts.iter().map(rename).collect::<Option<_>>()?,
            })
        };
        Masks(self.0.iter().filter_map(rename_mask).collect())
    }
}

/// Some points of a `let` that are read.
#[derive(Clone, PartialEq)]
struct Sample {
    /// In terms of the indices of the `let`'s own statement.
    masks: Masks,
    /// The estimated share of the `let`'s points.
    share: f64,
}

/// Where the program reads one `let`.
#[derive(Default)]
struct Demand {
    samples: Vec<Sample>,
    reads: usize,
    /// Whether some read is not at plain, distinct indices, and so could not step through sparse levels.
    has_indirect_reads: bool,
}

pub fn run(program: &Program, context: &mut TransformContext) -> Program {
    let statements = || program.steps.iter().filter_map(Step::as_statement);
    let mut analysis = DemandAnalysis {
        context,
        definitions: statements().map(|statement| (&statement.result, statement)).collect(),
        patterns: FxHashMap::default(),
        demands: FxHashMap::default(),
    };
    for statement in statements() {
        let masks = analysis.masks_of_presence(&statement.body);
        analysis.patterns.extend(inline::stores_just_its_pattern(statement).then_some((&statement.result, masks)));
    }
    let lets = inline::inlinable_lets(program);
    for statement in statements().rev() {
        let demand = analysis.demands.get(&statement.result).filter(|_| lets.contains(&statement.result));
        let share = |demand: &Demand| demand.samples.iter().map(|sample| sample.share).sum::<f64>();
        let density = analysis.context.estimates.entries(&statement.result)
            / analysis.context.estimates.points_of(&statement.indices);
        let is_sampled = |demand: &&Demand| {
            analysis.context.is_implicit(&statement.result)
                && demand.samples.len() <= MAX_SAMPLES
                && analysis.context.is_small_share(share(demand) / density)
        };
        let samples = demand.filter(is_sampled).map(|demand| demand.samples.clone());
        if samples.is_none() {
            analysis.demands.remove(&statement.result);
        }
        let samples = samples.unwrap_or_else(|| vec![Sample { masks: Masks::default(), share: 1.0 }]);
        analysis.visit(&statement.body, &statement.indices, &samples);
    }
    let DemandAnalysis { mut demands, .. } = analysis;
    demands.retain(|tensor, _| lets.contains(tensor));
    restrict(program, &demands, context)
}

struct DemandAnalysis<'a> {
    context: &'a TransformContext,
    definitions: FxHashMap<&'a TensorVar, &'a Statement>,
    /// For each sparse `let`, the masks that are present wherever it is, in terms of its statement's indices.
    patterns: FxHashMap<&'a TensorVar, Masks>,
    demands: FxHashMap<TensorVar, Demand>,
}

impl DemandAnalysis<'_> {
    /// The accesses that are present wherever `expr` is. A sparse `let` brings those that it was made from, which exist
    /// earlier.
    fn masks_of_presence(&self, expr: &Expr) -> Masks {
        expr.presence(&mut |leaf| match leaf {
            Leaf::Access(access) if !access.is_dense() => {
                let inherited = self.patterns.get(&access.tensor).map(|masks| {
                    masks.renamed(&self.definitions[&access.tensor].target().subscripts, &access.subscripts)
                });
                let direct = Masks(Vec::from_iter(access.has_distinct_indices().then(|| access.clone())));
                inherited.unwrap_or_default().both(direct)
            }
            _ => Masks::default(),
        })
    }

    /// Records each read in `expr`, which is evaluated at these `samples` of the `outer` indices of its statement.
    fn visit(&mut self, expr: &Expr, outer: &[IndexVar], samples: &[Sample]) {
        if let Expr::Read(access) = expr {
            return self.record_read(access, outer, samples);
        }
        // An absent value is its fill value whatever its operands are, and `where` ignores the branch that it does not
        // take.
        let masks = self.masks_of_presence(expr);
        for (position, operand) in expr.children().iter().enumerate() {
            let masks = match expr {
                Expr::Apply(Operator::WHERE, operands) if position == 1 && operands[0].fill() == Fill::ZERO => {
                    masks.clone().both(self.masks_of_presence(&operands[0]))
                }
                _ => masks.clone(),
            };
            let narrow = |sample: &Sample| Sample { masks: sample.masks.clone().both(masks.clone()), ..*sample };
            self.visit(operand, outer, &Vec::from_iter(samples.iter().map(narrow)));
        }
    }

    fn record_read(&mut self, access: &Access, outer: &[IndexVar], samples: &[Sample]) {
        let Some(definition) = self.definitions.get(&access.tensor) else { return };
        let (estimates, demand) = (&self.context.estimates, self.demands.entry(access.tensor.clone()).or_default());
        let points = estimates.points_of(&definition.indices);
        for sample in samples {
            let masks = sample.masks.renamed(&access.subscripts, &definition.target().subscripts);
            // A gather may read few points though it has no mask, and so may a statement that is itself only sampled.
            let indices = access.indices();
            let is_one_for_one = indices.len() == outer.len() && access.is_bound(outer);
            let reached = estimates.points_of(&indices) * if is_one_for_one { sample.share } else { 1.0 };
            let share = masks.0.iter().map(|mask| density(mask, self.context)).fold(reached / points, f64::min);
            let sample = Sample { masks, share };
            if demand.samples.len() <= MAX_SAMPLES && !demand.samples.contains(&sample) {
                demand.samples.push(sample);
            }
        }
        demand.reads += 1;
        demand.has_indirect_reads |= !access.has_distinct_indices();
    }
}

fn density(mask: &Access, context: &TransformContext) -> f64 {
    context.estimates.entries(&mask.tensor) / context.estimates.points(&mask.tensor.ty.shape)
}

/// `program`, with each `let` among `demands` computed only where it is read.
fn restrict(program: &Program, demands: &FxHashMap<TensorVar, Demand>, context: &mut TransformContext) -> Program {
    let (mut replacements, mut steps) = (FxHashMap::default(), Vec::<Step>::new());
    for step in &program.steps {
        let Step::Compute(statement) = step else {
            steps.push(step.clone());
            continue;
        };
        let statement = inline::substitute(statement, &replacements).unwrap_or_else(|| statement.clone());
        let Some(demand) = demands.get(&statement.result) else {
            steps.push(Step::Compute(statement));
            continue;
        };
        let exists = |tensor: &TensorVar| {
            program.params.contains(tensor)
                || steps.iter().filter_map(Step::as_statement).any(|made| made.result == *tensor)
        };
        let is_worth_storing = demand.reads > 1 && !demand.has_indirect_reads && !inline::is_cheap(&statement.body);
        let common = demand.samples.iter().map(|sample| sample.masks.clone()).reduce(Masks::either).unwrap_or_default();
        // The planner would have to convert a mask in blocks wherever it met the temporary.
        let usable = common
            .0
            .iter()
            .filter(|mask| is_worth_storing && mask.tensor.ty.encoding.is_plain() && exists(&mask.tensor));
        let replacement = match usable.min_by(|a, b| density(a, context).total_cmp(&density(b, context))) {
            Some(mask) => {
                let (sampled, value) = sample_at(&statement, mask);
                context.note(
                    NAME,
                    &statement.result,
                    format!("is computed only at the entries of {}", mask.tensor.name),
                );
                context.record(&sampled);
                steps.push(Step::Compute(sampled));
                LetDefinition { indices: statement.indices.clone(), value }
            }
            None => {
                if demand.reads > 1 {
                    context.note(
                        NAME,
                        &statement.result,
                        "is computed at each of its reads, which reach few of its points",
                    );
                }
                LetDefinition::of(&statement)
            }
        };
        replacements.insert(statement.result.clone(), replacement);
        // A read that cannot be replaced still needs the whole.
        steps.push(Step::Compute(statement));
    }
    Program { steps: live_steps(steps, &program.results), ..program.clone() }
}

/// A statement that computes what `statement` does at the entries of `mask` alone, and the value to read in its place.
fn sample_at(statement: &Statement, mask: &Access) -> (Statement, Expr) {
    let Statement { result, indices, body, location, .. } = statement;
    let (body, fill) = match body.fill() {
        Fill::Absent(fill) => (body.clone(), fill),
        _ => (body.clone().into_full(), Number::ZERO),
    };
    let is_in_the_mask = Expr::apply(Operator::Stored, [Expr::Read(mask.clone())]);
    let masked = Expr::apply(Operator::WHERE, [is_in_the_mask, body.clone(), Expr::Literal(fill, body.element())]);
    let (sampled, read) = Statement::temporary(&result.name, indices.clone(), masked, *location);
    // Readers must still take a dense `let` to be present everywhere, or the patterns of their results would change.
    (sampled, if body.is_full() { read.into_full() } else { read })
}
