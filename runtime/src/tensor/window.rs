//! Copies a window out of a tensor. A *window* is a box: a range of coordinates in each dimension. Slicing uses
//! windows, and so do the simulated accelerators, to give each tile its part of an operand.
//!
//! The levels are copied directly, with a binary search for each range of coordinates, so the entries outside the
//! window are never read.

use std::ops::Range;

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, IndexWidth, Level, Part};

use super::buffer::indices;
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

    /// A box within this one. `parts` gives its start, relative to this box's start, and its size in each dimension. It
    /// is clipped to this box.
    pub fn sub_box(&self, parts: impl IntoIterator<Item = (i64, i64)>) -> Bounds {
        let narrow = |(range, (from, size)): (&Range<usize>, (i64, i64))| {
            let clip = |offset: i64| range.start + offset.clamp(0, range.len() as i64) as usize;
            clip(from)..clip(from.saturating_add(size.max(0)))
        };
        Bounds(self.0.iter().zip(parts).map(narrow).collect())
    }

    /// The box clipped to a tensor of this `shape`.
    pub fn within(&self, shape: &[usize]) -> Bounds {
        Bounds(self.0.iter().zip(shape).map(|(range, &size)| range.start.min(size)..range.end.min(size)).collect())
    }

    pub fn overlaps(&self, other: &Bounds) -> bool {
        self.0.iter().zip(&other.0).all(|(left, right)| left.start.max(right.start) < left.end.min(right.end))
    }

    /// The maximal contiguous ranges of positions that the box covers in a row-major tensor of this `shape`, in order.
    pub fn runs(&self, shape: &[usize]) -> Vec<Range<usize>> {
        if self.0.iter().any(Range::is_empty) {
            return Vec::new();
        }
        let Some(last_cut) = (0..shape.len()).rfind(|&dimension| self.0[dimension].len() < shape[dimension]) else {
            return std::iter::once(0..shape.iter().product()).collect();
        };
        let mut rows = vec![0];
        for (range, size) in self.0[..last_cut].iter().zip(shape) {
            rows = rows.iter().flat_map(|row| range.clone().map(move |coordinate| row * size + coordinate)).collect();
        }
        let (inner_size, cut_range): (usize, _) = (shape[last_cut + 1..].iter().product(), &self.0[last_cut]);
        rows.iter()
            .map(|row| {
                (row * shape[last_cut] + cut_range.start) * inner_size
                    ..(row * shape[last_cut] + cut_range.end) * inner_size
            })
            .collect()
    }
}

/// Prints as `[0..4, 8..16]`.
impl std::fmt::Display for Bounds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// Concatenates these `runs` of an array whose elements each have `element_bytes` bytes. The runs count elements.
pub fn join_runs(bytes: &[u8], element_bytes: usize, runs: &[Range<usize>]) -> Result<BufferMut<u8>> {
    let mut joined = BufferMut::zeroed(runs.iter().map(Range::len).sum::<usize>() * element_bytes)?;
    let mut unfilled = &mut joined[..];
    for run in runs {
        let destination = unfilled.split_off_mut(..run.len() * element_bytes).expect("the lengths add up");
        destination.copy_from_slice(&bytes[run.start * element_bytes..run.end * element_bytes]);
    }
    Ok(joined)
}

impl<'a> Tensor<'a> {
    /// The part of the tensor inside `bounds`, with coordinates that start from 0 and with the index widths of
    /// `target`. The format must satisfy [`Encoding::has_windows`], and the bounds must lie inside the tensor.
    pub fn window(&self, bounds: &Bounds, target: &Encoding) -> Result<Tensor<'a>> {
        let encoding = self.encoding();
        if encoding.is_dense() {
            return Tensor::dense(&bounds.shape(), self.values_in(&bounds.runs(self.shape()))?);
        }
        let ranges = encoding.levels().iter().map(|level| self.level_range(level, bounds)).collect::<Result<_>>()?;
        let mut copier = WindowCopier::new(self, ranges);
        copier.copy(0, 0);
        let WindowCopier { levels, runs, .. } = copier;
        let largest = |pick: fn(&WindowLevel) -> &Vec<u64>| levels.iter().flat_map(pick).copied().max().unwrap_or(0);
        let widths =
            [largest(|copied| &copied.positions), largest(|copied| &copied.coordinates)].map(IndexWidth::default_for);
        let arrays = |(level, copied): (&Level, WindowLevel)| {
            let store = |array: Vec<u64>, width| (!level.is_full()).then(|| indices::store(array.into_iter(), width));
            Ok(LevelArrays {
                positions: store(copied.positions, widths[0]).transpose()?,
                coordinates: store(copied.coordinates, widths[1]).transpose()?,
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

    /// The range of a level's coordinates that `bounds` covers. It is an error if the bounds cut through a block.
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

/// The arrays of one level of the window, while they are being built.
#[derive(Clone)]
struct WindowLevel {
    positions: Vec<u64>,
    coordinates: Vec<u64>,
}

/// Walks down the levels of a tensor, and collects the index arrays and the runs of values that lie in a window.
struct WindowCopier<'t> {
    source: &'t Tensor<'t>,
    /// The coordinates to keep in each level.
    ranges: Vec<Range<usize>>,
    /// The first of the trailing levels that are dense and kept whole. They are not walked, since their values are
    /// contiguous.
    tail_start: usize,
    /// The number of values under one parent of level `tail_start`.
    tail_size: usize,
    levels: Vec<WindowLevel>,
    /// The ranges of the source's values that are kept, and their total length.
    runs: Vec<Range<usize>>,
    value_count: usize,
}

impl<'t> WindowCopier<'t> {
    fn new(source: &'t Tensor<'t>, ranges: Vec<Range<usize>>) -> WindowCopier<'t> {
        let levels = source.encoding().levels();
        let is_whole = |&level_index: &usize| {
            levels[level_index].is_full() && ranges[level_index].len() == levels[level_index].size(source.shape())
        };
        let tail_start = levels.len() - (0..levels.len()).rev().take_while(is_whole).count();
        let tail_size = ranges[tail_start..].iter().map(Range::len).product();
        let levels = vec![WindowLevel { positions: vec![0], coordinates: Vec::new() }; levels.len()];
        WindowCopier { source, ranges, tail_start, tail_size, levels, runs: Vec::new(), value_count: 0 }
    }

    /// Keeps all the values under these positions of the last level that is walked.
    fn keep(&mut self, parents: Range<usize>) {
        let run = parents.start * self.tail_size..parents.end * self.tail_size;
        self.value_count += run.len();
        match self.runs.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => self.runs.extend(Some(run).filter(|run| !run.is_empty())),
        }
    }

    /// Copies the children of `parent` in level `level_index` that lie in the window, with everything under them.
    fn copy(&mut self, level_index: usize, parent: usize) {
        let (source, Range { start, end }) = (self.source, self.ranges[level_index].clone());
        let is_last = level_index + 1 == self.tail_start;
        let LevelArrays { positions: Some(positions), coordinates: Some(coordinates) } = &source.levels()[level_index]
        else {
            let first = parent * source.encoding().levels()[level_index].size(source.shape());
            return match is_last {
                true => self.keep(first + start..first + end),
                false => (first + start..first + end).for_each(|child| self.copy(level_index + 1, child)),
            };
        };
        let children = positions.index(parent) as usize..positions.index(parent + 1) as usize;
        let [first, children_end] =
            [start, end].map(|coordinate| coordinates.first_at_least(children.clone(), coordinate as u64));
        let window_coordinate = |child| coordinates.index(child) - start as u64;
        if is_last {
            self.levels[level_index].coordinates.extend((first..children_end).map(window_coordinate));
            self.keep(first..children_end);
        }
        for child in (first..children_end).filter(|_| !is_last) {
            let saved_lengths: SmallVec<[usize; 4]> = self.levels.iter().map(|copied| copied.positions.len()).collect();
            let values_before = self.value_count;
            self.copy(level_index + 1, child);
            if self.value_count > values_before {
                self.levels[level_index].coordinates.push(window_coordinate(child));
            } else {
                // Nothing under this child is in the window, so the positions that it added are taken back.
                self.levels
                    .iter_mut()
                    .zip(saved_lengths)
                    .for_each(|(copied, length)| copied.positions.truncate(length));
            }
        }
        let copied = &mut self.levels[level_index];
        copied.positions.push(copied.coordinates.len() as u64);
    }
}
