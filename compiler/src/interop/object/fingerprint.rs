//! What keeps the header of one signature from the object of another.
//!
//! Both define one symbol, in a COMDAT group that is named after the signature's hash. The linker keeps one copy of groups
//! with the same name, and fails on the symbol's second definition if the names differ. An object with no such group, as
//! release 1 made, links with any header. A shared library is not linked so, but its code reads the program's copy of the
//! symbol, whose value is the hash. Callers that have no header use each function's *full name*, which ends in the hash.

use sha2::{Digest, Sha256};
use sparsec_runtime::exec::object::Action;

use super::header::type_name;
use crate::{Parameter, Signature};

pub struct Fingerprint {
    pub symbol: String,
    pub group: String,
    pub hash: u64,
}

impl Fingerprint {
    /// Users keep headers and objects, so what this hashes must never change.
    pub fn new(kernel: &str, signature: &Signature) -> Fingerprint {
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

    pub fn full_name(&self, function: &str) -> String {
        format!("{function}_{:012x}", self.hash)
    }

    /// The header's side, which comes before the prototypes.
    pub fn for_a_header(&self, kernel: &str, actions: &[Action]) -> String {
        let Fingerprint { symbol, group, hash } = self;
        // Link-time optimisation may put the text of several headers into one file.
        let lines = [
            format!(".ifndef {group}"),
            format!(".pushsection .rodata.{symbol},\\\"aG\\\",%progbits,{group},comdat"),
            format!(".globl {symbol}; .type {symbol},%object; .size {symbol},8; .balign 8"),
            format!("{group}: {symbol}: .quad {hash:#x}"),
            ".popsection; .endif".into(),
        ];
        let assembly = lines.map(|line| format!("    \"{line}\\n\"")).join("\n");
        let rename = |action: &Action| {
            let name = action.function_name(kernel);
            format!("#define {name} {}\n", self.full_name(&name))
        };
        format!(
            "// If {symbol} is defined twice, or a name below is undefined, the object has another signature.\n\
             #if defined(__GNUC__) && defined(__ELF__) && !defined(SPARSEC_FULL_NAMES)\n__asm__(\n{assembly});\n\
             #else\n{}#endif\n\n",
            String::from_iter(actions.iter().map(rename))
        )
    }
}
