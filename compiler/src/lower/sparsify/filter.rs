//! Emits a loop over a sparse row whose entries each lead to a row of another operand, where many of those are empty.
//! A branch for each entry would often be mispredicted, so a first pass finds the others with no branches.
//!
//! ```text
//! for k in a[i]:                   for each chunk of 64 entries of a[i]:
//!     for j in b[k]: ...               for k in the chunk: set its bit if b[k] has entries
//!                                      for k with a set bit:
//!                                          for j in b[k]: ...
//! ```

use smallvec::smallvec;
use sparsec_dialects::{ForAttributes, Opcode, Part, Predicate, Scalar, Value, Values};

use super::iterate::UnrollFactors;
use super::scope::LoopScope;
use super::{EmitBody, Sparsifier};
use crate::tensor::{Expr, IndexVar};

const CHUNK: i64 = 64;

/// The ids of two cursors: that whose last level the loop iterates, and that whose rows its entries lead to.
pub struct RowFilter {
    entries: usize,
    rows: usize,
}

impl Sparsifier {
    /// The filter for the loop over `index`, if the schedule asks for one and `domain` needs both operands.
    pub fn row_filter(&self, index: &IndexVar, domain: &Expr, scope: &LoopScope) -> Option<RowFilter> {
        let is_plain_loop = scope.range(index).is_none() && scope.next_block_size(index).is_none();
        let is_possible = is_plain_loop && scope.reduction.is_none() && self.locals.is_empty() && !self.is_for_gpu;
        (scope.filtered.as_ref() == Some(index) && is_possible).then_some(())?;
        let [entries] = scope.iterated_cursors(index, Part::Whole).0[..] else { return None };
        let (cursor, encoding) = (&scope.cursors[entries], &scope.cursors[entries].access.tensor.ty.encoding);
        let is_last = (cursor.level, encoding.depth()) == (1, 2) && !encoding.has_runs(cursor.level);
        let rows = scope.cursors.iter().position(|cursor| {
            cursor.level == 0
                && !cursor.is_searched
                && cursor.access.has_row_at(index)
                && domain.lies_within(cursor.access)
        })?;
        (is_last && domain.lies_within(cursor.access)).then_some(RowFilter { entries, rows })
    }

    /// Emits the loop over `index` as [`Sparsifier::iterate_coordinates`] does, but for the entries that pass `filter`.
    pub fn iterate_filtered<'a>(
        &mut self,
        RowFilter { entries, rows }: RowFilter,
        index: &IndexVar,
        domain: &Expr,
        scope: &LoopScope<'a>,
        carried: &[Value],
        inner: EmitBody<'_, 'a>,
    ) -> Values {
        let iterate = |this: &mut Self, positions: [Value; 2], carried: &[Value], inner: EmitBody<'_, 'a>| {
            let mut scope = scope.clone();
            scope.cursors[entries].share = Some(positions);
            this.iterate_coordinates(index, UnrollFactors { lanes: 1, unroll: 1 }, domain, &scope, carried, inner)
        };
        let (all, zero) = (self.children(&scope.cursors[entries]), self.builder.index(0));
        let (first, current) = self.builder.open_for(carried);
        let after = self.builder.offset(first, CHUNK);
        let bits = iterate(self, [first, after], &[zero], &|this, scope, bits| {
            let [begin, end] = this.children(&scope.cursors[rows]);
            let builder = &mut this.builder;
            let has_entries = builder.compare(Predicate::NotEqual, begin, end);
            let operands =
                [builder.cast(has_entries, Scalar::Index), builder.sub(scope.cursors[entries].position, first)];
            let bit = builder.arith(Opcode::ShiftLeft, &operands);
            smallvec![builder.arith(Opcode::Or, &[bits[0], bit])]
        });

        let initial = [&bits[..], &current].concat();
        let (header, state) = self.builder.open_while(&initial, |builder, state| {
            (builder.compare_with(Predicate::NotEqual, state[0], 0), state.into())
        });
        let (lowest, less_one) =
            (self.builder.arith(Opcode::TrailingZeros, &state[..1]), self.builder.offset(state[0], -1));
        let (position, remaining) = (self.builder.add(first, lowest), self.builder.and(state[0], less_one));
        let positions = [position, self.builder.offset(position, 1)];
        let next = iterate(self, positions, &state[1..], inner);
        let finished = self.builder.close_while(&initial, header, &[&[remaining], &next[..]].concat());
        self.builder.close_for(all, carried, ForAttributes { step: CHUNK, ..ForAttributes::default() }, &finished[1..])
    }
}
