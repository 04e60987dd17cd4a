//! Evaluates slices and the functions of shapes, each of which puts its operands' cells in new places.

use super::arithmetic::Domain;
use super::expression::Scope;
use super::pattern::{self, AbsenceCause, Pattern};
use super::{Cell, MAX_ELEMENTS, Presence, Table, Value, rankings, recurrences};
use crate::model::{Bound, Element, ElementKind, Expr, Function, Id, Op, Point, Selector, flat, points};

/// What a slice takes along one axis.
pub enum Selection {
    Many(Vec<usize>),
    /// One coordinate, and the axis is dropped.
    One(usize),
}

impl Table {
    /// The table that has `cell(point)` at each point. `None` if a cell is, or if there are too many.
    pub(super) fn build(
        element: Element,
        shape: Vec<usize>,
        pattern: Pattern,
        cell: impl FnMut(Point) -> Option<Cell>,
    ) -> Option<Table> {
        (shape.iter().map(|&size| size.max(1)).product::<usize>() <= MAX_ELEMENTS / 20).then_some(())?;
        let cells = points(&shape).map(cell).collect::<Option<_>>()?;
        Some(Table { element, shape, cells, pattern, has_uncertain_pattern: false })
    }

    pub(super) fn at(&self, point: &[usize]) -> Cell {
        self.cells[flat(point, &self.shape)]
    }

    /// The table with the same elements along one axis if `axis` is `None`, and the axis to work along.
    pub(super) fn along(&self, axis: Option<usize>) -> (Table, usize) {
        let shape = if axis.is_some() { self.shape.clone() } else { vec![self.cells.len()] };
        (Table { shape, ..self.clone() }, axis.unwrap_or(0))
    }

    /// The table whose cell at each point of `shape` is this one's at `source(point)`.
    fn moved(&self, shape: Vec<usize>, source: impl Fn(Point) -> Point) -> Option<Table> {
        Table::build(self.element, shape, self.pattern, |point| Some(self.at(&source(point))))
    }

    fn converted(&self, domain: Domain) -> Table {
        let cells = self.cells.iter().map(|&cell| Cell { value: domain.convert(cell.value), ..cell }).collect();
        let pattern = match self.pattern {
            Pattern::Sparse(fill_value, cause) => Pattern::Sparse(domain.convert(fill_value), cause),
            other => other,
        };
        Table { element: domain.element, cells, pattern, ..self.clone() }
    }
}

/// Evaluates `function` as the right side of a `let`. Returns `None` if the call is an error, or the manual leaves its
/// value open.
pub fn call(scope: &Scope, function: &Function, operands: &[Id]) -> Option<Table> {
    let given: Vec<&Table> = operands.iter().map(|&id| scope.tables[id].as_ref()).collect::<Option<_>>()?;
    given.iter().all(|table| !table.has_uncertain_pattern).then_some(())?;
    // Masks and coordinates do not take part in choosing the type.
    let values = match function {
        Function::Compress { .. } => 1..2,
        Function::FromCoordinates(_) => 0..1,
        _ => 0..operands.len(),
    };
    let reads = Vec::from_iter(operands[values.clone()].iter().map(|&id| Expr::Read(id, Vec::new())));
    let is_arithmetic = matches!(function, Function::Kron | Function::Cumsum { .. });
    let has_only_bools = scope.needs(&reads).kind() == ElementKind::Bool;
    let least = if is_arithmetic && has_only_bools { Element::I32 } else { Element::Bool };
    let domain = scope.needs(&reads).domain(least, Element::F32);
    operands[values.clone()].iter().all(|&id| scope.keeps_its_type(id, domain)).then_some(())?;
    let tables = Vec::from_iter(given[values].iter().map(|table| table.converted(domain)));
    let (first, size) = (&tables[0], |dimension: Id| scope.written_size(dimension));
    match *function {
        Function::Slice(ref selectors) => take(first, &select(scope, selectors, &first.shape)?),
        Function::Reshape(ref sizes) => {
            let known: usize = sizes.iter().flatten().map(|&dimension| size(dimension)).product::<Option<_>>()?;
            let open = first.cells.len().checked_div(known);
            let shape: Vec<usize> = sizes.iter().map(|written| written.map_or(open, size)).collect::<Option<_>>()?;
            (shape.iter().product::<usize>() == first.cells.len()).then(|| Table { shape, ..first.clone() })
        }
        Function::Concat { axis } => concat(&tables, axis),
        Function::Stack { axis } => {
            let mut tables = tables;
            tables.iter_mut().for_each(|table| table.shape.insert(axis, 1));
            concat(&tables, axis)
        }
        Function::Kron => kron(first, &tables[1], domain),
        Function::Diag { offset } => diagonal(first, offset, domain),
        Function::Compress { axis } => {
            let mut selections = select(scope, &[], &first.shape)?;
            selections[axis] = Selection::Many(true_coordinates(given[0])?);
            (given[0].shape == [first.shape[axis]]).then(|| take(first, &selections))?
        }
        Function::Nonzero => {
            let list = true_coordinates(first)?;
            let cell = |point: Point| Some(Cell::present(Value::Integer(list[point[0]] as i128)));
            Table::build(Element::I64, vec![list.len()], Pattern::Full, cell)
        }
        Function::FromCoordinates(ref sizes) => {
            assemble(first, &given[1..], sizes.iter().copied().map(size).collect::<Option<_>>()?, domain)
        }
        Function::Best { is_greatest, axis } => rankings::best(first, axis, is_greatest),
        Function::TopK { count, gives_indices } => rankings::top(first, size(count)?, gives_indices),
        Function::Cumsum { axis } => recurrences::cumsum(first, axis, domain),
        Function::SolveTriangular { is_lower, has_unit_diagonal } => {
            recurrences::solve(first, &tables[1], is_lower, has_unit_diagonal, domain)
        }
    }
}

/// What `selectors` take along each axis of `shape`. `None` if a single coordinate is out of range.
pub fn select(scope: &Scope, selectors: &[Selector], shape: &[usize]) -> Option<Vec<Selection>> {
    let along = |(axis, &size): (usize, &usize)| {
        let selector = selectors.get(axis).copied().unwrap_or(Selector::ALL);
        let is_known =
            |bound| !matches!(bound, Some(Bound::Formula { dimension, .. }) if scope.written_size(dimension).is_none());
        let coordinate = match selector {
            Selector::Range { start, stop, .. } => {
                return selector
                    .range(scope.case, size)
                    .filter(|_| is_known(start) && is_known(stop))
                    .map(Selection::Many);
            }
            Selector::One(Bound::Formula { dimension, divisor, less })
                if scope.case.signed_size(dimension) / divisor < less =>
            {
                return None;
            }
            Selector::One(bound) => is_known(Some(bound)).then(|| bound.value(scope.case))?,
            Selector::Scalar(scalar) => scope.tables[scalar].as_ref()?.cells[0].value.float()?.re as i64,
        };
        Some(Selection::One(wrapped(coordinate, size)?))
    };
    shape.iter().enumerate().map(along).collect()
}

/// The coordinate in an axis of `size`, where a negative one counts from the end.
fn wrapped(coordinate: i64, size: usize) -> Option<usize> {
    usize::try_from(if coordinate < 0 { coordinate + size as i64 } else { coordinate }).ok().filter(|&at| at < size)
}

fn take(table: &Table, selections: &[Selection]) -> Option<Table> {
    let length = |selection: &Selection| if let Selection::Many(list) = selection { Some(list.len()) } else { None };
    table.moved(selections.iter().filter_map(length).collect(), |point| {
        let mut rest = point.into_iter();
        let source = |selection: &Selection| match selection {
            Selection::Many(list) => list[rest.next().expect("each range is an axis")],
            Selection::One(coordinate) => *coordinate,
        };
        selections.iter().map(source).collect()
    })
}

fn true_coordinates(mask: &Table) -> Option<Vec<usize>> {
    let truths: Vec<bool> = mask.cells.iter().map(|cell| cell.value.truth()).collect::<Option<_>>()?;
    Some((0..truths.len()).filter(|&at| truths[at]).collect())
}

/// Returns the values of `table`, for a function whose pattern the manual leaves open.
fn with_open_pattern(table: Table) -> Table {
    let cells = table.cells.iter().map(|cell| Cell::present(cell.value)).collect();
    Table { cells, pattern: Pattern::Full, has_uncertain_pattern: true, ..table }
}

fn concat(tables: &[Table], axis: usize) -> Option<Table> {
    let (first, mut shape) = (&tables[0], tables[0].shape.clone());
    let others = |table: &Table| [&table.shape[..axis], &table.shape[axis + 1..]].concat();
    tables.iter().all(|table| others(table) == others(first)).then_some(())?;
    shape[axis] = tables.iter().map(|table| table.shape[axis]).sum();
    let joined = Table::build(first.element, shape, first.pattern, |mut point| {
        tables.iter().find_map(|table| match point[axis].checked_sub(table.shape[axis]) {
            None => Some(table.at(&point)),
            Some(beyond) => {
                point[axis] = beyond;
                None
            }
        })
    })?;
    let is_alike = |table: &Table| match (table.pattern, first.pattern) {
        (Pattern::Sparse(own, own_cause), Pattern::Sparse(fill_value, cause)) => {
            own.equals(fill_value) == Some(true) && own_cause == cause
        }
        patterns => matches!(patterns, (Pattern::Full, Pattern::Full)),
    };
    Some(if tables.iter().all(is_alike) { joined } else { with_open_pattern(joined) })
}

fn kron(left: &Table, right: &Table, domain: Domain) -> Option<Table> {
    let rank = left.shape.len().max(right.shape.len());
    let [outer, inner] = [left, right].map(|table| [vec![1; rank - table.shape.len()], table.shape.clone()].concat());
    let (pattern, present) = pattern::of_operation(Op::Mul, &[left.pattern, right.pattern], domain)?;
    Table::build(domain.element, outer.iter().zip(&inner).map(|(a, b)| a * b).collect(), pattern, |point| {
        let (block, within): (Point, Point) = point.iter().zip(&inner).map(|(at, size)| (at / size, at % size)).unzip();
        let cells = [left.cells[flat(&block, &outer)], right.cells[flat(&within, &inner)]];
        let are_present =
            |required: &Vec<usize>| required.iter().all(|&side| cells[side].presence == Presence::Present);
        Some(match pattern {
            Pattern::Sparse(fill_value, _) if !present.iter().any(are_present) => Cell::absent(fill_value),
            _ => Cell::present(domain.apply(Op::Mul, cells[0].value, cells[1].value)),
        })
    })
}

fn diagonal(table: &Table, offset: i64, domain: Domain) -> Option<Table> {
    let ([down, across], zero) = ([-offset, offset].map(|shift| shift.max(0) as usize), domain.convert(Value::ZERO));
    if let [rows, columns] = table.shape[..] {
        let length = rows.saturating_sub(down).min(columns.saturating_sub(across));
        return table.moved(vec![length], |point| vec![point[0] + down, point[0] + across]);
    }
    let cause = match table.pattern {
        Pattern::Sparse(fill_value, cause) => (!fill_value.truth()?).then_some(cause),
        _ => Some(AbsenceCause::Range),
    };
    let pattern = Pattern::Sparse(zero, cause.unwrap_or(AbsenceCause::Either));
    let matrix = Table::build(table.element, vec![table.shape[0] + down + across; 2], pattern, |point| {
        Some(if point[0] + across == point[1] + down { table.cells[point[0] - down] } else { Cell::absent(zero) })
    })?;
    Some(if cause.is_some() { matrix } else { with_open_pattern(matrix) })
}

/// Evaluates `from_coordinates`. Each list has the last axes of `values`, and is broadcast over the others.
fn assemble(values: &Table, lists: &[&Table], shape: Vec<usize>, domain: Domain) -> Option<Table> {
    let zero = domain.convert(Value::ZERO);
    let pattern = Pattern::Sparse(zero, AbsenceCause::Format);
    let is_valid = domain.element != Element::Bool && lists.iter().all(|list| values.shape.ends_with(&list.shape));
    let mut table = Table::build(domain.element, shape, pattern, |_| Some(Cell::absent(zero))).filter(|_| is_valid)?;
    let coordinate = |cell: &Cell, size| wrapped(cell.value.float()?.re as i64, size);
    let lists: Vec<Vec<usize>> = (lists.iter().zip(&table.shape))
        .map(|(list, &size)| list.cells.iter().map(|cell| coordinate(cell, size)).collect())
        .collect::<Option<_>>()?;
    for (position, term) in values.cells.iter().enumerate() {
        let point = Vec::from_iter(lists.iter().map(|list| list[position % list.len()]));
        let cell = &mut table.cells[flat(&point, &table.shape)];
        *cell = Cell::present(domain.apply(Op::Add, cell.value, term.value).in_any_order(2, domain.element));
    }
    Some(table)
}
