"""A faster copy of a trained network, for scoring."""

from copy import deepcopy
from itertools import pairwise
from typing import Any

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from dendritic.config import Config
from dendritic.errors import DendriticError
from dendritic.models.one_pixel import OnePixelConv2d
from dendritic.nn.gated import GatedConv2d


def with_folded_batch_norm(model: nn.Module, config: Config) -> nn.Module:
    """Our layers are linear in their weights, so batch norm folds in. A user's may not be."""
    try:
        folded: Any = deepcopy(model).eval()
    except RuntimeError as error:
        raise DendriticError(f"scoring needs a model that deepcopy can copy: {error}") from error
    if config.model.target or not config.conv.is_linear_in_weights:
        return folded
    if config.model.source == "ultralytics":
        return folded.fuse(verbose=False)
    for block in [module for module in folded.modules() if type(module) is nn.Sequential]:
        for index, (conv, norm) in enumerate(pairwise(list(block))):
            if _is_foldable(type(conv)) and type(norm) is nn.BatchNorm2d:
                block[index], block[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()  # type: ignore[type-var]
    return folded


def _is_foldable(kind: type) -> bool:
    """Another library's subclass may standardise its weights, which would undo the folding."""
    ours = all(
        base.__module__.startswith(("dendritic.", "torch.", "builtins")) for base in kind.__mro__
    )
    return kind in (nn.Conv2d, OnePixelConv2d) or (issubclass(kind, GatedConv2d) and ours)
