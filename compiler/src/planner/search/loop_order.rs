//! The search for the best order of a statement's loops.

use super::solve::solved;
use super::statements::product::Product;
use super::threads::without_threads;
use crate::planner::cost::Cost;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Constraint, Expr, Fill, IndexVar, Indexed, Loop, Statement, Subscript};

/// With more free indices than this, only the orders in which the tensors are stored are tried.
const MAX_SEARCHED: usize = 6;

/// How many operands' storage orders are tried.
const MAX_SEEDS: usize = 4;

/// How many of the nests that compute least are tried with cache tiles.
const MAX_TILED: usize = 3;

/// Cache tiles are tried where waiting for memory comes to this share of the computing.
const TILED_FROM: f64 = 0.25;

/// Tiles must save this share of the work that they add. That work is certain, but the misses that they save are those of
/// evenly spread entries, and real ones cluster.
const LEAST_SAVING: f64 = 0.25;

/// A statement with its loops decided.
#[derive(Clone)]
pub struct Candidate {
    pub statement: Statement,
    /// The estimated cycles of a call, on all threads.
    pub cost: f64,
    pub parts: Cost,
    pub runner_up: Option<Box<Candidate>>,
}

impl Candidate {
    fn computing(&self) -> f64 {
        self.parts.computing + self.parts.conversions
    }

    fn barely_beats(&self, other: &Candidate) -> bool {
        let added = (self.computing() - other.computing()) / (other.parts.work() + other.parts.conversions);
        (0.0..LEAST_SAVING * added).contains(&(1.0 - self.cost / other.cost))
    }
}

impl Planner<'_> {
    /// The cheapest nest for `statement`, with the next cheapest.
    pub fn best_order(&mut self, statement: &Statement) -> Candidate {
        if let Some(candidate) = self.on_tensor_cores(statement) {
            return candidate;
        }
        let mut product = match statement.onto {
            Some(_) => Product::under(statement.reduction, &statement.body, self.grouping()),
            None => Product::of(&statement.body, self.grouping()),
        };
        product.factors = product.factors.iter().map(|factor| self.nest_inner_reductions(factor)).collect();
        let mut candidates = self.orders(statement, &product);
        for variant in [solved(&product, statement), self.padded(&product, statement)].into_iter().flatten() {
            candidates.extend(self.orders(statement, &variant));
        }
        let cheapest = candidates.iter().min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("there is always an order");
        let waits = cheapest.parts.memory > TILED_FROM * cheapest.parts.computing;
        if self.guidance.allows(Optimisation::CacheTiles) && !self.is_in_a_hurry() && self.guidance.dares(waits) {
            let untiled = cheapest.clone();
            candidates.sort_by(|a, b| a.computing().total_cmp(&b.computing()));
            let tilings: Vec<Statement> = candidates
                .iter()
                .take(MAX_TILED)
                .flat_map(|own| self.tilings(&without_threads(&own.statement)))
                .collect();
            let priced = tilings.into_iter().map(|tiled| self.with_threads(tiled));
            candidates.extend(priced.filter(|tiled| !tiled.barely_beats(&untiled)));
        }
        candidates.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        let mut ranked = candidates.into_iter();
        let best = ranked.next().expect("there is always an order");
        Candidate { runner_up: ranked.next().map(Box::new), ..best }
    }

    /// Starts from the orders in which the tensors are stored, and moves one loop at a time while that helps.
    fn orders(&mut self, statement: &Statement, product: &Product) -> Vec<Candidate> {
        let all = [statement.target().indices(), self.storage_order(&statement.body, &product.reduced)].concat();
        let required = Expr::product(product.factors.iter().cloned(), product.element).required();
        let seeds = self
            .largest_first(&statement.body)
            .into_iter()
            .take(MAX_SEEDS)
            .map(|access| led_by(&access.indices(), &all));
        let mut untried: Vec<Vec<IndexVar>> = [all.clone()].into_iter().chain(seeds).collect();
        let (mut tried, mut candidates, mut least) = (Vec::new(), Vec::new(), f64::INFINITY);
        while !untried.is_empty() {
            let mut leader = None;
            for order in untried.drain(..).map(|order| settled(order, &[], &required)) {
                if tried.contains(&order) {
                    continue;
                }
                for tuned in self.tunings(arrange(statement, product, &order)) {
                    let candidate = self.with_threads(tuned);
                    if candidate.cost < least {
                        (least, leader) = (candidate.cost, Some(order.clone()));
                    }
                    candidates.push(candidate);
                }
                tried.push(order);
            }
            let is_short = |order: &Vec<IndexVar>| {
                (0..order.len()).filter(|&at| !is_determined(&required, &order[at], &order[..at])).count()
                    <= MAX_SEARCHED
            };
            let goes_on = self.guidance.allows(Optimisation::Reordering) && !self.is_in_a_hurry();
            untried.extend(leader.filter(|order| goes_on && is_short(order)).iter().flat_map(|order| moves(order)));
        }
        candidates
    }

    /// The accesses of `expr`: the sparse ones first, and the large before the small.
    fn largest_first<'e>(&self, expr: &'e Expr) -> Vec<&'e Access> {
        let mut accesses = expr.accesses();
        let entries = |access: &Access| self.estimates.entries(&access.tensor);
        accesses.sort_by(|a, b| a.is_dense().cmp(&b.is_dense()).then(entries(b).total_cmp(&entries(a))));
        accesses
    }

    /// `indices`, in the order in which the accesses of `expr` store them.
    fn storage_order(&self, expr: &Expr, indices: &[IndexVar]) -> Vec<IndexVar> {
        led_by(&self.largest_first(expr).iter().flat_map(|access| access.indices()).collect::<Vec<_>>(), indices)
    }

    /// Nests the reductions inside a factor in storage order. Where that is not good enough, they become temporaries.
    fn nest_inner_reductions(&self, expr: &Expr) -> Expr {
        if !expr.has_reduction() {
            return expr.clone();
        }
        let Some(product) = Product::taken_apart(expr, self.grouping()) else {
            return expr.map_children(|child| self.nest_inner_reductions(child));
        };
        let factors: Vec<Expr> = product.factors.iter().map(|factor| self.nest_inner_reductions(factor)).collect();
        let required = Expr::product(factors.iter().cloned(), product.element).required();
        product.nest(factors, &settled(self.storage_order(expr, &product.reduced), &expr.indices(), &required))
    }
}

/// Whether, inside loops over `outer`, a constraint leaves `index` at most one value.
pub fn is_determined(required: &[Constraint], index: &IndexVar, outer: &[IndexVar]) -> bool {
    required.iter().any(|constraint| constraint.determines(index, outer))
}

/// `order`, inside loops over `outer`, with each index moved out to where an equation first determines it.
fn settled(mut order: Vec<IndexVar>, outer: &[IndexVar], required: &[Constraint]) -> Vec<IndexVar> {
    let mut path = outer.to_vec();
    while !order.is_empty() {
        let next = order.iter().position(|index| is_determined(required, index, &path)).unwrap_or(0);
        path.push(order.remove(next));
    }
    path.split_off(outer.len())
}

/// `indices`, with those among `leaders` first, in that order.
fn led_by(leaders: &[IndexVar], indices: &[IndexVar]) -> Vec<IndexVar> {
    let mut order = indices.to_vec();
    order.sort_by_key(|index| leaders.iter().position(|leader| leader == index).unwrap_or(usize::MAX));
    order
}

/// The orders that differ from `order` in the place of one index.
fn moves(order: &[IndexVar]) -> Vec<Vec<IndexVar>> {
    let moved = |(from, to)| {
        let mut order = order.to_vec();
        let index = order.remove(from);
        order.insert(to, index);
        order
    };
    (0..order.len()).flat_map(|from| (0..order.len()).map(move |to| (from, to))).map(moved).collect()
}

/// The statement with its loops in this order. The sums inside the result's last index accumulate in registers.
fn arrange(statement: &Statement, product: &Product, order: &[IndexVar]) -> Statement {
    let (outer, inner) =
        order.split_at(order.iter().rposition(|index| statement.indices.contains(index)).map_or(0, |last| last + 1));
    let mut factors = product.factors.clone();
    if !product.reduced.is_empty() {
        // Partial products of outer factors can then leave the inner loops.
        factors.sort_by_key(|factor| order.iter().rposition(|index| factor.uses(index)));
    }
    let body = product.nest(factors, inner);
    let pattern = lender(statement, &statement.body).map(|access| access.tensor.clone());
    Statement { loops: Loop::serial(outer), reduction: product.reduction, body, pattern, ..statement.clone() }
}

/// An access that has the result's pattern and stores it in the same way.
pub fn lender<'e>(statement: &Statement, body: &'e Expr) -> Option<&'e Access> {
    let (result, order) = (&statement.result.ty, statement.level_indices());
    let lends = |access: &&Access| {
        let (lent, mut adopted) = (&access.tensor.ty, sparsec_dialects::TensorType::clone(result));
        adopted.encoding.position_width = result.encoding.position_width.or(lent.encoding.position_width);
        adopted.encoding.coordinate_width = result.encoding.coordinate_width.or(lent.encoding.coordinate_width);
        let subscripts = access.levels().map(|(_, subscript)| subscript.clone());
        lent.encoding.is_plain()
            && lent.can_share_pattern_with(&adopted)
            && subscripts.eq(order.iter().cloned().map(Subscript::Index))
            && body.has_pattern_of(access)
    };
    let has_a_pattern = !result.encoding.is_dense() && body.fill() == Fill::Absent(result.fill());
    has_a_pattern.then(|| body.accesses().into_iter().filter(|access| !access.is_dense()).find(lends)).flatten()
}
