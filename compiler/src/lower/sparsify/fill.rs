//! A result whose entries each have a place already: a dense one, or one with another tensor's pattern.

use smallvec::smallvec;
use sparsec_dialects::{Immediate, Level, LoopRole, Number, Part, Scalar, SparseEmptyOp, Type, Value};

use super::scope::Scope;
use super::{Sparsifier, as_stored};
use crate::tensor::{Access, Expr, Indexed, Loop, Operator, Statement};

/// Whether the statement's loops are to visit every place of the result, and set each once. That is no dearer than
/// visiting the present ones, unless a sparse level or a constraint picks those.
pub fn writes_all(statement: &Statement) -> bool {
    let Statement { body, indices, .. } = statement;
    let lender = statement.pattern.as_ref().map(|lender| statement.aligned(lender));
    let picks = |access: &&Access| {
        Some(*access) != lender.as_ref()
            && access.levels().any(|(level, own)| !level.is_full() && indices.iter().any(|index| own.is(index)))
    };
    let is_narrowed =
        || body.required().iter().any(|constraint| indices.iter().any(|index| constraint.form.uses(index)));
    !statement.accumulates() && (body.is_full() || !(body.accesses().iter().any(picks) || is_narrowed()))
}

/// The loops of a statement as far as its result's last, and a body that reduces over the rest.
fn with_sums_in_registers(statement: &Statement) -> (&[Loop], Expr) {
    let last = statement.loops.iter().rposition(|each| statement.indices.contains(&each.index));
    match statement.loops.split_at(last.map_or(0, |last| last + 1)) {
        (outer, []) => (outer, statement.body.clone()),
        (outer, inner) => (outer, Expr::Reduce(statement.reduction, inner.to_vec(), statement.body.clone().into())),
    }
}

/// `loops`, and whether a GPU's threads may then meet at an element. They may once a reduced index has been entered, unless
/// there is no atomic for the result, and those loops are not spread.
fn with_safe_spreads(loops: &[Loop], statement: &Statement) -> (Vec<Loop>, bool) {
    let (own, rest) = loops.split_at(loops.iter().take_while(|each| statement.indices.contains(&each.index)).count());
    let is_spread = |each: &Loop| matches!(each.role, LoopRole::Spread { .. });
    let can_settle = statement.pattern.is_none() || !statement.accumulates_a_long_sum();
    let is_atomic =
        rest.iter().any(is_spread) && statement.reduction.can_be_atomic(statement.result.ty.element) && can_settle;
    (own.iter().chain(rest.iter().filter(|each| is_atomic || !is_spread(each))).cloned().collect(), is_atomic)
}

/// The `fill` of the result's memory, if the loops do not set it all. They never read padding, so that counts only if the
/// tensor `is_returned`.
pub fn initial_value(statement: &Statement, is_returned: bool) -> Option<Immediate> {
    let ty = &statement.result.ty;
    let has_padding = |level: &Level| level.has_gaps() || (is_returned && level.part != Part::Whole);
    if writes_all(statement) && !ty.encoding.levels().iter().any(has_padding) {
        return None;
    }
    let background = match statement.accumulates() {
        true => statement.reduction.identity(ty.element),
        false => statement.body.fill().number().unwrap_or(Number::ZERO),
    };
    Some(Immediate::new(background, ty.element))
}

impl Sparsifier {
    /// Writes the result into `existing`, if that is given: the values to start from, or any if it [`writes_all`].
    pub fn fill(&mut self, statement: &Statement, existing: Option<Value>, is_returned: bool) {
        let tensor = existing.unwrap_or_else(|| {
            let pattern_source = statement.pattern.as_ref().map(|source| self.tensors[source]);
            let empty = SparseEmptyOp {
                initial_value: initial_value(statement, is_returned),
                ..SparseEmptyOp::new(pattern_source)
            };
            self.builder.value(empty, Type::Tensor(as_stored(&statement.result.ty)))
        });
        self.define(&statement.result, tensor);
        self.fill_from(statement, Scope::default(), 0);
    }

    /// Runs the loops within the coordinates, ranges and blocks of `start`, where the result's memory begins at `level`.
    pub fn fill_from(&mut self, statement: &Statement, start: Scope, level: usize) {
        let (loops, body) = &with_sums_in_registers(statement);
        let (loops, is_atomic) = &with_safe_spreads(loops, statement);
        let accumulator = self.accumulator(statement, level, *is_atomic);
        let (target, lender) = (statement.target(), statement.pattern.as_ref().map(|lender| statement.aligned(lender)));
        let stored = |expr: Expr| Expr::apply(Operator::Stored, [expr]);
        let limits = lender.clone().map(Expr::Read).into_iter().chain((!writes_all(statement)).then(|| body.clone()));
        let domain = Expr::product(limits.map(stored), Scalar::Bool);

        let (place, Scope { coordinates, ranges, blocks, .. }) = (lender.as_ref().unwrap_or(&target), start);
        let mut scope = Scope {
            coordinates,
            ranges,
            blocks,
            unread: Some(&target),
            ..Scope::over(&mut self.builder, body, Some(place))
        };
        scope.cursors.iter_mut().filter(|cursor| *cursor.access == target).for_each(|cursor| cursor.level = level);
        self.enter(&domain, scope, &[], &|this, scope, _| {
            this.nest(loops, &domain, scope, &[], &|this, scope, _| {
                if !statement.streams && level == 0 {
                    this.prefetch(&target, scope);
                }
                let value = this.entry(body, scope).value;
                accumulator.put(&mut this.builder, value, scope.cursor(place).position);
                smallvec![]
            })
        });
        self.settle(accumulator);
    }
}
