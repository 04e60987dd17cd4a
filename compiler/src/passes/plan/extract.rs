//! Moving a reduction out of a statement into a temporary, so that it is computed once and in an order of its own.

use sparsec_dialects::MAX_RANK;

use super::Planner;
use super::cost::STATEMENT;
use super::order::Candidate;
use super::product::Product;
use crate::algebra::{Expr, Index, Indexed, Statement};

/// A statement that reduces over more indices than this sheds some without a comparison, which would take too long.
const MAX_FUSED_LOOPS: usize = 12;

/// How many extractions are looked at, and how many of the smallest are then planned and compared.
const MAX_OFFERS: usize = 64;
const MAX_CANDIDATES: usize = 12;

/// Builds the rest of an expression around what replaces a part of it.
type Rest<'a> = &'a dyn Fn(Expr) -> Expr;

/// Offers `visit` the sums that can leave `expr`, innermost first, for as long as it asks for more. Each takes along
/// the factors that use its index, and the sparse ones that mask it.
fn extractions(expr: &Expr, rest: Rest, visit: &mut dyn FnMut(Expr, Rest) -> bool) -> bool {
    if !expr.has_reduction() {
        return true;
    }
    if !Product::is_compound(expr) {
        return expr.children().iter().all(|child| {
            extractions(
                child,
                &|new| rest(expr.map_children(|own| if std::ptr::eq(own, child) { new.clone() } else { own.clone() })),
                visit,
            )
        });
    }
    let product = Product::of(expr);
    let in_factor = |number: usize, visit: &mut dyn FnMut(Expr, Rest) -> bool| {
        let with_factor = |new| {
            let mut product = product.clone();
            product.factors[number] = new;
            rest(product.to_expr())
        };
        extractions(&product.factors[number], &with_factor, visit)
    };
    (0..product.factors.len()).all(|number| in_factor(number, visit))
        && product.reduced.iter().all(|index| {
            let covered =
                Expr::product(product.factors.iter().filter(|factor| factor.uses(index)).cloned(), product.element)
                    .indices();
            let masks = |factor: &Expr| !factor.is_full() && factor.indices().iter().all(|own| covered.contains(own));
            let (taken, left): (Vec<Expr>, Vec<Expr>) =
                product.factors.iter().cloned().partition(|factor| factor.uses(index) || masks(factor));
            let (kept, reduced): (Vec<Index>, Vec<Index>) =
                product.reduced.iter().cloned().partition(|own| left.iter().any(|factor| factor.uses(own)));
            let with_temporary = |read| {
                rest(
                    Product { reduced: kept.clone(), factors: [left.clone(), vec![read]].concat(), ..product }
                        .to_expr(),
                )
            };
            visit(Product { reduced, factors: taken, ..product }.to_expr(), &with_temporary)
        })
}

fn count_loops(expr: &Expr) -> usize {
    let own = if let Expr::Reduce(_, loops, _) = expr { loops.len() } else { 0 };
    own + expr.children().iter().map(count_loops).sum::<usize>()
}

impl Planner<'_> {
    /// Plans the cheapest temporary that makes `statement` cheaper, and returns the rest of the statement. Where there
    /// is none, the error is the best nest for the whole.
    pub(super) fn split_off_a_reduction(&mut self, statement: &Statement) -> Result<Statement, Box<Candidate>> {
        let mut offers: Vec<(Statement, Statement)> = Vec::new();
        extractions(&statement.body, &|whole| whole, &mut |part, rest| {
            let indices = part.indices();
            if indices.len() <= MAX_RANK && offers.iter().all(|(known, _)| known.body != part) {
                let temporary =
                    self.choose_format(&format!("{}_part", statement.result.name), indices, part, statement.location);
                let body = rest(Expr::Read(temporary.target()));
                let is_whole = matches!(body, Expr::Read(_)) && temporary.indices.len() == statement.indices.len();
                offers.extend((!is_whole).then(|| (temporary, Statement { body, ..statement.clone() })));
            }
            offers.len() < MAX_OFFERS
        });
        offers.sort_by(|a, b| self.estimates.entries(&a.0.result).total_cmp(&self.estimates.entries(&b.0.result)));
        let costed = |(temporary, rest): (Statement, Statement)| (self.best_order(&temporary).cost, temporary, rest);
        let mut options: Vec<(f64, Statement, Statement)> =
            offers.into_iter().take(MAX_CANDIDATES).map(costed).collect();
        options.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (_, temporary, rest) = if count_loops(&statement.body) > MAX_FUSED_LOOPS && !options.is_empty() {
            options.swap_remove(0)
        } else {
            let fused = self.best_order(statement);
            let pays = |(cost, _, rest): &(f64, Statement, Statement)| {
                *cost < fused.cost && cost + STATEMENT + self.best_order(rest).cost < fused.cost
            };
            options.into_iter().find(pays).ok_or_else(|| Box::new(fused))?
        };
        let (placeholder, stand_in) = (temporary.result.clone(), self.materialize(temporary));
        self.stand_ins.insert(placeholder, stand_in);
        Ok(Statement { onto: rest.onto.clone(), ..self.with_stand_ins(&Statement { onto: None, ..rest }) })
    }
}
