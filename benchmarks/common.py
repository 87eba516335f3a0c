"""What the benchmarks share: the baseline layer, timing, and the name of the machine."""

import platform
import re
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dendritic.check import timing
from dendritic.cli.compose import configure
from dendritic.config import Config
from dendritic.nn.swap import select_convolutions
from dendritic.training.hardware import resolve_device

DEVICE = resolve_device("auto")
seconds = partial(timing.seconds, device=DEVICE)


class UnfoldConv2d(nn.Conv2d):
    """DDC written the obvious way: unfold, multiply, matrix product."""

    alpha = 1e-3

    def forward(self, x: Tensor) -> Tensor:
        size = self.kernel_size
        rows = (x.shape[2] + 2 * self.padding[0] - size[0]) // self.stride[0] + 1
        windows = F.unfold(x, size, 1, self.padding, self.stride).unflatten(1, (x.shape[1], -1))
        gated = windows * (1 + self.alpha * windows.sum(2, keepdim=True))
        gated = gated.reshape(len(x), self.groups, -1, gated.shape[-1])
        y = self.weight.reshape(self.groups, -1, gated.shape[2]) @ gated
        y = y.reshape(len(x), self.out_channels, rows, -1)
        return y if self.bias is None else y + self.bias.to(y.dtype)[:, None, None]


def with_unfold(model: nn.Module) -> nn.Module:
    for layer in select_convolutions(model, "all").values():
        layer.__class__ = UnfoldConv2d
    return model


def configured(*arguments: str) -> Config:
    return configure(arguments)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text("utf-8")) if info.exists() else []
    cpu = f"{(names or [platform.processor()])[0]}, {torch.backends.cpu.get_cpu_capability()}"
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{DEVICE.type}: {cpu}"
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"
