//! The manifest, in which an object file describes its kernel and its plans to the library.
//!
//! An object cannot compile a new plan for unexpected arguments, as the JIT does. So it holds several plans, from the
//! most specialised to the most general, and the manifest gives the conditions under which each may run.
//!
//! The manifest is stored as JSON in users' object files, so the serialised names of its fields must not change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sparsec_dialects::IndexWidth;

use super::{Instructions, REVISION};
use crate::analysis::repack::Packing;
use crate::exec::call::{CallLayout, Signature, Terms};
use crate::{ErrorKind, Tensor};

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub revision: u32,
    /// The prefix of the exported functions' names.
    pub symbol: String,
    pub instructions: Instructions,
    /// The number of threads that the plans were tuned for.
    pub threads: usize,
    pub signature: Signature,
    /// A call runs the first plan whose conditions it meets. The last plan has no conditions.
    pub plans: Vec<ObjectPlan>,
    /// The message of each run-time check, indexed by the number that the code reports when the check fails.
    pub messages: Vec<Arc<str>>,
}

/// One plan of an object file: the conditions under which it may run, and how to call it. Among the code addresses that
/// the object passes to the library, the plan has one for its call, and then one for its setup if it has a setup.
#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectPlan {
    /// Pairs of a dimension's index and the size that is compiled in for it. A call must have exactly these sizes.
    pub sizes: Vec<(usize, u64)>,
    /// Pairs of a dimension's index and a limit on its size. These are the dimensions that only sparse levels store, so
    /// they can be far larger than any argument, and the plan may allocate dense arrays that long. See
    /// [`ObjectPlan::is_within_size_limits`].
    #[serde(rename = "modest")]
    // RENAME modest -> size_limits
    pub modest: Vec<(usize, u64)>,
    /// The indices of the parameters whose values must all be finite.
    #[serde(rename = "finite")]
    // RENAME finite -> finite_params
    pub finite: Vec<usize>,
    /// Bounds on the sums that this plan adds up in the fast, less accurate way. None may be
    /// [long](TermBound::is_long).
    #[serde(default, rename = "short")]
    // RENAME short -> short_sums
    pub short: Vec<Terms>,
    /// Whether the plan regroups a product, which means that it multiplies in another order than written. It then fails
    /// as it runs if a float overflows or underflows in that step, and the call moves on to the next plan.
    #[serde(default)]
    pub is_range_checked: bool,
    /// The `static` operands that the plan reads repacked. Each operand's pattern must allow its packing.
    pub packed: Vec<Packed>,
    pub call: CallLayout,
    pub setup: Option<Setup>,
}

/// The part of a plan that depends only on `static` operands. It runs once, and its results become the last arguments
/// of each call.
#[derive(Debug, Serialize, Deserialize)]
// RENAME Setup -> ObjectSetup
pub struct Setup {
    pub signature: Signature,
    pub layout: CallLayout,
}

/// The layout into which a plan needs one `static` operand to be repacked.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
// RENAME Packed -> PackedOperand
pub struct Packed {
    param: usize,
    packing: Packing,
    /// The widths in bits of a position and of a coordinate. Each is `None` if the layout has no such array.
    widths: [Option<u32>; 2],
}

impl Packed {
    pub fn new(param: usize, packing: Packing, widths: [Option<IndexWidth>; 2]) -> Packed {
        Packed { param, packing, widths: widths.map(|width| width.map(IndexWidth::bits)) }
    }

    pub fn param(&self) -> usize {
        self.param
    }
}

impl ObjectPlan {
    /// Whether the plan needs exact sizes, finite values or repacked operands.
    pub fn is_specialized(&self) -> bool {
        !(self.sizes.is_empty() && self.finite.is_empty() && self.packed.is_empty())
    }

    /// Whether some data could make the plan inaccurate, by a long sum or an overflow, so that it needs a fallback.
    pub fn depends_on_the_data(&self) -> bool {
        self.is_range_checked || !self.short.is_empty()
    }

    /// Whether `outcome` is the failure of a plan's range check. The plan has then changed no `inout`, so another plan
    /// can run in its place.
    // RENAME is_refuted_by -> failed_range_check
    pub fn is_refuted_by<T>(outcome: &crate::Result<T>) -> bool {
        outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Regrouped)
    }

    /// Whether each limited dimension is within its limit, or else at most about four times the number of values in the
    /// `arguments`. In the second case an array of that length costs little more than the arguments themselves.
    // RENAME is_modest -> is_within_size_limits
    pub fn is_modest<'a>(&self, sizes: &[u64], arguments: impl Iterator<Item = &'a Tensor<'a>> + Clone) -> bool {
        let value_count = || arguments.clone().map(|argument| argument.values().len() as u64).sum::<u64>();
        self.modest.iter().all(|&(dimension, limit)| sizes[dimension] <= limit || sizes[dimension] / 4 <= value_count())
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
