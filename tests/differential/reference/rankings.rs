//! Evaluates `argmax`, `argmin` and `top_k`. A function returns `None` if rounding decides the order.

use std::cmp::Ordering;

use super::pattern::Pattern;
use super::value::Comparison;
use super::{Cell, Table, Value};
use crate::model::{Element, ElementKind};

/// Whether `value` comes ahead of `earlier`, which has a lower coordinate.
fn beats(value: Value, earlier: Value, is_greatest: bool) -> Option<bool> {
    match value.order(earlier) {
        Comparison::Ordered(order) => Some(order == if is_greatest { Ordering::Greater } else { Ordering::Less }),
        Comparison::Unordered => Some(!earlier.float()?.re.is_nan()),
        Comparison::Uncertain => None,
    }
}

/// The coordinate and the value of the element in this `place`, counted from 0, on the line through `point` along
/// `axis`.
fn ranked(
    table: &Table,
    mut point: Vec<usize>,
    axis: usize,
    place: usize,
    is_greatest: bool,
) -> Option<(Value, Value)> {
    let value_at = |coordinate| {
        point[axis] = coordinate;
        (Value::Integer(coordinate as i128), table.at(&point).value)
    };
    let mut left = Vec::from_iter((0..table.shape[axis]).map(value_at));
    let mut take_best = |_| {
        let better =
            |best: usize, next: usize| Some(if beats(left[next].1, left[best].1, is_greatest)? { next } else { best });
        let best = (1..left.len()).try_fold(0, better)?;
        Some(left.remove(best))
    };
    (0..=place).map(&mut take_best).collect::<Option<Vec<_>>>()?.pop()
}

pub fn best(table: &Table, axis: Option<usize>, is_greatest: bool) -> Option<Table> {
    let (table, axis) = table.along(axis);
    let mut shape = table.shape.clone();
    (shape.remove(axis) > 0 && table.element.kind() != ElementKind::Complex).then_some(())?;
    Table::build(Element::I64, shape, Pattern::Full, |mut point| {
        point.insert(axis, 0);
        Some(Cell::present(ranked(&table, point, axis, 0, is_greatest)?.0))
    })
}

pub fn top(table: &Table, count: usize, gives_indices: bool) -> Option<Table> {
    let (axis, mut shape) = (table.shape.len() - 1, table.shape.clone());
    (std::mem::replace(&mut shape[axis], count) >= count && table.element.kind() != ElementKind::Complex)
        .then_some(())?;
    Table::build(if gives_indices { Element::I64 } else { table.element }, shape, Pattern::Full, |point| {
        let (coordinate, value) = ranked(table, point.clone(), axis, point[axis], true)?;
        Some(Cell::present(if gives_indices { coordinate } else { value }))
    })
}
