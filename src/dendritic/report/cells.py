"""One cell of a table: a mean ± std, and whatever a reader must know to trust it."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from dendritic.report.records import Row

MISSING = "missing"


class Table(NamedTuple):
    name: str  # of its files
    title: str
    notes: list[str]
    header: list[str]
    rows: list[list[str]]
    labels: int  # how many columns on the left are names rather than figures
    is_detail: bool = False  # folded on the page, and left out of the terminal


def scale(metric: str) -> int:
    return 1 if metric.startswith("map") else 100


def number(value: float, metric: str, sign: str = "") -> str:
    return f"{value * scale(metric):{sign}.{4 if metric.startswith('map') else 2}f}"


def mean_and_std(values: Collection[float], metric: str) -> str:
    mean = number(float(np.mean(list(values))), metric)
    if len(values) == 1:
        return mean
    return f"{mean} ± {number(float(np.std(list(values), ddof=1)), metric)}"


def cautions(row: Row, noises: Iterable[str], seeds: Iterable[int]) -> list[str]:
    """`seeds` are those that the table's other rows lead a reader to expect."""
    noises, counts, nonfinite = tuple(noises), Counter[str](), 0
    for seed in seeds:
        scores = [row.scores[noise][seed] for noise in noises if seed in row.scores[noise]]
        nonfinite += sum(score.nonfinite for score in scores)
        record = row.records.get(seed)
        if record is not None and record.skipped_share > 0.01:
            counts["with over 1% of steps skipped"] += 1
        if len(scores) < len(noises):
            failed = record is not None and record.manifest.status in ("failed", "diverged")
            counts["failed" if failed else MISSING] += 1
        elif clean := row.scores["clean"].get(seed):
            # Noise may well push a sound network to chance. Only the clean score convicts the run.
            counts.update(clean.flags)
        else:
            counts.update({flag for score in scores for flag in score.flags})
    notes = [f"{count} seed{'s' * (count > 1)} {what}" for what, count in counts.items()]
    return notes + [f"{nonfinite:,} non-finite"] * (nonfinite > 0)


def paired_cautions(
    row: Row, baseline: Row, noises: Collection[str], seeds: Collection[int]
) -> list[str]:
    theirs = [f"Conv: {note}" for note in cautions(baseline, noises, seeds)]
    return cautions(row, noises, seeds) + theirs


def with_notes(text: str, notes: Iterable[str]) -> str:
    joined = "; ".join(notes)
    return f"{text} ({joined})" if joined else text


def score_cell(row: Row, noises: tuple[str, ...], metric: str, seeds: Iterable[int]) -> str:
    values, notes = row.values(noises, metric), cautions(row, noises, seeds)
    if not values:
        return with_notes(MISSING, (note for note in notes if not note.endswith(MISSING)))
    if len(noises) == 1 and noises[0] in row.settings["train.noise"]:
        notes.append("trained on")
    return with_notes(mean_and_std(values.values(), metric), notes)


def seeds_of(rows: Iterable[Row]) -> list[int]:
    return sorted({seed for row in rows for seed in row.records})


def seed_count(row: Row) -> str:
    return str(max(map(len, row.scores.values()), default=0))
