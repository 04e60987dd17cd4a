"""The language's slices, reshapes, stacks and selections, against NumPy."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import sparsec

RANDOM = np.random.default_rng(0)
A = RANDOM.integers(-3, 4, (12, 10)) * (RANDOM.random((12, 10)) < 0.4) * 1.0
B = RANDOM.integers(-3, 4, (3, 10)) * (RANDOM.random((3, 10)) < 0.5) * 1.0
X = RANDOM.integers(-3, 4, 12) * 1.0
IDS = np.array([3, -1, 0, 3, 7], np.int32)


def run(value, rank, layout="csr", result="", target="cpu"):
    # A slice leaves the result's sizes for the value to give.
    sizes, whole = ", ".join("RST"[:rank]), ", ".join([":9999"] * rank)
    source = f"""
        kernel k(a: f64[M, N] {layout}, b: f64[P, N] {layout}, x: f64[M], ids: i32[L]) -> (y: f64[{sizes}] {result}) {{
            y = ({value})[{whole}]
        }}"""
    y = sparsec.compile(source, target=target)(A, B, X, IDS)
    return y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)


VALUES = [
    ("x[2:] - x[:-2]", X[2:] - X[:-2]),
    ("x[::-1] * x", X[::-1] * X),
    ("x[1::2] + x[::2]", X[1::2] + X[::2]),
    ("x[:P] * sum(b, axis=1)", X[:3] * B.sum(1)),
    ("x[M / 2:]", X[6:]),
    ("(x @ a)[3:7]", (X @ A)[3:7]),
    ("take(x, ids)[1:]", X[IDS][1:]),
    ("a[2:9]", A[2:9]),
    ("a[:, 1:-1:3]", A[:, 1:-1:3]),
    ("a[::-2, ::-1]", A[::-2, ::-1]),
    ("a[-1, :]", A[-1]),
    ("a[:, 4]", A[:, 4]),
    ("exp(a)[1:, 2:]", np.exp(A)[1:, 2:]),
    ("a[1:] - a[:-1]", A[1:] - A[:-1]),
    ("a[2:] @ b.T", A[2:] @ B.T),
    ("a[:, 1:] @ x[:N - 1]", A[:, 1:] @ X[:9]),
    ("reshape(a, -1)", A.ravel()),
    ("reshape(x, -1, 4)", X.reshape(-1, 4)),
    ("reshape(x, P, -1)", X.reshape(3, -1)),
    ("reshape(a, N, M)", A.reshape(10, 12)),
    ("reshape(a + 1, -1, 8)", (A + 1).reshape(-1, 8)),
    ("sum(reshape(a, M, 2, -1), axis=1)", A.reshape(12, 2, -1).sum(1)),
    ("a * reshape(x, M, 1)", A * X[:, None]),
    ("concat(a, b)", np.vstack([A, B])),
    ("concat(a.T, b.T, a.T + 1, axis=1)", np.hstack([A.T, B.T, A.T + 1])),
    ("concat(x, x[:2], diag(a))", np.concatenate([X, X[:2], np.diag(A)])),
    ("stack(x, 2 * x, -x, axis=-1)", np.stack([X, 2 * X, -X], -1)),
    ("stack(a[0, :], b[1, :])", np.stack([A[0], B[1]])),
    ("kron(a, b)", np.kron(A, B)),
    ("kron(b, x)", np.kron(B, X)),
    ("kron(x, x)", np.kron(X, X)),
    ("diag(a, k=2)", np.diag(A, 2)),
    ("diag(a, k=-5)", np.diag(A, -5)),
    ("diag(x, k=-1)", np.diag(X, -1)),
    ("compress(x > 0, a)", A[X > 0]),
    ("compress(x > 9, a)", A[X > 9]),
    ("compress(b[0, :], a, axis=1)", A[:, B[0] != 0]),
    ("compress(x > 0, x) * nonzero(x > 0)", X[X > 0] * np.flatnonzero(X > 0)),
    (
        "from_coordinates(x[:L], ids, ids[::-1], M, M)",
        scipy.sparse.coo_array((X[:5], (IDS % 12, IDS[::-1] % 12)), (12, 12)).toarray(),
    ),
    ("cumsum(x)", np.cumsum(X)),
    ("cumsum(a)", np.cumsum(A)),
    ("cumsum(a, axis=0) + cumsum(a, axis=1)", np.cumsum(A, 0) + np.cumsum(A, 1)),
    ("argmax(a, axis=1)", A.argmax(1)),
    ("argmin(a, axis=0)", A.argmin(0)),
    ("argmax(a @ b.T - 1, axis=-1)", (A @ B.T).argmax(-1)),
    ("x + argmin(a)", X + A.argmin()),
]


@pytest.mark.parametrize(
    ("layout", "target"),
    [("csr", "cpu"), ("csc", "interp"), ("dense", "cranelift"), ("bsr<2, 2>", "cpu"), ("csr", "cuda-interp")],
)
@pytest.mark.parametrize(("value", "expected"), VALUES, ids=[value for value, _ in VALUES])
def test_a_value_is_numpys(value, expected, layout, target):
    for result in ["", "csf" if expected.ndim == 1 else "csr"]:
        np.testing.assert_allclose(run(value, expected.ndim, layout, result, target), expected, strict=False)


@pytest.mark.parametrize("step", ["", "2", "-1", "-3"])
def test_slices_clamp(step):
    bounds = ["", "0", "2", "-1", "-4", "9"]
    slices = [f"{start}:{stop}:{step}" for start, stop in itertools.product(bounds, bounds)]
    results = ", ".join(f"y{number}: f64[S{number}]" for number in range(len(slices)))
    body = "\n".join(f"y{number} = (x[{text}])[:99]" for number, text in enumerate(slices))
    kernel = sparsec.compile(f"kernel k(x: f64[N]) -> ({results}) {{\n{body}\n}}", target="interp")
    for size in [0, 1, 3, 6]:
        for text, found in zip(slices, kernel(X[:size]), strict=True):
            wanted = slice(*(int(bound) if bound else None for bound in text.split(":")))
            np.testing.assert_array_equal(found, X[:size][wanted], err_msg=f"{text} of {size}")


def test_masks_in_a_loop_are_compared_within_one_iteration():
    source = """
        kernel k(x: f64[N], y: f64[N]) -> (s: f64) {
            for k in 0..3 {
                s += sum(compress(x > k, x) * compress(y > k, y))
            }
        }"""
    assert sparsec.compile(source)(X, X) == sum((X[X > k] ** 2).sum() for k in range(3))


def test_a_triangle_that_is_multiplied_by_itself_is_stored():
    source = "kernel k(a: f64[N, N] csr) -> (s: f64) {\nlet low = tril(a, k=-1)\ns = sum(low * (low @ low))\n}"
    a, kernel = scipy.sparse.random_array((900, 900), density=0.03, format="csr", rng=1), sparsec.compile(source)
    low = scipy.sparse.tril(a, -1)
    np.testing.assert_allclose(kernel(a), (low * (low @ low)).sum())
    assert "temporary low" in kernel.explain()


def compiled(signature, *lines):
    return sparsec.compile("\n".join([f"kernel k{signature} {{", *lines, "}"]), target="interp")


@pytest.mark.parametrize("loop", ["for k in 0..3 {", "var k = 0\nwhile k < 3 {\nk += 1"])
def test_a_counter_is_not_taken_for_an_index(loop):
    with pytest.raises(sparsec.SourceError, match=r"write `k\[\]`"):
        compiled("(x: f64[N]) -> (history: f64[4])", loop, "history[k] = sum(x)", "}")


def test_a_coordinate_that_comes_out_negative_is_an_error():
    kernel = compiled("(a: f64[M, N]) -> (y: f64[N])", "y = a[M - 2, :]")
    np.testing.assert_array_equal(kernel(B), B[1])
    with pytest.raises(ValueError, match="M - 2 is -1"):
        kernel(B[:1])


@pytest.mark.parametrize(("value", "entries"), [("tril(a)", 6), ("diag(diag(a))", 3), ("drop_zeros(a)", 8)])
def test_a_variable_keeps_the_pattern_of_its_first_value(value, entries):
    assert (
        compiled("(a: f64[N, N]) -> (y: i64)", f"var v = {value}", "y = count(v)")(np.arange(9.0).reshape(3, 3))
        == entries
    )


def test_a_total_that_starts_at_0_has_64_bits():
    kernel = compiled("(step: i64) -> (y: i64)", "var total = 0", "for _ in 0..3 {", "total += step", "}", "y = total")
    assert kernel(2**40) == 3 * 2**40


def test_results_named_with_an_underscore_are_dropped():
    lines = ["let _, most = top_k(x, 1)", "let _, least = top_k(-x, 1)", "y = concat(most, least)"]
    assert list(compiled("(x: f64[N]) -> (y: i64[2])", *lines)(X)) == [X.argmax(), X.argmin()]


def test_an_array_with_no_elements_can_be_flattened():
    assert compiled("(a: f64[2, 0]) -> (y: f64[0])", "y = cumsum(a)")(np.ones((2, 0))).shape == (0,)


def test_a_result_keeps_a_fill_value_that_scipy_has_no_place_for():
    distances, matrix = np.array([[np.inf, 1], [np.inf, np.inf]]), "f64[N, N] { map = csr, implicitVal = inf }"
    np.testing.assert_array_equal(compiled(f"(a: {matrix}) -> (d: {matrix})", "d = a")(distances).toarray(), distances)
