"""Saved detections drawn on clean and noisy images, with a column for each conv arm."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from dendritic.config import Config
from dendritic.files import digest
from dendritic.job.finding import Job

_CONFIDENCE = 0.25


def draw_detections(configs: Sequence[Config]) -> Iterator[Path]:
    """One picture for each of the first `eval.draw` images, and each model and seed."""
    alike: dict[str, dict[Path, Job]] = defaultdict(dict)
    for job in (Job.find(config, may_train=False) for config in configs):
        shared = [job.recipe | {"conv": None}, [condition.key for condition in job.conditions]]
        alike[digest(shared)[:6]][job.run.folder] = job
    for key, by_folder in alike.items():
        jobs = sorted(by_folder.values(), key=lambda job: not job.config.conv.is_baseline)
        first = jobs[0]
        count = min(first.config.eval.draw, len(first.scored.split))
        boxes = [[_boxes(job, c.key, count) for c in first.conditions] for job in jobs]
        folder = first.run.folder.parent / "report" / "detections"
        folder.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            path = folder / f"{first.config.model.arch}-s{first.config.seed}-{key}-{index + 1}.png"
            _picture(jobs, boxes, index).savefig(path, dpi=110)
            yield path


def _boxes(job: Job, condition: str, images: int) -> list[dict]:
    found = json.loads((job.run.predictions / f"{condition}.json").read_bytes())
    return [box for box in found if box["image_id"] <= images and box["score"] >= _CONFIDENCE]


def _picture(jobs: list[Job], boxes: list[list[list[dict]]], index: int) -> Figure:
    conditions, clean = jobs[0].conditions, jobs[0].scored.split.image(index)
    height = 0.3 + 3.6 * min(1.5, clean.shape[0] / clean.shape[1])
    figure = Figure(figsize=(3.8 * len(jobs), height * len(conditions)), layout="constrained")
    grid = figure.subplots(len(conditions), len(jobs), squeeze=False)
    for line, condition in enumerate(conditions):
        image = condition.treatment(jobs[0].config.noise)(clean, index)
        for axes, job, found in zip(grid[line], jobs, boxes, strict=True):
            axes.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
            axes.set_title(f"{job.config.conv.label}, {condition.noise}", parse_math=False)
            axes.set_axis_off()
            for box in (box for box in found[line] if box["image_id"] == index + 1):
                x, y, *size = box["bbox"]
                axes.add_patch(Rectangle((x, y), *size, fill=False, color="#E69F00", linewidth=1.5))
                label = f"{job.dataset.classes[box['category_id'] - 1]} {box['score']:.2f}"
                backing = {"color": "#E69F00", "pad": 1}
                axes.text(
                    x, y, label, va="top", size=7, bbox=backing, parse_math=False, clip_on=True
                )
    return figure
