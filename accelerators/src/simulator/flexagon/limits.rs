//! Refuses products that are too large to simulate, before any work starts. Past these limits a run would take minutes,
//! or many gigabytes.

use sparsec_dialects::Dataflow;
use sparsec_runtime::{Error, Result};

use super::inner;
use super::matrix::FiberMatrix;
use super::pattern::RowUnion;
use crate::simulator::machine::FlexagonUnit;

const MAX_SIDE_LOG2: u32 = 25;
const MAX_ENTRIES_LOG2: u32 = 27;
const MAX_OUTER_PRODUCTS_LOG2: u32 = 28;
const MAX_GUSTAVSON_PRODUCTS_LOG2: u32 = 30;
const MAX_INNER_STEPS_LOG2: u32 = 34;

/// Checks the numbers of rows and columns. They are limited because the host stores a position for every row or column,
/// even an empty one.
pub fn check_sides(sides: &[usize]) -> Result<()> {
    match sides.iter().find(|&&side| side > 1 << MAX_SIDE_LOG2) {
        Some(side) => {
            Err(Error::limit(format!("a Flexagon takes matrices with sides of up to 2^{MAX_SIDE_LOG2}, not {side}")))
        }
        None => Ok(()),
    }
}

/// Lists each dataflow that is too large to simulate on these factors, with the reason. Both factors are stored by
/// rows. It is an error if no dataflow can be simulated, or if the result is too large.
pub fn refusals<T: Copy + Default>(
    left: &FiberMatrix<T>,
    right: &FiberMatrix<T>,
    unit: &FlexagonUnit,
) -> Result<Vec<(Dataflow, String)>> {
    check_sides(&[left.len(), right.len(), right.width])?;
    let rows = || left.stored_fibers().map(|(_, positions)| &left.coordinates[positions]);
    let row_products = |row: &[u32]| row.iter().map(|&column| right.fiber(column as usize).len() as u64).sum::<u64>();
    let products = rows().map(row_products).fold(0, u64::saturating_add);
    // A step of the inner product is one multiplier meeting one column, or the load of one value.
    let steps = (inner::batches(left, unit.multipliers).count() as u64)
        .saturating_mul(right.width as u64 * unit.multipliers as u64 + right.values.len() as u64);
    let demands = [
        (Dataflow::Inner, "the inner product would take", steps, "steps", MAX_INNER_STEPS_LOG2),
        (Dataflow::Outer, "the outer product would keep", products, "products", MAX_OUTER_PRODUCTS_LOG2),
        (Dataflow::Gustavson, "Gustavson's dataflow would make", products, "products", MAX_GUSTAVSON_PRODUCTS_LOG2),
    ];
    let mut refusals = Vec::new();
    for (dataflow, start, count, noun, limit) in demands {
        if count > 1 << limit {
            refusals.push((dataflow, format!("{start} {count} {noun}, past the simulator's limit of 2^{limit}")));
        }
    }
    if refusals.len() == demands.len() {
        let reasons: Vec<String> = refusals.into_iter().map(|(_, reason)| reason).collect();
        return Err(Error::limit(format!("no dataflow can be simulated: {}", reasons.join("; "))));
    }
    let mut entries: u64 = rows().map(|row| row_products(row).min(right.width as u64)).sum();
    // That upper bound is loose where many products fall on one entry. An exact count takes a step for each product, so
    // it is made only if the bound fails and the products are few enough.
    if entries > 1 << MAX_ENTRIES_LOG2 && products <= 1 << MAX_GUSTAVSON_PRODUCTS_LOG2 {
        let mut union = RowUnion::new(right)?;
        entries = rows().map(|row| union.of(row).len() as u64).sum();
    }
    if entries > 1 << MAX_ENTRIES_LOG2 {
        return Err(Error::limit(format!(
            "the result may have {entries} entries, past the simulator's limit of 2^{MAX_ENTRIES_LOG2}"
        )));
    }
    Ok(refusals)
}
