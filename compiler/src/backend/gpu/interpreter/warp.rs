//! The interpreter's versions of the operations in which the threads of a warp exchange values: shuffles, and the
//! tensor cores' sparse matrix product. A *lane* here is a thread of the warp.

use half::{bf16, f16};
use sparsec_dialects::{Function, GpuMmaSpOp, GpuShuffleOp, OpData, Scalar, Value};

use super::thread::GpuThread;
use crate::backend::interpreter::arithmetic::DataValue;

pub fn shuffle(op: &OpData, group: &mut [GpuThread]) {
    let GpuShuffleOp { value, xor_mask, .. } = op.cast();
    for lane in 0..group.len() {
        group[lane].values[op.results[0]] = group[lane ^ xor_mask as usize].values[value].clone();
    }
}

/// Emulates PTX's `mma.sp` with sparsity selector 0, in the shape `m16n8k32` for 16-bit floats or `m16n8k64` for bytes.
/// It adds A times B to the sums, where A is `left`, which is 2:4 sparse, and B is `right`.
///
/// The operands are spread over the warp's 32-bit registers, or words. Lane `4 * g + t` holds these:
///
/// - A: a row's stored values fill eight words. The lane's word `q` is word `4 * (q / 2) + t` of row `g + 8 * (q % 2)`.
/// - B: the lane's word `r` is word `4 * r + t` of column `g`.
/// - The sums: columns `2 * t` and `2 * t + 1` of row `g`, and then the same columns of row `g + 8`.
/// - The metadata, for floats: the lanes with `t` of 0 and 1 each describe 16 columns, with row `g` in the low half of
///   the word and row `g + 8` in the high half.
/// - The metadata, for bytes: each lane describes 32 columns of row `g + 8 * (t % 2)`.
///
/// Each nibble of metadata gives the columns of the two stored values in a group of four. It is an error if they are
/// not in increasing order.
pub fn mma_sp(kernel: &Function, op: &OpData, lanes: &mut [GpuThread]) -> Result<(), String> {
    let GpuMmaSpOp { left, right, metadata, sums, element } = op.cast();
    let (bits, numbers_per_word) = (8 * element.bytes(), 4 / element.bytes());
    let register =
        |operand: Value, g: usize, t: usize, word: usize| lanes[4 * g + t].values[operand].lane(word).integer();
    let unpack = |word: i64, position: usize| match (element, word >> (bits * (position % numbers_per_word))) {
        (Scalar::F16, shifted) => f16::from_bits(shifted as u16).to_f64(),
        (Scalar::BF16, shifted) => bf16::from_bits(shifted as u16).to_f64(),
        (_, shifted) => f64::from(shifted as i8),
    };
    let dot = |row: usize, column: usize| {
        let (g, row_half) = (row % 8, row / 8);
        (0..8 * numbers_per_word).try_fold(0.0, |sum, stored| {
            let (word, group) = (stored / numbers_per_word, stored / 2);
            let (t, nibble) = if numbers_per_word == 2 {
                (group / 4, 4 * row_half + group % 4)
            } else {
                (2 * (group / 8) + row_half, group % 8)
            };
            let columns_in_group =
                [0, 2].map(|shift| (register(metadata, g, t, 0) >> (4 * nibble + shift)) as usize % 4);
            if columns_in_group[0] >= columns_in_group[1] {
                return Err(format!("has metadata out of order in row {row}, group {group}"));
            }
            let k = 4 * group + columns_in_group[stored % 2];
            let factor = unpack(register(left, g, word % 4, 2 * (word / 4) + row_half), stored);
            Ok(sum + factor * unpack(register(right, column, k / numbers_per_word % 4, k / numbers_per_word / 4), k))
        })
    };
    let sum = |lane: usize, position: usize| {
        let (accumulator, products) = (
            lanes[lane].values[sums].lane(position),
            dot(lane / 4 + 8 * (position / 2), 2 * (lane % 4) + position % 2)?,
        );
        Ok::<_, String>(match *accumulator {
            DataValue::Float(accumulator) => DataValue::Float(((accumulator + products) as f32).into()),
            _ => DataValue::wrap(accumulator.integer() + products as i64, Scalar::I32),
        })
    };
    let sums = (0..lanes.len())
        .map(|lane| DataValue::from_lanes(kernel.ty(op.results[0]), |position| sum(lane, position)))
        .collect::<Result<Vec<_>, _>>()?;
    lanes.iter_mut().zip(sums).for_each(|(lane, sum)| lane.values[op.results[0]] = sum);
    Ok(())
}
