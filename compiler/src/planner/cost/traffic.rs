//! The cycles that a nest waits for its caches.
//!
//! Going out through the loops around an access, the bytes that it touches grow until they are all that those loops can
//! reach. What a loop touches beyond that, it touches again, and finds in a cache only if what all accesses have touched
//! in between fits there.

use sparsec_dialects::{Level, Part};

use super::sizes::VAST;
use crate::planner::Planner;
use crate::tensor::{Access, IndexVar, Indexed, Subscript, TensorVar};

const LINE: f64 = crate::target::CACHE_LINE as f64;
const WAYS: f64 = 8.0;

/// What a miss in each cache adds for each byte.
const MISS: [f64; 3] = [1.0 / 26.0, 1.0 / 56.0, 1.0 / 10.0];

/// A piece of a row that misses the second cache takes as long as this many bytes, since nothing fetches the next ahead.
const SHORTEST_PIECE: f64 = 256.0;

/// A piece of a sparse operand's dense level, such as a diagonal, takes this many more bytes' time to come from memory,
/// before the processor fetches ahead of it.
const STREAM_START: f64 = 1024.0;

/// A line that is written is fetched, and later sent back, which holds up other fetches.
const WRITING: f64 = 3.0;

/// The share of a cache that stays useful, given all else that passes through it.
const USABLE: f64 = 0.8;

/// One of the loops around an access.
#[derive(Clone)]
pub struct Span {
    pub index: IndexVar,
    pub trips: f64,
    /// How many coordinates each trip covers.
    pub covers: f64,
}

/// What an access touches in one run of some loops.
#[derive(Clone, Copy)]
struct Footprint {
    bytes: f64,
    /// The length of its contiguous pieces, and how far apart they start.
    run: f64,
    stride: f64,
}

impl Footprint {
    /// Pieces of rows crowd into a few of a cache's sets if the stride is a power of two. Of the classes of size, only
    /// one that ends at such a power holds one.
    fn occupancy(self, cache: f64) -> f64 {
        let pieces = self.bytes / self.run;
        if pieces < WAYS || self.stride.log2().fract() != 0.0 {
            self.bytes
        } else {
            pieces * self.stride.min(cache / WAYS).max(self.run)
        }
    }
}

impl Planner<'_> {
    /// For accesses with the loops around each.
    pub fn traffic(&self, accesses: &[(Access, Vec<Span>)], written: &TensorVar) -> f64 {
        let footprints: Vec<Vec<Footprint>> =
            accesses.iter().map(|(access, spans)| self.footprints(access, spans)).collect();
        let caches = [self.machine.caches().l1_bytes, self.machine.caches().l2_bytes, self.machine.caches().l3_bytes]
            .map(|bytes| bytes as f64);
        // The cycles for each byte that comes round again after this many `trips` of the loop at `depth`.
        let price = |depth: usize, trips: f64, misses: [f64; 3]| {
            let miss = |(cache, cycles): (f64, f64)| {
                let occupancy = |own: &[Footprint], depth: usize| own[depth.min(own.len() - 1)].occupancy(cache);
                let between: f64 =
                    footprints.iter().map(|own| occupancy(own, depth).min(trips * occupancy(own, depth + 1))).sum();
                let kept = (USABLE * cache / between).min(1.0);
                // A sweep evicts just what it will need next, where scattered reads keep a share.
                cycles * (1.0 - if trips < 2.0 { kept * kept } else { kept })
            };
            caches.into_iter().zip(misses).map(miss).sum::<f64>()
        };
        let mut cycles = 0.0;
        for ((access, spans), own) in accesses.iter().zip(&footprints) {
            let moves = if access.tensor == *written { WRITING } else { 1.0 };
            let misses = self.misses(access, spans, own);
            cycles += moves * own[0].bytes * price(0, f64::MAX, misses);
            let mut runs = 1.0;
            for (depth, span) in spans.iter().enumerate() {
                let (whole, each) = (own[depth].bytes, own[depth + 1].bytes);
                let again = runs * (span.trips * each - whole);
                if again > 0.0 {
                    let is_followed = access.subscripts.iter().any(|subscript| subscript.is(&span.index));
                    cycles += moves * again * price(depth, if is_followed { 1.0 } else { whole / each }, misses);
                }
                runs = (runs * span.trips).min(VAST);
            }
        }
        cycles
    }

    /// [`MISS`] for an access with these `footprints`. It is more where the innermost loop reads only pieces of rows.
    fn misses(&self, access: &Access, spans: &[Span], footprints: &[Footprint]) -> [f64; 3] {
        let ([outer @ .., innermost], [.., whole, trip]) = (spans, footprints) else { return MISS };
        // A GPU has other threads to run meanwhile.
        let last = access.levels().next_back().filter(|(level, _)| level.is_full() && self.machine.as_cpu().is_some());
        let Some((level, own)) = last else { return MISS };
        let row = self.estimates.size(&level.dim(&access.tensor.ty.shape)) * access.tensor.ty.element.bytes() as f64;
        let is_cut = level.part == Part::Whole && outer.iter().any(|span| span.index == innermost.index);
        let [first, second, third] = MISS;
        match (own.uses(&innermost.index), access.is_dense()) {
            (false, true) if access.uses(&innermost.index) && trip.run < row => {
                [first, second * (SHORTEST_PIECE / trip.run).max(1.0), third]
            }
            (true, false) if is_cut => [first, second, third * (1.0 + STREAM_START / whole.bytes.max(STREAM_START))],
            _ => MISS,
        }
    }

    /// For the loops from each depth inwards, and last for none of them.
    fn footprints(&self, access: &Access, spans: &[Span]) -> Vec<Footprint> {
        let mut footprints: Vec<Footprint> =
            (0..=spans.len()).map(|depth| self.within_reach(access, &spans[..depth])).collect();
        for (depth, span) in spans.iter().enumerate().rev() {
            footprints[depth].bytes =
                footprints[depth].bytes.min(span.trips * footprints[depth + 1].bytes).max(f64::MIN_POSITIVE);
        }
        footprints
    }

    /// All that `access` could touch in one trip of each of the `outer` loops.
    fn within_reach(&self, access: &Access, outer: &[Span]) -> Footprint {
        let ty = &access.tensor.ty;
        let covered = |index: &IndexVar| {
            let span = outer.iter().rev().find(|span| span.index == *index);
            span.map_or_else(|| self.estimates.size(&index.size), |span| span.covers)
        };
        // How many of a level's coordinates are within reach, and how many it has.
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
            let bytes =
                (self.estimates.entries(&access.tensor) * share * (element + self.estimates.index_bytes(ty))).max(LINE);
            return Footprint { bytes, run: bytes, stride: bytes };
        }
        let (mut run, mut stride, mut pieces) = (element, element, 1.0);
        for (count, size) in access.levels().rev().map(extent) {
            if run == stride && pieces == 1.0 { (run, stride) = (run * count, stride * size) } else { pieces *= count }
        }
        let run = if pieces > 1.0 && stride < LINE { stride } else { run.max(LINE) };
        Footprint { bytes: (pieces * run).min(VAST), run, stride }
    }
}
