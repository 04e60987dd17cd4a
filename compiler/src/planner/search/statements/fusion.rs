//! Decides whether a `let` is inlined into the statements that read it, or stored.
//!
//! Inlining saves a pass over memory, lets a mask skip work, and lets a chain of products be regrouped. It costs where
//! a read sits in a loop that the `let` does not depend on, since each iteration computes it again:
//!
//! ```text
//! let g[n, h] = tanh(x[n, h])
//! y[n, o] = sum[h](g[n, h] * w[o, h])        inlined, `tanh` would run once for each o, so `g` is stored
//! ```

use sparsec_dialects::{Opcode, Reduction};

use crate::planner::search::flat_product::FlatProduct;
use crate::planner::{MAX_GROWTH, Planner};
use crate::tensor::transforms::context::IMPLICIT_FROM;
use crate::tensor::transforms::inline;
use crate::tensor::{Access, Constraint, Expr, IndexVar, Indexed, Leaf, Loop, Operator, Statement, Step, TensorVar};

/// A costly `let` that several readers each sample is copied into them only up to this many operations.
const MAX_COPIED_NODES: usize = 16;

/// A reader that is sparser than this needs only a sample of a dense `let`.
const SAMPLING_DENSITY: f64 = 0.5;

/// A dense `let` that is much larger than the operands is still stored if each value is read this many times, and it
/// has at most this many values.
const REUSES: f64 = 100.0;
const MAX_REUSED_VALUES: f64 = (1 << 27) as f64;

/// The most nested sums that are inlined into a further product. The search for a grouping grows steeply with their
/// number.
const MAX_CHAIN: usize = 6;

/// One read of a `let`.
struct ReadSite<'a> {
    access: &'a Access,
    /// The position of the reader among the steps after the `let`.
    position: usize,
    reader: &'a Statement,
    /// The indices of the loops around the read.
    enclosing: Vec<IndexVar>,
    /// What the innermost of those loops computes.
    term: &'a Expr,
    /// Whether the read is a factor of a sum over one of its indices, and so could be regrouped with the other factors.
    is_contracted: bool,
}

impl Planner<'_> {
    /// Whether to inline the `let` that `statement` defines into the `later` steps.
    pub fn should_inline(&self, statement: &Statement, later: &[Step]) -> bool {
        let (body, sites) = (&statement.body, read_sites(&statement.result, later));
        let is_sampled = |site: &ReadSite| {
            self.estimates.result_entries(site.reader)
                < SAMPLING_DENSITY * self.estimates.points_of(&site.reader.indices)
        };
        let is_only_sampled = || body.is_full() && statement.indices.len() > 1 && sites.iter().all(is_sampled);
        // Each reader can then regroup a large product, so that it is never formed.
        let is_only_contracted = || {
            let entries = self.estimates.result_entries(statement);
            let shrinks = |site: &ReadSite| self.estimates.points_of(&site.reader.indices) * IMPLICIT_FROM < entries;
            self.is_superlinear(statement) && sites.iter().all(|site| site.is_contracted && shrinks(site))
        };
        // Stored, it is computed once for many calls.
        if self.is_amortised(statement)
            && !inline::is_as_cheap_as_a_load(body)
            && !sites.iter().all(|site| self.is_static(site.reader))
        {
            return false;
        }
        let is_small = body.node_count() <= MAX_COPIED_NODES;
        let can_be_copied = inline::is_cheap(body) || (is_small && (is_only_sampled() || is_only_contracted()));
        (sites.len() <= 1 || can_be_copied) && sites.iter().all(|site| self.suits(site, statement, later))
    }

    /// Whether computing `definition` at `site` costs no more than storing it, or opens a choice that may save more.
    fn suits(&self, site: &ReadSite, definition: &Statement, later: &[Step]) -> bool {
        let (body, estimates) = (&definition.body, &self.estimates);
        // A loop can solve an equation that its whole body depends on. In a union it could only test one, at every
        // point.
        let is_in_a_union =
            site.term.presence(&mut |leaf| !matches!(leaf, Leaf::Access(access) if access == site.access));
        if is_in_a_union && body.required_constraints().iter().any(Constraint::is_equation) {
            return false;
        }
        let repeats = |index: &&IndexVar| !site.access.uses(index) && estimates.size(&index.size) > 1.0;
        let is_gathered = site.access.gathers().next().is_some();
        if !is_gathered && !site.enclosing.iter().any(|index| repeats(&index)) {
            return true;
        }
        let entries = estimates.result_entries(definition);
        let evaluations = estimates.points_of(&site.enclosing) * estimates.density(site.term, &site.enclosing);
        // Dense loops over a stored value are many times quicker than merges of its sparse operands.
        let is_much_reused = body.is_full() && !body.has_reduction() && evaluations > REUSES * entries;
        let is_too_large =
            entries > MAX_GROWTH * estimates.max_stored_values && !(is_much_reused && entries <= MAX_REUSED_VALUES);
        if is_too_large || evaluations * IMPLICIT_FROM < entries {
            return true;
        }
        // A product with another sparse operand walks each row many times, and would walk the dropped entries too.
        let is_walked_again = |other: &&Access| {
            !other.is_dense() && site.enclosing.iter().any(|index| repeats(&index) && other.uses(index))
        };
        if is_a_filter(body) && evaluations > 2.0 * entries && site.term.accesses().iter().any(is_walked_again) {
            return false;
        }
        if !body.has_reduction() {
            // A sparse value drives the outer loops, so that code motion computes it once for each entry.
            let is_free = inline::is_as_cheap_as_a_load(body) && body.reads_only_dense_tensors();
            // In a register tile even one more operation for each load is felt. A factor can leave the sum.
            let only_scales = !body.any(&mut |node| {
                matches!(node, Expr::Apply(Operator::Arith(opcode), _) if !matches!(opcode, Opcode::Mul | Opcode::Neg))
            });
            return !body.is_full() || is_free && (only_scales || !is_much_reused);
        }
        site.is_contracted
            && FlatProduct::is_compound(body)
            && match nested_sums(body) {
                ..=1 => true,
                2..MAX_CHAIN => self.chain_narrows(site, entries, later) && self.is_superlinear(definition),
                _ => false,
            }
    }

    /// Whether the chain of products that goes on from `site` soon makes something much smaller than these `entries`.
    /// Starting from that end may then be cheaper, as in `a @ b @ c @ x`.
    fn chain_narrows(&self, site: &ReadSite, entries: f64, later: &[Step]) -> bool {
        let (mut reader, mut rest) = (site.reader, &later[site.position + 1..]);
        for _ in 0..MAX_CHAIN {
            if self.estimates.points_of(&reader.indices) * IMPLICIT_FROM < entries {
                return true;
            }
            let [next] = &read_sites(&reader.result, rest)[..] else { break };
            (reader, rest) = (next.reader, &rest[next.position + 1..]);
        }
        false
    }

    /// Whether the outermost sum of `statement` has many more terms than the program has data.
    fn is_superlinear(&self, statement: &Statement) -> bool {
        let mut sums = statement.body.factors().into_iter();
        sums.any(|factor| match factor {
            Expr::Reduce(_, loops, term) => {
                let indices = [statement.indices.clone(), Loop::indices(loops)].concat();
                self.estimates.entries_of(term, &indices) > MAX_GROWTH * self.estimates.max_stored_values
            }
            _ => false,
        })
    }
}

/// Whether `expr` keeps some of the entries of one sparse tensor, as `tril` does.
fn is_a_filter(expr: &Expr) -> bool {
    let sparse = Vec::from_iter(expr.accesses().into_iter().filter(|access| !access.is_dense()));
    let is_within = |first: &&Access| {
        sparse.iter().all(|other| other == first) && first.has_distinct_indices() && !expr.has_pattern_of(first)
    };
    !expr.has_reduction() && !expr.is_full() && sparse.first().is_some_and(is_within)
}

/// How deeply sums nest in `expr`, not counting those that only solve an equation.
fn nested_sums(expr: &Expr) -> usize {
    let is_a_sum = matches!(expr, Expr::Reduce(_, loops, _) if loops.iter().any(|sum| !sum.index.sum_facts.is_single));
    usize::from(is_a_sum) + expr.children().iter().map(nested_sums).max().unwrap_or(0)
}

fn read_sites<'a>(tensor: &TensorVar, steps: &'a [Step]) -> Vec<ReadSite<'a>> {
    let mut sites = Vec::new();
    for (position, reader) in
        steps.iter().enumerate().filter_map(|(position, step)| Some((position, step.as_statement()?)))
    {
        let mut pending = vec![(&reader.body, &reader.body, Loop::indices(&reader.loops), Vec::new())];
        if !reader.body.any(&mut |node| matches!(node, Expr::Read(access) if access.tensor == *tensor)) {
            continue;
        }
        // `summed` holds the indices of the sums that `expr` is a factor of.
        while let Some((expr, term, enclosing, summed)) = pending.pop() {
            match expr {
                Expr::Read(access) if access.tensor == *tensor => {
                    let is_contracted = summed.iter().any(|index| access.uses(index));
                    sites.push(ReadSite { access, position, reader, enclosing, term, is_contracted });
                }
                Expr::Reduce(reduction, loops, body) => {
                    let (inner, distributes) =
                        (Loop::indices(loops), matches!(reduction, Reduction::Sum | Reduction::Any));
                    let summed = if distributes { [summed, inner.clone()].concat() } else { Vec::new() };
                    pending.push((body, body, [enclosing, inner].concat(), summed));
                }
                _ => {
                    let is_a_product = matches!(expr, Expr::Apply(Operator::MUL | Operator::AND | Operator::NEG, _));
                    let summed = if is_a_product { summed } else { Vec::new() };
                    pending
                        .extend(expr.children().iter().map(|child| (child, term, enclosing.clone(), summed.clone())));
                }
            }
        }
    }
    sites
}
