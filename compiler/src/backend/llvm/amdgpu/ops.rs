//! The operations of the `gpu` dialect in LLVM's IR for AMD's GPUs: shared memory, atomics, barriers and shuffles.

use std::sync::Arc;

use inkwell::AddressSpace;
use inkwell::llvm_sys::core::{
    LLVMBuildAtomicCmpXchgSyncScope, LLVMBuildAtomicRMWSyncScope, LLVMBuildFenceSyncScope, LLVMGetSyncScopeID,
};
use inkwell::llvm_sys::{LLVMAtomicOrdering, LLVMAtomicRMWBinOp};
use inkwell::module::Linkage;
use inkwell::values::{AsValueRef, BasicValue};
use sparsec_dialects::{
    CHUNK_BYTES, Function, GpuAtomicOp, GpuBarrierOp, GpuSharedOp, GpuShuffleOp, GpuWaveMmaOp, OpData, OpView, Opcode,
    Predicate, Reduction, RequireOp, Scalar, Type, WAVE_SIZE,
};

use super::{SHARED, from_lanes, lanes_of, matrix_cores, reinterpret};
use crate::backend::emitter::{Address, Emitter};
use crate::backend::gpu_kernels::STATUS_WORDS;
use crate::backend::llvm::emitter::{LlvmEmitter, LlvmValue, expect_built};

const WORD: Type = Type::Scalar(Scalar::U32);
const RELAXED: LLVMAtomicOrdering = LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;

/// What the operations of one kernel need to know.
pub struct KernelOps<'k, 'c> {
    pub kernel: &'k Function,
    /// The thread's index in its block.
    pub local: LlvmValue<'c>,
    /// The buffer in which a failed check is recorded, if the kernel has a check.
    pub status: Option<LlvmValue<'c>>,
    pub messages: &'k mut Vec<Arc<str>>,
}

impl<'c> KernelOps<'_, 'c> {
    /// Emits `op`, and returns its results.
    pub fn emit(
        &mut self,
        emitter: &mut LlvmEmitter<'_, 'c>,
        op: &OpData,
        operands: &[LlvmValue<'c>],
    ) -> Vec<LlvmValue<'c>> {
        let kernel = self.kernel;
        // The element of the buffer at this position among the operands, whose index is the next operand.
        let element_at = |position: usize| {
            let index = Some((operands[position + 1], kernel.ty(op.operands[position]).element()));
            Address { buffer: operands[position], index, displacement: 0 }
        };
        match op.view() {
            OpView::GpuShared(shared) => return vec![self.allocate_shared(emitter, shared, kernel.ty(op.results[0]))],
            OpView::GpuShuffle(GpuShuffleOp { value, xor_mask, .. }) => {
                return vec![self.shuffle(emitter, operands[0], kernel.ty(value), xor_mask)];
            }
            OpView::GpuAtomic(GpuAtomicOp { value, reduction, part, .. }) => {
                let element = kernel.ty(value).element();
                let displacement = part.map_or(0, |part| part as i32 * element.bytes() as i32);
                return vec![atomic(
                    emitter,
                    Address { displacement, ..element_at(1) },
                    operands[0],
                    reduction,
                    element,
                )];
            }
            OpView::GpuCompareAndSwap(_) => {
                return vec![compare_and_swap(emitter, element_at(2), operands[0], operands[1])];
            }
            OpView::GpuWaveMma(GpuWaveMmaOp { element, .. }) => {
                return matrix_cores::wave_mma(emitter, element, operands);
            }
            OpView::GpuBarrier(GpuBarrierOp { group_size }) => barrier(emitter, group_size),
            OpView::GpuCopy(_) => copy(emitter, element_at(0), element_at(2), operands[4]),
            OpView::GpuAwaitCopies(_) => {}
            OpView::Require(RequireOp { message, .. }) => self.require(emitter, &message, operands[0], &operands[1..]),
            _ => unreachable!("`{}` is not for AMD's GPUs", op.opcode.name()),
        }
        Vec::new()
    }

    /// Declares an array with a slice for each group of the block, and returns this thread's slice.
    fn allocate_shared(&self, emitter: &mut LlvmEmitter<'_, 'c>, shared: GpuSharedOp, ty: &Type) -> LlvmValue<'c> {
        let block_size = self.kernel.attributes.gpu_block_size.unwrap_or(1);
        let group_size = shared.group_size.unwrap_or(block_size).min(block_size);
        let bytes = shared.slice_bytes(ty.element());
        let array_type = emitter.context.i8_type().array_type((block_size / group_size * bytes) as u32);
        let array = emitter.module.add_global(array_type, Some(AddressSpace::from(SHARED)), "shared");
        array.set_linkage(Linkage::Internal);
        array.set_initializer(&array_type.get_undef());
        array.set_alignment(CHUNK_BYTES as u32);
        let [group_size, bytes] = [group_size, bytes].map(|constant| emitter.integer(constant, &Type::INDEX));
        let group = emitter.binary(Opcode::Div, self.local, group_size, Scalar::Index);
        let index = Some((emitter.binary(Opcode::Mul, group, bytes, Scalar::Index), Scalar::U8));
        emitter.pointer(Address { buffer: array.as_basic_value_enum(), index, displacement: 0 }).into()
    }

    /// `ds_bpermute` moves one word, from the lane whose number is a quarter of its address.
    fn shuffle(
        &self,
        emitter: &mut LlvmEmitter<'_, 'c>,
        value: LlvmValue<'c>,
        ty: &Type,
        xor_mask: i64,
    ) -> LlvmValue<'c> {
        let [last, mask, four] = [WAVE_SIZE - 1, xor_mask, 4].map(|constant| emitter.integer(constant, &WORD));
        let (emitter, element) = (&*emitter, ty.element());
        let lane = emitter.binary(Opcode::And, emitter.cast(self.local, Scalar::U64, &WORD), last, Scalar::U32);
        let other = expect_built(emitter.builder.build_binop(inkwell::values::InstructionOpcode::Xor, lane, mask, ""));
        let address = emitter.binary(Opcode::Mul, other, four, Scalar::U32);
        let exchange =
            |word| emitter.call_intrinsic("llvm.amdgcn.ds.bpermute", &[], &[address, word]).expect("it has a result");
        let exchange_lane = |lane| match element.bytes() {
            8 => {
                let halves = Type::Vector(Scalar::U32, 2);
                let words =
                    Vec::from_iter(lanes_of(emitter, reinterpret(emitter, lane, &halves)).into_iter().map(exchange));
                reinterpret(emitter, from_lanes(emitter, &words, &halves), &element.into())
            }
            4 => reinterpret(emitter, exchange(reinterpret(emitter, lane, &WORD)), &element.into()),
            _ => {
                let word = exchange(emitter.cast(lane, Scalar::U16, &WORD));
                emitter.convert(inkwell::values::InstructionOpcode::Trunc, word, lane.get_type())
            }
        };
        from_lanes(emitter, &Vec::from_iter(lanes_of(emitter, value).into_iter().map(exchange_lane)), ty)
    }

    /// Emits a check that records its failure as [`STATUS_WORDS`] describes.
    fn require(
        &mut self,
        emitter: &mut LlvmEmitter<'_, 'c>,
        message: &str,
        holds: LlvmValue<'c>,
        values: &[LlvmValue<'c>],
    ) {
        self.messages.push(message.into());
        let (status, [fails, is_first, done]) =
            (self.status.expect("the kernel can fail"), [(); 3].map(|()| emitter.create_block(&[]).0));
        emitter.set_cold(fails);
        emitter.branch(holds, done, fails);
        emitter.switch_to_block(fails);
        let [none, number] = [0, self.messages.len() as i64].map(|constant| emitter.integer(constant, &Type::INDEX));
        let earlier = compare_and_swap(emitter, Address::at(status, 0), none, number);
        emitter.branch(emitter.compare(Predicate::Equal, earlier, none, Scalar::Index), is_first, done);
        emitter.switch_to_block(is_first);
        for (word, &value) in (1..STATUS_WORDS).zip(values) {
            emitter.store(value, &Type::INDEX, Address::at(status, 8 * word), None);
        }
        emitter.jump(done, &[]);
        emitter.switch_to_block(done);
    }
}

/// LLVM's number for a set of threads that an atomic or a fence is ordered among.
fn scope(emitter: &LlvmEmitter, name: &str) -> u32 {
    // SAFETY: the context is alive, and the name is passed with its length.
    unsafe { LLVMGetSyncScopeID(emitter.context.raw(), name.as_ptr().cast(), name.len()) }
}

/// The lanes of a wave run in lockstep, so a barrier among them only keeps LLVM from moving accesses past it.
fn barrier(emitter: &LlvmEmitter, group_size: i64) {
    let (threads, instruction) = if group_size > WAVE_SIZE {
        ("workgroup", "llvm.amdgcn.s.barrier")
    } else {
        ("wavefront", "llvm.amdgcn.wave.barrier")
    };
    // SAFETY: the builder is positioned in a block, and the name ends in a NUL.
    let fence = |ordering| unsafe {
        LLVMBuildFenceSyncScope(emitter.builder.as_mut_ptr(), ordering, scope(emitter, threads), c"".as_ptr())
    };
    fence(LLVMAtomicOrdering::LLVMAtomicOrderingRelease);
    emitter.call_intrinsic(instruction, &[], &[]);
    fence(LLVMAtomicOrdering::LLVMAtomicOrderingAcquire);
}

/// Copies a chunk through registers, since gfx942 has no copy of 16 bytes that goes on in the background.
fn copy<'c>(
    emitter: &mut LlvmEmitter<'_, 'c>,
    from: Address<LlvmValue<'c>>,
    to: Address<LlvmValue<'c>>,
    is_valid: LlvmValue<'c>,
) {
    let ty = Type::Vector(Scalar::U32, CHUNK_BYTES as u32 / 4);
    let zeros = emitter.integer(0, &ty);
    let select = |emitter: &LlvmEmitter<'_, 'c>, valid, other| {
        expect_built(emitter.builder.build_select::<LlvmValue, _>(is_valid.into_int_value(), valid, other, ""))
    };
    // An invalid copy reads the first chunk, so that no branch keeps the loads of a stage from being in flight
    // together.
    let source = select(emitter, emitter.pointer(from).into(), from.buffer);
    let chunk = emitter.load(&ty, Address::at(source, 0), None);
    emitter.mark_aligned(CHUNK_BYTES as u32);
    emitter.store(select(emitter, chunk, zeros), &ty, to, None);
    emitter.mark_aligned(CHUNK_BYTES as u32);
}

/// Combines `value` into an element, and returns what was there before.
fn atomic<'c>(
    emitter: &LlvmEmitter<'_, 'c>,
    address: Address<LlvmValue<'c>>,
    value: LlvmValue<'c>,
    reduction: Reduction,
    element: Scalar,
) -> LlvmValue<'c> {
    use LLVMAtomicRMWBinOp::*;
    let by_type = |float, signed, unsigned| match element {
        _ if element.is_float() => float,
        _ if element.is_signed_integer() => signed,
        _ => unsigned,
    };
    let operation = match reduction {
        Reduction::Sum => by_type(LLVMAtomicRMWBinOpFAdd, LLVMAtomicRMWBinOpAdd, LLVMAtomicRMWBinOpAdd),
        Reduction::Min => by_type(LLVMAtomicRMWBinOpFMinimum, LLVMAtomicRMWBinOpMin, LLVMAtomicRMWBinOpUMin),
        Reduction::Max => by_type(LLVMAtomicRMWBinOpFMaximum, LLVMAtomicRMWBinOpMax, LLVMAtomicRMWBinOpUMax),
        Reduction::Any => LLVMAtomicRMWBinOpOr,
        _ => unreachable!("the verifier allows no other atomic"),
    };
    let (builder, pointer) = (emitter.builder.as_mut_ptr(), emitter.pointer(address).as_value_ref());
    // SAFETY: the builder is positioned in a block, the operands belong to its function, and the result is a number.
    let before = unsafe {
        LlvmValue::new(LLVMBuildAtomicRMWSyncScope(
            builder,
            operation,
            pointer,
            value.as_value_ref(),
            RELAXED,
            scope(emitter, "agent"),
        ))
    };
    // The memory comes from `hipMalloc`, on which the hardware's own atomics work. LLVM would otherwise make a loop.
    let (node, kind) =
        (emitter.context.metadata_node(&[]), emitter.context.get_kind_id("amdgpu.no.fine.grained.memory"));
    before.as_instruction_value().expect("an atomic").set_metadata(node, kind).expect("a node can be attached");
    before
}

/// Replaces an element by `value` if it is `expected`, and returns what was there before.
fn compare_and_swap<'c>(
    emitter: &LlvmEmitter<'_, 'c>,
    address: Address<LlvmValue<'c>>,
    expected: LlvmValue<'c>,
    value: LlvmValue<'c>,
) -> LlvmValue<'c> {
    let (builder, pointer) = (emitter.builder.as_mut_ptr(), emitter.pointer(address).as_value_ref());
    let [expected, value] = [expected, value].map(|operand| operand.as_value_ref());
    // SAFETY: the builder is positioned in a block, the operands belong to its function, and the result is a struct.
    let outcome = unsafe {
        LlvmValue::new(LLVMBuildAtomicCmpXchgSyncScope(
            builder,
            pointer,
            expected,
            value,
            RELAXED,
            RELAXED,
            scope(emitter, "agent"),
        ))
    };
    expect_built(emitter.builder.build_extract_value(outcome.into_struct_value(), 0, ""))
}
