//! Tensors from data as other programs hold it.

use sparsec_dialects as dialects;
use sparsec_dialects::{Encoding, LevelKind};
use sparsec_runtime as runtime;
use sparsec_runtime::tensor::{jax, nm};
use sparsec_runtime::{Entries, LevelArrays};

use crate::tensor::{encoding, wrap};
use crate::{Error, ErrorKind, Indices, Number, Result, Tensor, Values};

/// The arrays of one level of a format, for [`Tensor::from_levels`].
#[derive(Clone, Debug)]
pub struct Level<'a>(LevelArrays<'a>);

impl<'a> Level<'a> {
    /// A level that stores every coordinate, and so has no arrays.
    pub fn dense() -> Level<'a> {
        Level(LevelArrays::default())
    }

    /// A level in which parent `p` has the `coordinates` from `positions[p]` up to `positions[p + 1]`.
    ///
    /// Where the format has a `loose_compressed` or `padded` level, they go from `positions[2 * p]` up to
    /// `positions[2 * p + 1]`. Those ranges may come in any order, and the number of coordinates may follow them. The
    /// coordinates in the gaps between them must be in range too.
    pub fn compressed(positions: impl Into<Indices<'a>>, coordinates: impl Into<Indices<'a>>) -> Level<'a> {
        Level(LevelArrays { positions: Some(positions.into().0), coordinates: Some(coordinates.into().0) })
    }

    /// A level with one coordinate for each parent, or N of them where the format has a `structured[N, M]` level.
    pub fn singleton(coordinates: impl Into<Indices<'a>>) -> Level<'a> {
        Level(LevelArrays { positions: None, coordinates: Some(coordinates.into().0) })
    }
}

fn data_error(message: String) -> Error {
    Error::new(ErrorKind::Data, message)
}

fn blocks(block: [usize; 2]) -> Result<Encoding> {
    let [Ok(height), Ok(width)] = block.map(u32::try_from) else {
        return Err(data_error(format!("each side of a block must be from 1 to 2^30, not {block:?}")));
    };
    Encoding::sized("bsr", &[height, width], 2).map_err(data_error)
}

/// Each of these uses the arrays as they are if the entries are sorted and distinct, and the indices have the widths
/// that the format asks for. Otherwise it copies them, and sums duplicates. A sum that the element type cannot hold is an
/// error.
impl<'a> Tensor<'a> {
    /// A dense tensor with its values in row-major order. A scalar has the shape `&[]`.
    pub fn dense(shape: &[usize], values: impl Into<Values<'a>>) -> Result<Tensor<'a>> {
        wrap(runtime::Tensor::dense(shape, values.into().0))
    }

    /// A tensor in `coo`, from one array of coordinates for each dimension: for a matrix, `[rows, columns]`.
    pub fn coo(
        shape: &[usize],
        coordinates: impl IntoIterator<Item = impl Into<Indices<'a>>>,
        values: impl Into<Values<'a>>,
    ) -> Result<Tensor<'a>> {
        wrap(runtime::Tensor::coo(shape, coordinates.into_iter().map(|all| all.into().0).collect(), values.into().0))
    }

    /// A matrix in `csr`, from what SciPy calls `indptr`, `indices` and `data`.
    pub fn csr(
        shape: [usize; 2],
        positions: impl Into<Indices<'a>>,
        columns: impl Into<Indices<'a>>,
        values: impl Into<Values<'a>>,
    ) -> Result<Tensor<'a>> {
        Tensor::compressed(shape, "csr", Level::compressed(positions, columns), values.into())
    }

    /// A matrix in `csc`, from what SciPy calls `indptr`, `indices` and `data`.
    pub fn csc(
        shape: [usize; 2],
        positions: impl Into<Indices<'a>>,
        rows: impl Into<Indices<'a>>,
        values: impl Into<Values<'a>>,
    ) -> Result<Tensor<'a>> {
        Tensor::compressed(shape, "csc", Level::compressed(positions, rows), values.into())
    }

    fn compressed(shape: [usize; 2], name: &str, inner: Level<'a>, values: Values<'a>) -> Result<Tensor<'a>> {
        let encoding = Encoding::built_in(name, 2).map_err(data_error)?;
        Tensor::assemble(&shape, &encoding, [Level::dense(), inner], values)
    }

    /// A matrix in `bsr`: `csr` over blocks, each of which is row-major in `values`. `block` need not divide `shape`;
    /// the values past its edge are ignored.
    pub fn bsr(
        shape: [usize; 2],
        block: [usize; 2],
        positions: impl Into<Indices<'a>>,
        block_columns: impl Into<Indices<'a>>,
        values: impl Into<Values<'a>>,
    ) -> Result<Tensor<'a>> {
        let levels = [Level::dense(), Level::compressed(positions, block_columns), Level::dense(), Level::dense()];
        Tensor::assemble(&shape, &blocks(block)?, levels, values.into())
    }

    /// As [`Tensor::bsr`], but `coo` over blocks. For R x C blocks, the format's map is `(i, j) -> (i floordiv R :
    /// compressed(nonunique), j floordiv C : singleton, i mod R : dense, j mod C : dense)`.
    pub fn block_coo(
        shape: [usize; 2],
        block: [usize; 2],
        block_rows: impl Into<Indices<'a>>,
        block_columns: impl Into<Indices<'a>>,
        values: impl Into<Values<'a>>,
    ) -> Result<Tensor<'a>> {
        let mut map = blocks(block)?.levels().to_vec();
        map[0] = dialects::Level { kind: LevelKind::Compressed, unique: false, ..map[0] };
        map[1].kind = LevelKind::Singleton;
        let rows = block_rows.into();
        let positions = Indices(runtime::one_range(rows.0.len()).map_err(Error::runtime)?);
        let levels =
            [Level::compressed(positions, rows), Level::singleton(block_columns), Level::dense(), Level::dense()];
        Tensor::assemble(&shape, &Encoding::new(map).map_err(data_error)?, levels, values.into())
    }

    /// A tensor from the arrays of JAX's `BCOO`: `data` of shape `[batch.., nse, dense..]` and integer `indices` of
    /// shape `[batch.., nse, n_sparse]`. A batch dimension of either may be 1, to serve all.
    ///
    /// An entry with a coordinate out of range, or negative, is padding and is left out. The batch and dense dimensions
    /// get dense levels, and the others those of `coo`. Only `data` can be shared.
    pub fn bcoo(shape: &[usize], data: &Tensor<'a>, indices: &Tensor) -> Result<Tensor<'a>> {
        wrap(jax::bcoo(shape, &data.0, &indices.0))
    }

    /// As [`Tensor::bcoo`], for JAX's `BCSR`: `indices` has shape `[batch.., nse]`, and `indptr` `[batch.., rows + 1]`.
    /// With no dense dimension, the format is `csr`.
    pub fn bcsr(shape: &[usize], data: &Tensor<'a>, indices: &Tensor, indptr: &Tensor) -> Result<Tensor<'a>> {
        wrap(jax::bcsr(shape, &data.0, &indices.0, &indptr.0))
    }

    /// A tensor in `nm<n, m>`, from the `values` that are kept and the `metadata` of [`nm_pack`](crate::nm_pack). Its
    /// last dimension is `m / n` times that of `values`.
    pub fn nm(values: &Tensor<'a>, metadata: &Tensor, n: usize, m: usize) -> Result<Tensor<'a>> {
        wrap(nm::Ratio::new(n, m).and_then(|ratio| ratio.unpack(&values.0, &metadata.0)))
    }

    /// A tensor in any format, from the arrays of each of its levels.
    ///
    /// No coordinate is negative: those of `dia` are `column - row` plus the number of rows.
    pub fn from_levels(
        shape: &[usize],
        format: &str,
        levels: impl IntoIterator<Item = Level<'a>>,
        values: impl Into<Values<'a>>,
    ) -> Result<Tensor<'a>> {
        Tensor::assemble(shape, &encoding(format, shape.len())?, levels, values.into())
    }

    pub(crate) fn assemble(
        shape: &[usize],
        encoding: &Encoding,
        levels: impl IntoIterator<Item = Level<'a>>,
        values: Values<'a>,
    ) -> Result<Tensor<'a>> {
        wrap(runtime::Tensor::from_parts(shape, encoding, levels.into_iter().map(|level| level.0).collect(), values.0))
    }
}

impl Tensor<'static> {
    /// A tensor of rank 0.
    pub fn scalar<T: Number>(value: T) -> Tensor<'static> {
        Tensor::dense(&[], vec![value]).expect("one value is a scalar")
    }

    /// A tensor in any format, from entries in any order. Zeros stay stored. Duplicates are summed, and a sum that `T`
    /// cannot hold is an error.
    pub fn from_entries<T: Number, C: AsRef<[usize]>>(
        shape: &[usize],
        format: &str,
        entries: impl IntoIterator<Item = (C, T)>,
    ) -> Result<Tensor<'static>> {
        let (mut coordinates, mut values) = (vec![Vec::new(); shape.len()], Vec::new());
        for (at, value) in entries {
            let at = at.as_ref();
            if at.len() != shape.len() {
                return Err(data_error(format!("entry {} is at {at:?}, but the shape is {shape:?}", values.len())));
            }
            coordinates.iter_mut().zip(at).for_each(|(axis, &coordinate)| axis.push(coordinate as u64));
            values.push(value);
        }
        let entries = Entries { shape: shape.to_vec(), coordinates, values: Values::from(values).0 };
        wrap(entries.into_tensor(&encoding(format, shape.len())?))
    }
}
