//! Object files from LLVM.

use inkwell::module::Linkage;
use inkwell::targets::{FileType, TargetMachine};
use sparsec_runtime::exec::object::{ENTER, Instructions};

use super::emitter::{LlvmIr, entry_type};
use super::{Cache, translate};
use crate::backend::Object;

pub fn write(Object { modules, mut manifest, exports, fingerprint, cpu }: Object) -> Result<Vec<u8>, String> {
    // The exported functions run before the processor is checked, so only the plans may use its instructions.
    translate(Some(Instructions::Base.name()), |unit| {
        let word = unit.context.i64_type();
        // These come first, to get their names whatever the kernel's own functions are called.
        let enter = unit.module.add_function(ENTER, entry_type(unit.context), None).as_global_value();
        let hash = unit.module.add_global(word, None, &fingerprint.symbol);
        hash.set_initializer(&word.const_int(fingerprint.hash, false));
        hash.set_comdat(unit.module.get_or_insert_comdat(&fingerprint.group));
        let declared = Vec::from_iter(exports.iter().map(|export| {
            unit.declare(&export.name, word.fn_type(&vec![word.into(); export.arguments], false), Linkage::External)
        }));
        let tuning = cpu.name.map_or_else(|| TargetMachine::get_host_cpu_name().to_string(), String::from);
        unit.prefetches_into = Cache::for_prefetches(&tuning);
        let mut entries = Vec::new();
        for (number, module) in modules.iter().enumerate() {
            let functions = unit.add(module, &format!("{}.code{number}", manifest.symbol), Linkage::Internal);
            for &function in &functions {
                unit.set(function, "target-cpu", cpu.instructions.name());
                unit.set(function, "tune-cpu", &tuning);
            }
            entries.push(functions[0]);
        }

        manifest.messages = std::mem::take(&mut unit.messages);
        let bytes = unit.context.const_string(&manifest.to_bytes(), false);
        let data = unit.module.add_global(bytes.get_type(), None, "sparsec.manifest");
        data.set_initializer(&bytes);
        data.set_linkage(Linkage::Internal);
        data.set_alignment(8);
        for (export, function) in exports.iter().zip(declared) {
            let mut emitter = LlvmIr::new(unit.context, &unit.module, &entries, function, unit.prefetches_into);
            export.emit(&mut emitter, entries.len(), fingerprint, |_| {
                [data, enter, hash].map(|own| own.as_pointer_value().into())
            });
        }
        unit.finish(FileType::Object)
    })
}
