//! The LLVM back end, which can use the host's widest vectors.
//!
//! LLVM is loaded at run time, by `loader`. Only its code generator runs, to select instructions and allocate
//! registers. Its IR passes would take three times as long, only to redo what our passes have done.

pub mod amdgpu;
mod emitter;
mod jit;
mod loader;
mod object;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::module::Linkage;
use inkwell::support::LLVMString;
use inkwell::targets::{CodeModel, FileType, RelocMode, Target, TargetMachine, TargetTriple};
use inkwell::types::FunctionType;
use inkwell::values::FunctionValue;
use inkwell::{AddressSpace, OptimizationLevel};
use sparsec_dialects::Module;

pub use self::loader::library;
pub use self::object::write;
use super::translate::{emit_function, needs_poller};
use super::{CodeListing, NativeCode, RelocatableCode};
use crate::Error;

pub fn compile(module: &Module) -> Result<NativeCode, Error> {
    static COMPILED: AtomicU64 = AtomicU64::new(0);
    load(&relocatable(module, &COMPILED.fetch_add(1, Ordering::Relaxed).to_string())?)
}

/// Compiles `module` for the host. All the kernels of a process share the linker's symbol table, so `name` must differ
/// from that of any other code.
pub fn relocatable(module: &Module, name: &str) -> Result<RelocatableCode, Error> {
    let symbol = format!("sparsec.kernel.{name}");
    with_unit(None, |unit| {
        unit.add_module(module, &symbol, Linkage::External);
        let (object, messages) = (unit.generate_code(FileType::Object)?, std::mem::take(&mut unit.messages));
        Ok(RelocatableCode { symbol, object, messages })
    })
}

pub fn load(code: &RelocatableCode) -> Result<NativeCode, Error> {
    library()?;
    let (entry, memory) = jit::load(&code.object, &code.symbol)?;
    Ok(NativeCode { entry, messages: code.messages.clone(), _memory: Box::new(memory) })
}

/// All that the code for a module depends on besides the module: LLVM's version, and the processor.
pub fn host_description() -> Result<String, Error> {
    let library = library()?;
    Ok(format!("{library} {} {}", TargetMachine::get_host_cpu_name(), TargetMachine::get_host_cpu_features()))
}

pub fn list(module: &Module, listing: CodeListing) -> Result<String, Error> {
    with_unit(None, |unit| {
        unit.add_module(module, &module.functions[0].name, Linkage::External);
        unit.list(listing)
    })
}

/// Which cache a prefetch brings a line into. The values are those of the `locality` argument of `llvm.prefetch`.
#[derive(Clone, Copy)]
enum PrefetchLocality {
    OuterCaches = 1,
    L1 = 3,
}

impl PrefetchLocality {
    /// The outer caches are preferred, because they can have more misses outstanding than L1 can. But since Zen 4,
    /// AMD's cores may drop a prefetch into them, and such prefetches can be slower than none. So they are on Ice Lake.
    fn for_cpu(cpu: &str) -> PrefetchLocality {
        if ["znver", "icelake"].iter().any(|family| cpu.starts_with(family)) {
            PrefetchLocality::L1
        } else {
            PrefetchLocality::OuterCaches
        }
    }
}

/// An LLVM module under construction, with the target machine that will compile it.
struct LlvmUnit<'c> {
    context: &'c Context,
    module: inkwell::module::Module<'c>,
    machine: TargetMachine,
    prefetch_locality: PrefetchLocality,
    messages: Vec<Arc<str>>,
}

/// Calls `build` with an empty unit for the processor named `cpu`. `None` means the host's processor, with all its
/// features.
fn with_unit<T>(cpu: Option<&str>, build: impl FnOnce(&mut LlvmUnit) -> Result<T, LLVMString>) -> Result<T, Error> {
    library()?;
    let (cpu, features) = match cpu {
        Some(cpu) => (cpu.to_owned(), String::new()),
        None => (TargetMachine::get_host_cpu_name().to_string(), TargetMachine::get_host_cpu_features().to_string()),
    };
    with_unit_for(TargetMachine::get_default_triple(), &cpu, &features, build)
}

/// Calls `build` with an empty unit for any processor. LLVM must have been loaded.
fn with_unit_for<T>(
    triple: TargetTriple,
    cpu: &str,
    features: &str,
    build: impl FnOnce(&mut LlvmUnit) -> Result<T, LLVMString>,
) -> Result<T, Error> {
    let describe = |error: LLVMString| format!("LLVM failed: {}", error.to_string());
    let machine = Target::from_triple(&triple)
        .map_err(|error| Error::MissingTarget(describe(error)))?
        .create_target_machine(&triple, cpu, features, OptimizationLevel::Default, RelocMode::PIC, CodeModel::Small)
        .ok_or_else(|| Error::MissingTarget("LLVM cannot generate code for this processor".into()))?;
    let prefetch_locality = PrefetchLocality::for_cpu(cpu);
    let context = Context::create();
    let module = context.create_module("sparsec");
    module.set_triple(&triple);
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    build(&mut LlvmUnit { context: &context, module, machine, prefetch_locality, messages: Vec::new() })
        .map_err(|error| Error::Bug(describe(error)))
}

impl<'c> LlvmUnit<'c> {
    fn declare(&self, name: &str, ty: FunctionType<'c>, linkage: Linkage) -> FunctionValue<'c> {
        let function = self.module.add_function(name, ty, Some(linkage));
        let never_unwinds = self.context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0);
        function.add_attribute(AttributeLoc::Function, never_unwinds);
        // Without stack probes, a frame with many spills could step over the stack's guard page.
        self.set_attribute(function, "probe-stack", "inline-asm");
        function
    }

    fn set_attribute(&self, function: FunctionValue, key: &str, value: &str) {
        function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
    }

    /// Translates the functions of `module`, and returns them in order. The kernel gets the name `symbol` and this
    /// `linkage`, and the others are internal.
    fn add_module(&mut self, module: &Module, symbol: &str, linkage: Linkage) -> Vec<FunctionValue<'c>> {
        let tasks = module.functions[1..].iter().map(|task| (&*task.name, Linkage::Internal));
        let declare = |(name, linkage)| self.declare(name, emitter::entry_type(self.context), linkage);
        let functions: Vec<_> = [(symbol, linkage)].into_iter().chain(tasks).map(declare).collect();
        if needs_poller(module) {
            let ty = self.context.void_type().fn_type(&[self.context.ptr_type(AddressSpace::default()).into()], false);
            let poller = self.declare(emitter::POLLER, ty, Linkage::Internal);
            emitter::LlvmEmitter::new(self.context, &self.module, &[], poller, self.prefetch_locality).emit_as_poller();
        }
        for (function, &declaration) in module.functions.iter().zip(&functions) {
            let mut emitter =
                emitter::LlvmEmitter::new(self.context, &self.module, &functions, declaration, self.prefetch_locality);
            emit_function(&mut emitter, module, function, &mut self.messages);
        }
        functions
    }

    fn list(&self, listing: CodeListing) -> Result<String, LLVMString> {
        Ok(match listing {
            CodeListing::Ir => self.module.print_to_string().to_string(),
            CodeListing::Assembly => {
                String::from_utf8_lossy(&self.generate_code(FileType::Assembly)?).trim_end_matches('\0').into()
            }
        })
    }

    fn generate_code(&self, kind: FileType) -> Result<Vec<u8>, LLVMString> {
        self.module.verify()?;
        Ok(self.machine.write_to_memory_buffer(&self.module, kind)?.as_slice().into())
    }
}
