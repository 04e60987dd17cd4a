//! Temporaries that are made a piece at a time, inside the loops that read them, and so never leave the cache.

use sparsec_dialects::{LoopRole, SparseEmptyOp, Type, Value};

use super::fill::initial_value;
use super::scope::{Cursor, Scope};
use super::{Sparsifier, as_stored};
use crate::tensor::{IndexVar, Program, Statement, Subscript};

/// If `statement` asks to be local and can be: the number of the one step that reads it.
pub fn reader(statement: &Statement, program: &Program) -> Option<usize> {
    let result = &statement.result;
    if statement.local == 0
        || !result.ty.encoding.is_dense()
        || statement.onto.is_some()
        || program.results.contains(result)
    {
        return None;
    }
    let mut uses = program.steps.iter().enumerate().flat_map(|(number, step)| {
        step.inputs().into_iter().filter(|(input, _)| *input == result).map(move |(_, is_nested)| (number, is_nested))
    });
    let (Some((number, false)), None) = (uses.next(), uses.next()) else { return None };
    let read =
        program.steps[number].as_statement()?.body.accesses().into_iter().find(|access| access.tensor == *result)?;
    read.has_distinct_indices().then_some(number)
}

impl Sparsifier {
    /// Makes the piece of each local temporary whose leading levels `scope` has just fixed. Returns those tensors.
    pub fn make_pieces(&mut self, scope: &mut Scope) -> Vec<Value> {
        let (bound, mut pieces) = (scope.bound(), Vec::new());
        for number in 0..scope.cursors.len() {
            let Cursor { access, level: 0, .. } = scope.cursors[number] else { continue };
            let Some(maker) = self.locals.get(&access.tensor).cloned() else { continue };
            let mut leading = access.levels().take(maker.local);
            if !leading.all(|(level, own)| self.level_coordinate(level.part, own, &bound, scope).is_some()) {
                continue;
            }
            let empty = SparseEmptyOp {
                pattern_source: None,
                initial_value: initial_value(&maker, false),
                local_levels: maker.local,
            };
            let piece = self.builder.value(empty, Type::Tensor(as_stored(&access.tensor.ty)));
            self.define(&access.tensor, piece);
            scope.cursors[number].level = maker.local;
            self.make_piece(maker, &access.subscripts, scope);
            pieces.push(piece);
        }
        pieces
    }

    /// Computes all that a reader with these `subscripts` can reach from `outer`.
    fn make_piece(&mut self, mut maker: Statement, subscripts: &[Subscript], outer: &Scope) {
        let own = |index: &IndexVar| {
            Some(maker.indices[subscripts.iter().position(|subscript| subscript.is(index))?].clone())
        };
        let start = Scope {
            coordinates: outer.coordinates.iter().filter_map(|(index, value)| Some((own(index)?, *value))).collect(),
            ranges: outer.ranges.iter().filter_map(|(index, range)| Some((own(index)?, *range))).collect(),
            blocks: outer
                .blocks
                .iter()
                .filter_map(|(index, size, number)| Some((own(index)?, *size, *number)))
                .collect(),
            ..Scope::default()
        };
        maker
            .loops
            .retain(|each| start.coordinate(&each.index).is_none() && !matches!(each.role, LoopRole::Thread { .. }));
        self.fill_from(&maker, start, maker.local);
    }
}
