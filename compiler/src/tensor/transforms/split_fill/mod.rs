//! Splitting the fill: computes "sparse plus something simpler" at the cost of the sparse part.
//!
//! `a + c`, `x - mean` and `a + u @ v.T` have a value at every point, so a loop over one visits all N x N of them. But
//! where the sparse operand is absent, the value is a *background* of lower rank: `c`, `-mean` or `u @ v.T`. Three
//! rewrites use that:
//!
//! - `closed_form`: a reduction along which the background is constant is its stored terms, plus the background times
//!   the number of absent ones.
//! - `distribute`: a sum of a polynomial is a sum for each of its terms, which are sparse or have small factors.
//! - `zero_background`: a background that is one number, such as `0 > t`, is tested once. If it is 0, loops stay
//!   sparse.

mod background;
mod closed_form;
mod distribute;
mod zero_background;

use rustc_hash::FxHashMap;
use sparsec_dialects::Reduction;

use self::background::is_sparse;
use super::context::TransformContext;
use super::inline::{self, LetDefinition};
use crate::tensor::{Expr, Loop, Operator, Program, Statement, Step, live_steps};

pub const NAME: &str = "split-fill";

/// Distributing moves factors across sums, which can overflow where the written order does not. From this growth on,
/// the written order costs over 100 times as much even in dense vectors, and the language lets it go unchecked.
const PROHIBITIVE_GROWTH: f64 = 400.0;

/// `can_check_range` says whether a call can detect an overflow or underflow, and then run the program as it is
/// written.
pub fn run(program: &Program, context: &mut TransformContext, can_check_range: bool) -> Program {
    let (lets, mut implicit, mut steps) = (inline::inlinable_lets(program), FxHashMap::default(), Vec::new());
    for step in &program.steps {
        let Step::Compute(written) = step else {
            steps.push(step.clone());
            continue;
        };
        // The sparse operand and the reduction are often several `let`s apart.
        let expanded = inline::substitute(written, &implicit).unwrap_or_else(|| written.clone());
        let mut splitter =
            FillSplitter { context, statement: written, can_check_range, needs_range_check: false, flags: Vec::new() };
        let body = splitter.rewrite(&expanded.body);
        let FillSplitter { needs_range_check, flags, .. } = splitter;
        if body != expanded.body && inline::is_within_limits(written, &body) {
            context.must_store.extend(flags.iter().map(|flag| flag.result.clone()));
            steps.extend(flags.into_iter().map(Step::Compute));
            steps.push(Step::Compute(Statement { is_range_checked: needs_range_check, ..written.with_body(body) }));
            continue;
        }
        if lets.contains(&written.result) && context.is_implicit(&written.result) && !is_sparse(&expanded.body) {
            implicit.insert(written.result.clone(), LetDefinition::of(&expanded));
        }
        steps.push(step.clone());
    }
    Program { steps: live_steps(steps, &program.results), ..program.clone() }
}

/// Rewrites one statement.
struct FillSplitter<'a> {
    context: &'a mut TransformContext,
    statement: &'a Statement,
    can_check_range: bool,
    needs_range_check: bool,
    /// The statements that must run first, each of which tests a background.
    flags: Vec<Statement>,
}

impl FillSplitter<'_> {
    fn rewrite(&mut self, expr: &Expr) -> Expr {
        let rewritten = match expr {
            Expr::Reduce(reduction, loops, term) if self.context.has_implicit_size(term) => {
                self.rewrite_reduction(*reduction, loops, term)
            }
            Expr::Apply(Operator::Without(fill), operands) if self.context.has_implicit_size(&operands[0]) => {
                let sparse = self.with_background_tested(&operands[0], *fill);
                sparse.map(|sparse| Expr::apply(Operator::Without(*fill), [sparse]))
            }
            _ => None,
        };
        match rewritten {
            Some(rewritten) if expr.is_full() => rewritten.into_full(),
            Some(rewritten) if rewritten.fill() == expr.fill() => rewritten,
            _ => expr.map_children(|child| self.rewrite(child)),
        }
    }

    fn rewrite_reduction(&mut self, reduction: Reduction, loops: &[Loop], term: &Expr) -> Option<Expr> {
        let indices = Loop::indices(loops);
        if let Some(closed) = closed_form::rewrite(reduction, &indices, term, self.context) {
            self.note("is reduced over stored entries, with a closed form for the absent ones");
            return Some(closed);
        }
        if reduction != Reduction::Sum {
            return None;
        }
        let needs_range_check = term.element().part().is_float() && self.context.growth(term) < PROHIBITIVE_GROWTH;
        if (self.can_check_range || !needs_range_check)
            && let Some(distributed) = distribute::rewrite(&indices, term, self.context)
        {
            self.needs_range_check |= needs_range_check;
            self.note("is summed term by term, so that no dense operand is formed");
            return Some(distributed);
        }
        Some(Expr::reduce(reduction, &indices, self.with_a_factor_tested(term)?))
    }

    fn note(&mut self, action: &str) {
        self.context.note(NAME, &self.statement.result, action);
    }
}
