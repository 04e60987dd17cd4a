//! The LLVM back end: the host's full vector width. LLVM is loaded at run time, and only selects instructions and
//! allocates registers; its IR passes would take three times as long to redo what ours have done.

mod emitter;
mod jit;
mod loader;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use inkwell::OptimizationLevel;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::module::Linkage;
use inkwell::targets::{CodeModel, FileType, RelocMode, Target, TargetMachine};
use sparsec_dialects::Module;

pub use self::loader::library;
use super::emit::emit;
use super::{Listing, Native};

pub fn compile(module: &Module) -> Result<Native, String> {
    // All kernels share one symbol table.
    static COMPILED: AtomicU64 = AtomicU64::new(0);
    let symbol = format!("sparsec.kernel{}", COMPILED.fetch_add(1, Ordering::Relaxed));
    let (object, messages) =
        translate(module, &symbol, |machine, module| machine.write_to_memory_buffer(module, FileType::Object))?;
    let (entry, memory) = jit::load(object.as_slice(), &symbol)?;
    Ok(Native { entry, messages, _memory: Box::new(memory) })
}

pub fn list(module: &Module, listing: Listing) -> Result<String, String> {
    let (text, _) = translate(module, &module.functions[0].name, |machine, module| match listing {
        Listing::Ir => Ok(module.print_to_string().to_string()),
        Listing::Assembly => {
            let assembly = machine.write_to_memory_buffer(module, FileType::Assembly)?;
            Ok(String::from_utf8_lossy(assembly.as_slice()).trim_end_matches('\0').into())
        }
    })?;
    Ok(text)
}

/// Builds LLVM's module, with the kernel as `symbol`, and hands it to `finish`.
fn translate<T>(
    module: &Module,
    symbol: &str,
    finish: impl FnOnce(&TargetMachine, &inkwell::module::Module) -> Result<T, inkwell::support::LLVMString>,
) -> Result<(T, Vec<Arc<str>>), String> {
    library().map_err(|reason| format!("LLVM was {reason}"))?;
    let describe = |error: inkwell::support::LLVMString| format!("LLVM failed: {}", error.to_string());
    let triple = TargetMachine::get_default_triple();
    let (cpu, features) =
        (TargetMachine::get_host_cpu_name().to_string(), TargetMachine::get_host_cpu_features().to_string());
    let machine = Target::from_triple(&triple)
        .map_err(describe)?
        .create_target_machine(&triple, &cpu, &features, OptimizationLevel::Default, RelocMode::PIC, CodeModel::Small)
        .ok_or("LLVM cannot generate code for this processor")?;

    let context = Context::create();
    let llvm_module = context.create_module("sparsec");
    llvm_module.set_triple(&triple);
    llvm_module.set_data_layout(&machine.get_target_data().get_data_layout());
    let declare = |(number, function): (usize, &sparsec_dialects::Function)| {
        let (name, linkage) =
            if number == 0 { (symbol, Linkage::External) } else { (&*function.name, Linkage::Internal) };
        let declared = llvm_module.add_function(name, emitter::entry_type(&context), Some(linkage));
        declared.add_attribute(
            AttributeLoc::Function,
            context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0),
        );
        // A frame of many spills could otherwise step over the guard page of a stack.
        declared.add_attribute(AttributeLoc::Function, context.create_string_attribute("probe-stack", "inline-asm"));
        declared
    };
    let (functions, mut messages): (Vec<_>, _) =
        (module.functions.iter().enumerate().map(declare).collect(), Vec::new());
    for (function, &own) in module.functions.iter().zip(&functions) {
        emit(&mut emitter::LlvmIr::new(&context, &llvm_module, &functions, own), module, function, &mut messages);
    }
    llvm_module.verify().map_err(describe)?;
    Ok((finish(&machine, &llvm_module).map_err(describe)?, messages))
}
