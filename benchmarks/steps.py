"""A layer's time for a training step and for scoring, against Conv's and against `unfold`'s.

Each is built and run by the job's own code, in the job's default precision, and they take turns.
Arguments with `=` are overrides, such as train.precision=bf16 or conv=shunt.
"""

import argparse
from typing import Any

import numpy as np
from common import DEVICE, configured, hardware, with_unfold
from matplotlib.figure import Figure
from tabulate import tabulate

from dendritic.check.timing import PAPER, in_turns, ratio_text, works
from dendritic.training.hardware import claim_device
from dendritic.training.memory import kept_bytes

# Networks and sizes that no kernel was tuned for.
OTHERS = {
    name: f"model={name} data=digits data.limit=64 data.image_size={size} train.batch_size={batch}"
    for name, size, batch in [
        ("resnet50", 224, 8),
        ("convnext_tiny", 224, 4),
        ("mobilenet_v2", 131, 5),
        ("resnext50_32x4d", 224, 4),
    ]
}


def measure(name: str, overrides: list[str], options: argparse.Namespace) -> dict[str, Any]:
    job = [*(PAPER | OTHERS)[name].split(), "conv=ddc", *overrides]
    conv, ours = works(configured(*job, "conv=conv"), DEVICE), works(configured(*job), DEVICE)
    steps = in_turns([conv.train, ours.train], DEVICE, options.seconds, 5)
    scores = in_turns([conv.score, ours.score], DEVICE, options.seconds / 2, 5)
    kept = [kept_bytes(each.model, each.x, each.precision) for each in (conv, ours)]
    row = {
        "Model": f"{name}, {len(conv.x)} × {conv.x.shape[-1]} px",
        "Conv's step": f"{1e3 * np.median(steps[:, 0]):.0f} ms, {conv.precision}",
        "Training": ratio_text(steps[:, 1] / steps[:, 0]),
        "Scoring": ratio_text(scores[:, 1] / scores[:, 0]),
        "Memory": f"{kept[1] / kept[0]:.2f}",
    }
    for title in options.unfold if name in PAPER else ():
        settings = ["layout=contiguous", f"train.compile={title == 'compiled'}", "conv=conv"]
        unfold = works(configured(*job, *settings), DEVICE, with_unfold)
        times = in_turns([ours.train, unfold.train], DEVICE, options.seconds, 2)
        row[f"{title} unfold / ours"] = f"{np.median(times[:, 1] / times[:, 0]):.1f}"
    return row


def plot(rows: list[dict[str, Any]], path: str) -> None:
    figure = Figure(figsize=(8, 1 + 0.36 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), -np.arange(len(rows))
    ours = np.array([float(row["Training"].split()[0]) for row in rows])
    unfold = [min((float(v) for k, v in row.items() if "unfold" in k), default=0) for row in rows]
    bars = axes.barh(places + 0.2, ours, 0.4, color="#E69F00", label="DDC")
    axes.bar_label(bars, fmt="%.2f", label_type="center", size=8)
    axes.barh(places - 0.2, ours * unfold, 0.4, color="#777777", label="DDC through unfold")
    axes.axvline(1, color="#0072B2", linewidth=1, label="Conv", zorder=0)
    axes.set_yticks(places, [row["Model"] for row in rows])
    axes.set(xlabel="a training step's time, over Conv's")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="CASE", help=", ".join(PAPER | OTHERS))
    parser.add_argument("--seconds", type=float, default=6, help="least time for each ratio")
    parser.add_argument("--unfold", nargs="*", default=["eager"], choices=["eager", "compiled"])
    parser.add_argument("--plot", metavar="FILE.png")
    options, rows = parser.parse_args(), []
    overrides = [word for word in options.words if "=" in word]
    print(hardware())
    for name in [word for word in options.words if "=" not in word] or [*PAPER, *OTHERS]:
        with claim_device(str(DEVICE)):
            rows.append(measure(name, overrides, options))
        print(*rows[-1].values(), sep=" | ", flush=True)
    print(f"\n{tabulate(rows, 'keys', 'pipe', disable_numparse=True)}")
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
