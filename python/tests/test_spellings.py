"""Each library's own spellings, singly and composed at random, against the plain function."""

import itertools
import os
from collections import namedtuple

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
import what_traces
from oracle import agrees, assert_agree, plainly
from spelled import LINES, STEPS, operands, program, random_program

pytestmark = pytest.mark.filterwarnings("ignore")

A, G, D, U, W, ROWS = map(operands().get, ["a", "g", "d", "u", "w", "rows"])
EXAMPLES = int(os.environ.get("SPARSEC_EXAMPLES", "0"))


def check(library, line, need):
    function, arguments = program(library, line, need)
    assert_agree(sparsec.jit(function, target="interp")(*arguments), plainly(function, *arguments), 1e-5)


@pytest.mark.parametrize(("library", "line"), [(library, line) for library, lines in LINES.items() for line in lines])
def test_a_line_gives_what_its_library_gives(library, line, need):
    check(library, line, need)


@pytest.mark.parametrize("library", STEPS)
def test_a_random_program_gives_what_its_library_gives(library, need):
    program(library, "d", need)
    # JAX compiles each operation of the plain function.
    for seed in range(EXAMPLES or (3 if library == "jax" else 15)):
        print(line := random_program(library, seed))
        check(library, line, need)


def test_the_reference_lists_what_traces():
    assert what_traces.SECTION.search(what_traces.REFERENCE.read_text())[0] == what_traces.table(), "run what_traces.py"


def test_a_slice_follows_the_shape_of_each_call():
    step = sparsec.jit(lambda x: x[1:] - x[:-1])
    for size in (5, 3, 1, 0, 5):
        assert_agree(step(U[:size]), np.diff(U[:size]))


def test_a_mask_needs_no_new_trace():
    select = sparsec.jit(lambda x: x[x > 0])
    for x in (U, -U[:4], -abs(U)):
        assert_agree(select(x), x[x > 0])
    assert select.source(U) == select.source(W)
    with pytest.raises(ValueError, match="empty selection"):
        sparsec.jit(lambda x: x[x > 9].max())(U)


def test_nested_arguments():
    Layer = namedtuple("Layer", "weights bias")

    def network(x, layers, *, options):
        for layer in layers:
            x = np.maximum(layer.weights @ x + layer.bias, options["floor"])
        return {"out": x, "last": layers[-1], "name": options["name"]}

    jitted, layers = sparsec.jit(network), [Layer(G, U), Layer(A.T, 0.5)]
    for floor, count in [(0.0, 2), (1.5, 2), (1.5, 1)]:
        options = {"floor": floor, "name": None}
        found, expected = (each(U, layers[:count], options=options) for each in (jitted, network))
        assert found.pop("name") is expected.pop("name")
        assert_agree(found, expected)


def test_a_nested_argument_can_be_updated():
    def descend(weights, gradient):
        weights["u"] -= gradient

    weights = {"u": U.copy()}
    sparsec.jit(descend, inout="weights")(weights, U / 2)
    assert_agree(weights["u"], U / 2)


def test_a_module_is_traced_once_and_sees_its_parameters_change(need):
    torch, traces = need("torch"), []
    model = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.LayerNorm(5), torch.nn.Dropout(), torch.nn.GELU())
    links, x = torch.from_numpy(G.toarray()).float().to_sparse_csr(), torch.from_numpy(D).float()
    forward = sparsec.jit(lambda links, x: traces.append(1) or links @ model(x))
    with torch.no_grad():
        with pytest.raises(sparsec.TraceError, match="random numbers.*eval"):
            forward(links, x)
        model.eval()
        traces.clear()
        for _ in range(3):
            assert_agree(forward(links, x), links @ model(x), 1e-5)
            model[0].weight[0] += 1
    assert len(traces) == 1
    with pytest.raises((ValueError, sparsec.TraceError), match="gradients"):
        forward(links, x)


def test_a_fill_value_is_kept(need):
    a = need("sparse").COO.from_numpy(A.toarray() + 2, fill_value=2.0)
    result = sparsec.jit(lambda a: (3 * a).sum(axis=1))(a)
    assert result.fill_value == 24 and result.nnz < 6
    assert_agree(result.todense(), 3 * (A.toarray() + 2).sum(axis=1))


def test_a_function_that_cannot_be_guarded_still_has_scipys_functions():
    counter = itertools.count()
    stack = sparsec.jit(lambda a: sp.vstack([a, a]) * (next(counter) >= 0))
    for _ in range(4):
        assert_agree(stack(A), sp.vstack([A, A]))


def changed_after_a_reshape(d):
    base = d.copy()
    flat = base.reshape(-1)
    base[0] = 9
    return flat


def read_after_its_reshape_changed(d):
    base = d.copy()
    base.reshape(-1)[0] = 9
    return base


def read_after_its_conversion_changed(d):
    lower = sp.tril(d)
    lower.tocsr().data *= 2
    return lower


def sorts_after_stacking(d):
    return np.sort(sp.vstack([d, d]).toarray())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changed_after_a_reshape, "may share its memory"),
        (read_after_its_reshape_changed, "may share its memory"),
        (read_after_its_conversion_changed, "may share its memory"),
        (sorts_after_stacking, r"(?s)`numpy.sort`.*test_spellings.py, line \d+\n +return np.sort\(sp.vstack"),
        (lambda d: sp.csr_array(d).data, "order of the entries|must return arrays"),
        (lambda d: np.median(d), "`numpy.median`"),
        (lambda d: sp.csr_array(d).data[0], "order of the entries"),
        (lambda d: sp.csr_array(d).data + sp.csr_array(d > 1).data, "patterns may differ"),
        (lambda d: sp.coo_array((d[0], (ROWS[:4], ROWS[:4]))), "`shape=`"),
        (lambda d: np.bincount(d.argmax(axis=0)), "`minlength`"),
        (lambda d: d.reshape(-1, order="F"), "order='F'"),
        (lambda d: np.concatenate([d[d > 0], d[0]]), "selection by a mask"),
    ],
)
def test_a_refusal_says_what_and_where(function, message):
    with pytest.raises(sparsec.TraceError, match=message):
        sparsec.jit(function)(D)


def test_coordinates_are_checked():
    build = sparsec.jit(lambda w, rows: sp.coo_array((w, (rows, rows)), shape=(5, 5)).tocsr())
    agrees(build.__wrapped__, W, ROWS)
    for rows in (ROWS - 1, ROWS + 1):
        with pytest.raises(ValueError, match="negative|out of range"):
            build(W, rows)
