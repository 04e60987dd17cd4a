"""Draws the time of SDDMM, `s * (a @ b)`, against the density of the mask `s`."""

from plots import canvas
from plots.timing import Timer

SIZE = 1024
DENSITIES = (0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
KERNEL = "kernel sddmm(s: f32[M, N] {0}, a: f32[M, K], b: f32[K, N]) -> (out: f32[M, N] {0}) {{ out = s * (a @ b) }}"
MASK_COLORS = {"dense": "grey", "coo": canvas.ORANGE, "csr": canvas.BLUE}


def draw(timer: Timer) -> canvas.Figure:
    """Draw a line for each format of the mask. The result has the same format."""
    size = SIZE // timer.shrink
    sizes = dict.fromkeys("MKN", size)
    figure, [axes] = canvas.panels(f"s * (a @ b), {size} × {size} × {size}, f32, one thread")
    for mask, color in MASK_COLORS.items():
        times = [timer.sparsec(KERNEL.format(mask), {"s": density, "a": 1, "b": 1}, sizes) for density in DENSITIES]
        axes.plot(DENSITIES, times, color=color, label=f"{mask} mask")
    axes.axhline(timer.numpy(size, size, size), **canvas.NUMPY | {"label": "NumPy, a @ b alone"})
    axes.set(xlabel="density of s", ylabel="ms", ylim=(0, None))
    canvas.legend(figure, columns=4)
    return figure
