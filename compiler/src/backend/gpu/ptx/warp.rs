//! PTX for the operations that a group of threads runs together: barriers and shuffles.

use sparsec_dialects::{GpuBarrierOp, GpuShuffleOp, OpData};

use super::{PtxWriter, RegisterClass, put};

impl PtxWriter<'_> {
    /// Returns an operand with one bit set for each lane of the warp that is in this thread's group.
    fn member_mask(&mut self, group_size: i64) -> String {
        if group_size == 32 {
            return "0xffffffff".into();
        }
        let lane = self.compute(RegisterClass::B32, "mov.u32", &["%laneid"]);
        let first = self.compute(RegisterClass::B32, "and.b32", &[&lane, &(32 - group_size).to_string()]);
        self.compute(RegisterClass::B32, "shl.b32", &[&((1 << group_size) - 1i64).to_string(), &first])
    }

    pub(super) fn barrier(&mut self, op: &OpData) {
        let GpuBarrierOp { group_size } = op.cast();
        if group_size > 32 {
            return put!(self, "bar.sync 0");
        }
        let members = self.member_mask(group_size);
        put!(self, "bar.warp.sync {members}");
    }

    /// PTX's shuffle moves 32 bits, so a predicate is widened first, and a 64-bit value moves in two halves.
    pub(super) fn shuffle(&mut self, op: &OpData) {
        let GpuShuffleOp { value, xor_mask, group_size } = op.cast();
        let (class, members, xor_mask) =
            (RegisterClass::of(self.kernel.ty(value)), self.member_mask(group_size), xor_mask.to_string());
        let shuffle_word = |this: &mut Self, class, word: &str| {
            this.compute(class, "shfl.sync.bfly.b32", &[word, &xor_mask, "31", &members])
        };
        let lanes = self.values[value].clone().into_iter().map(|lane| match class {
            RegisterClass::B32 | RegisterClass::F32 => shuffle_word(self, class, &lane),
            RegisterClass::Predicate => {
                let as_word = self.compute(RegisterClass::B32, "selp.b32", &["1", "0", &lane]);
                let received = shuffle_word(self, RegisterClass::B32, &as_word);
                self.compute(class, "setp.ne.u32", &[&received, "0"])
            }
            RegisterClass::B64 | RegisterClass::F64 => {
                let [low, high] = [(); 2].map(|()| self.new_register(RegisterClass::B32));
                put!(self, "mov.b64 {{{low}, {high}}}, {lane}");
                let [low, high] = [low, high].map(|half| shuffle_word(self, RegisterClass::B32, &half));
                self.compute(class, "mov.b64", &[&format!("{{{low}, {high}}}")])
            }
        });
        self.values[op.results[0]] = lanes.collect();
    }
}
