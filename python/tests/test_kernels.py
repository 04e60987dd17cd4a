"""Kernels from text, static operands, other targets, threads, processes and the command."""

import doctest
import gc
import html
import os
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sparsec
from arrays import assert_same, random_csr

ROOT = Path(__file__).parents[2]
SPMV = "kernel spmv(a: f32[M, N] csc, x: f32[N]) -> (y: f32[M]) { y = a @ x }"


@sparsec.jit(threads=2)
def product(a, x):
    return a @ x


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False, timeout=120)


def test_a_kernel_converts_its_arguments_and_takes_them_by_name():
    kernel, a = sparsec.compile(SPMV), random_csr(3, 4, 0.5)
    np.testing.assert_allclose(kernel(x=[1, 2, 3, 4], a=a), (a @ [1, 2, 3, 4]).astype("f4"), rtol=1e-6, strict=True)
    assert repr(kernel) == SPMV.split(" {")[0]
    with pytest.raises(TypeError, match=r"takes \(a, x\), but was given 1 by position, `a`"):
        kernel(a, a=a)
    with pytest.raises(ValueError, match="cannot be represented as f32"):
        kernel(a, np.ones(4) * 1j)


def test_an_inout_is_a_result_and_the_argument_stays():
    source = "kernel k(inout y: i64[N]) -> (ramp: i64[R]) { ramp[r] = r \n y += 1 }"
    y = np.zeros(2, int)
    ramp, updated = sparsec.compile(source, dims={"R": 3})(y)
    assert (ramp.tolist(), updated.tolist(), y.tolist()) == ([0, 1, 2], [1, 1], [0, 0])


def test_bad_text_and_options():
    with pytest.raises(sparsec.SourceError, match="unknown"):
        sparsec.compile(SPMV.replace("@ x", "@ z"))
    with pytest.raises(ValueError, match="no target `gpu`"):
        sparsec.compile(SPMV, target="gpu")
    with pytest.raises(ValueError, match="`static` names 'w'"):
        sparsec.jit(lambda a: a, static="w")


def test_a_static_array_is_not_prepared_if_comparing_it_costs_more_than_that_gains():
    product, a, x = sparsec.jit(lambda a, x: a @ x, static="a"), random_csr(400, 400), np.ones(400)
    for operand, is_prepared in (a, False), (sparsec.asarray(a, copy=True), True):
        np.testing.assert_allclose(product(operand, x), a @ x)
        assert (product._last._runner._prepared[id(operand),].prepared is not None) == is_prepared
    a.data[0] = 50
    np.testing.assert_allclose(product(a, x), a @ x)


def test_a_static_operand_is_prepared_once_until_it_changes_or_is_freed():
    layer, x = sparsec.jit(lambda w, x: np.sin(w) @ w @ w @ x + np.tanh(w) @ x, static="w"), np.ones((40, 3))

    def expected(w):
        return np.sin(w.toarray()) @ w @ w @ x + np.tanh(w) @ x

    first, second = random_csr(40, 40), random_csr(40, 40, seed=1)
    layer(first, x), layer(second, x)
    cache = layer._last._runner._prepared
    prepared = [entry.prepared for entry in cache.values()]
    np.testing.assert_allclose(layer(first, x), expected(first))
    assert all(prepared) and len(cache) == 2 and [entry.prepared for entry in cache.values()] == prepared
    first.data[0] = 50
    np.testing.assert_allclose(layer(first, x), expected(first))
    del first, second
    gc.collect()
    assert not cache


def test_explain_shows_the_plan_and_source_the_text():
    function, a, x = sparsec.jit(lambda a, x: a @ x), random_csr(4, 4), np.ones(4)
    with pytest.raises(TypeError, match="arguments are needed"):
        function.explain()
    assert "a: f64[a_0, a_1] csr, 3 values" in function.explain(a, x)
    assert_same(sparsec.compile(function.source(a, x))(a, x), function(a, x))
    assert function.source() == function.source(a, x)
    assert "for j in a" in function.explain() and "result y" in sparsec.compile(SPMV).explain()


def test_a_simulator_run_shows_its_report():
    gather = sparsec.jit(lambda table, ids: table[ids], target="ipu", settings={"tiles": 4})
    table, ids = np.arange(12, dtype="f4").reshape(4, 3), np.array([3, 0], "i4")
    run = gather.simulate(table, ids)
    assert_same(run.result, table[ids])
    assert_same(gather(table, ids), table[ids])
    assert run.profile.cycles > 0 and "cycles" in repr(run.profile) and run.profile.notes == []
    assert html.unescape(re.search('srcdoc="([^"]*)"', run._repr_html_())[1]) == run.profile.html()


def test_a_call_past_the_memory_limit_fails():
    ones = sparsec.compile("kernel ones() -> (y: f64[20000000]) { y[i] = 1 }")
    sparsec.set_max_memory(64 << 20)
    try:
        with pytest.raises(MemoryError):
            ones()
    finally:
        sparsec.set_max_memory(None)
    assert ones().sum() == 20000000


def test_a_tensor_shows_its_pattern():
    tensor = sparsec.asarray(np.eye(3), "bsr<2, 2>", "f4")
    assert repr(tensor) == "Tensor(f32[3, 3] bsr<2, 2>, 5 stored)"
    assert "<path" in tensor._repr_svg_() and "bsr&lt;2, 2&gt;" in tensor._repr_svg_()


def test_kernels_pickle_and_share_their_code():
    kernel, a, x = sparsec.compile(SPMV, threads=1), random_csr(3, 4), np.ones(4)
    assert pickle.loads(pickle.dumps(kernel))._runner is kernel._runner
    for function in (product, sparsec.jit(lambda a, x: a @ x)):
        again = pickle.loads(pickle.dumps(function))
        assert_same(again(a, x), function(a, x))
        assert again._last._runner is function._last._runner


def test_calls_from_many_threads():
    a = sparsec.asarray(random_csr(300, 300))
    xs = [np.full((300, 64), float(number)) for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(xs, pool.map(lambda x: product(a, x), xs)):
            assert_same(result, product(a, x))


def test_the_gil_is_released_during_a_call():
    slow, x, has_ended = sparsec.jit(lambda x: x @ x, target="interp"), sparsec.asarray(np.ones((100, 100))), []
    slow(x)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=lambda: has_ended.append(slow(x)))
        thread.start()
        assert not has_ended
    finally:
        sys.setswitchinterval(interval)
    thread.join()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork and /proc")
def test_a_child_has_threads_of_its_own_whatever_the_parent_was_doing():
    script = """
import os, threading, numpy as np, sparsec
square, x = sparsec.jit(lambda x: x @ x, threads=2), np.ones((400, 400))
square(x)
def keep_busy():
    for size in range(1, 10**9):
        sparsec.jit(lambda x: x @ x + size, threads=2)(x)
threading.Thread(target=keep_busy, daemon=True).start()
for _ in range(10):
    square(x)
    if not os.fork():
        is_right = (sparsec.jit(lambda x: x @ x.T, threads=2)(x) == 400).all()
        os._exit(0 if is_right and len(os.listdir("/proc/self/task")) == 2 else 1)
    assert os.wait()[1] == 0
os._exit(0)
"""
    done = python("-c", script, OPENBLAS_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr


def test_a_missing_llvm_is_mentioned_once():
    script = "import sparsec; print([float(sparsec.jit(lambda x: x + n)(1.0)) for n in (1, 2)])"
    # sparsec looks for LLVM only once, so after this prelude LLVM stays missing although the variable is unset.
    hidden = f"import os, sparsec; sparsec.compile('{SPMV}'); del os.environ['SPARSEC_LLVM']; "
    done = python("-W", "always", "-c", hidden + script, SPARSEC_LLVM="none")
    assert (done.stdout, done.stderr.count("RuntimeWarning")) == ("[2.0, 3.0]\n", 1)
    assert python("-c", script, SPARSEC_LLVM="none").stderr == ""
    assert "RuntimeError: LLVM was not loaded: SPARSEC_LLVM" in python("-c", script, SPARSEC_LLVM="missing.so").stderr


def test_the_command():
    assert python("-m", "sparsec", "--version").stdout.startswith(f"sparsec {sparsec.__version__}\n")
    done = python("-m", "sparsec", "info", "missing.mtx")
    assert done.returncode == 1 and "missing.mtx" in done.stderr


def test_the_examples_in_the_docs(need):
    for package in ("distributed", "torch", "jax"):
        need(package)
    assert doctest.testmod(sparsec) == (0, 3)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    done = python("-c", "\n".join(blocks))
    assert blocks and done.returncode == 0, done.stderr


def test_the_notebook_runs(need):
    notebook = need("nbformat").read(ROOT / "examples/tour.ipynb", as_version=4)
    need("nbclient").execute(notebook, timeout=300)
    shown = {kind for cell in notebook.cells for output in cell.get("outputs", []) for kind in output.get("data", {})}
    assert {"image/svg+xml", "text/html", "image/png"} <= shown


def test_a_negative_count_names_its_option():
    with pytest.raises(ValueError, match="`threads` cannot be -1"):
        sparsec.compile(SPMV, threads=-1)
    with pytest.raises(ValueError, match="the size of M cannot be -1"):
        sparsec.compile(SPMV, dims={"M": -1})
