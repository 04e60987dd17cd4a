"""Published measurements of SpMM on a Bow IPU, from Graphcore's PopSparse notebooks. FLOPs count non-zeros only."""

from dataclasses import dataclass

# The numbers of columns of `x` that are tried where a published figure is the best over several.
WIDTHS = (256, 1024, 4096)


@dataclass(frozen=True)
class Product:
    """A `side` x `side` matrix `w` of density 1 / `sparsity`, in `block` x `block` blocks, times a dense `x`.

    `mode` is "static" if the pattern of `w` is known when compiling, "dynamic" if it is not, or "dense".
    """

    mode: str
    element: str
    block: int = 1
    sparsity: int = 1
    side: int = 4096

    def __str__(self) -> str:
        dense = f"{self.element} {self.mode}"
        return dense if self.mode == "dense" else f"{dense}, b = {self.block}, d = 1/{self.sparsity}"


@dataclass(frozen=True)
class Point:
    """A published figure, the best over these `widths` of `x`: TFLOP/s, or if `is_relative` a speed-up over dense."""

    product: Product
    figure: float
    widths: tuple[int, ...] = WIDTHS
    is_relative: bool = False

    @property
    def tolerance(self) -> float:
        """The largest relative error that the simulator may have at this point."""
        return 0.25 if self.product.block == 1 else 0.35


def _by_density(
    mode: str, block: int, figures: tuple[float, ...], first_sparsity: int, widths: tuple[int, ...] = WIDTHS
) -> list[Point]:
    """A point for each figure in f16. The density starts at 1 / `first_sparsity`, and halves each time."""
    return [
        Point(Product(mode, "f16", block, first_sparsity << index), figure, widths)
        for index, figure in enumerate(figures)
    ]


def _speed_up(mode: str, element: str, block: int, figure: float) -> Point:
    return Point(Product(mode, element, block, 16), figure, is_relative=True)


# The model's constants are fitted to the points at even indices. Those at odd indices are predictions.
POINTS = [
    Point(Product("dense", "f16"), 227),
    Point(Product("dense", "f32"), 0.82 * 64, (512,)),
    Point(Product("static", "f32", 1, 64), 3.14, (512,)),
    Point(Product("dynamic", "f32", 1, 64), 1.30, (512,)),
    *_by_density("static", 1, (11.46, 10.23, 8.21, 6.16), 8, (1024,)),
    *_by_density("static", 1, (11.6, 11.7, 10.5, 8.6), 4),
    *_by_density("dynamic", 1, (9.6, 7.6, 6.0, 3.7), 4),
    *_by_density("static", 16, (90, 68, 70, 36), 4),
    *_by_density("dynamic", 16, (55, 39, 27, 15.4), 4),
    _speed_up("static", "f16", 4, 1.5),
    _speed_up("dynamic", "f16", 4, 1.0),
    _speed_up("dynamic", "f16", 8, 1.5),
    _speed_up("static", "f16", 8, 3.5),
    _speed_up("dynamic", "f32", 1, 0.9),
    _speed_up("static", "f32", 1, 1.4),
    _speed_up("static", "f32", 16, 5.6),
    _speed_up("dynamic", "f32", 16, 3.8),
]

# TFLOP/s in f16 with 16 x 16 blocks at density 1/16, for each side of `w`. These are not fitted, and have no goal.
SIDES = (256, 512, 1024, 2048)
BY_SIDE = {"static": (8.9, 20, 30, 31), "dynamic": (5.3, 6.5, 11.2, 21.5)}
