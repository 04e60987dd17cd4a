//! Runs a kernel's statements in order, through its loops and scans.

use std::slice;

use super::expression::Scope;
use super::functions::{self, Selection};
use super::storage::Fit;
use super::{Cell, Table, Value, complete_result, empty, execute};
use crate::model::{
    Case, Dimension, Element, ElementKind, Expr, Id, Loop, Role, Scan, Statement, Subscript, as_plain_indices, points,
};

/// The most iterations of all loops in one kernel. A `while` that needs more may well be endless.
const MAX_ITERATIONS: usize = 60;

/// A kernel that is being evaluated.
#[derive(Clone)]
pub struct Evaluation {
    /// The case, in which each [`Dimension::Inferred`] has the size that a statement last gave it.
    pub case: Case,
    pub tables: Vec<Option<Table>>,
    pub iterations: usize,
}

impl Evaluation {
    fn scope(&self) -> Scope<'_> {
        Scope { case: &self.case, tables: &self.tables, is_in_doubt: false.into() }
    }

    /// Runs `statements`, which are inside `depth` loops. Returns whether the last one's result fits its format. An
    /// earlier one must.
    pub fn run(&mut self, statements: &[Statement], depth: usize) -> Option<Fit> {
        let mut fit = Fit::Fits;
        let in_one_loop = |first: &Statement, second: &Statement| {
            first.within.len() > depth && first.within.get(depth) == second.within.get(depth)
        };
        for group in statements.chunk_by(in_one_loop) {
            (fit == Fit::Fits).then_some(())?;
            match group[0].within.get(depth) {
                Some(&id) => self.repeat(self.case.loops[id].clone(), group, depth + 1)?,
                None => fit = self.assign(&group[0])?,
            }
        }
        Some(fit)
    }

    fn repeat(&mut self, head: Loop, body: &[Statement], depth: usize) -> Option<()> {
        for statement in body.iter().filter(|statement| self.case.tensors[statement.target].role == Role::Result) {
            let mut start = empty(&self.case, statement.target);
            complete_result(&self.case, statement.target, &mut start);
            self.tables[statement.target].get_or_insert(start);
        }
        let bounds = match &head {
            Loop::While(_) => 0..i128::MAX,
            Loop::For { bounds: [first, end], .. } => self.integer(first)?..self.integer(end)?,
        };
        let mut count = bounds.start;
        loop {
            let goes_on = if let Loop::While(condition) = &head { self.scalar(condition)?.truth()? } else { true };
            if !goes_on || count >= bounds.end {
                break;
            }
            self.iterations += 1;
            (self.iterations <= MAX_ITERATIONS).then_some(())?;
            self.iterate(&head, count, body, depth)?;
            count += 1;
        }
        // A body that never runs must still be valid.
        if count == bounds.start { self.clone().iterate(&head, count, body, depth) } else { Some(()) }
    }

    fn iterate(&mut self, head: &Loop, count: i128, body: &[Statement], depth: usize) -> Option<()> {
        let outlives_it = Vec::from_iter(self.tables.iter().map(Option::is_some));
        if let Loop::For { counter, .. } = *head {
            let cells = vec![Cell::present(Value::Integer(count))];
            self.tables[counter] = Some(Table { cells, ..empty(&self.case, counter) });
        }
        (self.run(body, depth)? == Fit::Fits).then_some(())?;
        self.tables.iter_mut().zip(outlives_it).filter(|(_, is_kept)| !is_kept).for_each(|(table, _)| *table = None);
        Some(())
    }

    fn scalar(&self, expr: &Expr) -> Option<Value> {
        let is_valid = expr.free_indices().is_empty() && expr.tensors_read().all(|id| self.tables[id].is_some());
        let scope = is_valid.then(|| self.scope())?;
        let node = scope.check(expr, scope.needs(slice::from_ref(expr)).domain(Element::I64, Element::F32))?;
        let cell = scope.evaluate(&node, &mut vec![0; self.case.indices.len()]);
        (!scope.is_in_doubt.get()).then_some(cell.value)
    }

    fn integer(&self, expr: &Expr) -> Option<i128> {
        if let Value::Integer(value) = self.scalar(expr)? { Some(value) } else { None }
    }

    fn assign(&mut self, statement: &Statement) -> Option<Fit> {
        statement.tensors_read().all(|id| id == statement.target || self.tables[id].is_some()).then_some(())?;
        let (table, fit) = match (&statement.value, statement.scan) {
            (Expr::Call(function, operands), _) => {
                let table = functions::call(&self.scope(), function, operands)?;
                self.take_sizes(self.case.tensors[statement.target].dimensions.clone(), &table.shape)?;
                self.case.tensors[statement.target].role.is_temporary().then_some((table, Fit::Fits))?
            }
            (_, Some(scan)) => (self.scan(statement, scan)?, Fit::Fits),
            _ if statement.slice.is_some() => {
                let statement = self.with_affine_place(statement)?;
                execute(&self.scope(), &statement)?
            }
            _ => execute(&self.scope(), statement)?,
        };
        self.tables[statement.target] = Some(table);
        Some(fit)
    }

    /// Gives those of `dimensions` that no argument has their `sizes`. The others must have them already.
    fn take_sizes(&mut self, dimensions: Vec<Id>, sizes: &[usize]) -> Option<()> {
        let given = self.case.dimensions_of(&self.case.inputs());
        for (&dimension, &size) in dimensions.iter().zip(sizes).filter(|(dimension, _)| !given.contains(dimension)) {
            if let Dimension::Inferred(old) = &mut self.case.dimensions[dimension] {
                *old = size;
            }
        }
        dimensions.iter().map(|&dimension| self.case.size(dimension)).eq(sizes.iter().copied()).then_some(())
    }

    /// Returns an assignment to a slice as one with affine subscripts.
    fn with_affine_place(&mut self, statement: &Statement) -> Option<Statement> {
        let (selectors, shape) = (statement.slice.as_ref()?, self.case.shape(statement.target));
        let (mut indices, mut place) = (as_plain_indices(&statement.place)?.into_iter(), Vec::new());
        for (axis, selection) in functions::select(&self.scope(), selectors, &shape)?.into_iter().enumerate() {
            place.push(match selection {
                Selection::One(at) => Subscript::Affine { terms: Vec::new(), size: None, offset: at as i64 },
                Selection::Many(list) => {
                    let index = indices.next()?;
                    self.take_sizes(vec![self.case.indices[index]], &[list.len()])?;
                    let at = |position: usize| list.get(position).map_or(0, |&at| at as i64);
                    match selectors.get(axis).is_none_or(|selector| *selector == crate::model::Selector::ALL) {
                        true => Subscript::Index(index),
                        false => Subscript::Affine { terms: vec![(at(1) - at(0), index)], size: None, offset: at(0) },
                    }
                }
            });
        }
        Some(Statement { place, ..statement.clone() })
    }

    /// Evaluates the whole assignment once for each value of the scan's index, and keeps the elements at that value.
    fn scan(&mut self, statement: &Statement, Scan { index, is_reversed }: Scan) -> Option<Table> {
        let (target, declared) = (statement.target, &self.case.tensors[statement.target]);
        let axis = statement.place.iter().position(|subscript| *subscript == Subscript::Index(index))?;
        let is_valid = statement.covers_its_target()
            && declared.format.short_text() == Some("dense")
            && !declared.role.is_temporary()
            && (statement.update.is_none() || declared.element.kind() > ElementKind::Bool);
        let mut state = is_valid.then(|| self.tables[target].take().unwrap_or_else(|| empty(&self.case, target)))?;
        let extent = self.case.extent(index);
        for step in 0..extent.max(1) {
            self.tables[target] = Some(state.clone());
            let (whole, _) = execute(&self.scope(), statement)?;
            let coordinate = if is_reversed { extent.saturating_sub(step + 1) } else { step };
            for (at, _) in points(&whole.shape).enumerate().filter(|(_, point)| point[axis] == coordinate) {
                state.cells[at] = whole.cells[at];
            }
        }
        Some(state)
    }
}
