//! The estimated time of a nest, in cycles. It has to rank nests, not predict them.

use sparsec_dialects::{Assembly, LevelKind, Opcode, Role, TensorType};

use super::convert::is_in_order;
use super::estimate::VAST;
use super::lanes::is_last;
use super::order::is_determined;
use super::{Planner, assembly};
use crate::algebra::{Access, Expr, Index, Indexed, Leaf, Loop, Operator, Statement, Tensor};

/// One load or one arithmetic operation, scalar or vector.
const OPERATION: f64 = 0.5;
const ITERATION: f64 = 1.0;
/// Starting and leaving a loop. The end of a sparse one is seldom predicted.
const DENSE_LOOP: f64 = 3.0;
const SPARSE_LOOP: f64 = 10.0;
/// One step of one level in a merge, or of a search.
const MERGE_STEP: f64 = 6.0;
const SUM_OF_LANES: f64 = 6.0;
/// A step across the rows of an operand that fits L1, that fits L2, and that fits neither.
const STRIDE: [f64; 3] = [0.25, 2.0, 6.0];
/// Each visit to a row beyond L2 that is read in this many pieces or more, which defeats the prefetcher.
const NARROW_PASS: f64 = 30.0;
const NARROW_PASSES: f64 = 8.0;
/// A function such as `exp`.
const FUNCTION: f64 = 10.0;
/// For each entry: appending it, and transposing it.
const APPEND: f64 = 6.0;
const TRANSPOSE: f64 = 2.5;
/// Allocating a temporary and starting another nest.
pub const STATEMENT: f64 = 300.0;

/// The loops around a piece of code.
#[derive(Clone)]
struct Place {
    bound: Vec<Index>,
    /// How often the code runs.
    runs: f64,
    /// How many copies of it a register tile makes.
    copies: f64,
    /// The index that has become lanes, and how many of its coordinates a tile covers.
    vector: Option<(Index, f64)>,
}

impl Planner<'_> {
    /// The cost of a statement's conversions, and that of its nest. A lender that needs converting cannot lend.
    pub(super) fn cost(&mut self, statement: &mut Statement) -> (f64, f64) {
        let path = Loop::indices(&statement.loops);
        if statement.pattern.as_ref().is_some_and(|lender| !is_in_order(&statement.aligned(lender), &path)) {
            statement.pattern = None;
            statement.loops.iter_mut().for_each(|each| each.role = Role::SERIAL);
        }
        let mut copies: Vec<(Tensor, TensorType, Tensor)> = Vec::new();
        let body = self.converted(&statement.body, &mut statement.loops.clone(), &mut |this, tensor, ty| {
            if let Some((.., copy)) = copies.iter().find(|(own, own_type, _)| own == tensor && *own_type == ty) {
                return copy.clone();
            }
            let copy = Tensor::new(&tensor.name, ty.clone());
            this.estimates.set_entries(&copy, this.estimates.entries(tensor));
            copies.push((tensor.clone(), ty, copy.clone()));
            copy
        });
        let per_entry = |ty: &TensorType| match (ty.encoding.is_dense(), ty.encoding.counted_levels()) {
            (true, _) => TRANSPOSE,
            (_, Some(1..)) => APPEND + assembly::cost(Assembly::Counted, true),
            _ => APPEND + assembly::cost(Assembly::DEFAULT, true),
        };
        let conversions =
            copies.iter().map(|(tensor, ty, _)| STATEMENT + self.estimates.entries(tensor) * per_entry(ty)).sum();

        let mut place = Place { bound: Vec::new(), runs: 1.0, copies: 1.0, vector: None };
        let domain = if statement.accumulates() {
            body.clone().absent_only_as(statement.reduction.identity(body.element()))
        } else {
            body.clone()
        };
        let loops = self.loops_cost(&statement.loops, &domain, &mut place);
        (conversions, loops + self.expr_cost(&body, &place) + self.result_cost(statement, &place))
    }

    /// Also chooses how an assembled result takes its entries.
    fn result_cost(&self, statement: &mut Statement, place: &Place) -> f64 {
        let (stores, (_, ordered_levels)) = (place.runs * place.copies, statement.ordered_prefix());
        if statement.is_assembled() && ordered_levels < statement.indices.len() {
            statement.assembly = self.assembly(statement, stores);
            return stores * (APPEND + assembly::cost(statement.assembly, ordered_levels == 0));
        }
        if statement.is_assembled() {
            return stores * APPEND;
        }
        let per_store = self.access_cost(&statement.target(), place)
            + if statement.accumulates() { 4.0 * OPERATION } else { OPERATION };
        let laid_out = self.estimates.entries(statement.pattern.as_ref().unwrap_or(&statement.result));
        stores * per_store + if statement.onto.is_some() { 0.0 } else { laid_out * OPERATION / 4.0 }
    }

    /// The cost of running `loops` over `body`. Moves `place` inside them.
    fn loops_cost(&self, loops: &[Loop], body: &Expr, place: &mut Place) -> f64 {
        let (accesses, required, mut cost) = (body.accesses(), body.required(), 0.0);
        for Loop { index, role } in loops {
            let Role::Visit { lanes, unroll } = *role else { continue };
            let (outer, size) = (place.bound.clone(), self.estimates.size(&index.size));
            place.bound.push(index.clone());
            let (bound, before) = (&place.bound, self.estimates.density(body, &outer));
            let trips = size * self.estimates.density(body, bound) / before;
            // What can neither drive nor narrow the loop has to be tested at each point.
            let guides = |leaf: Leaf| match leaf {
                Leaf::Access(access) => access.subscripts.iter().any(|own| own.is(index)),
                Leaf::Test(test) => {
                    matches!(test, Expr::Within(own) if own.form.weight(index).is_some() && required.contains(own))
                }
            };
            let passed_over = size * self.estimates.density_by(body, |leaf| if guides(leaf) { bound } else { &outer })
                / before
                - trips;
            cost += place.runs * passed_over.max(0.0) * 2.0 * ITERATION;
            let is_stepped =
                |access: &&&Access| access.levels().any(|(level, subscript)| !level.is_full() && subscript.uses(index));
            let length = |access: &&Access| {
                size * self.estimates.reach(access, &place.bound) / self.estimates.reach(access, &outer)
            };
            let stepped: Vec<&&Access> = accesses.iter().filter(is_stepped).collect();
            let lengths: Vec<f64> = stepped.iter().map(|access| length(access)).collect();
            if is_determined(&required, index, &outer) {
                cost += place.runs
                    * (ITERATION + lengths.iter().map(|length| (length + 2.0).log2() * MERGE_STEP).sum::<f64>());
                place.runs *= trips.min(1.0);
                continue;
            }
            let shortest = lengths.iter().copied().fold(VAST, f64::min);
            let steps = (trips / f64::from(lanes)).max(trips.min(1.0));
            let merge = match lengths.len() {
                0 => 0.0,
                1 if trips <= shortest * 1.01 => 0.0,
                levels => trips.max(shortest) * levels as f64 * MERGE_STEP,
            };
            let copies = steps.clamp(1.0, unroll.into());
            let is_regular = stepped.iter().all(|access| {
                access.levels().any(|(level, own)| own.is(index) && matches!(level.kind, LevelKind::Structured(_)))
            });
            cost +=
                place.runs * (if is_regular { DENSE_LOOP } else { SPARSE_LOOP } + merge + steps / copies * ITERATION);
            (place.runs, place.copies) = ((place.runs * steps / copies).min(VAST), place.copies * copies);
            if lanes > 1 {
                place.vector = Some((index.clone(), f64::from(lanes * unroll)));
            }
        }
        cost
    }

    fn expr_cost(&self, expr: &Expr, place: &Place) -> f64 {
        let operations = place.runs * place.copies;
        match expr {
            Expr::Read(access) => operations * self.access_cost(access, place),
            Expr::Reduce(reduction, loops, body) => {
                let mut inner = place.clone();
                let loops = match expr.is_full() && !body.is_full() {
                    true => self.loops_cost(
                        loops,
                        &body.clone().absent_only_as(reduction.identity(body.element())),
                        &mut inner,
                    ),
                    false => self.loops_cost(loops, body, &mut inner),
                };
                let lanes = if inner.vector != place.vector { operations * SUM_OF_LANES } else { 0.0 };
                loops + lanes + self.expr_cost(body, &inner) + inner.runs * inner.copies * OPERATION
            }
            // An operand is skipped where it is absent, if it holds a reduction.
            Expr::Apply(_, operands) if operands.len() > 1 && expr.has_reduction() => {
                let own = self.estimates.density(expr, &place.bound);
                let share = |operand: &Expr| (self.estimates.density(operand, &place.bound) / own).min(1.0);
                let cost = |operand: &Expr| {
                    self.expr_cost(operand, &Place { runs: place.runs * share(operand), ..place.clone() })
                };
                operations * OPERATION + operands.iter().map(cost).sum::<f64>()
            }
            _ => {
                use Opcode::*;
                let own = if matches!(expr, Expr::Apply(Operator::Arith(Exp | Log | Tanh | Pow), _)) {
                    FUNCTION
                } else {
                    OPERATION
                };
                operations * own + expr.children().iter().map(|child| self.expr_cost(child, place)).sum::<f64>()
            }
        }
    }

    fn access_cost(&self, access: &Access, place: &Place) -> f64 {
        let Some(innermost) = place.bound.last().filter(|index| access.uses(index)) else { return 0.0 };
        if let Some((lanes, tile)) = &place.vector
            && lanes != innermost
            && access.uses(lanes)
            && self.estimates.size(&lanes.size) >= NARROW_PASSES * tile
            && self.estimates.bytes(&access.tensor) > self.machine.l2_bytes as f64
        {
            return OPERATION + NARROW_PASS / place.copies;
        }
        if !access.is_dense() || place.vector.is_some() || is_last(access, innermost) {
            return OPERATION;
        }
        let bytes = self.estimates.bytes(&access.tensor);
        OPERATION
            + STRIDE
                [[self.machine.l1_bytes, self.machine.l2_bytes].iter().filter(|&&cache| bytes > cache as f64).count()]
    }
}
