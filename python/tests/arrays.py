"""Makes one dense matrix into each kind of array that sparsec takes, and back, so that a test can run on them all."""

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st


@st.composite
def matrices(draw, shape, dtype):
    """Draws an array of small whole numbers, so that every order of summation gives exactly the same result."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    density = draw(st.sampled_from([0.3, 0.0, 1.0]))
    values = random.integers(0 if np.dtype(dtype).kind == "u" else -4, 5, shape) * (random.random(shape) < density)
    return (values * (1 + 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def blocks(dense):
    """A block shape that divides the shape of `dense`."""
    return tuple(next(side for side in (3, 2, 1) if size % side == 0) for size in dense.shape)


def with_indices(array, dtype):
    if array.format == "coo":
        array.coords = tuple(coordinates.astype(dtype) for coordinates in array.coords)
    elif array.format == "dia":
        array.offsets = array.offsets.astype(dtype)
    else:
        array.indices, array.indptr = array.indices.astype(dtype), array.indptr.astype(dtype)
    return array


def disordered(array):
    """The same matrix in non-canonical form: its entries are reversed, and each has a duplicate that holds 0."""
    if array.format == "dia":
        return type(array)((array.data[::-1], array.offsets[::-1]), shape=array.shape)
    if array.format == "coo":
        data, coords = (
            np.r_[array.data[::-1], 0 * array.data].astype(array.dtype),
            [np.r_[coordinates[::-1], coordinates] for coordinates in array.coords],
        )
        return type(array)((data, tuple(coords)), shape=array.shape)
    spans = [np.arange(start, end) for start, end in zip(array.indptr, array.indptr[1:])]
    order = np.concatenate([[], *(np.r_[span[::-1], span + len(array.indices)] for span in spans)]).astype(int)
    data = np.concatenate([array.data, np.zeros_like(array.data)])[order]
    return type(array)((data, np.tile(array.indices, 2)[order], 2 * array.indptr), shape=array.shape)


def scipy_kind(format, index, is_sorted, family="array"):
    def make(dense):
        options = {"blocksize": blocks(dense)} if format == "bsr" else {}
        array = getattr(sp, f"{format}_{family}")(dense, **options)
        return with_indices(array if is_sorted else disordered(array), index)

    return make


def misaligned(dense):
    array = np.zeros(dense.nbytes + 1, np.uint8)[1:].view(dense.dtype).reshape(dense.shape)
    array[...] = dense
    return array


def torch_kind(layout):
    def make(dense):
        import torch

        tensor = torch.from_numpy(dense.copy())
        match layout:
            case "dense":
                return tensor
            case "transposed":
                return tensor.T.contiguous().T
            case "hybrid":
                return tensor.to_sparse(1)
            case "uncoalesced":
                listed = disordered(sp.coo_array(dense))
                return torch.sparse_coo_tensor(np.array(listed.coords), listed.data, dense.shape, check_invariants=True)
        blocksize = blocks(dense) if layout[0] == "b" else None
        return tensor.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=blocksize)

    return make


def jax_kind(name, padding=0, **options):
    def make(dense):
        import jax
        from jax.experimental import sparse

        jax.config.update("jax_enable_x64", True)
        if name == "dense":
            return jax.numpy.asarray(dense)
        return getattr(sparse, name).fromdense(dense, nse=np.count_nonzero(dense) + padding, **options)

    return make


# For each kind of array, the function that makes one from a dense NumPy matrix.
KINDS = {
    "numpy-c": np.copy,
    "numpy-fortran": np.asfortranarray,
    "numpy-strided": lambda dense: np.repeat(dense, 2, axis=1)[:, ::2],
    "numpy-backwards": lambda dense: dense[::-1].copy()[::-1],
    "numpy-big-endian": lambda dense: dense.astype(dense.dtype.newbyteorder(">")),
    "numpy-misaligned": misaligned,
    **{
        f"scipy-{format}-{index}-{'sorted' if is_sorted else 'unsorted'}": scipy_kind(format, index, is_sorted)
        for format in ("csr", "csc", "coo", "bsr", "dia")
        for index in ("int32", "int64")
        for is_sorted in (True, False)
    },
    "scipy-csr-matrix": scipy_kind("csr", "int32", True, "matrix"),
    "scipy-lil": sp.lil_array,
    "scipy-dok": sp.dok_array,
    **{
        f"torch-{layout}": torch_kind(layout)
        for layout in ("dense", "transposed", "coo", "uncoalesced", "hybrid", "csr", "csc", "bsr", "bsc")
    },
    "jax-dense": jax_kind("dense"),
    "jax-bcoo": jax_kind("BCOO"),
    "jax-bcoo-padded": jax_kind("BCOO", 3),
    "jax-bcoo-batched": jax_kind("BCOO", n_batch=1),
    "jax-bcsr": jax_kind("BCSR"),
    "jax-bcsr-padded": jax_kind("BCSR", 3),
}


def to_numpy(array):
    if hasattr(array, "toarray"):
        return array.toarray()
    if hasattr(array, "to_dense"):
        return array.to_dense().numpy()
    return np.asarray(array.todense() if hasattr(array, "todense") else array)


def library(array):
    return type(array).__module__.split(".")[0].replace("jaxlib", "jax")


def assert_same(result, expected):
    np.testing.assert_array_equal(to_numpy(result), np.asarray(expected), strict=True)


def random_csr(rows, columns, density=0.2, seed=0, dtype=np.float64):
    return sp.random_array((rows, columns), density=density, format="csr", dtype=dtype, rng=seed)
