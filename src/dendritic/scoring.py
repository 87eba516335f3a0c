"""Scoring a trained network under conditions. The weights are never changed."""

import logging
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import nn

from dendritic.arithmetic import scoring_mode
from dendritic.data.dataset import Split
from dendritic.data.prepared import PreparedImages
from dendritic.data.treatments import Treatment
from dendritic.errors import DendriticError
from dendritic.models.folding import with_folded_batch_norm
from dendritic.runs.conditions import Condition
from dendritic.tasks.base import Result, Task
from dendritic.training.diagnosis import explain_blow_up

log = logging.getLogger(__name__)
_MEASURED_IMAGES = 16


def score_conditions(
    model: nn.Module, task: Task, split: Split, conditions: list[Condition]
) -> Iterator[tuple[Condition, Any, Result]]:
    """Each one's predictions and result, in float32: in half precision, logits tie."""
    if not conditions:
        return
    config = task.config
    prepared = task.prepare(split, [condition.treatment(config.noise) for condition in conditions])
    clean = _spread_sample(PreparedImages(split, prepared[0].shapes, Treatment()))
    folded = with_folded_batch_norm(model, config)
    for condition, images in zip(conditions, prepared, strict=True):
        scored = folded
        if condition.adapt_bn:
            scored = with_folded_batch_norm(adapt_batch_norm(model, task, images), config)
        predictions = task.predict(scored, images)
        result = task.score(predictions, split, condition.positive)
        if not condition.is_clean:
            result.details["psnr"] = _psnr_as_seen(images, clean)
        if count := result.nonfinite.sum():
            _, x = next(task.inputs(images, np.flatnonzero(result.nonfinite)[:1]))
            cause = result.details["nonfinite_cause"] = explain_blow_up(
                scored, x, config.conv, "fp32"
            )
            message = "%s: %d outputs are not finite and count as wrong. %s"
            log.warning(message, condition.noise, count, cause)
        yield condition, predictions, result


def _spread_sample(images: PreparedImages) -> list[np.ndarray]:
    step = -(-len(images) // _MEASURED_IMAGES)
    return [images.stack(np.array([index])) for index in range(0, len(images), step)]


def _psnr_as_seen(images: PreparedImages, clean: list[np.ndarray]) -> float | None:
    """At the network's input, since shrinking an image averages much of its noise away."""
    pairs = zip(_spread_sample(images), clean, strict=True)
    error = np.mean([np.square(noisy.astype(np.float32) - pure).mean() for noisy, pure in pairs])
    return round(float(10 * np.log10(255**2 / error)), 2) if error else None


def batch_norms(model: nn.Module) -> list[nn.BatchNorm2d]:
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    if not norms:
        raise DendriticError("eval.adapt_bn needs a model with batch norm, and this one has none")
    return norms  # type: ignore[return-value]


@torch.no_grad()
def adapt_batch_norm(model: nn.Module, task: Task, images: PreparedImages) -> nn.Module:
    """A copy whose batch-norm statistics are those of `images`. It sees no label."""
    adapted, seen = deepcopy(model).eval(), 0
    norms = batch_norms(adapted)
    # Shuffled, because a test set sorted by class would understate the variance.
    order = np.random.default_rng(0).permutation(len(images))
    for indices, x in task.inputs(images, order, max(4, task.config.train.batch_size)):
        seen += len(indices)
        for norm in norms:
            norm.train().momentum = len(indices) / seen
        with scoring_mode(task.device):
            adapted(x if len(x) > 1 else x.repeat(2, 1, 1, 1))
    return adapted.eval()
