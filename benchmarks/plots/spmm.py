"""Draws the speed-up of a sparse matrix times a dense one, over NumPy's dense product."""

from plots import canvas
from plots.timing import Timer

SIZE, COLUMNS = 4096, 512
INVERSE_DENSITIES = (64, 32, 16, 8)
BLOCK_COLORS = {1: canvas.BLUE, 4: canvas.ORANGE, 16: canvas.GREEN}
ELEMENTS = ("f32", "f16")


def kernel(element: str, layout: str, *, static: bool = False) -> str:
    """The source text of the product, with `a` in the format `layout`."""
    a = f"{'static ' if static else ''}a: {element}[M, K] {layout}"
    return f"kernel spmm({a}, x: {element}[K, N]) -> (y: {element}[M, N]) {{ y = a @ x }}"


def draw(timer: Timer) -> canvas.Figure:
    """Draw a panel for each element type. Preparing a static operand is not timed."""
    size, columns = SIZE // timer.shrink, COLUMNS // timer.shrink
    sizes = {"M": size, "K": size, "N": columns}
    densities = [1 / inverse for inverse in INVERSE_DENSITIES]
    reference = timer.numpy(size, size, columns)
    figure, panels = canvas.panels(f"a @ x, {size} × {size} times {columns} columns, one thread", 2, height=3.6)
    for axes, element in zip(panels, ELEMENTS, strict=True):
        for block, color in BLOCK_COLORS.items():
            layout = "csr" if block == 1 else f"bsr<{block}, {block}>"
            for mode, style in (("static", "-"), ("dynamic", "--")):
                text = kernel(element, layout, static=mode == "static")
                speedups = [reference / timer.sparsec(text, {"a": density, "x": 1}, sizes) for density in densities]
                axes.plot(densities, speedups, color=color, linestyle=style, label=f"{block} × {block}, {mode}")
        axes.axhline(reference / timer.sparsec(kernel(element, "dense"), {"a": 1, "x": 1}, sizes), **canvas.DENSE)
        axes.axhline(1, **canvas.NUMPY)
        axes.set(title=element, xlabel="density of a")
    canvas.log_axis(panels[0].xaxis, densities, [f"1/{inverse}" for inverse in INVERSE_DENSITIES])
    canvas.log_axis(panels[0].yaxis)
    panels[0].set_ylabel("speed-up over NumPy dense")
    canvas.legend(figure, columns=4)
    return figure
