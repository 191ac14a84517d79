"""Drawing a document's pictures, with no window and none of pyplot's global state."""

import io
import math
from collections.abc import Sequence

from pomdp_inverse.errors import require_extra
from pomdp_inverse.report.document import Panel

SUFFIXES = (".png", ".svg", ".pdf")
PRINT_DPI = 300
_MOST_FOR_PRINT = 4  # panels; more would make too large an image


def render(panels: Sequence[Panel], kind: str = "png", dpi: int = 110) -> bytes:
    """The panels, two to a row, as one image."""
    require_extra("matplotlib", "plot")
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(((8.5, 15)[columns - 1], 5.6 * rows), layout="constrained")
    for number, panel in enumerate(panels, 1):
        panel(figure.add_subplot(rows, columns, number))
    image = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # journals refuse the default Type 3 fonts
        figure.savefig(image, format=kind, dpi=dpi if len(panels) <= _MOST_FOR_PRINT else min(dpi, 110))
    return image.getvalue()
