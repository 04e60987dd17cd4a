"""One operation on traced arrays: whose meaning it has, and what kind of array comes of it.

The operands' library is asked first. Where it would refuse, the operation has NumPy's meaning on dense operands, and the
result goes to the operands' library.
"""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._elements import BFLOAT16, DType
from .._libraries import JAX, NUMPY, NUMPY_MATRIX, SCIPY, SCIPY_MATRIX, TORCH, Kind
from .._libraries.layout import Layout
from .._libraries.torch import numpy_dtype
from . import elementwise
from .errors import TraceError, unsupported
from .meanings import meanings_for
from .meanings.numpy import REDUCTIONS, Numpy
from .probe import Outcome, probe, variables_in
from .value import Value
from .variable import Alias, Variable, value_of


class Spelling(NamedTuple):
    # As the user wrote it, for messages.
    title: str
    # The same on real arrays.
    plain: Callable[..., Any]
    # The name of the method in `meanings`, and any arguments that come before the operands.
    meaning: str
    bound: tuple[Any, ...] = ()
    # What samples hold. An index must be in range, and a divisor must not be zero.
    fill: int = 1


class _Attempt(NamedTuple):
    meanings: type[Numpy]
    # The kind of the sample for each operand.
    kind: Callable[[Variable], Kind]
    # Whether the samples are the operands' own, and not dense ones that stand for them.
    is_exact: bool = False


def _exact(meanings: type[Numpy]) -> _Attempt:
    return _Attempt(meanings, lambda own: own.kind, True)


def _as_numpys(variable: Variable, keeps_matrices: bool = False) -> Kind:
    library = variable.kind.library
    if library is NUMPY or library is NUMPY_MATRIX:
        return variable.kind
    return Kind(NUMPY_MATRIX if keeps_matrices and library is SCIPY_MATRIX else NUMPY)


_AS_NUMPY = _Attempt(Numpy, _as_numpys)


def of_operator(spelling: Spelling, *operands: Any) -> Variable:
    """An operator or a subscript."""
    variables, function = variables_in(operands, {}), spelling.bound[0] if spelling.bound else None
    program = variables[0].program
    if function is not None and all(own.kind.is_number for own in variables):
        values = list(map(value_of, operands))
        # Python itself computes with the numbers that it knows before the kernel runs.
        are_known = all(own.name is None or program.number_of(own) is not None for own in values)
        if are_known and not any(isinstance(own, np.generic) for own in operands):
            return Variable(program, program.derive(spelling.plain, values), variables[0].kind)
    _refuse_matrix_product(function, operands)
    return _run(spelling, operands, {}, [_exact(meanings_for([own.kind for own in variables])), _AS_NUMPY])


def _refuse_matrix_product(function: np.ufunc | None, operands: Sequence[Any]) -> None:
    libraries = [own.kind.library if isinstance(own, Variable) and own.outline.ndim else None for own in operands]
    are_matrices = [own is NUMPY_MATRIX or own is SCIPY_MATRIX for own in libraries]
    multiplies = function is np.multiply and any(are_matrices) and None not in libraries and libraries[0] is not SCIPY
    if multiplies or function is np.power and are_matrices[0]:
        raise TraceError(
            "`*` and `**` with a `csr_matrix`, an `np.matrix` or their kin are matrix products. Write `@` for that, and "
            "`.multiply`, `.power` or `np.multiply` to go element by element"
        )


def of_attribute(name: str, is_own: bool, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A method or a property of the first of the `args`, whose library has it if it `is_own`."""
    owner: Variable = args[0]
    meanings, attempts = meanings_for([owner.kind]), []
    is_property = name in (meanings if is_own else Numpy).PROPERTIES

    def plain(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name) if is_property else getattr(array, name)(*args, **kwargs)

    if is_own:
        attempts.append(_exact(meanings))
        # What PyTorch has not built for sparse tensors means what it does for dense ones, unless it is in NumPy's words.
        if owner.kind.layout and owner.kind.library is TORCH and "axis" not in kwargs:
            attempts.append(_Attempt(meanings, lambda own: own.kind._replace(layout=None)))
    if name in Numpy.METHODS | Numpy.PROPERTIES:
        attempts.append(_AS_NUMPY)
    return _run(Spelling(f"`.{name}`", plain, name, fill=int(name != "take")), args, kwargs, attempts)


def of_numpy(spelling: Spelling, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Variable:
    """One of NumPy's functions, which has NumPy's meaning for any library's arrays."""
    are_numpys = all(own.kind == _as_numpys(own) for own in variables_in(args, kwargs))
    # NumPy leaves a reduction to the array's method, so that of a `csr_matrix` is a row or a column.
    fallback = _Attempt(Numpy, partial(_as_numpys, keeps_matrices=spelling.meaning in REDUCTIONS))
    return _run(spelling, args, kwargs, [*[_exact(Numpy)] * are_numpys, fallback])


def _sampler(attempt: _Attempt, fill: int) -> Callable[[Variable], Any]:
    def sample(variable: Variable) -> Any:
        dtype = variable.outline.dtype
        # NumPy's meaning takes `bfloat16` as it does `float16`.
        stands_in = dtype == BFLOAT16 and attempt.meanings is Numpy and not attempt.is_exact
        return attempt.kind(variable).sample(np.dtype("f2") if stands_in else dtype, variable.outline.shape, fill)

    return sample


def _with_numpy_types(own: Any) -> Any:
    return numpy_dtype(own) if type(own).__module__ == "torch" and type(own).__name__ == "dtype" else own


def _run(spelling: Spelling, args: Sequence[Any], kwargs: Mapping[str, Any], attempts: Sequence[_Attempt]) -> Any:
    errors = []
    for attempt in attempts:
        if attempt.meanings is Numpy:
            args = list(map(_with_numpy_types, args))
            kwargs = {name: _with_numpy_types(own) for name, own in kwargs.items()}
        outcome = probe(spelling.plain, args, kwargs, _sampler(attempt, spelling.fill))
        if isinstance(outcome, Outcome):
            return _Operation(spelling, args, kwargs, attempt, outcome).result()
        errors.append(outcome)
    # Our own error, if there is one, has the real shapes in it.
    _Operation(spelling, args, kwargs, attempts[0], None).evaluate()
    raise errors[0]


_signature = cache(inspect.signature)


class _Operation:
    def __init__(
        self,
        spelling: Spelling,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        attempt: _Attempt,
        outcome: Outcome | None,
    ) -> None:
        self._spelling, self._attempt, self._outcome = spelling, attempt, outcome
        self._args, self._kwargs = args, kwargs
        self._variables = variables_in(args, kwargs)
        self._program = self._variables[0].program
        # Dense samples of NumPy's give a shape, but the type follows from our own rules, which know `bfloat16`.
        self._has_type = attempt.is_exact or attempt.meanings is not Numpy
        # Where no library says whether the result is sparse, it is if the operands' patterns bound it.
        is_filled = any(own.pattern_kind and not own.kind.layout for own in self._variables)
        self._follows_pattern = is_filled or not attempt.is_exact
        # The operands as they are now, so that a view can be worked out again once its base has changed.
        self._values = {own: own.value for own in self._variables}

    def evaluate(self) -> Any:
        def valued(own: Any) -> Any:
            return self._values[own] if isinstance(own, Variable) else own

        spelling, meanings = self._spelling, self._attempt.meanings
        step = meanings(self._program, self._outcome if self._has_type else None, self._promoted)
        args = [step, *spelling.bound, *map(valued, self._args)]
        kwargs = {name: valued(own) for name, own in self._kwargs.items()}
        meaning = getattr(meanings, spelling.meaning)
        signature = _signature(meaning)
        kwargs = {name: own for name, own in kwargs.items() if own is not None or name in signature.parameters}
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            unknown = [f"`{name}=`" for name in kwargs if name not in signature.parameters]
            raise unsupported(f"{spelling.title} with {unknown[0] if unknown else 'these arguments'}") from None
        return meaning(*args, **kwargs)

    def _promoted(self) -> DType | None:
        dense = _Attempt(self._attempt.meanings, lambda own: self._attempt.kind(own)._replace(layout=None), True)
        outcome = probe(operator.mul, self._args, {}, _sampler(dense, 1))
        return outcome.dtype if isinstance(outcome, Outcome) else None

    def result(self) -> Any:
        outcome = self._outcome
        assert outcome
        if outcome.kind is None or outcome.kind.is_number and not all(own.kind.is_scalar for own in self._variables):
            self.evaluate()
            raise TraceError(f"{self._spelling.title} of these operands gives no array in their library")
        computed = self.evaluate()
        if isinstance(computed, tuple):
            return self._several(computed)
        if outcome.is_base and self._attempt.is_exact:
            return outcome.base
        value, kind = self._finished(computed)
        is_view = outcome.base is not None and kind.library is not JAX
        variable = Variable(self._program, value, kind, self._alias() if is_view else None)
        if kind.layout is None and value.name and value.fill is not None:
            variable.pattern_kind = self._sparse_kind(value)
        return variable

    def _several(self, computed: tuple[Any, ...]) -> Any:
        """All but the first are the reasons why they cannot be read."""
        value, kind = self._finished(computed[0])
        rest = [Variable(self._program, replace(value, dtype=np.dtype(np.int64)), kind) for _ in computed[1:]]
        for variable, fault in zip(rest, computed[1:]):
            variable.fault = fault
        return type(computed)((Variable(self._program, value, kind), *rest))

    def _alias(self) -> Alias:
        assert self._outcome and self._outcome.base
        base = self._outcome.base

        def read(value: Value) -> Value:
            self._values[base] = value
            return self._finished(self.evaluate())[0]

        key = [self._values[own] if isinstance(own, Variable) else own for own in self._args[1:]]
        return Alias(base, read, key if self._spelling.meaning == "getitem" else None)

    def _finished(self, value: Value) -> tuple[Value, Kind]:
        """`value` with the shape and the type that the library gives it, and its kind."""
        outcome = self._outcome
        assert outcome and outcome.kind and outcome.dtype is not None
        if outcome.kind.library is NUMPY_MATRIX and value.ndim > 2:
            raise unsupported("an `np.matrix` of more than two dimensions; use an array")
        value = self._with_rank_of(value, outcome.shape)
        if self._has_type:
            value = elementwise.astype(self._program, value, outcome.dtype)
        if self._attempt.is_exact and outcome.kind.layout and value.ndim:
            kind, drops = outcome.kind, outcome.drops_zeros
        elif self._follows_pattern and value.is_sparse and value.ndim:
            kind = self._sparse_kind(value)
            if (drops := self._scipy_would_drop(value, kind)) and kind.layout and kind.layout.name in ("bsr", "dia"):
                kind = kind._replace(layout=Layout("csr"))
        else:
            is_filled = self._follows_pattern and value.fill is not None and value.ndim
            value = value if is_filled else value.as_dense()
            return replace(value, is_weak=outcome.kind.is_number), self._dense_kind(value)
        return (replace(value, drops_zeros=True, mask=None) if drops else value), kind

    def _with_rank_of(self, value: Value, shape: Sequence[int]) -> Value:
        """A matrix class keeps axes of size 1 where NumPy has none."""
        if [size == 1 for size in value.shape] == [size == 1 for size in shape]:
            return value
        axes = [axis for axis, size in enumerate(value.shape) if size != 1]
        if len(axes) != sum(size != 1 for size in shape) or len(shape) != 2 or len(axes) > 1:
            raise unsupported(f"{self._spelling.title} here, where its library gives another shape than NumPy does")
        return value.view([None if size == 1 else axes[0] for size in shape])

    def _dense_kind(self, value: Value) -> Kind:
        assert self._outcome and self._outcome.kind
        kind = self._outcome.kind
        if kind.library is TORCH or kind.library is JAX:
            return kind._replace(layout=None)
        winners = (own.kind.library for own in self._variables if own.kind.library in (TORCH, JAX))
        if winner := next(winners, None):
            return Kind(winner)
        return Kind.in_library(kind.library, None, value.ndim) if kind.layout else kind

    def _sparse_kind(self, value: Value) -> Kind:
        """In the library of the first sparse operand, and with its batches or dense dimensions."""
        leader = next((own for own in self._variables if own.pattern_kind), self._variables[0])
        library, layout, *_ = leader.pattern_kind or leader.kind
        if not layout or leader.outline.ndim != value.ndim or layout.is_plain and library is not JAX:
            is_same = layout and value.suited_format() and value.suited_format() == leader.outline.suited_format()
            layout = layout if is_same else Layout.nearest(value.sparse_format(), value.ndim)
        return Kind.in_library(library, layout, value.ndim)

    def _scipy_would_drop(self, value: Value, kind: Kind) -> bool:
        """It drops the zeros of a comparison, a minimum, a maximum, and an operation on two sparse arrays."""
        name = self._spelling.meaning
        if kind.library is not SCIPY and kind.library is not SCIPY_MATRIX or name == "where":
            return False
        function = self._spelling.bound[0] if name in ("operator", "ufunc") else None
        if function and (value.dtype.kind == "b" or function in (np.minimum, np.maximum)):
            return True
        return sum(isinstance(own, Variable) and own.kind.layout is not None for own in self._args) > 1
