//! The steps of a kernel.

use std::sync::Arc;

use sparsec_dialects::{Assembly, Attributes, Diagnostic, Reduction, Role, Span};

use super::{Access, Expr, Gather, Index, Indexed, Loop, Operator, Tensor};

/// `result[indices] = body`, reduced over any other index that `loops` visits.
#[derive(Clone, Debug)]
pub struct Statement {
    pub result: Tensor,
    pub indices: Vec<Index>,
    pub loops: Vec<Loop>,
    pub reduction: Reduction,
    /// A tensor whose pattern a sparse result takes.
    pub pattern: Option<Tensor>,
    /// A tensor whose values the reduction of a dense result starts from.
    pub onto: Option<Tensor>,
    pub assembly: Assembly,
    pub body: Expr,
    pub location: Span,
}

impl Statement {
    pub fn new(result: Tensor, indices: Vec<Index>, body: Expr, location: Span) -> Statement {
        let (loops, reduction, assembly) = (Loop::serial(&indices), Reduction::Sum, Assembly::DEFAULT);
        Statement { result, indices, loops, reduction, pattern: None, onto: None, assembly, body, location }
    }

    /// A statement with no plan that gives the same result `body`.
    pub fn with_body(&self, body: Expr) -> Statement {
        Statement::new(self.result.clone(), self.indices.clone(), body, self.location)
    }

    /// Copies `source` to `result`, reading it in its own order unless it is dense.
    pub fn copy(source: &Tensor, result: &Tensor, location: Span) -> Statement {
        let indices: Vec<Index> = result.ty.shape.iter().map(Index::over).collect();
        let source = Access::new(source, &indices);
        let copy = Statement::new(result.clone(), indices, Expr::Read(source.clone()), location);
        Statement {
            loops: Loop::serial(&if source.is_dense() { copy.level_indices() } else { source.indices() }),
            ..copy
        }
    }

    /// The result's element at the statement's indices.
    pub fn target(&self) -> Access {
        Access::new(&self.result, &self.indices)
    }

    /// The result's indices in the order of its levels.
    pub fn level_indices(&self) -> Vec<Index> {
        self.result.ty.encoding.levels().iter().map(|level| self.indices[level.dimension].clone()).collect()
    }

    /// The element of `lender` that lies at the same place in its levels as the result's does.
    pub fn aligned(&self, lender: &Tensor) -> Access {
        let mut indices = self.indices.clone();
        for (level, index) in lender.ty.encoding.levels().iter().zip(self.level_indices()) {
            indices[level.dimension] = index;
        }
        Access::new(lender, &indices)
    }

    /// The indices that the statement's own loops reduce over.
    pub fn reduced(&self) -> Vec<Index> {
        Loop::indices(&self.loops).into_iter().filter(|index| !self.indices.contains(index)).collect()
    }

    /// Whether an element of the result may be combined from more than one value.
    pub fn accumulates(&self) -> bool {
        self.onto.is_some() || !self.reduced().is_empty()
    }

    /// The result's element as one expression, whatever the plan.
    pub fn whole_body(&self) -> Expr {
        let own = Expr::reduce(self.reduction, &self.reduced(), self.body.clone());
        match &self.onto {
            Some(start) => {
                Expr::apply(Operator::combining(self.reduction), [Expr::Read(Access::new(start, &self.indices)), own])
            }
            None => own,
        }
    }

    /// Whether the result's entries have to be put together one by one.
    pub fn is_assembled(&self) -> bool {
        !self.result.ty.encoding.is_dense() && self.pattern.is_none()
    }

    /// How many of the outer loops follow the order of the result's levels, and how many levels they visit.
    pub fn ordered_prefix(&self) -> (usize, usize) {
        let (order, mut levels) = (self.level_indices(), 0);
        let follows = |each: &&Loop| {
            let follows = order.get(levels) == Some(&each.index);
            levels += usize::from(follows && matches!(each.role, Role::Visit { .. }));
            follows
        };
        (self.loops.iter().take_while(follows).count(), levels)
    }

    /// Whether [`Assembly::Counted`] can make the result. Two runs of the loops must meet the very same entries, which
    /// a test of rounded values does not promise.
    pub fn can_be_counted(&self) -> bool {
        let Some(parents) = self.result.ty.encoding.counted_levels() else { return false };
        let (levels, mut visited) = (self.level_indices(), Loop::indices(&self.loops));
        visited.retain(|index| !levels[..parents].contains(index));
        let is_blocked = self.loops.iter().any(|each| matches!(each.role, Role::Block { .. }));
        let tests_values = self.body.any(&mut |node| matches!(node, Expr::Apply(Operator::Without(_), _)));
        visited == levels[parents..] && !is_blocked && !tests_values
    }
}

/// Fails unless every integer that a gather reads can be made a coordinate.
#[derive(Clone, Debug)]
pub struct Check {
    pub gather: Gather,
    pub place: Arc<str>,
    pub location: Span,
}

#[derive(Clone, Debug)]
pub enum Step {
    Compute(Statement),
    Check(Check),
}

impl Step {
    pub fn as_statement(&self) -> Option<&Statement> {
        if let Step::Compute(statement) = self { Some(statement) } else { None }
    }

    /// The tensors that it needs, each with whether it takes coordinates from it.
    pub fn inputs(&self) -> Vec<(&Tensor, bool)> {
        let mut inputs = Vec::new();
        match self {
            Step::Check(check) => check.gather.access.walk(1, &mut |access, _| inputs.push((&access.tensor, true))),
            Step::Compute(statement) => {
                statement.body.walk_accesses(&mut |access, depth| inputs.push((&access.tensor, depth > 0)));
                inputs.extend(statement.pattern.iter().chain(&statement.onto).map(|tensor| (tensor, false)));
            }
        }
        inputs
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    pub params: Vec<Tensor>,
    pub steps: Vec<Step>,
    pub results: Vec<Tensor>,
    pub attributes: Attributes,
    pub location: Span,
}

impl Program {
    pub fn check_is_in_level_space(&self) -> Result<(), Diagnostic> {
        let mut tensors = self
            .params
            .iter()
            .chain(self.steps.iter().filter_map(Step::as_statement).map(|statement| &statement.result));
        tensors.find(|tensor| !tensor.ty.encoding.is_plain()).map_or(Ok(()), |tensor| {
            Err(Diagnostic::new(self.location, format!("`{}` has blocks or diagonals", tensor.name))
                .help("run the pass `level-space` first"))
        })
    }

    /// The same program, with what `map` makes of each statement.
    pub fn map_statements(self, mut map: impl FnMut(Statement) -> Statement) -> Program {
        let step = |step| if let Step::Compute(statement) = step { Step::Compute(map(statement)) } else { step };
        Program { steps: self.steps.into_iter().map(step).collect(), ..self }
    }
}
