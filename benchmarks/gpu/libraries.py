"""Finds NVIDIA's libraries, whether the system has them or Python's packages do."""

import ctypes
import os
import sys
from pathlib import Path


def wheel_folders() -> list[Path]:
    """The folders in which NVIDIA's wheels, which PyTorch brings, keep their libraries."""
    return [folder for root in sys.path for folder in sorted(Path(root).glob("nvidia/*/lib"))]


def environment() -> dict[str, str]:
    """This process's environment, with the folders of NVIDIA's wheels added at the end of the library path."""
    folders = [os.environ.get("LD_LIBRARY_PATH", ""), *map(str, wheel_folders())]
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def load(name: str, versions: list[int]) -> ctypes.CDLL:
    """Loads `lib<name>.so`, or else the first of these versions that exists. Raises `OSError` if none does."""
    files = [f"lib{name}.so", *(f"lib{name}.so.{version}" for version in versions)]
    for path in [*files, *(str(folder / file) for folder in wheel_folders() for file in files)]:
        try:
            return ctypes.CDLL(path)
        except OSError:
            continue
    raise OSError(f"lib{name} was not found")
