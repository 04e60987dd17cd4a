"""Maps the element types of the `.sparse` language (`f32`, `i64`, ...) to NumPy's dtypes and back.

The package uses NumPy's dtypes for the arrays of every library, with `ml_dtypes` supplying `bfloat16`. Note that
`bfloat16.kind` is "V", not "f".
"""

from typing import Any

import ml_dtypes
import numpy as np

DType = np.dtype[Any]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)

DTYPES: dict[str, DType] = {
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "bf16": BFLOAT16,
    "c64": np.dtype(np.complex64),
    "c128": np.dtype(np.complex128),
    "bool": np.dtype(bool),
}

_ELEMENTS = {dtype: name for name, dtype in DTYPES.items()}


def element_of(dtype: Any) -> str:
    """The language's name for `dtype`, such as "f32"."""
    try:
        return _ELEMENTS[np.dtype(dtype)]
    except KeyError:
        raise TypeError(f"sparsec has no values of type {np.dtype(dtype)}") from None


def check_range(number: int, dtype: DType) -> None:
    """Raises `OverflowError` unless the integer type `dtype` can hold `number`."""
    bits, is_signed = 8 * dtype.itemsize, dtype.kind == "i"
    if not 0 <= number + (is_signed << (bits - 1)) < 1 << bits:
        raise OverflowError(f"the integer {number} is out of bounds for {dtype}")
