//! The reference evaluator: works out what a kernel must give, from the rules in `docs/language.md` alone.
//!
//! It holds every tensor as a dense table, and evaluates one element at a time. For each element it gives a value with
//! an error bound, and says whether a sparse result must store it. Where the manual allows several outcomes, it accepts
//! them all, or refuses the kernel.

mod arithmetic;
mod expression;
mod flow;
mod functions;
mod pattern;
mod rankings;
mod recurrences;
mod storage;
mod typing;
mod value;

use std::slice;

use expression::{Location, Scope};
use flow::Evaluation;
use pattern::{AbsenceCause, Pattern};
use storage::Fit;
pub use storage::prefix;
pub use typing::with_sums;
pub use value::Value;

use crate::model::{
    Case, Dimension, Element, ElementKind, Expr, Id, Op, Role, Statement, Subscript, flat, flatten_subscripts,
    indices_in,
};

/// The most elements that a tensor may have.
const MAX_ELEMENTS: usize = 100_000;
/// The most expression nodes that the evaluation of one statement may visit.
const MAX_WORK: usize = 1_500_000;

/// Whether a tensor stores an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Absent,
    /// The element may be stored or absent: rounding decides whether it is dropped, or the manual does not say.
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

/// A tensor with a cell for every element, whether it is stored or not.
#[derive(Clone, Debug)]
pub struct Table {
    pub element: Element,
    pub shape: Vec<usize>,
    /// The elements in row-major order.
    pub cells: Vec<Cell>,
    pattern: Pattern,
    /// Whether the pattern is too uncertain for a later statement to read or update the tensor.
    has_uncertain_pattern: bool,
}

#[derive(Clone, Debug)]
pub struct Expected {
    /// A table for each of [`Case::inputs`], including the padding that its format stores.
    pub inputs: Vec<Table>,
    /// A table for each of [`Case::outputs`], or `None` if the call must fail because a result does not fit its format.
    pub outputs: Option<Vec<Table>>,
    /// How many times the bodies of loops run, in all.
    pub iterations: usize,
}

/// Evaluates `case`. Returns `None` if the kernel is ill-typed or too much work, or if the manual leaves open what it
/// does.
pub fn expected(case: &Case) -> Option<Expected> {
    let (inputs, Evaluation { case: sized, mut tables, iterations }, fit) = evaluate(case)?;
    let has_its_shape = |&tensor: &Id| sized.shape(tensor) == case.shape(tensor);
    (!case.outputs().is_empty() && case.outputs().iter().all(has_its_shape)).then_some(())?;
    let outputs = match fit {
        Fit::Fits => Some(case.outputs().into_iter().map(|tensor| tables[tensor].take()).collect::<Option<_>>()?),
        Fit::Refused => None,
        Fit::Unclear => return None,
    };
    Some(Expected { inputs, outputs, iterations })
}

/// Gives each [`Dimension::Inferred`] the size that the statements make. Returns `None` unless more statements can
/// follow.
pub fn infer_sizes(case: &mut Case) -> Option<()> {
    let (_, evaluation, fit) = evaluate(case)?;
    (fit == Fit::Fits).then(|| *case = evaluation.case)
}

/// Returns the arguments, the state after the last statement, and whether that statement's result fits its format.
fn evaluate(case: &Case) -> Option<(Vec<Table>, Evaluation, Fit)> {
    check_signature(case)?;
    let mut tables: Vec<Option<Table>> = vec![None; case.tensors.len()];
    for tensor in case.inputs() {
        tables[tensor] = Some(argument(case, tensor)?);
    }
    let inputs = case.inputs().into_iter().filter_map(|tensor| tables[tensor].clone()).collect();
    let mut evaluation = Evaluation { case: case.clone(), tables, iterations: 0 };
    let fit = evaluation.run(&case.statements, 0)?;
    Some((inputs, evaluation, fit))
}

/// Returns `None` if a tensor is too large, or a size is negative or cannot be inferred.
fn check_signature(case: &Case) -> Option<()> {
    let bound = case.dimensions_of(&case.inputs());
    let is_known = |dimension: &Id| match case.dimensions[*dimension] {
        Dimension::Windows { input, window, .. } => bound.contains(&input) && bound.contains(&window),
        Dimension::Spread { base, .. } => bound.contains(&base),
        _ => true,
    };
    let sizes_are_valid =
        case.dimensions_of(&case.outputs()).iter().all(|id| is_known(id) && case.signed_size(*id) >= 0);
    let is_small = |tensor: &Id| case.shape(*tensor).iter().map(|&size| size.max(1)).product::<usize>() <= MAX_ELEMENTS;
    let are_small =
        case.with_roles(&[Role::Param, Role::Inout, Role::Result, Role::Let, Role::Var]).iter().all(is_small);
    let has_formula = bound.iter().any(|&dimension| case.is_formula(dimension));
    let typed = case.dimensions_of(&case.with_roles(&[Role::Var]));
    let are_declared =
        typed.iter().all(|id| bound.contains(id) || matches!(case.dimensions[*id], Dimension::Literal(_)));
    (sizes_are_valid && are_small && !has_formula && are_declared).then_some(())
}

fn empty(case: &Case, tensor: Id) -> Table {
    let (declared, shape) = (&case.tensors[tensor], case.shape(tensor));
    let fill_value = Value::of(declared.element, declared.format.fill_value, 0.0);
    let (pattern, cell) = match declared.format.is_dense() {
        true => (Pattern::Full, Cell::present(fill_value)),
        false => (Pattern::Sparse(fill_value, AbsenceCause::Format), Cell::absent(fill_value)),
    };
    Table {
        element: declared.element,
        cells: vec![cell; shape.iter().product()],
        shape,
        pattern,
        has_uncertain_pattern: false,
    }
}

/// Marks as present the padding that the tensor's format stores beside its entries, such as the rest of each block.
fn complete(case: &Case, tensor: Id, table: &mut Table) -> Fit {
    let format = &case.tensors[tensor].format;
    let fit = if format.is_dense() { Fit::Fits } else { storage::complete(format, &table.shape, &mut table.cells) };
    table.has_uncertain_pattern = table.cells.iter().any(|cell| cell.presence == Presence::Optional);
    fit
}

/// Like [`complete`], for a tensor that a statement has assigned.
fn complete_result(case: &Case, tensor: Id, table: &mut Table) -> Fit {
    let fit = complete(case, tensor, table);
    // An N:M result is padded with stored zeros, which a later statement does not see, and this table would show.
    table.has_uncertain_pattern |= case.tensors[tensor].format.kept_per_group().is_some();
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
    (complete(case, tensor, &mut table) == Fit::Fits && !table.has_uncertain_pattern).then_some(table)
}

/// Evaluates `statement`. Returns its target's new contents, and whether they fit the target's format.
fn execute(scope: &Scope, statement: &Statement) -> Option<(Table, Fit)> {
    let (case, target) = (scope.case, statement.target);
    let declared = &case.tensors[target];
    let is_let = declared.role.is_temporary();
    let takes_its_type = is_let || (declared.role == Role::UntypedVar && scope.tables[target].is_none());
    (declared.role != Role::Var || declared.format.kept_per_group().is_none()).then_some(())?;
    statement.tensors_read().all(|tensor| scope.tables[tensor].is_some()).then_some(())?;
    scope.check_subscripts(target, &statement.place)?;
    let indices = indices_in(&statement.place);
    let on_the_left = |index| !is_let && flatten_subscripts(&statement.place).contains(&&Subscript::Index(index));
    let is_sized = |&index: &Id| statement.slice.is_some() || on_the_left(index) || statement.value.sizes(index);
    indices.iter().all(is_sized).then_some(())?;
    let value = with_sums(&statement.value, &(&statement.value.free_indices() - &indices))?;

    let demands = scope.needs(slice::from_ref(&value));
    let is_double = |&tensor: &Id| case.tensors[tensor].element == Element::F64;
    let float = if takes_its_type && case.signature().iter().any(is_double) { Element::F64 } else { Element::F32 };
    let starts_a_count = !is_let && matches!(statement.value, Expr::Literal(number) if number.fract() == 0.0);
    let least = if starts_a_count { Element::I64 } else { Element::Bool };
    let domain = demands.domain(if takes_its_type { least } else { declared.element }, float);
    // The generator declares such a `var` with the type that the manual gives a number, or a copy of a tensor.
    let is_modelled = match statement.value {
        Expr::Read(source, _) => case.tensors[source].format == declared.format,
        _ => declared.dimensions.is_empty(),
    };
    (is_let || !takes_its_type || (is_modelled && domain.element == declared.element)).then_some(())?;
    let is_storable = demands.kind() <= declared.element.kind()
        && (statement.update.is_none() || declared.element.kind() > ElementKind::Bool);
    if matches!(statement.update, Some(Op::Min | Op::Max)) {
        let sums_nothing = statement.value.free_indices().is_subset(&indices);
        let has_a_known_pattern = declared.format.is_dense() || !statement.covers_its_target();
        (sums_nothing
            && scope.tables[target].is_some()
            && has_a_known_pattern
            && domain.element.kind() != ElementKind::Complex)
            .then_some(())?;
    }
    let node = scope.check(&value, domain).filter(|_| is_let || is_storable)?;
    let copies_an_open_pattern =
        matches!(value, Expr::Read(source, _) if scope.tables[source].as_ref()?.has_uncertain_pattern);
    (!copies_an_open_pattern || (!takes_its_type && declared.format.is_dense())).then_some(())?;
    let indices = Vec::from_iter(indices);
    let work = indices.iter().fold(node.cost, |work, &index| work.saturating_mul(case.extent(index).max(1)));
    let is_constant = matches!(node.pattern, Pattern::Constant(_));
    (work <= MAX_WORK && !(is_let && is_constant)).then_some(())?;

    let is_replaced = statement.update.is_none() && statement.covers_its_target();
    let mut table = scope.tables[target].clone().filter(|_| !is_replaced).unwrap_or_else(|| empty(case, target));
    (!table.has_uncertain_pattern && (is_replaced || declared.format.fill_value == 0.0)).then_some(())?;
    let before = table.cells.clone();
    let mut terms = vec![1; table.cells.len()];
    scope.for_each_point(&indices, &mut vec![0; case.indices.len()], &mut |index_values| {
        let Location::At(at) = scope.locate(&table.shape, &statement.place, index_values) else { return };
        let (old, new) = (table.cells[at], scope.evaluate(&node, index_values));
        terms[at] += 1;
        let value = statement.update.map_or(new.value, |op| domain.apply(op, domain.convert(old.value), new.value));
        // Adding an absent entry whose fill value is infinite to a stored opposite infinity may give NaN or that fill
        // value, so any value is accepted.
        let swallows = |cell: Cell| cell.presence == Presence::Absent && cell.value.infinity().is_some();
        let value = if statement.update.is_some() && swallows(new) && value.equals(value) == Some(false) {
            Value::Unknown
        } else {
            value
        };
        let presence = if is_replaced { new.presence } else { old.presence.max(new.presence) };
        table.cells[at] = Cell { presence, value };
    });
    (!scope.is_in_doubt.get()).then_some(())?;
    if is_let {
        return Some((Table { element: domain.element, pattern: node.pattern, ..table }, Fit::Fits));
    }
    for (cell, terms) in table.cells.iter_mut().zip(terms) {
        cell.value = cell.value.in_any_order(terms, domain.element).cast(declared.element);
    }
    settle_pattern(&mut table, statement, node.pattern)?;
    for (cell, old) in table.cells.iter_mut().zip(before).filter(|_| !statement.covers_its_target()) {
        let is_open = matches!(statement.update, Some(Op::Min | Op::Max)) && cell.value.truth() != Some(true);
        cell.presence = old.presence.max(if is_open { Presence::Optional } else { cell.presence });
    }
    let fit = complete_result(case, target, &mut table);
    Some((table, fit))
}

/// Decides which elements the target stores. If the right side, whose pattern is `source`, is sparse with the target's
/// fill value, the target keeps that pattern. Otherwise it drops the entries that equal its fill value.
fn settle_pattern(table: &mut Table, statement: &Statement, source: Pattern) -> Option<()> {
    let Pattern::Sparse(fill_value, _) = table.pattern else {
        table.cells.iter_mut().for_each(|cell| cell.presence = Presence::Present);
        return Some(());
    };
    let cause = match source {
        Pattern::Sparse(absent, cause) if absent.cast(table.element).equals(fill_value)? => Some(cause),
        _ => None,
    };
    let dropped = match cause {
        Some(AbsenceCause::Format) => return Some(()),
        None if statement.covers_its_target() => Presence::Absent,
        Some(AbsenceCause::Range) if statement.covers_its_target() && statement.update.is_none() => Presence::Absent,
        _ => Presence::Optional,
    };
    for cell in &mut table.cells {
        cell.presence = match cell.value.equals(fill_value) {
            Some(true) => dropped.min(cell.presence),
            Some(false) => Presence::Present,
            None => Presence::Optional,
        };
    }
    Some(())
}
