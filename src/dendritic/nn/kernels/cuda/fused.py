"""The CUDA kernel that never writes gated windows out: sizes the tiles, and launches `products`.

Tiles follow from the layer's channels alone. Nothing is tuned at run time, so results repeat
and a new image size compiles nothing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from dendritic.nn.kernels.cuda import products
from dendritic.nn.kernels.cuda.launch import VECTOR_BYTES, Launch, empty, numbers, ready, window
from dendritic.nn.kernels.geometry import Gradients, Layer

_PIXELS = 64
# The weight gradient splits its pixels until there are about this many programs.
_PROGRAMS = 1024


class Tile(NamedTuple):
    channels: int
    filters: int

    @classmethod
    def of(cls, layer: Layer, most_channels: int, most_filters: int) -> "Tile":
        """The limits are for 16 bits. float32 takes twice the registers."""
        counts = layer.weight[1], layer.weight[0] // layer.geometry.groups
        if layer.dtype == torch.float32:
            most_channels, most_filters = most_channels // 2, min(most_filters, 64)
        limits = zip(counts, (most_channels, most_filters), strict=True)
        return cls(*(min(most, max(16, next_power_of_2(count))) for count, most in limits))

    def blocks(self, layer: Layer) -> tuple[int, int]:
        filters = layer.weight[0] // layer.geometry.groups
        return cdiv(layer.weight[1], self.channels), cdiv(filters, self.filters)


def _launch(
    program: object, layer: Layer, tile: Tile, sides: Sequence[int], grid: tuple[int, ...]
) -> Launch:
    groups = layer.geometry.groups
    counts = layer.weight[1], layer.weight[0] // groups
    vectors = tuple(math.gcd(count, VECTOR_BYTES // layer.dtype.itemsize) for count in counts)
    arguments = (
        *numbers(layer, sides),
        *(groups, counts[0] // vectors[0], counts[1] // vectors[1], window(layer)),
        *(math.prod(layer.weight[2:]), vectors, "tf32" if layer.tf32 else "ieee", _PIXELS, *tile),
    )
    # Eight warps share a large tile, which keeps each to 128 registers and 16 of them on a core.
    is_large = tile.channels * tile.filters * layer.dtype.itemsize >= 4096
    warps = {"num_warps": 8, "maxnreg": 128} if is_large else {"num_warps": 4}
    return Launch(program, grid, arguments, num_stages=2, **warps)


class Fused:
    def __init__(self, layer: Layer) -> None:
        self._layer, images, out = layer, layer.input[0], layer.output[2:]
        stride, groups = layer.geometry.stride, layer.geometry.groups
        self._windows = (images * math.prod(out), layer.input[1])
        pixel_blocks = cdiv(self._windows[0], _PIXELS)

        # Gating is done again for each block of filters, so the output takes many at once.
        tile = Tile.of(layer, 64, 64) if layer.is_pointwise else Tile.of(layer, 32, 128)
        grid = (pixel_blocks, tile.blocks(layer)[1], groups)
        self._output = _launch(products.output, layer, tile, out, grid)

        tile = Tile.of(layer, 64, 64)
        channel_blocks, filter_blocks = tile.blocks(layer)
        grid = (pixel_blocks, channel_blocks, groups)
        self._terms = _launch(products.window_terms, layer, tile, out, grid)

        phase = [cdiv(side, step) for side, step in zip(layer.input[2:], stride, strict=True)]
        grid = (
            cdiv(images * math.prod(phase), _PIXELS),
            channel_blocks,
            groups * math.prod(stride),
        )
        self._input_gradient = _launch(products.input_gradient, layer, tile, phase, grid)

        tiles = math.prod(layer.weight[2:]) * channel_blocks * filter_blocks
        splits = min(pixel_blocks, cdiv(_PROGRAMS, tiles * groups))
        grid = (tiles, splits, groups)
        self._weight_gradient = _launch(products.weight_gradient, layer, tile, out, grid)
        self._by_split = (splits, layer.weight[0], *layer.weight[2:], layer.weight[1])

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        y, bias = empty(self._layer.output, x), None if bias is None else ready(bias)
        with torch.cuda.device_of(x):
            self._output(ready(x), ready(weight), bias, y)
        return y

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]) -> Gradients:
        grad, x, weight = ready(grad), ready(x), ready(weight)
        offsets = pulls = grad_x = grad_weight = None
        with torch.cuda.device_of(x):
            if not self._layer.is_pointwise:
                offsets = x.new_empty(self._windows)
                pulls = x.new_empty(self._windows) if needs[0] else None
                self._terms(grad, x, weight, offsets, pulls)
            if needs[0]:
                grad_x = torch.empty_like(x)
                self._input_gradient(grad, x, weight, offsets, pulls, grad_x)
            if needs[1]:
                by_split = x.new_empty(self._by_split, dtype=torch.float32)
                self._weight_gradient(grad, x, offsets, by_split)
                total = by_split.sum(0) if self._by_split[0] > 1 else by_split[0]
                grad_weight = total.permute(0, 3, 1, 2)
        return grad_x, grad_weight
