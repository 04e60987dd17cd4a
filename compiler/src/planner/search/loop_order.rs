//! Chooses the order of a statement's loops, and drives the rest of the search for its schedule.
//!
//! ```text
//! y[m, n] = sum[k](a[m, k] * x[k, n])
//!
//! m, n, k:   for m, for n:  y[m, n] = sum[k](a[m, k] * x[k, n])      the sum stays in a register
//! m, k, n:   for m, for k, for n:  y[m, n] += a[m, k] * x[k, n]      the sum is added up in y
//! ```
//!
//! Every order is legal: an operand that is stored in another order is searched, or converted if that is cheaper. There
//! are too many orders to try them all, so the search climbs hills. It starts from the orders in which the result and
//! the operands are stored, and moves one loop at a time for as long as the estimated cost falls.

use super::eliminate_index::eliminate_index;
use super::flat_product::FlatProduct;
use crate::planner::schedule::candidate::Candidate;
use crate::planner::schedule::loops::{find_pattern_source, is_determined, without_threads};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Constraint, Expr, IndexVar, Indexed, Loop, Statement};

/// With more loops than this, not counting those that only solve an equation, no loop is moved: only the orders in
/// which the tensors are stored are tried.
const MAX_SEARCHED: usize = 6;

/// How many operands contribute their storage order as a starting point.
const MAX_SEEDS: usize = 4;

/// How many candidates are tried with cache tiles. Those that compute least are taken, since tiles only reduce the wait
/// for memory.
const MAX_TILED: usize = 3;

/// Cache tiles are tried only if the best untiled candidate waits for memory for more than this share of its computing.
const TILED_FROM: f64 = 0.25;

/// Cache tiles must save at least this share of the work that they add. The added work is certain, while the saved
/// misses are estimated for evenly spread entries, and real entries cluster.
const LEAST_SAVING: f64 = 0.25;

/// Whether `tiled` is cheaper than `untiled`, but by too little to justify the work that its tiles add.
fn barely_beats(tiled: &Candidate, untiled: &Candidate) -> bool {
    let added_share =
        (tiled.busy_cycles() - untiled.busy_cycles()) / (untiled.breakdown.work() + untiled.breakdown.conversions);
    let saved_share = 1.0 - tiled.cost / untiled.cost;
    (0.0..LEAST_SAVING * added_share).contains(&saved_share)
}

impl Planner<'_> {
    /// The cheapest schedule that the search finds for `statement`, with the runner-up. Nothing is added to the plan's
    /// steps.
    pub fn best_schedule(&mut self, statement: &Statement) -> Candidate {
        if let Some(candidate) = self.on_tensor_cores(statement) {
            return candidate;
        }
        let mut ranked = self.ranked_candidates(statement, false).into_iter();
        let best = ranked.next().expect("there is always an order");
        self.refine(Candidate { runner_up: ranked.next().map(Box::new), ..best })
    }

    /// The body of `statement` as a product whose reduced indices can come in any order.
    fn flat_body(&self, statement: &Statement) -> FlatProduct {
        let mut product = match statement.onto {
            Some(_) => FlatProduct::flatten_under(statement.reduction, &statement.body, self.grouping()),
            None => FlatProduct::flatten(&statement.body, self.grouping()),
        };
        product.factors = product.factors.iter().map(|factor| self.nest_inner_reductions(factor)).collect();
        product
    }

    /// `statement` with plain serial loops in this `order`, as far as its loops can be moved.
    pub fn in_order(&self, statement: &Statement, order: &[IndexVar]) -> Statement {
        let product = self.flat_body(statement);
        let movable = ordered_like(order, &[&statement.indices[..], &product.reduced].concat());
        let required = Expr::product(product.factors.iter().cloned(), product.element).required_constraints();
        with_loop_order(statement, &product, &with_determined_indices_first(movable, &[], &required))
    }

    /// Every candidate that the search meets for `statement`, with the cheapest first. A search that `is_thorough`
    /// also lists cache tiles that are unlikely to pay.
    pub fn ranked_candidates(&mut self, statement: &Statement, is_thorough: bool) -> Vec<Candidate> {
        let product = self.flat_body(statement);
        let mut candidates = self.search_orders(statement, &product);
        for variant in
            [eliminate_index(&product, statement), self.pad_sparse_factor(&product, statement)].into_iter().flatten()
        {
            candidates.extend(self.search_orders(statement, &variant));
        }
        let cheapest = candidates.iter().min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("there is always an order");
        let waits_for_memory = cheapest.breakdown.memory > TILED_FROM * cheapest.breakdown.computing;
        if self.guidance.allows(Optimisation::CacheTiles)
            && !self.is_over_budget()
            && self.guidance.decide(waits_for_memory || is_thorough)
        {
            let untiled = cheapest.clone();
            candidates.sort_by(|a, b| a.busy_cycles().total_cmp(&b.busy_cycles()));
            let tilings: Vec<Statement> = candidates
                .iter()
                .take(MAX_TILED)
                .flat_map(|candidate| self.cache_tilings(&without_threads(&candidate.statement)))
                .collect();
            let costed = tilings.into_iter().map(|tiled| self.parallelize_and_cost(tiled));
            candidates.extend(costed.filter(|tiled| is_thorough || !barely_beats(tiled, &untiled)));
        }
        candidates.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        candidates
    }

    /// Returns a candidate for each variant of each loop order that it tries. It starts from the orders in which the
    /// tensors are stored, and moves one loop at a time for as long as that lowers the cost.
    fn search_orders(&mut self, statement: &Statement, product: &FlatProduct) -> Vec<Candidate> {
        let result_order =
            [statement.target().indices(), self.storage_order(&statement.body, &product.reduced)].concat();
        let required = Expr::product(product.factors.iter().cloned(), product.element).required_constraints();
        let seeds = self
            .largest_first(&statement.body)
            .into_iter()
            .take(MAX_SEEDS)
            .map(|access| ordered_like(&access.indices(), &result_order));
        let mut untried: Vec<Vec<IndexVar>> = [result_order.clone()].into_iter().chain(seeds).collect();
        let (mut tried, mut candidates, mut least_cost) = (Vec::new(), Vec::new(), f64::INFINITY);
        while !untried.is_empty() {
            let mut improved_order = None;
            for order in untried.drain(..).map(|order| with_determined_indices_first(order, &[], &required)) {
                if tried.contains(&order) {
                    continue;
                }
                for variant in self.vector_variants(with_loop_order(statement, product, &order)) {
                    let candidate = self.parallelize_and_cost(variant);
                    if candidate.cost < least_cost {
                        (least_cost, improved_order) = (candidate.cost, Some(order.clone()));
                    }
                    candidates.push(candidate);
                }
                tried.push(order);
            }
            let is_short = |order: &Vec<IndexVar>| {
                (0..order.len()).filter(|&at| !is_determined(&required, &order[at], &order[..at])).count()
                    <= MAX_SEARCHED
            };
            let may_continue = self.guidance.allows(Optimisation::Reordering) && !self.is_over_budget();
            untried.extend(
                improved_order
                    .filter(|order| may_continue && is_short(order))
                    .iter()
                    .flat_map(|order| neighbouring_orders(order)),
            );
        }
        candidates
    }

    /// The accesses of `expr`, with sparse ones before dense ones, and within each group the largest first.
    fn largest_first<'e>(&self, expr: &'e Expr) -> Vec<&'e Access> {
        let mut accesses = expr.accesses();
        let entries = |access: &Access| self.estimates.entries(&access.tensor);
        accesses.sort_by(|a, b| a.is_dense().cmp(&b.is_dense()).then(entries(b).total_cmp(&entries(a))));
        accesses
    }

    /// `indices` in the order in which the accesses of `expr` store them. Where those disagree, the largest sparse one
    /// wins.
    fn storage_order(&self, expr: &Expr, indices: &[IndexVar]) -> Vec<IndexVar> {
        ordered_like(&self.largest_first(expr).iter().flat_map(|access| access.indices()).collect::<Vec<_>>(), indices)
    }

    /// Orders the loops of each reduction inside the factor `expr` as its operands are stored. No other order is
    /// searched here: a reduction that needs one can become a temporary, which has a search of its own.
    fn nest_inner_reductions(&self, expr: &Expr) -> Expr {
        if !expr.has_reduction() {
            return expr.clone();
        }
        let Some(product) = FlatProduct::try_flatten(expr, self.grouping()) else {
            return expr.map_children(|child| self.nest_inner_reductions(child));
        };
        let factors: Vec<Expr> = product.factors.iter().map(|factor| self.nest_inner_reductions(factor)).collect();
        let required = Expr::product(factors.iter().cloned(), product.element).required_constraints();
        product.nest(
            factors,
            &with_determined_indices_first(self.storage_order(expr, &product.reduced), &expr.indices(), &required),
        )
    }
}

/// `order`, in which each index is moved outwards to the first place where one of the `required` equations determines
/// it. `outer` holds the indices of the loops around `order`.
fn with_determined_indices_first(
    mut order: Vec<IndexVar>,
    outer: &[IndexVar],
    required: &[Constraint],
) -> Vec<IndexVar> {
    let mut path = outer.to_vec();
    while !order.is_empty() {
        let next = order.iter().position(|index| is_determined(required, index, &path)).unwrap_or(0);
        path.push(order.remove(next));
    }
    path.split_off(outer.len())
}

/// `indices`, reordered so that those in `leaders` come first, in the order that they have there.
fn ordered_like(leaders: &[IndexVar], indices: &[IndexVar]) -> Vec<IndexVar> {
    let mut order = indices.to_vec();
    order.sort_by_key(|index| leaders.iter().position(|leader| leader == index).unwrap_or(usize::MAX));
    order
}

/// Every order that results from moving one index of `order` to another place.
fn neighbouring_orders(order: &[IndexVar]) -> Vec<Vec<IndexVar>> {
    let with_index_moved = |(from, to)| {
        let mut order = order.to_vec();
        let index = order.remove(from);
        order.insert(to, index);
        order
    };
    (0..order.len()).flat_map(|from| (0..order.len()).map(move |to| (from, to))).map(with_index_moved).collect()
}

/// `statement` with `product` as its body and plain serial loops in this `order`. The reduced indices that come after
/// the result's last index become reductions in the body, and so accumulate in registers. The others accumulate in the
/// result.
fn with_loop_order(statement: &Statement, product: &FlatProduct, order: &[IndexVar]) -> Statement {
    let (outer, inner) =
        order.split_at(order.iter().rposition(|index| statement.indices.contains(index)).map_or(0, |last| last + 1));
    let mut factors = product.factors.clone();
    if !product.reduced.is_empty() {
        // Multiply first the factors that depend only on outer loops, so that their product can leave the inner loops.
        factors.sort_by_key(|factor| order.iter().rposition(|index| factor.uses(index)));
    }
    let body = product.nest(factors, inner);
    let pattern = find_pattern_source(statement, &statement.body).map(|access| access.tensor.clone());
    Statement {
        loops: Loop::serial(outer),
        reduction: product.reduction,
        body,
        pattern_source: pattern,
        ..statement.clone()
    }
}
