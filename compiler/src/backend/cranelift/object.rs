//! Writes an object file with Cranelift: the code of each module, the exported functions, the manifest and the
//! fingerprint.

use cranelift_codegen::ir::{InstBuilder, types};
use cranelift_codegen::settings::Configurable;
use cranelift_module::{DataDescription, FuncId, Linkage, Module, default_libcall_names};
use cranelift_object::object::write::{self, Comdat, StandardSection, Symbol, SymbolId, SymbolSection};
use cranelift_object::object::{BinaryFormat, ComdatKind, SectionFlags, SymbolFlags, SymbolKind, SymbolScope, elf};
use cranelift_object::{ObjectBuilder, ObjectModule};
use sparsec_runtime::exec::object::ENTER;
use sparsec_runtime::exec::object::InstructionSet::{V2, V3, V4};

use super::emitter::{CraneliftEmitter, words_signature};
use super::{CraneliftTranslator, configure_isa, describe, module_error, unsuitable_host};
use crate::Error;
use crate::backend::object::ExportSymbols;
use crate::backend::{Fingerprint, ObjectContents};

pub fn write(
    ObjectContents { modules, mut manifest, exports, fingerprint, cpu }: ObjectContents,
) -> Result<Vec<u8>, Error> {
    let mut processor = cranelift_native::builder_with_options(false).map_err(unsuitable_host)?;
    // Cranelift's presets for these levels leave out AVX and AVX-512F. Without those, each multiply-add would be a
    // call.
    let settings = [(V2, "x86-64-v2"), (V3, "x86-64-v3"), (V3, "has_avx"), (V4, "x86-64-v4"), (V4, "has_avx512f")];
    for (_, setting) in settings.into_iter().filter(|&(level, _)| level <= cpu.instructions) {
        processor.enable(setting).map_err(|error| Error::Bug(describe(error)))?;
    }
    let isa = configure_isa(processor, &[("is_pic", "true")])?;
    // This fails only where Cranelift cannot write the host's kind of object file.
    let builder = ObjectBuilder::new(isa, "sparsec", default_libcall_names());
    let mut output = ObjectModule::new(builder.map_err(|error| Error::Unsupported(describe(error)))?);
    let manifest_data = output.declare_anonymous_data(true, false).map_err(module_error)?;
    let enter = output.declare_function(ENTER, Linkage::Import, &words_signature(&output, 3)).map_err(module_error)?;
    // The hash is declared as an import, though it is defined below, so that the code reads it through the global
    // offset table. In a shared library, the code then sees the program's copy of the symbol.
    let hash = output.declare_data(&fingerprint.symbol, Linkage::Import, false, false).map_err(module_error)?;
    let emit_symbols = |emitter: &mut CraneliftEmitter| {
        let [manifest, hash] = [manifest_data, hash].map(|id| {
            let symbol = emitter.output.declare_data_in_func(id, emitter.builder.func);
            emitter.builder.ins().symbol_value(types::I64, symbol)
        });
        let enter = emitter.output.declare_func_in_func(enter, emitter.builder.func);
        ExportSymbols { manifest, enter: emitter.builder.ins().func_addr(types::I64, enter), hash }
    };

    let mut translator = CraneliftTranslator::new(&mut output, None)?;
    let kernels: Vec<FuncId> = modules.iter().map(|module| translator.add_module(module)).collect::<Result<_, _>>()?;
    // The exported functions run before the library has checked the processor. That is safe, because they only move and
    // add words, which needs no instruction beyond the baseline.
    for export in &exports {
        let signature = words_signature(translator.output, export.argument_count);
        let id = translator.output.declare_function(&export.name, Linkage::Export, &signature).map_err(module_error)?;
        translator.define(id, &export.name, &kernels, |emitter, _| {
            export.emit(emitter, kernels.len(), fingerprint, emit_symbols)
        })?;
    }
    manifest.messages = translator.messages;
    let mut contents = DataDescription::new();
    contents.define(manifest.to_bytes().into());
    contents.set_align(8);
    output.define_data(manifest_data, &contents).map_err(module_error)?;
    let mut product = output.finish();
    let symbol = product.data_symbol(hash);
    define_fingerprint(&mut product.object, symbol, fingerprint);
    product.emit().map_err(|error| Error::Bug(describe(error)))
}

/// Defines `symbol` as the fingerprint's hash. In an ELF file, also puts the symbol in the fingerprint's COMDAT group.
fn define_fingerprint(file: &mut write::Object, symbol: SymbolId, fingerprint: &Fingerprint) {
    let section = file.add_subsection(StandardSection::ReadOnlyData, fingerprint.symbol.as_bytes());
    (file.symbol_mut(symbol).kind, file.symbol_mut(symbol).scope) = (SymbolKind::Data, SymbolScope::Dynamic);
    let value = file.add_symbol_data(symbol, section, &fingerprint.hash.to_ne_bytes(), 8);
    if file.format() == BinaryFormat::Elf {
        file.section_mut(section).flags = SectionFlags::Elf { sh_flags: (elf::SHF_ALLOC | elf::SHF_GROUP).into() };
        let name = file.add_symbol(Symbol {
            name: fingerprint.group.clone().into(),
            value,
            size: 0,
            kind: SymbolKind::Label,
            scope: SymbolScope::Compilation,
            weak: false,
            section: SymbolSection::Section(section),
            flags: SymbolFlags::None,
        });
        file.add_comdat(Comdat { kind: ComdatKind::Any, symbol: name, sections: vec![section] });
    }
}
