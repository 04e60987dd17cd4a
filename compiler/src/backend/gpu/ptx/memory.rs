//! PTX for loads, stores, shared memory and atomic updates.

use std::fmt::Write;

use sparsec_dialects::{GpuAtomicOp, GpuSharedOp, MemoryAccess, OpData, Opcode, Reduction, Scalar, Value};

use super::arithmetic::type_name;
use super::{PtxWriter, RegisterClass, put};
use crate::backend::interpreter::arithmetic::accessed_bytes;

impl PtxWriter<'_> {
    fn address(&mut self, buffer: Value, index: Value) -> String {
        let element_bytes = self.kernel.ty(buffer).element().bytes().to_string();
        self.compute(RegisterClass::B64, "mad.lo.s64", &[&self.scalar(index), &element_bytes, &self.scalar(buffer)])
    }

    pub(super) fn declare_shared(&mut self, op: &OpData) {
        let (symbol, element) = (format!("shared{}", op.results[0].as_u32()), self.kernel.ty(op.results[0]).element());
        _ = writeln!(
            self.shared_declarations,
            "    .shared .align 16 .b8 {symbol}[{}];",
            op.cast::<GpuSharedOp>().length as usize * element.bytes()
        );
        self.values[op.results[0]] = vec![self.compute(RegisterClass::B64, "mov.u64", &[&symbol])];
    }

    pub(super) fn access(&mut self, op: &OpData) {
        let MemoryAccess { buffer, index, offset, part, is_aligned, .. } = op.cast();
        let (kernel, accessed) = (self.kernel, op.accessed_value());
        let ty = kernel.ty(accessed);
        let space = match kernel.params().iter().position(|&param| param == buffer) {
            None => "shared",
            // A buffer that no thread writes can be read through the non-coherent cache.
            Some(param_index) if !kernel.attributes.inout_params.contains(&param_index) => "global.nc",
            Some(_) => "global",
        };
        let address = self.address(buffer, index);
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
                format!("[{address}+{}]", first_byte + (chunk_index * ty.element().bytes()) as i64),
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
            format!("[{}+{}]", self.address(buffer, index), accessed_bytes(part, &element.into()).start),
            self.scalar(value),
            8 * element.bytes(),
        );
        match (reduction, element.is_float()) {
            // Every thread that stores writes the same value, true, so a plain store will do.
            (Reduction::Any, _) => {
                let is_set = self.compute(RegisterClass::Predicate, "setp.ne.u32", &[&value, "0"]);
                put!(self, "@{is_set} st.relaxed.gpu.global.u8 {location}, {value}")
            }
            (Reduction::Sum, true) if let [result] = op.results[..] => {
                let class = RegisterClass::of(&element.into());
                self.values[result] =
                    vec![self.compute(class, &format!("atom.global.add.f{bits}"), &[&location, &value])];
            }
            (Reduction::Sum, true) if element == Scalar::F32 => self.atomic_add_f32(&location, &value),
            (Reduction::Sum, true) => put!(self, "red.global.add.f{bits} {location}, {value}"),
            (Reduction::Sum, false) => put!(self, "red.global.add.u{bits} {location}, {value}"),
            (Reduction::Min | Reduction::Max, false) => {
                put!(self, "red.global.{}.{} {location}, {value}", reduction.name(), type_name(element))
            }
            _ => self.compare_and_swap_loop(reduction, element, &location, &value),
        }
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
