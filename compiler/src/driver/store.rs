//! A folder in which compiled code and tuned schedules outlive a process.
//!
//! An entry is a file that is named after the hash of its key, and starts with a checksum of that name and its
//! contents. It is written under another name and then renamed, so processes need no lock. The store is only a cache:
//! an entry that cannot be read or written, or is damaged, is made again.
//!
//! Code from here is run, so the folders are private, and a file that another user could have written is not read.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use sparsec_runtime::system::host;

/// The variable that moves the folder, or with the value `none` turns the store off.
const VARIABLE: &str = "SPARSEC_CACHE";

/// Each shelf has this many folders with equal shares of its bytes, so that a write need only list one of them.
const FOLDERS: u8 = 16;

/// What is kept. Each kind has its own limit, so that code never evicts a schedule, which takes far longer to find.
#[derive(Clone, Copy)]
pub enum Shelf {
    Code,
    Schedules,
}

impl Shelf {
    fn name(self) -> &'static str {
        match self {
            Shelf::Code => "code",
            Shelf::Schedules => "schedules",
        }
    }

    fn max_bytes(self) -> u64 {
        match self {
            Shelf::Code => 128 << 20,
            Shelf::Schedules => 16 << 20,
        }
    }
}

/// A file takes a multiple of this many bytes of a typical disk.
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Debug)]
pub struct DiskStore {
    pub folder: PathBuf,
}

impl DiskStore {
    /// The store in `folder`, or else in the one that `SPARSEC_CACHE` names, or else in the user's cache folder. The
    /// name `none` gives no store.
    pub fn at(folder: Option<&Path>) -> Option<DiskStore> {
        let named = folder.map(PathBuf::from).or_else(|| std::env::var_os(VARIABLE).map(PathBuf::from));
        let folder = named
            .filter(|folder| !folder.as_os_str().is_empty())
            .or_else(|| Some(dirs::cache_dir()?.join("sparsec")))?;
        (folder != Path::new("none")).then_some(DiskStore { folder })
    }

    /// The entry for `key`. What another build of sparsec wrote has other names.
    pub fn entry(&self, shelf: Shelf, key: &str) -> Entry {
        let hash = Sha256::new().chain_update(env!("SPARSEC_BUILD")).chain_update(key).finalize();
        let name: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        let folder = self.folder.join(shelf.name()).join(format!("{:x}", hash[0] % FOLDERS));
        Entry { folder, name, max_folder_bytes: shelf.max_bytes() / u64::from(FOLDERS) }
    }
}

pub struct Entry {
    folder: PathBuf,
    /// The hash of the key.
    pub name: String,
    max_folder_bytes: u64,
}

impl Entry {
    fn checksum(&self, contents: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(&self.name).chain_update(contents).finalize().into()
    }

    /// The contents, or `None` if they are missing, damaged or not private.
    pub fn read(&self) -> Option<Vec<u8>> {
        host::is_private(&fs::metadata(&self.folder).ok()?).then_some(())?;
        let file = File::open(self.folder.join(&self.name)).ok()?;
        host::is_private(&file.metadata().ok()?).then_some(())?;
        let mut bytes = Vec::new();
        (&file).take(self.max_folder_bytes).read_to_end(&mut bytes).ok()?;
        let (checksum, contents) = bytes.split_first_chunk()?;
        // Eviction goes by this time.
        _ = file.set_modified(SystemTime::now());
        (*checksum == self.checksum(contents)).then(|| contents.to_vec())
    }

    pub fn write(&self, contents: &[u8]) -> io::Result<()> {
        host::create_private_folder(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&[&self.checksum(contents)[..], contents].concat())?;
        file.persist(self.folder.join(&self.name))?;
        self.evict()
    }

    /// Removes the files of the folder that were used longest ago, until it is within its limit.
    fn evict(&self) -> io::Result<()> {
        let describe = |file: fs::DirEntry| {
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK_BYTES), file.path()))
        };
        let mut files = Vec::from_iter(fs::read_dir(&self.folder)?.flatten().filter_map(describe));
        files.sort();
        let mut kept_bytes = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            kept_bytes += bytes;
            if kept_bytes > self.max_folder_bytes {
                // Another process may have removed it first.
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(folder: &Path, name: &str) -> Entry {
        Entry { folder: folder.join("shelf"), name: name.into(), max_folder_bytes: 3 * BLOCK_BYTES }
    }

    #[test]
    fn the_least_recently_used_entries_make_room() {
        let folder = tempfile::tempdir().unwrap();
        let entries = ["a", "b", "c", "d"].map(|name| entry(folder.path(), name));
        for (age, entry) in [30, 20, 10].into_iter().zip(&entries) {
            entry.write(b"code").unwrap();
            let time = SystemTime::now() - std::time::Duration::from_secs(age);
            File::open(entry.folder.join(&entry.name)).unwrap().set_modified(time).unwrap();
        }
        entries[0].read().unwrap();
        entries[3].write(b"code").unwrap();
        assert_eq!(entries.map(|entry| entry.read().is_some()), [true, false, true, true]);
    }

    #[test]
    fn a_damaged_or_renamed_entry_is_not_read() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b] = ["a", "b"].map(|name| entry(folder.path(), name));
        a.write(b"code").unwrap();
        let bytes = fs::read(a.folder.join("a")).unwrap();
        fs::copy(a.folder.join("a"), b.folder.join("b")).unwrap();
        assert_eq!((a.read(), b.read()), (Some(b"code".to_vec()), None));
        for length in 0..bytes.len() {
            fs::write(a.folder.join("a"), &bytes[..length]).unwrap();
            assert_eq!(a.read(), None);
        }
    }

    #[cfg(unix)]
    #[test]
    fn what_others_can_write_is_not_read() {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::tempdir().unwrap();
        let a = entry(folder.path(), "a");
        a.write(b"code").unwrap();
        for path in [a.folder.clone(), a.folder.join("a")] {
            let private = fs::metadata(&path).unwrap().permissions();
            assert_eq!(private.mode() & 0o077, 0);
            fs::set_permissions(&path, fs::Permissions::from_mode(0o777)).unwrap();
            assert_eq!(a.read(), None);
            fs::set_permissions(&path, private).unwrap();
        }
        assert!(a.read().is_some());
    }
}
