//! Compares a tensor's values and pattern with the evaluator's.

use crate::model::{Point, flat, points};
use crate::reference::{Presence, Table, Value};

/// What a tensor holds.
#[derive(Clone)]
pub struct Contents {
    pub entries: Vec<(Point, Value)>,
    /// What any other element stands for.
    pub implicit: Value,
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

/// Ignores the pattern, and gives what is stored for each element.
fn compare_values(expected: &Table, found: &Contents) -> Result<Vec<Option<Value>>, String> {
    let mut stored = vec![None; expected.cells.len()];
    for (point, value) in &found.entries {
        if stored[flat(point, &expected.shape)].replace(*value).is_some() {
            return Err(format!("{point:?} is stored twice"));
        }
    }
    for ((point, cell), stored) in points(&expected.shape).zip(&expected.cells).zip(&stored) {
        let value = stored.unwrap_or(found.implicit);
        if !cell.value.allows(value) {
            return Err(format!("{point:?} is {value}, but should be {}", cell.value));
        }
    }
    Ok(stored)
}
