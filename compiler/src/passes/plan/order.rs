//! The search for the best order of a statement's loops.

use super::Planner;
use super::product::Product;
use crate::algebra::{Access, Constraint, Expr, Fill, Index, Indexed, Loop, Statement, Subscript};

/// With more free indices than this, only the orders in which the tensors are stored are tried.
const MAX_SEARCHED: usize = 6;

/// How many operands' storage orders are tried.
const MAX_SEEDS: usize = 4;

/// A statement with its loops decided, and its estimated cost.
pub struct Candidate {
    pub statement: Statement,
    pub cost: f64,
}

impl Planner<'_> {
    /// Starts from the orders in which the tensors are stored, and moves one loop at a time while that helps.
    pub(super) fn best_order(&mut self, statement: &Statement) -> Candidate {
        let mut product = match statement.onto {
            Some(_) => Product::under(statement.reduction, &statement.body),
            None => Product::of(&statement.body),
        };
        product.factors = product.factors.iter().map(|factor| self.nest_inner_reductions(factor)).collect();
        let all = [statement.level_indices(), self.storage_order(&statement.body, &product.reduced)].concat();
        let required = Expr::product(product.factors.iter().cloned(), product.element).required();
        let seeds = self
            .largest_first(&statement.body)
            .into_iter()
            .take(MAX_SEEDS)
            .map(|access| led_by(&access.indices(), &all));
        let mut untried: Vec<Vec<Index>> = [all.clone()].into_iter().chain(seeds).collect();
        let (mut tried, mut best) = (Vec::new(), None::<Candidate>);
        while !untried.is_empty() {
            let mut leader = None;
            for order in untried.drain(..).map(|order| settled(order, &[], &required)) {
                if tried.contains(&order) {
                    continue;
                }
                let candidate = self.best_tuning(arrange(statement, &product, &order));
                if best.as_ref().is_none_or(|best| candidate.cost < best.cost) {
                    (best, leader) = (Some(candidate), Some(order.clone()));
                }
                tried.push(order);
            }
            let is_short = |order: &Vec<Index>| {
                (0..order.len()).filter(|&at| !is_determined(&required, &order[at], &order[..at])).count()
                    <= MAX_SEARCHED
            };
            untried.extend(leader.filter(is_short).iter().flat_map(|order| moves(order)));
        }
        best.expect("there is always an order")
    }

    /// The accesses of `expr`: the sparse ones first, and the large before the small.
    fn largest_first<'e>(&self, expr: &'e Expr) -> Vec<&'e Access> {
        let mut accesses = expr.accesses();
        let entries = |access: &Access| self.estimates.entries(&access.tensor);
        accesses.sort_by(|a, b| a.is_dense().cmp(&b.is_dense()).then(entries(b).total_cmp(&entries(a))));
        accesses
    }

    /// `indices`, in the order in which the accesses of `expr` store them.
    fn storage_order(&self, expr: &Expr, indices: &[Index]) -> Vec<Index> {
        led_by(&self.largest_first(expr).iter().flat_map(|access| access.indices()).collect::<Vec<_>>(), indices)
    }

    /// Nests the reductions inside a factor in storage order. Where that is not good enough, they become temporaries.
    fn nest_inner_reductions(&self, expr: &Expr) -> Expr {
        if !expr.has_reduction() {
            return expr.clone();
        }
        if !Product::is_compound(expr) {
            return expr.map_children(|child| self.nest_inner_reductions(child));
        }
        let product = Product::of(expr);
        let factors: Vec<Expr> = product.factors.iter().map(|factor| self.nest_inner_reductions(factor)).collect();
        let required = Expr::product(factors.iter().cloned(), product.element).required();
        product.nest(factors, &settled(self.storage_order(expr, &product.reduced), &expr.indices(), &required))
    }
}

/// Whether, inside loops over `outer`, a constraint leaves `index` at most one value.
pub fn is_determined(required: &[Constraint], index: &Index, outer: &[Index]) -> bool {
    required.iter().any(|constraint| constraint.determines(index, outer))
}

/// `order`, inside loops over `outer`, with each index moved out to where an equation first determines it.
fn settled(mut order: Vec<Index>, outer: &[Index], required: &[Constraint]) -> Vec<Index> {
    let mut path = outer.to_vec();
    while !order.is_empty() {
        let next = order.iter().position(|index| is_determined(required, index, &path)).unwrap_or(0);
        path.push(order.remove(next));
    }
    path.split_off(outer.len())
}

/// `indices`, with those among `leaders` first, in that order.
fn led_by(leaders: &[Index], indices: &[Index]) -> Vec<Index> {
    let mut order = indices.to_vec();
    order.sort_by_key(|index| leaders.iter().position(|leader| leader == index).unwrap_or(usize::MAX));
    order
}

/// The orders that differ from `order` in the place of one index.
fn moves(order: &[Index]) -> Vec<Vec<Index>> {
    let moved = |(from, to)| {
        let mut order = order.to_vec();
        let index = order.remove(from);
        order.insert(to, index);
        order
    };
    (0..order.len()).flat_map(|from| (0..order.len()).map(move |to| (from, to))).map(moved).collect()
}

/// The statement with its loops in this order. The sums inside the result's last index accumulate in registers.
fn arrange(statement: &Statement, product: &Product, order: &[Index]) -> Statement {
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
fn lender<'e>(statement: &Statement, body: &'e Expr) -> Option<&'e Access> {
    let (result, order) = (&statement.result.ty, statement.level_indices());
    let lends = |access: &&Access| {
        let (lent, mut adopted) = (&access.tensor.ty, sparsec_dialects::TensorType::clone(result));
        adopted.encoding.position_width = result.encoding.position_width.or(lent.encoding.position_width);
        adopted.encoding.coordinate_width = result.encoding.coordinate_width.or(lent.encoding.coordinate_width);
        let subscripts = access.levels().map(|(_, subscript)| subscript.clone());
        lent.can_lend_pattern_to(&adopted)
            && subscripts.eq(order.iter().cloned().map(Subscript::Index))
            && body.has_pattern_of(access)
    };
    let has_a_pattern = !result.encoding.is_dense() && body.fill() == Fill::Absent(result.fill());
    has_a_pattern.then(|| body.accesses().into_iter().filter(|access| !access.is_dense()).find(lends)).flatten()
}
