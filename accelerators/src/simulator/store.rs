//! A tensor outside the tiles' own memories: in HBM, spread over the tiles, or shared by a core.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;
use sparsec_dialects::tile::Space;
use sparsec_dialects::{Encoding, Scalar, TensorType};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::tensor::element::NumericElement;
use sparsec_runtime::tensor::window::{Bounds, join_runs};
use sparsec_runtime::{BufferMut, Entries, Tensor, dense_size, for_element};

use super::history::{History, Touch};
use super::{Trouble, trouble};

#[expect(clippy::large_enum_variant, reason = "a program has few stores")]
enum Contents {
    /// As the host put it there.
    Given(Tensor<'static>),
    /// Row-major bytes, and which elements have been written.
    Dense(BufferMut<u8>, RangeSet<usize>),
    /// The windows that tiles have written of a sparse tensor, each with its tile.
    Pieces(Vec<(Bounds, Tensor<'static>, usize)>),
}

pub struct Store {
    pub name: Arc<str>,
    pub space: Space,
    pub shape: Vec<usize>,
    pub element: Scalar,
    contents: Contents,
    /// If its first dimension counts buckets, the size of each, full or not.
    pub bucket_bytes: Option<u64>,
    /// Kept while a grid that writes it runs.
    pub history: Option<History>,
    /// The elements of a dense one that tiles have written or added to.
    changed: RangeSet<usize>,
}

impl Store {
    fn new(name: Arc<str>, space: Space, shape: Vec<usize>, element: Scalar, contents: Contents) -> Store {
        Store { name, space, shape, element, contents, bucket_bytes: None, history: None, changed: RangeSet::new() }
    }

    pub fn given(name: Arc<str>, space: Space, tensor: Tensor<'static>) -> Store {
        let (shape, element) = (tensor.shape().to_vec(), tensor.element());
        Store::new(name, space, shape, element, Contents::Given(tensor))
    }

    pub fn blank(name: Arc<str>, space: Space, ty: &TensorType, is_zeroed: bool) -> Trouble<Store> {
        let (shape, mut contents) = (ty.expect_fixed_shape(), Contents::Pieces(Vec::new()));
        if ty.encoding.is_dense() {
            let length = dense_size(&shape, &ty.encoding)?;
            let written = Some(0..length).filter(|all| is_zeroed && !all.is_empty()).into_iter().collect();
            contents = Contents::Dense(BufferMut::zeroed(length.saturating_mul(ty.element.bytes()))?, written);
        }
        Ok(Store::new(name, space, shape, ty.element, contents))
    }

    pub fn bytes(&self) -> u64 {
        match (&self.contents, self.bucket_bytes) {
            (_, Some(each)) => each * self.shape[0] as u64,
            (Contents::Given(tensor), _) => tensor.bytes() as u64,
            (Contents::Dense(bytes, _), _) => bytes.len() as u64,
            (Contents::Pieces(pieces), _) => pieces.iter().map(|piece| piece.1.bytes() as u64).sum(),
        }
    }

    /// The bytes of it that tiles have made, each counted once. The rest are as the host left them.
    pub fn made_bytes(&self) -> u64 {
        match &self.contents {
            Contents::Pieces(_) => self.bytes(),
            _ => self.changed.iter().map(|run| (run.len() * self.element.bytes()) as u64).sum(),
        }
    }

    /// How many entries of a `csr` matrix come before `row`.
    pub fn entries_before(&self, row: i64) -> i64 {
        let Contents::Given(matrix) = &self.contents else {
            unreachable!("`tile.before` takes the result of a `tile.put`")
        };
        matrix.levels()[1]
            .positions
            .as_ref()
            .expect("the matrix is in CSR")
            .index(row.clamp(0, self.shape[0] as i64) as usize) as i64
    }

    fn touch(&mut self, runs: &[Range<usize>], touches: &[Touch]) -> Trouble {
        let Some(history) = &mut self.history else { return Ok(()) };
        runs.iter().try_for_each(|run| history.add(run.clone(), touches, &self.name))
    }

    fn check_written(&self, runs: &[Range<usize>]) -> Trouble {
        let Contents::Dense(_, written) = &self.contents else { return Ok(()) };
        let gap = runs.iter().find_map(|run| written.gaps(run).next());
        gap.map_or(Ok(()), |gap| trouble(format!("element {} of `{}` has not been written", gap.start, self.name)))
    }

    /// The bytes of these `runs` of a dense tensor. As in all that follows, the last of `touches` is the one at work.
    pub fn read_runs(&mut self, runs: &[Range<usize>], touches: &[Touch]) -> Trouble<BufferMut<u8>> {
        self.touch(runs, touches)?;
        self.check_written(runs)?;
        match &self.contents {
            Contents::Given(tensor) => join_runs(tensor.values().as_bytes(), self.element.bytes(), runs),
            Contents::Dense(bytes, _) => join_runs(bytes, self.element.bytes(), runs),
            Contents::Pieces(_) => unreachable!("runs are read only from a dense tensor"),
        }
    }

    /// What lies in `bounds`, with the index widths of `target`.
    pub fn read(&mut self, bounds: &Bounds, target: &Encoding, touches: &[Touch]) -> Trouble<Tensor<'static>> {
        match &self.contents {
            Contents::Pieces(_) => {
                trouble(format!("only the host can read `{}`, which is sparse and is being written", self.name))
            }
            Contents::Given(tensor) if self.history.is_none() || !target.is_dense() => tensor.window(bounds, target),
            _ => Tensor::dense(
                &bounds.shape(),
                self.read_runs(&bounds.runs(&self.shape), touches)?.freeze_as(self.element),
            ),
        }
    }

    /// Writes `source` to these `runs` of a dense tensor, or `adds` it.
    pub fn write_runs(&mut self, runs: &[Range<usize>], mut source: &[u8], adds: bool, touches: &[Touch]) -> Trouble {
        self.touch(runs, touches)?;
        if let Contents::Given(tensor) = &self.contents {
            let all = Some(0..tensor.values().len()).filter(|all| !all.is_empty());
            self.contents = Contents::Dense(BufferMut::copy_of(tensor.values().as_bytes())?, all.into_iter().collect());
        }
        self.check_written(if adds { runs } else { &[] })?;
        let Contents::Dense(bytes, written) = &mut self.contents else {
            unreachable!("runs are written only to a dense tensor")
        };
        let width = self.element.bytes();
        for run in runs {
            let own = source.split_off(..run.len() * width).expect("the lengths add up");
            match &mut bytes[run.start * width..run.end * width] {
                sums if adds => add_to(sums, own, self.element),
                place => place.copy_from_slice(own),
            }
            written.insert(run.clone());
            self.changed.insert(run.clone());
        }
        Ok(())
    }

    pub fn write(&mut self, bounds: &Bounds, piece: &Tensor<'static>, touches: &[Touch]) -> Trouble {
        let name = &self.name;
        if piece.shape() != bounds.shape() {
            return trouble(format!(
                "the window {bounds} of `{name}` does not have the source's shape, {:?}",
                piece.shape()
            ));
        }
        match &mut self.contents {
            Contents::Pieces(pieces) => {
                if let Some((other, _, tile)) = pieces.iter().find(|own| own.0.overlaps(bounds)) {
                    return trouble(format!(
                        "a race: the window {bounds} of `{name}` overlaps {other}, which tile {tile} writes"
                    ));
                }
                fallible::push(pieces, (bounds.clone(), piece.clone(), touches[touches.len() - 1].tile))
            }
            _ if piece.encoding().is_dense() => {
                self.write_runs(&bounds.runs(&self.shape), piece.values().as_bytes(), false, touches)
            }
            _ => trouble(format!("`{name}` is sparse, so tiles can write it only if `tile.empty` made it")),
        }
    }

    /// The whole, in some format. A sparse one is in that of `ty`.
    pub fn fetch(&mut self, ty: &TensorType) -> Trouble<Tensor<'static>> {
        if let Contents::Dense(bytes, _) = &self.contents {
            self.check_written(&Bounds::whole(&self.shape).runs(&self.shape))?;
            let values = BufferMut::copy_of(bytes)?.freeze_as(self.element);
            self.contents = Contents::Given(Tensor::dense(&self.shape, values)?);
        }
        let pieces = match &self.contents {
            Contents::Pieces(pieces) => pieces,
            Contents::Given(tensor) => return Ok(tensor.clone()),
            Contents::Dense(..) => unreachable!("just replaced"),
        };
        let (mut coordinates, mut bytes) = (vec![Vec::new(); self.shape.len()], Vec::new());
        for (bounds, piece, _) in pieces {
            let entries = piece.entries()?;
            for ((all, own), range) in coordinates.iter_mut().zip(&entries.coordinates).zip(&bounds.0) {
                fallible::reserve(all, own.len())?;
                all.extend(own.iter().map(|at| at + range.start as u64));
            }
            fallible::reserve(&mut bytes, entries.values.as_bytes().len())?;
            bytes.extend(entries.values.as_bytes());
        }
        let values = BufferMut::copy_of(&bytes)?.freeze_as(self.element);
        Entries { shape: self.shape.clone(), coordinates, values }.into_tensor(&ty.encoding)
    }
}

/// Adds the `element`s in `terms` to those in `sums`.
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
