"""Looking inside a network as it runs."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from dendritic.nn.conv import DendriticConv2d
from dendritic.nn.kernels.equation import window_sums
from dendritic.nn.kernels.geometry import Geometry


@torch.no_grad()
def watch(model: nn.Module, x: Tensor, hook: Callable[..., None]) -> None:
    """Call `hook(name, layer, inputs, output)` as each layer of a copy of the model finishes."""
    model = deepcopy(model)
    for name, layer in model.named_modules():
        layer.register_forward_hook(partial(hook, name))
    model(x)


def gate_offsets(layer: DendriticConv2d, x: Tensor) -> Tensor:
    """α·S, which is the gate minus 1."""
    if layer.window_sum == "all":
        x = x.unflatten(1, (layer.groups, -1)).sum(2)
    left, _, top, _ = layer._reversed_padding_repeated_twice
    reach = [d * (k - 1) + 1 for d, k in zip(layer.dilation, layer.kernel_size, strict=True)]
    # Subclasses pad for themselves, so the stated padding may be too little for a tiny map.
    padding = [
        max(p, (r - n + 1) // 2) for p, r, n in zip((top, left), reach, x.shape[2:], strict=True)
    ]
    geometry = Geometry(layer.stride, padding, layer.dilation, layer.groups)
    return layer.alpha * window_sums(x, layer.kernel_size, geometry)
