//! Evaluates `cumsum` and `solve_triangular`.

use super::arithmetic::Domain;
use super::pattern::Pattern;
use super::{Cell, Presence, Table, Value};
use crate::model::{ElementKind, Op};

pub fn cumsum(table: &Table, axis: Option<usize>, domain: Domain) -> Option<Table> {
    let (table, axis) = table.along(axis);
    (table.shape[axis] <= 200).then_some(())?;
    Table::build(domain.element, table.shape.clone(), Pattern::Full, |mut point| {
        let terms = point[axis] + 1;
        let total = (0..terms).fold(domain.convert(Value::ZERO), |total, coordinate| {
            point[axis] = coordinate;
            domain.apply(Op::Add, total, table.at(&point).value)
        });
        Some(Cell::present(total.in_any_order(terms, domain.element)))
    })
}

/// Solves by substitution. Returns `None` unless the diagonal is certain to have no zero.
pub fn solve(matrix: &Table, right: &Table, is_lower: bool, has_unit_diagonal: bool, domain: Domain) -> Option<Table> {
    let size = right.shape[0];
    (matrix.shape == [size, size] && domain.element.kind() >= ElementKind::Float).then_some(())?;
    let (width, mut solution) =
        (right.shape[1..].iter().product(), Vec::from_iter(right.cells.iter().map(|cell| cell.value)));
    let rows = Vec::from_iter((0..size).map(|step| if is_lower { step } else { size - 1 - step }));
    for (step, &row) in rows.iter().enumerate() {
        let diagonal = if has_unit_diagonal { domain.convert(Value::ONE) } else { matrix.at(&[row, row]).value };
        diagonal.truth()?.then_some(())?;
        for side in 0..width {
            let mut rest = solution[row * width + side];
            for &column in &rows[..step] {
                let Cell { presence, value } = matrix.at(&[row, column]);
                if presence == Presence::Present || value.truth()? {
                    rest = domain.apply(Op::Sub, rest, domain.apply(Op::Mul, value, solution[column * width + side]));
                }
            }
            solution[row * width + side] = domain.apply(Op::Div, rest.in_any_order(size, domain.element), diagonal);
        }
    }
    let mut values = solution.into_iter();
    Table::build(domain.element, right.shape.clone(), Pattern::Full, |_| values.next().map(Cell::present))
}
