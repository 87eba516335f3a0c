"""Each layer on this device, against the equation in float64 on the CPU."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from dendritic.arithmetic import float32_mode, memory_layout
from dendritic.nn import DendriticConv2d, ShuntingConv2d
from dendritic.nn.kernels import kernel_path, plain
from dendritic.nn.kernels.equation import equation
from dendritic.nn.kernels.geometry import Geometry, Layer
from dendritic.training.hardware import DTYPES

# As a share of the largest value.
LIMITS = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 5e-3, "bf16": 3e-2}
# Channels, filters, kernel, stride, groups and the input's side.
_SHAPES = {
    "3×3": (48, 80, 3, 1, 1, 19),
    "wide 3×3": (256, 256, 3, 1, 1, 4),
    "stride 2": (24, 40, 3, 2, 1, 21),
    "stem": (3, 16, 3, 2, 1, 33),
    "1×1": (24, 144, 1, 1, 1, 17),
    "one pixel": (96, 4, 1, 1, 1, 1),
    "depthwise": (40, 40, 5, 2, 40, 16),
    "grouped": (32, 64, 3, 1, 4, 9),
}
_ALPHA = 0.1


def precisions(device: torch.device) -> list[str]:
    if device.type != "cuda":
        return ["fp32", "bf16", "fp16"]
    is_modern = torch.cuda.get_device_capability(device) >= (8, 0)
    return ["fp32", "tf32", "bf16", "fp16"] if is_modern else ["fp32", "fp16"]


def errors(device: torch.device, precision: str) -> Iterator[tuple[str, str, float]]:
    """Each layer's name, the code that computed it, and the largest error of output or gradient."""
    dtype = DTYPES.get(precision, torch.float32)
    torch.manual_seed(0)
    with float32_mode("tf32" if precision == "tf32" else "ieee"):
        for name, (channels, filters, kernel, stride, groups, side) in _SHAPES.items():
            sizes = (channels, filters, kernel, stride, kernel // 2)
            layer = DendriticConv2d(*sizes, groups=groups, alpha=_ALPHA).to(dtype)
            x = torch.randn(3, channels, side, side).to(dtype)
            error = _error(layer, x, device)
            yield name, kernel_path(device, dtype), error
            yield name, "torch", _plain_error(layer, x, device)
        x = torch.randn(3, 3, 20, 20).to(dtype)
        yield "shunting", "torch", _error(ShuntingConv2d(3, 8, 3).to(dtype), x, device)


def _results(layer: Any, x: Tensor) -> list[Tensor]:
    """The output, and the gradients of the input and the weight."""
    y = layer(x.requires_grad_())
    return [y, *torch.autograd.grad(y, (x, layer.weight), _slope(y))]


def _slope(y: Tensor) -> Tensor:
    return torch.linspace(-40, 40, y.numel()).sin().bfloat16().view(y.shape).to(y)


def _geometry(layer: Any) -> Geometry:
    return Geometry(layer.stride, layer.padding, layer.dilation, layer.groups)


def _expected(layer: nn.Module, x: Tensor) -> list[Tensor]:
    exact: Any = deepcopy(layer).double()
    if isinstance(exact, DendriticConv2d):
        exact.forward = lambda x: equation(x, exact.weight, exact.bias, _geometry(exact), _ALPHA)  # type: ignore[method-assign,assignment]
    return _results(exact, x.double())


def _largest(found: Any, expected: list[Tensor]) -> float:
    pairs = zip(found, expected, strict=True)
    return torch.stack([(a.cpu() - b).abs().max() / b.abs().max() for a, b in pairs]).max().item()


def _error(layer: nn.Module, x: Tensor, device: torch.device) -> float:
    layout: Any = memory_layout("auto", device)
    moved = deepcopy(layer).to(device, memory_format=layout)  # type: ignore[call-overload]
    return _largest(
        _results(moved, x.to(device, memory_format=layout, copy=True)), _expected(layer, x)
    )


@torch.no_grad()
def _plain_error(layer: Any, x: Tensor, device: torch.device) -> float:
    """The way that a machine with no fused kernel takes."""
    with torch.enable_grad():
        expected = _expected(layer, x)
    x = x.to(device, memory_format=memory_layout("auto", device))
    weight, bias = layer.weight.to(device), layer.bias.to(device)
    kernel = plain.convolution(
        Layer(x.shape, weight.shape, _geometry(layer), _ALPHA, x.dtype, device)
    )
    y = kernel.forward(x, weight, bias)
    return _largest([y, *kernel.backward(_slope(y), x, weight, (True, True))], expected)
