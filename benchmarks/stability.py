"""How near runs are to blowing up, at their last epoch. Takes the overrides that trained them.

    python benchmarks/stability.py experiment=alpha model=yolo11n_cls train.epochs=1 seed=0

Share: of a training batch's energy at the input of a convolution, the most that one image holds.
Headroom: the largest power of two by which that batch can be multiplied with a finite output.
Then the count of outputs that are not finite in each precision, on 64 training images in each
condition.
"""

import sys
from copy import deepcopy

import numpy as np
import torch
from common import DEVICE
from tabulate import tabulate
from torch import Tensor, nn

from dendritic.cli.compose import Request, expand
from dendritic.cli.session import hydra_session
from dendritic.job.finding import Job
from dendritic.job.pipeline import assemble
from dendritic.models.weights import load_tensors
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
    run, epochs = job.run, len(job.run.history())
    label = (
        f"{job.config.model.name} {job.config.conv.label} seed={job.config.seed}, epoch {epochs}"
    )
    if run.status == "diverged":
        return [label, "diverged"]
    model, task, _ = assemble(job, DEVICE, trained=True)
    state = (
        load_tensors(run.weights)
        if run.status == "trained"
        else load_tensors(run.checkpoint)["model"]
    )
    model.eval().load_state_dict(state)
    split = job.dataset.splits["train"]
    x = next(task.feed(split)(0, [np.arange(min(IMAGES, len(split)))]))["img"]
    few = split.subset(np.arange(min(IMAGES, len(split))))
    noisy = task.prepare(
        few, [condition.treatment(job.config.noise) for condition in job.conditions]
    )
    row = [label, f"{largest_share(model, x):.0%}", headroom(model, x)]
    for precision in ("fp32", "bf16", "fp16"):
        with autocast(DEVICE, precision):
            row.append(sum(not_finite(model, x) for each in noisy for _, x in task.inputs(each)))
    return row


if __name__ == "__main__":
    with hydra_session() as hydra:
        specs = expand(Request(hydra, sys.argv[1:], multirun=True))
    found = (Job.find(spec.config) for spec in specs)
    # An α sweep has one baseline.
    jobs = {job.run.folder: job for job in found if job.run.history()}.values()
    header = ("Run", "Share", "Headroom", "fp32", "bf16", "fp16")
    print(tabulate(map(measure, jobs), header, "pipe", disable_numparse=True))
