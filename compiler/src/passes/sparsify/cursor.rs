//! Walking an access down the levels of its tensor.

use sparsec_dialects::{Attributes, Builder, CoordinateSet, Opcode, Scalar, Type, Value, Values};

use super::Sparsifier;
use super::scope::{Cursor, Scope};
use crate::algebra::{Access, Expr, Indexed};

impl Sparsifier {
    /// Resolves each level whose subscript is known, and each test. Returns whether that made any new flag.
    pub fn resolve(&mut self, scope: &mut Scope) -> bool {
        let (bound, mut has_new_flag) = (scope.bound(), false);
        for number in 0..scope.cursors.len() {
            while let Some((level, subscript)) = scope.cursors[number].next()
                && subscript.is_bound(&bound)
            {
                let coordinate = self.affine(&subscript.to_affine(), scope);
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

    /// Whether both flags are set, where `None` always is.
    pub fn both(&mut self, first: Option<Value>, second: Option<Value>) -> Option<Value> {
        first.into_iter().chain(second).reduce(|first, second| self.builder.and(first, second))
    }

    fn locate(&mut self, cursor: &mut Cursor, coordinate: Value) {
        let tensor = self.tensors[&cursor.access.tensor];
        if cursor.next().is_some_and(|(level, _)| level.is_full()) {
            let position = self.builder.value(
                Opcode::Position,
                &[tensor, cursor.position, coordinate],
                cursor.level_attribute(),
                Type::INDEX,
            );
            let run_end = self.builder.offset(position, 1);
            return cursor.descend(position, run_end, cursor.found);
        }
        let [begin, end] = self.children(cursor);
        let types = [Type::BOOL, Type::INDEX, Type::INDEX];
        let located =
            self.builder.op(Opcode::Locate, &[tensor, begin, end, coordinate], cursor.level_attribute(), &[], &types);
        cursor.descend(located[1], located[2], Some(located[0]));
    }

    /// The positions under the cursor in its next, sparse, level: none if its parent was not found.
    pub fn children(&mut self, cursor: &Cursor) -> [Value; 2] {
        let operands = [self.tensors[&cursor.access.tensor], cursor.position, cursor.run_end];
        let children = |builder: &mut Builder| {
            builder.op(Opcode::Children, &operands, cursor.level_attribute(), &[], &[Type::INDEX, Type::INDEX])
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
        for cursor in &mut scope.cursors {
            if cursor.next().is_none() && scope.unread != Some(cursor.access) {
                cursor.value = Some(self.read(cursor));
            }
        }
    }

    pub fn read(&mut self, cursor: &Cursor) -> Value {
        let (ty, operands) = (&cursor.access.tensor.ty, [self.tensors[&cursor.access.tensor], cursor.position]);
        let get =
            |builder: &mut Builder| builder.op(Opcode::Get, &operands, Attributes::NONE, &[], &[ty.element.into()]);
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
        let mut own = Scope {
            coordinates: scope.coordinates.clone(),
            ensured: scope.ensured.clone(),
            ..Scope::new(&mut self.builder, vec![access])
        };
        self.resolve(&mut own);
        self.read(&own.cursors[0])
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
