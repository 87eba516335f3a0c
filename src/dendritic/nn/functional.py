"""`F.conv2d`'s calling convention for the dendritic convolution."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import handle_torch_function, has_torch_function_variadic

from dendritic.nn import kernels
from dendritic.nn.kernels.geometry import Geometry, is_channels_last


def dendritic_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    alpha: float,
    window_sum: str = "channel",
) -> Tensor:
    """Like `F.conv2d`, with each window scaled by `1 + alpha · (the window's sum)`."""
    if has_torch_function_variadic(input, weight):  # so that torch.fx records one node
        arguments: Any = (input, weight, bias, stride, padding, dilation, groups)
        gate: Any = {"alpha": alpha, "window_sum": window_sum}
        return handle_torch_function(dendritic_conv2d, (input, weight), *arguments, **gate)
    if input.dim() not in (3, 4):
        raise RuntimeError(f"expected a 3D (unbatched) or 4D input, got {list(input.shape)}")
    x = input if input.dim() == 4 else input[None]
    device = x.device.type
    if device != "meta" and torch.is_autocast_enabled(device) and x.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)
        x, weight = x if x.dtype == dtype else x.to(dtype), weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)

    dilation = _pair(dilation)
    if padding == "same":
        rows, cols = (d * (k - 1) for d, k in zip(dilation, weight.shape[2:], strict=True))
        if rows % 2 or cols % 2:
            x = F.pad(x, (0, cols % 2, 0, rows % 2))
        padding = (rows // 2, cols // 2)
    elif isinstance(padding, str):
        padding = 0
    geometry = Geometry(_pair(stride), _pair(padding), dilation, groups)

    y = kernels.convolve(x, weight, bias, geometry, alpha, window_sum)
    # Callers use `.view` on a convolution's output, so the layout must be the one it would have.
    if not (is_channels_last(x) or is_channels_last(weight)):
        y = y.contiguous()
    return y if input.dim() == 4 else y[0]


def _pair(value: int | Sequence[int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])
