//! Writes an object file with LLVM: the code of each module, the exported functions, the manifest and the fingerprint.

use inkwell::module::Linkage;
use inkwell::targets::{FileType, TargetMachine};
use sparsec_runtime::exec::object::{ENTER, InstructionSet};

use super::emitter::{LlvmEmitter, entry_type};
use super::{PrefetchLocality, with_unit};
use crate::Error;
use crate::backend::ObjectContents;
use crate::backend::object::ExportSymbols;

pub fn write(
    ObjectContents { modules, mut manifest, exports, fingerprint, cpu }: ObjectContents,
) -> Result<Vec<u8>, Error> {
    // The exported functions run before the library has checked the processor. So the unit targets the baseline
    // instruction set, and only the functions of the plans get a `target-cpu`.
    with_unit(Some(InstructionSet::Base.name()), |unit| {
        let word = unit.context.i64_type();
        // These symbols are declared first, so that they keep their names even if one of the kernel's functions has the
        // same one.
        let enter = unit.module.add_function(ENTER, entry_type(unit.context), None).as_global_value();
        let hash = unit.module.add_global(word, None, &fingerprint.symbol);
        hash.set_initializer(&word.const_int(fingerprint.hash, false));
        hash.set_comdat(unit.module.get_or_insert_comdat(&fingerprint.group));
        let declarations = Vec::from_iter(exports.iter().map(|export| {
            unit.declare(
                &export.name,
                word.fn_type(&vec![word.into(); export.argument_count], false),
                Linkage::External,
            )
        }));
        let tuning = cpu.name.map_or_else(|| TargetMachine::get_host_cpu_name().to_string(), String::from);
        unit.prefetch_locality = PrefetchLocality::for_cpu(&tuning);
        let mut kernels = Vec::new();
        for (module_index, module) in modules.iter().enumerate() {
            let functions =
                unit.add_module(module, &format!("{}.code{module_index}", manifest.symbol), Linkage::Internal);
            for &function in &functions {
                unit.set_attribute(function, "target-cpu", cpu.instructions.name());
                unit.set_attribute(function, "tune-cpu", &tuning);
            }
            kernels.push(functions[0]);
        }

        manifest.messages = std::mem::take(&mut unit.messages);
        let bytes = unit.context.const_string(&manifest.to_bytes(), false);
        let manifest_data = unit.module.add_global(bytes.get_type(), None, "sparsec.manifest");
        manifest_data.set_initializer(&bytes);
        manifest_data.set_linkage(Linkage::Internal);
        manifest_data.set_alignment(8);
        for (export, function) in exports.iter().zip(declarations) {
            let mut emitter = LlvmEmitter::new(unit.context, &unit.module, &kernels, function, unit.prefetch_locality);
            export.emit(&mut emitter, kernels.len(), fingerprint, |_| {
                let [manifest, enter, hash] =
                    [manifest_data, enter, hash].map(|global| global.as_pointer_value().into());
                ExportSymbols { manifest, enter, hash }
            });
        }
        unit.generate_code(FileType::Object)
    })
}
