"""The language's functions of entries, and its calls of kernels, against NumPy."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import sparsec

SIZE = 23
RANDOM = np.random.default_rng(0)
A = RANDOM.integers(-3, 4, (SIZE, SIZE)) * (RANDOM.random((SIZE, SIZE)) < 0.3) * 1.0
A[5] = A[:, 7] = 0
X = RANDOM.integers(-3, 4, SIZE) * 1.0


def softmax_of_entries(a, axis):
    weights = np.exp(a) * (a != 0)
    return weights / np.maximum(weights.sum(axis, keepdims=True), 1e-300)


def run(source, *arguments, target="cpu"):
    result = sparsec.compile(source, kernel="k", target=target)(*arguments)
    return result.toarray() if scipy.sparse.issparse(result) else result


@pytest.mark.parametrize("target", ["cpu", "cuda-interp"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("tril(a)", np.tril(A)),
        ("triu(a, k=2) + tril(a.T, -3)", np.triu(A, 2) + np.tril(A.T, -3)),
        ("tril(exp(a))", np.tril(np.exp(A))),
        ("triu(a) @ x", np.triu(A) @ X),
        ("count(tril(a), axis=0)", np.count_nonzero(np.tril(A), axis=0)),
        ("count(drop_zeros(a * x))", np.count_nonzero(A * X)),
        ("count(keep(a, a > 1), 1) / count(a)", (A > 1).sum(1) / np.count_nonzero(A)),
        ("diag(a)", np.diag(A)),
        ("diag(a @ a)", np.diag(A @ A)),
        ("diag(x) @ a - diag(diag(a))", np.diag(X) @ A - np.diag(np.diag(A))),
        ("diag(x) @ a.T @ diag(x * x)", np.diag(X) @ A.T @ np.diag(X * X)),
        ("diag(diag(x))", X),
        ("softmax(a)", softmax_of_entries(A, 1)),
        ("softmax(a, axis=0) @ x", softmax_of_entries(A, 0) @ X),
        ("softmax(dense(1000 * a))", scipy.special.softmax(1000 * A, axis=1)),
        ("softmax(x)", scipy.special.softmax(X)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_function_gives_what_numpy_does(value, expected, layout, target):
    result = ["f64", "f64[N]", "f64[N, N] csr"][np.ndim(expected)]
    source = f"kernel k(a: f64[N, N] {layout}, x: f64[N]) -> (y: {result}) {{ y = {value} }}"
    np.testing.assert_allclose(run(source, scipy.sparse.csr_array(A).asformat(layout), X, target=target), expected)


def test_dropped_entries_are_not_stored():
    kernel = sparsec.compile("kernel k(a: f64[N, N] csr) -> (y: f64[N, N] csr) { y = 0 * tril(keep(a, a < 0)) }")
    assert kernel(scipy.sparse.csr_array(A)).nnz == np.count_nonzero(np.tril(A < 0))


def test_an_argument_is_converted_to_its_parameter():
    source = """
        kernel entries(a: f32[M, K] csr, scale: f16) -> (y: f64) { y = scale * count(a) + M }
        kernel k(a: f64[N, N]) -> (y: f64) { y = entries(scale=0.1, a=a.T) }
    """
    assert run(source, A) == float(np.float16(0.1)) * np.count_nonzero(A) + SIZE


def test_a_call_sees_the_latest_value_and_gives_each_result():
    source = """
        kernel parts(x: f64[N]) -> (low: f64[N], total: f64[B]) {
            low = min(x, 0)
            total = sum(x)
        }
        kernel twice(x: f64[N]) -> (y: f64[N]) { y = 2 * x }
        kernel k(x: f64[M]) -> (y: f64[M]) {
            y = twice(x)
            y = twice(y) + twice(twice(y))
            let low, total = parts(y, B=3)
            y = low + sum(total)
        }
    """
    np.testing.assert_array_equal(run(source, X), np.minimum(12 * X, 0) + 3 * 12 * X.sum())


def test_a_kernel_hides_only_a_function_of_entries():
    source = """
        kernel count(x: f64[N]) -> (y: f64) { y = 2 * count(x) }
        kernel sum(x: f64[N]) -> (y: f64) { y = 0 }
        kernel k(x: f64[N]) -> (y: f64) { y = count(x) + sum(x) }
    """
    assert run(source, X) == 2 * SIZE + X.sum()


def test_a_number_that_is_passed_is_an_ordinary_scalar():
    source = """
        kernel shifted(a: f64[N, N] csr, by: f64) -> (y: f64[N, N]) { y = softmax(a - by) }
        kernel k(a: f64[N, N] csr) -> (y: f64[N, N]) { y = shifted(a, 1) }
    """
    np.testing.assert_allclose(run(source, scipy.sparse.csr_array(A)), scipy.special.softmax(A, axis=1))


def test_calls_count_towards_the_depth_of_an_expression():
    def kernel(name, innermost):
        return f"kernel {name}(x: f64) -> (y: f64) {{ y = {'f0(' * 250}{innermost}{')' * 250} }}\n"

    source = "kernel f0(x: f64) -> (y: f64) { y = x }\n" + "".join(kernel(f"f{n + 1}", f"f{n}(x)") for n in range(14))
    with pytest.raises(sparsec.SourceError, match="with its calls, the expression is nested deeper"):
        sparsec.compile(source, kernel="f14")


def test_a_negative_number_has_the_principal_square_root():
    assert run("kernel k(x: f64) -> (y: c128) { y = x * sqrt(-4) }", 1.0) == 2j


def test_heads_share_a_copy_of_their_mask():
    source = "kernel k(m: f64[N, N] csr, q: f64[H, N, D]) -> (y: f64[H, N, D]) { y = softmax(m * (q @ q.mT)) @ q }"
    mask, q = scipy.sparse.random_array((600, 600), density=0.15, format="csr", rng=0), RANDOM.random((3, 600, 8))
    kernel = sparsec.compile(source, threads=1)
    plan = kernel.explain(mask, q)
    # With narrower vectors, three heads fill enough of one to share the mask itself.
    assert "with the pattern of m_broadcast" in plan or "with the pattern of m\n" in plan
    np.testing.assert_allclose(kernel(mask, q), softmax_of_entries(mask.toarray() * (q @ q.mT), -1) @ q)
