"""`while_loop` and `fori_loop`. Outside a trace they are Python loops, and so the plain function is the reference."""

from collections import namedtuple

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from oracle import agrees, assert_agree
from sparsec import fori_loop, while_loop
from spelled import operands

G, U = map(operands().get, "gu")
Pair = namedtuple("Pair", "left right")


def swaps(g, u):
    return fori_loop(0, 3, lambda _, pair: Pair(pair.right, pair.left + g @ pair.right), Pair(u, -u))


def nests(g, u):
    def outer(i, state):
        return {"total": state["total"] + i, "x": fori_loop(0, i, lambda j, x: x + (g @ x) * j, state["x"]), "no": None}

    return [fori_loop(1, 4, outer, {"x": u, "no": None, "total": 0})[key] for key in ("x", "total")]


def numbers_take_the_bodys_type(g, u):
    return while_loop(lambda s: s[2], lambda s: (s[0] + 0.5, s[1] + u.astype("f4").max(), s[0] < 1), (0, 0, True))


def never_runs(g, u):
    return while_loop(lambda x: x.sum() > 1e9, lambda x: x + 1, u), fori_loop(3, 1, lambda _, s: 2 * s, g)


def indexes_by_the_step(g, u):
    def step(i, x):
        x[i] = x[i - 1] + (g @ x)[i]
        return x

    return fori_loop(1, 6, step, u.copy())


def grows(g, u):
    def extend(state):
        reached = state[0] + state[0] @ sp.triu(g) > 0
        return reached.astype(float), reached.nnz > state[0].nnz

    return while_loop(lambda state: state[1], extend, (sp.triu(g, format="csr"), True))[0]


def shrinks(g, u):
    return while_loop(lambda s: s.nnz > 4, lambda s: s.multiply(s > s.data.min()), g @ g)


def selects(g, u):
    return fori_loop(0, 3, lambda _, x: x - x[x > 0].mean(), u), u[u > 0]


def has_only_numbers(g, u):
    return fori_loop(0, 5, lambda i, total: total + u[i] * i, 0.0)


@pytest.mark.parametrize(
    "function",
    [
        swaps,
        nests,
        numbers_take_the_bodys_type,
        never_runs,
        indexes_by_the_step,
        grows,
        shrinks,
        selects,
        has_only_numbers,
    ],
)
def test_a_loop_gives_what_pythons_gives(function):
    agrees(function, G, U)
    assert any(word in sparsec.jit(function).source(G, U) for word in ("while ", "for "))


def test_the_count_is_an_argument():
    power = sparsec.jit(lambda g, u, n: fori_loop(0, n, lambda _, x: g @ x, u))
    for count in (0, 1, 3):
        assert_agree(power(G, U, count), np.linalg.matrix_power(G.toarray(), count) @ U)
    assert power.source(G, U, 1) == power.source(G[:3, :3], U[:3], 9)


def test_a_search_is_a_product_of_truth_values():
    def reach(edges, start):
        return while_loop(lambda seen: ((seen @ edges) & ~seen).any(), lambda seen: seen | seen @ edges, start)

    edges, start = sp.triu(G, format="csr") > 0, np.arange(6) == 2
    assert agrees(reach, edges, start).sum() == 4
    assert "any[j](v[j] && edges[j, i])" in sparsec.jit(reach).source(edges, start)


def test_a_check_in_the_body_ends_the_loop():
    def falls(n):
        return while_loop(lambda s: s[1] > -99, lambda s: (s[0] - 1, s[1] + 2 ** s[0]), (n.sum(), n.sum()))

    with pytest.raises(ValueError, match="negative integer power"):
        sparsec.jit(falls)(np.array([1, 2]))


def test_a_loop_on_pytorchs_tensors(need):
    torch = need("torch")
    g, u = torch.from_numpy(G.toarray()).to_sparse_csr(), torch.from_numpy(U)
    agrees(lambda g, u: while_loop(lambda s: s[1] < 9, lambda s: (torch.relu(g @ s[0]), s[0].sum()), (u, 0)), g, u)


def leaks(u):
    seen = []
    fori_loop(0, 2, lambda _, x: seen.append(x + 1) or x, u)
    return seen[0]


def changes_an_outer_array(u):
    outer = u.copy()
    return fori_loop(0, 2, lambda _, x: outer.fill(0) or x + outer, u)


def reads_the_first_state_after_it_changed(u):
    first = u.copy()
    return fori_loop(0, 2, lambda _, x: x.__iadd__(first), first)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (leaks, "used outside"),
        (changes_an_outer_array, "part of the state"),
        (reads_the_first_state_after_it_changed, "changed this array in place"),
        (lambda u: fori_loop(0, 2, lambda _, x: x.__iadd__(1), u), "start from a copy"),
        (lambda u: fori_loop(0, 2, lambda _, x: x[1:], u), r"shape \(6,\) into .* \(5,\)"),
        (lambda u: fori_loop(0, 2, lambda _, x: x / 2, u.astype(int)), "int64 into float64"),
        (lambda u: fori_loop(0, 2, lambda _, x: (x, x), u), "holds arrays and numbers|nested|shape"),
        (lambda u: while_loop(lambda x: x > 0, lambda x: x - 1, u), "`any` or `all`"),
    ],
)
def test_a_loop_that_cannot_be_compiled_says_why(function, message):
    with pytest.raises(sparsec.TraceError, match=message):
        sparsec.jit(function)(U)
