//! The Cranelift back end: always present, quick to compile, with 128-bit vectors.

use std::sync::{Arc, LazyLock};

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, AbiParam, BlockArg, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module as _, default_libcall_names};
use sparsec_dialects::{Module, Opcode, Predicate, Scalar, Type};
use sparsec_runtime::Entry;

use super::emit::{Address, Arithmetic, Emitter, emit};
use super::{Listing, Native};

static HOST: LazyLock<Result<OwnedTargetIsa, String>> = LazyLock::new(|| {
    let mut flags = settings::builder();
    // Our passes have done what Cranelift's optimiser would, and it sinks arithmetic below every load of a register
    // tile, which spills the tile.
    let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
    for (name, value) in [("opt_level", "none"), ("enable_verifier", verifies), ("unwind_info", "false")] {
        flags.set(name, value).expect("these are Cranelift's settings");
    }
    cranelift_native::builder()?.finish(settings::Flags::new(flags)).map_err(|error| error.to_string())
});

/// Dropping a `JITModule` leaks its code.
struct Memory(Option<JITModule>);

// SAFETY: a shared `Memory` offers no way to the module.
unsafe impl Sync for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: the only pointer into the code is in the `Native` that owns this, and a call borrows that.
            unsafe { module.free_memory() };
        }
    }
}

pub fn compile(module: &Module) -> Result<Native, String> {
    let (mut memory, kernel, messages) = translate(module, None, &mut String::new())?;
    let jit = memory.0.as_mut().expect("only a drop takes it");
    jit.finalize_definitions().map_err(|error| error.to_string())?;
    // SAFETY: every function was declared with the signature of `Entry`, in the host's C convention.
    let entry = unsafe { std::mem::transmute::<*const u8, Entry>(jit.get_finalized_function(kernel)) };
    Ok(Native { entry, messages, _memory: Box::new(memory) })
}

pub fn list(module: &Module, listing: Listing) -> Result<String, String> {
    let mut text = String::new();
    translate(module, Some(listing), &mut text).map(|_| text)
}

fn translate(
    module: &Module,
    listing: Option<Listing>,
    text: &mut String,
) -> Result<(Memory, FuncId, Vec<Arc<str>>), String> {
    let describe = |error| format!("Cranelift failed: {error:?}");
    let mut memory = Memory(Some(JITModule::new(JITBuilder::with_isa(HOST.clone()?, default_libcall_names()))));
    let jit = memory.0.as_mut().expect("just made");
    let mut signature = jit.make_signature();
    signature.params = vec![AbiParam::new(types::I64); 3];
    signature.returns = vec![AbiParam::new(types::I64)];
    let ids: Vec<FuncId> = module
        .functions
        .iter()
        .map(|_| jit.declare_anonymous_function(&signature).map_err(|error| error.to_string()))
        .collect::<Result<_, _>>()?;
    let (mut context, mut scratch, mut messages) = (jit.make_context(), FunctionBuilderContext::new(), Vec::new());
    for (function, &id) in module.functions.iter().zip(&ids) {
        context.clear();
        context.func.signature = signature.clone();
        let mut emitter = Clif { builder: FunctionBuilder::new(&mut context.func, &mut scratch), jit, ids: &ids };
        emit(&mut emitter, module, function, &mut messages);
        emitter.builder.seal_all_blocks();
        emitter.builder.finalize(emitter.jit.target_config());
        if listing == Some(Listing::Ir) {
            *text += &format!("; {}\n{}\n", function.name, context.func.display());
        }
        context.set_disasm(listing == Some(Listing::Assembly));
        jit.define_function(id, &mut context).map_err(describe)?;
        if let Some(assembly) = context.compiled_code().and_then(|code| code.vcode.as_ref()) {
            *text += &format!("{}:\n{assembly}\n", function.name);
        }
    }
    Ok((memory, ids[0], messages))
}

/// Every integer is held extended to 64 bits, so that a load extends it in the same instruction.
fn machine_type(ty: &Type) -> ir::Type {
    let lane = match (ty, ty.element()) {
        (Type::Buffer(_), _) => types::I64,
        (_, Scalar::F32) => types::F32,
        (_, Scalar::F64) => types::F64,
        (_, Scalar::Bool) => types::I8,
        _ => types::I64,
    };
    lane.by(ty.lanes()).expect("the machine has this vector")
}

/// Vectors need not be aligned, and no access can trap.
const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();

struct Clif<'a> {
    builder: FunctionBuilder<'a>,
    jit: &'a mut JITModule,
    ids: &'a [FuncId],
}

impl Clif<'_> {
    fn pointer(&mut self, ty: &Type, address: Address<ir::Value>, count: Option<ir::Value>) -> ir::Value {
        assert!(count.is_none(), "the machine has no masks");
        let Some(index) = address.index else { return address.buffer };
        let bytes = self.builder.ins().ishl_imm_u(index, i64::from(ty.element().bytes().ilog2()));
        self.builder.ins().iadd(address.buffer, bytes)
    }

    fn cast(&mut self, value: ir::Value, from: Scalar, to: Scalar) -> ir::Value {
        let (target, is_signed) = (machine_type(&to.into()), from.is_signed_integer());
        let ins = self.builder.ins();
        match (from, to.is_float()) {
            (Scalar::F32, _) => ins.fpromote(target, value),
            (Scalar::F64, _) => ins.fdemote(target, value),
            (_, true) if is_signed => ins.fcvt_from_sint(target, value),
            (_, true) => ins.fcvt_from_uint(target, value),
            (Scalar::Bool, _) => ins.uextend(target, value),
            _ if to.bytes() == 8 => value,
            _ => {
                let narrow =
                    ins.ireduce(ir::Type::int_with_byte_size(to.bytes() as u16).expect("a machine integer"), value);
                if to.is_signed_integer() {
                    self.builder.ins().sextend(target, narrow)
                } else {
                    self.builder.ins().uextend(target, narrow)
                }
            }
        }
    }

    fn sum_lanes(&mut self, mut vector: ir::Value, ty: &Type) -> ir::Value {
        let (own, bytes) = (machine_type(ty), MemFlagsData::new().with_endianness(ir::Endianness::Little));
        for distance in [8, 4].into_iter().filter(|&distance| distance >= ty.element().bytes() as u8) {
            let order: Vec<u8> = (0..16).map(|byte| byte ^ distance).collect();
            let order = self.builder.func.dfg.immediates.push(order.into());
            let raw = self.builder.ins().bitcast(types::I8X16, bytes, vector);
            let swapped = self.builder.ins().shuffle(raw, raw, order);
            let swapped = self.builder.ins().bitcast(own, bytes, swapped);
            vector = self.builder.ins().fadd(vector, swapped);
        }
        self.builder.ins().extractlane(vector, 0)
    }
}

impl Emitter for Clif<'_> {
    type Value = ir::Value;
    type Block = ir::Block;

    fn arguments(&mut self) -> [ir::Value; 3] {
        let (entry, arguments) = self.block(&[Type::INDEX; 3]);
        self.enter(entry);
        [arguments[0], arguments[1], arguments[2]]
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

    fn make_cold(&mut self, block: ir::Block) {
        self.builder.set_cold_block(block);
    }

    fn finish(&mut self, status: ir::Value) {
        self.builder.ins().return_(&[status]);
    }

    fn integer(&mut self, value: i64, scalar: Scalar) -> ir::Value {
        self.builder.ins().iconst(machine_type(&scalar.into()), value)
    }

    fn float(&mut self, value: f64, ty: &Type) -> ir::Value {
        match (ty.lanes() as usize, ty.element()) {
            (1, Scalar::F32) => self.builder.ins().f32const(value as f32),
            (1, _) => self.builder.ins().f64const(value),
            (lanes, element) => {
                let bytes = if element == Scalar::F32 {
                    (value as f32).to_le_bytes().repeat(lanes)
                } else {
                    value.to_le_bytes().repeat(lanes)
                };
                let constant = self.builder.func.dfg.constants.insert(bytes.into());
                self.builder.ins().vconst(machine_type(ty), constant)
            }
        }
    }

    fn arithmetic(&mut self, op: Arithmetic<ir::Value>) -> ir::Value {
        let is_float = op.from.element().is_float();
        let shift = op
            .constant
            .filter(|&factor| factor > 0 && factor.count_ones() == 1)
            .map(|factor| i64::from(factor.ilog2()));
        let ins = self.builder.ins();
        match (op.opcode, op.operands, shift) {
            (Opcode::Add, &[a, b], _) if is_float => ins.fadd(a, b),
            (Opcode::Sub, &[a, b], _) if is_float => ins.fsub(a, b),
            (Opcode::Mul, &[a, b], _) if is_float => ins.fmul(a, b),
            (Opcode::Div, &[a, b], _) if is_float => ins.fdiv(a, b),
            (Opcode::Add, &[a, b], _) => ins.iadd(a, b),
            (Opcode::Sub, &[a, b], _) => ins.isub(a, b),
            (Opcode::Mul, &[a, _], Some(shift)) => ins.ishl_imm_u(a, shift),
            (Opcode::Mul, &[a, b], _) => ins.imul(a, b),
            (Opcode::Div, &[a, _], Some(shift)) => ins.ushr_imm_u(a, shift),
            (Opcode::Div, &[a, b], _) => ins.udiv(a, b),
            (Opcode::Neg, &[a], _) => ins.fneg(a),
            (Opcode::Fma, &[a, b, c], _) => ins.fma(b, a, c),
            (Opcode::Min, &[a, b], _) => ins.smin(a, b),
            (Opcode::Max, &[a, b], _) => ins.smax(a, b),
            (Opcode::And, &[a, b], _) => ins.band(a, b),
            (Opcode::Or, &[a, b], _) => ins.bor(a, b),
            (Opcode::Select, &[condition, a, b], _) => ins.select(condition, a, b),
            (Opcode::Splat, &[a], _) => ins.splat(machine_type(op.to), a),
            (Opcode::Compare, &[a, b], _) => {
                let (integers, floats) = match op.predicate.expect("verified") {
                    Predicate::Equal => (IntCC::Equal, FloatCC::Equal),
                    Predicate::NotEqual => (IntCC::NotEqual, FloatCC::NotEqual),
                    Predicate::Less => (IntCC::SignedLessThan, FloatCC::LessThan),
                    Predicate::LessOrEqual => (IntCC::SignedLessThanOrEqual, FloatCC::LessThanOrEqual),
                };
                if is_float { ins.fcmp(floats, a, b) } else { ins.icmp(integers, a, b) }
            }
            (Opcode::Cast, &[a], _) => self.cast(a, op.from.element(), op.to.element()),
            (Opcode::SumLanes, &[a], _) => self.sum_lanes(a, op.from),
            (opcode, ..) => unreachable!("`{}` is not for this machine", opcode.name()),
        }
    }

    fn load(&mut self, ty: &Type, address: Address<ir::Value>, count: Option<ir::Value>) -> ir::Value {
        let pointer = self.pointer(ty, address, count);
        let (ins, offset) = (self.builder.ins(), address.displacement);
        match ty.as_scalar() {
            Some(Scalar::U8) => ins.uload8(types::I64, ACCESS, pointer, offset),
            Some(Scalar::U16) => ins.uload16(types::I64, ACCESS, pointer, offset),
            Some(Scalar::U32) => ins.uload32(ACCESS, pointer, offset),
            Some(Scalar::I32) => ins.sload32(ACCESS, pointer, offset),
            _ => ins.load(machine_type(ty), ACCESS, pointer, offset),
        }
    }

    fn store(&mut self, value: ir::Value, ty: &Type, address: Address<ir::Value>, count: Option<ir::Value>) {
        let pointer = self.pointer(ty, address, count);
        let (ins, offset) = (self.builder.ins(), address.displacement);
        match ty.as_scalar() {
            Some(Scalar::U8) => ins.istore8(ACCESS, value, pointer, offset),
            Some(Scalar::U16) => ins.istore16(ACCESS, value, pointer, offset),
            Some(Scalar::U32 | Scalar::I32) => ins.istore32(ACCESS, value, pointer, offset),
            _ => ins.store(ACCESS, value, pointer, offset),
        };
    }

    fn frame(&mut self, bytes: u32) -> ir::Value {
        let slot = self.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, bytes, 3));
        self.builder.ins().stack_addr(types::I64, slot, 0)
    }

    fn function(&mut self, number: usize) -> ir::Value {
        let function = self.jit.declare_func_in_func(self.ids[number], self.builder.func);
        self.builder.ins().func_addr(types::I64, function)
    }

    fn call(&mut self, entry: ir::Value, arguments: [ir::Value; 3]) -> ir::Value {
        let signature = self.builder.import_signature(self.builder.func.signature.clone());
        let call = self.builder.ins().call_indirect(signature, entry, &arguments);
        self.builder.inst_results(call)[0]
    }
}
