"""Settings for all the tests.

`SPARSEC_EXAMPLES=N` runs N random examples of each property, in place of 15 fixed ones.
"""

import importlib
import os
import sys
import types

import pytest
from hypothesis import HealthCheck, settings

# Keeps the user's own cache, and any schedule that is tuned there, out of the tests.
os.environ.setdefault("SPARSEC_CACHE", "none")

examples = int(os.environ.get("SPARSEC_EXAMPLES", "0"))
settings.register_profile(
    "sparsec",
    max_examples=examples or 15,
    derandomize=not examples,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("sparsec")


@pytest.fixture(scope="session")
def need():
    """A function that imports an optional library. If that is missing, it skips the test, or under
    `SPARSEC_FORBID_SKIP` fails it.
    """
    return importlib.import_module if os.environ.get("SPARSEC_FORBID_SKIP") else pytest.importorskip


@pytest.fixture
def module(monkeypatch):
    """A function that makes a user's module from source text."""

    def make(text, name="settings"):
        new_module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, new_module)
        exec(text, vars(new_module))  # noqa: S102
        return new_module

    return make
