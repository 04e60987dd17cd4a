//! LLVM's implementation of [`Emitter`]. Block parameters become phi nodes, and masks, cache hints and branch
//! frequencies become intrinsics or metadata.

use std::num::NonZero;

use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::llvm_sys::core::LLVMBuildGEP2;
use inkwell::module::{Linkage, Module};
use inkwell::types::{AsTypeRef, BasicType, BasicTypeEnum, FunctionType, VectorType};
use inkwell::values::{
    AsValueRef, BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue, InstructionOpcode, PhiValue,
    PointerValue, VectorValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use sparsec_dialects::{Opcode, Predicate, Scalar, Type};

use super::PrefetchLocality;
use crate::backend::emitter::{Address, Arithmetic, Emitter};
use crate::backend::translate::emit_poller;

pub type LlvmValue<'c> = BasicValueEnum<'c>;

/// The name of the function that a `loop.poll` calls: see [`emit_poller`].
pub const POLLER: &str = "sparsec.poll";

/// The name of a word that is always 0.
const ZERO: &str = "sparsec.zero";

/// LLVM's number for the calling convention `preserve_mostcc`, which preserves all but the vector registers. LLVM saves
/// those itself, around the cold call.
const PRESERVE_MOST: u32 = 14;

/// The type of a [`sparsec_runtime::EntryPoint`].
pub fn entry_type(context: &Context) -> FunctionType<'_> {
    let (pointer, word) = (context.ptr_type(AddressSpace::default()), context.i64_type());
    word.fn_type(&[pointer.into(), pointer.into(), word.into()], false)
}

/// Unwraps the result of inkwell's builder. That fails only if it has no insertion point or is given operands of the
/// wrong kind, and verified IR leads to neither.
pub fn expect_built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the IR is verified")
}

/// The alignment in bytes that a load or a store of `ty` may assume. A value of buffer type is a pointer in a slot, so
/// its alignment is 8 whatever its elements are.
fn alignment(ty: &Type) -> u32 {
    if ty.is_numeric() { ty.element().bytes() as u32 } else { 8 }
}

struct LlvmBlock<'c> {
    block: BasicBlock<'c>,
    params: Vec<PhiValue<'c>>,
    is_cold: bool,
}

pub struct LlvmEmitter<'a, 'c> {
    pub context: &'c Context,
    pub module: &'a Module<'c>,
    functions: &'a [FunctionValue<'c>],
    function: FunctionValue<'c>,
    pub builder: Builder<'c>,
    /// Adds phi nodes and `alloca`s to other blocks, without moving `builder` from the current one.
    side_builder: Builder<'c>,
    blocks: Vec<LlvmBlock<'c>>,
    prefetch_locality: PrefetchLocality,
}

impl<'a, 'c> LlvmEmitter<'a, 'c> {
    pub(super) fn new(
        context: &'c Context,
        module: &'a Module<'c>,
        functions: &'a [FunctionValue<'c>],
        function: FunctionValue<'c>,
        prefetch_locality: PrefetchLocality,
    ) -> Self {
        LlvmEmitter {
            context,
            module,
            functions,
            function,
            builder: context.create_builder(),
            side_builder: context.create_builder(),
            blocks: Vec::new(),
            prefetch_locality,
        }
    }

    /// Emits the body of the [`POLLER`] into this emitter's function.
    pub fn emit_as_poller(mut self) {
        self.function.set_call_conventions(PRESERVE_MOST);
        emit_poller(&mut self);
        expect_built(self.builder.build_return(None));
    }

    /// The LLVM type that represents `ty`. A 16-bit float is represented by an `i16` that holds its bits.
    pub fn llvm_type(&self, ty: &Type) -> BasicTypeEnum<'c> {
        let context = self.context;
        match ty {
            Type::Buffer(_) => context.ptr_type(AddressSpace::default()).into(),
            Type::Vector(lane, lanes) => match self.llvm_type(&Type::Scalar(*lane)) {
                BasicTypeEnum::FloatType(float) => float.vec_type(*lanes).into(),
                integer => integer.into_int_type().vec_type(*lanes).into(),
            },
            _ => match (ty.element(), ty.element().bytes()) {
                (Scalar::Bool, _) => context.bool_type().into(),
                (Scalar::F32, _) => context.f32_type().into(),
                (Scalar::F64, _) => context.f64_type().into(),
                (_, 1) => context.i8_type().into(),
                (_, 2) => context.i16_type().into(),
                (_, 4) => context.i32_type().into(),
                _ => context.i64_type().into(),
            },
        }
    }

    /// Calls the intrinsic `name`, as overloaded on the types `overloads`. Returns its result, if it has one.
    pub fn call_intrinsic(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        arguments: &[LlvmValue<'c>],
    ) -> Option<LlvmValue<'c>> {
        let function = Intrinsic::find(name)
            .and_then(|intrinsic| intrinsic.get_declaration(self.module, overloads))
            .expect("LLVM has this intrinsic");
        let arguments: Vec<BasicMetadataValueEnum> = arguments.iter().map(|&argument| argument.into()).collect();
        expect_built(self.builder.build_call(function, &arguments, "")).try_as_basic_value().basic()
    }

    /// A constant vector of `i32`s.
    fn lane_numbers(&self, numbers: impl Iterator<Item = u32>) -> VectorValue<'c> {
        VectorType::const_vector(
            &numbers.map(|number| self.context.i32_type().const_int(number.into(), false)).collect::<Vec<_>>(),
        )
    }

    fn shuffle(&self, vector: VectorValue<'c>, lanes: impl Iterator<Item = u32>) -> VectorValue<'c> {
        expect_built(self.builder.build_shuffle_vector(
            vector,
            vector.get_type().get_undef(),
            self.lane_numbers(lanes),
            "",
        ))
    }

    fn splat(&self, scalar: LlvmValue<'c>, ty: VectorType<'c>) -> VectorValue<'c> {
        let first = expect_built(self.builder.build_insert_element(
            ty.get_undef(),
            scalar,
            self.context.i32_type().const_zero(),
            "",
        ));
        self.shuffle(first, (0..ty.get_size()).map(|_| 0))
    }

    /// The mask of `lanes` lanes for `active_lanes`, which is a mask already or a count of leading lanes.
    fn mask(&self, active_lanes: LlvmValue<'c>, lanes: u32) -> LlvmValue<'c> {
        let LlvmValue::IntValue(count) = active_lanes else { return active_lanes };
        let i32_type = self.context.i32_type();
        let count = expect_built(self.builder.build_int_truncate(count, i32_type, ""));
        let counts = self.splat(count.into(), i32_type.vec_type(lanes));
        expect_built(self.builder.build_int_compare(IntPredicate::SLT, self.lane_numbers(0..lanes), counts, "")).into()
    }

    pub fn pointer(&self, address: Address<LlvmValue<'c>>) -> PointerValue<'c> {
        let advance = |pointer, ty: BasicTypeEnum<'c>, steps| {
            // SAFETY: inkwell's only demand is that the indices fit the type, and one index fits any.
            expect_built(unsafe { self.builder.build_gep(ty, pointer, &[steps], "") })
        };
        let buffer = address.buffer.into_pointer_value();
        let element = address.index.map_or(buffer, |(index, element)| {
            advance(buffer, self.context.i8_type().array_type(element.bytes() as u32).into(), index.into_int_value())
        });
        let displacement = self.context.i64_type().const_int(address.displacement as u64, true);
        if address.displacement == 0 {
            element
        } else {
            advance(element, self.context.i8_type().as_basic_type_enum(), displacement)
        }
    }

    pub fn binary(&self, opcode: Opcode, a: LlvmValue<'c>, b: LlvmValue<'c>, element: Scalar) -> LlvmValue<'c> {
        use InstructionOpcode::*;
        let [integer_opcode, float_opcode] = match opcode {
            Opcode::Add => [Add, FAdd],
            Opcode::Sub => [Sub, FSub],
            Opcode::Mul => [Mul, FMul],
            Opcode::Div => [UDiv, FDiv],
            Opcode::And => [And; 2],
            Opcode::Or => [Or; 2],
            Opcode::Not => [Xor; 2],
            Opcode::ShiftLeft => [Shl; 2],
            Opcode::ShiftRight => [LShr; 2],
            opcode => unreachable!("`{}` is not for this machine", opcode.name()),
        };
        expect_built(self.builder.build_binop(if element.is_float() { float_opcode } else { integer_opcode }, a, b, ""))
    }

    pub fn compare(&self, predicate: Predicate, a: LlvmValue<'c>, b: LlvmValue<'c>, element: Scalar) -> LlvmValue<'c> {
        let (signed, unsigned, float_predicate) = match predicate {
            Predicate::Equal => (IntPredicate::EQ, IntPredicate::EQ, FloatPredicate::OEQ),
            Predicate::NotEqual => (IntPredicate::NE, IntPredicate::NE, FloatPredicate::UNE),
            Predicate::Less => (IntPredicate::SLT, IntPredicate::ULT, FloatPredicate::OLT),
            Predicate::LessOrEqual => (IntPredicate::SLE, IntPredicate::ULE, FloatPredicate::OLE),
        };
        let (builder, integer_predicate) = (&self.builder, if element.is_signed_integer() { signed } else { unsigned });
        match (a, element.is_float()) {
            (LlvmValue::VectorValue(a), true) => {
                expect_built(builder.build_float_compare(float_predicate, a, b.into_vector_value(), "")).into()
            }
            (LlvmValue::VectorValue(a), false) => {
                expect_built(builder.build_int_compare(integer_predicate, a, b.into_vector_value(), "")).into()
            }
            (_, true) => expect_built(builder.build_float_compare(
                float_predicate,
                a.into_float_value(),
                b.into_float_value(),
                "",
            ))
            .into(),
            (_, false) => {
                expect_built(builder.build_int_compare(integer_predicate, a.into_int_value(), b.into_int_value(), ""))
                    .into()
            }
        }
    }

    /// Applies the cast instruction `opcode`, unless `value` already has the type `to`.
    pub fn convert(&self, opcode: InstructionOpcode, value: LlvmValue<'c>, to: BasicTypeEnum<'c>) -> LlvmValue<'c> {
        if value.get_type() == to { value } else { expect_built(self.builder.build_cast(opcode, value, to, "")) }
    }

    pub fn cast(&self, value: LlvmValue<'c>, from: Scalar, ty: &Type) -> LlvmValue<'c> {
        use InstructionOpcode::*;
        let (to, result_type, f16_scalar) = (ty.element(), self.llvm_type(ty), self.context.f16_type());
        let f16_type = if ty.lanes() == 1 { f16_scalar.into() } else { f16_scalar.vec_type(ty.lanes()).into() };
        let opcode = match (from.is_float(), to.is_float()) {
            _ if from == Scalar::F16 => {
                return self.convert(FPExt, self.convert(BitCast, value, f16_type), result_type);
            }
            _ if to == Scalar::F16 => {
                return self.convert(BitCast, self.convert(FPTrunc, value, f16_type), result_type);
            }
            (true, true) if to == Scalar::F64 => FPExt,
            (true, true) => FPTrunc,
            (true, _) => {
                let name = if to == Scalar::U64 { "llvm.fptoui.sat" } else { "llvm.fptosi.sat" };
                return self.call_intrinsic(name, &[result_type, value.get_type()], &[value]).expect("it has a result");
            }
            (_, true) if from.is_signed_integer() => SIToFP,
            (_, true) => UIToFP,
            _ if from.bytes() > to.bytes() => Trunc,
            _ if from.is_signed_integer() => SExt,
            _ => ZExt,
        };
        self.convert(opcode, value, result_type)
    }

    /// Emits `vpdpbusd`, which AVX-512 and AVX-VNNI have under one intrinsic.
    fn dot_add(&self, unsigned: LlvmValue<'c>, signed: LlvmValue<'c>, addend: LlvmValue<'c>) -> LlvmValue<'c> {
        let lanes = addend.into_vector_value().get_type().get_size();
        let bytes = self.context.i8_type().vec_type(4 * lanes).into();
        let [unsigned, signed] = [unsigned, signed].map(|words| self.convert(InstructionOpcode::BitCast, words, bytes));
        self.call_intrinsic(&format!("llvm.x86.avx512.vpdpbusd.{}", 32 * lanes), &[], &[addend, unsigned, signed])
            .expect("it has a result")
    }

    /// LLVM has no operation for a permutation that is known only at run time. Its code generator recognises this
    /// sequence of extractions and insertions, and uses one instruction where the machine has one.
    fn permute(&self, sources: VectorValue<'c>, vector: VectorValue<'c>) -> VectorValue<'c> {
        (0..vector.get_type().get_size()).fold(vector.get_type().get_undef(), |result, lane| {
            let lane = self.context.i32_type().const_int(lane.into(), false);
            let source = expect_built(self.builder.build_extract_element(sources, lane, ""));
            let value = expect_built(self.builder.build_extract_element(vector, source.into_int_value(), ""));
            expect_built(self.builder.build_insert_element(result, value, lane, ""))
        })
    }
}

impl<'c> Emitter for LlvmEmitter<'_, 'c> {
    type Value = LlvmValue<'c>;
    type Block = usize;

    fn start_function(&mut self) -> Vec<LlvmValue<'c>> {
        // The first block holds only `alloca`s. `stack_allocate` inserts them ahead of its jump.
        let [(allocas, _), (start, _)] = [self.create_block(&[]), self.create_block(&[])];
        self.switch_to_block(allocas);
        self.jump(start, &[]);
        self.switch_to_block(start);
        (0..self.function.count_params()).flat_map(|param_index| self.function.get_nth_param(param_index)).collect()
    }

    fn create_block(&mut self, params: &[Type]) -> (usize, Vec<LlvmValue<'c>>) {
        let block = self.context.append_basic_block(self.function, "");
        self.side_builder.position_at_end(block);
        let params: Vec<PhiValue> =
            params.iter().map(|ty| expect_built(self.side_builder.build_phi(self.llvm_type(ty), ""))).collect();
        let values = params.iter().map(|param| param.as_basic_value()).collect();
        self.blocks.push(LlvmBlock { block, params, is_cold: false });
        (self.blocks.len() - 1, values)
    }

    fn switch_to_block(&mut self, block: usize) {
        self.builder.position_at_end(self.blocks[block].block);
    }

    fn jump(&mut self, destination: usize, arguments: &[LlvmValue<'c>]) {
        let source = self.builder.get_insert_block().expect("a block is open");
        self.blocks[destination]
            .params
            .iter()
            .zip(arguments)
            .for_each(|(param, argument)| param.add_incoming(&[(argument, source)]));
        expect_built(self.builder.build_unconditional_branch(self.blocks[destination].block));
    }

    fn branch(&mut self, condition: LlvmValue<'c>, then: usize, otherwise: usize) {
        let targets = [&self.blocks[then], &self.blocks[otherwise]];
        let branch = expect_built(self.builder.build_conditional_branch(
            condition.into_int_value(),
            targets[0].block,
            targets[1].block,
        ));
        if targets.iter().any(|target| target.is_cold) {
            let [then, otherwise] = targets
                .map(|target| self.context.i32_type().const_int(if target.is_cold { 1 } else { 2000 }, false).into());
            let weights =
                self.context.metadata_node(&[self.context.metadata_string("branch_weights").into(), then, otherwise]);
            branch.set_metadata(weights, self.context.get_kind_id("prof")).expect("a node can be attached");
        }
    }

    fn set_cold(&mut self, block: usize) {
        self.blocks[block].is_cold = true;
    }

    fn return_status(&mut self, status: LlvmValue<'c>) {
        expect_built(self.builder.build_return(Some(&status)));
    }

    fn integer(&mut self, value: i64, ty: &Type) -> LlvmValue<'c> {
        let lane = self.llvm_type(&ty.element().into()).into_int_type().const_int(value as u64, false);
        if ty.lanes() == 1 { lane.into() } else { VectorType::const_vector(&vec![lane; ty.lanes() as usize]).into() }
    }

    fn float(&mut self, value: f64, ty: &Type) -> LlvmValue<'c> {
        match ty.element() {
            Scalar::F16 => return self.integer(sparsec_runtime::f16::from_f64(value).to_bits().into(), ty),
            Scalar::BF16 => return self.integer(sparsec_runtime::bf16::from_f64(value).to_bits().into(), ty),
            _ => {}
        }
        let lane = self.llvm_type(&ty.element().into()).into_float_type().const_float(value);
        if ty.lanes() == 1 { lane.into() } else { VectorType::const_vector(&vec![lane; ty.lanes() as usize]).into() }
    }

    fn arithmetic(&mut self, op: Arithmetic<LlvmValue<'c>>) -> LlvmValue<'c> {
        let (to, element) = (self.llvm_type(op.to), op.from.element());
        let call = |name| self.call_intrinsic(name, &[to], op.operands).expect("it has a result");
        let by_type = |[float, signed, unsigned]: [&'static str; 3]| match element {
            _ if element.is_float() => float,
            _ if element.is_signed_integer() => signed,
            _ => unsigned,
        };
        match (op.opcode, op.operands) {
            (Opcode::Fma, _) => call("llvm.fma"),
            (Opcode::DotAdd, &[unsigned, signed, addend]) => self.dot_add(unsigned, signed, addend),
            (Opcode::Abs, _) => call("llvm.fabs"),
            (Opcode::Sqrt, _) => call("llvm.sqrt"),
            (Opcode::Min, _) => call(by_type(["llvm.minimum", "llvm.smin", "llvm.umin"])),
            (Opcode::Max, _) => call(by_type(["llvm.maximum", "llvm.smax", "llvm.umax"])),
            (Opcode::CountOnes, _) => call("llvm.ctpop"),
            (Opcode::TrailingZeros, &[a]) => self
                .call_intrinsic("llvm.cttz", &[to], &[a, self.context.bool_type().const_zero().into()])
                .expect("it has a result"),
            (Opcode::Neg | Opcode::Not, &[a]) => {
                // Negation is `0 - a`, or `-0.0 - a` for a float, which LLVM recognises. Logical not is `1 ^ a`.
                let other = if element.is_float() {
                    self.float(-0.0, op.to)
                } else {
                    self.integer((op.opcode == Opcode::Not).into(), op.to)
                };
                self.binary(if op.opcode == Opcode::Neg { Opcode::Sub } else { Opcode::Not }, other, a, element)
            }
            (Opcode::Compare, &[a, b]) if let Some(predicate) = op.predicate => self.compare(predicate, a, b, element),
            (Opcode::Select, &[LlvmValue::VectorValue(mask), a, b]) => {
                expect_built(self.builder.build_select(mask, a, b, ""))
            }
            (Opcode::Select, &[condition, a, b]) => {
                let select = expect_built(self.builder.build_select(condition.into_int_value(), a, b, ""));
                // Mark the select as unpredictable, or LLVM would turn one in a loop back into a branch.
                if let Some(instruction) = select.as_instruction_value() {
                    let (node, kind) = (self.context.metadata_node(&[]), self.context.get_kind_id("unpredictable"));
                    instruction.set_metadata(node, kind).expect("a node can be attached");
                }
                select
            }
            (Opcode::Blend, &[count, a, b]) => {
                expect_built(self.builder.build_select(self.mask(count, op.to.lanes()).into_vector_value(), a, b, ""))
            }
            (Opcode::Cast, &[a]) => self.cast(a, element, op.to),
            (Opcode::Bitcast, &[a]) => self.convert(InstructionOpcode::BitCast, a, to),
            (Opcode::Splat, &[a]) => self.splat(a, to.into_vector_type()).into(),
            (Opcode::Iota, _) => {
                let lane_type = to.into_vector_type().get_element_type().into_int_type();
                let numbers = (0..op.to.lanes()).map(|lane| lane_type.const_int(lane.into(), false));
                VectorType::const_vector(&Vec::from_iter(numbers)).into()
            }
            (Opcode::Lane, &[lane, vector]) => {
                expect_built(self.builder.build_extract_element(vector.into_vector_value(), lane.into_int_value(), ""))
            }
            (Opcode::Permute, &[sources, vector]) => {
                self.permute(sources.into_vector_value(), vector.into_vector_value()).into()
            }
            (Opcode::MaskBits, &[mask]) => {
                let lanes = NonZero::new(op.from.lanes()).expect("a vector has lanes");
                let bits = self.context.custom_width_int_type(lanes).expect("a vector has few lanes");
                self.convert(InstructionOpcode::ZExt, self.convert(InstructionOpcode::BitCast, mask, bits.into()), to)
            }
            (opcode, operands) => self.binary(opcode, operands[0], operands[operands.len() - 1], element),
        }
    }

    fn reduce_lanes(&mut self, opcode: Opcode, vector: LlvmValue<'c>, ty: &Type) -> LlvmValue<'c> {
        let mut vector = vector.into_vector_value();
        while let half @ 2.. = vector.get_type().get_size() / 2 {
            let halves = [0..half, half..2 * half].map(|lanes| self.shuffle(vector, lanes).into());
            let half_type = Type::Vector(ty.element(), half);
            vector = self.arithmetic(Arithmetic::uniform(opcode, &halves, &half_type)).into_vector_value();
        }
        let lanes = [0, 1].map(|lane| self.context.i32_type().const_int(lane, false));
        let last = lanes.map(|lane| expect_built(self.builder.build_extract_element(vector, lane, "")));
        self.arithmetic(Arithmetic::uniform(opcode, &last, &ty.element().into()))
    }

    fn shuffle_lanes(
        &mut self,
        [a, b]: [LlvmValue<'c>; 2],
        _: &Type,
        lanes: impl Iterator<Item = u32>,
    ) -> LlvmValue<'c> {
        let order = self.lane_numbers(lanes);
        expect_built(self.builder.build_shuffle_vector(a.into_vector_value(), b.into_vector_value(), order, "")).into()
    }

    fn load(
        &mut self,
        ty: &Type,
        address: Address<LlvmValue<'c>>,
        active_lanes: Option<LlvmValue<'c>>,
    ) -> LlvmValue<'c> {
        let (pointer, loaded_type) = (self.pointer(address), self.llvm_type(ty));
        if let Some(active_lanes) = active_lanes {
            let arguments = [pointer.into(), self.mask(active_lanes, ty.lanes()), loaded_type.const_zero()];
            return self
                .call_intrinsic("llvm.masked.load", &[loaded_type, pointer.get_type().into()], &arguments)
                .expect("it has a result");
        }
        let value = expect_built(self.builder.build_load(loaded_type, pointer, ""));
        value.as_instruction_value().expect("a load").set_alignment(alignment(ty)).expect("a power of two");
        value
    }

    fn store(
        &mut self,
        value: LlvmValue<'c>,
        ty: &Type,
        address: Address<LlvmValue<'c>>,
        active_lanes: Option<LlvmValue<'c>>,
    ) {
        let pointer = self.pointer(address);
        match active_lanes.map(|active_lanes| self.mask(active_lanes, ty.lanes())) {
            Some(mask) => {
                _ = self.call_intrinsic(
                    "llvm.masked.store",
                    &[value.get_type(), pointer.get_type().into()],
                    &[value, pointer.into(), mask],
                )
            }
            None => expect_built(self.builder.build_store(pointer, value))
                .set_alignment(alignment(ty))
                .expect("a power of two"),
        }
    }

    fn gather(
        &mut self,
        ty: &Type,
        address: Address<LlvmValue<'c>>,
        (offsets, offset_type): (LlvmValue<'c>, Scalar),
        stride: u32,
        active_lanes: Option<LlvmValue<'c>>,
    ) -> LlvmValue<'c> {
        let offsets = self.cast(offsets, offset_type, &ty.with_element(Scalar::I64));
        let (mut offsets, step) = (offsets.as_value_ref(), self.context.i8_type().array_type(stride));
        // SAFETY: the pointer and the vector of integers are live values of this context, which make a valid
        // `getelementptr`, and its result is a vector. inkwell's own method takes only scalar indices.
        let pointers = unsafe {
            let (builder, base) = (self.builder.as_mut_ptr(), self.pointer(address).as_value_ref());
            VectorValue::new(LLVMBuildGEP2(builder, step.as_type_ref(), base, &mut offsets, 1, c"".as_ptr()))
        };
        // One load for each lane is about as fast as a gather instruction at its best, and several times faster on the
        // processors whose microcode guards against Downfall. An inactive lane reads a zero.
        let pointers = active_lanes.map_or(pointers, |active_lanes| {
            let zero = self.module.get_global(ZERO).unwrap_or_else(|| {
                let zero = self.module.add_global(self.context.i64_type(), None, ZERO);
                zero.set_initializer(&self.context.i64_type().const_zero());
                zero.set_linkage(Linkage::Internal);
                zero
            });
            let zeros = self.splat(zero.as_pointer_value().into(), pointers.get_type());
            let mask = self.mask(active_lanes, ty.lanes()).into_vector_value();
            expect_built(self.builder.build_select(mask, pointers, zeros, "")).into_vector_value()
        });
        let empty = self.llvm_type(ty).into_vector_type().get_undef();
        let insert = |vector, lane: u32| {
            let lane = self.context.i32_type().const_int(lane.into(), false);
            let pointer = expect_built(self.builder.build_extract_element(pointers, lane, ""));
            let value = self.load(&ty.element().into(), Address::at(pointer, 0), None);
            expect_built(self.builder.build_insert_element(vector, value, lane, ""))
        };
        (0..ty.lanes()).fold(empty, insert).into()
    }

    fn mark_aligned(&mut self, bytes: u32) {
        let access = self.builder.get_insert_block().and_then(BasicBlock::get_last_instruction);
        access.expect("an access was emitted").set_alignment(bytes).expect("a power of two");
    }

    /// A non-temporal store faults unless its address is aligned, and a caller's buffer need not be. So this tests the
    /// address, and falls back to an ordinary store.
    fn streaming_store(&mut self, value: LlvmValue<'c>, ty: &Type, address: Address<LlvmValue<'c>>) {
        const ALIGNMENT: u32 = 16;
        if !cfg!(target_arch = "x86_64") || ty.lanes() * (ty.element().bytes() as u32) < ALIGNMENT {
            return self.store(value, ty, address, None);
        }
        let pointer = self.pointer(address);
        let bits = self.convert(InstructionOpcode::PtrToInt, pointer.into(), self.llvm_type(&Type::INDEX));
        let [low_bits, zero] = [ALIGNMENT - 1, 0].map(|number| self.integer(number.into(), &Type::INDEX));
        let is_aligned = self.compare(
            Predicate::Equal,
            self.binary(Opcode::And, bits, low_bits, Scalar::Index),
            zero,
            Scalar::Index,
        );
        let [aligned, unaligned, done] = [(); 3].map(|()| self.create_block(&[]).0);
        self.set_cold(unaligned);
        self.branch(is_aligned, aligned, unaligned);
        self.switch_to_block(aligned);
        let store = expect_built(self.builder.build_store(pointer, value));
        store.set_alignment(ALIGNMENT).expect("a power of two");
        let hint = self.context.metadata_node(&[self.context.i32_type().const_int(1, false).into()]);
        store.set_metadata(hint, self.context.get_kind_id("nontemporal")).expect("a node can be attached");
        self.jump(done, &[]);
        self.switch_to_block(unaligned);
        self.store(value, ty, address, None);
        self.jump(done, &[]);
        self.switch_to_block(done);
    }

    fn fence(&mut self) {
        if cfg!(target_arch = "x86_64") {
            self.call_intrinsic("llvm.x86.sse.sfence", &[], &[]);
        }
    }

    fn prefetch(&mut self, address: Address<LlvmValue<'c>>) {
        let pointer = self.pointer(address);
        let [read, locality, data] =
            [0, self.prefetch_locality as i64, 1].map(|number| self.integer(number, &Scalar::I32.into()));
        self.call_intrinsic("llvm.prefetch", &[pointer.get_type().into()], &[pointer.into(), read, locality, data]);
    }

    fn stack_allocate(&mut self, bytes: u32) -> LlvmValue<'c> {
        self.side_builder
            .position_before(&self.blocks[0].block.get_terminator().expect("the frame's block ends in a jump"));
        expect_built(self.side_builder.build_alloca(self.context.i64_type().array_type(bytes / 8), "")).into()
    }

    fn function_address(&mut self, function_index: usize) -> LlvmValue<'c> {
        self.functions[function_index].as_global_value().as_pointer_value().into()
    }

    fn call_entry(&mut self, entry: LlvmValue<'c>, arguments: [LlvmValue<'c>; 3]) -> LlvmValue<'c> {
        let call = self.builder.build_indirect_call(
            entry_type(self.context),
            entry.into_pointer_value(),
            &arguments.map(Into::into),
            "",
        );
        expect_built(call).try_as_basic_value().expect_basic("an entry returns a status")
    }

    fn call_poller(&mut self, cell: LlvmValue<'c>) {
        let poller = self.module.get_function(POLLER).expect("a module that polls has one");
        expect_built(self.builder.build_call(poller, &[cell.into()], "")).set_call_convention(PRESERVE_MOST);
    }
}
