"""`run`, which calls a kernel on partitioned arrays, with one task for each part.

The compiler lists a kernel's *cluster splits*: the ways to divide its work along one index. A cluster split says along
which axis each operand is cut, if it is, and how the parts' results are combined. For `y[i] = sum[j](a[i, j] * x[j])`:

```text
along i:  cut the rows of a, and send all of x to each task;  concatenate the results
along j:  cut the columns of a, and cut x;                    add the results
```

This module picks the cluster split that moves the fewest bytes, cuts the operands to match, and submits the tasks.
"""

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
from .._libraries.gpu import on_host
from .._tensor import Tensor, asarray, library_of_array, result_library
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
    remote = [array for array in call.arrays if isinstance(array, Partitioned)]
    if not remote:
        raise TypeError("`run` needs an argument from `sparsec.dask.partition` or `from_parts`")
    if call.outputs and call.outputs.commits:
        raise TypeError("`run` cannot update an `inout` argument; return the new value")
    arrays = [
        array if isinstance(array, Partitioned) else Tensor(native, library_of_array(array))
        for array, native in zip(call.arrays, call.operands)
    ]
    runner, widest = call.kernel._runner, max(remote, key=lambda array: (len(array.parts), array._description.bytes))
    results = _describe_results(runner.kernel, call.operands)
    client, count = widest._client, len(widest.parts)

    # With a single part, the whole kernel runs and no operand is cut. Each combination is an axis to concatenate along,
    # the name of a reduction, or "same" if every task computes the same result.
    split_index = None
    bounds: Bounds = ()
    operand_axes: Sequence[tuple[int, int | None]] = [(param, None) for param in range(len(arrays))]
    combinations: Sequence[int | str] = ["same"] * len(results)
    if count > 1:
        split_index = _cheapest_split(runner.splits, arrays, call.operands, results, count)
        operand_axes, combinations = runner.splits[split_index].operands, runner.splits[split_index].results
        bounds = _choose_bounds(runner.splits[split_index], arrays, call.operands, count)
        count = len(bounds) - 1

    def task_inputs(array: Partitioned | Tensor, axis: int | None) -> Sequence[Future | Tensor]:
        """What each task receives of `array`: its slice along `axis`, or the whole array if `axis` is `None`."""
        if isinstance(array, Partitioned):
            return [array._as_one()] * count if axis is None else array._cut(axis, bounds)
        if axis is None:
            return submit(client, _tasks.keep, [array]) * count
        return [_tasks.cut(axis, start, end, array) for start, end in itertools.pairwise(bounds)]

    task = partial(_tasks.call, call.kernel._source, call.kernel._options, split_index)
    tasks = submit(client, task, *(task_inputs(arrays[param], axis) for param, axis in operand_axes))
    libraries = [array._library for array in arrays]
    traced = call.outputs.results if call.outputs else ()

    def result(result_index: int, description: Description, combination: int | str) -> Partitioned:
        library = (
            traced[result_index].kind.library
            if result_index < len(traced)
            else result_library(description.is_dense, libraries, call.operands)
        )
        parts = tasks[:1] if combination == "same" else tasks
        if len(results) > 1:
            parts = submit(client, operator.getitem, parts, [result_index] * len(parts))
        if isinstance(combination, int):
            return Partitioned(parts, combination, bounds, description, library)
        whole = parts[0] if len(parts) == 1 else join(client, partial(_tasks.combine, combination), parts)
        return Partitioned([whole], None, (), description, library)

    partitioned = [result(result_index, *pair) for result_index, pair in enumerate(zip(results, combinations))]
    return call.restructure(_apply_checks_and_masks(call.outputs, partitioned) if call.outputs else partitioned)


def _apply_checks_and_masks(outputs: Outputs, results: Sequence[Partitioned]) -> list[Partitioned]:
    """Raises if one of a traced kernel's run-time checks failed, and removes the entries that SciPy would drop."""
    for result_index, error, message in outputs.checks:
        if results[result_index].gather():
            raise error(message)
    return [
        array if output.mask is None else array._retain(results[output.mask])
        for output, array in zip(outputs.results, results)
    ]


def _read(array: Any) -> Description | _native.Tensor:
    return array._description if isinstance(array, Partitioned) else on_host(asarray(array)._native)


def _describe_results(kernel: _native.Kernel, operands: Sequence[Any]) -> list[Description]:
    """Describes each result before it is computed.

    This also checks that the operands' shapes agree, which the tasks cannot do, since each sees only its own parts.
    """
    sparse_bytes = sum(operand.bytes for operand in operands if not operand.is_dense)

    def describe(result: _native.Parameter, shape: Sequence[int]) -> Description:
        empty = numpy.read(np.zeros([0] * len(shape))).to_format(result.format)
        size = math.prod(shape) * DTYPES[result.element].itemsize if empty.is_dense else sparse_bytes
        return Description(tuple(shape), result.element, result.format, empty.is_dense, empty.block_shape, size)

    return list(map(describe, kernel.results, kernel.result_shapes([operand.shape for operand in operands])))


def _cheapest_split(
    splits: Sequence[_native.Split],
    arrays: Sequence[Any],
    operands: Sequence[Any],
    results: Sequence[Description],
    parts: int,
) -> int:
    """The index of the cluster split that moves the fewest bytes."""

    def copies(array: Partitioned | Tensor, axis: int | None) -> int:
        """How many times the bytes of `array` are sent if it is cut along `axis`, or not cut if that is `None`."""
        return parts if axis is None else 0 if isinstance(array, Partitioned) and array.axis == axis else 1

    def bytes_moved(split: _native.Split) -> int:
        sent = sum(operands[param].bytes * copies(arrays[param], axis) for param, axis in split.operands)
        return sent + sum(result.bytes * parts for result, how in zip(results, split.results) if isinstance(how, str))

    if not splits:
        raise ValueError(
            "the kernel does not split: no result has an axis to cut, or is a plain reduction. "
            "Return the sum or the maximum itself, in 32 bits or more, and finish in a second kernel"
        )
    return min(range(len(splits)), key=lambda index: bytes_moved(splits[index]))


def _choose_bounds(split: _native.Split, arrays: Sequence[Any], operands: Sequence[Any], count: int) -> Bounds:
    """Where to cut the operands. The largest operand that is cut decides, and partitioned operands come first."""
    cuts = [(param, axis) for param, axis in split.operands if axis is not None]
    step = math.lcm(split.step, *(operands[param].block_shape[axis] for param, axis in cuts))

    def weight(cut: tuple[int, int]) -> tuple[bool, int]:
        return isinstance(arrays[cut[0]], Partitioned), operands[cut[0]].bytes

    param, axis = max(cuts, key=weight)
    largest = arrays[param]
    return (
        largest._bounds_along(axis, step, count)
        if isinstance(largest, Partitioned)
        else local_bounds(largest, axis, step, count)
    )
