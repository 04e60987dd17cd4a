//! What each kind of level can do, as code over its arrays.

use std::ops::Range;

use smallvec::smallvec;
use sparsec_dialects::arrays::{ArrayKind, arrays};
use sparsec_dialects::{Builder, LevelKind, Opcode, Predicate, TensorType, Value, Values};

use super::memory::load_index;

/// The arrays of one tensor.
#[derive(Clone)]
pub struct Storage<'a> {
    pub ty: &'a TensorType,
    /// The size of each level's dimension.
    pub sizes: Vec<Value>,
    /// In the order of [`arrays`]. A builder's counters follow them.
    pub parts: Values,
    /// What to call the tensor in a message.
    pub name: &'a str,
}

impl<'a> Storage<'a> {
    pub fn new(ty: &'a TensorType, sizes: Vec<Value>, parts: &[Value], name: &'a str) -> Storage<'a> {
        Storage { ty, sizes, parts: parts.into(), name }
    }

    pub fn kind(&self, level: usize) -> LevelKind {
        self.ty.encoding.levels()[level].kind
    }

    /// Where an array is among the parts.
    pub fn slot(&self, kind: ArrayKind) -> usize {
        arrays(self.ty).position(|array| array.kind == kind).expect("the level has this array")
    }

    pub fn array(&self, kind: ArrayKind) -> Value {
        self.parts[self.slot(kind)]
    }

    pub fn coordinate(&self, builder: &mut Builder, level: usize, position: Value) -> Value {
        load_index(builder, self.array(ArrayKind::Coordinates(level)), position)
    }

    /// The coordinate at `position`, or `past` if that is `end` or beyond.
    pub fn coordinate_or(
        &self,
        builder: &mut Builder,
        level: usize,
        position: Value,
        end: Value,
        past: Value,
    ) -> Value {
        let inside = builder.compare(Predicate::Less, position, end);
        builder.when(inside, &[past], |builder| smallvec![self.coordinate(builder, level, position)])[0]
    }

    /// The position in `level` of the first child of `parent`, which may be one past the last parent.
    pub fn first_child(&self, builder: &mut Builder, level: usize, parent: Value) -> Value {
        match self.kind(level) {
            LevelKind::Dense => builder.mul(parent, self.sizes[level]),
            LevelKind::Compressed => load_index(builder, self.array(ArrayKind::Positions(level)), parent),
            LevelKind::Singleton => parent,
            LevelKind::Structured(children) => builder.by_constant(Opcode::Mul, parent, children.into()),
            LevelKind::Loose | LevelKind::Padded => {
                let pair = builder.by_constant(Opcode::Mul, parent, 2);
                load_index(builder, self.array(ArrayKind::Positions(level)), pair)
            }
        }
    }

    /// The range of positions in `level` under a run of parents.
    pub fn children(&self, builder: &mut Builder, level: usize, [parent, parent_end]: [Value; 2]) -> [Value; 2] {
        let begin = self.first_child(builder, level, parent);
        if !self.ty.encoding.levels()[level].has_gaps() {
            return [begin, self.first_child(builder, level, parent_end)];
        }
        let pair = builder.by_constant(Opcode::Mul, parent, 2);
        let second = builder.offset(pair, 1);
        [begin, load_index(builder, self.array(ArrayKind::Positions(level)), second)]
    }

    /// The position under `parent`, through these `dense` levels, of the entry with these coordinates in every level.
    pub fn within(&self, builder: &mut Builder, parent: Value, dense: Range<usize>, coordinates: &[Value]) -> Value {
        dense.fold(parent, |parent, level| {
            let first = self.first_child(builder, level, parent);
            builder.add(first, coordinates[level])
        })
    }

    /// How many positions the last of the first `levels` levels has.
    pub fn count(&self, builder: &mut Builder, levels: usize) -> Value {
        let root = builder.index(1);
        (0..levels).fold(root, |count, level| self.first_child(builder, level, count))
    }

    /// The end of the run of `coordinate` that starts at `position`.
    pub fn run_end(
        &self,
        builder: &mut Builder,
        level: usize,
        position: Value,
        end: Value,
        coordinate: Value,
    ) -> Value {
        let next = builder.offset(position, 1);
        if !self.ty.encoding.has_runs(level) {
            return next;
        }
        let none = builder.index(-1);
        let continues = |builder: &mut Builder, at: &[Value]| {
            let found = self.coordinate_or(builder, level, at[0], end, none);
            builder.compare(Predicate::Equal, found, coordinate)
        };
        builder.repeat(&[next], continues, |builder, at| smallvec![builder.offset(at[0], 1)])[0]
    }

    /// As [`Storage::run_end`], where the coordinate may not have been `found`.
    pub fn run_end_if(
        &self,
        builder: &mut Builder,
        level: usize,
        found: Value,
        [position, end]: [Value; 2],
        coordinate: Value,
    ) -> Value {
        match self.ty.encoding.has_runs(level) {
            true => builder
                .when(found, &[position], |builder| smallvec![self.run_end(builder, level, position, end, coordinate)])
                [0],
            false => builder.offset(position, 1),
        }
    }

    /// The first position in `begin..end` whose coordinate is at least `wanted`, by bisection.
    pub fn search(&self, builder: &mut Builder, level: usize, [begin, end]: [Value; 2], wanted: Value) -> Value {
        bisect(builder, [begin, end], wanted, |builder, position| self.coordinate(builder, level, position))
    }

    /// The same, in time that grows with the logarithm of the distance from `begin`.
    pub fn gallop(&self, builder: &mut Builder, level: usize, [begin, end]: [Value; 2], wanted: Value) -> Value {
        let is_short = |builder: &mut Builder, window: &[Value]| {
            let found = self.coordinate_or(builder, level, window[1], end, wanted);
            builder.compare(Predicate::Less, found, wanted)
        };
        let window = builder.repeat(&[begin, begin], is_short, |builder, window| {
            let (low, covered) = (builder.offset(window[1], 1), builder.sub(window[1], begin));
            smallvec![low, builder.add(low, covered)]
        });
        let high = builder.arith(Opcode::Min, &[window[1], end]);
        self.search(builder, level, [window[0], high], wanted)
    }
}

/// The first index in `low..high` at which a rising `key` is at least `wanted`, else `high`.
pub fn bisect(
    builder: &mut Builder,
    range: [Value; 2],
    wanted: Value,
    key: impl FnOnce(&mut Builder, Value) -> Value,
) -> Value {
    let is_open = |builder: &mut Builder, range: &[Value]| builder.compare(Predicate::Less, range[0], range[1]);
    builder.repeat(&range, is_open, |builder, range| {
        let total = builder.add(range[0], range[1]);
        let middle = builder.by_constant(Opcode::Div, total, 2);
        let (found, above) = (key(builder, middle), builder.offset(middle, 1));
        let is_short = builder.compare(Predicate::Less, found, wanted);
        smallvec![builder.select(is_short, above, range[0]), builder.select(is_short, range[1], middle)]
    })[0]
}
