"""Picks one of a kernel's splits, and runs a task for each part."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from distributed import Future

from .. import _native
from .._elements import DTYPES
from .._jit import Jitted
from .._kernel import Kernel
from .._libraries import numpy
from .._tensor import Tensor, asarray, home, origin
from .._tracing.outputs import Outputs
from . import _tasks
from ._partitioned import Bounds, Partitioned, join, local_bounds, submit
from ._tasks import Description


def run(kernel: Jitted | Kernel, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a jitted function or a compiled kernel on the workers, and returns at once with `Partitioned` results.

    At least one argument must be `Partitioned`. Any other array is sent with the call.
    """
    if not isinstance(kernel, Jitted | Kernel):
        raise TypeError(f"`run` takes what `sparsec.jit` or `sparsec.compile` returns, not {type(kernel).__name__}")
    call = kernel._bind(args, kwargs, _read)
    remote = [own for own in call.arrays if isinstance(own, Partitioned)]
    if not remote:
        raise TypeError("`run` needs an argument from `sparsec.dask.partition` or `from_parts`")
    if call.outputs and call.outputs.commits:
        raise TypeError("`run` cannot update an `inout` argument; return the new value")
    arrays = [
        own if isinstance(own, Partitioned) else Tensor(native, origin(own))
        for own, native in zip(call.arrays, call.operands)
    ]
    runner, widest = call.kernel._runner, max(remote, key=lambda own: (len(own.parts), own._description.bytes))
    results = _describe_results(runner.kernel, call.operands)
    client, count = widest._client, len(widest.parts)

    number = None
    bounds: Bounds = ()
    pieces: Sequence[tuple[int, int | None]] = [(param, None) for param in range(len(arrays))]
    combinations: Sequence[int | str] = ["same"] * len(results)
    if count > 1:
        number = _cheapest(runner.splits, arrays, call.operands, results, count)
        pieces, combinations = runner.splits[number].operands, runner.splits[number].results
        bounds = _bounds(runner.splits[number], arrays, call.operands, count)
        count = len(bounds) - 1

    def shares(array: Partitioned | Tensor, axis: int | None) -> Sequence[Future | Tensor]:
        if isinstance(array, Partitioned):
            return [array._as_one()] * count if axis is None else array._cut(axis, bounds)
        if axis is None:
            return submit(client, _tasks.keep, [array]) * count
        return [_tasks.cut(axis, start, end, array) for start, end in itertools.pairwise(bounds)]

    task = partial(_tasks.call, call.kernel._source, call.kernel._options, number)
    made = submit(client, task, *(shares(arrays[param], axis) for param, axis in pieces))
    libraries = [own._library for own in arrays]
    traced = call.outputs.results if call.outputs else ()

    def result(place: int, description: Description, combination: int | str) -> Partitioned:
        library = (
            traced[place].kind.library if place < len(traced) else home(description.is_dense, libraries, call.operands)
        )
        parts = made[:1] if combination == "same" else made
        if len(results) > 1:
            parts = submit(client, operator.getitem, parts, [place] * len(parts))
        if isinstance(combination, int):
            return Partitioned(parts, combination, bounds, description, library)
        whole = parts[0] if len(parts) == 1 else join(client, partial(_tasks.combine, combination), parts)
        return Partitioned([whole], None, (), description, library)

    partitioned = [result(place, *own) for place, own in enumerate(zip(results, combinations))]
    return call.shaped(_finished(call.outputs, partitioned) if call.outputs else partitioned)


def _finished(outputs: Outputs, results: Sequence[Partitioned]) -> list[Partitioned]:
    """The results of a traced kernel, once its checks have passed, without the entries that it drops."""
    for number, error, message in outputs.checks:
        if results[number].gather():
            raise error(message)
    return [
        array if own.mask is None else array._retaining(results[own.mask])
        for own, array in zip(outputs.results, results)
    ]


def _read(array: Any) -> Description | _native.Tensor:
    return array._description if isinstance(array, Partitioned) else asarray(array)._native


def _describe_results(kernel: _native.Kernel, operands: Sequence[Any]) -> list[Description]:
    """This also checks the shapes, which the parts alone would not."""
    sparse_bytes = sum(own.bytes for own in operands if not own.is_dense)

    def describe(result: _native.Parameter, shape: Sequence[int]) -> Description:
        empty = numpy.read(np.zeros([0] * len(shape))).to_format(result.format)
        size = math.prod(shape) * DTYPES[result.element].itemsize if empty.is_dense else sparse_bytes
        return Description(tuple(shape), result.element, result.format, empty.is_dense, empty.block_shape, size)

    return list(map(describe, kernel.results, kernel.result_shapes([own.shape for own in operands])))


def _cheapest(
    splits: Sequence[_native.Split],
    arrays: Sequence[Any],
    operands: Sequence[Any],
    results: Sequence[Description],
    parts: int,
) -> int:
    """The number of the split that moves the fewest bytes."""

    def copies(array: Partitioned | Tensor, axis: int | None) -> int:
        return parts if axis is None else 0 if isinstance(array, Partitioned) and array.axis == axis else 1

    def moved(split: _native.Split) -> int:
        sent = sum(operands[param].bytes * copies(arrays[param], axis) for param, axis in split.operands)
        return sent + sum(own.bytes * parts for own, how in zip(results, split.results) if isinstance(how, str))

    if not splits:
        raise ValueError(
            "the kernel does not split: no result has an axis to cut, or is a plain reduction. "
            "Return the sum or the maximum itself, in 32 bits or more, and finish in a second kernel"
        )
    return min(range(len(splits)), key=lambda number: moved(splits[number]))


def _bounds(split: _native.Split, arrays: Sequence[Any], operands: Sequence[Any], count: int) -> Bounds:
    """Where to cut. That follows the largest operand that is cut."""
    cuts = [(param, axis) for param, axis in split.operands if axis is not None]
    step = math.lcm(split.step, *(operands[param].block_shape[axis] for param, axis in cuts))

    def weight(cut: tuple[int, int]) -> tuple[bool, int]:
        return isinstance(arrays[cut[0]], Partitioned), operands[cut[0]].bytes

    param, axis = max(cuts, key=weight)
    leader = arrays[param]
    return (
        leader._bounds_along(axis, step, count)
        if isinstance(leader, Partitioned)
        else local_bounds(leader, axis, step, count)
    )
