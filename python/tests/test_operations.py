"""The functions that the package adds, and `Tensor` as an array."""

import json

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
import scipy.special

import sparsec
from oracle import assert_agree
from spelled import operands

A, B, G, D, U, V, Y, ROWS = map(operands().get, ["a", "b", "g", "d", "u", "v", "y", "rows"])
SYSTEM = G + sp.diags_array(G.sum(axis=1) + 1)


@pytest.mark.parametrize("options", [{}, {"lower": False}, {"unit_diagonal": True}], ids=str)
def test_a_solve_reads_one_triangle(options):
    triangle = (sp.tril if options.get("lower", True) else sp.triu)(SYSTEM, format="csr")
    for b in (U, Y):
        expected = spla.spsolve_triangular(triangle, b, **options)
        assert_agree(sparsec.solve_triangular(SYSTEM, b, **options), expected, 1e-12)


def test_a_singular_triangle_names_its_row():
    with pytest.raises(np.linalg.LinAlgError, match="row 4"):
        sparsec.solve_triangular(sp.diags_array(np.arange(6.0) - 4, format="csr"), U)


def test_top_k_counts_absent_zeros():
    order = np.argsort(-A.toarray(), axis=1, kind="stable")[:, :3]
    assert_agree(sparsec.top_k(A, 3), (np.take_along_axis(A.toarray(), order, 1), order))


def test_softmax_is_over_the_stored_entries():
    scores = np.where(G.toarray() > 1, G.toarray(), -np.inf)
    expected = np.nan_to_num(np.exp(scores) / np.maximum(np.exp(scores).sum(axis=0), 1e-9))
    assert_agree(sparsec.jit(lambda g: sparsec.softmax(g.multiply(g > 1), 0))(G), sp.csr_array(expected))
    assert_agree(sparsec.softmax(D), scipy.special.softmax(D, axis=-1))


@pytest.mark.parametrize(
    ("options", "format", "count"),
    [({"density": 0.3}, "csr", 7), ({"density": 0.5, "block": 2}, "bsr<2, 2>", 12), ({"nm": (2, 4)}, "nm<2, 4>", 12)],
)
def test_prune_is_the_same_in_a_trace(options, format, count):
    for weights in (D, np.sign(D)):
        eager, traced = sparsec.prune(weights, **options), sparsec.jit(lambda w: sparsec.prune(w, **options))(weights)
        assert (eager.format, eager.nnz) == (traced.format, traced.nnz) == (format, count)
        assert_agree(traced.toarray(), eager.toarray())
    with pytest.raises(ValueError, match="finite"):
        sparsec.jit(lambda w: sparsec.prune(w, **options))(D * np.inf)


def test_files(tmp_path):
    for name in ("a.mtx", "a.npz"):
        sparsec.write(tmp_path / name, A)
        assert_agree(sparsec.read(tmp_path / name).to_scipy(), A)
    for name, start in (("a.png", b"\x89PNG"), ("a.svg", b"<svg")):
        sparsec.spy(A, tmp_path / name)
        assert start in (tmp_path / name).read_bytes()[:200]
    with pytest.raises(OSError, match="missing"):
        sparsec.read(tmp_path / "missing.mtx")


def test_an_nm_product():
    mask, kept = np.tile([True, False, False, True], (3, 4)), np.arange(24, dtype=np.int8).reshape(3, 8)
    full, rhs = np.zeros((3, 16), np.float32), np.arange(32, dtype=np.int8).reshape(16, 2)
    full[mask] = kept.ravel()
    metadata = sparsec.nm_pack(mask)
    assert_agree(metadata, np.full((3, 1), 0xCCCC, np.uint16))
    assert_agree(sparsec.nm_spmm(kept, rhs, metadata, output_dtype=np.float32), full @ rhs)
    assert_agree(sparsec.nm_spmm(rhs, kept, metadata, (((0,), (1,)), ((), ())), 1, np.float32), (full @ rhs).T)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a @ V, U @ a, (2 * a - b / 4).T @ a, -abs(a), a > 0.5, a != b),
        lambda a, b: (a[1:4], a[ROWS], a[:, 1], a.multiply(b).sum(axis=0), a.max(), a.reshape(3, 8), a.diagonal(k=1)),
    ],
)
def test_a_tensor_is_an_array(function):
    results = function(sparsec.asarray(A), sparsec.asarray(B))
    assert sparsec.Tensor in map(type, results)
    assert_agree(tuple(each.to_scipy() if type(each) is sparsec.Tensor else each for each in results), function(A, B))


def test_a_tensor_cannot_be_changed_or_tested():
    tensor = sparsec.asarray(A)
    assert not hasattr(tensor, "setdiag") and not hasattr(tensor, "data")
    with pytest.raises(ValueError, match="ambiguous"):
        bool(tensor > 0)


def test_a_tensor_is_a_linear_operator():
    assert_agree(spla.cg(sparsec.asarray(SYSTEM), U, rtol=1e-12)[0], spla.spsolve(SYSTEM, U), 1e-9)
    assert_agree(spla.svds(sparsec.asarray(A), k=1, rng=0)[1], np.linalg.svd(A.toarray())[1][:1], 1e-9)
    assert_agree(spla.aslinearoperator(sparsec.asarray(A + 1j * B)).rmatvec(U), (A - 1j * B).T @ U)


def test_a_dense_tensor_has_dlpack():
    exported = np.from_dlpack(sparsec.asarray(D))
    assert_agree(exported, D)
    assert not np.shares_memory(exported, D)
    with pytest.raises(BufferError):
        np.from_dlpack(sparsec.asarray(A))


def test_a_simulator_takes_settings_and_gives_its_timeline():
    a, v = A.astype("f4"), V.astype("f4")
    assert_agree(sparsec.einsum("ij,j->i", a, v, target="ipu", settings={"tiles": 4}), a @ v)
    with pytest.raises(ValueError, match="nonsense"):
        sparsec.einsum("ij,j->i", a, v, target="ipu", settings={"nonsense": 4})
    profile = sparsec.jit(lambda a, v: a @ v, target="ipu").simulate(a, v).profile
    assert json.loads(profile.timeline())["traceEvents"]
