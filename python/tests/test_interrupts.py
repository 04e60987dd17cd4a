"""Ctrl-C during a call. Each script's long call would run for hours, so a failure shows as a timeout."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs signals, fork and /proc")

PRELUDE = """
import os, signal, threading, time, numpy as np, sparsec
signal.signal(signal.SIGINT, signal.default_int_handler)
long, short = np.linspace(0, 1, 10**6), np.ones(10)

def pairs(x):
    return np.tanh(x[:, None] * x[None, :]).sum(axis=1)

def keep_pressing_ctrl_c():
    def press():
        while True:
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=press, daemon=True).start()

def interrupt(function, after=None):
    timer = threading.Timer(0.3, lambda: (after and after(), os.kill(os.getpid(), signal.SIGINT)))
    try:
        timer.start()
        function(long)
    except KeyboardInterrupt:
        return timer.join()
    raise AssertionError("the call ended")
"""


def run(script):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("target", ["cpu", "cranelift", "interp"])
def test_ctrl_c_stops_a_call_and_the_function_still_works(target):
    run(f"""
    for threads in 1, 3:
        function = sparsec.jit(pairs, target="{target}", threads=threads)
        function(short)
        interrupt(function)
        assert np.allclose(function(short), pairs(short))
    """)


def test_an_interrupted_call_keeps_no_memory():
    run("""
    function, long = sparsec.jit(pairs), np.linspace(0, 1, 10**7)
    def mapped():
        interrupt(function)
        sparsec.release_spare_memory()
        return int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) * 1024
    sizes = [mapped() for _ in range(6)]
    assert sizes[-1] - sizes[2] < long.nbytes, sizes
    """)


def test_the_handler_decides_and_may_call_and_fork():
    run("""
    function, seen = sparsec.jit(pairs, threads=2), []
    function(short)
    def handle(*_):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        seen.append(np.allclose(function(short), pairs(short)))
        if not os.fork():
            os._exit(0)
        os.wait()
        if len(seen) < 3:
            signal.signal(signal.SIGINT, handle)
        else:
            signal.alarm(1)
    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    keep_pressing_ctrl_c()
    try:
        function(long)
    except ZeroDivisionError:
        os._exit(0 if seen == [True] * 3 else 1)
    os._exit(2)
    """)


def test_a_call_on_another_thread_goes_on():
    run("""
    function = sparsec.jit(pairs)
    function(short)
    other = threading.Thread(target=function, args=[long], daemon=True)
    other.start()
    interrupt(function)
    time.sleep(0.5)
    os._exit(0 if other.is_alive() else 1)
    """)


def test_a_fork_that_waits_for_a_call_does_not_keep_ctrl_c_from_it():
    run("""
    function, statuses = sparsec.jit(pairs), []
    def fork():
        if not os.fork():
            interrupt(function)
            os._exit(0)
        statuses.append(os.wait()[1])
    forker, has_begun = threading.Thread(target=fork), threading.Event()
    interrupt(function)
    # Only a call that is looking for signals runs this handler.
    signal.signal(signal.SIGALRM, lambda *_: (forker.start(), has_begun.set()))
    signal.alarm(1)
    interrupt(function, after=lambda: has_begun.wait() and time.sleep(0.3))
    forker.join()
    assert statuses == [0]
    """)
