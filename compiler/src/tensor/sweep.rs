//! Says which statements can run in one *sweep*: a single loop over blocks of rows, in which each statement in turn
//! computes its part of the block. That is loop fusion with several results.
//!
//! ```text
//! for i: q[i] = sum[j](a[i, j] * p[j])        for each block of i:
//! for i: d += p[i] * q[i]                         for i in the block: q[i] = sum[j](a[i, j] * p[j])
//!                                                 for i in the block: d += p[i] * q[i]
//! ```
//!
//! The planner and the sparsifier both ask here, so they agree.

use sparsec_dialects::LoopRole;

use super::{IndexVar, Statement};

impl Statement {
    /// The index of the outermost loop, if each block of it can be computed alone. It must be the index of the result's
    /// first level, or else the result is a scalar, which gets a partial total for each block.
    pub fn sweep_index(&self) -> Option<&IndexVar> {
        let index = &self.loops.iter().find(|item| !item.role.is_a_hint())?.index;
        let target = self.target();
        let is_first_level =
            target.levels().next().is_none_or(|(level, subscript)| level.is_full() && subscript.is(index));
        let (threads, mut loops): (Vec<_>, Vec<_>) = self.loops.iter().partition(|item| item.role.tasks().is_some());
        loops.retain(|item| !item.role.is_a_hint());
        // The sweep replaces the statement's threads by its own, which divide the same index.
        let is_outermost = loops[0].index == *index && threads.iter().all(|item| item.index == *index);
        // Each block would otherwise set up memory for the whole result: a workspace, a long sum's compensation or a
        // copy of `onto`.
        let writes_directly =
            !self.is_assembled() && !self.accumulates_a_long_sum() && self.onto.is_none() && self.recurrence.is_none();
        let is_whole = self.result.ty.encoding.is_plain() && self.local_levels == 0;
        let can_sweep = is_first_level && is_outermost && writes_directly && is_whole;
        can_sweep.then_some(index)
    }

    /// The size of the blocks, if the schedule asks to begin a sweep.
    pub fn sweep_size(&self) -> Option<u32> {
        self.loops.iter().find_map(|item| if let LoopRole::Sweep { size } = item.role { size } else { None })
    }

    /// Whether the schedule asks to follow the previous statement in its sweep.
    pub fn continues_a_sweep(&self) -> bool {
        self.loops.iter().any(|item| item.role == LoopRole::Sweep { size: None })
    }

    /// Whether the statement can come after `members` in their sweep. It may read their results only in the current
    /// row.
    pub fn can_sweep_after(&self, members: &[&Statement]) -> bool {
        let Some(index) = self.sweep_index() else { return false };
        members.iter().all(|member| {
            let mut stays_in_the_row = true;
            self.body.walk_accesses(&mut |access, _| {
                let row = access.levels().next().map(|(_, subscript)| subscript);
                stays_in_the_row &= access.tensor != member.result || row.is_some_and(|row| row.is(index));
            });
            stays_in_the_row
                && member.sweep_index().is_some_and(|other| other.size == index.size)
                && member.is_range_checked == self.is_range_checked
        })
    }
}
