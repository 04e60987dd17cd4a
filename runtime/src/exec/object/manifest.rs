//! What an object file says of itself.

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
    /// What the exported functions' names start with.
    pub symbol: String,
    pub instructions: Instructions,
    /// How many threads the plans are for.
    pub threads: usize,
    pub signature: Signature,
    /// A call takes the first whose conditions it meets. The last has none.
    pub plans: Vec<ObjectPlan>,
    /// The message of each check, by the number that the code reports.
    pub messages: Vec<Arc<str>>,
}

/// The addresses of its code come in this order: the call's, then the setup's.
#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectPlan {
    /// A condition: the sizes that are compiled in, by the number of the dimension.
    pub sizes: Vec<(usize, u64)>,
    /// A condition: the most that these sizes may be, unless the arguments have about as many values.
    pub modest: Vec<(usize, u64)>,
    /// A condition: the numbers of the arguments that must be finite.
    pub finite: Vec<usize>,
    /// A condition: the sums that must not be long.
    #[serde(default)]
    pub short: Vec<Terms>,
    /// A condition that shows only as it runs: that no float overflows or underflows in a regrouped step.
    #[serde(default)]
    pub is_range_checked: bool,
    /// A condition: the packings that `static` operands must allow.
    pub packed: Vec<Packed>,
    pub call: CallLayout,
    pub setup: Option<Setup>,
}

/// Makes the last arguments of a call from the `static` operands.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub signature: Signature,
    pub layout: CallLayout,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packed {
    param: usize,
    packing: Packing,
    /// The bits of a position and of a coordinate.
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
    /// Whether it is only for some sizes or packings, or for finite values.
    pub fn is_specialized(&self) -> bool {
        !(self.sizes.is_empty() && self.finite.is_empty() && self.packed.is_empty())
    }

    /// Whether it could be inaccurate for some arguments of any size.
    pub fn depends_on_the_data(&self) -> bool {
        self.is_range_checked || !self.short.is_empty()
    }

    /// Whether a plan that ended so has failed its range check, and has changed no `inout`.
    pub fn is_refuted_by<T>(outcome: &crate::Result<T>) -> bool {
        outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Regrouped)
    }

    /// Whether these `sizes` are modest for a call with these `arguments`.
    pub fn is_modest<'a>(&self, sizes: &[u64], arguments: impl Iterator<Item = &'a Tensor<'a>> + Clone) -> bool {
        let values = || arguments.clone().map(|own| own.values().len() as u64).sum::<u64>();
        self.modest.iter().all(|&(number, most)| sizes[number] <= most || sizes[number] / 4 <= values())
    }
}

impl Manifest {
    /// A word of zeros, in which the library keeps what it has read, and then JSON as a C string.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&[0; 8][..], &serde_json::to_vec(self).expect("it has no map with keys to refuse"), &[0]].concat()
    }

    pub fn from_json(text: &[u8]) -> Result<Manifest, String> {
        #[derive(Deserialize)]
        struct Start {
            revision: u32,
        }
        match serde_json::from_slice(text) {
            Ok(Start { revision }) if revision > REVISION => Err("link the library of the sparsec that made it".into()),
            _ => serde_json::from_slice(text).map_err(|error| error.to_string()),
        }
    }
}
