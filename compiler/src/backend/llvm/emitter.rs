//! Instructions, as LLVM IR.

use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicType, BasicTypeEnum, FunctionType, VectorType};
use inkwell::values::{
    BasicMetadataValueEnum, BasicValue, BasicValueEnum, FloatMathValue, FunctionValue, InstructionOpcode, PhiValue,
    PointerValue, VectorValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use sparsec_dialects::{Opcode, Predicate, Scalar, Type};

use crate::backend::emit::{Address, Arithmetic, Emitter};

type Value<'c> = BasicValueEnum<'c>;

pub fn entry_type(context: &Context) -> FunctionType<'_> {
    let (pointer, word) = (context.ptr_type(AddressSpace::default()), context.i64_type());
    word.fn_type(&[pointer.into(), pointer.into(), word.into()], false)
}

/// inkwell's builder fails only where it has no position, or is given operands of the wrong kind.
fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the IR is verified")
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
}

impl<'a, 'c> LlvmIr<'a, 'c> {
    pub fn new(
        context: &'c Context,
        module: &'a Module<'c>,
        functions: &'a [FunctionValue<'c>],
        function: FunctionValue<'c>,
    ) -> Self {
        LlvmIr {
            context,
            module,
            functions,
            function,
            builder: context.create_builder(),
            aside: context.create_builder(),
            blocks: Vec::new(),
        }
    }

    fn ty(&self, ty: &Type) -> BasicTypeEnum<'c> {
        let context = self.context;
        match ty {
            Type::Buffer(_) => context.ptr_type(AddressSpace::default()).into(),
            Type::Vector(lane, lanes) => self.ty(&Type::Scalar(*lane)).into_float_type().vec_type(*lanes).into(),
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

    fn pointer(&self, ty: &Type, address: Address<Value<'c>>) -> PointerValue<'c> {
        let step = |pointer, ty: BasicTypeEnum<'c>, by| {
            // SAFETY: inkwell's only demand is that the indices fit the type, and one index fits any.
            built(unsafe { self.builder.build_gep(ty, pointer, &[by], "") })
        };
        let buffer = address.buffer.into_pointer_value();
        let element =
            address.index.map_or(buffer, |index| step(buffer, self.ty(&ty.element().into()), index.into_int_value()));
        let displacement = self.context.i64_type().const_int(address.displacement as u64, true);
        if address.displacement == 0 {
            element
        } else {
            step(element, self.context.i8_type().as_basic_type_enum(), displacement)
        }
    }

    fn float_arithmetic<V: FloatMathValue<'c> + Copy>(&self, opcode: Opcode, operands: &[V]) -> Value<'c> {
        let builder = &self.builder;
        built(match (opcode, operands) {
            (Opcode::Add, &[a, b]) => builder.build_float_add(a, b, ""),
            (Opcode::Sub, &[a, b]) => builder.build_float_sub(a, b, ""),
            (Opcode::Mul, &[a, b]) => builder.build_float_mul(a, b, ""),
            (Opcode::Div, &[a, b]) => builder.build_float_div(a, b, ""),
            _ => builder.build_float_neg(operands[0], ""),
        })
        .as_basic_value_enum()
    }

    fn integer_arithmetic(&self, opcode: Opcode, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let (builder, a, b) = (&self.builder, a.into_int_value(), b.into_int_value());
        built(match opcode {
            Opcode::Add => builder.build_int_add(a, b, ""),
            Opcode::Sub => builder.build_int_sub(a, b, ""),
            Opcode::Mul => builder.build_int_mul(a, b, ""),
            Opcode::Div => builder.build_int_unsigned_div(a, b, ""),
            Opcode::And => builder.build_and(a, b, ""),
            _ => builder.build_or(a, b, ""),
        })
        .into()
    }

    fn compare(&self, predicate: Predicate, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let (integers, floats) = match predicate {
            Predicate::Equal => (IntPredicate::EQ, FloatPredicate::OEQ),
            Predicate::NotEqual => (IntPredicate::NE, FloatPredicate::UNE),
            Predicate::Less => (IntPredicate::SLT, FloatPredicate::OLT),
            Predicate::LessOrEqual => (IntPredicate::SLE, FloatPredicate::OLE),
        };
        built(match a.is_float_value() {
            true => self.builder.build_float_compare(floats, a.into_float_value(), b.into_float_value(), ""),
            false => self.builder.build_int_compare(integers, a.into_int_value(), b.into_int_value(), ""),
        })
        .into()
    }

    fn cast(&self, value: Value<'c>, from: Scalar, to: Scalar) -> Value<'c> {
        let opcode = match (from.is_float(), to.is_float()) {
            (true, _) if to == Scalar::F64 => InstructionOpcode::FPExt,
            (true, _) => InstructionOpcode::FPTrunc,
            (_, true) if from.is_signed_integer() => InstructionOpcode::SIToFP,
            (_, true) => InstructionOpcode::UIToFP,
            _ if value.get_type() == self.ty(&to.into()) => return value,
            _ if from.bytes() > to.bytes() => InstructionOpcode::Trunc,
            _ if from.is_signed_integer() => InstructionOpcode::SExt,
            _ => InstructionOpcode::ZExt,
        };
        built(self.builder.build_cast(opcode, value, self.ty(&to.into()), ""))
    }

    fn sum_lanes(&self, mut vector: VectorValue<'c>) -> Value<'c> {
        while let half @ 1.. = vector.get_type().get_size() / 2 {
            vector = built(self.builder.build_float_add(
                self.shuffle(vector, 0..half),
                self.shuffle(vector, half..2 * half),
                "",
            ));
        }
        built(self.builder.build_extract_element(vector, self.context.i32_type().const_zero(), ""))
    }
}

impl<'c> Emitter for LlvmIr<'_, 'c> {
    type Value = Value<'c>;
    type Block = usize;

    fn arguments(&mut self) -> [Value<'c>; 3] {
        // The first block holds the frame, and stays open to additions ahead of its jump.
        let [(frame, _), (start, _)] = [self.block(&[]), self.block(&[])];
        self.enter(frame);
        self.jump(start, &[]);
        self.enter(start);
        [0, 1, 2].map(|number| self.function.get_nth_param(number).expect("an entry has three"))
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

    fn integer(&mut self, value: i64, scalar: Scalar) -> Value<'c> {
        self.ty(&scalar.into()).into_int_type().const_int(value as u64, false).into()
    }

    fn float(&mut self, value: f64, ty: &Type) -> Value<'c> {
        let lane = self.ty(&ty.element().into()).into_float_type().const_float(value);
        if ty.lanes() == 1 { lane.into() } else { VectorType::const_vector(&vec![lane; ty.lanes() as usize]).into() }
    }

    fn arithmetic(&mut self, op: Arithmetic<Value<'c>>) -> Value<'c> {
        let (builder, to) = (&self.builder, self.ty(op.to));
        let call = |name| self.intrinsic(name, &[to], op.operands).expect("it has a result");
        match (op.opcode, op.operands) {
            (Opcode::Fma, _) => call("llvm.fma"),
            (Opcode::Min, _) => call("llvm.smin"),
            (Opcode::Max, _) => call("llvm.smax"),
            (Opcode::Compare, &[a, b]) => self.compare(op.predicate.expect("verified"), a, b),
            (Opcode::Select, &[condition, a, b]) => built(builder.build_select(condition.into_int_value(), a, b, "")),
            (Opcode::Blend, &[count, a, b]) => {
                built(builder.build_select(self.mask(count, op.to.lanes()).into_vector_value(), a, b, ""))
            }
            (Opcode::Cast, &[a]) => self.cast(a, op.from.element(), op.to.element()),
            (Opcode::Splat, &[a]) => self.splat(a, to.into_vector_type()).into(),
            (Opcode::SumLanes, &[a]) => self.sum_lanes(a.into_vector_value()),
            (opcode, &[a, b]) if to.is_int_type() => self.integer_arithmetic(opcode, a, b),
            (opcode, operands) if to.is_float_type() => {
                self.float_arithmetic(opcode, &operands.iter().map(|a| a.into_float_value()).collect::<Vec<_>>())
            }
            (opcode, operands) => {
                self.float_arithmetic(opcode, &operands.iter().map(|a| a.into_vector_value()).collect::<Vec<_>>())
            }
        }
    }

    fn load(&mut self, ty: &Type, address: Address<Value<'c>>, count: Option<Value<'c>>) -> Value<'c> {
        let (pointer, loaded) = (self.pointer(ty, address), self.ty(ty));
        if let Some(count) = count {
            let arguments = [pointer.into(), self.mask(count, ty.lanes()), self.float(0.0, ty)];
            return self
                .intrinsic("llvm.masked.load", &[loaded, pointer.get_type().into()], &arguments)
                .expect("it has a result");
        }
        let value = built(self.builder.build_load(loaded, pointer, ""));
        value
            .as_instruction_value()
            .expect("a load")
            .set_alignment(ty.element().bytes() as u32)
            .expect("a power of two");
        value
    }

    fn store(&mut self, value: Value<'c>, ty: &Type, address: Address<Value<'c>>, count: Option<Value<'c>>) {
        let pointer = self.pointer(ty, address);
        match count.map(|count| self.mask(count, ty.lanes())) {
            Some(mask) => {
                _ = self.intrinsic(
                    "llvm.masked.store",
                    &[value.get_type(), pointer.get_type().into()],
                    &[value, pointer.into(), mask],
                )
            }
            None => built(self.builder.build_store(pointer, value))
                .set_alignment(ty.element().bytes() as u32)
                .expect("a power of two"),
        }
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
}
