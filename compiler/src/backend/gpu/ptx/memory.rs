//! Loads, stores and atomics.

use std::fmt::Write;

use sparsec_dialects::{GpuAtomicOp, GpuSharedOp, MemoryAccess, OpData, Opcode, Reduction, Scalar, Value};

use super::arithmetic::name;
use super::{Class, Writer, put};
use crate::backend::interpreter::arithmetic::parts_of;

impl Writer<'_> {
    fn address(&mut self, buffer: Value, index: Value) -> String {
        let size = self.kernel.ty(buffer).element().bytes().to_string();
        self.compute(Class::Long, "mad.lo.s64", &[&self.scalar(index), &size, &self.scalar(buffer)])
    }

    pub(super) fn share(&mut self, op: &OpData) {
        let (symbol, element) = (format!("shared{}", op.results[0].as_u32()), self.kernel.ty(op.results[0]).element());
        _ = writeln!(
            self.shared,
            "    .shared .align 16 .b8 {symbol}[{}];",
            op.cast::<GpuSharedOp>().length as usize * element.bytes()
        );
        self.values[op.results[0]] = vec![self.compute(Class::Long, "mov.u64", &[&symbol])];
    }

    pub(super) fn access(&mut self, op: &OpData) {
        let MemoryAccess { buffer, index, offset, part, is_aligned, .. } = op.cast();
        let (kernel, moved) = (self.kernel, op.accessed_value());
        let ty = kernel.ty(moved);
        let space = match kernel.params().iter().position(|&param| param == buffer) {
            None => "shared",
            // What no thread writes may come through the cache that does not follow stores.
            Some(number) if !kernel.attributes.inout_params.contains(&number) => "global.nc",
            Some(_) => "global",
        };
        let address = self.address(buffer, index);
        let first = offset * kernel.ty(buffer).element().bytes() as i64 + parts_of(part, ty).start as i64;
        self.define(&op.results);
        let together = if is_aligned { ty.lanes() as usize } else { 1 };
        for (number, lanes) in self.values[moved].clone().chunks(together).enumerate() {
            let (shape, registers) = if together > 1 {
                (format!(".v{together}"), format!("{{{}}}", lanes.join(", ")))
            } else {
                (String::new(), lanes[0].clone())
            };
            let (place, typed) =
                (format!("[{address}+{}]", first + (number * ty.element().bytes()) as i64), name(ty.element()));
            match op.opcode {
                Opcode::Load => put!(self, "ld.{space}{shape}.{typed} {registers}, {place}"),
                _ => put!(self, "st.{space}{shape}.{typed} {place}, {registers}"),
            }
        }
    }

    pub(super) fn atomic(&mut self, op: &OpData) {
        let GpuAtomicOp { value, buffer, index, reduction: by, part } = op.cast();
        let element = self.kernel.ty(value).element();
        let (place, value, bits) = (
            format!("[{}+{}]", self.address(buffer, index), parts_of(part, &element.into()).start),
            self.scalar(value),
            8 * element.bytes(),
        );
        match (by, element.is_float()) {
            // All who store agree on the value, so none need read it.
            (Reduction::Any, _) => {
                let is_set = self.compute(Class::Predicate, "setp.ne.u32", &[&value, "0"]);
                put!(self, "@{is_set} st.relaxed.gpu.global.u8 {place}, {value}")
            }
            (Reduction::Sum, true) if let [before] = op.results[..] => {
                let class = Class::of(&element.into());
                self.values[before] = vec![self.compute(class, &format!("atom.global.add.f{bits}"), &[&place, &value])];
            }
            (Reduction::Sum, true) if element == Scalar::F32 => self.add_single(&place, &value),
            (Reduction::Sum, true) => put!(self, "red.global.add.f{bits} {place}, {value}"),
            (Reduction::Sum, false) => put!(self, "red.global.add.u{bits} {place}, {value}"),
            (Reduction::Min | Reduction::Max, false) => {
                put!(self, "red.global.{}.{} {place}, {value}", by.name(), name(element))
            }
            _ => self.swap_in(by, element, &place, &value),
        }
    }

    /// The atomic addition of `f32` flushes subnormal numbers to zero. That is less than a rounding, but for a tiny term.
    fn add_single(&mut self, place: &str, value: &str) {
        /// 2^-100
        const TINY: &str = "0f0D800000";
        let (size, done) = (self.compute(Class::of(&Scalar::F32.into()), "abs.f32", &[value]), self.label());
        let (is_tiny, slowly) = (self.compute(Class::Predicate, "setp.lt.f32", &[&size, TINY]), self.label());
        put!(self, "@{is_tiny} bra {slowly}");
        put!(self, "red.global.add.f32 {place}, {value}");
        put!(self, "bra {done}");
        self.place(&slowly);
        let is_zero = self.compute(Class::Predicate, "setp.eq.f32", &[value, "0f00000000"]);
        put!(self, "@{is_zero} bra {done}");
        self.swap_in(Reduction::Sum, Scalar::F32, place, value);
        self.place(&done);
    }

    /// Tries until no other thread has changed the element in the meantime.
    fn swap_in(&mut self, by: Reduction, element: Scalar, place: &str, value: &str) {
        let (bits, class, start) =
            (8 * element.bytes(), if element.bytes() == 8 { Class::Long } else { Class::Word }, self.label());
        let (moving, expected) = (format!("mov.b{bits}"), self.compute(class, &format!("ld.global.b{bits}"), &[place]));
        self.place(&start);
        let before = self.compute(Class::of(&element.into()), &moving, &[&expected]);
        let after = self.apply(Opcode::combining(by), element, &[&before, value]);
        let after = self.compute(class, &moving, &[&after]);
        let found = self.compute(class, &format!("atom.global.cas.b{bits}"), &[place, &expected, &after]);
        let has_changed = self.compute(Class::Predicate, &format!("setp.ne.u{bits}"), &[&found, &expected]);
        put!(self, "{moving} {expected}, {found}");
        put!(self, "@{has_changed} bra {start}");
    }
}
