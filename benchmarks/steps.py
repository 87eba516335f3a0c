"""DDC's time for a training step and for inference, against plain Conv and against `unfold`.

Conv is first tried in each layout and precision. The others then run in its fastest precision,
taking turns with it, and each round gives one ratio.
"""

import argparse
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from common import DEVICE, configured, hardware, seconds, with_unfold
from matplotlib.figure import Figure
from tabulate import tabulate
from torch import nn

from dendritic import convert, shunt
from dendritic.config import Precision
from dendritic.models.build import build_model
from dendritic.training.hardware import autocast, keep_freed_memory
from dendritic.training.memory import kept_bytes

# Model, batch, height, width. Only the paper's six are also timed against `unfold`.
PAPER = {
    **{name: (name, 64, 32, 32) for name in ("vgg16", "efficientnet_b0", "yolo11n_cls")},
    **{name: (name, 16, 640, 640) for name in ("yolo11n", "yolov8n", "yolov5n")},
}
OTHERS = {
    "resnet50": ("resnet50", 8, 224, 224),
    "resnet50_batch1": ("resnet50", 1, 224, 224),
    "convnext_tiny": ("convnext_tiny", 4, 224, 224),
    "mobilenet_v2_odd": ("mobilenet_v2", 5, 131, 197),
    "resnext50": ("resnext50_32x4d", 4, 224, 224),
}
LAST, FIRST = torch.channels_last, torch.contiguous_format


def make_work(
    model: Any,
    x: torch.Tensor,
    training: bool,
    layout: Any,
    precision: Precision,
    compiled: bool = False,
) -> Callable[[], None]:
    model = deepcopy(model).to(DEVICE, memory_format=layout).train(training)
    x, optimizer = (
        x.contiguous(memory_format=layout),
        torch.optim.SGD(model.parameters(), 1e-6, 0.9, fused=True),
    )
    forward = torch.compile(model) if compiled else model

    def work() -> None:
        with torch.set_grad_enabled(training), autocast(DEVICE, precision):
            output = forward(x)
        if training:
            parts = [output["boxes"], output["scores"]] if isinstance(output, dict) else [output]
            optimizer.zero_grad()
            sum(part.float().square().mean() for part in parts).backward()
            optimizer.step()

    work()
    return work


def rounds(
    works: dict[Any, Callable[[], None]], budget: float, least: int
) -> dict[Any, np.ndarray]:
    times: dict[Any, list[float]] = {name: [] for name in works}
    while len(next(iter(times.values()))) < least or sum(map(sum, times.values())) < budget:
        for name, work in works.items():
            times[name].append(seconds(work))
    return {name: np.array(values) for name, values in times.items()}


def measure(name: str, training: bool, options: argparse.Namespace) -> dict[str, Any]:
    model_name, batch, *size = (PAPER | OTHERS)[name]
    plain: nn.Module = build_model(configured(f"model={model_name}"), 20)[0]
    x, ddc = torch.randn(batch, 3, *size, device=DEVICE), deepcopy(plain)
    (shunt if options.shunt else convert)(ddc)
    halves = {
        "cuda": ["bf16", "fp16"],
        "cpu": ["bf16"] * torch.ops.mkldnn._is_mkldnn_bf16_supported(),
    }
    trials = {}
    for precision in ["fp32", *halves.get(DEVICE.type, [])]:
        for layout in (LAST, FIRST):
            work = make_work(plain, x, training, layout, precision)
            trials[layout, precision] = rounds({0: work}, options.seconds / 10, 1)[0].min()
    precision = min(trials, key=trials.__getitem__)[1]

    # One trial is too noisy to settle a close call, so such a layout stays in the running.
    close = [k[0] for k in trials if k[1] == precision and trials[k] < 1.4 * min(trials.values())]
    works = {layout: make_work(plain, x, training, layout, precision) for layout in close}
    works["ddc"] = make_work(ddc, x, training, LAST, precision)
    times = rounds(works, options.seconds, 5)
    layout = min(close, key=lambda layout: np.median(times[layout]))
    times["conv"] = times[layout]
    low, ratio, high = np.quantile(times["ddc"] / times["conv"], [0.25, 0.5, 0.75])
    setting = f"{precision} {'NHWC' if layout == LAST else 'NCHW'}"
    row = {
        "Model": f"{name}, {batch}×{size[0]}×{size[1]}",
        "Work": "train" if training else "infer",
        "Fastest Conv": f"{setting}, {1e3 * np.median(times['conv']):.0f} ms",
        "DDC / Conv": f"{ratio:.2f} ({low:.2f}-{high:.2f})",
    }
    for title, compiled in {"unfold / DDC": False, "compiled unfold / DDC": True}.items():
        row[title] = ""
        if name in (options.compile if compiled else PAPER) and not options.shunt:
            torch.compiler.reset()
            work = make_work(with_unfold(deepcopy(plain)), x, training, FIRST, precision, compiled)
            times = rounds({"unfold": work, "ddc": works["ddc"]}, options.seconds / 3, 2)
            row[title] = f"{np.median(times['unfold'] / times['ddc']):.1f}"
    row["Memory, DDC / Conv"] = ""
    if training:
        x = x.contiguous(memory_format=LAST)
        ours, theirs = (
            kept_bytes(m.to(DEVICE, memory_format=LAST), x, precision) for m in (ddc, plain)
        )
        row["Memory, DDC / Conv"] = f"{ours / theirs:.2f}"
    return row


def plot(rows: list[dict[str, Any]], path: str) -> None:
    figure = Figure(figsize=(10, 0.9 + 0.17 * len(rows)), layout="constrained")
    for axes, work in zip(figure.subplots(1, 2, sharey=True), ("train", "infer"), strict=True):
        shown = [row for row in reversed(rows) if row["Work"] == work]
        ours = np.array([float(row["DDC / Conv"].split()[0]) for row in shown])
        unfold = [
            min((float(v) for k, v in row.items() if "unfold" in k and v), default=0)
            for row in shown
        ]
        places = np.arange(len(shown))
        axes.bar_label(
            axes.barh(places + 0.2, ours, 0.4, color="#0072B2", label="DDC"),
            fmt="%.2f",
            padding=2,
            size=8,
        )
        axes.barh(places - 0.2, ours * unfold, 0.4, color="#E69F00", label="the faster unfold")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(places, [row["Model"] for row in shown])
        axes.set(
            title={"train": "Training step", "infer": "Inference"}[work],
            xlabel="time / plain Conv's",
        )
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=[*PAPER, *OTHERS], help=", ".join(PAPER | OTHERS)
    )
    parser.add_argument(
        "--seconds", type=float, default=4, help="least time to spend on each ratio"
    )
    parser.add_argument(
        "--compile", nargs="*", default=PAPER, help="cases that get the slow torch.compile baseline"
    )
    parser.add_argument("--shunt", action="store_true", help="time shunting in place of DDC")
    parser.add_argument("--plot", metavar="FILE.png")
    options = parser.parse_args()
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    print(hardware())
    rows = []
    for name in options.cases:
        for training in (True, False):
            rows.append(measure(name, training, options))
            print(*rows[-1].values(), sep=" | ", flush=True)
    table = tabulate(rows, "keys", "pipe", disable_numparse=True)
    print(f"\n{table.replace('DDC', 'shunt') if options.shunt else table}")
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
