//! The LLVM back end: the host's full vector width. LLVM is loaded at run time, and only selects instructions and
//! allocates registers; its IR passes would take three times as long to redo what ours have done.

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
use inkwell::targets::{CodeModel, FileType, RelocMode, Target, TargetMachine};
use inkwell::types::FunctionType;
use inkwell::values::FunctionValue;
use inkwell::{AddressSpace, OptimizationLevel};
use sparsec_dialects::Module;

pub use self::loader::library;
pub use self::object::write;
use super::translate::{emit, polls};
use super::{Listing, Native};

pub fn compile(module: &Module) -> Result<Native, String> {
    // All kernels share one symbol table.
    static COMPILED: AtomicU64 = AtomicU64::new(0);
    let symbol = format!("sparsec.kernel{}", COMPILED.fetch_add(1, Ordering::Relaxed));
    let (object, messages) = translate(None, |unit| {
        unit.add(module, &symbol, Linkage::External);
        Ok((unit.finish(FileType::Object)?, std::mem::take(&mut unit.messages)))
    })?;
    let (entry, memory) = jit::load(&object, &symbol)?;
    Ok(Native { entry, messages, _memory: Box::new(memory) })
}

pub fn list(module: &Module, listing: Listing) -> Result<String, String> {
    translate(None, |unit| {
        unit.add(module, &module.functions[0].name, Linkage::External);
        Ok(match listing {
            Listing::Ir => unit.module.print_to_string().to_string(),
            Listing::Assembly => {
                String::from_utf8_lossy(&unit.finish(FileType::Assembly)?).trim_end_matches('\0').into()
            }
        })
    })
}

/// Where a prefetch leaves a line, as the `locality` of `llvm.prefetch`.
#[derive(Clone, Copy)]
enum Cache {
    Outer = 1,
    First = 3,
}

impl Cache {
    /// The outer caches can wait on more lines at once than the first can. But since Zen 4, AMD's cores may drop a prefetch
    /// into them, and such prefetches can be slower than none.
    fn for_prefetches(cpu: &str) -> Cache {
        if cpu.starts_with("znver") { Cache::First } else { Cache::Outer }
    }
}

/// LLVM's module, as it is built.
struct Unit<'c> {
    context: &'c Context,
    module: inkwell::module::Module<'c>,
    machine: TargetMachine,
    prefetches_into: Cache,
    messages: Vec<Arc<str>>,
}

/// Hands an empty unit to `build`. It is for the processor called `cpu`, or else for all that the host has.
fn translate<T>(cpu: Option<&str>, build: impl FnOnce(&mut Unit) -> Result<T, LLVMString>) -> Result<T, String> {
    library().map_err(|reason| format!("LLVM was {reason}"))?;
    let describe = |error: LLVMString| format!("LLVM failed: {}", error.to_string());
    let triple = TargetMachine::get_default_triple();
    let (cpu, features) = match cpu {
        Some(cpu) => (cpu.to_owned(), String::new()),
        None => (TargetMachine::get_host_cpu_name().to_string(), TargetMachine::get_host_cpu_features().to_string()),
    };
    let machine = Target::from_triple(&triple)
        .map_err(describe)?
        .create_target_machine(&triple, &cpu, &features, OptimizationLevel::Default, RelocMode::PIC, CodeModel::Small)
        .ok_or("LLVM cannot generate code for this processor")?;
    let prefetches_into = Cache::for_prefetches(&cpu);
    let context = Context::create();
    let module = context.create_module("sparsec");
    module.set_triple(&triple);
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    build(&mut Unit { context: &context, module, machine, prefetches_into, messages: Vec::new() }).map_err(describe)
}

impl<'c> Unit<'c> {
    fn declare(&self, name: &str, ty: FunctionType<'c>, linkage: Linkage) -> FunctionValue<'c> {
        let function = self.module.add_function(name, ty, Some(linkage));
        let never_unwinds = self.context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0);
        function.add_attribute(AttributeLoc::Function, never_unwinds);
        // A frame of many spills could otherwise step over the guard page of a stack.
        self.set(function, "probe-stack", "inline-asm");
        function
    }

    fn set(&self, function: FunctionValue, key: &str, value: &str) {
        function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
    }

    /// Adds the functions of `module`, with the first as `symbol`.
    fn add(&mut self, module: &Module, symbol: &str, linkage: Linkage) -> Vec<FunctionValue<'c>> {
        let tasks = module.functions[1..].iter().map(|task| (&*task.name, Linkage::Internal));
        let declare = |(name, linkage)| self.declare(name, emitter::entry_type(self.context), linkage);
        let functions: Vec<_> = [(symbol, linkage)].into_iter().chain(tasks).map(declare).collect();
        if polls(module) {
            let ty = self.context.void_type().fn_type(&[self.context.ptr_type(AddressSpace::default()).into()], false);
            let poller = self.declare(emitter::POLLER, ty, Linkage::Internal);
            emitter::LlvmIr::new(self.context, &self.module, &[], poller, self.prefetches_into).poller();
        }
        for (function, &own) in module.functions.iter().zip(&functions) {
            let mut emitter = emitter::LlvmIr::new(self.context, &self.module, &functions, own, self.prefetches_into);
            emit(&mut emitter, module, function, &mut self.messages);
        }
        functions
    }

    fn finish(&self, kind: FileType) -> Result<Vec<u8>, LLVMString> {
        self.module.verify()?;
        Ok(self.machine.write_to_memory_buffer(&self.module, kind)?.as_slice().into())
    }
}
