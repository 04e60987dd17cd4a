//! Counts the useful work in a call, so that `sparsec bench` can report rates that do not depend on how the plan pads
//! or tiles its loops.
//!
//! The count depends on where the entries lie. So this module builds a second kernel, which visits the same entries and
//! adds up a weight for each, and runs it once on the host:
//!
//! ```text
//! kernel:  y[i] = sum[j](a[i, j] * x[j])
//! count:   operations = sum[i, j](2 * stored(a[i, j]))
//! ```

use sparsec_dialects::{FunctionAttributes, Number, Opcode, Reduction, Scalar, TensorType};
use sparsec_runtime::Tensor;

use crate::planner::{Guidance, Optimisation};
use crate::tensor::transforms::split_setup::SetupSplit;
use crate::tensor::{self, Expr, IndexVar, Indexed, Loop, Operator, Program, Statement, Step, Term};
use crate::{Error, Kernel};

pub struct WorkCount {
    /// The number of arithmetic operations on entries that are present. Products are taken in the cheapest order, and
    /// each value is computed once.
    pub operations: f64,
    /// The bytes of the arguments, each counted once. A dense argument that is read only through gathers counts for no
    /// more than the bytes that they read.
    pub bytes_read: f64,
}

/// Returns what a node adds to a count each time that it is evaluated.
type NodeWeight<'w> = &'w dyn Fn(&Expr) -> f64;

/// Whether `node` counts as an operation. Selections, negations, boolean operations and applying a mask do not.
fn is_arithmetic(node: &Expr) -> bool {
    let is_a_test = |operand: &Expr| matches!(operand, Expr::Apply(Operator::Cast(_), inner) if inner[0].is_test());
    matches!(node, Expr::Apply(Operator::Arith(opcode), operands)
        if !matches!(opcode, Opcode::Select | Opcode::Neg)
            && node.element() != Scalar::Bool
            && !operands.iter().any(is_a_test))
}

/// Appends to `terms` expressions whose sum is the total weight of evaluating `expr`. It is evaluated inside loops over
/// `indices`, at the points where all the `guards` are present. `accumulate_weight` is the weight of adding its value
/// to a sum, or 0 if it is not added to one.
///
/// Generated code computes a repeated subexpression once, and moves an invariant one out of its loops. The count does
/// the same, because counting them as written would give rates above the peak of the machine.
fn append_counts(
    expr: &Expr,
    indices: &[IndexVar],
    guards: &[Expr],
    accumulate_weight: f64,
    weight: NodeWeight,
    terms: &mut Vec<Expr>,
) {
    let guards: Vec<Expr> = guards.iter().cloned().chain((!expr.is_full()).then(|| expr.pattern())).collect();
    // Each item is a set of loop indices, and the total weight of the nodes that use exactly those indices.
    let mut totals = vec![(indices.to_vec(), accumulate_weight)];
    let (mut worklist, mut seen) = (vec![expr], Vec::new());
    while let Some(node) = worklist.pop() {
        if seen.contains(&node) {
            continue;
        }
        seen.push(node);
        let Expr::Reduce(_, loops, body) = node else {
            let used = Vec::from_iter(indices.iter().filter(|index| node.uses(index)).cloned());
            match totals.iter_mut().find(|total| total.0 == used) {
                Some(total) => total.1 += weight(node),
                None => totals.push((used, weight(node))),
            }
            worklist.extend(node.children());
            continue;
        };
        let inner = Loop::indices(loops);
        // If constraints determine all of its indices, a reduction has at most one term, and so adds nothing.
        let is_a_sum = !inner
            .iter()
            .all(|index| body.required_constraints().iter().any(|constraint| constraint.determines(index, indices)));
        // A sum inside a product runs only where the other factors are present. Guards that hold a reduction are left
        // out, since the recursive call adds a guard for the terms of this sum.
        let outer_guards: Vec<Expr> =
            guards.iter().flat_map(conjuncts).filter(|guard| !guard.has_reduction()).collect();
        let inner_weight = if is_a_sum { weight(node) } else { 0.0 };
        append_counts(body, &[indices, &inner].concat(), &outer_guards, inner_weight, weight, terms);
    }
    for (used, total) in totals.into_iter().filter(|total| total.1 > 0.0) {
        // Nodes that use only some of the indices are counted in place or outside the other loops, whichever is less.
        let in_place = weighted_point_count(total, indices, guards.clone());
        terms.push(if used.len() == indices.len() {
            in_place
        } else {
            let outside = guards.iter().flat_map(conjuncts).filter(|guard| guard.is_bound(&used)).collect();
            Expr::apply(Operator::Arith(Opcode::Min), [in_place, weighted_point_count(total, &used, outside)])
        });
    }
}

/// An expression for `weight` times the number of points of `indices` at which all the `guards` are present.
fn weighted_point_count(weight: f64, indices: &[IndexVar], guards: Vec<Expr>) -> Expr {
    // A loop that no guard depends on only multiplies the count.
    let (indices, free): (Vec<IndexVar>, Vec<IndexVar>) =
        indices.iter().cloned().partition(|index| guards.iter().any(|guard| guard.uses(index)));
    let sizes = free.into_iter().map(|index| Expr::Coordinate(Term::Size(index.size.clone()).into()));
    let factors = guards.into_iter().chain(sizes).map(|factor| factor.cast(Scalar::F64));
    let term =
        Expr::product(factors.chain([Expr::literal(Number::float(weight), Scalar::F64).into_full()]), Scalar::F64);
    Expr::reduce(Reduction::Sum, &indices, term).substitute(&[])
}

fn conjuncts(condition: &Expr) -> Vec<Expr> {
    match condition {
        Expr::Apply(Operator::AND, operands) => operands.iter().flat_map(conjuncts).collect(),
        _ => vec![condition.clone()],
    }
}

/// Builds a statement that computes the total `weight` of all the nodes that `program` evaluates.
fn count_statement(program: &Program, weight: NodeWeight) -> Statement {
    let mut terms = vec![Expr::literal(Number::ZERO, Scalar::F64)];
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        // `y += ...` does no work where its right side is absent. So count that side alone, with one addition for each
        // value.
        let body = Statement { onto: None, ..statement.clone() }.whole_body();
        let addition_weight =
            statement.onto.iter().map(|_| weight(&Expr::apply(Operator::ADD, [body.clone(), body.clone()]))).sum();
        let accumulate_weight = if body.has_reduction() { 0.0 } else { addition_weight };
        append_counts(&body, &statement.indices, &[], accumulate_weight, weight, &mut terms);
    }
    // Add the terms in pairs, so that the expression stays shallow.
    while terms.len() > 1 {
        terms = terms
            .chunks(2)
            .map(|pair| {
                if let [left, right] = pair {
                    Expr::apply(Operator::ADD, [left.clone(), right.clone()])
                } else {
                    pair[0].clone()
                }
            })
            .collect();
    }
    Statement::new(
        tensor::TensorVar::new("count", TensorType::dense(Scalar::F64, Vec::new())),
        Vec::new(),
        terms.remove(0),
        program.location,
    )
}

impl Kernel {
    /// Counts the work in a call with these `arguments`. If `is_prepared`, the steps that depend only on `static`
    /// operands are left out.
    pub fn work(&self, arguments: &[&Tensor], is_prepared: bool) -> Result<WorkCount, Error> {
        use Optimisation::*;
        let mut function = self.specialize_for(arguments)?;
        // Plan with no tiling or padding, which would add work that is not useful.
        let plain = Guidance {
            disabled: vec![DenseTiles, Padding, ByteDots, Vectors, RegisterTiles, CacheTiles, Prefetch, Threads],
            ..Guidance::default()
        };
        if !is_prepared {
            function.attributes.static_params.clear();
        }
        function.attributes.inout_params.clear();
        function.attributes.invariant_params.clear();
        function.attributes.shuffle_seed = None;
        function.attributes.outlines.clear();
        plain.apply_to(&mut function.attributes);
        let attributes = function.attributes.clone();
        let pipeline = self.pipeline.for_host()?;
        let (statics, mut program) = (function.attributes.static_params.clone(), pipeline.plan(function)?.program);
        let call = SetupSplit::new(&program, &statics).call;

        let operations =
            count_statement(&call, &|node| f64::from(is_arithmetic(node) || matches!(node, Expr::Reduce(..))));
        // A statement that counts the reads of `param`, or `None` if the whole argument counts as read.
        let reads = |param: &tensor::TensorVar| {
            let mut is_read_whole = !param.ty.encoding.is_dense();
            for statement in program.steps.iter().filter_map(Step::as_statement) {
                statement.body.walk_accesses(&mut |access, _| {
                    is_read_whole |= access.tensor == *param && access.gathers().next().is_none()
                });
            }
            (!is_read_whole).then(|| {
                count_statement(&call, &|node| f64::from(matches!(node, Expr::Read(access) if access.tensor == *param)))
            })
        };
        let reads: Vec<Option<Statement>> = program.params.iter().map(reads).collect();
        let counts: Vec<Statement> = [operations].into_iter().chain(reads.iter().flatten().cloned()).collect();
        program.results = counts.iter().map(|count| count.result.clone()).collect();
        program.steps.extend(counts.into_iter().map(Step::Compute));
        program.attributes = FunctionAttributes { static_params: Vec::new(), ..attributes };

        // SAFETY: the arguments were checked when the function was specialised for them, above.
        let counts = unsafe { pipeline.run_once(program.write(), arguments, 1) }?;
        let mut counts = counts.iter().flat_map(|count| count.values().as_slice::<f64>()).flatten().copied();
        let operations = counts.next().unwrap_or_default();
        let bytes = |(argument, reads): (&&Tensor, &Option<Statement>)| match reads.as_ref().and_then(|_| counts.next())
        {
            Some(reads) => f64::min(reads * argument.element().bytes() as f64, argument.bytes() as f64),
            None => argument.bytes() as f64,
        };
        Ok(WorkCount { operations, bytes_read: arguments.iter().zip(&reads).map(bytes).sum() })
    }
}
