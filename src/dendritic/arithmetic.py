"""How tensors are laid out and multiplied on each device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_BACKENDS: Any = torch.backends


def memory_layout(choice: str, device: torch.device) -> torch.memory_format:
    """Channels-last is fastest, but on MPS batch norm's backward pass is wrong with it."""
    is_last = device.type != "mps" if choice == "auto" else choice == "channels_last"
    return torch.channels_last if is_last else torch.contiguous_format


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Only CUDA's copy may go ahead of the host. On MPS that could read memory already freed."""
    if tensor.device.type == "cpu" and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def float32_mode(precision: str) -> Iterator[None]:
    """ "ieee" is true float32. A GPU's convolutions otherwise keep 10 of its 23 bits, as "tf32"."""
    switches = (_BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn, _BACKENDS.cuda.matmul)
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = precision
        yield
    finally:
        for switch, earlier in zip(switches, before, strict=True):
            switch.fp32_precision = earlier


@contextmanager
def scoring_mode(device: torch.device) -> Iterator[None]:
    """True float32, and no search for algorithms, since scored images come in many shapes."""
    searched, _BACKENDS.cudnn.benchmark = _BACKENDS.cudnn.benchmark, False
    try:
        with float32_mode("ieee"), torch.autocast(device.type, enabled=False):
            yield
    finally:
        _BACKENDS.cudnn.benchmark = searched
