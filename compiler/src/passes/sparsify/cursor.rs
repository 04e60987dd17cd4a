//! Walking an access down the levels of its tensor.

use sparsec_dialects::{
    Attribute, Attributes, Builder, CoordinateSet, Level, Opcode, Predicate, Scalar, Type, Value, Values,
};

use super::Sparsifier;
use crate::algebra::{Access, Expr, Index, Subscript, View};

/// How far an access has got.
#[derive(Clone)]
pub struct Cursor<'a> {
    pub access: &'a Access,
    /// The next level. All those above it are resolved.
    pub level: usize,
    /// The run of positions in the level above.
    pub position: Value,
    pub run_end: Value,
    /// Whether the levels above hold the entry; `None` where that is certain.
    pub found: Option<Value>,
    /// Once every level is resolved: the entry, or zero if it was not found.
    pub value: Option<Value>,
}

impl<'a> Cursor<'a> {
    pub fn next(&self) -> Option<(&'a Level, &'a Subscript)> {
        self.access.levels().nth(self.level)
    }

    /// Whether a loop over `index` can step through the next level.
    pub fn iterates(&self, index: &Index) -> bool {
        self.next().is_some_and(|(level, subscript)| !level.is_full() && subscript.is(index))
    }

    pub fn descend(&mut self, position: Value, run_end: Value, found: Option<Value>) {
        (self.level, self.position, self.run_end, self.found) = (self.level + 1, position, run_end, found);
    }

    /// Whether nothing that is yet to be resolved can make the access absent.
    pub fn is_decided(&self) -> bool {
        self.access.levels().skip(self.level).all(|(level, _)| level.is_full())
            && (self.access.view != View::Nonzero || self.value.is_some())
    }

    pub fn level_attribute(&self) -> Attributes {
        Attributes::of("level", Attribute::Integer(self.level as i64))
    }
}

/// What is known at one point of a loop nest.
#[derive(Clone)]
pub struct Scope<'a> {
    pub coordinates: Vec<(Index, Value)>,
    /// The coordinates that an outer loop has confined an index to. The last for each index holds.
    pub ranges: Vec<(Index, [Value; 2])>,
    pub cursors: Vec<Cursor<'a>>,
    /// An access that is followed only for its position.
    pub unread: Option<&'a Access>,
}

impl<'a> Scope<'a> {
    pub fn new(builder: &mut Builder, accesses: Vec<&'a Access>) -> Scope<'a> {
        let (position, run_end) = (builder.index(0), builder.index(1));
        let cursor = |access| Cursor { access, level: 0, position, run_end, found: None, value: None };
        Scope {
            coordinates: Vec::new(),
            ranges: Vec::new(),
            cursors: accesses.into_iter().map(cursor).collect(),
            unread: None,
        }
    }

    pub fn number(&self, access: &Access) -> usize {
        self.cursors.iter().position(|cursor| cursor.access == access).expect("every access has a cursor")
    }

    pub fn cursor(&self, access: &Access) -> &Cursor<'a> {
        &self.cursors[self.number(access)]
    }

    pub fn coordinate(&self, index: &Index) -> Option<Value> {
        self.coordinates.iter().find(|(own, _)| own == index).map(|(_, coordinate)| *coordinate)
    }

    pub fn range(&self, index: &Index) -> Option<[Value; 2]> {
        self.ranges.iter().rev().find(|(own, _)| own == index).map(|(_, range)| *range)
    }

    /// The condition for `expr` to be present anywhere in the loops further in, over the flags of the cursors.
    pub fn possible(&self, expr: &Expr) -> CoordinateSet {
        expr.presence(&mut |access| {
            let number = self.number(access);
            if self.cursors[number].found.is_some() { CoordinateSet::When(number) } else { CoordinateSet::All }
        })
    }

    /// Drops the flags that must be true where `expr` is possible.
    pub fn assume(&mut self, expr: &Expr) {
        let condition = self.possible(expr);
        for (number, cursor) in self.cursors.iter_mut().enumerate() {
            cursor.found.take_if(|_| condition.is_within(&CoordinateSet::When(number)));
        }
    }
}

impl Sparsifier {
    /// Resolves each level whose subscript is known. Returns whether that made any new flag.
    pub fn resolve(&mut self, scope: &mut Scope) -> bool {
        let mut has_new_flag = false;
        for number in 0..scope.cursors.len() {
            while let Some((level, subscript)) = scope.cursors[number].next()
                && !subscript.any_index(&mut |index| scope.coordinate(index).is_none())
            {
                let coordinate = self.coordinate(subscript, scope);
                self.locate(&mut scope.cursors[number], coordinate);
                has_new_flag |= !level.is_full();
            }
            let cursor = &mut scope.cursors[number];
            if cursor.access.view == View::Nonzero && cursor.next().is_none() && cursor.value.is_none() {
                let (entry, zero) = (self.get(cursor), self.zero(cursor.access.tensor.ty.element));
                cursor.found = Some(self.builder.compare(Predicate::NotEqual, entry, zero));
                self.read(cursor);
                has_new_flag = true;
            }
        }
        has_new_flag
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
            if cursor.next().is_none() && cursor.value.is_none() && scope.unread != Some(cursor.access) {
                self.read(cursor);
            }
        }
    }

    fn read(&mut self, cursor: &mut Cursor) {
        let element = cursor.access.tensor.ty.element;
        let zero = self.zero(element);
        let entry = |this: &mut Self| {
            if cursor.access.view == View::Value { this.get(cursor) } else { this.builder.float(1.0, element) }
        };
        cursor.value = Some(match cursor.found {
            None => entry(self),
            Some(found) if cursor.access.view == View::Value => {
                self.builder.open();
                let entry = entry(self);
                self.builder.close_if(found, &[entry], &[zero])[0]
            }
            Some(found) => {
                let one = entry(self);
                self.builder.select(found, one, zero)
            }
        });
    }

    fn get(&mut self, cursor: &Cursor) -> Value {
        let tensor = &cursor.access.tensor;
        self.builder.value(
            Opcode::Get,
            &[self.tensors[tensor], cursor.position],
            Attributes::NONE,
            tensor.ty.element.into(),
        )
    }

    pub fn coordinate(&mut self, subscript: &Subscript, scope: &Scope) -> Value {
        match subscript {
            Subscript::Index(index) => scope.coordinate(index).expect("the index is bound"),
            Subscript::Constant(coordinate) => self.builder.index(*coordinate as i64),
            Subscript::Gather(access, size) => {
                let (index, size, zero) = (self.integer(access, scope), self.size(size), self.builder.index(0));
                let (is_negative, from_the_end) =
                    (self.builder.compare(Predicate::Less, index, zero), self.builder.add(index, size));
                self.builder.select(is_negative, from_the_end, index)
            }
        }
    }

    /// An element of a dense tensor of integers, all of whose indices are bound.
    pub fn integer(&mut self, access: &Access, scope: &Scope) -> Value {
        let mut own = Scope { coordinates: scope.coordinates.clone(), ..Scope::new(&mut self.builder, vec![access]) };
        self.resolve(&mut own);
        let integer = self.get(&own.cursors[0]);
        self.builder.cast(integer, Scalar::Index)
    }

    /// Zero, as an index where `element` is an integer: integers are only ever read to be converted.
    pub fn zero(&mut self, element: Scalar) -> Value {
        self.builder.constant(0, if element.is_float() { element.into() } else { Type::INDEX })
    }

    /// The value of a condition that [`Scope::possible`] made; `None` if it always holds.
    pub fn flag(&mut self, condition: &CoordinateSet, scope: &Scope) -> Option<Value> {
        let (opcode, parts) = match condition {
            CoordinateSet::All | CoordinateSet::Stored(_) => return None,
            CoordinateSet::When(number) => return scope.cursors[*number].found,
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
