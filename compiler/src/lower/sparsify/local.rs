//! Local temporaries: dense temporaries that are computed one slice at a time, inside the loops of the statement that
//! reads them, so that they stay in the cache. This is Halide's `compute_at`.
//!
//! A statement with `local = N` is emitted wherever its reader's loops have fixed the first N levels of its result:
//!
//! ```text
//! t[m, n] = -a[m, n]    [local = 1]       for i {
//! y[i, j] = t[i, j]                           t = sparse.empty        // room for one row
//!                                             for n { t[n] = -a[i, n] }
//!                                             for j { y[i, j] = t[j] }
//!                                             sparse.release t
//!                                         }
//! ```

use sparsec_dialects::{LoopRole, SparseEmptyOp, Type, Value};

use super::known_pattern::{BlockPadding, initial_value};
use super::scope::{CurrentBlock, Cursor, LoopScope};
use super::{Sparsifier, level_space_type};
use crate::tensor::{IndexVar, Program, Statement, Subscript};

/// Whether `statement` asks to be local, and can be. Its result must be a dense temporary that the program reads just
/// once, not inside a subscript, and with a different index for each dimension.
pub fn is_local(statement: &Statement, program: &Program) -> bool {
    let result = &statement.result;
    if statement.local_levels == 0
        || !result.ty.encoding.is_dense()
        || statement.onto.is_some()
        || program.results.contains(result)
    {
        return false;
    }
    let mut uses = program.steps.iter().flat_map(|step| {
        let inputs = step.inputs().into_iter().filter(|(input, _)| *input == result);
        inputs.map(move |(_, is_in_subscript)| (step, is_in_subscript))
    });
    let (Some((reader, is_in_subscript)), None) = (uses.next(), uses.next()) else { return false };
    let access = (reader.as_statement())
        .and_then(|reader| reader.body.accesses().into_iter().find(|access| access.tensor == *result));
    !is_in_subscript && access.is_some_and(|access| access.has_distinct_indices())
}

impl Sparsifier {
    /// Allocates and computes the current slice of each local temporary whose leading levels have just become known.
    /// Returns the slices, which the caller must release.
    pub fn compute_local_slices(&mut self, scope: &mut LoopScope) -> Vec<Value> {
        let (bound, mut slices) = (scope.bound_indices(), Vec::new());
        for id in 0..scope.cursors.len() {
            let Cursor { access, level: 0, .. } = scope.cursors[id] else { continue };
            let Some(producer) = self.locals.get(&access.tensor).cloned() else { continue };
            let mut leading = access.levels().take(producer.local_levels);
            if !leading.all(|(level, subscript)| self.level_coordinate(level.part, subscript, &bound, scope).is_some())
            {
                continue;
            }
            let empty = SparseEmptyOp {
                pattern_source: None,
                initial_value: initial_value(&producer, BlockPadding::Unspecified),
                local_levels: producer.local_levels,
            };
            let slice = self.builder.value(empty, Type::Tensor(level_space_type(&access.tensor.ty)));
            self.define(&access.tensor, slice);
            // The slice is stored at position 0 of the leading levels, so the cursor skips them.
            scope.cursors[id].level = producer.local_levels;
            self.compute_slice(producer, &access.subscripts, scope);
            slices.push(slice);
        }
        slices
    }

    /// Emits the loops of `producer`, restricted to the elements that an access with these `subscripts` can read inside
    /// `reader_scope`.
    fn compute_slice(&mut self, mut producer: Statement, subscripts: &[Subscript], reader_scope: &LoopScope) {
        let producer_index = |reader_index: &IndexVar| {
            Some(producer.indices[subscripts.iter().position(|subscript| subscript.is(reader_index))?].clone())
        };
        let LoopScope { coordinates, ranges, blocks, .. } = reader_scope;
        let outer = LoopScope {
            coordinates: coordinates
                .iter()
                .filter_map(|(index, value)| Some((producer_index(index)?, *value)))
                .collect(),
            ranges: ranges.iter().filter_map(|(index, range)| Some((producer_index(index)?, *range))).collect(),
            blocks: (blocks.iter())
                .filter_map(|block| Some(CurrentBlock { index: producer_index(&block.index)?, ..*block }))
                .collect(),
            ..LoopScope::default()
        };
        producer
            .loops
            .retain(|item| outer.coordinate(&item.index).is_none() && !matches!(item.role, LoopRole::Thread { .. }));
        self.emit_writing_loops(&producer, outer, producer.local_levels);
    }
}
