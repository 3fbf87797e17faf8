"""One HTML file with every episode's curves, the doubtful ones first. It runs no script and loads nothing."""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from headway.checkpoint.atomic import staged
from headway.datasets.episodes import Broken, Labels, Series
from headway.datasets.review import Review

POINTS, PICTURED = 150, 1000
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _line(values: Series, kind: str) -> str:
    heights = np.interp(np.linspace(0, len(values) - 1, POINTS), np.arange(len(values)), 100 - 100 * values)
    return f'<polyline class="{kind}" points="{" ".join(f"{x},{y:.1f}" for x, y in enumerate(heights.tolist()))}"/>'


def _article(labels: Labels, review: Review, fps: float, threshold: float, pictured: bool) -> str:
    episode, mark = labels.episode, 100 - 100 * threshold
    words = {
        "fails": "fails",
        "regresses": f"regresses by {review.largest_drop:.2f}",
        "stalls": f"stalls for {review.longest_stall_s:.1f} s",
    }
    flags = " ".join(f'<span class="flag">{words[flag]}</span>' for flag in review.flags)
    finals = f'<span class="progress">progress {review.final_progress:.2f}</span>'
    lines = _line(labels.progress, "progress")
    if labels.success is not None:
        finals += f' · <span class="success">success {review.final_success:.2f}</span>'
        lines += _line(labels.success, "success")
    source = b64encode(labels.thumbnails).decode()
    picture = f'<img alt="Frames from first to last" src="data:image/jpeg;base64,{source}">' if pictured else ""
    return f"""<article id="episode-{episode.index}"><div>
<h3>Episode {episode.index} {flags}</h3><p class="task" dir="auto">{escape(episode.task)}</p>
<small>{episode.length / fps:.1f} s · {finals}</small></div>
<svg viewBox="0 -3 {POINTS - 1} 106" preserveAspectRatio="none" role="img" aria-label="Curves from 0 to 1">
<line x2="{POINTS}" y1="{mark:g}" y2="{mark:g}"/>{lines}</svg>{picture}</article>
"""


def _page(
    metadata: Mapping[str, Any],
    reviews: Sequence[Review],
    broken: Sequence[Broken],
    labels: Callable[[int], Labels],
    threshold: float,
) -> Iterator[str]:
    counts, name = Counter(flag for review in reviews for flag in review.flags), escape(metadata["dataset"])
    shown = {key: metadata[key] for key in ("model", "revision", "quantization", "interpolated")} | metadata["settings"]
    settings = " · ".join(f"{key} {value}" for key, value in shown.items() if value is not None)
    signal = "success" if reviews and reviews[0].final_success is not None else "progress"
    yield f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>{name}: progress labels</title><style>{Path(__file__).with_suffix(".css").read_text()}</style>
<h1>{name}</h1>
<p>Episodes labelled by a model: {len(reviews):,}. Failing: {counts["fails"]:,}. Regressing: {counts["regresses"]:,}.
Stalling: {counts["stalls"]:,}.</p><p><small>{escape(settings)}</small></p>
<p><small>Curves run from 0 to 1 over the episode. One fails if its final {signal} is under {threshold:g}, the grey
line.{f" The first {PICTURED:,} have thumbnails." if len(reviews) > PICTURED else ""}</small></p>
"""
    if broken:
        yield f'<h2 class="bad">Not labelled ({len(broken):,})</h2>'
        yield from (f'<p class="broken"><b>Episode {index}</b>: {escape(reason)}</p>\n' for index, reason in broken)
    flagged = sum(bool(review.flags) for review in reviews)
    for place, review in enumerate(reviews):
        if place in (0, flagged):
            title = f"Worth a look ({flagged:,})" if place < flagged else f"Not flagged ({len(reviews) - flagged:,})"
            yield f"<h2>{title}</h2>"
        yield _article(labels(review.episode), review, metadata["settings"]["dataset_fps"], threshold, place < PICTURED)


def write_report(
    path: Path,
    metadata: Mapping[str, Any],
    reviews: Sequence[Review],
    broken: Sequence[Broken],
    labels: Callable[[int], Labels],
    threshold: float,
) -> None:
    """`reviews` are in the order of their rank."""
    with staged(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(_page(metadata, reviews, broken, labels, threshold))
