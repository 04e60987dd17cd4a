//! Estimates of the sizes of dimensions, the entries of tensors and the density of expressions, on which all costs
//! rest.
//!
//! The driver writes what it knows of the arguments into the function's attributes. Everything else is derived on two
//! assumptions: a tensor's entries are spread evenly, and the patterns of different operands are independent. The
//! exception is a *hub*, a row or a column that is known to be very long.
//!
//! A *point* is one combination of coordinates, whether or not an entry is stored there. `bound` always holds the
//! indices that enclosing loops have bound.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use sparsec_dialects::{Dim, Function, Level, NamedCount, TensorType};

use super::{
    Access, Constraint, Expr, IndexVar, Indexed, Leaf, Loop, Presence, Program, Statement, Step, Subscript, TensorVar,
    Term,
};

/// The size that is assumed of a dimension where there are no arguments to look at.
pub const DEFAULT_SIZE: u64 = 1024;
/// The density that is assumed of a sparse operand where there are no arguments to look at.
pub const DEFAULT_DENSITY: f64 = 0.01;

/// Products of many sizes are capped at this value, well short of infinity, so that costs can still be compared.
pub const SATURATION: f64 = 1e200;

/// Whether `program` multiplies two sparse matrices, and has another reduction, so that it may be regrouped.
pub fn depends_on_hubs(program: &Program) -> bool {
    let is_a_sparse_matrix = |factor: &&Expr| !factor.is_full() && factor.indices().len() == 2;
    let statements = program.steps.iter().filter_map(Step::as_statement);
    let terms = Vec::from_iter(statements.flat_map(|statement| {
        statement.body.distinct(|node| if let Expr::Reduce(_, _, term) = node { Some(term) } else { None })
    }));
    terms.len() > 1 && terms.iter().any(|term| term.factors().into_iter().filter(is_a_sparse_matrix).count() > 1)
}

#[derive(Clone, Default)]
pub struct Estimates {
    sizes: FxHashMap<Arc<str>, f64>,
    entries: FxHashMap<TensorVar, f64>,
    /// For each sparse parameter, a bound on the entries in one row. It is 0 if no row is long enough to matter.
    longest_rows: FxHashMap<TensorVar, f64>,
    /// For a matrix and one of its dimensions, a bound on the entries that share a coordinate there, if that is large.
    hubs: FxHashMap<(TensorVar, usize), f64>,
    /// How many values the largest operand or dense result stores. It stands for the memory that the caller can afford,
    /// and so bounds temporaries and workspaces.
    pub max_stored_values: f64,
}

impl Estimates {
    /// Reads the function's attributes `sizes = [M(4096), ...]` and `entries = [s(50000), ...]`.
    pub fn new(function: &Function, program: &Program) -> Estimates {
        let by_name = |counts: &[NamedCount]| -> FxHashMap<_, _> {
            counts.iter().map(|named| (named.name.clone(), named.count.max(1) as f64)).collect()
        };
        let (sizes, entries) =
            (by_name(&function.attributes.size_bounds), by_name(&function.attributes.entry_estimates));
        let mut estimates = Estimates { sizes, max_stored_values: 1.0, ..Estimates::default() };
        let longest = [&function.attributes.longest_rows, &function.attributes.longest_columns].map(|all| by_name(all));
        for param in &program.params {
            estimates.longest_rows.insert(param.clone(), longest[0].get(&param.name).copied().unwrap_or(0.0));
            // With no long column, no product of matrices has a hub.
            for (level, lengths) in param.ty.encoding.levels().iter().zip(&longest).filter(|_| !longest[1].is_empty()) {
                let most = estimates.points(&param.ty.shape) / estimates.size(&param.ty.shape[level.dimension]);
                let hub = lengths.get(&param.name).map(|length| ((param.clone(), level.dimension), length.min(most)));
                estimates.hubs.extend(hub);
            }
            let default = (estimates.points(&param.ty.shape) * DEFAULT_DENSITY).max(1.0);
            estimates.set_entries(param, entries.get(&param.name).copied().unwrap_or(default));
        }
        let stored = program.params.iter().chain(program.results.iter().filter(|result| result.ty.encoding.is_dense()));
        let leading_size = |tensor: &TensorVar| {
            tensor
                .ty
                .encoding
                .levels()
                .first()
                .filter(|level| level.is_full())
                .map_or(1.0, |_| estimates.size(&tensor.ty.level_size(0)))
        };
        estimates.max_stored_values =
            stored.map(|tensor| estimates.entries(tensor).max(leading_size(tensor))).fold(1.0, f64::max);
        estimates
    }

    /// The estimated size of a dimension, which is at least 1. For a formula it errs on the large side.
    pub fn size(&self, size: &Dim) -> f64 {
        match size {
            Dim::Fixed(size) => (*size).max(1) as f64,
            Dim::Named(name) => self.sizes.get(name).copied().unwrap_or(DEFAULT_SIZE as f64),
            Dim::Formula(formula) => match (formula.0, self.size(&formula.1), &formula.2) {
                ('+', left, right) => left + self.size(right),
                ('<', left, right) => left.min(self.size(right)),
                ('>', left, right) => left.max(self.size(right)),
                ('*', _, right) => (self.magnitude(&formula.1) * self.magnitude(right)).min(SATURATION),
                ('/', left, &Dim::Fixed(divisor @ 1..)) => (left / divisor as f64).floor().max(1.0),
                // Subtracting or dividing by a formula can give more than `left`, since the formula may be negative.
                ('-', left, right @ Dim::Formula(_)) => left + self.magnitude(right),
                ('/', _, Dim::Formula(_)) => self.magnitude(&formula.1),
                (_, left, _) => left,
            },
        }
    }

    /// An upper bound on the absolute value of `size`.
    fn magnitude(&self, size: &Dim) -> f64 {
        let Dim::Formula(formula) = size else { return self.size(size) };
        let (left, right) = (self.magnitude(&formula.1), self.magnitude(&formula.2));
        (if formula.0 == '*' { left * right } else { left + right }).min(SATURATION)
    }

    /// The product of the sizes in `shape`.
    pub fn points<'a>(&self, shape: impl IntoIterator<Item = &'a Dim>) -> f64 {
        shape.into_iter().fold(1.0, |points, size| (points * self.size(size)).min(SATURATION))
    }

    /// The product of the sizes of `indices`.
    pub fn points_of(&self, indices: &[IndexVar]) -> f64 {
        self.points(indices.iter().map(|index| &index.size))
    }

    /// How many values `tensor` stores. A tensor with no estimate is taken to be full.
    pub fn entries(&self, tensor: &TensorVar) -> f64 {
        let points = self.points(&tensor.ty.shape);
        self.entries
            .get(tensor)
            .filter(|_| !tensor.ty.encoding.is_dense())
            .map_or(points, |entries| entries.min(points))
    }

    /// A bound on the entries in one row of `matrix`, or 0 if no row is long enough to matter. `None` if nothing is
    /// known, as of a pattern that the kernel computes.
    pub fn longest_row(&self, matrix: &TensorVar) -> Option<f64> {
        self.longest_rows.get(matrix.pattern_owner()).copied()
    }

    /// Records that `copy` has the entries of `source`, in another format.
    pub fn set_copy(&mut self, copy: &TensorVar, source: &TensorVar) {
        self.set_entries(copy, self.entries(source));
        for dimension in 0..source.ty.rank() {
            let hub = self.hubs.get(&(source.clone(), dimension)).copied();
            self.hubs.extend(hub.map(|length| ((copy.clone(), dimension), length)));
        }
    }

    /// If `access` reads a matrix with a hub at one value of `index`: the hub's entries, and the index along it.
    fn hub<'a>(&self, access: &'a Access, index: &IndexVar) -> Option<(f64, &'a Subscript)> {
        let (owner, levels) = (access.tensor.pattern_owner(), Vec::from_iter(access.levels()));
        let level = levels.iter().take(2).position(|(_, subscript)| subscript.is(index))?;
        let length = self.hubs.get(&(owner.clone(), owner.ty.encoding.levels().get(level)?.dimension))?;
        Some((*length, levels.get(1 - level)?.1))
    }

    /// The [`Estimates::hub_factor`] that the loops inside `operand` get from the rest of `expr`, around them.
    pub fn inner_hub_factor(&self, expr: &Expr, operand: &Expr, bound: &[IndexVar]) -> f64 {
        if self.hubs.is_empty() {
            return 1.0;
        }
        let loops = operand.distinct(|node| if let Expr::Reduce(_, loops, _) = node { Some(loops) } else { None });
        let all = Vec::from_iter(bound.iter().cloned().chain(loops.iter().flat_map(|loops| Loop::indices(loops))));
        let factor = |expr: &Expr, bound| {
            let density = expr.presence(&mut |leaf| match leaf {
                Leaf::Access(access) => Density::of(access, 1.0),
                Leaf::Test(_) => Density::everywhere(),
            });
            self.hub_factor(&density.required, bound)
        };
        (factor(expr, &all) / factor(expr, bound) / factor(operand, &all)).max(1.0)
    }

    /// How many times more points the product of the `required` accesses has within `bound` than if their entries were
    /// spread evenly. In `a[i, k] * b[k, j]`, a long column of `a` is taken to meet a long row of `b`, as it does in a
    /// graph.
    fn hub_factor(&self, required: &[(&Access, f64)], bound: &[IndexVar]) -> f64 {
        let factor = |first: &Access, second: &Access, index: &IndexVar| {
            let ((left, rows), (right, columns)) = (self.hub(first, index)?, self.hub(second, index)?);
            let is_a_mask =
                |(mask, _): &(&Access, f64)| mask.subscripts.contains(rows) && mask.subscripts.contains(columns);
            let evenly = self.entries(&first.tensor) * self.entries(&second.tensor) / self.size(&index.size);
            (rows != columns && rows.is_bound(bound) && columns.is_bound(bound) && !required.iter().any(is_a_mask))
                .then(|| 1.0 + left * right / evenly)
        };
        let pairs =
            (0..required.len()).flat_map(|first| (0..first).map(move |second| (required[first].0, required[second].0)));
        pairs
            .flat_map(|(first, second)| bound.iter().filter_map(move |index| factor(first, second, index)))
            .fold(1.0, f64::max)
    }

    /// How many values a tensor of type `ty` stores if it shares the pattern of `source`.
    pub fn entries_with_pattern_of(&self, ty: &TensorType, source: &TensorVar) -> f64 {
        let per_entry = |ty: &TensorType| {
            let sizes = (ty.encoding.pattern_depth()..ty.encoding.depth()).map(|level| ty.level_size(level));
            self.points(&Vec::from_iter(sizes))
        };
        self.entries(source) / per_entry(&source.ty) * per_entry(ty)
    }

    pub fn set_entries(&mut self, tensor: &TensorVar, entries: f64) {
        self.entries.insert(tensor.clone(), entries);
    }

    /// The bytes of the values of `tensor`, without its index arrays.
    pub fn bytes(&self, tensor: &TensorVar) -> f64 {
        self.entries(tensor) * tensor.ty.element.bytes() as f64
    }

    /// The bytes of the last level's coordinate that go with each stored value, or 0 if that level is dense.
    pub fn index_bytes(&self, ty: &TensorType) -> f64 {
        let width = ty.encoding.coordinate_width.map_or(4, |width| width.scalar().bytes());
        if ty.encoding.levels().last().is_none_or(Level::is_full) { 0.0 } else { width as f64 }
    }

    /// The share of the points of `bound` under which `access` has any entry, and which loops over those indices must
    /// therefore visit. For a CSR `a[i, j]` it is 1 for `i` alone, and the density of `a` for `i, j`.
    pub fn visited_share(&self, access: &Access, bound: &[IndexVar]) -> f64 {
        let levels: Vec<_> = access.levels().collect();
        if !levels.iter().any(|(level, subscript)| !level.is_full() && subscript.is_bound(bound)) {
            return 1.0;
        }
        // Trailing dense levels, such as those of a block, multiply the stored values but not the points that have an
        // entry.
        let blocks_from = access.tensor.ty.encoding.pattern_depth();
        let counted = levels
            .iter()
            .enumerate()
            .filter(|(position, (_, subscript))| *position >= blocks_from || subscript.is_bound(bound));
        let points: f64 = counted.map(|(_, (level, _))| self.size(&level.dim(&access.tensor.ty.shape))).product();
        (self.entries(&access.tensor) / points.min(SATURATION)).min(1.0)
    }

    /// The share of the points of `bound` at which some values of the other indices still satisfy `constraint`.
    fn constraint_share(&self, constraint: &Constraint, bound: &[IndexVar]) -> f64 {
        let (mut window, mut span) = (self.size(&constraint.size), 1.0);
        for (weight, term) in constraint.form.terms.iter().filter(|(_, term)| !matches!(term, Term::Size(_))) {
            let (weight, size) = (weight.unsigned_abs() as f64, self.size(term.size()));
            if term.is_bound(bound) { span = f64::max(span, weight * size) } else { window += weight * (size - 1.0) }
        }
        // An equation on sizes alone, such as that a range is empty, seldom holds.
        if constraint.is_equation() && constraint.form.terms.iter().all(|(_, term)| matches!(term, Term::Size(_))) {
            0.0
        } else {
            (window / span).min(1.0)
        }
    }

    /// The share of the points of `bound` at which `expr` may be present. It is never zero, so it is safe to divide by.
    pub fn density(&self, expr: &Expr, bound: &[IndexVar]) -> f64 {
        self.density_by(expr, |_| bound)
    }

    /// Like [`Estimates::density`], but `bound` gives each leaf of `expr` its own list of bound indices.
    pub fn density_by<'b>(&self, expr: &Expr, bound: impl Fn(Leaf) -> &'b [IndexVar]) -> f64 {
        let density = expr.presence(&mut |leaf| match leaf {
            Leaf::Access(access) => Density::of(access, self.visited_share(access, bound(leaf))),
            Leaf::Test(Expr::Within(constraint)) => Density::unrelated(self.constraint_share(constraint, bound(leaf))),
            // One test for the whole statement guards a dense fallback, which is not what a plan should be tuned for.
            Leaf::Test(test) if test.indices().is_empty() => Density::unrelated(0.0),
            Leaf::Test(_) => Density::unrelated(1.0),
        });
        let hubs = density
            .required
            .first()
            .filter(|_| !self.hubs.is_empty())
            .map_or(1.0, |(access, _)| self.hub_factor(&density.required, bound(Leaf::Access(access))));
        (density.share() * hubs).clamp(1.0 / SATURATION, 1.0)
    }

    /// How many entries `body` has over `indices`. A reduction has no more entries than it has terms.
    pub fn entries_of(&self, body: &Expr, indices: &[IndexVar]) -> f64 {
        let at_most = self.points_of(indices) * self.density(body, indices);
        let terms = match body {
            _ if body.is_full() => at_most,
            Expr::Reduce(_, loops, term) => self.entries_of(term, &[indices, &Loop::indices(loops)].concat()),
            Expr::Apply(operator, operands) if body.has_reduction() => {
                let (points, fills): (_, Vec<_>) = (self.points_of(indices), operands.iter().map(Expr::fill).collect());
                let shares: Vec<f64> =
                    operands.iter().map(|operand| self.entries_of(operand, indices) / points).collect();
                points * operator.rule(&fills, operands[operands.len() - 1].element()).presence(&shares)
            }
            _ => at_most,
        };
        terms.min(at_most)
    }

    /// Like [`Estimates::entries_of`], but allowing for correlated patterns, such as those on one mesh, in a sum of
    /// sparse factors. It is the geometric mean of two extremes: that no two terms meet, and that the result is as
    /// small as its largest factor.
    pub fn clustered_entries(&self, body: &Expr, indices: &[IndexVar]) -> f64 {
        let (unrelated, accesses) = (self.entries_of(body, indices).max(1.0), body.accesses());
        let Expr::Reduce(_, loops, term) = body else { return unrelated };
        if accesses.iter().any(|access| access.is_dense()) {
            return unrelated;
        }
        let terms = self.entries_of(term, &[indices, &Loop::indices(loops)].concat());
        let largest = accesses.iter().map(|access| self.entries(&access.tensor)).fold(1.0, f64::max);
        (terms * largest).sqrt().clamp(1.0, unrelated)
    }

    /// How many entries the result of `statement` has, which is taken to be at least 1.
    pub fn result_entries(&self, statement: &Statement) -> f64 {
        self.entries_of(&statement.whole_body(), &statement.indices).max(1.0)
    }
}

/// The share of points at which an expression is present. Patterns are taken to be independent, unless they are the
/// same.
#[derive(Clone)]
struct Density<'a> {
    /// Accesses with distinct patterns that must all be present, each with its share.
    required: SmallVec<[(&'a Access, f64); 2]>,
    /// The share of those points that the rest of the expression leaves.
    rest: f64,
}

impl<'a> Density<'a> {
    fn of(access: &'a Access, share: f64) -> Density<'a> {
        Density { required: smallvec![(access, share)], rest: 1.0 }
    }

    fn unrelated(share: f64) -> Density<'a> {
        Density { required: SmallVec::new(), rest: share }
    }

    fn requires(&self, access: &Access) -> bool {
        self.required.iter().any(|(required, _)| required.shares_pattern_with(access))
    }

    /// The share among the points at which what `given` requires is present.
    fn share_given(&self, given: &Density) -> f64 {
        self.required
            .iter()
            .filter(|(access, _)| !given.requires(access))
            .fold(self.rest, |all, (_, share)| all * share)
    }

    fn share(&self) -> f64 {
        self.share_given(&Density::everywhere())
    }
}

impl Presence for Density<'_> {
    fn everywhere() -> Self {
        Density::unrelated(1.0)
    }

    fn both(mut self, mut other: Self) -> Self {
        other.required.retain(|(access, _)| !self.requires(access));
        self.required.extend(other.required);
        Density { rest: self.rest * other.rest, ..self }
    }

    fn either(mut self, other: Self) -> Self {
        let rest = self.share_given(&other).either(other.share_given(&self));
        self.required.retain(|(access, _)| other.requires(access));
        Density { rest, ..self }
    }
}
