"""Which CUDA kernel a layer takes."""

from collections.abc import Callable

from dendritic.nn.kernels.cuda.fused import Fused
from dendritic.nn.kernels.cuda.gated import Depthwise, Unfolded
from dendritic.nn.kernels.geometry import Kernel, Layer

# Offsets are 32-bit, and a last tile reaches past the tensor's end.
_MAX_ELEMENTS = (1 << 31) - (1 << 20)
# Elements of gated windows: those that stay in the cache, and the most that are ever written.
_FEW_COLUMNS, _MOST_COLUMNS = 1 << 23, 1 << 27
# With this many filters, the product takes longer than writing its columns does.
_MANY_FILTERS = 128


def choose(layer: Layer) -> Callable[[Layer], Kernel] | None:
    """None where plain torch is the better."""
    windows = layer.output[0] * layer.output[2] * layer.output[3]
    by_window = windows * max(layer.output[1], layer.input[1])
    if max(layer.input.numel(), layer.weight.numel(), by_window) > _MAX_ELEMENTS:
        return None
    if layer.is_pointwise:
        return None if layer.is_depthwise or layer.input[2:] == (1, 1) else Fused
    if layer.is_depthwise:
        return Depthwise
    most = _MOST_COLUMNS if layer.weight[0] >= _MANY_FILTERS else _FEW_COLUMNS
    columns = windows * layer.weight[1:].numel()
    return Unfolded if layer.geometry.groups == 1 and columns <= most else Fused
