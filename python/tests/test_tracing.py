"""A jitted function gives what the function itself gives on dense NumPy arrays, types included."""

import queue

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from hypothesis import assume, given
from hypothesis import strategies as st

import sparsec
from arrays import assert_same, matrices, random_csr, to_numpy
from sparsec._tracing.elementwise import _FORMS

DTYPES = ["f8", "f4", "i8", "i4", "i1", "u1", "u4", "?", "c16"]
SAMPLES = [0, 1, -1, 2, 3, -7, 100, 0.5, -2.5, 1e-9, np.inf, -np.inf, np.nan]


def check(function, *arrays, jit_arguments=None):
    """Compares the plain function on `arrays` with the jitted one on `jit_arguments`, by default the same arrays."""
    with np.errstate(all="ignore"):
        expected = np.asarray(function(*arrays))
    result = to_numpy(sparsec.jit(function, target="cranelift")(*jit_arguments or arrays))
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    tolerance = 8 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    if tolerance:
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance * 1e-3)
    else:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i1", "u1", "u4", "u8", "?"])
@pytest.mark.parametrize("name", _FORMS)
def test_each_ufunc(name, dtype):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    whole = [sample for sample in SAMPLES if type(sample) is int and not (name == "power" and sample < 0)]
    # NumPy leaves the reciprocal of an integer 0 to the processor.
    whole = whole[name == "reciprocal" :]
    samples = np.array(SAMPLES if dtype[0] == "f" else whole).astype(dtype)
    arrays = [samples[:, None], samples][: ufunc.nin]
    try:
        ufunc.resolve_dtypes((*[samples.dtype] * ufunc.nin, None))
    except TypeError:
        with pytest.raises(TypeError):
            sparsec.jit(lambda *arrays: ufunc(*arrays))(*arrays)
    else:
        check(lambda *arrays: ufunc(*arrays), *arrays)


SIZES = [0, 5e-324, 1e-310, 1e-160, 1e-9, 0.6, 0.8, 0.5**0.5, 1, np.pi / 2, 3, 19, 25, 709.9, 3e4, 1e5, 1e160, 1.7e308]
WIDE = np.array([*SIZES, *np.negative(SIZES)])


@pytest.mark.parametrize("name", [name for name in _FORMS if hasattr(np, name) and "d->d" in getattr(np, name).types])
def test_a_real_function_over_the_whole_range(name):
    check(lambda x: getattr(np, name)(x), WIDE)


@pytest.mark.parametrize("function", [np.sqrt, np.exp, np.log, np.tanh])
def test_each_part_of_a_complex_function_keeps_its_digits(function):
    z = np.stack(np.meshgrid(WIDE, WIDE), axis=-1).view("c16").ravel()
    with np.errstate(all="ignore"):
        expected = function(z)
    result = sparsec.jit(lambda z: function(z), target="cranelift")(z)
    np.testing.assert_allclose(result.view("f8"), expected.view("f8"), rtol=2e-15, atol=1e-307)


IDS = np.array([[2, -1], [0, 0]])

FUNCTIONS = [
    lambda a, b: a * b + a,
    lambda a, b: (a + b).real * 3 > 4,
    lambda a, b: (a * 0.5 - 1) / 4,
    lambda a, b: a * np.float64(0.25) + b * 1j,
    lambda a, b: (a * 50 * b) == b,
    lambda a, b: a.T @ b,
    lambda a, b: a @ b.mT @ a,
    lambda a, b: a @ b[0],
    lambda a, b: a[:, -1] @ b,
    lambda a, b: np.dot(a[1], b[2]),
    lambda a, b: np.outer(a[0], b[:, 0]),
    lambda a, b: np.tensordot(a, b, ([0], [0])),
    lambda a, b: a[:, None, :] * b[None],
    lambda a, b: (a[:, None, :] @ b.T[None]).swapaxes(0, 2),
    lambda a, b: np.expand_dims(a, (0, -1)).transpose(1, 3, 0, 2),
    lambda a, b: a.sum() + b.sum(axis=0),
    lambda a, b: a * b.sum(axis=-1, keepdims=True),
    lambda a, b: np.prod(a + b, axis=1),
    lambda a, b: abs(a).max(axis=0) + np.min(b.real),
    lambda a, b: np.any(a, axis=0) ^ b.all(0),
    lambda a, b: np.add.reduce(a),
    lambda a, b: a.mean(axis=1) * 12,
    lambda a, b: np.where(a, b, 0),
    lambda a, b: np.where(a != b, 0.1, 2),
    lambda a, b: np.where(a == 0, a, b),
    lambda a, b: np.clip(a.real, 0, 2) + a.imag,
    lambda a, b: a.real.astype(np.int16) ** 2 // 3 % 4,
    lambda a, b: a.conj() ** 3,
    lambda a, b: a[IDS],
    lambda a, b: a[:, IDS],
    lambda a, b: a[IDS, IDS[0]],
    lambda a, b: a[[1, 2], 0],
    lambda a, b: (a[:, None] * b)[IDS, :, 1],
    lambda a, b: (a[:, None] * b)[..., 1, IDS],
    lambda a, b: np.take(a, IDS * 5, axis=1, mode="wrap") * np.take(b, IDS * 5, axis=1, mode="clip"),
    lambda a, b: np.einsum("ij,kj,kl->li", a, b, a),
    lambda a, b: np.einsum("...j,...j", a, b),
    lambda a, b: np.einsum("ii->i", a @ b.T),
    lambda a, b: np.einsum("ji", a) * IDS[0, 0],
    lambda a, b: np.round(a.real * 0.375, 1) + b.real.copy().round(),
    lambda a, b: np.dot(a, 100) + np.clip(b.real, -300, 300),
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=range(len(FUNCTIONS)))
@given(data=st.data())
def test_expressions(function, data):
    shape = data.draw(st.sampled_from([(3, 4), (4, 3), (1, 3), (3, 1), (1, 1)]))
    arrays = [data.draw(matrices(shape, data.draw(st.sampled_from(DTYPES)))) for _ in range(2)]
    forms = [data.draw(st.sampled_from([np.asarray, sp.csr_array, sp.csc_array, sp.coo_array])) for _ in arrays]
    try:
        function(*arrays)
    except (TypeError, IndexError):
        assume(False)
    check(function, *arrays, jit_arguments=[form(array) for form, array in zip(forms, arrays)])


@pytest.mark.parametrize(
    ("function", "format"),
    [
        (lambda s, d: s * (d @ d), "csr"),
        (lambda s, d: s.T * d, "csc"),
        (lambda s, d: s @ s, "csr"),
        (lambda s, d: s + s.T, "csr"),
        (lambda s, d: s / s.sum(axis=1)[:, None], "csr"),
        (lambda s, d: np.exp(s) - 1, "csr"),
        (lambda s, d: np.maximum(s, 0) ** 2, "csr"),
        (lambda s, d: np.where(sparsec.stored(s), d, 0), "csr"),
        (lambda s, d: np.einsum("ij,ik,kj->ij", s, d, d), "csr"),
        (lambda s, d: s[[0, 2]], "csr"),
        (lambda s, d: s @ d, None),
        (lambda s, d: s + d, None),
        (lambda s, d: s + 1, None),
        (lambda s, d: s.sum(axis=0), None),
    ],
)
def test_a_result_is_sparse_where_a_pattern_bounds_it(function, format):
    assert getattr(sparsec.jit(function)(random_csr(5, 5), np.ones((5, 5))), "format", None) == format


def counting(function, **options):
    """Returns the jitted function, and a list that grows by one each time it is traced."""
    traces = []
    return sparsec.jit(lambda *args: traces.append(1) or function(*args), **options), traces


def test_one_trace_serves_other_sizes_and_numbers():
    scaled, traces = counting(lambda a, by: (1 - by) * a)
    for size in (2, 3, 50):
        assert_same(scaled(np.ones(size, "f4"), size / 2), np.full(size, 1 - size / 2, "f4"))
    assert len(traces) == 1
    assert_same(scaled(np.ones(2, "f4"), np.float64(3)), np.full(2, -2.0))
    assert_same(scaled(np.ones(2, "i1"), 3), np.full(2, -2, "i1"))


@pytest.mark.parametrize("function", [lambda a: a / a.shape[0], lambda a: a[-1], lambda a: sum(a)])
def test_a_trace_that_reads_a_shape_is_for_that_shape(function):
    jitted, traces = counting(function)
    for size in (2, 4, 2):
        assert_same(jitted(np.arange(size, dtype=float)), function(np.arange(size, dtype=float)))
    assert len(traces) == 2


def test_a_mean_is_traced_once_for_all_shapes():
    def means(a):
        return a.mean(), a.mean(0), a.mean(1)

    jitted, traces = counting(means)
    for shape in ((2, 3), (5, 4), (7, 2)):
        a = np.arange(np.prod(shape), dtype=float).reshape(shape)
        for pair in zip(jitted(a), means(a), strict=True):
            assert_same(*pair)
    assert len(traces) == 1
    assert np.isnan(sparsec.jit(lambda a: a.mean(0))(sp.csr_array((0, 3)))).all()


def test_arguments_of_every_kind():
    table = np.arange(3.0)

    @sparsec.jit(static="steps")
    def function(let, /, k, *more, steps=2, negate=False, **named):
        for _ in range(steps):
            let = inner(let, k) + table
        return sum(more, -let if negate else let), named["größe"]

    inner = sparsec.jit(lambda a, b: a * b)
    for options in ({}, {"steps": 1, "negate": True}):
        table += 1
        arguments = dict(größe=np.ones(2), **options)
        expected = function.__wrapped__(np.ones(3), 2.0, table, table, **arguments)
        for result, expected_result in zip(function(np.ones(3), 2.0, table, table, **arguments), expected, strict=True):
            assert_same(result, expected_result)


def test_einsum_alone():
    s, x = random_csr(4, 5), np.ones((5, 2))
    np.testing.assert_allclose(sparsec.einsum("ij,jk", s, x), s @ x)
    assert sparsec.einsum("ij->ji", s, out_format="coo").format == "coo"


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda a: a if a.sum() > 0 else -a, sparsec.TraceError, "`if` or a `while`.*np.where"),
        (lambda a: a * float(a.sum()), sparsec.TraceError, "Python number"),
        (lambda a: np.asfortranarray(a), sparsec.TraceError, "no contents"),
        (lambda a: np.sort(a), sparsec.TraceError, "numpy.sort"),
        (lambda a: np.spacing(a), sparsec.TraceError, "ufunc `spacing`"),
        (lambda a: np.add(a, a, out=a), sparsec.TraceError, "`inout=`"),
        (lambda a: a.sum(where=True), sparsec.TraceError, "`where=`"),
        (lambda a: a[: a.argmax()], sparsec.TraceError, "Python number"),
        (lambda a: a[a > 0].shape, sparsec.TraceError, "mask"),
        (lambda a: None, sparsec.TraceError, "must return an array"),
        (lambda a: a.nonsense, AttributeError, "nonsense"),
        (lambda a: a @ a, ValueError, r"\(2, 3\) and \(2, 3\)"),
        (lambda a: a @ a[:, 0][None], ValueError, "cannot be multiplied"),
        (lambda a: a + a.T, ValueError, "broadcast"),
        (lambda a: a[2], IndexError, "out of bounds"),
        (lambda a: a[[0, 2]], ValueError, "out of range"),
        (lambda a: a.reshape(4, -1), ValueError, "cannot be reshaped"),
        (lambda a: a.copy().__iadd__(1j), sparsec.TraceError, "cannot be stored"),
        (lambda a: a.astype("u1") + 256, OverflowError, "256"),
        (lambda a: np.einsum("ij->ik", a), ValueError, "new or repeated"),
    ],
)
def test_what_cannot_be_compiled_says_why(function, error, message):
    with pytest.raises(error, match=message):
        sparsec.jit(function)(np.ones((2, 3)))


def test_a_later_call_is_checked_too():
    add = sparsec.jit(lambda a, b: a + b)
    add(np.ones(2), np.ones(2))
    with pytest.raises(ValueError, match="shape mismatch: `b` has shape \\[3\\]"):
        add(np.ones(2), np.ones(3))


def test_a_traced_array_does_not_outlive_its_call():
    kept = queue.SimpleQueue()
    sparsec.jit(lambda a: kept.put(a) or a)(1.0)
    with pytest.raises(sparsec.TraceError, match="outside the call"):
        kept.get() + 1


def test_a_format_stays_a_format():
    with pytest.raises(ValueError, match="is not a format"):
        sparsec.jit(lambda a: a, out_format="csr, more: f32")(np.ones((2, 2)))


def test_a_python_integer_is_never_quietly_changed():
    divide, x = sparsec.jit(lambda x, n: x // n), np.full(2, 200, "u1")
    assert_same(divide(x, 7), x // 7)
    with pytest.raises(OverflowError, match="257"):
        divide(x, 257)
    with pytest.raises(OverflowError, match="-1"):
        sparsec.jit(lambda x, n: x * (n - 2))(x, 1)


def test_arithmetic_on_python_numbers_is_pythons():
    function, traces = counting(lambda x, n: x * 10**-n * ((n > 0) + (n > 1)) / (n * n * n))
    for n in (1, 3):
        np.testing.assert_allclose(
            function(np.ones(1, "f4"), n), np.float32([10**-n * min(n, 2) / n**3]), 1e-6, strict=True
        )
    assert len(traces) == 1
    for n in (-1, 3_000_000):
        with pytest.raises(sparsec.TraceError, match="static="):
            function(np.ones(1, "f4"), n)


def test_a_name_and_a_position_are_told_apart():
    function = sparsec.jit(lambda *a, **named: a[0] * len(named))
    assert (function(1.0, 1.0), function(1.0, a=1.0)) == (0, 1)


def test_a_method():
    class Layer:
        weights = np.arange(2.0)

        @sparsec.jit(static="self")
        def apply(self, x):
            return self.weights * x

    assert_same(Layer().apply(3.0), [0.0, 3.0])


def test_indices_that_the_function_spoils_are_checked_again():
    s = random_csr(4, 4, 0.5)
    with pytest.raises(ValueError, match="out of range"):
        sparsec.jit(lambda a: s.indices.fill(10**9) or a.sum(axis=0))(s)
