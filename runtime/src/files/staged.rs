//! Replaces a file only once its new contents are complete.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Error, Result};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// A finished file under a temporary name. Dropping it removes the file, and leaves the target as it was.
#[derive(Debug)]
#[must_use = "the target is written only by `commit`"]
pub struct Staged {
    temporary: TempPath,
    target: PathBuf,
}

impl Staged {
    pub fn write(path: &Path, contents: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<Staged> {
        let target = follow_links(path)?;
        let permissions = existing_permissions(&target)?;
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".sparsec-")
            // Unlike the library's own temporary files, this one gets the permissions of any new file.
            .make_in(target.parent().unwrap_or(Path::new(".")), |path| File::create_new(path))?
            .into_parts();
        if let Some(permissions) = permissions {
            file.set_permissions(permissions)?;
        }
        let mut out = BufWriter::with_capacity(1 << 16, file);
        contents(&mut out)?;
        out.flush()?;
        Ok(Staged { temporary, target })
    }

    /// Moves the file into place.
    pub fn commit(self) -> Result<()> {
        self.temporary.persist(&self.target).map_err(|failure| Error::from(failure.error).at(self.target.display()))
    }
}

/// Unlike `fs::canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_path_buf();
    for _ in 0..MOST_LINKS {
        let Ok(link) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(link);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Refuses what a rename would wrongly replace: a directory, a device, or a file that may not be written.
fn existing_permissions(target: &Path) -> io::Result<Option<fs::Permissions>> {
    match fs::metadata(target) {
        Ok(metadata) if metadata.is_file() => {
            File::options().write(true).open(target).map(|_| Some(metadata.permissions()))
        }
        Ok(metadata) if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(_) => Err(io::Error::other("is not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
