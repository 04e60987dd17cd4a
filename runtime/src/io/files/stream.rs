//! Opens a file, decompresses it if it is gzipped, and delivers its text in blocks of whole lines that threads can
//! parse independently. Limits on lines and on decompression keep a malformed file from exhausting memory.

use std::fs::File;
use std::io::{self, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use sparsec_dialects::Reason;

use super::format::TensorPath;
use super::text::Lines;
use crate::memory::fallible;
use crate::system::progress::ProgressJob;
use crate::{Error, Result};

/// Small enough that a block and the entries parsed from it stay in the cache. Under fuzzing it is tiny, so that short
/// inputs still span several blocks.
const BLOCK_BYTES: usize = if cfg!(fuzzing) { 48 } else { 256 << 10 };

const MAX_LINE_BYTES: usize = 4 << 20;
const MAX_HEAD_BYTES: usize = 64 << 20;

/// The lines of data that [`TextStream::head`] reads: the longest header has two, and the third is the first entry.
const HEAD_LINES: usize = 3;

/// The most bytes that a compressed file of this size may unpack to. The limit stops decompression bombs.
pub fn max_unpacked_bytes(bytes: u64) -> u64 {
    bytes.saturating_mul(250).saturating_add(512 << 20)
}

pub fn unpack_limit_message(max_bytes: u64) -> String {
    format!("it unpacks to more than the limit of {max_bytes} bytes for a file of its size; unpack it first")
}

/// Converts an error from reading a [`ByteSource`], with [`Reason::Limit`] if the file unpacks to too many bytes.
pub fn read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => Error::from(error).because(Reason::Limit),
        _ => error.into(),
    }
}

type ByteSource = Box<dyn Read + Send>;

/// A file that reports how far it has been read.
struct ProgressReader {
    file: File,
    bytes_read: u64,
    job: ProgressJob,
}

impl Read for ProgressReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.job.reach(self.bytes_read);
        self.file.read(buffer).inspect(|&count| self.bytes_read += count as u64)
    }
}

/// Decompresses a file, and fails once it has produced more than `max_bytes`.
struct GzipReader {
    packed: MultiGzDecoder<BufReader<ProgressReader>>,
    bytes_read: u64,
    max_bytes: u64,
}

impl Read for GzipReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.packed.read(buffer).map_err(|error| io::Error::other(format!("cannot unpack it: {error}")))?;
        self.bytes_read += count as u64;
        if self.bytes_read > self.max_bytes {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, unpack_limit_message(self.max_bytes)));
        }
        Ok(count)
    }
}

/// Opens a file. Returns a reader of its decompressed bytes, and an upper bound on their number.
pub fn open(name: &TensorPath) -> Result<(ByteSource, u64)> {
    let file = File::open(name.file)?;
    let size = Some(file.metadata()?).filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    let file = ProgressReader {
        file,
        bytes_read: 0,
        job: ProgressJob::start(&format!("reading {}", name.file.display()), size),
    };
    let file = BufReader::with_capacity(if name.is_gzipped { 64 << 10 } else { 512 }, file);
    if !name.is_gzipped {
        return Ok((Box::new(file), size.unwrap_or(u64::MAX)));
    }
    let max_bytes = size.map_or(u64::MAX, max_unpacked_bytes);
    Ok((Box::new(GzipReader { packed: MultiGzDecoder::new(file), bytes_read: 0, max_bytes }), max_bytes))
}

/// A file's text. UTF-16 with a byte-order mark is converted to UTF-8, and the mark is removed.
pub struct TextStream {
    bytes: ByteSource,
    /// Text that has been read, but not yet returned in a block.
    pending: Vec<u8>,
    has_ended: bool,
}

impl TextStream {
    pub fn open(name: &TensorPath) -> Result<TextStream> {
        let bytes = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(open(name)?.0);
        Ok(TextStream { bytes: Box::new(bytes), pending: Vec::new(), has_ended: false })
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn read_more(&mut self, text: &mut Vec<u8>) -> Result<()> {
        if !self.has_ended {
            fallible::reserve(text, BLOCK_BYTES)?;
            self.has_ended =
                self.bytes.by_ref().take(BLOCK_BYTES as u64).read_to_end(text).map_err(read_error)? < BLOCK_BYTES;
        }
        Ok(())
    }

    /// Replaces the contents of `block` with the next whole lines. At the end of the file, `block` is left empty.
    pub fn next_block(&mut self, block: &mut Vec<u8>) -> Result<()> {
        block.clear();
        block.append(&mut self.pending);
        loop {
            self.read_more(block)?;
            if self.has_ended {
                return Ok(());
            }
            // The last byte is not searched, because a CR there may be the first half of a CRLF.
            if let Some(line_end) = block[..block.len() - 1].iter().rposition(|byte| matches!(byte, b'\n' | b'\r')) {
                self.pending
                    .extend(block.drain(line_end + 1 + usize::from(&block[line_end..=line_end + 1] == b"\r\n")..));
                return Ok(());
            }
            if block.len() > MAX_LINE_BYTES {
                return Err(Error::limit(format!("a line is longer than the limit of {MAX_LINE_BYTES} bytes")));
            }
        }
    }

    /// Takes the first blocks of the file: enough to hold any header and the line after it.
    pub fn head(&mut self) -> Result<Vec<u8>> {
        let (mut head, mut block, mut lines) = (Vec::new(), Vec::new(), 0);
        while lines < HEAD_LINES && !self.has_ended {
            if head.len() > MAX_HEAD_BYTES {
                return Err(Error::limit(format!(
                    "the file starts with more than the limit of {MAX_HEAD_BYTES} bytes of comments"
                )));
            }
            self.next_block(&mut block)?;
            lines += Lines::new(&block).without_comments().take(HEAD_LINES).count();
            head.extend_from_slice(&block);
        }
        Ok(head)
    }

    /// Returns `text` to the stream, so that the next block starts with it.
    pub fn put_back(&mut self, text: &[u8]) {
        self.pending.splice(..0, text.iter().copied());
    }

    /// Reads the whole text, for a format whose lines may be of any length.
    pub fn whole(mut self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while !self.has_ended {
            self.read_more(&mut text)?;
        }
        Ok(text)
    }
}
