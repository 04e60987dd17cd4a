//! Works out the format in which a schedule needs each operand, and so which operands must be converted first.
//!
//! Conversions are not searched for. They follow from the loops, the cost model charges for them, and so a schedule
//! that needs one wins only if the copy pays. There are six kinds:
//!
//! | Operand | When | Its copy is |
//! |---|---|---|
//! | Sparse | The loops do not follow its levels | Reordered, such as CSC to CSR |
//! | Sparse | Cache tiles cut it up, and it is read more than once | Stored tile by tile |
//! | Sparse | `search/pad_to_dense.rs` chose so | Dense, with zeros for its absent entries |
//! | Dense | The vectorised index is not its contiguous one | Transposed |
//! | Dense | Cache tiles cut the vectorised index, and each block is read many times | Packed into panels |
//! | Dense | Its rows are no whole number of vectors, and each is read many times | One panel with longer rows |
//!
//! A *panel* is the part of a dense operand that one block of the vectorised index reads, stored contiguously as in
//! BLAS. `search/insert_conversions.rs` emits the copies for the winning schedule.

use sparsec_dialects::{Dim, Encoding, IndexWidth, Level, LevelKind, LoopRole, MAX_RANK, Part, TensorType};

use super::loops::{binding_depth, has_unit_stride, is_contiguous_along, is_in_storage_order};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Operator, Statement, Subscript, TensorVar};

/// How many times each row must be read to repay a copy with padded rows.
const LEAST_READS: f64 = 8.0;

/// Describes a placeholder for a sparse factor with zeros for absent entries. That is a dense copy, which is made only
/// if a schedule that reads the placeholder wins, or the factor itself if it has holes.
pub struct Padding {
    /// The sparse factor.
    pub source: TensorVar,
    /// The dense parameter that the copy is multiplied by. Each call must check that it is finite.
    pub other_factor: TensorVar,
}

/// The position of the outermost level of `ty` that stores `dimension`.
fn first_level(ty: &TensorType, dimension: usize) -> Option<usize> {
    ty.encoding.levels().iter().position(|level| level.dimension == dimension)
}

/// An encoding with these `levels` and the fill value of `ty`.
fn encoding_like(ty: &TensorType, levels: impl Iterator<Item = Level>) -> Encoding {
    let mut encoding = Encoding::new(levels).expect("each dimension comes once");
    encoding.fill = ty.encoding.fill;
    encoding
}

impl Planner<'_> {
    /// An encoding for `ty` with compressed levels in this `order` of dimensions, which can hold any pattern exactly.
    /// The first level is dense instead, as in CSR, unless an array of its size would dwarf the kernel's operands.
    pub fn sparse_encoding(&self, ty: &TensorType, order: impl IntoIterator<Item = usize>) -> Encoding {
        let level = |(position, dimension): (usize, usize)| {
            let is_dense = position == 0
                && ty.rank() > 1
                && self.estimates.size(&ty.shape[dimension]) <= 4.0 * self.estimates.max_stored_values;
            Level::new(dimension, if is_dense { LevelKind::Dense } else { LevelKind::Compressed })
        };
        encoding_like(ty, order.into_iter().enumerate().map(level))
    }

    /// The format to which a dense operand must be converted inside `loops`, or `None` if it can be read as it is.
    ///
    /// Vector loads need the vectorised index in the last level. If the loops walk that index in blocks and read each
    /// block many times, the operand is packed into panels, so that each block is contiguous.
    fn dense_format_needed(&self, access: &Access, loops: &[Loop], statement: &Statement) -> Option<Encoding> {
        let (vector_index, lanes) = loops.iter().find_map(|scheduled| match scheduled.role {
            LoopRole::Visit { lanes: lanes @ 2.., .. } => Some((&scheduled.index, lanes)),
            _ => None,
        })?;
        let (ty, vector_dimension) = (
            &access.tensor.ty,
            access.subscripts.iter().position(|subscript| has_unit_stride(subscript, vector_index))?,
        );
        if let Some((_, levels)) = tiled_levels(access, vector_index, loops, LevelKind::Dense)
            && self.guidance.allows(Optimisation::Packing)
            && fixed_levels(access, &levels, loops)
                .is_some_and(|fixed| levels[..fixed].iter().any(|level| level.dimension == vector_dimension))
        {
            return Some(encoding_like(ty, levels.into_iter()));
        }
        let mut order: Vec<usize> = (0..ty.rank()).collect();
        order.sort_by_key(|&dimension| (dimension == vector_dimension, first_level(ty, dimension)));
        let mut levels = Vec::from_iter(order.into_iter().map(|dimension| Level::new(dimension, LevelKind::Dense)));
        // A single panel that is a little wider than the operand makes each row start at a whole vector.
        if let Dim::Fixed(width) = vector_index.size
            && !width.is_multiple_of(lanes.into())
            && access.subscripts[vector_dimension].is(vector_index)
            && self.repays_padding(access, statement)
        {
            let (width, last) = ((width as u32).next_multiple_of(lanes), levels.pop()?);
            levels.insert(0, Level { part: Part::Quotient(width), ..last });
            levels.push(Level { part: Part::Remainder(width), ..last });
            return Some(encoding_like(ty, levels.into_iter()));
        }
        (!is_contiguous_along(access, vector_index)).then(|| encoding_like(ty, levels.into_iter()))
    }

    /// Whether `statement` reads the rows of the dense `access` from the inner caches, and so often that loads which
    /// straddle cache lines cost more than a copy.
    fn repays_padding(&self, access: &Access, statement: &Statement) -> bool {
        let (ty, bytes) = (&access.tensor.ty, self.estimates.bytes(&access.tensor));
        self.machine.is_a_real_cpu()
            && self.machine.vectors().widest_bytes >= 32
            && self.guidance.allows(Optimisation::Packing)
            && ty.encoding.is_plain()
            && (2..MAX_RANK).contains(&ty.rank())
            && access.indices().len() == ty.rank()
            && access.subscripts.iter().all(|subscript| matches!(subscript, Subscript::Index(_)))
            && bytes <= 2.0 * self.machine.caches().l2_bytes as f64
            && self.scattered_reads(access, statement) >= LEAST_READS * self.estimates.entries(&access.tensor)
    }

    /// How many values of `access` the loops of `statement` read, if a sparse level picks its rows. Otherwise a
    /// register tile shares the loads, and it is 0.
    fn scattered_reads(&self, access: &Access, statement: &Statement) -> f64 {
        let (indices, accesses) = (access.indices(), statement.body.accesses());
        let reads = |sparse: &&Access| {
            let picks_rows =
                sparse.indices().last().is_some_and(|last| indices.contains(last) && sparse.has_entries_along(last));
            let row = Vec::from_iter(indices.iter().filter(|index| !sparse.uses(index)).cloned());
            if picks_rows { self.estimates.entries(&sparse.tensor) * self.estimates.points_of(&row) } else { 0.0 }
        };
        accesses.iter().map(reads).fold(0.0, f64::max)
    }

    /// The format to which a sparse operand must be converted inside `loops`, or `None` if it can be read as it is.
    ///
    /// Its levels must be in the order of the loops. If the loops walk it in tiles more than once, it is stored tile by
    /// tile, which saves a search for the start of each tile and lets the coordinates be narrower.
    fn sparse_format_needed(&self, access: &Access, loops: &[Loop], statement: &Statement) -> Option<Encoding> {
        let (ty, path) = (&access.tensor.ty, Loop::indices(loops));
        let is_read_repeatedly = self.static_tensors.contains(&access.tensor)
            || loops
                .iter()
                .any(|scheduled| matches!(scheduled.role, LoopRole::Block { .. }) && !access.uses(&scheduled.index));
        if let Some(last) = path.iter().rfind(|index| access.uses(index))
            && let Some((size, levels)) = tiled_levels(access, last, loops, LevelKind::Compressed)
            && is_read_repeatedly
            && self.guidance.allows(Optimisation::Retiling)
            && statement.pattern_source.as_ref() != Some(&access.tensor)
            && ty.encoding.levels().last().is_some_and(|level| !level.is_full())
            && self.estimates.points(&ty.shape) / f64::from(size) <= self.estimates.entries(&access.tensor)
        {
            let mut encoding = encoding_like(ty, levels.into_iter());
            let widths = [IndexWidth::U8, IndexWidth::U16, IndexWidth::U32];
            encoding.coordinate_width = widths.into_iter().find(|width| u64::from(size) <= width.largest() + 1);
            return Some(encoding);
        }
        // A level that is stored in blocks cannot be co-iterated with another sparse operand, so it must lose its
        // blocks.
        let has_the_same_blocks = |other: &Access| {
            self.paddings.contains_key(&other.tensor) || !ty.encoding.is_plain() && other.shares_pattern_with(access)
        };
        let is_merged = |index: &IndexVar| {
            access.steps_through(index)
                && statement.body.accesses().iter().any(|other| {
                    *other != access && !other.is_dense() && other.uses(index) && !has_the_same_blocks(other)
                })
        };
        // A format such as COO repeats a row's coordinate for each entry, and a loop must scan for the end of each such
        // run. That is not worth doing more than once.
        let rescans_runs = is_read_repeatedly
            && statement.pattern_source.as_ref() != Some(&access.tensor)
            && (0..ty.encoding.depth()).any(|level| ty.encoding.has_runs(level));
        // Inlining a `let` can give a blocked operand the subscripts `i, i`, whose blocks no one loop can walk.
        let can_walk_blocks = || access.has_distinct_indices() && !path.iter().any(is_merged);
        if is_in_storage_order(access, &path) && !rescans_runs && (ty.encoding.is_plain() || can_walk_blocks()) {
            return None;
        }
        // A `static` operand with dense blocks keeps them, and only the order of its levels changes.
        let is_in_a_block = |level: &&Level| matches!(level.part, Part::Remainder(_));
        let (mut within, mut outer): (Vec<Level>, Vec<Level>) = ty.encoding.levels().iter().partition(is_in_a_block);
        if !within.is_empty()
            && within.iter().all(Level::is_full)
            && self.static_tensors.contains(&access.tensor)
            && can_walk_blocks()
        {
            [&mut outer, &mut within].into_iter().for_each(|levels| {
                levels.sort_by_key(|level| binding_depth(&access.subscripts[level.dimension], &path))
            });
            let kinds = self.sparse_encoding(ty, outer.iter().map(|level| level.dimension));
            let outer = kinds.levels().iter().zip(outer).map(|(plain, stored)| Level { part: stored.part, ..*plain });
            return Some(encoding_like(ty, outer.chain(within)));
        }
        let mut order: Vec<usize> = (0..ty.rank()).collect();
        order.sort_by_key(|&dimension| {
            (binding_depth(&access.subscripts[dimension], &path), first_level(ty, dimension))
        });
        Some(self.sparse_encoding(ty, order))
    }

    /// The body of `statement`, in which each operand whose format does not suit the loops is replaced by the tensor
    /// that `convert` returns for it.
    pub fn with_converted_operands(&mut self, statement: &Statement, convert: ConvertOperand<Self>) -> Expr {
        self.convert_operands_in(&statement.body, &mut statement.loops.clone(), statement, convert)
    }

    /// Replaces the operands of `expr`, a part of the body of `statement`. `loops` holds all the loops around `expr`.
    fn convert_operands_in(
        &mut self,
        expr: &Expr,
        loops: &mut Vec<Loop>,
        statement: &Statement,
        convert: ConvertOperand<Self>,
    ) -> Expr {
        let (operand, widened) = match expr {
            Expr::Apply(Operator::Cast(to), operands) if *to == operands[0].element().widened() && to.is_float() => {
                (&operands[0], Some(*to))
            }
            _ => (expr, None),
        };
        if let Expr::Read(access) = operand {
            if statement.recurrence.as_ref().is_some_and(|recurrence| recurrence.state == access.tensor) {
                return expr.clone();
            }
            if let Some(source) = self.paddings.get(&access.tensor).map(|padding| padding.source.clone()) {
                let ty = TensorType::clone(&access.tensor.ty);
                let tensor = if ty == *source.ty { source } else { convert(self, &source, ty, 0) };
                let filled = Expr::Read(Access { tensor, ..access.clone() }).cast(expr.element());
                return self.convert_operands_in(&filled, loops, statement, convert);
            }
            // A scalar copy that reads across rows is itself a transposition, so its source is not transposed first.
            let is_a_copy = *expr == statement.body
                && widened.is_none()
                && !statement.accumulates()
                && loops.last().is_some_and(|last| last.role == LoopRole::SERIAL);
            let needed_format = match access.is_dense() {
                true => self
                    .dense_format_needed(access, loops, statement)
                    .filter(|_| !is_a_copy && !has_sparse_vectors(statement, loops)),
                false => self.sparse_format_needed(access, loops, statement),
            };
            let Some(encoding) = needed_format else { return expr.clone() };
            // Each panel is packed just before it is used, while it is in cache. The panels of a `static` operand are
            // all packed once, ahead of the calls.
            let is_local = encoding.is_dense()
                && !encoding.is_plain()
                && !self.static_tensors.contains(&access.tensor)
                && statement.recurrence.is_none();
            let local = is_local.then(|| fixed_levels(access, encoding.levels(), loops)).flatten().unwrap_or(0);
            // A tiled copy is read many times, so a narrow float is widened once, as it is copied.
            let element = widened.filter(|_| !encoding.is_plain()).unwrap_or(operand.element());
            let ty = TensorType { encoding, element, shape: access.tensor.ty.shape.clone() };
            return Expr::Read(Access { tensor: convert(self, &access.tensor, ty, local), ..access.clone() })
                .cast(expr.element());
        }
        let depth = loops.len();
        if let Expr::Reduce(_, reduction_loops, _) = expr {
            loops.extend(reduction_loops.iter().cloned());
        }
        let converted = expr.map_children(|child| self.convert_operands_in(child, loops, statement, convert));
        loops.truncate(depth);
        converted
    }
}

/// Given an operand and the type that it should have, returns the copy to read in its place. The last argument is the
/// copy's [`Statement::local`], which is 0 for a copy that is made whole.
type ConvertOperand<'c, P> = &'c mut dyn FnMut(&mut P, &TensorVar, TensorType, usize) -> TensorVar;

/// Whether the vectors in `loops` run along stored entries. A dense operand is then gathered, in any format.
fn has_sparse_vectors(statement: &Statement, loops: &[Loop]) -> bool {
    let vector = loops.iter().find(|scheduled| matches!(scheduled.role, LoopRole::Visit { lanes: 2.., .. }));
    vector.is_some_and(|vector| statement.body.accesses().iter().any(|access| access.has_entries_along(&vector.index)))
}

/// The position in `loops` and the block size of the innermost loop over blocks of `subscript`.
fn innermost_block(subscript: &Subscript, loops: &[Loop]) -> Option<(usize, u32)> {
    loops.iter().enumerate().rev().find_map(|(at, scheduled)| match scheduled.role {
        LoopRole::Block { size } if subscript.is(&scheduled.index) => Some((at, size)),
        _ => None,
    })
}

/// The block size of `index`, and levels that store `access` tile by tile in the order of `loops`. The last level holds
/// `index` within a block and is of this `kind`. The others are dense.
///
/// Returns `None` unless the loops walk `index` in blocks, and visit another index of `access` inside each block.
fn tiled_levels(access: &Access, index: &IndexVar, loops: &[Loop], kind: LevelKind) -> Option<(u32, Vec<Level>)> {
    let (mut levels, mut last) = (Vec::new(), None);
    for (dimension, subscript) in access.subscripts.iter().enumerate() {
        let level = |part, kind| Level { part, ..Level::new(dimension, kind) };
        let (visit, block) =
            (loops.iter().rposition(|scheduled| subscript.is(&scheduled.index))?, innermost_block(subscript, loops));
        levels.extend(block.map(|(at, size)| (at, level(Part::Quotient(size), LevelKind::Dense))));
        let part = block.map_or(Part::Whole, |(_, size)| Part::Remainder(size));
        if subscript.is(index) {
            last = Some((block?, level(part, kind)))
        } else {
            levels.push((visit, level(part, LevelKind::Dense)))
        }
    }
    levels.sort_by_key(|(at, _)| *at);
    let ((at, size), last) = last?;
    let fits = access.indices().len() == access.subscripts.len() && levels.len() < MAX_RANK && levels.last()?.0 > at;
    fits.then(|| (size, levels.into_iter().map(|(_, level)| level).chain([last]).collect()))
}

/// How many of the first `levels` have a fixed coordinate at the outermost loop that reads `access` again on each trip.
/// Only the part under those coordinates needs to be packed at a time. Returns `None` if there is no such loop.
fn fixed_levels(access: &Access, levels: &[Level], loops: &[Loop]) -> Option<usize> {
    let rereading = loops
        .iter()
        .position(|scheduled| matches!(scheduled.role, LoopRole::Visit { .. }) && !access.uses(&scheduled.index))?;
    // The copies of an unrolled loop run side by side, so they cannot take turns with one piece.
    let unrolled = loops.iter().position(|scheduled| matches!(scheduled.role, LoopRole::Visit { unroll: 2.., .. }));
    let outer = &loops[..rereading.min(unrolled.unwrap_or(usize::MAX))];
    let is_fixed = |level: &&Level| {
        let subscript = &access.subscripts[level.dimension];
        if let Part::Quotient(_) = level.part {
            innermost_block(subscript, outer).is_some()
        } else {
            subscript.is_bound(&Loop::indices(outer))
        }
    };
    Some(levels.iter().take_while(is_fixed).count())
}
