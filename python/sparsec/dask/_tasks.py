"""The functions that run as tasks on Dask's workers.

They are at the top level of a module so that a task is pickled by name. A kernel travels as its source text, and each
worker compiles it once.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from distributed import get_worker

from .. import _native
from .._kernel import Options, runner_for
from .._libraries import Library
from .._libraries.gpu import on_host
from .._runner import Runner
from .._tensor import Tensor, asarray

_COMBINATIONS = {"sum": "a + b", "product": "a * b", "min": "min(a, b)", "max": "max(a, b)"}


class Description(NamedTuple):
    """What the client knows of a remote tensor. The fields mirror `_native.Tensor`, so tracing accepts either."""

    shape: tuple[int, ...]
    element: str
    format: str
    is_dense: bool
    block_shape: Sequence[int]
    # For a sparse result this is an estimate, since its entries have not been counted.
    bytes: int

    @property
    def kind(self) -> str:
        return f"{self.element} {self.format} {[size == 1 for size in self.shape]}"


def describe(tensor: Tensor) -> tuple[Description, Library]:
    return Description(*(getattr(tensor._native, name) for name in Description._fields)), tensor._library


def keep(array: Any) -> Tensor:
    """Makes `array` into a `Tensor` that owns its memory, to be stored on the worker."""
    return asarray(array, copy=True, device="cpu")


def count_along(axis: int, width: int, tensor: Tensor) -> list[int]:
    return on_host(tensor._native).count_along(axis, width)


def cut(axis: int, start: int, end: int, tensor: Tensor) -> Tensor:
    return Tensor(on_host(tensor._native).slice(axis, start, end), tensor._library)


def retain(tensor: Tensor, mask: Tensor) -> Tensor:
    return Tensor(on_host(tensor._native).retain(on_host(mask._native)), tensor._library)


def concatenate(axis: int, *parts: Tensor) -> Tensor:
    return Tensor(_native.Tensor.concatenate([on_host(part._native) for part in parts], axis), parts[0]._library)


def _on_this_worker(options: Options) -> Options:
    """`options`, with the worker's thread count as the default for `threads`."""
    return options._replace(threads=options.threads or get_worker().state.nthreads)


@lru_cache(maxsize=256)
def _runner(source: str, options: Options, split: int | None) -> Runner:
    whole = runner_for(source, options)
    return whole if split is None else Runner(whole.splits[split].kernel)


def call(source: str, options: Options, split: int | None, *tensors: Tensor) -> Any:
    """Runs the whole kernel if `split` is `None`, and otherwise one part of the cluster split with that index."""
    results = _runner(source, _on_this_worker(options), split).run(
        tensors, [on_host(tensor._native) for tensor in tensors]
    )
    wrapped = tuple(Tensor(result, tensors[0]._library) for result in results)
    return wrapped[0] if len(wrapped) == 1 else wrapped


def combine(how: str, *parts: Tensor) -> Tensor:
    """Reduces the partial results `parts` element by element. `how` is a key of `_COMBINATIONS`."""
    first = on_host(parts[0]._native)
    ty = first.element + (
        f"[{', '.join(f'D{axis}' for axis in range(len(first.shape)))}] {first.format}" * bool(first.shape)
    )
    source = f"kernel combine(a: {ty}, b: {ty}) -> (c: {ty}) {{ c = {_COMBINATIONS[how]} }}"
    kernel = runner_for(source, _on_this_worker(Options())).kernel
    return Tensor(
        reduce(lambda total, part: kernel.call([total, on_host(part._native)])[0], parts[1:], first), parts[0]._library
    )
