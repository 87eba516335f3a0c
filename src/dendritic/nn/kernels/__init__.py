"""Chooses how the dendritic convolution is computed: numba, Triton or plain torch."""

import os
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from dendritic.nn.kernels import op, plain, selfcheck
from dendritic.nn.kernels.equation import equation, gradients
from dendritic.nn.kernels.geometry import Geometry, Gradients, Kernel, Layer

_FUSED = os.environ.get("DENDRITIC_KERNEL") != "torch"
_HAS_TRITON = find_spec("triton") is not None
_ORDINARY = (Tensor, nn.Parameter)
_CUDNN: Any = torch.backends.cudnn


def kernel_path(device: torch.device, dtype: torch.dtype, window_sum: str = "channel") -> str:
    """Which of "numba", "triton" and "torch" serves tensors of this kind."""
    if not _FUSED or window_sum != "channel":
        return "torch"
    if device.type == "cpu" and dtype in (torch.float32, torch.bfloat16):
        return "numba" if selfcheck.numba_is_trusted(dtype) else "torch"
    if device.type == "cuda" and dtype != torch.float64 and _suits_triton(device):
        return "torch" if "triton" in selfcheck.failures else "triton"
    return "torch"


def is_raw_float32(x: Tensor) -> bool:
    """Whether a fused kernel that takes raw memory, and gives no derivatives, may have it."""
    is_watched = torch._C._len_torch_dispatch_stack() or type(x) is not Tensor
    needs_derivatives = x.requires_grad or torch.autograd.forward_ad._current_level >= 0
    return _FUSED and x.dtype == torch.float32 and not (is_watched or needs_derivatives)


@cache
def _suits_triton(device: torch.device) -> bool:
    return _HAS_TRITON and torch.cuda.get_device_capability(device) >= (8, 0)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    alpha: float,
    window_sum: str,
) -> Tensor:
    traced = torch.compiler.is_exporting() or torch.jit.is_tracing()
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    if traced or has_tangents or torch._C._are_functorch_transforms_active():
        return equation(x, weight, bias, geometry, alpha, window_sum)
    if window_sum == "all":
        geometry.check(x.shape, weight.shape)
        return equation(x, weight, bias, geometry, alpha, window_sum)
    if torch.compiler.is_compiling():
        return op.conv2d(x, weight, bias, *geometry, alpha)

    route = route_for(x, weight, bias, geometry, alpha)
    # Fused kernels take raw memory, which dispatch modes and tensor subclasses would not see.
    is_watched = torch._C._len_torch_dispatch_stack() or type(x) not in _ORDINARY
    if route.path != "torch" and (is_watched or type(weight) not in _ORDINARY):
        return op.conv2d(x, weight, bias, *geometry, alpha)
    if torch.is_grad_enabled():
        return _Convolve.apply(x, weight, bias, route)
    return route.forward(x, weight, bias)


class Route:
    """How one layer is computed for one shape of input. All that depends on shapes is done once."""

    def __init__(self, layer: Layer, path: str) -> None:
        self.layer, self.path = layer, path
        self._kernels: dict[Sequence[bool] | None, Kernel] = {}

    def _kernel(self, needs: Sequence[bool] | None) -> Kernel:
        """For the gradients that `needs` names, or else the output. Only those are compiled."""
        # Imported on first use: numba and Triton are slow to load, and either may be absent.
        make: selfcheck.Maker = plain.convolution
        if self.path == "numba":
            from dendritic.nn.kernels import cpu

            make = cpu.Convolution
        elif self.path == "triton":
            make = selfcheck.trusted_triton_kernel(self.layer, needs) or make
        return self._kernels.setdefault(needs, make(self.layer))

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not self.layer.input[0]:
            return x.new_empty(self.layer.output)
        return (self._kernels.get(None) or self._kernel(None)).forward(x, weight, bias)

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]) -> Gradients:
        if not self.layer.input[0] or not any(needs):
            return torch.zeros_like(x), torch.zeros_like(weight)
        return (self._kernels.get(needs) or self._kernel(needs)).backward(grad, x, weight, needs)


def route_for(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, alpha: float
) -> Route:
    dtype, device = x.dtype, x.device
    for other in (weight,) if bias is None else (weight, bias):
        if other.dtype != dtype or other.device != device:
            raise RuntimeError(
                f"input ({dtype} on {device}) and parameters "
                f"({other.dtype} on {other.device}) should have the same type and device"
            )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"bias of size {list(bias.shape)} for {weight.shape[0]} filters")
    path = kernel_path(device, dtype)
    tf32 = path == "triton" and dtype == torch.float32 and _CUDNN.conv.fp32_precision == "tf32"
    return _route(
        path, x.shape, weight.shape, geometry, alpha, dtype, device, bias is not None, tf32
    )


@lru_cache(maxsize=4096)
def _route(path: str, *description: Any) -> Route:
    layer = Layer(*description)
    layer.geometry.check(layer.input, layer.weight)
    return Route(layer, path)


class _Convolve(torch.autograd.Function):
    """What the operator does, at a fifth of its cost in Python."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, route: Route) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.route = route
        return route.forward(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), route, needs = ctx.saved_tensors, ctx.route, ctx.needs_input_grad
        if torch.is_grad_enabled():  # a second derivative will follow
            grads = gradients(grad, x, weight, route.layer.geometry, route.layer.alpha)
        else:
            grads = route.backward(grad, x, weight, needs[:2])
        return *grads, grad.sum((0, 2, 3)) if needs[2] else None, None
