"""A checked tensor, and the way from any array to one and back."""

from collections.abc import Sequence
from typing import Any, final

from . import _native
from ._elements import DTYPES, DType, element_of
from ._libraries import JAX, NUMPY, SCIPY, TORCH, Kind, Library, library_of
from ._libraries.layout import Layout
from ._libraries.numpy import Array, Level, from_levels, to_array


@final
class Tensor:
    """An array that has been checked, so that calls need not check it again. Only `asarray` and calls make one."""

    __slots__ = ("__weakref__", "_layout", "_library", "_native")
    # NumPy's operators would make it dense.
    __array_ufunc__ = None

    def __init__(self, native: _native.Tensor, library: Library, layout: Layout | None = None) -> None:
        # The layout is the one that it had in that library, if it is known.
        self._native, self._library, self._layout = native, library, layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self._native.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return DTYPES[self._native.element]

    @property
    def format(self) -> str:
        """As in a kernel's signature: `"csr"`, `"bsr<4, 4>"`, ..."""
        return self._native.format

    @property
    def nnz(self) -> int:
        """The number of stored entries, zeros included."""
        return self._native.nnz()

    @property
    def nbytes(self) -> int:
        return self._native.bytes

    def toarray(self) -> Array:
        """A dense copy."""
        return to_array(self._native.share())

    def to_scipy(self) -> Any:
        """A copy as a SciPy array, in the nearest format that SciPy has."""
        return SCIPY.write_sparse(self._native.share(), None)

    def to_torch(self) -> Any:
        """A copy as a PyTorch tensor, in the nearest layout that PyTorch has."""
        return TORCH.write(self._native.share(), self._layout if self._library is TORCH else None)

    def to_jax(self) -> Any:
        """A copy as a JAX array, a `BCSR` or a `BCOO`."""
        return JAX.write(self._native.share(), self._layout if self._library is JAX else None)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a sparsec.Tensor becomes a NumPy array only by a copy")
        return self.toarray().astype(dtype or self.dtype, copy=False)

    def __repr__(self) -> str:
        return f"Tensor({self._native.element}{list(self.shape)} {self.format}, {self.nnz} stored)"

    def _repr_svg_(self) -> str:
        return self._native.to_svg(f"{self._native.element} {self.format}")

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        levels, values = self._native.share().take()
        arrays = (levels, values.view("u1"), self._native.element)
        return _restore, (self.shape, self.format, *arrays, self._library, self._layout)


def _restore(
    shape: Sequence[int],
    format: str,
    levels: Sequence[Level],
    values: Array,
    element: str,
    library: Library,
    layout: Layout | None = None,
) -> Tensor:
    return Tensor(from_levels(shape, format, levels, values.view(DTYPES[element]), False).copy(), library, layout)


def asarray(array: Any, format: str | None = None, dtype: Any = None, *, copy: bool = False) -> Tensor:
    """Checks `array` once for any number of calls, and converts it to `format` and `dtype` if those are given.

    The tensor has its own copy of a sparse array. It shares the values of a dense one of NumPy's where it can,
    unless `copy` is set.
    """
    native, library = read(array, keeps=True), origin(array)
    layout = array._layout if type(array) is Tensor else library.layout_of(array)
    if dtype is not None:
        native = native.to_element(element_of(dtype))
    if format is not None:
        native = native.to_format(format)
    # SciPy moves values about within their array when it sorts or compacts, PyTorch may move a tensor's memory, and a later
    # write could leave a `bool` that is neither 0 nor 1.
    must_copy = copy or layout is not None or library is TORCH or native.element == "bool"
    return Tensor(native.copy() if must_copy else native, library, layout if format is None else None)


def kind_of(array: Any, operand: Any) -> Kind:
    """The kind that a jitted function sees in `array`, which was read as `operand`."""
    if library := library_of(type(array)):  # type: ignore[arg-type]
        return Kind.of(array, library)
    rank, layout = len(operand.shape), getattr(array, "_layout", None)
    # No library's sparse arrays have an `implicitVal`.
    is_dense = operand.is_dense or "implicitVal" in operand.format
    return Kind.in_library(array._library, None if is_dense else layout or Layout.nearest(operand.format, rank), rank)


def memory_of(array: Any) -> list[Array]:
    """The memory in which `array` sees changes."""
    return array._native.lenders if type(array) is Tensor else origin(array).memory(array)


def origin(array: Any) -> Library:
    """The library that `array` is from."""
    library = array._library if type(array) is Tensor else library_of(type(array))  # type: ignore[arg-type]
    if library is None:
        if type(array).__name__ == "Partitioned":
            raise TypeError("a partitioned array goes to `sparsec.dask.run(kernel, ...)`")
        raise TypeError(f"sparsec takes SciPy, NumPy, PyTorch and JAX arrays and numbers, not {type(array).__name__}")
    return library


def read(array: Any, keeps: bool = False) -> _native.Tensor:
    """Unless it `keeps` the index arrays, the tensor is good only until the caller's code runs again."""
    return array._native if type(array) is Tensor else origin(array).read(array, keeps)


def home(is_dense: bool, libraries: Sequence[Library], operands: Sequence[Any]) -> Library:
    """The library for a result, given that of each of the `operands`."""
    for library, operand in zip(libraries, operands if not is_dense else ()):
        if not operand.is_dense:
            return library
    return next((library for library in libraries if library is TORCH or library is JAX), NUMPY)


def deliver(result: _native.Tensor, arrays: Sequence[Any], operands: Sequence[_native.Tensor]) -> Any:
    """The `result` of a kernel from text, as the caller holds the `arrays`, which were read as these `operands`."""
    library = home(result.is_dense, [origin(array) for array in arrays], operands)
    if result.is_dense:
        return library.write_dense(result)
    return Tensor(result, library) if wants_tensors(arrays, operands) else library.write_sparse(result, None)


def wants_tensors(arrays: Sequence[Any], operands: Sequence[Any]) -> bool:
    """Whether the sparse results of a call are `Tensor`s, as they are if its first sparse argument is one."""
    leaders = [array for array, operand in zip(arrays, operands) if not operand.is_dense] or arrays
    return bool(leaders) and type(leaders[0]) is Tensor
