//! Works out which elements a format stores, given the entries that it must hold. Blocks, diagonals, dense levels and
//! N:M groups all store padding beside the entries.

use std::collections::BTreeMap;

use super::value::Value;
use super::{Cell, Presence};
use crate::model::{Format, Level, LevelKind, Part, Point, flat, points};

/// Whether a format can hold a tensor's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Fits,
    /// It depends on rounding, or on how much padding the compiler adds.
    Unclear,
    Refused,
}

fn level_size(level: &Level, shape: &[usize]) -> usize {
    match level.part {
        Part::Whole => shape[level.axis],
        Part::Quotient(block) => shape[level.axis].div_ceil(block),
        Part::Remainder(block) => block,
        Part::Diagonal(other) => shape[level.axis] + shape[other],
    }
}

fn coordinate(level: &Level, point: &[usize], shape: &[usize]) -> usize {
    let along_axis = point[level.axis];
    match level.part {
        Part::Whole => along_axis,
        Part::Quotient(block) => along_axis / block,
        Part::Remainder(block) => along_axis % block,
        Part::Diagonal(other) => point[other] + shape[level.axis] - along_axis,
    }
}

/// A point's coordinates in the first `depth` levels.
pub fn prefix(format: &Format, depth: usize, point: &[usize], shape: &[usize]) -> Point {
    format.levels[..depth].iter().map(|level| coordinate(level, point, shape)).collect()
}

/// Marks the rest of each block, diagonal, dense level and N:M group as present in the row-major `cells`.
pub fn complete(format: &Format, shape: &[usize], cells: &mut [Cell]) -> Fit {
    let is_listed = |level: &Level| !level.is_dense() && !matches!(level.kind, LevelKind::Structured(_));
    let depth = format.levels.iter().rposition(is_listed).map_or(0, |last| last + 1);
    // A "listed" level is one that stores only some of its coordinates. Everything under one position of the last such
    // level is stored together, or not at all.
    let mut presence_of: BTreeMap<Point, Presence> = BTreeMap::new();
    for (point, cell) in points(shape).zip(&*cells).filter(|(_, cell)| cell.presence != Presence::Absent) {
        let known = presence_of.entry(prefix(format, depth, &point, shape)).or_insert(cell.presence);
        *known = cell.presence.max(*known);
    }
    let parent = |point: &Point| match depth {
        0 => Presence::Present,
        _ => presence_of.get(&prefix(format, depth, point, shape)).copied().unwrap_or(Presence::Absent),
    };
    let mut fit = widths_fit(format, shape, &presence_of, depth);
    let Some(kept) = format.kept_per_group() else {
        points(shape).zip(cells).for_each(|(point, cell)| cell.presence = parent(&point));
        return fit;
    };
    let mut groups: BTreeMap<Point, (Presence, Vec<usize>)> = BTreeMap::new();
    for point in points(shape) {
        let group = groups.entry(prefix(format, format.levels.len() - 1, &point, shape));
        group.or_insert((parent(&point), Vec::new())).1.push(flat(&point, shape));
    }
    for (parent, members) in groups.values().filter(|group| group.0 != Presence::Absent) {
        fit = fit.max(fill_group(kept, *parent, members, cells));
    }
    fit
}

/// Pads one N:M group with its first zeros, until it stores `kept` elements. `members` are the offsets of the group's
/// cells.
fn fill_group(kept: usize, parent: Presence, members: &[usize], cells: &mut [Cell]) -> Fit {
    let is_nonzero = |cell: Cell| cell.value.equals(Value::ZERO).map(|is_zero| !is_zero);
    let count = |wanted| members.iter().filter(|&&member| is_nonzero(cells[member]) == wanted).count();
    let (nonzeros, doubtful) = (count(Some(true)), count(None));
    if nonzeros + doubtful > kept {
        return if nonzeros > kept { Fit::Refused } else { Fit::Unclear };
    }
    // The manual does not say whether a zero that was an entry stays stored, or is treated like any other padding.
    let has_zero_entry = members
        .iter()
        .any(|&member| cells[member].presence != Presence::Absent && is_nonzero(cells[member]) != Some(true));
    let mut room = kept - nonzeros;
    for &member in members {
        let cell = &mut cells[member];
        if is_nonzero(*cell) == Some(true) {
            continue;
        }
        cell.presence = match room {
            _ if has_zero_entry && nonzeros < kept => Presence::Optional,
            0 => Presence::Absent,
            _ => parent,
        };
        room = room.saturating_sub(1);
    }
    Fit::Fits
}

/// Whether the positions and coordinates fit the format's index widths. `listed` has a key for each position of level
/// `depth - 1`: its coordinates in the first `depth` levels.
fn widths_fit(format: &Format, shape: &[usize], listed: &BTreeMap<Point, Presence>, depth: usize) -> Fit {
    let largest = |bits: Option<u32>| (u64::MAX >> (64 - bits.unwrap_or(64))) as usize;
    let (positions, coordinates) = (largest(format.position_bits), largest(format.coordinate_bits));
    let mut fit = Fit::Fits;
    let mut capacity = 1usize;
    for (level_index, level) in format.levels[..depth].iter().enumerate() {
        capacity = capacity.saturating_mul(level_size(level, shape));
        let max_count =
            if format.levels.iter().any(|level| level.kind == LevelKind::Padded) { capacity } else { listed.len() };
        if !level.is_dense() && max_count > positions {
            fit = fit.max(Fit::Unclear);
        }
        for (_, &presence) in listed.iter().filter(|(at, _)| !level.is_dense() && at[level_index] > coordinates) {
            let is_certain = presence == Presence::Present && !matches!(level.part, Part::Diagonal(_));
            fit = fit.max(if is_certain { Fit::Refused } else { Fit::Unclear });
        }
    }
    let certain = listed.values().filter(|&&presence| presence == Presence::Present).count();
    if certain > positions { Fit::Refused } else { fit }
}
