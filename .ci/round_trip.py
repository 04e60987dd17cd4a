#!/usr/bin/env python3
"""A replacement for `sparsec run FILE.sparse ...` that goes through MLIR, so that any test case also tests MLIR.

It exports the kernel, has mlir-opt verify the module, and runs that module with the same arguments.
"""

import re
import subprocess
import sys
from pathlib import Path


def main() -> int:
    _, _, source, *options = sys.argv
    # A case that expects an error is not exported: the message names parameters, and MLIR only numbers them.
    original = subprocess.run(["sparsec", "run", source, *options], capture_output=True, text=True, check=False)
    if original.returncode != 0:
        sys.stderr.write(original.stderr)
        return original.returncode
    exported = Path(source).with_suffix(".mlir")
    if "implicitVal" in Path(source).read_text():
        # MLIR cannot express a fill value other than 0, so the run above is all that such a case gets.
        return 0
    for stale in exported.parent.glob("*-result.*"):
        stale.unlink()
    subprocess.run(["sparsec", "compile", source, "--emit", "mlir", "-o", exported], check=True)
    subprocess.run(["mlir-opt-22", exported], stdout=subprocess.DEVNULL, check=True)
    # Comments at the top of the module map its names to the kernel's, as in `// arg0 is a: f32[M, K] csr`.
    listed = re.findall(r"^// ((arg|result)\d+) is (\w+):", exported.read_text(), re.MULTILINE)
    names = {(kind, name): numbered for numbered, kind, name in listed}
    renamed = []
    for previous_option, option in zip(["", *options], options, strict=False):
        name, sign, value = option.partition("=")
        renamed.append(names.get(("result" if previous_option == "-o" else "arg", name), name) + sign + value)
    return subprocess.call(["sparsec", "run", exported, *renamed])


if __name__ == "__main__":
    sys.exit(main())
