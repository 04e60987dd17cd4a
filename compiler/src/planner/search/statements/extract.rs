//! Moving a reduction out of a statement into a temporary, so that it is computed once and in an order of its own.

use sparsec_dialects::MAX_RANK;

use super::product::{Grouping, Product};
use super::temporary::Replacement;
use crate::planner::cost::STATEMENT;
use crate::planner::search::loop_order::{Candidate, lender};
use crate::planner::{MAX_GROWTH, Optimisation, Planner};
use crate::tensor::{Expr, IndexVar, Indexed, Statement};

/// A statement that reduces over more indices than this sheds some without a comparison, which would take too long.
const MAX_FUSED_LOOPS: usize = 12;

/// How many extractions are looked at, and how many of the smallest are then planned and compared.
const MAX_OFFERS: usize = 64;
const MAX_CANDIDATES: usize = 12;

/// A nest that takes more cycles than this for each value of its largest operand may be visiting what is absent.
const SUSPECT_CYCLES: f64 = 1000.0;
const MAX_LOOKAHEAD: usize = 6;

/// The cost of a temporary, its statement, and the rest of the statement that it came from.
type Extraction = (f64, Statement, Statement);

/// Builds the rest of an expression around what replaces a part of it.
type Rest<'a> = &'a dyn Fn(Expr) -> Expr;

/// Offers `visit` the sums that can leave `expr`, innermost first, for as long as it asks for more. Each takes along
/// the factors that use its index, and the sparse ones that mask it. It is offered without those too, and says so.
fn offer_reductions(
    expr: &Expr,
    grouping: Grouping,
    rest: Rest,
    visit: &mut dyn FnMut(Expr, Rest, bool) -> bool,
) -> bool {
    if !expr.has_reduction() {
        return true;
    }
    let Some(product) = Product::taken_apart(expr, grouping) else {
        // A product that keeps its grouping can only leave whole, and may mask the sums in it.
        let is_a_product = Product::is_compound(expr);
        let in_child = |child: &Expr| {
            let with_child =
                |new: Expr| rest(expr.map_children(|own| if std::ptr::eq(own, child) { &new } else { own }.clone()));
            let is_masked = is_a_product && child.is_full() && !expr.is_full();
            offer_reductions(child, grouping, &with_child, &mut |part, rest, is_unmasked| {
                visit(part, rest, is_unmasked || is_masked)
            })
        };
        return expr.children().iter().all(in_child) && (!is_a_product || visit(expr.clone(), rest, false));
    };
    let in_factor = |number: usize, visit: &mut dyn FnMut(Expr, Rest, bool) -> bool| {
        let with_factor = |new| {
            let mut product = product.clone();
            product.factors[number] = new;
            rest(product.to_expr())
        };
        offer_reductions(&product.factors[number], grouping, &with_factor, visit)
    };
    (0..product.factors.len()).all(|number| in_factor(number, visit))
        // Equations tie indices together, so that no one of them may pay to take out alone.
        && (!matches!(expr, Expr::Reduce(..)) || visit(expr.clone(), rest, false))
        && product.reduced.iter().flat_map(|index| [(index, false), (index, true)]).all(|(index, is_unmasked)| {
            let covered =
                Expr::product(product.factors.iter().filter(|factor| factor.uses(index)).cloned(), product.element)
                    .indices();
            let masks = |factor: &Expr| !factor.is_full() && factor.indices().iter().all(|own| covered.contains(own));
            let (taken, left): (Vec<Expr>, Vec<Expr>) =
                product.factors.iter().cloned().partition(|factor| factor.uses(index) || (masks(factor) && !is_unmasked));
            if is_unmasked && !taken.iter().all(Expr::is_full) {
                return true;
            }
            let (kept, reduced): (Vec<IndexVar>, Vec<IndexVar>) =
                product.reduced.iter().cloned().partition(|own| left.iter().any(|factor| factor.uses(own)));
            let with_temporary = |read| {
                rest(
                    Product { reduced: kept.clone(), factors: [left.clone(), vec![read]].concat(), ..product }
                        .to_expr(),
                )
            };
            visit(Product { reduced, factors: taken, ..product }.to_expr(), &with_temporary, is_unmasked)
        })
}

/// The free indices of `expr` as its operands store them. One that an equation ties to a level comes where that does.
fn in_storage_order(expr: &Expr) -> Vec<IndexVar> {
    let (required, mut indices) = (expr.required(), expr.indices());
    let with_ties = |index: IndexVar| {
        let tied = required.iter().filter(|constraint| constraint.is_equation() && constraint.form.uses(&index));
        tied.flat_map(|equation| equation.form.indices()).chain([index.clone()]).collect::<Vec<_>>()
    };
    let stored: Vec<IndexVar> =
        expr.accesses().iter().flat_map(|access| access.indices()).flat_map(with_ties).collect();
    indices.sort_by_key(|index| stored.iter().position(|own| own == index).unwrap_or(usize::MAX));
    indices
}

fn count_loops(expr: &Expr) -> usize {
    let own = if let Expr::Reduce(_, loops, _) = expr { loops.len() } else { 0 };
    own + expr.children().iter().map(count_loops).sum::<usize>()
}

impl Planner<'_> {
    /// Plans the cheapest temporary that makes `statement` cheaper, and returns the rest of the statement. Where there
    /// is none, the error is the best nest for the whole.
    pub fn split_off_a_reduction(&mut self, statement: &Statement) -> Result<Statement, Box<Candidate>> {
        let (mut options, mut rival) = (self.extractions(statement), None);
        if count_loops(&statement.body) <= MAX_FUSED_LOOPS || options.is_empty() {
            let fused = self.best_order(statement);
            let is_suspect = fused.cost > SUSPECT_CYCLES * self.estimates.volume;
            let mut pays = |(cost, _, rest): &Extraction, further: usize| {
                self.can_be_done_in(rest, fused.cost - cost - STATEMENT, further)
            };
            let first = options.iter().position(|option| pays(option, 0));
            let first =
                first.or_else(|| options.first().filter(|option| is_suspect && pays(option, MAX_LOOKAHEAD)).map(|_| 0));
            let Some(first) = first else { return Err(fused.into()) };
            options.swap(0, first);
            rival = Some(fused);
        }
        let (_, temporary, rest) = options.swap_remove(0);
        // A mask that only marks the result's padding would keep an operand from lending its pattern.
        let needs_no_mask = lender(statement, &statement.body).is_some()
            && temporary.body.is_full_but_for_padding()
            && temporary.body.pattern().indices().iter().all(|index| statement.indices.contains(index));
        let (placeholder, stored) = (temporary.result.clone(), self.materialize(temporary));
        let stored = if needs_no_mask { stored.unmasked() } else { stored };
        self.unsplit.extend(rival.map(|rival| (stored.tensor().clone(), rival)));
        self.replacements.insert(placeholder, Replacement::Stored(stored));
        Ok(Statement { onto: rest.onto.clone(), ..self.with_replacements(&Statement { onto: None, ..rest }) })
    }

    /// Whether `statement` costs less than `budget`, with up to this many `further` of its cheapest temporaries. In a sum
    /// of several terms that each force a loop over everything, no one temporary pays alone.
    fn can_be_done_in(&mut self, statement: &Statement, budget: f64, further: usize) -> bool {
        if budget <= 0.0 || self.best_order(statement).cost < budget {
            return budget > 0.0;
        }
        let next = if further > 0 { self.extractions(statement).into_iter().next() } else { None };
        next.is_some_and(|(cost, _, rest)| self.can_be_done_in(&rest, budget - cost - STATEMENT, further - 1))
    }

    /// The temporaries worth comparing, cheapest first.
    fn extractions(&mut self, statement: &Statement) -> Vec<Extraction> {
        let mut offers: Vec<(Statement, Statement)> = Vec::new();
        if !self.guidance.allows(Optimisation::Temporaries) {
            return Vec::new();
        }
        let stem = format!("{}_part", statement.result.name);
        let is_free = |name: &String| self.chosen.keys().all(|known| *known.name != **name);
        let name = [stem.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}{number}")))
            .find(is_free)
            .expect("some name is free");
        let size = statement.body.nodes();
        let densest = self.guidance.allows(Optimisation::DenseTiles).then_some(self.estimates.volume * MAX_GROWTH);
        offer_reductions(&statement.body, self.grouping(), &|whole| whole, &mut |part, rest, is_unmasked| {
            if is_unmasked && densest.is_none_or(|most| self.estimates.points_of(&part.indices()) > most) {
                return true;
            }
            let indices = in_storage_order(&part);
            if indices.len() <= MAX_RANK && offers.iter().all(|(known, _)| known.body != part) {
                let temporary = self.choose_format(&name, indices, part, statement.location);
                let body = rest(Expr::Read(temporary.target()));
                let is_whole = matches!(body, Expr::Read(_)) && temporary.indices.len() == statement.indices.len();
                offers.extend((!is_whole).then(|| (temporary, Statement { body, ..statement.clone() })));
            }
            self.effort += size;
            offers.len() < if self.is_in_a_hurry() { 1 } else { MAX_OFFERS }
        });
        offers.sort_by(|a, b| self.estimates.entries(&a.0.result).total_cmp(&self.estimates.entries(&b.0.result)));
        let count = if self.is_in_a_hurry() { 1 } else { MAX_CANDIDATES };
        let costed = |(temporary, rest): (Statement, Statement)| (self.best_order(&temporary).cost, temporary, rest);
        let mut options: Vec<Extraction> = offers.into_iter().take(count).map(costed).collect();
        options.sort_by(|a, b| a.0.total_cmp(&b.0));
        options
    }
}
