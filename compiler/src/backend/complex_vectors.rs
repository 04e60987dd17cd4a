//! Vectors of one part of neighbouring complex numbers. The numbers fill two vectors of memory, with their parts in turn.

use sparsec_dialects::{Opcode, Type};

use super::translate::{Address, Arithmetic, Emitter};

pub struct Pairs<'a, V> {
    /// Of the first lane's `part`.
    pub address: Address<V>,
    pub ty: &'a Type,
    pub part: u32,
    pub count: Option<V>,
}

impl<V: Copy> Pairs<'_, V> {
    /// Where the first or the second of the two vectors lies, and how many of its lanes count.
    fn half(&self, emitter: &mut impl Emitter<Value = V>, half: u32) -> (Address<V>, Option<V>) {
        let (skipped, bytes) = ((half * self.ty.lanes()) as i32, self.ty.element().bytes() as i32);
        let displacement = self.address.displacement + (skipped - self.part as i32) * bytes;
        let count = self.count.map(|count| {
            let (skipped, ty) = (emitter.integer(skipped.into(), &Type::INDEX), &Type::INDEX);
            let mut apply = |opcode, operands: &[V]| {
                emitter.arithmetic(Arithmetic { opcode, operands, predicate: None, from: ty, to: ty, constant: None })
            };
            let twice = apply(Opcode::Add, &[count, count]);
            apply(Opcode::Sub, &[twice, skipped])
        });
        (Address { displacement, ..self.address }, count)
    }

    pub fn load(&self, emitter: &mut impl Emitter<Value = V>) -> V {
        let halves = [0, 1].map(|half| {
            let (address, count) = self.half(emitter, half);
            emitter.load(self.ty, address, count)
        });
        emitter.pick(halves, self.ty, (0..self.ty.lanes()).map(|lane| 2 * lane + self.part))
    }

    /// The other part of each number is written back as it was.
    pub fn store(&self, emitter: &mut impl Emitter<Value = V>, value: V) {
        for half in 0..2 {
            let ((address, count), lanes) = (self.half(emitter, half), self.ty.lanes());
            let order = (0..lanes).map(|at| if at % 2 == self.part { lanes + (half * lanes + at) / 2 } else { at });
            let old = emitter.load(self.ty, address, count);
            let new = emitter.pick([old, value], self.ty, order);
            emitter.store(new, self.ty, address, count);
        }
    }
}
