"""`conv=denoising`: our denoising convolution, in the stem."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from dendritic.arms.base import Arm
from dendritic.section import Earlier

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

    after_training: Annotated[bool, Earlier(False)] = False

    def select(self, model: nn.Module) -> list[str]:
        from dendritic.nn.swap import select_convolutions

        return list(select_convolutions(model, "stem"))

    def apply(self, model: nn.Module, layers: list[str]) -> None:
        from dendritic.nn.denoising import AfterTrainingDenoisingConv2d, DenoisingConv2d
        from dendritic.nn.swap import swap

        kind = AfterTrainingDenoisingConv2d if self.after_training else DenoisingConv2d
        swap(model, layers, kind)
