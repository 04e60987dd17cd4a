"""Draws the speed of a product with a 2:4 sparse matrix, and of the dense product, against their size."""

from plots import canvas
from plots.timing import Timer

SIZES = (16, 32, 64, 128, 256, 512, 1024, 2048)
KERNEL = "kernel product(a: f32[N, N] {}, b: f32[N, N]) -> (y: f32[N, N]) {{ y = a @ b }}"


def draw(timer: Timer) -> canvas.Figure:
    """Draw speed-ups over NumPy instead of times, since the times span six orders of magnitude."""
    sizes = [size for size in SIZES if size <= SIZES[-1] // timer.shrink]
    references = {size: timer.numpy(size, size, size) for size in sizes}

    def speedups(layout: str) -> list[float]:
        return [references[n] / timer.sparsec(KERNEL.format(layout), {"a": 1, "b": 1}, {"N": n}) for n in sizes]

    figure, [axes] = canvas.panels("a @ b, N × N × N, f32, one thread")
    axes.plot(sizes, speedups("nm<2, 4>"), color=canvas.BLUE, label="sparsec nm<2, 4>")
    axes.plot(sizes, speedups("dense"), **canvas.DENSE | {"marker": "o"})
    axes.axhline(1, **canvas.NUMPY)
    axes.set(xlabel="N", ylabel="speed-up over NumPy dense", ylim=(0, None))
    canvas.log_axis(axes.xaxis, sizes)
    canvas.legend(figure, columns=3)
    return figure
