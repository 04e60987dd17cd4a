//! Kernels as PTX, which NVIDIA's driver compiles. This file has their frames and their control flow.
//!
//! Each lane of a value has a register. An integer of under 32 bits is held extended, and a half as its bits.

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

/// A kernel that can fail takes one more parameter: a buffer of zeros. The first thread to fail leaves there 1 more than the
/// number of its message, and then the values for that.
pub const STATUS_WORDS: usize = MAX_RANK + 8;

/// The driver for CUDA 12.5 brought `mma.sp::ordered_metadata`, without which newer GPUs are slow.
pub const ORDERED_METADATA_FROM: i32 = 12050;

pub struct Emitted {
    pub text: String,
    /// Those of the kernels, in order.
    pub names: Vec<String>,
    pub messages: Vec<Arc<str>>,
    pub capability: u32,
}

fn uses(kernel: &Function, opcode: Opcode) -> bool {
    let mut found = false;
    kernel.walk(kernel.body, &mut |op| found |= op.opcode == opcode);
    found
}

pub fn can_fail(kernel: &Function) -> bool {
    uses(kernel, Opcode::Require)
}

pub fn emit(module: &Module, has_ordered_metadata: bool) -> Emitted {
    let has_mma = super::kernels(module).any(|kernel| uses(kernel, Opcode::GpuMmaSp));
    let (version, capability) =
        (if has_mma && has_ordered_metadata { "8.5" } else { "7.1" }, if has_mma { 80 } else { cuda::OLDEST });
    let text = format!(".version {version}\n.target sm_{capability}\n.address_size 64\n");
    let mut emitted = Emitted { text, names: Vec::new(), messages: Vec::new(), capability };
    for kernel in super::kernels(module) {
        // The kernel's own name is the user's text. The end that outlining gave it keeps it apart from the others.
        let name = format!("sparsec_{}", kernel.name.replace(|own: char| !own.is_ascii_alphanumeric(), "_"));
        let mut writer = Writer {
            kernel,
            has_ordered_metadata,
            messages: &mut emitted.messages,
            code: String::new(),
            shared: String::new(),
            counts: [0; 5],
            labels: 0,
            values: SecondaryMap::new(),
        };
        let entry = writer.entry(&name);
        emitted.text += &entry;
        emitted.names.push(name);
    }
    emitted
}

/// A kind of register.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Predicate,
    Word,
    Long,
    Single,
    Double,
}

impl Class {
    const ALL: [Class; 5] = [Class::Predicate, Class::Word, Class::Long, Class::Single, Class::Double];

    fn of(ty: &Type) -> Class {
        match (ty, ty.element()) {
            (Type::Buffer(_), _) => Class::Long,
            (_, Scalar::Bool) => Class::Predicate,
            (_, Scalar::F32) => Class::Single,
            (_, Scalar::F64) => Class::Double,
            (_, element) if element.bytes() == 8 => Class::Long,
            _ => Class::Word,
        }
    }

    fn name(self) -> &'static str {
        ["pred", "b32", "b64", "f32", "f64"][self as usize]
    }

    fn prefix(self) -> &'static str {
        ["%p", "%r", "%rd", "%f", "%fd"][self as usize]
    }
}

struct Writer<'k> {
    kernel: &'k Function,
    has_ordered_metadata: bool,
    messages: &'k mut Vec<Arc<str>>,
    code: String,
    shared: String,
    counts: [u32; 5],
    labels: u32,
    values: SecondaryMap<Value, Vec<String>>,
}

/// Writes one instruction.
macro_rules! put {
    ($writer:expr, $($format:tt)*) => { $writer.instruction(format_args!($($format)*)) };
}
use put;

impl Writer<'_> {
    fn instruction(&mut self, text: std::fmt::Arguments) {
        _ = writeln!(self.code, "    {text};");
    }

    fn register(&mut self, class: Class) -> String {
        self.counts[class as usize] += 1;
        format!("{}{}", class.prefix(), self.counts[class as usize] - 1)
    }

    /// The result of an `instruction` on these `operands`, in a new register.
    fn compute(&mut self, class: Class, instruction: &str, operands: &[&str]) -> String {
        let result = self.register(class);
        put!(self, "{instruction} {result}, {}", operands.join(", "));
        result
    }

    fn define(&mut self, values: &[Value]) {
        for &value in values {
            let ty = self.kernel.ty(value);
            self.values[value] = (0..ty.lanes()).map(|_| self.register(Class::of(ty))).collect();
        }
    }

    fn scalar(&self, value: Value) -> String {
        self.values[value][0].clone()
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("$L{}", self.labels)
    }

    fn place(&mut self, label: &str) {
        _ = writeln!(self.code, "{label}:");
    }

    /// Moves all at once, since a source may be another's target.
    fn assign(&mut self, targets: &[Value], sources: &[Value]) {
        let mut moves = Vec::new();
        for (&target, &source) in targets.iter().zip(sources) {
            let class = Class::of(self.kernel.ty(target));
            for (to, from) in self.values[target].clone().into_iter().zip(self.values[source].clone()) {
                let from = if targets.contains(&source) {
                    self.compute(class, &format!("mov.{}", class.name()), &[&from])
                } else {
                    from
                };
                moves.push((class, to, from));
            }
        }
        moves.into_iter().for_each(|(class, to, from)| put!(self, "mov.{} {to}, {from}", class.name()));
    }

    fn entry(&mut self, name: &str) -> String {
        let (kernel, block) = (self.kernel, self.kernel.attributes.gpu_block_size.unwrap_or(1));
        let (number, within) =
            (self.compute(Class::Word, "mov.u32", &["%ctaid.x"]), self.compute(Class::Word, "mov.u32", &["%tid.x"]));
        let within = self.compute(Class::Long, "cvt.u64.u32", &[&within]);
        self.values[kernel.params()[0]] =
            vec![self.compute(Class::Long, "mad.wide.u32", &[&number, &block.to_string(), &within])];
        for (number, &param) in kernel.params().iter().enumerate().skip(1) {
            let class = Class::of(kernel.ty(param));
            let mut value = self.compute(class, &format!("ld.param.{}", class.name()), &[&format!("[p{number}]")]);
            if !kernel.ty(param).is_numeric() {
                value = self.compute(class, "cvta.to.global.u64", &[&value]);
            }
            self.values[param] = vec![value];
        }
        self.ops(kernel.body);

        let params: Vec<String> = (1..kernel.params().len() + usize::from(can_fail(kernel)))
            .map(|number| format!(".param .u64 p{number}"))
            .collect();
        let declare = |class: Class| {
            format!("    .reg .{} {}<{}>;\n", class.name(), class.prefix(), self.counts[class as usize].max(1))
        };
        let (params, registers) = (params.join(", "), Class::ALL.map(declare).concat());
        format!(
            "\n.visible .entry {name}({params})\n.maxntid {block}, 1, 1\n{{\n{registers}{}{}    ret;\n}}\n",
            self.shared, self.code
        )
    }

    fn ops(&mut self, region: Region) {
        let kernel = self.kernel;
        for op in kernel[region].ops.iter().map(|&op| &kernel[op]) {
            match op.opcode {
                Opcode::For => self.counted_loop(op),
                Opcode::While => self.tested_loop(op),
                Opcode::If => self.branch(op),
                Opcode::Require => self.require(op),
                Opcode::Load | Opcode::Store => self.access(op),
                Opcode::GpuAtomic => self.atomic(op),
                Opcode::GpuShared => self.share(op),
                Opcode::GpuBarrier => self.barrier(op),
                Opcode::GpuShuffle => self.shuffle(op),
                Opcode::GpuMmaSp => self.multiply(op),
                _ => self.arithmetic(op),
            }
        }
    }

    /// The test is at the end, and once more ahead of the loop.
    fn counted_loop(&mut self, op: &OpData) {
        let source: ForOp = op.cast();
        let (body, start, end) = (&self.kernel[source.body], self.label(), self.label());
        self.define(&body.params);
        self.assign(&body.params, &[&[source.lower], source.carried].concat());
        let (index, high) = (self.scalar(body.params[0]), self.scalar(source.upper));
        let is_empty = self.compute(Class::Predicate, "setp.ge.s64", &[&index, &high]);
        put!(self, "@{is_empty} bra {end}");
        self.place(&start);
        self.ops(source.body);
        self.assign(&body.params[1..], &body.yields);
        put!(self, "add.s64 {index}, {index}, {}", source.step);
        let goes_on = self.compute(Class::Predicate, "setp.lt.s64", &[&index, &high]);
        put!(self, "@{goes_on} bra {start}");
        self.place(&end);
        op.results
            .iter()
            .zip(&body.params[1..])
            .for_each(|(&result, &param)| self.values[result] = self.values[param].clone());
    }

    fn tested_loop(&mut self, op: &OpData) {
        let source: WhileOp = op.cast();
        let (test, body, start, end) =
            (&self.kernel[source.header], &self.kernel[source.body], self.label(), self.label());
        self.define(&[&test.params[..], &body.params].concat());
        self.assign(&test.params, source.carried);
        self.place(&start);
        self.ops(source.header);
        self.assign(&body.params, &test.yields[1..]);
        let goes_on = self.scalar(test.yields[0]);
        put!(self, "@!{goes_on} bra {end}");
        self.ops(source.body);
        self.assign(&test.params, &body.yields);
        put!(self, "bra {start}");
        self.place(&end);
        op.results
            .iter()
            .zip(&body.params)
            .for_each(|(&result, &param)| self.values[result] = self.values[param].clone());
    }

    fn branch(&mut self, op: &OpData) {
        let source: IfOp = op.cast();
        let (condition, otherwise, end) = (self.scalar(source.condition), self.label(), self.label());
        self.define(&op.results);
        put!(self, "@!{condition} bra {otherwise}");
        self.ops(source.then);
        self.assign(&op.results, &self.kernel[source.then].yields);
        put!(self, "bra {end}");
        self.place(&otherwise);
        self.ops(source.otherwise);
        self.assign(&op.results, &self.kernel[source.otherwise].yields);
        self.place(&end);
    }

    /// A thread that fails goes on. The checks in a kernel guard no access of its own, and others may wait for it.
    fn require(&mut self, op: &OpData) {
        let RequireOp { condition, values, message } = op.cast();
        self.messages.push((*message).into());
        let (holds, end) = (self.scalar(condition), self.label());
        put!(self, "@{holds} bra {end}");
        let status = self.compute(Class::Long, "ld.param.b64", &[&format!("[p{}]", self.kernel.params().len())]);
        let status = self.compute(Class::Long, "cvta.to.global.u64", &[&status]);
        let before = self.compute(
            Class::Long,
            "atom.global.cas.b64",
            &[&format!("[{status}]"), "0", &self.messages.len().to_string()],
        );
        let is_late = self.compute(Class::Predicate, "setp.ne.s64", &[&before, "0"]);
        put!(self, "@{is_late} bra {end}");
        for (number, &value) in (1..STATUS_WORDS).zip(values) {
            let value = self.scalar(value);
            put!(self, "st.global.b64 [{status}+{}], {value}", 8 * number);
        }
        self.place(&end);
    }
}
