//! Programs, their steps, and statements: the level above expressions.
//!
//! A statement holds both what is computed and the planner's decisions on how, so a plan is itself a [`Program`] and
//! can be printed as IR.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use sparsec_dialects::{
    Assembly, Diagnostic, Dim, Encoding, FunctionAttributes, LoopRole, Part, Reduction, Scalar, Span, TensorType,
};

use super::{Access, Affine, Constraint, Expr, Fill, Gather, IndexVar, Indexed, Loop, Operator, Subscript, TensorVar};

/// `result[indices] = body`. If `loops` binds other indices too, `body` is reduced over them with `reduction`.
#[derive(Clone, Debug)]
pub struct Statement {
    pub result: TensorVar,
    pub indices: Vec<IndexVar>,
    /// The schedule, from the outermost loop inwards.
    pub loops: Vec<Loop>,
    pub reduction: Reduction,
    /// The pattern source of a sparse result: a tensor whose index arrays the result shares, so that only values are
    /// computed.
    pub pattern_source: Option<TensorVar>,
    /// A tensor that gives a dense result its initial values, as in `y += ...`. `reduction` combines the body with
    /// them.
    pub onto: Option<TensorVar>,
    /// How the entries of a sparse result are collected, if it has no pattern source.
    pub assembly: Assembly,
    /// Whether the result is written with non-temporal stores, which bypass the caches.
    pub is_streaming: bool,
    /// If not 0, the result is a dense temporary that is never stored whole. Each piece is computed inside the loops of
    /// its one reader, at the point where they have fixed the coordinates of this many of its outer levels.
    pub local_levels: usize,
    /// Whether a floating-point overflow or underflow in this statement fails the call. This is set where the planner
    /// has regrouped a product, that is, multiplied in another order than written.
    pub is_range_checked: bool,
    pub recurrence: Option<Recurrence>,
    pub body: Expr,
    pub location: Span,
}

/// What makes a statement read its own result. The result starts as `state`, and is assigned one coordinate of `axis`
/// after another. A read of `state` sees what has been assigned so far. It has the result's own subscripts on the
/// other axes, so loops over those are free.
///
/// An `axis` one past the last stands for the first index of the body, which is then a sum. For each value of that
/// index in turn, its terms are added to the state.
///
/// No part of such a statement may be moved out of it, so transforms leave a program that has one alone.
#[derive(Clone, Debug)]
pub struct Recurrence {
    pub state: TensorVar,
    pub axis: usize,
    pub is_reversed: bool,
}

impl Statement {
    /// Returns `result[indices] = body`, with the default schedule.
    pub fn new(result: TensorVar, indices: Vec<IndexVar>, body: Expr, location: Span) -> Statement {
        let (loops, reduction, assembly) = (Loop::serial(&indices), Reduction::Sum, Assembly::DEFAULT);
        Statement {
            result,
            indices,
            loops,
            reduction,
            pattern_source: None,
            onto: None,
            assembly,
            is_streaming: false,
            local_levels: 0,
            is_range_checked: false,
            recurrence: None,
            body,
            location,
        }
    }

    /// Returns a statement that stores `body` in a new temporary with exactly the pattern of `body`, and the expression
    /// that reads it back. A scalar that may be absent is stored as a sparse vector of length 1.
    pub fn temporary(name: &str, mut indices: Vec<IndexVar>, body: Expr, location: Span) -> (Statement, Expr) {
        let mut subscripts: Vec<Subscript> = indices.iter().cloned().map(Subscript::Index).collect();
        let mut encoding = Encoding::dense(indices.len());
        if let Fill::Absent(fill) = body.fill() {
            if indices.is_empty() {
                indices.push(IndexVar::for_dimension(&Dim::Fixed(1)));
                subscripts.push(Subscript::Constant(0));
            }
            encoding = Encoding::built_in("csf", indices.len()).expect("the rank is in range");
            encoding.fill = fill;
        }
        let shape = indices.iter().map(|index| index.size.clone()).collect();
        let tensor = TensorVar::new(name, TensorType { element: body.element(), shape, encoding });
        (Statement::new(tensor.clone(), indices, body, location), Expr::Read(Access { tensor, subscripts }))
    }

    /// Like [`Statement::temporary`], for a `part` of another statement. That keeps its `indices`, and reads the
    /// temporary at them.
    pub fn for_part(name: &str, indices: &[IndexVar], part: &Expr, location: Span) -> (Statement, Expr) {
        let fresh = Vec::from_iter(indices.iter().map(|index| IndexVar::new(&index.name, index.size.clone())));
        let rename = |from: &[IndexVar], to: &[IndexVar]| {
            Vec::from_iter(from.iter().cloned().zip(to.iter().cloned().map(Subscript::Index)))
        };
        let (statement, read) =
            Statement::temporary(name, fresh.clone(), part.substitute(&rename(indices, &fresh)), location);
        (statement, read.substitute(&rename(&fresh, indices)))
    }

    /// Returns a statement that computes the same tensor from `body`. The schedule and the planner's other decisions
    /// are reset, and `onto` is dropped, so `body` should derive from [`Statement::whole_body`].
    pub fn with_body(&self, body: Expr) -> Statement {
        let statement = Statement::new(self.result.clone(), self.indices.clone(), body, self.location);
        Statement { recurrence: self.recurrence.clone(), ..statement }
    }

    /// Returns a statement that copies `source` to `result`. The loops follow the level order of `source` if it is
    /// sparse, and of `result` otherwise.
    pub fn copy(source: &TensorVar, result: &TensorVar, location: Span) -> Statement {
        let indices: Vec<IndexVar> = result.ty.shape.iter().map(IndexVar::for_dimension).collect();
        let source = Access::new(source, &indices);
        let copy =
            Statement::new(result.clone(), indices, Expr::Read(source.clone()).cast(result.ty.element), location);
        let leader = if source.is_dense() { copy.target() } else { source };
        Statement { loops: Loop::serial(&leader.indices()), ..copy }
    }

    /// If the statement only copies a tensor, with or without a cast, returns the access that it reads.
    pub fn copied_access(&self) -> Option<&Access> {
        let operand = if let Expr::Apply(Operator::Cast(_), operands) = &self.body { &operands[0] } else { &self.body };
        if let (Expr::Read(access), false) = (operand, self.accumulates()) { Some(access) } else { None }
    }

    /// Returns the left-hand side, `result[indices]`.
    pub fn target(&self) -> Access {
        Access::new(&self.result, &self.indices)
    }

    /// Returns the index of each of the result's levels. The index of a dimension that is stored in blocks appears
    /// twice.
    pub fn level_indices(&self) -> Vec<IndexVar> {
        self.result.ty.encoding.levels().iter().map(|level| self.indices[level.dimension].clone()).collect()
    }

    /// Returns an access that goes through the index arrays of `pattern_source`, and has the result's positions. It is
    /// to that tensor if the two have the same levels, though they may order their dimensions differently.
    pub fn aligned_access(&self, pattern_source: &TensorVar) -> Access {
        let level_sizes = |ty: &TensorType| Vec::from_iter((0..ty.encoding.depth()).map(|level| ty.level_size(level)));
        if level_sizes(&self.result.ty) != level_sizes(&pattern_source.ty) {
            // A result gets its pattern's owner only once it has been planned.
            let tensor = match self.result.pattern_owner() == pattern_source.pattern_owner() {
                true => self.result.clone(),
                false => TensorVar::with_pattern_of(&self.result.name, self.result.ty.clone(), Some(pattern_source)),
            };
            return Access::new(&tensor, &self.indices);
        }
        let mut indices = self.indices.clone();
        for (level, index) in pattern_source.ty.encoding.levels().iter().zip(self.level_indices()) {
            indices[level.dimension] = index;
        }
        Access::new(pattern_source, &indices)
    }

    /// Returns the indices that the schedule binds and the result lacks. Reductions inside the body are not included.
    pub fn reduced_indices(&self) -> Vec<IndexVar> {
        Loop::indices(&self.loops).into_iter().filter(|index| !self.indices.contains(index)).collect()
    }

    /// Whether an element of the result may be combined from more than one value.
    pub fn accumulates(&self) -> bool {
        self.onto.is_some() || !self.reduced_indices().is_empty()
    }

    /// Whether the terms of a long sum are added up in the result's memory or in a workspace, because a loop of the sum
    /// encloses a loop over the result. The additions then need compensated summation.
    pub fn accumulates_a_long_sum(&self) -> bool {
        let last = self.loops.iter().rposition(|entry| self.indices.contains(&entry.index));
        let summed = self.loops[..last.unwrap_or(0)]
            .iter()
            .map(|entry| &entry.index)
            .filter(|index| !self.indices.contains(index));
        let mut merged = summed.clone().filter(|index| index.sum_facts.is_merged);
        let joins_sums = merged.next().is_some_and(|first| merged.any(|other| other != first));
        let is_an_exact_count = matches!(&self.body, Expr::Apply(Operator::Cast(Scalar::F64), operands)
            if operands[0].element() == Scalar::Bool && self.onto.is_none());
        self.reduction == Reduction::Sum
            && self.result.ty.element.part().is_float()
            && !is_an_exact_count
            && (joins_sums || summed.into_iter().any(|index| index.sum_facts.is_long))
    }

    /// Returns the value of the result's element as one expression: the body, with the schedule's reduction and the
    /// initial value from `onto` written out.
    pub fn whole_body(&self) -> Expr {
        let total = Expr::reduce(self.reduction, &self.reduced_indices(), self.body.clone());
        match &self.onto {
            Some(start) => {
                Expr::apply(Operator::combining(self.reduction), [Expr::Read(Access::new(start, &self.indices)), total])
            }
            None => total,
        }
    }

    /// Whether the result's index arrays have to be built entry by entry: it is sparse and has no pattern source.
    pub fn is_assembled(&self) -> bool {
        !self.result.ty.encoding.is_dense() && self.pattern_source.is_none()
    }

    /// Whether the loops should visit every element of a result with a known pattern, and store to it once, so that it
    /// needs no initial value. That costs no more than visiting only the present elements, unless a sparse level or a
    /// constraint would let the loops skip the others.
    pub fn writes_every_element(&self) -> bool {
        let Statement { body, indices, .. } = self;
        let pattern_source = self.pattern_source.as_ref().map(|source| self.aligned_access(source));
        let can_skip_elements = |access: &&Access| {
            pattern_source.as_ref().is_none_or(|source| !source.shares_pattern_with(access))
                && (access.levels())
                    .any(|(level, subscript)| !level.is_full() && indices.iter().any(|index| subscript.is(index)))
        };
        let is_constrained = || {
            body.required_constraints().iter().any(|constraint| indices.iter().any(|index| constraint.form.uses(index)))
        };
        !self.accumulates()
            && !self.is_assembled()
            && (body.is_full() || !(body.accesses().iter().any(can_skip_elements) || is_constrained()))
    }

    /// Splits the schedule after its last loop over an index of the result. Returns the outer loops, and a body that
    /// contains the inner loops as a reduction, whose total is thus kept in a register and written once.
    pub fn split_off_inner_reduction(&self) -> (&[Loop], Expr) {
        let last = self.loops.iter().rposition(|item| self.indices.contains(&item.index));
        match self.loops.split_at(last.map_or(0, |last| last + 1)) {
            (outer, []) => (outer, self.body.clone()),
            (outer, inner) => (outer, Expr::Reduce(self.reduction, inner.to_vec(), self.body.clone().into())),
        }
    }

    /// Measures the outer loops that follow the order of the result's levels. The result's entries are produced in
    /// order as far as those levels go.
    ///
    /// Returns the number of such items of `loops`, and then the number of levels that they bind. The two differ where
    /// an index has several items, such as one for threads.
    pub fn ordered_prefix(&self) -> (usize, usize) {
        let (order, mut levels) = (self.level_indices(), 0);
        let whole = self.result.ty.encoding.levels().iter().take_while(|level| level.part == Part::Whole).count();
        let follows = |entry: &&Loop| {
            let follows = order[..whole].get(levels) == Some(&entry.index);
            levels += usize::from(follows && matches!(entry.role, LoopRole::Visit { .. }));
            follows
        };
        (self.loops.iter().take_while(follows).count(), levels)
    }

    /// Whether the loops produce distinct entries in storage order, although the last level's index has no loop of its
    /// own. It is solved for, and rises with the one loop that comes between, as in a slice of a matrix's columns.
    pub fn solves_in_order(&self) -> bool {
        let ((items, levels), order) = (self.ordered_prefix(), self.level_indices());
        let visits = Loop::indices(&self.loops[items..]);
        let ([along, solved], [last]) = (&visits[..], &order[levels..]) else { return false };
        let bound = [&order[..levels], std::slice::from_ref(along)].concat();
        let rises = |equation: &Constraint| {
            let weights = equation.form.weight(along).zip(equation.form.weight(solved));
            equation.is_equation()
                && equation.open_terms(solved, &bound).next().is_none()
                && weights.is_some_and(|(first, second)| first.signum() != second.signum())
        };
        solved == last
            && self.result.ty.encoding.is_plain()
            && self.loops[items..]
                .iter()
                .all(|entry| matches!(entry.role, LoopRole::Visit { .. }) || entry.role.is_a_hint())
            && self.body.required_constraints().iter().any(rises)
    }

    /// Whether `index` subscripts one of the result's leading dense levels. Different values of it then add to
    /// different counts in [`Assembly::Counted`], so threads can divide its loop.
    pub fn has_separate_counts(&self, index: &IndexVar) -> bool {
        let (target, parents) = (self.target(), self.result.ty.encoding.counted_levels().unwrap_or(0));
        target.levels().take(parents).any(|(level, subscript)| level.part == Part::Whole && subscript.is(index))
    }

    /// Whether two runs of the loops are certain to produce the same entries. They are not if presence depends on a
    /// computed value, which the two runs may round differently.
    fn is_repeatable(&self) -> bool {
        let tests_computed_value = |node: &Expr| match node {
            Expr::Apply(Operator::Without(_), tested) => !matches!(tested[0], Expr::Read(_)),
            _ => false,
        };
        !self.body.any(&mut |node| tests_computed_value(node))
    }

    /// Whether [`Assembly::Counted`] can build the result. Under each position of the leading dense levels, the loops
    /// must produce distinct entries in order.
    pub fn can_be_counted(&self) -> bool {
        let Some(parents) = self.result.ty.encoding.counted_levels() else { return false };
        let (levels, mut visited) = (self.level_indices(), Loop::indices(&self.loops));
        visited.retain(|index| !levels[..parents].contains(index) || levels[parents..].contains(index));
        // Each parent lies within one block of its own index, so only other blocks would disturb its order.
        let is_blocked = |entry: &Loop| matches!(entry.role, LoopRole::Block { .. }) && visited.contains(&entry.index);
        let is_blocked = self.loops.iter().any(is_blocked);
        visited == levels[parents..] && !is_blocked && self.is_repeatable()
    }

    /// Whether the outer loops visit the leading dense levels of a result that can be counted, in order. GPU threads
    /// can then count and fill different parents.
    pub fn can_be_counted_by_parents(&self) -> bool {
        let encoding = &self.result.ty.encoding;
        encoding.counted_levels().is_some_and(|parents| (1..=self.ordered_prefix().1).contains(&parents))
            && encoding.is_plain()
            && self.is_repeatable()
    }

    /// Whether [`Assembly::Collected`] can build the result.
    pub fn can_be_collected(&self) -> bool {
        self.result.ty.encoding.is_compressed_rows() && (self.can_be_counted_by_parents() || self.can_be_counted())
    }
}

/// A step that fails the call unless every integer that `gather` reads is valid for its mode. Later steps can then use
/// the integers as coordinates without testing them.
#[derive(Clone, Debug)]
pub struct Check {
    pub gather: Gather,
    /// Where the gather stands in the source, as the error message puts it, such as "line 3, column 9".
    pub source_place: Arc<str>,
    /// What the error says, if not that an index is out of range. Each `{}` takes a coordinate of the bad integer.
    pub fault: Option<Arc<str>>,
    pub location: Span,
}

/// One step of a [`Program`].
#[derive(Clone, Debug)]
pub enum Step {
    Compute(Statement),
    Check(Check),
}

impl Step {
    pub fn as_statement(&self) -> Option<&Statement> {
        if let Step::Compute(statement) = self { Some(statement) } else { None }
    }

    /// Returns the tensors that the step reads, once for each use, including a statement's pattern source and `onto`.
    ///
    /// The `bool` is true where the tensor must be stored just as it is declared: it supplies the integers of a gather,
    /// as `ids` does in `x[ids[i]]`, or the state of a recurrence.
    pub fn inputs(&self) -> Vec<(&TensorVar, bool)> {
        let mut inputs = Vec::new();
        match self {
            Step::Check(check) => check.gather.access.walk(1, &mut |access, _| inputs.push((&access.tensor, true))),
            Step::Compute(statement) => {
                statement.body.walk_accesses(&mut |access, depth| inputs.push((&access.tensor, depth > 0)));
                inputs.extend(statement.pattern_source.iter().chain(&statement.onto).map(|tensor| (tensor, false)));
                inputs.extend(statement.recurrence.iter().map(|recurrence| (&recurrence.state, true)));
            }
        }
        inputs
    }

    /// Whether the step can run given only the `known` tensors: it reads no others, and each named size that it uses
    /// appears in the shape of one of them.
    pub fn depends_only_on(&self, known: &FxHashSet<TensorVar>) -> bool {
        let is_known = |size: &Dim| {
            size.names()
                .into_iter()
                .all(|name| known.iter().flat_map(|tensor| &tensor.ty.shape).any(|dim| dim.names().contains(&name)))
        };
        self.inputs().iter().all(|(input, _)| known.contains(*input)) && self.sizes().iter().all(is_known)
    }

    /// The sizes that the step's loops, subscripts and conditions use.
    pub fn sizes(&self) -> Vec<Dim> {
        let of_form = |form: &Affine| Vec::from_iter(form.terms.iter().map(|(_, term)| term.size().clone()));
        let of_loops = |loops: &[Loop]| Vec::from_iter(loops.iter().map(|entry| entry.index.size.clone()));
        let mut sizes = Vec::new();
        let mut add_access = |access: &Access, _| {
            sizes.extend(access.subscripts.iter().flat_map(|subscript| of_form(&subscript.to_affine())))
        };
        match self {
            Step::Check(check) => {
                check.gather.access.walk(0, &mut add_access);
                sizes.push(check.gather.size.clone());
            }
            Step::Compute(Statement { loops, body, .. }) => {
                body.walk_accesses(&mut add_access);
                sizes.extend(of_loops(loops));
                body.any(&mut |node| {
                    sizes.extend(match node {
                        Expr::Reduce(_, loops, _) => of_loops(loops),
                        Expr::Coordinate(form) => of_form(form),
                        Expr::Within(test) => [of_form(&test.form), vec![test.size.clone()]].concat(),
                        _ => Vec::new(),
                    });
                    false
                });
            }
        }
        sizes
    }
}

/// A kernel as a list of steps, which run in order.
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
    /// Fails if the program still needs the pass `level-space`. Loops cannot iterate over diagonal levels. They can
    /// iterate over blocks, but a blocked tensor shares its pattern only with one that has the same dense blocks.
    pub fn check_is_in_level_space(&self) -> Result<(), Diagnostic> {
        let statements = || self.steps.iter().filter_map(Step::as_statement);
        let has_diagonals = |tensor: &&TensorVar| {
            tensor.ty.encoding.levels().iter().any(|level| matches!(level.part, Part::Diagonal(_)))
        };
        let sharers =
            statements().filter_map(|statement| Some([statement.pattern_source.as_ref()?, &statement.result]));
        let sharers =
            sharers.filter(|[source, result]| !source.ty.encoding.has_the_dense_blocks_of(&result.ty.encoding));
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

    /// Returns the program with no steps but one for each result, which has its one of `types` and stores nothing. It
    /// serves as a signature.
    pub fn with_empty_results(&self, types: &[Arc<TensorType>]) -> Program {
        let empty = |(result, ty): (&TensorVar, &Arc<TensorType>)| {
            let name = &result.name;
            let indices = ty.shape.iter().map(IndexVar::for_dimension).collect();
            Statement::new(
                TensorVar::new(name, ty.clone()),
                indices,
                Expr::literal(ty.fill(), ty.element),
                self.location,
            )
        };
        let statements = Vec::from_iter(self.results.iter().zip(types).map(empty));
        let results = statements.iter().map(|statement| statement.result.clone()).collect();
        Program { steps: statements.into_iter().map(Step::Compute).collect(), results, ..self.clone() }
    }

    /// The tensors that are the same in many calls: the `static` and invariant parameters, and the temporaries that
    /// depend on those alone.
    pub fn unchanging_tensors(&self) -> FxHashSet<TensorVar> {
        let mut known = FxHashSet::from_iter(
            self.attributes.unchanging_params().into_iter().map(|param| self.params[param].clone()),
        );
        for step in self.steps.iter().filter(|_| !self.attributes.unchanging_params().is_empty()) {
            let result = step.as_statement().map(|statement| &statement.result);
            known.extend(
                result.filter(|result| !self.results.contains(result) && step.depends_only_on(&known)).cloned(),
            );
        }
        known
    }

    pub fn has_a_recurrence(&self) -> bool {
        self.steps.iter().filter_map(Step::as_statement).any(|statement| statement.recurrence.is_some())
    }

    pub fn reads(&self, tensor: &TensorVar) -> bool {
        self.steps.iter().flat_map(Step::inputs).any(|(input, _)| input == tensor)
    }

    /// Returns the program with each statement replaced by `map(statement)`. Checks are unchanged.
    pub fn map_statements(self, mut map: impl FnMut(Statement) -> Statement) -> Program {
        let step = |step| if let Step::Compute(statement) = step { Step::Compute(map(statement)) } else { step };
        Program { steps: self.steps.into_iter().map(step).collect(), ..self }
    }
}

/// Removes dead steps. Returns the checks, and the statements that the `results` or the checks depend on.
pub fn live_steps(steps: Vec<Step>, results: &[TensorVar]) -> Vec<Step> {
    live_steps_with_checks(steps, results, |_, _| true)
}

/// Like [`live_steps`], but keeps only the checks that `keeps_check` accepts. That function is also given the tensors
/// that are live after the check.
pub fn live_steps_with_checks(
    mut steps: Vec<Step>,
    results: &[TensorVar],
    keeps_check: impl Fn(&Step, &FxHashSet<TensorVar>) -> bool,
) -> Vec<Step> {
    let mut live: FxHashSet<TensorVar> = results.iter().cloned().collect();
    steps.reverse();
    steps.retain(|step| {
        let is_needed =
            step.as_statement().map_or_else(|| keeps_check(step, &live), |statement| live.contains(&statement.result));
        live.extend(step.inputs().into_iter().filter(|_| is_needed).map(|(input, _)| input.clone()));
        is_needed
    });
    steps.reverse();
    steps
}
