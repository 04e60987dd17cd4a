"""`Traced`, the proxy that a jitted function gets in place of an array.

The proxy intercepts Python's operators, attribute look-ups, and the override protocols of NumPy and PyTorch. It holds
no logic of its own: it unwraps the operands to `Variable`s, passes them to `dispatch`, `functions` or `updates`, and
wraps the result. It also answers `isinstance` and `hasattr` as the real array would, so that the function takes the
same branches.
"""

import dis
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from .._libraries import SCIPY, SCIPY_MATRIX, TORCH, cupy, library_of
from .._libraries.torch import torch_dtype
from .._tensor import Tensor
from .._trees import leaves_of
from . import dispatch, functions, registry, updates
from .attributes import Method, Spelled, attribute, model_of, shape_of
from .dispatch import Spelling
from .errors import NoSuchConversion, TraceError, no_contents, unsupported, with_fallback
from .meanings import meanings_for
from .meanings.numpy import COMPARISONS, REDUCTIONS
from .meanings.torch import Torch
from .program import Program
from .variable import Variable, is_real_number

_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMPARISONS_AND_UNARY = {
    **COMPARISONS,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_OPERATORS = {
    ufunc: Spelling(f"the operator `{name}`", getattr(operator, f"__{name}__"), "operator", (ufunc,))
    for name, ufunc in (_BINARY | _COMPARISONS_AND_UNARY).items()
}

# These functions take a list or a tuple as axes. Any other takes it as an array.
_TAKE_AXES = {*REDUCTIONS, "amax", "amin", "expand_dims", "permute", "reduce", "tensordot", "transpose"}

# Special methods that every proxy has but some arrays lack. `hasattr` must answer for the real array.
_PROTOCOLS = {"__getitem__", "__iter__", "__len__", "__matmul__"}


def is_traced(value: Any) -> bool:
    """Whether `value` is a proxy for an array in a function that is being traced."""
    return issubclass(type(value), Traced)


def make_proxy(variable: Variable) -> "Traced":
    traced = _tensor_class()._make(variable) if variable.kind.library is TORCH else object.__new__(Traced)
    object.__setattr__(traced, "_variable", variable)
    return traced


def unwrap(program: Program, operand: Any, lists_are_arrays: bool = True) -> Any:
    """The `Variable` for a proxy, or for a real array, which is captured. Anything else is returned as it is."""
    if is_traced(operand):
        if operand._variable.program is not program or not program.is_open:
            raise TraceError("a traced array has been used outside the call that made it")
        return operand._variable
    if isinstance(operand, list | tuple | range):
        return Variable.captured(program, operand) if lists_are_arrays else operand
    is_array = type(operand) is Tensor or library_of(type(operand)) is not None  # type: ignore[arg-type]
    return Variable.captured(program, operand) if is_array and not is_real_number(operand) else operand


def _wrap(result: Any, operands: Sequence[Any] = ()) -> Any:
    """Wraps variables in proxies. If the result is one of the `operands`, that proxy is reused, so that `is` holds."""
    if isinstance(result, Variable):
        same = [operand for operand in operands if is_traced(operand) and operand._variable is result]
        return same[0] if same else make_proxy(result)
    if isinstance(result, tuple) and result and isinstance(result[0], Variable):
        return type(result)(tuple(map(make_proxy, result)))
    return result


def _call(program: Program, name: str, work: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Unwraps the arguments of the function or method `name`, calls `work` with them, and wraps the result."""

    def operand(position: int | str, arg: Any) -> Any:
        if name == "take" and position in (1, "indices") and not is_traced(arg) and np.ndim(arg) == 0:
            return Variable.captured(program, np.asarray(arg))
        return unwrap(program, arg, name not in _TAKE_AXES or name == "tensordot" and position in (0, 1))

    keywords = {key: operand(key, arg) for key, arg in kwargs.items()}
    return _wrap(work([operand(*numbered) for numbered in enumerate(args)], keywords), [*args, *kwargs.values()])


def _unwrap_key(array: Variable, key: Any) -> list[Any]:
    """The items of the subscript `key`, with index arrays unwrapped to variables."""
    if array.kind.library is TORCH and type(key) is list and not all(type(item) is int for item in key):
        raise TraceError("PyTorch may take a list of subscripts for a tuple; write a tuple, or make it a tensor")
    program, parts = array.program, key if issubclass(type(key), tuple) else [key]
    if any(map(_takes_over, parts)):
        raise unsupported("this subscript by the entries of a sparse array; multiply by the array")
    # A constant integer stays as it is, since it selects a view and needs no gather.
    return [item if not is_traced(item) and _is_integer(item) else unwrap(program, item) for item in parts]


def _is_integer(item: Any) -> bool:
    return getattr(item, "ndim", 0) == 0 and hasattr(item, "__index__")


def _is_a_range(item: Any) -> bool:
    return type(item) is slice and any(part is not None for part in (item.start, item.stop, item.step))


def _is_executing(frame: FrameType | None, *instructions: str) -> bool:
    """Whether the code in `frame` is at one of these bytecode instructions."""
    if frame is None:
        return False
    code, offset = frame.f_code.co_code, frame.f_lasti
    while dis.opname[code[offset]] == "CACHE":
        offset -= 2
    return dis.opname[code[offset]] in instructions


def _takes_over(operand: Any) -> bool:
    """Whether `operand` is an array's `.data`, which handles any operation that it is part of."""
    return hasattr(type(operand), "_is_part_of_a_proxy")


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Traced", *other: Any) -> Any:
        if any(map(_takes_over, other)):
            return NotImplemented
        operands = (*other, self) if is_reflected else (self, *other)
        return _call(
            self._variable.program, "", lambda args, _: dispatch.trace_operator(_OPERATORS[ufunc], *args), operands, {}
        )

    return method


def _in_place(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
    def work(args: Sequence[Any], _: Any) -> Variable:
        plain, spelling = getattr(operator, f"__i{name}__"), _OPERATORS[ufunc]
        return updates.in_place(plain, lambda: dispatch.trace_operator(spelling, *args), spelling.title, args, {})

    return lambda self, other: _call(self._variable.program, "", work, (self, other), {})


def _needs_contents(what: str, error: type[TraceError] = TraceError) -> Callable[..., NoReturn]:
    """Makes a special method that raises, because it would need the array's contents."""

    def method(self: "Traced", *args: Any, **kwargs: Any) -> NoReturn:
        raise error(no_contents(what))

    return method


class Traced:
    """The proxy that a jitted function sees in place of an array. `isinstance` takes it for that array's class."""

    _variable: Variable

    # A high priority makes SciPy's operators defer to the proxy's reflected ones.
    __array_priority__ = 100.0

    def __getattribute__(self, name: str) -> Any:
        if name == "_variable" or name.startswith("__") and name != "__class__" and name not in _PROTOCOLS:
            return object.__getattribute__(self, name)
        variable, caller = self._variable, sys._getframe(1)
        if name == "__class__":
            return _class_for(variable, caller)
        if name in _PROTOCOLS:
            # This raises `AttributeError` if the real array lacks the method.
            getattr(model_of(variable), name)
            return object.__getattribute__(self, name)
        found = attribute(variable, name, lambda: _is_executing(caller, "LOAD_ATTR", "LOAD_METHOD"))
        if type(found) is Spelled:
            return found.call(self) if found.is_property else partial(found.call, self)
        if type(found) is not Method:
            return _wrap(found, [self])

        def method(*args: Any, **kwargs: Any) -> Any:
            def call() -> Any:
                return _call(
                    variable.program, name, lambda args, kwargs: found.call(*args, **kwargs), (self, *args), kwargs
                )

            return with_fallback(call, partial(found.fallback, self, *args, **kwargs)) if found.fallback else call()

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        updates.require_permission(self._variable)
        if not (setter := registry.SETTERS.get(meanings_for([self._variable.kind]).__name__, {}).get(name)):
            raise unsupported(f"an assignment to `.{name}` of an array")
        setter(self, value)

    def __len__(self) -> int:
        if self._variable.kind.library in (SCIPY, SCIPY_MATRIX):
            raise NoSuchConversion("the length of one of SciPy's sparse arrays is ambiguous; use `shape[0]` or `nnz`")
        if not self._variable.last_value.ndim:
            raise NoSuchConversion("a traced scalar has no length, and cannot be an element of a new array")
        return shape_of(self._variable)[0]

    def __iter__(self) -> Iterator[Any]:
        if not self._variable.last_value.ndim:
            raise TypeError("a scalar cannot be iterated over")
        return (self[row] for row in range(shape_of(self._variable)[0]))

    def __repr__(self) -> str:
        return repr(self._variable)

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __getitem__(self, key: Any) -> Any:
        if _takes_over(key):
            return key.select_from(self)
        variable = self._variable
        parts = _unwrap_key(variable, key)

        def for_samples(part: Any, original: Any) -> Any:
            """Replaces what may be out of range for the small samples, or select nothing from them."""
            if isinstance(original, Variable):
                return ~part if original.last_value.dtype.kind == "b" else part
            if _is_a_range(original):
                return slice(0, 2)
            return 0 if _is_integer(part) and type(part) is not bool else part

        def plain(array: Any, *sampled: Any) -> Any:
            subscripts = list(map(for_samples, sampled, parts))
            return array[tuple(subscripts) if issubclass(type(key), tuple) else subscripts[0]]

        has_mask = any(isinstance(part, Variable) and part.last_value.dtype.kind == "b" for part in parts)
        spelling = Spelling("this subscript", plain, "getitem", (), 0, has_mask or any(map(_is_a_range, parts)))
        return _wrap(dispatch.trace_operator(spelling, unwrap(variable.program, self), *parts), [self])

    def __setitem__(self, key: Any, value: Any) -> None:
        program = self._variable.program
        updates.set_item(unwrap(program, self), _unwrap_key(self._variable, key), unwrap(program, value))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            "a traced value has no contents yet, so it cannot become an array of NumPy, SciPy, PyTorch or JAX. Do "
            "without the function that converts it. If a real array is on its left, pass that as an argument"
        )

    def __deepcopy__(self, memo: Any) -> Any:
        return make_proxy(Variable(self._variable.program, self._variable.value, self._variable.kind))

    __bool__ = _needs_contents("decide an `if` or a `while`")
    __int__ = __float__ = __complex__ = _needs_contents("become a Python number")
    __index__ = _needs_contents("become a Python number", NoSuchConversion)
    __contains__ = _needs_contents("be searched")
    __reduce_ex__ = _needs_contents("be pickled, or copied other than by its own method")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        program = self._variable.program
        if any(map(_takes_over, operands)):
            return NotImplemented
        if method == "outer" and len(operands) == 2 and not options:
            return ufunc(np.expand_dims(operands[0], tuple(range(-np.ndim(operands[1]), 0))), operands[1])
        if "out" in options and len(options["out"]) == 1:
            options["out"] = options["out"][0]
        # `ndarray + proxy` arrives here as `np.add`. Trace it as the operator, which may mean something else in the
        # proxy's library.
        if ufunc in _OPERATORS and not options and _is_executing(sys._getframe(1), "BINARY_OP", "COMPARE_OP"):
            return (
                _operator(ufunc, True)(self, operands[0])
                if operands[1] is self
                else _operator(ufunc)(self, operands[1])
            )
        if method == "at":
            target, key, *terms = operands
            changed, *unwrapped_terms = (unwrap(program, operand) for operand in (target, *terms))
            return functions.numpy_ufunc(ufunc, method, [changed, _unwrap_key(changed, key), *unwrapped_terms], options)
        return _call(
            program, method, lambda *arguments: functions.numpy_ufunc(ufunc, method, *arguments), operands, options
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.ndim or function is np.shape:
            return self._variable.last_value.ndim if function is np.ndim else shape_of(self._variable)
        program, name = self._variable.program, function.__name__
        if any(map(_takes_over, leaves_of(args))):
            return NotImplemented
        qualified = "numpy.nonzero" if function is np.where and len(args) == 1 else f"{function.__module__}.{name}"
        if spelled := registry.FUNCTIONS.get(qualified):
            return registry.call(f"`{qualified}`", spelled, *args, **kwargs)
        if not functions.is_listed(function):
            return registry.DECOMPOSERS["NumPy's source"](f"`{qualified}`", function, args, kwargs)
        return _call(program, name, lambda *arguments: functions.numpy_function(function, *arguments), args, kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        import torch

        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        decomposed = partial(registry.DECOMPOSERS["Torch"], f"PyTorch's `{name}`", function, args, kwargs)
        traced = next((arg for arg in leaves_of((args, kwargs)) if is_traced(arg)), None)
        if traced is None:
            raise unsupported(f"PyTorch's `{name}`")
        is_method = any(getattr(owner, name, None) == function for owner in (torch, torch.Tensor, torch._C.TensorBase))
        is_known = name in Torch.METHODS or name.endswith("_") and (name[0] != "_" or name in vars(Traced))
        if not args or not isinstance(args[0], torch.Tensor) or not (is_method and is_known):
            return decomposed()
        first = args[0] if is_traced(args[0]) else make_proxy(unwrap(traced._variable.program, args[0]))
        return getattr(first, name)(*args[1:], **kwargs) if hasattr(first, name) else decomposed()


def _class_for(variable: Variable, caller: FrameType) -> type:
    """The class that a proxy reports as its `__class__` to the code in the frame `caller`."""
    # JAX's operators defer to the proxy's reflected ones only if they do not take it for a JAX array.
    if caller.f_globals.get("__name__") == "jax._src.numpy.array_methods":
        return Traced
    cls = type(variable.source)
    if not library_of(cls):  # type: ignore[arg-type]
        cls = type(model_of(variable))
        cls = cupy.class_like(cls) if variable.program.has_cupy else cls
    # Code whose globals are a copy compares the class with a stand-in (see `_outside.intercept`).
    has_stand_ins = type(caller.f_globals) is not dict and _is_executing(caller, "LOAD_ATTR", "LOAD_METHOD")
    return registry.STAND_INS.get(id(cls), (cls, cls))[1] if has_stand_ins else cls


for _name, _ufunc in _BINARY.items():
    setattr(Traced, f"__r{_name}__", _operator(_ufunc, is_reflected=True))
    setattr(Traced, f"__i{_name}__", _in_place(_name, _ufunc))
for _name, _ufunc in (_BINARY | _COMPARISONS_AND_UNARY).items():
    setattr(Traced, f"__{_name}__", _operator(_ufunc))
Traced.__hash__ = None  # type: ignore[assignment, method-assign]


@cache
def _tensor_class() -> Any:
    """The class of proxies for PyTorch's tensors, which is made on first use since PyTorch is optional.

    It must really derive from `torch.Tensor`: PyTorch's C++ treats whatever passes `isinstance` as a tensor in memory.
    """
    import torch

    class TracedTensor(Traced, torch.Tensor):
        __hash__ = object.__hash__

        @classmethod
        def _make(cls, variable: Variable) -> Any:
            return torch.Tensor._make_wrapper_subclass(cls, (), dtype=torch_dtype(variable.last_value.dtype))

        @classmethod
        def __torch_dispatch__(cls, function: Any, *args: Any, **kwargs: Any) -> NoReturn:
            raise unsupported(f"PyTorch's `{function}`")

    return TracedTensor


def stored(array: Any) -> Any:
    """In a jitted function: true where `array` has an entry, even a zero."""
    if not is_traced(array):
        raise TraceError("`stored` takes an array of a jitted function")
    spelling = Spelling("`stored`", np.isfinite, "stored")
    return _call(
        array._variable.program,
        "stored",
        lambda *arguments: dispatch.trace_numpy_function(spelling, *arguments),
        [array],
        {},
    )
