//! Exchanges files with STONNE, an independent cycle-level simulator of Flexagon, so that both can run the same product
//! C = A B. `write` exports the factors, `read` reads them back, and `result` interprets what STONNE computed.
//!
//! The values of both factors are in one file, the *memory image*, and their patterns in further files. A *tile
//! operation graph* (or just *graph*) names all those files and gives the sizes. It is a Python file, which the
//! PyTorchSim simulator loads to run STONNE. `docs/flexagon.md` describes the formats.
//!
//! Throughout, `side` is 0 for A and 1 for B.

pub mod read;
mod result;
mod write;

use std::path::Path;

use sparsec_dialects::{Dataflow, Encoding};
use sparsec_runtime::{Buffer, Error, Tensor};

pub use self::read::read;
pub use self::write::{Exported, export};

/// The graph's keys for the path of the memory image, for the path of the result, and for the factors' hashes.
const IMAGE_KEY: &str = "stonne_mem_init";
const RESULT_KEY: &str = "stonne_mem_matrix_c_file_name";
const HASH_KEYS: [&str; 2] = ["a_hash", "b_hash"];

/// The size of a value in the memory image. The graph's addresses count bytes, but the image lists `f32`s.
const VALUE_BYTES: usize = size_of::<f32>();

/// A dataflow's name in the graph.
fn operation_name(dataflow: Dataflow) -> &'static str {
    match dataflow {
        Dataflow::Inner => "bitmapSpMSpM",
        Dataflow::Outer => "outerProductGEMM",
        Dataflow::Gustavson => "gustavsonsGEMM",
    }
}

/// A dataflow's name in the names of its files.
fn file_stem(dataflow: Dataflow) -> &'static str {
    match dataflow {
        Dataflow::Inner => "bitmapSpMSpM",
        Dataflow::Outer => "outerproduct",
        Dataflow::Gustavson => "gustavsons",
    }
}

/// The graph's key for a file that holds a factor's pattern. `kind` is `bitmap`, `rowpointer` or `colpointer`.
fn structure_key(kind: &str, side: usize) -> String {
    format!("stonne_{kind}_matrix_{}_init", ["a", "b"][side])
}

/// The graph's key for a matrix's address in the memory image. `matrix` is 0 for A, 1 for B and 2 for C.
fn address_key(matrix: usize) -> String {
    format!("stonne_matrix_{}_dram_address", ["a", "b", "c"][matrix])
}

/// The format, `csr` or `csc`, in whose order the memory image holds a factor's values.
fn factor_encoding(dataflow: Dataflow, side: usize) -> Encoding {
    Encoding::built_in(if dataflow.by_columns()[side] { "csc" } else { "csr" }, 2).expect("it is built in")
}

/// The positions and the coordinates of a `csr` or `csc` matrix.
fn index_arrays<'t>(matrix: &'t Tensor) -> [&'t Buffer<'t>; 2] {
    [&matrix.levels()[1].positions, &matrix.levels()[1].coordinates]
        .map(|array| array.as_ref().expect("it is compressed"))
}

/// The error for a file at `path` that has `count` numbers where it should have `needed`.
fn wrong_count(path: &Path, count: usize, needed: impl std::fmt::Display) -> Error {
    Error::data(format!("{} has {count} numbers, but needs {needed}", path.display()))
}

fn csr() -> Encoding {
    Encoding::built_in("csr", 2).expect("it is built in")
}
