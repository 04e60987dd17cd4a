//! Accesses to tensors, their subscripts, and affine constraints on indices.
//!
//! A subscript is an index (`a[i]`), a constant (`a[0]`), a gather (`a[ids[i]]`) or an affine form (`a[2 * i + 1]`).
//! They are kept symbolic, so that the planner can tell which loop can iterate over which level, and can solve an
//! equation for an index instead of looping over it.

use sparsec_dialects::{Dim, GatherMode, Level, Part};

use super::{IndexVar, TensorVar};

/// A substitution: pairs of an index and the subscript that replaces it.
pub type Bindings = [(IndexVar, Subscript)];

#[derive(Clone, Debug, PartialEq)]
pub enum Subscript {
    Index(IndexVar),
    /// A constant coordinate, which is known to be in range.
    Constant(u64),
    Gather(Box<Gather>),
    /// The only kind of subscript that may be out of range. The access is absent there.
    Affine(Affine),
}

/// An element of a dense tensor of integers, used as a coordinate in a dimension of this `size`: the `ids[i]` of
/// `a[ids[i]]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gather {
    pub access: Access,
    pub size: Dim,
    /// What happens to an integer that is out of range.
    pub mode: GatherMode,
}

/// A variable of an [`Affine`] form.
#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Index(IndexVar),
    Gather(Box<Gather>),
    Size(Dim),
}

/// An affine form: `offset` plus the sum of each term times its weight. The terms are distinct, and no weight is 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Affine {
    pub terms: Vec<(i64, Term)>,
    pub offset: i64,
}

/// The condition `0 <= form < size`. With a size of 1 it is the equation `form == 0`.
#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    pub form: Affine,
    pub size: Dim,
    /// Whether the constraint is false only in the padding of the statement's result: the positions of a stored block
    /// or diagonal that lie outside the tensor's shape.
    pub fails_only_in_padding: bool,
}

/// One element of a tensor, such as `a[i, j + 1]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub tensor: TensorVar,
    /// A subscript for each dimension, in the order of the dimensions rather than the levels.
    pub subscripts: Vec<Subscript>,
}

/// Anything that depends on indices.
pub trait Indexed {
    /// Whether `test` holds for any index that this depends on.
    fn any_index(&self, test: &mut dyn FnMut(&IndexVar) -> bool) -> bool;

    fn uses(&self, index: &IndexVar) -> bool {
        self.any_index(&mut |used| used == index)
    }

    /// Whether every index that this depends on is in `bound`, so that it can be evaluated inside the loops over those.
    fn is_bound(&self, bound: &[IndexVar]) -> bool {
        !self.any_index(&mut |index| !bound.contains(index))
    }

    /// The distinct indices, in order of first use.
    fn indices(&self) -> Vec<IndexVar> {
        let mut indices = Vec::new();
        self.any_index(&mut |index| {
            indices.extend((!indices.contains(index)).then(|| index.clone()));
            false
        });
        indices
    }
}

impl Indexed for Subscript {
    fn any_index(&self, test: &mut dyn FnMut(&IndexVar) -> bool) -> bool {
        match self {
            Subscript::Index(index) => test(index),
            Subscript::Constant(_) => false,
            Subscript::Gather(gather) => gather.access.any_index(test),
            Subscript::Affine(form) => form.any_index(test),
        }
    }
}

impl Indexed for Term {
    fn any_index(&self, test: &mut dyn FnMut(&IndexVar) -> bool) -> bool {
        match self {
            Term::Index(index) => test(index),
            Term::Gather(gather) => gather.access.any_index(test),
            Term::Size(_) => false,
        }
    }
}

impl Indexed for Affine {
    fn any_index(&self, test: &mut dyn FnMut(&IndexVar) -> bool) -> bool {
        self.terms.iter().any(|(_, term)| term.any_index(test))
    }
}

/// An access lists its indices in the order of the tensor's levels.
impl Indexed for Access {
    fn any_index(&self, test: &mut dyn FnMut(&IndexVar) -> bool) -> bool {
        self.levels().any(|(_, subscript)| subscript.any_index(test))
    }
}

impl Subscript {
    /// Whether the subscript is exactly `index`.
    pub fn is(&self, index: &IndexVar) -> bool {
        matches!(self, Subscript::Index(subscript_index) if subscript_index == index)
    }

    pub fn to_affine(&self) -> Affine {
        match self {
            Subscript::Index(index) => Term::Index(index.clone()).into(),
            Subscript::Constant(coordinate) => Affine::constant(*coordinate as i64),
            Subscript::Gather(gather) => Term::Gather(gather.clone()).into(),
            Subscript::Affine(form) => form.clone(),
        }
    }

    fn substitute(&self, bindings: &Bindings) -> Subscript {
        match self {
            Subscript::Index(index) => {
                bindings.iter().find(|(bound, _)| bound == index).map_or(self, |(_, replacement)| replacement).clone()
            }
            Subscript::Constant(_) => self.clone(),
            Subscript::Gather(gather) => Subscript::Gather(gather.substitute(bindings)),
            Subscript::Affine(form) => Subscript::Affine(form.substitute(bindings)),
        }
    }
}

impl Gather {
    fn substitute(&self, bindings: &Bindings) -> Box<Gather> {
        Box::new(Gather { access: self.access.substitute(bindings), size: self.size.clone(), mode: self.mode })
    }
}

impl Term {
    /// Returns the size that an index or a gather ranges over, or the size that a [`Term::Size`] names.
    pub fn size(&self) -> &Dim {
        match self {
            Term::Index(index) => &index.size,
            Term::Gather(gather) => &gather.size,
            Term::Size(size) => size,
        }
    }
}

impl From<Term> for Affine {
    fn from(term: Term) -> Affine {
        Affine { terms: vec![(1, term)], offset: 0 }
    }
}

impl From<&IndexVar> for Affine {
    fn from(index: &IndexVar) -> Affine {
        Term::Index(index.clone()).into()
    }
}

impl Affine {
    pub fn constant(offset: i64) -> Affine {
        Affine { terms: Vec::new(), offset }
    }

    /// Returns `self + weight * other`. The arithmetic saturates, which is safe because a call rejects subscripts far
    /// smaller than any saturated value.
    pub fn plus(mut self, weight: i64, other: &Affine) -> Affine {
        self.offset = self.offset.saturating_add(weight.saturating_mul(other.offset));
        for (other_weight, term) in &other.terms {
            match self.terms.iter_mut().find(|(_, known)| known == term) {
                Some((total, _)) => *total = total.saturating_add(weight.saturating_mul(*other_weight)),
                None => self.terms.push((weight.saturating_mul(*other_weight), term.clone())),
            }
        }
        self.terms.retain(|(weight, _)| *weight != 0);
        self
    }

    /// Whether the offset and every weight are at most 2^60 in magnitude.
    pub fn has_bounded_coefficients(&self) -> bool {
        self.terms.iter().map(|(weight, _)| weight).chain([&self.offset]).all(|number| number.unsigned_abs() <= 1 << 60)
    }

    /// Returns the weight of `index`, or `None` if `index` is not a term or also appears inside a gather.
    pub fn weight(&self, index: &IndexVar) -> Option<i64> {
        let mut users = self.terms.iter().filter(|(_, term)| term.uses(index));
        match (users.next(), users.next()) {
            (Some((weight, Term::Index(_))), None) => Some(*weight),
            _ => None,
        }
    }

    pub fn gathers(&self) -> impl Iterator<Item = &Gather> {
        self.terms.iter().filter_map(|(_, term)| if let Term::Gather(gather) = term { Some(&**gather) } else { None })
    }

    pub fn substitute(&self, bindings: &Bindings) -> Affine {
        self.terms.iter().fold(Affine::constant(self.offset), |form, (weight, term)| {
            let replacement = match term {
                Term::Index(index) => Subscript::Index(index.clone()).substitute(bindings).to_affine(),
                Term::Gather(gather) => Term::Gather(gather.substitute(bindings)).into(),
                Term::Size(_) => term.clone().into(),
            };
            form.plus(*weight, &replacement)
        })
    }
}

impl Constraint {
    pub fn equation(left: Affine, right: &Affine) -> Constraint {
        Constraint { form: left.plus(-1, right), size: Dim::Fixed(1), fails_only_in_padding: false }
    }

    pub fn is_equation(&self) -> bool {
        self.size == Dim::Fixed(1)
    }

    /// Returns the terms that do not use `index` and whose values are still unknown inside the loops over `bound`.
    pub fn open_terms<'a>(
        &'a self,
        index: &'a IndexVar,
        bound: &'a [IndexVar],
    ) -> impl Iterator<Item = &'a (i64, Term)> {
        self.form.terms.iter().filter(|(_, term)| !term.is_bound(bound) && !term.uses(index))
    }

    /// Whether at most one value of `index` can meet the constraint, once the indices in `bound` have values. The index
    /// can then be solved for, and needs no loop.
    ///
    /// That holds for an equation whose unknown terms together vary by less than the weight of `index`. For example,
    /// `i == 4 * b + r` with `r < 4` determines `b` from `i`.
    pub fn determines(&self, index: &IndexVar, bound: &[IndexVar]) -> bool {
        let Some(weight) = self.form.weight(index).filter(|_| self.is_equation()) else { return false };
        let spread = |(weight, term): &(i64, Term)| match term {
            Term::Index(open) if let Dim::Fixed(size) = open.size => {
                weight.unsigned_abs().saturating_mul(size.saturating_sub(1))
            }
            _ => u64::MAX,
        };
        self.open_terms(index, bound).map(spread).fold(0, u64::saturating_add) < weight.unsigned_abs()
    }
}

impl Access {
    pub fn new(tensor: &TensorVar, indices: &[IndexVar]) -> Access {
        Access { tensor: tensor.clone(), subscripts: indices.iter().cloned().map(Subscript::Index).collect() }
    }

    /// Pairs `indices`, one for each dimension, with the subscripts that take their place here.
    pub fn bindings(&self, indices: &[IndexVar]) -> Vec<(IndexVar, Subscript)> {
        indices.iter().cloned().zip(self.subscripts.iter().cloned()).collect()
    }

    /// Whether the two are present at the same points, because they go through the same index arrays.
    pub fn shares_pattern_with(&self, other: &Access) -> bool {
        let depth = self.tensor.ty.encoding.pattern_depth();
        let stays_in_range = |access: &Access| {
            !access.levels().skip(depth).any(|(_, subscript)| matches!(subscript, Subscript::Affine(_)))
        };
        self == other
            || depth > 0 && self.shares_levels_with(other, depth) && stays_in_range(self) && stays_in_range(other)
    }

    /// Whether the two reach the same positions in their first `depth` levels.
    pub fn shares_levels_with(&self, other: &Access, depth: usize) -> bool {
        self.tensor.pattern_owner() == other.tensor.pattern_owner()
            && self.levels().zip(other.levels()).take(depth).all(|((_, ours), (_, theirs))| ours == theirs)
    }

    /// Each level of the tensor, with the subscript of its dimension.
    pub fn levels(&self) -> impl DoubleEndedIterator<Item = (&Level, &Subscript)> {
        self.tensor.ty.encoding.levels().iter().map(|level| (level, &self.subscripts[level.dimension]))
    }

    /// Returns the block size, if the tensor stores the dimension that `index` subscripts in blocks.
    pub fn block_size(&self, index: &IndexVar) -> Option<u32> {
        self.levels().find_map(|(level, subscript)| match level.part {
            Part::Quotient(size) if subscript.is(index) => Some(size),
            _ => None,
        })
    }

    /// Whether `index` is the subscript of a sparse level, so that a loop over it can iterate over that level's stored
    /// coordinates.
    pub fn steps_through(&self, index: &IndexVar) -> bool {
        self.levels().any(|(level, subscript)| !level.is_full() && subscript.is(index))
    }

    /// Whether a loop over `index` visits single stored coordinates of this access, and not dense blocks of them.
    pub fn has_entries_along(&self, index: &IndexVar) -> bool {
        self.levels().rfind(|(_, subscript)| subscript.is(index)).is_some_and(|(level, _)| !level.is_full())
    }

    /// Whether the tensor is a matrix in `csr` or `csc`, and `index` selects its row or column.
    pub fn has_row_at(&self, index: &IndexVar) -> bool {
        let encoding = &self.tensor.ty.encoding;
        encoding.is_compressed_rows()
            && self.has_distinct_indices()
            && encoding.depth() == 2
            && self.subscripts[encoding.levels()[0].dimension].is(index)
    }

    /// Whether each subscript is an index, and no two are the same.
    pub fn has_distinct_indices(&self) -> bool {
        self.subscripts.iter().all(|subscript| matches!(subscript, Subscript::Index(_)))
            && self.indices().len() == self.subscripts.len()
    }

    pub fn is_dense(&self) -> bool {
        self.tensor.ty.encoding.is_dense()
    }

    /// Whether the access is present for every value of its indices: the tensor is dense, and no subscript can be out
    /// of range.
    pub fn is_full(&self) -> bool {
        self.is_dense() && !self.subscripts.iter().any(|subscript| matches!(subscript, Subscript::Affine(_)))
    }

    /// Returns the condition that the subscript of `dimension` is in range, or `None` if it always is.
    pub fn constraint(&self, dimension: usize) -> Option<Constraint> {
        let Subscript::Affine(form) = &self.subscripts[dimension] else { return None };
        Some(Constraint {
            form: form.clone(),
            size: self.tensor.ty.shape[dimension].clone(),
            fails_only_in_padding: false,
        })
    }

    /// Returns the conditions under which all the subscripts are in range.
    pub fn constraints(&self) -> impl Iterator<Item = Constraint> {
        (0..self.subscripts.len()).filter_map(|dimension| self.constraint(dimension))
    }

    /// Returns the gathers in the subscripts, without those nested in other gathers.
    pub fn gathers(&self) -> impl Iterator<Item = &Gather> {
        self.subscripts.iter().flat_map(|subscript| {
            let direct = if let Subscript::Gather(gather) = subscript { Some(&**gather) } else { None };
            let form = if let Subscript::Affine(form) = subscript { Some(form) } else { None };
            direct.into_iter().chain(form.into_iter().flat_map(Affine::gathers))
        })
    }

    /// Calls `visit` on this access with `depth`, and then on the access of each gather in it, with one more for each
    /// level of nesting.
    pub fn walk<'a>(&'a self, depth: usize, visit: &mut dyn FnMut(&'a Access, usize)) {
        visit(self, depth);
        self.gathers().for_each(|gather| gather.access.walk(depth + 1, visit));
    }

    pub fn substitute(&self, bindings: &Bindings) -> Access {
        let subscripts = self.subscripts.iter().map(|subscript| subscript.substitute(bindings)).collect();
        Access { tensor: self.tensor.clone(), subscripts }
    }
}
