//! Bounds the work that a plan can do, for any arguments that match the key (the sizes and entry counts) for which it
//! was compiled. Code that is sure to finish quickly needs no polls.
//!
//! The planner's costs cannot serve here. They assume that entries are spread evenly, so a graph with a hub can take
//! far longer than they predict. This bound assumes nothing about a pattern but its number of entries.

use sparsec_dialects::{Diagnostic, Function, LoopRole, MAX_SIZE, Opcode, Part};

use crate::tensor::estimates::Estimates;
use crate::tensor::{Access, AtMost, Expr, IndexVar, Leaf, Loop, Operator, Program, Statement, Step, Subscript};

/// A call with at most this many operations finishes before anyone could want to interrupt it.
const MAX_UNPOLLED_OPS: f64 = (1 << 27) as f64;

/// The cost, in operations, of a transcendental function or of inserting an entry into a sparse result.
const EXPENSIVE_OP_COST: f64 = 30.0;

/// How many unrolled copies a processor can work on at once.
const MAX_OVERLAPPED_COPIES: f64 = 4.0;

/// Adds up a bound on the work of a plan, one statement at a time.
pub struct WorkBound {
    /// The sizes and entry counts from the key, and a bound on the entries of each temporary seen so far.
    estimates: Estimates,
    /// The bound on the operations of the current part of the plan.
    operations: f64,
    /// The bound on the trip count of any loop in the current part of the plan.
    longest_loop: f64,
}

/// One of the loops around an operation.
#[derive(Clone)]
struct BoundedLoop {
    index: IndexVar,
    /// The block size if the loop iterates over blocks of coordinates, or `None` if it iterates over single ones.
    block: Option<u32>,
    /// The trip count that the loop would have if no operand were sparse.
    count: f64,
}

/// The loops around an operation.
#[derive(Clone)]
struct BoundedNest {
    entered: Vec<BoundedLoop>,
    /// An upper bound on the fraction of the loops' iteration space that is visited.
    density: f64,
    /// How many iterations run in the lanes of one vector.
    lanes: f64,
    /// How many iterations are unrolled side by side.
    copies: f64,
}

impl BoundedNest {
    /// Bounds how many points of the iteration space are visited.
    fn points(&self) -> f64 {
        self.density * self.entered.iter().map(|enclosing| enclosing.count).product::<f64>()
    }

    /// The time to run one operation at every point, in units of one scalar operation.
    fn time_per_op(&self) -> f64 {
        self.points() / self.lanes / self.copies.min(MAX_OVERLAPPED_COPIES)
    }
}

impl WorkBound {
    /// Starts a bound for the program `planned`, which the planner made from the function `specialized`.
    pub fn new(specialized: &Function, planned: &Program) -> Result<WorkBound, Diagnostic> {
        Ok(WorkBound { estimates: Estimates::new(specialized, planned), operations: 0.0, longest_loop: 0.0 })
    }

    /// Returns the `longest_loop` attribute for the next `part` of the plan (the setup, and then the call), or `None`
    /// if that part is sure to finish quickly and needs no polls.
    pub fn longest_loop_to_poll(&mut self, part: &Program) -> Option<i64> {
        (self.operations, self.longest_loop) = (0.0, 1.0);
        part.steps.iter().filter_map(Step::as_statement).for_each(|statement| self.add_statement(statement));
        // Rounding up to a power of 4 lets more keys share the same code.
        let longest = 4f64.powf(self.longest_loop.log(4.0).ceil()).min(MAX_SIZE as f64) as i64;
        (self.operations > MAX_UNPOLLED_OPS).then_some(longest)
    }

    fn add_statement(&mut self, statement: &Statement) {
        let ty = &statement.result.ty;
        let absent = if statement.accumulates() { statement.reduction.identity(ty.element) } else { ty.fill() };
        let outside = BoundedNest { entered: Vec::new(), density: 1.0, lanes: 1.0, copies: 1.0 };
        let visited = self.add_loops(&statement.loops, &statement.body.clone().absent_only_as(absent), outside);
        if let Some(source) = &statement.pattern_source {
            self.estimates.set_entries(&statement.result, self.estimates.entries_with_pattern_of(ty, source));
        } else if statement.is_assembled() {
            self.operations += EXPENSIVE_OP_COST * visited;
            // The points visited bound the entries only if the last level is sparse. Otherwise one point may add a
            // whole dense block.
            if ty.encoding.levels().last().is_some_and(|level| !level.is_full()) {
                self.estimates.set_entries(&statement.result, visited);
            }
        }
        // A result that is not assembled entry by entry is first cleared or filled.
        self.operations += if statement.is_assembled() { 0.0 } else { self.estimates.entries(&statement.result) };
    }

    /// Adds the work of `loops` that compute `body` inside `nest`. Returns how many points they visit.
    fn add_loops(&mut self, loops: &[Loop], body: &Expr, mut nest: BoundedNest) -> f64 {
        let constraints = body.required_constraints();
        for Loop { index, role } in loops {
            let size = self.estimates.size(&index.size);
            nest.entered.retain(|enclosing| {
                enclosing.index != *index || !matches!(role, LoopRole::Block { .. } | LoopRole::Visit { .. })
            });
            let (block, count) = match *role {
                LoopRole::Block { size: block } => (Some(block), (size / f64::from(block)).ceil()),
                LoopRole::Visit { lanes, unroll } => {
                    let visited = nest.entered.iter().filter(|enclosing| enclosing.block.is_none());
                    let bound = Vec::from_iter(visited.map(|enclosing| enclosing.index.clone()));
                    nest.lanes *= size.min(lanes.into());
                    nest.copies *= (size / f64::from(lanes)).clamp(1.0, unroll.into());
                    (
                        None,
                        if constraints.iter().any(|constraint| constraint.determines(index, &bound)) {
                            1.0
                        } else {
                            size
                        },
                    )
                }
                _ => continue,
            };
            nest.entered.push(BoundedLoop { index: index.clone(), block, count });
            // For an access inside a nested reduction, only the levels that the loops so far iterate over count.
            let AtMost(density) = body.presence(&mut |leaf| match leaf {
                Leaf::Access(access) => AtMost(self.density_of(access, &nest)),
                Leaf::Test(_) => AtMost(1.0),
            });
            nest.density = nest.density.min(density);
            self.operations += nest.time_per_op();
            self.longest_loop = self.longest_loop.max(count.min(nest.points()));
        }
        self.add_expression(body, &nest);
        nest.points()
    }

    /// Bounds the fraction of the points of `nest` at which `access` has an entry, judging by the levels that the loops
    /// iterate over. A level below the innermost loop's level does not count: it is searched at each point, which saves
    /// no iteration.
    fn density_of(&self, access: &Access, nest: &BoundedNest) -> f64 {
        let (mut reached, mut is_sparse) = (Vec::new(), false);
        for (level, subscript) in access.levels() {
            let Subscript::Index(index) = subscript else { break };
            let iterates_level = |enclosing: &BoundedLoop| {
                enclosing.index == *index && enclosing.block.is_none_or(|size| level.part == Part::Quotient(size))
            };
            let Some(depth) = nest.entered.iter().position(iterates_level) else { break };
            let is_innermost = depth + 1 == nest.entered.len();
            if reached.contains(&(nest.entered.len() - 1)) && !is_innermost {
                break;
            }
            reached.extend((!reached.contains(&depth)).then_some(depth));
            is_sparse |= !level.is_full();
        }
        let points: f64 = reached.iter().map(|&depth| nest.entered[depth].count).product();
        if is_sparse { self.estimates.entries(&access.tensor) / points } else { 1.0 }
    }

    fn add_expression(&mut self, expr: &Expr, nest: &BoundedNest) {
        let operations = match expr {
            Expr::Reduce(reduction, loops, body) => {
                let terms = Expr::clone(body).absent_only_as(reduction.identity(body.element()));
                self.add_loops(loops, &terms, nest.clone());
                return;
            }
            Expr::Apply(
                Operator::Call(_) | Operator::Arith(Opcode::Exp | Opcode::Log | Opcode::Tanh | Opcode::Pow),
                _,
            ) => EXPENSIVE_OP_COST,
            _ => 1.0,
        };
        self.operations += operations * nest.time_per_op();
        expr.children().iter().for_each(|child| self.add_expression(child, nest));
    }
}
