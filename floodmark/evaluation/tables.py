"""Results as Markdown, which reads as well in a terminal as in the docs, or as JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import orjson

from floodmark.evaluation import Result, paper
from floodmark.evaluation.contenders import title
from floodmark.evaluation.datasets import Dataset
from floodmark.evaluation.metrics import HEADINGS

_Grouped = dict[str, dict[str, list[Result]]]  # by task and contender, one for each seed
_SUMMARIES = {"accuracy": " (the paper's table 5)", "nmi": " (the paper's table 6)", "false_alarms": ""}


def group(results: Sequence[Result]) -> _Grouped:
    """The paper's tasks come first, in its order."""
    grouped: _Grouped = {task: defaultdict(list) for task in (*paper.TASKS, *(result.task for result in results))}
    for result in results:
        grouped[result.task][result.contender].append(result)
    return {task: contenders for task, contenders in grouped.items() if contenders}


def json_lines(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        line = {"task": result.task, "detector": result.contender, "seed": result.seed, **result.metrics}
        yield orjson.dumps(line).decode()


def markdown(datasets: Sequence[Dataset], results: Sequence[Result], seeds: int) -> Iterator[str]:
    grouped = group(results)
    published = any(task in paper.TASKS for task in grouped)
    yield "# Evaluation\n"
    yield f"Means over {seeds} seed{'s' * (seeds > 1)}. False alarms are counted outside the attack episode."
    for metric, source in _SUMMARIES.items():
        yield from _table(HEADINGS[metric] + source * published, ["Detector", *grouped], _summary(grouped, metric))
    yield from _table(
        "Rows", ["Task", "Columns", "Baseline", "Graded benign", "Graded attack"], _sizes(datasets, grouped)
    )
    if published:
        yield f"\n{paper.DIFFERENCES}"
    for task, contenders in grouped.items():
        rows = [
            [name, *(_mean(runs, metric) for metric in HEADINGS), f"{min(run.metrics['accuracy'] for run in runs):.4f}"]
            for name, runs in contenders.items()
        ]
        yield from _table(task, ["Detector", *HEADINGS.values(), "Worst accuracy"], rows)


def _summary(grouped: _Grouped, metric: str) -> list[list[str]]:
    """A model's published figures stand above our own."""
    figures, rows = paper.PUBLISHED.get(metric, {}), {}
    for name in next(iter(grouped.values())):
        for place, kind in enumerate(paper.MODELS):
            if name in (title(kind, "paper"), title(kind, "default")) and figures.keys() & grouped.keys():
                rows[f"{kind}, as published"] = [f"{figures[t][place]:.4f}" if t in figures else "-" for t in grouped]
        rows[name] = [_mean(contenders[name], metric) for contenders in grouped.values()]
    return [[name, *cells] for name, cells in rows.items()]


def _sizes(datasets: Sequence[Dataset], grouped: _Grouped) -> list[list[str]]:
    owners = {task: dataset for dataset in datasets for task in dataset.attacks}
    rows = []
    for task, contenders in grouped.items():
        dataset, first = owners[task], next(iter(contenders.values()))[0]
        counts = len(dataset.columns), len(dataset.baseline), len(dataset.benign), first.attack.sum()
        rows.append([task, *(f"{count:,}" for count in counts)])
    return rows


def _mean(runs: list[Result], metric: str) -> str:
    return f"{fmean(run.metrics[metric] for run in runs):.4f}"


def _table(heading: str, headings: list[str], rows: list[list[str]]) -> Iterator[str]:
    lines = [[_plain(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    yield f"\n## {_plain(heading)}\n"
    for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
        yield f"| {' | '.join(map(str.ljust, line, widths))} |"


def _plain(text: str) -> str:
    """A label is the user's text, and stays text in a terminal or a page."""
    return re.sub(r"[|<\[\\]", r"\\\g<0>", "".join(filter(str.isprintable, text)))
