"""One cell of a table: a mean ± std, and whatever a reader must know to trust it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dendritic.errors import counted
from dendritic.report.boards import Columns, Row
from dendritic.runs import revisions

MISSING = "missing"
_SKIPPED_SHARE = 0.01


class Cell(NamedTuple):
    text: str
    remarks: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.text} ({'; '.join(self.remarks)})" if self.remarks else self.text


class Table(NamedTuple):
    name: str  # of its files
    title: str
    notes: list[str]
    header: list[str]
    rows: Sequence[Sequence[Any]]  # each cell is a `Cell` or a string
    labels: int  # how many columns on the left are names rather than figures
    is_detail: bool = False  # folded on the page, and left out of the terminal
    number: str = ""  # a paper's own, such as "Table II"; otherwise the report gives one

    @property
    def heading(self) -> str:
        return f"{self.number}. {self.title}"

    def texts(self) -> list[list[str]]:
        return [list(map(str, row)) for row in self.rows]

    def footnoted(self) -> tuple[list[list[tuple[str, list[int]]]], list[str]]:
        """Each cell's text and the numbers of its remarks, and those remarks from 1 on."""
        remarks: dict[str, int] = {}

        def split(cell: Cell | str) -> tuple[str, list[int]]:
            text, own = (cell, ()) if isinstance(cell, str) else cell
            return text, [remarks.setdefault(remark, len(remarks) + 1) for remark in own]

        return [list(map(split, row)) for row in self.rows], list(remarks)


def scale(metric: str) -> int:
    return 1 if metric.startswith("map") else 100


def number(value: float, metric: str, sign: str = "") -> str:
    return f"{value * scale(metric):{sign}z.{4 if metric.startswith('map') else 2}f}"


def mean_and_std(values: Collection[float], metric: str) -> str:
    mean = number(float(np.mean(list(values))), metric)
    if len(values) == 1:
        return mean
    return f"{mean} ± {number(float(np.std(list(values), ddof=1)), metric)}"


def cautions(row: Row, columns: Columns, seeds: Iterable[int]) -> list[str]:
    """`seeds` are those that the table's other rows lead a reader to expect."""
    by_seed, nonfinite = Counter[str](), 0
    concerns: dict[str, None] = {}
    for seed in seeds:
        record = row.records.get(seed)
        scores = [row.scores[column][seed] for column in columns if seed in row.scores[column]]
        if record is None or len(scores) < len(columns):
            failed = record is not None and record.manifest.status in ("failed", "diverged")
            by_seed["failed" if failed else MISSING] += 1
            continue
        nonfinite += sum(score.nonfinite for score in scores)
        concerns |= dict.fromkeys(concern.text for concern in scores[0].concerns)
        # Noise may well push a sound network to chance. That marks its own cell, and no mean.
        judged = [row.scores["clean"][seed]] if seed in row.scores["clean"] else scores
        judged += scores if len(columns) == 1 else []
        by_seed.update({flag: 1 for score in judged for flag in score.flags})
        if record.skipped_share > _SKIPPED_SHARE:
            by_seed["with over 1% of steps skipped"] += 1
        changes = {revisions.outdated_score(record.manifest, score) for score in scores}
        for change in filter(None, {revisions.outdated_training(record.manifest), *changes}):
            by_seed[f"from an earlier release, where {change}"] += 1
    notes = [f"{counted(count, 'seed')} {what}" for what, count in by_seed.items()]
    if nonfinite:
        notes.append(f"{nonfinite:,} non-finite")
    return [*notes, *concerns]


def paired_cautions(row: Row, baseline: Row, columns: Columns, seeds: Collection[int]) -> list[str]:
    ours, theirs = cautions(row, columns, seeds), cautions(baseline, columns, seeds)
    shared = {concern.text for score in row.all_scores() for concern in score.concerns}
    return ours + [f"baseline: {note}" for note in theirs if note not in shared]


def score_cell(row: Row, columns: Columns, metric: str, seeds: Collection[int]) -> Cell:
    values, notes = row.values(columns, metric), cautions(row, columns, seeds)
    if values:
        if len(columns) == 1 and columns[0] in row.settings.get("train.noise", ()):
            notes.append("trained on")
        return Cell(mean_and_std(values.values(), metric), notes)
    if any(all(seed in row.scores[column] for column in columns) for seed in seeds):
        return Cell("undefined", notes)
    return Cell(MISSING, [note for note in notes if not note.endswith(MISSING)])


def seed_count(row: Row) -> str:
    return str(max(map(len, row.scores.values()), default=0))
