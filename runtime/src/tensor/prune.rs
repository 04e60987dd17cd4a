//! Magnitude pruning: makes a tensor of weights sparse by keeping only its largest elements, its largest blocks, or the
//! largest few in each group (N:M).

use sparsec_dialects::{Encoding, MAX_BLOCK, Number};

use super::rows::RowEntries;
use crate::memory::fallible;
use crate::{ElementValue, Entries, Error, Result, Tensor};

/// A very tall result with more rows than this for each entry is stored as `dcsr`, and not as `csr`.
const MAX_ROWS_PER_ENTRY_IN_CSR: usize = 64;

/// A rule for which entries to keep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pruning {
    /// Keeps this fraction of the elements or, if `block` gives a height and a width, of a matrix's blocks.
    Density { density: f64, block: Option<[usize; 2]> },
    /// Keeps `kept` of every `group` neighbours along the last dimension.
    Groups { kept: usize, group: usize },
}

pub struct Pruned {
    pub entries: Entries,
    /// The result's Frobenius norm divided by the original's, or 1 if the original's is 0.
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

    /// Chooses the entries to keep. A zero is kept only as part of a kept block. Among equal magnitudes, the one that
    /// comes first in row-major order wins.
    pub fn apply(self, tensor: &Tensor) -> Result<Pruned> {
        self.check()?;
        let shape = tensor.shape();
        match self {
            _ if shape.is_empty() => return Err(Error::data("a scalar cannot be pruned")),
            _ if tensor.encoding().fill != Number::ZERO => {
                return Err(Error::unsupported("a tensor whose `implicitVal` is not 0 cannot be pruned"));
            }
            Pruning::Density { block: Some(_), .. } if shape.len() != 2 => {
                return Err(Error::data(format!("only a matrix can be pruned in blocks, but the shape is {shape:?}")));
            }
            _ => {}
        }
        let rows = RowEntries::of(tensor)?;
        let all_entries = 0..rows.values.len();
        if let Some(entry) = all_entries.clone().find(|&entry| !rows.magnitude(entry).is_finite()) {
            let Entries { coordinates, values, .. } = list_entries(&rows, shape, &[entry])?;
            let (value, at) = (values.value(0), coordinates.concat());
            return Err(Error::data(format!("the value {value} at {at:?} has no finite magnitude to prune by")));
        }
        // Magnitudes are scaled so that their squares cannot overflow. The scale is a power of two, so that it is exact
        // and equal sums stay equal. A square that underflows is raised to stay above 0, so that it is not taken for a
        // zero.
        let largest = all_entries.clone().fold(f64::MIN_POSITIVE, |largest, entry| largest.max(rows.magnitude(entry)));
        let scale = f64::from_bits(largest.to_bits() & f64::INFINITY.to_bits());
        let square = |entry: usize| match rows.magnitude(entry) {
            0.0 => 0.0,
            magnitude => (magnitude / scale).powi(2).max(f64::MIN_POSITIVE),
        };

        let mut is_kept = fallible::zeros::<bool>(all_entries.len())?;
        match self {
            Pruning::Density { density, block: None | Some([1, 1]) } => {
                let count = count_to_keep(density, rows.shape[0] as f64 * rows.shape[1] as f64);
                choose_largest(|entry| magnitude_key(&rows, entry), count, &mut is_kept, &mut Vec::new())?
            }
            Pruning::Density { density, block: Some(block) } => {
                choose_blocks(&rows, block, density, square, &mut is_kept)?
            }
            Pruning::Groups { kept, group } => choose_in_groups(&rows, [kept, group], &mut is_kept)?,
        }
        let kept_entries = fallible::true_indices(&is_kept)?;
        let (total, kept): (f64, f64) = (all_entries.map(square).sum(), kept_entries.iter().copied().map(square).sum());
        let norm_kept = if total > 0.0 { (kept / total).sqrt().abs() } else { 1.0 };
        Ok(Pruned { entries: list_entries(&rows, shape, &kept_entries)?, norm_kept })
    }

    /// Stores the kept `entries` in the format that suits this rule. Blocks and groups are filled up with zeros.
    pub fn pack(self, entries: Entries) -> Result<Tensor<'static>> {
        let (name, sizes) = match (self, &entries.shape[..]) {
            (Pruning::Groups { kept, group }, _) => ("nm", vec![kept as u32, group as u32]),
            (Pruning::Density { block: Some(block), .. }, _) if block != [1, 1] => {
                ("bsr", block.map(|side| side as u32).into())
            }
            _ => return pack_unstructured(entries),
        };
        let encoding = Encoding::sized(name, &sizes, entries.shape.len()).map_err(Error::limit)?;
        entries.into_tensor(&encoding).map_err(|error| error.at(format_args!("storing it as {encoding}")))
    }
}

/// Stores exactly these entries, with no zeros added: as `csr` or `dcsr` for a matrix, and otherwise as `coo`.
pub fn pack_unstructured(entries: Entries) -> Result<Tensor<'static>> {
    let name = match entries.shape[..] {
        [rows, _] if rows / MAX_ROWS_PER_ENTRY_IN_CSR > entries.values.len().max(1 << 14) => "dcsr",
        [_, _] => "csr",
        _ => "coo",
    };
    let encoding = Encoding::built_in(name, entries.shape.len()).map_err(Error::data)?;
    entries.into_tensor(&encoding)
}

/// An integer that orders entries as their magnitudes do, and is 0 for a zero.
#[inline]
fn magnitude_key(rows: &RowEntries, entry: usize) -> u64 {
    match rows.values.value(entry) {
        ElementValue::Integer(value) => value.unsigned_abs() as u64,
        _ => rows.magnitude(entry).to_bits(),
    }
}

/// `floor(density * count)`, nudged up so that it is right for the decimal that the user typed: 0.29 of 100 is 29, not
/// 28.
fn count_to_keep(density: f64, count: f64) -> usize {
    (density * count * (1.0 + 2.0 * f64::EPSILON)) as usize
}

/// Sets the flags of the `count` indices with the largest keys, preferring the earlier of equals. An index whose key is
/// 0 is never chosen.
fn choose_largest(key: impl Fn(usize) -> u64, count: usize, flags: &mut [bool], scratch: &mut Vec<u64>) -> Result<()> {
    let Some(last) = count.min(flags.len()).checked_sub(1) else { return Ok(()) };
    scratch.clear();
    fallible::extend(scratch, (0..flags.len()).map(&key))?;
    let (larger, &mut threshold, _) = scratch.select_nth_unstable_by(last, |left, right| right.cmp(left));
    let mut ties_left = if threshold > 0 { 1 + larger.iter().filter(|&&key| key == threshold).count() } else { 0 };
    for (flag, key) in flags.iter_mut().zip((0..).map(key)) {
        let is_a_tie = key == threshold && ties_left > 0;
        ties_left -= usize::from(is_a_tie);
        *flag = key > threshold || is_a_tie;
    }
    Ok(())
}

/// Sets `is_kept` for the entries of the blocks with the largest Frobenius norms. `square` gives an entry's squared
/// magnitude.
fn choose_blocks(
    rows: &RowEntries,
    block: [usize; 2],
    density: f64,
    square: impl Fn(usize) -> f64,
    is_kept: &mut [bool],
) -> Result<()> {
    let [height, width] = block.map(|side| side as u64);
    // Only the blocks that have entries are numbered, in row-major order. `squares` holds the squared norm of each.
    let (mut block_of_entry, mut squares, mut block_columns) =
        (fallible::with_capacity(is_kept.len())?, Vec::new(), Vec::new());
    for (_, entries) in rows.bands(height) {
        let block_column = |entry: usize| rows.columns.index(entry) / width;
        block_columns.clear();
        fallible::extend(&mut block_columns, entries.clone().map(block_column))?;
        block_columns.dedup();
        block_columns.sort_unstable();
        block_columns.dedup();
        let first_block = squares.len();
        fallible::extend(&mut squares, std::iter::repeat_n(0f64, block_columns.len()))?;
        for entry in entries {
            block_of_entry.push(first_block + block_columns.partition_point(|&column| column < block_column(entry)));
            squares[block_of_entry[entry]] += square(entry);
        }
    }
    let count = count_to_keep(density, rows.shape[0].div_ceil(height) as f64 * rows.shape[1].div_ceil(width) as f64);
    let mut flags = fallible::zeros(squares.len())?;
    choose_largest(|block_index| squares[block_index].to_bits(), count, &mut flags, &mut Vec::new())?;
    is_kept.iter_mut().zip(block_of_entry).for_each(|(keep, block_index): (_, usize)| *keep = flags[block_index]);
    Ok(())
}

/// Sets `is_kept` for the `kept` largest entries in each group of columns.
fn choose_in_groups(rows: &RowEntries, [kept, group]: [usize; 2], is_kept: &mut [bool]) -> Result<()> {
    let mut scratch = Vec::new();
    for (_, mut entries) in rows.nonempty_rows() {
        while !entries.is_empty() {
            let group_end = (rows.columns.index(entries.start) / group as u64 + 1) * group as u64;
            let in_group = entries.start
                ..rows.columns.first_at_least(entries.start..entries.end.min(entries.start + group), group_end);
            choose_largest(
                |offset| magnitude_key(rows, in_group.start + offset),
                kept,
                &mut is_kept[in_group.clone()],
                &mut scratch,
            )?;
            entries.start = in_group.end;
        }
    }
    Ok(())
}

/// The coordinates and values of the `chosen` entries, which must ascend. `shape` is that of the tensor that `rows`
/// views.
fn list_entries(rows: &RowEntries, shape: &[usize], chosen: &[usize]) -> Result<Entries> {
    let (mut flat_rows, mut remaining) = (fallible::with_capacity(chosen.len())?, chosen);
    for (row, row_entries) in rows.nonempty_rows() {
        let count = remaining.partition_point(|&entry| entry < row_entries.end);
        flat_rows.extend(std::iter::repeat_n(row, count));
        remaining = &remaining[count..];
    }
    let mut coordinates = vec![fallible::collect(chosen.iter().map(|&entry| rows.columns.index(entry)))?];
    for &size in shape[..shape.len() - 1].iter().rev() {
        let digits = flat_rows.iter_mut().map(|row| std::mem::replace(row, *row / size as u64) % size as u64);
        coordinates.insert(0, fallible::collect(digits)?);
    }
    Ok(Entries { shape: shape.to_vec(), coordinates, values: rows.values.gather(chosen)? })
}
