"""Triangular solves, scans and rankings, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import sparsec

SIZE = 70
RANDOM = np.random.default_rng(0)
A = RANDOM.normal(size=(SIZE, SIZE)) * (RANDOM.random((SIZE, SIZE)) < 0.06) + np.diag(RANDOM.integers(2, 5, SIZE))


@pytest.mark.parametrize("modifier", ["", "static"])
@pytest.mark.parametrize("layout", ["csr", "csc", "dense", "coo", "bsr<3, 3>", "dia"])
@pytest.mark.parametrize("shape", ["N", "N, R"])
def test_triangular_solves(shape, layout, modifier):
    b = RANDOM.normal(size=(SIZE, 19) if "R" in shape else SIZE)
    source = f"""kernel k({modifier} a: f64[N, N] {layout}, b: f64[{shape}]) -> (
        lower: f64[{shape}], upper: f64[{shape}], transposed: f64[{shape}], unit: f64[{shape}]
    ) {{
        lower = solve_triangular(a, b)
        upper = solve_triangular(a, 2 * b, lower=false)
        transposed = solve_triangular(a.T, b)
        unit = solve_triangular(a, b, lower=false, unit_diagonal=true)
    }}"""
    solve = scipy.linalg.solve_triangular
    expected = solve(A, b, lower=True), solve(A, 2 * b), solve(A.T, b, lower=True), solve(A, b, unit_diagonal=True)
    for target in "cpu", "interp":
        np.testing.assert_allclose(
            sparsec.compile(source, target=target)(sparsec.asarray(A, layout), b), expected, atol=1e-9
        )


def test_scans_see_what_they_have_assigned():
    source = """kernel k(x: f64[M, N]) -> (back: f64[M, N], down: f64[M, N]) {
        scan j reversed: back[i, j] = x[i, j] - 0.5 * back[i, j + 1]
        down = x
        scan i: down[i, j] = down[i - 1, j] + down[i + 1, j]
    }"""
    x = RANDOM.normal(size=(9, 21))
    back, down = np.pad(0 * x, (0, 1)), np.pad(x, (0, 1))
    for j in reversed(range(21)):
        back[:9, j] = x[:, j] - 0.5 * back[:9, j + 1]
    for i in range(9):
        down[i] = down[i - 1] + down[i + 1]
    np.testing.assert_allclose(sparsec.compile(source)(x), (back[:9, :21], down[:9, :21]))


@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize(("length", "count"), [(5, 5), (33, 1), (100, 7), (5000, 1), (5000, 32), (5000, 200)])
def test_rankings_put_nan_first_and_break_ties_by_place(length, count, layout):
    x = RANDOM.integers(-50, 50, (70, length)) * (RANDOM.random((70, length)) < 0.01) * 1.0
    x[1], x[2], x[3], x[4, ::4], x[5, -1] = np.arange(length), -1, RANDOM.normal(size=length), np.nan, np.nan
    source = f"""kernel k(x: f64[M, N] {layout}) -> (values: f64[M, {count}], places: i64[M, {count}], least: i64[M]) {{
        values, places = top_k(x * 2, {count})
        least = argmin(x, axis=1)
    }}"""
    values, places, least = sparsec.compile(source)(sp.csr_array(x) if layout == "csr" else x)
    expected = np.argsort(np.nan_to_num(-x, nan=-np.inf), 1, kind="stable")[:, :count]
    np.testing.assert_array_equal(places, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(2 * x, expected, 1))
    np.testing.assert_array_equal(least, x.argmin(1))
