//! Copies of operands in the layout that a nest needs.

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, LoopRole, MAX_RANK, Part, TensorType};

use super::threads::without_threads;
use crate::planner::schedule::lanes::{follows, is_last};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Operator, Statement, Subscript, TensorVar};

/// How many loops of `path` it takes to know `subscript`.
fn depth(subscript: &Subscript, path: &[IndexVar]) -> usize {
    path.iter().rposition(|index| subscript.uses(index)).map_or(0, |last| last + 1)
}

/// Whether loops over `path` reach each sparse level of `access` after the levels above it, and so need not search it.
pub fn is_in_order(access: &Access, path: &[IndexVar]) -> bool {
    let mut deepest = 0;
    access.levels().all(|(level, subscript)| {
        deepest = deepest.max(depth(subscript, path));
        level.is_full() || !matches!(subscript, Subscript::Index(_)) || depth(subscript, path) == deepest
    })
}

fn first_level(ty: &TensorType, dimension: usize) -> Option<usize> {
    ty.encoding.levels().iter().position(|level| level.dimension == dimension)
}

/// These levels, whose absent entries stand for what those of `ty` do.
fn encoding_like(ty: &TensorType, levels: impl Iterator<Item = Level>) -> Encoding {
    let mut encoding = Encoding::new(levels).expect("each dimension comes once");
    encoding.fill = ty.encoding.fill;
    encoding
}

impl Planner<'_> {
    /// Compressed levels in this order of dimensions, which hold any pattern exactly. The first is dense instead where
    /// an array of that size is no burden.
    pub fn sparse_encoding(&self, ty: &TensorType, order: impl IntoIterator<Item = usize>) -> Encoding {
        let level = |(number, dimension): (usize, usize)| {
            let is_dense = number == 0
                && ty.rank() > 1
                && self.estimates.size(&ty.shape[dimension]) <= 4.0 * self.estimates.volume;
            Level::new(dimension, if is_dense { LevelKind::Dense } else { LevelKind::Compressed })
        };
        encoding_like(ty, order.into_iter().enumerate().map(level))
    }

    /// A dense operand has the index of the lanes last. Inside blocks of that index that read it again and again, it is
    /// packed into panels, so that each is contiguous.
    fn dense_layout(&self, access: &Access, loops: &[Loop]) -> Option<Encoding> {
        let lanes = &loops.iter().find(|each| matches!(each.role, LoopRole::Visit { lanes: 2.., .. }))?.index;
        let (ty, own) = (&access.tensor.ty, access.subscripts.iter().position(|own| follows(own, lanes))?);
        if let Some((_, levels)) = tiled(access, lanes, loops, LevelKind::Dense)
            && self.guidance.allows(Optimisation::Packing)
            && fixed_levels(access, &levels, loops)
                .is_some_and(|fixed| levels[..fixed].iter().any(|level| level.dimension == own))
        {
            return Some(encoding_like(ty, levels.into_iter()));
        }
        let mut order: Vec<usize> = (0..ty.rank()).collect();
        order.sort_by_key(|&dimension| (dimension == own, first_level(ty, dimension)));
        let levels = order.into_iter().map(|dimension| Level::new(dimension, LevelKind::Dense));
        (!is_last(access, lanes)).then(|| encoding_like(ty, levels))
    }

    /// A sparse operand has its levels in the order of the loops. Where those go over it in tiles more than once, it is
    /// stored tile by tile, which saves searching for each and narrows the coordinates.
    fn sparse_layout(&self, access: &Access, loops: &[Loop], statement: &Statement) -> Option<Encoding> {
        let (ty, path) = (&access.tensor.ty, Loop::indices(loops));
        let is_repeated = self.statics.contains(&access.tensor)
            || loops.iter().any(|each| matches!(each.role, LoopRole::Block { .. }) && !access.uses(&each.index));
        if let Some(last) = path.iter().rfind(|index| access.uses(index))
            && let Some((size, levels)) = tiled(access, last, loops, LevelKind::Compressed)
            && is_repeated
            && self.guidance.allows(Optimisation::Retiling)
            && statement.pattern.as_ref() != Some(&access.tensor)
            && ty.encoding.levels().last().is_some_and(|level| !level.is_full())
            && self.estimates.points(&ty.shape) / f64::from(size) <= self.estimates.entries(&access.tensor)
        {
            let mut encoding = encoding_like(ty, levels.into_iter());
            let widths = [IndexWidth::U8, IndexWidth::U16, IndexWidth::U32];
            encoding.coordinate_width = widths.into_iter().find(|width| u64::from(size) <= width.largest() + 1);
            return Some(encoding);
        }
        // Blocks cannot be merged with another operand's coordinates.
        let is_merged = |index: &IndexVar| {
            access.steps_through(index)
                && statement
                    .body
                    .accesses()
                    .iter()
                    .any(|other| *other != access && !other.is_dense() && other.uses(index))
        };
        // Finding the end of each run is not worth doing more than once.
        let is_scanned = is_repeated
            && statement.pattern.as_ref() != Some(&access.tensor)
            && (0..ty.encoding.depth()).any(|level| ty.encoding.has_runs(level));
        if is_in_order(access, &path) && !is_scanned && (ty.encoding.is_plain() || !path.iter().any(is_merged)) {
            return None;
        }
        let is_in_a_block = |level: &&Level| matches!(level.part, Part::Remainder(_));
        let (mut within, mut outer): (Vec<Level>, Vec<Level>) = ty.encoding.levels().iter().partition(is_in_a_block);
        if !within.is_empty()
            && within.iter().all(Level::is_full)
            && self.statics.contains(&access.tensor)
            && !path.iter().any(is_merged)
        {
            [&mut outer, &mut within]
                .into_iter()
                .for_each(|levels| levels.sort_by_key(|level| depth(&access.subscripts[level.dimension], &path)));
            let kinds = self.sparse_encoding(ty, outer.iter().map(|level| level.dimension));
            let outer = kinds.levels().iter().zip(outer).map(|(plain, own)| Level { part: own.part, ..*plain });
            return Some(encoding_like(ty, outer.chain(within)));
        }
        let mut order: Vec<usize> = (0..ty.rank()).collect();
        order.sort_by_key(|&dimension| (depth(&access.subscripts[dimension], &path), first_level(ty, dimension)));
        Some(self.sparse_encoding(ty, order))
    }

    /// The body of `statement`, reading what `convert` makes of each tensor that is not laid out for its loops.
    pub fn converted(&mut self, statement: &Statement, convert: Convert<Self>) -> Expr {
        self.converted_in(&statement.body, &mut statement.loops.clone(), statement, convert)
    }

    fn converted_in(
        &mut self,
        expr: &Expr,
        loops: &mut Vec<Loop>,
        statement: &Statement,
        convert: Convert<Self>,
    ) -> Expr {
        let (operand, widened) = match expr {
            Expr::Apply(Operator::Cast(to), operands) if *to == operands[0].element().widened() && to.is_float() => {
                (&operands[0], Some(*to))
            }
            _ => (expr, None),
        };
        if let Expr::Read(access) = operand {
            if let Some(source) = self.paddings.get(&access.tensor).map(|padding| padding.source.clone()) {
                let tensor = convert(self, &source, TensorType::clone(&access.tensor.ty), 0);
                let filled = Expr::Read(Access { tensor, ..access.clone() }).cast(expr.element());
                return self.converted_in(&filled, loops, statement, convert);
            }
            // A copy that crosses rows is the transposition itself.
            let is_a_copy = *expr == statement.body
                && widened.is_none()
                && !statement.accumulates()
                && loops.last().is_some_and(|last| last.role == LoopRole::SERIAL);
            let layout = match access.is_dense() {
                true => self.dense_layout(access, loops).filter(|_| !is_a_copy),
                false => self.sparse_layout(access, loops, statement),
            };
            let Some(encoding) = layout else { return expr.clone() };
            // A panel is packed just before it is used, unless all can be packed once and for all.
            let is_local = encoding.is_dense() && !encoding.is_plain() && !self.statics.contains(&access.tensor);
            let local = is_local.then(|| fixed_levels(access, encoding.levels(), loops)).flatten().unwrap_or(0);
            // What is tiled is read many times, and so is widened once as it is copied.
            let element = widened.filter(|_| !encoding.is_plain()).unwrap_or(operand.element());
            let ty = TensorType { encoding, element, shape: access.tensor.ty.shape.clone() };
            return Expr::Read(Access { tensor: convert(self, &access.tensor, ty, local), ..access.clone() })
                .cast(expr.element());
        }
        let depth = loops.len();
        if let Expr::Reduce(_, own, _) = expr {
            loops.extend(own.iter().cloned());
        }
        let converted = expr.map_children(|child| self.converted_in(child, loops, statement, convert));
        loops.truncate(depth);
        converted
    }

    /// Emits the conversions that a statement needs; returns its body, reading them.
    pub fn insert_conversions(&mut self, statement: &Statement) -> Expr {
        let paddings = statement.body.accesses().into_iter().filter_map(|access| self.paddings.get(&access.tensor));
        self.finite.extend(paddings.map(|padding| padding.other_factor.clone()));
        self.converted(statement, &mut |this, tensor, ty, local| {
            let key = (tensor.clone(), ty);
            if let Some(known) = this.conversions.get(&key).filter(|_| local == 0) {
                return known.clone();
            }
            let purpose = match (key.1.encoding.is_plain(), key.1.encoding.is_dense()) {
                (_, true) if !tensor.ty.encoding.is_dense() => "padded",
                (true, _) => "reordered",
                (_, true) => "packed",
                _ if key.1.encoding.levels().last().is_some_and(Level::is_full) => "reordered",
                _ => "tiled",
            };
            let copy = TensorVar::new(&format!("{}_{purpose}", tensor.name), key.1.clone());
            let mut conversion = this.tuned_copy(tensor, &copy, statement.location);
            if local > 0 {
                conversion.statement = Statement { local, ..without_threads(&conversion.statement) };
            }
            let copy = this.emit(conversion);
            this.conversions.extend((local == 0).then(|| (key, copy.clone())));
            copy
        })
    }
}

/// Gives the tensor to read in place of one that should have this type, as a copy with this [`Statement::local`].
type Convert<'c, P> = &'c mut dyn FnMut(&mut P, &TensorVar, TensorType, usize) -> TensorVar;

/// The place and the size of the innermost block of `subscript` among `loops`.
fn block_of(subscript: &Subscript, loops: &[Loop]) -> Option<(usize, u32)> {
    loops.iter().enumerate().rev().find_map(|(at, each)| match each.role {
        LoopRole::Block { size } if subscript.is(&each.index) => Some((at, size)),
        _ => None,
    })
}

/// If `loops` go through `index` in blocks, inside which they also visit another index of `access`: the size of a block,
/// and levels in the order of the loops. They are dense, but for the last, which is of this `kind` and holds `index`.
fn tiled(access: &Access, index: &IndexVar, loops: &[Loop], kind: LevelKind) -> Option<(u32, Vec<Level>)> {
    let (mut levels, mut last) = (Vec::new(), None);
    for (dimension, own) in access.subscripts.iter().enumerate() {
        let level = |part, kind| Level { part, ..Level::new(dimension, kind) };
        let (visit, block) = (loops.iter().rposition(|each| own.is(&each.index))?, block_of(own, loops));
        levels.extend(block.map(|(at, size)| (at, level(Part::Quotient(size), LevelKind::Dense))));
        let part = block.map_or(Part::Whole, |(_, size)| Part::Remainder(size));
        if own.is(index) {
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

/// How many of the first `levels` the loops have fixed when they come to one that reads `access` again and again.
fn fixed_levels(access: &Access, levels: &[Level], loops: &[Loop]) -> Option<usize> {
    let outer = &loops
        [..loops.iter().position(|each| matches!(each.role, LoopRole::Visit { .. }) && !access.uses(&each.index))?];
    let is_fixed = |level: &&Level| {
        let own = &access.subscripts[level.dimension];
        if let Part::Quotient(_) = level.part {
            block_of(own, outer).is_some()
        } else {
            own.is_bound(&Loop::indices(outer))
        }
    };
    Some(levels.iter().take_while(is_fixed).count())
}
