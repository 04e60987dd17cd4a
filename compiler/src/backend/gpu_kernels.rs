//! What the code generators for GPUs agree on with the host: which functions are kernels, their names, and how they
//! report a failed check.

use std::sync::Arc;

use sparsec_dialects::{Function, MAX_RANK, Module, Opcode};

/// Kernels for an AMD GPU, as a relocatable ELF file, with the messages of their checks.
pub struct CodeObject {
    pub bytes: Vec<u8>,
    pub messages: Vec<Arc<str>>,
}

/// The length of the status buffer, in 64-bit words. A kernel that [`can_fail`] takes this buffer, zeroed, as an extra
/// parameter. The first thread to fail stores there the index of its message plus 1, and then the values for the
/// message.
///
/// A thread that fails keeps running, because others may wait for it at a barrier. That is safe, since no check in a
/// kernel guards one of that kernel's own accesses.
pub const STATUS_WORDS: usize = MAX_RANK + 8;

pub fn can_fail(kernel: &Function) -> bool {
    kernel.contains(Opcode::Require)
}

/// The name by which a driver finds `kernel`. Its own name comes from the user, so it may have characters that
/// assemblers forbid. It is still unique after they are replaced, because of the suffix that outlining gave it.
pub fn symbol(kernel: &Function) -> String {
    format!("sparsec_{}", kernel.name.replace(|character: char| !character.is_ascii_alphanumeric(), "_"))
}

fn is_kernel(function: &Function) -> bool {
    function.attributes.gpu_block_size.is_some()
}

pub fn kernels(module: &Module) -> impl Iterator<Item = &Function> {
    module.functions.iter().filter(|function| is_kernel(function))
}

/// The functions that run on the host's CPU, because a GPU cannot run their loop nests.
pub fn host_functions(module: &Module) -> impl Iterator<Item = &Function> {
    module.functions[1..].iter().filter(|function| !is_kernel(function))
}
