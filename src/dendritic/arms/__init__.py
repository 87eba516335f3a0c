"""One module for each `conv=` option. None imports torch until it is applied."""

from dendritic.arms.base import Arm, LayerArm, LayerFacts

__all__ = ["Arm", "LayerArm", "LayerFacts"]
