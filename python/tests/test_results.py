"""The form of a jitted function's results: their stored entries, their layouts, and the containers around them."""

import pickle
from collections import namedtuple

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import sparsec
from arrays import KINDS, assert_same, matrices, random_csr
from oracle import agrees, as_numpy, assert_agree, is_sparse, plainly

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")


def compacted(a):
    a = a * 2
    a.eliminate_zeros()
    return a


PATTERNS = [
    lambda a, b, d: a > 1,
    lambda a, b, d: a - b,
    lambda a, b, d: a * b,
    lambda a, b, d: a @ b.T,
    lambda a, b, d: a.maximum(0),
    lambda a, b, d: a * (a > 1),
    lambda a, b, d: a * 0,
    lambda a, b, d: a * d,
    lambda a, b, d: -abs(a - b).T * 2,
    lambda a, b, d: (a - b) * 0,
    lambda a, b, d: ((a - b) * 0.3).astype(int),
    lambda a, b, d: ((a > 1) * d).T,
    lambda a, b, d: ((a - b) * 0)[[2, 0]],
    lambda a, b, d: (a - b) ** -1.0,
    lambda a, b, d: (a - b) * float("inf"),
    lambda a, b, d: a.max(axis=1),
    lambda a, b, d: compacted(a),
]


@pytest.mark.parametrize("function", PATTERNS, ids=range(len(PATTERNS)))
@given(data=st.data())
def test_the_entries_are_those_that_scipy_stores(function, data):
    a, b, d = (data.draw(matrices((3, 4), "f8")) for _ in range(3))
    a, b = (data.draw(st.sampled_from([sp.csr_array, sp.coo_array]))(dense) for dense in (a, b))
    a.data[::3] = 0
    expected = plainly(function, a, b, d)

    def seen(*arguments):
        result = function(*arguments)
        return result, result.nnz, sparsec.stored(result)

    result, count, is_stored = sparsec.jit(seen, target="cranelift")(a, b, d)
    assert_agree((result, count), (expected, expected.nnz))
    expected.data[:] = 1
    assert_same(is_stored, expected.toarray() != 0)


def test_a_threshold_that_is_an_argument():
    a, d = random_csr(5, 4, 0.6), np.arange(1.0, 5)
    agrees(lambda a, d, t: ((a > t) * d, a * (a > t), (a > t).nnz, ((a > t) / 0.5).T), a, d, 0.5)
    assert_same(sparsec.jit(lambda a, d, t: (a > t) * d)(a, d - 1, 0.5), (a.toarray() > 0.5) * (d - 1))
    assert_same(
        sparsec.jit(lambda a: np.exp(a - a * (a > 0.5)) > 1, out_format="csc")(a),
        (0 < a.toarray()) & (a.toarray() <= 0.5),
    )


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, d, t: (a > t) * d,
        lambda a, d, t: -((a > t) * d).T,
        lambda a, d, t: (a > t) * 0.0,
        lambda a, d, t: ((a > t) * 0.3).astype(int),
    ],
)
def test_zeros_that_are_computed_after_such_a_threshold_stay_stored(function, format):
    a, d = random_csr(5, 4, 0.8).asformat(format), np.arange(4.0) % 2
    result, count = sparsec.jit(lambda *args: (function(*args), function(*args).nnz))(a, d, 0.3)
    expected = function(a, d, 0.3)
    assert not expected.data.all()
    assert_agree((result, count), (expected, expected.nnz))


def test_a_dropped_entry_stays_absent_beside_a_zero_divisor_or_an_infinity():
    a = sp.csr_array(np.array([[0.9, 0.1], [0.2, 0]]))
    assert agrees(lambda a: ((a > 0.5) * float("inf")).sum(), a) == np.inf
    assert agrees(lambda a: ((a - a) * float("nan")).sum(), a) == 0
    assert agrees(lambda a: (a > 0.5) / (a > 0.5).sum(axis=1)[:, None], a).nnz == 1


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil"])
def test_a_threshold_cuts_weak_edges_in_every_format(format):
    a = sp.csr_array(([0.9, 0.1, 0.8], ([0, 1, 2], [1, 2, 3])), shape=(4, 4))
    a = a.tobsr((2, 2)) if format == "bsr" else a.asformat(format)
    for function in (lambda a: a > 0.5, lambda a: np.greater(a, 0.5), lambda a: np.where(a > 0.5, a, 0)):
        for strong in (sparsec.jit(function)(a), sparsec.jit(function)(sparsec.asarray(a)).to_scipy()):
            assert (strong.nnz, connected_components(strong)[0]) == (2, 2)


def test_only_scipy_drops_zeros(need):
    need("torch")
    a = KINDS["torch-coo"](np.eye(3))
    assert agrees(lambda a: a - a, a)._nnz() == 3
    assert agrees(lambda a: a - a, sp.bsr_array(np.ones((4, 4)), blocksize=(2, 2))).nnz == 0


CUBE = (np.arange(48.0).reshape(2, 4, 6) % 3) * np.array([1, 0, 1, 1])[:, None]


def torch_layout(tensor):
    return tensor.layout, tensor.sparse_dim(), tensor.dense_dim(), tensor.values().shape


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.to_sparse(1),
        lambda x: x.to_sparse(2),
        lambda x: x.to_sparse_csr(),
        lambda x: x.to_sparse_csc(),
        lambda x: x.to_sparse_csr(dense_dim=1),
        lambda x: x.to_sparse_bsr((2, 3)),
        lambda x: x.to_sparse_bsc((2, 2), dense_dim=1),
        lambda x: x[0].to_sparse_bsc((2, 3)),
    ],
)
def test_batched_and_hybrid_tensors_keep_their_layout(make, need):
    a = make(need("torch").tensor(CUBE))
    for function in (lambda a: 2 * a, lambda a: np.tanh(a), lambda a: a + a, lambda a: a * np.arange(6.0)):
        kept = pickle.loads(pickle.dumps(sparsec.asarray(a)))
        for result in (sparsec.jit(function)(a), sparsec.jit(function)(kept).to_torch()):
            assert torch_layout(result) == torch_layout(a)
            np.testing.assert_allclose(as_numpy(result), function(as_numpy(a)))


def test_a_batch_whose_matrices_differ_in_their_counts_is_listed(need):
    torch = need("torch")
    a = torch.tensor([[[1.0, 0]], [[0, 1]]]).to_sparse_csr()
    b = torch.tensor([[[1.0, 0]], [[1, 0]]]).to_sparse_csr()
    result = sparsec.jit(lambda a, b: a + b)(a, b)
    assert result.layout == torch.sparse_coo and result.to_dense().tolist() == [[[2, 0]], [[1, 1]]]


@pytest.mark.parametrize(
    ("name", "batch", "dense"),
    [("BCOO", 1, 0), ("BCOO", 2, 0), ("BCOO", 0, 1), ("BCOO", 1, 1), ("BCSR", 1, 0), ("BCSR", 0, 1)],
)
def test_jaxs_batches_and_dense_dimensions_are_kept(name, batch, dense, need):
    need("jax")
    cube = CUBE * (np.arange(48).reshape(CUBE.shape) > 8)
    a = getattr(need("jax.experimental.sparse"), name).fromdense(cube.astype("f4"), n_batch=batch, n_dense=dense)
    for function in (lambda a: 2 * a, lambda a: a + a, lambda a: np.tanh(a)):
        result = sparsec.jit(function)(a)
        assert (type(result), result.n_batch, result.n_dense) == (type(a), batch, dense)
        np.testing.assert_allclose(result.todense(), function(cube), rtol=1e-6)


@pytest.mark.parametrize("kind", ["scipy-csr-int32-sorted", "scipy-coo-int32-sorted", "torch-coo", "jax-bcoo"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, x: (a[:, :, None] * x).sum(1),
        lambda a, x: (x.T[:, None, :] * a).sum(-1).T,
        lambda a, x: np.einsum("ijk->ik", 2 * (a[:, :, None] * x[None])),
        lambda a, x: (a * x[:, 0]).sum(1),
    ],
)
def test_a_product_with_a_dense_operand_is_dense(function, kind, need):
    need(name := kind.split("-")[0])
    a, x = random_csr(5, 4, 0.5).toarray(), np.arange(12.0).reshape(4, 3)
    result = sparsec.jit(function)(KINDS[kind](a), KINDS.get(f"{name}-dense", np.asarray)(x))
    assert not is_sparse(result)
    np.testing.assert_allclose(as_numpy(result), function(a, x))


def test_results_keep_their_structure():
    Pair = namedtuple("Pair", "first second")

    def function(a, x, t):
        return {"pair": Pair(a @ x, [2 * a, (x.sum(),)]), "rows": a.shape[0], "t": 2 * t, "none": None, "empty": []}

    agrees(function, random_csr(3, 4, 0.5), np.ones(4), 0.5)
    agrees(lambda x, z: (z, z + 1, np.where(z > 0, z, 0), [x]), np.ones(2), np.array(2.0))
    with pytest.raises(sparsec.TraceError, match="as text"):
        sparsec.jit(lambda x: f"{x.sum():.2f}")(np.ones(2))
    with pytest.raises(sparsec.TraceError, match="not a set"):
        sparsec.jit(lambda x: {x.ndim})(np.ones(2))


def test_each_result_is_in_the_library_of_its_own_operands(need):
    agrees(lambda x, y: (2 * x, 2 * y), np.ones(2), need("torch").ones(2))
