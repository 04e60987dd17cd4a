"""NumPy's rules for the types of results, with `bfloat16` treated as `float16` is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._elements import BFLOAT16, DType
from .value import Value

_HALF = np.dtype(np.float16)
_PYTHON_TYPES: dict[str, Any] = {"b": np.dtype(bool), "i": int, "u": int, "f": float, "c": complex}


def _stand_in(value: Value) -> Any:
    return _PYTHON_TYPES[value.dtype.kind] if value.is_weak else _HALF if value.dtype == BFLOAT16 else value.dtype


def _restored(dtype: DType, values: Sequence[Value]) -> DType:
    dtypes = [value.dtype for value in values]
    if dtype != _HALF or BFLOAT16 not in dtypes:
        return dtype
    return np.dtype(np.float32) if _HALF in dtypes else BFLOAT16


def common_type(values: Sequence[Value]) -> DType:
    samples = [own() if isinstance(own := _stand_in(value), type) else own for value in values]
    return _restored(np.result_type(*samples), values)


def loop_types(ufunc: np.ufunc, values: Sequence[Value]) -> list[DType]:
    """The types in which `ufunc` takes each of the `values`, and then that of its result."""
    are_all_weak = all(value.is_weak for value in values)
    given = [value.dtype if are_all_weak else _stand_in(value) for value in values]
    return [_restored(dtype, values) for dtype in ufunc.resolve_dtypes((*given, None))]
