"""The stand-in for an array. It only unwraps operands into variables, and wraps what comes of them."""

import dis
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from .._libraries import SCIPY, SCIPY_MATRIX, TORCH, library_of
from .._libraries.torch import torch_dtype
from .._tensor import Tensor
from . import dispatch, functions, updates
from .attributes import Method, attribute, model_of, shape_of
from .dispatch import Spelling
from .errors import NoSuchConversion, TraceError, no_contents, unsupported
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
_OTHERS = {
    **COMPARISONS,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_OPERATORS = {
    ufunc: Spelling(f"the operator `{name}`", getattr(operator, f"__{name}__"), "operator", (ufunc,))
    for name, ufunc in (_BINARY | _OTHERS).items()
}

# To these, a list or a tuple is axes and not an array.
_TAKE_AXES = {*REDUCTIONS, "amax", "amin", "expand_dims", "permute", "reduce", "tensordot", "transpose"}

# What `hasattr` is asked about, among the special methods that every stand-in has.
_PROTOCOLS = {"__getitem__", "__iter__", "__len__", "__matmul__"}


def is_traced(value: Any) -> bool:
    """Whether `value` stands in for an array in a function that is being traced."""
    return issubclass(type(value), Traced)


def stand_in(variable: Variable) -> "Traced":
    traced = _tensor_class()._make(variable) if variable.kind.library is TORCH else object.__new__(Traced)
    object.__setattr__(traced, "_variable", variable)
    return traced


def unwrapped(program: Program, operand: Any, lists_are_arrays: bool = True) -> Any:
    """A variable for an array, traced or not. Anything else stays as it is."""
    if is_traced(operand):
        if operand._variable.program is not program or not program.is_open:
            raise TraceError("a traced array has been used outside the call that made it")
        return operand._variable
    if isinstance(operand, list | tuple | range):
        return Variable.captured(program, operand) if lists_are_arrays else operand
    is_array = type(operand) is Tensor or library_of(type(operand)) is not None  # type: ignore[arg-type]
    return Variable.captured(program, operand) if is_array and not is_real_number(operand) else operand


def _wrapped(result: Any, operands: Sequence[Any] = ()) -> Any:
    if isinstance(result, Variable):
        same = [own for own in operands if is_traced(own) and own._variable is result]
        return same[0] if same else stand_in(result)
    if isinstance(result, tuple) and result and isinstance(result[0], Variable):
        return type(result)(tuple(map(stand_in, result)))
    return result


def _call(program: Program, name: str, work: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What `work` makes of the arguments of the function `name`, unwrapped."""

    def operand(place: int | str, own: Any) -> Any:
        if name == "take" and place in (1, "indices") and not is_traced(own) and np.ndim(own) == 0:
            return Variable.captured(program, np.asarray(own))
        return unwrapped(program, own, name not in _TAKE_AXES or name == "tensordot" and place in (0, 1))

    keywords = {key: operand(key, own) for key, own in kwargs.items()}
    return _wrapped(work([operand(*own) for own in enumerate(args)], keywords), [*args, *kwargs.values()])


def _key(array: Variable, key: Any) -> list[Any]:
    if array.kind.library is TORCH and type(key) is list and not all(type(own) is int for own in key):
        raise TraceError("PyTorch may take a list of subscripts for a tuple; write a tuple, or make it a tensor")
    program, parts = array.program, key if issubclass(type(key), tuple) else [key]
    # An integer that is known now picks a view.
    return [own if not is_traced(own) and _is_integer(own) else unwrapped(program, own) for own in parts]


def _is_integer(own: Any) -> bool:
    return getattr(own, "ndim", 0) == 0 and hasattr(own, "__index__")


def _is_doing(frame: FrameType | None, *instructions: str) -> bool:
    """Whether the code in `frame` is at one of these bytecode instructions."""
    if frame is None:
        return False
    code, place = frame.f_code.co_code, frame.f_lasti
    while dis.opname[code[place]] == "CACHE":
        place -= 2
    return dis.opname[code[place]] in instructions


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Traced", *other: Any) -> Any:
        operands = (*other, self) if is_reflected else (self, *other)
        return _call(
            self._variable.program, "", lambda args, _: dispatch.of_operator(_OPERATORS[ufunc], *args), operands, {}
        )

    return method


def _in_place(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
    def work(args: Sequence[Any], _: Any) -> Variable:
        plain, spelling = getattr(operator, f"__i{name}__"), _OPERATORS[ufunc]
        return updates.in_place(plain, lambda: dispatch.of_operator(spelling, *args), spelling.title, args, {})

    return lambda self, other: _call(self._variable.program, "", work, (self, other), {})


def _unknown(what: str, error: type[TraceError] = TraceError) -> Callable[..., NoReturn]:
    def method(self: "Traced", *args: Any, **kwargs: Any) -> NoReturn:
        raise error(no_contents(what))

    return method


class Traced:
    """What a jitted function sees in place of an array. It passes for one of that array's class."""

    _variable: Variable

    # So that SciPy's operators leave the work to ours.
    __array_priority__ = 100.0

    def __getattribute__(self, name: str) -> Any:
        if name == "_variable" or name.startswith("__") and name != "__class__" and name not in _PROTOCOLS:
            return object.__getattribute__(self, name)
        variable, caller = self._variable, sys._getframe(1)
        if name == "__class__":
            return _class_for(variable, caller)
        if name in _PROTOCOLS:
            getattr(model_of(variable), name)
            return object.__getattribute__(self, name)
        found = attribute(variable, name, lambda: _is_doing(caller, "LOAD_ATTR", "LOAD_METHOD"))
        if type(found) is Method:
            return lambda *args, **kwargs: _call(
                variable.program, name, lambda args, kwargs: found.call(*args, **kwargs), (self, *args), kwargs
            )
        return _wrapped(found, [self])

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        updates.require_permission(self._variable)
        raise unsupported(f"an assignment to `.{name}` of an array")

    def __len__(self) -> int:
        if self._variable.kind.library in (SCIPY, SCIPY_MATRIX):
            raise NoSuchConversion("the length of one of SciPy's sparse arrays is ambiguous; use `shape[0]` or `nnz`")
        if not self._variable.outline.ndim:
            raise NoSuchConversion("a traced scalar has no length, and cannot be an element of a new array")
        return shape_of(self._variable)[0]

    def __iter__(self) -> Iterator[Any]:
        if not self._variable.outline.ndim:
            raise TypeError("a scalar cannot be iterated over")
        return (self[row] for row in range(shape_of(self._variable)[0]))

    def __repr__(self) -> str:
        return repr(self._variable)

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __getitem__(self, key: Any) -> Any:
        variable = self._variable
        parts = _key(variable, key)

        def plain(array: Any, *sampled: Any) -> Any:
            # The samples are too small for the integers.
            own = [
                0 if part is given and _is_integer(part) and type(part) is not bool else part
                for part, given in zip(sampled, parts)
            ]
            return array[tuple(own) if issubclass(type(key), tuple) else own[0]]

        spelling = Spelling("this subscript", plain, "getitem", fill=0)
        return _wrapped(dispatch.of_operator(spelling, unwrapped(variable.program, self), *parts), [self])

    def __setitem__(self, key: Any, value: Any) -> None:
        program = self._variable.program
        updates.set_item(unwrapped(program, self), _key(self._variable, key), unwrapped(program, value))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            "a traced value has no contents yet, so it cannot become an array of NumPy, SciPy, PyTorch or JAX. Leave out "
            "`np.asarray` and its kin. If an array that the function makes or reads is on its left, pass that as an argument"
        )

    def __deepcopy__(self, memo: Any) -> Any:
        return stand_in(Variable(self._variable.program, self._variable.value, self._variable.kind))

    __bool__ = _unknown("decide an `if` or a `while`")
    __int__ = __float__ = __complex__ = _unknown("become a Python number")
    __index__ = _unknown("become a Python number", NoSuchConversion)
    __contains__ = _unknown("be searched")
    __reduce_ex__ = _unknown("be pickled, or copied other than by its own method")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        program = self._variable.program
        if "out" in options and len(options["out"]) == 1:
            options["out"] = options["out"][0]
        # The operators of NumPy's own arrays and numbers come this way too.
        if ufunc in _OPERATORS and not options and _is_doing(sys._getframe(1), "BINARY_OP", "COMPARE_OP"):
            return (
                _operator(ufunc, True)(self, operands[0])
                if operands[1] is self
                else _operator(ufunc)(self, operands[1])
            )
        if method == "at":
            target, key, *terms = operands
            changed, *rest = (unwrapped(program, own) for own in (target, *terms))
            return functions.numpy_ufunc(ufunc, method, [changed, _key(changed, key), *rest], options)
        return _call(program, method, lambda *own: functions.numpy_ufunc(ufunc, method, *own), operands, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.ndim or function is np.shape:
            return self._variable.outline.ndim if function is np.ndim else shape_of(self._variable)
        program, name = self._variable.program, function.__name__
        return _call(program, name, lambda *own: functions.numpy_function(function, *own), args, kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        import torch

        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        traced = next((own for own in _flattened([*args, *kwargs.values()]) if is_traced(own)), None)
        is_method = any(getattr(owner, name, None) == function for owner in (torch, torch.Tensor, torch._C.TensorBase))
        is_known = name in Torch.METHODS or name.endswith("_") and (name[0] != "_" or name in vars(Traced))
        if traced is None or not args or not isinstance(args[0], torch.Tensor) or not (is_method and is_known):
            raise unsupported(f"PyTorch's `{name}`")
        first = args[0] if is_traced(args[0]) else stand_in(unwrapped(traced._variable.program, args[0]))
        return getattr(first, name)(*args[1:], **kwargs)


def _flattened(operands: Sequence[Any]) -> Iterator[Any]:
    for own in operands:
        yield from _flattened(own) if type(own) in (list, tuple) else [own]


def _class_for(variable: Variable, caller: FrameType) -> type:
    # JAX's operators leave the work to ours only if they do not take the stand-in for an array.
    if caller.f_globals.get("__name__") == "jax._src.numpy.array_methods":
        return Traced
    source = variable.source
    return type(source if library_of(type(source)) else model_of(variable))  # type: ignore[arg-type]


for _name, _ufunc in _BINARY.items():
    setattr(Traced, f"__r{_name}__", _operator(_ufunc, is_reflected=True))
    setattr(Traced, f"__i{_name}__", _in_place(_name, _ufunc))
for _name, _ufunc in (_BINARY | _OTHERS).items():
    setattr(Traced, f"__{_name}__", _operator(_ufunc))
Traced.__hash__ = None  # type: ignore[assignment, method-assign]


@cache
def _tensor_class() -> Any:
    """PyTorch's C++ takes whatever passes `isinstance` for a tensor in memory, so its stand-ins must really be ones."""
    import torch

    class TracedTensor(Traced, torch.Tensor):
        __hash__ = object.__hash__

        @classmethod
        def _make(cls, variable: Variable) -> Any:
            return torch.Tensor._make_wrapper_subclass(cls, (), dtype=torch_dtype(variable.outline.dtype))

        @classmethod
        def __torch_dispatch__(cls, function: Any, *args: Any, **kwargs: Any) -> NoReturn:
            raise unsupported(f"PyTorch's `{function}`")

    return TracedTensor


def stored(array: Any) -> Any:
    """In a jitted function: true where `array` has an entry, even a zero."""
    if not is_traced(array):
        raise TraceError("`stored` takes an array of a jitted function")
    spelling = Spelling("`stored`", np.isfinite, "stored")
    return _call(array._variable.program, "stored", lambda *own: dispatch.of_numpy(spelling, *own), [array], {})
