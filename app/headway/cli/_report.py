"""An evaluation as a table, as JSON and as CSV."""

import csv
import io
import json
import sys
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from headway.cli._verdicts import CONFIDENCE, Evaluation, Outcome, Rate
from headway.client.replies import Floats

FORMAT_VERSION = 1
SPARK_WIDTH = 16
CSV_COLUMNS = (
    *("video", "task", "final_progress", "final_success", "succeeded", "trend", "stalled", "frames"),
    *("model", "revision", "error"),
)


def printable(text: str) -> str:
    """Text on one line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in text)


def _sparkline(values: Floats, blocks: str) -> str:
    """From the first value to the last, always on a scale of 0 to 1, so that rows compare."""
    shown = np.interp(np.linspace(0, len(values) - 1, SPARK_WIDTH), range(len(values)), values)
    return "".join(blocks[level] for level in np.clip(shown * len(blocks), 0, len(blocks) - 1).astype(int))


def _table(evaluation: Evaluation, tasks: bool, blocks: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in ("rollout", "task") if tasks else ("rollout",):
        table.add_column(name, overflow="fold")
    table.add_column("curve", no_wrap=True, style="cyan")
    signals = ("progress", "success") if evaluation.model.has_success else ("progress",)
    for name in signals:
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("verdict", no_wrap=True)
    for outcome in evaluation.outcomes:
        cells = [Text(printable(outcome.name)), *([Text(printable(outcome.rollout.task or ""))] if tasks else [])]
        if result := outcome.result:
            finals = (f"{getattr(result.summary, f'final_{name}'):.3f}" for name in signals)
            verdict = Text("pass", "green") if outcome.succeeded else Text("fail", "yellow")
            table.add_row(*cells, _sparkline(result.progress, blocks), *finals, verdict)
        else:
            table.add_row(*cells, "", *("-" for _ in signals), Text("error", "red"))
    return table


def show_table(evaluation: Evaluation) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # One line a rollout, for grep.
    tasks = len({outcome.rollout.task for outcome in evaluation.outcomes}) > 1
    console.print(_table(evaluation, tasks, "_.-=+*#@" if console.options.ascii_only else "▁▂▃▄▅▆▇█"))
    if overall := Rate.of(evaluation.outcomes):
        console.print(f"\nSuccess rate: {overall}", style="bold")
        for task, rate in evaluation.rates_by_task().items() if tasks else ():
            console.print(f"  {printable(task)}: {rate}")
        console.print(f"Judged by {evaluation.rule}, with model {printable(evaluation.model.name)}.")


def _entry(outcome: Outcome) -> dict[str, Any]:
    error, goal = outcome.error, outcome.rollout.goal
    return {
        "video": outcome.name,
        "task": outcome.rollout.task,
        "goal": goal and str(goal),
        "succeeded": outcome.succeeded,
        "error": error and {"code": error.code, "detail": error.detail},
        **(outcome.result.model_dump() if outcome.result else {}),
    }


def as_json(evaluation: Evaluation) -> str:
    overall = Rate.of(evaluation.outcomes)
    report = {
        "format_version": FORMAT_VERSION,
        **evaluation.model.model_dump(include={"revision", "quantization"}),
        "model": evaluation.model.name,
        "options": evaluation.options,
        "judge_by": evaluation.signal,
        "success_threshold": evaluation.threshold,
        "confidence": CONFIDENCE,
        "success_rate": overall and overall._asdict(),
        "success_rate_by_task": {task: rate._asdict() for task, rate in evaluation.rates_by_task().items()},
        "errors": sum(bool(outcome.error) for outcome in evaluation.outcomes),
        "rollouts": list(map(_entry, evaluation.outcomes)),
    }
    return json.dumps(report, indent=2) + "\n"


def _inert(value: object) -> object:
    """A spreadsheet takes text after an apostrophe as text, where it would otherwise run it as a formula."""
    risky = isinstance(value, str) and (value.startswith(("\t", "\r")) or value.lstrip().startswith(tuple("=+-@")))
    return f"'{value}" if risky else value


def as_csv(evaluation: Evaluation) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(CSV_COLUMNS)
    for outcome in evaluation.outcomes:
        row = _entry(outcome) | {"error": outcome.error and outcome.error.detail}
        if outcome.result:
            row |= dict(outcome.result.summary, frames=len(outcome.result.progress))
        writer.writerow(_inert(row.get(column)) for column in CSV_COLUMNS)
    return text.getvalue()
