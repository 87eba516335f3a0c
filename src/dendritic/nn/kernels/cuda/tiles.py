# mypy: disable-error-code="no-untyped-def"
"""What the Triton programs share: finding and moving a tile of pixels × channels.

Tensors are channels-last. WINDOW is (kernel, stride, padding, dilation), each as height then width.
Each program's pixels are numbered through a grid of `rows` × `cols` in each image. Channel counts
come as a number of vectors, so that loads are wide but a new count compiles nothing.
"""

import triton
import triton.language as tl

_NUMBERS = ["pixels", "rows", "cols", "row_magic", "row_shift", "col_magic", "col_shift"]
_NUMBERS += ["height", "width", "out_height", "out_width"]
_NUMBERS += ["groups", "channel_vectors", "filter_vectors"]
program = triton.jit(do_not_specialize=_NUMBERS)


@triton.jit
def span(index, size: tl.constexpr):
    return index * size + tl.arange(0, size)


@triton.jit
def load(pointer, row, row_ok, stride, col, cols, shift):
    mask = row_ok[:, None] & (col < cols)[None, :]
    return tl.load(pointer + (row[:, None] * stride + shift + col[None, :]), mask=mask, other=0.0)


@triton.jit
def store(pointer, row, row_ok, stride, col, cols, shift, value):
    mask = row_ok[:, None] & (col < cols)[None, :]
    target = pointer + (row[:, None] * stride + shift + col[None, :])
    tl.store(target, value.to(pointer.dtype.element_ty), mask=mask)


@triton.jit
def _quotient(number, magic, shift):
    """Division by a multiplication, since a GPU takes some twenty instructions to divide."""
    return ((number.to(tl.uint32).to(tl.uint64) * magic.to(tl.uint32)) >> shift).to(tl.int32)


@triton.jit
def place(pixel, grid):
    """Its image, row and column."""
    rows, cols, row_magic, row_shift, col_magic, col_shift = grid
    line = _quotient(pixel, col_magic, col_shift)
    image = _quotient(line, row_magic, row_shift)
    return image, line - image * rows, pixel - line * cols


@triton.jit
def below(value, limit):
    return value.to(tl.uint32) < limit.to(tl.uint32)  # a negative value is a huge one


@triton.jit
def _source(pixel, ok, tap, grid, size, WINDOW: tl.constexpr):
    """The input pixel that output `pixel` reads at `tap`, and whether it is inside the image."""
    if WINDOW[0] * WINDOW[1] * WINDOW[2] * WINDOW[3] + WINDOW[4] + WINDOW[5] == 1:
        source, inside = pixel, ok
    else:
        height, width = size
        image, row, col = place(pixel, grid)
        y = row * WINDOW[2] + (tap // WINDOW[1] * WINDOW[6] - WINDOW[4])
        x = col * WINDOW[3] + (tap % WINDOW[1] * WINDOW[7] - WINDOW[5])
        source, inside = (image * height + y) * width + x, ok & below(y, height) & below(x, width)
    return source, inside


@triton.jit
def read_tap(x, pixel, ok, tap, c, group, grid, size, counts, WINDOW: tl.constexpr):
    groups, channels, _ = counts
    source, inside = _source(pixel, ok, tap, grid, size, WINDOW)
    return load(x, source, inside, groups * channels, c, channels, group * channels)
