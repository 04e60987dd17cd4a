//! What keeps the header of one signature from the object of another.
//!
//! Both define one symbol, in a COMDAT group that is named after the signature's hash. The linker keeps one copy of groups
//! with the same name, and fails on the symbol's second definition if the names differ. An object with no such group, as
//! release 1 made, links with any header. A shared library is not linked so, but its code reads the program's copy of the
//! symbol, whose value is the hash. Callers that have no header use each function's *full name*, which ends in the hash.

use sha2::{Digest, Sha256};

use super::type_names::type_name;
use crate::backend::Fingerprint;
use crate::{Parameter, Signature};

/// Users keep headers and objects, so what this hashes must never change.
pub fn of(kernel: &str, signature: &Signature) -> Fingerprint {
    let describe = |own: &Parameter| {
        let shape = Vec::from_iter(own.ty.shape.iter().map(ToString::to_string)).join(",");
        format!("{}:{}[{shape}];", own.name, type_name(&own.ty))
    };
    let Signature { params, results, statics, updated, .. } = signature;
    let [params, results] = [params, results].map(|all| String::from_iter(all.iter().map(describe)));
    let digest = Sha256::digest(format!("{params}->{results}static{statics:?}inout{updated:?}"));
    let hash = digest[..6].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte));
    let symbol = format!("sparsec_signature_of_{kernel}");
    Fingerprint { group: format!("{symbol}.{hash:012x}"), symbol, hash }
}
