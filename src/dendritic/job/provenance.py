"""What made a run: its manifest, and an entry there for each stretch of training."""

import json
import platform
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import torch

import dendritic
from dendritic.job.finding import Job
from dendritic.models.build import normalisation
from dendritic.runs.conditions import most_boxes
from dendritic.runs.format import Manifest, Recipe, Stretch
from dendritic.runs.identity import run_hash
from dendritic.runs.revisions import REVISION
from dendritic.training import hardware

_LIBRARIES = ("torch", "torchvision", "timm", "ultralytics", "numpy", "numba", "pillow")


class Invocation(NamedTuple):
    command: str = ""  # as it was typed, perhaps for a whole sweep
    overrides: Sequence[str] = ()  # those of this job


def new_manifest(job: Job, swapped: list[str]) -> Manifest:
    config, dataset = job.config, job.dataset
    contents = {name: split.digest(dataset.classes) for name, split in dataset.splits.items()}
    contents[job.scored.name] = job.conditions[0].content  # without any images left out
    parent, as_its_parent = _scored_training(job)
    return Manifest(
        hash=run_hash(job.recipe),
        task=config.task,
        names={"model": config.model.name, "conv": config.conv.name, "data": config.data.name},
        recipe=job.recipe,
        config=config.model_dump(),
        layer=config.conv.facts(),
        data=job.data_summary,
        contents=contents,
        classes=dataset.classes,
        most_boxes=most_boxes(dataset.whole()) if config.task == "detection" else 0,
        normalisation=normalisation(config),
        swapped_layers=swapped,
        stretches=[],
        parent=parent,
        as_its_parent=as_its_parent,
        shares_sample=config.data.share_sample,
        wandb_id=uuid4().hex[:12],
    )


def _scored_training(job: Job) -> tuple[Recipe | None, bool]:
    """The training whose weights the job only scores, and whether on the very same input."""
    holder = job.origin.parent
    if job.config.train.epochs or holder is None or holder.status != "trained":
        return None, False
    theirs = holder.manifest()
    keys = ("content", "image_size")
    is_alike = all(job.recipe["data"][key] == theirs.recipe["data"][key] for key in keys)
    is_alike = is_alike and normalisation(job.config) == theirs.normalisation
    if theirs.recipe["train"]["epochs"]:
        return theirs.recipe, is_alike
    return theirs.parent, is_alike and theirs.as_its_parent


def new_stretch(invocation: Invocation, first_epoch: int, device: torch.device) -> Stretch:
    versions = {"dendritic": dendritic.__version__, "python": platform.python_version()}
    installed = {name: _version(name) for name in _LIBRARIES}
    commits = {"dendritic": _own_commit(), "working folder": _commit(Path.cwd())}
    return Stretch(
        command=invocation.command,
        overrides=list(invocation.overrides),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        first_epoch=first_epoch,
        commits={name: commit for name, commit in commits.items() if commit},
        revision=REVISION,
        versions=versions | {name: found for name, found in installed.items() if found},
        hardware=hardware.describe(device),
    )


def _version(name: str) -> str | None:
    with suppress(ModuleNotFoundError):
        return version(name)
    return None


@cache
def _own_commit() -> str | None:
    """Of the checkout, or of what pip installed from a git address."""
    checkout = Path(dendritic.__file__).parents[2]
    if (checkout / "conf").is_dir() and (checkout / ".git").exists():
        return _commit(checkout)
    with suppress(ModuleNotFoundError):
        origin = json.loads(distribution("dendritic").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None


def _commit(folder: Path) -> str | None:
    """Ends in -dirty if there are edits that are not committed."""
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError):
        return subprocess.run(describe, cwd=folder, capture_output=True, text=True).stdout.strip()
    return None
