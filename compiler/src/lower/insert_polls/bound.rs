//! The most work that a plan can do with any arguments of its key.
//!
//! The planner's costs take entries to be spread evenly, so a graph with a hub can take far longer than they say. This
//! assumes nothing of a pattern but its number of entries.

use sparsec_dialects::{Diagnostic, Function, LoopRole, MAX_SIZE, Opcode, Part};

use crate::planner::Estimates;
use crate::tensor::{Access, AtMost, Expr, IndexVar, Leaf, Loop, Operator, Program, Statement, Step, Subscript};

/// No more operations than this are over before anyone could want to interrupt them.
const BRIEF: f64 = (1 << 27) as f64;

/// What a transcendental function, or putting an entry into a sparse result, counts as.
const DEAR: f64 = 30.0;

/// How many unrolled copies a processor can work on at once.
const OVERLAPPED: f64 = 4.0;

pub struct WorkBound {
    /// The key's sizes and entries, and a bound on the entries of each temporary so far.
    estimates: Estimates,
    operations: f64,
    longest_loop: f64,
}

/// An index that a loop has entered.
#[derive(Clone)]
struct Entered {
    index: IndexVar,
    /// The size of the blocks that the loop visits, unless it visits coordinates.
    block: Option<u32>,
    count: f64,
}

/// The loops around an operation.
#[derive(Clone)]
struct Nest {
    entered: Vec<Entered>,
    /// The share of their points that is visited, at most.
    share: f64,
    lanes: f64,
    /// How many iterations are unrolled side by side.
    copies: f64,
}

impl Nest {
    fn points(&self) -> f64 {
        self.share * self.entered.iter().map(|own| own.count).product::<f64>()
    }

    /// The time of one operation at every point, in that of a scalar one.
    fn steps(&self) -> f64 {
        self.points() / self.lanes / self.copies.min(OVERLAPPED)
    }
}

impl WorkBound {
    /// For `planned`, which was made from the `specialized` function.
    pub fn new(specialized: &Function, planned: &Program) -> Result<WorkBound, Diagnostic> {
        Ok(WorkBound { estimates: Estimates::new(specialized, planned), operations: 0.0, longest_loop: 0.0 })
    }

    /// The `longest_loop` attribute for the next `part` of the plan, or `None` if it is sure to end soon and needs no
    /// polls.
    pub fn longest_loop_to_poll(&mut self, part: &Program) -> Option<i64> {
        (self.operations, self.longest_loop) = (0.0, 1.0);
        part.steps.iter().filter_map(Step::as_statement).for_each(|statement| self.add_statement(statement));
        // Rounding lets more keys share their code.
        let longest = 4f64.powf(self.longest_loop.log(4.0).ceil()).min(MAX_SIZE as f64) as i64;
        (self.operations > BRIEF).then_some(longest)
    }

    fn add_statement(&mut self, statement: &Statement) {
        let ty = &statement.result.ty;
        let absent = if statement.accumulates() { statement.reduction.identity(ty.element) } else { ty.fill() };
        let outside = Nest { entered: Vec::new(), share: 1.0, lanes: 1.0, copies: 1.0 };
        let visited = self.add_loops(&statement.loops, &statement.body.clone().absent_only_as(absent), outside);
        if let Some(source) = &statement.pattern {
            self.estimates.set_entries(&statement.result, self.estimates.entries(source));
        } else if statement.is_assembled() {
            self.operations += DEAR * visited;
            // Otherwise an entry may bring a whole block with it.
            if ty.encoding.levels().last().is_some_and(|level| !level.is_full()) {
                self.estimates.set_entries(&statement.result, visited);
            }
        }
        // The result is cleared or filled.
        self.operations += if statement.is_assembled() { 0.0 } else { self.estimates.entries(&statement.result) };
    }

    /// Adds the work of `loops` that compute `body` inside `nest`. Returns how many points they visit.
    fn add_loops(&mut self, loops: &[Loop], body: &Expr, mut nest: Nest) -> f64 {
        let constraints = body.required();
        for Loop { index, role } in loops {
            let size = self.estimates.size(&index.size);
            nest.entered
                .retain(|own| own.index != *index || !matches!(role, LoopRole::Block { .. } | LoopRole::Visit { .. }));
            let (block, count) = match *role {
                LoopRole::Block { size: block } => (Some(block), (size / f64::from(block)).ceil()),
                LoopRole::Visit { lanes, unroll } => {
                    let visited = nest.entered.iter().filter(|own| own.block.is_none());
                    let bound = Vec::from_iter(visited.map(|own| own.index.clone()));
                    nest.lanes *= size.min(lanes.into());
                    nest.copies *= (size / f64::from(lanes)).clamp(1.0, unroll.into());
                    (None, if constraints.iter().any(|own| own.determines(index, &bound)) { 1.0 } else { size })
                }
                _ => continue,
            };
            nest.entered.push(Entered { index: index.clone(), block, count });
            // An access inside a reduction counts only with the levels that these loops reach.
            let AtMost(share) = body.presence(&mut |leaf| match leaf {
                Leaf::Access(access) => AtMost(self.share_of(access, &nest)),
                Leaf::Test(_) => AtMost(1.0),
            });
            nest.share = nest.share.min(share);
            self.operations += nest.steps();
            self.longest_loop = self.longest_loop.max(count.min(nest.points()));
        }
        self.add_expression(body, &nest);
        nest.points()
    }

    /// The share of the innermost loop's points at which `access` can have an entry, going by the levels that loops
    /// step through. A level after that loop's own is searched at each point, which saves no iteration.
    fn share_of(&self, access: &Access, nest: &Nest) -> f64 {
        let (mut reached, mut is_sparse) = (Vec::new(), false);
        for (level, subscript) in access.levels() {
            let Subscript::Index(index) = subscript else { break };
            let fixes =
                |own: &Entered| own.index == *index && own.block.is_none_or(|size| level.part == Part::Quotient(size));
            let Some(number) = nest.entered.iter().position(fixes) else { break };
            let is_innermost = number + 1 == nest.entered.len();
            if reached.contains(&(nest.entered.len() - 1)) && !is_innermost {
                break;
            }
            reached.extend((!reached.contains(&number)).then_some(number));
            is_sparse |= !level.is_full();
        }
        let points: f64 = reached.iter().map(|&number| nest.entered[number].count).product();
        if is_sparse { self.estimates.entries(&access.tensor) / points } else { 1.0 }
    }

    fn add_expression(&mut self, expr: &Expr, nest: &Nest) {
        let operations = match expr {
            Expr::Reduce(reduction, loops, body) => {
                let terms = Expr::clone(body).absent_only_as(reduction.identity(body.element()));
                self.add_loops(loops, &terms, nest.clone());
                return;
            }
            Expr::Apply(
                Operator::Call(_) | Operator::Arith(Opcode::Exp | Opcode::Log | Opcode::Tanh | Opcode::Pow),
                _,
            ) => DEAR,
            _ => 1.0,
        };
        self.operations += operations * nest.steps();
        expr.children().iter().for_each(|child| self.add_expression(child, nest));
    }
}
