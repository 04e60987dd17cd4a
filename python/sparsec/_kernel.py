"""Kernels from `.sparse` text, and what they have in common with traced functions."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, final

from . import _native
from ._elements import check_range
from ._profile import Profile
from ._runner import Runner
from ._tensor import deliver, read
from ._tracing import Trace
from ._tracing.outputs import Outputs
from ._tracing.program import Formula

Reader = Callable[[Any], Any]


class Options(NamedTuple):
    """In the order in which the native kernel takes them."""

    name: str | None = None
    dims: tuple[tuple[str, int], ...] = ()
    target: str = "cpu"
    threads: int | None = None
    machine: str | None = None
    settings: tuple[tuple[str, str], ...] = ()


def options_for(target: str, threads: int | None, machine: Any, settings: Mapping[str, Any] | None) -> Options:
    if threads is not None and threads < 0:
        raise ValueError(f"`threads` cannot be {threads}")
    changes = tuple((key, str(own).lower() if type(own) is bool else str(own)) for key, own in (settings or {}).items())
    return Options(None, (), target, threads, None if machine is None else os.fspath(machine), changes)


@lru_cache(maxsize=256)
def runner_for(source: str, options: Options) -> Runner:
    """A process keeps these, so that a kernel that is unpickled again and again is compiled once."""
    kernel = _native.Kernel(source, *options)
    if options.target == "cpu" and kernel.target != "llvm" and os.environ.get("SPARSEC_LLVM") != "none":
        _advise_llvm()
    return Runner(kernel)


@cache
def _advise_llvm() -> None:
    warnings.warn(
        "sparsec has not found LLVM 22, so its kernels use only 128-bit vectors. For full speed, run "
        "`apt-get install libllvm22` or `conda install -c conda-forge libllvm22`, or name the library in SPARSEC_LLVM. "
        "SPARSEC_LLVM=none turns this message off.",
        RuntimeWarning,
    )


class Call(NamedTuple):
    """A kernel with its arguments: each as the caller has it, and as it was read."""

    kernel: "Kernel"
    arrays: Sequence[Any]
    operands: Sequence[Any]
    # `None` for a kernel from text.
    outputs: Outputs | None

    def shaped(self, results: Sequence[Any]) -> Any:
        """The `results`, as the function returns them."""
        if self.outputs:
            return self.outputs.build(results, self.arrays)
        return results[0] if len(results) == 1 else tuple(results)

    def deliver(self, results: list[_native.Tensor]) -> Any:
        if self.outputs:
            return self.outputs.deliver(results, self.arrays)
        return self.shaped([deliver(result, self.arrays, self.operands) for result in results])


def call_of(kernel: "Kernel", traced: Trace, arrays: list[Any], operands: list[Any], read: Reader) -> Call:
    """The call of a traced kernel, which takes what the trace captured after the caller's own arguments."""
    for own in traced.captured:
        arrays.append(own.evaluate(arrays) if type(own) is Formula else own)
        operands.append(read(arrays[-1]))
    for number, dtype in traced.ranges:
        check_range(arrays[number], dtype)
    for number, axis in traced.nonempty:
        if not operands[number].shape[axis]:
            raise ValueError(f"an array of shape {operands[number].shape} has no `min` or `max` along axis {axis}")
    return Call(kernel, arrays, operands, traced.outputs)


class Simulation(NamedTuple):
    """What `simulate` gives: always a pair."""

    result: Any
    profile: Profile

    def _repr_html_(self) -> str:
        return self.profile._repr_html_()


class Compiled:
    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], read: Reader) -> Call:
        raise NotImplementedError

    def _latest(self) -> "Kernel":
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._bind(args, kwargs, read)
        return call.deliver(call.kernel._runner.run(call.arrays, call.operands))

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The plan for these arguments and why it was chosen, or with none, the newest plan."""
        if not args and not kwargs:
            return _Text(self._latest()._runner.kernel.explain(None))
        call = self._bind(args, kwargs, read)
        return _Text(call.kernel._runner.kernel.explain(call.operands))

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """The `.sparse` text of the kernel for these arguments, or with none, of the newest."""
        return (self._bind(args, kwargs, read).kernel if args or kwargs else self._latest())._source

    def simulate(self, /, *args: Any, **kwargs: Any) -> Simulation:
        """A call on a simulator's target, with what the run took."""
        call = self._bind(args, kwargs, read)
        results, profile = call.kernel._runner.kernel.simulate(call.operands)
        return Simulation(call.deliver(results), Profile(profile))


class _Text(str):
    """Lines that a prompt or a notebook shows as they are."""

    def __repr__(self) -> str:
        return str(self)


def read_argument(name: str, array: Any, read: Reader) -> Any:
    try:
        return read(array)
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"`{name}`: {error}") from None


@final
class Kernel(Compiled):
    """A kernel from `.sparse` text. Only `compile` makes one. Its arguments go by position or by name."""

    def __init__(self, source: str, options: Options) -> None:
        self._source, self._options = source, options
        # A machine's file may have changed.
        self._runner = (runner_for if options.machine is None else runner_for.__wrapped__)(source, options)
        self._names = [parameter.name for parameter in self._runner.kernel.parameters]

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], read: Reader) -> Call:
        rest = self._names[len(args) :]
        if len(args) + len(kwargs) != len(self._names) or not all(name in kwargs for name in rest):
            given = f"{len(args)} by position" + "".join(f", `{name}`" for name in kwargs)
            raise TypeError(f"`{self._runner.kernel.name}` takes ({', '.join(self._names)}), but was given {given}")
        arrays = [*args, *(kwargs[name] for name in rest)]
        operands = [read_argument(name, array, read) for name, array in zip(self._names, arrays)]
        return Call(self, arrays, operands, None)

    def _latest(self) -> "Kernel":
        return self

    def __repr__(self) -> str:
        kernel = self._runner.kernel
        params, results = (", ".join(map(str, own)) for own in (kernel.parameters, kernel.results))
        return f"kernel {kernel.name}({params}) -> ({results})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._source, self._options)


def compile(
    source: str,
    *,
    kernel: str | None = None,
    dims: Mapping[str, int] | None = None,
    target: str = "cpu",
    threads: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Kernel:
    """Checks the `.sparse` text. Machine code is made at the first call.

    `kernel` names one of several, and `dims` sizes the dimensions that only results have. The rest are as for `jit`.
    """
    options, sizes = options_for(target, threads, machine, settings), tuple((dims or {}).items())
    for name, size in sizes:
        if size < 0:
            raise ValueError(f"`dims`: the size of {name} cannot be {size}")
    return Kernel(source, options._replace(name=kernel, dims=sizes))
