//! Reads a matrix from a folder of STONNE's files, so that `FOLDER:A` works wherever a tensor's file does. The factors
//! come from STONNE's input, and the product from its result.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sparsec_dialects::{Dataflow, Scalar};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Buffer, Entries, Error, LevelArrays, Result, Tensor};

use super::{
    HASH_KEYS, IMAGE_KEY, RESULT_KEY, VALUE_BYTES, address_key, csr, factor_encoding, index_arrays, operation_name,
    result, structure_key, wrong_count,
};

const QUOTES: [char; 2] = ['"', '\''];

/// Reads the matrix that `source` names: a folder or a `.py` graph, followed by `:A`, `:B` or `:C`. Returns `None` if
/// `source` is not of that form, so that the caller can try other formats.
pub fn read(source: &Path) -> Option<Result<Tensor<'static>>> {
    if sparsec_runtime::io::files::has_known_format(source) {
        return None;
    }
    if source.is_dir() && OperationGraph::all(source).is_ok() {
        return Some(Err(
            Error::data("a folder of STONNE's holds several matrices; add `:A`, `:B` or `:C`").at(source.display())
        ));
    }
    let (place, letter) = source.to_str()?.rsplit_once(':')?;
    let matrix_index = ["A", "B", "C"].iter().position(|name| name.eq_ignore_ascii_case(letter))?;
    let matrix = |graph: OperationGraph| if matrix_index < 2 { graph.factor(matrix_index) } else { graph.product() };
    Some(
        OperationGraph::choose(place.as_ref(), matrix_index == 2)
            .and_then(matrix)
            .map_err(|error| error.at(source.display())),
    )
}

/// Whether `path` holds a graph that was exported for exactly these `csr` factors, whose hashes are `hashes`.
pub fn is_graph_of(path: &Path, factors: &[Tensor; 2], hashes: &[String; 2]) -> bool {
    // A hash covers the dense values, so it shows neither the shape nor whether a zero is stored. The patterns are
    // compared too.
    let has_factor = |graph: &OperationGraph, side: usize| {
        let (new, is_same) = (&factors[side], |old: &Buffer, new: &Buffer| {
            old.len() == new.len() && (0..old.len()).all(|at| old.index(at) == new.index(at))
        });
        graph.value(HASH_KEYS[side]).is_ok_and(|hash| hash == hashes[side])
            && graph.by_rows(side).is_ok_and(|old| {
                old.shape() == new.shape()
                    && index_arrays(&old).into_iter().zip(index_arrays(new)).all(|(old, new)| is_same(old, new))
            })
    };
    OperationGraph::choose(path, false).is_ok_and(|graph| has_factor(&graph, 0) && has_factor(&graph, 1))
}

/// A tile operation graph. It is a Python file, but is never executed: its text is only searched for keys.
struct OperationGraph {
    path: PathBuf,
    /// The file's text, without the lines that are comments.
    text: String,
}

impl OperationGraph {
    fn read(path: PathBuf) -> Result<OperationGraph> {
        let bytes = fs::read(&path)?;
        let text = String::from_utf8_lossy(&bytes);
        let code = text.split_inclusive(['\r', '\n']).filter(|line| !line.trim_start().starts_with('#'));
        Ok(OperationGraph { text: code.collect(), path })
    }

    /// Reads the graph at `place`, or all graphs in it if it is a folder. It is an error if there is none.
    fn all(place: &Path) -> Result<Vec<OperationGraph>> {
        let mut paths = vec![place.to_path_buf()];
        if place.is_dir() {
            paths = fs::read_dir(place)?
                .flatten()
                .map(|entry| entry.path())
                .filter(|path| path.extension().is_some_and(|extension| extension == "py"))
                .collect();
            paths.sort();
        }
        let mut graphs = paths.into_iter().map(OperationGraph::read).collect::<Result<Vec<_>>>()?;
        graphs.retain(|graph| graph.values(IMAGE_KEY).next().is_some());
        Some(graphs)
            .filter(|graphs| !graphs.is_empty())
            .ok_or_else(|| Error::data("there is no tile operation graph, a .py file, to give the matrices' sizes"))
    }

    /// Picks the graph that `place` means, or reports that it is ambiguous. The dataflows of one product have the same
    /// factors, so any of their graphs will do for A or B. Each has a separate result, though, so with `needs_result`
    /// exactly one graph must have been run.
    fn choose(place: &Path, needs_result: bool) -> Result<OperationGraph> {
        let mut graphs = OperationGraph::all(place)?;
        if needs_result && graphs.len() > 1 {
            graphs.retain(|graph| graph.file(RESULT_KEY).is_ok_and(|path| path.exists()));
        }
        let identity = |graph: &OperationGraph| {
            [HASH_KEYS[0], HASH_KEYS[1], "stonne_GEMM_M", "stonne_GEMM_K"]
                .map(|key| graph.value(key).ok().map(String::from))
        };
        match &graphs[..] {
            [] => Err(Error::data("STONNE has written no result there yet")),
            [first, others @ ..] if others.iter().all(|other| !needs_result && identity(other) == identity(first)) => {
                Ok(graphs.swap_remove(graphs.len() - 1))
            }
            _ => {
                let names: Vec<_> = graphs.iter().map(|graph| graph.path.display().to_string()).collect();
                Err(Error::data(format!("it could mean any of {}; name one in place of the folder", names.join(", "))))
            }
        }
    }

    /// The text of the number or string after each occurrence of `key`.
    fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.text.match_indices(key).filter_map(|(at, key)| {
            let after =
                self.text[at + key.len()..].strip_prefix(QUOTES).filter(|_| self.text[..at].ends_with(QUOTES))?;
            literal(after.trim_start().strip_prefix(':')?.trim_start())
        })
    }

    /// The value of `key`. It is an error if the graph gives none, or two different ones.
    fn value(&self, key: &str) -> Result<&str> {
        let (path, mut values) = (self.path.display(), self.values(key));
        let first = values.next().ok_or_else(|| Error::data(format!("{path} gives no `{key}`")))?;
        match values.find(|&other| other != first) {
            Some(other) => Err(Error::data(format!(
                "{path} gives `{key}` as both `{first}` and `{other}`; a graph must hold just one product"
            ))),
            None => Ok(first),
        }
    }

    fn number(&self, key: &str) -> Result<usize> {
        let text = self.value(key)?;
        text.parse::<u32>()
            .map(|count| count as usize)
            .map_err(|_| Error::data(format!("{}: `{key}` is `{text}`, not a count", self.path.display())))
    }

    /// The path of the file that `key` names. The folder may have moved since the export, so the file is looked for
    /// beside the graph.
    fn file(&self, key: &str) -> Result<PathBuf> {
        Ok(self.path.with_file_name(self.value(key)?.rsplit(['/', '\\']).next().unwrap_or_default()))
    }

    /// Reads the numbers in the file that `key` names. They are separated by commas or white space.
    fn list<T: FromStr>(&self, key: &str) -> Result<Vec<T>> {
        let (path, mut numbers) = (self.file(key)?, Vec::new());
        let text = fs::read_to_string(&path).map_err(|error| Error::from(error).at(path.display()))?;
        for word in text.split([',', ' ', '\t', '\r', '\n', '\u{feff}']).filter(|word| !word.is_empty()) {
            let wrong = |_| {
                let (item, ty) = (numbers.len() + 1, std::any::type_name::<T>());
                Error::data(format!("item {item} is `{word:.40}`, but it must list `{ty}`s with commas between"))
                    .at(path.display())
            };
            let number = word.parse().map_err(wrong)?;
            fallible::push(&mut numbers, number)?;
        }
        Ok(numbers)
    }

    /// Reads the numbers in the file that `key` names, and checks that there are `count`.
    fn list_exactly<T: FromStr>(&self, key: &str, count: usize) -> Result<Vec<T>> {
        let numbers = self.list(key)?;
        if numbers.len() == count { Ok(numbers) } else { Err(wrong_count(&self.file(key)?, numbers.len(), count)) }
    }

    fn dataflow(&self) -> Result<Dataflow> {
        let name = self.value("stonne_operation")?;
        let known = Dataflow::ALL.iter().copied().find(|&dataflow| operation_name(dataflow) == name);
        known.ok_or_else(|| {
            Error::data(format!("{}: `{name}` is not a product of two sparse matrices", self.path.display()))
        })
    }

    /// Reads a factor, in the format that the graph's dataflow stores it in.
    fn factor(&self, side: usize) -> Result<Tensor<'static>> {
        let (dataflow, [rows, columns]) =
            (self.dataflow()?, [["M", "K"], ["K", "N"]][side].map(|size| self.number(&format!("stonne_GEMM_{size}"))));
        let (shape, encoding) = ([rows?, columns?], factor_encoding(dataflow, side));
        let pattern = if dataflow == Dataflow::Inner {
            let (key, mut coordinates) = (structure_key("bitmap", side), vec![Vec::new(); 2]);
            let bits: Vec<u8> = self.list(&key)?;
            if bits.len() != shape[0] * shape[1] || bits.iter().any(|&bit| bit > 1) {
                return Err(Error::data(format!(
                    "{} must hold {} x {} numbers, each 0 or 1",
                    self.file(&key)?.display(),
                    shape[0],
                    shape[1]
                )));
            }
            for at in (0..bits.len()).filter(|&at| bits[at] == 1) {
                coordinates
                    .iter_mut()
                    .zip([at / shape[1], at % shape[1]])
                    .for_each(|(list, coordinate)| list.push(coordinate as u64));
            }
            let values = Buffer::from_vec(vec![0f32; coordinates[0].len()]);
            Entries { shape: shape.into(), coordinates, values }.into_tensor(&encoding)?.levels().to_vec()
        } else {
            let fibers = shape[usize::from(dataflow.by_columns()[side])];
            let positions: Vec<u32> = self.list_exactly(&structure_key("rowpointer", side), fibers + 1)?;
            let coordinates: Vec<u32> =
                self.list_exactly(&structure_key("colpointer", side), positions[fibers] as usize)?;
            let [positions, coordinates] = [positions, coordinates].map(|array| Some(Buffer::from_vec(array)));
            vec![LevelArrays::default(), LevelArrays { positions, coordinates }]
        };
        let values = self.stored_values(side, pattern[1].coordinates.as_ref().map_or(0, Buffer::len))?;
        Tensor::from_parts(&shape, &encoding, pattern, values)
    }

    /// Reads a factor's `count` values from the memory image.
    fn stored_values(&self, side: usize, count: usize) -> Result<Buffer<'static>> {
        let position_of = |matrix| self.number(&address_key(matrix)).map(|address| address / VALUE_BYTES);
        let (first, end) = (position_of(side)?, position_of(2)?);
        // If a number were lost, all later ones would shift without any other sign. So the image's length is checked:
        // it holds the values up to C's address, and a final 0.
        let image: Vec<u32> = self.list_exactly(IMAGE_KEY, end + 1)?;
        let bits = image[..end].get(first..first + count).ok_or_else(|| {
            let (path, key) = (self.path.display(), address_key(side));
            Error::data(format!("{path}: {count} values from `{key}` on would pass `{}`", address_key(2)))
        })?;
        Ok(Buffer::from_vec(fallible::collect(bits.iter().copied().map(f32::from_bits))?))
    }

    /// Reads a factor as `csr`.
    fn by_rows(&self, side: usize) -> Result<Tensor<'static>> {
        self.factor(side)?.convert(Scalar::F32, &csr())
    }

    fn product(&self) -> Result<Tensor<'static>> {
        let (factors, dataflow) = ([self.by_rows(0)?, self.by_rows(1)?], self.dataflow()?);
        let (numbers, path) = (self.list(RESULT_KEY)?, self.file(RESULT_KEY)?);
        result::assemble_product(numbers, &factors, dataflow, &path)
    }
}

/// The Python literal that `text` starts with: a number, or a string without its quotes. `None` if the string is not
/// closed.
fn literal(text: &str) -> Option<&str> {
    let Some(quote) = text.chars().next().filter(|first| QUOTES.contains(first)) else {
        return text.split([',', '}', '#']).next().map(str::trim);
    };
    let is_end =
        |&at: &usize| at > 0 && text[..at].chars().rev().take_while(|&character| character == '\\').count() % 2 == 0;
    Some(&text[1..text.match_indices(quote).map(|(at, _)| at).find(is_end)?])
}
