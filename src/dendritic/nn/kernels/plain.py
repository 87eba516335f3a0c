"""The layer in torch's own operators, which are cuDNN's on a GPU. Only the input is kept.

Each way here is exact. Gates are applied as `v + α·S·v`, so 16 bits never round `1 + α·S`.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from dendritic.nn.kernels.geometry import Geometry, Gradients, Kernel, Layer, is_channels_last

# The dense way unfolds this many elements at a time, or one image if that is more.
_UNFOLDED_ELEMENTS = 1 << 26
_ATEN = torch.ops.aten


def convolution(layer: Layer) -> Kernel:
    if layer.is_pointwise:
        return Pointwise(layer)
    return Depthwise(layer) if layer.is_depthwise else Dense(layer)


def conv_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, needs: Sequence[bool]
) -> Gradients:
    stride, padding, dilation, groups = geometry
    shape = (stride, padding, dilation, False, (0, 0), groups)
    return _ATEN.convolution_backward.default(
        grad, x, weight, None, *shape, (needs[0], needs[1], False)
    )[:2]


def _window_sums(x: Tensor, kernel: Sequence[int], geometry: Geometry) -> Tensor:
    stride, padding, dilation, _ = geometry
    if dilation == (1, 1) and 2 * padding[0] <= kernel[0] and 2 * padding[1] <= kernel[1]:
        return F.avg_pool2d(x, tuple(kernel), tuple(stride), tuple(padding), divisor_override=1)
    ones = x.new_ones(x.shape[1], 1, *kernel)
    return F.conv2d(x, ones, None, stride, padding, dilation, x.shape[1])


class Pointwise:
    """A window of one pixel is its own sum: conv(x + α·x²)."""

    def __init__(self, layer: Layer) -> None:
        self._geometry, self._alpha = layer.geometry, layer.alpha

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv2d(torch.addcmul(x, x, x, value=self._alpha), weight, bias, *self._geometry)

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]) -> Gradients:
        gated = torch.addcmul(x, x, x, value=self._alpha) if needs[1] else x
        grad_x, grad_weight = conv_gradients(grad, gated, weight, self._geometry, needs)
        if grad_x is not None:
            grad_x.addcmul_(grad_x, x, value=2 * self._alpha)
        return grad_x, grad_weight


class Depthwise:
    """A filter has one input channel, so its gate factors out: p + α·p·S, with p = conv(x)."""

    def __init__(self, layer: Layer) -> None:
        self._geometry, self._alpha, self._kernel = layer.geometry, layer.alpha, layer.weight[2:]

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        y = F.conv2d(x, weight, None, *self._geometry)
        y.addcmul_(y, _window_sums(x, self._kernel, self._geometry), value=self._alpha)
        return y if bias is None else y.add_(bias[:, None, None])

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]) -> Gradients:
        sums = _window_sums(x, self._kernel, self._geometry)
        gated = torch.addcmul(grad, grad, sums, value=self._alpha)
        grad_x, grad_weight = conv_gradients(gated, x, weight, self._geometry, needs)
        if grad_x is not None:
            pulls = F.conv2d(x, weight, None, *self._geometry).mul_(grad)
            spread = conv_gradients(
                pulls, x, torch.ones_like(weight), self._geometry, (True, False)
            )[0]
            grad_x.add_(spread, alpha=self._alpha)  # type: ignore[arg-type]
        return grad_x, grad_weight


class Dense:
    """The gated windows, written out once as the channels of a 1×1 convolution.

    Windows are indexed (image, group, channel, row, column, tap row, tap column).
    """

    def __init__(self, layer: Layer) -> None:
        self._layer, self._kernel = layer, layer.weight[2:]
        self._product = Geometry((1, 1), (0, 0), (1, 1), layer.geometry.groups)
        per_image = math.prod((layer.input[1], *layer.output[2:], *self._kernel))
        self._images = max(1, _UNFOLDED_ELEMENTS // per_image)
        gaps = layer.geometry.dilation
        self._reach = [gap * (k - 1) + 1 for gap, k in zip(gaps, self._kernel, strict=True)]

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        last = is_channels_last(x)
        filters, groups = self._as_filters(weight, last), self._product.groups
        pieces = [
            F.conv2d(self._gated(*self._windows(images), last), filters, bias, groups=groups)
            for images in x.split(self._images)
        ]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces)

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]) -> Gradients:
        last = is_channels_last(x)
        filters, by_image, by_piece = self._as_filters(weight, last), [], []
        for images, dy in zip(x.split(self._images), grad.split(self._images), strict=True):
            windows, gate = self._windows(images)
            columns = self._gated(windows, gate, last)
            grad_columns, grad_filters = conv_gradients(dy, columns, filters, self._product, needs)
            by_piece.append(grad_filters)
            if grad_columns is not None:
                terms, spare = self._as_windows(grad_columns, last), self._as_windows(columns, last)
                pulls = torch.mul(terms, windows, out=spare).sum((5, 6), keepdim=True)
                torch.addcmul(pulls.mul_(self._layer.alpha), terms, gate, out=spare)
                by_image.append(self._folded(spare, images, last))

        grad_x = grad_weight = None
        if needs[0]:
            grad_x = by_image[0] if len(by_image) == 1 else torch.cat(by_image)
        if needs[1]:
            total: Tensor = by_piece[0] if len(by_piece) == 1 else torch.stack(by_piece).sum(0)  # type: ignore[arg-type,assignment]
            order = (weight.shape[0], *self._kernel, -1)
            grad_weight = (
                total.reshape(order).permute(0, 3, 1, 2) if last else total.reshape_as(weight)
            )
        return grad_x, grad_weight

    def _windows(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A view of every window, and each one's gate in at least float32."""
        geometry = self._layer.geometry
        sums = _window_sums(x, self._kernel, geometry).unflatten(1, (geometry.groups, -1))
        one = x.new_ones(1, dtype=torch.promote_types(x.dtype, torch.float32))
        gate = torch.add(one, sums, alpha=self._layer.alpha)
        return self._taps(self._padded(x)), gate[..., None, None]

    def _padded(self, x: Tensor) -> Tensor:
        rows, cols = self._layer.geometry.padding
        return F.pad(x, (cols, cols, rows, rows)) if rows or cols else x

    def _taps(self, padded: Tensor) -> Tensor:
        stride, _, dilation, groups = self._layer.geometry
        spans = padded.unflatten(1, (groups, -1)).unfold(3, self._reach[0], stride[0])
        return spans.unfold(4, self._reach[1], stride[1])[..., :: dilation[0], :: dilation[1]]

    def _gated(self, windows: Tensor, gate: Tensor, last: bool) -> Tensor:
        shape = (len(windows), self._layer.input[1] * math.prod(self._kernel), *windows.shape[3:5])
        layout = torch.channels_last if last else torch.contiguous_format
        columns = torch.empty(shape, dtype=windows.dtype, device=gate.device, memory_format=layout)
        torch.mul(windows, gate, out=self._as_windows(columns, last))
        return columns

    def _as_windows(self, columns: Tensor, last: bool) -> Tensor:
        """In either layout, the input's fastest axis stays the fastest."""
        groups = self._product.groups
        if last:
            return columns.unflatten(1, (groups, *self._kernel, -1)).permute(0, 1, 4, 5, 6, 2, 3)
        return columns.unflatten(1, (groups, -1, *self._kernel)).permute(0, 1, 2, 5, 6, 3, 4)

    def _as_filters(self, weight: Tensor, last: bool) -> Tensor:
        return (weight.permute(0, 2, 3, 1) if last else weight).flatten(1)[..., None, None]

    def _folded(self, terms: Tensor, x: Tensor, last: bool) -> Tensor:
        """Each window's terms, added back onto the pixels that it covers: `_taps` in reverse."""
        stride, padding, dilation, _ = self._layer.geometry
        # The result is dense in the order of its axes, so they are put in the layout's order.
        total, first = (terms.permute(0, 3, 4, 1, 2, 5, 6), 1) if last else (terms, 3)
        for axis in (1, 0):
            sizes, reach = list(total.shape[:-1]), self._reach[axis]
            if dilation[axis] > 1:
                total = _ATEN.slice_backward(total, [*sizes, reach], -1, 0, reach, dilation[axis])
            sizes[first + axis] = x.shape[2 + axis] + 2 * padding[axis]
            total = _ATEN.unfold_backward(total, sizes, first + axis, reach, stride[axis])
        total = total.flatten(3).permute(0, 3, 1, 2) if last else total.flatten(1, 2)
        return total.narrow(2, padding[0], x.shape[2]).narrow(3, padding[1], x.shape[3])
