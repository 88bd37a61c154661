"""A figure that a notebook displays exactly once, wherever in a cell it is made."""

import io
import sys
from typing import Any

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """pyplot never hears of it, so it needs no backend or screen, and is freed like any other object."""

    _displayed_in_cell: int | None = None

    def display_in_notebook(self) -> None:
        """Display it now, if this is a notebook."""
        if hasattr(_shell(), "kernel"):
            self._ipython_display_()

    def _ipython_display_(self) -> None:
        """IPython also calls this for a cell's last value, which may have been displayed a moment before."""
        shell = _shell()
        if self._displayed_in_cell == shell.execution_count:
            return
        self._displayed_in_cell = shell.execution_count
        image = io.BytesIO()
        self.savefig(image, format="png", metadata={"Software": None})
        contents = {"image/png": image.getvalue(), "text/plain": f"<Figure: {self.get_suptitle()}>"}
        sys.modules["IPython.display"].display(contents, raw=True)


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
