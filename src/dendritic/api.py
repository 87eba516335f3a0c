"""The commands as functions, for scripts and notebooks. Each returns the rows of `scores.csv`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from dendritic.cli.compose import Request, expand
from dendritic.cli.console import show_log
from dendritic.cli.overrides import key_of, quoted
from dendritic.cli.session import hydra_session
from dendritic.cli.sweep import run_sweep, show_outcomes
from dendritic.errors import DendriticError
from dendritic.files import digest
from dendritic.models import lent
from dendritic.report.frames import scores_frame
from dendritic.report.records import Record, filtered, read_records, typed

if TYPE_CHECKING:
    from torch import nn


def train(*overrides: str) -> pd.DataFrame:
    """Train and score, as `train.py` does. A key with several values implies `-m`."""
    return _run("dendritic-train", overrides)


def evaluate(model: nn.Module | str | os.PathLike[str], *overrides: str) -> pd.DataFrame:
    """Score a run folder, or a copy of a module as it stands.

    A module is given images normalised as its library's `pretrained_cfg` says, or else by
    `data.mean` and `data.std`. Its run is kept only if you give `runs_dir`.
    """
    if isinstance(model, str | os.PathLike):
        return _run("dendritic-eval", [f"run={quoted(os.fspath(model))}", *overrides])
    if fixed := [o for o in overrides if key_of(o).partition(".")[0] in ("model", "train", "run")]:
        raise DendriticError(f"{fixed[0]} does not apply: the module is scored as it stands")
    with TemporaryDirectory() as scratch, _as_overrides(model, Path(scratch)) as own:
        # The module's code may have changed since, so no earlier score is trusted.
        return _run("dendritic.evaluate", [*own, *overrides], redo=True)


def read_scores(folder: str | os.PathLike[str] = "runs", *filters: str) -> pd.DataFrame:
    """Every score of the runs directly under `folder`. Filters are those of `dendritic-tables`."""
    records, problems = read_records(Path(folder).expanduser())
    for problem in problems:
        show_log().warning("Left out: %s", problem)
    return scores_frame(filtered(records, filters))


def _run(name: str, arguments: Sequence[str], redo: bool = False) -> pd.DataFrame:
    import torch

    show_log()
    flags = {"-m", "--multirun", "--redo"}.intersection(arguments)
    with hydra_session() as hydra, torch.random.fork_rng(devices=[]):
        request = Request(hydra, [word for word in arguments if word not in flags])
        request.multirun |= bool(flags - {"--redo"}) or len(request.product(request.typed)) > 1
        command, may_train = shlex.join([name, *arguments]), name != "dendritic-eval"
        redo = redo or "--redo" in flags
        outcomes = run_sweep(request, expand(request), may_train, command, redo)
    if errors := dict.fromkeys(f"{o.spec.label}: {o.error}" for o in outcomes if o.error):
        raise DendriticError("\n".join(errors))
    show_outcomes(outcomes)
    records: dict[Path, Record] = {}
    for job in filter(None, (outcome.job for outcome in outcomes)):
        record = records.setdefault(job.run.folder, Record(job.run, job.run.manifest(), [], []))
        record.scores += [score for score in job.scores() if score not in record.scores]
    return scores_frame(list(records.values()))


@contextmanager
def _as_overrides(model: Any, scratch: Path) -> Iterator[list[str]]:
    """Lends the module, and yields the overrides of a job that scores it untouched."""
    from dendritic.models.weights import save_tensors

    network, classes, settings = _facts(model)
    weights = scratch / f"{type(network).__name__}.pt"
    save_tensors(weights, {"state_dict": network.state_dict(), "classes": classes})
    name = getattr(network, "pretrained_cfg", {}).get("architecture", type(network).__name__)
    settings |= {"model.name": name, "model.source": "custom", "model.target": lent.TARGET}
    settings |= {"model.args.structure": f"s{digest(repr(network))}", "train.epochs": 0}
    settings |= {"model.weights": quoted(str(weights)), "runs_dir": quoted(str(scratch))}
    with lent.lending(network):
        yield ["wandb.mode=off", *(f"{key}={typed(value)}" for key, value in settings.items())]


def _facts(model: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The bare network, its classes if it names them, and the settings that it expects."""
    from dendritic.inference import TrainedModel

    if isinstance(model, TrainedModel):
        (mean, std), size, task = model.manifest.normalisation, model.image_size, model.config.task
        return model.network, model.classes, _settings(task, mean, std, size)
    if type(model).__module__.startswith("ultralytics."):
        from dendritic.models import yolo

        network, kind, size = yolo.bare(model)
        return network, getattr(network, "names", None), _settings(kind, [0.0] * 3, [1.0] * 3, size)
    if known := getattr(model, "pretrained_cfg", None):
        size = known["input_size"][-1]
        return model, None, _settings("classification", known["mean"], known["std"], size)
    return model, None, {}


def _settings(task: str, mean: Sequence[float], std: Sequence[float], size: int) -> dict[str, Any]:
    normalisation = {"data.mean": list(mean), "data.std": list(std)}
    return normalisation | {"model.task": task, "data.image_size": size}
