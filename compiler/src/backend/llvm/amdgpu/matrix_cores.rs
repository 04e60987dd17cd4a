//! `gpu.wave_mma` as one of LLVM's intrinsics for AMD's matrix cores.

use inkwell::types::BasicTypeEnum;
use inkwell::values::InstructionOpcode::BitCast;
use sparsec_dialects::{Scalar, Type};

use super::{from_lanes, lanes_of};
use crate::backend::emitter::Emitter;
use crate::backend::llvm::emitter::{LlvmEmitter, LlvmValue};

/// Returns the new sums. `operands` are in the operation's order.
pub fn wave_mma<'c>(
    emitter: &mut LlvmEmitter<'_, 'c>,
    element: Scalar,
    operands: &[LlvmValue<'c>],
) -> Vec<LlvmValue<'c>> {
    let (right, left, sums, metadata) = (operands[0], &operands[1..3], &operands[3..7], &operands[7..]);
    let (is_two_of_four, context) = (!metadata.is_empty(), emitter.context);
    let name = match (is_two_of_four, element) {
        (false, Scalar::F16) => "mfma.f32.16x16x16f16",
        (false, Scalar::BF16) => "mfma.f32.16x16x16bf16.1k",
        (false, _) => "mfma.i32.16x16x32.i8",
        (true, Scalar::F16) => "smfmac.f32.16x16x32.f16",
        (true, Scalar::BF16) => "smfmac.f32.16x16x32.bf16",
        (true, _) => "smfmac.i32.16x16x64.i8",
    };
    let factor_type = |words: u32| -> BasicTypeEnum {
        match element {
            Scalar::F16 => context.f16_type().vec_type(2 * words).into(),
            Scalar::BF16 => context.i16_type().vec_type(2 * words).into(),
            _ if is_two_of_four => context.i32_type().vec_type(words).into(),
            _ => context.i64_type().into(),
        }
    };
    let mut arguments = vec![
        emitter.convert(BitCast, from_lanes(emitter, left, &Type::Vector(Scalar::U32, 2)), factor_type(2)),
        emitter.convert(BitCast, right, factor_type(if is_two_of_four { 4 } else { 2 })),
        from_lanes(emitter, sums, &Type::Vector(element.widened(), 4)),
    ];
    arguments.extend(metadata);
    // The rest select no broadcast among lanes, and the lowest bits of the metadata.
    arguments.resize(6, emitter.integer(0, &Scalar::U32.into()));
    lanes_of(emitter, emitter.call_intrinsic(&format!("llvm.amdgcn.{name}"), &[], &arguments).expect("it has a result"))
}
