//! The planner's result: the planned program, and the estimates behind it, which `sparsec explain` prints.

use rustc_hash::FxHashMap;

use super::candidate::Candidate;
use crate::tensor::estimates::Estimates;
use crate::tensor::transforms::context::Note;
use crate::tensor::{Program, TensorVar};

/// All that the planner decided for a kernel.
pub struct Plan {
    /// The program with its temporaries, conversions and schedules written in. Later passes need nothing else.
    pub program: Program,
    /// What the transforms did to the program before it was planned.
    pub notes: Vec<Note>,
    /// The estimated cycles of one call.
    pub cycles: f64,
    pub estimates: Estimates,
    /// The winning candidate of each statement, by the statement's result.
    pub(in crate::planner) chosen: FxHashMap<TensorVar, Candidate>,
    /// For each temporary that was split off a statement, the best schedule for that statement without the temporary.
    pub(in crate::planner) unsplit: FxHashMap<TensorVar, Candidate>,
}
