//! The files of STONNE, and PyTorchSim's tile operation graph that names them. `docs/flexagon.md` describes them.

pub mod read;
mod result;
mod write;

use sparsec_dialects::{Dataflow, Encoding};
use sparsec_runtime::{Buffer, Tensor};

pub use self::read::read;
pub use self::write::{Exported, export};

/// The graph's keys for the memory image, for the result and for the factors' hashes.
const IMAGE: &str = "stonne_mem_init";
const RESULT: &str = "stonne_mem_matrix_c_file_name";
const HASHES: [&str; 2] = ["a_hash", "b_hash"];

/// The graph's addresses count bytes, and the memory image lists `f32`s.
const VALUE_BYTES: usize = size_of::<f32>();

/// What the graph calls a dataflow.
fn operation(dataflow: Dataflow) -> &'static str {
    match dataflow {
        Dataflow::Inner => "bitmapSpMSpM",
        Dataflow::Outer => "outerProductGEMM",
        Dataflow::Gustavson => "gustavsonsGEMM",
    }
}

/// What the names of its files call it.
fn stem(dataflow: Dataflow) -> &'static str {
    match dataflow {
        Dataflow::Inner => "bitmapSpMSpM",
        Dataflow::Outer => "outerproduct",
        Dataflow::Gustavson => "gustavsons",
    }
}

/// The graph's key for the `bitmap`, `rowpointer` or `colpointer` of the factor with this number.
fn structure_key(kind: &str, side: usize) -> String {
    format!("stonne_{kind}_matrix_{}_init", ["a", "b"][side])
}

/// The graph's key for the address of A, B or C, by its number.
fn address_key(matrix: usize) -> String {
    format!("stonne_matrix_{}_dram_address", ["a", "b", "c"][matrix])
}

/// The order in which the memory image holds a factor's values.
fn order(dataflow: Dataflow, side: usize) -> Encoding {
    Encoding::built_in(if dataflow.by_columns()[side] { "csc" } else { "csr" }, 2).expect("it is built in")
}

/// The positions and the coordinates of a matrix in such an order.
fn arrays<'t>(matrix: &'t Tensor) -> [&'t Buffer<'t>; 2] {
    [&matrix.levels()[1].positions, &matrix.levels()[1].coordinates]
        .map(|array| array.as_ref().expect("it is compressed"))
}
