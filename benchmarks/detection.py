"""Detection against ultralytics' own trainer and validator, and mAP against faster-coco-eval.

    python benchmarks/detection.py VOC_ROOT [epoch] [scoring] [map]

`scoring` first trains a detector briefly, so that NMS has realistic work.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from common import DEVICE, configured, hardware, seconds
from faster_coco_eval import COCO, COCOeval_faster
from their_trainer import export, offline_yolo, their_training

from dendritic.cli import evaluate, train
from dendritic.data import load_dataset
from dendritic.data.dataset import Split
from dendritic.job.finding import Job
from dendritic.job.pipeline import assemble
from dendritic.metrics import mean_average_precision
from dendritic.models import yolo
from dendritic.noise import NOISES
from dendritic.runs import coco
from dendritic.runs.folder import Run

MODEL, CONDITIONS = "yolo11n", ("clean", *NOISES)
PLAIN = [
    "train.augment.mosaic=0",
    "train.augment.scale=0",
    "train.augment.shift=0",
    "train.augment.hsv=[0,0,0]",
]
BRIEFLY = [
    "data.image_size=128",
    "train.epochs=30",
    "train.warmup=0",
    "eval.split=train",
    "noise=clean",
    *PLAIN,
]
EPOCH = ["data.limit=80", "train.epochs=2", "train.augment.mosaic_until=1", "noise=clean"]


def our_training(job: list[str], folder: Path) -> Run:
    if train.main([*job, f"runs_dir={folder}"]):
        sys.exit("training failed")
    (run,) = Run.all_in(folder)
    return run


def their_scoring(job: list[str], run: Path, folder: Path) -> float:
    model = offline_yolo(MODEL)
    model.model = yolo.build(MODEL, 20)
    model.model.load_state_dict(torch.load(run / "weights.pt"))
    threads = torch.get_num_threads()
    model.add_callback("on_val_start", lambda _: torch.set_num_threads(threads))
    load_dataset(configured(*job).data)
    options = {"imgsz": 640, "batch": 16, "plots": False, "project": folder, "device": DEVICE.type}
    return seconds(
        lambda: [model.val(data=export(job, "test", folder / n, n), **options) for n in CONDITIONS]
    )


def our_scoring(job: list[str], run: Path, folder: Path) -> float:
    """The run's weights, filed as a 640 px run, and scored with an empty cache."""
    os.environ["DENDRITIC_CACHE"] = str(folder / "cache")
    found = Job.find(configured(*job, f"runs_dir={folder}"))
    manifest = assemble(found, DEVICE, trained=False)[2]
    found.run.write_manifest(manifest.model_copy(update={"status": "trained"}))
    found.run.weights.write_bytes((run / "weights.pt").read_bytes())
    import dendritic.cli.sweep  # noqa: F401  # imports are not timed

    return seconds(lambda: evaluate.main([*job, f"runs_dir={folder}"]))


def compare_map(job: list[str], folder: Path) -> None:
    dataset, rng = load_dataset(configured(*job).data), np.random.default_rng(0)
    split = Split.joined(list(dataset.splits.values()))
    split, predictions = split.subset(np.arange(2000) % len(split)), []
    for target in split.labels:
        near = rng.integers(0, len(target["boxes"]), 300)
        boxes = np.sort(
            (target["boxes"][near] + rng.normal(0, 25, (300, 4))).reshape(-1, 2, 2), 1
        ).reshape(-1, 4)
        labels = np.where(rng.random(300) < 0.5, target["labels"][near], rng.integers(0, 20, 300))
        predictions.append({"boxes": boxes, "labels": labels, "scores": rng.random(300)})
    coco.write_truth(folder / "truth.json", split, dataset.classes)
    coco.write_detections(folder / "found.json", predictions)
    truth = COCO(str(folder / "truth.json"))
    evaluator = COCOeval_faster(truth, truth.loadRes(str(folder / "found.json")), "bbox")
    evaluator.params.areaRng, evaluator.params.maxDets = [[0, 1e10]], [300]  # only what we compute
    theirs = seconds(lambda: (evaluator.evaluate(), evaluator.accumulate()))
    mine = seconds(lambda: mean_average_precision(predictions, list(split.labels)))
    print(f"mAP: {mine:.2f} s, faster-coco-eval {theirs:.2f} s, {theirs / mine:.1f}× as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("parts", nargs="*", default=["epoch", "scoring", "map"])
    parser.add_argument("--keep", type=Path, help="a folder that keeps that detector between calls")
    options = parser.parse_args()
    job = [f"model={MODEL}", f"data.root={options.root}", "wandb.mode=off"]
    print(hardware())
    fresh = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, fresh:
        folder = Path(name)
        if "epoch" in options.parts:
            mine = fresh.submit(our_training, job + EPOCH, folder / "epoch").result()
            theirs = fresh.submit(their_training, job + EPOCH, folder / "yolo_epoch").result()
            a, b = mine.history()[-1].seconds, theirs.seconds[-1]
            print(f"second epoch: {a:.1f} s, ultralytics {b:.1f} s, {b / a:.2f}× as fast")
        if "scoring" in options.parts:
            trained = options.keep or folder / "trained"
            run = fresh.submit(our_training, job + BRIEFLY, trained).result().folder
            few = [*job, "data.limit=32"]
            a, b = (
                fresh.submit(f, few, run, folder / f.__name__).result()
                for f in (our_scoring, their_scoring)
            )
            print(f"seven conditions: {a:.1f} s, ultralytics {b:.1f} s, {b / a:.2f}× as fast")
        if "map" in options.parts:
            compare_map(job, folder)


if __name__ == "__main__":
    main()
