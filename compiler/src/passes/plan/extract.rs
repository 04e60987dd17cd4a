//! Moving a sum out of a statement into a temporary, so that it is computed once and in an order of its own.

use sparsec_dialects::MAX_RANK;

use super::Planner;
use super::cost::STATEMENT;
use super::order::Candidate;
use super::product::Product;
use crate::algebra::{Expr, Index, Statement};

/// A statement with more sums than this sheds some without a comparison, which would take too long.
const MAX_FUSED_SUMS: usize = 8;

/// How many extractions are compared at a time.
const MAX_CANDIDATES: usize = 16;

/// Builds the rest of an expression around what replaces a part of it.
type Rest<'a> = &'a dyn Fn(Expr) -> Expr;

/// Offers `visit` the sums that can leave `expr`, innermost first, for as long as it asks for more. Each takes along
/// the factors that use its index, and the sparse ones that mask it.
fn extractions(expr: &Expr, rest: Rest, visit: &mut dyn FnMut(Expr, Rest) -> bool) -> bool {
    if !expr.has_sum() {
        return true;
    }
    if !Product::is_compound(expr) {
        return expr.children().all(|child| {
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
        && product.summed.iter().all(|index| {
            let covered =
                Expr::product(product.factors.iter().filter(|factor| factor.uses(index)).cloned(), product.element)
                    .free_indices();
            let masks =
                |factor: &Expr| !factor.is_full() && factor.free_indices().iter().all(|own| covered.contains(own));
            let (taken, left): (Vec<Expr>, Vec<Expr>) =
                product.factors.iter().cloned().partition(|factor| factor.uses(index) || masks(factor));
            let (kept, summed): (Vec<Index>, Vec<Index>) =
                product.summed.iter().cloned().partition(|own| left.iter().any(|factor| factor.uses(own)));
            let with_temporary = |read| {
                rest(
                    Product { summed: kept.clone(), factors: [left.clone(), vec![read]].concat(), ..product }.to_expr(),
                )
            };
            visit(Product { summed, factors: taken, ..product }.to_expr(), &with_temporary)
        })
}

fn count_sums(expr: &Expr) -> usize {
    let own = if let Expr::Sum(loops, _) = expr { loops.len() } else { 0 };
    own + expr.children().map(count_sums).sum::<usize>()
}

impl Planner<'_> {
    /// Plans the cheapest temporary that makes `statement` cheaper, and returns the rest of the statement. Where there
    /// is none, the error is the best nest for the whole.
    pub(super) fn split_off_a_sum(&mut self, statement: &Statement, counts: bool) -> Result<Statement, Box<Candidate>> {
        let sums = count_sums(&statement.body);
        let mut options: Vec<(f64, Statement, Statement)> = Vec::new();
        extractions(&statement.body, &|whole| whole, &mut |part, rest| {
            let indices = part.free_indices();
            if indices.len() <= MAX_RANK {
                let temporary =
                    self.choose_format(&format!("{}_part", statement.result.name), indices, part, statement.location);
                let body = rest(Expr::Read(temporary.target()));
                let is_whole = matches!(body, Expr::Read(_)) && temporary.indices.len() == statement.indices.len();
                if !is_whole {
                    options.push((
                        self.best_order(&temporary).cost,
                        temporary,
                        Statement { body, ..statement.clone() },
                    ));
                }
            }
            options.len() < MAX_CANDIDATES
        });
        options.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (_, temporary, rest) = if sums > MAX_FUSED_SUMS && !options.is_empty() {
            options.swap_remove(0)
        } else {
            let fused = self.best_order(statement);
            let pays = |(cost, _, rest): &(f64, Statement, Statement)| {
                *cost < fused.cost && cost + STATEMENT + self.best_order(rest).cost < fused.cost
            };
            options.into_iter().find(pays).ok_or_else(|| Box::new(fused))?
        };
        let (placeholder, stand_in) = (temporary.result.clone(), self.materialize(temporary, counts));
        self.stand_ins.insert(placeholder, stand_in);
        Ok(self.with_stand_ins(&rest))
    }
}
