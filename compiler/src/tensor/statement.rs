//! The steps of a kernel.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use sparsec_dialects::{
    Assembly, Diagnostic, Dim, Encoding, FunctionAttributes, LoopRole, Part, Reduction, Span, TensorType,
};

use super::{Access, Affine, Expr, Fill, Gather, IndexVar, Indexed, Loop, Operator, Subscript, TensorVar};

/// `result[indices] = body`, reduced over any other index that `loops` visits.
#[derive(Clone, Debug)]
pub struct Statement {
    pub result: TensorVar,
    pub indices: Vec<IndexVar>,
    pub loops: Vec<Loop>,
    pub reduction: Reduction,
    /// A tensor whose pattern a sparse result takes.
    pub pattern: Option<TensorVar>,
    /// A tensor whose values the reduction of a dense result starts from.
    pub onto: Option<TensorVar>,
    pub assembly: Assembly,
    /// Whether the result is written past the caches.
    pub streams: bool,
    /// Unless it is 0, a dense temporary is made piece by piece in its reader's loops, wherever they fix this many levels.
    pub local: usize,
    /// Whether the call is to fail if a float overflows or underflows in it, because it multiplies in a new order.
    pub is_range_checked: bool,
    pub body: Expr,
    pub location: Span,
}

impl Statement {
    pub fn new(result: TensorVar, indices: Vec<IndexVar>, body: Expr, location: Span) -> Statement {
        let (loops, reduction, assembly) = (Loop::serial(&indices), Reduction::Sum, Assembly::DEFAULT);
        Statement {
            result,
            indices,
            loops,
            reduction,
            pattern: None,
            onto: None,
            assembly,
            streams: false,
            local: 0,
            is_range_checked: false,
            body,
            location,
        }
    }

    /// A statement that keeps `body` in a temporary with exactly its pattern, and how to read that. A scalar that may be
    /// absent is held as a vector of one.
    pub fn temporary(name: &str, mut indices: Vec<IndexVar>, body: Expr, location: Span) -> (Statement, Expr) {
        let mut subscripts: Vec<Subscript> = indices.iter().cloned().map(Subscript::Index).collect();
        let mut encoding = Encoding::dense(indices.len());
        if let Fill::Absent(fill) = body.fill() {
            if indices.is_empty() {
                indices.push(IndexVar::over(&Dim::Fixed(1)));
                subscripts.push(Subscript::Constant(0));
            }
            encoding = Encoding::built_in("csf", indices.len()).expect("the rank is in range");
            encoding.fill = fill;
        }
        let shape = indices.iter().map(|index| index.size.clone()).collect();
        let tensor = TensorVar::new(name, TensorType { element: body.element(), shape, encoding });
        (Statement::new(tensor.clone(), indices, body, location), Expr::Read(Access { tensor, subscripts }))
    }

    /// A statement with no plan that gives the same result `body`.
    pub fn with_body(&self, body: Expr) -> Statement {
        Statement::new(self.result.clone(), self.indices.clone(), body, self.location)
    }

    /// Copies `source` to `result`, reading it in its own order unless it is dense.
    pub fn copy(source: &TensorVar, result: &TensorVar, location: Span) -> Statement {
        let indices: Vec<IndexVar> = result.ty.shape.iter().map(IndexVar::over).collect();
        let source = Access::new(source, &indices);
        let copy =
            Statement::new(result.clone(), indices, Expr::Read(source.clone()).cast(result.ty.element), location);
        let leader = if source.is_dense() { copy.target() } else { source };
        Statement { loops: Loop::serial(&leader.indices()), ..copy }
    }

    /// What it copies, with or without a cast, if that is all that it does.
    pub fn copied(&self) -> Option<&Access> {
        let operand = if let Expr::Apply(Operator::Cast(_), operands) = &self.body { &operands[0] } else { &self.body };
        if let (Expr::Read(access), false) = (operand, self.accumulates()) { Some(access) } else { None }
    }

    /// The result's element at the statement's indices.
    pub fn target(&self) -> Access {
        Access::new(&self.result, &self.indices)
    }

    /// The index of each of the result's levels. One that is stored in blocks comes twice.
    pub fn level_indices(&self) -> Vec<IndexVar> {
        self.result.ty.encoding.levels().iter().map(|level| self.indices[level.dimension].clone()).collect()
    }

    /// The element of `lender` that lies at the same place in its levels as the result's does.
    pub fn aligned(&self, lender: &TensorVar) -> Access {
        let mut indices = self.indices.clone();
        for (level, index) in lender.ty.encoding.levels().iter().zip(self.level_indices()) {
            indices[level.dimension] = index;
        }
        Access::new(lender, &indices)
    }

    /// The indices that the statement's own loops reduce over.
    pub fn reduced(&self) -> Vec<IndexVar> {
        Loop::indices(&self.loops).into_iter().filter(|index| !self.indices.contains(index)).collect()
    }

    /// Whether an element of the result may be combined from more than one value.
    pub fn accumulates(&self) -> bool {
        self.onto.is_some() || !self.reduced().is_empty()
    }

    /// Whether the result's memory, or a workspace, adds up the terms of a long sum. It then needs compensation.
    pub fn accumulates_a_long_sum(&self) -> bool {
        let last = self.loops.iter().rposition(|each| self.indices.contains(&each.index));
        let summed =
            self.loops[..last.unwrap_or(0)].iter().map(|each| &each.index).filter(|own| !self.indices.contains(own));
        let mut merged = summed.clone().filter(|index| index.sum_facts.is_merged);
        let joins_sums = merged.next().is_some_and(|first| merged.any(|other| other != first));
        self.reduction == Reduction::Sum
            && self.result.ty.element.part().is_float()
            && (joins_sums || summed.into_iter().any(|index| index.sum_facts.is_long))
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
        let whole = self.result.ty.encoding.levels().iter().take_while(|level| level.part == Part::Whole).count();
        let follows = |each: &&Loop| {
            let follows = order[..whole].get(levels) == Some(&each.index);
            levels += usize::from(follows && matches!(each.role, LoopRole::Visit { .. }));
            follows
        };
        (self.loops.iter().take_while(follows).count(), levels)
    }

    /// Whether entries with different values of `index` have different parents, so that threads can count them.
    pub fn is_counted_apart(&self, index: &IndexVar) -> bool {
        let (target, parents) = (self.target(), self.result.ty.encoding.counted_levels().unwrap_or(0));
        target.levels().take(parents).any(|(level, own)| level.part == Part::Whole && own.is(index))
    }

    /// Whether two runs of the loops meet the very same entries, which a test of rounded values does not promise.
    fn is_repeatable(&self) -> bool {
        !self.body.any(&mut |node| matches!(node, Expr::Apply(Operator::Without(_), tested) if !matches!(tested[0], Expr::Read(_))))
    }

    /// Whether [`Assembly::Counted`] can make the result.
    pub fn can_be_counted(&self) -> bool {
        let Some(parents) = self.result.ty.encoding.counted_levels() else { return false };
        let (levels, mut visited) = (self.level_indices(), Loop::indices(&self.loops));
        visited.retain(|index| !levels[..parents].contains(index) || levels[parents..].contains(index));
        let is_blocked = self.loops.iter().any(|each| matches!(each.role, LoopRole::Block { .. }));
        visited == levels[parents..] && !is_blocked && self.is_repeatable()
    }

    /// Whether [`Assembly::CountedIn`] can: the outer loops go through the parents in order.
    pub fn can_be_counted_by_parents(&self) -> bool {
        let encoding = &self.result.ty.encoding;
        encoding.counted_levels().is_some_and(|parents| (1..=self.ordered_prefix().1).contains(&parents))
            && encoding.is_plain()
            && self.is_repeatable()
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
    pub fn inputs(&self) -> Vec<(&TensorVar, bool)> {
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

    /// Whether it reads no tensors but these, and ranges over no named dimension that they lack.
    pub fn depends_only_on(&self, known: &FxHashSet<TensorVar>) -> bool {
        let is_known = |size: &Dim| {
            size.names()
                .into_iter()
                .all(|name| known.iter().flat_map(|own| &own.ty.shape).any(|own| own.names().contains(&name)))
        };
        let is_fixed = |form: &Affine| form.terms.iter().all(|(_, term)| is_known(term.size()));
        let has_fixed_sizes = |node: &Expr| match node {
            Expr::Reduce(_, loops, _) => loops.iter().all(|each| is_known(&each.index.size)),
            Expr::Coordinate(form) => is_fixed(form),
            Expr::Within(constraint) => is_known(&constraint.size) && is_fixed(&constraint.form),
            _ => true,
        };
        self.inputs().iter().all(|(input, _)| known.contains(*input))
            && match self {
                Step::Check(check) => {
                    let mut is_all_fixed = is_known(&check.gather.size);
                    check.gather.access.walk(0, &mut |access, _| {
                        is_all_fixed &= access.subscripts.iter().all(|own| is_fixed(&own.to_affine()))
                    });
                    is_all_fixed
                }
                Step::Compute(Statement { loops, body, .. }) => {
                    let mut is_all_fixed = loops.iter().all(|each| is_known(&each.index.size));
                    body.walk_accesses(&mut |access, _| {
                        is_all_fixed &= access.constraints().all(|own| is_fixed(&own.form))
                    });
                    is_all_fixed && !body.any(&mut |node| !has_fixed_sizes(node))
                }
            }
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    pub params: Vec<TensorVar>,
    pub steps: Vec<Step>,
    pub results: Vec<TensorVar>,
    pub attributes: FunctionAttributes,
    pub location: Span,
}

impl Program {
    /// Checks that loops can walk every level as it is. They can walk blocks, but neither lend nor borrow their pattern.
    pub fn check_is_in_level_space(&self) -> Result<(), Diagnostic> {
        let statements = || self.steps.iter().filter_map(Step::as_statement);
        let has_diagonals = |tensor: &&TensorVar| {
            tensor.ty.encoding.levels().iter().any(|level| matches!(level.part, Part::Diagonal(_)))
        };
        let sharers = statements().filter_map(|statement| Some([statement.pattern.as_ref()?, &statement.result]));
        let tensors = self.params.iter().chain(statements().map(|statement| &statement.result));
        let mut faulty =
            tensors.filter(has_diagonals).chain(sharers.flatten().filter(|tensor| !tensor.ty.encoding.is_plain()));
        faulty.next().map_or(Ok(()), |tensor| {
            Err(Diagnostic::new(self.location, format!("`{}` has blocks or diagonals", tensor.name))
                .help("run the pass `level-space` first"))
        })
    }

    pub fn is_range_checked(&self) -> bool {
        self.steps.iter().filter_map(Step::as_statement).any(|statement| statement.is_range_checked)
    }

    pub fn reads(&self, tensor: &TensorVar) -> bool {
        self.steps.iter().flat_map(Step::inputs).any(|(input, _)| input == tensor)
    }

    /// The same program, with what `map` makes of each statement.
    pub fn map_statements(self, mut map: impl FnMut(Statement) -> Statement) -> Program {
        let step = |step| if let Step::Compute(statement) = step { Step::Compute(map(statement)) } else { step };
        Program { steps: self.steps.into_iter().map(step).collect(), ..self }
    }
}

/// The steps that a result or a check depends on.
pub fn needed(steps: Vec<Step>, results: &[TensorVar]) -> Vec<Step> {
    needed_with(steps, results, |_, _| true)
}

/// The same with only the checks that `keeps` accepts, given the tensors that later steps read.
pub fn needed_with(
    mut steps: Vec<Step>,
    results: &[TensorVar],
    keeps: impl Fn(&Step, &FxHashSet<TensorVar>) -> bool,
) -> Vec<Step> {
    let mut read: FxHashSet<TensorVar> = results.iter().cloned().collect();
    steps.reverse();
    steps.retain(|step| {
        let is_needed = step.as_statement().map_or_else(|| keeps(step, &read), |own| read.contains(&own.result));
        read.extend(step.inputs().into_iter().filter(|_| is_needed).map(|(input, _)| input.clone()));
        is_needed
    });
    steps.reverse();
    steps
}
