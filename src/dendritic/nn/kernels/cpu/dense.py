# mypy: disable-error-code="no-untyped-def"
"""Layers that mix channels: gate a tile of windows, then multiply it by the filters."""

import numpy as np

from dendritic.nn.kernels.cpu import matrix, ring, simd, windows
from dendritic.nn.kernels.cpu.simd import F32, LANES, load, store


@simd.inline
def _lead(s):
    """How many output pixels ahead of a tile the input that is not yet in the ring begins."""
    return s.tile + (0 if s.pointwise else (s.kernel_h + 1) // 2 * s.out_width)


@simd.inline
def _upcoming(kind, s, address, pixel, width, scale):
    """The memory of a tile's worth of pixels. Narrow blocks would use too little of it."""
    size = width * 4 // simd.per_word(kind)
    length = int(s.tile * scale) * size if s.groups * s.blocks <= 2 and address else 0
    return address + int(pixel * scale) * size, length


@simd.inline
def _upcoming_input(kind, s, address, pixel):
    scale = s.height * s.width / (s.out_height * s.out_width)
    return _upcoming(kind, s, address, pixel, s.channels, scale)


@simd.subroutine
def forward(kind, s, t, scratch, alpha, group, block, part):
    """One block of filters over one part of the output rows."""
    count, per_group = s.channels // s.groups, s.filters // s.groups
    first_filter = group * per_group + block * s.block
    filters = min(s.block, per_group - block * s.block)
    window = s.kernel_h * s.kernel_w * count
    depth = (window - 1) // simd.per_word(kind) + 1
    weights, outputs, panel = scratch + s.weights, scratch + s.outputs, s.window_row * LANES
    matrix.pack_transposed(kind, t.weight, first_filter * window, filters, window, weights, panel)
    matrix.clear(scratch, s.ring_rows * s.ring_row)

    rows = s.images * s.out_height
    start, stop = rows * part // s.parts * s.out_width, rows * (part + 1) // s.parts * s.out_width
    filled, lead = np.int64(0), _lead(s)
    for first in range(start, stop, s.tile):
        size, slot = min(s.tile, stop - first), np.int64(0)
        if s.pointwise:
            windows.pointwise((kind, F32), s, t, scratch, alpha, first, size, group * count, count)
        while slot < size and not s.pointwise:
            out_row, col = divmod(first + slot, s.out_width)
            top, pixels = ring.top_row(s, out_row), min(size - slot, s.out_width - col)
            filled = ring.fill(kind, s, t.x, scratch, group * count, count, filled, top)
            run = (top, col, pixels, slot, count)
            windows.spatial((kind, F32), s, scratch, alpha, *run, np.True_, np.False_)
            slot += pixels
        matrix.product(
            kind,
            *(scratch + s.windows, s.window_row, np.int64(1)),
            *(weights, np.int64(LANES), panel),
            *(outputs, s.filter_row, size, filters, depth, np.False_),
            (
                _upcoming_input(kind, s, t.x, first + lead),
                _upcoming(kind, s, t.y, first, s.filters, 1.0),
            ),
        )
        for n in range(size):
            at, f = (first + n) * s.filters + first_filter, 0
            while f < filters:
                value = load(F32, outputs, n * s.filter_row + f)
                if t.bias:
                    value += simd.load_first(kind, t.bias, first_filter + f, filters - f)
                simd.store_first(kind, t.y, at + f, value, filters - f)
                f += LANES


@simd.subroutine
def backward(kind, s, t, scratch, alpha, group, block, part):
    """Both gradients for one block of input channels over one part of the images."""
    per_group, filters = s.channels // s.groups, s.filters // s.groups
    channel, count = group * per_group + block * s.block, min(s.block, per_group - block * s.block)
    area, pack = s.kernel_h * s.kernel_w, simd.per_word(kind)
    weights, grad_weights = scratch + s.weights, scratch + s.grad_weights
    outputs = scratch + s.outputs
    corner = group * filters * area * per_group + block * s.block
    needs_x, needs_weight = t.grad_x != 0, t.grad_weight != 0
    for tap in range(area if needs_x else 0):
        source = (t.weight, corner + tap * per_group, area * per_group, filters, count)
        matrix.pack_rows(kind, kind, *source, weights + 4 * tap * count, s.window_row)
    matrix.clear(scratch, 2 * s.ring_rows * s.ring_row)

    first_image, last_image = s.images * part // s.parts, s.images * (part + 1) // s.parts
    start, stop = first_image * s.out_height * s.out_width, last_image * s.out_height * s.out_width
    filled = drained = first_image * s.padded_height
    lead = _lead(s)
    gradient_ring = (kind, s, t.grad_x, scratch + s.grad_ring, channel, count)
    for first in range(start, stop, s.tile):
        size, slot = min(s.tile, stop - first), np.int64(0)
        grads = (t.y, first * s.filters + group * filters, s.filters, size, filters)
        if needs_x:
            for n in range(size):
                for f in range(0, filters, LANES):
                    value = simd.load_first(kind, t.y, grads[1] + n * s.filters + f, filters - f)
                    store(kind, outputs, n * s.filter_row * pack + f, value)
            matrix.product(
                kind,
                *(outputs, s.filter_row, np.int64(1)),
                *(weights, s.window_row, np.int64(LANES)),
                *(scratch + s.grad_windows, s.window_row, size, area * count),
                *((filters - 1) // pack + 1, np.False_),
                (_upcoming_input(kind, s, t.grad_x, first), (np.int64(0), np.int64(0))),
            )
        if s.pointwise:
            windows.pointwise((kind, kind), s, t, scratch, alpha, first, size, channel, count)
        while slot < size and not s.pointwise:
            out_row, col = divmod(first + slot, s.out_width)
            top, pixels = ring.top_row(s, out_row), min(size - slot, s.out_width - col)
            filled = ring.fill(kind, s, t.x, scratch, channel, count, filled, top)
            if needs_x:
                ring.drain(*gradient_ring, drained, top)
                drained = top
            run = (top, col, pixels, slot, count)
            windows.spatial((kind, kind), s, scratch, alpha, *run, needs_weight, needs_x)
            slot += pixels
        if needs_weight:
            # This product sums over pixels, so bfloat16 words must pair neighbouring pixels.
            matrix.pack_rows(kind, kind, *grads, outputs, s.filter_row)
            matrix.product(
                kind,
                *(outputs, np.int64(1), s.filter_row),
                *(scratch + s.windows, s.window_row, np.int64(LANES)),
                *(grad_weights, s.window_row, filters, area * count),
                *((size - 1) // pack + 1, first > start),
                (
                    _upcoming_input(kind, s, t.x, first + lead),
                    _upcoming(kind, s, t.y, first + s.tile, s.filters, 1.0),
                ),
            )
    if needs_x and not s.pointwise:
        ring.drain(*gradient_ring, drained, last_image * s.padded_height)
    for tap in range(area if needs_weight else 0):
        source = (grad_weights, tap * count, s.window_row, filters, count)
        at = part * s.filters * area * per_group + corner + tap * per_group
        if s.parts == 1:
            matrix.copy(F32, *source, kind, t.grad_weight, at, area * per_group)
        else:
            matrix.copy(F32, *source, F32, t.grad_weight, at, area * per_group)
