//! Compiles GPU kernels for AMD's gfx942. Control flow and arithmetic are translated as for a CPU. This file declares
//! the kernels, and `ops` has the operations of the `gpu` dialect.

mod matrix_cores;
mod ops;

use std::sync::Arc;

use inkwell::AddressSpace;
use inkwell::module::Linkage;
use inkwell::support::LLVMString;
use inkwell::targets::{FileType, TargetTriple};
use inkwell::types::BasicMetadataTypeEnum;
use sparsec_dialects::{Function, Module, Opcode, Scalar, Type};
use sparsec_runtime::gpu::hip::PROCESSOR;

use self::ops::KernelOps;
use super::emitter::{LlvmEmitter, LlvmValue, expect_built};
use super::loader::library_for_amdgpu;
use super::{LlvmUnit, with_unit_for};
use crate::Error;
use crate::backend::CodeListing;
use crate::backend::emitter::Emitter;
use crate::backend::gpu_kernels::{CodeObject, can_fail, kernels, symbol};
use crate::backend::translate::emit_kernel;

/// LLVM's number for the calling convention `amdgpu_kernel`.
const KERNEL_CONVENTION: u32 = 91;

/// LLVM's numbers for the GPU's address spaces.
const GLOBAL: u16 = 1;
const SHARED: u16 = 3;

/// Version 5 of the code object is the one that every ROCm for gfx942 loads.
const CODE_OBJECT_VERSION: u64 = 500;

pub fn compile(module: &Module) -> Result<CodeObject, Error> {
    with_kernels(module, |unit| {
        Ok(CodeObject { bytes: unit.generate_code(FileType::Object)?, messages: std::mem::take(&mut unit.messages) })
    })
}

pub fn list(module: &Module, listing: CodeListing) -> Result<String, Error> {
    with_kernels(module, |unit| unit.list(listing))
}

/// Calls `finish` with a unit that has the kernels of `module`.
fn with_kernels<T>(module: &Module, finish: impl FnOnce(&mut LlvmUnit) -> Result<T, LLVMString>) -> Result<T, Error> {
    library_for_amdgpu()?;
    with_unit_for(TargetTriple::create("amdgcn-amd-amdhsa"), PROCESSOR, "", |unit| {
        let version = unit.context.i32_type().const_int(CODE_OBJECT_VERSION, false);
        unit.module.add_basic_value_flag("amdhsa_code_object_version", inkwell::module::FlagBehavior::Error, version);
        let mut messages = Vec::new();
        kernels(module).for_each(|kernel| add_kernel(unit, module, kernel, &mut messages));
        unit.messages = messages;
        finish(unit)
    })
}

/// Adds `kernel` as a function with a 64-bit parameter for each of its own but the first, and one for the status buffer
/// if it can fail.
fn add_kernel(unit: &LlvmUnit, module: &Module, kernel: &Function, messages: &mut Vec<Arc<str>>) {
    let (context, block_size) = (unit.context, kernel.attributes.gpu_block_size.unwrap_or(1));
    let mut types = kernel.types(&kernel.params()[1..]).to_vec();
    types.extend(can_fail(kernel).then_some(Type::Buffer(Scalar::I64)));
    let param_type = |ty: &Type| -> BasicMetadataTypeEnum {
        if ty.is_numeric() { context.i64_type().into() } else { context.ptr_type(AddressSpace::from(GLOBAL)).into() }
    };
    let signature = context.void_type().fn_type(&Vec::from_iter(types.iter().map(param_type)), false);
    let function = unit.module.add_function(&symbol(kernel), signature, Some(Linkage::External));
    function.set_call_conventions(KERNEL_CONVENTION);
    unit.set_attribute(function, "amdgpu-flat-work-group-size", &format!("{block_size},{block_size}"));
    // LLVM's IR passes would find that the kernel needs none of these, each of which takes registers or set-up.
    let unused = ["dispatch-ptr", "queue-ptr", "dispatch-id", "implicitarg-ptr", "hostcall-ptr", "heap-ptr"];
    let other_axes = ["workitem-id-y", "workitem-id-z", "workgroup-id-y", "workgroup-id-z"];
    for input in unused.into_iter().chain(other_axes) {
        unit.set_attribute(function, &format!("amdgpu-no-{input}"), "");
    }

    let mut emitter = LlvmEmitter::new(context, &unit.module, &[], function, unit.prefetch_locality);
    let words = emitter.start_function();
    let [block, local] = ["workgroup", "workitem"].map(|id| {
        let number = emitter.call_intrinsic(&format!("llvm.amdgcn.{id}.id.x"), &[], &[]).expect("it has a result");
        emitter.cast(number, Scalar::U32, &Type::INDEX)
    });
    let size = emitter.integer(block_size, &Type::INDEX);
    let thread =
        emitter.binary(Opcode::Add, emitter.binary(Opcode::Mul, block, size, Scalar::Index), local, Scalar::Index);
    let arguments = words.iter().zip(&types).map(|(&word, ty)| from_word(&emitter, word, ty));
    let params = Vec::from_iter([thread].into_iter().chain(arguments));

    let mut ops = KernelOps { kernel, local, status: params.get(kernel.params().len()).copied(), messages };
    emit_kernel(&mut emitter, module, kernel, &params, &mut |emitter, op, operands| ops.emit(emitter, op, operands));
    expect_built(emitter.builder.build_return(None));
}

/// The value of type `ty` whose bits are the lowest of `word`. A pointer is returned as it is.
fn from_word<'c>(emitter: &LlvmEmitter<'_, 'c>, word: LlvmValue<'c>, ty: &Type) -> LlvmValue<'c> {
    match ty.element() {
        _ if !ty.is_numeric() => word,
        Scalar::F32 => reinterpret(emitter, emitter.cast(word, Scalar::U64, &Scalar::U32.into()), ty),
        Scalar::F64 => reinterpret(emitter, word, ty),
        _ => emitter.cast(word, Scalar::U64, ty),
    }
}

/// The bits of `value` as a `ty`, which has as many.
fn reinterpret<'c>(emitter: &LlvmEmitter<'_, 'c>, value: LlvmValue<'c>, ty: &Type) -> LlvmValue<'c> {
    emitter.convert(inkwell::values::InstructionOpcode::BitCast, value, emitter.llvm_type(ty))
}

/// The lanes of a vector, or a scalar alone.
fn lanes_of<'c>(emitter: &LlvmEmitter<'_, 'c>, value: LlvmValue<'c>) -> Vec<LlvmValue<'c>> {
    let LlvmValue::VectorValue(vector) = value else { return vec![value] };
    let lane = |lane: u32| emitter.context.i32_type().const_int(lane.into(), false);
    (0..vector.get_type().get_size())
        .map(|at| expect_built(emitter.builder.build_extract_element(vector, lane(at), "")))
        .collect()
}

/// The value of type `ty` that has these `lanes`.
fn from_lanes<'c>(emitter: &LlvmEmitter<'_, 'c>, lanes: &[LlvmValue<'c>], ty: &Type) -> LlvmValue<'c> {
    if let [scalar] = *lanes {
        return scalar;
    }
    let insert = |vector, (at, &lane)| {
        expect_built(emitter.builder.build_insert_element(
            vector,
            lane,
            emitter.context.i32_type().const_int(at, false),
            "",
        ))
    };
    (0..).zip(lanes).fold(emitter.llvm_type(ty).into_vector_type().get_undef(), insert).into()
}
