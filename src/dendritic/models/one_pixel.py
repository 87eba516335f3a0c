"""Plain convolutions whose output is one pixel, as ImageNet networks' last layers are at 32 px."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class OnePixelConv2d(nn.Conv2d):
    """The same sum without the taps that see only padding, where oneDNN is several times slower."""

    def _conv_forward(self: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        sides = zip(x.shape[2:], self.kernel_size, self.padding, self.stride, strict=True)
        if not all(n + pad <= k and 0 <= n + 2 * pad - k < step for n, k, pad, step in sides):
            return super()._conv_forward(x, weight, bias)
        (top, left), (height, width) = self.padding, x.shape[2:]
        if (height, width) != self.kernel_size:
            weight = weight[:, :, top : top + height, left : left + width]
        pixels, filters = x.permute(0, 2, 3, 1), weight.permute(0, 2, 3, 1)
        if self.groups == 1:
            y = F.linear(pixels.flatten(1), filters.flatten(1), bias)
        else:
            y = (pixels * filters.transpose(0, 3)).sum((1, 2))
            y = y if bias is None else y + bias
            y = y.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else y
        return y[:, None, None].permute(0, 3, 1, 2)


def shorten_one_pixel_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.groups == 1 or layer.groups == layer.in_channels == layer.out_channels)
            and layer.dilation == (1, 1)
            and layer.padding_mode == "zeros"
            and not isinstance(layer.padding, str)
        ):
            layer.__class__ = OnePixelConv2d
