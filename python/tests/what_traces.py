"""Makes the reference's table of what traces from the tracer's own tables. Run this file to rewrite that section."""

import re
from pathlib import Path

import numpy as np

from sparsec._tracing import elementwise, functions, registry
from sparsec._tracing.meanings import Numpy, Scipy, Torch
from sparsec._tracing.spellings import aten_operators, primitives, torch

REFERENCE = Path(__file__).parents[2] / "docs" / "python-reference.md"
SECTION = re.compile(r"(?<=<!-- Written by python/tests/what_traces.py -->\n\n)(?:\|.*\n)*")


def _functions(module):
    return [name.removeprefix(f"{module}.") for name in registry.FUNCTIONS if name.startswith(f"{module}.")]


def _attributes(meanings):
    spelled = (table.get(meanings.__name__, ()) for table in (registry.METHODS, registry.PROPERTIES))
    return {*meanings.METHODS, *meanings.PROPERTIES}.union(*spelled)


def table():
    ufuncs = elementwise._FORMS
    rows = {
        "`np.`": [*_functions("numpy"), *(function.__name__ for function in functions._FUNCTIONS)],
        "NumPy's ufuncs": [name for name in ufuncs if hasattr(np, name)],
        "`scipy.special.`": [name for name in ufuncs if not hasattr(np, name)],
        "NumPy's methods, on any array": _attributes(Numpy),
        "`scipy.sparse.`": _functions("scipy.sparse"),
        "SciPy's methods": _attributes(Scipy),
        "pydata's `sparse.`": _functions("sparse"),
        "`torch.sparse.`": [
            re.sub("^_?sparse_", "", name) for name in torch._SPARSE if re.match("_sparse|.*sampled", name)
        ],
        "PyTorch's functions and methods": {*Torch.METHODS, *_functions("torch")}
        | {name for name in torch._SPARSE if not re.match("_sparse|.*sampled", name)},
        "Any other call that PyTorch decomposes into": [
            name for name in aten_operators.OPERATORS if name[0] != "_" and "." not in name
        ],
        "Any call whose jaxpr has only": [name for name in primitives.PRIMITIVES if "-" not in name],
    }
    lines = [f"| {title} | `{' '.join(sorted(set(names)))}` |\n" for title, names in rows.items()]
    return "".join(["| Where | Names |\n|---|---|\n", *lines])


if __name__ == "__main__":
    REFERENCE.write_text(SECTION.sub(lambda _: table(), REFERENCE.read_text()))
