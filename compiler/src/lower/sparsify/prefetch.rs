//! Asking for what a loop will read some steps further on.

use sparsec_dialects::{Dim, Level, Opcode, Part, SparseCoordinateOp, SparsePrefetchOp, Type, Value};

use super::Sparsifier;
use super::scope::{Cursor, Scope};
use crate::target::CACHE_LINE;
use crate::tensor::{Access, IndexVar, Indexed, Subscript};

/// The most cache lines of a stored block that are asked for.
const MAX_LINES: u64 = 32;

/// An index whose loop prefetches.
#[derive(Clone)]
pub struct Lookahead {
    pub index: IndexVar,
    pub distance: u32,
    /// Inside the loop: how much greater the coordinate will be.
    pub shift: Option<Shift>,
}

#[derive(Clone, Copy)]
pub struct Shift {
    by: Value,
    /// What it comes from: a sparse level that holds this part of the index, or a count.
    level: Option<Part>,
}

/// Where a loop has got to.
pub struct Progress<'c, 'a> {
    pub coordinate: Value,
    /// The cursor of the level that the loop steps through, if any, which has just gone down it.
    pub driver: Option<&'c Cursor<'a>>,
    /// The end of the coordinates, or of all the positions in that level: the next parent's children come next.
    pub end: Value,
}

impl Sparsifier {
    /// Looks `distance` steps ahead of a loop's `progress`, and asks for the block that is stored there, if any.
    pub fn look_ahead(
        &mut self,
        distance: u32,
        Progress { coordinate, driver, end }: Progress,
        scope: &Scope,
    ) -> Shift {
        let builder = &mut self.builder;
        let ends = [
            builder.offset(driver.map_or(coordinate, |cursor| cursor.position), distance.into()),
            builder.offset(end, -1),
        ];
        let then = builder.arith(Opcode::Min, &ends);
        let Some(cursor) = driver else { return Shift { by: builder.sub(then, coordinate), level: None } };
        let (ty, tensor) = (&cursor.access.tensor.ty, self.tensors[&cursor.access.tensor]);
        let stepped = Cursor { level: cursor.level - 1, ..cursor.clone() };
        let later = builder.value(SparseCoordinateOp::new(tensor, then, stepped.level), Type::INDEX);
        let (by, part) = (builder.sub(later, coordinate), ty.encoding.levels()[stepped.level].part);
        let size = |level: usize| match ty.level_size(level) {
            Dim::Fixed(size) if ty.encoding.levels()[level].is_full() => Some(size),
            _ => None,
        };
        let values =
            (cursor.level..ty.encoding.depth()).try_fold(1u64, |values, level| values.checked_mul(size(level)?));
        if let Some(values @ 2..=0xffff_ffff) = values {
            let (mut first, mut values) = (builder.by_constant(Opcode::Mul, then, values as i64), values);
            let per_line = CACHE_LINE / ty.element.bytes() as u64;
            // Each register tile goes along a row of tall blocks by itself, and asks for only its own rows.
            if let Some((level, own)) = cursor.access.levels().nth(cursor.level)
                && let Some(row) = size(cursor.level).map(|rows| values / rows).filter(|&row| row >= per_line)
                && let Some(number) = self.level_coordinate(level.part, own, &scope.bound(), scope)
            {
                let skipped = self.builder.by_constant(Opcode::Mul, number, row as i64);
                (first, values) = (self.builder.add(first, skipped), row);
            }
            for line in 0..values.div_ceil(per_line).min(MAX_LINES) {
                let position = self.builder.offset(first, (line * per_line) as i64);
                self.builder.effect(SparsePrefetchOp::new(tensor, position));
            }
        }
        let by =
            if let Part::Quotient(block) = part { self.builder.by_constant(Opcode::Mul, by, block.into()) } else { by };
        Shift { by, level: Some(part) }
    }

    /// Asks for what a dense `access` will read further on in each loop that prefetches and that scatters its reads,
    /// or goes down a strip of its rows. A result always counts as being in strips.
    pub fn prefetch(&mut self, access: &Access, scope: &Scope) {
        let is_cut = |(level, own): (&Level, &Subscript)| {
            level.part == Part::Whole && scope.blocks.iter().any(|(index, ..)| own.is(index))
        };
        let is_in_strips = scope.unread == Some(access) || access.levels().next_back().is_some_and(is_cut);
        for Lookahead { index, shift, .. } in scope.lookaheads.iter().filter(|_| access.is_full()) {
            let is_gathered = access.gathers().any(|gather| gather.access.uses(index));
            let is_scattered = |shift: &Shift| match shift.level {
                None => is_gathered || (access.uses(index) && is_in_strips),
                Some(Part::Whole) => access.uses(index),
                // The same place in a later block may lie past the edge, where no gather can read.
                Some(_) => access.uses(index) && !is_gathered,
            };
            let Some((now, shift)) = scope.coordinate(index).zip(shift.filter(is_scattered)) else { continue };
            let mut ahead =
                Scope { coordinates: scope.coordinates.clone(), blocks: scope.blocks.clone(), ..Scope::default() };
            ahead.coordinates.insert(0, (index.clone(), self.builder.add(now, shift.by)));
            ahead.blocks.retain(|(own, size, _)| {
                own != index || (shift.level != Some(Part::Whole) && access.block(index) == Some(*size))
            });
            let (tensor, position) = (self.tensors[&access.tensor], self.resolved(access, &ahead).position);
            self.builder.effect(SparsePrefetchOp::new(tensor, position));
            // A strip that does not start on a line ends in one more.
            if is_in_strips && shift.level.is_none() && !is_gathered {
                let last =
                    self.builder.offset(position, (CACHE_LINE / access.tensor.ty.element.bytes() as u64) as i64 - 1);
                self.builder.effect(SparsePrefetchOp::new(tensor, last));
            }
        }
    }
}
