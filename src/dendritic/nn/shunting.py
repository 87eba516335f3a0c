"""The shunting convolution: our own dendritic layer, with a divisive gate on each input."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dendritic.nn.gated import InputGatedConv2d
from dendritic.nn.kernels.equation import widen

DEFAULT_BETA = 4.0


def check_beta(beta: float) -> None:
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta must be finite and at least 0, got {beta}")


def shunted(x: Tensor, beta: float) -> Tensor:
    """m + d / (1 + β·d²/σ²), where m is the 3×3 mean, d = x − m and σ² is the image's variance."""
    wide = widen(x)
    # On three channels, shifted sums and a norm are many times faster than avg_pool2d and var.
    padded = F.pad(wide, (1, 1, 1, 1), mode="replicate")
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    local = (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).div_(9)
    image = (-3, -2, -1)
    spread = torch.linalg.vector_norm(wide - wide.mean(image, True), 2, image, keepdim=True)
    # The floor keeps a blank image, and its gradient, finite.
    strength = beta * math.prod(x.shape[-3:]) / (spread.square() + 1e-8)
    deviation = wide - local
    shunt = (deviation * deviation).mul_(strength).add_(1)
    return torch.addcdiv(local, deviation, shunt).to(x.dtype)


torch.fx.wrap("shunted")


class ShuntingConv2d(InputGatedConv2d):
    """A convolution in which an input that stands out from its neighbours is pulled to their mean.

    Takes every `nn.Conv2d` argument and has the same `state_dict`. The gate never enlarges its
    input and does not depend on its scale, so a stack of these layers cannot run away.

    Args:
        beta: A fixed number, not a parameter. 0 gives a plain convolution.
    """

    gate_settings = ("beta",)

    def __init__(self, *args: Any, beta: float = DEFAULT_BETA, **kwargs: Any) -> None:
        check_beta(beta)
        super().__init__(*args, **kwargs)
        self.beta = float(beta)

    def gate(self, input: Tensor) -> Tensor:
        return shunted(input, self.beta)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, beta={self.beta:g}"
