"""Which setting of a sweep wins, by validation data alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dendritic.config import MAIN_METRIC
from dendritic.errors import counted
from dendritic.report import cells
from dendritic.report.cells import Table
from dendritic.report.labels import METRIC_TITLES, differing_keys
from dendritic.report.records import Record, typed


class Choice(NamedTuple):
    subject: str
    metric: str
    scores: dict[str, list[float]]  # for each setting, by shared seed; the winner comes first

    def __str__(self) -> str:
        winner, values = next(iter(self.scores.items()))
        return (
            f"{winner} is the best of {len(self.scores)} settings, with a validation "
            f"{METRIC_TITLES[self.metric]} of {cells.mean_and_std(values, self.metric)} over "
            f"{counted(len(values), 'seed')}."
        )


def validation_score(record: Record) -> float | None:
    """That of the weights that the run kept, on clean images."""
    kept = record.manifest.kept_epoch or len(record.history)
    if record.manifest.status != "trained":
        return None
    if 0 < kept <= len(record.history) and record.history[kept - 1].validation is not None:
        return record.history[kept - 1].validation
    content = record.manifest.contents.get("val")
    clean = (s for s in record.scores if s.condition.is_clean and s.is_standard)
    return next((s.main_metric for s in clean if s.condition.content == content), None)


def choices(records: Sequence[Record]) -> Iterator[Choice]:
    """One for each model and layer that was trained in several ways."""
    rivals: dict[tuple[str, ...], dict[str, dict[int, Record]]] = defaultdict(dict)
    for record in records:
        if validation_score(record) is not None:
            names, content = record.manifest.names, record.manifest.contents.get("val", "")
            # Training on noise is not a setting that clean images can choose.
            alike = f"{content} {record.settings.get('train.noise')}"
            arms = rivals[names["model"], names["conv"], names["data"], alike]
            arms.setdefault(record.arm, {})[record.seed] = record
    for (model, conv, data, _), arms in rivals.items():
        seeds = set.intersection(*map(set, arms.values()))
        if len(arms) < 2 or not seeds:
            continue
        firsts = [arm[min(seeds)] for arm in arms.values()]
        keys, scores = differing_keys([first.settings for first in firsts]), {}
        for first, arm in zip(firsts, arms.values(), strict=True):
            label = " ".join(f"{key}={typed(first.settings.get(key))}" for key in keys)
            scores[label] = [validation_score(arm[seed]) or 0.0 for seed in sorted(seeds)]
        ranked = dict(sorted(scores.items(), key=lambda pair: -float(np.mean(pair[1]))))
        yield Choice(f"{model} with {conv} on {data}", MAIN_METRIC[firsts[0].manifest.task], ranked)


def choices_table(found: Sequence[Choice]) -> Table:
    body = [
        [
            choice.subject,
            settings,
            str(len(values)),
            cells.mean_and_std(values, choice.metric),
            "" if place else "best",
        ]
        for choice in found
        for place, (settings, values) in enumerate(choice.scores.items())
    ]
    titles = " or ".join(dict.fromkeys(METRIC_TITLES[choice.metric] for choice in found))
    note = "On clean validation images, over the seeds that every setting has. Choose by these."
    header = ["Runs", "Settings", "Seeds", "Validation", "Choice"]
    return Table("validation", f"Settings by validation {titles}", [note], header, body, 2)
