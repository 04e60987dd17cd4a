"""An array in parts, and the ways to cut it anew.

Every part is the result of a task, never scattered data, so Dask can make it again when a worker is lost.
"""

import itertools
import uuid
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, final

import numpy as np
from distributed import Client, Future, get_client
from numpy.lib.array_utils import normalize_axis_index

from .._elements import DTYPES, DType
from .._libraries import Library
from .._tensor import Tensor, asarray
from . import _tasks
from ._tasks import Description

Bounds = tuple[int, ...]

# Entries are counted in at most this many stretches of an axis.
_STRETCHES = 1 << 16


def submit(client: Client, task: Callable[..., Any], *columns: Sequence[Any]) -> list[Future]:
    """Runs `task` once for each row of the `columns`.

    Dask puts each where its inputs lie, as long as it is alone in its group, which the first half of a key names. None names a
    worker, since Dask would not start such a task again after it had lost every worker.
    """
    keys = [(f"sparsec_{getattr(task, 'func', task).__name__}-{uuid.uuid4().hex}", 0) for _ in columns[0]]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.map(task, *columns, key=keys)


def join(client: Client, task: Callable[..., Any], parts: Sequence[Any]) -> Future:
    """Runs `task` once, on all the `parts`."""
    return submit(client, task, *([part] for part in parts))[0]


def stretch(size: int, step: int) -> int:
    """The width, a multiple of `step`, in which to count the entries along an axis of this size."""
    return step * max(1, -(-size // (step * _STRETCHES)))


def balanced(counts: Sequence[int], width: int, size: int, parts: int) -> Bounds:
    """Cuts between stretches of this `width`, which leave each part about as many entries."""
    totals = np.cumsum([0, *(counts if any(counts) else [1] * len(counts))])
    cuts = [int(np.abs(totals - totals[-1] * part / parts).argmin()) * width for part in range(1, parts)]
    return 0, *(min(cut, size) for cut in cuts), size


@final
class Partitioned:
    """An array whose parts stay on the workers for as long as it lives. Only `partition`, `from_parts` and `run` make one."""

    def __init__(
        self,
        parts: Sequence[Future],
        axis: int | None,
        bounds: Bounds,
        description: Description,
        library: Library,
    ) -> None:
        self._parts, self._axis, self._bounds = list(parts), axis, bounds
        self._client: Client = parts[0].client
        self._description, self._library = description, library
        self._whole: Future | None = parts[0] if len(parts) == 1 else None
        self._recut: dict[tuple[int | None, Bounds], list[Future]] = {(axis, bounds): self.parts}
        self._balanced: dict[tuple[int, int, int], Bounds] = {}

    @property
    def parts(self) -> list[Future]:
        """A future of a `sparsec.Tensor` for each part."""
        return list(self._parts)

    @property
    def axis(self) -> int | None:
        """The axis along which the parts follow one another, or `None` where one part is the whole."""
        return self._axis

    @property
    def bounds(self) -> Bounds:
        """Where each part starts on that axis, and then its size."""
        return self._bounds

    @property
    def shape(self) -> tuple[int, ...]:
        return self._description.shape

    @property
    def dtype(self) -> DType:
        return DTYPES[self._description.element]

    @property
    def format(self) -> str:
        return self._description.format

    def gather(self) -> Any:
        """Waits for the parts, and returns the whole array in the library that its operands came from."""
        whole = (
            _tasks.concatenate(self.axis or 0, *parts)
            if len(parts := self._client.gather(self.parts)) > 1
            else parts[0]
        )
        return self._library.write(whole._native.share())

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a partitioned array comes here only by `.gather()`")

    def __repr__(self) -> str:
        where = "one part" if self.axis is None else f"cut at {list(self.bounds)} on axis {self.axis}"
        return f"Partitioned({self._description.element}{list(self.shape)} {self.format}, {where})"

    def _as_one(self) -> Future:
        if self._whole is None:
            self._whole = join(self._client, partial(_tasks.concatenate, self.axis or 0), self.parts)
        return self._whole

    def _retaining(self, mask: "Partitioned") -> "Partitioned":
        """The entries at which `mask`, which has the same pattern and is cut alike, is not zero."""
        parts = submit(self._client, _tasks.retain, self.parts, mask.parts)
        return Partitioned(parts, self.axis, self.bounds, self._description, self._library)

    def _bounds_along(self, axis: int, step: int, parts: int) -> Bounds:
        """Multiples of `step`: its own bounds if it is cut along `axis`, and otherwise balanced ones."""
        size = self.shape[axis]
        if axis == self.axis and len(self.parts) > 1:
            return tuple(bound if bound == size else bound - bound % step for bound in self.bounds)
        if (axis, step, parts) not in self._balanced:
            count = partial(_tasks.count_along, axis, width := stretch(size, step))
            counts = self._client.gather(submit(self._client, count, self.parts))
            self._balanced[axis, step, parts] = balanced(np.sum(counts, axis=0).tolist(), width, size, parts)
        return self._balanced[axis, step, parts]

    def _cut(self, axis: int, bounds: Bounds) -> list[Future]:
        """The parts between these `bounds`. They are made once, and kept."""
        if (axis, bounds) not in self._recut:
            self._recut[axis, bounds] = [self._between(axis, start, end) for start, end in itertools.pairwise(bounds)]
        return self._recut[axis, bounds]

    def _between(self, axis: int, start: int, end: int) -> Future:
        wanted = [(part, start, end) for part in self.parts]
        if axis == self.axis:
            spans = zip(self.parts, itertools.pairwise(self.bounds))
            shares = [(part, max(start, first) - first, min(end, last) - first) for part, (first, last) in spans]
            wanted = [own for own in shares if own[1] < own[2]] or [(self.parts[0], 0, 0)]
        parts, starts, ends = zip(*wanted)
        pieces = submit(self._client, partial(_tasks.cut, axis), starts, ends, parts)
        return join(self._client, partial(_tasks.concatenate, self.axis or 0), pieces)


def local_bounds(tensor: Tensor, axis: int, step: int, parts: int) -> Bounds:
    width = stretch(tensor.shape[axis], step)
    return balanced(_tasks.count_along(axis, width, tensor), width, tensor.shape[axis], parts)


def partition(array: Any, parts: int | None = None, axis: int = 0, *, client: Client | None = None) -> Partitioned:
    """Cuts `array` along `axis` into `parts` with about as many entries each, by default one for each worker.

    The scheduler keeps a copy of each part, to send again if a worker is lost.
    """
    client, tensor = client or get_client(), asarray(array)
    count = max(len(client.nthreads()), 1) if parts is None else parts
    if count < 1:
        raise ValueError(f"the number of parts must be at least 1, not {count}")
    if not tensor.ndim:
        return Partitioned(submit(client, _tasks.keep, [tensor]), None, (), *_tasks.describe(tensor))
    axis = normalize_axis_index(axis, tensor.ndim)
    bounds = local_bounds(tensor, axis, tensor._native.block_shape[axis], count)
    pieces = [_tasks.cut(axis, start, end, tensor) for start, end in itertools.pairwise(bounds)]
    return Partitioned(submit(client, _tasks.keep, pieces), axis, bounds, *_tasks.describe(tensor))


def from_parts(parts: Sequence[Any], axis: int = 0, *, client: Client | None = None) -> Partitioned:
    """The array whose parts along `axis` are made by these futures or `dask.delayed` calls. None passes through here."""
    if not parts:
        raise ValueError("an array needs at least one part")
    client = client or get_client()
    futures = submit(client, _tasks.keep, client.compute(list(parts)))
    described = client.gather(submit(client, _tasks.describe, futures))
    (first, library), descriptions = described[0], [own for own, _ in described]
    axis = normalize_axis_index(axis, len(first.shape))

    def resized(own: Description, size: int, bytes: int) -> Description:
        return own._replace(shape=(*own.shape[:axis], size, *own.shape[axis + 1 :]), bytes=bytes)

    for number, own in enumerate(descriptions):
        if len(own.shape) != len(first.shape) or resized(own, 0, 0) != resized(first, 0, 0):
            found, wanted = (f"{each.element}{list(each.shape)} {each.format}" for each in (own, first))
            raise ValueError(f"part {number} is {found}, which cannot follow {wanted} along axis {axis}")
    bounds = (0, *itertools.accumulate(own.shape[axis] for own in descriptions))
    if any(bound % first.block_shape[axis] for bound in bounds[:-1]):
        raise ValueError(f"the parts start at {list(bounds[:-1])}, which is inside blocks of {first.format}")
    whole = resized(first, bounds[-1], sum(own.bytes for own in descriptions))
    return Partitioned(futures, axis, bounds, whole, library)
