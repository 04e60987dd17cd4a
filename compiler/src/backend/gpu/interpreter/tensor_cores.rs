//! The interpreter's versions of the tensor cores' instructions, as NVIDIA and AMD define them. The table of
//! operations describes the operands of `gpu.wave_mma`, and this those of NVIDIA's.
//!
//! The operands are spread over the 32-bit registers, or words, of a warp. A product adds A times B to 16 by 8 sums.
//! Lane `4 * g + t` holds these:
//!
//! - A: a row's stored values fill eight words. The lane's word `q` is word `4 * (q / 2) + t` of row `g + 8 * (q % 2)`.
//! - B: the lane's word `r` is word `4 * r + t` of column `g`.
//! - The sums: columns `2 * t` and `2 * t + 1` of row `g`, and of row `g + 8`.
//! - The metadata of a 2:4 A, for floats: the lanes with `t` of 0 and 1 each describe 16 columns, with row `g` in the
//!   low half of the word and row `g + 8` in the high half.
//! - The metadata, for bytes: each lane describes 32 columns of row `g + 8 * (t % 2)`.
//!
//! Each nibble of metadata gives the columns of the two stored values in a group of four. It is an error if they are
//! not in increasing order.

use half::{bf16, f16};
use sparsec_dialects::{
    CHUNK_BYTES, Function, GpuLoadMatricesOp, GpuMmaOp, GpuWarpgroupMmaOp, GpuWaveMmaOp, OpData, Scalar, SharedTile,
    Value, WARP_SIZE,
};

use super::memory::RaceCheckedMemory;
use super::thread::GpuThread;
use crate::backend::interpreter::arithmetic::DataValue;

const CHUNK: usize = CHUNK_BYTES as usize;

/// The stored values of one row of A, each with its column.
type LeftRow = Vec<(usize, f64)>;

/// The number at the start of `bytes`.
fn number(element: Scalar, bytes: &[u8]) -> f64 {
    match element {
        Scalar::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f64(),
        Scalar::BF16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f64(),
        _ => f64::from(bytes[0] as i8),
    }
}

fn word(lane: &GpuThread, operand: Value, position: usize) -> u32 {
    lane.values[operand].lane(position).integer() as u32
}

pub fn load_matrices(
    kernel: &Function,
    op: &OpData,
    lanes: &mut [GpuThread],
    memory: &mut RaceCheckedMemory,
) -> Result<(), String> {
    let (GpuLoadMatricesOp { buffer, index, is_transposed }, ty) = (op.cast(), kernel.ty(op.results[0]));
    let row = |lane: &GpuThread| lane.read_aligned(memory, buffer, index, CHUNK, CHUNK);
    let rows = lanes[..8 * ty.lanes() as usize].iter().map(row).collect::<Result<Vec<_>, _>>()?;
    for (position, lane) in lanes.iter_mut().enumerate() {
        let (g, t) = (position / 4, position % 4);
        let bytes = Vec::from_iter(rows.chunks(8).flat_map(|matrix| {
            [0, 1, 2, 3].map(|byte| {
                if is_transposed { matrix[2 * t + byte / 2][2 * g + byte % 2] } else { matrix[g][4 * t + byte] }
            })
        }));
        lane.values[op.results[0]] = DataValue::from_bytes(ty, &bytes);
    }
    Ok(())
}

/// The column of the value with the number `stored` in this `row` of a 2:4 matrix. The lowest nibble of `metadata`
/// describes its group.
fn stored_column(metadata: u32, row: usize, stored: usize) -> Result<usize, String> {
    let (group, columns) = (stored / 2, [0, 2].map(|shift| (metadata >> shift) as usize % 4));
    match columns[0] < columns[1] {
        true => Ok(4 * group + columns[stored % 2]),
        false => Err(format!("has metadata out of order in row {row}, group {group}")),
    }
}

/// `sum` plus the product of `row` and the column whose elements `right` gives.
fn add_product(sum: &DataValue, row: &LeftRow, right: impl Fn(usize) -> f64) -> DataValue {
    let product: f64 = row.iter().map(|&(k, value)| value * right(k)).sum();
    match *sum {
        DataValue::Float(sum) => DataValue::Float(((sum + product) as f32).into()),
        ref sum => DataValue::wrap(sum.integer() + product as i64, Scalar::I32),
    }
}

/// The numbers that are packed in `words`.
fn numbers(element: Scalar, words: impl Iterator<Item = u32>) -> Vec<f64> {
    let bytes = Vec::from_iter(words.flat_map(u32::to_le_bytes));
    bytes.chunks(element.bytes()).map(|bytes| number(element, bytes)).collect()
}

fn left_rows(
    lanes: &[GpuThread],
    left: Value,
    metadata: Option<Value>,
    element: Scalar,
) -> Result<Vec<LeftRow>, String> {
    let per_word = 4 / element.bytes();
    let entry = |row: usize, stored: usize| {
        let (g, half, position, group) = (row % 8, row / 8, stored / per_word, stored / 2);
        let bytes = word(&lanes[4 * g + position % 4], left, 2 * (position / 4) + half).to_le_bytes();
        let value = number(element, &bytes[stored % per_word * element.bytes()..]);
        let Some(metadata) = metadata else { return Ok((stored, value)) };
        let (t, nibble) =
            if per_word == 2 { (group / 4, 4 * half + group % 4) } else { (2 * (group / 8) + half, group % 8) };
        Ok((stored_column(word(&lanes[4 * g + t], metadata, 0) >> (4 * nibble), row, stored)?, value))
    };
    (0..16).map(|row| (0..8 * per_word).map(|stored| entry(row, stored)).collect()).collect()
}

/// Sets the top and bottom `results` of each lane to its `sums` plus A times B. `right` gives B by row and column.
fn accumulate(
    kernel: &Function,
    lanes: &mut [GpuThread],
    left: &[LeftRow],
    right: impl Fn(usize, usize) -> f64,
    sums: &[Value],
    results: &[Value],
) {
    for (position, lane) in lanes.iter_mut().enumerate() {
        for half in 0..2 {
            let total = |odd: usize| {
                let (sum, row) = (lane.values[sums[half]].lane(odd), &left[position / 4 + 8 * half]);
                Ok::<_, std::convert::Infallible>(add_product(sum, row, |k| right(k, 2 * (position % 4) + odd)))
            };
            let Ok(totals) = DataValue::from_lanes(kernel.ty(results[half]), total);
            lane.values[results[half]] = totals;
        }
    }
}

pub fn mma(kernel: &Function, op: &OpData, lanes: &mut [GpuThread]) -> Result<(), String> {
    let GpuMmaOp { left, right, top, bottom, metadata, element } = op.cast();
    let (left, words) = (left_rows(lanes, left, metadata, element)?, 4 * kernel.ty(right).lanes() as usize);
    let columns = Vec::from_iter(
        lanes
            .chunks(4)
            .map(|four| numbers(element, (0..words).map(|position| word(&four[position % 4], right, position / 4)))),
    );
    accumulate(kernel, lanes, &left, |k, column| columns[column][k], &[top, bottom], &op.results);
    Ok(())
}

pub fn warpgroup_mma(
    kernel: &Function,
    op: &OpData,
    threads: &mut [GpuThread],
    memory: &mut RaceCheckedMemory,
) -> Result<(), String> {
    let GpuWarpgroupMmaOp { buffer, index, left, metadata, sums, element, steps, is_two_of_four, is_right_transposed } =
        op.cast();
    let (columns, step_depth) = (4 * sums.len(), if is_two_of_four { 64 } else { 32 } / element.bytes());
    let [rows, length] =
        if is_right_transposed { [columns, steps * step_depth] } else { [steps * step_depth, columns] };
    let tile = SharedTile { rows: rows as i64, chunks_per_row: (length * element.bytes() / CHUNK) as i64 };
    let bytes = threads[0].read_aligned(memory, buffer, index, rows * length * element.bytes(), 64 * CHUNK)?;
    let right = |k: usize, column: usize| {
        let [row, byte] =
            if is_right_transposed { [column, k * element.bytes()] } else { [k, column * element.bytes()] };
        number(element, &bytes[tile.position(row as i64, (byte / CHUNK) as i64) as usize * CHUNK + byte % CHUNK..])
    };
    for lanes in threads.chunks_mut(WARP_SIZE as usize) {
        let mut strip = vec![LeftRow::new(); 16];
        for (step, &fragment) in left.iter().enumerate() {
            for (row, part) in strip.iter_mut().zip(left_rows(lanes, fragment, metadata.get(step).copied(), element)?) {
                row.extend(part.into_iter().map(|(k, value)| (step * step_depth + k, value)));
            }
        }
        for (number, (sums, results)) in sums.chunks(2).zip(op.results.chunks(2)).enumerate() {
            accumulate(kernel, lanes, &strip, |k, column| right(k, 8 * number + column), sums, results);
        }
    }
    Ok(())
}

pub fn wave_mma(op: &OpData, lanes: &mut [GpuThread]) -> Result<(), String> {
    let GpuWaveMmaOp { right, left, sums, metadata, element } = op.cast();
    let quarters = |i: usize| lanes[i..].iter().step_by(16);
    let row = |i: usize| {
        let values = numbers(element, quarters(i).flat_map(|lane| left.iter().map(|&half| word(lane, half, 0))));
        let per_lane = values.len() / 4;
        let entry = |(stored, value)| {
            let [metadata] = *metadata else { return Ok((stored, value)) };
            let nibbles = word(&lanes[16 * (stored / per_lane) + i], metadata, 0) >> (4 * (stored % per_lane / 2));
            Ok((stored_column(nibbles, i, stored)?, value))
        };
        values.into_iter().enumerate().map(entry).collect::<Result<LeftRow, String>>()
    };
    let words = 2 + 2 * metadata.len();
    let column = |i| numbers(element, quarters(i).flat_map(|lane| (0..words).map(move |at| word(lane, right, at))));
    let (rows, columns) = ((0..16).map(row).collect::<Result<Vec<_>, _>>()?, Vec::from_iter((0..16).map(column)));
    for (position, lane) in lanes.iter_mut().enumerate() {
        for ((&sum, &result), row) in sums.iter().zip(&op.results).zip(&rows[position / 16 * 4..]) {
            lane.values[result] = add_product(&lane.values[sum], row, |k| columns[position % 16][k]);
        }
    }
    Ok(())
}
