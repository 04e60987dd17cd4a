//! Cutting a box out of a tensor.

use std::ops::Range;

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, IndexWidth, Level, Part};

use super::indices;
use crate::{Buffer, BufferMut, Error, LevelArrays, Result, Tensor};

/// A range of coordinates in each dimension.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bounds(pub SmallVec<[Range<usize>; 3]>);

impl Bounds {
    pub fn whole(shape: &[usize]) -> Bounds {
        Bounds(shape.iter().map(|&size| 0..size).collect())
    }

    pub fn shape(&self) -> Vec<usize> {
        self.0.iter().map(Range::len).collect()
    }

    /// The part of it that has this start and size in each dimension, counted from its own start.
    pub fn narrowed(&self, parts: impl IntoIterator<Item = (i64, i64)>) -> Bounds {
        let narrow = |(own, (from, size)): (&Range<usize>, (i64, i64))| {
            let place = |at: i64| own.start + at.clamp(0, own.len() as i64) as usize;
            place(from)..place(from.saturating_add(size.max(0)))
        };
        Bounds(self.0.iter().zip(parts).map(narrow).collect())
    }

    pub fn within(&self, shape: &[usize]) -> Bounds {
        Bounds(self.0.iter().zip(shape).map(|(own, &size)| own.start.min(size)..own.end.min(size)).collect())
    }

    pub fn overlaps(&self, other: &Bounds) -> bool {
        self.0.iter().zip(&other.0).all(|(own, other)| own.start.max(other.start) < own.end.min(other.end))
    }

    /// The longest stretches that it covers of a row-major tensor of this `shape`, in order.
    pub fn runs(&self, shape: &[usize]) -> Vec<Range<usize>> {
        if self.0.iter().any(Range::is_empty) {
            return Vec::new();
        }
        let Some(cut) = (0..shape.len()).rfind(|&axis| self.0[axis].len() < shape[axis]) else {
            return std::iter::once(0..shape.iter().product()).collect();
        };
        let mut rows = vec![0];
        for (range, size) in self.0[..cut].iter().zip(shape) {
            rows = rows.iter().flat_map(|row| range.clone().map(move |at| row * size + at)).collect();
        }
        let (inner, own): (usize, _) = (shape[cut + 1..].iter().product(), &self.0[cut]);
        rows.iter().map(|row| (row * shape[cut] + own.start) * inner..(row * shape[cut] + own.end) * inner).collect()
    }
}

/// Prints as `[0..4, 8..16]`.
impl std::fmt::Display for Bounds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// These `runs` of an array of elements of `width` bytes, one after another.
pub fn join_runs(bytes: &[u8], width: usize, runs: &[Range<usize>]) -> Result<BufferMut<u8>> {
    let mut joined = BufferMut::zeroed(runs.iter().map(Range::len).sum::<usize>() * width)?;
    let mut rest = &mut joined[..];
    for run in runs {
        let own = rest.split_off_mut(..run.len() * width).expect("the lengths add up");
        own.copy_from_slice(&bytes[run.start * width..run.end * width]);
    }
    Ok(joined)
}

impl<'a> Tensor<'a> {
    /// What lies in `bounds`, with coordinates that start from 0 and the index widths of `target`. The format must have
    /// windows, and the bounds must lie inside the tensor.
    pub fn window(&self, bounds: &Bounds, target: &Encoding) -> Result<Tensor<'a>> {
        let encoding = self.encoding();
        if encoding.is_dense() {
            return Tensor::dense(&bounds.shape(), self.values_in(&bounds.runs(self.shape()))?);
        }
        let ranges = encoding.levels().iter().map(|level| self.level_range(level, bounds)).collect::<Result<_>>()?;
        let mut cutter = Cutter::new(self, ranges);
        cutter.copy(0, 0);
        let Cutter { levels, runs, .. } = cutter;
        let largest = |pick: fn(&Cut) -> &Vec<u64>| levels.iter().flat_map(pick).copied().max().unwrap_or(0);
        let widths = [largest(|cut| &cut.positions), largest(|cut| &cut.coordinates)].map(IndexWidth::default_for);
        let arrays = |(level, cut): (&Level, Cut)| {
            let store = |all: Vec<u64>, width| (!level.is_full()).then(|| indices::store(all.into_iter(), width));
            Ok(LevelArrays {
                positions: store(cut.positions, widths[0]).transpose()?,
                coordinates: store(cut.coordinates, widths[1]).transpose()?,
            })
        };
        let arrays = encoding.levels().iter().zip(levels).map(arrays).collect::<Result<Vec<_>>>()?;
        Tensor::assemble(&bounds.shape(), encoding.clone(), arrays, self.values_in(&runs)?).with_widths(target)
    }

    fn values_in(&self, runs: &[Range<usize>]) -> Result<Buffer<'a>> {
        match runs {
            [only] => Ok(self.values().slice(only.clone())),
            _ => Ok(join_runs(self.values().as_bytes(), self.element().bytes(), runs)?.freeze_as(self.element())),
        }
    }

    fn level_range(&self, level: &Level, bounds: &Bounds) -> Result<Range<usize>> {
        let (Range { start, end }, size) = (bounds.0[level.dimension].clone(), self.shape()[level.dimension]);
        match level.part {
            Part::Quotient(_) if start == end => Ok(0..0),
            Part::Quotient(side) => match side as usize {
                side if start % side == 0 && (end % side == 0 || end == size) => Ok(start / side..end.div_ceil(side)),
                side => Err(Error::data(format!("the window {bounds} cuts through blocks of {side}"))),
            },
            Part::Remainder(side) => Ok(0..side as usize),
            _ => Ok(start..end),
        }
    }
}

#[derive(Clone)]
struct Cut {
    positions: Vec<u64>,
    coordinates: Vec<u64>,
}

struct Cutter<'t> {
    source: &'t Tensor<'t>,
    /// The coordinates to keep in each level.
    ranges: Vec<Range<usize>>,
    /// The first of the last levels that are dense and kept whole, and how many values lie under one parent of theirs.
    tail: (usize, usize),
    levels: Vec<Cut>,
    runs: Vec<Range<usize>>,
    values: usize,
}

impl<'t> Cutter<'t> {
    fn new(source: &'t Tensor<'t>, ranges: Vec<Range<usize>>) -> Cutter<'t> {
        let levels = source.encoding().levels();
        let is_whole = |&at: &usize| levels[at].is_full() && ranges[at].len() == levels[at].size(source.shape());
        let first = levels.len() - (0..levels.len()).rev().take_while(is_whole).count();
        let tail = (first, ranges[first..].iter().map(Range::len).product());
        let levels = vec![Cut { positions: vec![0], coordinates: Vec::new() }; levels.len()];
        Cutter { source, ranges, tail, levels, runs: Vec::new(), values: 0 }
    }

    fn keep(&mut self, parents: Range<usize>) {
        let run = parents.start * self.tail.1..parents.end * self.tail.1;
        self.values += run.len();
        match self.runs.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => self.runs.extend(Some(run).filter(|run| !run.is_empty())),
        }
    }

    /// Copies the children that `parent` has in the level with this `number`.
    fn copy(&mut self, number: usize, parent: usize) {
        let (source, Range { start, end }) = (self.source, self.ranges[number].clone());
        let is_last = number + 1 == self.tail.0;
        let LevelArrays { positions: Some(positions), coordinates: Some(coordinates) } = &source.levels()[number]
        else {
            let first = parent * source.encoding().levels()[number].size(source.shape());
            return match is_last {
                true => self.keep(first + start..first + end),
                false => (first + start..first + end).for_each(|child| self.copy(number + 1, child)),
            };
        };
        let all = positions.index(parent) as usize..positions.index(parent + 1) as usize;
        let [first, last] = [start, end].map(|at| coordinates.first_at_least(all.clone(), at as u64));
        let local = |child| coordinates.index(child) - start as u64;
        if is_last {
            self.levels[number].coordinates.extend((first..last).map(local));
            self.keep(first..last);
        }
        for child in (first..last).filter(|_| !is_last) {
            let marks: SmallVec<[usize; 4]> = self.levels.iter().map(|cut| cut.positions.len()).collect();
            let before = self.values;
            self.copy(number + 1, child);
            if self.values > before {
                self.levels[number].coordinates.push(local(child));
            } else {
                self.levels.iter_mut().zip(marks).for_each(|(cut, mark)| cut.positions.truncate(mark));
            }
        }
        let cut = &mut self.levels[number];
        cut.positions.push(cut.coordinates.len() as u64);
    }
}
