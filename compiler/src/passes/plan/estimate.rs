//! How large things are, as far as the planner can tell.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{Attribute, Diagnostic, Dim, Function};

use crate::algebra::{Access, Expr, Index, Loop, Program, Statement, Subscript, Tensor};
use crate::specialize::{DEFAULT_DENSITY, DEFAULT_SIZE};

/// Products of many sizes stop here, well short of infinity, so that costs still compare.
pub const VAST: f64 = 1e200;

pub struct Estimates {
    sizes: FxHashMap<Arc<str>, f64>,
    entries: FxHashMap<Tensor, f64>,
    /// How many values the largest operand or dense result stores: a measure of the memory that the caller has.
    pub volume: f64,
}

impl Estimates {
    /// Reads the function's attributes `sizes = [M(4096), ...]` and `entries = [s(50000), ...]`.
    pub fn new(function: &Function, program: &Program) -> Result<Estimates, Diagnostic> {
        let figures = |key: &str| {
            let figure = |item: &Attribute| match item {
                Attribute::Call(name, arguments) if arguments.len() == 1 => {
                    Some((name.clone(), arguments[0].as_integer()?.max(1) as f64))
                }
                _ => None,
            };
            let read = |list: &Attribute| list.as_list()?.iter().map(figure).collect::<Option<FxHashMap<_, _>>>();
            let malformed = || {
                Diagnostic::new(function.location, format!("malformed `{key}`"))
                    .help(format!("write `{key} = [NAME(NUMBER), ...]`"))
            };
            function.attributes.get(key).map_or(Some(FxHashMap::default()), read).ok_or_else(malformed)
        };
        let (mut estimates, entries) =
            (Estimates { sizes: figures("sizes")?, entries: FxHashMap::default(), volume: 1.0 }, figures("entries")?);
        for param in &program.params {
            let default = (estimates.points(&param.ty.shape) * DEFAULT_DENSITY).max(1.0);
            estimates.set_entries(param, entries.get(&param.name).copied().unwrap_or(default));
        }
        let stored = program.params.iter().chain(program.results.iter().filter(|result| result.ty.encoding.is_dense()));
        let leading_size = |tensor: &Tensor| {
            tensor
                .ty
                .encoding
                .levels()
                .first()
                .filter(|level| level.is_full())
                .map_or(1.0, |_| estimates.size(&tensor.ty.level_size(0)))
        };
        estimates.volume = stored.map(|tensor| estimates.entries(tensor).max(leading_size(tensor))).fold(1.0, f64::max);
        Ok(estimates)
    }

    pub fn size(&self, size: &Dim) -> f64 {
        match size {
            Dim::Fixed(size) => (*size).max(1) as f64,
            Dim::Named(name) => self.sizes.get(name).copied().unwrap_or(DEFAULT_SIZE as f64),
            _ => todo!(),
        }
    }

    pub fn points<'a>(&self, shape: impl IntoIterator<Item = &'a Dim>) -> f64 {
        shape.into_iter().fold(1.0, |points, size| (points * self.size(size)).min(VAST))
    }

    pub fn points_of(&self, indices: &[Index]) -> f64 {
        self.points(indices.iter().map(|index| &index.size))
    }

    pub fn entries(&self, tensor: &Tensor) -> f64 {
        let points = self.points(&tensor.ty.shape);
        self.entries
            .get(tensor)
            .filter(|_| !tensor.ty.encoding.is_dense())
            .map_or(points, |entries| entries.min(points))
    }

    pub fn set_entries(&mut self, tensor: &Tensor, entries: f64) {
        self.entries.insert(tensor.clone(), entries);
    }

    pub fn bytes(&self, tensor: &Tensor) -> f64 {
        self.entries(tensor) * tensor.ty.element.bytes() as f64
    }

    /// The share of the points of `bound` that loops over those indices have to visit for `access`. Its entries are
    /// taken to be spread evenly.
    pub fn reach(&self, access: &Access, bound: &[Index]) -> f64 {
        let is_bound = |subscript: &Subscript| !subscript.any_index(&mut |index| !bound.contains(index));
        if !access.levels().any(|(level, subscript)| !level.is_full() && is_bound(subscript)) {
            return 1.0;
        }
        let sizes = access.subscripts.iter().zip(&access.tensor.ty.shape).filter(|(subscript, _)| is_bound(subscript));
        (self.entries(&access.tensor) / self.points(sizes.map(|(_, size)| size))).min(1.0)
    }

    /// The same for an expression. It is never zero, so that it can divide.
    pub fn density(&self, expr: &Expr, bound: &[Index]) -> f64 {
        expr.presence(&mut |access| self.reach(access, bound)).max(1.0 / VAST)
    }

    /// How many entries `body` has over `indices`: no more than it has terms.
    pub fn entries_of(&self, body: &Expr, indices: &[Index]) -> f64 {
        let at_most = self.points_of(indices) * self.density(body, indices);
        let terms = match body {
            Expr::Sum(loops, term) => self.entries_of(term, &[indices, &Loop::indices(loops)].concat()),
            Expr::Binary(operator, left, right) if body.has_sum() => {
                let points = self.points_of(indices);
                points
                    * operator
                        .presence(self.entries_of(left, indices) / points, || self.entries_of(right, indices) / points)
            }
            Expr::Cast(_, operand) | Expr::Neg(operand) => self.entries_of(operand, indices),
            _ => at_most,
        };
        terms.min(at_most)
    }

    pub fn result_entries(&self, statement: &Statement) -> f64 {
        self.entries_of(&statement.summed_body(), &statement.indices).max(1.0)
    }
}
