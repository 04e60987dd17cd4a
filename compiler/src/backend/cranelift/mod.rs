//! The Cranelift back end: always present, quick to compile, with 128-bit vectors.

mod arithmetic;
mod emitter;
pub mod hints;

use std::sync::{Arc, LazyLock};

use cranelift_codegen::ir::{AbiParam, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module as _, default_libcall_names};
use sparsec_dialects::Module;
use sparsec_runtime::Entry;

use self::emitter::Clif;
use self::hints::Hints;
use super::emit::emit;
use super::{Listing, Native};

static HOST: LazyLock<Result<OwnedTargetIsa, String>> = LazyLock::new(|| {
    let mut flags = settings::builder();
    // Our passes have done what Cranelift's optimiser would, and it sinks arithmetic below every load of a register
    // tile, which spills the tile.
    let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
    let chosen = [("opt_level", "none"), ("enable_verifier", verifies), ("unwind_info", "false")];
    // A frame of many spills could otherwise step over the guard page of a stack.
    for (name, value) in chosen.into_iter().chain([("enable_probestack", "true"), ("probestack_strategy", "inline")]) {
        flags.set(name, value).expect("these are Cranelift's settings");
    }
    cranelift_native::builder()?.finish(settings::Flags::new(flags)).map_err(|error| error.to_string())
});

/// Dropping a `JITModule` leaks its code.
struct Memory(Option<JITModule>);

// SAFETY: a shared `Memory` offers no way to the module.
unsafe impl Sync for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: the only pointer into the code is in the `Native` that owns this, and a call borrows that.
            unsafe { module.free_memory() };
        }
    }
}

pub fn compile(module: &Module) -> Result<Native, String> {
    let (mut memory, kernel, messages) = translate(module, None, &mut String::new())?;
    let jit = memory.0.as_mut().expect("only a drop takes it");
    jit.finalize_definitions().map_err(|error| error.to_string())?;
    // SAFETY: every function was declared with the signature of `Entry`, in the host's C convention.
    let entry = unsafe { std::mem::transmute::<*const u8, Entry>(jit.get_finalized_function(kernel)) };
    Ok(Native { entry, messages, _memory: Box::new(memory) })
}

pub fn list(module: &Module, listing: Listing) -> Result<String, String> {
    let mut text = String::new();
    translate(module, Some(listing), &mut text).map(|_| text)
}

fn translate(
    module: &Module,
    listing: Option<Listing>,
    text: &mut String,
) -> Result<(Memory, FuncId, Vec<Arc<str>>), String> {
    let describe = |error| format!("Cranelift failed: {error:?}");
    let mut memory = Memory(Some(JITModule::new(JITBuilder::with_isa(HOST.clone()?, default_libcall_names()))));
    let jit = memory.0.as_mut().expect("just made");
    let hints = Hints::define(jit)?;
    let mut signature = jit.make_signature();
    signature.params = vec![AbiParam::new(types::I64); 3];
    signature.returns = vec![AbiParam::new(types::I64)];
    let ids: Vec<FuncId> = module
        .functions
        .iter()
        .map(|_| jit.declare_anonymous_function(&signature).map_err(|error| error.to_string()))
        .collect::<Result<_, _>>()?;
    let (mut context, mut scratch, mut messages) = (jit.make_context(), FunctionBuilderContext::new(), Vec::new());
    for (function, &id) in module.functions.iter().zip(&ids) {
        context.clear();
        context.func.signature = signature.clone();
        let mut emitter =
            Clif { builder: FunctionBuilder::new(&mut context.func, &mut scratch), jit, ids: &ids, hints };
        emit(&mut emitter, module, function, &mut messages);
        emitter.builder.seal_all_blocks();
        emitter.builder.finalize(emitter.jit.target_config());
        if listing == Some(Listing::Ir) {
            *text += &format!("; {}\n{}\n", function.name, context.func.display());
        }
        context.set_disasm(listing == Some(Listing::Assembly));
        jit.define_function(id, &mut context).map_err(describe)?;
        if let Some(assembly) = context.compiled_code().and_then(|code| code.vcode.as_ref()) {
            *text += &format!("{}:\n{assembly}\n", function.name);
        }
    }
    Ok((memory, ids[0], messages))
}
