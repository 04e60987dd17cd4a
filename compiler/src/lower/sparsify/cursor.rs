//! Walking an access down the levels of its tensor.

use sparsec_dialects::{
    Builder, CoordinateSet, Opcode, Part, Scalar, SparseChildrenOp, SparseGetOp, SparseLocateOp, SparsePositionOp,
    Type, Value, Values,
};

use super::Sparsifier;
use super::scope::{Cursor, Scope};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Subscript};

impl Sparsifier {
    /// Resolves each level whose subscript is known, and each test. Returns whether that made any new flag.
    pub fn resolve(&mut self, scope: &mut Scope) -> bool {
        let (bound, mut has_new_flag) = (scope.bound(), false);
        for number in 0..scope.cursors.len() {
            let Cursor { access, level: reached, .. } = scope.cursors[number];
            let is_unmade = reached == 0 && self.locals.contains_key(&access.tensor);
            while let Some((level, subscript)) = scope.cursors[number].next().filter(|_| !is_unmade)
                && let Some(coordinate) = self.level_coordinate(level.part, subscript, &bound, scope)
            {
                let in_range =
                    scope.cursors[number].access.constraint(level.dimension).and_then(|own| self.meets(&own, scope));
                let cursor = &mut scope.cursors[number];
                cursor.found = self.both(cursor.found, in_range);
                self.locate(cursor, coordinate);
                cursor.found = self.both(cursor.found, in_range.filter(|_| !level.is_full()));
                has_new_flag |= !level.is_full() || in_range.is_some();
            }
        }
        for number in 0..scope.tests.len() {
            let expr = scope.tests[number].expr;
            if !scope.tests[number].is_decided && expr.is_bound(&bound) {
                let holds = if let Expr::Within(constraint) = expr {
                    self.meets(constraint, scope)
                } else {
                    self.entry(expr, scope).present
                };
                (scope.tests[number].is_decided, scope.tests[number].holds) = (true, holds);
                has_new_flag |= holds.is_some();
            }
        }
        has_new_flag
    }

    /// The coordinate of a level that holds this `part` of `subscript`, if the loops over `bound` tell it.
    pub fn level_coordinate(
        &mut self,
        part: Part,
        subscript: &Subscript,
        bound: &[IndexVar],
        scope: &Scope,
    ) -> Option<Value> {
        let block = match (part, subscript) {
            (Part::Quotient(size) | Part::Remainder(size), Subscript::Index(index)) => scope.block(index, size),
            _ => None,
        };
        if block.is_some() && matches!(part, Part::Quotient(_)) {
            return block;
        }
        let whole = subscript.is_bound(bound).then(|| self.affine(&subscript.to_affine(), scope))?;
        let (Part::Quotient(size) | Part::Remainder(size)) = part else { return Some(whole) };
        let block = block.unwrap_or_else(|| self.builder.by_constant(Opcode::Div, whole, size.into()));
        // A vector loop can follow a sum, and not a difference.
        let back = self.builder.by_constant(Opcode::Mul, block, -i64::from(size));
        Some(if part == Part::Quotient(size) { block } else { self.builder.add(whole, back) })
    }

    /// Whether both flags are set, where `None` always is.
    pub fn both(&mut self, first: Option<Value>, second: Option<Value>) -> Option<Value> {
        first.into_iter().chain(second).reduce(|first, second| self.builder.and(first, second))
    }

    fn locate(&mut self, cursor: &mut Cursor, coordinate: Value) {
        let tensor = self.tensors[&cursor.access.tensor];
        if cursor.next().is_some_and(|(level, _)| level.is_full()) {
            let position = self
                .builder
                .value(SparsePositionOp::new(tensor, cursor.position, coordinate, cursor.level), Type::INDEX);
            let run_end = self.builder.offset(position, 1);
            return cursor.descend(position, run_end, cursor.found);
        }
        let [begin, end] = self.children(cursor);
        let types = [Type::BOOL, Type::INDEX, Type::INDEX];
        let located = self.builder.op(SparseLocateOp::new(tensor, begin, end, coordinate, cursor.level), &types);
        cursor.descend(located[1], located[2], Some(located[0]));
    }

    /// The positions under the cursor in its next, sparse, level: none if its parent was not found.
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
        [range[0], range[1]]
    }

    /// Reads the entries that have just come within reach, so that each is read in the outermost loop that can.
    pub fn read_resolved(&mut self, scope: &mut Scope) {
        for number in 0..scope.cursors.len() {
            let cursor = &scope.cursors[number];
            if cursor.next().is_none() && cursor.value.is_none() && scope.unread != Some(cursor.access) {
                self.prefetch(cursor.access, scope);
                scope.cursors[number].value = Some(self.read(cursor));
            }
        }
    }

    pub fn read(&mut self, cursor: &Cursor) -> Value {
        let (ty, tensor) = (&cursor.access.tensor.ty, self.tensors[&cursor.access.tensor]);
        let get = |builder: &mut Builder| builder.op(SparseGetOp::new(tensor, cursor.position), &[ty.element.into()]);
        match (cursor.value, cursor.found) {
            (Some(value), _) => value,
            (_, None) => get(&mut self.builder)[0],
            (_, Some(found)) => {
                let fill = self.builder.number(ty.fill(), ty.element.into());
                let stored = self.builder.when(cursor.readable.unwrap_or(found), &[fill], get)[0];
                cursor.readable.map_or(stored, |_| select_bits(&mut self.builder, found, [stored, fill]))
            }
        }
    }

    /// An element of a tensor that has no cursor, all of whose indices are bound.
    pub fn element(&mut self, access: &Access, scope: &Scope) -> Value {
        let cursor = self.resolved(access, scope);
        self.read(&cursor)
    }

    /// A cursor at the bottom of the levels. In a local copy it stays within the current piece.
    pub fn resolved<'a>(&mut self, access: &'a Access, scope: &Scope) -> Cursor<'a> {
        let mut own = Scope {
            coordinates: scope.coordinates.clone(),
            blocks: scope.blocks.clone(),
            ensured: scope.ensured.clone(),
            ..Scope::new(&mut self.builder, vec![access])
        };
        own.cursors[0].level = self.locals.get(&access.tensor).map_or(0, |copy| copy.local);
        self.resolve(&mut own);
        own.cursors.swap_remove(0)
    }

    /// The value of a condition that [`Scope::possible`] made; `None` if it always holds.
    fn flag(&mut self, condition: &CoordinateSet, scope: &Scope) -> Option<Value> {
        let (opcode, parts) = match condition {
            CoordinateSet::All | CoordinateSet::Stored(_) => return None,
            CoordinateSet::When(number) => return scope.flag(*number),
            CoordinateSet::Union(parts) => (Opcode::Or, parts),
            CoordinateSet::Intersection(parts) => (Opcode::And, parts),
        };
        let flags: Values = parts.iter().filter_map(|part| self.flag(part, scope)).collect();
        flags.into_iter().reduce(|left, right| self.builder.arith(opcode, &[left, right]))
    }

    /// What `build` yields where `expr` is possible, else `otherwise`.
    pub fn where_possible<'a>(
        &mut self,
        expr: &Expr,
        mut scope: Scope<'a>,
        otherwise: &[Value],
        build: impl FnOnce(&mut Self, Scope<'a>) -> Values,
    ) -> Values {
        let Some(condition) = self.flag(&scope.possible(expr), &scope) else { return build(self, scope) };
        scope.assume(expr);
        self.builder.open();
        let yields = build(self, scope);
        self.builder.close_if(condition, &yields, otherwise)
    }
}

/// Machines branch to choose between floats, but not between integers.
fn select_bits(builder: &mut Builder, condition: Value, choices: [Value; 2]) -> Value {
    let element = builder.ty(choices[0]).element();
    let bits = match element {
        Scalar::F32 => Scalar::I32,
        Scalar::F64 => Scalar::I64,
        _ => return builder.select(condition, choices[0], choices[1]),
    };
    let [if_true, if_false] = choices.map(|choice| builder.bitcast(choice, bits));
    let chosen = builder.select(condition, if_true, if_false);
    builder.bitcast(chosen, element)
}
