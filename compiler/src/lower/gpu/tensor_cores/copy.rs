//! Copies a stage of a product's factors from global to shared memory, with zeros past their edges.
//!
//! Whole aligned chunks go by `gpu.copy`, which does not wait for them. A factor whose rows are not aligned, or that
//! has to be transposed on the way, goes element by element.

use sparsec_dialects::{Builder, CHUNK_BYTES, ForAttributes, GpuCopyOp, Opcode, Predicate, Scalar, Value};
use sparsec_runtime::gpu::fragments::{self, TILE_WORDS, VALUE_WORDS};

use super::layout::{CHUNK_WORDS, DenseTile, MMA_SHAPE, StageLayout};
use crate::lower::gpu::div_rem;

/// A range of coordinates in one dimension of a matrix, which may reach past its edge.
#[derive(Clone, Copy)]
pub struct Extent {
    pub first: Value,
    pub length: i64,
    /// How many coordinates there are from `first` to the edge. `None` if the whole range is known to be inside.
    pub room: Option<Value>,
}

impl Extent {
    /// The piece with this `number`, when a dimension of this `size` is cut into pieces of this `length`.
    pub fn of_piece(builder: &mut Builder, size: Value, number: Value, length: i64) -> Extent {
        let first = builder.by_constant(Opcode::Mul, number, length);
        let is_whole = builder.function().integer_constant(size).is_some_and(|size| size % length == 0);
        Extent { first, length, room: (!is_whole).then(|| builder.sub(size, first)) }
    }

    pub fn length_inside(self, builder: &mut Builder) -> Value {
        match self.room {
            Some(room) => builder.by_constant(Opcode::Min, room, self.length),
            None => builder.index(self.length),
        }
    }
}

/// A place in a window, counted from its corner: along the factor's side, and along the depth.
#[derive(Clone, Copy)]
struct Place {
    variable: [Value; 2],
    constant: [i64; 2],
}

/// The part of a matrix in global memory that a stage holds. Its pairs are for the factor's side and then the depth.
pub struct Window {
    buffer: Value,
    /// Which of the matrices in the buffer it is.
    matrix: Value,
    sizes: [Value; 2],
    extents: [Extent; 2],
    is_stored_along_depth: bool,
}

impl Window {
    pub fn new(
        buffer: Value,
        matrix: Value,
        sizes: [Value; 2],
        extents: [Extent; 2],
        is_stored_along_depth: bool,
    ) -> Window {
        Window { buffer, matrix, sizes, extents, is_stored_along_depth }
    }

    /// The dimension that is stored contiguously.
    fn minor(&self) -> usize {
        usize::from(self.is_stored_along_depth)
    }

    /// The index of `place` in the buffer. It is a sum of parts, so that those that do not change can leave the loops.
    fn index(&self, builder: &mut Builder, place: Place) -> Value {
        let (major, minor) = (1 - self.minor(), self.minor());
        let first_row = builder.mul(self.matrix, self.sizes[major]);
        let mut corner = self.extents.map(|extent| extent.first);
        corner[major] = builder.add(first_row, corner[major]);
        let parts = [corner, place.variable, place.constant.map(|constant| builder.index(constant))].map(|part| {
            let row_start = builder.mul(part[major], self.sizes[minor]);
            builder.add(row_start, part[minor])
        });
        let variable = builder.add(parts[0], parts[1]);
        builder.add(variable, parts[2])
    }

    fn contains(&self, builder: &mut Builder, place: Place) -> Value {
        (0..2).fold(builder.bool(true), |is_inside, axis| {
            let Some(room) = self.extents[axis].room else { return is_inside };
            let (constant, rest) = (builder.index(place.constant[axis]), builder.sub(room, place.variable[axis]));
            let fits = builder.compare(Predicate::Less, constant, rest);
            builder.and(is_inside, fits)
        })
    }

    /// Whether each row starts, and ends, at a multiple of `count` elements.
    fn is_aligned(&self, builder: &mut Builder, count: i64) -> Value {
        let divisor = builder.index(count);
        let lengths = [self.sizes[self.minor()]].into_iter().chain(self.extents[self.minor()].room);
        lengths.fold(builder.bool(true), |is_aligned, length| {
            let remainder = builder.div_rem(length, divisor)[1];
            let divides = builder.compare_with(Predicate::Equal, remainder, 0);
            builder.and(is_aligned, divides)
        })
    }
}

/// One thread's part in filling the stage that begins at the word `start` of `shared`.
pub struct StageCopier<'l> {
    pub layout: &'l StageLayout,
    pub shared: Value,
    pub start: Value,
    pub thread: Value,
}

impl StageCopier<'_> {
    /// Divides `count` chunks among the threads. Calls `copy` with each constant that this thread adds to its own
    /// number to get that of a chunk.
    fn for_each_chunk(&self, builder: &mut Builder, count: i64, mut copy: impl FnMut(&mut Builder, i64)) {
        let threads = self.layout.tile.threads();
        if count < threads {
            let has_one = builder.compare_with(Predicate::Less, self.thread, count);
            return builder.only_if(has_one, |builder| copy(builder, 0));
        }
        (0..count).step_by(threads as usize).for_each(|first| copy(builder, first));
    }

    pub fn copy_dense(&self, builder: &mut Builder, tile: DenseTile, window: &Window) {
        if tile.runs_along_depth != window.is_stored_along_depth {
            return self.copy_elements(builder, tile, window);
        }
        let is_aligned = window.is_aligned(builder, CHUNK_BYTES / self.layout.element.bytes() as i64);
        let [by_chunks, by_elements] = [Self::copy_chunks, Self::copy_elements].map(|copy| {
            builder.open();
            copy(self, builder, tile, window);
            builder.close(&[])
        });
        builder.branch(is_aligned, by_chunks, by_elements);
    }

    fn copy_chunks(&self, builder: &mut Builder, tile: DenseTile, window: &Window) {
        let (per_chunk, own) = (CHUNK_BYTES / self.layout.element.bytes() as i64, tile.chunk_at(builder, self.thread));
        let own_element = builder.by_constant(Opcode::Mul, own[1], per_chunk);
        self.for_each_chunk(builder, tile.shape.rows * tile.shape.chunks_per_row, |builder, first| {
            let [row, chunk] = tile.shape.chunk_at(first);
            let place = place_in(tile, [own[0], own_element], [row, chunk * per_chunk]);
            let (from, is_inside) = (window.index(builder, place), window.contains(builder, place));
            let word = tile.word(builder, own, [row, chunk]);
            let to = builder.add(self.start, word);
            builder.effect(GpuCopyOp::new(window.buffer, from, self.shared, to, is_inside));
        });
    }

    /// Fills `tile` a word at a time. Neighbouring threads go along the dimension that is stored contiguously.
    fn copy_elements(&self, builder: &mut Builder, tile: DenseTile, window: &Window) {
        let (bits, words_per_row) = (8 * self.layout.element.bytes() as i64, tile.shape.chunks_per_row * CHUNK_WORDS);
        let (zero, end) = (builder.index(0), builder.index(tile.shape.rows * words_per_row));
        let (number, _) = builder.open_for(&[]);
        let [row, word] = if tile.runs_along_depth == window.is_stored_along_depth {
            div_rem(builder, number, words_per_row)
        } else {
            let [word, row] = div_rem(builder, number, tile.shape.rows);
            [row, word]
        };
        let (first, none) =
            (builder.by_constant(Opcode::Mul, word, 32 / bits), builder.constant(0, Scalar::U32.into()));
        let packed = (0..32 / bits).fold(none, |packed, slot| {
            let place = place_in(tile, [row, first], [0, slot]);
            let (index, is_inside) = (window.index(builder, place), window.contains(builder, place));
            // A load with no branch around it can be in flight with the others.
            let index = builder.select(is_inside, index, zero);
            let value = builder.load(window.buffer, index);
            let value = builder.bitcast(value, if bits == 8 { Scalar::U8 } else { Scalar::U16 });
            let value = builder.cast(value, Scalar::U32);
            let value = builder.select(is_inside, value, none);
            let shifted = builder.by_constant(Opcode::ShiftLeft, value, bits * slot);
            builder.arith(Opcode::Or, &[packed, shifted])
        });
        let [chunk, within] = div_rem(builder, word, CHUNK_WORDS);
        let (chunk_start, offset) = (tile.word(builder, [row, chunk], [0, 0]), builder.add(self.start, within));
        let to = builder.add(offset, chunk_start);
        builder.store(packed, self.shared, to);
        let attributes = ForAttributes::with_step(self.layout.tile.threads());
        builder.close_for([self.thread, end], &[], attributes, &[]);
    }

    /// Copies the [`fragments`] of a 2:4 matrix to the word `start` of the stage. They are padded, so no tile reaches
    /// past their edges.
    pub fn copy_fragments(&self, builder: &mut Builder, start: i64, window: &Window) {
        let (tile_depth, steps) = (fragments::depth(self.layout.element) as i64, self.layout.steps());
        let (tile_words, always) = (TILE_WORDS as i64, builder.bool(true));
        let groups = builder.div_ceil(window.sizes[1], tile_depth * fragments::TILES_IN_A_GROUP as i64);
        let tiles_across = builder.by_constant(Opcode::Mul, groups, fragments::TILES_IN_A_GROUP as i64);
        let words_before = |builder: &mut Builder, [strip, step]: [Value; 2]| {
            let first = builder.mul(strip, tiles_across);
            let tile = builder.add(first, step);
            builder.by_constant(Opcode::Mul, tile, tile_words)
        };
        let corner = [(0, MMA_SHAPE[0]), (1, tile_depth)]
            .map(|(axis, length)| builder.by_constant(Opcode::Div, window.extents[axis].first, length));
        let corner = words_before(builder, corner);
        // A tile's values and its metadata are copied apart, so that each has a power of two of chunks.
        for part in [0..VALUE_WORDS as i64, VALUE_WORDS as i64..tile_words] {
            let chunks = (part.end - part.start) / CHUNK_WORDS;
            let [own_tile, chunk] = div_rem(builder, self.thread, chunks);
            let (within, own_place) =
                (builder.by_constant(Opcode::Mul, chunk, CHUNK_WORDS), div_rem(builder, own_tile, steps));
            let within = builder.offset(within, part.start);
            let own_start = words_before(builder, own_place);
            let [from, to] = [builder.add(own_start, within), builder.multiply_add(own_tile, tile_words, within)];
            let [from, to] = [builder.add(corner, from), builder.add(self.start, to)];
            self.for_each_chunk(builder, window.extents[0].length / MMA_SHAPE[0] * steps * chunks, |builder, first| {
                let tile = first / chunks;
                let place = [tile / steps, tile % steps].map(|constant| builder.index(constant));
                let skipped = words_before(builder, place);
                let (from, to) = (builder.add(from, skipped), builder.offset(to, start + tile * tile_words));
                builder.effect(GpuCopyOp::new(window.buffer, from, self.shared, to, always));
            });
        }
    }
}

/// The place in a window of the element that has this row and column in `tile`.
fn place_in(tile: DenseTile, mut variable: [Value; 2], mut constant: [i64; 2]) -> Place {
    if !tile.runs_along_depth {
        variable.reverse();
        constant.reverse();
    }
    Place { variable, constant }
}
