"""`conv=shunt`: our shunting convolution, in the stem."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dendritic.arms.base import LayerArm, Layers
from dendritic.section import Amount

if TYPE_CHECKING:
    from torch import nn


class Shunt(LayerArm):
    title = "Shunting"
    definition = (
        "Our own layer, in neither paper. An input that stands out is pulled to the mean of its "
        "neighbours, more strongly the larger β is."
    )
    colour = "#CC79A7"
    symbols = {"beta": "β"}
    is_linear_in_weights = True

    beta: Amount = 4.0
    layers: Layers = "stem"

    def apply(self, model: nn.Module, layers: list[str]) -> None:
        from dendritic.nn import ShuntingConv2d
        from dendritic.nn.swap import swap

        swap(model, layers, ShuntingConv2d, beta=self.beta)
