//! Vector loads and stores of the real parts, or of the imaginary parts, of consecutive complex numbers.
//!
//! Memory interleaves the two parts, but vector code wants each in a register of its own. So an access to `n` lanes
//! touches two vectors of memory, called halves here, and shuffles them. For the imaginary parts, with four lanes:
//!
//! ```text
//! memory:    [r0 i0 r1 i1] [r2 i2 r3 i3]
//! register:  [i0 i1 i2 i3]
//! ```

use sparsec_dialects::{Opcode, Type};

use super::emitter::{Address, Emitter, emit_index_op};

pub struct ComplexVectorAccess<'a, V> {
    /// The address of the wanted part of the first complex number.
    pub address: Address<V>,
    /// The type of the vector in the register.
    pub ty: &'a Type,
    /// 0 for the real parts, and 1 for the imaginary parts.
    pub part: u32,
    /// How many complex numbers a masked access touches. `None` means one for every lane.
    pub active_lanes: Option<V>,
}

impl<V: Copy> ComplexVectorAccess<'_, V> {
    /// Returns the address of half 0 or half 1 and, for a masked access, the number of its lanes that are touched.
    fn locate_half(&self, emitter: &mut impl Emitter<Value = V>, half: u32) -> (Address<V>, Option<V>) {
        let (lanes_before, lane_bytes) = ((half * self.ty.lanes()) as i32, self.ty.element().bytes() as i32);
        let displacement = self.address.displacement + (lanes_before - self.part as i32) * lane_bytes;
        let active_lanes = self.active_lanes.map(|count| {
            let lanes_before = emitter.integer(lanes_before.into(), &Type::INDEX);
            let part_count = emit_index_op(emitter, Opcode::Add, None, [count, count]);
            emit_index_op(emitter, Opcode::Sub, None, [part_count, lanes_before])
        });
        (Address { displacement, ..self.address }, active_lanes)
    }

    pub fn load(&self, emitter: &mut impl Emitter<Value = V>) -> V {
        let halves = [0, 1].map(|half| {
            let (address, active_lanes) = self.locate_half(emitter, half);
            emitter.load(self.ty, address, active_lanes)
        });
        emitter.shuffle_lanes(halves, self.ty, (0..self.ty.lanes()).map(|lane| 2 * lane + self.part))
    }

    /// Stores one part of each complex number. The other part is loaded, and written back unchanged.
    pub fn store(&self, emitter: &mut impl Emitter<Value = V>, value: V) {
        for half in 0..2 {
            let ((address, active_lanes), lanes) = (self.locate_half(emitter, half), self.ty.lanes());
            let order =
                (0..lanes).map(|lane| if lane % 2 == self.part { lanes + (half * lanes + lane) / 2 } else { lane });
            let previous = emitter.load(self.ty, address, active_lanes);
            let merged = emitter.shuffle_lanes([previous, value], self.ty, order);
            emitter.store(merged, self.ty, address, active_lanes);
        }
    }
}
