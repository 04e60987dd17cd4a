//! A cache on disk of finished runs and estimates, so that repeating a sweep over many products or machines is quick.
//!
//! Each entry is a file, named by a hash of everything that determines its contents. The file starts with a checksum of
//! that name and the contents. An entry that is missing, damaged or cannot be written is no error, and only costs a
//! simulation.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use sparsec_runtime::io::files::Staged;
use sparsec_runtime::memory::fallible;

use super::matrix::FiberMatrix;
use crate::hash::hexadecimal;
use crate::simulator::machine::MachineDescription;

/// When the cache grows past this size, the least recently used entries are removed.
const MAX_BYTES: u64 = 1 << 30;

/// An entry larger than this is not saved, because it would evict too many others.
const MAX_ENTRY_BYTES: u64 = MAX_BYTES / 4;

const CHECKSUM_BYTES: usize = 32;

const EXTENSION: &str = "flexagon";

/// What identifies this simulator in every key. It includes the model's source text, so that a build between two
/// releases never uses another build's entries. Every file that affects a run must be listed.
const VERSION: &[&str] = &[
    env!("CARGO_PKG_VERSION"),
    include_str!("dram.rs"),
    include_str!("engine.rs"),
    include_str!("estimate.rs"),
    include_str!("inner.rs"),
    include_str!("limits.rs"),
    include_str!("matrix.rs"),
    include_str!("memory.rs"),
    include_str!("merging.rs"),
    include_str!("mod.rs"),
    include_str!("pattern.rs"),
    include_str!("saved.rs"),
    include_str!("../machine/unit.rs"),
    include_str!("../../profile/product.rs"),
];

pub struct CacheEntry {
    path: PathBuf,
    key: String,
}

impl CacheEntry {
    /// Names the entry for two `factors`, which are stored by rows, and the bytes of their `values`. `subject` says
    /// what is saved, such as a run in one dataflow. Returns `None` if `machine` has no cache folder.
    pub fn new<T: Copy + Default>(
        machine: &MachineDescription,
        subject: &str,
        factors: [&FiberMatrix<T>; 2],
        values: [&[u8]; 2],
    ) -> Option<CacheEntry> {
        let (folder, mut settings) = (machine.cache.as_ref()?, machine.settings.all());
        settings.retain(|(key, _)| key != "dataflow" && key != "compare");
        let sizes = factors.map(|factor| [factor.len(), factor.width, factor.values.len()]);
        let mut hash = Sha256::new_with_prefix(format!("{settings:?} {subject} {sizes:?}"));
        VERSION.iter().for_each(|text| hash.update(text));
        for (factor, values) in factors.into_iter().zip(values) {
            factor
                .stored_fibers()
                .for_each(|(fiber_index, positions)| hash.update(bytemuck::bytes_of(&[fiber_index, positions.end])));
            hash.update(bytemuck::cast_slice(&factor.coordinates));
            hash.update(values);
        }
        let key = hexadecimal(&hash.finalize());
        Some(CacheEntry { path: folder.join(&key).with_extension(EXTENSION), key })
    }

    fn checksum(&self, contents: &[u8]) -> [u8; CHECKSUM_BYTES] {
        Sha256::new_with_prefix(&self.key).chain_update(contents).finalize().into()
    }

    /// Returns the saved value and marks the entry as recently used. `None` if the entry is missing or damaged.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let length = fs::metadata(&self.path)
            .ok()
            .filter(|metadata| metadata.is_file() && metadata.len() <= MAX_ENTRY_BYTES)?
            .len();
        let mut bytes = fallible::zeros(length as usize).ok()?;
        fs::File::open(&self.path).and_then(|mut file| file.read_exact(&mut bytes)).ok()?;
        let (_, contents) =
            bytes.split_first_chunk().filter(|(checksum, contents)| **checksum == self.checksum(contents))?;
        _ = fs::File::options().write(true).open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        postcard::from_bytes(contents).ok()
    }

    /// Saves `value`, and evicts old entries if the cache is then too large. Failures are ignored.
    pub fn write(&self, value: &impl Serialize) {
        let (Some(contents), Some(folder)) = (encode(value), self.path.parent()) else { return };
        let write = |out: &mut std::io::BufWriter<_>| {
            Ok(out.write_all(&self.checksum(&contents)).and(out.write_all(&contents))?)
        };
        if fs::create_dir_all(folder).is_ok() && Staged::write(&self.path, write).and_then(Staged::commit).is_ok() {
            _ = evict(folder);
        }
    }
}

/// Serialises `value`. Returns `None` if it is too large for an entry, or for the memory available.
fn encode(value: &impl Serialize) -> Option<Vec<u8>> {
    let length: usize = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default()).ok()?;
    let mut bytes = ((CHECKSUM_BYTES + length) as u64 <= MAX_ENTRY_BYTES).then(|| fallible::zeros(length).ok())??;
    postcard::to_slice(value, &mut bytes).ok()?;
    Some(bytes)
}

/// Removes oversized entries, and the least recently used ones until the cache is within [`MAX_BYTES`].
fn evict(folder: &Path) -> std::io::Result<()> {
    let cache_files = fs::read_dir(folder)?
        .flatten()
        .filter(|entry| entry.path().extension().is_some_and(|extension| extension == EXTENSION));
    let describe = |entry: fs::DirEntry| {
        entry.metadata().and_then(|metadata| Ok((metadata.modified()?, metadata.len(), entry.path()))).ok()
    };
    let (mut entries, mut total): (Vec<_>, _) = (cache_files.filter_map(describe).collect(), 0);
    entries.sort();
    for (_, bytes, path) in entries.into_iter().rev() {
        let is_oversized = bytes > MAX_ENTRY_BYTES;
        total += if is_oversized { 0 } else { bytes };
        if is_oversized || total > MAX_BYTES {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
