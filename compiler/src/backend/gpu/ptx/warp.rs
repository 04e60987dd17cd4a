//! What threads do together.

use sparsec_dialects::{GpuBarrierOp, GpuMmaSpOp, GpuShuffleOp, OpData, Scalar};

use super::{Class, Writer, put};

impl Writer<'_> {
    /// The lanes of the thread's group, as bits.
    fn members(&mut self, threads: i64) -> String {
        if threads == 32 {
            return "0xffffffff".into();
        }
        let lane = self.compute(Class::Word, "mov.u32", &["%laneid"]);
        let first = self.compute(Class::Word, "and.b32", &[&lane, &(32 - threads).to_string()]);
        self.compute(Class::Word, "shl.b32", &[&((1 << threads) - 1i64).to_string(), &first])
    }

    pub(super) fn barrier(&mut self, op: &OpData) {
        let GpuBarrierOp { group_size } = op.cast();
        if group_size > 32 {
            return put!(self, "bar.sync 0");
        }
        let members = self.members(group_size);
        put!(self, "bar.warp.sync {members}");
    }

    /// A shuffle moves 32 bits.
    pub(super) fn shuffle(&mut self, op: &OpData) {
        let GpuShuffleOp { value, xor_mask, group_size } = op.cast();
        let (class, members, bits) = (Class::of(self.kernel.ty(value)), self.members(group_size), xor_mask.to_string());
        let word = |this: &mut Self, class, word: &str| {
            this.compute(class, "shfl.sync.bfly.b32", &[word, &bits, "31", &members])
        };
        let lanes = self.values[value].clone().into_iter().map(|lane| match class {
            Class::Word | Class::Single => word(self, class, &lane),
            Class::Predicate => {
                let own = self.compute(Class::Word, "selp.b32", &["1", "0", &lane]);
                let other = word(self, Class::Word, &own);
                self.compute(class, "setp.ne.u32", &[&other, "0"])
            }
            Class::Long | Class::Double => {
                let [low, high] = [(); 2].map(|()| self.register(Class::Word));
                put!(self, "mov.b64 {{{low}, {high}}}, {lane}");
                let [low, high] = [low, high].map(|half| word(self, Class::Word, &half));
                self.compute(class, "mov.b64", &[&format!("{{{low}, {high}}}")])
            }
        });
        self.values[op.results[0]] = lanes.collect();
    }

    pub(super) fn multiply(&mut self, op: &OpData) {
        let GpuMmaSpOp { left, right, metadata, sums, element } = op.cast();
        let (shape, types) = match element {
            Scalar::I8 => ("m16n8k64", "s32.s8.s8.s32".into()),
            half => ("m16n8k32", format!("f32.{half}.{half}.f32")),
        };
        self.define(&op.results);
        let [after, left, right, before] =
            [op.results[0], left, right, sums].map(|own| format!("{{{}}}", self.values[own].join(", ")));
        let (order, metadata) =
            (if self.has_ordered_metadata { "::ordered_metadata" } else { "" }, self.scalar(metadata));
        put!(
            self,
            "mma.sp{order}.sync.aligned.{shape}.row.col.{types} {after}, {left}, {right}, {before}, {metadata}, 0x0"
        );
    }
}
