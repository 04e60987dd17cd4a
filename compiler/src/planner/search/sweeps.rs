//! Gathers statements that go over the same rows into sweeps, so that a CPU reads what they share from memory once.
//!
//! ```text
//! r2[i] = r[i] - s * q[i]              r2[i] = r[i] - s * q[i]           one sweep
//! e = sum[i](r2[i] * r2[i])            e = sum[i](r2[i] * r2[i])
//! t = e / d                            x2[i] = x[i] + s * q[i]
//! x2[i] = x[i] + s * q[i]              t = e / d
//! ```
//!
//! A statement moves up to join a sweep if it needs nothing from the steps that it passes. `tensor/sweep.rs` says what
//! is legal, and `join_launches.rs` is the counterpart for a GPU.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;
use sparsec_dialects::{LoopRole, MAX_BLOCK, TensorType};

use crate::planner::Planner;
use crate::planner::schedule::candidate::{Candidate, CostBreakdown};
use crate::tensor::{Access, Expr, Factoring, IndexVar, Indexed, Loop, Statement, Step, TensorVar};

/// How many steps are searched for the members of one sweep. That keeps planning linear.
const WINDOW: usize = 12;
/// The share of the L2 cache that the members' blocks may fill together.
const CACHE_SHARE: f64 = 0.125;
/// The fewest rows in a block. With fewer, too many would be left over from vectors and register tiles.
const FEWEST_ROWS: f64 = 32.0;
/// A random plan gets blocks of this size, so that small test operands have several.
const SMALL_BLOCK: u32 = 3;

/// The tensors that `statement` reads or writes, each with whether it goes through that one a row at a time.
fn touched<'s>(statement: &'s Statement, rows: &IndexVar) -> Vec<(&'s TensorVar, bool)> {
    let is_by_rows = |access: &Access| access.levels().next().is_some_and(|(_, subscript)| subscript.is(rows));
    let reads = statement.body.accesses().into_iter().map(|access| (&access.tensor, is_by_rows(access)));
    reads.chain([(&statement.result, !statement.indices.is_empty())]).collect()
}

/// A statement with a scalar result as one that has the loops of its reduction, and one that finishes the result from
/// that total if anything surrounds it. Any other statement stays as it is.
fn with_total_apart(statement: &Statement) -> (Statement, Option<Statement>) {
    let sums = statement.body.distinct(|node| matches!(node, Expr::Reduce(..)).then_some(node));
    let factoring = sums.first().filter(|_| statement.loops.is_empty() && statement.onto.is_none());
    match factoring.and_then(|sum| Some((sum, Factoring::at(&statement.body, sum)?))) {
        Some((&sum, _)) if *sum == statement.body => (statement.factor_in_place().expect("it is a reduction"), None),
        Some((&sum, factoring)) if sum.is_full() && sum.indices().is_empty() => {
            let ty = TensorType::dense(sum.element(), Vec::new());
            let result = TensorVar::new(&format!("{}_total", statement.result.name), ty);
            let finish =
                Statement { body: factoring.finish(Expr::Read(Access::new(&result, &[]))), ..statement.clone() };
            let total = Statement { result, body: sum.clone(), ..statement.clone() };
            (total.factor_in_place().expect("it is a reduction"), Some(finish))
        }
        _ => (statement.clone(), None),
    }
}

impl Planner<'_> {
    /// `steps`, reordered and marked so that statements which share large operands run in sweeps.
    pub fn with_sweeps(&mut self, steps: Vec<Step>) -> Vec<Step> {
        let statements = steps.iter().filter_map(Step::as_statement);
        let locals = FxHashSet::from_iter(statements.filter(|it| it.local_levels > 0).map(|it| it.result.clone()));
        let (mut pending, mut ordered) = (VecDeque::from(steps), Vec::new());
        while !pending.is_empty() {
            let window = Vec::from_iter(pending.iter().take(WINDOW).map_while(Step::as_statement));
            let Some((members, size)) = self.choose_sweep(&window, &locals) else {
                ordered.extend(pending.pop_front());
                continue;
            };
            for (position, _, finish) in members.iter().rev() {
                match finish {
                    Some(finish) => pending[*position] = Step::Compute(finish.clone()),
                    None => _ = pending.remove(*position),
                }
            }
            for (position, mut member, finish) in members {
                // The total takes over the estimate of the statement that it came from.
                if let Some(finish) = finish {
                    let (result, breakdown) = (finish.result.clone(), CostBreakdown::default());
                    let trivial = Candidate { statement: finish, cost: 0.0, breakdown, runner_up: None };
                    let whole = self.chosen.insert(result, trivial).expect("it has been planned");
                    self.chosen.insert(member.result.clone(), whole);
                }
                let index = member.sweep_index().expect("it can sweep").clone();
                let threads = member.loops.iter().take_while(|item| item.role.tasks().is_some());
                member.loops.insert(
                    threads.count(),
                    Loop { index, role: LoopRole::Sweep { size: (position == 0).then_some(size) } },
                );
                ordered.push(Step::Compute(member));
            }
        }
        ordered
    }

    /// The sweep that starts with the first statement of `window`, and the size of its blocks. Each member comes with
    /// its position, and with the statement that finishes it if there is one.
    fn choose_sweep(
        &mut self,
        window: &[&Statement],
        locals: &FxHashSet<TensorVar>,
    ) -> Option<(Vec<SweepMember>, u32)> {
        let (mut members, mut passed, mut size) = (Vec::<SweepMember>::new(), locals.clone(), None);
        for (position, &statement) in window.iter().enumerate() {
            let (member, finish) = with_total_apart(statement);
            let mut together = Vec::from_iter(members.iter().map(|(_, member, _)| member));
            let is_ready = Step::Compute(member.clone()).inputs().iter().all(|(input, _)| !passed.contains(input));
            let can_join =
                is_ready && !self.static_tensors.contains(&statement.result) && member.can_sweep_after(&together);
            together.push(&member);
            let joined = (can_join && position > 0).then(|| self.block_size(&together)).flatten();
            let joins = can_join && (position == 0 || joined.is_some());
            passed.extend((!joins || finish.is_some()).then(|| statement.result.clone()));
            if joins {
                size = joined;
                members.push((position, member, finish));
            } else if position == 0 {
                break;
            }
        }
        Some((members, size?))
    }

    /// The rows in a block of a sweep over `members`, or `None` if the last of them gains nothing from it.
    fn block_size(&mut self, members: &[&Statement]) -> Option<u32> {
        let (cache, rows) = (self.machine.caches().l2_bytes as f64, &members[0].sweep_index()?.size);
        let tensors = Vec::from_iter(members.iter().filter_map(|member| Some(touched(member, member.sweep_index()?))));
        let bytes = |tensors: &[Vec<(&TensorVar, bool)>], by_rows: bool| {
            let mut seen = FxHashSet::default();
            let matching =
                tensors.iter().flatten().filter(|&&(tensor, is_by_rows)| is_by_rows == by_rows && seen.insert(tensor));
            matching.map(|(tensor, _)| self.estimates.bytes(tensor)).sum::<f64>()
        };
        let (earlier, last) = tensors.split_at(tensors.len() - 1);
        let swept = bytes(&tensors, true);
        // An operand that every block reads all over must stay in the cache, so two of them would compete.
        let [scattered_before, own_scattered]: [f64; 2] = [earlier, last].map(|tensors| bytes(tensors, false));
        let are_competing = bytes(&tensors, false) - scattered_before.max(own_scattered) > CACHE_SHARE * cache;

        let loops = || members.iter().flat_map(|member| &member.loops);
        let most = |count: fn(LoopRole) -> u32| f64::from(loops().map(|item| count(item.role)).max().unwrap_or(1));
        let tasks = most(|role| role.tasks().unwrap_or(1));
        let own_blocks = most(|role| if let LoopRole::Block { size } = role { size } else { 1 });
        let rows = self.estimates.size(rows);
        let fitting = (rows * CACHE_SHARE * cache / swept).max(own_blocks).min(rows / tasks / 2.0);
        let is_shared = last[0].iter().any(|own| own.1 && earlier.iter().flatten().any(|other| other == own));
        let pays = is_shared && swept > cache && !are_competing && fitting >= own_blocks.max(FEWEST_ROWS);
        let size = if self.guidance.shuffle.is_some() {
            SMALL_BLOCK
        } else {
            1 << (fitting as u32).clamp(1, MAX_BLOCK).ilog2()
        };
        self.guidance.decide(pays).then_some(size)
    }
}

/// A statement's position among the steps that are left, the part of it that sweeps, and the part that finishes it.
type SweepMember = (usize, Statement, Option<Statement>);
