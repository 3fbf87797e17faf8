"""A comparison as a picture: a bar for each layer, and a dot for each of its tensors."""

import math
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from headway.errors import ConfigError
from headway.toolbox.comparison import Comparison

MOST = 200
BLUE, RED = "#93c5fd", "#fca5a5"


def save_plot(found: Comparison, path: Path) -> None:
    layers = found.layers[:MOST]
    dots = [(x.drift.relative_error, row) for row, layer in enumerate(layers) for x in layer.tensors]
    dots = [dot for dot in dots if math.isfinite(dot[0])]
    edge = 1.05 * max((error for error, _ in dots), default=0) or 1
    with rc_context({"font.size": 8, "text.parse_math": False}):
        figure = Figure((8, 1.2 + 0.17 * len(layers)), dpi=130, layout="constrained")
        axes = figure.add_subplot()
        errors = [x.drift.relative_error for x in layers]
        lengths = [error if math.isfinite(error) else edge for error in errors]
        axes.barh(range(len(layers)), lengths, color=[BLUE if x.passed else RED for x in layers])
        axes.plot([error for error, _ in dots], [row for _, row in dots], "o", color="#1e293b", markersize=2)
        labels = [x.name if math.isfinite(x.drift.relative_error) else f"{x.name} (not finite)" for x in layers]
        axes.set_yticks(range(len(layers)), labels)
        axes.set(xlim=(0, edge), ylim=(len(layers) - 0.4, -0.6), title=f"Verdict: {found.verdict}")
        axes.set_xlabel("Relative error of B from A. A bar is a layer, red if it fails, and a dot is one tensor.")
        try:
            figure.savefig(path)
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
