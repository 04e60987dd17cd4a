"""Each kind of array goes in as it is, and results come back in its library."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import sparsec
from arrays import KINDS, assert_same, library, matrices, random_csr, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Constructing a DIA")


def several(s, other, a, b):
    return np.multiply(s, a @ b), s @ b.T, s + other, s.T @ other, 2 * s.T, np.sum(s), np.einsum("ij->j", s)


jitted = sparsec.jit(several, target="cranelift")
twice = sparsec.jit(lambda a: 2 * a)


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_every_kind_agrees_with_numpy(kind, need, data):
    name = kind.split("-")[0]
    need(name)
    # JAX compiles its own operations for each shape, and PyTorch has no blocks in an empty matrix.
    sizes = st.sampled_from([4, 6]) if name == "jax" else st.integers(int(name == "torch"), 9)
    rows, columns, inner = data.draw(st.tuples(sizes, sizes, sizes))
    dtype = data.draw(st.sampled_from(["f8", "f4", "i4", "i8", "c16"]))
    shapes = [(rows, columns), (rows, columns), (rows, inner), (inner, columns)]
    s, other, a, b = dense = [data.draw(matrices(shape, dtype)) for shape in shapes]
    given_s = KINDS[kind](s)
    before = pickle.dumps(given_s) if name != "torch" else None

    results = jitted(given_s, KINDS[kind](other), a, b)
    for result, expected in zip(results, several(*dense), strict=True):
        assert_same(result, expected)
    assert library(results[0]) == name and library(results[1]) == name.replace("scipy", "numpy")
    assert_same(given_s, s.astype(to_numpy(given_s).dtype))
    assert before is None or pickle.dumps(given_s) == before

    kept = sparsec.asarray(given_s)
    for tensor in (kept, pickle.loads(pickle.dumps(kept)), copy.deepcopy(kept)):
        assert_same(twice(tensor), 2 * s)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
def test_a_sparse_result_has_the_format_and_the_pattern_that_scipy_gives(format):
    matrix = random_csr(6, 8, 0.5)
    operand = matrix.tobsr((2, 4)) if format == "bsr" else matrix.asformat(format)
    result = twice(operand)
    assert (type(result), result.nnz) == (type(operand), operand.nnz)
    assert type(twice(sp.csr_matrix(matrix))) is sp.csr_matrix
    if format in ("csr", "csc", "bsr"):
        result.check_format(full_check=True)


@pytest.mark.parametrize("format", ["dcsr", "dcsc", "ell", "bsr<4, 3>", "csf", "dense"])
def test_a_format_that_a_library_lacks_becomes_its_nearest(format, need):
    matrix, function = random_csr(6, 8, dtype=np.float32), sparsec.jit(lambda a: a, out_format=format)
    tensor = function(sparsec.asarray(matrix))
    assert format == "dense" or tensor.format == format.replace("csf", "dcsr")
    need("torch"), need("jax")
    for kind in ("scipy-csr-int32-sorted", "torch-csr", "jax-bcsr"):
        assert_same(function(KINDS[kind](matrix.toarray())), matrix.toarray())


def test_vectors_and_higher_ranks(need):
    torch, dense = need("torch"), np.arange(24.0).reshape(2, 3, 4) % 2
    for array in (sp.coo_array(dense), torch.tensor(dense).to_sparse(), torch.tensor(dense).to_sparse_csr()):
        assert_same(twice(array), 2 * dense)
    assert_same(twice(torch.tensor(dense).to_sparse_bsr((1, 2))), 2 * dense)
    assert_same(twice(sp.csr_array(dense[0, 0])), 2 * dense[0, 0])
    assert_same(twice(dense.transpose(1, 2, 0)), 2 * dense.transpose(1, 2, 0))
    assert_same(twice(np.broadcast_to(dense[0, 0], (3, 4))), 2 * dense[0])


def test_half_precision(need):
    torch = need("torch")
    assert twice(torch.tensor([1.5], dtype=torch.bfloat16)).equal(torch.tensor([3], dtype=torch.bfloat16))
    assert_same(twice(np.array([1.5], ml_dtypes.bfloat16)), np.array([3], ml_dtypes.bfloat16))
    assert_same(twice(torch.tensor([1j]).conj()), np.array([-2j], np.complex64))


def test_diagonals_of_any_width_and_offset():
    for width in (2, 7):
        array = sp.dia_array((np.arange(1.0, 1 + 3 * width).reshape(3, width), [9, 1, -2]), shape=(4, 5))
        assert_same(twice(array), 2 * array.toarray())


def test_a_truth_is_any_byte_but_zero():
    assert sparsec.jit(lambda a: a.sum())(np.array([2, 0, 255], np.uint8).view(bool)) == 2


def test_asarray_shares_only_dense_values():
    dense = np.asfortranarray(np.ones((2, 3)))
    view, copied = sparsec.asarray(dense), sparsec.asarray(dense, copy=True)
    dense += 1
    assert_same(view, dense)
    assert_same(copied, dense - 1)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("converted", [None, "csr"])
def test_nothing_that_scipy_does_to_its_array_reaches_a_tensor(format, converted):
    matrix = random_csr(6, 6, 0.5)
    matrix.data[::3] = 0
    matrix, expected = matrix.asformat(format), matrix.toarray()
    tensor = sparsec.asarray(matrix, converted)
    for change in ("eliminate_zeros", "sort_indices", "sum_duplicates"):
        getattr(matrix, change, int)()
    matrix.resize(3, 4)
    matrix *= 3
    assert_same(tensor, expected)


def test_a_result_shares_nothing():
    matrix = random_csr(5, 5, 0.5)
    expected, tensor = matrix.toarray(), sparsec.asarray(matrix, copy=True)
    first, second = sparsec.jit(lambda a: (a, a))(matrix)
    for result in (first, twice(matrix), twice(tensor).to_scipy(), tensor.to_scipy()):
        result.indices[:], result.indptr[:], result.data[:] = 99, 99, 99
    for array in (matrix, tensor, second):
        assert_same(array, expected)


@pytest.mark.parametrize(
    ("format", "member", "array", "message"),
    [
        ("csr", "indices", [0, 1, 3], "out of range"),
        ("csr", "indices", [0, -1, 2], "negative"),
        ("csr", "indices", [0.0, 1.0, 2.0], "integers"),
        ("csr", "indices", [0, 1], "positions end at 3"),
        ("csc", "indptr", [0, 2, 1, 3], "decrease"),
        ("csr", "indptr", [1, 1, 2, 3], "start at 0"),
        ("csr", "indptr", [0, 1, 2, 2**40], "positions end at"),
        ("csr", "indptr", np.array([], int), "expected 4 positions"),
        ("bsr", "indices", [0, 1, 3], "out of range"),
        ("csr", "data", [1.0], "expected 3 values"),
        ("coo", "coords", [[0, 1, 7], [0, 1, 2]], "out of range"),
        ("dia", "offsets", [0, 1], "an integer offset for each"),
    ],
)
def test_malformed_arrays_raise(format, member, array, message):
    matrix = sp.eye_array(3, format=format)
    setattr(matrix, member, np.array(array))
    with pytest.raises(ValueError, match=f"`a`: .*{message}"):
        twice(matrix)


def test_what_would_be_lost_raises(need):
    torch, jax = need("torch"), need("jax")
    with pytest.raises(ValueError, match="requires gradients"):
        twice(torch.eye(2).to_sparse().requires_grad_())
    with pytest.raises(ValueError, match="out of range"):
        twice(torch.sparse_csr_tensor([0, 1], [5], [1.0], (1, 2), check_invariants=False))
    with pytest.raises(ValueError, match="must go from 0 to 1"):
        twice(torch.sparse_csr_tensor([[0, 0], [0, 1]], [[0], [0]], [[1.0], [1.0]], (2, 1, 2), check_invariants=False))
    with pytest.raises(TypeError, match="jax.grad"):
        jax.grad(twice)(1.0)
    with pytest.raises(TypeError, match="mask"):
        twice(np.ma.array([1.0], mask=[True]))
    with pytest.raises(TypeError, match="arithmetic of Metres"):
        twice(np.ones(2).view(type("Metres", (np.ndarray,), {"__array_ufunc__": None})))
    with pytest.raises(TypeError, match="no values of type <U1"):
        twice(np.array(["a"]))
    with pytest.raises(TypeError, match="not set"):
        twice(set())


def test_memory_that_pytorch_moves_is_not_kept(need):
    tensor = need("torch").ones(1 << 20)
    kept = sparsec.asarray(tensor)
    tensor.share_memory_()
    assert twice(kept).sum() == 1 << 21


def test_jax_does_not_cut_an_integer_short(need):
    jax = need("jax")
    with jax.enable_x64(False), pytest.raises(OverflowError, match="int32"):
        sparsec.jit(lambda a: np.sum(a))(jax.numpy.full(4, 2**30 + 1, "int32"))


def test_a_negative_index_of_jax_counts_from_the_end(need):
    sparse, jnp = need("jax.experimental.sparse"), need("jax.numpy")
    listed = sparse.BCOO((jnp.ones(2), jnp.array([[-1, 0], [0, -3]])), shape=(2, 4))
    for array in (listed, sparse.BCSR((jnp.ones(2), jnp.array([-3, 0]), jnp.arange(3)), shape=(2, 4))):
        assert_same(twice(array), 2 * listed.todense())
