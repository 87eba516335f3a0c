"""Each class by itself, where a mean would hide a rare one."""

from collections.abc import Iterator

from dendritic.report import cells
from dendritic.report.boards import Board
from dendritic.report.captions import describe_data, describe_seeds
from dendritic.report.cells import MISSING, Table
from dendritic.report.labels import Labeller
from dendritic.runs.format import Score

_MOST_CLASSES = 100


def _by_class(score: Score, classes: list[str]) -> dict[str, float]:
    """AP@0.5 or recall, for the classes that the scored images have."""
    if "ap50" in score.details:
        return score.details["ap50"]
    counts = zip(
        classes, score.details.get("hits", ()), score.details.get("actual", ()), strict=False
    )
    return {name: hits / images for name, hits, images in counts if images}


def class_table(board: Board) -> Iterator[Table]:
    rows = [row for row in board.rows if len(row.manifest.classes) <= _MOST_CLASSES]
    columns = {"clean": "Clean"}
    for suite in (suite for suite in board.suites.values() if not suite.facts.levels):
        columns |= {c: title for c, title in suite.titles.items() if any(r.has([c]) for r in rows)}
    metric, title = ("map50", "AP@0.5") if board.task == "detection" else ("recall", "recall (%)")
    names, body = Labeller(rows), []
    for row in rows:
        classes = row.manifest.classes
        found = [[_by_class(s, classes) for s in row.scores[c].values()] for c in columns]
        for name in classes:
            values = [[own[name] for own in seeds if name in own] for seeds in found]
            if any(values):
                figures = [cells.mean_and_std(v, metric) if v else MISSING for v in values]
                body.append([*names.cells(row), name, *figures])
    if body:
        header, notes = [*names.header, "Class"], [describe_data(board), describe_seeds(rows)]
        yield Table(
            f"classes {board.name}",
            f"Each class on {board.name}: {title}",
            notes,
            [*header, *columns.values()],
            body,
            len(header),
            is_detail=len(body) > 12,
        )
