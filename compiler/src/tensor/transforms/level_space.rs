//! The pass `level-space`: gives a level its own index wherever its coordinate is not simply a subscript. Later passes
//! then see only levels that store a whole dimension, with plain indices as the subscripts of sparse levels.
//!
//! A blocked matrix becomes a tensor with one dimension for each of its four levels. A read of it becomes a sum in
//! which equations select the one matching element:
//!
//! ```text
//! w: f32[M, N] bsr<4, 4>       w: f32[(M + 3) / 4, (N + 3) / 4, 4, 4]
//! w[i, j]                      sum[I, J, a, b]((i == 4 * I + a) * (j == 4 * J + b) * w[I, J, a, b])
//! ```
//!
//! Diagonal levels get equations in the same way, and so do sparse levels whose subscript is an affine form or a
//! gather. The planner can then put the loops over the levels outermost, where they visit only what is stored, and
//! solve the equations for `i` and `j`.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Function, Level, Number, Part};

use crate::tensor::{
    Access, Affine, Constraint, Expr, Fill, IndexVar, Indexed, Operator, Program, Statement, Step, Subscript, SumFacts,
    TensorVar, Term,
};

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let mut rewriter = LevelSpaceRewriter::default();
    let mut program = Program::read(function)?;
    let walked = program.params.iter().filter(|param| is_walked_in_blocks(param, &program));
    rewriter.tensors.extend(walked.map(|param| (param.clone(), param.clone())));
    program.params = program.params.iter().map(|param| rewriter.tensor(param)).collect();
    program.results = program.results.iter().map(|result| rewriter.tensor(result)).collect();
    Ok(program.map_statements(|statement| rewriter.statement(statement)).write())
}

/// Whether the sparse `param` can keep its blocks, with the loops over its dimensions going block by block. That gives
/// better register tiles than equations do. Where such an operand meets another sparse one, the planner converts it.
///
/// This is false if any result of the kernel is blocked, since the result may need to share the operand's pattern.
fn is_walked_in_blocks(param: &TensorVar, program: &Program) -> bool {
    let levels = param.ty.encoding.levels();
    let is_in_order = |(depth, level): (usize, &Level)| match level.part {
        Part::Remainder(_) => levels[..depth].iter().any(|outer| outer.dimension == level.dimension),
        part => !matches!(part, Part::Diagonal(_)),
    };
    let reads_it_plainly = |statement: &Statement| {
        let mut reads = statement.body.accesses().into_iter().filter(|access| access.tensor == *param);
        reads.all(|access| access.has_distinct_indices() && statement.result.ty.encoding.is_plain())
    };
    !param.ty.encoding.is_dense()
        && levels.iter().enumerate().all(is_in_order)
        && program.results.iter().all(|result| result.ty.encoding.is_plain())
        && program.steps.iter().filter_map(Step::as_statement).all(reads_it_plainly)
}

/// How a level's coordinate is computed from the subscripts of an access. Two levels for which this is equal can share
/// an index.
#[derive(PartialEq)]
struct LevelCoordinate {
    part: Part,
    /// The subscript of the level's dimension.
    subscript: Subscript,
    /// For a diagonal level, the subscript of the other dimension.
    other_subscript: Option<Subscript>,
}

impl LevelCoordinate {
    fn of(access: &Access, level: &Level) -> LevelCoordinate {
        let other_subscript =
            if let Part::Diagonal(other) = level.part { Some(access.subscripts[other].clone()) } else { None };
        LevelCoordinate { part: level.part, subscript: access.subscripts[level.dimension].clone(), other_subscript }
    }
}

#[derive(Default)]
struct LevelSpaceRewriter {
    /// The tensor that replaces each original one. A tensor that keeps its type maps to itself.
    tensors: FxHashMap<TensorVar, TensorVar>,
    /// The new indices of the levels of the current statement's result. An operand with the same blocks uses them too,
    /// and so can be the result's pattern source.
    shared: Vec<(LevelCoordinate, IndexVar)>,
}

/// An access in level space. It reads the same element as the original access wherever the `constraints` hold.
struct LevelAccess {
    access: Access,
    /// The indices that were created for this access.
    new_indices: Vec<(LevelCoordinate, IndexVar)>,
    constraints: Vec<Constraint>,
}

impl LevelSpaceRewriter {
    /// Returns the counterpart of `tensor` in level space, creating it on first use.
    fn tensor(&mut self, tensor: &TensorVar) -> TensorVar {
        let in_level_space = || {
            if tensor.ty.encoding.is_plain() {
                tensor.clone()
            } else {
                TensorVar::new(&tensor.name, tensor.ty.level_space())
            }
        };
        self.tensors.entry(tensor.clone()).or_insert_with(in_level_space).clone()
    }

    fn statement(&mut self, statement: Statement) -> Statement {
        self.shared.clear();
        let LevelAccess { access: target, new_indices, mut constraints } = self.split(&statement.target());
        self.shared = new_indices;
        let whole = statement.whole_body();
        let (body, ty) = (self.expr(&whole), &statement.result.ty);
        if target.tensor == statement.result {
            let is_same =
                body == whole && statement.pattern_source.as_ref().is_none_or(|source| source.ty.encoding.is_plain());
            return if is_same { statement } else { statement.with_body(body) };
        }
        // The result's type is in level space, so the statement ranges over the result's levels, and solves for the
        // original indices.
        let index =
            |subscript: &Subscript| if let Subscript::Index(index) = subscript { Some(index.clone()) } else { None };
        let indices: Vec<IndexVar> = target.subscripts.iter().filter_map(index).collect();
        let solved: Vec<IndexVar> =
            statement.indices.iter().filter(|index| !indices.contains(index)).cloned().collect();
        constraints.iter_mut().for_each(|constraint| constraint.fails_only_in_padding = true);
        let body = if ty.encoding.is_dense() { body } else { body.absent_only_as(ty.fill()) };
        let fill = if let Fill::Absent(fill) = body.fill() { fill } else { ty.fill() };
        Statement::new(
            target.tensor,
            indices,
            only_term(body, &solved, constraints, Fill::Absent(fill)),
            statement.location,
        )
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        match expr {
            Expr::Read(access) => self.read(access, &|read| read),
            // A cast or a test of a read goes inside the new sum, so that the planner can merge that sum with the sums
            // around it.
            Expr::Apply(Operator::Cast(to), operands)
                if let [read @ Expr::Read(access)] = &operands[..]
                    && expr.is_full() == read.is_full() =>
            {
                self.read(access, &|read| read.cast(*to))
            }
            Expr::Apply(test @ Operator::Without(Number::ZERO), operands)
                if let [Expr::Read(access)] = &operands[..]
                    && operands[0].fill() == Fill::ZERO =>
            {
                self.read(access, &|read| Expr::apply(*test, [read]))
            }
            Expr::Apply(Operator::Stored, operands) => self.expr(&operands[0]).pattern(),
            _ => expr.map_children(|child| self.expr(child)),
        }
    }

    /// Returns `wrap` of a read of `access`, in level space and under the equations that select its element.
    fn read(&mut self, access: &Access, wrap: &dyn Fn(Expr) -> Expr) -> Expr {
        let LevelAccess { access: split, new_indices, constraints } = self.split(access);
        if constraints.is_empty() {
            return wrap(Expr::Read(split));
        }
        let indices: Vec<IndexVar> = new_indices.into_iter().map(|(_, index)| index).collect();
        only_term(wrap(Expr::Read(split)), &indices, constraints, wrap(Expr::Read(access.clone())).fill())
    }

    /// Returns `access` in level space, with a new index and an equation for each level that needs them.
    fn split(&mut self, access: &Access) -> LevelAccess {
        let (ty, tensor) = (&access.tensor.ty, self.tensor(&access.tensor));
        if !tensor.ty.encoding.is_plain() {
            return LevelAccess { access: access.clone(), new_indices: Vec::new(), constraints: Vec::new() };
        }
        let (mut new_indices, mut subscripts) = (Vec::new(), access.subscripts.clone());
        let is_plain = |subscript: &Subscript| matches!(subscript, Subscript::Index(_) | Subscript::Constant(_));
        // Once a sparse level needs an equation, so does every level without a plain subscript, because the best loop
        // order may then visit a dense level inside a sparse one.
        let needs_equations = access.levels().any(|(level, original)| !level.is_full() && !is_plain(original));
        subscripts.resize(ty.encoding.depth(), Subscript::Constant(0));
        let keeps_subscript =
            |level: &Level, original| level.part == Part::Whole && (is_plain(original) || !needs_equations);
        let shared = |level: &Level| self.shared.iter().find(|(known, _)| *known == LevelCoordinate::of(access, level));
        // An operand uses the result's indices for all its levels or for none. If it shared only some, none of the
        // result's loops could iterate over its stored entries.
        let shares_result_indices =
            access.levels().all(|(level, original)| keeps_subscript(level, original) || shared(level).is_some());
        for ((level, original), new_level) in access.levels().zip(tensor.ty.encoding.levels()) {
            subscripts[new_level.dimension] = match shared(level) {
                _ if keeps_subscript(level, original) => original.clone(),
                Some((_, index)) if shares_result_indices => Subscript::Index(index.clone()),
                _ => {
                    // The planner may loop over this level and solve for the original subscripts. A long sum over
                    // those is then a sum over the new index.
                    let level_coordinate = LevelCoordinate::of(access, level);
                    let is_long = level_coordinate
                        .other_subscript
                        .iter()
                        .chain([original])
                        .any(|source| source.any_index(&mut |index| index.sum_facts.is_long));
                    let index = IndexVar::new(&level_name(access, level), level.dim(&ty.shape))
                        .with_sum_facts(SumFacts { is_long, is_single: true, ..SumFacts::default() });
                    new_indices.push((level_coordinate, index.clone()));
                    Subscript::Index(index)
                }
            };
        }
        let split = Access { tensor, subscripts };
        let coordinate = |dimension: usize, part: Part| {
            let mut levels = access.levels().zip(split.levels());
            let (_, (_, subscript)) = levels
                .find(|((level, _), _)| (level.dimension, level.part) == (dimension, part))
                .expect("a format has both parts");
            subscript.to_affine()
        };
        let mut constraints = Vec::new();
        for ((level, original), (_, subscript)) in access.levels().zip(split.levels()) {
            let solution = match level.part {
                _ if !new_indices.iter().any(|(_, index)| subscript.is(index)) => continue,
                Part::Quotient(_) => continue,
                Part::Whole => subscript.to_affine(),
                Part::Remainder(block) => {
                    subscript.to_affine().plus(block.into(), &coordinate(level.dimension, Part::Quotient(block)))
                }
                Part::Diagonal(other) => Affine::from(Term::Size(ty.shape[level.dimension].clone()))
                    .plus(1, &coordinate(other, Part::Whole))
                    .plus(-1, &subscript.to_affine()),
            };
            constraints.push(Constraint::equation(original.to_affine(), &solution));
            constraints.extend(access.constraint(level.dimension).filter(|_| level.part != Part::Whole));
        }
        LevelAccess { access: split, new_indices, constraints }
    }
}

/// Returns a name for the new index of `level`, such as `i_block`.
fn level_name(access: &Access, level: &Level) -> String {
    let base = if let Subscript::Index(index) = &access.subscripts[level.dimension] {
        &index.name
    } else {
        &access.tensor.name
    };
    let suffix = match level.part {
        Part::Whole => "coordinate",
        Part::Quotient(_) => "block",
        Part::Remainder(_) => "within",
        Part::Diagonal(_) => "diagonal",
    };
    format!("{base}_{suffix}")
}

/// Returns the value of `term` at the one value of `indices` that can meet the `constraints`, written as a sum. The
/// result has this `fill`, and is full unless that is [`Fill::Absent`].
pub fn only_term(term: Expr, indices: &[IndexVar], constraints: Vec<Constraint>, fill: Fill) -> Expr {
    let with_fill = |expr: Expr, fill: Number| match expr.fill() {
        Fill::Absent(current) if current != fill => Expr::apply(Operator::Otherwise(fill), [expr]),
        _ => expr,
    };
    let element = term.element();
    let sum = with_fill(term.cast(element.widened()), Number::ZERO).sum_where(indices, constraints).cast(element);
    if let Fill::Absent(fill) = fill { with_fill(sum, fill) } else { sum.into_full() }
}
