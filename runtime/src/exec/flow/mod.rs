//! The control flow of a kernel that is more than a straight line of statements.
//!
//! Such a kernel is cut into *sections*, each a straight line that is compiled as a kernel of its own. A [`Flow`] says
//! in what order they run, and hands tensors from one to the next in numbered *slots*:
//!
//! ```text
//! var x = b                      x, go = section0(b)
//! while sum(x) > 1 {             while go {
//!     x = a @ x                      x, go = section1(a, x)
//! }                              }
//! ```
//!
//! The host steps through the flow, so every target runs every flow, and each section is planned for the sizes and
//! densities that it meets. The JIT and object files share this code, and differ only in their [`SectionRunner`].
//!
//! Object files store a flow as JSON, so the names of its variants and fields must not change.

mod host;
mod machine;
mod masks;
mod ranking;
mod text;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sparsec_dialects::Dim;

pub use self::host::call_with_slots;
pub use self::machine::{LoopCache, LoopEntry, SectionRunner};
use super::call::stored::stored_size;

/// The number of a place that holds one tensor. The kernel's arguments are in the first slots.
pub type Slot = usize;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flow {
    /// The names of the signature's dimensions, and then of those that the flow computes, in the order that it does.
    pub dimensions: Vec<Arc<str>>,
    /// The name of each slot.
    pub slots: Vec<Arc<str>>,
    pub actions: Vec<Action>,
    pub results: Vec<Slot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Call(SectionCall),
    /// Calls `push` if few elements of the `bool` vector `frontier` are true, after listing those in the sparse vector
    /// `listed`. Otherwise calls `pull`, which gives the same results.
    PushOrPull {
        frontier: Slot,
        listed: Slot,
        push: SectionCall,
        pull: SectionCall,
    },
    Repeat(Repetition),
    Rank(Ranking),
    /// Lists the coordinates at which the `bool` vector `mask` is true, and makes their number the size of `dimension`.
    Nonzero {
        mask: Slot,
        coordinates: Slot,
        dimension: usize,
    },
    /// Empties slots that no later action reads.
    Release(Vec<Slot>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SectionCall {
    pub section: usize,
    /// For each of the section's dimensions, its index among the flow's.
    pub dimensions: Vec<usize>,
    /// No later action reads the input of an `inout` parameter, so the call may take its memory.
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

/// A loop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repetition {
    pub trips: Trips,
    pub carried: Vec<Carried<Slot>>,
    pub body: Vec<Action>,
}

/// A tensor that a loop updates. `current` holds `initial` at first, then the `next` of each iteration, and so the
/// final value after the loop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Carried<T> {
    pub initial: T,
    pub current: T,
    pub next: T,
}

/// How often a loop's body runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Trips {
    /// For as long as this carried `bool` is true.
    While(Slot),
    /// Once for each `i64` from the first bound up to the second. `counter` gets the number, if the body reads it.
    Counted { bounds: [Slot; 2], counter: Option<Slot> },
}

/// Finds the best few elements along the last axis, as `top_k`, `argmax` and `argmin` do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ranking {
    /// The scores, dense or with a compressed last level. With `blocks`, the slot holds one block at a time.
    pub scores: Slot,
    pub blocks: Option<ScoreBlocks>,
    #[serde(with = "stored_size")]
    pub count: Dim,
    pub prefers_largest: bool,
    pub values: Slot,
    pub indices: Slot,
}

/// Computes scores for a few rows at a time, so that they are never stored whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScoreBlocks {
    /// The size of the first axis of all the scores.
    #[serde(with = "stored_size")]
    pub rows: Dim,
    /// The number of scores under one coordinate of that axis.
    #[serde(with = "stored_size")]
    pub row_length: Dim,
    /// The dimension that is a block's number of rows, and the vector that lists those rows.
    pub height: usize,
    pub listed: Slot,
    pub dense: SectionCall,
    /// Computes a block in a sparse format, if scores may be absent.
    pub sparse: Option<SectionCall>,
}

impl Action {
    /// The calls that the action makes itself, without those in a loop's body.
    pub fn calls(&self) -> Vec<&SectionCall> {
        match self {
            Action::Call(call) => vec![call],
            Action::PushOrPull { push, pull, .. } => vec![push, pull],
            Action::Rank(Ranking { blocks: Some(blocks), .. }) => {
                [&blocks.dense].into_iter().chain(&blocks.sparse).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Calls `visit` on this action and on each that it holds.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Action)) {
        visit(self);
        if let Action::Repeat(repetition) = self {
            repetition.body.iter().for_each(|action| action.walk(visit));
        }
    }

    /// The slots that the action, or any that it holds, reads or fills.
    pub fn slots(&self) -> Vec<Slot> {
        let mut slots = Vec::new();
        self.walk(&mut |action| {
            slots.extend(action.calls().iter().flat_map(|call| call.inputs.iter().chain(&call.outputs)));
            match action {
                Action::Call(_) | Action::Release(_) => {}
                Action::PushOrPull { frontier, listed, .. } => slots.extend([frontier, listed]),
                Action::Rank(Ranking { scores, values, indices, .. }) => slots.extend([scores, values, indices]),
                Action::Nonzero { mask, coordinates, .. } => slots.extend([mask, coordinates]),
                Action::Repeat(Repetition { trips, carried, .. }) => {
                    slots.extend(carried.iter().flat_map(|value| [value.initial, value.current, value.next]));
                    if let Trips::Counted { bounds, .. } = trips {
                        slots.extend(bounds);
                    }
                }
            }
        });
        slots
    }
}

impl Flow {
    /// The call of each section, in the order of the sections. Each has exactly one.
    pub fn calls(&self) -> Vec<&SectionCall> {
        let mut calls = Vec::new();
        self.actions.iter().for_each(|action| action.walk(&mut |action| calls.extend(action.calls())));
        calls.sort_by_key(|call| call.section);
        calls
    }
}
