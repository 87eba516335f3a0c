"""The dendritic layers, and the functions that put them into a model."""

from dendritic.nn.conv import DendriticConv2d
from dendritic.nn.head import DendriticHead
from dendritic.nn.shunting import ShuntingConv2d
from dendritic.nn.swap import convert, shunt

__all__ = ["DendriticConv2d", "DendriticHead", "ShuntingConv2d", "convert", "shunt"]
