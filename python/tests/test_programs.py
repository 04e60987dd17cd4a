"""The whole programs in `examples/programs`, against SciPy, on each kind of target."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from scipy.sparse import csgraph

import sparsec

FOLDER = Path(__file__).parents[2] / "examples/programs"
SIZE = 150
RANDOM = np.random.default_rng(1)
DIRECTED = sp.random_array((SIZE, SIZE), density=0.015, format="csr", rng=RANDOM)
UNDIRECTED = sp.csr_array(sp.triu(DIRECTED + DIRECTED @ DIRECTED, 1) != 0)
UNDIRECTED = UNDIRECTED + UNDIRECTED.T

pytestmark = pytest.mark.parametrize(
    "target", ["cpu", "cranelift", "interp", "cuda-interp", "ipu", "sparsecore", "flexagon"]
)


def example(name, target, **options):
    return sparsec.compile((FOLDER / f"{name}.sparse").read_text(), target=target, **options)


def test_conjugate_gradients(target):
    a = sp.csr_array(csgraph.laplacian(UNDIRECTED * 1.0) + sp.eye_array(SIZE))
    b = RANDOM.random(SIZE)
    x, steps = example("conjugate_gradients", target, kernel="solve")(a, b, 1e-10, 100)
    np.testing.assert_allclose(a @ x, b, atol=1e-8)
    assert 2 < steps < 30


def test_pagerank(target):
    degree = (DIRECTED != 0).sum(1)[:, None]
    google = 0.15 / SIZE + 0.85 * np.where(degree, (DIRECTED != 0).toarray() / np.maximum(degree, 1), 1 / SIZE)
    rank, _ = example("pagerank", target)(DIRECTED != 0, 0.85, 1e-4)
    np.testing.assert_allclose(rank, np.linalg.matrix_power(google, 200)[0], atol=1e-4)


def test_breadth_first(target):
    source = int(np.diff(DIRECTED.indptr).argmax())
    expected = csgraph.shortest_path(DIRECTED, unweighted=True, indices=source)
    level = example("breadth_first", target)(DIRECTED != 0, source)
    np.testing.assert_array_equal(level, np.where(np.isfinite(expected), expected, -1))


def test_shortest_paths(target):
    source = int(np.diff(DIRECTED.indptr).argmax())
    np.testing.assert_allclose(
        example("shortest_paths", target)(DIRECTED, source), csgraph.dijkstra(DIRECTED, indices=source)
    )


def test_components(target):
    graph = sp.csr_array(sp.triu(DIRECTED) != 0)
    graph = graph + graph.T
    number, labels = csgraph.connected_components(graph)
    label, found = example("components", target)(graph)
    assert found == number
    np.testing.assert_array_equal(label, np.unique(labels, return_index=True)[1][labels])


def test_truss(target):
    expected = UNDIRECTED.toarray() * 1
    for _ in range(SIZE):
        expected = (expected * (expected @ expected) >= 2) * 1
    kept = example("truss", target)(UNDIRECTED, 4)
    assert 0 < kept.nnz == expected.sum() < UNDIRECTED.nnz
    np.testing.assert_array_equal(kept.toarray(), expected)


def test_k_means(target):
    x = sp.random_array((SIZE, 20), density=0.5, format="csr", rng=2)
    expected = x[:5].toarray()
    for _ in range(4):
        labels = ((x.toarray()[:, None] - expected) ** 2).sum(2).argmin(1)
        expected = np.stack([x.toarray()[labels == centre].mean(0) for centre in range(5)])
    centres, nearest = example("k_means", target, dims={"K": 5})(x, 4)
    np.testing.assert_allclose(centres, expected)
    np.testing.assert_array_equal(nearest, labels)


def test_assembly(target):
    # A Flexagon takes a kernel with no control flow only if that is one product.
    target = target.replace("flexagon", "cpu")
    nodes, local = RANDOM.integers(0, 30, (40, 3), np.int32), RANDOM.integers(-1, 2, (40, 3, 3)) * 1.0
    rows, columns = np.broadcast_arrays(nodes[:, :, None], nodes[:, None, :])
    expected = sp.coo_array((local.ravel(), (rows.ravel(), columns.ravel())), (30, 30)).tocsr()
    stiffness = example("assembly", target, dims={"N": 30})(nodes, local)
    assert stiffness.nnz == expected.nnz
    np.testing.assert_array_equal(stiffness.toarray(), expected.toarray())


def test_neighbours(target):
    documents = sp.random_array((SIZE, 40), density=0.3, format="csr", rng=3)
    unit = documents.toarray() / scipy.sparse.linalg.norm(documents, axis=1)[:, None]
    similarity, nearest = example("neighbours", target, dims={"K": 4})(documents[:50], documents)
    np.testing.assert_array_equal(nearest, np.argsort(-unit[:50] @ unit.T, 1, kind="stable")[:, :4])
    np.testing.assert_allclose(similarity, np.take_along_axis(unit[:50] @ unit.T, nearest, 1))
