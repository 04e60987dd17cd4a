//! The lines of entries that follow a header.
//!
//! Each thread takes the next block of the stream, parses it into a `piece`, and waits its turn to append that. So the text is
//! never held whole, and arrays grow with the file: a header's count allocates nothing. The `axes` hold the coordinates.

mod axes;
mod piece;

use std::sync::{Condvar, Mutex, PoisonError};

use sparsec_dialects::Scalar;

pub use self::axes::Axes;
pub(super) use self::axes::for_axes;
use self::piece::Piece;
use super::number::{Number, for_number};
use super::stream::Stream;
use super::text::Lines;
use crate::memory::fallible;
use crate::system::host;
use crate::system::pool::run_tasks;
use crate::{Buffer, Error, Result};

/// With more, the threads would only wait for the stream.
const MAX_THREADS: usize = 16;

/// What each line holds: coordinates, and then a value.
pub struct Layout<'a> {
    pub shape: &'a [usize],
    /// What is taken off each coordinate. With `None` nothing is, and it may be from 0 to its size.
    pub base: Option<u64>,
    /// With none the value is 1, and two are the parts of a complex number.
    pub value_fields: usize,
    /// The type of the values, unless their spelling calls for another.
    pub usual: Scalar,
    /// How many lines a header has declared.
    pub count: Option<usize>,
}

pub struct Listing {
    pub axes: Axes,
    pub values: Buffer<'static>,
}

/// Reads the `rest` of the head, and then of the `stream`.
pub fn read(mut stream: Stream, rest: Lines, layout: &Layout) -> Result<Listing> {
    stream.put_back(rest.rest);
    let listing = for_number!(layout.usual, T => read_as::<T>(stream, rest.number, layout))?;
    match layout.count.filter(|&count| count != listing.values.len()) {
        Some(count) => Err(Error::data(format!(
            "the header declares {count} entries, but the file ends after {}",
            listing.values.len()
        ))),
        None => Ok(listing),
    }
}

/// The pieces so far.
struct Joined<T> {
    blocks: usize,
    lines: usize,
    axes: Axes,
    values: Vec<T>,
    /// The values of another type, each run with the place where `values` has room for it.
    unusual: Vec<(usize, Buffer<'static>)>,
    fault: Option<Error>,
}

/// Keeps the other threads from waiting for one that has panicked.
struct Release<'a, T>(&'a Mutex<Joined<T>>, &'a Condvar);

impl<T> Drop for Release<'_, T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).fault = Some(Error::data("the reader has failed"));
            self.1.notify_all();
        }
    }
}

fn read_as<T: Number>(stream: Stream, lines: usize, layout: &Layout) -> Result<Listing> {
    let axes = Axes::new(layout.shape.len());
    let joined =
        Mutex::new(Joined::<T> { blocks: 0, lines, axes, values: Vec::new(), unusual: Vec::new(), fault: None });
    let threads = if stream.has_ended() { 1 } else { host::cores().min(MAX_THREADS) };
    let (stream, turn) = (Mutex::new((stream, 0)), Condvar::new());
    run_tasks(threads, threads, &|_| {
        let (mut block, _release) = (Vec::new(), Release(&joined, &turn));
        loop {
            let mut own = stream.lock().unwrap_or_else(PoisonError::into_inner);
            let (read, number) = (own.0.next_block(&mut block), own.1);
            if read.is_ok() && block.is_empty() {
                return;
            }
            own.1 += 1;
            drop(own);
            let piece = read.map(|()| Piece::parse(Lines::new(&block), layout, None).ok());

            let joined = joined.lock().unwrap_or_else(PoisonError::into_inner);
            let mut joined = turn
                .wait_while(joined, |own| own.blocks < number && own.fault.is_none())
                .unwrap_or_else(PoisonError::into_inner);
            if joined.fault.is_none() {
                let piece = piece.map_err(|error| error.at(format_args!("after line {}", joined.lines)));
                joined.fault = piece.and_then(|piece| joined.append(piece, &block, layout)).err();
            }
            joined.blocks += 1;
            turn.notify_all();
            if joined.fault.is_some() {
                return;
            }
        }
    });
    joined.into_inner().unwrap_or_else(PoisonError::into_inner).finish()
}

impl<T: Number> Joined<T> {
    /// A `block` that has given no piece, or too long a one, is parsed again, now that its lines' numbers are known.
    fn append(&mut self, piece: Option<Piece>, block: &[u8], layout: &Layout) -> Result<()> {
        let room = layout.count.map(|count| count - self.values.len());
        let Some(piece) = piece.filter(|piece| room.is_none_or(|room| piece.values.len() <= room)) else {
            let again = Piece::parse(Lines { rest: block, number: self.lines }, layout, room);
            return Err(again.err().expect("the same text has the same fault"));
        };
        self.lines += piece.lines;
        self.axes.append(&piece.coordinates)?;
        if let Some(values) = piece.values.as_slice::<T>() {
            return fallible::extend(&mut self.values, values.iter().copied());
        }
        self.unusual.push((self.values.len(), piece.values.clone()));
        fallible::extend(&mut self.values, std::iter::repeat_n(T::default(), piece.values.len()))
    }

    /// All the values take the first type that holds them, of those that some call for.
    fn finish(self) -> Result<Listing> {
        let Joined { axes, values, unusual, fault, .. } = self;
        fault.map_or(Ok(()), Err)?;
        let has = |scalar| unusual.iter().any(|(_, values)| values.scalar() == scalar);
        let types: &[Scalar] = match T::SCALAR {
            _ if unusual.is_empty() => return Ok(Listing { axes, values: Buffer::from_vec(values) }),
            _ if has(Scalar::C128) => &[Scalar::C128],
            _ if has(Scalar::Bool) => &[Scalar::Bool],
            Scalar::F64 => &[Scalar::I64, Scalar::U64, Scalar::F64],
            _ => &[Scalar::U64],
        };
        let usual = Buffer::borrowed(&values);
        let attempts = types.iter().map(|&scalar| for_number!(scalar, U => merged::<U>(&usual, &unusual)));
        let mut fault = None;
        for attempt in attempts {
            match attempt {
                Ok(values) => return Ok(Listing { axes, values }),
                Err(error) => fault = Some(error),
            }
        }
        Err(fault.expect("some type was tried"))
    }
}

fn merged<U: Number>(usual: &Buffer, unusual: &[(usize, Buffer<'static>)]) -> Result<Buffer<'static>> {
    let mut all = fallible::zeros::<U>(usual.len())?;
    for (first, values) in [(0, usual)].into_iter().chain(unusual.iter().map(|(first, values)| (*first, values))) {
        for (place, slot) in all[first..][..values.len()].iter_mut().enumerate() {
            let value = values.value(place);
            *slot = U::from_value(value).ok_or_else(|| {
                Error::data(format!("entry {}: {value} is not {}, as others are", first + place + 1, U::DESCRIPTION))
            })?;
        }
    }
    Ok(Buffer::from_vec(all))
}
