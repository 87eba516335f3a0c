"""Where a network's values blow up."""

from typing import Any

from torch import Tensor, nn

from dendritic.arms import Arm
from dendritic.config import Precision
from dendritic.nn.probing import watch
from dendritic.training.hardware import autocast


def explain_blow_up(model: nn.Module, x: Tensor, arm: Arm, precision: Precision) -> str:
    """Names the first layer at fault, and what to change."""
    infinite = []

    def record(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and not output.isfinite().all():
            infinite.append(name)

    with autocast(x.device, precision):
        watch(model, x, record)
        facts, advice = arm.explain_blow_up(model, x)
    if infinite:
        facts.insert(0, f"The first layer to give values that are not finite is {infinite[0]}.")
    if precision == "fp16":
        advice.append("train.precision=bf16")
    if model.training or not advice:
        advice += ["a lower train.lr", "train.clip=10"]
    return " ".join([*facts, f"Try {', or '.join(advice)}."])
