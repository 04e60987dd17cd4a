//! The cost of straight-line code on a tile's processor, in *slots*. A slot is one worker's turn to issue instructions.
//!
//! A slot issues one instruction to each of two pipelines: the main one for memory and scalar integers, and the
//! arithmetic one for floats and vectors. The busier pipeline sets the time. Casts and constants are free, since they
//! fold into the instructions that use them.

use sparsec_dialects::{Function, NumberKind, OpData, Opcode, Region, Scalar, Type};

use crate::simulator::Processor;

/// The slots for one execution of the operations directly in `region`, without those in nested regions.
pub fn region_slots(function: &Function, region: Region, processor: &Processor) -> f64 {
    let ops = || function[region].ops.iter().map(|&op| &function[op]);
    // An innermost loop advances its addresses as part of its loads, and its branch is free.
    let is_innermost = ops().all(|op| op.regions.is_empty() && op.opcode != Opcode::Matmul);
    let loaded = ops().filter(|op| op.opcode == Opcode::Load).map(|op| function.ty(op.results[0]).element());
    let floats = loaded.filter(|element| element.kind() == NumberKind::Float);
    let float_bytes = floats.map(|element| if processor.has(element) { element.bytes() } else { 4 }).max().unwrap_or(4);
    let (mut main, mut arithmetic) = (f64::from(!is_innermost), 0.0);
    for op in ops() {
        let ty = operating_type(function, op);
        let (element, lanes) = (ty.element(), f64::from(ty.lanes()));
        let slots_at_width =
            |bytes: usize, width: u64| if lanes > 1.0 { lanes * bytes as f64 / width as f64 } else { 1.0 };
        match op.opcode {
            Opcode::Const | Opcode::Cast | Opcode::Bitcast | Opcode::Splat | Opcode::Prefetch => {}
            Opcode::Load => main += slots_at_width(element.bytes(), processor.load_bytes),
            Opcode::Store => main += slots_at_width(element.bytes(), processor.store_bytes),
            Opcode::For | Opcode::While | Opcode::Allocate | Opcode::Grow => main += processor.loop_slots as f64,
            Opcode::Math => arithmetic += processor.emulated_slots as f64,
            Opcode::ReduceLanes => arithmetic += lanes.log2(),
            Opcode::Add | Opcode::Sub | Opcode::Mul if is_innermost && element == Scalar::Index => {}
            opcode if !opcode.is_pure() => main += 1.0,
            _ if !processor.has(element) && element.bytes() > 4 => {
                arithmetic += lanes * processor.emulated_slots as f64
            }
            _ if element.kind() == NumberKind::Float => {
                arithmetic += slots_at_width(float_bytes.min(4), processor.vector_bytes)
            }
            _ if lanes > 1.0 => arithmetic += slots_at_width(4, processor.vector_bytes),
            _ => main += 1.0,
        }
    }
    f64::max(main, arithmetic).ceil()
}

/// The type that an operation works on.
fn operating_type<'f>(function: &'f Function, op: &OpData) -> &'f Type {
    let value = match op.opcode {
        Opcode::Store | Opcode::Compare | Opcode::ReduceLanes => op.operands.first(),
        _ => op.results.first(),
    };
    value.map_or(&Type::INDEX, |&value| function.ty(value))
}
