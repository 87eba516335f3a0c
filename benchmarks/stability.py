"""How near trained runs are to blowing up. Takes the overrides that trained them.

    python benchmarks/stability.py experiment=alpha model=yolo11n_cls train.epochs=1 seed=0

Share: of a training batch's energy at the input of a convolution, the most that one image holds.
Headroom: the largest power of two by which that batch can be multiplied with a finite output.
Then the count of outputs that are not finite under autocast, on 64 images in each condition.
"""

import sys
from copy import deepcopy

import numpy as np
import torch
from common import DEVICE
from tabulate import tabulate
from torch import Tensor, nn

from dendritic.cli import compose, overrides
from dendritic.job import Job
from dendritic.models.weights import load_weights
from dendritic.scoring import treatment
from dendritic.training.hardware import autocast

IMAGES, LARGEST_FACTOR = 64, 1024


def not_finite(model: nn.Module, x: Tensor) -> int:
    output = model(x)
    output = output[0] if isinstance(output, tuple) else output
    return int((~output.flatten(1).isfinite().all(1)).sum())


def largest_share(model: nn.Module, x: Tensor) -> float:
    shares, model = [], deepcopy(model).train()

    def record(_: nn.Module, inputs: tuple[Tensor]) -> None:
        energy = inputs[0].double().square().sum((1, 2, 3))
        shares.append((energy.max() / energy.sum()).item())

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(record)
    model(x)
    return max(shares)


def headroom(model: nn.Module, x: Tensor) -> str:
    factor = 1
    while factor <= LARGEST_FACTOR and not not_finite(model, factor * x):
        factor *= 2
    return f"{factor // 2}{'+' * (factor > LARGEST_FACTOR)}"


@torch.no_grad()
def measure(job: Job) -> list[object]:
    label = f"{job.config.model.name} {job.config.conv.title} seed={job.config.seed}"
    if job.run.status == "diverged":
        return [label, "diverged"]
    model, task, _ = job.assemble(DEVICE, trained=True)
    load_weights(model.eval(), job.run.weights)
    split = job.dataset.splits["train"]
    x = next(task.feed(split)(0, [np.arange(min(IMAGES, len(split)))]))["img"]
    few = job.scored.subset(np.arange(min(IMAGES, len(job.scored))))
    noisy = task.prepare(few, [treatment(condition) for condition in job.conditions])
    row = [label, f"{largest_share(model, x):.0%}", headroom(model, x)]
    for precision in ("bf16", "fp16"):
        with autocast(DEVICE, precision):
            row.append(sum(not_finite(model, x) for each in noisy for _, x in task.inputs(each)))
    return row


if __name__ == "__main__":
    with compose.hydra_session():
        specs = compose.expand(overrides.parse(sys.argv[1:]), multirun=True)
    found = (Job.find(spec.config, spec.overrides, trained=True) for spec in specs)
    jobs = {job.run.folder: job for job in found}.values()  # an α sweep has one baseline
    header = ("Run", "Share", "Headroom", "bf16", "fp16")
    print(tabulate(map(measure, jobs), header, "pipe", disable_numparse=True))
