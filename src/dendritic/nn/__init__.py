"""The dendritic layers, and the functions that put them into a model."""

from dendritic.nn.conv import DendriticConv2d
from dendritic.nn.denoising import DenoisingConv2d
from dendritic.nn.head import DendriticHead
from dendritic.nn.shunting import ShuntingConv2d
from dendritic.nn.swap import add_denoising, convert, shunt

__all__ = [
    "DendriticConv2d",
    "DendriticHead",
    "DenoisingConv2d",
    "ShuntingConv2d",
    "add_denoising",
    "convert",
    "shunt",
]
