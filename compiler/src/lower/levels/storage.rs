//! The operations that every kind of level provides, as `loop` code over the level's arrays.
//!
//! Only [`LoweredTensor::first_child`] and [`LoweredTensor::children`] differ between kinds. Searching and scanning are
//! written once, because every sparse level keeps its coordinates sorted under each parent.

use std::ops::Range;

use smallvec::smallvec;
use sparsec_dialects::arrays::{ArrayKind, arrays};
use sparsec_dialects::{Builder, LevelKind, Opcode, Predicate, TensorType, Value, Values};

use super::memory::load_index;

/// The values that represent a tensor, or a builder, in the `loop` function.
#[derive(Clone)]
pub struct LoweredTensor<'a> {
    pub ty: &'a TensorType,
    /// The number of coordinates that each level ranges over.
    pub sizes: Vec<Value>,
    /// The tensor's buffers, in the order of [`arrays`]. In a builder, the lengths and capacities follow.
    pub parts: Values,
    /// What to call the tensor in the error messages of assembly.
    pub name: &'a str,
}

/// One of the levels that a `sparse.coiterate` merges.
pub struct MergedLevel<'a> {
    pub storage: LoweredTensor<'a>,
    pub level: usize,
    /// The end of the positions to visit.
    pub end: Value,
}

impl<'a> LoweredTensor<'a> {
    pub fn new(ty: &'a TensorType, sizes: Vec<Value>, parts: &[Value], name: &'a str) -> LoweredTensor<'a> {
        LoweredTensor { ty, sizes, parts: parts.into(), name }
    }

    pub fn kind(&self, level: usize) -> LevelKind {
        self.ty.encoding.levels()[level].kind
    }

    /// Where an array is in `parts`.
    pub fn slot(&self, kind: ArrayKind) -> usize {
        arrays(self.ty).position(|array| array.kind == kind).expect("the level has this array")
    }

    pub fn array(&self, kind: ArrayKind) -> Value {
        self.parts[self.slot(kind)]
    }

    /// Loads the coordinate at `position` of a sparse level.
    pub fn coordinate(&self, builder: &mut Builder, level: usize, position: Value) -> Value {
        load_index(builder, self.array(ArrayKind::Coordinates(level)), position)
    }

    /// Loads the coordinate at `position` if that is before `end`, and otherwise gives `sentinel`.
    pub fn coordinate_or(
        &self,
        builder: &mut Builder,
        level: usize,
        position: Value,
        end: Value,
        sentinel: Value,
    ) -> Value {
        let is_in_bounds = builder.compare(Predicate::Less, position, end);
        builder.when(is_in_bounds, &[sentinel], |builder| smallvec![self.coordinate(builder, level, position)])[0]
    }

    /// The position in `level` of the first child of `parent`, which is a position in the level above. `parent` may be
    /// one past the last such position, which gives the length of `level`.
    pub fn first_child(&self, builder: &mut Builder, level: usize, parent: Value) -> Value {
        match self.kind(level) {
            LevelKind::Dense => builder.mul(parent, self.sizes[level]),
            LevelKind::Compressed => load_index(builder, self.array(ArrayKind::Positions(level)), parent),
            LevelKind::Singleton => parent,
            LevelKind::Structured(children) => builder.by_constant(Opcode::Mul, parent, children.into()),
            LevelKind::Loose | LevelKind::Padded => {
                let begin_slot = builder.by_constant(Opcode::Mul, parent, 2);
                load_index(builder, self.array(ArrayKind::Positions(level)), begin_slot)
            }
        }
    }

    /// The range of positions in `level` under the parents `parent..parent_end`. There is more than one parent only if
    /// `level` is a singleton.
    pub fn children(&self, builder: &mut Builder, level: usize, [parent, parent_end]: [Value; 2]) -> [Value; 2] {
        let begin = self.first_child(builder, level, parent);
        if !self.ty.encoding.levels()[level].has_gaps() {
            return [begin, self.first_child(builder, level, parent_end)];
        }
        let begin_slot = builder.by_constant(Opcode::Mul, parent, 2);
        let end_slot = builder.offset(begin_slot, 1);
        [begin, load_index(builder, self.array(ArrayKind::Positions(level)), end_slot)]
    }

    /// Descends from `parent` through the dense `levels`, and returns the position reached. `coordinates` is indexed by
    /// level, starting from the tensor's first.
    pub fn dense_position(
        &self,
        builder: &mut Builder,
        parent: Value,
        levels: Range<usize>,
        coordinates: &[Value],
    ) -> Value {
        levels.fold(parent, |parent, level| {
            let first = self.first_child(builder, level, parent);
            builder.add(first, coordinates[level])
        })
    }

    /// The number of positions in the level above `level`, or 1 for level 0. If `level` is the rank, that is the number
    /// of stored values.
    pub fn parent_count(&self, builder: &mut Builder, level: usize) -> Value {
        let root_count = builder.index(1);
        (0..level).fold(root_count, |count, level| self.first_child(builder, level, count))
    }

    /// The end of the run of positions that hold `coordinate`, which starts at `position` and stops by `end`. A run is
    /// longer than 1 only in a level that repeats coordinates, as the rows of COO do.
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
        let sentinel = builder.index(-1);
        let continues = |builder: &mut Builder, position: &[Value]| {
            let stored = self.coordinate_or(builder, level, position[0], end, sentinel);
            builder.compare(Predicate::Equal, stored, coordinate)
        };
        builder.repeat(&[next], continues, |builder, position| smallvec![builder.offset(position[0], 1)])[0]
    }

    /// Gives [`Self::run_end`] if `found` is true. Otherwise nothing is scanned, and the result is meaningless.
    pub fn run_end_if(
        &self,
        builder: &mut Builder,
        level: usize,
        found: Value,
        [position, end]: [Value; 2],
        coordinate: Value,
    ) -> Value {
        if !self.ty.encoding.has_runs(level) {
            return builder.offset(position, 1);
        }
        builder.when(found, &[position], |builder| smallvec![self.run_end(builder, level, position, end, coordinate)])
            [0]
    }

    /// Binary search: the first position in `begin..end` whose coordinate is at least `wanted`, or `end` if there is
    /// none.
    pub fn search(&self, builder: &mut Builder, level: usize, [begin, end]: [Value; 2], wanted: Value) -> Value {
        lower_bound(builder, [begin, end], wanted, |builder, position| self.coordinate(builder, level, position))
    }

    /// Galloping, or exponential, search. It finds the same position as [`Self::search`], in a time that is logarithmic
    /// in the distance from `begin`, so it is quicker if that position is near.
    pub fn gallop(&self, builder: &mut Builder, level: usize, [begin, end]: [Value; 2], wanted: Value) -> Value {
        // The window is an inclusive range of positions. It moves on, and doubles, until it ends at or after the
        // answer.
        let ends_too_early = |builder: &mut Builder, window: &[Value]| {
            let stored = self.coordinate_or(builder, level, window[1], end, wanted);
            builder.compare(Predicate::Less, stored, wanted)
        };
        let window = builder.repeat(&[begin, begin], ends_too_early, |builder, window| {
            let (first, distance) = (builder.offset(window[1], 1), builder.sub(window[1], begin));
            smallvec![first, builder.add(first, distance)]
        });
        let last = builder.arith(Opcode::Min, &[window[1], end]);
        self.search(builder, level, [window[0], last], wanted)
    }
}

/// Binary search: the first index in `range` at which the nondecreasing `key` is at least `wanted`, or else the range's
/// end.
pub fn lower_bound(
    builder: &mut Builder,
    range: [Value; 2],
    wanted: Value,
    key: impl FnOnce(&mut Builder, Value) -> Value,
) -> Value {
    let is_nonempty = |builder: &mut Builder, range: &[Value]| builder.compare(Predicate::Less, range[0], range[1]);
    builder.repeat(&range, is_nonempty, |builder, range| {
        let sum = builder.add(range[0], range[1]);
        let middle = builder.by_constant(Opcode::Div, sum, 2);
        let (middle_key, after_middle) = (key(builder, middle), builder.offset(middle, 1));
        let is_too_small = builder.compare(Predicate::Less, middle_key, wanted);
        smallvec![builder.select(is_too_small, after_middle, range[0]), builder.select(is_too_small, range[1], middle)]
    })[0]
}
