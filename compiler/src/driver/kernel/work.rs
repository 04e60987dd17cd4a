//! How much useful work a call does, counted by a second kernel that goes over the same entries.

use sparsec_dialects::{FunctionAttributes, Number, Opcode, Reduction, Scalar, TensorType};
use sparsec_runtime::Tensor;

use crate::planner::{Guidance, Optimisation};
use crate::tensor::transforms::split_setup::SetupSplit;
use crate::tensor::{self, Expr, IndexVar, Indexed, Loop, Operator, Program, Statement, Step, Term};
use crate::{Error, Kernel};

pub struct Work {
    /// The arithmetic on entries that are present, with each product taken in the cheapest order and each
    /// value computed once, but for what is prepared.
    pub operations: f64,
    /// The bytes of the arguments, each counted once. A dense one counts for no more than is read of it.
    pub bytes_read: f64,
}

/// What a node adds to a count each time that it runs.
type Weight<'w> = &'w dyn Fn(&Expr) -> f64;

fn is_arithmetic(node: &Expr) -> bool {
    let is_a_test = |operand: &Expr| matches!(operand, Expr::Apply(Operator::Cast(_), inner) if inner[0].is_test());
    matches!(node, Expr::Apply(Operator::Arith(opcode), operands)
        if !matches!(opcode, Opcode::Select | Opcode::Neg) && node.element() != Scalar::Bool && !operands.iter().any(is_a_test))
}

/// Adds to `terms` the count for `expr`, inside loops over `indices` and where the `guards` are present. `own` is what it
/// takes to add its value to a sum.
///
/// Generated code computes a repeated subexpression once, and moves one out of the loops that it does not depend on. To count
/// them as written would give rates above a machine's peak.
fn count(expr: &Expr, indices: &[IndexVar], guards: &[Expr], own: f64, weight: Weight, terms: &mut Vec<Expr>) {
    let guards: Vec<Expr> = guards.iter().cloned().chain((!expr.is_full()).then(|| expr.pattern())).collect();
    // The total weight of the nodes that depend on each set of loops.
    let mut totals = vec![(indices.to_vec(), own)];
    let (mut waiting, mut seen) = (vec![expr], Vec::new());
    while let Some(node) = waiting.pop() {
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
            waiting.extend(node.children());
            continue;
        };
        let inner = Loop::indices(loops);
        let is_a_sum = !inner.iter().all(|index| body.required().iter().any(|own| own.determines(index, indices)));
        // A sum in a product runs only where the other factors are present, and its own terms are.
        let outer: Vec<Expr> = guards.iter().flat_map(conjuncts).filter(|guard| !guard.has_reduction()).collect();
        count(body, &[indices, &inner].concat(), &outer, if is_a_sum { weight(node) } else { 0.0 }, weight, terms);
    }
    for (used, total) in totals.into_iter().filter(|total| total.1 > 0.0) {
        let in_place = at_each_point(total, indices, guards.clone());
        terms.push(if used.len() == indices.len() {
            in_place
        } else {
            let outside = guards.iter().flat_map(conjuncts).filter(|guard| guard.is_bound(&used)).collect();
            Expr::apply(Operator::Arith(Opcode::Min), [in_place, at_each_point(total, &used, outside)])
        });
    }
}

/// The sum of `weight` over the points of `indices` at which the `guards` are present.
fn at_each_point(weight: f64, indices: &[IndexVar], guards: Vec<Expr>) -> Expr {
    // A loop that no guard depends on only multiplies the count.
    let (indices, free): (Vec<IndexVar>, Vec<IndexVar>) =
        indices.iter().cloned().partition(|index| guards.iter().any(|guard| guard.uses(index)));
    let sizes = free.into_iter().map(|index| Expr::Coordinate(Term::Size(index.size.clone()).into()));
    let factors = guards.into_iter().chain(sizes).map(|factor| factor.cast(Scalar::F64));
    let term =
        Expr::product(factors.chain([Expr::literal(Number::float(weight), Scalar::F64).made_full()]), Scalar::F64);
    Expr::reduce(Reduction::Sum, &indices, term).substitute(&[])
}

fn conjuncts(condition: &Expr) -> Vec<Expr> {
    match condition {
        Expr::Apply(Operator::AND, operands) => operands.iter().flat_map(conjuncts).collect(),
        _ => vec![condition.clone()],
    }
}

/// A step that gives the total `weight` of all that `program` runs.
fn total(program: &Program, weight: Weight) -> Statement {
    let mut terms = vec![Expr::literal(Number::ZERO, Scalar::F64)];
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        // A sum in place does nothing where it has no terms.
        let body = Statement { onto: None, ..statement.clone() }.whole_body();
        let own =
            statement.onto.iter().map(|_| weight(&Expr::apply(Operator::ADD, [body.clone(), body.clone()]))).sum();
        count(&body, &statement.indices, &[], if body.has_reduction() { 0.0 } else { own }, weight, &mut terms);
    }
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
    /// What depends only on `static` operands is left out if it `is_prepared`.
    pub fn work(&self, arguments: &[&Tensor], is_prepared: bool) -> Result<Work, Error> {
        use Optimisation::*;
        let mut function = self.specialized_for(arguments)?;
        let plain = Guidance {
            disabled: vec![DenseTiles, Padding, Vectors, RegisterTiles, CacheTiles, Prefetch, Threads],
            ..Guidance::default()
        };
        if !is_prepared {
            function.attributes.static_params.clear();
        }
        function.attributes.inout_params.clear();
        function.attributes.shuffle_seed = None;
        plain.apply_to(&mut function.attributes);
        let attributes = function.attributes.clone();
        let pipeline = self.pipeline.on_the_host()?;
        let (statics, mut program) = (function.attributes.static_params.clone(), pipeline.plan(function)?.program);
        let call = SetupSplit::new(&program, &statics).call;

        let operations = total(&call, &|node| f64::from(is_arithmetic(node) || matches!(node, Expr::Reduce(..))));
        let reads = |param: &tensor::TensorVar| {
            let mut is_plainly_read = !param.ty.encoding.is_dense();
            for statement in program.steps.iter().filter_map(Step::as_statement) {
                statement.body.walk_accesses(&mut |access, _| {
                    is_plainly_read |= access.tensor == *param && access.gathers().next().is_none()
                });
            }
            (!is_plainly_read)
                .then(|| total(&call, &|node| f64::from(matches!(node, Expr::Read(own) if own.tensor == *param))))
        };
        let reads: Vec<Option<Statement>> = program.params.iter().map(reads).collect();
        let counts: Vec<Statement> = [operations].into_iter().chain(reads.iter().flatten().cloned()).collect();
        program.results = counts.iter().map(|count| count.result.clone()).collect();
        program.steps.extend(counts.into_iter().map(Step::Compute));
        program.attributes = FunctionAttributes { static_params: Vec::new(), ..attributes };

        // SAFETY: the function was specialised for these arguments, which that has checked.
        let counts = unsafe { pipeline.run_once(program.write(), arguments, 1) }?;
        let mut counts = counts.iter().flat_map(|count| count.values().as_slice::<f64>()).flatten().copied();
        let operations = counts.next().unwrap_or_default();
        let bytes = |(argument, reads): (&&Tensor, &Option<Statement>)| match reads.as_ref().and_then(|_| counts.next())
        {
            Some(reads) => f64::min(reads * argument.element().bytes() as f64, argument.bytes() as f64),
            None => argument.bytes() as f64,
        };
        Ok(Work { operations, bytes_read: arguments.iter().zip(&reads).map(bytes).sum() })
    }
}
