"""What DDC will cost on a GPU, as far as that can be counted without one."""

import time
from copy import deepcopy

import torch
from absent_gpu import AbsentGpu
from common import configured
from tabulate import tabulate
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dendritic import convert
from dendritic.models.build import build_model

LAST, DEPTH = torch.channels_last, 40


class Traffic(TorchDispatchMode):
    """Every operator's inputs and outputs, at their full size even where they overlap."""

    operators = size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        output = function(*args, **(kwargs or {}))
        if not function.is_view and not any(w in str(function) for w in ("empty", "_unsafe_view")):
            self.operators += 1
            self.size += sum(t.nbytes for t in tree_leaves((args, output)) if torch.is_tensor(t))
        return output


def step(model: nn.Module, x: torch.Tensor) -> None:
    output = model(x)
    parts = [output["boxes"], output["scores"]] if isinstance(output, dict) else [output]
    sum(part.sum() for part in parts).backward()


def traffic(name: str, batch: int, side: int) -> list[object]:
    counts = []
    for conv in ("conv", "ddc"):
        model = build_model(configured(f"model={name}", f"conv={conv}"), 20)[0]
        x = torch.empty(batch, 3, side, side, device="meta", dtype=torch.bfloat16)
        model, x = model.to(x, memory_format=LAST), x.to(memory_format=LAST)
        with Traffic() as counted:
            step(model, x)
        counts.append(counted)
    return [
        name,
        *(f"{getattr(counts[1], k) / getattr(counts[0], k):.1f}" for k in ("size", "operators")),
    ]


def microseconds(*models: nn.Module) -> list[float]:
    """For one layer, forward and backward: the least of many turns."""
    x, best = torch.zeros(1, 8, 2, 2).to(memory_format=LAST).requires_grad_(), [1e9] * len(models)
    for _ in range(100):
        for index, model in enumerate(models):
            model.zero_grad()
            start = time.thread_time()
            model(x).backward(x.detach())
            best[index] = min(best[index], 1e6 * (time.thread_time() - start) / DEPTH)
    return best


def python_time(name: str, kernel: int, groups: int) -> list[object]:
    layers = (nn.Conv2d(8, 8, kernel, 1, kernel // 2, 1, groups, False) for _ in range(DEPTH))
    plain = nn.Sequential(*layers).to(memory_format=LAST)
    theirs, ours = microseconds(plain, convert(deepcopy(plain)))
    return [name, f"{theirs:.0f}", f"{ours:.0f}", f"{ours / theirs:.1f}"]


def kernels_compiled(gpu: AbsentGpu, name: str) -> int:
    """By a training step in bfloat16 and a scoring pass in float32."""
    model, x = (
        build_model(configured(f"model={name}", "conv=ddc"), 10)[0],
        torch.zeros(2, 3, 32, 32),
    )
    gpu.take_kernels()
    with torch.autocast("cpu", torch.bfloat16):
        step(model, x)
    with torch.inference_mode():
        model.eval()(x)
    return len(gpu.take_kernels())


def main() -> None:
    torch.set_num_threads(1)
    cases = [("vgg16", 64, 32), ("efficientnet_b0", 64, 32), ("yolo11n", 16, 640)]
    header = ("A step on the torch path, over Conv's", "Bytes", "Operators")
    print(tabulate([traffic(*case) for case in cases], header, "pipe"), end="\n\n")
    gpu = AbsentGpu()
    rows = [python_time(*case) for case in [("1×1", 1, 1), ("3×3", 3, 1), ("depthwise", 3, 8)]]
    header = ("A tiny layer", "nn.Conv2d's whole call (µs)", "DDC (µs)", "Ratio")
    print(tabulate(rows, header, "pipe"), end="\n\n")
    for name in ("efficientnet_b0", "yolo11n_cls", "vgg16"):
        print(f"{name}: {kernels_compiled(gpu, name)} kernels before its first score")


if __name__ == "__main__":
    main()
