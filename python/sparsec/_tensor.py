"""`Tensor` and `asarray`, and the conversion of any supported array to a native tensor and back.

Generated code does no bounds checks on stored coordinates, so a library's sparse array is validated in every call. A
`Tensor` is validated once, and owns its index arrays so that nothing can make it invalid afterwards.
"""

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, final

from ._elements import DTYPES, DType, element_of
from ._libraries import CUPY, JAX, NUMPY, SCIPY, TORCH, ArrayKind, Library, in_cupy, is_cupy, library_of
from ._libraries.gpu import NATIVE_CLASSES, GpuView, Native, on_gpu, on_host
from ._libraries.layout import Layout
from ._libraries.numpy import Array, Level, from_levels, to_array
from ._native import DeviceTensor


@final
class Tensor:
    """An array that has been checked, so that calls need not check it again. Only `asarray` and calls make one."""

    __slots__ = ("__weakref__", "_layout", "_library", "_native")
    # Opt out of NumPy's operators, which would silently make the tensor dense through `__array__`.
    __array_ufunc__ = None

    def __init__(self, native: Native, library: Library, layout: Layout | None = None) -> None:
        # `library` is where the array came from, and `layout` is how that library stored it, if that is known.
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
    def device(self) -> str:
        """Where the tensor is: `"cpu"` or `"cuda"`."""
        return "cuda" if isinstance(self._native, DeviceTensor) else "cpu"

    @property
    def nnz(self) -> int:
        """The number of stored entries, zeros included."""
        return self._native.nnz()

    @property
    def nbytes(self) -> int:
        return self._native.bytes

    def toarray(self) -> Array:
        """A dense copy on the host."""
        return to_array(self._native.share())

    def to_scipy(self) -> Any:
        """A copy as a SciPy array, in the nearest format that SciPy has."""
        return SCIPY.write_sparse(self._native.share(), None)

    def to_torch(self) -> Any:
        """A copy as a PyTorch tensor on the same device, in the nearest layout that PyTorch has."""
        return TORCH.write(self._native.share(), self._layout if self._library is TORCH else None)

    def to_jax(self) -> Any:
        """A copy as a JAX array, a `BCSR` or a `BCOO`."""
        return JAX.write(self._native.share(), self._layout if self._library is JAX else None)

    def to_cupy(self) -> Any:
        """A copy as a CuPy array, in the nearest format that `cupyx.scipy.sparse` has."""
        return (self._library if is_cupy(self._library) else CUPY).write(self._native.share())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a sparsec.Tensor becomes a NumPy array only by a copy")
        return self.toarray().astype(dtype or self.dtype, copy=False)

    def __getattr__(self, name: str) -> Any:
        """The methods and properties that a jitted function could use. Each is compiled when it is first used."""
        if name.startswith("_"):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        return _eager().attribute(self, name)

    def __getitem__(self, key: Any) -> Any:
        return _eager().run("__getitem__", (self, key), {})

    def __bool__(self) -> bool:
        if set(self.shape) - {1}:
            raise ValueError("the truth of a tensor with several elements is ambiguous; use `any` or `all`")
        return bool(self.toarray())

    # With these, SciPy's solvers take a tensor as a `LinearOperator`.

    def matvec(self, x: Any) -> Any:
        return _eager().run("__matmul__", (self, x), {})

    def rmatvec(self, x: Any) -> Any:
        """The product of the conjugate transpose and `x`."""
        return _eager().run("adjoint", (self, x), {})

    matmat, rmatmat = matvec, rmatvec

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Exports a copy of a dense tensor."""
        if not self._native.is_dense or copy is False:
            raise BufferError("DLPack takes only a copy of a dense tensor; convert a sparse one with `toarray()`")
        native = self._native.share()
        if isinstance(native, DeviceTensor):
            return native.take("dense", None, False, False)[0].reshaped(self.shape).__dlpack__(**options)
        return to_array(native).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1 if self.device == "cpu" else 2, 0

    def __repr__(self) -> str:
        where = "" if self.device == "cpu" else f", on {self.device}"
        return f"Tensor({self._native.element}{list(self.shape)} {self.format}, {self.nnz} stored{where})"

    def _repr_svg_(self) -> str:
        return on_host(self._native).to_svg(f"{self._native.element} {self.format}")

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        levels, values = on_host(self._native).share().take()
        arrays = (levels, values.view("u1"), self._native.element)
        return _restore, (self.shape, self.format, *arrays, self._library, self._layout, self.device)


@cache
def _eager() -> Any:
    """The module that runs a tensor's operations. It needs `jit`, which needs this module."""
    return importlib.import_module("._eager", __package__)


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Tensor, *other: Any) -> Any:
        if other and type(other[0]) is not Tensor and library_of(type(other[0])) is None:  # type: ignore[arg-type]
            return NotImplemented
        return _eager().run(name, (*other, self) if is_reflected else (self, *other), {})

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
    setattr(Tensor, f"__{_name}__", _operator(f"__{_name}__"))
    setattr(Tensor, f"__r{_name}__", _operator(f"__{_name}__", is_reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    setattr(Tensor, f"__{_name}__", _operator(f"__{_name}__"))


def _restore(
    shape: Sequence[int],
    format: str,
    levels: Sequence[Level],
    values: Array,
    element: str,
    library: Library,
    layout: Layout | None = None,
    device: str = "cpu",
) -> Tensor:
    native = from_levels(shape, format, levels, values.view(DTYPES[element]), False)
    return Tensor(native.copy() if device == "cpu" else on_gpu(native, None), library, layout)


def asarray(
    array: Any, format: str | None = None, dtype: Any = None, *, copy: bool = False, device: str | None = None
) -> Tensor:
    """Checks `array` once for any number of calls, and converts it to `format` and `dtype` if those are given.

    The tensor has its own copy of a sparse array. It shares the values of a dense NumPy array where it can,
    unless `copy` is set. It is where `array` is, unless `device` is "cpu" or "cuda".
    """
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f'`device` must be "cpu" or "cuda", not {device!r}')
    native, library = read(array, copies_indices=True), library_of_array(array)
    layout = array._layout if type(array) is Tensor else library.layout_of(array)
    element = native.element if dtype is None else element_of(dtype)
    if device == "cpu" or not isinstance(native, DeviceTensor):
        native = on_host(native) if dtype is None else on_host(native).to_element(element)
        native = native if format is None else native.to_format(format)
    if device == "cuda" or isinstance(native, DeviceTensor):
        native = on_gpu(native, None).for_many_calls(element, format)
    # Sharing the values is unsafe in three cases: SciPy reorders a sparse array's values when it sorts or compacts,
    # PyTorch may move a tensor's memory, and a later write could leave a `bool` that is neither 0 nor 1.
    elif copy or layout is not None or library is TORCH or element == "bool":
        native = native.copy()
    return Tensor(native, library, layout if format is None else None)


def kind_of(array: Any, operand: Any) -> ArrayKind:
    """The `ArrayKind` that a jitted function sees for `array`, which was read as `operand`."""
    if library := library_of(type(array)):  # type: ignore[arg-type]
        return ArrayKind.of(array, library)
    rank, layout = len(operand.shape), getattr(array, "_layout", None)
    # A format with an `implicitVal` has a fill value other than 0. No library's sparse arrays can express that, so such
    # a tensor counts as dense.
    is_dense = operand.is_dense or "implicitVal" in operand.format
    return ArrayKind.in_library(
        array._library, None if is_dense else layout or Layout.nearest(operand.format, rank), rank
    )


def memory_of(array: Any) -> Sequence[Array | GpuView]:
    """Views of the memory through which a write would change `array`. A `Tensor` has only what it borrows."""
    if type(array) is not Tensor:
        return library_of_array(array).memory(array)
    return [] if isinstance(array._native, DeviceTensor) else array._native.borrowed_arrays


def library_of_array(array: Any) -> Library:
    """The library that `array` is from. Raises `TypeError` if `array` is not a supported array or number."""
    library = array._library if type(array) is Tensor else library_of(type(array))  # type: ignore[arg-type]
    if library is None:
        if type(array).__name__ == "Partitioned":
            raise TypeError("a partitioned array goes to `sparsec.dask.run(kernel, ...)`")
        raise TypeError(
            f"sparsec takes SciPy, NumPy, PyTorch, JAX and CuPy arrays and numbers, not {type(array).__name__}"
        )
    return library


def read(array: Any, copies_indices: bool = False) -> Native:
    """Validates `array` and returns a native tensor over its memory.

    Unless `copies_indices` is set, the tensor borrows the index arrays, and is valid only until the user's code runs
    again. On the GPU it always borrows them.
    """
    return array._native if type(array) is Tensor else library_of_array(array).read(array, copies_indices)


def result_library(is_dense: bool, libraries: Sequence[Library], operands: Sequence[Any]) -> Library:
    """The library for a result, given the library of each operand.

    A sparse result goes to the library of the first sparse operand. Any other goes to PyTorch or JAX if an operand is
    theirs, and otherwise to NumPy. If an operand is CuPy's, CuPy takes the place of NumPy and SciPy.
    """
    sparse = [] if is_dense else [library for library, operand in zip(libraries, operands) if not operand.is_dense]
    chosen = next(iter(sparse or [library for library in libraries if library is TORCH or library is JAX]), NUMPY)
    return in_cupy(chosen) if any(map(is_cupy, libraries)) else chosen


def deliver(result: Any, arrays: Sequence[Any], operands: Sequence[Native]) -> Any:
    """Converts one result of a kernel from `compile` to the library of the caller's `arrays`, unless it is in it."""
    if type(result) not in NATIVE_CLASSES:
        return result
    library = result_library(result.is_dense, [library_of_array(array) for array in arrays], operands)
    if result.is_dense:
        return library.write_dense(result)
    # A library's absent entries are 0, unless the caller has passed its arrays to stand for another fill value.
    would_lose_fill = "implicitVal" in result.format and all(operand.is_dense for operand in operands)
    return (
        Tensor(result, library)
        if would_lose_fill or wants_tensors(arrays, operands)
        else library.write_sparse(result, None)
    )


def wants_tensors(arrays: Sequence[Any], operands: Sequence[Any]) -> bool:
    """Whether a call returns its sparse results as `Tensor`s.

    It does if its first sparse argument is a `Tensor`, or, where no argument is sparse, if its first argument is.
    """
    candidates = [array for array, operand in zip(arrays, operands) if not operand.is_dense] or arrays
    return bool(candidates) and type(candidates[0]) is Tensor
