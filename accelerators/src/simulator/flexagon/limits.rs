//! What is too large to simulate. Past these limits a run would take minutes, or many gigabytes.

use sparsec_dialects::Dataflow;

use super::matrix::Matrix;
use super::pattern::Union;
use super::{Unit, inner};
use crate::simulator::{Trouble, trouble};

// Each is a power of two, given by its exponent.
const SIDE: u32 = 25;
const ENTRIES: u32 = 27;
const KEPT_PRODUCTS: u32 = 28;
const PRODUCTS: u32 = 30;
const STEPS: u32 = 34;

/// The host holds a position for every row or column, however few have entries.
pub fn check_sides(sides: &[usize]) -> Trouble {
    match sides.iter().find(|&&side| side > 1 << SIDE) {
        Some(side) => trouble(format!("a Flexagon takes matrices with sides of up to 2^{SIDE}, not {side}")),
        None => Ok(()),
    }
}

/// Each dataflow that cannot be simulated on these factors, which are by rows, and why. It is an error if none can.
pub fn refusals<T: Copy + Default>(
    left: &Matrix<T>,
    right: &Matrix<T>,
    unit: &Unit,
) -> Trouble<Vec<(Dataflow, String)>> {
    check_sides(&[left.len(), right.len(), right.width])?;
    let rows = || left.stored_fibers().map(|own| &left.coordinates[own.1]);
    let made = |row: &[u32]| row.iter().map(|&own| right.fiber(own as usize).len() as u64).sum::<u64>();
    let products = rows().map(made).fold(0, u64::saturating_add);
    // A step is one multiplier's turn at a column, or one load.
    let steps = (inner::batches(left, unit.multipliers).count() as u64)
        .saturating_mul(right.width as u64 * unit.multipliers as u64 + right.values.len() as u64);
    let needs = [
        (Dataflow::Inner, "the inner product would take", steps, "steps", STEPS),
        (Dataflow::Outer, "the outer product would keep", products, "products", KEPT_PRODUCTS),
        (Dataflow::Gustavson, "Gustavson's dataflow would make", products, "products", PRODUCTS),
    ];
    let mut refusals = Vec::new();
    for (dataflow, start, count, noun, limit) in needs {
        if count > 1 << limit {
            refusals.push((dataflow, format!("{start} {count} {noun}, past the simulator's limit of 2^{limit}")));
        }
    }
    if refusals.len() == needs.len() {
        let reasons: Vec<String> = refusals.into_iter().map(|own| own.1).collect();
        return trouble(format!("no dataflow can be simulated: {}", reasons.join("; ")));
    }
    let mut entries: u64 = rows().map(|row| made(row).min(right.width as u64)).sum();
    // That bound is loose where many products meet, but an exact count takes a step for each of them.
    if entries > 1 << ENTRIES && products <= 1 << PRODUCTS {
        let mut union = Union::new(right)?;
        entries = rows().map(|row| union.of(row).len() as u64).sum();
    }
    if entries > 1 << ENTRIES {
        return trouble(format!("the result may have {entries} entries, past the simulator's limit of 2^{ENTRIES}"));
    }
    Ok(refusals)
}
