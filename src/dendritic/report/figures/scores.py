"""Figures of scores. Every seed is a dot."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dendritic.report.boards import CLEAN, Board, Columns, Row, SuiteColumns, column_of
from dendritic.report.cells import scale
from dendritic.report.comparisons import Comparison
from dendritic.report.figures.canvas import MOST_PANELS, Canvas, Panels, dots, means, name_ticks
from dendritic.report.labels import METRIC_TITLES, Labeller


def _scaled(row: Row, columns: Columns, metric: str) -> list[float]:
    return [value * scale(metric) for value in row.values(columns, metric).values()]


def _wide(titles: Sequence[Any]) -> int:
    """How many panels fit on a line."""
    return 3 if len(titles) <= 9 else 1


def bars(board: Board, suite: SuiteColumns | None, panels: Panels) -> Canvas:
    titles = {"clean": "Clean"} | (suite.titles if suite else {})
    canvas = Canvas(len(panels), _wide(list(titles)))
    for axes, (title, rows) in zip(canvas.panels, panels.items(), strict=True):
        canvas.title(axes, title)
        for place, (label, row) in enumerate(rows.items()):
            width = 0.8 / len(rows)
            xs = (np.arange(len(titles)) - 0.4 + width * (place + 0.5)).tolist()
            values = [_scaled(row, (column,), board.metric) for column in titles]
            colour = canvas.style(label, row)[0]
            canvas.handles[label] = axes.bar(xs, means(values), width, color=colour)
            dots(axes, xs, values)
            canvas.record(axes, label, list(titles.values()), values)
        axes.set(ylabel=METRIC_TITLES[board.metric])
        name_ticks(axes, list(titles.values()))
    return canvas


def gains(suite: SuiteColumns, panels: dict[str, dict[str, Comparison]]) -> Canvas:
    columns = {title: (column,) for column, title in suite.titles.items()}
    columns["Mean noisy"] = suite.summary  # type: ignore[assignment]
    canvas = Canvas(len(panels), _wide(list(columns)))
    for axes, (title, comparisons) in zip(canvas.panels, panels.items(), strict=True):
        canvas.title(axes, title)
        for place, (label, comparison) in enumerate(comparisons.items()):
            found = [comparison.difference(chosen) for chosen in columns.values()]
            points = [[100 * gap for gap in d.by_seed] if d else [] for d in found]
            errors = np.nan_to_num([100 * d.half_width if d else 0 for d in found])
            xs = (np.arange(len(found)) + 0.7 * ((place + 0.5) / len(comparisons) - 0.5)).tolist()
            colour, marker = canvas.style(label, comparison.row)
            style = {"fmt": marker, "color": colour}
            canvas.handles[label] = axes.errorbar(xs, means(points), errors, **style)
            dots(axes, xs, points)
            canvas.record(axes, label, list(columns), points)
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(ylabel="gain (points)")
        name_ticks(axes, list(columns))
    return canvas


def _line(
    canvas: Canvas, axes: Any, label: str, xs: list[Any], by_x: list[Any], **style: Any
) -> None:
    canvas.handles[label] = axes.plot(xs, means(by_x), markersize=4, **style)[0]
    dots(axes, xs, by_x, style["color"])


def fixed_strengths(row: Row, metric: str) -> dict[str, dict[float, list[float]]]:
    """By column and strength, each seed's score."""
    found: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _, score in row.other_strengths:
        ranges = score.condition.ranges
        if metric in score.metrics and all(low == high for low, high in ranges):
            found[column_of(score)][ranges[0][0]].append(score.metrics[metric] * scale(metric))
    return found


def strengths(board: Board, suite: SuiteColumns, rows: list[Row]) -> Canvas:
    names, points = Labeller(rows), [fixed_strengths(row, board.metric) for row in rows]
    columns = [column for column in suite.titles if any(column in found for found in points)]
    canvas = Canvas(len(columns), 3 if len(columns) < 10 else 4, height=2.3)
    for axes, column in zip(canvas.panels, columns, strict=True):
        canvas.title(axes, suite.titles[column])
        for row, found in zip(rows, points, strict=True):
            label = ", ".join([row.model, row.layer.title, *names.words(row)])
            xs = sorted(found[column])
            by_x, (colour, marker) = [found[column][x] for x in xs], canvas.style(label, row)
            _line(canvas, axes, label, xs, by_x, color=colour, marker=marker)
            canvas.record(axes, label, xs, by_x)
        unit = suite.facts.units.get(column.removeprefix(suite.prefix), "strength")
        axes.set(xlabel=unit, ylabel=METRIC_TITLES[board.metric])
    return canvas


def families(rows: list[Row], key: str) -> list[list[Row]]:
    """Rows that differ in `key` alone."""
    found = defaultdict(list)
    for row in rows:
        if type(row.settings.get(key)) in (int, float):
            found[str(row.settings | {key: None})].append(row)
    ordered = [sorted(alike, key=lambda row: row.settings[key]) for alike in found.values()]
    return [family for family in ordered if len(family) > 1][:MOST_PANELS]


def against(board: Board, found: list[list[Row]], key: str, axis: str) -> Canvas:
    canvas, names = Canvas(len(found)), Labeller([family[0] for family in found], hidden=[key])
    suite = board.suites[min(board.suites)] if board.suites else None
    series = {"clean": (CLEAN, "--")} | ({"mean noisy": (suite.summary, "-")} if suite else {})
    for axes, family in zip(canvas.panels, found, strict=True):
        first, ticks = family[0], [f"{row.settings[key]:g}" for row in family]
        canvas.title(axes, "\n".join([first.model, ", ".join(names.words(first))]).strip())
        baseline = board.baseline(first) if key.startswith("conv.") else None
        for what, (columns, dashes) in series.items():
            label, colour = f"{first.layer.title}, {what}", canvas.style("", first)[0]
            by_x = [_scaled(row, columns, board.metric) for row in family]
            xs = list(range(len(family)))
            _line(canvas, axes, label, xs, by_x, color=colour, marker="o", linestyle=dashes)
            canvas.record(axes, label, ticks, by_x)
            if baseline and (level := _scaled(baseline, columns, board.metric)):
                style = {"color": canvas.style("", baseline)[0], "linestyle": dashes}
                line = axes.axhline(np.mean(level), **style)
                canvas.handles[f"{baseline.layer.title}, {what}"] = line
        name_ticks(axes, ticks)
        axes.set(xlabel=axis, ylabel=METRIC_TITLES[board.metric])
    return canvas
