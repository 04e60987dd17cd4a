//! Parses, on several threads, the list of entries that follows the header of a `.mtx` or `.tns` file.
//!
//! Each thread takes the next block of lines from the stream, parses it, and waits until all earlier blocks have been
//! merged before it appends its entries. So the text is never in memory all at once. The arrays grow as entries arrive,
//! so a false count in a header cannot cause a large allocation.

mod axes;
mod block;
mod element_type;

use std::sync::{Condvar, Mutex, PoisonError};

use sparsec_dialects::{Reason, Scalar};

pub use self::axes::CoordinateArrays;
pub(super) use self::axes::for_coordinate_arrays;
use self::block::ParsedBlock;
use super::number::{TextNumber, for_number};
use super::stream::TextStream;
use super::text::Lines;
use crate::memory::fallible;
use crate::system::host;
use crate::system::pool::run_tasks;
use crate::{Buffer, Error, Result};

/// More threads than this would only wait for the stream.
const MAX_THREADS: usize = 16;

/// What each entry's line holds: one coordinate for each dimension of `shape`, and then a value.
pub struct EntrySyntax<'a> {
    pub shape: &'a [usize],
    /// The index base, which is subtracted from each coordinate. `None` if it is not known yet: then nothing is
    /// subtracted, and a coordinate may be anything from 0 to the dimension's size inclusive.
    pub base: Option<u64>,
    /// How many fields the value takes: 0 for a pattern (every value is 1), 1, or 2 for a real and an imaginary part.
    pub value_fields: usize,
    /// The element type, unless the spelling of the values needs another (see [`element_type`]).
    pub default_type: Scalar,
    /// The number of entries that the header declares, if it declares one.
    pub count: Option<usize>,
}

/// A file's entries in the order in which it lists them.
pub struct EntryList {
    pub axes: CoordinateArrays,
    pub values: Buffer<'static>,
}

/// Reads all entries: first from `after_header`, the lines that were taken from the stream along with the header, and
/// then from `stream`.
pub fn read(mut stream: TextStream, after_header: Lines, layout: &EntrySyntax) -> Result<EntryList> {
    stream.put_back(after_header.rest);
    let listing = for_number!(layout.default_type, T => read_as::<T>(stream, after_header.number, layout))?;
    match layout.count.filter(|&count| count != listing.values.len()) {
        Some(count) => Err(Error::data(format!(
            "the header declares {count} entries, but the file ends after {}",
            listing.values.len()
        ))),
        None => Ok(listing),
    }
}

/// The entries of the blocks that have been appended so far. `T` is the default element type.
struct MergedBlocks<T> {
    /// How many blocks have been appended, which is also the index of the block whose turn it is.
    blocks: usize,
    /// How many lines of the file those blocks and the header cover.
    lines: usize,
    axes: CoordinateArrays,
    values: Vec<T>,
    /// The values of each block that needed a type other than `T`, with the position in `values` where zeros reserve
    /// their place.
    other_typed: Vec<(usize, Buffer<'static>)>,
    /// The first error in file order. Once it is set, every thread stops.
    error: Option<Error>,
}

/// A guard that records an error and wakes the other threads if its thread panics, so that they do not wait for ever.
struct WakeOnPanic<'a, T>(&'a Mutex<MergedBlocks<T>>, &'a Condvar);

impl<T> Drop for WakeOnPanic<'_, T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).error =
                Some(Error::data("the reader has failed").because(Reason::Bug));
            self.1.notify_all();
        }
    }
}

/// Reads the entries with `T` as the default element type. `lines` is how many lines of the file come before them.
fn read_as<T: TextNumber>(stream: TextStream, lines: usize, layout: &EntrySyntax) -> Result<EntryList> {
    let axes = CoordinateArrays::new(layout.shape.len());
    let merged = Mutex::new(MergedBlocks::<T> {
        blocks: 0,
        lines,
        axes,
        values: Vec::new(),
        other_typed: Vec::new(),
        error: None,
    });
    let threads = if stream.has_ended() { 1 } else { host::cores().min(MAX_THREADS) };
    let (stream, block_appended) = (Mutex::new((stream, 0)), Condvar::new());
    run_tasks(threads, threads, &|_| {
        let (mut block, _wake_on_panic) = (Vec::new(), WakeOnPanic(&merged, &block_appended));
        loop {
            let mut guard = stream.lock().unwrap_or_else(PoisonError::into_inner);
            let (stream, next_index) = &mut *guard;
            let (read, block_index) = (stream.next_block(&mut block), *next_index);
            if read.is_ok() && block.is_empty() {
                return;
            }
            *next_index += 1;
            drop(guard);
            let parsed = read.map(|()| ParsedBlock::parse(Lines::new(&block), layout, None).ok());

            let merged = merged.lock().unwrap_or_else(PoisonError::into_inner);
            let mut merged = block_appended
                .wait_while(merged, |state| state.blocks < block_index && state.error.is_none())
                .unwrap_or_else(PoisonError::into_inner);
            if merged.error.is_none() {
                let parsed = parsed.map_err(|error| error.at(format_args!("after line {}", merged.lines)));
                merged.error = parsed.and_then(|parsed| merged.append(parsed, &block, layout)).err();
            }
            merged.blocks += 1;
            block_appended.notify_all();
            if merged.error.is_some() {
                return;
            }
        }
    });
    merged.into_inner().unwrap_or_else(PoisonError::into_inner).finish()
}

impl<T: TextNumber> MergedBlocks<T> {
    /// Appends the entries of `block`. If it failed to parse (`parsed` is `None`), or has more entries than the header
    /// allows, it is parsed again to get an error with the right line number, which was not known the first time.
    fn append(&mut self, parsed: Option<ParsedBlock>, block: &[u8], layout: &EntrySyntax) -> Result<()> {
        let remaining = layout.count.map(|count| count - self.values.len());
        let Some(parsed) = parsed.filter(|parsed| remaining.is_none_or(|remaining| parsed.values.len() <= remaining))
        else {
            let reparsed = ParsedBlock::parse(Lines { rest: block, number: self.lines }, layout, remaining);
            return Err(reparsed.err().expect("the same text has the same fault"));
        };
        self.lines += parsed.lines;
        self.axes.append(&parsed.coordinates)?;
        if let Some(values) = parsed.values.as_slice::<T>() {
            return fallible::extend(&mut self.values, values.iter().copied());
        }
        self.other_typed.push((self.values.len(), parsed.values.clone()));
        fallible::extend(&mut self.values, std::iter::repeat_n(T::default(), parsed.values.len()))
    }

    /// Gives all the values one element type: the first that holds them all, among the candidates that the blocks'
    /// types suggest.
    fn finish(self) -> Result<EntryList> {
        let MergedBlocks { axes, values, other_typed, error, .. } = self;
        error.map_or(Ok(()), Err)?;
        let has = |scalar| other_typed.iter().any(|(_, values)| values.scalar() == scalar);
        let types: &[Scalar] = match T::SCALAR {
            _ if other_typed.is_empty() => return Ok(EntryList { axes, values: Buffer::from_vec(values) }),
            _ if has(Scalar::C128) => &[Scalar::C128],
            _ if has(Scalar::Bool) => &[Scalar::Bool],
            Scalar::F64 => &[Scalar::I64, Scalar::U64, Scalar::F64],
            _ => &[Scalar::U64],
        };
        let default_typed = Buffer::borrowed(&values);
        let attempts =
            types.iter().map(|&scalar| for_number!(scalar, U => merge_values::<U>(&default_typed, &other_typed)));
        let mut last_error = None;
        for attempt in attempts {
            match attempt {
                Ok(values) => return Ok(EntryList { axes, values }),
                Err(error) => last_error = Some(error),
            }
        }
        Err(last_error.expect("some type was tried"))
    }
}

/// Converts all values to `U`, with each run of `other_typed` values over its placeholders in `default_typed`.
fn merge_values<U: TextNumber>(
    default_typed: &Buffer,
    other_typed: &[(usize, Buffer<'static>)],
) -> Result<Buffer<'static>> {
    let mut merged = fallible::zeros::<U>(default_typed.len())?;
    for (first, values) in
        [(0, default_typed)].into_iter().chain(other_typed.iter().map(|(first, values)| (*first, values)))
    {
        for (offset, slot) in merged[first..][..values.len()].iter_mut().enumerate() {
            let value = values.value(offset);
            *slot = U::from_value(value).ok_or_else(|| {
                Error::data(format!("entry {}: {value} is not {}, as others are", first + offset + 1, U::DESCRIPTION))
            })?;
        }
    }
    Ok(Buffer::from_vec(merged))
}
