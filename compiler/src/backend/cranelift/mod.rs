//! The Cranelift back end: always present, quick to compile, with 128-bit vectors.

mod emitter;
pub mod hints;
mod object;

use std::sync::{Arc, LazyLock};

use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, types};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{ArenaMemoryProvider, JITBuilder, JITModule};
use cranelift_module::{FuncId, default_libcall_names};
use sparsec_dialects::Module;
use sparsec_runtime::EntryPoint;

use self::emitter::{Clif, words_signature};
use self::hints::Hints;
pub use self::object::write;
use super::translate::{emit, emit_poller, polls};
use super::{Listing, Native};

/// Far more bytes than the code of a function, and of each operand in it, takes.
const LEAST_ROOM: usize = 64 << 10;
const ROOM_PER_OPERAND: usize = 512;

static HOST: LazyLock<Result<OwnedTargetIsa, String>> = LazyLock::new(|| target(cranelift_native::builder()?, &[]));

fn target(processor: isa::Builder, more: &[(&str, &str)]) -> Result<OwnedTargetIsa, String> {
    let mut flags = settings::builder();
    // Our passes have done what Cranelift's optimiser would, and it sinks arithmetic below every load of a register
    // tile, which spills the tile.
    let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
    let chosen = [("opt_level", "none"), ("enable_verifier", verifies), ("unwind_info", "false")];
    // A frame of many spills could otherwise step over the guard page of a stack.
    for (name, value) in
        chosen.iter().chain(&[("enable_probestack", "true"), ("probestack_strategy", "inline")]).chain(more)
    {
        flags.set(name, value).expect("these are Cranelift's settings");
    }
    processor.finish(settings::Flags::new(flags)).map_err(describe)
}

fn describe(error: impl std::fmt::Debug) -> String {
    format!("Cranelift failed: {error:?}")
}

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

impl Memory {
    /// Functions reach one another by offsets of 32 bits, so all go into one range of addresses. Only the part of that
    /// which they fill takes memory.
    fn new(module: &Module) -> Result<Memory, String> {
        let mut operands = 0;
        for function in &module.functions {
            function.walk(function.body, &mut |op| operands += 1 + op.operands.len());
        }
        let bytes = (LEAST_ROOM * (1 + module.functions.len()) + ROOM_PER_OPERAND * operands).min(1 << 30);
        let mut builder = JITBuilder::with_isa(HOST.clone()?, default_libcall_names());
        builder.memory_provider(Box::new(ArenaMemoryProvider::new_with_size(bytes).map_err(describe)?));
        Ok(Memory(Some(JITModule::new(builder))))
    }

    fn jit(&mut self) -> &mut JITModule {
        self.0.as_mut().expect("only a drop takes it")
    }
}

pub fn compile(module: &Module) -> Result<Native, String> {
    let mut memory = Memory::new(module)?;
    let mut translator = Translator::new(memory.jit(), None)?;
    let (kernel, messages) = (translator.add(module)?, translator.messages);
    memory.jit().finalize_definitions().map_err(describe)?;
    // SAFETY: every function was declared with the signature of `Entry`, in the host's C convention.
    let entry = unsafe { std::mem::transmute::<*const u8, EntryPoint>(memory.jit().get_finalized_function(kernel)) };
    Ok(Native { entry, messages, _memory: Box::new(memory) })
}

pub fn list(module: &Module, listing: Listing) -> Result<String, String> {
    let mut memory = Memory::new(module)?;
    let mut translator = Translator::new(memory.jit(), Some(listing))?;
    translator.add(module)?;
    Ok(translator.text)
}

/// Defines functions in memory or in an object file.
struct Translator<'a> {
    output: &'a mut dyn cranelift_module::Module,
    context: cranelift_codegen::Context,
    scratch: FunctionBuilderContext,
    hints: Option<Hints>,
    poller: Option<FuncId>,
    messages: Vec<Arc<str>>,
    listing: Option<Listing>,
    text: String,
}

impl<'a> Translator<'a> {
    fn new(output: &'a mut dyn cranelift_module::Module, listing: Option<Listing>) -> Result<Translator<'a>, String> {
        Ok(Translator {
            context: output.make_context(),
            scratch: FunctionBuilderContext::new(),
            hints: Hints::define(output)?,
            poller: None,
            messages: Vec::new(),
            listing,
            text: String::new(),
            output,
        })
    }

    /// Returns the module's first function.
    fn add(&mut self, module: &Module) -> Result<FuncId, String> {
        if polls(module) {
            let signature =
                Signature { params: vec![AbiParam::new(types::I64)], ..Signature::new(CallConv::PreserveAll) };
            let id = self.output.declare_anonymous_function(&signature).map_err(describe)?;
            self.define(id, "poll", &[], |emitter, _| {
                emit_poller(emitter);
                emitter.builder.ins().return_(&[]);
            })?;
            self.poller = Some(id);
        }
        let signature = words_signature(self.output, 3);
        let declare = |_| self.output.declare_anonymous_function(&signature).map_err(describe);
        let ids: Vec<FuncId> = module.functions.iter().map(declare).collect::<Result<_, _>>()?;
        for (function, &id) in module.functions.iter().zip(&ids) {
            self.define(id, &function.name, &ids, |emitter, messages| emit(emitter, module, function, messages))?;
        }
        Ok(ids[0])
    }

    /// `ids` are the functions that `body` can take the address of.
    fn define(
        &mut self,
        id: FuncId,
        name: &str,
        ids: &[FuncId],
        body: impl FnOnce(&mut Clif, &mut Vec<Arc<str>>),
    ) -> Result<(), String> {
        let context = &mut self.context;
        context.clear();
        context.func.signature = self.output.declarations().get_function_decl(id).signature.clone();
        let builder = FunctionBuilder::new(&mut context.func, &mut self.scratch);
        let mut emitter = Clif { builder, output: self.output, ids, hints: self.hints, poller: self.poller };
        body(&mut emitter, &mut self.messages);
        emitter.builder.seal_all_blocks();
        emitter.builder.finalize(emitter.output.target_config());
        if self.listing == Some(Listing::Ir) {
            self.text += &format!("; {name}\n{}\n", context.func.display());
        }
        context.set_disasm(self.listing == Some(Listing::Assembly));
        self.output.define_function(id, context).map_err(describe)?;
        if let Some(assembly) = context.compiled_code().and_then(|code| code.vcode.as_ref()) {
            self.text += &format!("{name}:\n{assembly}\n");
        }
        Ok(())
    }
}
