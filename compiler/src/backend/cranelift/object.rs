//! Object files from Cranelift.

use cranelift_codegen::ir::{InstBuilder, types};
use cranelift_codegen::settings::Configurable;
use cranelift_module::{DataDescription, FuncId, Linkage, Module, default_libcall_names};
use cranelift_object::object::write::{self, Comdat, StandardSection, Symbol, SymbolId, SymbolSection};
use cranelift_object::object::{BinaryFormat, ComdatKind, SectionFlags, SymbolFlags, SymbolKind, SymbolScope, elf};
use cranelift_object::{ObjectBuilder, ObjectModule};
use sparsec_runtime::exec::object::ENTER;
use sparsec_runtime::exec::object::Instructions::{V2, V3, V4};

use super::emitter::{Clif, words_signature};
use super::{Translator, describe, target};
use crate::backend::{Fingerprint, Object};

pub fn write(Object { modules, mut manifest, exports, fingerprint, cpu }: Object) -> Result<Vec<u8>, String> {
    let mut processor = cranelift_native::builder_with_options(false)?;
    // Cranelift's own sets of these names leave out AVX and AVX-512F, and so would call a function for each multiply-add.
    let settings = [(V2, "x86-64-v2"), (V3, "x86-64-v3"), (V3, "has_avx"), (V4, "x86-64-v4"), (V4, "has_avx512f")];
    for (_, setting) in settings.into_iter().filter(|own| own.0 <= cpu.instructions) {
        processor.enable(setting).map_err(describe)?;
    }
    let target = target(processor, &[("is_pic", "true")])?;
    let mut output =
        ObjectModule::new(ObjectBuilder::new(target, "sparsec", default_libcall_names()).map_err(describe)?);
    let data = output.declare_anonymous_data(true, false).map_err(describe)?;
    let enter = output.declare_function(ENTER, Linkage::Import, &words_signature(&output, 3)).map_err(describe)?;
    // As an import, it is reached through the table that lets a program's copy take the place of a shared library's.
    let hash = output.declare_data(&fingerprint.symbol, Linkage::Import, false, false).map_err(describe)?;
    let addresses = |emitter: &mut Clif| {
        let [data, hash] = [data, hash].map(|id| {
            let symbol = emitter.output.declare_data_in_func(id, emitter.builder.func);
            emitter.builder.ins().symbol_value(types::I64, symbol)
        });
        let enter = emitter.output.declare_func_in_func(enter, emitter.builder.func);
        [data, emitter.builder.ins().func_addr(types::I64, enter), hash]
    };

    let mut translator = Translator::new(&mut output, None)?;
    let entries: Vec<FuncId> = modules.iter().map(|module| translator.add(module)).collect::<Result<_, _>>()?;
    // These run before the processor is checked. They only move words, which takes no later instruction.
    for export in &exports {
        let signature = words_signature(translator.output, export.arguments);
        let id = translator.output.declare_function(&export.name, Linkage::Export, &signature).map_err(describe)?;
        translator.define(id, &export.name, &entries, |emitter, _| {
            export.emit(emitter, entries.len(), fingerprint, addresses)
        })?;
    }
    manifest.messages = translator.messages;
    let mut contents = DataDescription::new();
    contents.define(manifest.to_bytes().into());
    contents.set_align(8);
    output.define_data(data, &contents).map_err(describe)?;
    let mut product = output.finish();
    let symbol = product.data_symbol(hash);
    define(&mut product.object, symbol, fingerprint);
    product.emit().map_err(describe)
}

/// Gives the `symbol` of a `fingerprint` its value, and its group.
fn define(file: &mut write::Object, symbol: SymbolId, fingerprint: &Fingerprint) {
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
