"""The command that fills each missing cell."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dendritic.report.cells import seeds_of
from dendritic.report.labels import Labeller, typed
from dendritic.report.paper_tables import DDC_MODELS, Study
from dendritic.report.records import CONDITIONS, Board, Row


def missing_cells(
    boards: Sequence[Board], studies: Sequence[Study], folder: Path
) -> Iterator[tuple[str, str]]:
    """Pairs of what is missing and how to get it."""

    def command(
        like: Row, dropped: tuple[str, ...], added: dict[str, Any], seeds: list[int]
    ) -> str:
        dropped += ("seed=", "noise", "eval.", "runs_dir=", *(f"{key}=" for key in added))
        kept = [
            override for override in like.manifest.overrides if not override.startswith(dropped)
        ]
        given = [f"{key}={typed(value)}" for key, value in added.items()]
        ending = [f"seed={','.join(map(str, seeds))}", f"runs_dir={folder}"]
        return shlex.join(["dendritic-train", "-m", *kept, *given, *ending])

    for board in boards:
        names = Labeller(board.rows)
        for row in (row for row in board.rows if row.manifest.data == board.data):
            hopeless = [
                s for s, record in row.records.items() if record.manifest.status == "diverged"
            ]
            seeds = [
                seed
                for seed in seeds_of(board.rows)
                if seed not in hopeless and any(seed not in row.scores[n] for n in CONDITIONS)
            ]
            if seeds:
                # Spelt out, since a default may have changed and a preset may add a treatment.
                added = _settings(row, "conv.alpha", "conv.beta")
                added |= {"eval.split": board.split, "eval.adapt_bn": False, "eval.denoise": None}
                added |= row.treatment
                yield f"{board.name}: {' '.join(names.cells(row))}", command(row, (), added, seeds)

    other_arm = ("model", "conv", "row=", "experiment=", "data=")
    for study in studies:
        board, like = study.board, study.rows[0]
        # A preset may have set these, and the other arm's command cannot name that preset.
        protocol = _settings(like, "train.epochs", "train.precision")
        for model, conv in study.absent_ddc_rows():
            data = board.data.format
            arm = protocol | {"data": data, "model": DDC_MODELS[data][model], "conv": conv.lower()}
            yield f"{board.name}: {model} {conv}", command(like, other_arm, arm, study.seeds)
        for entry in study.absent_den_rows():
            arm = protocol | {"experiment": "den", "row": entry.option}
            yield f"{board.name}: {entry.option}", command(like, other_arm, arm, study.seeds)


def _settings(row: Row, *keys: str) -> dict[str, Any]:
    return {key: row.settings[key] for key in keys if key in row.settings}
