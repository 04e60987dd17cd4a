//! The manifest, in which an object file describes its kernel and its plans to the library.
//!
//! An object cannot compile a new plan for unexpected arguments, as the JIT does. So it holds several plans, from the
//! most specialised to the most general, and the manifest gives the conditions under which each may run.
//!
//! The manifest is stored as JSON in users' object files, so the serialised names of its fields must not change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sparsec_dialects::IndexWidth;

use super::{InstructionSet, REVISION};
use crate::analysis::repack::Packing;
use crate::exec::call::{CallLayout, KernelSignature, TermBound};
use crate::exec::flow::Flow;
use crate::{ErrorKind, Tensor};

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub revision: u32,
    /// The prefix of the exported functions' names.
    pub symbol: String,
    pub instructions: InstructionSet,
    /// The number of threads that the plans were tuned for.
    pub threads: usize,
    pub signature: KernelSignature,
    /// A call runs the first plan whose conditions it meets. The last plan has no conditions.
    pub plans: Vec<ObjectPlan>,
    /// The flow of a kernel that has `sections`, and then no `plans` of its own.
    #[serde(default)]
    pub flow: Option<Flow>,
    #[serde(default)]
    pub sections: Vec<ObjectSection>,
    /// The message of each run-time check, indexed by the number that the code reports when the check fails.
    pub messages: Vec<Arc<str>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectSection {
    pub signature: KernelSignature,
    pub plans: Vec<ObjectPlan>,
}

/// One plan of an object file: the conditions under which it may run, and how to call it. Among the code addresses that
/// the object passes to the library, the plan has one for its call, and then one for each setup that it has.
#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectPlan {
    /// Pairs of a dimension's index and the size that is compiled in for it. A call must have exactly these sizes.
    pub sizes: Vec<(usize, u64)>,
    /// Pairs of a dimension's index and a limit on its size. These are the dimensions that only sparse levels store, so
    /// they can be far larger than any argument, and the plan may allocate dense arrays that long. See
    /// [`ObjectPlan::is_within_size_limits`].
    #[serde(rename = "modest")]
    pub size_limits: Vec<(usize, u64)>,
    /// The indices of the parameters whose values must all be finite.
    #[serde(rename = "finite")]
    pub finite_params: Vec<usize>,
    /// Bounds on the sums that this plan adds up in the fast, less accurate way. None may be
    /// [long](TermBound::is_long).
    #[serde(default, rename = "short")]
    pub short_sums: Vec<TermBound>,
    /// Whether the plan regroups a product, which means that it multiplies in another order than written. It then fails
    /// as it runs if a float overflows or underflows in that step, and the call moves on to the next plan.
    #[serde(default)]
    pub is_range_checked: bool,
    /// The `static` operands that the plan reads repacked. Each operand's pattern must allow its packing.
    pub packed: Vec<PackedOperand>,
    pub call: CallLayout,
    pub setup: Option<ObjectSetup>,
    #[serde(default)]
    pub loop_setup: Option<ObjectLoopSetup>,
}

/// The part of a plan that runs once for each run of the loop around a section. Its results follow those of the plan's
/// other setup.
#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectLoopSetup {
    pub setup: ObjectSetup,
    /// The positions of its arguments among the call's.
    pub arguments: Vec<usize>,
}

/// The part of a plan that depends only on `static` operands. It runs once, and its results become the last arguments
/// of each call.
#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectSetup {
    pub signature: KernelSignature,
    pub layout: CallLayout,
}

/// The layout into which a plan needs one `static` operand to be repacked.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackedOperand {
    param: usize,
    packing: Packing,
    /// The widths in bits of a position and of a coordinate. Each is `None` if the layout has no such array.
    widths: [Option<u32>; 2],
}

impl PackedOperand {
    pub fn new(param: usize, packing: Packing, widths: [Option<IndexWidth>; 2]) -> PackedOperand {
        PackedOperand { param, packing, widths: widths.map(|width| width.map(IndexWidth::bits)) }
    }

    pub fn param(&self) -> usize {
        self.param
    }
}

impl ObjectPlan {
    /// Whether the plan needs exact sizes, finite values or repacked operands.
    pub fn is_specialized(&self) -> bool {
        !(self.sizes.is_empty() && self.finite_params.is_empty() && self.packed.is_empty())
    }

    /// Whether some data could make the plan inaccurate, by a long sum or an overflow, so that it needs a fallback.
    pub fn depends_on_the_data(&self) -> bool {
        self.is_range_checked || !self.short_sums.is_empty()
    }

    /// Whether `outcome` is the failure of a plan's range check. The plan has then changed no `inout`, so another plan
    /// can run in its place.
    pub fn failed_range_check<T>(outcome: &crate::Result<T>) -> bool {
        outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Regrouped)
    }

    /// Whether each limited dimension is within its limit, or else at most about four times the number of values in the
    /// `arguments`. In the second case an array of that length costs little more than the arguments themselves.
    pub fn is_within_size_limits<'a>(
        &self,
        sizes: &[u64],
        arguments: impl Iterator<Item = &'a Tensor<'a>> + Clone,
    ) -> bool {
        let value_count = || arguments.clone().map(|argument| argument.values().len() as u64).sum::<u64>();
        self.size_limits
            .iter()
            .all(|&(dimension, limit)| sizes[dimension] <= limit || sizes[dimension] / 4 <= value_count())
    }
}

impl Manifest {
    /// The manifest as an object file stores it: a word of zeros, in which the library caches a pointer to the loaded
    /// kernel, and then the JSON as a C string.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&[0; 8][..], &serde_json::to_vec(self).expect("a manifest has no map whose keys JSON could refuse"), &[0]]
            .concat()
    }

    /// Parses a manifest. The revision is read first, so that an object from a later release gets a helpful error.
    pub fn from_json(text: &[u8]) -> Result<Manifest, String> {
        #[derive(Deserialize)]
        struct RevisionOnly {
            revision: u32,
        }
        match serde_json::from_slice(text) {
            Ok(RevisionOnly { revision }) if revision > REVISION => {
                Err("link the library of the sparsec that made it".into())
            }
            _ => serde_json::from_slice(text).map_err(|error| error.to_string()),
        }
    }
}
