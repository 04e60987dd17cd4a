//! The planner's result: the planned program, and the estimates behind it, which `sparsec explain` prints.

use rustc_hash::FxHashMap;

use super::candidate::Candidate;
use super::outline::Outline;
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
    /// The loops of each statement that is not a plain copy.
    pub outlines: Vec<Outline>,
    /// Other loops for those statements, each a promising one, if the guidance asks for them.
    pub alternatives: Vec<Outline>,
    /// Why the plan does not have the loops that the guidance gives, if it does not.
    pub(in crate::planner) refusal: Option<String>,
    /// The winning candidate of each statement, by the statement's result.
    pub(in crate::planner) chosen: FxHashMap<TensorVar, Candidate>,
    /// For each temporary that was split off a statement, the best schedule for that statement without the temporary.
    pub(in crate::planner) unsplit: FxHashMap<TensorVar, Candidate>,
}
