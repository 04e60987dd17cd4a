//! What the lanes of a warp do together.

use half::{bf16, f16};
use sparsec_dialects::{Function, GpuMmaSpOp, GpuShuffleOp, OpData, Scalar, Value};

use super::thread::Thread;
use crate::backend::interpreter::arithmetic::Datum;

pub fn shuffle(op: &OpData, group: &mut [Thread]) {
    let GpuShuffleOp { value, xor_mask, .. } = op.cast();
    for lane in 0..group.len() {
        group[lane].values[op.results[0]] = group[lane ^ xor_mask as usize].values[value].clone();
    }
}

/// `mma.sp` with the selector 0, as `m16n8k32` on 16-bit floats or `m16n8k64` on bytes. With lane = 4g + t:
///
/// - word q of A has kept values of row `g + 8 * (q % 2)`, from word `4 * (q / 2) + t` of that row's eight;
/// - word r of B has word `4 * r + t` of column g;
/// - the sums are columns 2t and 2t + 1 of row g, and then of row g + 8;
/// - for floats, lanes t = 0 and 1 have the metadata of 16 columns each, row g in the low half and row g + 8 in the high;
/// - for bytes, a lane has that of 32 columns of row `g + 8 * (t % 2)`.
pub fn multiply(kernel: &Function, op: &OpData, lanes: &mut [Thread]) -> Result<(), String> {
    let GpuMmaSpOp { left, right, metadata, sums, element } = op.cast();
    let (bits, per_word) = (8 * element.bytes(), 4 / element.bytes());
    let register =
        |operand: Value, g: usize, t: usize, word: usize| lanes[4 * g + t].values[operand].lane(word).integer();
    let number = |word: i64, at: usize| match (element, word >> (bits * (at % per_word))) {
        (Scalar::F16, own) => f16::from_bits(own as u16).to_f64(),
        (Scalar::BF16, own) => bf16::from_bits(own as u16).to_f64(),
        (_, own) => f64::from(own as i8),
    };
    let dot = |row: usize, column: usize| {
        let (g, half) = (row % 8, row / 8);
        (0..8 * per_word).try_fold(0.0, |sum, kept| {
            let (word, group) = (kept / per_word, kept / 2);
            let (t, nibble) =
                if per_word == 2 { (group / 4, 4 * half + group % 4) } else { (2 * (group / 8) + half, group % 8) };
            let places = [0, 2].map(|shift| (register(metadata, g, t, 0) >> (4 * nibble + shift)) as usize % 4);
            if places[0] >= places[1] {
                return Err(format!("has metadata out of order in row {row}, group {group}"));
            }
            let k = 4 * group + places[kept % 2];
            let factor = number(register(left, g, word % 4, 2 * (word / 4) + half), kept);
            Ok(sum + factor * number(register(right, column, k / per_word % 4, k / per_word / 4), k))
        })
    };
    let sum = |lane: usize, at: usize| {
        let (before, products) =
            (lanes[lane].values[sums].lane(at), dot(lane / 4 + 8 * (at / 2), 2 * (lane % 4) + at % 2)?);
        Ok::<_, String>(match *before {
            Datum::Float(before) => Datum::Float(((before + products) as f32).into()),
            _ => Datum::wrapped(before.integer() + products as i64, Scalar::I32),
        })
    };
    let sums = (0..lanes.len())
        .map(|lane| Datum::from_lanes(kernel.ty(op.results[0]), |at| sum(lane, at)))
        .collect::<Result<Vec<_>, _>>()?;
    lanes.iter_mut().zip(sums).for_each(|(lane, sum)| lane.values[op.results[0]] = sum);
    Ok(())
}
