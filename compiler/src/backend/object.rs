//! What goes into an object file, as [`sparsec_runtime::exec::object`] describes it.

use sparsec_dialects::{Module, Opcode, Type};
use sparsec_runtime::exec::object::{Action, Manifest};

use super::TargetCpu;
use super::translate::{Address, Emitter, POINTER, on_indices};

pub struct Object<'a> {
    /// The code, in the manifest's order.
    pub modules: Vec<Module>,
    /// Its messages are for the back end to add.
    pub manifest: Manifest,
    pub exports: Vec<Export>,
    pub fingerprint: &'a Fingerprint,
    pub cpu: &'a TargetCpu,
}

/// A function that a C program calls. Each argument is a word. So is the status, of which C reads the low half.
pub struct Export {
    pub name: String,
    pub action: Action,
    pub arguments: usize,
}

impl Export {
    /// Emits it, where the emitter's functions are the first of each of the `modules`. `addresses` gives those of the
    /// manifest, of the library's function, and of the symbol of the `fingerprint`.
    pub(super) fn emit<E: Emitter>(
        &self,
        emitter: &mut E,
        modules: usize,
        fingerprint: &Fingerprint,
        addresses: impl FnOnce(&mut E) -> [E::Value; 3],
    ) {
        let arguments = emitter.arguments().into_iter().map(|argument| (argument, &Type::INDEX));
        let entries: Vec<_> = (0..modules).map(|number| (emitter.function(number), &POINTER)).collect();
        let words = emitter.frame(8 * (modules + self.arguments) as u32);
        for (number, (word, ty)) in entries.into_iter().chain(arguments).enumerate() {
            emitter.store(word, ty, Address::at(words, 8 * number), None);
        }
        let [manifest, enter, symbol] = addresses(emitter);
        // The action's number, plus twice the difference between the hash that the program has and our own.
        let found = emitter.load(&Type::INDEX, Address::at(symbol, 0), None);
        let rest = emitter.integer(self.action as i64 - 2 * fingerprint.hash as i64, &Type::INDEX);
        let action =
            [found, rest].into_iter().fold(found, |sum, term| on_indices(emitter, Opcode::Add, None, [sum, term]));
        let status = emitter.call(enter, [manifest, words, action]);
        emitter.finish(status);
    }
}

/// A hash of a kernel's signature, and the symbol and COMDAT group through which the linker checks it.
pub struct Fingerprint {
    pub symbol: String,
    pub group: String,
    pub hash: u64,
}

impl Fingerprint {
    pub fn full_name(&self, function: &str) -> String {
        format!("{function}_{:012x}", self.hash)
    }
}
