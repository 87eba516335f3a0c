"""The equation in plain torch: y = Σ w·x·(1 + α·S) + b, with S the window's sum.

It runs on any device, has derivatives of every order and exports with standard operators.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from dendritic.nn.kernels.geometry import Geometry


def equation(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    alpha: float,
    window_sum: str = "channel",
) -> Tensor:
    kernel, groups = weight.shape[2:], geometry.groups
    if window_sum == "channel" and weight.shape[1] > 1:
        windows = torch.stack(_taps(x, kernel, geometry), 2)
        columns = windows * (1 + alpha * widen(windows).sum(2, keepdim=True)).to(x.dtype)
        return F.conv2d(
            columns.flatten(1, 2), weight.flatten(1)[..., None, None], bias, groups=groups
        )

    # One gate serves all of a filter's inputs, so it factors out of the convolution.
    totals = widen(x).unflatten(1, (groups, -1)).sum(2)
    gate = 1 + alpha * window_sums(totals, kernel, geometry)
    plain = F.conv2d(x, weight, None, *geometry).unflatten(1, (groups, -1))
    y = (plain * gate.unsqueeze(2)).flatten(1, 2)
    return (y if bias is None else y + bias[:, None, None]).to(x.dtype)


def window_sums(x: Tensor, kernel: Sequence[int], geometry: Geometry) -> Tensor:
    """S for every channel and output position, in at least float32."""
    first, *rest = _taps(widen(x), kernel, geometry)
    return sum(rest, first)


def gradients(
    grad: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, alpha: float
) -> tuple[Tensor, Tensor]:
    """The input and weight gradients, themselves differentiable."""
    pull_back = torch.func.vjp(lambda x, w: equation(x, w, None, geometry, alpha), x, weight)[1]
    return pull_back(grad)


def widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _taps(x: Tensor, kernel: Sequence[int], geometry: Geometry) -> list[Tensor]:
    """For each place in the window, a view of the value there at every output position."""
    (stride_h, stride_w), (pad_h, pad_w), (gap_h, gap_w), _ = geometry
    if pad_h or pad_w:
        x = F.pad(x, (pad_w, pad_w, pad_h, pad_h))
    # Rows are cut once for all their taps: ONNX's optimiser is quadratic in the number of slices.
    rows = [x[..., _places(i, kernel[0], gap_h, stride_h), :] for i in range(kernel[0])]
    return [r[..., _places(j, kernel[1], gap_w, stride_w)] for r in rows for j in range(kernel[1])]


def _places(tap: int, kernel: int, gap: int, stride: int) -> slice:
    return slice(tap * gap, (tap + 1 - kernel) * gap or None, stride)
