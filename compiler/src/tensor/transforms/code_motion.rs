//! Code motion on whole tensors: stores a part of a statement that would otherwise be computed many times over.
//!
//! ```text
//! y[j] = sum[i](rank[i] * share[i] * a[i, j])        let t[i] = rank[i] * share[i]        once for each i, not each entry
//! x'[i] = r[i] / a[i, i]                             let t[i] = a[i, i]                   once for all iterations
//! ```
//!
//! Parts are taken as they are written, so no product is regrouped.

use rustc_hash::FxHashSet;

use super::context::TransformContext;
use super::inline;
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Program, Statement, Step, TensorVar};

pub const NAME: &str = "temporaries";

/// A part of a sparse sum's term is stored if the sum would compute each of its values this many times.
const REUSES: f64 = 4.0;

pub fn run(program: &Program, context: &mut TransformContext) -> Program {
    let (unchanging, mut steps) = (program.unchanging_tensors(), Vec::new());
    for step in &program.steps {
        let Some(statement) = step.as_statement().filter(|it| !unchanging.contains(&it.result) && !it.is_range_checked)
        else {
            steps.push(step.clone());
            continue;
        };
        let mut motion = CodeMotion { context, unchanging: &unchanging, statement, steps: &mut steps };
        let body = motion.operands_of(&statement.body, &statement.indices, 0.0);
        steps.push(Step::Compute(statement.with_body(body)));
    }
    Program { steps, ..program.clone() }
}

struct CodeMotion<'a> {
    context: &'a mut TransformContext,
    unchanging: &'a FxHashSet<TensorVar>,
    statement: &'a Statement,
    steps: &'a mut Vec<Step>,
}

impl CodeMotion<'_> {
    /// Returns `expr` with parts of it read from temporaries. It is inside loops over `enclosing`. `terms` is how many
    /// the innermost sum has, if that is sparse, and otherwise 0.
    fn operands_of(&mut self, expr: &Expr, enclosing: &[IndexVar], terms: f64) -> Expr {
        if let Expr::Reduce(_, loops, term) = expr {
            let inside = [enclosing, &Loop::indices(loops)].concat();
            let is_sparse = term.accesses().iter().any(|access| !access.is_dense()) && !term.is_full();
            let terms = if is_sparse { self.context.estimates.entries_of(term, &inside) } else { 0.0 };
            return expr.map_children(|term| self.operands_of(term, &inside, terms));
        }
        expr.map_children(|operand| {
            self.stored(operand, enclosing, terms).unwrap_or_else(|| self.operands_of(operand, enclosing, terms))
        })
    }

    /// If it pays to store `part`, adds a statement that does, and returns a read of its result.
    fn stored(&mut self, part: &Expr, enclosing: &[IndexVar], terms: f64) -> Option<Expr> {
        let indices = Vec::from_iter(enclosing.iter().filter(|index| part.uses(index)).cloned());
        let (estimates, accesses) = (&self.context.estimates, part.accesses());
        let points = estimates.points_of(&indices);
        // Such as `a[i, i]`.
        let repeats_an_index =
            |access: &Access| access.indices().len() < access.subscripts.len() && access.constraints().next().is_none();
        let is_a_search =
            !indices.is_empty() && matches!(part, Expr::Read(access) if !access.is_dense() && repeats_an_index(access));
        let is_costly = !inline::is_as_cheap_as_a_load(part) && !indices.is_empty() && !accesses.is_empty();
        let is_repeated = is_costly
            && part.reads_only_dense_tensors()
            && !part.has_reduction()
            && part.is_full()
            && points * REUSES <= terms;
        let mut is_invariant =
            (is_a_search || is_costly && part.any(&mut |node| node.is_a_function())) && indices.len() == 1;
        part.walk_accesses(&mut |access, _| is_invariant &= self.unchanging.contains(&access.tensor));
        ((is_repeated || is_invariant) && points <= estimates.max_stored_values && !part.tests_padding())
            .then_some(())?;
        let Statement { result, location, .. } = self.statement;
        let (stored, read) = Statement::for_part(&format!("{}_factor", result.name), &indices, part, *location);
        self.context.note(
            NAME,
            result,
            format!("reads from {} what it would compute again and again", stored.result.name),
        );
        self.context.record(&stored);
        self.context.must_store.insert(stored.result.clone());
        self.steps.push(Step::Compute(stored));
        Some(read)
    }
}
