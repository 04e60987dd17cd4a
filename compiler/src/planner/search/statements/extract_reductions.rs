//! Moves a reduction out of a statement into a temporary, so that it is computed once and gets a loop order of its own.
//!
//! ```text
//! y[m] = sum[k, n](a[m, k] * b[k, n] * x[n])       y_part[k] = sum[n](b[k, n] * x[n])
//!                                                  y[m] = sum[k](a[m, k] * y_part[k])
//! ```
//!
//! This is how the planner chooses a contraction order, and how it undoes the inlining of a `let` that did not pay. The
//! search is greedy. It lists the reductions that could leave, extracts the cheapest one that makes the whole cheaper,
//! and is then run again on the remainder of the statement.

use sparsec_dialects::MAX_RANK;

use super::temporary::Replacement;
use crate::planner::cost::STATEMENT_CYCLES;
use crate::planner::schedule::candidate::Candidate;
use crate::planner::schedule::loops::{find_pattern_source, free_indices_in_storage_order};
use crate::planner::search::flat_product::{FlatProduct, Grouping};
use crate::planner::{MAX_GROWTH, Optimisation, Planner};
use crate::tensor::{Expr, IndexVar, Indexed, Statement};

/// A statement that reduces over more indices than this gives up its cheapest temporary without a comparison, since the
/// search for its schedule as a whole would take too long.
const MAX_FUSED_LOOPS: usize = 12;

/// How many reductions are listed for one statement.
const MAX_OFFERS: usize = 64;
/// How many of the listed reductions, those with the smallest temporaries, are scheduled and compared.
const MAX_CANDIDATES: usize = 12;

/// A schedule that takes more cycles than this for each value of the largest operand is probably visiting absent
/// entries. The search then looks up to `MAX_LOOKAHEAD` further temporaries ahead for a way out.
const SUSPECT_CYCLES: f64 = 1000.0;
const MAX_LOOKAHEAD: usize = 6;

/// A way to compute a statement in two steps.
struct Extraction {
    temporary: Statement,
    /// The estimated cycles to compute the temporary.
    cost: f64,
    /// The original statement, with a read of the temporary in place of the reduction.
    remainder: Statement,
}

/// What came of trying to split a reduction off a statement.
pub enum SplitOutcome {
    /// A temporary has been planned, and this statement is still to plan.
    Remainder(Box<Statement>),
    /// No temporary pays. This is the best schedule for the statement as it is.
    Unsplit(Box<Candidate>),
}

/// Rebuilds the whole expression, given the replacement for the part of it that is being looked at.
type Rebuild<'a> = &'a dyn Fn(Expr) -> Expr;

/// Calls `visit` on each reduction that could move out of `expr`, innermost first. Stops and returns `false` once
/// `visit` returns `false`.
///
/// `visit` gets the part to move, a function that rebuilds the statement's body around its replacement, and whether the
/// part is *unmasked*. A sum takes along the factors that use its index, and the sparse factors that mask it, so that
/// it is computed only at their entries. A sum of dense factors is also offered unmasked, without those sparse factors:
/// it is then computed densely, and sampled afterwards.
fn offer_reductions(
    expr: &Expr,
    grouping: Grouping,
    rebuild: Rebuild,
    visit: &mut dyn FnMut(Expr, Rebuild, bool) -> bool,
) -> bool {
    if !expr.has_reduction() {
        return true;
    }
    let Some(product) = FlatProduct::try_flatten(expr, grouping) else {
        // A product that must keep its written grouping can only move as a whole. It may mask the sums inside it.
        let is_a_product = FlatProduct::is_compound(expr);
        let in_child = |child: &Expr| {
            let with_child = |new: Expr| {
                rebuild(expr.map_children(|operand| if std::ptr::eq(operand, child) { &new } else { operand }.clone()))
            };
            let is_masked = is_a_product && child.is_full() && !expr.is_full();
            offer_reductions(child, grouping, &with_child, &mut |part, rebuild, is_unmasked| {
                visit(part, rebuild, is_unmasked || is_masked)
            })
        };
        return expr.children().iter().all(in_child) && (!is_a_product || visit(expr.clone(), rebuild, false));
    };
    let in_factor = |position: usize, visit: &mut dyn FnMut(Expr, Rebuild, bool) -> bool| {
        let with_factor = |new| {
            let mut product = product.clone();
            product.factors[position] = new;
            rebuild(product.to_expr())
        };
        offer_reductions(&product.factors[position], grouping, &with_factor, visit)
    };
    (0..product.factors.len()).all(|position| in_factor(position, visit))
        // Offer the whole reduction too: equations can tie its indices together, so that none pays to move alone.
        && (!matches!(expr, Expr::Reduce(..)) || visit(expr.clone(), rebuild, false))
        && product.reduced.iter().flat_map(|index| [(index, false), (index, true)]).all(|(index, is_unmasked)| {
            let covered =
                Expr::product(product.factors.iter().filter(|factor| factor.uses(index)).cloned(), product.element)
                    .indices();
            let masks = |factor: &Expr| !factor.is_full() && factor.indices().iter().all(|used| covered.contains(used));
            let is_taken = |factor: &Expr| factor.uses(index) || (masks(factor) && !is_unmasked);
            let (taken, left_behind): (Vec<Expr>, Vec<Expr>) = product.factors.iter().cloned().partition(is_taken);
            let cannot_move_out = !left_behind.is_empty() && !product.is_distributive();
            if cannot_move_out || (is_unmasked && !taken.iter().all(Expr::is_full)) {
                return true;
            }
            let is_still_used = |summed: &IndexVar| left_behind.iter().any(|factor| factor.uses(summed));
            let (still_reduced, reduced): (Vec<IndexVar>, Vec<IndexVar>) =
                product.reduced.iter().cloned().partition(is_still_used);
            let with_temporary = |read| {
                let factors = [left_behind.clone(), vec![read]].concat();
                rebuild(FlatProduct { reduced: still_reduced.clone(), factors, ..product }.to_expr())
            };
            visit(FlatProduct { reduced, factors: taken, ..product }.to_expr(), &with_temporary, is_unmasked)
        })
}

/// The number of loops in all the reductions of `expr`.
fn count_loops(expr: &Expr) -> usize {
    let at_this_node = if let Expr::Reduce(_, loops, _) = expr { loops.len() } else { 0 };
    at_this_node + expr.children().iter().map(count_loops).sum::<usize>()
}

impl Planner<'_> {
    /// Plans the cheapest temporary that lowers the cost of `statement`, if there is one.
    pub fn split_off_a_reduction(&mut self, statement: &Statement) -> SplitOutcome {
        let (mut options, mut unsplit) = (self.extractions(statement), None);
        if count_loops(&statement.body) <= MAX_FUSED_LOOPS || options.is_empty() {
            let fused = self.best_schedule(statement);
            let is_suspect = fused.cost > SUSPECT_CYCLES * self.estimates.max_stored_values;
            let mut pays = |option: &Extraction, lookahead: usize| {
                self.fits_in_budget(&option.remainder, fused.cost - option.cost - STATEMENT_CYCLES, lookahead)
            };
            let first = options.iter().position(|option| pays(option, 0));
            let first =
                first.or_else(|| options.first().filter(|option| is_suspect && pays(option, MAX_LOOKAHEAD)).map(|_| 0));
            let Some(first) = first else { return SplitOutcome::Unsplit(fused.into()) };
            options.swap(0, first);
            unsplit = Some(fused);
        }
        let Extraction { temporary, remainder, .. } = options.swap_remove(0);
        // A mask that only marks the result's padding is left out. It would stop the result from sharing the pattern of
        // an operand.
        let needs_no_mask = find_pattern_source(statement, &statement.body).is_some()
            && temporary.body.is_full_but_for_padding()
            && temporary.body.pattern().indices().iter().all(|index| statement.indices.contains(index));
        let (placeholder, stored) = (temporary.result.clone(), self.materialize(temporary));
        let stored = if needs_no_mask { stored.unmasked() } else { stored };
        self.unsplit.extend(unsplit.map(|unsplit| (stored.tensor().clone(), unsplit)));
        self.replacements.insert(placeholder, Replacement::Stored(stored));
        let (onto, reduction) = (remainder.onto.clone(), remainder.reduction);
        let replaced = self.with_replacements(&Statement { onto: None, ..remainder });
        SplitOutcome::Remainder(Box::new(Statement { onto, reduction, ..replaced }))
    }

    /// Whether `statement` can cost fewer cycles than `budget`, if up to `lookahead` of its cheapest temporaries are
    /// split off. Looking ahead matters in a sum of several terms that each force a loop over every coordinate, where
    /// no single temporary pays.
    fn fits_in_budget(&mut self, statement: &Statement, budget: f64, lookahead: usize) -> bool {
        if budget <= 0.0 || self.best_schedule(statement).cost < budget {
            return budget > 0.0;
        }
        let next = if lookahead > 0 { self.extractions(statement).into_iter().next() } else { None };
        next.is_some_and(|next| {
            self.fits_in_budget(&next.remainder, budget - next.cost - STATEMENT_CYCLES, lookahead - 1)
        })
    }

    /// The ways to split a temporary off `statement` that are worth comparing, with the cheapest temporary first.
    fn extractions(&mut self, statement: &Statement) -> Vec<Extraction> {
        let mut offers: Vec<(Statement, Statement)> = Vec::new();
        if !self.guidance.allows(Optimisation::Temporaries) {
            return Vec::new();
        }
        let stem = format!("{}_part", statement.result.name);
        let is_unused = |name: &String| self.chosen.keys().all(|known| *known.name != **name);
        let name = [stem.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}{number}")))
            .find(is_unused)
            .expect("some name is free");
        let size = statement.body.node_count();
        let max_dense_points =
            self.guidance.allows(Optimisation::DenseTiles).then_some(self.estimates.max_stored_values * MAX_GROWTH);
        offer_reductions(&statement.body, self.grouping(), &|whole| whole, &mut |part, rebuild, is_unmasked| {
            if is_unmasked
                && max_dense_points.is_none_or(|max_points| self.estimates.points_of(&part.indices()) > max_points)
            {
                return true;
            }
            let indices = free_indices_in_storage_order(&part);
            if indices.len() <= MAX_RANK && offers.iter().all(|(known, _)| known.body != part) {
                let temporary = self.choose_format(&name, indices, part, statement.location);
                // Where many terms meet in one entry, a product of sparse operands is far smaller than it is estimated.
                // Storing it then saves that factor in the next such product, and otherwise it costs little.
                if statement.is_assembled() && temporary.is_assembled() {
                    let entries = self.estimates.clustered_entries(&temporary.body, &temporary.indices);
                    self.estimates.set_entries(&temporary.result, entries);
                }
                let body = rebuild(Expr::Read(temporary.target()));
                let is_only_a_copy =
                    matches!(body, Expr::Read(_)) && temporary.indices.len() == statement.indices.len();
                offers.extend((!is_only_a_copy).then(|| (temporary, Statement { body, ..statement.clone() })));
            }
            self.effort += size;
            offers.len() < if self.is_over_budget() { 1 } else { MAX_OFFERS }
        });
        offers.sort_by(|a, b| self.estimates.entries(&a.0.result).total_cmp(&self.estimates.entries(&b.0.result)));
        let count = if self.is_over_budget() { 1 } else { MAX_CANDIDATES };
        let costed = |(temporary, remainder): (Statement, Statement)| Extraction {
            cost: self.best_schedule(&temporary).cost,
            temporary,
            remainder,
        };
        let mut options: Vec<Extraction> = offers.into_iter().take(count).map(costed).collect();
        options.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        options
    }
}
