//! Whether a temporary exists, and in what format.
//!
//! However it is held, a temporary keeps its expression's pattern. One that is held densely though it may be absent
//! gets a *mask*: a dense tensor, over only the indices that its presence depends on, that is zero where it is absent.

use sparsec_dialects::{Span, TensorType};

use super::Planner;
use crate::algebra::{
    Access, Expr, Index, MAX_DEPTH, MAX_LOOPS, MAX_NODES, Operator, Statement, Step, Subscript, Tensor, View,
};

/// A `let` that is used more than once is copied into its users only up to this size.
const MAX_COPIED_NODES: usize = 16;

/// A user that is sparser than this needs only a sample of a dense `let`.
const SAMPLING_DENSITY: f64 = 0.5;

/// What to read in place of a tensor's element at `indices`.
#[derive(Clone)]
pub struct StandIn {
    indices: Vec<Index>,
    value: Expr,
    mask: Option<Access>,
    /// Where `value` is the tensor's definition, and not a read of where it is stored: the statement's place.
    inlined_from: Option<Span>,
}

impl StandIn {
    pub fn stored(indices: Vec<Index>, tensor: &Tensor) -> StandIn {
        StandIn { value: Expr::Read(Access::new(tensor, &indices)), indices, mask: None, inlined_from: None }
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        if let Expr::Read(access) = &self.value { Some(&access.tensor) } else { None }
    }
}

/// Whether a statement's result has just the pattern of its expression, so that any faithful format will do.
pub fn is_free_to_hold(statement: &Statement) -> bool {
    let encoding = &statement.result.ty.encoding;
    let ends_sparse = encoding.levels().last().is_some_and(|level| !level.is_full());
    if statement.body.is_full() { encoding.is_dense() } else { ends_sparse }
}

impl Planner<'_> {
    /// Takes a `let`, which `later` steps use.
    pub(super) fn define(&mut self, statement: Statement, later: &[Step]) {
        let Statement { result, indices, body, location, .. } = statement;
        let (mut uses, mut is_only_sampled) = (0, body.is_full() && indices.len() > 1);
        for user in later.iter().filter_map(|step| if let Step::Compute(user) = step { Some(user) } else { None }) {
            let before = uses;
            user.body.any(&mut |node| {
                uses += usize::from(matches!(node, Expr::Read(access) if access.tensor == result));
                false
            });
            is_only_sampled &= uses == before
                || self.estimates.result_entries(user) < SAMPLING_DENSITY * self.estimates.points_of(&user.indices);
        }
        let is_inlined = uses <= 1 || (body.nodes() <= MAX_COPIED_NODES && (is_only_sampled || !body.has_sum()));
        self.stand_ins
            .insert(result.clone(), StandIn { indices, value: body, mask: None, inlined_from: Some(location) });
        if !is_inlined {
            self.stop_inlining(&result);
        }
    }

    fn stop_inlining(&mut self, tensor: &Tensor) {
        if let Some(StandIn { indices, value, inlined_from: Some(location), .. }) = self.stand_ins.get(tensor).cloned()
        {
            let held = self.choose_format(&tensor.name, indices.clone(), value, location);
            let stand_in = StandIn { indices, ..self.materialize(held, false) };
            self.stand_ins.insert(tensor.clone(), stand_in);
        }
    }

    /// A statement that computes `body` into a temporary. Its dimensions may be in another order than `indices`.
    pub(super) fn choose_format(
        &mut self,
        name: &str,
        mut indices: Vec<Index>,
        body: Expr,
        location: Span,
    ) -> Statement {
        let mut ty = TensorType::dense(body.element(), indices.iter().map(|index| index.size.clone()).collect());
        let entries = self.estimates.entries_of(&body, &indices).max(1.0);
        let spans = |access: &Access| {
            access.subscripts.len() == indices.len()
                && indices.iter().all(|index| access.subscripts.iter().any(|own| own.is(index)))
        };
        let lends = |access: &&Access| {
            access.tensor.ty.encoding.can_be_appended_to() && spans(access) && body.has_pattern_of(access)
        };
        if let Some(lender) = body.accesses().into_iter().find(lends) {
            indices.sort_by_key(|index| lender.subscripts.iter().position(|own| own.is(index)));
            ty = TensorType { element: ty.element, ..TensorType::clone(&lender.tensor.ty) };
        } else if !body.is_full() && self.estimates.points_of(&indices) > 4.0 * entries.max(self.estimates.volume) {
            ty.encoding = self.sparse_encoding(&ty, 0..ty.rank());
        }
        let result = Tensor::new(name, ty);
        self.estimates.set_entries(&result, entries);
        Statement::new(result, indices, body, location)
    }

    /// Plans a temporary, and its mask if it needs one.
    pub(super) fn materialize(&mut self, statement: Statement, counts: bool) -> StandIn {
        let Statement { result, indices, body, location, .. } = statement.clone();
        let mut stand_in = StandIn::stored(indices.clone(), &self.plan(statement, counts));
        if !counts && result.ty.encoding.is_dense() && !body.is_full() {
            let pattern = body.pattern(result.ty.element);
            let indices: Vec<Index> = indices.into_iter().filter(|index| pattern.uses(index)).collect();
            let ty = TensorType::dense(result.ty.element, indices.iter().map(|index| index.size.clone()).collect());
            let mask = Tensor::new(&format!("{}_mask", result.name), ty);
            let mask = self.plan(Statement::new(mask, indices.clone(), pattern, location), true);
            stand_in.mask = Some(Access { view: View::Nonzero, ..Access::new(&mask, &indices) });
        }
        stand_in
    }

    /// `statement`, with no plan and with each tensor replaced by what stands for it.
    pub(super) fn with_stand_ins(&mut self, statement: &Statement) -> Statement {
        let whole = statement.summed_body();
        whole
            .accesses()
            .iter()
            .filter(|access| access.view != View::Value)
            .for_each(|access| self.stop_inlining(&access.tensor));
        let mut body = self.substituted(&whole, !statement.result.ty.encoding.is_dense());
        if body.nodes() > MAX_NODES
            || body.depth() > MAX_DEPTH
            || statement.indices.len() + body.loop_depth() > MAX_LOOPS
        {
            whole.accesses().iter().for_each(|access| self.stop_inlining(&access.tensor));
            body = self.substituted(&whole, !statement.result.ty.encoding.is_dense());
        }
        Statement::new(statement.result.clone(), statement.indices.clone(), body, statement.location)
    }

    /// A mask is left out unless absence `matters`: a dense result cannot tell an absent term from a zero one.
    fn substituted(&self, expr: &Expr, matters: bool) -> Expr {
        let is_finite = |expr: &Expr| matches!(expr, Expr::Literal(value, _) if (*value as f32).is_finite());
        match expr {
            Expr::Read(access) => {
                let Some(StandIn { indices, value, mask, .. }) = self.stand_ins.get(&access.tensor) else {
                    return expr.clone();
                };
                let bindings: Vec<(Index, Subscript)> =
                    indices.iter().cloned().zip(access.subscripts.iter().cloned()).collect();
                let value = value.substitute(&bindings);
                let masked = |value: Expr| match mask {
                    Some(mask) => Expr::binary(Operator::Mul, Expr::Read(mask.substitute(&bindings)), value),
                    None => value,
                };
                match (access.view, value) {
                    (View::Value, value) => {
                        if matters {
                            masked(value)
                        } else {
                            value
                        }
                    }
                    (view, Expr::Read(stored)) => masked(Expr::Read(Access { view, ..stored })),
                    _ => unreachable!("what is read for its pattern is stored"),
                }
            }
            Expr::Binary(Operator::Mul, left, right) => Expr::binary(
                Operator::Mul,
                self.substituted(left, matters || !is_finite(right)),
                self.substituted(right, matters || !is_finite(left)),
            ),
            Expr::Binary(Operator::Div, left, right) => {
                Expr::binary(Operator::Div, self.substituted(left, true), self.substituted(right, false))
            }
            _ => expr.map_children(|child| self.substituted(child, matters)),
        }
    }
}
