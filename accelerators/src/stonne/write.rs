//! Exports the factors of a product as STONNE's input files. All files are written under temporary names first, so a
//! failed write leaves an earlier export as it was.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha512};
use sparsec_dialects::{Dataflow, Scalar};
use sparsec_runtime::io::files::Staged;
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Error, Result, Tensor};

use super::read::is_graph_of;
use super::{
    HASH_KEYS, IMAGE_KEY, RESULT_KEY, VALUE_BYTES, address_key, csr, factor_encoding, file_stem, index_arrays,
    operation_name, structure_key,
};
use crate::hash::hexadecimal;
use crate::simulator::flexagon::FlexagonUnit;

/// The most elements, counting absent ones, that a matrix may have. STONNE counts them in 32 bits, and allocates memory
/// for all of them.
const MAX_DENSE_SIZE: usize = u32::MAX as usize;

/// The most elements for which the inner product's bitmaps are written by default. They take two bytes for each
/// element, so larger ones are written only if that dataflow is asked for.
const MAX_BITMAP: usize = 1 << 27;

/// The ends of the names of the graph, and of the two files that STONNE writes when it runs the graph.
const GRAPH_SUFFIX: &str = "graph.py";
const RESULT_SUFFIX: &str = "result.out";
const TRACE_SUFFIX: &str = "trace.py";

pub struct Exported {
    /// The path of each dataflow's graph.
    pub graphs: Vec<PathBuf>,
    /// Sentences on which files were left out or moved, and on what STONNE is known to get wrong for this product.
    pub warnings: Vec<String>,
}

/// Writes the input files into `folder`, under names that start with `prefix`. They are for the dataflow that `unit`
/// sets, or for all three if it sets none.
///
/// Graphs that an export of other factors left under that prefix are removed. If STONNE has run such a graph, its files
/// are moved to a subfolder instead.
pub fn export(folder: &Path, prefix: &str, factors: [&Tensor; 2], unit: &FlexagonUnit) -> Result<Exported> {
    let (m, k, n) = (factors[0].shape()[0], factors[0].shape()[1], factors[1].shape()[1]);
    let largest = [m.saturating_mul(k), k.saturating_mul(n)].into_iter().max().unwrap_or(0);
    if largest.max(m.saturating_mul(n)).max(m).max(k).max(n) > MAX_DENSE_SIZE {
        return Err(Error::limit(format!(
            "STONNE cannot hold a {m} x {k} matrix times a {k} x {n} one: its limit is 2^32 points"
        )));
    }
    let by_rows = factors.map(|factor| factor.convert(Scalar::F32, &csr()));
    let [left, right] = by_rows;
    let (by_rows, mut warnings) = ([left?, right?], Vec::new());
    let mut dataflows = unit.dataflow().map_or(Dataflow::ALL.to_vec(), |dataflow| vec![dataflow]);
    if dataflows.len() > 1 && largest > MAX_BITMAP {
        dataflows.retain(|&dataflow| dataflow != Dataflow::Inner);
        warnings.push("the inner product's bitmaps are large, and are written only with `--set dataflow=inner`".into());
    }
    warnings.extend(known_defects(&by_rows[0], unit, &dataflows)?);

    let in_folder = |error: std::io::Error| Error::from(error).at(folder.display());
    let folder = std::fs::create_dir_all(folder).and_then(|()| std::path::absolute(folder)).map_err(in_folder)?;
    let hashes = [dense_hash(&by_rows[0])?, dense_hash(&by_rows[1])?];
    let node = json!({
        "node_id": 2, "node_name": "stonneNode", "node_type": 5, "parents": [1], "children": [],
        "stonne_GEMM_M": m, "stonne_GEMM_K": k, "stonne_GEMM_N": n, HASH_KEYS[0]: hashes[0], HASH_KEYS[1]: hashes[1],
    });
    let (mut staged, mut graphs) = (Vec::new(), Vec::new());
    let path_prefix = |dataflow| format!("{}/{prefix}_{}_gemm_", folder.display(), file_stem(dataflow));
    for dataflow in dataflows {
        let mut files = DataflowFiles { path_prefix: path_prefix(dataflow), staged: &mut staged, node: node.clone() };
        graphs.push(files.write_all(dataflow, &by_rows, unit)?);
    }
    let is_stale =
        |path_prefix: &String| !is_graph_of(format!("{path_prefix}{GRAPH_SUFFIX}").as_ref(), &by_rows, &hashes);
    let has_run = |path_prefix: &String| {
        [RESULT_SUFFIX, TRACE_SUFFIX].iter().any(|suffix| Path::new(&format!("{path_prefix}{suffix}")).exists())
    };
    let (ran, unused): (Vec<String>, Vec<String>) =
        Dataflow::ALL.iter().copied().map(path_prefix).filter(is_stale).partition(has_run);
    if !ran.is_empty() {
        let new_folder = set_aside(&folder, &ran).map_err(in_folder)?;
        warnings.push(format!(
            "STONNE's results for other factors, and their inputs, were moved to {}",
            new_folder.display()
        ));
    }
    unused.iter().try_for_each(|path_prefix| remove(&format!("{path_prefix}{GRAPH_SUFFIX}")))?;
    staged.into_iter().try_for_each(Staged::commit)?;
    Ok(Exported { graphs, warnings })
}

/// Moves the files whose paths start with one of `prefixes` to a new subfolder of `folder`, and returns the subfolder.
fn set_aside(folder: &Path, prefixes: &[String]) -> std::io::Result<PathBuf> {
    let mut names = (1..).map(|number| folder.join(format!("earlier-{number}")));
    let aside = names.find(|path| path.symlink_metadata().is_err()).expect("there is no end of numbers");
    let entries = std::fs::read_dir(folder)?.collect::<std::io::Result<Vec<_>>>()?;
    std::fs::create_dir(&aside)?;
    for entry in entries {
        let path = format!("{}/{}", folder.display(), entry.file_name().display());
        if prefixes.iter().any(|prefix| path.starts_with(prefix)) {
            std::fs::rename(entry.path(), aside.join(entry.file_name()))?;
        }
    }
    Ok(aside)
}

/// Removes the file at `path`, if there is one.
fn remove(path: &str) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::from(error).at(path)),
        _ => Ok(()),
    }
}

/// Calls `visit` on each row of a `csr` matrix, expanded to a dense slice. The slice holds `entry(position)` for each
/// stored entry, and `absent` elsewhere.
fn for_each_row<T: Copy>(
    matrix: &Tensor,
    absent: T,
    entry: impl Fn(usize) -> T,
    mut visit: impl FnMut(&[T]) -> Result<()>,
) -> Result<()> {
    let ([positions, coordinates], mut row) =
        (index_arrays(matrix), fallible::collect(std::iter::repeat_n(absent, matrix.shape()[1]))?);
    for entries in (0..matrix.shape()[0])
        .map(|row_index| positions.index(row_index) as usize..positions.index(row_index + 1) as usize)
    {
        entries.clone().for_each(|position| row[coordinates.index(position) as usize] = entry(position));
        visit(&row)?;
        entries.for_each(|position| row[coordinates.index(position) as usize] = absent);
    }
    Ok(())
}

/// The SHA-512 hash of the bytes that a `csr` matrix of `f32`s would have as a dense row-major array.
fn dense_hash(matrix: &Tensor) -> Result<String> {
    let (values, mut hash) = (matrix.values().typed::<f32>(), Sha512::new());
    for_each_row(
        matrix,
        0.0,
        |at| values[at],
        |row| {
            hash.update(bytemuck::cast_slice(row));
            Ok(())
        },
    )?;
    Ok(hexadecimal(&hash.finalize()))
}

/// A warning for each known bug of STONNE that this left factor and this machine would meet.
fn known_defects(left: &Tensor, unit: &FlexagonUnit, dataflows: &[Dataflow]) -> Result<Vec<String>> {
    let shortest = |matrix: &Tensor| {
        let [positions, _] = index_arrays(matrix);
        (1..positions.len()).map(|end| positions.index(end) - positions.index(end - 1)).min().unwrap_or(0)
    };
    let (shortest_row, shortest_column) =
        (shortest(left), shortest(&left.convert(Scalar::F32, &factor_encoding(Dataflow::Outer, 0))?));
    let found = [
        (shortest_row == 0, "A has an empty row, on which STONNE hangs"),
        (
            shortest_column == 0 && dataflows.contains(&Dataflow::Outer),
            "A has an empty column, which corrupts STONNE's outer product",
        ),
        (
            (1..3).contains(&shortest_row) && dataflows.contains(&Dataflow::Inner),
            "A has a row of under three entries, on which STONNE's inner product may abort",
        ),
        (
            unit.dn_bw < unit.multipliers && dataflows != [Dataflow::Inner],
            "STONNE merges wrongly with fewer distribution trees than multipliers; `--machine reference` has as many",
        ),
    ];
    Ok(found.into_iter().filter(|&(applies, _)| applies).map(|(_, warning)| warning.into()).collect())
}

/// The files of one dataflow.
struct DataflowFiles<'s> {
    /// What each file's path starts with.
    path_prefix: String,
    /// The files that have been written under temporary names, and are yet to be committed.
    staged: &'s mut Vec<Staged>,
    /// The graph's node for the product, to which each file's path is added.
    node: Value,
}

impl DataflowFiles<'_> {
    /// Writes the file whose name ends in `suffix`, and returns its path.
    fn write(&mut self, suffix: &str, contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<String> {
        let path = format!("{}{suffix}", self.path_prefix);
        self.staged.push(Staged::write(path.as_ref(), |out| contents(out)).map_err(|error| error.at(&path))?);
        Ok(path)
    }

    /// Writes a file of `numbers` with commas between, and records its path in the graph under `key`.
    fn list(&mut self, key: &str, suffix: &str, numbers: impl Iterator<Item = u64>) -> Result<()> {
        let write = |out: &mut dyn Write| {
            numbers.enumerate().try_for_each(|(at, number)| write!(out, "{}{number}", if at > 0 { "," } else { "" }))
        };
        self.node[key] = self.write(suffix, |out| Ok(write(out)?))?.into();
        Ok(())
    }

    /// Writes all files of `dataflow`, given both factors as `csr`. Returns the path of the graph.
    fn write_all(&mut self, dataflow: Dataflow, by_rows: &[Tensor; 2], unit: &FlexagonUnit) -> Result<PathBuf> {
        let factors = [
            by_rows[0].convert(Scalar::F32, &factor_encoding(dataflow, 0))?,
            by_rows[1].convert(Scalar::F32, &factor_encoding(dataflow, 1))?,
        ];
        let values =
            factors.iter().flat_map(|factor| factor.values().typed::<f32>()).map(|value| value.to_bits().into());
        self.list(IMAGE_KEY, "mem.ini", values.chain([0]))?;
        for (side, letter) in ["A", "B"].into_iter().enumerate() {
            if dataflow == Dataflow::Inner {
                // Each bit is written with a comma before it, except for the first in the file.
                let mut bytes_to_skip = 1;
                let write = |out: &mut dyn Write| {
                    let visit = |row: &[[u8; 2]]| {
                        Ok(out.write_all(
                            row.as_flattened().get(std::mem::take(&mut bytes_to_skip)..).unwrap_or_default(),
                        )?)
                    };
                    for_each_row(&by_rows[side], *b",0", |_| *b",1", visit)
                };
                self.node[structure_key("bitmap", side)] = self.write(&format!("bitmap{letter}.in"), write)?.into();
                continue;
            }
            for (kind, array) in ["rowpointer", "colpointer"].into_iter().zip(index_arrays(&factors[side])) {
                self.list(
                    &structure_key(kind, side),
                    &format!("{kind}{letter}.in"),
                    (0..array.len()).map(|at| array.index(at)),
                )?;
            }
        }
        self.write("config.cfg", |out| Ok(out.write_all(configuration(dataflow, unit).as_bytes())?))?;

        let [left, right] = factors.map(|factor| VALUE_BYTES * factor.values().len());
        for (matrix, address) in [0, left, left + right].into_iter().enumerate() {
            self.node[address_key(matrix)] = address.into();
        }
        self.node["stonne_operation"] = operation_name(dataflow).into();
        self.node[RESULT_KEY] = format!("{}{RESULT_SUFFIX}", self.path_prefix).into();
        self.node["stonne_trace_path"] = format!("{}{TRACE_SUFFIX}", self.path_prefix).into();
        let root = json!({ "node_id": 0, "node_name": "root", "node_type": 0, "parents": [], "children": [1] });
        let single_trip_loop = json!({
            "node_id": 1, "node_name": "loopNode", "node_type": 2, "parents": [0], "children": [2],
            "loop_index": "loop_arg000", "loop_start": 0, "loop_end": 1, "loop_step": 1, "loop_type": "outer_loop",
        });
        // JSON's strings, numbers, lists and objects are valid Python too, so the nodes are printed as JSON.
        let graph = format!("graph = {{\n0: {root:#},\n1: {single_trip_loop:#},\n2: {:#},\n}}\n", self.node);
        Ok(self.write(GRAPH_SUFFIX, |out| Ok(out.write_all(graph.as_bytes())?))?.into())
    }
}

/// The text of STONNE's `config.cfg`, which describes the networks and the controller.
fn configuration(dataflow: Dataflow, FlexagonUnit { multipliers, dn_bw, rn_bw, .. }: &FlexagonUnit) -> String {
    let (network, reducer, controller) = match dataflow {
        Dataflow::Inner => ("LINEAR", "ASNETWORK", "SIGMA_SPARSE_GEMM"),
        Dataflow::Outer => ("SPARSEFLEX_LINEAR", "SPARSEFLEX_MERGER", "OUTER_PRODUCT_GEMM"),
        Dataflow::Gustavson => ("SPARSEFLEX_LINEAR", "SPARSEFLEX_MERGER", "GUSTAVSONS_GEMM"),
    };
    let (dn_bw, rn_bw) = (dn_bw.min(multipliers), rn_bw.min(multipliers));
    format!(
        "[MSNetwork]\ntype = \"{network}\"\nms_size = {multipliers}\n\n[ReduceNetwork]\ntype = \"{reducer}\"\n\n\
         [SDMemory]\ndn_bw = {dn_bw}\nrn_bw = {rn_bw}\ncontroller_type = \"{controller}\"\n"
    )
}
