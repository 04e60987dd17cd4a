//! A wave's part of a product on AMD's matrix cores.
//!
//! A lane's index is written `16 * q + i`. It loads quarter `q` of what an instruction takes of row or column `i`.

use smallvec::smallvec;
use sparsec_dialects::{Builder, GpuWaveMmaOp, LoadOp, Opcode, Scalar, Type, Value, Values};
use sparsec_runtime::gpu::fragments::{TILE_WORDS, VALUE_WORDS};

use super::layout::{CHUNK_WORDS, DenseTile, LeftTile};
use super::part::{PartProduct, TilePart};
use crate::lower::gpu::div_rem;

/// The rows, and the columns, of the sums of one `gpu.wave_mma`.
const SIDE: i64 = 16;
/// How many of those sums a lane has.
const SUMS: i64 = 4;

/// What a lane holds of a strip of the left factor, for one instruction.
struct WaveFragment {
    words: [Value; 2],
    metadata: Option<Value>,
}

pub struct WaveProduct<'l>(pub TilePart<'l>);

impl PartProduct for WaveProduct<'_> {
    /// The sums of each `gpu.wave_mma`, in row-major order.
    fn zeros(&self, builder: &mut Builder) -> Values {
        let zero = builder.constant(0, self.0.layout.element.widened().into());
        smallvec![zero; (SUMS * self.0.counts([SIDE; 2]).iter().product::<i64>()) as usize]
    }

    fn multiply(&self, builder: &mut Builder, start: Value, sums: &[Value]) -> Values {
        let (layout, [down, across], mut sums) = (self.0.layout, self.0.counts([SIDE; 2]), Values::from(sums));
        let types = builder.function().types(&sums[..SUMS as usize]);
        for step in 0..layout.steps() {
            let lefts = Vec::from_iter((0..down).map(|strip| self.load_left(builder, start, strip, step)));
            for column in 0..across {
                let word = self.first_word(builder, layout.right, 1, layout.step_chunks(), [column, step]);
                let (index, words) = (builder.add(start, word), Type::Vector(Scalar::U32, layout.step_chunks() as u32));
                let right = builder.value(LoadOp { is_aligned: true, ..LoadOp::new(self.0.shared, index) }, words);
                for (strip, WaveFragment { words: left, metadata }) in (0..).zip(&lefts) {
                    let sums = &mut sums[(SUMS * (strip * across + column)) as usize..][..SUMS as usize];
                    let mma =
                        GpuWaveMmaOp { right, left, sums, metadata: metadata.as_slice(), element: layout.element };
                    let totals = builder.op(mma, &types);
                    sums.copy_from_slice(&totals);
                }
            }
        }
        sums
    }

    fn store(&self, builder: &mut Builder, sums: &[Value]) {
        let ([q, i], across) = (div_rem(builder, self.0.lane, SIDE), self.0.counts([SIDE; 2])[1]);
        let own = [builder.by_constant(Opcode::Mul, q, SUMS), i];
        self.0.store_sums(builder, own, sums, |number| {
            let (mma, row) = (number / SUMS, number % SUMS);
            [mma / across * SIDE + row, mma % across * SIDE]
        });
    }
}

impl WaveProduct<'_> {
    /// The word of its stage at which the lane's quarter of a fragment of `tile` begins. The tile's side lies along
    /// this `axis` of the result, and a fragment is this many `chunks` deep. `place` counts fragments along the side
    /// and the depth.
    fn first_word(&self, builder: &mut Builder, tile: DenseTile, axis: usize, chunks: i64, place: [i64; 2]) -> Value {
        let [q, i] = div_rem(builder, self.0.lane, SIDE);
        let (row, word) = (builder.add(self.0.corner[axis], i), builder.by_constant(Opcode::Mul, q, chunks));
        let [chunk, within] = div_rem(builder, word, CHUNK_WORDS);
        let chunk_start = tile.word(builder, [row, chunk], [place[0] * SIDE, place[1] * chunks]);
        builder.add(within, chunk_start)
    }

    fn load_left(&self, builder: &mut Builder, start: Value, strip: i64, step: i64) -> WaveFragment {
        let layout = self.0.layout;
        let load = |builder: &mut Builder, word: Value, offset: i64| {
            let index = builder.add(start, word);
            builder.value(LoadOp { offset, ..LoadOp::new(self.0.shared, index) }, Scalar::U32.into())
        };
        let first = match layout.left {
            LeftTile::Fragments { start: first } => first + (strip * layout.steps() + step) * TILE_WORDS as i64,
            LeftTile::Dense(tile) => {
                let word = self.first_word(builder, tile, 0, layout.step_chunks(), [strip, step]);
                return WaveFragment { words: [0, 1].map(|offset| load(builder, word, offset)), metadata: None };
            }
        };
        // The fragments are arranged for NVIDIA's lanes `4 * g + t`, each of which has parts of rows `g` and `g + 8`.
        let [q, i] = div_rem(builder, self.0.lane, SIDE);
        let ([half, g], [pair, odd]) = (div_rem(builder, i, 8), div_rem(builder, q, 2));
        let first_strip = builder.by_constant(Opcode::Div, self.0.corner[0], SIDE);
        let sum = |builder: &mut Builder, terms: &[(Value, i64)]| {
            let zero = builder.index(0);
            terms.iter().fold(zero, |total, &(value, factor)| builder.multiply_add(value, factor, total))
        };
        let strips = (first_strip, layout.steps() * TILE_WORDS as i64);
        let word = sum(builder, &[strips, (g, 16), (odd, 8), (pair, 2), (half, 1)]);
        let (metadata_word, shift) = match layout.element {
            Scalar::I8 => (sum(builder, &[strips, (g, 4), (pair, 2), (half, 1)]), sum(builder, &[(odd, 16)])),
            _ => (sum(builder, &[strips, (g, 4), (pair, 1)]), sum(builder, &[(half, 16), (odd, 8)])),
        };
        let operands = [load(builder, metadata_word, first + VALUE_WORDS as i64), builder.cast(shift, Scalar::U32)];
        WaveFragment {
            words: [0, 4].map(|offset| load(builder, word, first + offset)),
            metadata: Some(builder.arith(Opcode::ShiftRight, &operands)),
        }
    }
}
