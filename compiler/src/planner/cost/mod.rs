//! The estimated time of a nest, in cycles. It has to rank nests, not predict them.

pub mod sizes;
mod traffic;

use sparsec_dialects::{Assembly, LevelKind, LoopRole, Opcode, TensorType};

use self::sizes::VAST;
use self::traffic::Span;
use super::Planner;
use super::search::assembly;
use super::search::convert::is_in_order;
use super::search::loop_order::is_determined;
use crate::tensor::{Access, Expr, IndexVar, Indexed, Leaf, Loop, Operator, Statement, TensorVar};

/// One load or one arithmetic operation, scalar or vector.
const OPERATION: f64 = 0.5;
const ITERATION: f64 = 1.0;
/// From the start of a multiply-add to that of one that needs its result.
const LATENCY: f64 = 4.0;
/// Starting and leaving a loop. The end of a sparse one is seldom predicted.
const DENSE_LOOP: f64 = 3.0;
const SPARSE_LOOP: f64 = 14.0;
/// One step of one level in a merge, or of a search.
const MERGE_STEP: f64 = 8.0;
const SUM_OF_LANES: f64 = 6.0;
/// A function such as `exp`.
const FUNCTION: f64 = 10.0;
/// Widening a half, which takes the units that multiply.
const WIDENING: f64 = 1.5;
/// For each entry: appending it, and transposing it.
const APPEND: f64 = 6.0;
const TRANSPOSE: f64 = 1.5;
/// For each byte that is copied in long runs.
const COPY: f64 = 0.2;
/// Allocating a temporary and starting another nest.
pub const STATEMENT: f64 = 300.0;
/// How many calls share the work on `static` operands.
pub const CALLS: f64 = 64.0;
/// How much of the lesser of computing and waiting for memory the greater fails to hide.
const EXPOSED: f64 = 0.3;

/// The cycles of one call, on one thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub conversions: f64,
    pub computing: f64,
    pub memory: f64,
}

impl Cost {
    /// That of the nest alone.
    pub fn work(self) -> f64 {
        self.computing.max(self.memory) + EXPOSED * self.computing.min(self.memory)
    }
}

/// The loops around a piece of code.
#[derive(Clone, Default)]
struct Place {
    bound: Vec<IndexVar>,
    spans: Vec<Span>,
    /// How often the code runs.
    runs: f64,
    /// The indices of a register tile, with how many copies each makes of what depends on it.
    tile: Vec<(IndexVar, f64)>,
    /// The index that has become lanes.
    vector: Option<IndexVar>,
}

impl Place {
    /// How often code runs that is copied for the indices that it `uses`.
    fn operations(&self, uses: impl Fn(&IndexVar) -> bool) -> f64 {
        self.tile.iter().filter(|(index, _)| uses(index)).fold(self.runs, |all, (_, copies)| all * copies)
    }

    fn load_cost(&self, access: &Access) -> f64 {
        let loads = if access.levels().last().is_some_and(|(level, _)| !level.is_full()) { 2.0 } else { 1.0 };
        let is_hoisted = !self.bound.last().is_some_and(|index| access.uses(index));
        if is_hoisted { 0.0 } else { self.operations(|index| access.uses(index)) * loads * OPERATION }
    }
}

/// The accesses met so far, with the loops around each.
type Touched = Vec<(Access, Vec<Span>)>;

impl Planner<'_> {
    /// Also gives the body as it will read its operands, once they are converted. A lender that needs converting cannot lend.
    pub fn cost(&mut self, statement: &mut Statement) -> (Cost, Expr) {
        let path = Loop::indices(&statement.loops);
        if statement.pattern.as_ref().is_some_and(|lender| !is_in_order(&statement.aligned(lender), &path)) {
            statement.pattern = None;
            statement.loops = Loop::serial(&path);
        }
        self.effort += statement.body.nodes() * (path.len() + statement.body.loop_depth());
        let mut copies: Vec<(TensorVar, TensorVar)> = Vec::new();
        let body = self.converted(statement, &mut |this, tensor, ty, _| {
            if let Some((_, copy)) = copies.iter().find(|(own, copy)| own == tensor && *copy.ty == ty) {
                return copy.clone();
            }
            let copy = TensorVar::new(&tensor.name, ty);
            this.estimates.set_entries(&copy, this.estimates.entries(tensor));
            copies.push((tensor.clone(), copy.clone()));
            copy
        });
        let checked = statement.body.accesses().into_iter().filter_map(|access| self.paddings.get(&access.tensor));
        let checks = checked.map(|padding| COPY * self.estimates.bytes(&padding.other_factor));
        let conversions =
            copies.iter().map(|(tensor, copy)| self.conversion_cost(tensor, &copy.ty)).chain(checks).sum();

        let (mut place, mut touched) = (Place { runs: 1.0, ..Place::default() }, Touched::new());
        let domain = if statement.accumulates() {
            body.clone().absent_only_as(statement.reduction.identity(body.element()))
        } else {
            body.clone()
        };
        // The sums inside the result's last loop stay in registers.
        let last = statement.loops.iter().rposition(|each| statement.indices.contains(&each.index));
        let (outer, sums) = statement.loops.split_at(last.map_or(0, |last| last + 1));
        let mut computing = self.loops_cost(outer, &domain, &mut place);
        let whole = match sums {
            [] => body.clone(),
            _ => Expr::Reduce(statement.reduction, sums.to_vec(), body.clone().into()),
        };
        computing += self.expr_cost(&whole, &place, &mut touched) + self.result_cost(statement, &place);
        touched.extend((!statement.is_assembled()).then(|| (statement.target(), place.spans)));
        (Cost { conversions, computing, memory: self.traffic(&touched, &statement.result) }, body)
    }

    fn conversion_cost(&self, tensor: &TensorVar, to: &TensorType) -> f64 {
        let last = |ty: &TensorType| ty.encoding.levels().last().map(|level| level.dimension);
        let threads =
            if to.encoding.is_dense() || !to.encoding.is_plain() { self.machine.parallelism().into() } else { 1.0 };
        let per_entry = match (to.encoding.is_dense(), to.encoding.counted_levels()) {
            (true, _) if !tensor.ty.encoding.is_dense() => APPEND,
            (true, _) if last(to) == last(&tensor.ty) => COPY * to.element.bytes() as f64,
            (true, _) => TRANSPOSE,
            (_, Some(1..)) => APPEND + assembly::cost(Assembly::Counted, true),
            _ => APPEND + assembly::cost(Assembly::DEFAULT, true),
        };
        let cycles = STATEMENT + self.estimates.entries(tensor) * per_entry / threads;
        if self.statics.contains(tensor) { cycles / CALLS } else { cycles }
    }

    /// Also chooses how an assembled result takes its entries.
    fn result_cost(&self, statement: &mut Statement, place: &Place) -> f64 {
        let (stores, (_, ordered_levels)) = (place.operations(|_| true), statement.ordered_prefix());
        if statement.is_assembled() && ordered_levels < statement.indices.len() {
            statement.assembly = self.assembly(statement, stores);
            let (each, entries) =
                (assembly::cost(statement.assembly, ordered_levels == 0), self.estimates.result_entries(statement));
            return stores * each + entries.min(stores) * (APPEND + assembly::drain_cost(statement.assembly));
        }
        if statement.is_assembled() {
            return stores * APPEND;
        }
        let per_store = match statement.accumulates() {
            true if statement.accumulates_a_long_sum() => OPERATION * 14.0,
            true => OPERATION * 5.0,
            false => OPERATION * 2.0,
        };
        let laid_out = self.estimates.entries(statement.pattern.as_ref().unwrap_or(&statement.result));
        let per_value = match (&statement.onto, statement.accumulates()) {
            (Some(_), _) => 0.0,
            (_, true) => 2.0 * COPY * statement.result.ty.element.bytes() as f64,
            _ => OPERATION / 4.0,
        };
        stores * per_store + laid_out * per_value
    }

    /// The cost of running `loops` over `body`. Moves `place` inside them.
    fn loops_cost(&self, loops: &[Loop], body: &Expr, place: &mut Place) -> f64 {
        let (accesses, required, mut cost) = (body.accesses(), body.required(), 0.0);
        for Loop { index, role } in loops {
            let (whole, block) =
                (self.estimates.size(&index.size), place.spans.iter().rev().find(|span| span.index == *index));
            let size = block.map_or(whole, |block| block.covers);
            if let LoopRole::Block { size: covers } = *role {
                let (covers, trips) = (size.min(covers.into()), (size / f64::from(covers)).max(1.0));
                place.spans.push(Span { index: index.clone(), trips, covers });
                place.runs = (place.runs * trips).min(VAST);
                cost += place.runs * DENSE_LOOP;
            }
            let LoopRole::Visit { lanes, unroll } = *role else { continue };
            let outer = place.bound.clone();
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
            cost += place.operations(|_| true) * passed_over.max(0.0) * 2.0 * ITERATION;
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
                place.spans.push(Span { index: index.clone(), trips: trips.min(1.0), covers: 1.0 });
                continue;
            }
            // Both ends of a block are searched for, unless the level is stored in just such blocks.
            let sought = stepped
                .iter()
                .zip(&lengths)
                .filter(|(access, _)| size < whole && access.block(index) != Some(size as u32));
            let seeks: f64 = sought.map(|(_, length)| 2.0 * (length * whole / size + 2.0).log2() * MERGE_STEP).sum();
            let scans = stepped.iter().zip(&lengths).filter(|(access, _)| {
                access
                    .levels()
                    .enumerate()
                    .any(|(number, (_, own))| own.is(index) && access.tensor.ty.encoding.has_runs(number))
            });
            let scanned = |(access, length): (&&&Access, &f64)| {
                let parents =
                    self.estimates.points_of(&outer.iter().filter(|own| access.uses(own)).cloned().collect::<Vec<_>>());
                self.estimates.entries(&access.tensor) / (parents * self.estimates.reach(access, &outer)) * size / whole
                    * ITERATION
                    + length * SPARSE_LOOP
            };
            let seeks = seeks + scans.map(scanned).sum::<f64>();
            let shortest = lengths.iter().copied().fold(VAST, f64::min);
            let merge = match lengths.len() {
                0 => 0.0,
                1 if trips <= shortest * 1.01 => 0.0,
                levels => trips.max(shortest) * levels as f64 * MERGE_STEP,
            };
            let stored_block = accesses
                .iter()
                .filter_map(|access| Some((access.block(index)?, access)))
                .min_by_key(|(block, _)| *block);
            let (pieces, each) = match stored_block.filter(|&(block, _)| f64::from(block) < size) {
                Some((block, access)) if access.levels().last().is_some_and(|(level, _)| level.is_full()) => {
                    (trips / f64::from(block), block.into())
                }
                Some((block, _)) => (size / f64::from(block), trips / size * f64::from(block)),
                None => (1.0, trips),
            };
            let steps = (each / f64::from(lanes)).max(each.min(1.0));
            let copies = steps.clamp(1.0, unroll.into());
            let is_regular = stepped.iter().all(|access| {
                self.regular.contains(&access.tensor)
                    || access
                        .levels()
                        .any(|(level, own)| own.is(index) && matches!(level.kind, LevelKind::Structured(_)))
            });
            let starts = if is_regular { DENSE_LOOP } else { SPARSE_LOOP }
                + if pieces == 1.0 { 0.0 } else { pieces * DENSE_LOOP };
            // What is left over from unrolling has a loop of its own.
            let starts = if unroll > 1 && !stepped.is_empty() { 2.0 * starts + LATENCY } else { starts };
            let trips = pieces * steps / copies;
            cost += place.runs * (starts + seeks + merge + trips * ITERATION);
            place.runs = (place.runs * trips).min(VAST);
            place.tile.push((index.clone(), copies));
            place.spans.push(Span { index: index.clone(), trips, covers: (copies * f64::from(lanes)).min(size) });
            if lanes > 1 {
                place.vector = Some(index.clone());
            }
        }
        cost
    }

    fn expr_cost(&self, expr: &Expr, place: &Place, touched: &mut Touched) -> f64 {
        let operations = place.operations(|index| expr.uses(index));
        match expr {
            Expr::Read(access) => {
                if touched.iter().all(|(known, _)| known != access) {
                    touched.push((access.clone(), place.spans.clone()));
                }
                place.load_cost(access)
            }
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
                // Each term waits for the one before it in the same register.
                let terms = inner.operations(|_| true);
                let waits = if body.has_reduction() { 0.0 } else { (inner.runs - place.runs) * (LATENCY - ITERATION) };
                let mut issuing = self.expr_cost(body, &inner, touched) + terms * OPERATION;
                if self.machine.vectors().overlaps_loads && inner.vector.is_some() && !body.has_reduction() {
                    // The loads hide behind the arithmetic, which then has two units to itself, or the other way round.
                    let loads: f64 = body.accesses().into_iter().map(|access| inner.load_cost(access)).sum();
                    issuing = loads.max((issuing - loads) / 2.0);
                }
                lanes + loops + issuing.max(waits)
            }
            // An operand is skipped where it is absent, if it holds a reduction.
            Expr::Apply(_, operands) if operands.len() > 1 && expr.has_reduction() => {
                let own = self.estimates.density(expr, &place.bound);
                let cost = |operand: &Expr| {
                    let share = (self.estimates.density(operand, &place.bound) / own).min(1.0);
                    self.expr_cost(operand, &Place { runs: place.runs * share, ..place.clone() }, touched)
                };
                operations * OPERATION + operands.iter().map(cost).sum::<f64>()
            }
            _ => {
                use Opcode::*;
                let own = match expr {
                    Expr::Apply(Operator::Arith(Exp | Log | Tanh | Pow) | Operator::Call(_), _) => FUNCTION,
                    Expr::Apply(Operator::Cast(_), operands) if operands[0].element().bytes() == 2 => WIDENING,
                    _ => OPERATION,
                };
                operations * own
                    + expr.children().iter().map(|child| self.expr_cost(child, place, touched)).sum::<f64>()
            }
        }
    }
}
