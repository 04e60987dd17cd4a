//! Finds the floating-point sums that may be *long*, with more than [`LONG_SUM`] terms. Adding that many one after
//! another loses accuracy, so a long sum gets slower, more accurate code. This analysis spares the other sums that
//! cost.
//!
//! The number of terms depends on the arguments. It is at most the number of values that the summed indices take. A
//! sparse factor limits it to the factor's entries, or to its *degree*, the most entries in one row or column. In a
//! scatter, it is at most the number of times that one integer repeats. [`bounds`] writes these limits as a formula for
//! each sum, before any planning:
//!
//! ```text
//! y[i] = sum[j](a[i, j] * x[j])        least(N, entries(a), degree(a, 0))
//! ```
//!
//! Each call evaluates the formulas, and the list of long sums becomes part of the key under which its code is cached.
//! [`mark`] then sets [`SumFacts::is_long`] on the indices of those sums, where it stays however the planner moves
//! them.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Dim, Function, Reduction};
use sparsec_runtime::exec::call::TermBound;
use sparsec_runtime::tensor::degrees::LONG_SUM;

use super::{
    Access, Constraint, Expr, Fill, IndexVar, Indexed, Leaf, Loop, Presence, Program, Step, Subscript, SumFacts,
    TensorVar, Term,
};

/// A formula with more nodes is replaced by the product of the indices' sizes, so that formulas do not grow with the
/// length of a program.
const MAX_FORMULA_NODES: usize = 128;

/// The most factors of a product that are used to bound a sum's terms. The rest are ignored, which only loosens the
/// bound.
const MAX_LEAVES: usize = 6;

/// Returns a bound on the number of terms of each floating-point sum in `function` that some call could make long.
/// [`mark`] identifies a sum by its position in this list.
pub fn bounds(function: &Function) -> Result<Vec<TermBound>, Diagnostic> {
    let program = Program::read(function)?;
    let (mut counter, mut bounds) =
        (TermCounter { params: &program.params, computed: FxHashMap::default() }, Vec::new());
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        let (body, indices) = (statement.whole_body(), &statement.indices);
        map_sums(&body, &mut |summed, term| {
            bounds.push(counter.bound_terms(term, summed));
            None
        });
        if !statement.result.ty.encoding.is_dense() {
            let indices_except = |fixed: Option<&IndexVar>| {
                Vec::from_iter(indices.iter().filter(|index| Some(*index) != fixed).cloned())
            };
            let degrees =
                indices.iter().map(|index| counter.bound_terms(&body, &indices_except(Some(index)))).collect();
            counter.computed.insert(
                statement.result.clone(),
                TensorBounds { entries: counter.bound_terms(&body, indices), degrees },
            );
        }
    }
    Ok(bounds)
}

/// Returns `function` with some sums marked as long. `long` holds their positions in the list that [`bounds`] returns.
pub fn mark(function: &Function, long: &[u32]) -> Result<Function, Diagnostic> {
    let mut positions = 0..;
    let mut facts_for = |indices: &[IndexVar], _: &Expr| {
        let facts = SumFacts { is_long: true, is_sole: indices.len() == 1, ..SumFacts::default() };
        positions.next().filter(|position| long.contains(position)).map(|_| facts)
    };
    let program = Program::read(function)?;
    Ok(program
        .map_statements(|statement| statement.with_body(map_sums(&statement.whole_body(), &mut facts_for)))
        .write())
}

/// Marks `sum` as long if it is a floating-point sum that covers only one part of a larger range, as on one worker of a
/// cluster. The part cannot tell how many terms the whole sum has, so it assumes the worst.
pub fn mark_partial_sum(sum: &Expr) -> Expr {
    let mut is_outermost = matches!(sum, Expr::Reduce(Reduction::Sum, ..)) && sum.element().part().is_float();
    map_sums(sum, &mut |_, _| {
        std::mem::take(&mut is_outermost).then(|| SumFacts { is_long: true, ..SumFacts::default() })
    })
}

/// Calls `facts_for` with the indices and the term of each floating-point sum whose fixed sizes do not already make it
/// short. Returns `expr` with fresh indices, which carry the facts, for each sum that gets `Some`. Directly nested sums
/// count as one.
fn map_sums(expr: &Expr, facts_for: &mut dyn FnMut(&[IndexVar], &Expr) -> Option<SumFacts>) -> Expr {
    let (mut indices, mut term) = (Vec::new(), expr);
    while let Expr::Reduce(Reduction::Sum, loops, body) = term {
        indices.extend(Loop::indices(loops));
        term = body;
    }
    if indices.is_empty() {
        return expr.map_children(|child| map_sums(child, facts_for));
    }
    let fixed_size = |index: &IndexVar| if let Dim::Fixed(size) = index.size { size } else { u64::MAX };
    let may_be_long = indices.iter().map(fixed_size).fold(1, u64::saturating_mul) > LONG_SUM;
    let facts = (may_be_long && expr.element().part().is_float()).then(|| facts_for(&indices, term)).flatten();
    // A sum that `mark_partial_sum` has marked keeps its facts, because the whole has more terms than this part shows.
    let Some(facts) = facts.filter(|_| !indices[0].sum_facts.is_long) else {
        return expr.replace(term, &map_sums(term, facts_for));
    };
    let long = Vec::from_iter(indices.iter().map(|index| index.with_sum_facts(facts)));
    let bindings = Vec::from_iter(indices.into_iter().zip(long.iter().cloned().map(Subscript::Index)));
    Expr::reduce(Reduction::Sum, &long, map_sums(term, facts_for).substitute(&bindings))
}

/// Upper bounds on the pattern of a sparse tensor that a statement computes.
struct TensorBounds {
    entries: TermBound,
    /// For each dimension, the most entries that share one coordinate in it.
    degrees: Vec<TermBound>,
}

/// Builds the formulas that bound the number of terms in a sum.
struct TermCounter<'p> {
    params: &'p [TensorVar],
    /// The bounds on the sparse results of the statements seen so far.
    computed: FxHashMap<TensorVar, TensorBounds>,
}

/// Where a term may be present: the intersection of all the `leaves` and all the `unions`, each a union of two
/// patterns.
#[derive(Clone)]
struct PatternFormula<'e> {
    leaves: Vec<Leaf<'e>>,
    unions: Vec<[PatternFormula<'e>; 2]>,
}

impl<'e> Presence for PatternFormula<'e> {
    fn everywhere() -> Self {
        PatternFormula { leaves: Vec::new(), unions: Vec::new() }
    }

    /// Drops the factors past the limits on size. That is safe, because it only loosens the bound.
    fn both(mut self, other: Self) -> Self {
        self.leaves.extend(other.leaves.into_iter().take(MAX_LEAVES.saturating_sub(self.leaves.len())));
        self.unions.extend(other.unions.into_iter().take(usize::from(self.unions.is_empty())));
        self
    }

    fn either(self, other: Self) -> Self {
        let is_useful = |side: &PatternFormula| (1..=MAX_FORMULA_NODES / 8).contains(&side.leaf_count());
        let unions = Vec::from_iter((is_useful(&self) && is_useful(&other)).then_some([self, other]));
        PatternFormula { leaves: Vec::new(), unions }
    }
}

impl PatternFormula<'_> {
    fn leaf_count(&self) -> usize {
        self.leaves.len() + self.unions.iter().flatten().map(PatternFormula::leaf_count).sum::<usize>()
    }
}

/// Returns the number of combinations of values that `indices` take.
fn count_points(indices: &[IndexVar]) -> TermBound {
    join_bounds(TermBound::Product, indices.iter().map(|index| TermBound::Size(index.size.clone())))
}

/// Returns `join(parts)`, or the part itself if there is only one.
fn join_bounds(join: fn(Vec<TermBound>) -> TermBound, parts: impl IntoIterator<Item = TermBound>) -> TermBound {
    <[TermBound; 1]>::try_from(Vec::from_iter(parts)).map_or_else(join, |[only]| only)
}

impl TermCounter<'_> {
    /// Bounds the number of values of the `summed` indices at which `term` is present, for any values of its other
    /// indices.
    fn bound_terms(&self, term: &Expr, summed: &[IndexVar]) -> TermBound {
        let fixed = Vec::from_iter(term.indices().into_iter().filter(|index| !summed.contains(index)));
        let pattern = match term.fill() {
            Fill::ZERO => term.presence(&mut |leaf| PatternFormula { leaves: vec![leaf], unions: Vec::new() }),
            _ => PatternFormula::everywhere(),
        };
        Some(self.bound_pattern(&pattern, &fixed, summed))
            .filter(|terms| terms.node_count() <= MAX_FORMULA_NODES)
            .unwrap_or_else(|| count_points(summed))
    }

    /// Bounds the number of values of the `summed` indices that lie in `pattern`, once the `fixed` indices have values.
    ///
    /// Each leaf bounds some of the indices, which then count as fixed for the next leaf. The order matters, so each
    /// leaf is tried as the first. The result is the least of those bounds and of the bounds of the unions.
    fn bound_pattern(&self, pattern: &PatternFormula, fixed: &[IndexVar], summed: &[IndexVar]) -> TermBound {
        let starting_from = |first: &Leaf| {
            let (mut fixed, mut open, mut factors) = (fixed.to_vec(), summed.to_vec(), Vec::new());
            for &leaf in [first].into_iter().chain(&pattern.leaves) {
                if let Some((covered, count)) = self.bound_leaf(leaf, &fixed, &open) {
                    open.retain(|index| !covered.contains(index));
                    fixed.extend(covered);
                    factors.push(count);
                }
            }
            let sizes = open.iter().map(|index| TermBound::Size(index.size.clone()));
            (!factors.is_empty()).then(|| join_bounds(TermBound::Product, factors.into_iter().chain(sizes)))
        };
        let of_union = |sides: &[PatternFormula; 2]| {
            TermBound::Sum(sides.iter().map(|side| self.bound_pattern(side, fixed, summed)).collect())
        };
        let mut bounds = vec![count_points(summed)];
        for bound in pattern.leaves.iter().filter_map(starting_from).chain(pattern.unions.iter().map(of_union)) {
            bounds.extend((!bounds.contains(&bound)).then_some(bound));
        }
        join_bounds(TermBound::Least, bounds)
    }

    /// Returns the `open` indices that `leaf` restricts, and a bound on the number of their values at which it is
    /// present, once the `fixed` indices have values. Returns `None` if the leaf gives no bound.
    fn bound_leaf(&self, leaf: Leaf, fixed: &[IndexVar], open: &[IndexVar]) -> Option<(Vec<IndexVar>, TermBound)> {
        match leaf {
            Leaf::Access(access) if !access.is_dense() => self.bound_access(access, fixed, open),
            Leaf::Test(Expr::Within(equation)) if equation.is_equation() => self.bound_equation(equation, fixed, open),
            _ => None,
        }
    }

    /// [`Self::bound_leaf`] for a sparse access: the tensor's entries, or its degree in a dimension whose subscript is
    /// fixed.
    fn bound_access(
        &self,
        access: &Access,
        fixed: &[IndexVar],
        open: &[IndexVar],
    ) -> Option<(Vec<IndexVar>, TermBound)> {
        let axes = (0..access.subscripts.len()).filter(|&axis| access.subscripts[axis].is_bound(fixed));
        let bounds: Vec<TermBound> = match self.params.iter().position(|param| *param == access.tensor) {
            Some(param) => [TermBound::Entries(param)]
                .into_iter()
                .chain(axes.map(|axis| TermBound::Degree { param, axis }))
                .collect(),
            None => {
                let TensorBounds { entries, degrees } = self.computed.get(&access.tensor)?;
                [entries].into_iter().chain(axes.map(|axis| &degrees[axis])).cloned().collect()
            }
        };
        Some((subscripts_among(access, open)?, join_bounds(TermBound::Least, bounds)))
    }

    /// [`Self::bound_leaf`] for an equation. That of a scatter has as many solutions as one integer has repeats. In an
    /// equation between indices, any one index follows from the others.
    fn bound_equation(
        &self,
        equation: &Constraint,
        fixed: &[IndexVar],
        open: &[IndexVar],
    ) -> Option<(Vec<IndexVar>, TermBound)> {
        let unknowns =
            Vec::from_iter(equation.form.terms.iter().map(|(_, term)| term).filter(|term| !term.is_bound(fixed)));
        if let [Term::Gather(gather)] = unknowns[..] {
            let param = self.params.iter().position(|param| *param == gather.access.tensor)?;
            return Some((subscripts_among(&gather.access, open)?, TermBound::Repeats(param)));
        }
        let index = |term: &&Term| if let Term::Index(index) = term { Some(index.clone()) } else { None };
        let indices: Vec<IndexVar> = unknowns.iter().map(index).collect::<Option<_>>()?;
        let points_without = |solved: &IndexVar| {
            count_points(&Vec::from_iter(indices.iter().filter(|unknown| *unknown != solved).cloned()))
        };
        let count = if indices.len() == 1 {
            TermBound::Size(Dim::Fixed(1))
        } else {
            TermBound::Least(indices.iter().map(points_without).collect())
        };
        (!indices.is_empty() && indices.iter().all(|unknown| open.contains(unknown))).then_some((indices, count))
    }
}

/// Returns those of `indices` that are plain subscripts of `access`, or `None` if none is.
fn subscripts_among(access: &Access, indices: &[IndexVar]) -> Option<Vec<IndexVar>> {
    let used = indices.iter().filter(|index| access.subscripts.iter().any(|subscript| subscript.is(index)));
    Some(Vec::from_iter(used.cloned())).filter(|used| !used.is_empty())
}
