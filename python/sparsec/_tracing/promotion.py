"""NumPy's rules for type promotion, extended so that `bfloat16` behaves as `float16` does.

They apply where no probe gives the type: in intermediate steps, and in operations that the operands' library refuses.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._elements import BFLOAT16, DType
from .value import Value

_HALF = np.dtype(np.float16)
_PYTHON_TYPES: dict[str, Any] = {"b": np.dtype(bool), "i": int, "u": int, "f": float, "c": complex}


def _type_for_numpy(value: Value) -> Any:
    """The type to give NumPy for `value`: a Python type if it is weak, and `float16` in place of `bfloat16`."""
    return _PYTHON_TYPES[value.dtype.kind] if value.is_weak else _HALF if value.dtype == BFLOAT16 else value.dtype


def _restore_bfloat16(dtype: DType, values: Sequence[Value]) -> DType:
    """Undoes the replacement of `bfloat16` in the result type `dtype`. A mix of the two half types gives `float32`."""
    dtypes = [value.dtype for value in values]
    if dtype != _HALF or BFLOAT16 not in dtypes:
        return dtype
    return np.dtype(np.float32) if _HALF in dtypes else BFLOAT16


def common_type(values: Sequence[Value]) -> DType:
    samples = [
        numpy_type() if isinstance(numpy_type := _type_for_numpy(value), type) else numpy_type for value in values
    ]
    return _restore_bfloat16(np.result_type(*samples), values)


def loop_types(ufunc: np.ufunc, values: Sequence[Value]) -> list[DType]:
    """The types in which `ufunc` takes each of the `values`, followed by the type of its result."""
    are_all_weak = all(value.is_weak for value in values)
    input_types = [value.dtype if are_all_weak else _type_for_numpy(value) for value in values]
    return [_restore_bfloat16(dtype, values) for dtype in ufunc.resolve_dtypes((*input_types, None))]
