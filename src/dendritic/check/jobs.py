"""Short real jobs: stopped, resumed, scored, and compared with the same arithmetic on the CPU."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from dendritic.arithmetic import float32_mode
from dendritic.config import Config
from dendritic.job.finding import Job
from dendritic.job.pipeline import assemble, execute
from dendritic.job.provenance import Invocation
from dendritic.models.weights import load_weights
from dendritic.runs.format import Epoch

_SHORT = "train.epochs=2 data.limit=96 train.batch_size=32 noise=gaussian"
JOBS = {
    "Classifier, Conv": f"model=yolo11n_cls data=digits conv=conv {_SHORT}",
    "Classifier, DDC": f"model=yolo11n_cls data=digits conv=ddc {_SHORT}",
    "DEN, DDC": f"model=den data=digits data.classes=[4,9] conv=ddc {_SHORT}",
    "Detector, DDC": f"model=yolov8n data=digit_scenes conv=ddc {_SHORT} train.batch_size=16",
}
# A GPU's sums come in no fixed order, and a few steps of training magnify that.
_RESUMED_LOSS, _AGAINST_CPU = 0.2, 0.02


class _Stop(BaseException):
    pass


class _Progress:
    def __init__(self, stops: bool = False) -> None:
        self._stops = stops

    def advance(self, stage: str, done: int, total: int) -> None:
        pass

    def epoch_done(self, entry: Epoch, epochs: int) -> None:
        if self._stops:
            raise _Stop


def try_job(configure: Callable[[str], Config], device: torch.device) -> str:
    """Raises if anything is wrong. `configure` takes the name of a folder for the runs."""
    calm, stopped = Job.find(configure("calm")), Job.find(configure("stopped"))
    execute(calm, Invocation(), _Progress())
    try:
        execute(stopped, Invocation(), _Progress(stops=True))
    except _Stop:
        execute(stopped, Invocation(), _Progress())
    if [stretch.first_epoch for stretch in stopped.run.manifest().stretches] != [1, 2]:
        raise ArithmeticError("the job did not resume from its checkpoint")

    expected, resumed = (
        np.array([e.loss for e in j.run.history()], float) for j in (calm, stopped)
    )
    if not np.allclose(resumed, expected, rtol=0 if device.type == "cpu" else _RESUMED_LOSS):
        raise ArithmeticError(f"the losses are {resumed} after a resume, and {expected} without")
    if not calm.scores() or any(score.nonfinite for score in calm.scores()):
        raise ArithmeticError("scoring gave outputs that are not finite")
    error = _against_the_cpu(calm, device)
    if not error < _AGAINST_CPU:
        raise ArithmeticError(f"outputs or gradients differ from float64 on the CPU by {error:.1%}")
    return f"loss {expected[0]:.3f}, {expected[1]:.3f}; resumed; within {error:.0e} of float64"


def _against_the_cpu(job: Job, device: torch.device) -> float:
    """The whole trained network, forward and backward, in the layout that the job used."""
    model, task, _ = assemble(job, device, trained=True)
    load_weights(model, job.run.weights)
    model.train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.eval()
    x = next(task.feed(job.dataset.splits["train"])(0, [np.arange(32)]))["img"]

    def results(network: Any, x: torch.Tensor) -> list[torch.Tensor]:
        outputs = tree_leaves(network(x))
        total: Any = sum(output.square().mean() for output in outputs)
        learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
        grads = torch.autograd.grad(total, learning, materialize_grads=True)
        return [torch.cat([t.detach().cpu().flatten() for t in ts]) for ts in (outputs, grads)]

    expected = results(deepcopy(model).cpu().double(), x.cpu().double())
    with float32_mode("ieee"):
        found = results(model, x)
    errors = [(a - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
    return torch.stack(errors).max().item()
