//! Finds the sums of floats that may be long, so that only those pay for being accurate.
//!
//! A sum has no more terms than its indices have points, nor than a sparse factor has entries in a row or a column, nor
//! than the integers of a scatter repeat. [`bounds`] writes that as a formula for each sum of a kernel as it is written:
//!
//! ```text
//! y[i] = sum[j](a[i, j] * x[j])        least(N, entries(a), degree(a, 0))
//! ```
//!
//! A call evaluates the formulas, and the sums that are long join its key. [`mark`] then sets [`SumFacts::is_long`] on their
//! indices, which keep it however the planner moves them.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Dim, Function, Reduction};
use sparsec_runtime::exec::call::Terms;
use sparsec_runtime::tensor::degrees::LONG_SUM;

use super::{
    Access, Constraint, Expr, Fill, IndexVar, Indexed, Leaf, Loop, Presence, Program, Step, Subscript, SumFacts,
    TensorVar, Term,
};

/// A larger formula is dropped for the sizes alone, so that none grows with the length of a program.
const MAX_FORMULA_NODES: usize = 128;

/// The most factors of one term that a formula looks at.
const MAX_LEAVES: usize = 6;

/// A bound for each sum of floats in `function` that some call could make long, in the order in which [`mark`] numbers them.
pub fn bounds(function: &Function) -> Result<Vec<Terms>, Diagnostic> {
    let program = Program::read(function)?;
    let (mut counter, mut bounds) = (Counter { params: &program.params, made: FxHashMap::default() }, Vec::new());
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        let (body, indices) = (statement.whole_body(), &statement.indices);
        map_sums(&body, &mut |summed, term| {
            bounds.push(counter.terms(term, summed));
            None
        });
        if !statement.result.ty.encoding.is_dense() {
            let without =
                |fixed: Option<&IndexVar>| Vec::from_iter(indices.iter().filter(|own| Some(*own) != fixed).cloned());
            let degrees = indices.iter().map(|index| counter.terms(&body, &without(Some(index)))).collect();
            counter.made.insert(statement.result.clone(), Made { entries: counter.terms(&body, indices), degrees });
        }
    }
    Ok(bounds)
}

/// `function`, in which the sums with these numbers are `long`.
pub fn mark(function: &Function, long: &[u32]) -> Result<Function, Diagnostic> {
    let mut numbers = 0..;
    let mut summing = |indices: &[IndexVar], _: &Expr| {
        let own = SumFacts { is_long: true, is_sole: indices.len() == 1, ..SumFacts::default() };
        numbers.next().filter(|number| long.contains(number)).map(|_| own)
    };
    let program = Program::read(function)?;
    Ok(program.map_statements(|statement| statement.with_body(map_sums(&statement.whole_body(), &mut summing))).write())
}

/// `sum`, a reduction over one part of a range. The part cannot tell how many terms the whole has, so a sum of floats is long.
pub fn as_a_part(sum: &Expr) -> Expr {
    let mut is_outermost = matches!(sum, Expr::Reduce(Reduction::Sum, ..)) && sum.element().part().is_float();
    map_sums(sum, &mut |_, _| {
        std::mem::take(&mut is_outermost).then(|| SumFacts { is_long: true, ..SumFacts::default() })
    })
}

/// `expr`, with new indices for each sum of floats that `summing` marks, given its indices and its term. A sum of sums is one.
fn map_sums(expr: &Expr, summing: &mut dyn FnMut(&[IndexVar], &Expr) -> Option<SumFacts>) -> Expr {
    let (mut indices, mut term) = (Vec::new(), expr);
    while let Expr::Reduce(Reduction::Sum, loops, body) = term {
        indices.extend(Loop::indices(loops));
        term = body;
    }
    if indices.is_empty() {
        return expr.map_children(|child| map_sums(child, summing));
    }
    let fixed_size = |index: &IndexVar| if let Dim::Fixed(size) = index.size { size } else { u64::MAX };
    let may_be_long = indices.iter().map(fixed_size).fold(1, u64::saturating_mul) > LONG_SUM;
    let marks = (may_be_long && expr.element().part().is_float()).then(|| summing(&indices, term)).flatten();
    // A part of a split sum has its marks already, and more terms than it can tell.
    let Some(marks) = marks.filter(|_| !indices[0].sum_facts.is_long) else {
        return expr.replace(term, &map_sums(term, summing));
    };
    let long = Vec::from_iter(indices.iter().map(|index| index.summed_as(marks)));
    let bindings = Vec::from_iter(indices.into_iter().zip(long.iter().cloned().map(Subscript::Index)));
    Expr::reduce(Reduction::Sum, &long, map_sums(term, summing).substitute(&bindings))
}

/// The bounds on a sparse tensor that a statement makes.
struct Made {
    entries: Terms,
    degrees: Vec<Terms>,
}

struct Counter<'p> {
    params: &'p [TensorVar],
    made: FxHashMap<TensorVar, Made>,
}

/// Where a term is present: where all of some leaves are, or where either of two such patterns is.
#[derive(Clone)]
struct Pattern<'e> {
    leaves: Vec<Leaf<'e>>,
    unions: Vec<[Pattern<'e>; 2]>,
}

impl<'e> Presence for Pattern<'e> {
    fn everywhere() -> Self {
        Pattern { leaves: Vec::new(), unions: Vec::new() }
    }

    /// Leaving a factor out only loosens the bound.
    fn both(mut self, other: Self) -> Self {
        self.leaves.extend(other.leaves.into_iter().take(MAX_LEAVES.saturating_sub(self.leaves.len())));
        self.unions.extend(other.unions.into_iter().take(usize::from(self.unions.is_empty())));
        self
    }

    fn either(self, other: Self) -> Self {
        let is_useful = |own: &Pattern| (1..=MAX_FORMULA_NODES / 8).contains(&own.count());
        let unions = Vec::from_iter((is_useful(&self) && is_useful(&other)).then_some([self, other]));
        Pattern { leaves: Vec::new(), unions }
    }
}

impl Pattern<'_> {
    fn count(&self) -> usize {
        self.leaves.len() + self.unions.iter().flatten().map(Pattern::count).sum::<usize>()
    }
}

fn points(indices: &[IndexVar]) -> Terms {
    all_of(Terms::Product, indices.iter().map(|index| Terms::Size(index.size.clone())))
}

/// What `join` makes of `parts`, or the only one.
fn all_of(join: fn(Vec<Terms>) -> Terms, parts: impl IntoIterator<Item = Terms>) -> Terms {
    <[Terms; 1]>::try_from(Vec::from_iter(parts)).map_or_else(join, |[only]| only)
}

impl Counter<'_> {
    /// At how many points of the `summed` indices `term` is present, whatever its other indices are.
    fn terms(&self, term: &Expr, summed: &[IndexVar]) -> Terms {
        let fixed = Vec::from_iter(term.indices().into_iter().filter(|index| !summed.contains(index)));
        let pattern = match term.fill() {
            Fill::ZERO => term.presence(&mut |leaf| Pattern { leaves: vec![leaf], unions: Vec::new() }),
            _ => Pattern::everywhere(),
        };
        Some(self.present(&pattern, &fixed, summed))
            .filter(|terms| terms.nodes() <= MAX_FORMULA_NODES)
            .unwrap_or_else(|| points(summed))
    }

    /// The least of the bounds that come of starting from each leaf, and from each union.
    fn present(&self, pattern: &Pattern, fixed: &[IndexVar], summed: &[IndexVar]) -> Terms {
        let starting_from = |first: &Leaf| {
            let (mut fixed, mut open, mut factors) = (fixed.to_vec(), summed.to_vec(), Vec::new());
            for &leaf in [first].into_iter().chain(&pattern.leaves) {
                if let Some((covered, count)) = self.covered(leaf, &fixed, &open) {
                    open.retain(|index| !covered.contains(index));
                    fixed.extend(covered);
                    factors.push(count);
                }
            }
            let sizes = open.iter().map(|index| Terms::Size(index.size.clone()));
            (!factors.is_empty()).then(|| all_of(Terms::Product, factors.into_iter().chain(sizes)))
        };
        let of_union =
            |sides: &[Pattern; 2]| Terms::Sum(sides.iter().map(|own| self.present(own, fixed, summed)).collect());
        let mut bounds = vec![points(summed)];
        for bound in pattern.leaves.iter().filter_map(starting_from).chain(pattern.unions.iter().map(of_union)) {
            bounds.extend((!bounds.contains(&bound)).then_some(bound));
        }
        all_of(Terms::Least, bounds)
    }

    /// Some of the `open` indices, and at how many of their points `leaf` is present once the `fixed` ones are.
    fn covered(&self, leaf: Leaf, fixed: &[IndexVar], open: &[IndexVar]) -> Option<(Vec<IndexVar>, Terms)> {
        match leaf {
            Leaf::Access(access) if !access.is_dense() => self.stored(access, fixed, open),
            Leaf::Test(Expr::Within(equation)) if equation.is_equation() => self.solutions(equation, fixed, open),
            _ => None,
        }
    }

    fn stored(&self, access: &Access, fixed: &[IndexVar], open: &[IndexVar]) -> Option<(Vec<IndexVar>, Terms)> {
        let axes = (0..access.subscripts.len()).filter(|&axis| access.subscripts[axis].is_bound(fixed));
        let bounds: Vec<Terms> = match self.params.iter().position(|param| *param == access.tensor) {
            Some(param) => {
                [Terms::Entries(param)].into_iter().chain(axes.map(|axis| Terms::Degree { param, axis })).collect()
            }
            None => {
                let Made { entries, degrees } = self.made.get(&access.tensor)?;
                [entries].into_iter().chain(axes.map(|axis| &degrees[axis])).cloned().collect()
            }
        };
        Some((subscripts_among(access, open)?, all_of(Terms::Least, bounds)))
    }

    /// The same for an equation: that of a scatter, or one that gives an index from the others.
    fn solutions(
        &self,
        equation: &Constraint,
        fixed: &[IndexVar],
        open: &[IndexVar],
    ) -> Option<(Vec<IndexVar>, Terms)> {
        let unknowns =
            Vec::from_iter(equation.form.terms.iter().map(|own| &own.1).filter(|term| !term.is_bound(fixed)));
        if let [Term::Gather(gather)] = unknowns[..] {
            let param = self.params.iter().position(|param| *param == gather.access.tensor)?;
            return Some((subscripts_among(&gather.access, open)?, Terms::Repeats(param)));
        }
        let index = |term: &&Term| if let Term::Index(index) = term { Some(index.clone()) } else { None };
        let indices: Vec<IndexVar> = unknowns.iter().map(index).collect::<Option<_>>()?;
        let but = |solved: &IndexVar| points(&Vec::from_iter(indices.iter().filter(|own| *own != solved).cloned()));
        let count = if indices.len() == 1 {
            Terms::Size(Dim::Fixed(1))
        } else {
            Terms::Least(indices.iter().map(but).collect())
        };
        (!indices.is_empty() && indices.iter().all(|own| open.contains(own))).then_some((indices, count))
    }
}

/// Those of `indices` that are whole subscripts of `access`, unless there are none.
fn subscripts_among(access: &Access, indices: &[IndexVar]) -> Option<Vec<IndexVar>> {
    let own = indices.iter().filter(|index| access.subscripts.iter().any(|subscript| subscript.is(index)));
    Some(Vec::from_iter(own.cloned())).filter(|own| !own.is_empty())
}
