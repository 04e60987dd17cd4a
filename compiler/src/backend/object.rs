//! The contents of an object file, as the driver hands them to a native back end, and the code of its exported
//! functions. [`sparsec_runtime::exec::object`] defines the contract between an object file and the library.

use sparsec_dialects::{Module, Opcode, Type};
use sparsec_runtime::exec::object::{Manifest, ObjectAction};

use super::TargetCpu;
use super::emitter::{Address, Emitter, POINTER, emit_index_op};

pub struct ObjectContents<'a> {
    /// The code of each plan, in the order in which the manifest lists it.
    pub modules: Vec<Module>,
    /// The manifest without its `messages`, which the back end adds as it translates the modules.
    pub manifest: Manifest,
    pub exports: Vec<ExportedFunction>,
    pub fingerprint: &'a Fingerprint,
    pub cpu: &'a TargetCpu,
}

/// A function that a C program calls. Each argument is a 64-bit word. So is the returned status, of which C reads the
/// low half.
pub struct ExportedFunction {
    pub name: String,
    pub action: ObjectAction,
    pub argument_count: usize,
}

/// The addresses of the symbols that an exported function refers to.
pub(super) struct ExportSymbols<V> {
    pub manifest: V,
    /// The library's entry point, [`sparsec_runtime::exec::object::ENTER`].
    pub enter: V,
    /// The word that holds the hash of the [`Fingerprint`].
    pub hash: V,
}

impl ExportedFunction {
    /// Emits the function's body. It fills an array with the address of each module's kernel and then its own
    /// arguments, and passes that array to the library.
    ///
    /// The emitter's list of functions must be the kernels of the `module_count` modules. `emit_symbols` emits the
    /// addresses of the symbols, in the back end's own way.
    pub(super) fn emit<E: Emitter>(
        &self,
        emitter: &mut E,
        module_count: usize,
        fingerprint: &Fingerprint,
        emit_symbols: impl FnOnce(&mut E) -> ExportSymbols<E::Value>,
    ) {
        let arguments = emitter.start_function().into_iter().map(|argument| (argument, &Type::INDEX));
        let kernels: Vec<_> = (0..module_count).map(|index| (emitter.function_address(index), &POINTER)).collect();
        let words = emitter.stack_allocate(8 * (module_count + self.argument_count) as u32);
        for (position, (word, ty)) in kernels.into_iter().chain(arguments).enumerate() {
            emitter.store(word, ty, Address::at(words, 8 * position), None);
        }
        let symbols = emit_symbols(emitter);
        // Pass `action + 2 * (linked hash - our hash)`. If the program was compiled with the header of another
        // signature, that is no valid action, and the library reports the mismatch.
        let linked_hash = emitter.load(&Type::INDEX, Address::at(symbols.hash, 0), None);
        let offset = emitter.integer(self.action as i64 - 2 * fingerprint.hash as i64, &Type::INDEX);
        let twice_linked_hash = emit_index_op(emitter, Opcode::Add, None, [linked_hash, linked_hash]);
        let action = emit_index_op(emitter, Opcode::Add, None, [twice_linked_hash, offset]);
        let status = emitter.call_entry(symbols.enter, [symbols.manifest, words, action]);
        emitter.return_status(status);
    }
}

/// A hash of a kernel's signature, with which the linker checks that a header and an object file belong together.
pub struct Fingerprint {
    /// The symbol whose value is the hash. Both the header and the object file define it.
    pub symbol: String,
    /// The symbol's COMDAT group, whose name contains the hash. Different hashes therefore give a duplicate symbol.
    pub group: String,
    pub hash: u64,
}

impl Fingerprint {
    /// The name of `function` with the hash appended. A caller with no header uses it to get the same check.
    pub fn full_name(&self, function: &str) -> String {
        format!("{function}_{:012x}", self.hash)
    }
}
