"""Write one linalg.generic over sparse and dense operands as an MLIR module."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.sparse as sp

from model import Array, Coo3, Operand

ELEMENTS = {"float32": "f32", "float64": "f64", "int32": "i32"}
CSR = "(i, j) -> (i : dense, j : compressed)"


@dataclass(frozen=True)
class Generic:
    """The product (or, with "addf", the sum) of operands, subscripted as for einsum. The first operand is sparse.

    An "uncleared" output is dense and zeroed only once, outside the timed call. That is generous to MLIR,
    and the only way it vectorises SDDMM.
    """

    subscripts: str
    operands: tuple[Operand | sp.bsr_array, ...]
    output: Literal["dense", "uncleared", "csr"] = "dense"
    combine: Literal["mulf", "addf"] = "mulf"

    @property
    def maps(self) -> list[str]:
        """The indices of each operand, followed by those of the result."""
        return self.subscripts.replace("->", ",").split(",")

    @property
    def shape(self) -> tuple[int, ...]:
        """The result's shape."""
        sizes = dict(zip("".join(self.maps[:-1]), (n for x in self.operands for n in x.shape), strict=True))
        return tuple(sizes[index] for index in self.maps[-1])

    @property
    def dtype(self) -> np.dtype:
        """The element type of all operands and of the result."""
        return np.asarray(self.operands[0].data).dtype


def buffers(x: Operand | sp.bsr_array) -> list[Array]:
    """The arrays of an operand: positions and coordinates for each compressed level, then the values."""
    if isinstance(x, Coo3):
        (i, j, k), (rows, columns, _) = x.coords, x.shape
        fibers, starts = np.unique(i * columns + j, return_index=True)
        slices = np.searchsorted(fibers // columns, np.arange(rows + 1))
        levels = (slices, fibers % columns, np.append(starts, len(k)), k)
        return [*(level.astype(np.int32) for level in levels), x.data]
    return [x] if isinstance(x, np.ndarray) else [x.indptr, x.indices, x.data.ravel()]


def level_map(x: Operand | sp.bsr_array) -> str | None:
    """The storage of a sparse operand, in the syntax of #sparse_tensor.encoding; `None` for a dense one."""
    if isinstance(x, Coo3):
        return "(i, j, k) -> (i : dense, j : compressed, k : compressed)"
    if isinstance(x, sp.bsr_array):
        r, c = x.blocksize
        return f"(i, j) -> (i floordiv {r} : dense, j floordiv {c} : compressed, i mod {r} : dense, j mod {c} : dense)"
    return CSR if sp.issparse(x) else None


def shaped_type(kind: str, shape: tuple[int, ...], dtype: np.dtype, levels: str | None = None) -> str:
    """A tensor or memref type."""
    encoding = f", #sparse_tensor.encoding<{{map = {levels}, posWidth = 32, crdWidth = 32}}>" if levels else ""
    return f"{kind}<{'x'.join(map(str, shape))}x{ELEMENTS[dtype.name]}{encoding}>"


def bind(name: str, x: Operand | sp.bsr_array, dtype: np.dtype) -> tuple[list[str], list[str], str]:
    """The parameters that carry an operand, the lines that make a tensor `name` of them, and its type."""
    parameters, lines, parts, types = [], [], [], []
    levels = level_map(x)
    for buffer_index, array in enumerate(buffers(x)):
        part = f"{name}_{buffer_index}" if levels else name
        memref, tensor = (shaped_type(kind, array.shape, array.dtype) for kind in ("memref", "tensor"))
        parameters.append(f"{part}_buffer: {memref}")
        lines.append(f"{part} = bufferization.to_tensor {part}_buffer restrict : {memref} to {tensor}")
        parts.append(part)
        types.append(tensor)
    tensor_type = shaped_type("tensor", x.shape, dtype, levels)
    if levels:
        signature = f"({', '.join(types[:-1])}), {types[-1]} to {tensor_type}"
        lines.append(f"{name} = sparse_tensor.assemble ({', '.join(parts[:-1])}), {parts[-1]} : {signature}")
    return parameters, lines, tensor_type


def operation(generic: Generic, operand_types: list[str], result: str) -> list[str]:
    """The lines that compute %result from %t0, %t1, ... and %out."""
    element, count = ELEMENTS[generic.dtype.name], len(operand_types)
    loops = list(dict.fromkeys("".join(generic.maps)))
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(indices)})>" for indices in generic.maps)
    kinds = ", ".join('"parallel"' if index in generic.maps[-1] else '"reduction"' for index in loops)
    lines = [
        f"%result = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
        f"ins({', '.join(f'%t{n}' for n in range(count))} : {', '.join(operand_types)}) outs(%out : {result}) {{",
        f"^bb0({''.join(f'%x{n}: {element}, ' for n in range(count))}%old: {element}):",
    ]
    value = "%x0"
    for n in range(1, count):
        lines.append(f"%y{n} = arith.{generic.combine} {value}, %x{n} fastmath<fast> : {element}")
        value = f"%y{n}"
    if "reduction" in kinds:
        lines.append(f"%sum = arith.addf %old, {value} fastmath<fast> : {element}")
        value = "%sum"
    return [*lines, f"linalg.yield {value} : {element}", f"}} -> {result}"]


def module(generic: Generic) -> str:
    """A module whose function `kernel` takes the operands' buffers.

    A dense result is written to one more buffer. A CSR result is returned as positions, coordinates and values.
    """
    bound = [bind(f"%t{n}", x, generic.dtype) for n, x in enumerate(generic.operands)]
    parameters = [parameter for operand_parameters, _, _ in bound for parameter in operand_parameters]
    lines = [line for _, operand_lines, _ in bound for line in operand_lines]
    types, element = [tensor_type for _, _, tensor_type in bound], ELEMENTS[generic.dtype.name]
    if generic.output == "csr":
        result = shaped_type("tensor", generic.shape, generic.dtype, CSR)
        returned = f"memref<?xi32>, memref<?xi32>, memref<?x{element}>"
        lines += [
            f"%out = tensor.empty() : {result}",
            *operation(generic, types, result),
            f"%positions = sparse_tensor.positions %result {{level = 1 : index}} : {result} to memref<?xi32>",
            f"%coordinates = sparse_tensor.coordinates %result {{level = 1 : index}} : {result} to memref<?xi32>",
            f"%values = sparse_tensor.values %result : {result} to memref<?x{element}>",
            f"return %positions, %coordinates, %values : {returned}",
        ]
    else:
        memref, result = (shaped_type(kind, generic.shape, generic.dtype) for kind in ("memref", "tensor"))
        returned = ""
        parameters.append(f"%buffer: {memref}")
        if generic.output == "dense":
            lines.append(f"%zero = arith.constant 0.0 : {element}")
            lines.append(f"linalg.fill ins(%zero : {element}) outs(%buffer : {memref})")
        lines += [
            f"%out = bufferization.to_tensor %buffer restrict writable : {memref} to {result}",
            *operation(generic, types, result),
            "bufferization.materialize_in_destination %result in restrict writable %buffer",
            f"  : ({result}, {memref}) -> ()",
            "return",
        ]
    head = f"func.func @kernel({', '.join(parameters)}) -> ({returned}) attributes {{llvm.emit_c_interface}} {{"
    return "\n".join([head, *lines, "}"])
