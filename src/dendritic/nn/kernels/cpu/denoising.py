# mypy: disable-error-code="no-untyped-def"
"""The denoising stem's two heavy steps, for large colour images, in one pass over memory each.

Windows are 8 px wide and 4 px apart. A padded row is held as 4 *phases*, each with every fourth
pixel, so that sixteen neighbouring windows are the lanes of a vector.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from dendritic.nn.kernels.cpu import simd
from dendritic.nn.kernels.cpu.compiled import compiled
from dendritic.nn.kernels.cpu.launch import on_threads, thread_count
from dendritic.nn.kernels.cpu.simd import F32, LANES, load, splat, store
from dendritic.nn.noise_level import cosines

_SIDE, _STEP = 8, 4
_FORWARD = cosines(_SIDE, torch.empty(0, dtype=torch.float32, device="cpu")).numpy()
_INVERSE = _FORWARD.T.copy()


@simd.inline
def _parts(total, size):
    return (total + size - 1) // size


@simd.inline
def _reflected(index, size):
    return min(abs(index), 2 * (size - 1) - index)


@simd.inline
def _middle(a, b, c):
    return max(min(a, b), min(max(a, b), c))


@compiled(fastmath=True)
def _mend_planes(planes, extremes, gap, out, thread, threads):
    count, height, width = planes.shape
    # Each column of three rows, sorted, with a reflected column at either end.
    low, middle, high = np.empty((3, width + 2), np.float32)
    for line in range(count * height * thread // threads, count * height * (thread + 1) // threads):
        plane, y = divmod(line, height)
        above = planes[plane, _reflected(y - 1, height)]
        below = planes[plane, _reflected(y + 1, height)]
        row, mended, (bottom, top) = planes[plane, y], out[plane, y], extremes[plane]
        for x in range(width):
            a, b, c = above[x], row[x], below[x]
            low[x + 1], middle[x + 1], high[x + 1] = min(a, b, c), _middle(a, b, c), max(a, b, c)
        for column in (low, middle, high):
            column[0], column[-1] = column[2], column[-3]
        for x in range(width):
            median = _middle(
                max(low[x], low[x + 1], low[x + 2]),
                _middle(middle[x], middle[x + 1], middle[x + 2]),
                min(high[x], high[x + 1], high[x + 2]),
            )
            is_extreme = (row[x] == top) | (row[x] == bottom)
            is_far = abs(row[x] - median) > gap * (top - bottom)
            mended[x] = median if is_extreme & is_far else row[x]


@compiled(parallel=True)
def _mend_planes_together(planes, extremes, gap, out, threads):
    for thread in numba.prange(threads):
        _mend_planes(planes, extremes, gap, out, np.int64(thread), threads)


def without_impulses(x: Tensor, gap: float) -> Tensor:
    """`x` is contiguous."""
    planes, out = x.flatten(0, 1), torch.empty_like(x)
    extremes = torch.stack([planes.amin((1, 2)), planes.amax((1, 2))], 1)
    arguments = (planes.numpy(), extremes.numpy(), np.float32(gap), out.flatten(0, 1).numpy())
    on_threads(thread_count(), _mend_planes, _mend_planes_together, arguments)
    return out


@simd.inline
def _four(address, at, stride):
    a, b = load(F32, address, at), load(F32, address, at + stride)
    return a, b, load(F32, address, at + 2 * stride), load(F32, address, at + 3 * stride)


@simd.inline
def _eight(address, first, second, stride):
    return _four(address, first, stride) + _four(address, second, stride)


@simd.inline
def _dot(matrix, row, values):
    total = splat(matrix[row, 0]) * values[0]
    for index in range(1, _SIDE):
        total += splat(matrix[row, index]) * values[index]
    return total


@simd.inline
def _read_row(image, y, forth, phases):
    for x in range(_STEP * (_parts(image.shape[2], _STEP) + 2)):
        source = np.uint64(_reflected(x - _STEP, image.shape[2]))
        red, green, blue = image[0, y, source], image[1, y, source], image[2, y, source]
        for axis in range(3):
            mixed = forth[axis][0] * red + forth[axis][1] * green + forth[axis][2] * blue
            phases[axis, x & 3, x >> 2] = mixed


@simd.inline
def _write_row(image, y, back, phases, out):
    for x in range(image.shape[2]):
        phase, cell = x & 3, (x >> 2) + 1
        a, b, c = phases[0, phase, cell], phases[1, phase, cell], phases[2, phase, cell]
        for channel in range(3):
            removed = back[channel][0] * a + back[channel][1] * b + back[channel][2] * c
            out[channel, y, x] = image[channel, y, x] - removed


@simd.inline
def _in_registers(m):
    return (m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2])


@simd.inline
def _transform_down(rows, upper, columns):
    """From the strip's eight rows, of which the top four start at `upper`, to their components."""
    size, source, target = rows[0].size, rows.ctypes.data, columns.ctypes.data
    for at in range(0, size, LANES):
        values = _eight(source, upper * size + at, (_STEP - upper) * size + at, size)
        for order in range(_SIDE):
            store(F32, target, order * size + at, _dot(_FORWARD, order, values))


@simd.inline
def _measure_windows(columns, base, slope, bounds, inverse_shares):
    for cell in range(columns.shape[2] - 1):
        total = np.float32(0)
        for phase in range(_STEP):
            total += columns[0, phase, cell] + columns[0, phase, cell + 1]
        share = base + slope * total * _FORWARD[0, 0] / _SIDE
        inverse_shares[cell] = 1 / min(max(share, bounds[0]), bounds[1])


@simd.inline
def _gate_across(columns, inverse_shares, halves):
    """What each window removes, as its left half and, one cell further on, its right half."""
    cells, size, source = columns.shape[2], columns[0].size, columns.ctypes.data
    left, right = halves[0].ctypes.data, halves[1].ctypes.data
    for order in range(_SIDE):
        for cell in range(0, cells - LANES, LANES):
            at, scale = order * size + cell, load(F32, inverse_shares.ctypes.data, cell)
            v = _eight(source, at, at + 1, cells)
            first = _removed(0, v, scale) if order else splat(0)  # the window's mean stays
            parts = (first, _removed(1, v, scale), _removed(2, v, scale), _removed(3, v, scale))
            rest = (_removed(4, v, scale), _removed(5, v, scale), _removed(6, v, scale))
            removed = parts + rest + (_removed(7, v, scale),)
            for phase in range(_STEP):
                store(F32, left, at + phase * cells, _dot(_INVERSE, phase, removed))
                store(F32, right, at + phase * cells + 1, _dot(_INVERSE, _STEP + phase, removed))


@simd.inline
def _removed(order, values, scale):
    part = _dot(_FORWARD, order, values)
    square = part * part * scale
    fourth = square * square
    return part / (fourth * fourth + splat(1))


@simd.inline
def _transform_up(halves, carried, finished):
    """The strip's top four rows are then whole, and its bottom four wait for the next strip."""
    size, left, right = carried[0].size, halves[0].ctypes.data, halves[1].ctypes.data
    for at in range(0, size, LANES):
        a, b = (_eight(left, at, at + 4 * size, size), _eight(right, at, at + 4 * size, size))
        top = (a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3])
        values = top + (a[4] + b[4], a[5] + b[5], a[6] + b[6], a[7] + b[7])  # noqa: RUF005
        for row in range(_STEP):
            earlier = load(F32, carried.ctypes.data, row * size + at)
            store(F32, finished.ctypes.data, row * size + at, earlier + _dot(_INVERSE, row, values))
            store(F32, carried.ctypes.data, row * size + at, _dot(_INVERSE, _STEP + row, values))


@compiled(fastmath={"contract"})
def _gate_images(images, forth, back, lines, bounds, out, thread, threads):
    count, _, height, width = images.shape
    strips, windows = _parts(height, _STEP), _parts(width, _STEP) + 1
    cells = LANES * (_parts(windows, LANES) + 1)  # with room for the last vector's reach
    rows = np.zeros((3, _SIDE, _STEP, cells), np.float32)
    columns = np.zeros((_SIDE, _STEP, cells), np.float32)
    halves = np.zeros((2, _SIDE, _STEP, cells), np.float32)
    carried = np.zeros((3, _STEP, _STEP, cells), np.float32)
    finished, inverse_shares = np.zeros_like(carried), np.zeros(cells, np.float32)

    start, stop = count * strips * thread // threads, count * strips * (thread + 1) // threads
    for number in range(start // strips, _parts(stop, strips)):
        image, (base, slope) = images[number], lines[number]
        mixing, unmixing = _in_registers(forth[number]), _in_registers(back[number])
        first, last = max(start - number * strips, 0), min(stop - number * strips, strips)
        # Each turn reads four rows. A window needs two such reads, and a pixel two windows.
        for strip in range(first - 1, last + 1):
            lower = _STEP * (strip & 1)
            for row in range(_STEP):
                y = _reflected(_STEP * strip + row, height)
                _read_row(image, y, mixing, rows[:, lower + row])
            for axis in range(3 if strip >= first else 0):
                _transform_down(rows[axis], _STEP - lower, columns)
                if axis == 0:
                    _measure_windows(columns, base, slope, bounds, inverse_shares)
                _gate_across(columns, inverse_shares, halves)
                _transform_up(halves, carried[axis], finished[axis])
            top = _STEP * (strip - 1)
            for row in range(min(_STEP, height - top) if strip > first else 0):
                _write_row(image, top + row, unmixing, finished[:, row], out[number])


@compiled(parallel=True)
def _gate_images_together(images, forth, back, lines, bounds, out, threads):
    for thread in numba.prange(threads):
        _gate_images(images, forth, back, lines, bounds, out, np.int64(thread), threads)


def gated_windows(
    x: Tensor, forth: Tensor, back: Tensor, base: Tensor, slope: Tensor, bounds: tuple[float, float]
) -> Tensor:
    x = x.contiguous()
    out, lines = torch.empty_like(x), torch.cat([base, slope], 1)
    given = (t.contiguous().numpy() for t in (x, forth, back, lines))
    on_threads(thread_count(), _gate_images, _gate_images_together, (*given, bounds, out.numpy()))
    return out
