//! Makes tensors from arrays in the layouts that other libraries use, such as SciPy's CSR and JAX's BCOO. The runtime
//! validates each tensor here, once, so that generated code needs no bounds checks.

use sparsec_dialects as dialects;
use sparsec_dialects::{Encoding, LevelKind};
use sparsec_runtime as runtime;
use sparsec_runtime::tensor::{jax, nm};
use sparsec_runtime::{Entries, LevelArrays};

use super::{parse_encoding, wrap};
use crate::{Error, ErrorKind, Indices, Number, Reason, Result, Tensor, Values};

/// The arrays of one level of a format, for [`Tensor::from_levels`].
#[derive(Clone, Debug)]
pub struct Level<'a>(LevelArrays<'a>);

impl<'a> Level<'a> {
    /// A level that stores every coordinate, and so has no arrays.
    pub fn dense() -> Level<'a> {
        Level(LevelArrays::default())
    }

    /// A compressed level. The children of parent position `p` are `coordinates[positions[p]..positions[p + 1]]`.
    ///
    /// For a `loose_compressed` or `padded` level, they are `coordinates[positions[2 * p]..positions[2 * p + 1]]`
    /// instead. Those ranges may come in any order, and `positions` may end with one more element, the number of
    /// coordinates. The coordinates in the gaps between ranges must be in range too.
    pub fn compressed(positions: impl Into<Indices<'a>>, coordinates: impl Into<Indices<'a>>) -> Level<'a> {
        Level(LevelArrays { positions: Some(positions.into().0), coordinates: Some(coordinates.into().0) })
    }

    /// A level with one coordinate for each parent position, or N for each if the level is `structured[N, M]`.
    pub fn singleton(coordinates: impl Into<Indices<'a>>) -> Level<'a> {
        Level(LevelArrays { positions: None, coordinates: Some(coordinates.into().0) })
    }
}

fn data_error(message: String) -> Error {
    Error::new(ErrorKind::Data, message)
}

fn bsr_encoding(block: [usize; 2]) -> Result<Encoding> {
    let [Ok(height), Ok(width)] = block.map(u32::try_from) else {
        let message = format!("each side of a block must be from 1 to 2^30, not {block:?}");
        return Err(data_error(message).because(Reason::Limit));
    };
    Encoding::sized("bsr", &[height, width], 2).map_err(data_error)
}

/// These constructors use the caller's arrays without copying them if the entries are sorted and distinct, and the
/// indices have the widths that the format asks for. Otherwise they copy the arrays, and sum duplicate entries. A sum
/// that the element type cannot hold is an error.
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
        wrap(runtime::Tensor::coo(
            shape,
            coordinates.into_iter().map(|array| array.into().0).collect(),
            values.into().0,
        ))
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

    /// A matrix in `bsr`, which is `csr` over blocks of shape `block`. Each block is row-major in `values`. The block
    /// shape need not divide `shape`: values past the edge of the matrix are ignored.
    pub fn bsr(
        shape: [usize; 2],
        block: [usize; 2],
        positions: impl Into<Indices<'a>>,
        block_columns: impl Into<Indices<'a>>,
        values: impl Into<Values<'a>>,
    ) -> Result<Tensor<'a>> {
        let levels = [Level::dense(), Level::compressed(positions, block_columns), Level::dense(), Level::dense()];
        Tensor::assemble(&shape, &bsr_encoding(block)?, levels, values.into())
    }

    /// A matrix stored as `coo` over blocks of shape `block`. Each block is row-major in `values`, and values past the
    /// edge of the matrix are ignored.
    ///
    /// For R x C blocks, the format's map is
    /// `(i, j) -> (i floordiv R : compressed(nonunique), j floordiv C : singleton, i mod R : dense, j mod C : dense)`.
    pub fn block_coo(
        shape: [usize; 2],
        block: [usize; 2],
        block_rows: impl Into<Indices<'a>>,
        block_columns: impl Into<Indices<'a>>,
        values: impl Into<Values<'a>>,
    ) -> Result<Tensor<'a>> {
        let mut map = bsr_encoding(block)?.levels().to_vec();
        map[0] = dialects::Level { kind: LevelKind::Compressed, unique: false, ..map[0] };
        map[1].kind = LevelKind::Singleton;
        let rows = block_rows.into();
        let positions = Indices(runtime::one_range(rows.0.len()).map_err(Error::runtime)?);
        let levels =
            [Level::compressed(positions, rows), Level::singleton(block_columns), Level::dense(), Level::dense()];
        Tensor::assemble(&shape, &Encoding::new(map).map_err(data_error)?, levels, values.into())
    }

    /// A tensor from the arrays of JAX's `BCOO`: `data` of shape `[batch.., nse, dense..]` and integer `indices` of
    /// shape `[batch.., nse, n_sparse]`. A batch dimension of size 1 in either array is broadcast.
    ///
    /// An entry with a coordinate that is out of range or negative is padding, and is left out. The batch and dense
    /// dimensions get dense levels, and the sparse dimensions get the levels of `coo`. The indices are always copied,
    /// but the result may share `data`.
    pub fn bcoo(shape: &[usize], data: &Tensor<'a>, indices: &Tensor) -> Result<Tensor<'a>> {
        wrap(jax::bcoo(shape, &data.0, &indices.0))
    }

    /// A tensor from the arrays of JAX's `BCSR`: `data` of shape `[batch.., nse, dense..]`, `indices` of shape
    /// `[batch.., nse]` and `indptr` of shape `[batch.., rows + 1]`. With no dense dimension, the format is `csr`.
    /// Broadcasting, padding and sharing are as in [`Tensor::bcoo`].
    pub fn bcsr(shape: &[usize], data: &Tensor<'a>, indices: &Tensor, indptr: &Tensor) -> Result<Tensor<'a>> {
        wrap(jax::bcsr(shape, &data.0, &indices.0, &indptr.0))
    }

    /// A tensor in `nm<n, m>`, from the `values` that are kept and the `metadata` that [`nm_pack`](crate::nm_pack)
    /// makes. The tensor's last dimension is `m / n` times as large as that of `values`.
    pub fn nm(values: &Tensor<'a>, metadata: &Tensor, n: usize, m: usize) -> Result<Tensor<'a>> {
        wrap(nm::NmRatio::new(n, m).and_then(|ratio| ratio.unpack(&values.0, &metadata.0)))
    }

    /// A tensor in any format, from the arrays of each of its levels.
    ///
    /// Coordinates are never negative. So in `dia`, the coordinate of a diagonal is `column - row` plus the number of
    /// rows.
    pub fn from_levels(
        shape: &[usize],
        format: &str,
        levels: impl IntoIterator<Item = Level<'a>>,
        values: impl Into<Values<'a>>,
    ) -> Result<Tensor<'a>> {
        Tensor::assemble(shape, &parse_encoding(format, shape.len())?, levels, values.into())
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
        for (point, value) in entries {
            let point = point.as_ref();
            if point.len() != shape.len() {
                return Err(data_error(format!("entry {} is at {point:?}, but the shape is {shape:?}", values.len())));
            }
            coordinates.iter_mut().zip(point).for_each(|(array, &coordinate)| array.push(coordinate as u64));
            values.push(value);
        }
        let entries = Entries { shape: shape.to_vec(), coordinates, values: Values::from(values).0 };
        wrap(entries.into_tensor(&parse_encoding(format, shape.len())?))
    }
}
