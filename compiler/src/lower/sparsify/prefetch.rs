//! Software prefetching, for the reads that a processor's own prefetcher cannot predict. A schedule asks for it with
//! the item `prefetch(index, distance)`:
//!
//! ```text
//! for p in row i of a {         for p in row i of a {
//!     j = coordinates[p]            j = coordinates[p]
//!                                   sparse.prefetch x[coordinates[min(p + distance, last)]]
//!     sum += a[p] * x[j]            sum += a[p] * x[j]
//! }                             }
//! ```
//!
//! It also covers the dense blocks under a sparse level, and *strips*: the narrow range of columns that a tiled loop
//! reads from each row of a dense tensor.

use sparsec_dialects::{Dim, Level, Opcode, Part, SparseCoordinateOp, SparsePrefetchOp, Type, Value};

use super::Sparsifier;
use super::scope::{CoordinateShift, Cursor, Lookahead, LoopScope};
use crate::target::CACHE_LINE;
use crate::tensor::{Access, Indexed, Subscript};

/// The most cache lines of one dense block that are prefetched.
const MAX_LINES: u64 = 32;

/// The current iteration of a loop that prefetches.
pub struct CurrentIteration<'c, 'a> {
    pub coordinate: Value,
    /// If the loop iterates a sparse level: the cursor that has just descended through that level.
    pub cursor: Option<&'c Cursor<'a>>,
    /// The exclusive limit on looking ahead. For a dense loop it is the size of the dimension. For a sparse loop it is
    /// the length of the whole level, so that the end of one row prefetches for the start of the next.
    pub limit: Value,
}

impl Sparsifier {
    /// Returns how far the loop's coordinate will have moved after `distance` more iterations. If the loop iterates a
    /// sparse level with a dense block under each position, also prefetches that later iteration's block.
    pub fn look_ahead(
        &mut self,
        distance: u32,
        CurrentIteration { coordinate, cursor, limit }: CurrentIteration,
        scope: &LoopScope,
    ) -> CoordinateShift {
        let builder = &mut self.builder;
        let unclamped = builder.offset(cursor.map_or(coordinate, |cursor| cursor.position), distance.into());
        let last = builder.offset(limit, -1);
        // A position in a sparse loop, and a coordinate in a dense one.
        let ahead = builder.arith(Opcode::Min, &[unclamped, last]);
        let Some(cursor) = cursor else {
            return CoordinateShift { difference: builder.sub(ahead, coordinate), sparse_part: None };
        };
        let (tensor, level) = (self.tensors[&cursor.access.tensor], cursor.level - 1);
        let later_coordinate = builder.value(SparseCoordinateOp::new(tensor, ahead, level), Type::INDEX);
        let mut difference = builder.sub(later_coordinate, coordinate);
        self.prefetch_block(cursor, ahead, scope);
        let part = cursor.access.tensor.ty.encoding.levels()[level].part;
        if let Part::Quotient(block_size) = part {
            difference = self.builder.by_constant(Opcode::Mul, difference, block_size.into());
        }
        CoordinateShift { difference, sparse_part: Some(part) }
    }

    /// Prefetches the values under `position` of the cursor's last resolved level. Does nothing unless the levels below
    /// are all dense, with fixed sizes, and hold more than one value.
    fn prefetch_block(&mut self, cursor: &Cursor, position: Value, scope: &LoopScope) {
        let (ty, tensor) = (&cursor.access.tensor.ty, self.tensors[&cursor.access.tensor]);
        let dense_size = |level: usize| match ty.level_size(level) {
            Dim::Fixed(size) if ty.encoding.levels()[level].is_full() => Some(size),
            _ => None,
        };
        let block_length =
            (cursor.level..ty.encoding.depth()).try_fold(1u64, |length, level| length.checked_mul(dense_size(level)?));
        let Some(mut length @ 2..=0xffff_ffff) = block_length else { return };
        let mut first = self.builder.by_constant(Opcode::Mul, position, length as i64);
        let values_per_line = CACHE_LINE / ty.element.bytes() as u64;
        // An outer loop may have fixed the row within the block, as when tall blocks are read by several register tiles
        // in turn. Then only that row is prefetched, provided that it fills a cache line.
        if let Some((level, subscript)) = cursor.next_level()
            && let Some(row_length) = dense_size(cursor.level).map(|rows| length / rows)
            && row_length >= values_per_line
            && let Some(row) = self.level_coordinate(level.part, subscript, &scope.bound_indices(), scope)
        {
            let row_offset = self.builder.by_constant(Opcode::Mul, row, row_length as i64);
            (first, length) = (self.builder.add(first, row_offset), row_length);
        }
        for line in 0..length.div_ceil(values_per_line).min(MAX_LINES) {
            let position = self.builder.offset(first, (line * values_per_line) as i64);
            self.builder.effect(SparsePrefetchOp::new(tensor, position));
        }
    }

    /// For each enclosing loop that prefetches, prefetches the element that a dense `access` will touch in the later
    /// iteration. It does so only if the loop makes the access jump: to the coordinates of a sparse level, through a
    /// gather, or from one row of a strip to the next. The statement's result always counts as a strip.
    pub fn prefetch_access(&mut self, access: &Access, scope: &LoopScope) {
        let is_tiled = |(level, subscript): (&Level, &Subscript)| {
            level.part == Part::Whole && scope.blocks.iter().any(|block| subscript.is(&block.index))
        };
        let is_strip = scope.write_only == Some(access) || access.levels().next_back().is_some_and(is_tiled);
        for Lookahead { index, shift, .. } in scope.lookaheads.iter().filter(|_| access.is_full()) {
            let is_gathered = access.gathers().any(|gather| gather.access.uses(index));
            let jumps = |shift: &CoordinateShift| match shift.sparse_part {
                None => is_gathered || (access.uses(index) && is_strip),
                Some(Part::Whole) => access.uses(index),
                // The same offset in a later block may lie past the end of the dimension. A prefetch there is harmless,
                // but loading a gather's integer from there is not. The few values of a vector repay no prefetch.
                Some(_) => access.uses(index) && !is_gathered && access.subscripts.len() > 1,
            };
            let Some((coordinate, shift)) = scope.coordinate(index).zip(shift.filter(jumps)) else { continue };
            let mut later_scope = LoopScope {
                coordinates: scope.coordinates.clone(),
                blocks: scope.blocks.clone(),
                ..LoopScope::default()
            };
            // The first coordinate for an index shadows any other.
            later_scope.coordinates.insert(0, (index.clone(), self.builder.add(coordinate, shift.difference)));
            // The later coordinate may be in another block, which then has to be found by division. But if the access
            // is stored in these blocks, and no unblocked sparse level drives the loop, it is addressed from the
            // current block.
            later_scope.blocks.retain(|block| {
                block.index != *index
                    || (shift.sparse_part != Some(Part::Whole) && access.block_size(index) == Some(block.size))
            });
            let (tensor, position) = (self.tensors[&access.tensor], self.resolve_access(access, &later_scope).position);
            self.builder.effect(SparsePrefetchOp::new(tensor, position));
            // A row of a strip that is not aligned to a cache line reaches into one more line.
            if is_strip && shift.sparse_part.is_none() && !is_gathered {
                let values_per_line = CACHE_LINE / access.tensor.ty.element.bytes() as u64;
                let last = self.builder.offset(position, values_per_line as i64 - 1);
                self.builder.effect(SparsePrefetchOp::new(tensor, last));
            }
        }
    }
}
