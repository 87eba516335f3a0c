# mypy: disable-error-code="no-untyped-def"
"""The Triton programs that multiply no matrices: depthwise layers, and gated columns.

A window's *columns* are its gated values, as (tap, channel), like a depthwise weight here.
Its *pull* is the gradient that reaches each tap through S. Every grid is (pixels, channels).
"""

import triton
import triton.language as tl

from dendritic.nn.kernels.cuda.tiles import below, load, place, program, read_tap, span, store


@triton.jit
def _reader(pixel, ok, tap, grid, out_size, WINDOW: tl.constexpr):
    """The window that reads input `pixel` at `tap`, and whether there is one."""
    image, y, x = place(pixel, grid)
    down = (y + WINDOW[4] - tap // WINDOW[1] * WINDOW[6]).to(tl.uint32)
    right = (x + WINDOW[5] - tap % WINDOW[1] * WINDOW[7]).to(tl.uint32)
    row, col = (down // WINDOW[2]).to(tl.int32), (right // WINDOW[3]).to(tl.int32)
    is_on_a_step = (down % WINDOW[2] == 0) & (right % WINDOW[3] == 0)
    exists = ok & is_on_a_step & below(row, out_size[0]) & below(col, out_size[1])
    return (image * out_size[0] + row) * out_size[1] + col, exists


@triton.jit
def _filter_tap(weight, tap, c, channels):
    return tl.load(weight + tap * channels + c[None, :], c[None, :] < channels, 0.0).to(tl.float32)


@triton.jit
def _depthwise_sums(
    x, weight, pixel, ok, c, channels, grid, size,
    WINDOW: tl.constexpr, AREA: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """Each window's plain convolution, and its sum."""
    product = tl.zeros((pixel.shape[0], c.shape[0]), tl.float32)
    total = tl.zeros((pixel.shape[0], c.shape[0]), tl.float32)
    for tap in tl.range(AREA, loop_unroll_factor=UNROLL):
        value = read_tap(x, pixel, ok, tap, c, 0, grid, size, (1, channels, 0), WINDOW).to(
            tl.float32
        )
        product += value * _filter_tap(weight, tap, c, channels)
        total += value
    return product, total


@program
def depthwise_output(
    x, weight, bias, y, alpha,
    pixels, rows, cols, row_magic, row_shift, col_magic, col_shift,
    height, width, out_height, out_width, channel_vectors,
    WINDOW: tl.constexpr, AREA: tl.constexpr, UNROLL: tl.constexpr, VECTOR: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    grid, size = (rows, cols, row_magic, row_shift, col_magic, col_shift), (height, width)
    pixel, c = span(tl.program_id(0), PIXELS), span(tl.program_id(1), CHANNELS)
    ok, channels = pixel < pixels, channel_vectors * VECTOR
    product, total = _depthwise_sums(
        x, weight, pixel, ok, c, channels, grid, size, WINDOW, AREA, UNROLL
    )
    result = product * (1 + alpha * total)
    if bias is not None:
        result += tl.load(bias + c, mask=c < channels, other=0.0)[None, :]
    store(y, pixel, ok, channels, c, channels, 0, result)


@program
def depthwise_terms(
    grad, x, weight, gated, pulls, alpha,
    pixels, rows, cols, row_magic, row_shift, col_magic, col_shift,
    height, width, out_height, out_width, channel_vectors,
    WINDOW: tl.constexpr, AREA: tl.constexpr, UNROLL: tl.constexpr, VECTOR: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """The gradient times the gate, which is the plain convolution's gradient, and the pulls."""
    grid, size = (rows, cols, row_magic, row_shift, col_magic, col_shift), (height, width)
    pixel, c = span(tl.program_id(0), PIXELS), span(tl.program_id(1), CHANNELS)
    ok, channels = pixel < pixels, channel_vectors * VECTOR
    product, total = _depthwise_sums(
        x, weight, pixel, ok, c, channels, grid, size, WINDOW, AREA, UNROLL
    )
    dy = load(grad, pixel, ok, channels, c, channels, 0).to(tl.float32)
    store(gated, pixel, ok, channels, c, channels, 0, dy * (1 + alpha * total))
    store(pulls, pixel, ok, channels, c, channels, 0, alpha * dy * product)


@program
def depthwise_input_gradient(
    gated, pulls, weight, grad_x, alpha,
    pixels, rows, cols, row_magic, row_shift, col_magic, col_shift,
    height, width, out_height, out_width, channel_vectors,
    WINDOW: tl.constexpr, AREA: tl.constexpr, UNROLL: tl.constexpr, VECTOR: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    grid = (rows, cols, row_magic, row_shift, col_magic, col_shift)
    pixel, c = span(tl.program_id(0), PIXELS), span(tl.program_id(1), CHANNELS)
    ok, channels = pixel < pixels, channel_vectors * VECTOR
    result = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for tap in tl.range(AREA, loop_unroll_factor=UNROLL):
        window, exists = _reader(pixel, ok, tap, grid, (out_height, out_width), WINDOW)
        dy = load(gated, window, exists, channels, c, channels, 0).to(tl.float32)
        result += dy * _filter_tap(weight, tap, c, channels)
        result += load(pulls, window, exists, channels, c, channels, 0)
    store(grad_x, pixel, ok, channels, c, channels, 0, result)


@program
def unfold(
    x, columns, terms, alpha,
    pixels, rows, cols, row_magic, row_shift, col_magic, col_shift,
    height, width, out_height, out_width, channel_vectors,
    WINDOW: tl.constexpr, AREA: tl.constexpr, UNROLL: tl.constexpr, VECTOR: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Writes the columns. `terms`, their gradient, becomes the gradient of each tap's input."""
    grid, size = (rows, cols, row_magic, row_shift, col_magic, col_shift), (height, width)
    pixel, c = span(tl.program_id(0), PIXELS), span(tl.program_id(1), CHANNELS)
    ok, channels = pixel < pixels, channel_vectors * VECTOR
    counts, stride = (1, channels, 0), AREA * channels
    total, pull = tl.zeros((PIXELS, CHANNELS), tl.float32), tl.zeros((PIXELS, CHANNELS), tl.float32)
    for tap in tl.range(AREA, loop_unroll_factor=UNROLL):
        value = read_tap(x, pixel, ok, tap, c, 0, grid, size, counts, WINDOW).to(tl.float32)
        total += value
        if terms is not None:
            pull += value * load(terms, pixel, ok, stride, c, channels, tap * channels)
    gate = 1 + alpha * total
    for tap in tl.range(AREA, loop_unroll_factor=UNROLL):
        value = read_tap(x, pixel, ok, tap, c, 0, grid, size, counts, WINDOW).to(tl.float32)
        store(columns, pixel, ok, stride, c, channels, tap * channels, value * gate)
        if terms is not None:
            term = load(terms, pixel, ok, stride, c, channels, tap * channels)
            store(terms, pixel, ok, stride, c, channels, tap * channels, term * gate + alpha * pull)


@program
def fold(
    terms, grad_x, alpha,
    pixels, rows, cols, row_magic, row_shift, col_magic, col_shift,
    height, width, out_height, out_width, channel_vectors,
    WINDOW: tl.constexpr, AREA: tl.constexpr, UNROLL: tl.constexpr, VECTOR: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Each input pixel gathers its terms from the windows that hold it."""
    grid = (rows, cols, row_magic, row_shift, col_magic, col_shift)
    pixel, c = span(tl.program_id(0), PIXELS), span(tl.program_id(1), CHANNELS)
    ok, channels = pixel < pixels, channel_vectors * VECTOR
    result = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for tap in tl.range(AREA, loop_unroll_factor=UNROLL):
        window, exists = _reader(pixel, ok, tap, grid, (out_height, out_width), WINDOW)
        result += load(terms, window, exists, AREA * channels, c, channels, tap * channels)
    store(grad_x, pixel, ok, channels, c, channels, 0, result)
