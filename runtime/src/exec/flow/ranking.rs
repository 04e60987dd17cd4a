//! Finds the best few scores of each row, for `top_k`, `argmax` and `argmin`.

use std::cmp::Ordering;
use std::sync::{Mutex, PoisonError};

use multiversion::multiversion;
use sparsec_dialects::Encoding;

use crate::memory::fallible;
use crate::system::{interrupt, pool};
use crate::tensor::buffer::element::NumericElement;
use crate::{BufferMut, ElementValue, Result, Tensor, UniqueBuffer, for_scalar};

/// How many scores are compared at once, with one bit of a `u64` for each.
const CHUNK: usize = 64;
/// How many running extremes are kept side by side.
const LANES: usize = 32;
/// How many scores are looked at twice, while they are in the first cache.
const RUN: usize = 2048;
/// The least number of scores that is worth a task of its own.
const TASK_SCORES: usize = 1 << 14;

/// The best scores of each row that has been added, best first, and their coordinates. NaN is better than any number,
/// and of equal scores the first is better.
pub struct Ranked {
    count: usize,
    prefers_largest: bool,
    threads: usize,
    /// The results' shape, values and coordinates. They are allocated once the first scores have shown their type.
    best: Option<(Vec<usize>, UniqueBuffer, BufferMut<i64>)>,
}

impl Ranked {
    pub fn new(count: usize, prefers_largest: bool, threads: usize) -> Ranked {
        Ranked { count, prefers_largest, threads, best: None }
    }

    /// Ranks `scores`, whose first axis is the part from `first` on of an axis of `size`. The last axis must be at
    /// least as long as the count.
    pub fn add_rows(&mut self, scores: &Tensor, first: usize, size: usize) -> Result<()> {
        for_scalar!(scores.element(), [Bool: bool, I32: i32, U32: u32, I64: i64, U64: u64, F32: f32, F64: f64], T => {
            match self.prefers_largest {
                true => self.add_typed_rows::<T, true>(scores, first, size),
                false => self.add_typed_rows::<T, false>(scores, first, size),
            }
        })
    }

    fn add_typed_rows<T: NumericElement + PartialOrd, const LARGEST: bool>(
        &mut self,
        scores: &Tensor,
        first: usize,
        size: usize,
    ) -> Result<()> {
        let (count, (&length, outer)) = (self.count, scores.shape().split_last().expect("scores have an axis"));
        if self.best.is_none() {
            let shape =
                Vec::from_iter(outer.first().map(|_| size).iter().chain(outer.iter().skip(1)).copied().chain([count]));
            let total = crate::dense_size(&shape, &Encoding::dense(shape.len()))?;
            self.best =
                Some((shape, UniqueBuffer::new(BufferMut::<T>::zeroed(total)?.freeze())?, BufferMut::zeroed(total)?));
        }
        let (_, values, indices) = self.best.as_mut().expect("it has just been made");
        let rows: usize = outer.iter().product();
        if rows == 0 || count == 0 {
            return Ok(());
        }
        let start = first * outer.iter().skip(1).product::<usize>() * count;
        let (values, indices) =
            (&mut values.as_mut_slice::<T>().expect("blocks have one type")[start..], &mut indices[start..]);
        let tasks = (scores.values().len() / TASK_SCORES).clamp(1, 4 * self.threads);
        let share = rows.div_ceil(tasks) * count;
        let shares = values[..rows * count].chunks_mut(share).zip(indices.chunks_mut(share));
        let shares = Vec::from_iter(shares.map(|share| Mutex::new((share, Ok(())))));
        let (stored, last_level) = (scores.values().typed::<T>(), &scores.levels()[outer.len()]);
        let fill = scores.encoding().fill;
        let fill = fill.as_integer().map_or(ElementValue::Real(fill.to_f64()), ElementValue::Integer);
        pool::run_tasks(self.threads, shares.len(), &|task| {
            let ((values, indices), outcome) = &mut *shares[task].lock().unwrap_or_else(PoisonError::into_inner);
            let mut leaders = Leaders::<T, LARGEST> { count, found: Vec::new(), cutoff: None };
            *outcome = fallible::reserve(&mut leaders.found, 2 * count + LANES + CHUNK).and_then(|()| {
                let mut steps = interrupt::ThrottledCheck::default();
                for ((values, indices), row) in
                    values.chunks_mut(count).zip(indices.chunks_mut(count)).zip(task * share / count..)
                {
                    match last_level.positions.as_ref().zip(last_level.coordinates.as_ref()) {
                        None => leaders.offer_all(&stored[row * length..][..length], |place| place),
                        Some((positions, coordinates)) => {
                            let range = positions.index(row) as usize..positions.index(row + 1) as usize;
                            let coordinate = |place: usize| coordinates.index(range.start + place) as usize;
                            leaders.offer_all(&stored[range.clone()], coordinate);
                            leaders.offer_absent(
                                T::from_value(fill).unwrap_or_default(),
                                (0..range.len()).map(coordinate),
                                length,
                            );
                        }
                    }
                    leaders.drain_into(values, indices);
                    steps.check()?;
                }
                Ok(())
            });
        });
        shares.into_iter().try_for_each(|share| share.into_inner().unwrap_or_else(PoisonError::into_inner).1)
    }

    /// The values and the coordinates.
    pub fn finish(self) -> Result<[Tensor<'static>; 2]> {
        let (shape, values, indices) = self.best.expect("there is always a block");
        Ok([Tensor::dense(&shape, values.freeze())?, Tensor::dense(&shape, indices.freeze())?])
    }
}

#[inline(always)]
fn is_nan<T: PartialOrd>(score: T) -> bool {
    score.partial_cmp(&score).is_none()
}

/// Whether `first` is a better number than `second`. It is false if either is NaN.
#[inline(always)]
fn is_better<T: PartialOrd, const LARGEST: bool>(first: T, second: T) -> bool {
    if LARGEST { first > second } else { first < second }
}

/// A bit for each of up to 64 `scores`. It is set where the score is NaN or reaches `bound`, or, if `FINDS_LOSERS`,
/// where it is a number that does not beat `bound`.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512bw+avx512dq", "x86_64+avx2"))]
fn compare_with_bound<T: PartialOrd + Copy, const LARGEST: bool, const FINDS_LOSERS: bool>(
    scores: &[T],
    bound: T,
) -> u64 {
    let test = |score: T| match FINDS_LOSERS {
        true => {
            if LARGEST {
                score <= bound
            } else {
                score >= bound
            }
        }
        false => !is_better::<T, LARGEST>(bound, score),
    };
    scores.iter().enumerate().fold(0, |bits, (place, &score)| bits | u64::from(test(score)) << (place % CHUNK))
}

/// The better of two scores, where NaN is the best.
#[inline(always)]
fn better_of<T: PartialOrd + Copy, const LARGEST: bool>(best: T, score: T) -> T {
    if is_better::<T, LARGEST>(score, best) | is_nan(score) { score } else { best }
}

/// The best score in each of [`LANES`] parts of `scores`, which has at least as many. The last vector of them overlaps
/// the one before it, so a score may count in two parts.
#[inline(always)]
fn lane_extremes<T: PartialOrd + Copy, const LARGEST: bool>(scores: &[T]) -> [T; LANES] {
    let mut lanes = *scores.last_chunk::<LANES>().expect("there are enough scores");
    for next in scores.as_chunks::<LANES>().0 {
        for lane in 0..LANES {
            lanes[lane] = better_of::<T, LARGEST>(lanes[lane], next[lane]);
        }
    }
    lanes
}

/// A number that at least `count` of the first few `scores` reach. `count` is at most [`LANES`].
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512bw+avx512dq", "x86_64+avx2"))]
fn lane_floor<T: PartialOrd + Copy, const LARGEST: bool>(scores: &[T], count: usize) -> Option<T> {
    let whole = &scores[..scores.len().min(RUN) / LANES * LANES];
    let lanes = if whole.len() > LANES { lane_extremes::<T, LARGEST>(whole) } else { return None };
    // Each lane counts those that reach it, with no branch to mispredict.
    let mut floor = None;
    for &score in &lanes {
        let reached = lanes.iter().filter(|&&other| !is_better::<T, LARGEST>(score, other)).count();
        let is_tighter =
            !is_nan(score) & (reached >= count) & floor.is_none_or(|floor| is_better::<T, LARGEST>(score, floor));
        floor = if is_tighter { Some(score) } else { floor };
    }
    floor
}

/// The place of the best score. It finds the extreme of each long run with vectors, and searches only the best run.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512bw+avx512dq", "x86_64+avx2"))]
fn best_of<T: PartialOrd + Copy, const LARGEST: bool>(scores: &[T]) -> Option<usize> {
    let mut winner: Option<(T, usize)> = None;
    for (run, first) in scores.chunks(RUN).zip((0..).step_by(RUN)) {
        let mut extreme = run[0];
        if run.len() >= LANES {
            let mut lanes = lane_extremes::<T, LARGEST>(run);
            for half in [16, 8, 4, 2, 1] {
                for lane in 0..half {
                    lanes[lane] = better_of::<T, LARGEST>(lanes[lane], lanes[lane + half]);
                }
            }
            extreme = lanes[0];
        } else {
            run.iter().for_each(|&score| extreme = better_of::<T, LARGEST>(extreme, score));
        }
        if is_nan(extreme) {
            return run.iter().position(|&score| is_nan(score)).map(|place| first + place);
        } else if winner.is_none_or(|(best, _)| is_better::<T, LARGEST>(extreme, best)) {
            winner = Some((extreme, first));
        }
    }
    let (best, first) = winner?;
    let (whole, _) = scores[first..].as_chunks::<8>();
    let start = first
        + 8 * whole.iter().take_while(|next| !next.iter().fold(false, |any, &score| any | (score == best))).count();
    scores[start..].iter().position(|&score| score == best).map(|place| start + place)
}

/// The candidates for the best `count` scores of one row, each with its coordinate.
struct Leaders<T, const LARGEST: bool> {
    count: usize,
    found: Vec<(T, usize)>,
    /// A score that `count` candidates reach, so that a later one must beat it.
    cutoff: Option<T>,
}

impl<T: PartialOrd + Copy, const LARGEST: bool> Leaders<T, LARGEST> {
    fn order((first, first_at): &(T, usize), (second, second_at): &(T, usize)) -> Ordering {
        let by_score = if LARGEST { second.partial_cmp(first) } else { first.partial_cmp(second) };
        by_score.unwrap_or_else(|| is_nan(*second).cmp(&is_nan(*first))).then(first_at.cmp(second_at))
    }

    /// Keeps only the best `count` candidates, if there are as many.
    fn trim(&mut self) {
        if self.found.len() >= self.count {
            self.cutoff = Some(self.found.select_nth_unstable_by(self.count - 1, Self::order).1.0);
            self.found.truncate(self.count);
        }
    }

    /// Considers a row's `scores`, whose coordinates rise.
    fn offer_all(&mut self, scores: &[T], coordinate: impl Fn(usize) -> usize) {
        if self.count == 1 {
            return self.found.extend(best_of::<T, LARGEST>(scores).map(|place| (scores[place], coordinate(place))));
        }
        // Few scores beat a good first guess, and so few candidates have to be ordered.
        let floor = (self.count <= LANES).then(|| lane_floor::<T, LARGEST>(scores, self.count)).flatten();
        for (chunk, first) in scores.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
            let mut wanted = match (self.cutoff, floor) {
                (Some(cutoff), _) if is_nan(cutoff) => return,
                (Some(cutoff), _) => !compare_with_bound::<T, LARGEST, true>(chunk, cutoff),
                (None, Some(floor)) => compare_with_bound::<T, LARGEST, false>(chunk, floor),
                (None, None) => u64::MAX,
            } & (u64::MAX >> (CHUNK - chunk.len()));
            while wanted != 0 {
                let place = first + wanted.trailing_zeros() as usize;
                self.found.push((scores[place], coordinate(place)));
                wanted &= wanted - 1;
            }
            if self.found.len() >= 2 * self.count + LANES {
                self.trim();
            }
        }
    }

    /// Considers the first coordinates of a row of `length` that are not `stored`. Each has the score `fill`.
    fn offer_absent(&mut self, fill: T, stored: impl Iterator<Item = usize>, length: usize) {
        self.trim();
        if self.cutoff.is_some_and(|cutoff| Self::order(&(cutoff, 0), &(fill, 0)).is_lt()) {
            return;
        }
        let mut stored = stored.peekable();
        let absent = (0..length).filter(|coordinate| stored.next_if_eq(coordinate).is_none());
        self.found.extend(absent.take(self.count).map(|coordinate| (fill, coordinate)));
    }

    /// Writes the winners in order, and starts afresh.
    fn drain_into(&mut self, values: &mut [T], indices: &mut [i64]) {
        if self.found.len() > 1 {
            self.trim();
            self.found.sort_unstable_by(Self::order);
        }
        for ((value, index), &(score, coordinate)) in values.iter_mut().zip(indices).zip(&self.found) {
            (*value, *index) = (score, coordinate as i64);
        }
        self.found.clear();
        self.cutoff = None;
    }
}
