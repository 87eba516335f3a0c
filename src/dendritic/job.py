"""One job: find its run folder, train what is missing, and score what is missing."""

import io
import logging
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, get_args
from uuid import uuid4

import numpy as np
import torch
from PIL import Image
from torch import nn

from dendritic import __version__
from dendritic.config import Config, Precision
from dendritic.data import load_dataset
from dendritic.data.collect import with_classes
from dendritic.data.dataset import Dataset, Split
from dendritic.data.splits import check_trainable
from dendritic.errors import DendriticError, Diverged
from dendritic.files import write_bytes
from dendritic.models.build import build_model, initial_weights_digest, normalisation
from dendritic.models.folding import with_folded_batch_norm
from dendritic.models.one_pixel import shorten_one_pixel_layers
from dendritic.models.weights import load_weights, save_weights
from dendritic.nn.kernels import kernel_path
from dendritic.runs.conditions import Condition, make_conditions
from dendritic.runs.folder import DataSummary, Epoch, Manifest, Run
from dendritic.runs.identity import Recipe, make_recipe, run_hash
from dendritic.scoring import batch_norms, score_conditions
from dendritic.tasks import make_task
from dendritic.tasks.base import Task
from dendritic.tracking.live import Tracker
from dendritic.training import hardware
from dendritic.training.diagnosis import gate_statistics
from dendritic.training.loop import train
from dendritic.training.stepper import Stepper

log = logging.getLogger(__name__)
_LIBRARIES = ("torch", "torchvision", "timm", "ultralytics", "numpy", "numba", "pillow")


class Progress(Protocol):
    def advance(self, stage: str, done: int, total: int) -> None: ...

    def epoch_done(self, entry: Epoch, epochs: int) -> None: ...


@dataclass
class Job:
    config: Config
    overrides: list[str]
    run: Run
    recipe: Recipe
    dataset: Dataset
    scored: Split
    conditions: list[Condition]

    @classmethod
    def find(cls, config: Config, overrides: list[str], trained: bool = False) -> "Job":
        """Reads and checks the data, but writes nothing to the run. `trained` requires weights."""
        dataset, split = load_dataset(config.data), config.eval.split
        seen: set[str] = set()
        if config.run:
            run = Run(Path(config.run))
            manifest = run.manifest()
            recipe, dataset = manifest.recipe, with_classes(dataset, manifest.classes)
            is_other = dataset.splits["train"].digest(dataset.classes) != recipe["data"]["content"]
            if is_other and split != "train":
                seen = set(run.seen.read_text(encoding="ascii").split())
                # Holding images out of a set that nothing is trained on would only waste them.
                split = "all" if split == "test" and "test" in dataset.drawn else split
        else:
            check_trainable(dataset)
            run, recipe = _run_for(config, dataset)
        if trained and run.status not in ("trained", "diverged"):
            raise DendriticError(
                f"there is no trained run at {run.folder}. Train it with the same overrides, "
                "or name a trained one with run=FOLDER"
            )
        if "val" not in dataset.splits and (split == "val" or (config.eval.every and not trained)):
            raise DendriticError("the data has no validation split. Add data.val_fraction=0.1")
        parts = [dataset.splits[name] for name in sorted(dataset.splits)]
        scored = Split.joined(parts) if split == "all" else dataset.splits[split]
        if seen and (known := np.array([pixels in seen for pixels in scored.pixels])).any():
            if known.all():
                raise DendriticError("the run was trained on every one of these images")
            log.info("Leaving out %d image(s) that the run was trained on.", known.sum())
            scored = scored.subset(~known)
        conditions = make_conditions(config, split, scored.digest(dataset.classes))
        return cls(config, overrides, run, recipe, dataset, scored, conditions)

    def unscored(self) -> list[Condition]:
        return [condition for condition in self.conditions if self.run.score(condition) is None]

    def is_done(self) -> bool:
        if self.run.status == "diverged":
            raise Diverged(str(self.run.manifest().error))
        return self.run.status == "trained" and not self.unscored()

    def execute(self, progress: Progress, wait: bool) -> None:
        with hardware.claim_device(self.config.device) as device, self.run.lock(wait):
            if self.is_done():  # by the process that held the lock
                return
            trained = self.run.status == "trained"
            model, task, manifest = self.assemble(device, trained)
            if trained:
                load_weights(model, self.run.weights)
            else:
                self.run.write_manifest(manifest)
            with Tracker(self.config.wandb, self.run) as tracker:
                if not trained:
                    self._train(model, task, tracker, progress)
                if self.config.conv.kind == "ddc" and not (manifest.gates or self.config.run):
                    self.run.update_manifest(**self._ddc_facts(model, task))
                score_conditions(
                    *(model, task, self.scored, self._data_summary(), self.unscored(), self.run),
                    lambda done, total: progress.advance("scoring", done, total),
                )

    def assemble(self, device: torch.device, trained: bool) -> tuple[nn.Module, Task, Manifest]:
        model, swapped = build_model(self.config, len(self.dataset.classes), initialise=not trained)
        model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.config.eval.adapt_bn:
            batch_norms(model)  # fails now rather than after training
        if self.config.has_own_code:
            with_folded_batch_norm(model, self.config)  # likewise
        elif device.type == "cpu":
            shorten_one_pixel_layers(model)
        manifest = self.run.manifest() if trained else self._new_manifest(swapped, device)
        return model, make_task(self.config, manifest, device), manifest

    def _train(self, model: nn.Module, task: Task, tracker: Tracker, progress: Progress) -> None:
        def on_epoch(history: list[Epoch]) -> None:
            tracker.log_epochs(history)
            if history[-1].skipped_steps:
                log.warning("Skipped %d step(s) that were not finite.", history[-1].skipped_steps)
            progress.epoch_done(history[-1], self.config.train.epochs)

        try:
            stepper = Stepper(model, task, self.recipe["train"]["precision"])
            train(
                stepper,
                self.dataset,
                self.run,
                lambda *at: progress.advance("training", *at),
                on_epoch,
            )
        except Exception as error:
            status = "diverged" if isinstance(error, Diverged) else "failed"
            self.run.update_manifest(status=status, error=str(error))
            raise
        save_weights(model, self.run.weights)
        self._save_sample()
        write_bytes(self.run.seen, "\n".join(self.dataset.splits["train"].pixels).encode())
        self.run.update_manifest(status="trained")
        self.run.checkpoint.unlink(missing_ok=True)

    def _ddc_facts(self, model: nn.Module, task: Task) -> dict[str, Any]:
        """Which code computed the layers, and how far their gates move on training images."""
        dtype = hardware.DTYPES[self.recipe["train"]["precision"]]
        path = kernel_path(task.device, dtype, self.config.conv.window_sum)
        log.info("DDC ran on the %s path", path)
        split = self.dataset.splits["train"]
        images = task.prepare(split.subset(np.arange(0, len(split), -(-len(split) // 64))))[0]
        return {
            "kernel": path,
            "gates": gate_statistics(model.eval(), next(task.inputs(images))[1]),
        }

    def _save_sample(self) -> None:
        image, encoded = Image.fromarray(self.dataset.splits["train"].image(0)), io.BytesIO()
        image.thumbnail((512, 512))
        image.save(encoded, "PNG")
        write_bytes(self.run.sample, encoded.getbuffer())

    def _data_summary(self) -> DataSummary:
        data, sizes = self.config.data, {name: len(s) for name, s in self.dataset.splits.items()}
        return DataSummary(
            name=data.name, format=data.format, images=sizes, partial=self.dataset.partial
        )

    def _new_manifest(self, swapped: list[str], device: torch.device) -> Manifest:
        versions = {"dendritic": __version__, "python": platform.python_version()}
        return Manifest(
            hash=run_hash(self.recipe),
            task=self.config.model.task,
            recipe=self.recipe,
            config=self.config.model_dump(),
            overrides=self.overrides,
            data=self._data_summary(),
            classes=self.dataset.classes,
            normalisation=normalisation(self.config),
            swapped_layers=swapped,
            versions=versions | {name: version(name) for name in _LIBRARIES},
            hardware=hardware.describe(device),
            wandb_id=uuid4().hex[:12] if self.run.status == "new" else self.run.manifest().wandb_id,
        )


def _run_for(config: Config, dataset: Dataset) -> tuple[Run, Recipe]:
    content = dataset.splits["train"].digest(dataset.classes)
    weights = initial_weights_digest(config.model)
    here = make_recipe(config, hardware.resolve_precision(config), content, weights)
    # `auto` may have meant another precision on the machine that began the run.
    elsewhere = get_args(Precision) if config.train.precision == "auto" else ()
    for recipe in (here, *(make_recipe(config, p, content, weights) for p in elsewhere)):
        run = Run.of(config, recipe)
        if run.status != "new" and (
            recipe is here or run.manifest().config["train"]["precision"] == "auto"
        ):
            return run, recipe
    return Run.of(config, here), here
