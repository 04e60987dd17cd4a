//! Cranelift's implementation of [`Emitter`]. This file has blocks, constants, memory accesses and calls.
//! `arithmetic.rs` has the pure operations, and explains how each type is represented in a register.

mod arithmetic;

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{self, AbiParam, BlockArg, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, types};
use cranelift_frontend::FunctionBuilder;
use cranelift_module::{FuncId, Module};
use sparsec_dialects::{Opcode, Scalar, Type};

use self::arithmetic::machine_type;
use super::hints::HintStubs;
use crate::backend::emitter::{Address, Arithmetic, Emitter};

/// The flags of every load and store: a vector need not be aligned, and no access can trap.
const ACCESS_FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

/// The signature of a C function that takes `arguments` 64-bit words, and returns one.
pub fn words_signature(output: &dyn Module, arguments: usize) -> ir::Signature {
    let word = AbiParam::new(types::I64);
    ir::Signature { params: vec![word; arguments], returns: vec![word], ..output.make_signature() }
}

pub struct CraneliftEmitter<'a> {
    pub builder: FunctionBuilder<'a>,
    pub output: &'a mut dyn Module,
    /// The functions that [`Emitter::function_address`] can refer to.
    pub function_ids: &'a [FuncId],
    pub hints: Option<HintStubs>,
    pub poller: Option<FuncId>,
}

impl CraneliftEmitter<'_> {
    /// Computes `address` without its displacement, which a load or a store takes as an immediate. Cranelift has no
    /// masked accesses, so `active_lanes` must be `None`.
    fn indexed_pointer(&mut self, address: Address<ir::Value>, active_lanes: Option<ir::Value>) -> ir::Value {
        assert!(active_lanes.is_none(), "the machine has no masks");
        let Some((index, element)) = address.index else { return address.buffer };
        let bytes = self.builder.ins().ishl_imm_u(index, i64::from(element.bytes().ilog2()));
        self.builder.ins().iadd(address.buffer, bytes)
    }

    /// Calls a hint's stub or the poller, passing whichever of `address` and `value` are given.
    fn call_stub(&mut self, id: FuncId, address: Option<Address<ir::Value>>, value: Option<ir::Value>) {
        let pointer = address.map(|address| {
            let start = self.indexed_pointer(address, None);
            self.builder.ins().iadd_imm_s(start, i64::from(address.displacement))
        });
        let function = self.output.declare_func_in_func(id, self.builder.func);
        self.builder.ins().call(function, &Vec::from_iter(pointer.into_iter().chain(value)));
    }

    /// A constant vector of type `ty`, with the bytes `lane` in every lane.
    fn splat_constant(&mut self, lane: &[u8], ty: &Type) -> ir::Value {
        let constant = self.builder.func.dfg.constants.insert(lane.repeat(ty.lanes() as usize).into());
        self.builder.ins().vconst(machine_type(ty), constant)
    }

    /// Loads four bytes, and extends each to a 32-bit lane of a vector.
    fn load_four_bytes(&mut self, pointer: ir::Value, offset: i32, is_signed: bool) -> ir::Value {
        let word = self.builder.ins().load(types::I32, ACCESS_FLAGS, pointer, offset);
        let vector = self.builder.ins().scalar_to_vector(types::I32X4, word);
        (0..2).fold(self.reinterpret(vector, types::I8X16), |narrow, _| {
            if is_signed { self.builder.ins().swiden_low(narrow) } else { self.builder.ins().uwiden_low(narrow) }
        })
    }
}

impl Emitter for CraneliftEmitter<'_> {
    type Value = ir::Value;
    type Block = ir::Block;

    fn start_function(&mut self) -> Vec<ir::Value> {
        let (entry, arguments) = self.create_block(&vec![Type::INDEX; self.builder.func.signature.params.len()]);
        self.switch_to_block(entry);
        arguments
    }

    fn create_block(&mut self, params: &[Type]) -> (ir::Block, Vec<ir::Value>) {
        let block = self.builder.create_block();
        (block, params.iter().map(|ty| self.builder.append_block_param(block, machine_type(ty))).collect())
    }

    fn switch_to_block(&mut self, block: ir::Block) {
        self.builder.switch_to_block(block);
    }

    fn jump(&mut self, destination: ir::Block, arguments: &[ir::Value]) {
        self.builder.ins().jump(destination, &arguments.iter().copied().map(BlockArg::Value).collect::<Vec<_>>());
    }

    fn branch(&mut self, condition: ir::Value, then: ir::Block, otherwise: ir::Block) {
        self.builder.ins().brif(condition, then, &[], otherwise, &[]);
    }

    /// Inverts the condition, because Cranelift lays out a branch's second destination first. If that were the exit,
    /// the code after the loop would lie between the header and the body. The register allocator judges by the layout,
    /// so it would spill the loop's values to keep those of that code in registers.
    fn loop_branch(&mut self, condition: ir::Value, body: ir::Block, exit: ir::Block) {
        let dfg = &self.builder.func.dfg;
        let should_exit = match dfg.value_def(condition).inst().map(|inst| dfg.insts[inst]) {
            Some(ir::InstructionData::IntCompare { cond, args: [a, b], .. }) => {
                self.builder.ins().icmp(cond.complement(), a, b)
            }
            _ => self.builder.ins().icmp_imm_u(IntCC::Equal, condition, 0),
        };
        self.branch(should_exit, exit, body);
    }

    /// Cranelift spills a value that is live across a call anywhere, and reloads it at each use. A copy made just
    /// before the loop crosses no call. It is `value | value`, because no addressing mode folds that away.
    fn copy_for_loop(&mut self, value: ir::Value) -> ir::Value {
        self.builder.ins().bor(value, value)
    }

    fn set_cold(&mut self, block: ir::Block) {
        self.builder.set_cold_block(block);
    }

    fn return_status(&mut self, status: ir::Value) {
        self.builder.ins().return_(&[status]);
    }

    fn integer(&mut self, value: i64, ty: &Type) -> ir::Value {
        // A true lane of a vector is all ones.
        let value = if matches!(ty, Type::Vector(Scalar::Bool, _)) { -value } else { value };
        match ty.lanes() as usize {
            1 => self.builder.ins().iconst(machine_type(ty), value),
            lanes => self.splat_constant(&value.to_le_bytes()[..16 / lanes], ty),
        }
    }

    fn float(&mut self, value: f64, ty: &Type) -> ir::Value {
        match (ty.lanes(), ty.element()) {
            (1, Scalar::F32) => self.builder.ins().f32const(value as f32),
            (1, _) => self.builder.ins().f64const(value),
            (_, Scalar::F32) => self.splat_constant(&(value as f32).to_le_bytes(), ty),
            _ => self.splat_constant(&value.to_le_bytes(), ty),
        }
    }

    fn arithmetic(&mut self, op: Arithmetic<ir::Value>) -> ir::Value {
        self.emit_arithmetic(op)
    }

    fn reduce_lanes(&mut self, opcode: Opcode, vector: ir::Value, ty: &Type) -> ir::Value {
        self.emit_reduce_lanes(opcode, vector, ty)
    }

    fn gather(
        &mut self,
        _: &Type,
        _: Address<ir::Value>,
        _: (ir::Value, Scalar),
        _: u32,
        _: Option<ir::Value>,
    ) -> ir::Value {
        unreachable!("the machine has no gathers")
    }

    fn shuffle_lanes(&mut self, vectors: [ir::Value; 2], ty: &Type, lanes: impl Iterator<Item = u32>) -> ir::Value {
        let width = 16 / ty.lanes();
        let order = Vec::from_iter(lanes.flat_map(|lane| lane * width..(lane + 1) * width).map(|byte| byte as u8));
        let order = self.builder.func.dfg.immediates.push(order.into());
        let [a, b] = vectors.map(|vector| self.reinterpret(vector, types::I8X16));
        let bytes = self.builder.ins().shuffle(a, b, order);
        self.reinterpret(bytes, machine_type(ty))
    }

    fn load(&mut self, ty: &Type, address: Address<ir::Value>, active_lanes: Option<ir::Value>) -> ir::Value {
        let (pointer, register_type, offset) =
            (self.indexed_pointer(address, active_lanes), machine_type(ty), address.displacement);
        let (ins, element) = (self.builder.ins(), ty.element());
        match (ty.lanes(), element.bytes(), element.is_signed_integer()) {
            _ if !ty.is_numeric() || register_type.lane_bits() as usize == 8 * element.bytes() => {
                ins.load(register_type, ACCESS_FLAGS, pointer, offset)
            }
            (1, 1, false) => ins.uload8(register_type, ACCESS_FLAGS, pointer, offset),
            (1, 1, true) => ins.sload8(register_type, ACCESS_FLAGS, pointer, offset),
            (1, 2, false) => ins.uload16(register_type, ACCESS_FLAGS, pointer, offset),
            (1, 2, true) => ins.sload16(register_type, ACCESS_FLAGS, pointer, offset),
            (1, _, false) => ins.uload32(ACCESS_FLAGS, pointer, offset),
            (1, _, true) => ins.sload32(ACCESS_FLAGS, pointer, offset),
            (_, 2, false) => ins.uload16x4(ACCESS_FLAGS, pointer, offset),
            (_, 2, true) => ins.sload16x4(ACCESS_FLAGS, pointer, offset),
            (.., is_signed) => self.load_four_bytes(pointer, offset, is_signed),
        }
    }

    fn store(&mut self, mut value: ir::Value, ty: &Type, address: Address<ir::Value>, active_lanes: Option<ir::Value>) {
        let (pointer, register_type, bytes) =
            (self.indexed_pointer(address, active_lanes), machine_type(ty), ty.element().bytes() as u8);
        let fills_lanes = !ty.is_numeric() || register_type.lane_bits() == 8 * u32::from(bytes);
        if !fills_lanes && register_type.is_vector() {
            // Narrow elements are extended to 32-bit lanes in the register. Pack their low bytes together.
            let packed = self.shuffle_bytes(value, |byte| (byte / bytes * 4 + byte % bytes) % 16);
            let packed = self.reinterpret(packed, types::I64X2);
            value = self.builder.ins().extractlane(packed, 0);
        }
        let (ins, offset) = (self.builder.ins(), address.displacement);
        match u32::from(bytes) * ty.lanes() {
            1 if !fills_lanes => ins.istore8(ACCESS_FLAGS, value, pointer, offset),
            2 if !fills_lanes => ins.istore16(ACCESS_FLAGS, value, pointer, offset),
            4 if !fills_lanes => ins.istore32(ACCESS_FLAGS, value, pointer, offset),
            _ => ins.store(ACCESS_FLAGS, value, pointer, offset),
        };
    }

    fn streaming_store(&mut self, value: ir::Value, ty: &Type, address: Address<ir::Value>) {
        let Some(hints) = self.hints.filter(|_| ty.lanes() as usize * ty.element().bytes() == 16) else {
            return self.store(value, ty, address, None);
        };
        let bytes = self.reinterpret(value, types::I8X16);
        self.call_stub(hints.stream, Some(address), Some(bytes));
    }

    fn fence(&mut self) {
        self.hints.into_iter().for_each(|hints| self.call_stub(hints.fence, None, None));
    }

    fn prefetch(&mut self, address: Address<ir::Value>) {
        self.hints.into_iter().for_each(|hints| self.call_stub(hints.prefetch, Some(address), None));
    }

    fn stack_allocate(&mut self, bytes: u32) -> ir::Value {
        let slot = self.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, bytes, 3));
        self.builder.ins().stack_addr(types::I64, slot, 0)
    }

    fn function_address(&mut self, function_index: usize) -> ir::Value {
        let function = self.output.declare_func_in_func(self.function_ids[function_index], self.builder.func);
        self.builder.ins().func_addr(types::I64, function)
    }

    fn call_entry(&mut self, entry: ir::Value, arguments: [ir::Value; 3]) -> ir::Value {
        let signature = self.builder.import_signature(words_signature(self.output, 3));
        let call = self.builder.ins().call_indirect(signature, entry, &arguments);
        self.builder.inst_results(call)[0]
    }

    fn call_poller(&mut self, cell: ir::Value) {
        self.call_stub(self.poller.expect("a module that polls has one"), None, Some(cell));
    }
}
