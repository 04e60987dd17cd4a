//! Helpers that the runtime's tests share, to build small tensors and to compare their contents.

#![allow(dead_code, reason = "each test binary uses some of these")]

use std::collections::BTreeMap;

use sparsec_dialects::{Encoding, Level, LevelKind, Scalar};
use sparsec_runtime::io::files::{self, ReadOptions};
use sparsec_runtime::{Buffer, Entries, Result, Tensor};

pub fn named(name: &str, rank: usize) -> Encoding {
    Encoding::built_in(name, rank).unwrap()
}

/// An encoding with one letter for each level: `d`ense, `c`ompressed or `s`ingleton, in capitals where nonunique.
/// `dimensions` gives each level's dimension.
pub fn spelled(kinds: &str, dimensions: &[usize]) -> Encoding {
    let levels = kinds.chars().zip(dimensions).map(|(letter, &dimension)| {
        let kind = match letter.to_ascii_lowercase() {
            'd' => LevelKind::Dense,
            'c' => LevelKind::Compressed,
            _ => LevelKind::Singleton,
        };
        Level { unique: letter.is_lowercase(), ..Level::new(dimension, kind) }
    });
    Encoding::new(levels).unwrap()
}

pub fn entries<const RANK: usize>(shape: [usize; RANK], list: &[([u64; RANK], f64)]) -> Entries {
    Entries {
        shape: shape.to_vec(),
        coordinates: (0..RANK).map(|dimension| list.iter().map(|(at, _)| at[dimension]).collect()).collect(),
        values: Buffer::from_vec(list.iter().map(|&(_, value)| value).collect()),
    }
}

/// Validates a tensor, and returns its stored entries by their coordinates.
pub fn stored(tensor: &Tensor) -> BTreeMap<Vec<u64>, f64> {
    tensor.validate().unwrap();
    let entries = tensor.convert(Scalar::F64, tensor.encoding()).unwrap().entries().unwrap();
    let at = |entry: usize| entries.coordinates.iter().map(|coordinates| coordinates[entry]).collect();
    entries.values.as_slice::<f64>().unwrap().iter().enumerate().map(|(entry, &value)| (at(entry), value)).collect()
}

/// Validates a tensor, and returns all its elements in row-major order.
pub fn dense(tensor: &Tensor) -> Vec<f64> {
    tensor.validate().unwrap();
    let dense = tensor.convert(Scalar::F64, &Encoding::dense(tensor.shape().len())).unwrap();
    dense.values().as_slice::<f64>().unwrap().to_vec()
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, words: &str) {
    match result {
        Ok(_) => panic!("expected an error with `{words}`"),
        Err(error) => assert!(error.message.contains(words), "expected `{words}` in `{error}`"),
    }
}

#[track_caller]
pub fn assert_holds(tensor: Result<Tensor>, shape: &[usize], values: &[f64]) {
    let tensor = tensor.unwrap();
    assert_eq!((tensor.shape(), &dense(&tensor)[..]), (shape, values));
}

/// Writes `contents` to a temporary file called `name`, and reads a tensor from it. `name` may end in `:TENSOR`, to
/// choose one tensor of an archive.
pub fn read(name: &str, contents: impl AsRef<[u8]>) -> Result<Tensor<'static>> {
    read_with(name, contents, ReadOptions::default())
}

pub fn read_with(name: &str, contents: impl AsRef<[u8]>, options: ReadOptions) -> Result<Tensor<'static>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name.split(':').next().unwrap()), contents).unwrap();
    files::read_with(&folder.path().join(name), options, &mut drop)
}
