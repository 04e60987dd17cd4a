//! Evaluates `mma.sp`: D = A B + C, where A has 16 rows and stores two of every four columns, and B has 8 columns.
//!
//! The ISA gives the layouts of A, C and D as formulas, but those of B and the metadata only as pictures. For those
//! this follows LLVM's test `sparse-mma-2-4-f16.mlir`, CUTLASS's `reorder_meta` and TileLang's `mma_sp_layout.py`,
//! which agree.

use super::convert::float;
use super::thread::SimtThread;
use super::{WARP, illegal};
use crate::error::Result;
use crate::ptx::{RegisterSlot, SparseProduct};

/// Locates the four bits of metadata for a row's `chunk` of four columns. Returns the lane that holds them, and their
/// bit offset.
fn locate_metadata(element_bits: u32, row: usize, chunk: usize) -> (usize, usize) {
    let (quad, lower_half) = (row % 8 * 4, row / 8);
    match element_bits {
        16 => (quad + chunk / 4, 16 * lower_half + 4 * (chunk % 4)),
        _ => (quad + 2 * (chunk / 8) + lower_half, 4 * (chunk % 8)),
    }
}

pub(super) fn multiply(product: &SparseProduct, warp: &mut [SimtThread]) -> Result<()> {
    let ty = product.element;
    let per_register = 32 / ty.bits as usize;
    // Every element and every product of two is exact as an `f64`.
    let element = |thread: &SimtThread, fragment: &[RegisterSlot], index: usize| {
        let bits = thread.slots[fragment[index / per_register]] >> (index % per_register * ty.bits as usize);
        if ty.is_float() { float(ty, bits) } else { ty.integer(bits) as f64 }
    };

    let mut b = [[0.0; 8]; 64];
    for (lane, thread) in warp.iter().enumerate() {
        for index in 0..4 * per_register {
            let row = (index / per_register * 4 + lane % 4) * per_register + index % per_register;
            b[row][lane / 4] = element(thread, &product.b, index);
        }
    }

    let mut sums = [[0.0; 8]; 16];
    for (lane, thread) in warp.iter().enumerate() {
        for index in 0..4 * per_register {
            let register = index / per_register;
            let row = lane / 4 + 8 * (register % 2);
            let chunk = ((register / 2 * 4 + lane % 4) * per_register + index % per_register) / 2;
            let (holder, shift) = locate_metadata(ty.bits, row, chunk);
            let nibble = (warp[holder].slots[product.metadata] >> shift) as usize & 15;
            let kept = [nibble & 3, nibble >> 2];
            if kept[0] == kept[1] || (product.ordered && kept[0] > kept[1]) {
                return illegal(format!("lane {holder} has the undefined metadata {nibble:#06b} at bit {shift}"));
            }
            let a = element(thread, &product.a, index);
            for (sum, b) in sums[row].iter_mut().zip(b[4 * chunk + kept[index % 2]]) {
                *sum += a * b;
            }
        }
    }

    for (lane, thread) in (0..WARP).zip(warp) {
        let d: [u32; 4] = std::array::from_fn(|index| {
            let sum = sums[lane / 4 + 8 * (index / 2)][lane % 4 * 2 + index % 2];
            let c = thread.slots[product.c[index]] as u32;
            match ty.is_float() {
                true => ((f64::from(f32::from_bits(c)) + sum) as f32).to_bits(),
                false => c.wrapping_add_signed(sum as i32),
            }
        });
        product.d.iter().zip(d).for_each(|(&slot, value)| thread.slots[slot] = value.into());
    }
    Ok(())
}
