"""Products of 8-bit integers, whose factors are packed four to a word where the processor has a dot product of bytes.

The sizes are large enough for packing to pay. The values must be the same on a processor that does not pack.
"""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from arrays import assert_same

M, K, N = 40, 70, 48
EMPTY_ROWS = [4, 5, 6, 7, 17, M - 1]
every_mix = pytest.mark.parametrize(("left", "right"), [("i8", "i8"), ("i8", "u8"), ("u8", "i8"), ("u8", "u8")])


def random_bytes(element, shape, seed=0):
    """Random bytes. The first row and column hold the least value, and the second the greatest."""
    limits = np.iinfo({"i8": np.int8, "u8": np.uint8}[element])
    array = np.random.default_rng(seed).integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)
    array[0], array[1] = limits.min, limits.max
    array.T[0], array.T[1] = limits.min, limits.max
    return array


def pruned(a, format):
    """`a` with zeros in a pattern that suits `format`, and in the empty rows."""
    rows, columns = np.indices(a.shape)
    if format.startswith("nm"):
        is_kept = (rows + columns) % 4 < 2
    else:
        side = 4 if format.startswith("bs") else 1
        is_kept = np.random.default_rng(2).random(a.shape)[rows // side, columns // side] < 0.12
    is_kept[EMPTY_ROWS] = False
    return a * is_kept


def product(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


def packs(kernel, *arguments):
    return "dot(" in str(kernel.explain(*arguments))


def run(source, *arguments):
    """Calls the kernel, having checked that it is packed if a large dense product is."""
    kernel = sparsec.compile(source, threads=1)
    # A `static` tensor that owns its memory is always prepared.
    arguments = [sparsec.asarray(argument, copy=True) for argument in arguments]
    assert packs(kernel, *arguments) == HAS_BYTE_DOTS
    return kernel(*arguments)


DENSE = "kernel k(a: u8[M, K], b: i8[K, N]) -> (y: i32[M, N]) { y = i32(a) @ i32(b) }"
LARGE = np.ones((256, 256), np.uint8), np.ones((256, 256), np.int8)
HAS_BYTE_DOTS = packs(sparsec.compile(DENSE), *LARGE)


def test_packing_can_be_disabled():
    assert not packs(sparsec.compile(DENSE, disable="byte-dots"), *LARGE)


@every_mix
@pytest.mark.parametrize("depth", [64, 65, 66, 67])
def test_dense_factors_of_any_depth(left, right, depth):
    a, b = random_bytes(left, (M, depth)), random_bytes(right, (depth, N), seed=1)
    source = f"kernel k(a: {left}[M, K], b: {right}[K, N]) -> (y: i32[M, N]) {{ y = i32(a) @ i32(b) }}"
    assert_same(run(source, a, b), product(a, b))


@every_mix
def test_transposed_factors(left, right):
    a, b = random_bytes(left, (K, M)), random_bytes(right, (N, K), seed=1)
    source = f"kernel k(a: {left}[K, M], b: {right}[N, K]) -> (y: i32[M, N]) {{ y = i32(a.T) @ i32(b.T) }}"
    assert_same(run(source, a, b), product(a.T, b.T))


@every_mix
def test_a_static_matrix_times_a_vector(left, right):
    a, x = random_bytes(left, (M, K)), random_bytes(right, K, seed=1)
    source = f"kernel k(static a: {left}[M, K], x: {right}[K]) -> (y: i32[M]) {{ y = i32(a) @ i32(x) }}"
    assert_same(run(source, a, x), product(a, x))


@every_mix
@pytest.mark.parametrize("format", ["csr", "csc", "bsr<4, 4>", "nm<2, 4>"])
def test_a_static_sparse_factor_with_empty_rows(left, right, format):
    a, b = pruned(random_bytes(left, (256, K)), format), random_bytes(right, (K, N), seed=1)
    source = f"kernel k(static a: {left}[M, K] {format}, b: {right}[K, N]) -> (y: i32[M, N]) {{ y = i32(a) @ i32(b) }}"
    assert_same(run(source, sp.csr_array(a), b), product(a, b))


@every_mix
def test_an_empty_row_times_an_infinite_scale_is_zero(left, right):
    a, b = sp.csr_array(pruned(random_bytes(left, (256, K)), "csr")), random_bytes(right, (K, N), seed=1)
    source = f"""kernel k(static a: {left}[M, K] csr, b: {right}[K, N], scale: f32[M]) -> (y: f32[M, N]) {{
        let total = i32(a) @ i32(b)
        y[m, n] = scale[m] * total[m, n]
    }}"""
    scale = np.full(256, 0.5, np.float32)
    scale[EMPTY_ROWS] = np.inf
    assert_same(run(source, a, b, scale), product(a, b).astype(np.float32) / 2)


@every_mix
def test_a_sparse_result_has_no_entry_in_an_empty_row(left, right):
    a, b = sp.csr_array(pruned(random_bytes(left, (256, K)), "csr")), random_bytes(right, (K, N), seed=1)
    source = f"kernel k(static a: {left}[M, K] csr, b: {right}[K, N]) -> (y: i32[M, N] csr) {{ y = i32(a) @ i32(b) }}"
    y = run(source, a, b).to_scipy()
    assert_same(y, product(a, b))
    np.testing.assert_array_equal(np.diff(y.indptr), N * (np.diff(a.indptr) > 0))


@every_mix
def test_a_sampled_product_has_the_pattern_of_its_mask(left, right):
    a, b = random_bytes(left, (M, K)), random_bytes(right, (K, N), seed=1)
    s = sp.csr_array((np.random.default_rng(3).random((M, N)) < 0.5).astype(np.int32))
    source = f"""kernel k(s: i32[M, N] csr, a: {left}[M, K], b: {right}[K, N]) -> (y: i32[M, N] csr) {{
        y = s * (i32(a) @ i32(b))
    }}"""
    y = run(source, s, a, b)
    assert_same(y, s.toarray() * product(a, b))
    assert y.nnz == s.nnz
