//! The rows, blocks, diagonals and symmetry of a matrix, in time that is linear in its entries.

use std::sync::OnceLock;

use crate::memory::fallible;
use crate::system::host;
use crate::system::pool::run_tasks;
use crate::tensor::indices::{StoredIndex, for_index};
use crate::tensor::rows::Rows;
use crate::{ElementValue, Result};

/// The sides of the square blocks that are tried.
const SIDES: [u32; 5] = [2, 3, 4, 8, 16];

/// With fewer entries, threads would take longer to start than the counts.
const THREADS_FROM: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symmetry {
    Symmetric,
    Hermitian,
    Skew,
    /// The entries mirror each other, but their values do not.
    Pattern,
}

pub struct Structure {
    pub shortest_row: usize,
    pub longest_row: usize,
    pub empty_rows: u64,
    pub symmetry: Option<Symmetry>,
    /// For each side, how many blocks have an entry.
    pub blocks: [(u32, usize); SIDES.len()],
    pub diagonals: usize,
    /// Whether no group of four along a row has more than two entries.
    pub is_two_of_four: bool,
}

impl Structure {
    pub(super) fn of(rows: &Rows) -> Result<Structure> {
        for_index!(rows.columns.scalar(), K => Structure::with(rows, rows.columns.typed::<K>()))
    }

    fn with<K: StoredIndex>(rows: &Rows, columns: &[K]) -> Result<Structure> {
        let [height, width] = rows.shape;
        let diagonals = || {
            let mut distinct = Distinct::new(height + width, columns.len())?;
            rows.each()
                .try_for_each(|(row, own)| distinct.add(columns[own].iter().map(|own| own.widen() + height - row)))?;
            Ok(distinct.end_group())
        };
        let counts: [&(dyn Fn() -> Result<usize> + Sync); 6] = [
            &|| count_blocks::<K, { SIDES[0] }>(rows, columns),
            &|| count_blocks::<K, { SIDES[1] }>(rows, columns),
            &|| count_blocks::<K, { SIDES[2] }>(rows, columns),
            &|| count_blocks::<K, { SIDES[3] }>(rows, columns),
            &|| count_blocks::<K, { SIDES[4] }>(rows, columns),
            &diagonals,
        ];
        let (found, threads) =
            (counts.map(|_| OnceLock::new()), if columns.len() < THREADS_FROM { 1 } else { host::cores() });
        run_tasks(threads, counts.len(), &|task| _ = found[task].set(counts[task]()));
        let found = found.into_iter().filter_map(OnceLock::into_inner).collect::<Result<Vec<usize>>>()?;

        let (lengths, empty_rows) = (|| rows.each().map(|(_, own)| own.len()), height - rows.numbers.len() as u64);
        let has_three = |own: &[K]| own.windows(3).any(|three| three[0].widen() / 4 == three[2].widen() / 4);
        Ok(Structure {
            shortest_row: lengths().min().filter(|_| empty_rows == 0).unwrap_or(0),
            longest_row: lengths().max().unwrap_or(0),
            empty_rows,
            symmetry: if height == width { symmetry(rows, columns)? } else { None },
            blocks: std::array::from_fn(|at| (SIDES[at], found[at])),
            diagonals: found[SIDES.len()],
            is_two_of_four: !rows.each().any(|(_, own)| has_three(&columns[own])),
        })
    }
}

fn count_blocks<K: StoredIndex, const SIDE: u32>(rows: &Rows, columns: &[K]) -> Result<usize> {
    let side = u64::from(SIDE);
    let mut distinct = Distinct::new(rows.shape[1].div_ceil(side), columns.len())?;
    rows.bands(side).try_fold(0, |count, (_, own)| {
        distinct.add(columns[own].iter().map(|own| own.widen() / side)).map(|()| count + distinct.end_group())
    })
}

/// Counts the distinct keys in one group after another.
enum Distinct {
    /// For each key, the last group that had it.
    Stamped { stamps: Vec<u32>, group: u32, count: usize },
    /// Where there could be far more keys than there are entries.
    Sorted(Vec<u64>),
}

impl Distinct {
    fn new(keys: u64, entries: usize) -> Result<Distinct> {
        Ok(match keys <= entries as u64 + (1 << 16) && entries < u32::MAX as usize {
            true => Distinct::Stamped { stamps: fallible::zeros(keys as usize)?, group: 1, count: 0 },
            false => Distinct::Sorted(Vec::new()),
        })
    }

    fn add(&mut self, keys: impl ExactSizeIterator<Item = u64>) -> Result<()> {
        match self {
            Distinct::Stamped { stamps, group, count } => {
                let (stamps, group) = (&mut stamps[..], *group);
                *count += keys
                    .map(|key| usize::from(std::mem::replace(&mut stamps[key as usize], group) != group))
                    .sum::<usize>();
                Ok(())
            }
            Distinct::Sorted(all) => fallible::extend(all, keys),
        }
    }

    fn end_group(&mut self) -> usize {
        match self {
            Distinct::Stamped { group, count, .. } => {
                *group += 1;
                std::mem::take(count)
            }
            Distinct::Sorted(all) => {
                all.sort_unstable();
                all.dedup();
                all.drain(..).len()
            }
        }
    }
}

/// Going through the entries in order meets their mirror images in order within each row.
fn symmetry<K: StoredIndex>(rows: &Rows, columns: &[K]) -> Result<Option<Symmetry>> {
    let mut next = fallible::collect((0..rows.numbers.len()).map(|at| rows.places(at).start))?;
    let (is_full, mut holds) = (next.len() as u64 == rows.shape[0], [true; 3]);
    for (row, place) in rows.each().flat_map(|(row, places)| places.map(move |place| (row, place))) {
        let column = columns[place].widen();
        let at = if is_full { Some(column as usize) } else { rows.numbers.binary_search(&column).ok() };
        let Some(at) = at.filter(|&at| next[at] < rows.places(at).end && columns[next[at]].widen() == row) else {
            return Ok(None);
        };
        if column <= row && holds.contains(&true) {
            let found = relations(rows.values.value(place), rows.values.value(next[at]));
            holds = [0, 1, 2].map(|kind| holds[kind] && found[kind]);
        }
        next[at] += 1;
    }
    let kinds = [Symmetry::Symmetric, Symmetry::Hermitian, Symmetry::Skew].into_iter().zip(holds);
    Ok(kinds.filter(|own| own.1).map(|own| own.0).chain([Symmetry::Pattern]).next())
}

/// Whether two values are equal, conjugate and opposite.
fn relations(value: ElementValue, image: ElementValue) -> [bool; 3] {
    match (value, image, value.to_complex(), image.to_complex()) {
        (ElementValue::Integer(value), ElementValue::Integer(image), ..) => {
            [value == image, value == image, value == -image]
        }
        (.., value, image) if value.is_nan() && image.is_nan() => [true; 3],
        (.., value, image) => [value == image, value == image.conj(), value == -image],
    }
}
