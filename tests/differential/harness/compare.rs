//! Compares a tensor's values and pattern with those that the reference evaluator expects.

use crate::model::{Point, flat, points};
use crate::reference::{Presence, Table, Value};

/// What a tensor holds.
#[derive(Clone)]
pub struct Contents {
    pub entries: Vec<(Point, Value)>,
    /// The value of every element that is not among `entries`.
    pub fill_value: Value,
}

pub fn compare(expected: &Table, found: &Contents) -> Result<(), String> {
    // A wrong value says more than a wrong pattern, so it is reported first.
    let stored = compare_values(expected, found)?;
    let mut elements = points(&expected.shape).zip(&expected.cells).zip(&stored);
    elements.try_for_each(|((point, cell), stored)| match (cell.presence, stored) {
        (Presence::Present, None) => Err(format!("{point:?} is absent, but should be stored as {}", cell.value)),
        (Presence::Absent, Some(value)) => Err(format!("{point:?} is stored as {value}, but should be absent")),
        _ => Ok(()),
    })
}

/// Compares the values and ignores the pattern. Returns the value stored for each element, or `None` if it is absent.
fn compare_values(expected: &Table, found: &Contents) -> Result<Vec<Option<Value>>, String> {
    let mut stored = vec![None; expected.cells.len()];
    for (point, value) in &found.entries {
        if stored[flat(point, &expected.shape)].replace(*value).is_some() {
            return Err(format!("{point:?} is stored twice"));
        }
    }
    for ((point, cell), stored) in points(&expected.shape).zip(&expected.cells).zip(&stored) {
        let value = stored.unwrap_or(found.fill_value);
        if !cell.value.allows(value) {
            return Err(format!("{point:?} is {value}, but should be {}", cell.value));
        }
    }
    Ok(stored)
}
