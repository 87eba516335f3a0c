"""Chooses how the dendritic convolution is computed: numba, Triton or plain torch."""

import os
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dendritic.nn.kernels import selfcheck
from dendritic.nn.kernels.equation import equation
from dendritic.nn.kernels.geometry import Geometry
from dendritic.nn.kernels.op import fused_convolution

_FUSED = os.environ.get("DENDRITIC_KERNEL") != "torch"
_HAS_TRITON = find_spec("triton") is not None
# The plain path unfolds this many elements at a time, or one image if that is more.
_UNFOLDED_ELEMENTS = 1 << 26
# The Triton kernel's offsets are 32-bit, and its last tile reaches past the tensor's end.
_MAX_TRITON_ELEMENTS = (1 << 31) - (1 << 20)


def kernel_path(device: torch.device, dtype: torch.dtype, window_sum: str = "channel") -> str:
    """Which of "numba", "triton" and "torch" serves tensors of this kind."""
    if _FUSED and window_sum == "channel":
        if device.type == "cpu" and dtype in (torch.float32, torch.bfloat16):
            return "numba" if selfcheck.numba_is_trusted(dtype) else "torch"
        if (
            device.type == "cuda"
            and _HAS_TRITON
            and "triton" not in selfcheck.failures
            and dtype in (torch.float32, torch.bfloat16, torch.float16)
            and torch.cuda.get_device_capability(device) >= (8, 0)
        ):
            return "triton"
    return "torch"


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
    path = kernel_path(x.device, x.dtype, window_sum)
    if path == "numba" or (path == "triton" and _triton_can_run(x, weight, bias, geometry)):
        return fused_convolution(x, weight, bias, geometry, alpha)
    geometry.check(x.shape, weight.shape)
    if window_sum == "all":
        return equation(x, weight, bias, geometry, alpha, window_sum)
    return _bounded_equation(x, weight, bias, geometry, alpha)


def _triton_can_run(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> bool:
    geometry.check(x.shape, weight.shape)
    rows, cols = geometry.output_size(x.shape, weight.shape)
    output = x.shape[0] * rows * cols * max(weight.shape[0], x.shape[1])
    if max(x.numel(), output, weight.numel()) > _MAX_TRITON_ELEMENTS:
        return False
    layer = (tuple(weight.shape), tuple(geometry), bias is not None)
    return selfcheck.triton_is_trusted(*layer, x.device, x.dtype)


def _bounded_equation(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, alpha: float
) -> Tensor:
    """The equation on a few images at a time, keeping only `x` for the backward pass."""
    rows, cols = geometry.output_size(x.shape, weight.shape)
    per_image = rows * cols * x.shape[1] * weight.shape[2] * weight.shape[3]
    pieces = [
        checkpoint(
            equation,
            *(images, weight, bias, geometry, alpha),
            use_reentrant=False,
            preserve_rng_state=False,
        )
        for images in x.split(max(1, _UNFOLDED_ELEMENTS // per_image))
    ]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)
