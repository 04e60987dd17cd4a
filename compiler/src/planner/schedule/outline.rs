//! A schedule as users read and write it: one line for each statement, which lists its loops from the outside in.
//!
//! ```text
//! without prefetch
//! y: blocks of 64 of n, m by 4, n by 4 vectors, k
//! ```
//!
//! The text leaves out what follows from the loops or from the machine: conversions, the lanes of a vector, and
//! threads. `search/follow.rs` turns a line back into loops.

use std::fmt;
use std::str::FromStr;

use sparsec_dialects::{LoopRole, MAX_BLOCK};

use super::loops::all_loops;
use crate::planner::Optimisation;
use crate::tensor::{IndexVar, Indexed, Loop, Statement};

/// The most copies of a loop's body that a schedule may ask for.
pub const MAX_UNROLL: u32 = 32;

/// The line that makes a schedule [optional](Schedule::is_optional).
pub const OPTIONAL: &str = "where it fits";

/// What a user, or tuning, has decided in the planner's place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    /// Whether a call that the loops do not fit takes the planner's, and is no error.
    pub is_optional: bool,
    pub disabled: Vec<Optimisation>,
    /// The planner chooses the loops of a statement that has no outline here.
    pub outlines: Vec<Outline>,
}

/// The loops of the statement that computes `result`.
#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    pub result: String,
    pub loops: Vec<(String, OutlinedLoop)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutlinedLoop {
    Block { size: u32 },
    Visit { is_vector: bool, unroll: u32 },
}

/// `name`, or for the second of that name `name#2`, and so on. `earlier` counts those before it.
pub fn numbered(name: &str, earlier: usize) -> String {
    if earlier == 0 { name.into() } else { format!("{name}#{}", earlier + 1) }
}

/// Each index of `statement` with a distinct name, which does not depend on the order of the loops.
pub fn named_indices(statement: &Statement) -> Vec<(String, IndexVar)> {
    let (mut indices, accesses) = (Loop::indices(&all_loops(statement)), statement.body.accesses());
    indices.sort_by_key(|index| {
        let uses = accesses.iter().filter_map(|access| {
            Some((access.tensor.name.clone(), access.subscripts.iter().position(|subscript| subscript.uses(index))?))
        });
        (statement.indices.iter().position(|own| own == index).unwrap_or(usize::MAX), uses.min())
    });
    let mut named: Vec<(String, IndexVar)> = Vec::new();
    for index in indices {
        if named.iter().all(|(_, known)| *known != index) {
            named.push((
                numbered(&index.name, named.iter().filter(|(_, known)| known.name == index.name).count()),
                index,
            ));
        }
    }
    named
}

impl Outline {
    pub fn of(result: &str, statement: &Statement) -> Outline {
        let (names, mut loops) = (named_indices(statement), Vec::new());
        for Loop { index, role } in all_loops(statement) {
            let outlined = match role {
                LoopRole::Block { size } => OutlinedLoop::Block { size },
                LoopRole::Visit { lanes, unroll } => OutlinedLoop::Visit { is_vector: lanes > 1, unroll },
                _ => continue,
            };
            let item = names.iter().find(|(_, named)| *named == index).map(|(name, _)| (name.clone(), outlined));
            loops.extend(item.filter(|item| !loops.contains(item)));
        }
        Outline { result: result.into(), loops }
    }
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let words = |(name, outlined): &(String, OutlinedLoop)| match *outlined {
            OutlinedLoop::Block { size } => format!("blocks of {size} of {name}"),
            OutlinedLoop::Visit { is_vector: false, unroll: 1 } => name.clone(),
            OutlinedLoop::Visit { is_vector: false, unroll } => format!("{name} by {unroll}"),
            OutlinedLoop::Visit { is_vector: true, unroll: 1 } => format!("{name} by 1 vector"),
            OutlinedLoop::Visit { is_vector: true, unroll } => format!("{name} by {unroll} vectors"),
        };
        write!(f, "{}: {}", self.result, Vec::from_iter(self.loops.iter().map(words)).join(", "))
    }
}

impl FromStr for Outline {
    type Err = String;

    fn from_str(line: &str) -> Result<Outline, String> {
        let (result, loops) = line.split_once(':').ok_or_else(|| {
            format!("expected a result's name, `:` and its loops, or a comment after `//`, not `{line}`")
        })?;
        let count = |text: &str, largest: u32| {
            let count = text.parse().ok().filter(|count| (1..=largest).contains(count));
            count.ok_or_else(|| format!("`{text}` is not a number from 1 to {largest}"))
        };
        let parse = |text: &str| {
            let visit =
                |is_vector, unroll| count(unroll, MAX_UNROLL).map(|unroll| OutlinedLoop::Visit { is_vector, unroll });
            let (name, outlined) = match Vec::from_iter(text.split_whitespace())[..] {
                [name] => (name, visit(false, "1")?),
                [name, "by", unroll] => (name, visit(false, unroll)?),
                [name, "by", unroll, "vector" | "vectors"] => (name, visit(true, unroll)?),
                ["blocks", "of", size, "of", name] => (name, OutlinedLoop::Block { size: count(size, MAX_BLOCK)? }),
                _ => {
                    let forms = "`i`, `i by 4`, `i by 2 vectors` or `blocks of 64 of i`";
                    return Err(format!("expected a loop such as {forms}, not `{}`", text.trim()));
                }
            };
            Ok((name.to_string(), outlined))
        };
        Ok(Outline {
            result: result.trim().into(),
            loops: loops.trim_end_matches(',').split(',').map(parse).collect::<Result<_, _>>()?,
        })
    }
}

impl Schedule {
    /// This schedule with `outline` in place of any other for the same statement.
    pub fn with(&self, outline: Outline) -> Schedule {
        let mut changed = self.clone();
        match changed.outlines.iter_mut().find(|known| known.result == outline.result) {
            Some(known) => *known = outline,
            None => changed.outlines.push(outline),
        }
        changed
    }

    fn add_line(&mut self, line: &str) -> Result<(), String> {
        if line == OPTIONAL {
            self.is_optional = true;
            return Ok(());
        }
        if let Some(names) = line.strip_prefix("without ").filter(|names| !names.contains(':')) {
            return names
                .split(',')
                .try_for_each(|name| name.trim().parse().map(|disabled| self.disabled.push(disabled)));
        }
        let outline: Outline = line.parse()?;
        if self.outlines.iter().any(|known| known.result == outline.result) {
            return Err(format!("`{}` has a line already", outline.result));
        }
        self.outlines.push(outline);
        Ok(())
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_optional {
            writeln!(f, "{OPTIONAL}")?;
        }
        if !self.disabled.is_empty() {
            writeln!(f, "without {}", Vec::from_iter(self.disabled.iter().map(|disabled| disabled.name())).join(", "))?;
        }
        self.outlines.iter().try_for_each(|outline| writeln!(f, "{outline}"))
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Schedule, String> {
        let mut schedule = Schedule::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let line = line.split("//").next().unwrap_or_default().trim();
            if !line.is_empty() {
                schedule.add_line(line).map_err(|cause| format!("line {number} of the schedule: {cause}"))?;
            }
        }
        Ok(schedule)
    }
}
