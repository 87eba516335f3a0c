"""Figures of what lies behind the scores: training, confusion, and the noise itself."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from dendritic.noise import NOISES, add_noise
from dendritic.report.boards import Row
from dendritic.report.figures.canvas import Canvas, Panels, name_ticks
from dendritic.report.labels import Labeller
from dendritic.suites.paper import PAPER_NOISES

_DRAWN_CLASSES, _NAMED_CLASSES, _COUNTED_CLASSES = 50, 20, 5


def curves(panels: Panels, field: str, name: str) -> Canvas:
    """Of one field of the history. The validation loss is dashed beside the training loss."""
    canvas = Canvas(len(panels), height=2.3, share_y=field != "loss")
    lines = {field: "-"} | ({"validation_loss": "--"} if field == "loss" else {})
    for axes, (title, rows) in zip(canvas.panels, panels.items(), strict=True):
        canvas.title(axes, title)
        for label, row in rows.items():
            colour, marker = canvas.style(label, row)
            for record, (drawn, dashes) in product(row.records.values(), lines.items()):
                points = {
                    e.epoch: v for e in record.history if (v := getattr(e, drawn)) is not None
                }
                if not points:
                    continue
                style = {"color": colour, "marker": marker if len(points) < 12 else None}
                line = axes.plot(
                    list(points), list(points.values()), ls=dashes, lw=1, ms=3, **style
                )
                canvas.handles.setdefault(label, line[0])
                series = f"{label}, seed {record.seed}" + ("" if drawn == field else ", validation")
                canvas.record(axes, series, list(points), [[value] for value in points.values()])
        axes.set(xlabel="epoch", ylabel=name)
        axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
    return canvas


def confusion(row: Row) -> np.ndarray | None:
    matrices: Any = [score.details.get("confusion") for score in row.scores["clean"].values()]
    drawable = matrices and None not in matrices and len(matrices[0]) <= _DRAWN_CLASSES
    return np.sum(matrices, axis=0) if drawable else None


def confusions(rows: list[Row]) -> Canvas:
    canvas, names = (
        Canvas(len(rows), 3 if len(rows) <= 6 else 4, 3.0, share_y=False),
        Labeller(rows),
    )
    for axes, row in zip(canvas.panels, rows, strict=True):
        counts: Any = confusion(row)
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        canvas.title(axes, f"{row.model}\n{', '.join([row.layer.title, *names.words(row)])}")
        axes.set(xlabel="predicted", ylabel="true")
        classes = row.manifest.classes
        for true, line in zip(classes, counts, strict=True):
            canvas.record(axes, true, classes, line[:, None].tolist())
        if len(classes) <= _NAMED_CLASSES:
            name_ticks(axes, [name[:16] for name in classes])
            axes.set_yticks(range(len(classes)), [name[:16] for name in classes])
        for (y, x), count in np.ndenumerate(counts) if len(classes) <= _COUNTED_CLASSES else ():
            colour = "white" if shares[y, x] > 0.5 else "black"
            axes.text(x, y, count, ha="center", va="center", color=colour)
    return canvas


def is_picture(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return min(image.size) >= 7 and max(image.size) <= 512 and image.load() is not None
    except OSError:
        return False


def samples(path: Path) -> Canvas:
    clean = np.asarray(Image.open(path, formats=["PNG"]).convert("RGB"))
    titles = {"clean": "Clean"} | PAPER_NOISES.titles
    canvas = Canvas(len(titles), len(titles), height=1.6, share_y=False)
    for axes, (name, title) in zip(canvas.panels, titles.items(), strict=True):
        image, quality = clean, "\n"
        if name != "clean":
            middles = zip(("strength", "shape"), np.mean(NOISES[name].ranges, 1), strict=False)
            image = add_noise(clean[None], name, **dict(middles))[0]
            similarity = structural_similarity(clean, image, channel_axis=-1)
            quality = f"PSNR {peak_signal_noise_ratio(clean, image):.1f} dB\nSSIM {similarity:.2f}"
        axes.imshow(image, interpolation="none")
        axes.set(title=title, xlabel=quality, xticks=[], yticks=[], frame_on=False)
    return canvas
