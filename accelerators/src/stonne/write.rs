//! Writing a product as STONNE's input.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::hash::hexadecimal;
use serde_json::{Value, json};
use sha2::{Digest, Sha512};
use sparsec_dialects::{Dataflow, Scalar};
use sparsec_runtime::io::files::Staged;
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Error, Result, Tensor};

use super::read::is_graph_of;
use super::{HASHES, IMAGE, RESULT, VALUE_BYTES, address_key, arrays, operation, order, stem, structure_key};
use crate::simulator::flexagon::Unit;

/// STONNE counts a matrix's points in 32 bits, and allocates for all of them.
const MAX_POINTS: usize = u32::MAX as usize;

/// A larger bitmap, at two bytes a point, is written only if it is asked for.
const MAX_BITMAP: usize = 1 << 27;

/// How the names end of the graph, and of the files that a run of it leaves.
const GRAPH_END: &str = "graph.py";
const RESULT_END: &str = "result.out";
const TRACE_END: &str = "trace.py";

pub struct Exported {
    /// The graph of each dataflow.
    pub graphs: Vec<PathBuf>,
    /// What was left out, and what STONNE is known to get wrong of this product.
    pub warnings: Vec<String>,
}

/// Writes the files for the unit's dataflow, or for all three, into `folder`. Their names start with `prefix`.
/// The graphs that other factors have left under that prefix are removed, or set aside if STONNE has run them.
pub fn export(folder: &Path, prefix: &str, factors: [&Tensor; 2], unit: &Unit) -> Result<Exported> {
    let (m, k, n) = (factors[0].shape()[0], factors[0].shape()[1], factors[1].shape()[1]);
    let largest = [m.saturating_mul(k), k.saturating_mul(n)].into_iter().max().unwrap_or(0);
    if largest.max(m.saturating_mul(n)).max(m).max(k).max(n) > MAX_POINTS {
        return Err(Error::data(format!(
            "STONNE cannot hold a {m} x {k} matrix times a {k} x {n} one: its limit is 2^32 points"
        )));
    }
    let by_rows = factors.map(|factor| factor.convert(Scalar::F32, &order(Dataflow::Gustavson, 0)));
    let [left, right] = by_rows;
    let (by_rows, mut warnings) = ([left?, right?], Vec::new());
    let mut dataflows = unit.dataflow().map_or(Dataflow::ALL.to_vec(), |own| vec![own]);
    if dataflows.len() > 1 && largest > MAX_BITMAP {
        dataflows.retain(|&own| own != Dataflow::Inner);
        warnings.push("the inner product's bitmaps are large, and are written only with `--set dataflow=inner`".into());
    }
    warnings.extend(defects(&by_rows[0], unit, &dataflows)?);

    let in_folder = |error: std::io::Error| Error::from(error).at(folder.display());
    let folder = std::fs::create_dir_all(folder).and_then(|()| std::path::absolute(folder)).map_err(in_folder)?;
    let hashes = [hash(&by_rows[0])?, hash(&by_rows[1])?];
    let node = json!({
        "node_id": 2, "node_name": "stonneNode", "node_type": 5, "parents": [1], "children": [],
        "stonne_GEMM_M": m, "stonne_GEMM_K": k, "stonne_GEMM_N": n, HASHES[0]: hashes[0], HASHES[1]: hashes[1],
    });
    let (mut staged, mut graphs) = (Vec::new(), Vec::new());
    let start = |dataflow| format!("{}/{prefix}_{}_gemm_", folder.display(), stem(dataflow));
    for dataflow in dataflows {
        let mut files = Files { start: start(dataflow), staged: &mut staged, node: node.clone() };
        graphs.push(files.write_all(dataflow, &by_rows, unit)?);
    }
    let is_stale = |start: &String| !is_graph_of(format!("{start}{GRAPH_END}").as_ref(), &by_rows, &hashes);
    let has_run =
        |start: &String| [RESULT_END, TRACE_END].iter().any(|end| Path::new(&format!("{start}{end}")).exists());
    let (ran, unused): (Vec<String>, Vec<String>) =
        Dataflow::ALL.iter().copied().map(start).filter(is_stale).partition(has_run);
    if !ran.is_empty() {
        let aside = set_aside(&folder, &ran).map_err(in_folder)?;
        warnings
            .push(format!("STONNE's results for other factors, and their inputs, were moved to {}", aside.display()));
    }
    unused.iter().try_for_each(|start| remove(&format!("{start}{GRAPH_END}")))?;
    staged.into_iter().try_for_each(Staged::commit)?;
    Ok(Exported { graphs, warnings })
}

/// Moves the files whose paths have one of these `starts` to a new folder inside `folder`, and returns that.
fn set_aside(folder: &Path, starts: &[String]) -> std::io::Result<PathBuf> {
    let mut names = (1..).map(|number| folder.join(format!("earlier-{number}")));
    let aside = names.find(|path| path.symlink_metadata().is_err()).expect("there is no end of numbers");
    let entries = std::fs::read_dir(folder)?.collect::<std::io::Result<Vec<_>>>()?;
    std::fs::create_dir(&aside)?;
    for entry in entries {
        let path = format!("{}/{}", folder.display(), entry.file_name().display());
        if starts.iter().any(|start| path.starts_with(start)) {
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

/// Calls `visit` on each row of a `csr` matrix, with what `entry` makes of the number of each entry, and `absent` elsewhere.
fn for_each_row<T: Copy>(
    matrix: &Tensor,
    absent: T,
    entry: impl Fn(usize) -> T,
    mut visit: impl FnMut(&[T]) -> Result<()>,
) -> Result<()> {
    let ([positions, coordinates], mut row) =
        (arrays(matrix), fallible::collect(std::iter::repeat_n(absent, matrix.shape()[1]))?);
    for entries in
        (0..matrix.shape()[0]).map(|number| positions.index(number) as usize..positions.index(number + 1) as usize)
    {
        entries.clone().for_each(|at| row[coordinates.index(at) as usize] = entry(at));
        visit(&row)?;
        entries.for_each(|at| row[coordinates.index(at) as usize] = absent);
    }
    Ok(())
}

/// That of the bytes of the dense matrix.
fn hash(matrix: &Tensor) -> Result<String> {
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

fn defects(left: &Tensor, unit: &Unit, dataflows: &[Dataflow]) -> Result<Vec<String>> {
    let shortest = |matrix: &Tensor| {
        let [positions, _] = arrays(matrix);
        (1..positions.len()).map(|end| positions.index(end) - positions.index(end - 1)).min().unwrap_or(0)
    };
    let (row, column) = (shortest(left), shortest(&left.convert(Scalar::F32, &order(Dataflow::Outer, 0))?));
    let found = [
        (row == 0, "A has an empty row, on which STONNE hangs"),
        (
            column == 0 && dataflows.contains(&Dataflow::Outer),
            "A has an empty column, which corrupts STONNE's outer product",
        ),
        (
            (1..3).contains(&row) && dataflows.contains(&Dataflow::Inner),
            "A has a row of under three entries, on which STONNE's inner product may abort",
        ),
        (
            unit.dn_bw < unit.multipliers && dataflows != [Dataflow::Inner],
            "STONNE merges wrongly with fewer distribution trees than multipliers; `--machine reference` has as many",
        ),
    ];
    Ok(found.into_iter().filter(|own| own.0).map(|own| own.1.into()).collect())
}

/// The files of one dataflow.
struct Files<'s> {
    /// How each one's path starts.
    start: String,
    staged: &'s mut Vec<Staged>,
    /// The graph's node that names them.
    node: Value,
}

impl Files<'_> {
    fn write(&mut self, end: &str, contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<String> {
        let path = format!("{}{end}", self.start);
        self.staged.push(Staged::write(path.as_ref(), |out| contents(out)).map_err(|error| error.at(&path))?);
        Ok(path)
    }

    fn list(&mut self, key: &str, end: &str, numbers: impl Iterator<Item = u64>) -> Result<()> {
        let write = |out: &mut dyn Write| {
            numbers.enumerate().try_for_each(|(at, number)| write!(out, "{}{number}", if at > 0 { "," } else { "" }))
        };
        self.node[key] = self.write(end, |out| Ok(write(out)?))?.into();
        Ok(())
    }

    /// Returns the path of the graph.
    fn write_all(&mut self, dataflow: Dataflow, by_rows: &[Tensor; 2], unit: &Unit) -> Result<PathBuf> {
        let factors = [
            by_rows[0].convert(Scalar::F32, &order(dataflow, 0))?,
            by_rows[1].convert(Scalar::F32, &order(dataflow, 1))?,
        ];
        let values =
            factors.iter().flat_map(|factor| factor.values().typed::<f32>()).map(|value| value.to_bits().into());
        self.list(IMAGE, "mem.ini", values.chain([0]))?;
        for (side, letter) in ["A", "B"].into_iter().enumerate() {
            if dataflow == Dataflow::Inner {
                let mut skipped = 1;
                let write = |out: &mut dyn Write| {
                    let visit = |row: &[[u8; 2]]| {
                        Ok(out.write_all(row.as_flattened().get(std::mem::take(&mut skipped)..).unwrap_or_default())?)
                    };
                    for_each_row(&by_rows[side], *b",0", |_| *b",1", visit)
                };
                self.node[structure_key("bitmap", side)] = self.write(&format!("bitmap{letter}.in"), write)?.into();
                continue;
            }
            for (kind, array) in ["rowpointer", "colpointer"].into_iter().zip(arrays(&factors[side])) {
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
        self.node["stonne_operation"] = operation(dataflow).into();
        self.node[RESULT] = format!("{}{RESULT_END}", self.start).into();
        self.node["stonne_trace_path"] = format!("{}{TRACE_END}", self.start).into();
        let root = json!({ "node_id": 0, "node_name": "root", "node_type": 0, "parents": [], "children": [1] });
        let once = json!({
            "node_id": 1, "node_name": "loopNode", "node_type": 2, "parents": [0], "children": [2],
            "loop_index": "loop_arg000", "loop_start": 0, "loop_end": 1, "loop_step": 1, "loop_type": "outer_loop",
        });
        // JSON's strings, numbers, lists and objects are Python's too.
        let graph = format!("graph = {{\n0: {root:#},\n1: {once:#},\n2: {:#},\n}}\n", self.node);
        Ok(self.write(GRAPH_END, |out| Ok(out.write_all(graph.as_bytes())?))?.into())
    }
}

fn configuration(dataflow: Dataflow, Unit { multipliers, dn_bw, rn_bw, .. }: &Unit) -> String {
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
