"""The CUDA kernels that leave matrix products to cuDNN."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from triton import cdiv, next_power_of_2

from dendritic.nn.kernels.cuda import gates
from dendritic.nn.kernels.cuda.launch import VECTOR_BYTES, Launch, empty, numbers, ready, window
from dendritic.nn.kernels.geometry import Geometry, Gradients, Layer
from dendritic.nn.kernels.plain import conv_gradients

_THREADS = 128
_PRODUCT = Geometry((1, 1), (0, 0), (1, 1), 1)


def _launch(program: object, layer: Layer, sides: Sequence[int]) -> Launch:
    """Each thread takes one vector of one pixel."""
    channels, area = layer.input[1], math.prod(layer.weight[2:])
    vector = math.gcd(channels, VECTOR_BYTES // layer.dtype.itemsize)
    across = min(8, next_power_of_2(channels // vector))
    tile, pixels = (_THREADS // across, across * vector), layer.input[0] * math.prod(sides)
    unrolled = area if area <= 9 else min(9, layer.weight[3])
    arguments = (*numbers(layer, sides), channels // vector, window(layer), area, unrolled, vector)
    grid = (cdiv(pixels, tile[0]), cdiv(channels, tile[1]), 1)
    return Launch(program, grid, arguments + tile, num_warps=_THREADS // 32, num_stages=1)


class Depthwise:
    """The gate factors out of each window, so the weight's gradient is a plain convolution's."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._output = _launch(gates.depthwise_output, layer, layer.output[2:])
        self._terms = _launch(gates.depthwise_terms, layer, layer.output[2:])
        self._input_gradient = _launch(gates.depthwise_input_gradient, layer, layer.input[2:])

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        y, bias = empty(self._layer.output, x), None if bias is None else ready(bias)
        with torch.cuda.device_of(x):
            self._output(ready(x), _by_tap(weight), bias, y)
        return y

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]) -> Gradients:
        grad, x, by_tap = ready(grad), ready(x), _by_tap(weight)
        gated, pulls = torch.empty_like(grad), torch.empty_like(grad)
        grad_x = grad_weight = None
        with torch.cuda.device_of(x):
            self._terms(grad, x, by_tap, gated, pulls)
            if needs[0]:
                grad_x = torch.empty_like(x)
                self._input_gradient(gated, pulls, by_tap, grad_x)
        if needs[1]:
            grad_weight = conv_gradients(gated, x, weight, self._layer.geometry, (False, True))[1]
        return grad_x, grad_weight


class Unfolded:
    """Gated windows, written out as the channels of a 1×1 convolution. For one group."""

    def __init__(self, layer: Layer) -> None:
        self._columns = (layer.input[0], layer.weight[1:].numel(), *layer.output[2:])
        self._unfold = _launch(gates.unfold, layer, layer.output[2:])
        self._fold = _launch(gates.fold, layer, layer.input[2:])

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        columns = empty(self._columns, x)
        with torch.cuda.device_of(x):
            self._unfold(ready(x), columns, None)
        return F.conv2d(columns, _as_filters(weight), bias)

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]) -> Gradients:
        grad, x, filters = ready(grad), ready(x), _as_filters(weight)
        columns = empty(self._columns, x)
        grad_x = grad_weight = None
        terms = conv_gradients(grad, columns, filters, _PRODUCT, (needs[0], False))[0]
        terms = None if terms is None else ready(terms)
        with torch.cuda.device_of(x):
            self._unfold(x, columns, terms)
            if needs[0]:
                grad_x = torch.empty_like(x)
                self._fold(terms, grad_x)
        total = conv_gradients(grad, columns, filters, _PRODUCT, (False, needs[1]))[1]
        if total is not None:
            grad_weight = total.reshape(len(weight), *weight.shape[2:], -1).permute(0, 3, 1, 2)
        return grad_x, grad_weight


def _as_filters(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1).reshape(len(weight), 1, 1, -1).permute(0, 3, 1, 2)


def _by_tap(weight: Tensor) -> Tensor:
    return ready(weight.transpose(0, 1))
