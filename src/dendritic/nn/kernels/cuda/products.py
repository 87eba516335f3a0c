# mypy: disable-error-code="no-untyped-def"
"""The Triton programs that gate each tile of a matrix product as they load it.

Weights are (filter, tap, channel). `channels` and `filters` count one group. A tile is
PIXELS × CHANNELS × FILTERS. Sums are float32. A window's *offset* is α·S, its gate minus 1, which
keeps its precision in 16 bits where the gate would not.
"""

import triton
import triton.language as tl

from dendritic.nn.kernels.cuda.tiles import below, load, place, program, read_tap, span, store


@triton.jit
def _scaled(value, alpha):
    return (alpha * value.to(tl.float32)).to(value.dtype)


@triton.jit
def for_tf32(value):
    """Tensor cores cut the last 13 bits off. This first adds what that takes away on average."""
    return value * (1 + 0.7213 * 2**-11)  # the mean of 1 / mantissa, times half of the last place


@triton.jit
def _dot(left, right, total, PRECISION: tl.constexpr):
    if PRECISION == "tf32":
        left, right = for_tf32(left), for_tf32(right)
    return tl.dot(left, right, total, input_precision=PRECISION)


@triton.jit
def _grad_tap(
    grad, weight, pixel, ok, tap, c, group, counts,
    AREA: tl.constexpr, FILTERS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """The gradient of one tap's gated value: dy @ w."""
    groups, channels, filters = counts
    total = tl.zeros((pixel.shape[0], c.shape[0]), tl.float32)
    for block in range(tl.cdiv(filters, FILTERS)):
        f = span(block, FILTERS)
        dy = load(grad, pixel, ok, groups * filters, f, filters, group * filters)
        row = group * filters + f
        w = load(weight, row, f < filters, AREA * channels, c, channels, tap * channels)
        total = _dot(dy, w, total, PRECISION)
    return total


@program
def output(
    x, weight, bias, y, alpha,
    pixels, rows, cols, row_magic, row_shift, col_magic, col_shift,
    height, width, out_height, out_width, groups, channel_vectors, filter_vectors,
    WINDOW: tl.constexpr, AREA: tl.constexpr, VECTORS: tl.constexpr, PRECISION: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, FILTERS: tl.constexpr,
):  # fmt: skip
    """Grid: (output pixels, filters, groups)."""
    grid, size = (rows, cols, row_magic, row_shift, col_magic, col_shift), (height, width)
    channels, filters = channel_vectors * VECTORS[0], filter_vectors * VECTORS[1]
    pixel, f = span(tl.program_id(0), PIXELS), span(tl.program_id(1), FILTERS)
    group, ok, counts = tl.program_id(2), pixel < pixels, (groups, channels, filters)
    result = tl.zeros((PIXELS, FILTERS), tl.float32)
    for block in range(tl.cdiv(channels, CHANNELS)):
        c = span(block, CHANNELS)
        if AREA > 1:
            total = tl.zeros((PIXELS, CHANNELS), tl.float32)
            for tap in range(AREA):
                total += read_tap(x, pixel, ok, tap, c, group, grid, size, counts, WINDOW)
            offset = (alpha * total).to(x.dtype.element_ty)
        for tap in range(AREA):
            value = read_tap(x, pixel, ok, tap, c, group, grid, size, counts, WINDOW)
            if AREA > 1:
                gated = tl.fma(value, offset, value)
            else:
                gated = tl.fma(value, _scaled(value, alpha), value)
            row = group * filters + f
            w = load(weight, row, f < filters, AREA * channels, c, channels, tap * channels)
            result = _dot(gated, tl.trans(w), result, PRECISION)
    if bias is not None:
        result += tl.load(bias + group * filters + f, mask=f < filters, other=0.0)[None, :]
    store(y, pixel, ok, groups * filters, f, filters, group * filters, result)


@program
def window_terms(
    grad, x, weight, offsets, pulls, alpha,
    pixels, rows, cols, row_magic, row_shift, col_magic, col_shift,
    height, width, out_height, out_width, groups, channel_vectors, filter_vectors,
    WINDOW: tl.constexpr, AREA: tl.constexpr, VECTORS: tl.constexpr, PRECISION: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, FILTERS: tl.constexpr,
):  # fmt: skip
    """Two numbers for each window and channel, so that the gradients need no atomic additions.

    A *pull* is the gradient that reaches each tap through S.
    Grid: (output pixels, channels, groups).
    """
    grid, size = (rows, cols, row_magic, row_shift, col_magic, col_shift), (height, width)
    channels, filters = channel_vectors * VECTORS[0], filter_vectors * VECTORS[1]
    pixel, c = span(tl.program_id(0), PIXELS), span(tl.program_id(1), CHANNELS)
    group, ok, counts = tl.program_id(2), pixel < pixels, (groups, channels, filters)
    total = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for tap in range(AREA):
        total += read_tap(x, pixel, ok, tap, c, group, grid, size, counts, WINDOW)
    store(offsets, pixel, ok, groups * channels, c, channels, group * channels, alpha * total)
    if pulls is not None:
        pull = tl.zeros((PIXELS, CHANNELS), tl.float32)
        for tap in range(AREA):
            term = _grad_tap(
                grad, weight, pixel, ok, tap, c, group, counts, AREA, FILTERS, PRECISION
            )
            pull += term * read_tap(x, pixel, ok, tap, c, group, grid, size, counts, WINDOW)
        store(pulls, pixel, ok, groups * channels, c, channels, group * channels, alpha * pull)


@triton.jit
def _steps(phase, tap, stride: tl.constexpr, padding: tl.constexpr, gap: tl.constexpr):
    """How many windows on the one lies that reads this phase at `tap`, and whether any does."""
    reach = phase + padding + tap * gap * (stride - 1)  # kept positive for the division
    return reach // stride - tap * gap, reach % stride == 0


@program
def input_gradient(
    grad, x, weight, offsets, pulls, grad_x, alpha,
    pixels, rows, cols, row_magic, row_shift, col_magic, col_shift,
    height, width, out_height, out_width, groups, channel_vectors, filter_vectors,
    WINDOW: tl.constexpr, AREA: tl.constexpr, VECTORS: tl.constexpr, PRECISION: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, FILTERS: tl.constexpr,
):  # fmt: skip
    """Each input pixel gathers from the windows that hold it. A 1×1 layer has no `offsets`.

    A tile's pixels share a *phase*, their place within a stride, so the same taps reach them all.
    Grid: (input pixels of one phase, channels, groups × phases).
    """
    channels, filters = channel_vectors * VECTORS[0], filter_vectors * VECTORS[1]
    pixel, c = span(tl.program_id(0), PIXELS), span(tl.program_id(1), CHANNELS)
    group, phase = tl.program_id(2) % groups, tl.program_id(2) // groups
    phase_y, phase_x = phase // WINDOW[3], phase % WINDOW[3]
    image, row, col = place(pixel, (rows, cols, row_magic, row_shift, col_magic, col_shift))
    y, x_ = row * WINDOW[2] + phase_y, col * WINDOW[3] + phase_x
    own, ok = (image * height + y) * width + x_, (pixel < pixels) & (y < height) & (x_ < width)
    counts, stride, shift = (groups, channels, filters), groups * channels, group * channels

    result = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for tap in range(AREA):
        down, reads_row = _steps(phase_y, tap // WINDOW[1], WINDOW[2], WINDOW[4], WINDOW[6])
        right, reads_col = _steps(phase_x, tap % WINDOW[1], WINDOW[3], WINDOW[5], WINDOW[7])
        if reads_row & reads_col:
            window = (image * out_height + row + down) * out_width + col + right
            exists = ok & below(row + down, out_height) & below(col + right, out_width)
            term = _grad_tap(
                grad, weight, window, exists, tap, c, group, counts, AREA, FILTERS, PRECISION
            )
            if offsets is None:
                value = load(x, own, exists, stride, c, channels, shift).to(tl.float32)
                result += term * (1 + 2 * alpha * value)
            else:
                offset = load(offsets, window, exists, stride, c, channels, shift).to(tl.float32)
                result += term * (1 + offset)
                result += load(pulls, window, exists, stride, c, channels, shift)
    store(grad_x, own, ok, stride, c, channels, shift, result)


@program
def weight_gradient(
    grad, x, offsets, by_split, alpha,
    pixels, rows, cols, row_magic, row_shift, col_magic, col_shift,
    height, width, out_height, out_width, groups, channel_vectors, filter_vectors,
    WINDOW: tl.constexpr, AREA: tl.constexpr, VECTORS: tl.constexpr, PRECISION: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, FILTERS: tl.constexpr,
):  # fmt: skip
    """Each split of the pixels writes its own sum, which keeps the result deterministic.

    Grid: (taps × channels × filters, splits, groups).
    """
    grid, size = (rows, cols, row_magic, row_shift, col_magic, col_shift), (height, width)
    channels, filters = channel_vectors * VECTORS[0], filter_vectors * VECTORS[1]
    tap, rest = tl.program_id(0) % AREA, tl.program_id(0) // AREA
    c = span(rest % tl.cdiv(channels, CHANNELS), CHANNELS)
    f = span(rest // tl.cdiv(channels, CHANNELS), FILTERS)
    split, group, counts = tl.program_id(1), tl.program_id(2), (groups, channels, filters)
    result = tl.zeros((FILTERS, CHANNELS), tl.float32)
    for block in range(split, tl.cdiv(pixels, PIXELS), tl.num_programs(1)):
        pixel = span(block, PIXELS)
        ok = pixel < pixels
        value = read_tap(x, pixel, ok, tap, c, group, grid, size, counts, WINDOW)
        if offsets is None:
            offset = _scaled(value, alpha)
        else:
            offset = load(offsets, pixel, ok, groups * channels, c, channels, group * channels)
        dy = load(grad, pixel, ok, groups * filters, f, filters, group * filters)
        result = _dot(tl.trans(dy), tl.fma(value, offset, value), result, PRECISION)
    row = (split * groups + group) * filters + f
    store(by_split, row, f < filters, AREA * channels, c, channels, tap * channels, result)
