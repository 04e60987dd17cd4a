//! A statement as tiles see it: the indices that may be cut, and the window of each tensor that goes with a cut.

use sparsec_compiler::tensor::{Access, Affine, Expr, IndexVar, Subscript, TensorVar, Term};
use sparsec_dialects::{Dim, Encoding, Level, LevelKind, Part, Reduction, Scalar, Span as Location};

use super::contraction::Contraction;
use super::patterns::Patterns;

/// A sparse window starts with a dense level unless that has more coordinates than this, and than this many for each entry.
const DENSE_LEVEL: (f64, f64) = (1024.0, 4.0);

pub fn fixed(size: &Dim) -> u64 {
    if let Dim::Fixed(size) = size { *size } else { unreachable!("a tile program fixes its shapes") }
}

/// An index that may be cut into *chunks*: for each of some tiles, one for each of some steps.
#[derive(Clone)]
pub struct Axis {
    pub index: IndexVar,
    pub size: u64,
    /// Chunks start at multiples of this.
    pub granule: u64,
    pub most_parts: u64,
    pub may_step: bool,
    /// For the numbered entries of a matrix, the axis of its rows. Each chunk is the entries of a chunk of those.
    pub leader: Option<usize>,
}

/// What a window covers of one dimension.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    Whole(u64),
    Axis(usize),
    /// From `low` past `weight` times the chunk's first coordinate, to `high` past that times its last.
    Halo {
        axis: usize,
        weight: i64,
        low: i64,
        high: i64,
        size: u64,
    },
}

impl Span {
    pub fn axis(self) -> Option<usize> {
        match self {
            Span::Whole(_) => None,
            Span::Axis(axis) | Span::Halo { axis, .. } => Some(axis),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Window {
    pub tensor: TensorVar,
    pub spans: Vec<Span>,
    /// The format in which the tiles hold it.
    pub encoding: Encoding,
}

impl Window {
    pub fn uses(&self, axis: usize) -> bool {
        self.spans.iter().any(|span| span.axis() == Some(axis))
    }
}

/// What one compute body does: `output[indices] = body`.
#[derive(Clone)]
pub struct Job {
    pub name: String,
    pub indices: Vec<IndexVar>,
    pub body: Expr,
    pub output: Window,
    pub inputs: Vec<Window>,
    /// Each access, with the number of its input.
    pub accesses: Vec<(Access, usize)>,
}

impl Job {
    /// The input that is the output as it stands, if any is.
    pub fn copied(&self) -> Option<&Window> {
        let Expr::Read(access) = &self.body else { return None };
        let is_same = *access == Access::new(&access.tensor, &self.indices)
            && access.is_dense()
            && self.output.encoding.is_dense();
        is_same.then(|| &self.inputs[0])
    }
}

/// Rows of a table that an indirect stream moves, as a tensor with the offsets' dimensions first.
#[derive(Clone)]
pub struct Stream {
    pub table: TensorVar,
    pub rows: TensorVar,
    pub offsets: Job,
}

/// A reduction that is cut too, or is computed apart from what is done with it.
#[derive(Clone)]
pub struct Staging {
    /// The one of its axes that tiles may share.
    pub axis: usize,
    pub reduction: Reduction,
    /// Makes the result from the partial results, which are the main job's output.
    pub finish: Job,
    pub contraction: Option<Contraction>,
}

#[derive(Clone)]
pub struct Task {
    pub result: TensorVar,
    pub location: Location,
    pub axes: Vec<Axis>,
    pub main: Job,
    pub staging: Option<Staging>,
    pub gathers: Vec<Stream>,
    /// A stream that adds the output to its table, and the tensor that the table starts as, if not zero.
    pub scatter: Option<(Stream, Option<TensorVar>)>,
    /// A matrix, the same with its entries numbered, and their columns.
    pub numbered: Option<[TensorVar; 3]>,
}

impl Task {
    /// The job whose output leaves the tile.
    pub fn last(&self) -> &Job {
        self.staging.as_ref().map_or(&self.main, |staging| &staging.finish)
    }

    pub fn reduced(&self) -> Option<usize> {
        self.staging.as_ref().map(|staging| staging.axis)
    }

    pub fn contraction(&self) -> Option<&Contraction> {
        self.staging.as_ref()?.contraction.as_ref()
    }

    pub fn gather(&self, window: &Window) -> Option<&Stream> {
        self.gathers.iter().find(|stream| stream.rows == window.tensor)
    }

    pub fn is_bucketed(&self, window: &Window) -> bool {
        self.contraction().is_some_and(|own| own.density.is_some() && !window.encoding.is_dense())
    }

    pub fn bucketed(&self) -> Option<&Window> {
        self.main.inputs.iter().find(|input| self.is_bucketed(input))
    }

    /// The elements in each piece in which the result is rearranged as it leaves, if it is. That stands for the time that
    /// PopSparse's dynamic product is measured to take beyond its own estimates.
    pub fn rearranged(&self) -> Option<u64> {
        self.contraction().filter(|own| own.density.is_some()).map(|own| own.sides[0])
    }

    /// The inputs of the last job that come from outside the tile, where there are two jobs.
    pub fn late_inputs(&self) -> impl Iterator<Item = &Window> {
        self.staging
            .iter()
            .flat_map(|staging| &staging.finish.inputs)
            .filter(|input| input.tensor != self.main.output.tensor)
    }
}

/// Makes jobs over some axes.
pub struct Framer<'a> {
    pub axes: &'a [Axis],
    pub patterns: &'a Patterns,
}

impl Framer<'_> {
    pub fn job(&self, name: String, output: &TensorVar, indices: &[IndexVar], body: Expr) -> Job {
        let (mut inputs, mut accesses) = (Vec::new(), Vec::new());
        body.walk_accesses(&mut |access, _| {
            let window = self.window(access, true);
            let number = inputs.iter().position(|own| *own == window).unwrap_or(inputs.len());
            inputs.extend((number == inputs.len()).then_some(window));
            accesses.push((access.clone(), number));
        });
        let output = self.window(&Access::new(output, indices), false);
        Job { name, indices: indices.into(), body, output, inputs, accesses }
    }

    fn axis(&self, index: &IndexVar) -> Option<usize> {
        self.axes.iter().position(|axis| axis.index == *index)
    }

    fn window(&self, access: &Access, may_have_blocks: bool) -> Window {
        let span = |(subscript, size): (&Subscript, &Dim)| match subscript {
            Subscript::Index(index) if let Some(axis) = self.axis(index) => Span::Axis(axis),
            Subscript::Affine(form) if let Some(halo) = self.halo(form, fixed(size)) => halo,
            _ => Span::Whole(fixed(size)),
        };
        let spans: Vec<Span> = access.subscripts.iter().zip(&access.tensor.ty.shape).map(span).collect();
        let encoding = self.format(access, &spans, may_have_blocks && access.has_distinct_indices());
        Window { tensor: access.tensor.clone(), spans, encoding }
    }

    /// The window along the form's largest axis, for all values of its other terms.
    fn halo(&self, form: &Affine, size: u64) -> Option<Span> {
        let own = |(weight, term): &(i64, Term)| {
            if let Term::Index(index) = term { self.axis(index).zip(Some(*weight)) } else { None }
        };
        let (axis, weight) =
            form.terms.iter().filter_map(own).filter(|own| own.1 > 0).max_by_key(|own| self.axes[own.0].size)?;
        let (mut low, mut high) = (i128::from(form.offset), i128::from(form.offset));
        for term in form.terms.iter().filter(|term| own(term) != Some((axis, weight))) {
            let size = i128::from(fixed(term.1.size()));
            let ends = match term.1 {
                Term::Index(_) => [0, (size - 1).max(0)],
                Term::Size(_) => [size, size],
                Term::Gather(_) => return None,
            };
            let [first, last] = ends.map(|end| end * i128::from(term.0));
            (low, high) = (low.saturating_add(first.min(last)), high.saturating_add(first.max(last)));
        }
        let is_modest = [low, high, i128::from(weight) * i128::from(self.axes[axis].size)]
            .iter()
            .all(|own| own.unsigned_abs() < 1 << 48);
        is_modest.then_some(Span::Halo { axis, weight, low: low as i64, high: high as i64, size })
    }

    /// A format with windows that stores the same entries, in the order of the axes.
    fn format(&self, access: &Access, spans: &[Span], keeps_blocks: bool) -> Encoding {
        let (ty, old) = (&access.tensor.ty, &access.tensor.ty.encoding);
        let mut format = Encoding::dense(ty.rank());
        if !old.is_dense() {
            let mut order: Vec<usize> = (0..ty.rank()).collect();
            order.sort_by_key(|&own| {
                (spans[own].axis().unwrap_or(usize::MAX), old.levels().iter().position(|level| level.dimension == own))
            });
            let side =
                |own: usize| Some(old.block(own) as u32).filter(|&side| side > 1 && keeps_blocks && old.has_windows());
            let outer = |&own: &usize| Level {
                part: side(own).map_or(Part::Whole, Part::Quotient),
                ..Level::new(own, LevelKind::Compressed)
            };
            let inner =
                |&own: &usize| Some(Level { part: Part::Remainder(side(own)?), ..Level::new(own, LevelKind::Dense) });
            let mut levels: Vec<Level> = order.iter().map(outer).collect();
            let is_dense_there_too = |(new, old): &(&mut Level, &Level)| {
                old.is_full() && old.dimension == new.dimension && ty.encoding.is_plain()
            };
            levels
                .iter_mut()
                .rev()
                .zip(old.levels().iter().rev())
                .take_while(is_dense_there_too)
                .for_each(|(new, _)| new.kind = LevelKind::Dense);
            let entries = self.patterns.get(&access.tensor).map_or(0.0, |pattern| pattern.entries());
            let is_modest = fixed(&ty.shape[order[0]]) as f64 <= DENSE_LEVEL.0.max(DENSE_LEVEL.1 * entries);
            if is_modest && levels.get(1).is_some_and(|second| !second.is_full()) {
                levels[0].kind = LevelKind::Dense;
            }
            levels.extend(order.iter().filter_map(inner));
            format = Encoding::new(levels).expect("it has no more levels than the old one");
        }
        format.fill = old.fill;
        format
    }
}

pub fn dense_over(name: &str, element: Scalar, indices: &[IndexVar]) -> TensorVar {
    TensorVar::new(
        name,
        sparsec_dialects::TensorType::dense(element, indices.iter().map(|index| index.size.clone()).collect()),
    )
}
