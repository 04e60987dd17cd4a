"""Traces one operation: decides which library's rules apply, and what kind of array results.

A jitted function must give what the plain function gives, and the libraries disagree on types, shapes and sparsity. So
each operation is first *probed*: run on small real samples of its operands. That gives the result's class, dtype and
layout, and shows whether it is a view. A method in `meanings` then writes the values into the kernel.

If the library refuses, as SciPy does `a + 1`, the probe is repeated on dense NumPy samples. The operation then has
NumPy's meaning, and its result is converted to the operands' library.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._elements import BFLOAT16, DType
from .._libraries import JAX, NUMPY, NUMPY_MATRIX, PYDATA, SCIPY, SCIPY_MATRIX, TORCH, ArrayKind
from .._libraries.layout import Layout
from .._libraries.torch import numpy_dtype
from . import elementwise, registry
from .errors import TraceError, unsupported
from .kinds import pydata_kind, sparse_kind
from .meanings import meanings_for
from .meanings.numpy import REDUCTIONS, Numpy
from .meanings.pydata import Pydata
from .probe import Outcome, probe, variables_in
from .value import Value
from .variable import Alias, Variable, value_of


class Spelling(NamedTuple):
    """An operation as the user wrote it: a particular operator, method or function."""

    # The operation's name in error messages.
    title: str
    # Performs the operation on real arrays.
    plain: Callable[..., Any]
    # The name of the method in `meanings` that traces it, and any arguments that go before the operands.
    meaning: str
    bound: tuple[Any, ...] = ()
    # The value in the samples: 1 so that no divisor is zero, or 0 so that an index is in range.
    sample_value: int = 1
    # Whether the samples tell only the rank of the result, and not which of its sizes are 1.
    resizes: bool = False


class _Interpretation(NamedTuple):
    """One way to read an operation: whose rules apply, and on which samples it is probed."""

    meanings: type[Numpy]
    # Gives the kind of sample to make for an operand.
    kind: Callable[[Variable], ArrayKind]
    # Whether each sample is of its operand's real kind, and not a dense replacement.
    is_exact: bool = False


def _exact(meanings: type[Numpy]) -> _Interpretation:
    return _Interpretation(meanings, lambda variable: variable.kind, True)


def _numpy_kind(variable: Variable, keeps_matrices: bool = False) -> ArrayKind:
    """The dense NumPy kind that replaces `variable`. With `keeps_matrices`, a SciPy matrix becomes an `np.matrix`."""
    library = variable.kind.library
    if library is NUMPY or library is NUMPY_MATRIX:
        return variable.kind
    return ArrayKind(NUMPY_MATRIX if keeps_matrices and library is SCIPY_MATRIX else NUMPY)


_AS_NUMPY = _Interpretation(Numpy, _numpy_kind)


def trace_operator(spelling: Spelling, *operands: Any) -> Variable:
    """Traces an operator or a subscript."""
    variables, function = variables_in(operands, {}), spelling.bound[0] if spelling.bound else None
    program = variables[0].program
    if function is not None and all(variable.kind.is_number for variable in variables):
        values = list(map(value_of, operands))
        # Arithmetic on Python numbers that are known before the kernel runs is left to Python (see `Formula`).
        are_known = all(value.name is None or program.parameter_index(value) is not None for value in values)
        if are_known and not any(isinstance(operand, np.generic) for operand in operands):
            return Variable(program, program.derive(spelling.plain, values), variables[0].kind)
    _refuse_matrix_product(function, operands)
    return _run(spelling, operands, {}, [_exact(meanings_for([variable.kind for variable in variables])), _AS_NUMPY])


def _refuse_matrix_product(function: np.ufunc | None, operands: Sequence[Any]) -> None:
    """Raises where `*` or `**` would be a matrix product, as they are for `np.matrix` and `csr_matrix`."""
    libraries = [
        operand.kind.library if isinstance(operand, Variable) and operand.last_value.ndim else None
        for operand in operands
    ]
    are_matrices = [library is NUMPY_MATRIX or library is SCIPY_MATRIX for library in libraries]
    multiplies = function is np.multiply and any(are_matrices) and None not in libraries and libraries[0] is not SCIPY
    if multiplies or function is np.power and are_matrices[0]:
        raise TraceError(
            "`*` and `**` with a `csr_matrix`, an `np.matrix` or their kin are matrix products. Write `@` for that, and "
            "`.multiply`, `.power` or `np.multiply` to go element by element"
        )


def trace_attribute(name: str, is_in_library: bool, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Traces a method or a property of `args[0]`. `is_in_library` says whether that array's library has it."""
    owner: Variable = args[0]
    meanings, interpretations = meanings_for([owner.kind]), []
    is_property = name in (meanings if is_in_library else Numpy).PROPERTIES

    def plain(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name) if is_property else getattr(array, name)(*args, **kwargs)

    if is_in_library:
        interpretations.append(_exact(meanings))
        # A method that PyTorch lacks for sparse tensors means what it does for dense ones. A call with `axis=` is
        # written for NumPy, and so falls through to NumPy's meaning.
        if owner.kind.layout and owner.kind.library is TORCH and "axis" not in kwargs:
            interpretations.append(_Interpretation(meanings, lambda variable: variable.kind._replace(layout=None)))
    if name in Numpy.METHODS | Numpy.PROPERTIES:
        interpretations.append(_AS_NUMPY)
    return _run(Spelling(f"`.{name}`", plain, name, sample_value=int(name != "take")), args, kwargs, interpretations)


def trace_numpy_function(spelling: Spelling, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Variable:
    """Traces one of NumPy's functions, which has NumPy's meaning whichever library the operands are from."""
    are_all_numpy = all(variable.kind == _numpy_kind(variable) for variable in variables_in(args, kwargs))
    # NumPy delegates a reduction to the array's method, so reducing a `csr_matrix` gives a row or a column matrix.
    fallback = _Interpretation(Numpy, partial(_numpy_kind, keeps_matrices=spelling.meaning in REDUCTIONS))
    return _run(spelling, args, kwargs, [*[_exact(Numpy)] * are_all_numpy, fallback])


def _sampler(interpretation: _Interpretation, sample_value: int) -> Callable[[Variable], Any]:
    def sample(variable: Variable) -> Any:
        dtype = variable.last_value.dtype
        # Under NumPy's meaning, `bfloat16` follows the rules of `float16`.
        uses_float16 = dtype == BFLOAT16 and interpretation.meanings is Numpy and not interpretation.is_exact
        return interpretation.kind(variable).sample(
            np.dtype("f2") if uses_float16 else dtype, variable.last_value.shape, sample_value
        )

    return sample


def _with_numpy_types(arg: Any) -> Any:
    """Converts a `torch.dtype` to NumPy's, and leaves any other argument as it is."""
    return numpy_dtype(arg) if type(arg).__module__ == "torch" and type(arg).__name__ == "dtype" else arg


def _run(
    spelling: Spelling, args: Sequence[Any], kwargs: Mapping[str, Any], interpretations: Sequence[_Interpretation]
) -> Any:
    """Traces the operation under the first of the `interpretations` whose probe succeeds."""
    errors, variables = [], variables_in(args, kwargs)
    # pydata/sparse would compile each operation in order to run it, and follows NumPy anyway.
    if any(variable.kind.library is PYDATA for variable in variables):
        interpretations = [_Interpretation(Pydata, _numpy_kind)]
    for interpretation in interpretations:
        if interpretation.meanings is Numpy:
            args = list(map(_with_numpy_types, args))
            kwargs = {name: _with_numpy_types(arg) for name, arg in kwargs.items()}
        outcome = probe(spelling.plain, args, kwargs, _sampler(interpretation, spelling.sample_value))
        if isinstance(outcome, Outcome):
            return _Operation(spelling, args, kwargs, interpretation, outcome).result()
        errors.append(outcome)
    # Every probe failed. Prefer the error from `meanings`, if it raises one: it has the real shapes, not the samples'.
    _Operation(spelling, args, kwargs, interpretations[0], None).evaluate()
    raise errors[0]


# The meanings that give a Python number in some libraries.
_COUNTS = ("argmax", "argmin", "count_nonzero", "getnnz")


class _Operation:
    """One operation under one interpretation. `outcome` is what the probe found, or `None` if the probe failed."""

    def __init__(
        self,
        spelling: Spelling,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        interpretation: _Interpretation,
        outcome: Outcome | None,
    ) -> None:
        self._spelling, self._interpretation, self._outcome = spelling, interpretation, outcome
        self._args, self._kwargs = args, kwargs
        self._variables = variables_in(args, kwargs)
        self._program = self._variables[0].program
        # Whether the probe's dtype is used. Replacement NumPy samples give only the shape; the dtype then comes from
        # `promotion`, which knows `bfloat16`.
        self._uses_probed_type = interpretation.is_exact or interpretation.meanings is not Numpy
        # Where the library cannot say whether the result is sparse, it is sparse if it is 0 outside the operands'
        # patterns.
        has_fill_value = any(variable.pattern_kind and not variable.kind.layout for variable in self._variables)
        self._follows_pattern = has_fill_value or not interpretation.is_exact
        # The operands' present values, kept so that a view can be recomputed after its base has changed.
        self._values = {variable: variable.value for variable in self._variables}

    def evaluate(self) -> Any:
        """Calls the method in `meanings`, which adds the operation to the program, and returns its value."""

        def to_value(arg: Any) -> Any:
            return self._values[arg] if isinstance(arg, Variable) else arg

        spelling, meanings = self._spelling, self._interpretation.meanings
        instance = meanings(self._program, self._outcome if self._uses_probed_type else None, self._promoted_type)
        args = [instance, *spelling.bound, *map(to_value, self._args)]
        kwargs = {name: to_value(arg) for name, arg in self._kwargs.items()}
        return registry.call(spelling.title, getattr(meanings, spelling.meaning), *args, **kwargs)

    def _promoted_type(self) -> DType | None:
        """The type to which the library promotes the two operands, found by probing their product."""
        dense = _Interpretation(
            self._interpretation.meanings,
            lambda variable: self._interpretation.kind(variable)._replace(layout=None),
            True,
        )
        outcome = probe(operator.mul, self._args, {}, _sampler(dense, 1))
        return outcome.dtype if isinstance(outcome, Outcome) else None

    def result(self) -> Any:
        """Traces the operation, and returns its variable or its tuple of variables."""
        outcome = self._outcome
        assert outcome
        if (
            outcome.kind is None
            or outcome.kind.is_number
            and self._spelling.meaning not in _COUNTS
            and not all(variable.kind.is_scalar for variable in self._variables)
        ):
            self.evaluate()
            raise TraceError(f"{self._spelling.title} of these operands gives no array in their library")
        computed = self.evaluate()
        if isinstance(computed, tuple):
            return self._wrap_tuple(computed)
        if outcome.is_base and self._interpretation.is_exact and not self._spelling.resizes:
            return outcome.base
        value, kind = self._conform(computed)
        is_view = outcome.base is not None and kind.library is not JAX
        variable = Variable(self._program, value, kind, self._alias() if is_view else None)
        if kind.layout is None and value.name and value.fill_value is not None:
            variable.pattern_kind = sparse_kind(self._variables, value)
        return variable

    def _wrap_tuple(self, computed: tuple[Any, ...]) -> Any:
        """Wraps PyTorch's `(values, indices)`. The probe describes only the values."""
        value, kind = self._conform(computed[0])
        return type(computed)([Variable(self._program, item, kind) for item in (value, *computed[1:])])

    def _alias(self) -> Alias:
        """Describes the result as a view, which repeats this operation whenever its base has a new value."""
        assert self._outcome and self._outcome.base
        base = self._outcome.base

        def read(value: Value) -> Value:
            self._values[base] = value
            return self._conform(self.evaluate())[0]

        key = [self._values[arg] if isinstance(arg, Variable) else arg for arg in self._args[1:]]
        return Alias(base, read, key if self._spelling.meaning == "getitem" else None)

    def _conform(self, value: Value) -> tuple[Value, ArrayKind]:
        """Gives `value` the rank, dtype and sparsity that the library's result has, and returns it with its kind."""
        outcome = self._outcome
        assert outcome and outcome.kind and outcome.dtype is not None
        if outcome.kind.library is NUMPY_MATRIX and value.ndim > 2:
            raise unsupported("an `np.matrix` of more than two dimensions; use an array")
        value = self._with_rank_of(value, outcome.shape)
        if self._uses_probed_type:
            value = elementwise.astype(self._program, value, outcome.dtype)
        is_an_element = self._spelling.meaning == "getitem" and not value.ndim
        if not is_an_element and (kind := pydata_kind(self._variables, value)):
            return value, kind
        if self._interpretation.is_exact and outcome.kind.layout and value.ndim:
            kind, drops = outcome.kind, outcome.drops_zeros
        elif self._follows_pattern and value.ndim and (value.is_sparse or self._bounds_a_sparse_array()):
            kind = sparse_kind(self._variables, value)
            if (drops := self._scipy_would_drop(value, kind)) and kind.layout and kind.layout.name in ("bsr", "dia"):
                kind = kind._replace(layout=Layout("csr"))
        else:
            has_fill_value = self._follows_pattern and value.fill_value is not None and value.ndim
            value = value if has_fill_value else value.as_dense()
            return replace(value, is_weak=outcome.kind.is_number), self._dense_kind(value)
        return (replace(value, drops_zeros=True, mask=None) if drops else value), kind

    def _bounds_a_sparse_array(self) -> bool:
        """Whether this is the minimum or the maximum of a sparse array and a scalar argument.

        The result is sparse, as that of SciPy's own methods is. For most scalars, it has only the array's entries.
        """
        function = self._spelling.bound[0] if self._spelling.meaning == "ufunc" else None
        arrays = [value for value in self._values.values() if value.ndim]
        has_scalar_argument = any(value.name and not value.ndim for value in self._values.values())
        return function in (np.minimum, np.maximum) and has_scalar_argument and all(a.is_sparse for a in arrays)

    def _with_rank_of(self, value: Value, shape: Sequence[int]) -> Value:
        """Adds axes of size 1 to match the probe's `shape`.

        The matrix classes keep such axes where NumPy drops them.
        """
        has_same_ones = [size == 1 for size in value.shape] == [size == 1 for size in shape]
        if has_same_ones or self._spelling.resizes and value.ndim == len(shape):
            return value
        axes = [axis for axis, size in enumerate(value.shape) if size != 1]
        if len(axes) != sum(size != 1 for size in shape) or len(shape) != 2 or len(axes) > 1:
            raise unsupported(f"{self._spelling.title} here, where its library gives another shape than NumPy does")
        return value.view([None if size == 1 else axes[0] for size in shape])

    def _dense_kind(self, value: Value) -> ArrayKind:
        assert self._outcome and self._outcome.kind
        kind = self._outcome.kind
        if kind.library is TORCH or kind.library is JAX:
            return kind._replace(layout=None)
        winners = (variable.kind.library for variable in self._variables if variable.kind.library in (TORCH, JAX))
        if winner := next(winners, None):
            return ArrayKind(winner)
        # Where SciPy's matrices give an `np.matrix`, CuPy's give a plain array.
        if kind.library is NUMPY_MATRIX and self._program.has_cupy:
            return ArrayKind(NUMPY)
        return ArrayKind.in_library(kind.library, None, value.ndim) if kind.layout else kind

    def _scipy_would_drop(self, value: Value, kind: ArrayKind) -> bool:
        """Whether SciPy would remove the result's zeros.

        It does so after a comparison, a minimum, a maximum, and an operation on two sparse arrays.
        """
        name = self._spelling.meaning
        if kind.library is not SCIPY and kind.library is not SCIPY_MATRIX or name == "where":
            return False
        function = self._spelling.bound[0] if name in ("operator", "ufunc") else None
        if function and (value.dtype.kind == "b" or function in (np.minimum, np.maximum)):
            return True
        return sum(isinstance(arg, Variable) and arg.kind.layout is not None for arg in self._args) > 1
