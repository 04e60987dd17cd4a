//! Pruning by magnitude.

use sparsec_dialects::{Encoding, MAX_BLOCK, Number};

use super::rows::Rows;
use crate::memory::fallible;
use crate::{ElementValue, Entries, Error, Result, Tensor};

/// With fewer entries than one for this many rows, a result is `dcsr`.
const ROWS_FOR_AN_ENTRY: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pruning {
    /// Keeps this share of the elements, or of the blocks of a matrix.
    Density { density: f64, block: Option<[usize; 2]> },
    /// Keeps some of each group along the last dimension.
    Groups { kept: usize, group: usize },
}

pub struct Pruned {
    pub entries: Entries,
    /// The result's Frobenius norm over the original's, or 1 if that is 0.
    pub norm_kept: f64,
}

impl Pruning {
    pub fn check(self) -> Result<()> {
        let is_a_side = |side: &usize| (1..=MAX_BLOCK as usize).contains(side);
        match self {
            Pruning::Density { density, .. } if !(0.0..=1.0).contains(&density) => {
                Err(Error::data(format!("the density must be from 0 to 1, not {density}")))
            }
            Pruning::Density { block: Some(block), .. } if !block.iter().all(is_a_side) => {
                Err(Error::data(format!("the sides of a block must be from 1 to {MAX_BLOCK}, not {block:?}")))
            }
            Pruning::Groups { kept, group } if !is_a_side(&group) || !(1..=group).contains(&kept) => {
                Err(Error::data(format!("N:M needs 1 <= N <= M <= {MAX_BLOCK}, not {kept}:{group}")))
            }
            _ => Ok(()),
        }
    }

    /// Zeros are never kept for their own sake. Of equals, the earlier in row-major order is.
    pub fn apply(self, tensor: &Tensor) -> Result<Pruned> {
        self.check()?;
        let shape = tensor.shape();
        match self {
            _ if shape.is_empty() => return Err(Error::data("a scalar cannot be pruned")),
            _ if tensor.encoding().fill != Number::ZERO => {
                return Err(Error::data("a tensor whose `implicitVal` is not 0 cannot be pruned"));
            }
            Pruning::Density { block: Some(_), .. } if shape.len() != 2 => {
                return Err(Error::data(format!("only a matrix can be pruned in blocks, but the shape is {shape:?}")));
            }
            _ => {}
        }
        let rows = Rows::of(tensor)?;
        let all = 0..rows.values.len();
        if let Some(place) = all.clone().find(|&place| !rows.magnitude(place).is_finite()) {
            let Entries { coordinates, values, .. } = entries(&rows, shape, &[place])?;
            let (value, at) = (values.value(0), coordinates.concat());
            return Err(Error::data(format!("the value {value} at {at:?} has no finite magnitude to prune by")));
        }
        // Dividing by a power of two keeps squares from overflowing, and equal sums equal. No entry's square may vanish.
        let largest = all.clone().fold(f64::MIN_POSITIVE, |all, place| all.max(rows.magnitude(place)));
        let unit = f64::from_bits(largest.to_bits() & f64::INFINITY.to_bits());
        let square = |place: usize| match rows.magnitude(place) {
            0.0 => 0.0,
            magnitude => (magnitude / unit).powi(2).max(f64::MIN_POSITIVE),
        };

        let mut keeps = fallible::zeros::<bool>(all.len())?;
        match self {
            Pruning::Density { density, block: None | Some([1, 1]) } => {
                let count = share(density, rows.shape[0] as f64 * rows.shape[1] as f64);
                choose_largest(|place| key(&rows, place), count, &mut keeps, &mut Vec::new())?
            }
            Pruning::Density { density, block: Some(block) } => {
                choose_blocks(&rows, block, density, square, &mut keeps)?
            }
            Pruning::Groups { kept, group } => choose_in_groups(&rows, [kept, group], &mut keeps)?,
        }
        let places = fallible::places_of(&keeps)?;
        let (all, kept): (f64, f64) = (all.map(square).sum(), places.iter().copied().map(square).sum());
        let norm_kept = if all > 0.0 { (kept / all).sqrt().abs() } else { 1.0 };
        Ok(Pruned { entries: entries(&rows, shape, &places)?, norm_kept })
    }

    /// The entries that it has kept, in the format that suits it. Blocks and groups are filled with zeros.
    pub fn pack(self, entries: Entries) -> Result<Tensor<'static>> {
        let (name, sizes) = match (self, &entries.shape[..]) {
            (Pruning::Groups { kept, group }, _) => ("nm", vec![kept as u32, group as u32]),
            (Pruning::Density { block: Some(block), .. }, _) if block != [1, 1] => {
                ("bsr", block.map(|side| side as u32).into())
            }
            _ => return pack_plainly(entries),
        };
        let encoding = Encoding::sized(name, &sizes, entries.shape.len()).map_err(Error::data)?;
        entries.into_tensor(&encoding).map_err(|error| error.at(format_args!("storing it as {encoding}")))
    }
}

/// A tensor of these entries and no others.
pub fn pack_plainly(entries: Entries) -> Result<Tensor<'static>> {
    let name = match entries.shape[..] {
        [rows, _] if rows / ROWS_FOR_AN_ENTRY > entries.values.len().max(1 << 14) => "dcsr",
        [_, _] => "csr",
        _ => "coo",
    };
    let encoding = Encoding::built_in(name, entries.shape.len()).map_err(Error::data)?;
    entries.into_tensor(&encoding)
}

/// A number that orders entries as their magnitudes do, and is 0 for a zero.
#[inline]
fn key(rows: &Rows, place: usize) -> u64 {
    match rows.values.value(place) {
        ElementValue::Integer(value) => value.unsigned_abs() as u64,
        _ => rows.magnitude(place).to_bits(),
    }
}

/// `floor(density x count)`, as it is for the decimal that was typed: 0.29 of 100 is 29.
fn share(density: f64, count: f64) -> usize {
    (density * count * (1.0 + 2.0 * f64::EPSILON)) as usize
}

/// Sets up to `count` of the `flags`: those whose places have the largest keys that are not 0.
fn choose_largest(key: impl Fn(usize) -> u64, count: usize, flags: &mut [bool], scratch: &mut Vec<u64>) -> Result<()> {
    let Some(last) = count.min(flags.len()).checked_sub(1) else { return Ok(()) };
    scratch.clear();
    fallible::extend(scratch, (0..flags.len()).map(&key))?;
    let (larger, &mut least, _) = scratch.select_nth_unstable_by(last, |left, right| right.cmp(left));
    let mut ties = if least > 0 { 1 + larger.iter().filter(|&&own| own == least).count() } else { 0 };
    for (flag, key) in flags.iter_mut().zip((0..).map(key)) {
        let is_a_tie = key == least && ties > 0;
        ties -= usize::from(is_a_tie);
        *flag = key > least || is_a_tie;
    }
    Ok(())
}

fn choose_blocks(
    rows: &Rows,
    block: [usize; 2],
    density: f64,
    square: impl Fn(usize) -> f64,
    keeps: &mut [bool],
) -> Result<()> {
    let [height, width] = block.map(|side| side as u64);
    // Each entry's block, among those that have entries.
    let (mut numbers, mut squares, mut present) = (fallible::with_capacity(keeps.len())?, Vec::new(), Vec::new());
    for (_, places) in rows.bands(height) {
        let column = |place: usize| rows.columns.index(place) / width;
        present.clear();
        fallible::extend(&mut present, places.clone().map(column))?;
        present.dedup();
        present.sort_unstable();
        present.dedup();
        let first = squares.len();
        fallible::extend(&mut squares, std::iter::repeat_n(0f64, present.len()))?;
        for place in places {
            numbers.push(first + present.partition_point(|&own| own < column(place)));
            squares[numbers[place]] += square(place);
        }
    }
    let count = share(density, rows.shape[0].div_ceil(height) as f64 * rows.shape[1].div_ceil(width) as f64);
    let mut flags = fallible::zeros(squares.len())?;
    choose_largest(|number| squares[number].to_bits(), count, &mut flags, &mut Vec::new())?;
    keeps.iter_mut().zip(numbers).for_each(|(keep, number): (_, usize)| *keep = flags[number]);
    Ok(())
}

fn choose_in_groups(rows: &Rows, [kept, group]: [usize; 2], keeps: &mut [bool]) -> Result<()> {
    let mut scratch = Vec::new();
    for (_, mut places) in rows.each() {
        while !places.is_empty() {
            let next = (rows.columns.index(places.start) / group as u64 + 1) * group as u64;
            let own =
                places.start..rows.columns.first_at_least(places.start..places.end.min(places.start + group), next);
            choose_largest(|at| key(rows, own.start + at), kept, &mut keeps[own.clone()], &mut scratch)?;
            places.start = own.end;
        }
    }
    Ok(())
}

/// The entries at `places`, which ascend, in a tensor of this `shape`.
fn entries(rows: &Rows, shape: &[usize], places: &[usize]) -> Result<Entries> {
    let (mut numbers, mut rest) = (fallible::with_capacity(places.len())?, places);
    for (row, own) in rows.each() {
        let count = rest.partition_point(|&place| place < own.end);
        numbers.extend(std::iter::repeat_n(row, count));
        rest = &rest[count..];
    }
    let mut coordinates = vec![fallible::collect(places.iter().map(|&place| rows.columns.index(place)))?];
    for &size in shape[..shape.len() - 1].iter().rev() {
        let digits = numbers.iter_mut().map(|number| std::mem::replace(number, *number / size as u64) % size as u64);
        coordinates.insert(0, fallible::collect(digits)?);
    }
    Ok(Entries { shape: shape.to_vec(), coordinates, values: rows.values.gather(places)? })
}
