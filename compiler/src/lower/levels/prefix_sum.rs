//! Prefix sums, which turn the number of children of each parent into positions.
//!
//! On a GPU each thread sums a short part of the counts, those sums are scanned in the same way, and each thread then
//! scans its part, starting from the total of the parts before it.

use smallvec::smallvec;
use sparsec_dialects::{AllocateOp, Builder, ForAttributes, LARGEST_SPREAD, Opcode, Scalar, Type, Value};

use super::memory::{load_index, store_value};

/// How many counts one GPU thread takes.
const PART_LENGTH: i64 = 64;
/// How many times a GPU cuts the counts into parts. One thread scans what is left.
const GPU_ROUNDS: u32 = 2;

/// A running total of `counts[p + 1]` for each parent `p`, stored at `sums[p + 1]`. The buffers may be the same.
#[derive(Clone, Copy)]
pub struct PrefixSum {
    pub counts: Value,
    pub sums: Value,
    /// Whether the total at `p + 1` includes the count there, so that it is where the children of `p` end. Otherwise
    /// it is where they begin.
    pub is_inclusive: bool,
}

impl PrefixSum {
    /// Emits the loops over this many `parents`, and returns the sum of all their counts.
    pub fn emit(self, builder: &mut Builder, parents: Value, is_for_gpu: bool) -> Value {
        if is_for_gpu {
            return self.in_parts(builder, parents, GPU_ROUNDS);
        }
        let zero = builder.index(0);
        self.serially(builder, [zero, parents], zero, ForAttributes::default())
    }

    /// Scans the range `parents`, starting from the total `first`. The loop gets `attributes`.
    fn serially(self, builder: &mut Builder, parents: [Value; 2], first: Value, attributes: ForAttributes) -> Value {
        let (parent, begin) = builder.open_for(&[first]);
        let after_parent = builder.offset(parent, 1);
        let children = load_index(builder, self.counts, after_parent);
        let end = builder.add(begin[0], children);
        store_value(builder, if self.is_inclusive { end } else { begin[0] }, self.sums, after_parent);
        builder.close_for(parents, &[first], attributes, &[end])[0]
    }

    fn in_parts(self, builder: &mut Builder, parents: Value, rounds: u32) -> Value {
        let zero = builder.index(0);
        if rounds == 0 {
            return self.serially(builder, [zero, parents], zero, ForAttributes::with_gpu_threads(1));
        }
        let parts = builder.div_ceil(parents, PART_LENGTH);
        let totals = builder.value(AllocateOp { extra: 1, ..AllocateOp::new(&[parts]) }, Type::Buffer(Scalar::Index));
        let for_each_part = |builder: &mut Builder, step: &dyn Fn(&mut Builder, [Value; 2], Value)| {
            builder.spread([zero, parts], LARGEST_SPREAD.into(), |builder, part| {
                let after_part = builder.offset(part, 1);
                let [first, end] = [part, after_part].map(|part| builder.by_constant(Opcode::Mul, part, PART_LENGTH));
                let end = builder.arith(Opcode::Min, &[end, parents]);
                step(builder, [first, end], after_part);
            })
        };
        for_each_part(builder, &|builder, range, after_part| {
            let total = builder.for_each(range, &[zero], |builder, parent, total| {
                let after_parent = builder.offset(parent, 1);
                let children = load_index(builder, self.counts, after_parent);
                smallvec![builder.add(total[0], children)]
            });
            builder.store(total[0], totals, after_part);
        });
        let total =
            PrefixSum { counts: totals, sums: totals, is_inclusive: false }.in_parts(builder, parts, rounds - 1);
        for_each_part(builder, &|builder, range, after_part| {
            let first = builder.load(totals, after_part);
            self.serially(builder, range, first, ForAttributes::default());
        });
        total
    }
}
