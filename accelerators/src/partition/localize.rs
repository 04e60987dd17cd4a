//! Restates a job for one chunk, so that it can be compiled as an ordinary kernel. Its tensors become the tile's
//! buffers, and its indices count from the start of the chunk. Where the job needs a coordinate of the whole tensor,
//! the chunk's start is added back. Starts and sizes that differ between tiles become parameters of the body.
//!
//! ```text
//! y[i] = x[i] * i    for i < 1000     becomes     y[i] = x[i] * (i + i_from)    for i < i_size
//! ```

use std::sync::Arc;

use sparsec_compiler::tensor::{
    Access, Affine, Constraint, Expr, Factoring, Gather, IndexVar, Loop, Subscript, TensorVar, Term,
};
use sparsec_dialects::{Dim, Reduction, TensorType};

use super::buffers::{bucket_type, buffer_type};
use super::cost_model::GridCostModel;
use super::mapping::{TensorWindow, TileJob, WindowSpan};
use super::tile_grid::{FinishShare, TileGrid};

/// What a tile passes for one `index` parameter of a body.
#[derive(Clone, Copy, PartialEq)]
pub enum BodyArgument {
    /// The first coordinate of this span in the whole tensor.
    Start(WindowSpan),
    /// How many coordinates this span has.
    Size(WindowSpan),
    /// How many buckets the sparse input has.
    Buckets,
}

/// An `index` parameter of a body.
pub struct IndexParam {
    pub argument: BodyArgument,
    pub name: Arc<str>,
    /// For a size, its largest value. A start sizes nothing, and has 1 here.
    pub bound: u64,
}

/// The partial results of several tiles, which a finish job receives stacked along a new first dimension.
#[derive(Clone, Copy)]
pub struct PeerResults {
    pub count: u64,
    /// The reduction that combines them.
    pub reduction: Reduction,
}

/// How a body differs from a plain evaluation of its job.
#[derive(Clone, Copy, Default)]
pub struct BodyOptions {
    /// If the body accumulates into its output, the reduction that combines the old values with the new.
    pub onto: Option<Reduction>,
    /// For a finish job that peers divide among them, the piece that each one computes.
    pub share: Option<FinishShare>,
    /// For a finish job, the partial results to combine, if they come from several tiles.
    pub peers: Option<PeerResults>,
    /// Whether the job is its mapping's main job.
    pub is_main: bool,
}

pub struct Localizer<'a> {
    pub model: &'a GridCostModel<'a>,
    pub grid: &'a TileGrid,
    pub job: &'a TileJob,
    pub options: BodyOptions,
    /// The `index` parameters that the restated job has needed so far.
    pub index_params: Vec<IndexParam>,
    /// For each axis, the index that runs over one chunk.
    indices: Vec<IndexVar>,
    /// For each input of the job, the tensor that stands for its buffer.
    pub inputs: Vec<TensorVar>,
    /// The index that runs over the buckets, if an input has them.
    pub bucket: Option<IndexVar>,
}

impl<'a> Localizer<'a> {
    pub fn new(
        model: &'a GridCostModel<'a>,
        grid: &'a TileGrid,
        job: &'a TileJob,
        options: BodyOptions,
    ) -> Localizer<'a> {
        let mut localizer = Localizer {
            model,
            grid,
            job,
            options,
            index_params: Vec::new(),
            indices: Vec::new(),
            inputs: Vec::new(),
            bucket: None,
        };
        localizer.indices = model
            .mapping
            .axes
            .iter()
            .enumerate()
            .map(|(axis_index, axis)| IndexVar::new(&axis.index.name, localizer.size(WindowSpan::Axis(axis_index))))
            .collect();
        localizer.inputs = job.inputs.iter().map(|input| localizer.input(input)).collect();
        localizer
    }

    /// Whether a chunk of `axis` may start anywhere but at coordinate 0.
    fn is_cut(&self, axis: usize) -> bool {
        let deciding_axis = self.model.mapping.axes[axis].row_axis.unwrap_or(axis);
        self.grid.cuts[deciding_axis].chunks() > 1
            || self.options.share.is_some_and(|share| share.axis == axis)
            || deciding_axis != axis
    }

    /// Returns the name of the parameter for `argument`, and adds that parameter if it is new.
    fn index_param(&mut self, argument: BodyArgument, bound: u64) -> Dim {
        if !self.index_params.iter().any(|param| param.argument == argument) {
            let stem = |span: WindowSpan| match span {
                WindowSpan::Axis(axis) => self.model.mapping.axes[axis].index.name.to_string(),
                _ => "halo".into(),
            };
            let name = match argument {
                BodyArgument::Start(span) => format!("{}_from", stem(span)),
                BodyArgument::Size(span) => format!("{}_size", stem(span)),
                BodyArgument::Buckets => "buckets".into(),
            };
            let is_taken = self.index_params.iter().any(|param| *param.name == name);
            let name = if is_taken { format!("{name}{}", self.index_params.len()) } else { name };
            self.index_params.push(IndexParam { argument, name: name.into(), bound });
        }
        Dim::Named(self.index_params.iter().find(|param| param.argument == argument).expect("just added").name.clone())
    }

    /// The size of `span` in the body: a constant if it is the same for all chunks, and otherwise a parameter.
    fn size(&mut self, span: WindowSpan) -> Dim {
        let is_exact = |axis: usize| {
            let (cut, grid_axis) = (&self.grid.cuts[axis], &self.model.mapping.axes[axis]);
            cut.bounds.is_none()
                && cut.chunk_size * cut.chunks() == grid_axis.size
                && grid_axis.row_axis.is_none()
                && self.options.share.is_none_or(|share| share.axis != axis)
        };
        match span {
            WindowSpan::Whole(size) => Dim::Fixed(size),
            WindowSpan::Axis(axis) if is_exact(axis) => Dim::Fixed(self.grid.extent(span)),
            _ => self.index_param(BodyArgument::Size(span), self.grid.extent(span)),
        }
    }

    /// The type that the body sees for the buffer of `window`.
    pub fn ty(&mut self, window: &TensorWindow) -> TensorType {
        TensorType {
            shape: window.spans.iter().map(|&span| self.size(span)).collect(),
            ..buffer_type(self.grid, window)
        }
    }

    fn input(&mut self, window: &TensorWindow) -> TensorVar {
        let mut ty = self.ty(window);
        if self.model.mapping.is_bucketed(window) {
            let count = self.index_param(BodyArgument::Buckets, self.model.buckets(self.grid, window).per_part);
            self.bucket = Some(IndexVar::new("bucket", count.clone()));
            ty = TensorType { shape: [vec![count], ty.shape].concat(), ..bucket_type(window, 0) };
        } else if let Some(PeerResults { count: peers, .. }) =
            self.options.peers.filter(|_| window.tensor == self.model.mapping.main.output.tensor)
        {
            ty = TensorType::dense(ty.element, [vec![Dim::Fixed(peers)], ty.shape].concat());
        }
        TensorVar::new(&window.tensor.name, ty)
    }

    /// The body's index for `index`. An index that is not an axis stays as it is.
    pub fn index(&self, index: &IndexVar) -> IndexVar {
        self.model
            .mapping
            .axes
            .iter()
            .position(|axis| axis.index == *index)
            .map_or(index, |axis| &self.indices[axis])
            .clone()
    }

    /// The coordinate in the whole tensor at which `span` starts.
    fn origin(&mut self, span: WindowSpan) -> Affine {
        Term::Size(self.index_param(BodyArgument::Start(span), 1)).into()
    }

    /// Rewrites `form` in the body's indices. Its value stays the same: a coordinate of the whole tensor.
    fn affine(&mut self, form: &Affine) -> Affine {
        form.terms.iter().fold(Affine::constant(form.offset), |sum, (weight, term)| {
            let local_term = match term {
                Term::Index(index) => match self.model.mapping.axes.iter().position(|axis| axis.index == *index) {
                    Some(axis) if self.is_cut(axis) => {
                        Affine::from(&self.index(index)).plus(1, &self.origin(WindowSpan::Axis(axis)))
                    }
                    _ => (&self.index(index)).into(),
                },
                Term::Gather(gather) => Term::Gather(self.gather(gather)).into(),
                Term::Size(_) => term.clone().into(),
            };
            sum.plus(*weight, &local_term)
        })
    }

    fn gather(&mut self, gather: &Gather) -> Box<Gather> {
        Box::new(Gather { access: self.access(&gather.access), ..gather.clone() })
    }

    fn access(&mut self, access: &Access) -> Access {
        let input_index =
            self.job.accesses.iter().find(|(listed, _)| listed == access).expect("the job lists every access").1;
        let (window, tensor) = (&self.job.inputs[input_index], self.inputs[input_index].clone());
        let bucket = self.bucket.clone().filter(|_| self.model.mapping.is_bucketed(window)).map(Subscript::Index);
        let subscript = |(subscript, &span): (&Subscript, &WindowSpan)| match subscript {
            Subscript::Index(index) => Subscript::Index(self.index(index)),
            Subscript::Constant(_) => subscript.clone(),
            Subscript::Gather(gather) => Subscript::Gather(self.gather(gather)),
            Subscript::Affine(form) if span.axis().is_some() => {
                Subscript::Affine(self.affine(form).plus(-1, &self.origin(span)))
            }
            Subscript::Affine(form) => Subscript::Affine(self.affine(form)),
        };
        Access {
            tensor,
            subscripts: bucket.into_iter().chain(access.subscripts.iter().zip(&window.spans).map(subscript)).collect(),
        }
    }

    /// Restates `expr`. A read of the peers' partial results becomes a reduction over the peers.
    pub fn expr(&mut self, expr: &Expr) -> Expr {
        match expr {
            Expr::Read(access)
                if let Some(PeerResults { count: peers, reduction }) = self.options.peers
                    && access.tensor == self.model.mapping.main.output.tensor =>
            {
                let (peer, mut stacked) = (IndexVar::new("peer", Dim::Fixed(peers)), self.access(access));
                stacked.subscripts.insert(0, Subscript::Index(peer.clone()));
                Factoring::combination(reduction, peer, Expr::Read(stacked))
            }
            Expr::Read(access) => Expr::Read(self.access(access)),
            Expr::Coordinate(form) => Expr::Coordinate(self.affine(form)),
            Expr::Within(constraint) => {
                Expr::Within(Constraint { form: self.affine(&constraint.form), ..constraint.clone() })
            }
            Expr::Reduce(reduction, loops, term) => {
                let indices: Vec<IndexVar> = Loop::indices(loops).iter().map(|index| self.index(index)).collect();
                Expr::reduce(*reduction, &indices, self.expr(term))
            }
            _ => expr.map_children(|child| self.expr(child)),
        }
    }
}
