//! Finished runs and estimates, kept in a folder so that a sweep can be repeated at once.
//!
//! An entry is named by a hash of all that decides it, and starts with a hash of its name and its contents. One that is missing,
//! damaged or cannot be written only costs a simulation.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::hash::hexadecimal;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use sparsec_runtime::io::files::Staged;
use sparsec_runtime::memory::fallible;

use super::matrix::Matrix;
use crate::simulator::MachineDescription;

/// Past this, the entries that were used longest ago are removed.
const MAX_BYTES: u64 = 1 << 30;

/// A larger entry is not kept, since it would push out too many others.
const MAX_ENTRY_BYTES: u64 = MAX_BYTES / 4;

/// The bytes of the hash that an entry starts with.
const CHECK: usize = 32;

const EXTENSION: &str = "flexagon";

/// Our version. The model's own text is part of it, so that a build between two releases cannot meet another's entries.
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
    include_str!("../../profile/product.rs"),
];

pub struct Entry {
    path: PathBuf,
    key: String,
}

impl Entry {
    /// The entry for this `subject` of two factors by rows, with the bytes of their `values`. `None` if there is no cache.
    pub fn new<T: Copy + Default>(
        machine: &MachineDescription,
        subject: &str,
        factors: [&Matrix<T>; 2],
        values: [&[u8]; 2],
    ) -> Option<Entry> {
        let (folder, mut settings) = (machine.cache.as_ref()?, machine.settings.all());
        settings.retain(|(key, _)| key != "dataflow" && key != "compare");
        let sizes = factors.map(|factor| [factor.len(), factor.width, factor.values.len()]);
        let mut hash = Sha256::new_with_prefix(format!("{settings:?} {subject} {sizes:?}"));
        VERSION.iter().for_each(|text| hash.update(text));
        for (factor, values) in factors.into_iter().zip(values) {
            factor
                .stored_fibers()
                .for_each(|(number, positions)| hash.update(bytemuck::bytes_of(&[number, positions.end])));
            hash.update(bytemuck::cast_slice(&factor.coordinates));
            hash.update(values);
        }
        let key = hexadecimal(&hash.finalize());
        Some(Entry { path: folder.join(&key).with_extension(EXTENSION), key })
    }

    fn check(&self, contents: &[u8]) -> [u8; CHECK] {
        Sha256::new_with_prefix(&self.key).chain_update(contents).finalize().into()
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let length = fs::metadata(&self.path).ok().filter(|own| own.is_file() && own.len() <= MAX_ENTRY_BYTES)?.len();
        let mut bytes = fallible::zeros(length as usize).ok()?;
        fs::File::open(&self.path).and_then(|mut file| file.read_exact(&mut bytes)).ok()?;
        let (_, contents) = bytes.split_first_chunk().filter(|(check, contents)| **check == self.check(contents))?;
        _ = fs::File::options().write(true).open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        postcard::from_bytes(contents).ok()
    }

    pub fn write(&self, value: &impl Serialize) {
        let (Some(contents), Some(folder)) = (encoded(value), self.path.parent()) else { return };
        let write = |out: &mut std::io::BufWriter<_>| {
            Ok(out.write_all(&self.check(&contents)).and(out.write_all(&contents))?)
        };
        if fs::create_dir_all(folder).is_ok() && Staged::write(&self.path, write).and_then(Staged::commit).is_ok() {
            _ = trim(folder);
        }
    }
}

/// `None` if it is too large.
fn encoded(value: &impl Serialize) -> Option<Vec<u8>> {
    let length: usize = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default()).ok()?;
    let mut bytes = ((CHECK + length) as u64 <= MAX_ENTRY_BYTES).then(|| fallible::zeros(length).ok())??;
    postcard::to_slice(value, &mut bytes).ok()?;
    Some(bytes)
}

fn trim(folder: &Path) -> std::io::Result<()> {
    let ours =
        fs::read_dir(folder)?.flatten().filter(|entry| entry.path().extension().is_some_and(|own| own == EXTENSION));
    let described =
        |entry: fs::DirEntry| entry.metadata().and_then(|own| Ok((own.modified()?, own.len(), entry.path()))).ok();
    let (mut entries, mut total): (Vec<_>, _) = (ours.filter_map(described).collect(), 0);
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
