//! Emits a statement whose result has a known pattern: it is dense, or it shares the index arrays of an operand, its
//! *pattern source*. Every element then has a position before the loops start, so they can write in any order, and from
//! many threads.
//!
//! ```text
//! y[i] = 2 * a[i]       y = sparse.empty a            // new values, with the index arrays of `a`
//!                       sparse.iterate (i, a_at) in a { sparse.set 2 * (sparse.get a, a_at), y, a_at }
//! ```

use smallvec::smallvec;
use sparsec_dialects::{Immediate, Level, LoopRole, Number, Part, Scalar, SparseEmptyOp, Type, Value};

use super::accumulate::ResultWriter;
use super::scope::LoopScope;
use super::{Sparsifier, level_space_type};
use crate::tensor::{Access, Balancing, Expr, Loop, Operator, Statement};

/// What a result must hold in the parts of its blocks that overhang the edge of the tensor. Generated loops never read
/// that padding, so it matters only in a tensor that may be returned to the caller.
#[derive(Clone, Copy, PartialEq)]
pub enum BlockPadding {
    Initialised,
    Unspecified,
}

/// Loops whose GPU threads do not race on the result.
struct RaceFreeLoops {
    loops: Vec<Loop>,
    /// Whether that depends on the result being updated atomically.
    is_atomic: bool,
}

/// Two GPU threads may update the same element of the result if a `spread` comes at or inside the first loop over a
/// reduced index, or if a `balance` divides such a loop. Chooses atomic updates if they are possible for this result,
/// and otherwise drops those items.
fn avoid_gpu_races(loops: &[Loop], statement: &Statement) -> RaceFreeLoops {
    let first_reduced = loops.iter().take_while(|item| statement.indices.contains(&item.index)).count();
    let races = |(depth, item): &(usize, &Loop)| match item.role {
        LoopRole::Spread { .. } => *depth >= first_reduced,
        LoopRole::Balance { .. } => first_reduced < loops.len(),
        _ => false,
    };
    let items = || loops.iter().enumerate();
    let is_atomic = items().any(|item| races(&item)) && statement.reduction.can_be_atomic(statement.result.ty.element);
    let loops = items().filter(|item| is_atomic || !races(item)).map(|(_, item)| item.clone()).collect();
    RaceFreeLoops { loops, is_atomic }
}

/// The value that the result's memory must start with, or `None` if the loops overwrite all of it that matters. It is
/// the identity of the statement's reduction, or else the fill value of its body.
pub fn initial_value(statement: &Statement, padding: BlockPadding) -> Option<Immediate> {
    let ty = &statement.result.ty;
    let has_padding_to_set =
        |level: &Level| level.has_gaps() || (padding == BlockPadding::Initialised && level.part != Part::Whole);
    if statement.writes_every_element() && !ty.encoding.levels().iter().any(has_padding_to_set) {
        return None;
    }
    let value = match statement.accumulates() {
        true => statement.reduction.identity(ty.element),
        false => statement.body.fill().number().unwrap_or(Number::ZERO),
    };
    Some(Immediate::new(value, ty.element))
}

impl Sparsifier {
    /// Emits `statement`, which writes to `destination`, or to new memory if that is `None`. A destination must hold
    /// the values to start from, unless the statement [`Statement::writes_every_element`].
    pub fn write_result(&mut self, statement: &Statement, destination: Option<Value>, padding: BlockPadding) {
        match destination {
            Some(tensor) => self.define(&statement.result, tensor),
            None => self.allocate_result(statement, padding),
        }
        self.emit_writing_loops(statement, LoopScope::default(), 0);
    }

    /// Defines the result of `statement` as new memory, with the values that its loops start from.
    pub fn allocate_result(&mut self, statement: &Statement, padding: BlockPadding) {
        let pattern_source = statement.pattern_source.as_ref().map(|source| self.tensors[source]);
        let empty =
            SparseEmptyOp { initial_value: initial_value(statement, padding), ..SparseEmptyOp::new(pattern_source) };
        let tensor = self.builder.value(empty, Type::Tensor(level_space_type(&statement.result.ty)));
        self.define(&statement.result, tensor);
    }

    /// Emits the loops of `statement`, whose result is already allocated, within the coordinates, ranges and blocks of
    /// `outer`. For a local temporary, `local_levels` is the number of leading levels that a slice leaves out.
    pub fn emit_writing_loops(&mut self, statement: &Statement, outer: LoopScope, local_levels: usize) {
        if self.try_tensor_cores(statement) {
            return;
        }
        let (loops, body) = &statement.split_off_inner_reduction();
        let RaceFreeLoops { loops, is_atomic } = &avoid_gpu_races(loops, statement);
        let writer = self.begin_writing(statement, local_levels, *is_atomic);
        let target = statement.target();
        let pattern_source = statement.pattern_source.as_ref().map(|source| statement.aligned_access(source));
        // The loops visit the entries of the pattern source, if any. Unless they write every element, they also skip
        // the points at which the body is absent.
        let skips_absent = !statement.writes_every_element();
        let masks = pattern_source.clone().map(Expr::Read).into_iter().chain(skips_absent.then(|| body.clone()));
        let domain = Expr::product(masks.map(|mask| Expr::apply(Operator::Stored, [mask])), Scalar::Bool);

        // A result has the same positions as its pattern source, so one cursor serves both.
        let position_source = pattern_source.as_ref().unwrap_or(&target);
        let LoopScope { coordinates, ranges, blocks, .. } = outer;
        let balancing = Balancing::of(statement);
        let shares =
            balancing.as_ref().and_then(|balancing| Some((balancing, self.requested_shares(loops, balancing)?)));
        let cut_rows = shares.and_then(|(balancing, table)| self.allocate_cut_rows(statement, balancing, table));
        let mut scope = LoopScope {
            coordinates,
            ranges,
            blocks,
            write_only: Some(&target),
            shares,
            ..LoopScope::for_body(&mut self.builder, body, Some(position_source))
        };
        for cursor in scope.cursors.iter_mut().filter(|cursor| *cursor.access == target) {
            (cursor.level, cursor.is_searched) = (local_levels, statement.is_assembled());
        }
        let write = |this: &mut Self, scope: &LoopScope| this.write_element(&writer, body, position_source, scope);
        self.enter_scope(&domain, scope, &[], &|this, scope, _| {
            this.emit_loops(loops, &domain, scope, &[], &|this, scope, _| {
                if !statement.is_streaming && local_levels == 0 {
                    this.prefetch_access(&target, scope);
                }
                match &cut_rows {
                    Some(cut_rows) => this.write_unless_cut(cut_rows, scope, &write),
                    None => write(this, scope),
                }
                smallvec![]
            })
        });
        if let Some(cut_rows) = &cut_rows {
            self.finish_cut_rows(cut_rows, body, &target, &write);
        }
        self.finish_writing(writer);
    }

    /// Evaluates `body`, and writes it at the position of the cursor of `position_source`.
    pub fn write_element(&mut self, writer: &ResultWriter, body: &Expr, position_source: &Access, scope: &LoopScope) {
        let (value, cursor) = (self.evaluate(body, scope).value, scope.cursor(position_source));
        // The search of a collected pattern fails where the body turns out to be absent.
        match cursor.found.filter(|_| cursor.is_searched) {
            Some(found) => self.builder.only_if(found, |builder| writer.write(builder, value, cursor.position)),
            None => writer.write(&mut self.builder, value, cursor.position),
        }
    }
}
