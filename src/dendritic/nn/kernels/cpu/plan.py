"""How one convolution is cut into work for threads. Worked out once per shape.

The channels are cut into *blocks* and the batch into *parts*. One thread takes a block of a
part from start to finish in its own scratch memory, so threads never wait for each other.
"""

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from dendritic.nn.kernels.cpu.simd import LANES, TILE_ROWS
from dendritic.nn.kernels.geometry import Geometry

# Gated windows exist for a tile of pixels at a time: a multiple of 24, small beside the L2 cache.
TILE_BYTES, TILE_PIXELS = 96 << 10, 24
# A block's packed filters going forward, and its share of one window going backward.
BLOCK_BYTES, BLOCK_FILTERS, BLOCK_WINDOW = 1 << 20, 192, 288
# Below this many multiply-adds, waking other threads costs more than it saves.
PARALLEL_WORK = 1 << 19


class Layout(NamedTuple):
    """Everything the loops need to know. Sizes count elements unless they say otherwise."""

    images: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    filters: int
    groups: int  # 1 for a depthwise layer
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    gap_h: int
    gap_w: int
    depthwise: int
    pointwise: int  # each output pixel reads just the input pixel in its own place
    rgb: int  # a stem whose input needs no gradient, so the ring can hold its pixels without gaps
    threads: int
    blocks: int  # in each group
    block: int  # filters in a dense forward block, otherwise input channels
    parts: int
    tile: int
    padded_height: int
    ring_rows: int
    ring_row: int
    ring_pixel: int
    window_row: int  # stride of a row that holds one pixel's window
    filter_row: int  # stride of a row that holds one value per filter
    # Where each buffer starts in a thread's scratch memory, in bytes:
    grad_ring: int  # the input ring comes first, at 0
    weights: int
    grad_weights: int
    windows: int
    grad_windows: int
    outputs: int
    taps: int
    scratch: int


class Plan(NamedTuple):
    layout: Layout
    taps: tuple[slice, slice] | None  # the part of the kernel that ever meets the image
    numbers: np.ndarray  # `layout` in the form that numba takes fastest


def make_plan(
    x: torch.Size,
    weight: torch.Size,
    geometry: Geometry,
    itemsize: int,
    threads: int,
    backward: bool,
    needs_x: bool,
) -> Plan:
    out = geometry.output_size(x, weight)
    taps = [_live_taps(x[2 + a], out[a], weight[2 + a], geometry, a) for a in (0, 1)]
    kernel = [live.stop - live.start for live in taps]
    pad = [geometry.padding[a] - taps[a].start * geometry.dilation[a] for a in (0, 1)]
    reach = [(kernel[a] - 1) * geometry.dilation[a] + 1 for a in (0, 1)]
    padded = [max(x[2 + a] + pad[a], (out[a] - 1) * geometry.stride[a] + reach[a]) for a in (0, 1)]

    depthwise = weight[1] == 1 and weight[0] == x[1]
    pointwise = [*kernel, *geometry.stride, *pad] == [1, 1, 1, 1, 0, 0]
    rgb = x[1] == weight[1] == 3 and geometry.dilation[1] == 1 and not needs_x
    groups = 1 if depthwise else geometry.groups
    channels, filters, area = x[1] // groups, weight[0] // groups, kernel[0] * kernel[1]
    pixels = x[0] * out[0] * out[1]
    if pixels * weight[0] * weight[1] * area * (8 if depthwise else 1) < PARALLEL_WORK:
        threads = 1

    if depthwise or backward:
        room = 4 if depthwise else 2 if filters <= 64 else 1  # fewer weights for each channel
        most = max(LANES, BLOCK_WINDOW * room // area // LANES * LANES)
        # Going backward only whole images make parts: neighbouring rows share input pixels.
        slices = x[0] * (1 if backward else out[0])
        blocks, block = _cut(channels, most, threads if pixels < filters or slices < threads else 1)
        channels = block
    else:
        slices, most = (
            x[0] * out[0],
            max(BLOCK_FILTERS, BLOCK_BYTES // (area * channels * itemsize)),
        )
        blocks, block = _cut(filters, most, threads if pixels < filters else 1)
        filters = block
    items = blocks * groups
    parts = 1 if items >= 8 * threads else min(slices, threads // math.gcd(items, threads))

    fitting = TILE_BYTES // (TILE_PIXELS * (area * channels * itemsize + 4 * filters))
    tile = TILE_PIXELS * min(8, max(1 + backward, fitting))
    ring_rows = 1 << (reach[0] - 1).bit_length()
    ring_pixel = 3 if rgb else _round_up(channels, LANES)
    ring_row = _stride(padded[1] * ring_pixel + 2 * LANES * rgb)
    window_row = _stride(area * (ring_pixel if depthwise else channels) + 2 * LANES)
    filter_row = _stride(filters + TILE_ROWS)
    ring, weights = ring_rows * ring_row, window_row * (1 if depthwise else filter_row)
    windows, outputs = (0, 0) if depthwise else (tile * window_row, tile * filter_row)
    sizes = (
        ring,
        ring * (backward or rgb),
        weights,
        weights * backward,
        windows,
        windows * backward,
    )
    numbers = (
        *(x[0], x[2], x[3], x[1], *out, weight[0], groups, *kernel),
        *(*geometry.stride, *pad, *geometry.dilation, depthwise, pointwise, rgb),
        *(min(threads, items * parts), blocks, block, parts, tile),
        *(padded[0], ring_rows, ring_row, ring_pixel, window_row, filter_row),
        *(4 * words for words in accumulate((*sizes, outputs, _stride(2 * area)))),
    )
    cropped = None if kernel == list(weight[2:]) else (taps[0], taps[1])
    return Plan(Layout._make(numbers), cropped, np.array(numbers, dtype=np.int64))


def _live_taps(size: int, outputs: int, kernel: int, geometry: Geometry, axis: int) -> slice:
    """On a tiny map, the outer taps only ever see padding."""
    pad, gap = geometry.padding[axis], geometry.dilation[axis]
    last_corner = (outputs - 1) * geometry.stride[axis] - pad
    stop = min(kernel, (size - 1 + pad) // gap + 1)
    return slice(min(max(0, -last_corner // gap), stop - 1), stop)


def _cut(total: int, most: int, multiple: int) -> tuple[int, int]:
    """The count and size of even blocks of whole vectors."""
    count = _round_up(math.ceil(total / most), multiple)
    size = min(total, _round_up(math.ceil(total / count), LANES))
    return math.ceil(total / size), size


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _stride(words: int) -> int:
    """An odd number of cache lines, so that rows do not compete for the same cache sets."""
    return (-(-words // LANES) | 1) * LANES
