//! Instructions, as LLVM IR.

use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicType, BasicTypeEnum, FunctionType, VectorType};
use inkwell::values::{
    BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue, InstructionOpcode, PhiValue, PointerValue,
    VectorValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use sparsec_dialects::{Opcode, Predicate, Scalar, Type};

use super::Cache;
use crate::backend::translate::{Address, Arithmetic, Emitter, emit_poller};

type Value<'c> = BasicValueEnum<'c>;

/// The name of the module's function that polls.
pub const POLLER: &str = "sparsec.poll";

/// The number of the calling convention `preserve_mostcc`, which keeps all but the vector registers. LLVM saves those around a
/// cold call by itself.
const PRESERVE_MOST: u32 = 14;

pub fn entry_type(context: &Context) -> FunctionType<'_> {
    let (pointer, word) = (context.ptr_type(AddressSpace::default()), context.i64_type());
    word.fn_type(&[pointer.into(), pointer.into(), word.into()], false)
}

/// inkwell's builder fails only where it has no position, or is given operands of the wrong kind.
fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the IR is verified")
}

/// What the address of a `ty` is a multiple of. A buffer's own address lies in a slot, whatever its elements.
fn alignment(ty: &Type) -> u32 {
    if ty.is_numeric() { ty.element().bytes() as u32 } else { 8 }
}

struct Block<'c> {
    block: BasicBlock<'c>,
    params: Vec<PhiValue<'c>>,
    is_cold: bool,
}

pub struct LlvmIr<'a, 'c> {
    context: &'c Context,
    module: &'a Module<'c>,
    functions: &'a [FunctionValue<'c>],
    function: FunctionValue<'c>,
    builder: Builder<'c>,
    /// Adds to blocks other than the current one.
    aside: Builder<'c>,
    blocks: Vec<Block<'c>>,
    prefetches_into: Cache,
}

impl<'a, 'c> LlvmIr<'a, 'c> {
    pub(super) fn new(
        context: &'c Context,
        module: &'a Module<'c>,
        functions: &'a [FunctionValue<'c>],
        function: FunctionValue<'c>,
        prefetches_into: Cache,
    ) -> Self {
        LlvmIr {
            context,
            module,
            functions,
            function,
            builder: context.create_builder(),
            aside: context.create_builder(),
            blocks: Vec::new(),
            prefetches_into,
        }
    }

    /// Makes the function the [`POLLER`].
    pub fn poller(mut self) {
        self.function.set_call_conventions(PRESERVE_MOST);
        emit_poller(&mut self);
        built(self.builder.build_return(None));
    }

    /// A half is held as its bits.
    fn ty(&self, ty: &Type) -> BasicTypeEnum<'c> {
        let context = self.context;
        match ty {
            Type::Buffer(_) => context.ptr_type(AddressSpace::default()).into(),
            Type::Vector(lane, lanes) if lane.is_float() => {
                self.ty(&Type::Scalar(*lane)).into_float_type().vec_type(*lanes).into()
            }
            Type::Vector(lane, lanes) => self.ty(&Type::Scalar(*lane)).into_int_type().vec_type(*lanes).into(),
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

    fn intrinsic(&self, name: &str, overloads: &[BasicTypeEnum<'c>], arguments: &[Value<'c>]) -> Option<Value<'c>> {
        let function = Intrinsic::find(name)
            .and_then(|intrinsic| intrinsic.get_declaration(self.module, overloads))
            .expect("LLVM has this intrinsic");
        let arguments: Vec<BasicMetadataValueEnum> = arguments.iter().map(|&argument| argument.into()).collect();
        built(self.builder.build_call(function, &arguments, "")).try_as_basic_value().basic()
    }

    fn lane_numbers(&self, numbers: impl Iterator<Item = u32>) -> VectorValue<'c> {
        VectorType::const_vector(
            &numbers.map(|number| self.context.i32_type().const_int(number.into(), false)).collect::<Vec<_>>(),
        )
    }

    fn shuffle(&self, vector: VectorValue<'c>, lanes: impl Iterator<Item = u32>) -> VectorValue<'c> {
        built(self.builder.build_shuffle_vector(vector, vector.get_type().get_undef(), self.lane_numbers(lanes), ""))
    }

    fn splat(&self, scalar: Value<'c>, ty: VectorType<'c>) -> VectorValue<'c> {
        let first =
            built(self.builder.build_insert_element(ty.get_undef(), scalar, self.context.i32_type().const_zero(), ""));
        self.shuffle(first, (0..ty.get_size()).map(|_| 0))
    }

    /// True in the first `count` lanes.
    fn mask(&self, count: Value<'c>, lanes: u32) -> Value<'c> {
        let narrow = self.context.i32_type();
        let count = built(self.builder.build_int_truncate(count.into_int_value(), narrow, ""));
        let counts = self.splat(count.into(), narrow.vec_type(lanes));
        built(self.builder.build_int_compare(IntPredicate::SLT, self.lane_numbers(0..lanes), counts, "")).into()
    }

    fn pointer(&self, address: Address<Value<'c>>) -> PointerValue<'c> {
        let step = |pointer, ty: BasicTypeEnum<'c>, by| {
            // SAFETY: inkwell's only demand is that the indices fit the type, and one index fits any.
            built(unsafe { self.builder.build_gep(ty, pointer, &[by], "") })
        };
        let buffer = address.buffer.into_pointer_value();
        let element = address.index.map_or(buffer, |(index, element)| {
            step(buffer, self.context.i8_type().array_type(element.bytes() as u32).into(), index.into_int_value())
        });
        let displacement = self.context.i64_type().const_int(address.displacement as u64, true);
        if address.displacement == 0 {
            element
        } else {
            step(element, self.context.i8_type().as_basic_type_enum(), displacement)
        }
    }

    fn binary(&self, opcode: Opcode, a: Value<'c>, b: Value<'c>, element: Scalar) -> Value<'c> {
        use InstructionOpcode::*;
        let [integers, floats] = match opcode {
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
        built(self.builder.build_binop(if element.is_float() { floats } else { integers }, a, b, ""))
    }

    fn compare(&self, predicate: Predicate, a: Value<'c>, b: Value<'c>, element: Scalar) -> Value<'c> {
        let (signed, unsigned, floats) = match predicate {
            Predicate::Equal => (IntPredicate::EQ, IntPredicate::EQ, FloatPredicate::OEQ),
            Predicate::NotEqual => (IntPredicate::NE, IntPredicate::NE, FloatPredicate::UNE),
            Predicate::Less => (IntPredicate::SLT, IntPredicate::ULT, FloatPredicate::OLT),
            Predicate::LessOrEqual => (IntPredicate::SLE, IntPredicate::ULE, FloatPredicate::OLE),
        };
        let (builder, integers) = (&self.builder, if element.is_signed_integer() { signed } else { unsigned });
        match (a, element.is_float()) {
            (Value::VectorValue(a), true) => {
                built(builder.build_float_compare(floats, a, b.into_vector_value(), "")).into()
            }
            (Value::VectorValue(a), false) => {
                built(builder.build_int_compare(integers, a, b.into_vector_value(), "")).into()
            }
            (_, true) => {
                built(builder.build_float_compare(floats, a.into_float_value(), b.into_float_value(), "")).into()
            }
            (_, false) => built(builder.build_int_compare(integers, a.into_int_value(), b.into_int_value(), "")).into(),
        }
    }

    fn convert(&self, opcode: InstructionOpcode, value: Value<'c>, to: BasicTypeEnum<'c>) -> Value<'c> {
        if value.get_type() == to { value } else { built(self.builder.build_cast(opcode, value, to, "")) }
    }

    fn cast(&self, value: Value<'c>, from: Scalar, ty: &Type) -> Value<'c> {
        use InstructionOpcode::*;
        let (to, held, half) = (ty.element(), self.ty(ty), self.context.f16_type());
        let halves = if ty.lanes() == 1 { half.into() } else { half.vec_type(ty.lanes()).into() };
        let opcode = match (from.is_float(), to.is_float()) {
            _ if from == Scalar::F16 => return self.convert(FPExt, self.convert(BitCast, value, halves), held),
            _ if to == Scalar::F16 => return self.convert(BitCast, self.convert(FPTrunc, value, halves), held),
            (true, true) if to == Scalar::F64 => FPExt,
            (true, true) => FPTrunc,
            (true, _) => {
                let name = if to == Scalar::U64 { "llvm.fptoui.sat" } else { "llvm.fptosi.sat" };
                return self.intrinsic(name, &[held, value.get_type()], &[value]).expect("it has a result");
            }
            (_, true) if from.is_signed_integer() => SIToFP,
            (_, true) => UIToFP,
            _ if from.bytes() > to.bytes() => Trunc,
            _ if from.is_signed_integer() => SExt,
            _ => ZExt,
        };
        self.convert(opcode, value, held)
    }

    fn sum_lanes(&self, mut vector: VectorValue<'c>, element: Scalar) -> Value<'c> {
        while let half @ 1.. = vector.get_type().get_size() / 2 {
            let (lower, upper) = (self.shuffle(vector, 0..half), self.shuffle(vector, half..2 * half));
            vector = self.binary(Opcode::Add, lower.into(), upper.into(), element).into_vector_value();
        }
        built(self.builder.build_extract_element(vector, self.context.i32_type().const_zero(), ""))
    }
}

impl<'c> Emitter for LlvmIr<'_, 'c> {
    type Value = Value<'c>;
    type Block = usize;

    fn arguments(&mut self) -> Vec<Value<'c>> {
        // The first block holds the frame, and stays open to additions ahead of its jump.
        let [(frame, _), (start, _)] = [self.block(&[]), self.block(&[])];
        self.enter(frame);
        self.jump(start, &[]);
        self.enter(start);
        (0..self.function.count_params()).flat_map(|number| self.function.get_nth_param(number)).collect()
    }

    fn block(&mut self, params: &[Type]) -> (usize, Vec<Value<'c>>) {
        let block = self.context.append_basic_block(self.function, "");
        self.aside.position_at_end(block);
        let params: Vec<PhiValue> = params.iter().map(|ty| built(self.aside.build_phi(self.ty(ty), ""))).collect();
        let values = params.iter().map(|param| param.as_basic_value()).collect();
        self.blocks.push(Block { block, params, is_cold: false });
        (self.blocks.len() - 1, values)
    }

    fn enter(&mut self, block: usize) {
        self.builder.position_at_end(self.blocks[block].block);
    }

    fn jump(&mut self, to: usize, arguments: &[Value<'c>]) {
        let from = self.builder.get_insert_block().expect("a block is open");
        self.blocks[to]
            .params
            .iter()
            .zip(arguments)
            .for_each(|(param, argument)| param.add_incoming(&[(argument, from)]));
        built(self.builder.build_unconditional_branch(self.blocks[to].block));
    }

    fn branch(&mut self, condition: Value<'c>, then: usize, otherwise: usize) {
        let targets = [&self.blocks[then], &self.blocks[otherwise]];
        let branch = built(self.builder.build_conditional_branch(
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

    fn make_cold(&mut self, block: usize) {
        self.blocks[block].is_cold = true;
    }

    fn finish(&mut self, status: Value<'c>) {
        built(self.builder.build_return(Some(&status)));
    }

    fn integer(&mut self, value: i64, ty: &Type) -> Value<'c> {
        let lane = self.ty(&ty.element().into()).into_int_type().const_int(value as u64, false);
        if ty.lanes() == 1 { lane.into() } else { VectorType::const_vector(&vec![lane; ty.lanes() as usize]).into() }
    }

    fn float(&mut self, value: f64, ty: &Type) -> Value<'c> {
        let lane = self.ty(&ty.element().into()).into_float_type().const_float(value);
        if ty.lanes() == 1 { lane.into() } else { VectorType::const_vector(&vec![lane; ty.lanes() as usize]).into() }
    }

    fn arithmetic(&mut self, op: Arithmetic<Value<'c>>) -> Value<'c> {
        let (to, element) = (self.ty(op.to), op.from.element());
        let call = |name| self.intrinsic(name, &[to], op.operands).expect("it has a result");
        let by_type = |names: [&'static str; 3]| {
            names[if element.is_float() { 0 } else { 1 + usize::from(!element.is_signed_integer()) }]
        };
        match (op.opcode, op.operands) {
            (Opcode::Fma, _) => call("llvm.fma"),
            (Opcode::Abs, _) => call("llvm.fabs"),
            (Opcode::Sqrt, _) => call("llvm.sqrt"),
            (Opcode::Min, _) => call(by_type(["llvm.minimum", "llvm.smin", "llvm.umin"])),
            (Opcode::Max, _) => call(by_type(["llvm.maximum", "llvm.smax", "llvm.umax"])),
            (Opcode::TrailingZeros, &[a]) => self
                .intrinsic("llvm.cttz", &[to], &[a, self.context.bool_type().const_zero().into()])
                .expect("it has a result"),
            (Opcode::Neg | Opcode::Not, &[a]) => {
                // LLVM reads `-0 - a` as a negation.
                let other = if element.is_float() {
                    self.float(-0.0, op.to)
                } else {
                    self.integer((op.opcode == Opcode::Not).into(), op.to)
                };
                self.binary(if op.opcode == Opcode::Neg { Opcode::Sub } else { Opcode::Not }, other, a, element)
            }
            (Opcode::Compare, &[a, b]) if let Some(predicate) = op.predicate => self.compare(predicate, a, b, element),
            (Opcode::Select, &[Value::VectorValue(mask), a, b]) => built(self.builder.build_select(mask, a, b, "")),
            (Opcode::Select, &[condition, a, b]) => {
                let select = built(self.builder.build_select(condition.into_int_value(), a, b, ""));
                // Otherwise LLVM turns those in loops back into branches.
                if let Some(instruction) = select.as_instruction_value() {
                    let (node, kind) = (self.context.metadata_node(&[]), self.context.get_kind_id("unpredictable"));
                    instruction.set_metadata(node, kind).expect("a node can be attached");
                }
                select
            }
            (Opcode::Blend, &[count, a, b]) => {
                built(self.builder.build_select(self.mask(count, op.to.lanes()).into_vector_value(), a, b, ""))
            }
            (Opcode::Cast, &[a]) => self.cast(a, element, op.to),
            (Opcode::Bitcast, &[a]) => self.convert(InstructionOpcode::BitCast, a, to),
            (Opcode::Splat, &[a]) => self.splat(a, to.into_vector_type()).into(),
            (Opcode::SumLanes, &[a]) => self.sum_lanes(a.into_vector_value(), element),
            (opcode, operands) => self.binary(opcode, operands[0], operands[operands.len() - 1], element),
        }
    }

    fn pick(&mut self, [a, b]: [Value<'c>; 2], _: &Type, lanes: impl Iterator<Item = u32>) -> Value<'c> {
        let order = self.lane_numbers(lanes);
        built(self.builder.build_shuffle_vector(a.into_vector_value(), b.into_vector_value(), order, "")).into()
    }

    fn load(&mut self, ty: &Type, address: Address<Value<'c>>, count: Option<Value<'c>>) -> Value<'c> {
        let (pointer, loaded) = (self.pointer(address), self.ty(ty));
        if let Some(count) = count {
            let arguments = [pointer.into(), self.mask(count, ty.lanes()), loaded.const_zero()];
            return self
                .intrinsic("llvm.masked.load", &[loaded, pointer.get_type().into()], &arguments)
                .expect("it has a result");
        }
        let value = built(self.builder.build_load(loaded, pointer, ""));
        value.as_instruction_value().expect("a load").set_alignment(alignment(ty)).expect("a power of two");
        value
    }

    fn store(&mut self, value: Value<'c>, ty: &Type, address: Address<Value<'c>>, count: Option<Value<'c>>) {
        let pointer = self.pointer(address);
        match count.map(|count| self.mask(count, ty.lanes())) {
            Some(mask) => {
                _ = self.intrinsic(
                    "llvm.masked.store",
                    &[value.get_type(), pointer.get_type().into()],
                    &[value, pointer.into(), mask],
                )
            }
            None => {
                built(self.builder.build_store(pointer, value)).set_alignment(alignment(ty)).expect("a power of two")
            }
        }
    }

    /// The instruction faults unless its address is aligned, which a caller's buffer need not be.
    fn stream(&mut self, value: Value<'c>, ty: &Type, address: Address<Value<'c>>) {
        const PIECE: u32 = 16;
        if !cfg!(target_arch = "x86_64") || ty.lanes() * (ty.element().bytes() as u32) < PIECE {
            return self.store(value, ty, address, None);
        }
        let pointer = self.pointer(address);
        let bits = self.convert(InstructionOpcode::PtrToInt, pointer.into(), self.ty(&Type::INDEX));
        let [low_bits, zero] = [PIECE - 1, 0].map(|number| self.integer(number.into(), &Type::INDEX));
        let is_aligned = self.compare(
            Predicate::Equal,
            self.binary(Opcode::And, bits, low_bits, Scalar::Index),
            zero,
            Scalar::Index,
        );
        let [aligned, unaligned, done] = [(); 3].map(|()| self.block(&[]).0);
        self.make_cold(unaligned);
        self.branch(is_aligned, aligned, unaligned);
        self.enter(aligned);
        let store = built(self.builder.build_store(pointer, value));
        store.set_alignment(PIECE).expect("a power of two");
        let hint = self.context.metadata_node(&[self.context.i32_type().const_int(1, false).into()]);
        store.set_metadata(hint, self.context.get_kind_id("nontemporal")).expect("a node can be attached");
        self.jump(done, &[]);
        self.enter(unaligned);
        self.store(value, ty, address, None);
        self.jump(done, &[]);
        self.enter(done);
    }

    fn fence(&mut self) {
        if cfg!(target_arch = "x86_64") {
            self.intrinsic("llvm.x86.sse.sfence", &[], &[]);
        }
    }

    fn prefetch(&mut self, address: Address<Value<'c>>) {
        let pointer = self.pointer(address);
        let [read, locality, data] =
            [0, self.prefetches_into as i64, 1].map(|number| self.integer(number, &Scalar::I32.into()));
        self.intrinsic("llvm.prefetch", &[pointer.get_type().into()], &[pointer.into(), read, locality, data]);
    }

    fn frame(&mut self, bytes: u32) -> Value<'c> {
        self.aside.position_before(&self.blocks[0].block.get_terminator().expect("the frame's block ends in a jump"));
        built(self.aside.build_alloca(self.context.i64_type().array_type(bytes / 8), "")).into()
    }

    fn function(&mut self, number: usize) -> Value<'c> {
        self.functions[number].as_global_value().as_pointer_value().into()
    }

    fn call(&mut self, entry: Value<'c>, arguments: [Value<'c>; 3]) -> Value<'c> {
        let call = self.builder.build_indirect_call(
            entry_type(self.context),
            entry.into_pointer_value(),
            &arguments.map(Into::into),
            "",
        );
        built(call).try_as_basic_value().expect_basic("an entry returns a status")
    }

    fn call_poller(&mut self, word: Value<'c>) {
        let poller = self.module.get_function(POLLER).expect("a module that polls has one");
        built(self.builder.build_call(poller, &[word.into()], "")).set_call_convention(PRESERVE_MOST);
    }
}
