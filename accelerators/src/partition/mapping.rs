//! A *mapping*: one way to put a statement on tiles. It names the indices that may be cut (the *axes*), the assignments
//! that a tile computes (the *jobs*), and the piece of each tensor that a job needs (its *windows*). It leaves open how
//! finely the axes are cut, so that the search can try many tile grids for one mapping.
//!
//! ```text
//! y[i] = a[i, j] * x[j]     axes: i     windows: y[axis i], a[axis i, whole], x[whole]
//! ```

use sparsec_compiler::tensor::{Access, Affine, Expr, IndexVar, Subscript, TensorVar, Term};
use sparsec_dialects::{Dim, Encoding, Level, LevelKind, Part, Reduction, Span as Location};

use super::contraction::Contraction;
use super::patterns::Patterns;
use super::shapes::fixed_size;

/// The first level of a sparse window is dense if its dimension has at most this many coordinates.
const DENSE_LEVEL_COORDINATES: f64 = 1024.0;

/// A longer first level is dense too, if it has at most this many coordinates for each entry of the tensor.
const DENSE_LEVEL_COORDINATES_PER_ENTRY: f64 = 4.0;

/// An index of the statement that may be cut into chunks, one for each tile and step.
#[derive(Clone)]
pub struct GridAxis {
    pub index: IndexVar,
    pub size: u64,
    /// Chunks start at multiples of this.
    pub alignment: u64,
    /// The most parts that the axis may be cut into. 1 means that tiles never divide it.
    pub max_parts: u64,
    /// Whether a tile's part may be cut further, into chunks that the tile runs in turn.
    pub may_step: bool,
    /// If this axis runs over the numbered entries of a matrix, the axis of that matrix's rows. The search does not cut
    /// such an axis: its chunk is the entries that lie in the current chunk of rows.
    pub row_axis: Option<usize>,
}

/// The coordinates that a window covers in one dimension of its tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowSpan {
    /// The whole dimension, which has this size.
    Whole(u64),
    /// The current chunk of this axis.
    Axis(usize),
    /// The coordinates that an affine subscript, such as `x[2 * i + k]`, reaches from a chunk `first..=last` of `axis`.
    /// They are `weight * first + low..=weight * last + high`, clipped to the dimension's `size`.
    Halo { axis: usize, weight: i64, low: i64, high: i64, size: u64 },
}

impl WindowSpan {
    pub fn axis(self) -> Option<usize> {
        match self {
            WindowSpan::Whole(_) => None,
            WindowSpan::Axis(axis) | WindowSpan::Halo { axis, .. } => Some(axis),
        }
    }
}

/// The rectangular piece of a tensor that a tile needs in one step.
#[derive(Clone, PartialEq)]
pub struct TensorWindow {
    pub tensor: TensorVar,
    /// One span for each dimension of the tensor.
    pub spans: Vec<WindowSpan>,
    /// The format in which a tile stores the window.
    pub encoding: Encoding,
}

impl TensorWindow {
    pub fn uses(&self, axis: usize) -> bool {
        self.spans.iter().any(|span| span.axis() == Some(axis))
    }
}

/// One assignment that a tile computes from its buffers: `output[indices] = body`.
#[derive(Clone)]
pub struct TileJob {
    pub name: String,
    pub indices: Vec<IndexVar>,
    pub body: Expr,
    pub output: TensorWindow,
    pub inputs: Vec<TensorWindow>,
    /// Each access in `body`, with the position in `inputs` of the window that it reads.
    pub accesses: Vec<(Access, usize)>,
}

impl TileJob {
    /// If the job only copies a dense input to the output, that input. Such a job needs no body.
    pub fn copied_input(&self) -> Option<&TensorWindow> {
        let Expr::Read(access) = &self.body else { return None };
        let is_same = *access == Access::new(&access.tensor, &self.indices)
            && access.is_dense()
            && self.output.encoding.is_dense();
        is_same.then(|| &self.inputs[0])
    }
}

/// A transfer that gathers or scatters rows of a table by a list of offsets.
#[derive(Clone)]
pub struct IndirectStream {
    pub table: TensorVar,
    /// The rows as the tile sees them: a dense tensor with the offsets' dimensions, and then those of one row.
    pub rows: TensorVar,
    /// The job that computes the offsets.
    pub offsets: TileJob,
}

/// A stream that adds the tile's output to rows of the statement's result.
#[derive(Clone)]
pub struct ScatterAdd {
    pub stream: IndirectStream,
    /// The tensor that the result starts as. `None` if it starts as zeros.
    pub initial: Option<TensorVar>,
}

/// The tensors of `tile.number`, which gives each entry of a sparse matrix a separate column.
#[derive(Clone)]
pub struct NumberedMatrix {
    pub original: TensorVar,
    /// The matrix with its entry `e` moved to column `e`.
    pub renumbered: TensorVar,
    /// The original column of each entry.
    pub columns: TensorVar,
}

/// A reduction that is computed in two jobs, so that its indices can be cut, or so that it can use the machine's fixed
/// units. The main job makes partial results, and `finish` combines them and computes the rest of the statement.
#[derive(Clone)]
pub struct StagedReduction {
    /// The one axis of the reduction that may be divided among tiles. Its other axes can only take steps.
    pub axis: usize,
    pub reduction: Reduction,
    /// The job that makes the statement's result from the main job's output.
    pub finish: TileJob,
    /// Set if the reduction is a matrix product on an IPU.
    pub contraction: Option<Contraction>,
}

/// One way to put a statement on tiles, before the sizes of the chunks are chosen.
#[derive(Clone)]
pub struct TileMapping {
    pub result: TensorVar,
    pub location: Location,
    /// The indices of the main job's output, and then any reduced indices that may be cut.
    pub axes: Vec<GridAxis>,
    /// The job that computes the whole statement, or only the partial results if there is a `staging`.
    pub main: TileJob,
    pub staging: Option<StagedReduction>,
    pub gathers: Vec<IndirectStream>,
    pub scatter: Option<ScatterAdd>,
    /// Set if the statement was rewritten to run over a sparse matrix's numbered entries.
    pub numbered: Option<NumberedMatrix>,
}

impl TileMapping {
    /// The job whose output leaves the tile.
    pub fn last_job(&self) -> &TileJob {
        self.staging.as_ref().map_or(&self.main, |staging| &staging.finish)
    }

    /// The axis along which tiles may divide a staged reduction.
    pub fn reduction_axis(&self) -> Option<usize> {
        self.staging.as_ref().map(|staging| staging.axis)
    }

    pub fn contraction(&self) -> Option<&Contraction> {
        self.staging.as_ref()?.contraction.as_ref()
    }

    /// The stream that fills `window`, or `None` if the window is a plain copy.
    pub fn gather_for(&self, window: &TensorWindow) -> Option<&IndirectStream> {
        self.gathers.iter().find(|stream| stream.rows == window.tensor)
    }

    /// Whether `window` is the sparse matrix of a product that stores its entries in buckets.
    pub fn is_bucketed(&self, window: &TensorWindow) -> bool {
        self.contraction().is_some_and(|contraction| contraction.density.is_some() && !window.encoding.is_dense())
    }

    pub fn bucketed_input(&self) -> Option<&TensorWindow> {
        self.main.inputs.iter().find(|input| self.is_bucketed(input))
    }

    /// If the result is charged for a change of layout as it leaves the tile, the elements in each piece that moves.
    /// The charge applies to products with buckets. It models the time that the dynamic product of Graphcore's
    /// PopSparse library is measured to take beyond that library's estimates.
    pub fn rearrange_piece_length(&self) -> Option<u64> {
        self.contraction().filter(|contraction| contraction.density.is_some()).map(|contraction| contraction.sides[0])
    }

    /// The inputs of the finish job that come from outside the tile: all but the partial results.
    pub fn finish_inputs(&self) -> impl Iterator<Item = &TensorWindow> {
        self.staging
            .iter()
            .flat_map(|staging| &staging.finish.inputs)
            .filter(|input| input.tensor != self.main.output.tensor)
    }
}

/// Builds jobs, by working out the window that each access needs when these `axes` are cut.
pub struct JobBuilder<'a> {
    pub axes: &'a [GridAxis],
    pub patterns: &'a Patterns,
}

/// Whether a window may keep the dense blocks of its tensor's format.
#[derive(Clone, Copy, PartialEq)]
enum BlockPolicy {
    Keep,
    Drop,
}

impl JobBuilder<'_> {
    pub fn job(&self, name: String, output: &TensorVar, indices: &[IndexVar], body: Expr) -> TileJob {
        let (mut inputs, mut accesses) = (Vec::new(), Vec::new());
        body.walk_accesses(&mut |access, _| {
            let window = self.window(access, BlockPolicy::Keep);
            let input_index = inputs.iter().position(|input| *input == window).unwrap_or(inputs.len());
            inputs.extend((input_index == inputs.len()).then_some(window));
            accesses.push((access.clone(), input_index));
        });
        let output = self.window(&Access::new(output, indices), BlockPolicy::Drop);
        TileJob { name, indices: indices.into(), body, output, inputs, accesses }
    }

    fn axis(&self, index: &IndexVar) -> Option<usize> {
        self.axes.iter().position(|axis| axis.index == *index)
    }

    fn window(&self, access: &Access, blocks: BlockPolicy) -> TensorWindow {
        let span = |(subscript, size): (&Subscript, &Dim)| match subscript {
            Subscript::Index(index) if let Some(axis) = self.axis(index) => WindowSpan::Axis(axis),
            Subscript::Affine(form) if let Some(halo) = self.halo(form, fixed_size(size)) => halo,
            _ => WindowSpan::Whole(fixed_size(size)),
        };
        let spans: Vec<WindowSpan> = access.subscripts.iter().zip(&access.tensor.ty.shape).map(span).collect();
        let encoding = self.format(access, &spans, blocks == BlockPolicy::Keep && access.has_distinct_indices());
        TensorWindow { tensor: access.tensor.clone(), spans, encoding }
    }

    /// The span that the subscript `form` reaches in a dimension of this `size`. It follows the largest axis that has a
    /// positive weight in `form`, and covers every value of the other terms. Returns `None` if there is no such axis,
    /// if `form` has a gather, or if the bounds could overflow.
    fn halo(&self, form: &Affine, size: u64) -> Option<WindowSpan> {
        let weighted_axis = |(weight, term): &(i64, Term)| {
            if let Term::Index(index) = term { self.axis(index).zip(Some(*weight)) } else { None }
        };
        let (axis, weight) = form
            .terms
            .iter()
            .filter_map(weighted_axis)
            .filter(|&(_, weight)| weight > 0)
            .max_by_key(|&(axis, _)| self.axes[axis].size)?;
        let (mut low, mut high) = (i128::from(form.offset), i128::from(form.offset));
        for term in form.terms.iter().filter(|term| weighted_axis(term) != Some((axis, weight))) {
            let size = i128::from(fixed_size(term.1.size()));
            let ends = match term.1 {
                Term::Index(_) => [0, (size - 1).max(0)],
                Term::Size(_) => [size, size],
                Term::Gather(_) => return None,
            };
            let [first, last] = ends.map(|end| end * i128::from(term.0));
            (low, high) = (low.saturating_add(first.min(last)), high.saturating_add(first.max(last)));
        }
        let cannot_overflow = [low, high, i128::from(weight) * i128::from(self.axes[axis].size)]
            .iter()
            .all(|bound| bound.unsigned_abs() < 1 << 48);
        cannot_overflow.then_some(WindowSpan::Halo { axis, weight, low: low as i64, high: high as i64, size })
    }

    /// The format in which a tile stores a window of `access`. It has the same entries as the tensor, uses only levels
    /// that windows can be cut from, and orders its levels as the axes are ordered.
    fn format(&self, access: &Access, spans: &[WindowSpan], keeps_blocks: bool) -> Encoding {
        let (ty, original) = (&access.tensor.ty, &access.tensor.ty.encoding);
        let mut format = Encoding::dense(ty.rank());
        if !original.is_dense() {
            let mut order: Vec<usize> = (0..ty.rank()).collect();
            order.sort_by_key(|&dimension| {
                (
                    spans[dimension].axis().unwrap_or(usize::MAX),
                    original.levels().iter().position(|level| level.dimension == dimension),
                )
            });
            let block_side = |dimension: usize| {
                Some(original.block(dimension) as u32)
                    .filter(|&block_side| block_side > 1 && keeps_blocks && original.has_windows())
            };
            let outer = |&dimension: &usize| Level {
                part: block_side(dimension).map_or(Part::Whole, Part::Quotient),
                ..Level::new(dimension, LevelKind::Compressed)
            };
            let inner = |&dimension: &usize| {
                Some(Level { part: Part::Remainder(block_side(dimension)?), ..Level::new(dimension, LevelKind::Dense) })
            };
            let mut levels: Vec<Level> = order.iter().map(outer).collect();
            let is_dense_in_original = |(level, original): &(&mut Level, &Level)| {
                original.is_full() && original.dimension == level.dimension && ty.encoding.is_plain()
            };
            levels
                .iter_mut()
                .rev()
                .zip(original.levels().iter().rev())
                .take_while(is_dense_in_original)
                .for_each(|(level, _)| level.kind = LevelKind::Dense);
            let entries = self.patterns.get(&access.tensor).map_or(0.0, |pattern| pattern.entries());
            let is_short_enough = fixed_size(&ty.shape[order[0]]) as f64
                <= DENSE_LEVEL_COORDINATES.max(DENSE_LEVEL_COORDINATES_PER_ENTRY * entries);
            if is_short_enough && levels.get(1).is_some_and(|second| !second.is_full()) {
                // A dense first level finds a row without a search.
                levels[0].kind = LevelKind::Dense;
            }
            levels.extend(order.iter().filter_map(inner));
            format = Encoding::new(levels).expect("it has no more levels than the old one");
        }
        format.fill = original.fill;
        format
    }
}
