//! The Cranelift back end. It is built into every copy of sparsec, so kernels run where there is no LLVM. It compiles
//! quickly, but its vectors have only 128 bits.

mod emitter;
pub mod hints;
mod object;

use std::sync::{Arc, LazyLock};

use cranelift_codegen::CodegenError;
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, types};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{ArenaMemoryProvider, JITBuilder, JITModule};
use cranelift_module::{FuncId, ModuleError, default_libcall_names};
use sparsec_dialects::Module;
use sparsec_runtime::EntryPoint;

use self::emitter::{CraneliftEmitter, words_signature};
use self::hints::HintStubs;
pub use self::object::write;
use super::translate::{emit_function, emit_poller, needs_poller};
use super::{CodeListing, NativeCode, limit_error};
use crate::Error;

/// The address space to reserve for each function. It is far more than the code takes.
const BYTES_PER_FUNCTION: usize = 64 << 10;
/// The further address space to reserve for each operation and each operand, which is also far more than they take.
const BYTES_PER_OPERAND: usize = 512;

static HOST_ISA: LazyLock<Result<OwnedTargetIsa, Error>> =
    LazyLock::new(|| configure_isa(cranelift_native::builder().map_err(unsuitable_host)?, &[]));

fn configure_isa(processor: isa::Builder, extra_flags: &[(&str, &str)]) -> Result<OwnedTargetIsa, Error> {
    let mut flags = settings::builder();
    // Cranelift's optimiser is off. Our passes have already done its work, and it sinks arithmetic below all the loads
    // of a register tile, which makes the tile spill.
    let enable_verifier = if cfg!(debug_assertions) { "true" } else { "false" };
    let base_flags = [("opt_level", "none"), ("enable_verifier", enable_verifier), ("unwind_info", "false")];
    // Without stack probes, a frame with many spills could step over the stack's guard page.
    let probe_flags = [("enable_probestack", "true"), ("probestack_strategy", "inline")];
    for (name, value) in base_flags.iter().chain(&probe_flags).chain(extra_flags) {
        flags.set(name, value).expect("these are Cranelift's settings");
    }
    processor.finish(settings::Flags::new(flags)).map_err(|error| Error::Bug(describe(error)))
}

fn describe(error: impl std::fmt::Debug) -> String {
    format!("Cranelift failed: {error:?}")
}

/// The error for a host whose architecture Cranelift does not support, or whose processor is too old for it.
fn unsuitable_host(message: &str) -> Error {
    Error::MissingTarget(message.into())
}

/// Converts an error from Cranelift. It is a bug of ours, unless the code is too large or memory has run out.
fn module_error(error: ModuleError) -> Error {
    match error {
        ModuleError::Allocation { .. }
        | ModuleError::Compilation(CodegenError::ImplLimitExceeded | CodegenError::CodeTooLarge) => {
            limit_error(describe(error))
        }
        _ => Error::Bug(describe(error)),
    }
}

/// Owns a kernel's executable memory, and frees it when dropped, which a bare `JITModule` does not.
struct CraneliftMemory(Option<JITModule>);

// SAFETY: the module cannot be reached through a shared reference to a `CraneliftMemory`.
unsafe impl Sync for CraneliftMemory {}

impl Drop for CraneliftMemory {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: the only pointer into the code is in the `NativeCode` that owns `self`. A running call borrows
            // that, so no call is running.
            unsafe { module.free_memory() };
        }
    }
}

impl CraneliftMemory {
    /// Reserves one contiguous range of addresses for all the functions of `module`, because they refer to each other
    /// by 32-bit offsets. Only the part of the range that they fill takes physical memory.
    fn new(module: &Module) -> Result<CraneliftMemory, Error> {
        let mut operands = 0;
        for function in &module.functions {
            function.walk(function.body, &mut |op| operands += 1 + op.operands.len());
        }
        let bytes = (BYTES_PER_FUNCTION * (1 + module.functions.len()) + BYTES_PER_OPERAND * operands).min(1 << 30);
        let mut builder = JITBuilder::with_isa(HOST_ISA.clone()?, default_libcall_names());
        let arena = ArenaMemoryProvider::new_with_size(bytes).map_err(|error| limit_error(describe(error)))?;
        builder.memory_provider(Box::new(arena));
        Ok(CraneliftMemory(Some(JITModule::new(builder))))
    }

    fn jit(&mut self) -> &mut JITModule {
        self.0.as_mut().expect("only a drop takes it")
    }
}

pub fn compile(module: &Module) -> Result<NativeCode, Error> {
    let mut memory = CraneliftMemory::new(module)?;
    let mut translator = CraneliftTranslator::new(memory.jit(), None)?;
    let (kernel, messages) = (translator.add_module(module)?, translator.messages);
    memory.jit().finalize_definitions().map_err(module_error)?;
    // SAFETY: every function was declared with the signature of `EntryPoint`, in the host's C calling convention.
    let entry = unsafe { std::mem::transmute::<*const u8, EntryPoint>(memory.jit().get_finalized_function(kernel)) };
    Ok(NativeCode { entry, messages, _memory: Box::new(memory) })
}

pub fn list(module: &Module, listing: CodeListing) -> Result<String, Error> {
    let mut memory = CraneliftMemory::new(module)?;
    let mut translator = CraneliftTranslator::new(memory.jit(), Some(listing))?;
    translator.add_module(module)?;
    Ok(translator.listing_text)
}

/// Compiles functions into a Cranelift module, which is either executable memory or an object file.
struct CraneliftTranslator<'a> {
    output: &'a mut dyn cranelift_module::Module,
    context: cranelift_codegen::Context,
    builder_context: FunctionBuilderContext,
    hints: Option<HintStubs>,
    /// The function that a `loop.poll` calls, once a module has needed it.
    poller: Option<FuncId>,
    messages: Vec<Arc<str>>,
    /// Which form of each function, if any, to append to `listing_text`.
    listing: Option<CodeListing>,
    listing_text: String,
}

impl<'a> CraneliftTranslator<'a> {
    fn new(
        output: &'a mut dyn cranelift_module::Module,
        listing: Option<CodeListing>,
    ) -> Result<CraneliftTranslator<'a>, Error> {
        Ok(CraneliftTranslator {
            context: output.make_context(),
            builder_context: FunctionBuilderContext::new(),
            hints: HintStubs::define(output)?,
            poller: None,
            messages: Vec::new(),
            listing,
            listing_text: String::new(),
            output,
        })
    }

    /// Compiles every function of `module`, and returns the first, which is the kernel.
    fn add_module(&mut self, module: &Module) -> Result<FuncId, Error> {
        if needs_poller(module) {
            let signature =
                Signature { params: vec![AbiParam::new(types::I64)], ..Signature::new(CallConv::PreserveAll) };
            let id = self.output.declare_anonymous_function(&signature).map_err(module_error)?;
            self.define(id, "poll", &[], |emitter, _| {
                emit_poller(emitter);
                emitter.builder.ins().return_(&[]);
            })?;
            self.poller = Some(id);
        }
        let signature = words_signature(self.output, 3);
        let declare = |_| self.output.declare_anonymous_function(&signature).map_err(module_error);
        let function_ids: Vec<FuncId> = module.functions.iter().map(declare).collect::<Result<_, _>>()?;
        for (function, &id) in module.functions.iter().zip(&function_ids) {
            self.define(id, &function.name, &function_ids, |emitter, messages| {
                emit_function(emitter, module, function, messages)
            })?;
        }
        Ok(function_ids[0])
    }

    /// Compiles the declared function `id`, whose instructions `body` emits. `function_ids` lists the functions whose
    /// addresses it may take.
    fn define(
        &mut self,
        id: FuncId,
        name: &str,
        function_ids: &[FuncId],
        body: impl FnOnce(&mut CraneliftEmitter, &mut Vec<Arc<str>>),
    ) -> Result<(), Error> {
        let context = &mut self.context;
        context.clear();
        context.func.signature = self.output.declarations().get_function_decl(id).signature.clone();
        let builder = FunctionBuilder::new(&mut context.func, &mut self.builder_context);
        let mut emitter =
            CraneliftEmitter { builder, output: self.output, function_ids, hints: self.hints, poller: self.poller };
        body(&mut emitter, &mut self.messages);
        emitter.builder.seal_all_blocks();
        emitter.builder.finalize(emitter.output.target_config());
        if self.listing == Some(CodeListing::Ir) {
            self.listing_text += &format!("; {name}\n{}\n", context.func.display());
        }
        context.set_disasm(self.listing == Some(CodeListing::Assembly));
        self.output.define_function(id, context).map_err(module_error)?;
        if let Some(assembly) = context.compiled_code().and_then(|code| code.vcode.as_ref()) {
            self.listing_text += &format!("{name}:\n{assembly}\n");
        }
        Ok(())
    }
}
