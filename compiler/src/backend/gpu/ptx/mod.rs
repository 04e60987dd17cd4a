//! Writes kernels as PTX, the virtual assembly language that NVIDIA's driver compiles. This file has each kernel's
//! declaration, registers and control flow.
//!
//! PTX has unlimited virtual registers, so each lane of each value gets its own, and the driver allocates the real
//! ones. An integer of fewer than 32 bits is extended to 32, and a 16-bit float is an integer register that holds its
//! bits.

mod arithmetic;
mod memory;
mod warp;

use std::fmt::Write;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    ForOp, Function, IfOp, MAX_RANK, Module, OpData, Opcode, Region, RequireOp, Scalar, Type, Value, WhileOp,
};
use sparsec_runtime::gpu::cuda;

/// The length of the status buffer, in 64-bit words. A kernel that can fail takes this buffer, zeroed, as an extra
/// parameter. The first thread to fail stores there the index of its message plus 1, and then the values for the
/// message.
pub const STATUS_WORDS: usize = MAX_RANK + 8;

/// Which form of `mma.sp` to write.
#[derive(Clone, Copy, PartialEq)]
pub enum MmaMetadata {
    /// The plain `mma.sp`, which every driver accepts, but which is slow on newer GPUs.
    Unordered,
    /// `mma.sp::ordered_metadata`, which needs the driver for CUDA 12.5 or later.
    Ordered,
}

impl MmaMetadata {
    /// The faster form that a driver accepts. `version` is 1000 times CUDA's major version plus 10 times its minor one.
    pub fn for_driver(version: i32) -> MmaMetadata {
        if version >= 12050 { MmaMetadata::Ordered } else { MmaMetadata::Unordered }
    }
}

pub struct PtxModule {
    pub text: String,
    /// The PTX name of each kernel, in the module's order.
    pub names: Vec<String>,
    /// The message of each `loop.require`.
    pub messages: Vec<Arc<str>>,
    /// The least compute capability that the code needs, such as 80 for 8.0.
    pub capability: u32,
}

fn contains_op(kernel: &Function, opcode: Opcode) -> bool {
    let mut found = false;
    kernel.walk(kernel.body, &mut |op| found |= op.opcode == opcode);
    found
}

pub fn can_fail(kernel: &Function) -> bool {
    contains_op(kernel, Opcode::Require)
}

pub fn emit(module: &Module, mma_metadata: MmaMetadata) -> PtxModule {
    let has_mma = super::kernels(module).any(|kernel| contains_op(kernel, Opcode::GpuMmaSp));
    let (version, capability) = (
        if has_mma && mma_metadata == MmaMetadata::Ordered { "8.5" } else { "7.1" },
        if has_mma { 80 } else { cuda::MIN_CAPABILITY },
    );
    let text = format!(".version {version}\n.target sm_{capability}\n.address_size 64\n");
    let mut emitted = PtxModule { text, names: Vec::new(), messages: Vec::new(), capability };
    for kernel in super::kernels(module) {
        // A kernel's name comes from the user, so it may have characters that PTX forbids. It is still unique after
        // they are replaced, because of the suffix that outlining gave it.
        let name =
            format!("sparsec_{}", kernel.name.replace(|character: char| !character.is_ascii_alphanumeric(), "_"));
        let mut writer = PtxWriter {
            kernel,
            mma_metadata,
            messages: &mut emitted.messages,
            code: String::new(),
            shared_declarations: String::new(),
            register_counts: [0; 5],
            label_count: 0,
            values: SecondaryMap::new(),
        };
        let entry = writer.write_entry(&name);
        emitted.text += &entry;
        emitted.names.push(name);
    }
    emitted
}

/// The type of a PTX register.
#[derive(Clone, Copy, PartialEq)]
enum RegisterClass {
    Predicate,
    B32,
    B64,
    F32,
    F64,
}

impl RegisterClass {
    const ALL: [RegisterClass; 5] =
        [RegisterClass::Predicate, RegisterClass::B32, RegisterClass::B64, RegisterClass::F32, RegisterClass::F64];

    fn of(ty: &Type) -> RegisterClass {
        match (ty, ty.element()) {
            (Type::Buffer(_), _) => RegisterClass::B64,
            (_, Scalar::Bool) => RegisterClass::Predicate,
            (_, Scalar::F32) => RegisterClass::F32,
            (_, Scalar::F64) => RegisterClass::F64,
            (_, element) if element.bytes() == 8 => RegisterClass::B64,
            _ => RegisterClass::B32,
        }
    }

    fn name(self) -> &'static str {
        ["pred", "b32", "b64", "f32", "f64"][self as usize]
    }

    fn prefix(self) -> &'static str {
        ["%p", "%r", "%rd", "%f", "%fd"][self as usize]
    }
}

/// Writes one kernel.
struct PtxWriter<'k> {
    kernel: &'k Function,
    mma_metadata: MmaMetadata,
    messages: &'k mut Vec<Arc<str>>,
    code: String,
    shared_declarations: String,
    /// How many registers of each class are in use.
    register_counts: [u32; 5],
    label_count: u32,
    /// The name of the register for each lane of each value.
    values: SecondaryMap<Value, Vec<String>>,
}

/// Writes one instruction, with the arguments of `format!`.
macro_rules! put {
    ($writer:expr, $($format:tt)*) => { $writer.instruction(format_args!($($format)*)) };
}
use put;

impl PtxWriter<'_> {
    fn instruction(&mut self, text: std::fmt::Arguments) {
        _ = writeln!(self.code, "    {text};");
    }

    fn new_register(&mut self, class: RegisterClass) -> String {
        self.register_counts[class as usize] += 1;
        format!("{}{}", class.prefix(), self.register_counts[class as usize] - 1)
    }

    /// Writes `instruction` with these `operands` and a new register as its destination. Returns that register.
    fn compute(&mut self, class: RegisterClass, instruction: &str, operands: &[&str]) -> String {
        let result = self.new_register(class);
        put!(self, "{instruction} {result}, {}", operands.join(", "));
        result
    }

    fn allocate_registers(&mut self, values: &[Value]) {
        for &value in values {
            let ty = self.kernel.ty(value);
            self.values[value] = (0..ty.lanes()).map(|_| self.new_register(RegisterClass::of(ty))).collect();
        }
    }

    /// The register of a scalar value.
    fn scalar(&self, value: Value) -> String {
        self.values[value][0].clone()
    }

    fn new_label(&mut self) -> String {
        self.label_count += 1;
        format!("$L{}", self.label_count)
    }

    fn place_label(&mut self, label: &str) {
        _ = writeln!(self.code, "{label}:");
    }

    /// Copies `sources` to `destinations` as if all at once. A source that is also a destination goes through a
    /// temporary.
    fn parallel_copy(&mut self, destinations: &[Value], sources: &[Value]) {
        let mut moves = Vec::new();
        for (&destination, &source) in destinations.iter().zip(sources) {
            let class = RegisterClass::of(self.kernel.ty(destination));
            for (to, from) in self.values[destination].clone().into_iter().zip(self.values[source].clone()) {
                let from = if destinations.contains(&source) {
                    self.compute(class, &format!("mov.{}", class.name()), &[&from])
                } else {
                    from
                };
                moves.push((class, to, from));
            }
        }
        moves.into_iter().for_each(|(class, to, from)| put!(self, "mov.{} {to}, {from}", class.name()));
    }

    /// Returns the whole kernel as a PTX `.entry` called `name`.
    fn write_entry(&mut self, name: &str) -> String {
        let (kernel, block_size) = (self.kernel, self.kernel.attributes.gpu_block_size.unwrap_or(1));
        // The first parameter is the thread's index within the whole launch.
        let block_index = self.compute(RegisterClass::B32, "mov.u32", &["%ctaid.x"]);
        let index_in_block = self.compute(RegisterClass::B32, "mov.u32", &["%tid.x"]);
        let index_in_block = self.compute(RegisterClass::B64, "cvt.u64.u32", &[&index_in_block]);
        self.values[kernel.params()[0]] = vec![self.compute(
            RegisterClass::B64,
            "mad.wide.u32",
            &[&block_index, &block_size.to_string(), &index_in_block],
        )];
        for (param_index, &param) in kernel.params().iter().enumerate().skip(1) {
            let class = RegisterClass::of(kernel.ty(param));
            let mut value = self.compute(class, &format!("ld.param.{}", class.name()), &[&format!("[p{param_index}]")]);
            if !kernel.ty(param).is_numeric() {
                value = self.compute(class, "cvta.to.global.u64", &[&value]);
            }
            self.values[param] = vec![value];
        }
        self.emit_region(kernel.body);

        let params: Vec<String> = (1..kernel.params().len() + usize::from(can_fail(kernel)))
            .map(|param_index| format!(".param .u64 p{param_index}"))
            .collect();
        let declare = |class: RegisterClass| {
            format!("    .reg .{} {}<{}>;\n", class.name(), class.prefix(), self.register_counts[class as usize].max(1))
        };
        let (params, registers) = (params.join(", "), RegisterClass::ALL.map(declare).concat());
        format!(
            "\n.visible .entry {name}({params})\n.maxntid {block_size}, 1, 1\n{{\n{registers}{}{}    ret;\n}}\n",
            self.shared_declarations, self.code
        )
    }

    fn emit_region(&mut self, region: Region) {
        let kernel = self.kernel;
        for op in kernel[region].ops.iter().map(|&op| &kernel[op]) {
            match op.opcode {
                Opcode::For => self.emit_for(op),
                Opcode::While => self.emit_while(op),
                Opcode::If => self.emit_if(op),
                Opcode::Require => self.require(op),
                Opcode::Load | Opcode::Store => self.access(op),
                Opcode::GpuAtomic => self.atomic(op),
                Opcode::GpuShared => self.declare_shared(op),
                Opcode::GpuBarrier => self.barrier(op),
                Opcode::GpuShuffle => self.shuffle(op),
                Opcode::GpuMmaSp => self.mma_sp(op),
                _ => self.arithmetic(op),
            }
        }
    }

    /// Writes a rotated loop: the test is at the bottom, and a copy of it before the loop skips an empty range.
    fn emit_for(&mut self, op: &OpData) {
        let for_op: ForOp = op.cast();
        let (body, start, end) = (&self.kernel[for_op.body], self.new_label(), self.new_label());
        self.allocate_registers(&body.params);
        self.parallel_copy(&body.params, &[&[for_op.lower], for_op.carried].concat());
        let (index, upper) = (self.scalar(body.params[0]), self.scalar(for_op.upper));
        let is_empty = self.compute(RegisterClass::Predicate, "setp.ge.s64", &[&index, &upper]);
        put!(self, "@{is_empty} bra {end}");
        self.place_label(&start);
        self.emit_region(for_op.body);
        self.parallel_copy(&body.params[1..], &body.yields);
        put!(self, "add.s64 {index}, {index}, {}", for_op.step);
        let continues = self.compute(RegisterClass::Predicate, "setp.lt.s64", &[&index, &upper]);
        put!(self, "@{continues} bra {start}");
        self.place_label(&end);
        op.results
            .iter()
            .zip(&body.params[1..])
            .for_each(|(&result, &param)| self.values[result] = self.values[param].clone());
    }

    fn emit_while(&mut self, op: &OpData) {
        let while_op: WhileOp = op.cast();
        let (header, body, start, end) =
            (&self.kernel[while_op.header], &self.kernel[while_op.body], self.new_label(), self.new_label());
        self.allocate_registers(&[&header.params[..], &body.params].concat());
        self.parallel_copy(&header.params, while_op.carried);
        self.place_label(&start);
        self.emit_region(while_op.header);
        self.parallel_copy(&body.params, &header.yields[1..]);
        let continues = self.scalar(header.yields[0]);
        put!(self, "@!{continues} bra {end}");
        self.emit_region(while_op.body);
        self.parallel_copy(&header.params, &body.yields);
        put!(self, "bra {start}");
        self.place_label(&end);
        op.results
            .iter()
            .zip(&body.params)
            .for_each(|(&result, &param)| self.values[result] = self.values[param].clone());
    }

    fn emit_if(&mut self, op: &OpData) {
        let if_op: IfOp = op.cast();
        let (condition, otherwise, end) = (self.scalar(if_op.condition), self.new_label(), self.new_label());
        self.allocate_registers(&op.results);
        put!(self, "@!{condition} bra {otherwise}");
        self.emit_region(if_op.then);
        self.parallel_copy(&op.results, &self.kernel[if_op.then].yields);
        put!(self, "bra {end}");
        self.place_label(&otherwise);
        self.emit_region(if_op.otherwise);
        self.parallel_copy(&op.results, &self.kernel[if_op.otherwise].yields);
        self.place_label(&end);
    }

    /// Writes a check that records a failure in the status buffer. A thread that fails keeps running, because other
    /// threads may wait for it at a barrier. That is safe, since no check in a kernel guards one of that kernel's own
    /// accesses.
    fn require(&mut self, op: &OpData) {
        let RequireOp { condition, values, message } = op.cast();
        self.messages.push((*message).into());
        let (holds, end) = (self.scalar(condition), self.new_label());
        put!(self, "@{holds} bra {end}");
        let status = self.compute(RegisterClass::B64, "ld.param.b64", &[&format!("[p{}]", self.kernel.params().len())]);
        let status = self.compute(RegisterClass::B64, "cvta.to.global.u64", &[&status]);
        let previous = self.compute(
            RegisterClass::B64,
            "atom.global.cas.b64",
            &[&format!("[{status}]"), "0", &self.messages.len().to_string()],
        );
        let is_not_first = self.compute(RegisterClass::Predicate, "setp.ne.s64", &[&previous, "0"]);
        put!(self, "@{is_not_first} bra {end}");
        for (word_index, &value) in (1..STATUS_WORDS).zip(values) {
            let value = self.scalar(value);
            put!(self, "st.global.b64 [{status}+{}], {value}", 8 * word_index);
        }
        self.place_label(&end);
    }
}
