"""`dendritic-runs`: what a folder of runs holds."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from dendritic.cli.console import command
from dendritic.report.records import Record, filtered, read_records, typed
from dendritic.runs import revisions


def _state(record: Record) -> str:
    status = record.manifest.status
    if status == "trained":
        return "outdated" if revisions.outdated_training(record.manifest) else "done"
    state = "unfinished" if status == "training" else status
    return f"{state} at {len(record.history)}/{record.settings['train.epochs']}"


def _headline(record: Record) -> list[str]:
    """Clean, and the mean over the noises scored so far, on the run's own held-out images."""
    own = [s for s in record.scores if s.is_standard and s.data == record.manifest.data]
    split = next(
        (n for n in ("test", "all", "val") if any(s.condition.split == n for s in own)), ""
    )
    scores = [s for s in own if s.condition.split == split and not s.condition.suite]
    clean = [score.main_metric for score in scores if score.condition.is_clean]
    noisy = [score.main_metric for score in scores if not score.condition.is_clean]
    return [
        f"{split} {scores[0].main}" if scores else "",
        f"{clean[0]:.4f}" if clean else "",
        f"{sum(noisy) / len(noisy):.4f} of {len(noisy)}" if noisy else "",
    ]


def _settings(record: Record, records: Sequence[Record]) -> str:
    """Its epochs, and whatever tells it from the other runs of its model, layer and data."""
    alike = [other.settings for other in records if other.manifest.names == record.manifest.names]
    return " ".join(
        f"{key}={typed(value)}"
        for key, value in record.settings.items()
        if key == "train.epochs" or any(other.get(key, value) != value for other in alike)
    )


@command
def main(argv: Sequence[str]) -> int:
    description = "List the runs directly under DIR. To redo some, add --redo to their command."
    parser = argparse.ArgumentParser("dendritic-runs", description=description)
    parser.add_argument("folder", metavar="DIR", nargs="?", default="runs", help="default: runs")
    parser.add_argument("filters", metavar="KEY=VALUE", nargs="*", help="as for dendritic-tables")
    arguments = parser.parse_args(argv)
    records, problems = read_records(Path(arguments.folder).expanduser())
    records = filtered(records, arguments.filters)
    arms = list({record.arm: record for record in records}.values())
    rows = [[r.run.folder.name, _state(r), *_headline(r), _settings(r, arms)] for r in records]
    header = ("run folder", "state", "score", "clean", "noisy", "settings")
    print(tabulate(rows, header, disable_numparse=True))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 0
