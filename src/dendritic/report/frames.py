"""Every score and every comparison as a tidy table, with values in [0, 1]."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from dendritic.files import csv_text
from dendritic.report.comparisons import Comparison
from dendritic.report.labels import Labeller, differing_keys
from dendritic.report.records import Record, settings_of, typed
from dendritic.report.sweep_tables import strength_text

_COMPARISON_COLUMNS = ["model", "conv", "data", "condition", "pairs", "difference", "low", "high"]
_COMPARISON_COLUMNS += ["p", "verdict", "against", "settings", "epochs", "split", "suite", "metric"]
_COMPARISON_COLUMNS += ["family", "family_size", "seeds_to_decide", "paired_by"]


def scores_frame(records: Sequence[Record]) -> pd.DataFrame:
    """A row for each run, condition and metric, with a column for each setting that differs."""
    keys = differing_keys([settings_of(record.manifest.recipe) for record in records])
    return pd.DataFrame(row for record in records for row in _score_rows(record, keys))


def _score_rows(record: Record, keys: list[str]) -> Iterator[dict[str, Any]]:
    own = settings_of(record.manifest.recipe)
    settings = {key: own.get(key) for key in keys}
    run = {"run": record.run.folder.name, **record.manifest.names, "seed": record.seed}
    run |= {key: typed(v) if isinstance(v, list) else v for key, v in settings.items()}
    classes, task = record.manifest.classes, record.manifest.task
    default_positive = classes[1] if len(classes) == 2 and task == "classification" else None
    for score in record.scores:
        c = score.condition
        condition = {
            "scored_data": score.data.name,
            "split": c.split,
            "content": c.content,
            "suite": score.suite.title if score.suite else None,
            "noise": c.noise,
            "strength": strength_text(c.ranges) or None,
            "noise_seed": c.noise_seed,
            "denoise": c.denoise,
            "adapt_bn": c.adapt_bn,
            "positive": c.positive or default_positive,
            "standard": score.is_standard,
        }
        remarks = [*score.flags, *(concern.text for concern in score.concerns)]
        counts = {"images": score.images, "nonfinite": score.nonfinite}
        for metric, value in score.metrics.items():
            measured = {"metric": metric, "value": value}
            yield run | condition | measured | counts | {"flags": "; ".join(remarks) or None}


def comparisons_frame(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    names = {board: Labeller(board.rows) for board in {c.board for c in comparisons}}
    rows = (row for c in comparisons for row in _comparison_rows(c, names[c.board]))
    return pd.DataFrame(rows, columns=_COMPARISON_COLUMNS).convert_dtypes()


def _comparison_rows(c: Comparison, names: Labeller) -> Iterator[dict[str, Any]]:
    shared = c.row.manifest.names | {
        "data": c.board.data.name,
        "against": c.against,
        "settings": names.settings(c.row),
        "epochs": c.row.epochs,
        "split": c.board.split,
        "suite": c.suite.title if c.suite else None,
        "metric": c.board.metric,
        "paired_by": c.primary.unit,
    }
    judged = {
        "verdict": c.verdict,
        "family": c.family.name if c.family else "stands alone",
        "family_size": c.family_size,
        "seeds_to_decide": c.seeds_to_decide,
    }
    conditions = {"mean_noisy": c.suite.summary} if c.suite else {}
    conditions["clean"] = ("clean",)
    if c.suite:
        conditions |= {name: (c.suite.prefix + name,) for name in c.suite.facts.titles}
    for place, (condition, columns) in enumerate(conditions.items()):
        if found := c.difference(columns):
            low, high = found.interval
            figures = {"pairs": found.pairs, "difference": found.mean, "low": low, "high": high}
            verdict = judged if place == 0 else {"verdict": "descriptive"}
            yield shared | figures | verdict | {"condition": condition, "p": found.p}


def as_csv(frame: pd.DataFrame) -> str:
    cells = frame.astype(object).where(frame.notna(), None)
    return csv_text([list(frame.columns), *cells.itertuples(index=False)])
