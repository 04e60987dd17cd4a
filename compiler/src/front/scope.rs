//! The tensors that a statement can see, and the steps so far.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Diagnostic, Dim, GatherMode, Kind, Scalar, Span, TensorType};

use super::ast::{self, Name};
use super::signature::check_rank;
use crate::algebra::{Access, Check, Expr, Gather, Indexed, Leaf, Statement, Step, Subscript, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Param,
    Temporary,
    /// A result that no statement has assigned yet.
    UnsetResult,
    /// A result that has a value, or an `inout`.
    Result,
}

#[derive(Clone)]
pub struct Binding {
    /// Each assignment makes a new tensor; this is the latest.
    pub tensor: Tensor,
    /// Less than the tensor's for a scalar that may be absent, which is held as a sparse vector of size 1.
    pub rank: usize,
    pub used_as: Use,
    pub declared_at: Span,
}

impl Binding {
    pub fn shape(&self) -> &[Dim] {
        &self.tensor.ty.shape[..self.rank]
    }

    pub fn read(&self, mut subscripts: Vec<Subscript>) -> Expr {
        subscripts.resize(self.tensor.ty.rank(), Subscript::Constant(0));
        Expr::Read(Access { tensor: self.tensor.clone(), subscripts })
    }
}

pub struct Scope<'s> {
    pub source: &'s str,
    pub tensors: FxHashMap<&'s str, Binding>,
    /// The `let`s that name constants.
    pub constants: FxHashMap<&'s str, ast::Expr<'s>>,
    /// What each `let` of integers would hold if narrow ones were not widened.
    pub unwidened: FxHashMap<&'s str, Scalar>,
    /// The `let`s that are sparse only through subscripts out of range.
    pub unbounded: FxHashSet<Tensor>,
    pub steps: Vec<Step>,
}

impl<'s> Scope<'s> {
    pub fn new(source: &'s str) -> Scope<'s> {
        let (tensors, constants, unwidened, unbounded) = Default::default();
        Scope { source, tensors, constants, unwidened, unbounded, steps: Vec::new() }
    }

    pub fn element_of(&self, name: &str) -> Option<Scalar> {
        self.tensors.get(name).map(|binding| binding.tensor.ty.element)
    }

    pub fn signature(&self) -> impl Iterator<Item = &TensorType> {
        self.tensors.values().filter(|binding| binding.used_as != Use::Temporary).map(|binding| &*binding.tensor.ty)
    }

    pub fn has_dimension(&self, name: &str) -> bool {
        self.signature().flat_map(|ty| &ty.shape).flat_map(Dim::names).any(|own| **own == *name)
    }

    pub fn unknown(&self, name: Name, wanted: impl Fn(Use) -> bool) -> Diagnostic {
        let mut known: Vec<_> = self.tensors.iter().filter(|(_, binding)| wanted(binding.used_as)).collect();
        known.sort_by_key(|(_, binding)| binding.declared_at.start);
        Diagnostic::new(name.span, format!("unknown tensor `{}`", name.text)).suggest(
            name.text,
            "tensors",
            known.iter().map(|(name, _)| **name),
        )
    }

    /// The tensor `name`, to read from.
    pub fn tensor(&self, name: Name) -> Result<Binding, Diagnostic> {
        match self.tensors.get(name.text) {
            Some(Binding { used_as: Use::UnsetResult, .. }) => {
                Err(Diagnostic::new(name.span, format!("the result `{}` is read before it is assigned", name.text)))
            }
            Some(binding) => Ok(binding.clone()),
            None => Err(self.unknown(name, |used_as| used_as != Use::UnsetResult)),
        }
    }

    /// Whether a sparse operand limits where `expr` is present.
    pub fn is_bounded(&self, expr: &Expr) -> bool {
        !expr.presence(&mut |leaf| match leaf {
            Leaf::Access(access) => access.is_dense() || self.unbounded.contains(&access.tensor),
            Leaf::Test(test) => !(matches!(test, Expr::Within(_)) && test.is_bound(&[])),
        })
    }

    /// Makes coordinates, for a dimension of this `size`, of the values of `integers`, and has them checked first.
    pub fn gather(
        &mut self,
        integers: Expr,
        size: &Dim,
        mode: GatherMode,
        span: Span,
    ) -> Result<Box<Gather>, Diagnostic> {
        let element = integers.element();
        if element.kind() != Kind::Integer {
            let what = if let Expr::Read(access) = &integers {
                format!("`{}` holds", access.tensor.name)
            } else {
                "this gives".into()
            };
            return Err(Diagnostic::new(span, format!("{what} {element} values, which cannot be indices"))
                .help("declare it as `i32` or `i64`"));
        }
        let access = match integers {
            Expr::Read(access) if access.is_dense() && access.tensor.ty.encoding.is_plain() => access,
            computed => {
                let indices = computed.indices();
                check_rank(indices.len(), span)?;
                let tensor = Tensor::new(
                    "indices",
                    TensorType::dense(element, indices.iter().map(|index| index.size.clone()).collect()),
                );
                let statement = Statement::new(tensor, indices, computed.made_full(), span);
                self.steps.push(Step::Compute(statement.clone()));
                statement.target()
            }
        };
        let gather = Gather { access, size: size.clone(), mode };
        if mode != GatherMode::Fill {
            let before = &self.source[..span.start];
            let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
            let place = format!("line {}, column {column}", before.matches('\n').count() + 1).into();
            self.steps.push(Step::Check(Check { gather: gather.clone(), place, location: span }));
        }
        Ok(gather.into())
    }
}
