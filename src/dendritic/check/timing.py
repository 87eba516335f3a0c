"""Timing a job's own training step and scoring pass, so that Conv is the Conv that users get."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dendritic.arithmetic import scoring_mode
from dendritic.config import Config
from dendritic.job.finding import Job
from dendritic.job.pipeline import assemble
from dendritic.models.folding import with_folded_batch_norm
from dendritic.training.stepper import Stepper

Work = Callable[[], object]
_CLASSIFIER = "data=digits train.optimizer=sgd train.batch_size=64"
# The DDC paper's six, at its batch and image sizes, on the demo's images.
PAPER = {
    **{name: f"model={name} {_CLASSIFIER}" for name in ("vgg16", "efficientnet_b0", "yolo11n_cls")},
    **{
        name: f"model={name} data=digit_scenes data.image_size=640 data.limit=32"
        for name in ("yolo11n", "yolov8n", "yolov5n")
    },
}


class Works(NamedTuple):
    train: Work
    score: Work
    model: nn.Module
    x: Tensor
    precision: Any


def works(
    config: Config, device: torch.device, change: Callable[[nn.Module], object] | None = None
) -> Works:
    """`change` may alter the network first, for a baseline that is not ours."""
    job = Job.find(config)
    model, task, _ = assemble(job, device, trained=False)
    if change:
        change(model)
    stepper = Stepper(model.train(), task, job.recipe["train"]["precision"])
    split = job.dataset.splits["train"]
    batch = next(task.feed(split)(0, [np.arange(config.train.batch_size) % len(split)]))
    _, x = next(task.inputs(task.prepare(split)[0]))
    folded = with_folded_batch_norm(model, config)

    def score() -> object:
        with torch.inference_mode(), scoring_mode(device):
            return folded(x)

    return Works(lambda: stepper([batch], 1e-6), score, model, batch["img"], stepper.precision)


def seconds(work: Work, device: torch.device, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    if device.type != "cpu":
        getattr(torch, device.type).synchronize()
    return (time.perf_counter() - start) / repeats


def in_turns(contestants: list[Work], device: torch.device, budget: float, least: int = 3) -> Any:
    """Seconds for each round and contestant, after a round of warming up."""
    repeats = 1 if device.type == "cpu" else 5  # a real job queues a step while the last one runs
    for work in contestants:
        seconds(work, device, repeats)
    rounds: list[list[float]] = []
    while len(rounds) < least or repeats * np.sum(rounds) < budget:
        rounds.append([seconds(work, device, repeats) for work in contestants])
    return np.array(rounds)


def ratio_text(ratios: np.ndarray) -> str:
    low, middle, high = np.quantile(ratios, [0.25, 0.5, 0.75])
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"
