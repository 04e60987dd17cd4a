//! The state of a kernel's translation between statements: what each tensor's name stands for, and the steps so far.
//!
//! A result may be assigned many times, but a program defines each tensor once. So each assignment creates a new
//! tensor, and the name is bound to the latest.

use std::mem::{swap, take};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Diagnostic, Dim, Scalar, SizeRule, Span, TensorType};

use super::ast::{ExprSyntax, FileSyntax, Lexeme};
use crate::tensor::sections::Node;
use crate::tensor::{Access, Check, Expr, IndexVar, Indexed, Leaf, Statement, Step, Subscript, TensorVar};

/// What a named tensor is to the kernel, which decides whether it can be read and assigned.
#[derive(Clone, Copy, PartialEq)]
pub enum TensorRole {
    Param,
    Temporary,
    /// A result that no statement has assigned yet.
    UnsetResult,
    /// A result that has a value, or an `inout`.
    Result,
    /// A `var`.
    Variable,
    /// The number of a `for` loop's iteration.
    Counter,
}

impl TensorRole {
    /// Whether the tensor has a value that a statement can update.
    pub fn can_be_updated(self) -> bool {
        matches!(self, TensorRole::Result | TensorRole::Variable)
    }
}

/// What a tensor's name stands for.
#[derive(Clone)]
pub struct TensorBinding {
    /// The tensor that the latest assignment created, or else the declared one.
    pub tensor: TensorVar,
    /// The rank that the user sees. It is the tensor's rank, except for a scalar that may be absent, which is stored as
    /// a sparse vector of size 1.
    pub rank: usize,
    pub role: TensorRole,
    pub declared_at: Span,
}

impl TensorBinding {
    pub fn shape(&self) -> &[Dim] {
        &self.tensor.ty.shape[..self.rank]
    }

    /// Returns a read at `subscripts`, of which there is one for each dimension that the user sees.
    pub fn read(&self, mut subscripts: Vec<Subscript>) -> Expr {
        subscripts.resize(self.tensor.ty.rank(), Subscript::Constant(0));
        Expr::Read(Access { tensor: self.tensor.clone(), subscripts })
    }
}

pub struct KernelScope<'s> {
    pub source: &'s str,
    pub file: &'s FileSyntax<'s>,
    /// The names of the kernels whose calls led here, from the outermost, and then this kernel's.
    pub kernels: Vec<&'s str>,
    /// How many expressions enclose the one that is being searched for calls, in this kernel and its callers.
    pub nesting: usize,
    /// What each of the kernel's dimensions stands for, in the names of the outermost kernel.
    pub dimensions: FxHashMap<String, Dim>,
    /// The sizes in the outermost kernel's signature. Each call checks that they are neither negative nor too large.
    pub checked_sizes: Vec<Dim>,
    /// The names among those that no parameter has. A statement may give them their sizes.
    pub open_dimensions: Vec<Arc<str>>,
    /// The names of the sizes that only running the kernel tells.
    pub computed_dimensions: Vec<Arc<str>>,
    pub size_rules: Vec<SizeRule>,
    /// The coordinates at which each named mask is true, so that all that it selects has one size.
    pub selections: FxHashMap<TensorVar, TensorVar>,
    pub is_in_a_loop: bool,
    pub tensors: FxHashMap<&'s str, TensorBinding>,
    /// The `let`s whose values are made of literals. Their uses are replaced by the value, which then takes the type of
    /// the statement that uses it.
    pub constants: FxHashMap<&'s str, ExprSyntax<'s>>,
    /// For each `let` of integers, the type that it would have if narrow integers were not widened to 32 bits.
    pub unwidened: FxHashMap<&'s str, Scalar>,
    /// The `let`s whose pattern no sparse operand limits. Such a temporary may still be stored as sparse, because of a
    /// subscript that goes out of range. See [`KernelScope::is_bounded`].
    pub unbounded: FxHashSet<TensorVar>,
    /// The tensors that are stored in a format that the program declares, and not as the compiler likes.
    pub declared: FxHashSet<TensorVar>,
    /// The finished parts of the kernel's body, or of the loop that is being translated.
    pub nodes: Vec<Node>,
    /// The steps that follow `nodes`.
    pub steps: Vec<Step>,
    /// How many steps have gone into nodes.
    finished_steps: usize,
    /// The number of steps at the front of `steps` that run before any result is written: checks, and the temporaries
    /// that they need.
    early_steps: usize,
    /// Every tensor that an assignment to a result of the outermost kernel has created.
    assigned: FxHashSet<TensorVar>,
}

impl<'s> KernelScope<'s> {
    pub fn new(source: &'s str, file: &'s FileSyntax<'s>, kernel: &'s str) -> KernelScope<'s> {
        KernelScope {
            source,
            file,
            kernels: vec![kernel],
            nesting: 0,
            dimensions: FxHashMap::default(),
            checked_sizes: Vec::new(),
            tensors: FxHashMap::default(),
            constants: FxHashMap::default(),
            unwidened: FxHashMap::default(),
            unbounded: FxHashSet::default(),
            open_dimensions: Vec::new(),
            computed_dimensions: Vec::new(),
            size_rules: Vec::new(),
            selections: FxHashMap::default(),
            is_in_a_loop: false,
            declared: FxHashSet::default(),
            nodes: Vec::new(),
            steps: Vec::new(),
            finished_steps: 0,
            early_steps: 0,
            assigned: FxHashSet::default(),
        }
    }

    /// Runs `translate` with the names of `callee`, a new scope. Its steps go after those so far.
    pub fn in_callee<T>(&mut self, mut callee: KernelScope<'s>, translate: impl FnOnce(&mut Self) -> T) -> T {
        callee.kernels.splice(..0, self.kernels.iter().copied());
        self.swap_names(&mut callee);
        let outcome = translate(self);
        self.swap_names(&mut callee);
        outcome
    }

    fn swap_names(&mut self, other: &mut KernelScope<'s>) {
        swap(&mut self.kernels, &mut other.kernels);
        swap(&mut self.dimensions, &mut other.dimensions);
        swap(&mut self.tensors, &mut other.tensors);
        swap(&mut self.constants, &mut other.constants);
        swap(&mut self.unwidened, &mut other.unwidened);
    }

    /// Moves the steps so far into a node, so that later ones are in another section.
    pub fn end_section(&mut self) {
        (self.finished_steps, self.early_steps) = (self.step_count(), 0);
        self.nodes.extend((!self.steps.is_empty()).then(|| Node::Steps(take(&mut self.steps))));
    }

    /// Adds `node` after the steps so far.
    pub fn add_node(&mut self, node: Node) {
        self.end_section();
        self.finished_steps += 1;
        self.nodes.push(node);
    }

    pub fn step_count(&self) -> usize {
        self.finished_steps + self.steps.len()
    }

    /// Like [`Self::store`], but adds no step if `body` is the whole of a declared row-major tensor.
    pub fn row_major(&mut self, name: &str, indices: Vec<IndexVar>, body: Expr, location: Span) -> TensorVar {
        match body {
            Expr::Read(access)
                if access.tensor.ty.encoding.is_row_major()
                    && self.declared.contains(&access.tensor)
                    && access == crate::tensor::Access::new(&access.tensor, &indices) =>
            {
                access.tensor
            }
            _ => self.store(name, indices, body, location),
        }
    }

    /// Adds a step that stores `body` in a dense tensor, and returns that.
    pub fn store(&mut self, name: &str, indices: Vec<IndexVar>, body: Expr, location: Span) -> TensorVar {
        let (statement, _) = Statement::temporary(name, indices, body.into_full(), location);
        let tensor = statement.result.clone();
        self.declared.insert(tensor.clone());
        self.steps.push(Step::Compute(statement));
        tensor
    }

    /// Binds a name to a tensor that no statement of its own computes, such as a parameter.
    pub fn declare(&mut self, name: Lexeme<'s>, tensor: TensorVar, role: TensorRole) {
        self.declared.extend((role != TensorRole::Temporary).then(|| tensor.clone()));
        self.tensors.insert(name.text, TensorBinding { rank: tensor.ty.rank(), tensor, role, declared_at: name.span });
    }

    /// Adds the `statement` that gives `name` a new value, of which the user sees `rank` dimensions.
    pub fn define(&mut self, name: Lexeme<'s>, statement: Statement, rank: usize, role: TensorRole) {
        let tensor = statement.result.clone();
        self.assigned.extend((role == TensorRole::Result && self.kernels.len() == 1).then(|| tensor.clone()));
        self.declared.extend((role != TensorRole::Temporary).then(|| tensor.clone()));
        let declared_at = self.tensors.get(name.text).map_or(name.span, |binding| binding.declared_at);
        self.tensors.insert(name.text, TensorBinding { tensor, rank, role, declared_at });
        self.steps.push(Step::Compute(statement));
    }

    /// Like [`Statement::temporary`], but also records whether a sparse operand limits the temporary's pattern.
    pub fn temporary(&mut self, name: &str, indices: Vec<IndexVar>, body: Expr, location: Span) -> (Statement, Expr) {
        let (statement, read) = Statement::temporary(name, indices, body, location);
        if !self.is_bounded(&statement.body) {
            self.unbounded.insert(statement.result.clone());
        }
        (statement, read)
    }

    /// Returns the element type of the tensor `name`, or `None` if no tensor has that name.
    pub fn element_of(&self, name: &str) -> Option<Scalar> {
        self.tensors.get(name).map(|binding| binding.tensor.ty.element)
    }

    /// Returns the types of the kernel's parameters and results, in no particular order.
    pub fn signature(&self) -> impl Iterator<Item = &TensorType> {
        use TensorRole::{Param, Result, UnsetResult};
        self.tensors
            .values()
            .filter(|binding| matches!(binding.role, Param | Result | UnsetResult))
            .map(|binding| &*binding.tensor.ty)
    }

    pub fn has_dimension(&self, name: &str) -> bool {
        self.dimensions.contains_key(name)
    }

    /// Returns the error for an unknown tensor. It suggests the names whose role is `wanted`.
    pub fn unknown_tensor_error(&self, name: Lexeme, wanted: impl Fn(TensorRole) -> bool) -> Diagnostic {
        let mut known: Vec<_> = self.tensors.iter().filter(|(_, binding)| wanted(binding.role)).collect();
        // The result of a call goes by the call's text.
        known.retain(|(name, _)| !name.contains('('));
        known.sort_by_key(|(_, binding)| binding.declared_at.start);
        Diagnostic::new(name.span, format!("unknown tensor `{}`", name.text)).suggest(
            name.text,
            "tensors",
            known.iter().map(|(name, _)| **name),
        )
    }

    /// Looks up a tensor that is to be read. Fails if `name` is unknown, or is a result that has no value yet.
    pub fn tensor(&self, name: Lexeme) -> Result<TensorBinding, Diagnostic> {
        match self.tensors.get(name.text) {
            Some(TensorBinding { role: TensorRole::UnsetResult, .. }) => {
                Err(Diagnostic::new(name.span, format!("the result `{}` is read before it is assigned", name.text)))
            }
            Some(binding) => Ok(binding.clone()),
            None => Err(self.unknown_tensor_error(name, |role| role != TensorRole::UnsetResult)),
        }
    }

    /// Whether a sparse operand limits where `expr` is present. A sparse result takes the pattern of such an
    /// expression. From any other, it keeps only the values that differ from its fill value.
    pub fn is_bounded(&self, expr: &Expr) -> bool {
        !expr.presence(&mut |leaf| match leaf {
            Leaf::Access(access) => access.is_dense() || self.unbounded.contains(&access.tensor),
            Leaf::Test(test) => !(matches!(test, Expr::Within(_)) && test.is_bound(&[])),
        })
    }

    /// Adds a check. Unless it depends on a result, it moves ahead of every write to one, with the temporaries that it
    /// needs, so that a failed call leaves each `inout` unchanged.
    pub fn add_check(&mut self, check: Check) {
        self.steps.push(Step::Check(check));
        let (late, mut inputs) = (&self.steps[self.early_steps..], FxHashSet::default());
        let mut needed = Vec::new();
        for (position, step) in late.iter().enumerate().rev() {
            if needed.is_empty() || step.as_statement().is_some_and(|statement| inputs.contains(&statement.result)) {
                inputs.extend(step.inputs().into_iter().map(|(input, _)| input));
                needed.push(self.early_steps + position);
            }
        }
        if inputs.iter().all(|input| !self.assigned.contains(*input)) {
            for position in needed.into_iter().rev() {
                self.steps[self.early_steps..=position].rotate_right(1);
                self.early_steps += 1;
            }
        }
    }
}
