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

use super::scope::LoopScope;
use super::{Sparsifier, level_space_type};
use crate::tensor::{Access, Expr, Indexed, Loop, Operator, Statement};

/// What a result must hold in the parts of its blocks that overhang the edge of the tensor. Generated loops never read
/// that padding, so it matters only in a tensor that may be returned to the caller.
#[derive(Clone, Copy, PartialEq)]
pub enum BlockPadding {
    Initialised,
    Unspecified,
}

/// Whether the statement's loops should visit every element of the result and store to it once, so that the result
/// needs no initial value. That costs no more than visiting only the present elements, unless a sparse level or a
/// constraint would let the loops skip the others.
pub fn writes_every_element(statement: &Statement) -> bool {
    let Statement { body, indices, .. } = statement;
    let pattern_source = statement.pattern_source.as_ref().map(|source| statement.aligned_access(source));
    let can_skip_elements = |access: &&Access| {
        Some(*access) != pattern_source.as_ref()
            && (access.levels())
                .any(|(level, subscript)| !level.is_full() && indices.iter().any(|index| subscript.is(index)))
    };
    let is_constrained =
        || body.required_constraints().iter().any(|constraint| indices.iter().any(|index| constraint.form.uses(index)));
    !statement.accumulates() && (body.is_full() || !(body.accesses().iter().any(can_skip_elements) || is_constrained()))
}

/// Splits a schedule after its last loop over an index of the result. Returns the outer loops, and a body that contains
/// the inner loops as a reduction, whose total is thus kept in a register and written once.
fn split_off_inner_reduction(statement: &Statement) -> (&[Loop], Expr) {
    let last = statement.loops.iter().rposition(|item| statement.indices.contains(&item.index));
    match statement.loops.split_at(last.map_or(0, |last| last + 1)) {
        (outer, []) => (outer, statement.body.clone()),
        (outer, inner) => (outer, Expr::Reduce(statement.reduction, inner.to_vec(), statement.body.clone().into())),
    }
}

/// Loops whose GPU threads do not race on the result.
struct RaceFreeLoops {
    loops: Vec<Loop>,
    /// Whether that depends on the result being updated atomically.
    is_atomic: bool,
}

/// Two GPU threads may update the same element of the result if a `spread` comes at or inside the first loop over a
/// reduced index. Chooses atomic updates if they are possible for this result, and otherwise drops those `spread`s.
fn avoid_gpu_races(loops: &[Loop], statement: &Statement) -> RaceFreeLoops {
    let (outer, inner) =
        loops.split_at(loops.iter().take_while(|item| statement.indices.contains(&item.index)).count());
    let is_spread = |item: &Loop| matches!(item.role, LoopRole::Spread { .. });
    // An atomic long sum ends with a pass that adds its compensation, and that pass handles only dense results.
    let can_compensate = statement.pattern_source.is_none() || !statement.accumulates_a_long_sum();
    let is_atomic =
        inner.iter().any(is_spread) && statement.reduction.can_be_atomic(statement.result.ty.element) && can_compensate;
    let loops = outer.iter().chain(inner.iter().filter(|item| is_atomic || !is_spread(item))).cloned().collect();
    RaceFreeLoops { loops, is_atomic }
}

/// The value that the result's memory must start with, or `None` if the loops overwrite all of it that matters. It is
/// the identity of the statement's reduction, or else the fill value of its body.
pub fn initial_value(statement: &Statement, padding: BlockPadding) -> Option<Immediate> {
    let ty = &statement.result.ty;
    let has_padding_to_set =
        |level: &Level| level.has_gaps() || (padding == BlockPadding::Initialised && level.part != Part::Whole);
    if writes_every_element(statement) && !ty.encoding.levels().iter().any(has_padding_to_set) {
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
    /// the values to start from, unless the statement [`writes_every_element`].
    pub fn write_result(&mut self, statement: &Statement, destination: Option<Value>, padding: BlockPadding) {
        let tensor = destination.unwrap_or_else(|| {
            let pattern_source = statement.pattern_source.as_ref().map(|source| self.tensors[source]);
            let empty = SparseEmptyOp {
                initial_value: initial_value(statement, padding),
                ..SparseEmptyOp::new(pattern_source)
            };
            self.builder.value(empty, Type::Tensor(level_space_type(&statement.result.ty)))
        });
        self.define(&statement.result, tensor);
        self.emit_writing_loops(statement, LoopScope::default(), 0);
    }

    /// Emits the loops of `statement`, whose result is already allocated, within the coordinates, ranges and blocks of
    /// `outer`. For a local temporary, `local_levels` is the number of leading levels that a slice leaves out.
    pub fn emit_writing_loops(&mut self, statement: &Statement, outer: LoopScope, local_levels: usize) {
        let (loops, body) = &split_off_inner_reduction(statement);
        let RaceFreeLoops { loops, is_atomic } = &avoid_gpu_races(loops, statement);
        let writer = self.begin_writing(statement, local_levels, *is_atomic);
        let target = statement.target();
        let pattern_source = statement.pattern_source.as_ref().map(|source| statement.aligned_access(source));
        // The loops visit the entries of the pattern source, if any. Unless they write every element, they also skip
        // the points at which the body is absent.
        let skips_absent = !writes_every_element(statement);
        let masks = pattern_source.clone().map(Expr::Read).into_iter().chain(skips_absent.then(|| body.clone()));
        let domain = Expr::product(masks.map(|mask| Expr::apply(Operator::Stored, [mask])), Scalar::Bool);

        // A result has the same positions as its pattern source, so one cursor serves both.
        let position_source = pattern_source.as_ref().unwrap_or(&target);
        let LoopScope { coordinates, ranges, blocks, .. } = outer;
        let mut scope = LoopScope {
            coordinates,
            ranges,
            blocks,
            write_only: Some(&target),
            ..LoopScope::for_body(&mut self.builder, body, Some(position_source))
        };
        for cursor in scope.cursors.iter_mut().filter(|cursor| *cursor.access == target) {
            cursor.level = local_levels;
        }
        self.enter_scope(&domain, scope, &[], &|this, scope, _| {
            this.emit_loops(loops, &domain, scope, &[], &|this, scope, _| {
                if !statement.is_streaming && local_levels == 0 {
                    this.prefetch_access(&target, scope);
                }
                let value = this.evaluate(body, scope).value;
                writer.write(&mut this.builder, value, scope.cursor(position_source).position);
                smallvec![]
            })
        });
        self.finish_writing(writer);
    }
}
