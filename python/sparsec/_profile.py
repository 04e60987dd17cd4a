"""`Profile`, the report of a simulated run. It wraps the native report to add docstrings and a notebook display."""

import html
from typing import final

from . import _native


@final
class Profile:
    """The report of a run by `simulate`. It prints as a summary, and a notebook shows the whole page."""

    def __init__(self, native: _native.Profile) -> None:
        self._native = native

    @property
    def cycles(self) -> int:
        return self._native.cycles

    @property
    def seconds(self) -> float:
        """The simulated time: `cycles` at the machine's clock rate."""
        return self._native.seconds

    @property
    def tflops(self) -> float | None:
        """The rate of arithmetic on stored entries, in TFLOP/s. `None` if the kernel does no arithmetic."""
        return self._native.tflops

    @property
    def peak_tile_bytes(self) -> int:
        return self._native.peak_tile_bytes

    @property
    def notes(self) -> list[str]:
        """Remarks on the run, for people."""
        return self._native.notes

    def html(self) -> str:
        """The report as one self-contained page."""
        return self._native.html()

    def timeline(self) -> str:
        """The timeline, as JSON that Perfetto opens."""
        return self._native.timeline()

    def __repr__(self) -> str:
        return self._native.summary()

    def _repr_html_(self) -> str:
        # An iframe keeps the report's style sheet from affecting the notebook.
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe title="Simulator report" sandbox style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'
