//! Blocks, constants, memory and calls, as Cranelift's instructions.

mod arithmetic;

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{self, AbiParam, BlockArg, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, types};
use cranelift_frontend::FunctionBuilder;
use cranelift_module::{FuncId, Module};
use sparsec_dialects::{Scalar, Type};

use self::arithmetic::machine_type;
use super::hints::Hints;
use crate::backend::translate::{Address, Arithmetic, Emitter};

/// Vectors need not be aligned, and no access can trap.
const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();

/// The C function that takes this many words, and returns one.
pub fn words_signature(output: &dyn Module, arguments: usize) -> ir::Signature {
    let word = AbiParam::new(types::I64);
    ir::Signature { params: vec![word; arguments], returns: vec![word], ..output.make_signature() }
}

pub struct Clif<'a> {
    pub builder: FunctionBuilder<'a>,
    pub output: &'a mut dyn Module,
    pub ids: &'a [FuncId],
    pub hints: Option<Hints>,
    pub poller: Option<FuncId>,
}

impl Clif<'_> {
    fn pointer(&mut self, address: Address<ir::Value>, count: Option<ir::Value>) -> ir::Value {
        assert!(count.is_none(), "the machine has no masks");
        let Some((index, element)) = address.index else { return address.buffer };
        let bytes = self.builder.ins().ishl_imm_u(index, i64::from(element.bytes().ilog2()));
        self.builder.ins().iadd(address.buffer, bytes)
    }

    fn hint(&mut self, id: FuncId, address: Option<Address<ir::Value>>, value: Option<ir::Value>) {
        let pointer = address.map(|address| {
            let start = self.pointer(address, None);
            self.builder.ins().iadd_imm_s(start, i64::from(address.displacement))
        });
        let function = self.output.declare_func_in_func(id, self.builder.func);
        self.builder.ins().call(function, &Vec::from_iter(pointer.into_iter().chain(value)));
    }

    fn vector(&mut self, lane: &[u8], ty: &Type) -> ir::Value {
        let constant = self.builder.func.dfg.constants.insert(lane.repeat(ty.lanes() as usize).into());
        self.builder.ins().vconst(machine_type(ty), constant)
    }

    /// Four bytes, as a vector.
    fn load_bytes(&mut self, pointer: ir::Value, offset: i32, is_signed: bool) -> ir::Value {
        let word = self.builder.ins().load(types::I32, ACCESS, pointer, offset);
        let vector = self.builder.ins().scalar_to_vector(types::I32X4, word);
        (0..2).fold(self.reinterpret(vector, types::I8X16), |narrow, _| {
            if is_signed { self.builder.ins().swiden_low(narrow) } else { self.builder.ins().uwiden_low(narrow) }
        })
    }
}

impl Emitter for Clif<'_> {
    type Value = ir::Value;
    type Block = ir::Block;

    fn arguments(&mut self) -> Vec<ir::Value> {
        let (entry, arguments) = self.block(&vec![Type::INDEX; self.builder.func.signature.params.len()]);
        self.enter(entry);
        arguments
    }

    fn block(&mut self, params: &[Type]) -> (ir::Block, Vec<ir::Value>) {
        let block = self.builder.create_block();
        (block, params.iter().map(|ty| self.builder.append_block_param(block, machine_type(ty))).collect())
    }

    fn enter(&mut self, block: ir::Block) {
        self.builder.switch_to_block(block);
    }

    fn jump(&mut self, to: ir::Block, arguments: &[ir::Value]) {
        self.builder.ins().jump(to, &arguments.iter().copied().map(BlockArg::Value).collect::<Vec<_>>());
    }

    fn branch(&mut self, condition: ir::Value, then: ir::Block, otherwise: ir::Block) {
        self.builder.ins().brif(condition, then, &[], otherwise, &[]);
    }

    /// Cranelift lays out a branch's second target first. With the exit there, what follows the loop would lie inside it, and
    /// the register allocator, which judges by the layout, would spill what the loop needs to keep what that does.
    fn repeat_if(&mut self, condition: ir::Value, body: ir::Block, exit: ir::Block) {
        let graph = &self.builder.func.dfg;
        let ends = match graph.value_def(condition).inst().map(|inst| graph.insts[inst]) {
            Some(ir::InstructionData::IntCompare { cond, args: [a, b], .. }) => {
                self.builder.ins().icmp(cond.complement(), a, b)
            }
            _ => self.builder.ins().icmp_imm_u(IntCC::Equal, condition, 0),
        };
        self.branch(ends, exit, body);
    }

    /// What is live across a call is spilled, and then loaded at each use. No addressing mode sees through this copy.
    fn renewed(&mut self, value: ir::Value) -> ir::Value {
        self.builder.ins().bor(value, value)
    }

    fn make_cold(&mut self, block: ir::Block) {
        self.builder.set_cold_block(block);
    }

    fn finish(&mut self, status: ir::Value) {
        self.builder.ins().return_(&[status]);
    }

    fn integer(&mut self, value: i64, ty: &Type) -> ir::Value {
        let value = if matches!(ty, Type::Vector(Scalar::Bool, _)) { -value } else { value };
        match ty.lanes() as usize {
            1 => self.builder.ins().iconst(machine_type(ty), value),
            lanes => self.vector(&value.to_le_bytes()[..16 / lanes], ty),
        }
    }

    fn float(&mut self, value: f64, ty: &Type) -> ir::Value {
        match (ty.lanes(), ty.element()) {
            (1, Scalar::F32) => self.builder.ins().f32const(value as f32),
            (1, _) => self.builder.ins().f64const(value),
            (_, Scalar::F32) => self.vector(&(value as f32).to_le_bytes(), ty),
            _ => self.vector(&value.to_le_bytes(), ty),
        }
    }

    fn arithmetic(&mut self, op: Arithmetic<ir::Value>) -> ir::Value {
        self.compute(op)
    }

    fn pick(&mut self, vectors: [ir::Value; 2], ty: &Type, lanes: impl Iterator<Item = u32>) -> ir::Value {
        let width = 16 / ty.lanes();
        let order = Vec::from_iter(lanes.flat_map(|lane| lane * width..(lane + 1) * width).map(|byte| byte as u8));
        let order = self.builder.func.dfg.immediates.push(order.into());
        let [a, b] = vectors.map(|own| self.reinterpret(own, types::I8X16));
        let bytes = self.builder.ins().shuffle(a, b, order);
        self.reinterpret(bytes, machine_type(ty))
    }

    fn load(&mut self, ty: &Type, address: Address<ir::Value>, count: Option<ir::Value>) -> ir::Value {
        let (pointer, held, offset) = (self.pointer(address, count), machine_type(ty), address.displacement);
        let (ins, element) = (self.builder.ins(), ty.element());
        match (ty.lanes(), element.bytes(), element.is_signed_integer()) {
            _ if !ty.is_numeric() || held.lane_bits() as usize == 8 * element.bytes() => {
                ins.load(held, ACCESS, pointer, offset)
            }
            (1, 1, false) => ins.uload8(held, ACCESS, pointer, offset),
            (1, 1, true) => ins.sload8(held, ACCESS, pointer, offset),
            (1, 2, false) => ins.uload16(held, ACCESS, pointer, offset),
            (1, 2, true) => ins.sload16(held, ACCESS, pointer, offset),
            (1, _, false) => ins.uload32(ACCESS, pointer, offset),
            (1, _, true) => ins.sload32(ACCESS, pointer, offset),
            (_, 2, false) => ins.uload16x4(ACCESS, pointer, offset),
            (_, 2, true) => ins.sload16x4(ACCESS, pointer, offset),
            (.., is_signed) => self.load_bytes(pointer, offset, is_signed),
        }
    }

    fn store(&mut self, mut value: ir::Value, ty: &Type, address: Address<ir::Value>, count: Option<ir::Value>) {
        let (pointer, held, bytes) = (self.pointer(address, count), machine_type(ty), ty.element().bytes() as u8);
        let is_whole = !ty.is_numeric() || held.lane_bits() == 8 * u32::from(bytes);
        if !is_whole && held.is_vector() {
            let packed = self.shuffle(value, |byte| (byte / bytes * 4 + byte % bytes) % 16);
            let packed = self.reinterpret(packed, types::I64X2);
            value = self.builder.ins().extractlane(packed, 0);
        }
        let (ins, offset) = (self.builder.ins(), address.displacement);
        match u32::from(bytes) * ty.lanes() {
            1 if !is_whole => ins.istore8(ACCESS, value, pointer, offset),
            2 if !is_whole => ins.istore16(ACCESS, value, pointer, offset),
            4 if !is_whole => ins.istore32(ACCESS, value, pointer, offset),
            _ => ins.store(ACCESS, value, pointer, offset),
        };
    }

    fn stream(&mut self, value: ir::Value, ty: &Type, address: Address<ir::Value>) {
        let Some(hints) = self.hints.filter(|_| ty.lanes() as usize * ty.element().bytes() == 16) else {
            return self.store(value, ty, address, None);
        };
        let bytes = self.reinterpret(value, types::I8X16);
        self.hint(hints.stream, Some(address), Some(bytes));
    }

    fn fence(&mut self) {
        self.hints.into_iter().for_each(|hints| self.hint(hints.fence, None, None));
    }

    fn prefetch(&mut self, address: Address<ir::Value>) {
        self.hints.into_iter().for_each(|hints| self.hint(hints.prefetch, Some(address), None));
    }

    fn frame(&mut self, bytes: u32) -> ir::Value {
        let slot = self.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, bytes, 3));
        self.builder.ins().stack_addr(types::I64, slot, 0)
    }

    fn function(&mut self, number: usize) -> ir::Value {
        let function = self.output.declare_func_in_func(self.ids[number], self.builder.func);
        self.builder.ins().func_addr(types::I64, function)
    }

    fn call(&mut self, entry: ir::Value, arguments: [ir::Value; 3]) -> ir::Value {
        let signature = self.builder.import_signature(words_signature(self.output, 3));
        let call = self.builder.ins().call_indirect(signature, entry, &arguments);
        self.builder.inst_results(call)[0]
    }

    fn call_poller(&mut self, word: ir::Value) {
        self.hint(self.poller.expect("a module that polls has one"), None, Some(word));
    }
}
