"""One picture of a run: each row as bars, relative to Headway."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.measure import HEADWAY, Row, figure


def draw(rows: Sequence[Row], title: str, path: Path) -> None:
    heights = [len(row.values) + 1 for row in rows]
    page = Figure((8, 0.6 + 0.24 * sum(heights)), layout="constrained")
    page.suptitle(f"{title}. Shorter is better.", fontsize=10)
    for axes, row in zip(page.subplots(len(rows), squeeze=False, height_ratios=heights)[:, 0], rows, strict=True):
        names = sorted(row.values, key=lambda name: name != HEADWAY)
        values = [row.values[name] for name in names]
        bars = axes.barh(names, values, color=["#0f766e" if name == HEADWAY else "#b6bcc6" for name in names])
        axes.bar_label(bars, [f"{figure(value)} {row.unit}" for value in values], padding=3, fontsize=8)
        axes.set_title(row.name.replace("`", ""), loc="left", fontsize=9, pad=2)
        axes.set(xticks=[], xlim=(0, 1.2 * max(values)), frame_on=False)
        axes.tick_params(labelsize=8, length=0)
        axes.invert_yaxis()
    page.savefig(path, dpi=110)
