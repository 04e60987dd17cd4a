//! Cuts a program that has loops, recurrences or selections into *sections*: straight lines of statements, each of
//! which is then planned and compiled as a kernel of its own. [`sparsec_runtime::exec::flow`] runs them.
//!
//! A `let` belongs to no section until its readers are known. It moves to the sections that read it, so that their
//! plans can fuse it, sample it, or compute it once ahead of a loop:
//!
//! ```text
//! let d = 1 / diag(a)            section 0:  x = 0
//! x = 0                          for _ in 0..10
//! for _ in 0..10 {                   section 1:  let d = 1 / diag(a)        runs once, since `a` is invariant
//!     x += d * (b - a @ x)                       x' = x + d * (b - a @ x)
//! }
//! ```
//!
//! `placement.rs` decides which sections compute each statement, `wiring.rs` makes their programs and the flow,
//! `lifetimes.rs` says when a tensor can be overwritten or freed, and `direction.rs` adds a second version of a section
//! that multiplies by a frontier.

mod direction;
mod lifetimes;
mod placement;
mod wiring;

use std::sync::Arc;

use rustc_hash::FxHashSet;
use sparsec_dialects::Dim;
use sparsec_runtime::exec::flow::{Carried, Flow};

use super::{Program, Statement, Step, TensorVar};

/// A part of a program with control flow.
pub enum Node {
    Steps(Vec<Step>),
    Loop(LoopNode),
    Rank(RankNode),
    /// Lists the `coordinates` at which `mask` is true. Their number is the size of a new dimension.
    Nonzero {
        mask: TensorVar,
        coordinates: TensorVar,
    },
}

pub struct LoopNode {
    pub test: LoopTest,
    pub carried: Vec<Carried<TensorVar>>,
    pub body: Vec<Node>,
}

pub enum LoopTest {
    /// The current value of a carried `bool`.
    While(TensorVar),
    Counted {
        bounds: [TensorVar; 2],
        counter: TensorVar,
    },
}

/// Finds the best `count` scores along the last axis.
pub struct RankNode {
    pub scores: Scores,
    pub count: Dim,
    pub prefers_largest: bool,
    pub values: TensorVar,
    pub indices: TensorVar,
}

pub enum Scores {
    Whole(TensorVar),
    /// The scores are computed for the `listed` rows out of `rows`, by either statement.
    Blocks {
        rows: Dim,
        listed: TensorVar,
        dense: Box<Statement>,
        sparse: Option<Box<Statement>>,
    },
}

/// A program with control flow, in SSA form.
pub struct NestedProgram {
    /// The program's name, parameters, results and attributes. It has the steps too if there are no `nodes`.
    pub outline: Program,
    pub nodes: Vec<Node>,
    /// The tensors that have a declared format, which are all but the `let`s.
    pub declared: FxHashSet<TensorVar>,
    /// The dimensions of the signature, and then those that the program computes.
    pub dimensions: Vec<Arc<str>>,
}

/// Returns the flow of `program`, and its sections.
pub fn cut(program: &NestedProgram) -> (Flow, Vec<Program>) {
    wiring::connect(program, placement::place(program))
}
