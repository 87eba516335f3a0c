# mypy: disable-error-code="no-untyped-def"
"""Gating a tile of windows, and passing their gradients back to the input.

A window's row is laid out (tap, channel) without gaps. Whole vectors are written, last channels
first, so what spills past one tap's channels is overwritten by the next tap.

`kinds` is the rows' element type, then `BF16` if two pixels share a row or else `F32`. The weight
gradient sums over pixels, so its bfloat16 words must pair neighbouring pixels.
"""

import numpy as np

from dendritic.nn.kernels.cpu import ring, simd
from dendritic.nn.kernels.cpu.simd import F32, LANES, load, splat, store


@simd.inline
def _put(kinds, s, scratch, slot, offset, vector):
    """Write to the window of the tile's pixel `slot`."""
    kind, pairing = kinds
    if simd.per_word(pairing) == 2:
        row = scratch + s.windows + 4 * (slot >> 1) * s.window_row
        simd.store_half(pairing, row, offset, vector, slot & 1)
    else:
        store(kind, scratch + s.windows + 4 * slot * s.window_row, offset, vector)


@simd.inline
def _complete(kinds, s, scratch, slot, length):
    """An odd row's last word must be completed by a zero."""
    if simd.per_word(kinds[0]) > simd.per_word(kinds[1]):
        _put(kinds, s, scratch, slot, length, splat(0))


@simd.inline
def _gradients(s, scratch, slot):
    return scratch + s.grad_windows + 4 * slot * s.window_row


@simd.inline
def _gate(kinds, s, scratch, slot, x, taps, area, alpha, count):
    """One pixel's row of x·(1 + α·S)."""
    c = (count - 1) // LANES * LANES
    while c >= 0:
        total = load(F32, x, taps[0] + c)
        for tap in range(1, area):
            total += load(F32, x, taps[tap] + c)
        gate = splat(1) + alpha * total
        for tap in range(area):
            _put(kinds, s, scratch, slot, tap * count + c, load(F32, x, taps[tap] + c) * gate)
        c -= LANES
    _complete(kinds, s, scratch, slot, area * count)


@simd.inline
def _ungate(x, grad_x, taps, area, alpha, count, row):
    """grad_x_t += grad_t·gate + α·Σ_s grad_s·x_s, from one pixel's row of gradients."""
    c = 0
    while c < count:
        total, pull = splat(0), splat(0)
        for tap in range(area):
            value = load(F32, x, taps[tap] + c)
            total += value
            pull += value * load(F32, row, tap * count + c)
        gate, pull = splat(1) + alpha * total, alpha * pull
        for tap in range(area):
            grad = load(F32, row, tap * count + c) * gate + pull
            store(F32, grad_x, taps[tap] + c, load(F32, grad_x, taps[tap] + c) + grad)
        c += LANES


@simd.inline
def _sweep(kinds, s, scratch, alpha, col, pixels, slot, count, gating, ungating, taps, area):
    x, step = scratch + 4 * col * s.stride_w * s.ring_pixel, 4 * s.stride_w * s.ring_pixel
    for n in range(pixels if gating else 0):
        _gate(kinds, s, scratch, slot + n, x + n * step, taps, area, alpha, count)
    for n in range(pixels if ungating else 0):
        row = _gradients(s, scratch, slot + n)
        _ungate(x + n * step, x + n * step + s.grad_ring, taps, area, alpha, count, row)


@simd.inline
def _column(address, rows):
    return load(F32, address, rows[0]), load(F32, address, rows[1]), load(F32, address, rows[2])


@simd.inline
def _add_column(address, rows, column):
    for i in range(3):
        store(F32, address, rows[i], load(F32, address, rows[i]) + column[i])


@simd.inline
def _owed(so_far, grads, gate, pull):
    return (
        so_far[0] + pull + grads[0] * gate,
        so_far[1] + pull + grads[1] * gate,
        so_far[2] + pull + grads[2] * gate,
    )


@simd.inline
def _slide(kinds, s, scratch, alpha, col, pixels, slot, count, gating, ungating, taps):
    """`_sweep` for 3×3 windows one pixel apart. The two columns they share stay in registers."""
    rows, step = (taps[0], taps[3], taps[6]), 4 * s.ring_pixel
    tap_rows, nothing = (np.int64(0), 3 * count, 6 * count), (splat(0), splat(0), splat(0))
    c = (count - 1) // LANES * LANES
    while c >= 0:
        x = scratch + col * step + 4 * c
        left, middle = _column(x, rows), _column(x + step, rows)
        owed_left = owed_middle = nothing
        for n in range(slot, slot + pixels):
            right = _column(x + 2 * step, rows)
            sums = (left[0] + left[1] + left[2]) + (middle[0] + middle[1] + middle[2])
            gate = splat(1) + alpha * (sums + (right[0] + right[1] + right[2]))
            if ungating:
                at = _gradients(s, scratch, n) + 4 * c
                first, second = _column(at, tap_rows), _column(at + 4 * count, tap_rows)
                third, pull = _column(at + 8 * count, tap_rows), splat(0)
                for i in range(3):
                    pull += left[i] * first[i] + middle[i] * second[i] + right[i] * third[i]
                pull = alpha * pull
                _add_column(x + s.grad_ring, rows, _owed(owed_left, first, gate, pull))
                owed_left = _owed(owed_middle, second, gate, pull)
                owed_middle = _owed(nothing, third, gate, pull)
            if gating:
                for i in range(3):
                    _put(kinds, s, scratch, n, tap_rows[i] + c, left[i] * gate)
                    _put(kinds, s, scratch, n, tap_rows[i] + count + c, middle[i] * gate)
                    _put(kinds, s, scratch, n, tap_rows[i] + 2 * count + c, right[i] * gate)
                if c == 0 and count & 1:
                    _complete(kinds, s, scratch, n, 9 * count)
            left, middle, x = middle, right, x + step
        if ungating:
            _add_column(x + s.grad_ring, rows, owed_left)
            _add_column(x + s.grad_ring + step, rows, owed_middle)
        c -= LANES


@simd.inline
def _gate_rgb(kinds, s, scratch, alpha, col, pixels, slot, taps, kernel_h, kernel_w):
    """Three channels would fill a fifth of a vector, so this takes a window's row at a time."""
    step, width, column_sums = 3 * s.stride_w, 3 * kernel_w, scratch + s.grad_ring
    for at in range(col * step, (col + pixels - 1) * step + width, LANES):
        total = splat(0)
        for i in range(kernel_h):
            total += load(F32, scratch, taps[i * kernel_w] + at)
        store(F32, column_sums, at, total)
    for n in range(pixels):
        total, at, left = splat(0), 0, (col + n) * step
        while at < width:
            total += load(F32, column_sums, left + at)
            at += 3
        gate = simd.repeat_three(splat(1) + alpha * total)
        for i in range(kernel_h):
            source, at = taps[i * kernel_w] + left, 0
            while at < width:
                value = load(F32, scratch, source + at) * gate
                _put(kinds, s, scratch, slot + n, i * width + at, value)
                at += 15  # five whole pixels
        _complete(kinds, s, scratch, slot + n, kernel_h * width)


@simd.subroutine
def spatial(kinds, s, scratch, alpha, top, col, pixels, slot, count, gating, ungating):
    """Gate, ungate or both for `pixels` neighbours, which take the tile's rows from `slot`."""
    run, taps = (kinds, s, scratch, splat(alpha), col, pixels, slot), ring.taps(s, scratch, top)
    three = s.kernel_h == s.kernel_w == 3
    if s.rgb and three:
        _gate_rgb(*run, ring.nine(taps), np.int64(3), np.int64(3))
    elif s.rgb:
        _gate_rgb(*run, taps, s.kernel_h, s.kernel_w)
    elif three and s.stride_w == s.gap_w == 1:
        _slide(*run, count, gating, ungating, taps)
    elif three:
        _sweep(*run, count, gating, ungating, ring.nine(taps), np.int64(9))
    else:
        _sweep(*run, count, gating, ungating, taps, s.kernel_h * s.kernel_w)


@simd.subroutine
def pointwise(kinds, s, t, scratch, alpha, first, size, channel, count):
    """A 1×1 layer needs no ring: its window is x + α·x², whose slope is 1 + 2α·x."""
    for n in range(size):
        at, c = (first + n) * s.channels + channel, 0
        while c < count:
            value = simd.load_first(kinds[0], t.x, at + c, count - c)
            scaled = splat(alpha) * value
            _put(kinds, s, scratch, n, c, value + scaled * value)
            if t.grad_x:
                grad = load(F32, _gradients(s, scratch, n), c) * (splat(1) + scaled + scaled)
                simd.store_first(kinds[0], t.grad_x, at + c, grad, count - c)
            c += LANES
