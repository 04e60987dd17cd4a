//! A file's bytes, unpacked if need be, and its text in blocks of whole lines.

use std::fs::File;
use std::io::{self, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::format::Name;
use super::text::Lines;
use crate::memory::fallible;
use crate::system::progress::ProgressJob;
use crate::{Error, Result};

/// A block and what is parsed from it stay in the cache. A fuzzer's inputs are short, and should have several.
const BLOCK: usize = if cfg!(fuzzing) { 48 } else { 256 << 10 };

const MAX_LINE: usize = 4 << 20;
const MAX_HEAD: usize = 64 << 20;

/// No header has more lines, comments apart, than one less than this.
const HEAD_LINES: usize = 3;

/// The most that a file of this many bytes may unpack to.
pub fn most_unpacked(bytes: u64) -> u64 {
    bytes.saturating_mul(250).saturating_add(512 << 20)
}

pub fn too_large_unpacked(most: u64) -> String {
    format!("it unpacks to more than the limit of {most} bytes for a file of its size; unpack it first")
}

type Bytes = Box<dyn Read + Send>;

struct Watched {
    file: File,
    done: u64,
    job: ProgressJob,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.job.reach(self.done);
        self.file.read(buffer).inspect(|&count| self.done += count as u64)
    }
}

struct Unpacked {
    packed: MultiGzDecoder<BufReader<Watched>>,
    done: u64,
    most: u64,
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.packed.read(buffer).map_err(|error| io::Error::other(format!("cannot unpack it: {error}")))?;
        self.done += count as u64;
        if self.done > self.most { Err(io::Error::other(too_large_unpacked(self.most))) } else { Ok(count) }
    }
}

/// The bytes of a file, and the most that there can be.
pub fn open(name: &Name) -> Result<(Bytes, u64)> {
    let file = File::open(name.file)?;
    let size = Some(file.metadata()?).filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    let file = Watched { file, done: 0, job: ProgressJob::start(&format!("reading {}", name.file.display()), size) };
    let file = BufReader::with_capacity(if name.is_gzipped { 64 << 10 } else { 512 }, file);
    if !name.is_gzipped {
        return Ok((Box::new(file), size.unwrap_or(u64::MAX)));
    }
    let most = size.map_or(u64::MAX, most_unpacked);
    Ok((Box::new(Unpacked { packed: MultiGzDecoder::new(file), done: 0, most }), most))
}

pub struct Stream {
    bytes: Bytes,
    /// What has been read, and not yet handed out.
    held: Vec<u8>,
    has_ended: bool,
}

impl Stream {
    pub fn open(name: &Name) -> Result<Stream> {
        let bytes = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(open(name)?.0);
        Ok(Stream { bytes: Box::new(bytes), held: Vec::new(), has_ended: false })
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn read_more(&mut self, text: &mut Vec<u8>) -> Result<()> {
        if !self.has_ended {
            fallible::reserve(text, BLOCK)?;
            self.has_ended = self.bytes.by_ref().take(BLOCK as u64).read_to_end(text)? < BLOCK;
        }
        Ok(())
    }

    /// Replaces `block` with the next whole lines. It is left empty at the end.
    pub fn next_block(&mut self, block: &mut Vec<u8>) -> Result<()> {
        block.clear();
        block.append(&mut self.held);
        loop {
            self.read_more(block)?;
            if self.has_ended {
                return Ok(());
            }
            // A CR in the very last place may be half of a CRLF.
            if let Some(at) = block[..block.len() - 1].iter().rposition(|byte| matches!(byte, b'\n' | b'\r')) {
                self.held.extend(block.drain(at + 1 + usize::from(&block[at..=at + 1] == b"\r\n")..));
                return Ok(());
            }
            if block.len() > MAX_LINE {
                return Err(Error::data(format!("a line is longer than the limit of {MAX_LINE} bytes")));
            }
        }
    }

    /// The first lines, which hold any header and the line after it.
    pub fn head(&mut self) -> Result<Vec<u8>> {
        let (mut head, mut block, mut lines) = (Vec::new(), Vec::new(), 0);
        while lines < HEAD_LINES && !self.has_ended {
            if head.len() > MAX_HEAD {
                return Err(Error::data(format!(
                    "the file starts with more than the limit of {MAX_HEAD} bytes of comments"
                )));
            }
            self.next_block(&mut block)?;
            lines += Lines::new(&block).without_comments().take(HEAD_LINES).count();
            head.extend_from_slice(&block);
        }
        Ok(head)
    }

    /// Has the next block start with `text`.
    pub fn put_back(&mut self, text: &[u8]) {
        self.held.splice(..0, text.iter().copied());
    }

    /// The whole text, for a format whose lines have no limit.
    pub fn whole(mut self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while !self.has_ended {
            self.read_more(&mut text)?;
        }
        Ok(text)
    }
}
