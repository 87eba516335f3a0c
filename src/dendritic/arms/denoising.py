"""`conv=denoising`: our denoising convolution, in the stem."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dendritic.arms.base import Arm

if TYPE_CHECKING:
    from torch import nn


class Denoising(Arm):
    title = "Denoising"
    definition = (
        "Our own layer, in neither paper: an adaptive denoiser inside the first convolution. It "
        "measures each image's noise, and has no parameters."
    )
    colour = "#009E73"
    is_linear_in_weights = True

    def select(self, model: nn.Module) -> list[str]:
        from dendritic.nn.swap import select_convolutions

        return list(select_convolutions(model, "stem"))

    def apply(self, model: nn.Module, layers: list[str]) -> None:
        from dendritic.nn import DenoisingConv2d
        from dendritic.nn.swap import swap

        swap(model, layers, DenoisingConv2d)
