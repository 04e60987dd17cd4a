"""Plans that only large or specially shaped arguments get, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from arrays import assert_same, random_csr

SCATTER = "kernel k(ids: i32[N], x: f32[N, D], inout y: f32[B, D]) { y[ids[n], d] += x[n, d] }"
RANDOM_IDS = np.random.default_rng(0).integers(0, 50, 20_000, np.int32)
IDS = {
    "sorted": np.sort(RANDOM_IDS),
    "unsorted": RANDOM_IDS,
    # Each row has two names, which alternate within its segment.
    "negative": np.sort(RANDOM_IDS) - np.arange(20_000, dtype=np.int32) % 2 * 50,
    "all-last": np.full(20_000, -1, np.int32),
    "none": RANDOM_IDS[:0],
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("width", [64, 70])
@pytest.mark.parametrize("order", IDS)
def test_a_scatter_adds_rows_in_any_order(order, width, threads):
    ids, random = IDS[order], np.random.default_rng(1)
    x, y = (random.integers(-4, 5, (rows, width)).astype(np.float32) for rows in (len(ids), 50))
    expected = y.copy()
    np.add.at(expected, ids, x)
    assert_same(sparsec.compile(SCATTER, threads=threads)(ids, x, y), expected)


@pytest.mark.parametrize("element", ["i32", "i64"])
def test_the_error_names_the_first_index_out_of_range(element):
    kernel = sparsec.compile(f"kernel k(x: f32[V], ids: {element}[N]) -> (y: f32[N]) {{ y[n] = x[ids[n]] }}")
    x, limits = np.arange(10, dtype=np.float32), np.iinfo(f"int{element[1:]}")
    valid = (np.arange(101) % 20 - 10).astype(limits.dtype)
    assert_same(kernel(x, valid), x[valid])
    # 2**32 is in range if it is cut to 32 bits.
    for bad in [10, -11, limits.max, limits.min] + [2**32] * (element == "i64"):
        for place in 0, 37, 100:
            for later in 0, 99, -99:
                ids = valid.copy()
                ids[place], ids[place + 1 :] = bad, later
                with pytest.raises(ValueError, match=rf"the index {bad} in `ids\[{place}\]` is out of range"):
                    kernel(x, ids)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_large_transposition(threads):
    a = random_csr(200_000, 150_000, density=2e-5)
    kernel = sparsec.compile("kernel k(a: f64[M, N] csr) -> (y: f64[N, M] csr) { y = a.T }", threads=threads)
    y, expected = kernel(a), a.T.tocsr()
    for array in "indptr", "indices", "data":
        np.testing.assert_array_equal(getattr(y, array), getattr(expected, array))


ATTENTION = """kernel k(mask: bool[M, N] bsr<16, 16>, q: f64[M, D], k: f64[N, D], v: f64[N, E]) -> (out: f64[M, E]) {
    let score = where(TEST(mask), q @ k.T, -inf)
    let top[i] = max[j](score[i, j])
    let weight[i, j] = where(TEST(mask[i, j]), exp(score[i, j] - top[i]), 0)
    let total[i] = sum[j](weight[i, j])
    out[i, e] = weight[i, j] * v[j, e] / total[i]
}"""


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("test", ["stored", ""], ids=["stored", "true"])
def test_attention_under_blocks_that_cross_the_edge(test, threads):
    random, (rows, columns) = np.random.default_rng(0), np.indices((203, 181))
    blocks = random.random((13, 12)) < 0.3
    blocks[[2, 7]], blocks[12, 11] = False, True
    is_stored = blocks[rows // 16, columns // 16]
    mask = is_stored & ((random.random(is_stored.shape) < 0.7) | (columns % 16 == 0))
    q, k, v = (random.normal(size=shape) for shape in [(203, 32), (181, 32), (181, 24)])
    weight = np.exp(q @ k.T) * (is_stored if test else mask)
    expected = weight @ v / np.where(weight.any(1), weight.sum(1), 1)[:, None]
    kernel = sparsec.compile(ATTENTION.replace("TEST", test), threads=threads)
    np.testing.assert_allclose(kernel(sp.csr_array(mask), q, k, v), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("width", [129, 200, 256, 257])
def test_a_wide_dense_factor(width):
    a = random_csr(300, 300, density=0.05)
    a.data[:] = np.arange(a.nnz) % 7
    x = np.arange(300.0 * width).reshape(300, width) % 11
    assert_same(sparsec.jit(lambda a, x: a @ x)(a, x), a @ x)
