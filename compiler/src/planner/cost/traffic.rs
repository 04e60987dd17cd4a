//! Estimates the cycles that a schedule waits for cache misses. This is what makes cache tiles and good loop orders
//! win.
//!
//! The *footprint* of an access at some depth is the memory that it touches in one run of the loops from that depth
//! inwards. Going outwards, the footprint grows with each loop's trip count, until it is all that those loops can
//! reach. Whatever a loop touches beyond that is reuse. Reused bytes hit a cache only if the footprints of all the
//! accesses between two uses fit in that cache, and otherwise pay for a miss.

use sparsec_dialects::{Level, Part};

use crate::target::Machine;
use crate::tensor::estimates::{Estimates, SATURATION};
use crate::tensor::{Access, IndexVar, Indexed, Subscript, TensorVar};

const LINE: f64 = crate::target::CACHE_LINE as f64;
const ASSOCIATIVITY: f64 = 8.0;

/// A short piece of a row that misses the second cache takes as long as this many bytes, since the hardware does not
/// prefetch the next piece.
const SHORTEST_PIECE_BYTES: f64 = 256.0;

/// A piece of a sparse operand's dense level, such as a diagonal, comes from main memory as slowly as if it had this
/// many more bytes. That is the time until the hardware starts to prefetch it.
const STREAM_START_BYTES: f64 = 1024.0;

/// How many times more a miss costs for the result. A written line is first fetched and later sent back, which holds up
/// other fetches.
const WRITE_FACTOR: f64 = 3.0;

/// One of the loops around an access.
#[derive(Clone)]
pub struct EnclosingLoop {
    pub index: IndexVar,
    pub trips: f64,
    /// How many coordinates each trip covers.
    pub covers: f64,
    /// Whether it visits the coordinates, and not blocks of them.
    pub is_a_visit: bool,
}

/// The memory that an access touches in one run of some loops.
#[derive(Clone, Copy)]
struct CacheFootprint {
    bytes: f64,
    /// The length of each contiguous piece.
    piece_bytes: f64,
    /// The bytes from the start of one piece to the start of the next.
    stride: f64,
}

impl CacheFootprint {
    /// How many bytes of a cache of this size the footprint takes up. If the stride is a power of two, the pieces crowd
    /// into a few of the cache's sets, and so take more than their bytes.
    ///
    /// A plan serves a whole class of sizes, and the estimate is the class's upper end. Only a class that ends at a
    /// power of two contains one, so testing the estimate is enough.
    fn occupancy(self, cache: f64) -> f64 {
        let pieces = self.bytes / self.piece_bytes;
        if pieces < ASSOCIATIVITY || self.stride.log2().fract() != 0.0 {
            self.bytes
        } else {
            pieces * self.stride.min(cache / ASSOCIATIVITY).max(self.piece_bytes)
        }
    }
}

/// The model of the caches.
pub struct Traffic<'a> {
    pub machine: &'a Machine,
    pub estimates: &'a Estimates,
}

impl Traffic<'_> {
    /// The cycles that these `accesses`, each with the loops around it, wait for memory. `written` is the statement's
    /// result.
    pub fn memory_cycles(&self, accesses: &[(Access, Vec<EnclosingLoop>)], written: &TensorVar) -> f64 {
        let footprints: Vec<Vec<CacheFootprint>> =
            accesses.iter().map(|(access, loops)| self.footprints(access, loops)).collect();
        let caches = [self.machine.caches().l1_bytes, self.machine.caches().l2_bytes, self.machine.caches().l3_bytes]
            .map(|bytes| bytes as f64);
        // The cost of each byte that is used again after this many `trips` of the loop at `depth`.
        let cycles_per_byte = |depth: usize, trips: f64, misses: [f64; 3]| {
            let miss = |(cache, cycles): (f64, f64)| {
                let occupancy = |by_depth: &[CacheFootprint], depth: usize| {
                    by_depth[depth.min(by_depth.len() - 1)].occupancy(cache)
                };
                let bytes_between_uses: f64 = footprints
                    .iter()
                    .map(|by_depth| occupancy(by_depth, depth).min(trips * occupancy(by_depth, depth + 1)))
                    .sum();
                let hit_share = (self.machine.timings().usable_cache_share * cache / bytes_between_uses).min(1.0);
                // A sequential sweep evicts just what it will need next, so it hits less often than scattered reads do.
                cycles * (1.0 - if trips < 2.0 { hit_share * hit_share } else { hit_share })
            };
            caches.into_iter().zip(misses).map(miss).sum::<f64>()
        };
        let mut cycles = 0.0;
        for ((access, loops), by_depth) in accesses.iter().zip(&footprints) {
            let write_factor = if access.tensor == *written { WRITE_FACTOR } else { 1.0 };
            let misses = self.miss_costs(access, loops, by_depth);
            // The first use of each byte in a call misses unless the whole statement fits in the cache.
            cycles += write_factor * by_depth[0].bytes * cycles_per_byte(0, f64::MAX, misses);
            let mut runs = 1.0;
            for (depth, enclosing) in loops.iter().enumerate() {
                let (whole_loop, one_trip) = (by_depth[depth].bytes, by_depth[depth + 1].bytes);
                let reused_bytes = runs * (enclosing.trips * one_trip - whole_loop);
                if reused_bytes > 0.0 {
                    let is_swept = access.subscripts.iter().any(|subscript| subscript.is(&enclosing.index));
                    cycles += write_factor
                        * reused_bytes
                        * cycles_per_byte(depth, if is_swept { 1.0 } else { whole_loop / one_trip }, misses);
                }
                runs = (runs * enclosing.trips).min(SATURATION);
            }
        }
        cycles
    }

    /// The cycles for each byte that a miss in each cache costs `access`. That is more than usual
    /// where the innermost loop reads only short pieces of rows.
    fn miss_costs(&self, access: &Access, loops: &[EnclosingLoop], footprints: &[CacheFootprint]) -> [f64; 3] {
        let usual = self.machine.timings().missed_byte;
        let ([outer @ .., innermost], [.., whole, trip]) = (loops, footprints) else { return usual };
        // Short pieces cost a GPU nothing extra, since it runs other threads while one waits.
        let last = access.levels().next_back().filter(|(level, _)| level.is_full() && self.machine.as_cpu().is_some());
        let Some((level, last_subscript)) = last else { return usual };
        let row_bytes =
            self.estimates.size(&level.dim(&access.tensor.ty.shape)) * access.tensor.ty.element.bytes() as f64;
        let is_tiled = level.part == Part::Whole && outer.iter().any(|enclosing| enclosing.index == innermost.index);
        let [first, second, third] = usual;
        match (last_subscript.uses(&innermost.index), access.is_dense()) {
            (false, true) if access.uses(&innermost.index) && trip.piece_bytes < row_bytes => [
                self.machine.timings().scattered_byte,
                second * (SHORTEST_PIECE_BYTES / trip.piece_bytes).max(1.0),
                third,
            ],
            (true, false) if is_tiled => {
                [first, second, third * (1.0 + STREAM_START_BYTES / whole.bytes.max(STREAM_START_BYTES))]
            }
            _ => usual,
        }
    }

    /// The footprint of `access` at each depth. The first is for all the `loops`, and the last for one trip of the
    /// innermost.
    fn footprints(&self, access: &Access, loops: &[EnclosingLoop]) -> Vec<CacheFootprint> {
        let mut footprints: Vec<CacheFootprint> =
            (0..=loops.len()).map(|depth| self.reachable_footprint(access, &loops[..depth])).collect();
        for (depth, enclosing) in loops.iter().enumerate().rev() {
            footprints[depth].bytes =
                footprints[depth].bytes.min(enclosing.trips * footprints[depth + 1].bytes).max(f64::MIN_POSITIVE);
        }
        footprints
    }

    /// All the memory that `access` could touch during one trip of the `outer` loops, however few trips the inner loops
    /// make.
    fn reachable_footprint(&self, access: &Access, outer: &[EnclosingLoop]) -> CacheFootprint {
        let ty = &access.tensor.ty;
        let covered = |index: &IndexVar| {
            let enclosing = outer.iter().rev().find(|enclosing| enclosing.index == *index);
            enclosing.map_or_else(|| self.estimates.size(&index.size), |enclosing| enclosing.covers)
        };
        // How many of a level's coordinates can be reached, and how many the level has.
        let extent = |(level, subscript): (&Level, &Subscript)| {
            let (mut count, size) = (1.0, self.estimates.size(&level.dim(&ty.shape)));
            subscript.any_index(&mut |index| {
                count *= covered(index);
                false
            });
            match level.part {
                Part::Quotient(block) => ((count / f64::from(block)).ceil().min(size), size),
                _ => (count.min(size), size),
            }
        };
        let element = ty.element.bytes() as f64;
        if !access.is_dense() {
            let share: f64 = access.levels().map(extent).map(|(count, size)| count / size).product();
            // Under the entries that the loops have reached, every value of the dense levels is stored.
            let is_reached = |(level, subscript): (&Level, &Subscript)| {
                level.is_full() || outer.iter().any(|enclosing| enclosing.is_a_visit && subscript.is(&enclosing.index))
            };
            let values = match self.machine.is_a_real_cpu() && access.levels().all(is_reached) {
                true => access.levels().map(extent).map(|(count, _)| count).product(),
                false => self.estimates.entries(&access.tensor) * share,
            };
            let bytes = (values * (element + self.estimates.index_bytes(ty))).max(LINE);
            return CacheFootprint { bytes, piece_bytes: bytes, stride: bytes };
        }
        let (mut piece_bytes, mut stride, mut pieces) = (element, element, 1.0);
        for (count, size) in access.levels().rev().map(extent) {
            if piece_bytes == stride && pieces == 1.0 {
                (piece_bytes, stride) = (piece_bytes * count, stride * size)
            } else {
                pieces *= count
            }
        }
        let piece_bytes = if pieces > 1.0 && stride < LINE { stride } else { piece_bytes.max(LINE) };
        CacheFootprint { bytes: (pieces * piece_bytes).min(SATURATION), piece_bytes, stride }
    }
}
