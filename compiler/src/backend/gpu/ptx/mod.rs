//! Writes kernels as PTX, the virtual assembly language that NVIDIA's driver compiles. This file has each kernel's
//! declaration, registers and control flow.
//!
//! PTX has unlimited virtual registers, so each lane of each value gets its own, and the driver allocates the real
//! ones. An integer of fewer than 32 bits is extended to 32, and a 16-bit float is an integer register that holds its
//! bits.

mod arithmetic;
mod memory;
mod tensor_cores;
mod warp;

use std::fmt::Write;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    ForOp, Function, IfOp, Module, OpData, Opcode, Region, RequireOp, Scalar, Type, Value, WhileOp,
};
use sparsec_runtime::gpu::cuda;

use crate::backend::gpu_kernels::{STATUS_WORDS, can_fail, kernels, symbol};

/// The most shared memory that a kernel can declare. It must ask for any more when it is launched.
const MAX_STATIC_SHARED_BYTES: u64 = 48 << 10;

/// Beyond any of these, a kernel needs more registers than the assembler likes to give: threads in a block, lines of
/// PTX, and loops inside each other.
const LARGE_BLOCK: i64 = 256;
const MANY_LINES: usize = 500;
const DEEP_NEST: usize = 4;

fn loop_depth(kernel: &Function, region: Region) -> usize {
    let depth = |op: &OpData| {
        let inner = op.regions.iter().map(|&inner| loop_depth(kernel, inner)).max().unwrap_or(0);
        inner + usize::from(matches!(op.opcode, Opcode::For | Opcode::While))
    };
    kernel[region].ops.iter().map(|&op| depth(&kernel[op])).max().unwrap_or(0)
}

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
    /// The kernels, in the module's order.
    pub entries: Vec<cuda::KernelEntry>,
    /// The message of each `loop.require`.
    pub messages: Vec<Arc<str>>,
}

pub fn emit(module: &Module, mma_metadata: MmaMetadata) -> PtxModule {
    let uses = |opcode| kernels(module).any(|kernel| kernel.contains(opcode));
    // The oldest version of PTX, and the oldest GPU, that have all the instructions.
    let (version, target) = match (uses(Opcode::GpuWarpgroupMma), uses(Opcode::GpuMma)) {
        (true, _) => ("8.2", "sm_90a"),
        (_, true) => ("7.1", "sm_80"),
        _ => ("7.1", "sm_75"),
    };
    let version = if uses(Opcode::GpuMma) && mma_metadata == MmaMetadata::Ordered { "8.5" } else { version };
    let text = format!(".version {version}\n.target {target}\n.address_size 64\n");
    let mut emitted = PtxModule { text, entries: Vec::new(), messages: Vec::new() };
    for kernel in kernels(module) {
        let name = symbol(kernel);
        let mut writer = PtxWriter {
            kernel,
            mma_metadata,
            messages: &mut emitted.messages,
            code: String::new(),
            shared_symbol: format!("{name}_shared"),
            shared_bytes: 0,
            register_counts: [0; 5],
            label_count: 0,
            values: SecondaryMap::new(),
        };
        let (entry, dynamic_shared_bytes) = (writer.write_entry(&name), writer.dynamic_shared_bytes());
        emitted.text += &entry;
        emitted.entries.push(cuda::KernelEntry { name, dynamic_shared_bytes });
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
    /// The name of the array that is the block's shared memory, and how much of it has been given out.
    shared_symbol: String,
    shared_bytes: u64,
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
        let alignment = if kernel.contains(Opcode::GpuWarpgroupMma) { tensor_cores::SWIZZLE_BYTES } else { 16 };
        let array = format!(".shared .align {alignment} .b8 {}", self.shared_symbol);
        let (outside, inside) = match self.shared_bytes {
            0 => Default::default(),
            _ if self.dynamic_shared_bytes() > 0 => (format!("\n.extern {array}[];"), String::new()),
            bytes => (String::new(), format!("    {array}[{bytes}];\n")),
        };
        let mut heading = format!(".visible .entry {name}({params})\n.maxntid {block_size}, 1, 1");
        // Left to itself, the assembler spills registers so that more blocks of a large kernel fit on a multiprocessor.
        if block_size > LARGE_BLOCK
            || self.code.lines().count() > MANY_LINES
            || loop_depth(kernel, kernel.body) > DEEP_NEST
        {
            heading += "\n.minnctapersm 1";
        }
        format!("{outside}\n{heading}\n{{\n{registers}{inside}{}    ret;\n}}\n", self.code)
    }

    fn dynamic_shared_bytes(&self) -> u32 {
        if self.shared_bytes > MAX_STATIC_SHARED_BYTES { self.shared_bytes.try_into().unwrap_or(u32::MAX) } else { 0 }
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
                Opcode::GpuShared => self.allocate_shared(op),
                Opcode::GpuCompareAndSwap => self.compare_and_swap(op),
                Opcode::GpuCopy => self.copy(op),
                Opcode::GpuAwaitCopies => self.await_copies(op),
                Opcode::GpuBarrier => self.barrier(op),
                Opcode::GpuShuffle => self.shuffle(op),
                Opcode::GpuLoadMatrices => self.load_matrices(op),
                Opcode::GpuMma => self.mma(op),
                Opcode::GpuWarpgroupMma => self.warpgroup_mma(op),
                Opcode::GpuAwaitProduct => self.await_product(op),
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

    /// Writes a check that records its failure as [`STATUS_WORDS`] describes.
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
