//! Advances cursors through the levels that no loop iterates, and loads the values that they arrive at.
//!
//! A level is resolved as soon as its subscript is known and the levels above it are resolved. So every position is
//! computed, and every value is loaded, in the outermost loop possible.

use sparsec_dialects::{
    Builder, CoordinateSet, Opcode, Part, Scalar, SparseChildrenOp, SparseGetOp, SparseLocateOp, SparsePositionOp,
    Type, Value, Values,
};

use super::Sparsifier;
use super::scope::{Cursor, LoopScope};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Subscript};

impl Sparsifier {
    /// Advances each cursor through the levels whose subscripts are known, and evaluates each test whose indices are
    /// bound. Returns whether that created a presence flag, which the caller may then want to branch on.
    pub fn resolve_levels_and_tests(&mut self, scope: &mut LoopScope) -> bool {
        let (bound, mut has_new_flag) = (scope.bound_indices(), false);
        for id in 0..scope.cursors.len() {
            let Cursor { access, level: first_unresolved, .. } = scope.cursors[id];
            let is_uncomputed_local = first_unresolved == 0 && self.locals.contains_key(&access.tensor);
            while let Some((level, subscript)) = scope.cursors[id].next_level().filter(|_| !is_uncomputed_local)
                && let Some(coordinate) = self.level_coordinate(level.part, subscript, &bound, scope)
            {
                let in_range =
                    access.constraint(level.dimension).and_then(|constraint| self.test_constraint(&constraint, scope));
                let cursor = &mut scope.cursors[id];
                cursor.found = self.and_flags(cursor.found, in_range);
                self.locate(cursor, coordinate);
                // A search replaces the flag with its result, which cannot be trusted for a coordinate out of range: -1
                // is also how the search marks the end of the positions.
                cursor.found = self.and_flags(cursor.found, in_range.filter(|_| !level.is_full()));
                has_new_flag |= !level.is_full() || in_range.is_some();
            }
        }
        for id in 0..scope.tests.len() {
            let expr = scope.tests[id].expr;
            if !scope.tests[id].is_evaluated && expr.is_bound(&bound) {
                let holds = if let Expr::Within(constraint) = expr {
                    self.test_constraint(constraint, scope)
                } else {
                    self.evaluate(expr, scope).present
                };
                (scope.tests[id].is_evaluated, scope.tests[id].holds) = (true, holds);
                has_new_flag |= holds.is_some();
            }
        }
        has_new_flag
    }

    /// The coordinate in a level that stores this `part` of `subscript`, or `None` if the enclosing loops, which bind
    /// the indices `bound`, do not determine it yet.
    pub fn level_coordinate(
        &mut self,
        part: Part,
        subscript: &Subscript,
        bound: &[IndexVar],
        scope: &LoopScope,
    ) -> Option<Value> {
        let block = match (part, subscript) {
            (Part::Quotient(size) | Part::Remainder(size), Subscript::Index(index)) => {
                scope.block_coordinate(index, size)
            }
            _ => None,
        };
        if block.is_some() && matches!(part, Part::Quotient(_)) {
            return block;
        }
        let whole = subscript.is_bound(bound).then(|| self.evaluate_affine(&subscript.to_affine(), scope))?;
        let (Part::Quotient(size) | Part::Remainder(size)) = part else { return Some(whole) };
        let block = block.unwrap_or_else(|| self.builder.by_constant(Opcode::Div, whole, size.into()));
        // The remainder is written `whole + block * -size`, because `vectorize` sees a unit stride through an addition,
        // but not through a subtraction.
        let negated_start = self.builder.by_constant(Opcode::Mul, block, -i64::from(size));
        Some(if part == Part::Quotient(size) { block } else { self.builder.add(whole, negated_start) })
    }

    /// The conjunction of two presence flags, where `None` means true.
    pub fn and_flags(&mut self, first: Option<Value>, second: Option<Value>) -> Option<Value> {
        first.into_iter().chain(second).reduce(|first, second| self.builder.and(first, second))
    }

    /// Moves `cursor` to `coordinate` in its next level: by arithmetic if the level is dense, and otherwise by a
    /// search.
    fn locate(&mut self, cursor: &mut Cursor, coordinate: Value) {
        let tensor = self.tensors[&cursor.access.tensor];
        if cursor.next_level().is_some_and(|(level, _)| level.is_full()) {
            let position = self
                .builder
                .value(SparsePositionOp::new(tensor, cursor.position, coordinate, cursor.level), Type::INDEX);
            let run_end = self.builder.offset(position, 1);
            return cursor.descend(position, run_end, cursor.found);
        }
        let [begin, end] = self.children(cursor);
        let types = [Type::BOOL, Type::INDEX, Type::INDEX];
        let results = self.builder.op(SparseLocateOp::new(tensor, begin, end, coordinate, cursor.level), &types);
        let (found, position, run_end) = (results[0], results[1], results[2]);
        cursor.descend(position, run_end, Some(found));
    }

    /// The range of positions under `cursor` in its next level, which must be sparse. The range is empty if the
    /// cursor's flag is false, so an absent row behaves like a row with no entries. In a balanced loop, it has only the
    /// entries of the current share.
    pub fn children(&mut self, cursor: &Cursor) -> [Value; 2] {
        let tensor = self.tensors[&cursor.access.tensor];
        let children = |builder: &mut Builder| {
            builder.op(
                SparseChildrenOp::new(tensor, cursor.position, cursor.run_end, cursor.level),
                &[Type::INDEX, Type::INDEX],
            )
        };
        let range: Values = match cursor.found {
            None => children(&mut self.builder),
            Some(found) => {
                let zero = self.builder.index(0);
                self.builder.when(found, &[zero, zero], children)
            }
        };
        // In a format such as `coo`, every level has the positions of the last.
        let has_entries = cursor.level == 1 || cursor.access.tensor.ty.encoding.has_runs(0);
        let Some([first, end]) = cursor.share.filter(|_| has_entries) else { return [range[0], range[1]] };
        [self.builder.arith(Opcode::Max, &[range[0], first]), self.builder.arith(Opcode::Min, &[range[1], end])]
    }

    /// Loads the value of each access whose last level has just been resolved, so that inner loops need not load it.
    pub fn load_resolved_values(&mut self, scope: &mut LoopScope) {
        for id in 0..scope.cursors.len() {
            let cursor = &scope.cursors[id];
            if cursor.next_level().is_none() && cursor.value.is_none() && scope.write_only != Some(cursor.access) {
                self.prefetch_access(cursor.access, scope);
                scope.cursors[id].value = Some(self.cursor_value(cursor));
            }
        }
    }

    /// The value at a fully resolved cursor, or the tensor's fill value if the cursor's flag is false.
    pub fn cursor_value(&mut self, cursor: &Cursor) -> Value {
        let (ty, tensor) = (&cursor.access.tensor.ty, self.tensors[&cursor.access.tensor]);
        let get = |builder: &mut Builder| builder.op(SparseGetOp::new(tensor, cursor.position), &[ty.element.into()]);
        match (cursor.value, cursor.found) {
            (Some(value), _) => value,
            (_, None) => get(&mut self.builder)[0],
            (_, Some(found)) => {
                // In a union `found` is unpredictable. There the load is guarded only by bounds, and a select follows.
                let fill_value = self.builder.number(ty.fill(), ty.element.into());
                let stored = self.builder.when(cursor.is_in_bounds.unwrap_or(found), &[fill_value], get)[0];
                cursor
                    .is_in_bounds
                    .map_or(stored, |_| branchless_select(&mut self.builder, found, [stored, fill_value]))
            }
        }
    }

    /// Loads the value of an access that has no cursor in `scope`. All its indices must be bound.
    pub fn load_element(&mut self, access: &Access, scope: &LoopScope) -> Value {
        let cursor = self.resolve_access(access, scope);
        self.cursor_value(&cursor)
    }

    /// Makes a cursor for `access`, all of whose indices must be bound, and resolves every level. For a local
    /// temporary, the position is relative to the current slice.
    pub fn resolve_access<'a>(&mut self, access: &'a Access, scope: &LoopScope) -> Cursor<'a> {
        let mut access_scope = LoopScope {
            coordinates: scope.coordinates.clone(),
            blocks: scope.blocks.clone(),
            guaranteed: scope.guaranteed.clone(),
            ..LoopScope::new(&mut self.builder, vec![access])
        };
        access_scope.cursors[0].level = self.locals.get(&access.tensor).map_or(0, |producer| producer.local_levels);
        self.resolve_levels_and_tests(&mut access_scope);
        access_scope.cursors.swap_remove(0)
    }

    /// Emits a condition from [`LoopScope::presence_condition`] as a `bool`. Returns `None` if it always holds.
    fn emit_condition(&mut self, condition: &CoordinateSet, scope: &LoopScope) -> Option<Value> {
        let (opcode, parts) = match condition {
            CoordinateSet::All | CoordinateSet::Stored(_) => return None,
            CoordinateSet::When(flag_id) => return scope.flag(*flag_id),
            CoordinateSet::Union(parts) => (Opcode::Or, parts),
            CoordinateSet::Intersection(parts) => (Opcode::And, parts),
        };
        let flags: Values = parts.iter().filter_map(|part| self.emit_condition(part, scope)).collect();
        flags.into_iter().reduce(|left, right| self.builder.arith(opcode, &[left, right]))
    }

    /// Emits a branch that gives the values of `build` if the current flags allow `expr` to be present, and `otherwise`
    /// if not. There is no branch if the flags cannot rule `expr` out.
    pub fn if_may_be_present<'a>(
        &mut self,
        expr: &Expr,
        mut scope: LoopScope<'a>,
        otherwise: &[Value],
        build: impl FnOnce(&mut Self, LoopScope<'a>) -> Values,
    ) -> Values {
        let Some(condition) = self.emit_condition(&scope.presence_condition(expr), &scope) else {
            return build(self, scope);
        };
        scope.assume_present(expr);
        self.builder.open();
        let yields = build(self, scope);
        self.builder.close_if(condition, &yields, otherwise)
    }
}

/// Gives `choices[0]` if `condition` holds, and otherwise `choices[1]`. Floats are selected as integers, because a
/// select of floats compiles to a branch, and a select of integers to a conditional move.
fn branchless_select(builder: &mut Builder, condition: Value, choices: [Value; 2]) -> Value {
    let element = builder.ty(choices[0]).element();
    let integer_type = match element {
        Scalar::F32 => Scalar::I32,
        Scalar::F64 => Scalar::I64,
        _ => return builder.select(condition, choices[0], choices[1]),
    };
    let [if_true, if_false] = choices.map(|choice| builder.bitcast(choice, integer_type));
    let chosen = builder.select(condition, if_true, if_false);
    builder.bitcast(chosen, element)
}
