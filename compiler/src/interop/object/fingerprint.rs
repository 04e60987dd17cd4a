//! Stops a program from using a header with an object file that was compiled for a different signature. C has no type
//! checks at link time, so such a mismatch would otherwise corrupt memory.
//!
//! The header and the object both define one symbol, in a COMDAT group whose name contains a hash of the signature. If
//! the names agree, the linker keeps one copy of the group. If they differ, it keeps both, and fails because the symbol
//! is defined twice.
//!
//! - An object with no such group, as those of format version 1 are, links with any header.
//! - A shared library does not go through this check. Instead, its code reads the program's copy of the symbol, whose
//!   value is the hash.
//! - A caller that has no header uses each function's *full name*, which ends in the hash.

use sha2::{Digest, Sha256};

use super::type_names::type_name;
use crate::backend::Fingerprint;
use crate::{KernelSignature, Parameter};

/// The fingerprint of the kernel called `kernel`. Users keep headers and objects across releases, so the text that is
/// hashed here must never change.
pub fn of(kernel: &str, signature: &KernelSignature) -> Fingerprint {
    let describe = |param: &Parameter| {
        let shape = Vec::from_iter(param.ty.shape.iter().map(ToString::to_string)).join(",");
        format!("{}:{}[{shape}];", param.name, type_name(&param.ty))
    };
    let KernelSignature { params, results, statics, updated, .. } = signature;
    let [params, results] = [params, results].map(|tensors| String::from_iter(tensors.iter().map(describe)));
    let digest = Sha256::digest(format!("{params}->{results}static{statics:?}inout{updated:?}"));
    let hash = digest[..6].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte));
    let symbol = format!("sparsec_signature_of_{kernel}");
    Fingerprint { group: format!("{symbol}.{hash:012x}"), symbol, hash }
}
