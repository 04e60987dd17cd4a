//! Writes a file in two steps, so that it is replaced only once its new contents are complete. A command with several
//! outputs stages them all before it commits any.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::{Error, Result};

/// The longest chain of symbolic links that is followed. Linux has the same limit.
const MAX_LINKS: usize = 40;

/// A complete temporary file that has not yet replaced its target. Dropping it leaves the target as it was. On Linux
/// the file has no name until [`Staged::commit`], so a process that is killed leaves nothing behind.
#[derive(Debug)]
#[must_use = "the target is written only by `commit`"]
pub struct Staged {
    temporary: AtomicWriteFile,
    target: PathBuf,
}

impl Staged {
    pub fn write(path: &Path, contents: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<Staged> {
        let target = follow_links(path)?;
        check_replaceable(&target)?;
        let temporary = AtomicWriteFile::open(&target)?;
        let mut out = BufWriter::with_capacity(1 << 16, temporary.as_file().try_clone()?);
        contents(&mut out)?;
        out.flush()?;
        // A full disk may be reported only on a sync, and that must happen before any output is committed.
        temporary.sync_data()?;
        Ok(Staged { temporary, target })
    }

    /// Moves the file into place.
    pub fn commit(self) -> Result<()> {
        self.temporary.commit().map_err(|error| Error::from(error).at(self.target.display()))
    }
}

/// Follows symbolic links to the file that they name. Unlike `fs::canonicalize`, this works if that file does not exist
/// yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_path_buf();
    for _ in 0..MAX_LINKS {
        let Ok(link) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(link);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Refuses what a rename would wrongly replace: a directory, a device, or a file that may not be written.
fn check_replaceable(target: &Path) -> io::Result<()> {
    match fs::metadata(target) {
        Ok(metadata) if metadata.is_file() => File::options().write(true).open(target).map(drop),
        Ok(metadata) if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(_) => Err(io::Error::other("is not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
