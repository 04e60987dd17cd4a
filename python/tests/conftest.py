import importlib
import os

import pytest
from hypothesis import HealthCheck, settings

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
    """Imports an optional library, or skips the test."""
    return importlib.import_module if os.environ.get("SPARSEC_FORBID_SKIP") else pytest.importorskip
