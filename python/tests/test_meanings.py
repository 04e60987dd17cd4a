"""An operator or a method means the same in a jitted function as it does in the library of its operands."""

import inspect

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import sparsec
from arrays import KINDS, library, matrices, random_csr
from oracle import agrees, as_numpy, assert_agree, plainly

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")

# A parameter's name says what it is given. `a` and `b` are matrices of the kind under test, and `t` is a Python number.
# The others are dense arrays of the same library: indices `i`, and, with no zeros in them, a matrix `d`, a vector `v`
# and a zero-dimensional array `z`.
SPELLINGS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, d: d - a,
    lambda a, d: a / d,
    lambda a, d: a // d,
    lambda a, d: a % d,
    lambda a, z: a * z,
    lambda a, t: t * a,
    lambda a: a / 2,
    lambda a: a * np.float64(2),
    lambda a: abs(-a),
    lambda a: a > 1.5,
    lambda a, t: a > t,
    lambda a, b: a != b,
    lambda a: a * 0.1 <= 0.25,
    lambda a: a.T,
    lambda a: a.transpose(0, 1),
    lambda a: a.transpose(-1, -2),
    lambda a: a.conj().real,
    lambda a: (a * 0.375).round(),
    lambda a: a.clip(0.5, 2),
    lambda a: a.sum(),
    lambda a: a.sum(1),
    lambda a: a.sum(axis=0, keepdims=True),
    lambda a: a.mean(0),
    lambda a: a.prod(1),
    lambda a: a.max(),
    lambda a: a.min(1)[0],
    lambda a: a.any(1),
    lambda a, b: a @ b.T,
    lambda a, v: a @ v,
    lambda a, v: a.dot(v),
    lambda a: a[-1],
    lambda a: a[:, 1],
    lambda a, i: a[i],
    lambda a, i: a[i, i],
    lambda v, i: v.take(i),
    lambda a, v: a[1, 2] * v,
    lambda a: a * a.sum(axis=1).max(),
]

FAMILIES = {
    "numpy": ["numpy-c", "numpy-fortran", "matrix"],
    "scipy": ["csr_array", "csc_array", "coo_array", "csr_matrix", "coo_matrix"],
    "torch": ["torch-dense", "torch-transposed", "torch-coo", "torch-csr"],
    "jax": ["jax-dense", "jax-bcoo-padded"],
}


def maker(kind):
    return KINDS.get(kind) or getattr(sp, kind, None) or (lambda dense: dense.view(np.matrix))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("function", SPELLINGS, ids=range(len(SPELLINGS)))
@given(data=st.data())
def test_a_spelling_gives_what_its_library_gives(function, family, need, data):
    need(family)
    # JAX compiles its own operations for each type.
    dtypes = st.sampled_from(["f4", "i4"] if family == "jax" else ["f4", "f8", "i8", "i1", "u1", "?"])
    kind, dense = maker(data.draw(st.sampled_from(FAMILIES[family]))), KINDS.get(f"{family}-dense", np.asarray)

    def operand(name):
        if name in "it":
            return dense(np.array([2, 0, -1])) if name == "i" else 1.5
        values = data.draw(matrices({"v": (4,), "z": ()}.get(name, (3, 4)), data.draw(dtypes)))
        return kind(values) if name in "ab" else dense(np.where(values == 0, np.ones_like(values), values))

    arguments = list(map(operand, inspect.signature(function).parameters))
    try:
        expected = plainly(function, *arguments)
    except Exception:  # noqa: BLE001  Where the library refuses, other tests compare with NumPy.
        return
    # Skip two known differences: an absent entry divided by zero stays absent, and the language cannot subtract
    # booleans.
    if not np.isnan(as_numpy(expected)).any() and not (function is SPELLINGS[1] and expected.dtype == bool):
        assert_agree(sparsec.jit(function, target="cranelift")(*arguments), expected)


def test_what_a_library_refuses_has_numpys_meaning(need):
    def function(a, x):
        return (a + 1).max(axis=0), (a[:, :, None] * x).max(axis=1), np.exp(a).astype("f4")

    a, x = random_csr(3, 4, 0.5).toarray(), np.arange(8.0).reshape(4, 2)
    for kind in ("scipy-csr-int32-sorted", "jax-bcsr"):
        need(kind.split("-")[0])
        operand = KINDS[kind](a)
        for result, expected in zip(sparsec.jit(function)(operand, x), function(a, x), strict=True):
            np.testing.assert_allclose(as_numpy(result), expected, rtol=1e-6, strict=True)
            assert (library(result) == "jax") == (library(operand) == "jax")
    result = sparsec.jit(lambda a: np.where(a > 0.5, a, 2).astype("f4").copy())(KINDS["torch-csr"](a))
    assert_agree(result, need("torch").tensor(np.where(a > 0.5, a, 2)).float())


def test_pytorchs_own_words(need):
    torch = need("torch")
    x, i = torch.arange(24.0).reshape(2, 3, 4), torch.tensor([3, 0])
    agrees(lambda x: (x.max(1).values, x.min(dim=0, keepdim=True)[0], torch.sum(x, 1, True), x.size(1), x.shape), x)
    agrees(lambda x, i: (x[0, :, i], x[i[1], :, i], x.permute(2, 0, 1).to(torch.int8), torch.ones(4) - x), x, i)
    agrees(lambda x, z: (x.half() * z, x.long() * z, x.half() * 1e-3 * 1e5), x, torch.tensor(2.0, dtype=torch.float64))
    agrees(lambda x: x > 0.1, torch.tensor([0.1]))
    agrees(lambda x, i: (x.max(1), x.take(i)), x, i)
    with pytest.raises(sparsec.TraceError, match="for a tuple"):
        sparsec.jit(lambda x: x[[[0, 1], [1, 0]]])(x)
    with pytest.raises(sparsec.TraceError, match="mask"):
        sparsec.jit(lambda x, i: x[i])(x, torch.tensor([1, 0], dtype=torch.uint8))
    with pytest.raises(sparsec.TraceError):
        sparsec.jit(lambda x: torch.tensor([x.sum(), x.max()]))(x)


def test_a_change_of_default_type_is_seen(need):
    torch, halve = need("torch"), sparsec.jit(lambda n: n / 2)
    assert halve(torch.arange(2)).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert halve(torch.arange(2)).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_jaxs_own_words(need):
    jnp = need("jax.numpy")
    x, far = jnp.arange(12.0, dtype="f2").reshape(3, 4), jnp.array([7, -1, -9, 1])
    agrees(lambda x, i: (x[i], x[:, i], x.take(i, axis=1), x.astype("i1").take(i, axis=0), jnp.ones(4) * x), x, far)
    agrees(lambda x: (x.astype("u1"), x.astype("i4"), x // 0.0), jnp.array([-2.5, 300, 1e10, np.nan]))
    scale = sparsec.jit(lambda x, by: x * by)
    for by in (jnp.asarray(1.5), jnp.asarray(1.5, jnp.asarray(1.5).dtype)):
        assert_agree(scale(x, by), x * by)
    agrees(lambda x: jnp.tanh(x), x)


def test_scipys_own_words():
    a = sp.csr_array(np.array([[2, 0, -4], [0, 0, 8], [1, 0, 0]], "f4"))
    agrees(lambda a, p: (a**-1, a.power(p), a.max(axis=1), a.nnz, a.T.size, a.sum() / a.size), a, 2.0)
    agrees(lambda a: (a / a.sum(axis=1), a / np.sum(a, axis=1), a.mean(axis=0), a[0], 2 * a), sp.csr_matrix(a))
    agrees(lambda a, d: a.toarray() / d, a, np.zeros(3))


@pytest.mark.parametrize(
    "function", [lambda a, x: a * a, lambda a, x: x * a, lambda a, x: np.ones(3) * a, lambda a, x: a**2]
)
@pytest.mark.parametrize("kind", ["csr_matrix", "matrix"])
def test_a_matrix_product_with_a_star_raises(function, kind):
    with pytest.raises(sparsec.TraceError, match=r"`@`.*`\.multiply`"):
        sparsec.jit(function)(maker(kind)(np.eye(3)), np.ones(3))


def test_a_tensor_follows_the_library_that_it_came_from(need):
    torch, dense = need("torch"), np.arange(6.0).reshape(2, 3)
    function = sparsec.jit(lambda a: a.transpose(0, 1))
    assert function(sparsec.asarray(dense)).shape == (2, 3)
    assert function(sparsec.asarray(torch.tensor(dense))).shape == (3, 2)
    assert sparsec.jit(lambda a: a.size)(sparsec.asarray(dense, "dcsr")) == 5
    assert sparsec.jit(lambda a: a.sum(axis=1))(sparsec.asarray(sp.csr_matrix(dense))).shape == (2, 1)


@pytest.mark.parametrize("kind", ["numpy-c", "matrix", "csr_array", "coo_matrix", "torch-csr", "jax-dense", "jax-bcoo"])
def test_questions_about_an_argument_get_its_answers(kind, need):
    torch, jax, sparse = need("torch"), need("jax"), need("jax.experimental.sparse")
    classes = (np.ndarray, np.matrix, np.generic, float, sp.csr_array, sp.spmatrix, jax.Array, sparse.BCOO)
    names = ("toarray", "astype", "reshape", "multiply", "nnz", "data", "shape", "__len__", "nonsense")

    def questions(x):
        answers = [sp.issparse(x), torch.is_tensor(x), np.isscalar(x), str(getattr(x, "dtype", None))]
        return answers + [isinstance(x, cls) for cls in classes] + [hasattr(x, name) for name in names]

    def function(a, t):
        return [questions(value) for value in (a, 2 * a, t, t + 1)]

    arguments = maker(kind)(np.eye(3)), 0.5
    assert sparsec.jit(function)(*arguments) == function(*arguments)


def test_a_refusal_that_the_function_catches_is_raised_all_the_same():
    def function(x):
        try:
            return np.sort(x)
        except TypeError:
            return x

    with pytest.raises(sparsec.TraceError, match="sort"):
        sparsec.jit(function)(np.array([2.0, 1.0]))


def test_the_sum_of_an_empty_row_is_an_ordinary_zero():
    def function(a, x):
        degrees = a.sum(axis=1)
        return (a @ x) / degrees[:, None], (1 / degrees) * (a @ x @ x)[:, 0], a[1].sum() / a[1].nnz

    means, *_ = agrees(function, sp.csr_array(np.array([[1.0, 3], [0, 0]])), np.eye(2))
    assert np.isnan(means[1]).all()


def test_half_precision_is_rounded_after_each_operation():
    x = np.array([300, 2048, 0.1], "f2")
    np.testing.assert_array_equal(agrees(lambda x: x * x / x, x)[:2], [np.inf, np.inf])
    assert agrees(lambda x: (x + 1) - x, x)[1] == 0
    agrees(lambda x: x.mean(), np.full(1000, 100, "f2"))
    with pytest.raises(sparsec.TraceError, match="SciPy has no sparse arrays of float16"):
        sparsec.jit(lambda a: np.sqrt(a))(sp.csr_array(np.eye(2, dtype="i1")))


def test_an_extreme_of_nothing_raises_and_a_mean_is_nan():
    largest = sparsec.jit(lambda x: x.max(axis=1))
    assert largest(np.ones((0, 2))).shape == (0,)
    with pytest.raises(ValueError, match="no `min` or `max`"):
        largest(np.ones((2, 0)))
    assert np.isnan(sparsec.jit(lambda a: a.mean(axis=1))(sp.csr_array((2, 0)))).all()


def test_a_negative_power_of_an_integer_raises():
    power, n = sparsec.jit(lambda n, p: n**p), np.array([2, 3])
    assert power(n, n).tolist() == [4, 27] and power(n, 2).tolist() == [4, 9]
    for exponent in (n - 3, -1):
        with pytest.raises(ValueError, match="negative integer power"):
            power(n, exponent)


@pytest.mark.parametrize("kind", ["torch-dense", "jax-dense"])
def test_an_integer_over_zero_raises_where_it_is_not_zero(kind, need):
    need(kind.split("-")[0])
    n = KINDS[kind](np.array([2, 0]))
    for function in (lambda n: 7 // n, lambda n: n % n):
        with pytest.raises(ZeroDivisionError):
            sparsec.jit(function)(n)


def test_repeated_entries_never_wrap():
    a = sp.coo_array((np.array([200, 70, 5], "u1"), ([0, 0, 1], [1, 1, 0])), shape=(2, 2))
    with pytest.raises(ValueError, match="270"):
        sparsec.jit(lambda a, x: a @ x)(a, np.ones(2))


def test_repeated_entries_are_summed_before_they_are_divided(need):
    torch = need("torch")
    agrees(lambda a: a / 2, torch.sparse_coo_tensor([[0, 0, 1], [1, 1, 0]], [3, 5, 7], (2, 2), check_invariants=True))
