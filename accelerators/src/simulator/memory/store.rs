//! A *store*: a tensor outside the tiles' buffers, which tiles read and write in windows. It may be in high-bandwidth
//! memory (HBM), spread over all the tiles of an IPU, or in the memory that a core's tiles share.
//!
//! A *run* is a contiguous range of a dense store's elements. Methods that take `accesses` treat the last of them as
//! the access being made, and check it for races with the earlier ones.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;
use sparsec_dialects::tile::Space;
use sparsec_dialects::{Encoding, Scalar, TensorType};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::tensor::buffer::element::NumericElement;
use sparsec_runtime::tensor::window::{Bounds, join_runs};
use sparsec_runtime::{BufferMut, Entries, Error, Result, Tensor, dense_size, for_element};

use super::history::{AccessHistory, StoreAccess};

#[expect(clippy::large_enum_variant, reason = "a program has few stores")]
enum StoreContents {
    /// The tensor as the host placed it, not yet written by any tile.
    Placed(Tensor<'static>),
    /// The row-major bytes of a dense tensor, and which of its elements are initialised.
    Dense(BufferMut<u8>, RangeSet<usize>),
    /// The windows of a sparse tensor that tiles have written, each with its contents and the tile that wrote it.
    Pieces(Vec<(Bounds, Tensor<'static>, usize)>),
}

pub struct Store {
    pub name: Arc<str>,
    pub space: Space,
    pub shape: Vec<usize>,
    pub element: Scalar,
    contents: StoreContents,
    /// Set if the store holds the buckets of a sparse matrix along its first dimension. This is then the size of each
    /// bucket, full or not.
    pub bucket_bytes: Option<u64>,
    /// Present only while a grid that writes the store is running. Without a write there can be no race.
    pub history: Option<AccessHistory>,
    /// The elements of a dense store that tiles have written or added to.
    changed: RangeSet<usize>,
}

impl Store {
    fn new(name: Arc<str>, space: Space, shape: Vec<usize>, element: Scalar, contents: StoreContents) -> Store {
        Store { name, space, shape, element, contents, bucket_bytes: None, history: None, changed: RangeSet::new() }
    }

    /// A store that holds a tensor from the host.
    pub fn placed(name: Arc<str>, space: Space, tensor: Tensor<'static>) -> Store {
        let (shape, element) = (tensor.shape().to_vec(), tensor.element());
        Store::new(name, space, shape, element, StoreContents::Placed(tensor))
    }

    /// A store for tiles to write. Unless it `is_zeroed`, reading a dense element before it is written is an error.
    pub fn blank(name: Arc<str>, space: Space, ty: &TensorType, is_zeroed: bool) -> Result<Store> {
        let (shape, mut contents) = (ty.expect_fixed_shape(), StoreContents::Pieces(Vec::new()));
        if ty.encoding.is_dense() {
            let length = dense_size(&shape, &ty.encoding)?;
            let written = Some(0..length).filter(|range| is_zeroed && !range.is_empty()).into_iter().collect();
            contents = StoreContents::Dense(BufferMut::zeroed(length.saturating_mul(ty.element.bytes()))?, written);
        }
        Ok(Store::new(name, space, shape, ty.element, contents))
    }

    pub fn bytes(&self) -> u64 {
        match (&self.contents, self.bucket_bytes) {
            (_, Some(bucket_bytes)) => bucket_bytes * self.shape[0] as u64,
            (StoreContents::Placed(tensor), _) => tensor.bytes() as u64,
            (StoreContents::Dense(bytes, _), _) => bytes.len() as u64,
            (StoreContents::Pieces(pieces), _) => pieces.iter().map(|piece| piece.1.bytes() as u64).sum(),
        }
    }

    /// How many bytes of the store tiles have written, each counted once.
    pub fn written_bytes(&self) -> u64 {
        match &self.contents {
            StoreContents::Pieces(_) => self.bytes(),
            _ => self.changed.iter().map(|run| (run.len() * self.element.bytes()) as u64).sum(),
        }
    }

    /// How many entries of a `csr` matrix come before `row`.
    pub fn entries_before(&self, row: i64) -> i64 {
        let StoreContents::Placed(matrix) = &self.contents else {
            unreachable!("`tile.before` takes the result of a `tile.put`")
        };
        matrix.levels()[1]
            .positions
            .as_ref()
            .expect("the matrix is in CSR")
            .index(row.clamp(0, self.shape[0] as i64) as usize) as i64
    }

    fn record_access(&mut self, runs: &[Range<usize>], accesses: &[StoreAccess]) -> Result<()> {
        let Some(history) = &mut self.history else { return Ok(()) };
        runs.iter().try_for_each(|run| history.add(run.clone(), accesses, &self.name))
    }

    fn check_written(&self, runs: &[Range<usize>]) -> Result<()> {
        let StoreContents::Dense(_, written) = &self.contents else { return Ok(()) };
        let gap = runs.iter().find_map(|run| written.gaps(run).next());
        gap.map_or(Ok(()), |gap| {
            Err(Error::data(format!("element {} of `{}` has not been written", gap.start, self.name)))
        })
    }

    /// Reads these `runs` of a dense store, and returns their bytes joined together.
    pub fn read_runs(&mut self, runs: &[Range<usize>], accesses: &[StoreAccess]) -> Result<BufferMut<u8>> {
        self.record_access(runs, accesses)?;
        self.check_written(runs)?;
        match &self.contents {
            StoreContents::Placed(tensor) => join_runs(tensor.values().as_bytes(), self.element.bytes(), runs),
            StoreContents::Dense(bytes, _) => join_runs(bytes, self.element.bytes(), runs),
            StoreContents::Pieces(_) => unreachable!("runs are read only from a dense tensor"),
        }
    }

    /// Reads the window `bounds`, as a tensor with the index widths of `target`.
    pub fn read(&mut self, bounds: &Bounds, target: &Encoding, accesses: &[StoreAccess]) -> Result<Tensor<'static>> {
        match &self.contents {
            StoreContents::Pieces(_) => Err(Error::unsupported(format!(
                "only the host can read `{}`, which is sparse and is being written",
                self.name
            ))),
            StoreContents::Placed(tensor) if self.history.is_none() || !target.is_dense() => {
                tensor.window(bounds, target)
            }
            _ => Tensor::dense(
                &bounds.shape(),
                self.read_runs(&bounds.runs(&self.shape), accesses)?.freeze_as(self.element),
            ),
        }
    }

    /// Writes `source` to these `runs` of a dense store, or with `adds` adds it to what they hold.
    pub fn write_runs(
        &mut self,
        runs: &[Range<usize>],
        mut source: &[u8],
        adds: bool,
        accesses: &[StoreAccess],
    ) -> Result<()> {
        self.record_access(runs, accesses)?;
        if let StoreContents::Placed(tensor) = &self.contents {
            let whole = Some(0..tensor.values().len()).filter(|whole| !whole.is_empty());
            self.contents =
                StoreContents::Dense(BufferMut::copy_of(tensor.values().as_bytes())?, whole.into_iter().collect());
        }
        self.check_written(if adds { runs } else { &[] })?;
        let StoreContents::Dense(bytes, written) = &mut self.contents else {
            unreachable!("runs are written only to a dense tensor")
        };
        let element_bytes = self.element.bytes();
        for run in runs {
            let run_bytes = source.split_off(..run.len() * element_bytes).expect("the lengths add up");
            match &mut bytes[run.start * element_bytes..run.end * element_bytes] {
                sums if adds => add_to(sums, run_bytes, self.element),
                destination => destination.copy_from_slice(run_bytes),
            }
            written.insert(run.clone());
            self.changed.insert(run.clone());
        }
        Ok(())
    }

    /// Writes `piece` to the window `bounds`.
    pub fn write(&mut self, bounds: &Bounds, piece: &Tensor<'static>, accesses: &[StoreAccess]) -> Result<()> {
        let name = &self.name;
        if piece.shape() != bounds.shape() {
            return Err(Error::data(format!(
                "the window {bounds} of `{name}` does not have the source's shape, {:?}",
                piece.shape()
            )));
        }
        match &mut self.contents {
            StoreContents::Pieces(pieces) => {
                if let Some((other, _, tile)) = pieces.iter().find(|(other, ..)| other.overlaps(bounds)) {
                    return Err(Error::data(format!(
                        "a race: the window {bounds} of `{name}` overlaps {other}, which tile {tile} writes"
                    )));
                }
                fallible::push(pieces, (bounds.clone(), piece.clone(), accesses[accesses.len() - 1].tile))
            }
            _ if piece.encoding().is_dense() => {
                self.write_runs(&bounds.runs(&self.shape), piece.values().as_bytes(), false, accesses)
            }
            _ => Err(Error::data(format!("`{name}` is sparse, so tiles can write it only if `tile.empty` made it"))),
        }
    }

    /// Returns the whole tensor, for the host. If tiles wrote it in sparse pieces, those are assembled in the format of
    /// `ty`. Otherwise it is in the format that the store holds.
    pub fn fetch(&mut self, ty: &TensorType) -> Result<Tensor<'static>> {
        if let StoreContents::Dense(bytes, _) = &self.contents {
            self.check_written(&Bounds::whole(&self.shape).runs(&self.shape))?;
            let values = BufferMut::copy_of(bytes)?.freeze_as(self.element);
            self.contents = StoreContents::Placed(Tensor::dense(&self.shape, values)?);
        }
        let pieces = match &self.contents {
            StoreContents::Pieces(pieces) => pieces,
            StoreContents::Placed(tensor) => return Ok(tensor.clone()),
            StoreContents::Dense(..) => unreachable!("just replaced"),
        };
        let (mut coordinates, mut bytes) = (vec![Vec::new(); self.shape.len()], Vec::new());
        for (bounds, piece, _) in pieces {
            let entries = piece.entries()?;
            for ((gathered, in_piece), range) in coordinates.iter_mut().zip(&entries.coordinates).zip(&bounds.0) {
                fallible::reserve(gathered, in_piece.len())?;
                gathered.extend(in_piece.iter().map(|coordinate| coordinate + range.start as u64));
            }
            fallible::reserve(&mut bytes, entries.values.as_bytes().len())?;
            bytes.extend(entries.values.as_bytes());
        }
        let values = BufferMut::copy_of(&bytes)?.freeze_as(self.element);
        Entries { shape: self.shape.clone(), coordinates, values }.into_tensor(&ty.encoding)
    }
}

/// Adds `terms` to `sums` element by element. Both are the bytes of arrays of type `element`.
pub fn add_to(sums: &mut [u8], terms: &[u8], element: Scalar) {
    fn add<T: NumericElement + bytemuck::CheckedBitPattern>(sums: &mut [u8], terms: &[u8]) {
        for (sum, term) in sums.chunks_exact_mut(size_of::<T>()).zip(terms.chunks_exact(size_of::<T>())) {
            let total =
                bytemuck::checked::pod_read_unaligned::<T>(sum).plus(bytemuck::checked::pod_read_unaligned(term));
            sum.copy_from_slice(bytemuck::bytes_of(&total));
        }
    }
    for_element!(element, T => add::<T>(sums, terms));
}
