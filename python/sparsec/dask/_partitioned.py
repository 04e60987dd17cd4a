"""`Partitioned`, an array that is cut along one axis into parts on Dask's workers, and how to cut it differently.

Every part is the result of a task, never scattered data, so Dask can compute it again when a worker is lost.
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

# The coordinate at which each part starts along an axis, followed by the size of that axis.
Bounds = tuple[int, ...]

# Cuts are chosen from a histogram of the entries along an axis, which has at most this many bins.
_MAX_BINS = 1 << 16


def submit(client: Client, task: Callable[..., Any], *columns: Sequence[Any]) -> list[Future]:
    """Runs `task` once for each row of the `columns`, like `map`.

    Dask places a task near its inputs only if the task's group is small, so each task gets a group to itself: the first
    half of its key is unique. No task is tied to a worker, since Dask would not restart such a task after losing every
    worker.
    """
    keys = [(f"sparsec_{getattr(task, 'func', task).__name__}-{uuid.uuid4().hex}", 0) for _ in columns[0]]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.map(task, *columns, key=keys)


def join(client: Client, task: Callable[..., Any], parts: Sequence[Any]) -> Future:
    """Runs `task` once, on all the `parts`."""
    return submit(client, task, *([part] for part in parts))[0]


def bin_width(size: int, step: int) -> int:
    """The width of a histogram bin for an axis of this `size`. It is a multiple of `step`."""
    return step * max(1, -(-size // (step * _MAX_BINS)))


def balanced_bounds(counts: Sequence[int], width: int, size: int, parts: int) -> Bounds:
    """Bounds that give each part about as many entries. `counts` is a histogram with bins of this `width`."""
    totals = np.cumsum([0, *(counts if any(counts) else [1] * len(counts))])
    cuts = [int(np.abs(totals - totals[-1] * part / parts).argmin()) * width for part in range(1, parts)]
    return 0, *(min(cut, size) for cut in cuts), size


@final
class Partitioned:
    """An array whose parts stay on the workers for as long as it lives.

    Only `partition`, `from_parts` and `run` make one.
    """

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
        # Caches: the array in one piece, its parts for each way that it has been cut, and balanced bounds.
        self._whole: Future | None = parts[0] if len(parts) == 1 else None
        self._parts_by_cut: dict[tuple[int | None, Bounds], list[Future]] = {(axis, bounds): self.parts}
        self._balanced_bounds: dict[tuple[int, int, int], Bounds] = {}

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
        """The coordinate at which each part starts along `axis`, followed by the size of that axis."""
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

    def _retain(self, mask: "Partitioned") -> "Partitioned":
        """Keeps only the entries at which `mask` is not zero. `mask` has the same pattern and the same bounds."""
        parts = submit(self._client, _tasks.retain, self.parts, mask.parts)
        return Partitioned(parts, self.axis, self.bounds, self._description, self._library)

    def _bounds_along(self, axis: int, step: int, parts: int) -> Bounds:
        """Where to cut along `axis`, at multiples of `step`.

        If the array is already cut along `axis`, these are its present bounds rounded down, so that little data moves.
        Otherwise they balance the entries among this many `parts`.
        """
        size = self.shape[axis]
        if axis == self.axis and len(self.parts) > 1:
            return tuple(bound if bound == size else bound - bound % step for bound in self.bounds)
        if (axis, step, parts) not in self._balanced_bounds:
            count = partial(_tasks.count_along, axis, width := bin_width(size, step))
            counts = self._client.gather(submit(self._client, count, self.parts))
            self._balanced_bounds[axis, step, parts] = balanced_bounds(
                np.sum(counts, axis=0).tolist(), width, size, parts
            )
        return self._balanced_bounds[axis, step, parts]

    def _cut(self, axis: int, bounds: Bounds) -> list[Future]:
        """The parts of the array when it is cut at `bounds` along `axis`. They are computed once, and cached."""
        if (axis, bounds) not in self._parts_by_cut:
            self._parts_by_cut[axis, bounds] = [
                self._slice(axis, start, end) for start, end in itertools.pairwise(bounds)
            ]
        return self._parts_by_cut[axis, bounds]

    def _slice(self, axis: int, start: int, end: int) -> Future:
        """The slice `start:end` along `axis`, assembled from the parts that overlap it."""
        wanted = [(part, start, end) for part in self.parts]
        if axis == self.axis:
            spans = zip(self.parts, itertools.pairwise(self.bounds))
            overlaps = [(part, max(start, first) - first, min(end, last) - first) for part, (first, last) in spans]
            wanted = [overlap for overlap in overlaps if overlap[1] < overlap[2]] or [(self.parts[0], 0, 0)]
        parts, starts, ends = zip(*wanted)
        pieces = submit(self._client, partial(_tasks.cut, axis), starts, ends, parts)
        return join(self._client, partial(_tasks.concatenate, self.axis or 0), pieces)


def local_bounds(tensor: Tensor, axis: int, step: int, parts: int) -> Bounds:
    """Balanced bounds, at multiples of `step`, for a tensor that is in this process."""
    width = bin_width(tensor.shape[axis], step)
    return balanced_bounds(_tasks.count_along(axis, width, tensor), width, tensor.shape[axis], parts)


def partition(array: Any, parts: int | None = None, axis: int = 0, *, client: Client | None = None) -> Partitioned:
    """Cuts `array` along `axis` into `parts` with about as many entries each, by default one for each worker.

    The scheduler keeps a copy of each part, to send again if a worker is lost.
    """
    client, tensor = client or get_client(), asarray(array, device="cpu")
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
    """The array whose parts along `axis` are the results of these futures or `dask.delayed` calls.

    The parts stay on the workers: no data passes through the client.
    """
    if not parts:
        raise ValueError("an array needs at least one part")
    client = client or get_client()
    futures = submit(client, _tasks.keep, client.compute(list(parts)))
    described = client.gather(submit(client, _tasks.describe, futures))
    (first, library), descriptions = described[0], [part for part, _ in described]
    axis = normalize_axis_index(axis, len(first.shape))

    def resize(part: Description, size: int, bytes: int) -> Description:
        return part._replace(shape=(*part.shape[:axis], size, *part.shape[axis + 1 :]), bytes=bytes)

    for index, description in enumerate(descriptions):
        if len(description.shape) != len(first.shape) or resize(description, 0, 0) != resize(first, 0, 0):
            found, wanted = (f"{part.element}{list(part.shape)} {part.format}" for part in (description, first))
            raise ValueError(f"part {index} is {found}, which cannot follow {wanted} along axis {axis}")
    bounds = (0, *itertools.accumulate(part.shape[axis] for part in descriptions))
    if any(bound % first.block_shape[axis] for bound in bounds[:-1]):
        raise ValueError(f"the parts start at {list(bounds[:-1])}, which is inside blocks of {first.format}")
    whole = resize(first, bounds[-1], sum(part.bytes for part in descriptions))
    return Partitioned(futures, axis, bounds, whole, library)
