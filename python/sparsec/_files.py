"""Reads, writes and draws tensor files, as the command does."""

import os
import tempfile
from pathlib import Path
from typing import Any

from . import _native, _tensor
from ._libraries import SCIPY
from ._libraries.gpu import on_host
from ._tensor import Tensor


def read(path: str | os.PathLike[str]) -> Tensor:
    """Reads any file that the command reads. The tensor has the file's format and element type."""
    return Tensor(_native.Tensor.read(path), SCIPY)


def write(path: str | os.PathLike[str], array: Any) -> None:
    """Writes `array` in the file format that the extension names. If that fails, an existing file is left as it was."""
    on_host(_tensor.read(array)).write(path)


def spy(array: Any, path: str | os.PathLike[str]) -> None:
    """Draws the sparsity pattern of `array` in a `.png` or an `.svg` file."""
    path, native = Path(path), on_host(_tensor.read(array))
    if path.suffix.lower() == ".svg":
        path.write_text(native.to_svg(path.stem), "utf-8")
        return
    if path.suffix.lower() != ".png":
        raise ValueError(f"{path}: unknown file extension; expected .png or .svg")
    # Only the command draws a PNG, and it draws files.
    with tempfile.TemporaryDirectory() as folder:
        source, picture = Path(folder, "array.npy" if native.is_dense else "array.npz"), Path(folder, "picture.png")
        native.write(source)
        if _native.run_command(["sparsec", "spy", str(source), "-o", str(picture)]):
            raise ValueError("the array cannot be drawn")
        path.write_bytes(picture.read_bytes())
