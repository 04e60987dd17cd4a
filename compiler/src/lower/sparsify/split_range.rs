//! Index-set splitting: divides a loop's range where its tests change, so that each part runs without them.
//!
//! ```text
//! y[i] = where(i < M, a[i], b[i - M])        for i in 0..M: y[i] = a[i]
//!                                            for i in M..R: y[i] = b[i - M]
//!
//! y[i] = x[i - 1] + x[i + 1]                 i = 0 with tests, 1..N - 1 with none, and N - 1 with tests
//! ```
//!
//! In the first, the sparse levels of only one operand are iterated at a time, where otherwise both would be merged.

use sparsec_dialects::{Opcode, Value, Values};

use super::iterate::UnrollFactors;
use super::scope::{HoistedTest, LoopScope};
use super::{EmitBody, Sparsifier};
use crate::tensor::{Affine, Constraint, Expr, Fill, IndexVar, Indexed, Loop, Operator};

/// The most pieces that a range is divided into. Each has its own copy of the inner loops.
const MAX_PIECES: usize = 8;

/// The test `index < size` of a `where` that is still undecided in `scope`.
fn open_prefix_test<'a>(index: &IndexVar, scope: &LoopScope<'a>) -> Option<(usize, &'a Constraint)> {
    let is_a_prefix = |(position, test): (usize, &HoistedTest<'a>)| match test.expr {
        Expr::Within(constraint)
            if !test.is_evaluated && test.is_a_choice && constraint.form == Affine::from(index) =>
        {
            Some((position, constraint))
        }
        _ => None,
    };
    let mut tests = scope.tests.iter().enumerate().filter_map(is_a_prefix);
    tests.next().filter(|_| scope.tests.iter().filter(|test| test.is_a_choice).count() < MAX_PIECES)
}

/// Returns `expr` with each `where` on `test` replaced by the operand that it picks.
fn decided(expr: &Expr, test: &Expr, holds: bool) -> Expr {
    match expr {
        Expr::Apply(Operator::WHERE, operands) if operands[0] == *test => {
            let picked = decided(&operands[if holds { 1 } else { 2 }], test, holds);
            match (expr.fill(), picked.fill()) {
                (whole, part) if whole == part => picked,
                // What the operand leaves absent is present in the choice.
                (Fill::Full, _) => picked.into_full(),
                _ => expr.clone(),
            }
        }
        _ => expr.map_children(|child| decided(child, test, holds)),
    }
}

impl Sparsifier {
    /// If the body chooses by `index < size`, emits `loops`, which start with that index, once for each side.
    pub fn split_at_a_choice<'a>(
        &mut self,
        loops: &[Loop],
        domain: &Expr,
        scope: &LoopScope<'a>,
        carried: &[Value],
        body: EmitBody<'_, 'a>,
    ) -> Option<Values> {
        let index = &loops[0].index;
        let has_blocks = scope.cursors.iter().any(|cursor| cursor.access.block_size(index).is_some());
        let (position, constraint) = open_prefix_test(index, scope).filter(|_| !self.is_for_gpu && !has_blocks)?;
        let ([lower, upper], size) = (self.index_bounds(index, scope), self.size(&constraint.size));
        let at_least = self.builder.arith(Opcode::Max, &[lower, size]);
        let middle = self.builder.arith(Opcode::Min, &[at_least, upper]);
        let mut carried: Values = carried.into();
        for (holds, range) in [(true, [lower, middle]), (false, [middle, upper])] {
            let (mut scope, no) = (scope.clone(), self.builder.bool(false));
            let narrowed = decided(domain, scope.tests[position].expr, holds);
            scope.ranges.push((index.clone(), range));
            (scope.tests[position].is_evaluated, scope.tests[position].holds) = (true, (!holds).then_some(no));
            scope.guaranteed.extend(holds.then(|| constraint.clone()));
            // An operand that only the other side reads is absent here, and so is never loaded.
            let whole = scope.body.as_deref().map(|whole| decided(whole, scope.tests[position].expr, holds));
            let is_unread = |access| {
                let reads = |expr: &Expr| expr.accesses().contains(&access);
                scope.body.as_deref().is_some_and(reads) && !whole.as_ref().is_some_and(reads) && !reads(&narrowed)
            };
            let unread = Vec::from_iter(
                scope.cursors.iter().map(|cursor| is_unread(cursor.access) && scope.write_only != Some(cursor.access)),
            );
            for (cursor, _) in scope.cursors.iter_mut().zip(unread).filter(|(_, is_unread)| *is_unread) {
                let ty = &cursor.access.tensor.ty;
                (cursor.level, cursor.found) = (ty.encoding.depth(), Some(no));
                cursor.value = Some(self.builder.number(ty.fill(), ty.element.into()));
            }
            scope.body = whole.map(Into::into);
            // The loops around have shown only that one side or the other may be present.
            carried = self.if_may_be_present(&narrowed, scope, &carried, |this, scope| {
                this.emit_loops(loops, &narrowed, &scope, &carried, body)
            });
        }
        Some(carried)
    }

    /// If a dense loop asks for vectors and has subscripts that may be out of range, emits it in three parts. The
    /// middle one, in which all are in range, gets the vectors.
    pub fn split_off_edges<'a>(
        &mut self,
        index: &IndexVar,
        factors: UnrollFactors,
        domain: &Expr,
        scope: &LoopScope<'a>,
        carried: &[Value],
        inner: EmitBody<'_, 'a>,
    ) -> Option<Values> {
        let bound = [scope.bound_indices(), vec![index.clone()]].concat();
        let open = scope.cursors.iter().filter(|cursor| cursor.next_level().is_some());
        let mut constraints = Vec::from_iter(open.flat_map(|cursor| cursor.access.constraints()));
        constraints
            .retain(|it| it.form.weight(index).is_some() && it.form.is_bound(&bound) && !scope.guaranteed.contains(it));
        if constraints.is_empty()
            || factors.lanes == 1
            || scope.cursors.iter().any(|cursor| cursor.iterable_part(index).is_some())
        {
            return None;
        }
        let ([lower, upper], mut inside) = (self.index_bounds(index, scope), scope.clone());
        let narrowed =
            constraints.iter().fold([lower, upper], |range, it| self.narrow_range(range, it, index, &mut inside));
        let [first, end] = narrowed.map(|bound| self.builder.arith(Opcode::Min, &[bound, upper]));
        let scalar = UnrollFactors { lanes: 1, unroll: 1 };
        let parts = [([lower, first], scalar, scope), ([first, end], factors, &inside), ([end, upper], scalar, scope)];
        Some(parts.into_iter().fold(carried.into(), |carried: Values, (range, factors, scope)| {
            let mut scope = scope.clone();
            scope.ranges.push((index.clone(), range));
            self.iterate_coordinates(index, factors, domain, &scope, &carried, inner)
        }))
    }
}
