//! PTX for loads, stores, shared memory and atomic updates.

use sparsec_dialects::{
    GpuAtomicOp, GpuAwaitCopiesOp, GpuCompareAndSwapOp, GpuCopyOp, GpuSharedOp, MAX_OFFSET, MemoryAccess, OpData,
    Opcode, Reduction, Scalar, Value,
};

use super::arithmetic::type_name;
use super::{PtxWriter, RegisterClass, put};
use crate::analysis::trip_count::split_constant_term;
use crate::backend::interpreter::arithmetic::accessed_bytes;

impl PtxWriter<'_> {
    /// The operand for the address that is `bytes` after an element. A constant term of `index` joins that offset.
    pub(super) fn location(&mut self, buffer: Value, index: Value, bytes: i64) -> String {
        let element_bytes = self.kernel.ty(buffer).element().bytes() as i64;
        let (index, constant) = match split_constant_term(self.kernel, index) {
            (Some(base), constant) if (-MAX_OFFSET..=MAX_OFFSET).contains(&constant) => (base, constant),
            _ => (index, 0),
        };
        let operands = [self.scalar(index), element_bytes.to_string(), self.scalar(buffer)];
        let address = self.compute(RegisterClass::B64, "mad.lo.s64", &operands.each_ref().map(String::as_str));
        format!("[{address}+{}]", constant * element_bytes + bytes)
    }

    /// The state space of `buffer`. Any but a parameter is in shared memory.
    fn space(&self, buffer: Value) -> &'static str {
        if self.kernel.params().contains(&buffer) { "global" } else { "shared" }
    }

    /// Gives a `gpu.shared` the next part of the block's shared memory, with a slice for each group.
    pub(super) fn allocate_shared(&mut self, op: &OpData) {
        let shared @ GpuSharedOp { group_size, .. } = op.cast();
        let bytes = shared.slice_bytes(self.kernel.ty(op.results[0]).element()) as u64;
        let groups = group_size.map_or(1, |size| (self.kernel.attributes.gpu_block_size.unwrap_or(1) / size).max(1));
        let start = self.compute(RegisterClass::B64, "mov.u64", &[&self.shared_symbol.clone()]);
        let mut start = self.compute(RegisterClass::B64, "add.s64", &[&start, &self.shared_bytes.to_string()]);
        if let Some(size) = group_size.filter(|_| groups > 1) {
            let thread = self.compute(RegisterClass::B32, "mov.u32", &["%tid.x"]);
            let group = self.compute(RegisterClass::B32, "shr.u32", &[&thread, &size.ilog2().to_string()]);
            start = self.compute(RegisterClass::B64, "mad.wide.u32", &[&group, &bytes.to_string(), &start]);
        }
        self.shared_bytes += groups as u64 * bytes;
        self.values[op.results[0]] = vec![start];
    }

    pub(super) fn copy(&mut self, op: &OpData) {
        let GpuCopyOp { source, from, destination, to, is_valid } = op.cast();
        let (to, from) = (self.location(destination, to, 0), self.location(source, from, 0));
        if self.kernel.integer_constant(is_valid) == Some(1) {
            return put!(self, "cp.async.cg.shared.global {to}, {from}, 16");
        }
        let read_bytes = self.compute(RegisterClass::B32, "selp.b32", &["16", "0", &self.scalar(is_valid)]);
        put!(self, "cp.async.cg.shared.global {to}, {from}, 16, {read_bytes}");
    }

    pub(super) fn await_copies(&mut self, op: &OpData) {
        put!(self, "cp.async.commit_group");
        put!(self, "cp.async.wait_group {}", op.cast::<GpuAwaitCopiesOp>().pending);
        // A barrier alone does not order this thread's writes before the reads of a `wgmma`.
        if self.kernel.contains(Opcode::GpuWarpgroupMma) {
            put!(self, "fence.proxy.async.shared::cta");
        }
    }

    pub(super) fn access(&mut self, op: &OpData) {
        let MemoryAccess { buffer, index, offset, part, is_aligned, .. } = op.cast();
        let (kernel, accessed) = (self.kernel, op.accessed_value());
        let ty = kernel.ty(accessed);
        // A buffer that no thread writes can be read through the non-coherent cache.
        let space = if kernel.is_read_only_param(buffer) { "global.nc" } else { self.space(buffer) };
        let first_byte = offset * kernel.ty(buffer).element().bytes() as i64 + accessed_bytes(part, ty).start as i64;
        self.allocate_registers(&op.results);
        // Only an aligned vector can be moved by one instruction.
        let lanes_per_access = if is_aligned { ty.lanes() as usize } else { 1 };
        for (chunk_index, lanes) in self.values[accessed].clone().chunks(lanes_per_access).enumerate() {
            let (shape, registers) = if lanes_per_access > 1 {
                (format!(".v{lanes_per_access}"), format!("{{{}}}", lanes.join(", ")))
            } else {
                (String::new(), lanes[0].clone())
            };
            let (location, suffix) = (
                self.location(buffer, index, first_byte + (chunk_index * ty.element().bytes()) as i64),
                type_name(ty.element()),
            );
            match op.opcode {
                Opcode::Load => put!(self, "ld.{space}{shape}.{suffix} {registers}, {location}"),
                _ => put!(self, "st.{space}{shape}.{suffix} {location}, {registers}"),
            }
        }
    }

    pub(super) fn atomic(&mut self, op: &OpData) {
        let GpuAtomicOp { value, buffer, index, reduction, part } = op.cast();
        let element = self.kernel.ty(value).element();
        let (location, value, bits) = (
            self.location(buffer, index, accessed_bytes(part, &element.into()).start as i64),
            self.scalar(value),
            8 * element.bytes(),
        );
        let space = self.space(buffer);
        match (reduction, element.is_float()) {
            (Reduction::Any, _) if element == Scalar::U32 => put!(self, "red.{space}.or.b32 {location}, {value}"),
            // Every thread that stores writes the same value, true, so a plain store will do.
            (Reduction::Any, _) => {
                let is_set = self.compute(RegisterClass::Predicate, "setp.ne.u32", &[&value, "0"]);
                put!(self, "@{is_set} st.relaxed.gpu.global.u8 {location}, {value}")
            }
            (Reduction::Sum, is_float) if let [result] = op.results[..] => {
                let (class, letter) = (RegisterClass::of(&element.into()), if is_float { 'f' } else { 'u' });
                self.values[result] =
                    vec![self.compute(class, &format!("atom.{space}.add.{letter}{bits}"), &[&location, &value])];
            }
            (Reduction::Sum, true) if element == Scalar::F32 => self.atomic_add_f32(&location, &value),
            (Reduction::Sum, true) => put!(self, "red.global.add.f{bits} {location}, {value}"),
            (Reduction::Sum, false) => put!(self, "red.{space}.add.u{bits} {location}, {value}"),
            (Reduction::Min | Reduction::Max, false) => {
                put!(self, "red.global.{}.{} {location}, {value}", reduction.name(), type_name(element))
            }
            _ => self.compare_and_swap_loop(reduction, element, &location, &value),
        }
    }

    pub(super) fn compare_and_swap(&mut self, op: &OpData) {
        let GpuCompareAndSwapOp { expected, value, buffer, index } = op.cast();
        let (instruction, location) = (format!("atom.{}.cas.b32", self.space(buffer)), self.location(buffer, index, 0));
        let found =
            self.compute(RegisterClass::B32, &instruction, &[&location, &self.scalar(expected), &self.scalar(value)]);
        self.values[op.results[0]] = vec![found];
    }

    /// Adds `value` atomically to an `f32`. The GPU's atomic addition flushes subnormal numbers to zero. That error is
    /// less than a rounding error unless the term is tiny, so a tiny nonzero term takes a compare-and-swap loop
    /// instead.
    fn atomic_add_f32(&mut self, location: &str, value: &str) {
        /// 2^-100
        const TINY: &str = "0f0D800000";
        let (magnitude, done) =
            (self.compute(RegisterClass::of(&Scalar::F32.into()), "abs.f32", &[value]), self.new_label());
        let (is_tiny, slow_path) =
            (self.compute(RegisterClass::Predicate, "setp.lt.f32", &[&magnitude, TINY]), self.new_label());
        put!(self, "@{is_tiny} bra {slow_path}");
        put!(self, "red.global.add.f32 {location}, {value}");
        put!(self, "bra {done}");
        self.place_label(&slow_path);
        let is_zero = self.compute(RegisterClass::Predicate, "setp.eq.f32", &[value, "0f00000000"]);
        put!(self, "@{is_zero} bra {done}");
        self.compare_and_swap_loop(Reduction::Sum, Scalar::F32, location, value);
        self.place_label(&done);
    }

    /// Combines `value` into an element with compare-and-swap, retrying until no other thread has changed the element
    /// in between.
    fn compare_and_swap_loop(&mut self, reduction: Reduction, element: Scalar, location: &str, value: &str) {
        let (bits, class, start) = (
            8 * element.bytes(),
            if element.bytes() == 8 { RegisterClass::B64 } else { RegisterClass::B32 },
            self.new_label(),
        );
        let (move_instruction, expected) =
            (format!("mov.b{bits}"), self.compute(class, &format!("ld.global.b{bits}"), &[location]));
        self.place_label(&start);
        let current = self.compute(RegisterClass::of(&element.into()), &move_instruction, &[&expected]);
        let combined = self.apply(Opcode::combining(reduction), element, &[&current, value]);
        let combined = self.compute(class, &move_instruction, &[&combined]);
        let found = self.compute(class, &format!("atom.global.cas.b{bits}"), &[location, &expected, &combined]);
        let has_changed = self.compute(RegisterClass::Predicate, &format!("setp.ne.u{bits}"), &[&found, &expected]);
        put!(self, "{move_instruction} {expected}, {found}");
        put!(self, "@{has_changed} bra {start}");
    }
}
