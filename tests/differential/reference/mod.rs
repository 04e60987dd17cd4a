//! What a kernel means, by the manual alone.

mod arithmetic;
mod expression;
mod pattern;
mod storage;
mod typing;
mod value;

use std::slice;

use expression::{Place, Scope};
use pattern::{Cause, Pattern};
use storage::Fit;
pub use storage::prefix;
pub use typing::with_sums;
pub use value::Value;

use crate::model::{Case, Dimension, Element, Id, Kind, Role, Statement, Subscript, flat, indices_in, nested};

/// The most elements in a tensor, and the most nodes that a statement may visit.
const MOST_ELEMENTS: usize = 100_000;
const MOST_WORK: usize = 1_500_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Absent,
    /// Rounding decides whether it is dropped, or the manual does not say.
    Optional,
    Present,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub presence: Presence,
    pub value: Value,
}

impl Cell {
    fn present(value: Value) -> Cell {
        Cell { presence: Presence::Present, value }
    }

    fn absent(value: Value) -> Cell {
        Cell { presence: Presence::Absent, value }
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub element: Element,
    pub shape: Vec<usize>,
    /// Row-major.
    pub cells: Vec<Cell>,
    pattern: Pattern,
    /// Whether its pattern is too uncertain for a later statement to build on.
    is_unreadable: bool,
}

#[derive(Clone, Debug)]
pub struct Expected {
    /// One for each of [`Case::inputs`], as its format holds it.
    pub inputs: Vec<Table>,
    /// One for each of [`Case::outputs`], or `None` if the call must fail because a result does not fit its format.
    pub outputs: Option<Vec<Table>>,
}

/// `None` if the kernel is ill-typed or too much work, or if the manual leaves open what it does.
pub fn expected(case: &Case) -> Option<Expected> {
    check_signature(case)?;
    let mut tables: Vec<Option<Table>> = vec![None; case.tensors.len()];
    for tensor in case.inputs() {
        tables[tensor] = Some(argument(case, tensor)?);
    }
    let inputs = case.inputs().into_iter().filter_map(|tensor| tables[tensor].clone()).collect();
    for (number, statement) in case.statements.iter().enumerate() {
        let (table, fit) = execute(&Scope { case, tables: &tables }, statement)?;
        tables[statement.target] = Some(table);
        match fit {
            Fit::Fits => {}
            Fit::Refused if number + 1 == case.statements.len() => return Some(Expected { inputs, outputs: None }),
            _ => return None,
        }
    }
    let outputs = case.outputs().into_iter().map(|tensor| tables[tensor].take()).collect::<Option<_>>()?;
    Some(Expected { inputs, outputs: Some(outputs) })
}

fn check_signature(case: &Case) -> Option<()> {
    let bound = case.dimensions_of(&case.inputs());
    let is_known = |dimension: &Id| match case.dimensions[*dimension] {
        Dimension::Windows { input, window, .. } => bound.contains(&input) && bound.contains(&window),
        Dimension::Spread { base, .. } => bound.contains(&base),
        _ => true,
    };
    let sizes_are_valid =
        case.dimensions_of(&case.outputs()).iter().all(|id| is_known(id) && case.signed_size(*id) >= 0);
    let is_small =
        |tensor: &Id| case.shape(*tensor).iter().map(|&size| size.max(1)).product::<usize>() <= MOST_ELEMENTS;
    let are_small = case.with_roles(&[Role::Param, Role::Inout, Role::Result, Role::Let]).iter().all(is_small);
    let has_formula = bound.iter().any(|&dimension| case.is_formula(dimension));
    (sizes_are_valid && are_small && !has_formula && !case.outputs().is_empty()).then_some(())
}

fn empty(case: &Case, tensor: Id) -> Table {
    let (declared, shape) = (&case.tensors[tensor], case.shape(tensor));
    let implicit = Value::of(declared.element, declared.format.implicit, 0.0);
    let (pattern, cell) = match declared.format.is_dense() {
        true => (Pattern::Full, Cell::present(implicit)),
        false => (Pattern::Sparse(implicit, Cause::Format), Cell::absent(implicit)),
    };
    Table { element: declared.element, cells: vec![cell; shape.iter().product()], shape, pattern, is_unreadable: false }
}

/// Adds what the format stores beside the table's entries.
fn complete(case: &Case, tensor: Id, table: &mut Table) -> Fit {
    let format = &case.tensors[tensor].format;
    let fit = if format.is_dense() { Fit::Fits } else { storage::complete(format, &table.shape, &mut table.cells) };
    table.is_unreadable = table.cells.iter().any(|cell| cell.presence == Presence::Optional);
    fit
}

fn argument(case: &Case, tensor: Id) -> Option<Table> {
    let mut table = empty(case, tensor);
    let mut totals = vec![None; table.cells.len()];
    for entry in &case.tensors[tensor].entries {
        let at = flat(&entry.at, &table.shape);
        let (re, im) = totals[at].map_or((entry.re, entry.im), |(re, im): (f64, f64)| (re + entry.re, im + entry.im));
        totals[at] = Some((re, im));
        let value = Value::of(table.element, re, im);
        (re.is_nan() || value.cast(table.element).equals(value)?).then_some(())?;
        table.cells[at] = Cell::present(value);
    }
    (complete(case, tensor, &mut table) == Fit::Fits && !table.is_unreadable).then_some(table)
}

/// The target's new contents.
fn execute(scope: &Scope, statement: &Statement) -> Option<(Table, Fit)> {
    let (case, target) = (scope.case, statement.target);
    let declared = &case.tensors[target];
    let is_let = declared.role == Role::Let;
    statement.tensors_read().all(|tensor| scope.tables[tensor].is_some()).then_some(())?;
    scope.check_subscripts(target, &statement.place)?;
    let indices = indices_in(&statement.place);
    let on_the_left = |index| !is_let && nested(&statement.place).contains(&&Subscript::Index(index));
    indices.iter().all(|&index| on_the_left(index) || statement.value.sizes(index)).then_some(())?;
    let value = with_sums(&statement.value, &(&statement.value.free_indices() - &indices))?;

    let needs = scope.needs(slice::from_ref(&value));
    let is_double = |&tensor: &Id| case.tensors[tensor].element == Element::F64;
    let float = if is_let && case.signature().iter().any(is_double) { Element::F64 } else { Element::F32 };
    let domain = needs.domain(if is_let { Element::Bool } else { declared.element }, float);
    let is_storable =
        needs.kind() <= declared.element.kind() && (statement.update.is_none() || declared.element.kind() > Kind::Bool);
    let node = scope.check(&value, domain).filter(|_| is_let || is_storable)?;
    let indices = Vec::from_iter(indices);
    let work = indices.iter().fold(node.cost, |work, &index| work.saturating_mul(case.extent(index).max(1)));
    let is_constant = matches!(node.pattern, Pattern::Constant(_));
    (work <= MOST_WORK && !(is_let && is_constant)).then_some(())?;

    let is_replaced = statement.update.is_none() && statement.covers_its_target();
    let mut table = scope.tables[target].clone().filter(|_| !is_replaced).unwrap_or_else(|| empty(case, target));
    (!table.is_unreadable && (is_replaced || declared.format.implicit == 0.0)).then_some(())?;
    let mut terms = vec![1; table.cells.len()];
    scope.for_each_point(&indices, &mut vec![0; case.indices.len()], &mut |bound| {
        let Place::At(at) = scope.locate(&table.shape, &statement.place, bound) else { return };
        let (old, new) = (table.cells[at], scope.evaluate(&node, bound));
        terms[at] += 1;
        let value = statement.update.map_or(new.value, |op| domain.apply(op, domain.admit(old.value), new.value));
        // An absent infinity that is added may swallow a stored one.
        let swallows = |cell: Cell| cell.presence == Presence::Absent && cell.value.infinity().is_some();
        let value = if statement.update.is_some() && swallows(new) && value.equals(value) == Some(false) {
            Value::Unknown
        } else {
            value
        };
        let presence = if is_replaced { new.presence } else { old.presence.max(new.presence) };
        table.cells[at] = Cell { presence, value };
    });
    if is_let {
        return Some((Table { element: domain.element, pattern: node.pattern, ..table }, Fit::Fits));
    }
    for (cell, terms) in table.cells.iter_mut().zip(terms) {
        cell.value = cell.value.in_any_order(terms, domain.element).cast(declared.element);
    }
    settle_pattern(&mut table, statement, node.pattern)?;
    let fit = complete(case, target, &mut table);
    // A later statement does not see the zeros that fill a group.
    table.is_unreadable |= declared.format.kept().is_some();
    Some((table, fit))
}

/// Keeps the pattern of the right side, or else drops the entries that equal the target's `implicitVal`.
fn settle_pattern(table: &mut Table, statement: &Statement, source: Pattern) -> Option<()> {
    let Pattern::Sparse(implicit, _) = table.pattern else {
        table.cells.iter_mut().for_each(|cell| cell.presence = Presence::Present);
        return Some(());
    };
    let cause = match source {
        Pattern::Sparse(absent, cause) if absent.cast(table.element).equals(implicit)? => Some(cause),
        _ => None,
    };
    let dropped = match cause {
        Some(Cause::Format) => return Some(()),
        None if statement.covers_its_target() => Presence::Absent,
        Some(Cause::Range) if statement.covers_its_target() && statement.update.is_none() => Presence::Absent,
        _ => Presence::Optional,
    };
    for cell in &mut table.cells {
        cell.presence = match cell.value.equals(implicit) {
            Some(true) => dropped.min(cell.presence),
            Some(false) => Presence::Present,
            None => Presence::Optional,
        };
    }
    Some(())
}
