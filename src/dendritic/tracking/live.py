"""One W&B run for each training run, also across a resume."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dendritic.config import WandbConfig
from dendritic.files import digest
from dendritic.noise import NOISES, add_noise
from dendritic.runs.folder import Run
from dendritic.runs.format import Epoch, Manifest, Score

log = logging.getLogger(__name__)
_MODES_TO_TRY = {"online": ["online", "offline"], "offline": ["offline"], "disabled": []}


def start(settings: WandbConfig, mode: str, folder: Path, **options: Any) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    quiet = wandb.Settings(
        silent=True,
        console="off",
        disable_git=True,
        disable_code=True,
        x_disable_meta=mode == "offline",
        x_disable_stats=mode == "offline",
        login_timeout=20,
        init_timeout=30,
        finish_timeout=120,
    )
    options |= {"project": settings.project, "entity": settings.entity, "settings": quiet}
    return wandb.init(mode=mode, dir=folder.absolute(), reinit="create_new", **options)  # type: ignore[arg-type]


def run_config(manifest: Manifest) -> dict[str, Any]:
    """The recipe, flat, with names to group by. Paths are left out."""
    recipe, names = manifest.recipe, manifest.names
    flat = {
        f"{section}_{key}": value
        for section in ("model", "conv", "data", "train")
        for key, value in recipe[section].items()
    }
    arm = f"{names['model']}-{names['conv']}-{names['data']}-{digest(flat)[:6]}"
    return flat | names | {"seed": recipe["seed"], "arm": arm}


def score_keys(score: Score, manifest: Manifest) -> dict[str, float]:
    """`score/NOISE` is the main metric on the run's own test split, under standard scoring."""
    condition = score.condition
    own_content = manifest.contents.get(condition.split, condition.content) == condition.content
    is_own = score.data == manifest.data and own_content
    plain = is_own and score.is_standard and not condition.suite
    name = condition.noise if plain and condition.split == "test" else condition.key
    values = {f"{metric}/{name}": value for metric, value in score.metrics.items()}
    if plain:
        section = "score" if condition.split == "test" else f"{condition.split}_score"
        values[f"{section}/{condition.noise}"] = score.main_metric
    return values


class Tracker:
    def __init__(self, settings: WandbConfig, run: Run) -> None:
        self._settings, self._run, self._logged = settings, run, 0
        self._remote: Any = None

    def __enter__(self) -> "Tracker":
        for mode in _MODES_TO_TRY[self._settings.mode]:
            with self._guarded(f"start {mode}"):
                self._start(mode)
                break
        self.log_epochs(self._run.history())
        return self

    def _start(self, mode: str) -> None:
        manifest = self._run.manifest()
        config = run_config(manifest)
        # W&B cannot resume offline, so the earlier log is replaced by a replay of the history.
        for earlier in self._run.folder.glob("wandb/offline-run-*"):
            shutil.rmtree(earlier)
        self._remote = start(
            self._settings,
            mode,
            self._run.folder,
            id=manifest.wandb_id,
            name=self._settings.name or self._run.folder.name,
            group=os.environ.get("WANDB_RUN_GROUP") or config["arm"],
            job_type="train",
            config=config,
            resume="allow" if mode == "online" else None,
        )
        self._logged = max(0, self._remote.step - 1)

    def log_epochs(self, history: list[Epoch]) -> None:
        if self._remote is None:
            return
        with self._guarded("log an epoch"):
            for entry in history[self._logged :]:
                values = {f"train/{k}": getattr(entry, k) for k in ("loss", "lr", "skipped_steps")}
                values["val/score"] = entry.validation
                values["val/loss"] = entry.validation_loss
                known = {key: value for key, value in values.items() if value is not None}
                self._remote.log(known, step=entry.epoch, commit=True)
                self._logged = entry.epoch

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self._remote is None:
            return
        with self._guarded("log the scores"):
            for score in self._run.scores():
                self._remote.summary.update(score_keys(score, self._run.manifest()))
            # Logging takes a step, which a resumed run still needs for its next epoch.
            if self._run.manifest().shares_sample and self._run.sample.exists():
                self._remote.log({"samples": self._samples()})
        with self._guarded("finish"):
            self._remote.finish(exit_code=int(kind is not None))

    def _samples(self) -> list[Any]:
        import wandb

        clean = np.asarray(Image.open(self._run.sample, formats=["PNG"]).convert("RGB"))[None]
        return [
            wandb.Image(Image.fromarray(add_noise(clean, name)[0]), caption=name)
            for name in ("clean", *NOISES)
        ]

    @contextmanager
    def _guarded(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("W&B could not %s (%s). The run folder is not affected.", action, error)
