"""Translates between a library's *layout* of a sparse array and the compiler's *format*.

The libraries have a few named layouts, to which PyTorch and JAX can add dense dimensions. The compiler describes any
storage as a list of levels. For a batch of CSR matrices:

```text
Layout("csr", batch=1)   ->   { map = (d0, d1, d2) -> (d0 : dense, d1 : dense, d2 : compressed) }
```
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

_NAMED = ("csr", "csc", "coo", "bsr", "dia")


def format_of(rank: int, levels: Iterable[str]) -> str:
    """The format with these levels, which name the dimensions `d0`, `d1`, ..."""
    return f"{{ map = ({', '.join(f'd{axis}' for axis in range(rank))}) -> ({', '.join(levels)}) }}"


class Layout(NamedTuple):
    # SciPy's or PyTorch's name for the layout, such as "csr". JAX's `BCOO` is "coo", and its `BCSR` is "csr".
    name: str
    # How many dense dimensions come before the sparse ones, and how many after.
    batch: int = 0
    dense: int = 0

    @staticmethod
    def nearest(format: str, rank: int) -> "Layout":
        """The layout that is closest to the compiler's `format`."""
        return Layout("coo" if rank != 2 else format[:3] if format[:3] in _NAMED else "csr")

    @property
    def is_plain(self) -> bool:
        return not self.batch and not self.dense

    @property
    def has_blocks(self) -> bool:
        return self.name in ("bsr", "bsc")

    def format(self, rank: int, block: Sequence[int] = ()) -> str:
        """The compiler's format for this layout, which must be "coo", "csr", "csc", "bsr" or "bsc"."""
        if self.is_plain and (self.name == "coo" or rank == 2 and self.name in ("csr", "csc")):
            return self.name
        names = [f"d{axis}" for axis in range(rank)]
        outer, axes, inner = names[: self.batch], names[self.batch : rank - self.dense], names[rank - self.dense :]
        if self.name == "coo":
            kinds = ["compressed(nonunique)", *["singleton(nonunique)"] * (len(axes) - 1)]
            kinds[-1] = kinds[-1].removesuffix("(nonunique)")
            sparse = [f"{axis} : {kind}" for axis, kind in zip(axes, kinds)]
        else:
            if self.has_blocks:
                inner[:0] = [f"{axis} mod {side}" for axis, side in zip(axes, block)]
                axes = [f"{axis} floordiv {side}" for axis, side in zip(axes, block)]
            major, minor = axes if self.name.endswith("r") else reversed(axes)
            sparse = [f"{major} : dense", f"{minor} : compressed"]
        return format_of(
            rank, [*(f"{name} : dense" for name in outer), *sparse, *(f"{name} : dense" for name in inner)]
        )
