"""Which figures a board gets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from dendritic.report.boards import Board, Row, SuiteColumns
from dendritic.report.captions import describe_data
from dendritic.report.comparisons import Comparison
from dendritic.report.figures import runs, scores
from dendritic.report.figures.canvas import MOST_SERIES, Canvas, Plot, panels_of
from dendritic.report.records import Record

_MOST_MATRICES = 16
_SEEDS = "Lines join means, and dots are seeds."
# Its name, its title, its notes, the function that draws it, and that function's arguments.
Figures = Iterator[tuple[str, str, str, Callable[..., Canvas], tuple[Any, ...]]]


def plots(board: Board, comparisons: Sequence[Comparison]) -> Iterator[Plot]:
    rows = [row for row in board.rows if any(row.all_scores())]
    if not rows:
        return
    figures = [
        figure for suite in board.each_suite() for figure in _of_a_suite(board, suite, comparisons)
    ]
    figures += [*_of_settings(board, rows), *_of_runs(board, rows)]
    for name, title, notes, draw, arguments in figures:
        title, notes = f"{title}: {board.name}", f"{notes} {describe_data(board)}"
        yield Plot(f"{name} {board.name}", title, notes, partial(draw, *arguments))


def _of_a_suite(
    board: Board, suite: SuiteColumns | None, comparisons: Sequence[Comparison]
) -> Figures:
    rows = [row for row in board.rows_under(suite) if any(row.scores.values())]
    panels, under = panels_of(rows), suite.title if suite else "no noise"
    notes = "Bars are means, and dots are seeds."
    if sum(map(len, panels.values())) < len(rows):
        notes += " Not every row fits; the tables have them all."
    if rows:
        yield "bars", f"Scores under {under}", notes, scores.bars, (board, suite, panels)
    if suite is None:
        return

    own = [c for c in comparisons if c.board is board and c.suite == suite]
    compared = {c.row: c for c in own if c.baseline is board.baseline(c.row)}
    gains = {
        title: {label: compared[row] for label, row in labelled.items() if row in compared}
        for title, labelled in panels.items()
    }
    if gains := {title: found for title, found in gains.items() if found}:
        notes = "Whiskers are 95% intervals, and dots are seeds."
        yield "gains", f"Gain over the baseline under {under}", notes, scores.gains, (suite, gains)
    fixed = [r for r in board.rows if scores.fixed_strengths(r, board.metric).keys() & suite.titles]
    if fixed:
        arguments = (board, suite, fixed[:MOST_SERIES])
        yield "strength", "Score against noise strength", _SEEDS, scores.strengths, arguments


def _of_settings(board: Board, rows: list[Row]) -> Figures:
    axes = {
        key: key.partition(".")[2]
        for row in rows
        for key in row.settings
        if key.startswith("conv.")
    }
    axes |= {f"conv.{key}": symbol for row in rows for key, symbol in row.layer.symbols.items()}
    for key, axis in (axes | {"model.branches": "branches M"}).items():
        if found := scores.families(rows, key):
            arguments = (board, found, key, axis)
            yield key.partition(".")[2], f"Score against {axis}", _SEEDS, scores.against, arguments


def _was_watched(record: Record) -> bool:
    return any(entry.validation is not None for entry in record.history)


def _of_runs(board: Board, rows: list[Row]) -> Figures:
    untreated = [row for row in rows if not row.treatment] or rows
    if trained := [r for r in untreated if any(len(own.history) > 1 for own in r.records.values())]:
        notes = "A line for each seed. Dashes are the validation loss, if there is one."
        yield "training", "Training", notes, runs.curves, (panels_of(trained), "loss", "loss")
    if watched := [row for row in trained if any(map(_was_watched, row.records.values()))]:
        arguments = (panels_of(watched), "validation", "validation score")
        yield "validation", "Validation", "A line for each seed.", runs.curves, arguments
    if counted := [row for row in untreated if runs.confusion(row) is not None]:
        notes = "Summed over seeds, and shaded by share of the true class."
        if len(counted) > _MOST_MATRICES:
            notes += f" The first {_MOST_MATRICES} rows only."
        shown = counted[:_MOST_MATRICES]
        yield "confusion", "Confusion on clean images", notes, runs.confusions, (shown,)
    shared = [row for row in rows if row.is_on_own_data and row.manifest.shares_sample]
    pictures = (record.run.sample for row in shared for record in row.records.values())
    if board.split == "test" and (sample := next(filter(runs.is_picture, pictures), None)):
        notes = "One training image, with each noise at the middle of its range, before any resize."
        yield "samples", "The six noises", notes, runs.samples, (sample,)
