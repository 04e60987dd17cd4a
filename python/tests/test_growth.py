"""Programs that are linear in the entries when written out by hand must be linear as they are written here.

Each is run on small operands against NumPy's dense arithmetic, and planned for large ones, where a quadratic plan draws
a warning from `explain`.
"""

import inspect

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec

PROGRAMS = {}
RANK = 4
# These stay quadratic, so they must draw the warning.
QUADRATIC = {
    # The terms of an expanded square would cancel.
    "distances_to_the_centroid",
    "implicit_feedback_loss",
    "reconstruction_error",
    # A dense product is read both whole and under a mask.
    "poisson_deviance",
}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def stored(a):
    """`sparsec.stored`, which the dense reference can take too. The test matrices store no zero."""
    return a != 0 if type(a) is np.ndarray else sparsec.stored(a)


def arguments(function, n):
    """By the parameters' names: sparse matrices, tall factors, vectors, indices and a scalar."""
    random = np.random.default_rng(n)

    def matrix():
        rows, columns = np.repeat(np.arange(n), 3), random.integers(n, size=3 * n)
        rows, columns = np.r_[rows, np.arange(n)], np.r_[columns, np.arange(n)]
        return sp.csr_array((random.uniform(0.1, 1, len(rows)), (rows, columns)), shape=(n, n))

    makers = {
        **dict.fromkeys("ab", matrix),
        **dict.fromkeys("uvw", lambda: random.uniform(0.1, 1, (n, RANK))),
        **dict.fromkeys("xy", lambda: random.uniform(0.1, 1, n)),
        "ids": lambda: random.integers(n, size=n // 2),
        "t": lambda: 0.6,
    }
    return [makers[name]() for name in inspect.signature(function).parameters]


# Statistics


@program
def standardised_product(a, u):
    mean = a.mean(0)
    deviation = np.sqrt(((a - mean) ** 2).mean(0))
    return ((a - mean) / deviation) @ u


@program
def covariance_times_vectors(a, u):
    centred = a - a.mean(0)
    return centred.T @ (centred @ u)


@program
def skewness(a):
    centred = a - a.mean(0)
    return (centred**3).mean(0) / (centred**2).mean(0) ** 1.5


@program
def mean_absolute_deviation(a):
    return abs(a - a.mean(1)[:, None]).mean(1)


@program
def distances_to_the_centroid(a):
    return ((a - a.mean(0)) ** 2).sum(1)


@program
def correlation_with_a_target(a, y):
    return ((a - a.mean(0)) * (y - y.mean())[:, None]).sum(0)


@program
def double_centring(a, x):
    return (a - a.mean(0) - a.mean(1)[:, None] + a.mean()) @ x


@program
def reconstruction_error(a, u, v):
    return ((a - u @ v.T) ** 2).sum()


@program
def counts_above_a_threshold(a, t):
    return (a > t).sum(0)


# Graphs


@program
def modularity_times_vectors(a, u):
    degrees = a.sum(1)
    return (a - degrees[:, None] * degrees[None, :] / degrees.sum()) @ u


@program
def google_matrix(a, x, y):
    return (0.85 * a / a.sum(1)[:, None] + 0.15 * y[None, :]).T @ x


@program
def edge_lengths(a, u):
    squares = (u * u).sum(1)
    distances = squares[:, None] + squares[None, :] - 2 * (u @ u.T)
    return (a * distances).sum(), (a * np.exp(-distances)).sum(1)


@program
def common_neighbours(a):
    paths = a @ a
    return (a * paths).sum(), (a * paths * paths).sum(1)


@program
def features_of_some_nodes(a, ids, u):
    return a[:, ids] @ u[ids]


@program
def heavy_edges_times_a_vector(a, t, x):
    return (a > t) @ x


@program
def heat_kernel(a, x):
    total = term = x
    for order in range(1, 30):
        term = (a @ term) / order
        total = total + term
    return total


# Machine learning


@program
def training_and_validation_losses(a, b, u, v):
    prediction = u @ v.T
    return [np.where(stored(mask), (prediction - mask) ** 2, 0).sum() for mask in (a, b)]


@program
def logistic_link_loss_with_gradient(a, u):
    probability = 1 / (1 + np.exp(-(u @ u.T)))
    return -(a * np.log(probability)).sum(), (a * (probability - 1)) @ u


@program
def poisson_deviance(a, u, v):
    rate = u @ v.T
    return rate.sum() - (a * np.log(rate)).sum()


@program
def implicit_feedback_loss(a, u, v):
    error = u @ v.T - a
    return ((1 + 10 * a) * error * error).sum()


@program
def low_rank_update(a, u, v, w):
    return np.tanh((a + 0.1 * (u @ v.T)) @ w)


@program
def two_layers_of_attention(a, u):
    for _ in range(2):
        scores = np.where(stored(a), u @ u.T, -np.inf)
        weights = np.exp(scores - np.max(scores, axis=1, keepdims=True))
        u = weights / weights.sum(1, keepdims=True) @ u
    return u


@program
def clipped_weights(a, t):
    return np.minimum(a, t)


def dense(value):
    if isinstance(value, tuple | list):
        return [dense(item) for item in value]
    return value.toarray() if sp.issparse(value) else value


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_right_and_linear_or_warned_of(name):
    function, jitted = PROGRAMS[name], sparsec.jit(PROGRAMS[name])
    small = arguments(function, 1500)
    got, want = dense(jitted(*small)), function(*dense(small))
    for pair in zip(got, want, strict=True) if isinstance(want, tuple | list) else [(got, want)]:
        np.testing.assert_allclose(*pair, rtol=1e-7, atol=1e-9)
    explanation = jitted.explain(*arguments(function, 100_000))
    assert ("warning" in explanation) == (name in QUADRATIC), explanation


def test_a_quadratic_program_is_named():
    def kernel_sum(a, x):
        return np.exp(a + x[:, None] * x[None, :]).sum()

    assert "warning    `exp(" in sparsec.jit(kernel_sum).explain(*arguments(kernel_sum, 100_000))


def test_a_product_with_hubs_is_not_formed():
    n, spokes = 100_000, np.arange(0, 100_000, 3)
    rows, columns = np.r_[np.arange(n), spokes, 0 * spokes], np.r_[np.arange(n), 0 * spokes, spokes]
    a, x = sp.csr_array((np.ones(len(rows)), (rows, columns))), np.ones((n, 64))
    jitted = sparsec.jit(lambda a, x: (a @ a) @ x)
    # By its density alone, `a @ a` would be much smaller than `a @ x`.
    assert "csr, posWidth" not in jitted.explain(a, x)
    np.testing.assert_allclose(jitted(a, x), a @ (a @ x))
    assert "csr, posWidth" not in sparsec.jit(lambda a, x: ((b := a @ a) @ x, b.sum(1))).explain(a, x)


def test_a_product_of_hypersparse_matrices_is_hypersparse():
    far = 2**40 - 1
    a = sp.coo_array(([2.0, 3.0], ([0, far], [far, 5])), shape=(2**40, 2**40))
    square = sparsec.jit(lambda a: a @ a)(a)
    assert (square.format, square.row.tolist(), square.col.tolist(), square.data.tolist()) == ("coo", [0], [5], [6])


def test_an_optimisation_can_be_disabled():
    def twice(a, u):
        return np.tanh(a @ u) * (a @ u)

    given = arguments(twice, 1500)
    assert ["cse:" in sparsec.jit(twice, threads=1, disable=names).explain(*given) for names in ((), "cse")] == [
        True,
        False,
    ]


def with_a_column_near(mean, dtype):
    values = np.eye(600, dtype=dtype)
    values[:, 5] = mean + np.arange(600) % 3
    return values, values.mean(0, dtype=np.float64).astype(dtype)


def test_squared_distances_do_not_cancel():
    def distances(a, mean):
        return ((a - mean) ** 2).sum(1)

    values, mean = with_a_column_near(1.7e9, np.float64)
    np.testing.assert_allclose(sparsec.jit(distances)(sp.csr_array(values), mean), distances(values, mean), rtol=1e-12)


def test_a_perfect_fit_has_no_residual():
    u = np.zeros((600, 1))
    u[:40, 0] = 1e4 + np.random.default_rng(3).random(40)
    residual = sparsec.jit(lambda a, u, v: np.sqrt(((a - u @ v.T) ** 2).sum()))
    assert residual(sp.csr_array(u @ u.T), u, u) < 1e-6


def test_a_centred_product_keeps_the_digits_of_float32():
    def centred(a, mean, q):
        return (a - mean) @ q

    (values, mean), q = with_a_column_near(1e6, np.float32), np.full(600, 0.7, np.float32)
    np.testing.assert_allclose(sparsec.jit(centred)(sp.csr_array(values), mean, q), centred(values, mean, q), atol=1e-5)


def softmax(scores):
    weights = np.exp(scores - np.max(scores, axis=1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def log_sum_exp(scores):
    top = np.max(scores, axis=1, keepdims=True)
    return top + np.log(np.exp(scores - top).sum(1, keepdims=True))


@pytest.mark.parametrize(
    "weights",
    [
        lambda mask, s, x: softmax(np.where(mask, s, -np.inf)),
        lambda mask, s, x: softmax(np.where(mask, s, -np.inf) + x),
        lambda mask, s, x: softmax(np.where(mask, s, -np.inf) / 4),
        lambda mask, s, x: softmax(s + np.where(mask, 0.0, -np.inf)),
        lambda mask, s, x: np.exp((masked := np.where(mask, s, -np.inf)) - log_sum_exp(masked)),
    ],
)
def test_each_form_of_masked_softmax_is_linear_and_gives_zero_in_an_empty_row(weights):
    def attend(a, u, x):
        return weights(stored(a), u @ u.T, x) @ u

    jitted, (a, u, x) = sparsec.jit(attend), arguments(attend, 300)
    a = sp.csr_array(a.toarray() * (np.arange(300) != 7)[:, None])
    with np.errstate(invalid="ignore", divide="ignore"):
        want = attend(a.toarray(), u, x)
    want[7] = 0
    np.testing.assert_allclose(jitted(a, u, x), want, rtol=1e-9)
    assert "warning" not in jitted.explain(*arguments(attend, 100_000))


def test_the_mean_of_more_elements_than_an_integer_counts():
    a = sp.coo_array(([1.0, 2.0], ([0, 5], [1, 7])), shape=(2**32, 2**32))
    assert sparsec.jit(lambda a: a.mean())(a) == 3 / 2**64
