//! Common subexpression elimination: computes a `let` or a reduction once, however often the program writes it.
//!
//! ```text
//! y[i] = sum[j](a[i, j]) * tanh(sum[k](a[i, k]))        let y_common[i] = sum[j](a[i, j])
//!                                                       y[i] = y_common[i] * tanh(y_common[i])
//! ```
//!
//! Two expressions are the same if they differ only in the names of their indices. Repeated elementwise work within a
//! statement is left to the pass `cse` on loops, which needs no temporary.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::MAX_RANK;

use super::context::TransformContext;
use super::inline;
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Program, Statement, Step, Subscript, TensorVar};

pub const NAME: &str = "cse";

/// A table whose keys are expressions, as functions of a list of their free indices.
struct ExprTable<T> {
    /// The indices that keys are renamed to: those at each place in the list of bound indices, one for each size.
    standard: Vec<Vec<IndexVar>>,
    /// By the tensors that a key reads.
    entries: FxHashMap<Vec<TensorVar>, Vec<(Expr, T)>>,
}

impl<T> ExprTable<T> {
    fn new() -> ExprTable<T> {
        ExprTable { standard: Vec::new(), entries: FxHashMap::default() }
    }

    /// Binds each of `indices` to the next standard index, and returns those.
    fn bind(&mut self, indices: &[IndexVar], bindings: &mut Vec<(IndexVar, Subscript)>) -> Vec<IndexVar> {
        self.standard.resize(self.standard.len().max(bindings.len() + indices.len()), Vec::new());
        let bind = |index: &IndexVar| {
            let known = &mut self.standard[bindings.len()];
            let is_alike = |other: &&IndexVar| (&other.size, other.sum_facts) == (&index.size, index.sum_facts);
            let standard = known.iter().find(is_alike).cloned().unwrap_or_else(|| {
                known.push(index.with_sum_facts(index.sum_facts));
                known[known.len() - 1].clone()
            });
            bindings.push((index.clone(), Subscript::Index(standard.clone())));
            standard
        };
        indices.iter().map(bind).collect()
    }

    fn renamed(&mut self, expr: &Expr, bindings: &[(IndexVar, Subscript)]) -> Expr {
        match expr {
            Expr::Reduce(reduction, loops, term) => {
                let mut bindings = bindings.to_vec();
                let indices = self.bind(&Loop::indices(loops), &mut bindings);
                Expr::reduce(*reduction, &indices, self.renamed(term, &bindings))
            }
            Expr::Apply(..) => expr.map_children(|child| self.renamed(child, bindings)),
            _ => expr.substitute(bindings),
        }
    }

    /// The item for `expr` as a function of `indices`, which is `initial` if the table has not seen it.
    fn entry(&mut self, expr: &Expr, indices: &[IndexVar], initial: T) -> &mut T {
        let mut bindings = Vec::new();
        self.bind(indices, &mut bindings);
        let (key, mut tensors) = (self.renamed(expr, &bindings), Vec::new());
        expr.walk_accesses(&mut |access, _| tensors.push(access.tensor.clone()));
        let entries = self.entries.entry(tensors).or_default();
        let position = entries.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            entries.push((key, initial));
            entries.len() - 1
        });
        &mut entries[position].1
    }
}

pub fn run(program: &Program, context: &mut TransformContext) -> Program {
    let program = share_lets(program, context);
    let mut reductions = ExprTable::new();
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        count_reductions(&statement.body, &mut reductions);
    }
    let mut steps = Vec::new();
    for step in &program.steps {
        let shared = step.as_statement().map(|statement| {
            let body = share_reductions(&statement.body, statement, &mut reductions, &mut steps, context);
            Step::Compute(Statement { body, ..statement.clone() })
        });
        steps.push(shared.unwrap_or_else(|| step.clone()));
    }
    Program { steps, ..program }
}

/// `program` without the `let`s that repeat an earlier one.
fn share_lets(program: &Program, context: &mut TransformContext) -> Program {
    fn redirect(expr: &Expr, originals: &FxHashMap<TensorVar, TensorVar>) -> Expr {
        match expr {
            Expr::Read(access) if let Some(original) = originals.get(&access.tensor) => {
                Expr::Read(Access { tensor: original.clone(), ..access.clone() })
            }
            _ => expr.map_children(|child| redirect(child, originals)),
        }
    }
    let (mut definitions, mut originals, mut steps) = (ExprTable::new(), FxHashMap::default(), Vec::new());
    let lets: FxHashSet<TensorVar> = &inline::inlinable_lets(program) - &context.must_store;
    for step in &program.steps {
        let Step::Compute(statement) = step else {
            steps.push(step.clone());
            continue;
        };
        let statement = Statement { body: redirect(&statement.body, &originals), ..statement.clone() };
        let result = &statement.result;
        if lets.contains(result)
            && !statement.is_range_checked
            && let original = definitions.entry(&statement.body, &statement.indices, result.clone())
            && original != result
            && original.ty == result.ty
        {
            // Cheap work is inlined into each reader anyway, so sharing it alone is no reason to plan twice.
            if !inline::is_cheap(&statement.body) {
                context.note(NAME, result, format!("is the same as {}", original.name));
            }
            originals.insert(result.clone(), original.clone());
            continue;
        }
        steps.push(Step::Compute(statement));
    }
    Program { steps, ..program.clone() }
}

/// How often a reduction is written, and the read of its temporary once that has been defined.
#[derive(Default)]
struct Occurrences {
    count: usize,
    temporary: Option<(Vec<IndexVar>, Expr)>,
}

/// Whether `expr` is a reduction that a temporary could hold.
fn can_be_shared(expr: &Expr) -> bool {
    matches!(expr, Expr::Reduce(_, loops, _) if !loops.iter().all(|inner| inner.index.sum_facts.is_single))
        && expr.indices().len() <= MAX_RANK
        && !expr.tests_padding()
}

fn count_reductions(expr: &Expr, reductions: &mut ExprTable<Occurrences>) {
    if can_be_shared(expr) {
        let occurrences = reductions.entry(expr, &expr.indices(), Occurrences::default());
        occurrences.count += 1;
        // What is inside a repeated reduction is computed only once too.
        if occurrences.count > 1 {
            return;
        }
    }
    expr.children().iter().for_each(|child| count_reductions(child, reductions));
}

/// `expr`, a part of `statement`, with a read in place of each repeated reduction. Adds the temporaries to `steps`.
fn share_reductions(
    expr: &Expr,
    statement: &Statement,
    reductions: &mut ExprTable<Occurrences>,
    steps: &mut Vec<Step>,
    context: &mut TransformContext,
) -> Expr {
    let mut is_repeated = false;
    if can_be_shared(expr) {
        let indices = expr.indices();
        let Occurrences { count, temporary } = reductions.entry(expr, &indices, Occurrences::default());
        if let Some((known, read)) = temporary {
            let subscripts = indices.into_iter().map(Subscript::Index);
            return read.substitute(&Vec::from_iter(known.iter().cloned().zip(subscripts)));
        }
        is_repeated = *count > 1;
    }
    let shared = expr.map_children(|child| share_reductions(child, statement, reductions, steps, context));
    if !is_repeated {
        return shared;
    }
    let (name, indices) = (format!("{}_common", statement.result.name), expr.indices());
    let (temporary, read) = Statement::temporary(&name, indices.clone(), shared, statement.location);
    context.note(NAME, &statement.result, "shares a reduction that is written more than once");
    context.record(&temporary);
    steps.push(Step::Compute(Statement { is_range_checked: statement.is_range_checked, ..temporary }));
    reductions.entry(expr, &indices, Occurrences::default()).temporary = Some((indices.clone(), read.clone()));
    read
}
