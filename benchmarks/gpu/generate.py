"""Generates random kernels: any expression, products for cuSPARSE and for tensor cores, and graph kernels."""

from collections.abc import Sequence
from typing import TypeVar

from .case import TOLERANCES, Case, Operand, Random, dense, rmat, two_of_four, uneven_rows

T = TypeVar("T")

# In these lists and those passed to `pick`, an item is repeated to make it more likely.
FORMATS = ["dense", "csr", "csr", "csr", "csc", "dcsr", "coo", "bsr<2, 2>", "bsr<4, 8>", "ell"]
# The element types that every cuSPARSE routine takes for all of its operands.
ELEMENTS = ["f32", "f32", "f64", "c64", "c128"]


def pick(random: Random, choices: Sequence[T]) -> T:
    return choices[int(random.integers(len(choices)))]


def random_size(random: Random, largest: int) -> int:
    """A random size. It is often a multiple of the 32 threads of a warp, since such sizes get different code."""
    return int(random.integers(1, largest + 1)) if random.random() < 0.7 else min(largest, pick(random, [32, 64, 128]))


class Signature:
    """Collects the parameters and operands of a kernel over the indices `i`, `j` and `k`, as its body is generated."""

    def __init__(self, random: Random, largest: int, multiple: int = 1) -> None:
        self.random = random
        self.sizes = {index: -(-random_size(random, largest) // multiple) * multiple for index in "ijk"}
        self.parameters: list[str] = []
        self.operands: dict[str, Operand] = {}

    def read(self, element: str, indices: str, layout: str = "dense") -> str:
        """Declares a parameter with a random operand, and returns an access to it, such as `t0[i, k]`."""
        shape = [self.sizes[index] for index in indices]
        make = dense if layout == "dense" else two_of_four if layout.startswith("nm") else uneven_rows
        return self.declare(element, indices, layout, make(self.random, element, *shape))

    def declare(self, element: str, indices: str, layout: str, operand: Operand) -> str:
        """Declares a parameter for `operand`, and returns an access to it."""
        name = f"t{len(self.operands)}"
        self.parameters.append(f"{name}: {type_text(element, indices, layout)}")
        self.operands[name] = operand
        return access_text(name, indices)

    def case(self, element: str, indices: str, layout: str, statement: str, tolerance: float | None = None) -> Case:
        """The finished kernel, whose result `out` has this element type, these indices and this format."""
        source = (
            f"kernel k({', '.join(self.parameters)}) -> (out: {type_text(element, indices, layout)}) {{ {statement} }}"
        )
        return Case(source, self.operands, TOLERANCES[element] if tolerance is None else tolerance, layout != "dense")


def type_text(element: str, indices: str, layout: str) -> str:
    return f"{element}[{', '.join(indices.upper())}] {layout}" if indices else element


def access_text(name: str, indices: str) -> str:
    return f"{name}[{', '.join(indices)}]" if indices else name


def expression(signature: Signature, element: str, depth: int) -> str:
    """A random expression with the free indices `i` and `j`, nested up to `depth` deep."""
    random = signature.random

    def matrix(indices: str) -> str:
        return signature.read(element, pick(random, [indices, indices, indices[::-1]]), pick(random, FORMATS))

    def subexpression() -> str:
        return expression(signature, element, depth - 1)

    match pick(random, ["read", "product"] + ["binary", "binary", "function", "scaled"] * (depth > 0)):
        case "read":
            return matrix("ij")
        case "product":
            return f"sum[k]({matrix('ik')} * {matrix('kj')})"
        case "binary":
            return f"({subexpression()} {pick(random, '+-**')} {subexpression()})"
        case "function":
            real = ["abs({})", "max({}, 0)"] + ["tanh({})"] * element.startswith("f")
            return pick(random, ["conj({})"] if element.startswith("c") else real).format(subexpression())
        case _:
            return f"({subexpression()} * {signature.read(element, pick(random, 'ij'))})"


def any_kernel(random: Random, largest: int) -> Case:
    """A random expression that is stored as a matrix, reduced to a vector, multiplied further, or scattered."""
    signature, element = Signature(random, largest), pick(random, [*ELEMENTS, "f32", "i32"])
    value = expression(signature, element, 2)
    match pick(random, ["matrix", "matrix", "vector", "chain", "scatter"]):
        case "matrix":
            return signature.case(element, "ij", pick(random, ["dense", "csr"]), f"out[i, j] = {value}")
        case "vector":
            kept, reduced = pick(random, [("i", "j"), ("j", "i")])
            reduction = "sum" if element.startswith("c") else pick(random, ["sum", "sum", "max", "min"])
            return signature.case(element, kept, "dense", f"out[{kept}] = {reduction}[{reduced}]({value})")
        case "chain":
            statement = f"let t[i, j] = {value}\nout[i, k] = t[i, j] * {signature.read(element, 'jk')}"
            return signature.case(element, "ik", "dense", statement)
        case _:
            rows = signature.sizes["i"]
            ids = signature.declare("i32", "i", "dense", random.integers(-rows, rows, rows, "int32"))
            return signature.case(element, "ij", "dense", f"out[{ids}, j] += {value}")


def library_product(random: Random, largest: int) -> Case:
    """A random SpMV, SpMM, SDDMM or SpGEMM, in types and formats that cuSPARSE takes."""
    routine, side = pick(random, ["spmv", "spmm", "spmm", "sddmm", "spgemm"]), pick(random, [2, 4, 16])
    layout = pick(random, ["csr", "csr", "csc", *["coo"] * routine.startswith("spm"), f"bsr<{side}, {side}>"])
    layout = "csr" if routine == "spgemm" and layout.startswith("bsr") else layout
    signature, element = Signature(random, largest, side if layout.startswith("bsr") else 1), pick(random, ELEMENTS)
    read, scale = signature.read, pick(random, ["", "2 * ", "-"])
    if routine == "spgemm":
        product = f"{scale}{read(element, 'ik', layout)} * {read(element, 'kj', layout)}"
        return signature.case(element, "ij", layout, f"out[i, j] = {product}")
    if routine == "sddmm":
        element = pick(random, [element, element, "f16"])
        sample = pick(random, ["{}", "stored({})"]).format(read(element, "ij", layout))
        product = f"{read(element, pick(random, ['ik', 'ki']))} * {read(element, pick(random, ['kj', 'jk']))}"
        return signature.case(element, "ij", layout, f"out[i, j] = {scale}{sample} * sum[k]({product})")
    mixed = [("f16", "f32"), ("f16", "f16"), ("bf16", "f32"), ("i8", "i32")] * (layout != "csc")
    element, result = pick(random, [(element, element)] * 6 + mixed)
    indices, right = ("i", "k") if routine == "spmv" else (pick(random, ["ij", "ji"]), pick(random, ["kj", "jk"]))
    value = f"{scale}{read(element, 'ik', layout)} * {read(element, right)}"
    value += f" + 3 * {read(result, indices)}" if random.random() < 0.5 else ""
    return signature.case(result, indices, "dense", f"{access_text('out', indices)} = {value}")


def tensor_core_product(random: Random, largest: int) -> Case:
    """A product whose left factor is 2:4, block-sparse or dense. With whole numbers throughout, it is exact."""
    signature = Signature(random, largest, pick(random, [1, 8, 64]))
    element, result = pick(random, [("f16", "f16"), ("f16", "f32"), ("bf16", "bf16"), ("bf16", "f32"), ("i8", "i32")])
    layout = pick(random, ["nm<2, 4>", "nm<2, 4>", "dense", "dense", "bsr<16, 32>", "bsr<32, 32>", "bsr<64, 128>"])
    left = signature.read(element, pick(random, ["ik", "ki"]) if layout == "dense" else "ik", layout)
    right, indices = signature.read(element, pick(random, ["kj", "kj", "jk"])), pick(random, ["ij", "ij", "ji"])
    addend = signature.declare(result, "ij", "dense", dense(random, "i8", signature.sizes["i"], signature.sizes["j"]))
    statement = f"{access_text('out', indices)} = {addend} + {left} * {right}"
    return signature.case(result, indices, "dense", statement, tolerance=0)


def skewed_kernel(random: Random, largest: int) -> Case:
    """A kernel on a power-law graph, which is larger than other operands so that its long rows span many shares."""
    signature, scale = Signature(random, largest), int(random.integers(6, largest.bit_length() + 4))
    signature.sizes |= {"i": 1 << scale, "j": 1 << scale}

    def graph(indices: str, layouts: Sequence[str] = ("csr", "csr", "coo", "dcsr")) -> str:
        return signature.declare("f32", indices, pick(random, layouts), rmat(random, scale, pick(random, [2, 16])))

    def read(indices: str) -> str:
        return signature.read("f32", indices)

    match pick(random, ["spmv", "transposed", "spmm", "sddmm", "chain", "softmax", "spgemm"]):
        case "spmv":
            statement = f"out[i] = {read('i')} + {pick(random, ['sum', 'max'])}[j]({graph('ij')} * {read('j')})"
            return signature.case("f32", "i", "dense", statement)
        case "transposed":
            return signature.case("f32", "jk", "dense", f"out[j, k] = {graph('ij')} * {read('ik')}")
        case "spmm":
            return signature.case("f32", "ik", "dense", f"out[i, k] = max(sum[j]({graph('ij')} * {read('jk')}), 0)")
        case "sddmm":
            return signature.case("f32", "ij", "csr", f"out[i, j] = {graph('ij')} * {read('ik')} * {read('jk')}")
        case "chain":
            scores = f"let t[i, j] = {graph('ij')} * {read('ik')} * {read('jk')}"
            return signature.case("f32", "ik", "dense", f"{scores}\nout[i, k] = t[i, j] * {read('jk')}")
        case "softmax":
            mask = f"stored({graph('ij', ['csr'])})"
            statements = [
                f"let score[i, j] = where({mask}, sum[k]({read('ik')} * {read('jk')}), -inf)",
                "let top[i] = max[j](score[i, j])",
                f"let weight[i, j] = where({mask}, exp(score[i, j] - top[i]), 0)",
                "let total[i] = sum[j](weight[i, j])",
                f"out[i, k] = weight[i, j] * {read('jk')} / total[i]",
            ]
            return signature.case("f32", "ik", "dense", "\n".join(statements))
        case _:
            return signature.case("f32", "ij", "csr", f"out[i, j] = {graph('ik', ['csr'])} * {graph('kj', ['csr'])}")
