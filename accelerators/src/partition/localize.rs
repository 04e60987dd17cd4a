//! A job restated over one chunk of each axis: its indices start at 0, and its tensors are a tile's buffers.

use std::sync::Arc;

use sparsec_compiler::tensor::{
    Access, Affine, Constraint, Expr, Factoring, Gather, IndexVar, Loop, Subscript, TensorVar, Term,
};
use sparsec_dialects::{Dim, Reduction, TensorType};

use super::buffers::{bucket_type, buffer_type};
use super::estimate::Model;
use super::split::Split;
use super::task::{Job, Span, Window};

/// A number that a body takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Argument {
    From(Span),
    Size(Span),
    Buckets,
}

/// How a job's output is made.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// What combines it with the old output, if that is updated.
    pub onto: Option<Reduction>,
    /// The axis, and its size, along which it is a share of what the tiles that reduce together have.
    pub slice: Option<(usize, u64)>,
    /// How many tiles' partial results are stacked in its input, and what combines them.
    pub peers: Option<(u64, Reduction)>,
    pub is_main: bool,
}

pub struct Localizer<'a> {
    pub model: &'a Model<'a>,
    pub split: &'a Split,
    pub job: &'a Job,
    pub manner: Manner,
    /// Each number that has been used, with its name and a bound.
    pub numbers: Vec<(Argument, Arc<str>, u64)>,
    indices: Vec<IndexVar>,
    pub inputs: Vec<TensorVar>,
    pub bucket: Option<IndexVar>,
}

impl<'a> Localizer<'a> {
    pub fn new(model: &'a Model<'a>, split: &'a Split, job: &'a Job, manner: Manner) -> Localizer<'a> {
        let mut own = Localizer {
            model,
            split,
            job,
            manner,
            numbers: Vec::new(),
            indices: Vec::new(),
            inputs: Vec::new(),
            bucket: None,
        };
        own.indices = model
            .task
            .axes
            .iter()
            .enumerate()
            .map(|(number, axis)| IndexVar::new(&axis.index.name, own.size(Span::Axis(number))))
            .collect();
        own.inputs = job.inputs.iter().map(|input| own.input(input)).collect();
        own
    }

    fn is_cut(&self, axis: usize) -> bool {
        let own = self.model.task.axes[axis].leader.unwrap_or(axis);
        self.split.cuts[own].chunks() > 1 || self.manner.slice.is_some_and(|slice| slice.0 == axis) || own != axis
    }

    fn number(&mut self, argument: Argument, bound: u64) -> Dim {
        if !self.numbers.iter().any(|own| own.0 == argument) {
            let stem = |span: Span| match span {
                Span::Axis(axis) => self.model.task.axes[axis].index.name.to_string(),
                _ => "halo".into(),
            };
            let name = match argument {
                Argument::From(span) => format!("{}_from", stem(span)),
                Argument::Size(span) => format!("{}_size", stem(span)),
                Argument::Buckets => "buckets".into(),
            };
            let is_taken = self.numbers.iter().any(|own| *own.1 == name);
            self.numbers.push((
                argument,
                if is_taken { format!("{name}{}", self.numbers.len()) } else { name }.into(),
                bound,
            ));
        }
        Dim::Named(self.numbers.iter().find(|own| own.0 == argument).expect("just added").1.clone())
    }

    fn size(&mut self, span: Span) -> Dim {
        let is_exact = |axis: usize| {
            let (cut, own) = (&self.split.cuts[axis], &self.model.task.axes[axis]);
            cut.bounds.is_none()
                && cut.chunk * cut.chunks() == own.size
                && own.leader.is_none()
                && self.manner.slice.is_none_or(|slice| slice.0 != axis)
        };
        match span {
            Span::Whole(size) => Dim::Fixed(size),
            Span::Axis(axis) if is_exact(axis) => Dim::Fixed(self.split.extent(span)),
            _ => self.number(Argument::Size(span), self.split.extent(span)),
        }
    }

    pub fn ty(&mut self, window: &Window) -> TensorType {
        TensorType {
            shape: window.spans.iter().map(|&span| self.size(span)).collect(),
            ..buffer_type(self.split, window)
        }
    }

    fn input(&mut self, window: &Window) -> TensorVar {
        let mut ty = self.ty(window);
        if self.model.task.is_bucketed(window) {
            let count = self.number(Argument::Buckets, self.model.buckets(self.split, window).0);
            self.bucket = Some(IndexVar::new("bucket", count.clone()));
            ty = TensorType { shape: [vec![count], ty.shape].concat(), ..bucket_type(window, 0) };
        } else if let Some((peers, _)) =
            self.manner.peers.filter(|_| window.tensor == self.model.task.main.output.tensor)
        {
            ty = TensorType::dense(ty.element, [vec![Dim::Fixed(peers)], ty.shape].concat());
        }
        TensorVar::new(&window.tensor.name, ty)
    }

    pub fn index(&self, index: &IndexVar) -> IndexVar {
        self.model
            .task
            .axes
            .iter()
            .position(|axis| axis.index == *index)
            .map_or(index, |axis| &self.indices[axis])
            .clone()
    }

    fn origin(&mut self, span: Span) -> Affine {
        Term::Size(self.number(Argument::From(span), 1)).into()
    }

    /// The same coordinate of the whole, in the chunk's indices.
    fn affine(&mut self, form: &Affine) -> Affine {
        form.terms.iter().fold(Affine::constant(form.offset), |sum, (weight, term)| {
            let own = match term {
                Term::Index(index) => match self.model.task.axes.iter().position(|axis| axis.index == *index) {
                    Some(axis) if self.is_cut(axis) => {
                        Affine::from(&self.index(index)).plus(1, &self.origin(Span::Axis(axis)))
                    }
                    _ => (&self.index(index)).into(),
                },
                Term::Gather(gather) => Term::Gather(self.gather(gather)).into(),
                Term::Size(_) => term.clone().into(),
            };
            sum.plus(*weight, &own)
        })
    }

    fn gather(&mut self, gather: &Gather) -> Box<Gather> {
        Box::new(Gather { access: self.access(&gather.access), ..gather.clone() })
    }

    fn access(&mut self, access: &Access) -> Access {
        let number = self.job.accesses.iter().find(|own| own.0 == *access).expect("the job lists every access").1;
        let (window, tensor) = (&self.job.inputs[number], self.inputs[number].clone());
        let bucket = self.bucket.clone().filter(|_| self.model.task.is_bucketed(window)).map(Subscript::Index);
        let subscript = |(subscript, &span): (&Subscript, &Span)| match subscript {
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

    pub fn expr(&mut self, expr: &Expr) -> Expr {
        match expr {
            Expr::Read(access)
                if let Some((peers, reduction)) = self.manner.peers
                    && access.tensor == self.model.task.main.output.tensor =>
            {
                let (peer, mut own) = (IndexVar::new("peer", Dim::Fixed(peers)), self.access(access));
                own.subscripts.insert(0, Subscript::Index(peer.clone()));
                Factoring::combination(reduction, peer, Expr::Read(own))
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
