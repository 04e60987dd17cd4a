//! The tensors that a statement can see, and the steps so far.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Diagnostic, Dim, Scalar, Span, TensorType};

use super::ast::{self, Name};
use crate::tensor::{Access, Check, Expr, Indexed, Leaf, Step, Subscript, TensorVar};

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
    pub tensor: TensorVar,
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
    pub unbounded: FxHashSet<TensorVar>,
    pub steps: Vec<Step>,
    /// How many of the steps come before any result is written: checks, and the temporaries that those need.
    early: usize,
    /// Each version of a result that a statement has made.
    pub assigned: FxHashSet<TensorVar>,
}

impl<'s> Scope<'s> {
    pub fn new(source: &'s str) -> Scope<'s> {
        let (tensors, constants, unwidened, unbounded, assigned) = Default::default();
        Scope { source, tensors, constants, unwidened, unbounded, steps: Vec::new(), early: 0, assigned }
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

    /// Adds a check, ahead of every write to a result unless it depends on one.
    pub fn add_check(&mut self, check: Check) {
        self.steps.push(Step::Check(check));
        let (late, mut inputs) = (&self.steps[self.early..], FxHashSet::default());
        let mut needed = Vec::new();
        for (number, step) in late.iter().enumerate().rev() {
            if needed.is_empty() || step.as_statement().is_some_and(|statement| inputs.contains(&statement.result)) {
                inputs.extend(step.inputs().into_iter().map(|(input, _)| input));
                needed.push(self.early + number);
            }
        }
        if inputs.iter().all(|input| !self.assigned.contains(*input)) {
            for number in needed.into_iter().rev() {
                self.steps[self.early..=number].rotate_right(1);
                self.early += 1;
            }
        }
    }
}
