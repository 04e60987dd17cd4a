"""`compile`, which makes a `Kernel` from `.sparse` text, and the steps of a call that it shares with `jit`.

A call has three steps. `_bind` matches the arguments to a kernel and reads each array as a native tensor. The kernel's
`Runner` runs it. `Call.deliver` converts the results to the caller's library. Only the first step differs between a
`Kernel` and a `Jitted`, so the others are in their base class, `Compiled`.

Throughout the package, `arrays` are the caller's objects, and `operands` are the native tensors read from them.
"""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import cache, cached_property, lru_cache
from itertools import repeat
from typing import Any, NamedTuple, final

from numpy.linalg import LinAlgError

from . import _native
from ._elements import check_range
from ._libraries import JAX, TORCH, Library, cupy, is_cupy, torch_gpu
from ._libraries.gpu import on_gpu, on_host
from ._native import DeviceTensor
from ._profile import Profile
from ._runner import Runner
from ._tensor import deliver, library_of_array, read, result_library
from ._tracing import Trace
from ._tracing.outputs import Outputs
from ._tracing.program import Formula

# Reads an array as an operand. It gives a native tensor, or under Dask, a description of a remote one.
Reader = Callable[[Any], Any]

# How long `tune=True` tries schedules for each class of sizes.
_TUNING_SECONDS = 10
_LONGEST_TUNING_SECONDS = 86_400


class Options(NamedTuple):
    """The options of a kernel, in the order in which `_native.Kernel` takes them."""

    name: str | None = None
    dims: tuple[tuple[str, int], ...] = ()
    # `None` stands for "cuda" in a call that has an array on the GPU, and for "cpu" in any other.
    target: str | None = None
    threads: int | None = None
    machine: str | None = None
    settings: tuple[tuple[str, str], ...] = ()
    disabled: tuple[str, ...] = ()
    schedule: str | None = None
    tuning_budget: timedelta | None = None


def options_for(
    target: str | None,
    threads: int | None,
    machine: Any,
    settings: Mapping[str, Any] | None,
    disable: str | Sequence[str],
    schedule: str | None,
    tune: bool | float,
) -> Options:
    if threads is not None and threads < 0:
        raise ValueError(f"`threads` cannot be {threads}")
    changes = tuple(
        (key, str(value).lower() if type(value) is bool else str(value)) for key, value in (settings or {}).items()
    )
    disabled = (disable,) if isinstance(disable, str) else tuple(disable)
    if not isinstance(schedule, str | None):
        raise TypeError(f"`schedule` takes the text of a schedule, not a {type(schedule).__name__}; read the file")
    if not (isinstance(tune, int | float) and 0 <= tune <= _LONGEST_TUNING_SECONDS):
        raise ValueError(f"`tune` is True, or from 0 to {_LONGEST_TUNING_SECONDS} seconds, not {tune!r}")
    budget = timedelta(seconds=_TUNING_SECONDS if tune is True else float(tune)) if tune else None
    path = None if machine is None else os.fspath(machine)
    return Options(None, (), target, threads, path, changes, disabled, schedule, budget)


@lru_cache(maxsize=256)
def runner_for(source: str, options: Options) -> Runner:
    """Compiles `source`. The cache lets a process that unpickles the same kernel many times compile it once."""
    name, dims, target, *others = options
    kernel = _native.Kernel(source, name, dims, "cpu" if target is None else target, *others)  # type: ignore[arg-type]
    if target in (None, "cpu") and kernel.target != "llvm" and os.environ.get("SPARSEC_LLVM") != "none":
        _warn_of_missing_llvm()
    return Runner(kernel)


@cache
def _warn_of_missing_llvm() -> None:
    """Warns that LLVM is missing. The cache limits this to once in a process."""
    warnings.warn(
        "sparsec has not found LLVM 22, so its kernels use only 128-bit vectors. For full speed, run "
        "`apt-get install libllvm22` or `conda install -c conda-forge libllvm22`, or name the library in SPARSEC_LLVM. "
        "SPARSEC_LLVM=none turns this message off.",
        RuntimeWarning,
    )


class Call(NamedTuple):
    """A kernel bound to its arguments: `arrays` as the caller passed them, and `operands` as they were read."""

    kernel: "Kernel"
    arrays: Sequence[Any]
    operands: Sequence[Any]
    # How to build a traced function's return value. `None` for a kernel from `compile`.
    outputs: Outputs | None

    @property
    def is_on_gpu(self) -> bool:
        return DeviceTensor in map(type, self.operands)

    def run_on_gpu(self) -> list[Any]:
        """Starts a call that has an operand on the GPU. PyTorch's dense results come back as its tensors already."""
        kernel, libraries = self.kernel, list(map(library_of_array, self.arrays))
        runner = kernel._latest_runner = kernel._gpu_runner
        # PyTorch's stream comes first, since it must be the one on which PyTorch allocates the results.
        if TORCH in libraries:
            stream, allocators = torch_gpu.stream(), kernel._torch_allocators(self.outputs, libraries)
        else:
            stream, allocators = cupy.stream() if any(map(is_cupy, libraries)) else None, ()
        return runner.run_on_gpu(self.arrays, self.operands, stream, allocators)

    def restructure(self, results: Sequence[Any]) -> Any:
        """Arranges the flat list `results` in the structure that the function returns."""
        if self.outputs:
            return self.outputs.build(results, self.arrays)
        return results[0] if len(results) == 1 else tuple(results)

    def deliver(self, results: list[Any]) -> Any:
        """Converts the kernel's `results` to the caller's library, and returns the value of the call."""
        if self.outputs:
            return self.outputs.deliver(results, self.arrays)
        if len(results) == 1:
            return deliver(results[0], self.arrays, self.operands)
        return self.restructure([deliver(result, self.arrays, self.operands) for result in results])


def bind_traced(kernel: "Kernel", traced: Trace, arrays: list[Any], operands: list[Any], read: Reader) -> Call:
    """Binds a traced kernel, and makes the checks that depend on this call's arguments.

    The kernel's last parameters are what the trace captured, so this appends those to `arrays` and `operands`.
    """
    for captured in traced.captured:
        arrays.append(captured.evaluate(arrays) if type(captured) is Formula else captured)
        operands.append(read(arrays[-1]))
    for param_index, dtype in traced.ranges:
        check_range(arrays[param_index], dtype)
    for param_index, axis in traced.nonempty:
        if not operands[param_index].shape[axis]:
            raise ValueError(f"an array of shape {operands[param_index].shape} has no `min` or `max` along axis {axis}")
    return Call(kernel, arrays, operands, traced.outputs)


class Simulation(NamedTuple):
    """What `simulate` returns: the value of the call, and the simulator's report."""

    result: Any
    profile: Profile

    def _repr_html_(self) -> str:
        return self.profile._repr_html_()


class Compiled:
    """The base of `Kernel` and `Jitted`: everything that can be done once arguments are bound to a kernel."""

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], read: Reader) -> Call:
        raise NotImplementedError

    def _latest(self) -> "Kernel":
        """The kernel to which `explain` and `source` refer when they are given no arguments."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._bind(args, kwargs, read)
        if call.is_on_gpu:
            return call.deliver(call.run_on_gpu())
        runner = call.kernel._latest_runner = call.kernel._runner
        try:
            return call.deliver(runner.run(call.arrays, call.operands))
        except ValueError as error:
            if "the matrix is singular" in str(error):
                raise LinAlgError(*error.args) from None
            raise

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The plan for these arguments, and why it was chosen. With no arguments, the most recent plan."""
        if not args and not kwargs:
            return _PlainText(self._latest()._latest_runner.latest_kernel.explain(None))
        call = self._bind(args, kwargs, read)
        if call.is_on_gpu and (runner := call.kernel._gpu_runner).is_on_gpu:
            return _PlainText(runner.kernel.explain_on_gpu(call.operands, None))
        return _PlainText(call.kernel._runner.kernel_for(call.operands).explain(list(map(on_host, call.operands))))

    def schedule(self, /, *args: Any, **kwargs: Any) -> str:
        """The loops of the plan for these arguments, as text that can be edited and given to `schedule=`."""
        call = self._bind(args, kwargs, read)
        return _PlainText(call.kernel._runner.kernel_for(call.operands).schedule(list(map(on_host, call.operands))))

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """The `.sparse` text of the kernel for these arguments. With no arguments, that of the most recent kernel."""
        return (self._bind(args, kwargs, read).kernel if args or kwargs else self._latest())._source

    def simulate(self, /, *args: Any, **kwargs: Any) -> Simulation:
        """Calls the kernel on its simulator target, and returns the result with a profile of the run."""
        call = self._bind(args, kwargs, read)
        results, profile = call.kernel._runner.kernel.simulate(list(map(on_host, call.operands)))
        placed = [on_gpu(result, None) if call.is_on_gpu else result for result in results]
        return Simulation(call.deliver(placed), Profile(profile))


class _PlainText(str):
    """A string that a prompt or a notebook shows without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def read_argument(name: str, array: Any, read: Reader) -> Any:
    """Calls `read`, and adds the parameter's name to any error."""
    try:
        return read(array)
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"`{name}`: {error}") from None


@final
class Kernel(Compiled):
    """A kernel from `.sparse` text. Only `compile` makes one. Its arguments go by position or by name."""

    def __init__(self, source: str, options: Options) -> None:
        self._source, self._options = source, options
        # Bypass the cache if a machine is named, since its file may have changed.
        self._runner = (runner_for if options.machine is None else runner_for.__wrapped__)(source, options)
        self._names = [parameter.name for parameter in self._runner.kernel.parameters]
        self._latest_runner = self._runner
        self._allocators: list[Any] | None = None

    @cached_property
    def _gpu_runner(self) -> Runner:
        """The runner for a call that has an array on the GPU."""
        if self._options.target is not None:
            return self._runner
        return runner_for(self._source, self._options._replace(target="cuda"))

    def _torch_allocators(self, outputs: Outputs | None, libraries: Sequence[Library]) -> Sequence[Any]:
        """For each result of a call on the GPU, the function that allocates it if it is a dense PyTorch tensor."""
        if outputs is None and JAX in libraries and result_library(True, libraries, ()) is JAX:
            return ()
        if self._allocators is None:
            # A traced kernel is always called with the same `outputs`.
            results = self._runner.kernel.results
            are_torchs = [result.kind.library is TORCH for result in outputs.results] if outputs else repeat(True)
            self._allocators = [
                torch_gpu.allocator(result.element) if is_torchs and result.format == "dense" else None
                for result, is_torchs in zip(results, are_torchs)
            ]
        return self._allocators

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], read: Reader) -> Call:
        arrays = args if not kwargs and len(args) == len(self._names) else self._in_order(args, kwargs)
        return Call(self, arrays, list(map(read_argument, self._names, arrays, repeat(read))), None)

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        keyword_names = self._names[len(args) :]
        if len(args) + len(kwargs) != len(self._names) or not all(name in kwargs for name in keyword_names):
            received = f"{len(args)} by position" + "".join(f", `{name}`" for name in kwargs)
            raise TypeError(f"`{self._runner.kernel.name}` takes ({', '.join(self._names)}), but was given {received}")
        return *args, *(kwargs[name] for name in keyword_names)

    def _latest(self) -> "Kernel":
        return self

    def __repr__(self) -> str:
        kernel = self._runner.kernel
        params, results = (", ".join(map(str, declared)) for declared in (kernel.parameters, kernel.results))
        return f"kernel {kernel.name}({params}) -> ({results})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._source, self._options)


def compile(
    source: str,
    *,
    kernel: str | None = None,
    dims: Mapping[str, int] | None = None,
    target: str | None = None,
    threads: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    disable: str | Sequence[str] = (),
    schedule: str | None = None,
    tune: bool | float = False,
) -> Kernel:
    """Checks the `.sparse` text. Machine code is made at the first call.

    `kernel` picks a kernel by name if the text has several. `dims` gives the sizes of dimensions that appear only in
    results. The other options are those of `jit`.
    """
    options = options_for(target, threads, machine, settings, disable, schedule, tune)
    sizes = tuple((dims or {}).items())
    for name, size in sizes:
        if size < 0:
            raise ValueError(f"`dims`: the size of {name} cannot be {size}")
    return Kernel(source, options._replace(name=kernel, dims=sizes))
