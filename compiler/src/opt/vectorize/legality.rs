//! Decides whether an operation in a loop's body has a vector form on a machine.

use sparsec_dialects::{
    FindOp, Function, LoadOp, MemoryAccess, NumberKind, OpData, Opcode, Scalar, StoreOp, Type, Value,
};

use crate::analysis::dependence::Varying;
use crate::target::VectorUnit;

/// Whether `op` can be vectorised. Each varying element must have a vector type, and each store must have unit stride.
/// With no gathers, so must every other varying index, and all lanes must take the same branches.
pub fn can_widen(function: &Function, op: &OpData, varying: &Varying, lanes: u32, vectors: &VectorUnit) -> bool {
    let has_vector_type =
        |&value: &Value| function.ty(value).as_scalar().is_some_and(|scalar| vectors.has_vector(scalar, lanes));
    let is_an_index = |&value: &Value| *function.ty(value) == Type::INDEX;
    let has_index_vectors = vectors.has_lane_masks && vectors.has_vector(Scalar::I64, lanes);
    let is_complex = |op: &OpData| op.dyn_cast::<MemoryAccess>().is_some_and(|access| access.part.is_some());
    match op.opcode {
        Opcode::For | Opcode::While | Opcode::If => {
            // An access to complex numbers can be limited by a count of lanes, but not by a mask.
            let mut can_be_masked = op.opcode == Opcode::If && vectors.has_lane_masks;
            op.regions.iter().for_each(|&arm| function.walk(arm, &mut |inner| can_be_masked &= !is_complex(inner)));
            let mut receivers = function.channels(op).into_iter().flat_map(|channel| channel.receivers);
            (varying.has_uniform_control(op) || can_be_masked)
                && receivers.all(|value| !varying.contains(value) || has_vector_type(&value))
        }
        _ if is_complex(op) && varying.any(&op.operands) && !vectors.has_complex_vectors => false,
        _ if let Some(StoreOp { value, buffer, index, .. }) = op.dyn_cast() => {
            !varying.contains(buffer) && varying.has_unit_stride(index) && has_vector_type(&value)
        }
        Opcode::Prefetch => true,
        opcode if opcode.has_side_effect() || !op.regions.is_empty() => false,
        _ if let Some(FindOp { buffer, begin, count, key, window }) = op.dyn_cast() => {
            has_index_vectors
                && window == i64::from(lanes)
                && varying.contains(key)
                && !varying.any(&[buffer, begin, count])
        }
        _ if !varying.any(&op.results) => true,
        _ if let Some(LoadOp { buffer, index, part, .. }) = op.dyn_cast() => {
            let can_gather = has_index_vectors && part.is_none() && !varying.is_written(buffer);
            !varying.contains(buffer)
                && has_vector_type(&op.results[0])
                && (varying.has_unit_stride(index) || can_gather)
        }
        _ if is_an_index(&op.results[0]) && varying.has_unit_stride(op.results[0]) => true,
        Opcode::Cast if is_an_index(&op.results[0]) => {
            has_index_vectors && function.ty(op.operands[0]).element().kind() <= NumberKind::Integer
        }
        Opcode::Add
        | Opcode::Sub
        | Opcode::Mul
        | Opcode::Min
        | Opcode::Max
        | Opcode::Compare
        | Opcode::Select
        | Opcode::Cast => op
            .operands
            .iter()
            .chain(&op.results)
            .all(|value| has_vector_type(value) || has_index_vectors && is_an_index(value)),
        Opcode::ShiftLeft | Opcode::ShiftRight if function.integer_constant(op.operands[1]).is_none() => false,
        opcode => opcode.is_pure() && op.operands.iter().chain(&op.results).all(has_vector_type),
    }
}
