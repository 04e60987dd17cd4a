//! Reading a factor back from STONNE's input, and the product from its result.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sparsec_dialects::{Dataflow, Scalar};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Buffer, Entries, Error, LevelArrays, Result, Tensor};

use super::{HASHES, IMAGE, RESULT, VALUE_BYTES, address_key, arrays, operation, order, result, structure_key};

const QUOTES: [char; 2] = ['"', '\''];

/// The matrix that `FOLDER:A`, `:B` or `:C` names, or the same of one `GRAPH.py`. `None` if `source` is not of that form.
pub fn read(source: &Path) -> Option<Result<Tensor<'static>>> {
    if sparsec_runtime::io::files::has_known_format(source) {
        return None;
    }
    if source.is_dir() && Graph::all(source).is_ok() {
        return Some(Err(
            Error::data("a folder of STONNE's holds several matrices; add `:A`, `:B` or `:C`").at(source.display())
        ));
    }
    let (place, letter) = source.to_str()?.rsplit_once(':')?;
    let number = ["A", "B", "C"].iter().position(|own| own.eq_ignore_ascii_case(letter))?;
    let matrix = |graph: Graph| if number < 2 { graph.factor(number) } else { graph.product() };
    Some(Graph::choose(place.as_ref(), number == 2).and_then(matrix).map_err(|error| error.at(source.display())))
}

/// Whether there is a graph at `path` for just these `csr` factors, which have these `hashes`.
pub fn is_graph_of(path: &Path, factors: &[Tensor; 2], hashes: &[String; 2]) -> bool {
    // A hash tells neither the shape, nor a stored zero from an absent one.
    let has = |graph: &Graph, side: usize| {
        let (new, is_same) = (&factors[side], |old: &Buffer, new: &Buffer| {
            old.len() == new.len() && (0..old.len()).all(|at| old.index(at) == new.index(at))
        });
        graph.value(HASHES[side]).is_ok_and(|hash| hash == hashes[side])
            && graph.by_rows(side).is_ok_and(|old| {
                old.shape() == new.shape()
                    && arrays(&old).into_iter().zip(arrays(new)).all(|(old, new)| is_same(old, new))
            })
    };
    Graph::choose(path, false).is_ok_and(|graph| has(&graph, 0) && has(&graph, 1))
}

/// A tile operation graph. It is a Python file, and is only searched for keys.
struct Graph {
    path: PathBuf,
    text: String,
}

impl Graph {
    fn read(path: PathBuf) -> Result<Graph> {
        let bytes = fs::read(&path)?;
        let text = String::from_utf8_lossy(&bytes);
        let code = text.split_inclusive(['\r', '\n']).filter(|line| !line.trim_start().starts_with('#'));
        Ok(Graph { text: code.collect(), path })
    }

    /// The one at `place`, or those in that folder.
    fn all(place: &Path) -> Result<Vec<Graph>> {
        let mut paths = vec![place.to_path_buf()];
        if place.is_dir() {
            paths = fs::read_dir(place)?
                .flatten()
                .map(|entry| entry.path())
                .filter(|own| own.extension().is_some_and(|own| own == "py"))
                .collect();
            paths.sort();
        }
        let mut graphs = paths.into_iter().map(Graph::read).collect::<Result<Vec<_>>>()?;
        graphs.retain(|graph| graph.values(IMAGE).next().is_some());
        Some(graphs)
            .filter(|own| !own.is_empty())
            .ok_or_else(|| Error::data("there is no tile operation graph, a .py file, to give the matrices' sizes"))
    }

    /// Several dataflows of one product have the same factors, but each has a result of its own.
    fn choose(place: &Path, needs_result: bool) -> Result<Graph> {
        let mut graphs = Graph::all(place)?;
        if needs_result && graphs.len() > 1 {
            graphs.retain(|graph| graph.file(RESULT).is_ok_and(|path| path.exists()));
        }
        let product = |graph: &Graph| {
            [HASHES[0], HASHES[1], "stonne_GEMM_M", "stonne_GEMM_K"].map(|key| graph.value(key).ok().map(String::from))
        };
        match &graphs[..] {
            [] => Err(Error::data("STONNE has written no result there yet")),
            [first, rest @ ..] if rest.iter().all(|other| !needs_result && product(other) == product(first)) => {
                Ok(graphs.swap_remove(graphs.len() - 1))
            }
            _ => {
                let names: Vec<_> = graphs.iter().map(|graph| graph.path.display().to_string()).collect();
                Err(Error::data(format!("it could mean any of {}; name one in place of the folder", names.join(", "))))
            }
        }
    }

    /// The text of each number or string that a key has.
    fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.text.match_indices(key).filter_map(|(at, key)| {
            let after =
                self.text[at + key.len()..].strip_prefix(QUOTES).filter(|_| self.text[..at].ends_with(QUOTES))?;
            literal(after.trim_start().strip_prefix(':')?.trim_start())
        })
    }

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
            .map(|own| own as usize)
            .map_err(|_| Error::data(format!("{}: `{key}` is `{text}`, not a count", self.path.display())))
    }

    /// The file beside the graph that a key names. The folder may have moved since the key was written.
    fn file(&self, key: &str) -> Result<PathBuf> {
        Ok(self.path.with_file_name(self.value(key)?.rsplit(['/', '\\']).next().unwrap_or_default()))
    }

    /// The numbers in that file. Commas or white space part them.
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

    /// All the numbers in that file, which must be `count`.
    fn exactly<T: FromStr>(&self, key: &str, count: usize) -> Result<Vec<T>> {
        let numbers = self.list(key)?;
        if numbers.len() == count { Ok(numbers) } else { Err(miscounted(&self.file(key)?, numbers.len(), count)) }
    }

    fn dataflow(&self) -> Result<Dataflow> {
        let name = self.value("stonne_operation")?;
        let known = Dataflow::ALL.iter().copied().find(|&own| operation(own) == name);
        known.ok_or_else(|| {
            Error::data(format!("{}: `{name}` is not a product of two sparse matrices", self.path.display()))
        })
    }

    fn factor(&self, side: usize) -> Result<Tensor<'static>> {
        let (dataflow, [rows, columns]) =
            (self.dataflow()?, [["M", "K"], ["K", "N"]][side].map(|size| self.number(&format!("stonne_GEMM_{size}"))));
        let (shape, encoding) = ([rows?, columns?], order(dataflow, side));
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
                coordinates.iter_mut().zip([at / shape[1], at % shape[1]]).for_each(|(all, own)| all.push(own as u64));
            }
            let values = Buffer::from_vec(vec![0f32; coordinates[0].len()]);
            Entries { shape: shape.into(), coordinates, values }.into_tensor(&encoding)?.levels().to_vec()
        } else {
            let fibers = shape[usize::from(dataflow.by_columns()[side])];
            let positions: Vec<u32> = self.exactly(&structure_key("rowpointer", side), fibers + 1)?;
            let coordinates: Vec<u32> = self.exactly(&structure_key("colpointer", side), positions[fibers] as usize)?;
            let [positions, coordinates] = [positions, coordinates].map(|own| Some(Buffer::from_vec(own)));
            vec![LevelArrays::default(), LevelArrays { positions, coordinates }]
        };
        let values = self.stored(side, pattern[1].coordinates.as_ref().map_or(0, Buffer::len))?;
        Tensor::from_parts(&shape, &encoding, pattern, values)
    }

    /// The `count` values of a factor in the memory image.
    fn stored(&self, side: usize, count: usize) -> Result<Buffer<'static>> {
        let place = |matrix| self.number(&address_key(matrix)).map(|address| address / VALUE_BYTES);
        let (first, end) = (place(side)?, place(2)?);
        // Only the count, with the 0 that ends the image, shows that a lost number has moved all that follow it.
        let image: Vec<u32> = self.exactly(IMAGE, end + 1)?;
        let own = image[..end].get(first..first + count).ok_or_else(|| {
            let (path, key) = (self.path.display(), address_key(side));
            Error::data(format!("{path}: {count} values from `{key}` on would pass `{}`", address_key(2)))
        })?;
        Ok(Buffer::from_vec(fallible::collect(own.iter().copied().map(f32::from_bits))?))
    }

    fn by_rows(&self, side: usize) -> Result<Tensor<'static>> {
        self.factor(side)?.convert(Scalar::F32, &order(Dataflow::Gustavson, 0))
    }

    fn product(&self) -> Result<Tensor<'static>> {
        let (factors, dataflow) = ([self.by_rows(0)?, self.by_rows(1)?], self.dataflow()?);
        let (numbers, path) = (self.list(RESULT)?, self.file(RESULT)?);
        result::place(numbers, &factors, dataflow, &path)
    }
}

/// The number that `text` starts with, or the string without its quotes.
fn literal(text: &str) -> Option<&str> {
    let Some(quote) = text.chars().next().filter(|first| QUOTES.contains(first)) else {
        return text.split([',', '}', '#']).next().map(str::trim);
    };
    let is_end = |&at: &usize| at > 0 && text[..at].chars().rev().take_while(|&own| own == '\\').count() % 2 == 0;
    Some(&text[1..text.match_indices(quote).map(|own| own.0).find(is_end)?])
}

pub(super) fn miscounted(path: &Path, count: usize, needed: impl std::fmt::Display) -> Error {
    Error::data(format!("{} has {count} numbers, but needs {needed}", path.display()))
}
