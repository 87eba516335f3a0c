"""Detection against ultralytics' own trainer and validator, and mAP against faster-coco-eval.

    python benchmarks/detection.py VOC_ROOT [tracking] [epoch] [scoring] [map]

`scoring` uses the detector that `tracking` trains, so that NMS has realistic work.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import DEVICE, configured, hardware, seconds
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image

from dendritic import add_noise
from dendritic.cli import evaluate, train
from dendritic.data import load_dataset
from dendritic.data.dataset import Split
from dendritic.data.images import resize
from dendritic.job.finding import Job
from dendritic.job.pipeline import assemble
from dendritic.metrics import mean_average_precision
from dendritic.models import yolo
from dendritic.models.build import build_model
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
TRACKING = [
    "data.image_size=128",
    "train.epochs=30",
    "train.warmup=0",
    "eval.split=train",
    "noise=clean",
    *PLAIN,
]
EPOCH = ["data.limit=80", "train.epochs=2", "train.augment.mosaic_until=1", "noise=clean"]


def export(job: list[str], split_name: str, folder: Path, noise: str = "clean") -> Path:
    """Our split as a YOLO data set. Difficult boxes are left out, as they are in our training."""
    config = configured(*job).data
    dataset = load_dataset(config)
    split = dataset.splits[split_name]
    (folder / "images").mkdir(parents=True), (folder / "labels").mkdir()
    for index, target in enumerate(split.labels):
        if noise == "clean" and (scale := config.image_size / split.sizes[index].max()) < 1:
            # Both sides get the same pixels: ultralytics would shrink without antialiasing.
            small = resize(split.image(index), np.rint(split.sizes[index] * scale).clip(1))
            Image.fromarray(small).save(folder / f"images/{index}.bmp")
        elif noise == "clean":
            (folder / f"images/{index}.jpg").write_bytes(split.images[index].read_bytes())
        else:  # BMP is the quickest format that keeps the noise
            Image.fromarray(add_noise(split.image(index)[None], noise, index)[0]).save(
                folder / f"images/{index}.bmp"
            )
        corners = target["boxes"] / np.tile(split.sizes[index][::-1], 2)
        rows = np.column_stack(
            [
                target["labels"],
                (corners[:, :2] + corners[:, 2:]) / 2,
                corners[:, 2:] - corners[:, :2],
            ]
        )
        np.savetxt(folder / f"labels/{index}.txt", rows[~target["difficult"]], "%g")
    spec = {"path": str(folder), "train": "images", "val": "images", "names": dataset.classes}
    (folder / "data.yaml").write_text(json.dumps(spec), encoding="utf-8")
    return folder / "data.yaml"


def offline_yolo() -> Any:
    from ultralytics import YOLO
    from ultralytics.data import utils

    utils.check_font = lambda *_: None  # it would download one
    return YOLO(f"{MODEL}.yaml")


def their_training(job: list[str], folder: Path) -> tuple[list[float], list[float], float]:
    """Each epoch's loss and seconds, and the final weights' mAP under our scorer."""
    from ultralytics.models.yolo.detect import DetectionTrainer

    config, losses, marks, model = configured(*job), [], [], offline_yolo()
    settings, augment, threads = config.train, config.train.augment, torch.get_num_threads()

    class Trainer(DetectionTrainer):
        def get_model(self, *arguments: Any, **options: Any) -> Any:
            network = super().get_model(*arguments, **options)
            network.load_state_dict(build_model(config, 20)[0].state_dict())  # our initial weights
            return network

        def validate(self) -> Any:
            return {}, 0.0

        def final_eval(self) -> None:
            pass

    def begin(_: Any) -> None:
        torch.set_num_threads(threads)  # on a CPU it would leave a core idle
        marks.append(time.perf_counter())

    def end(trainer: Any) -> None:
        marks[-1] = time.perf_counter() - marks[-1]
        losses.append(float(sum(trainer.tloss.values())))

    model.add_callback("on_train_epoch_start", begin), model.add_callback("on_train_epoch_end", end)
    model.train(
        trainer=Trainer, data=export(job, "train", folder), project=folder, device=DEVICE.type,
        imgsz=config.data.image_size, epochs=settings.epochs, batch=settings.batch_size,
        nbs=settings.batch_size, optimizer="Adam", lr0=settings.lr, lrf=settings.final_lr,
        momentum=settings.momentum, weight_decay=settings.weight_decay, warmup_epochs=0,
        mosaic=augment.mosaic, close_mosaic=0, scale=augment.scale, translate=augment.shift,
        hsv_h=augment.hsv[0], hsv_s=augment.hsv[1], hsv_v=augment.hsv[2], fliplr=augment.flip,
        amp=DEVICE.type == "cuda", pretrained=False, plots=False, val=False,
    )  # fmt: skip
    found = Job.find(config)
    network, task, _ = assemble(found, DEVICE, trained=False)
    network.load_state_dict(model.trainer.model.state_dict())
    predictions = task.predict(network.eval(), task.prepare(found.scored.split)[0])
    return losses, marks, task.score(predictions, found.scored.split).metrics["map50"]


def our_training(job: list[str], folder: Path) -> tuple[list[float], list[float], float]:
    if train.main([*job, f"runs_dir={folder}"]):
        sys.exit("training failed")
    (run,) = Run.all_in(folder)
    return (
        [e.loss for e in run.history()],
        [e.seconds for e in run.history()],
        run.scores()[0].main_metric,
    )


def their_scoring(job: list[str], run: Path, folder: Path) -> float:
    model = offline_yolo()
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
    parser.add_argument("parts", nargs="*", default=["tracking", "epoch", "scoring", "map"])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the runs between calls")
    options = parser.parse_args()
    job = [f"model={MODEL}", f"data.root={options.root}", "wandb.mode=off"]
    print(hardware())
    fresh = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, fresh:
        folder = Path(name)
        trained = (options.keep or folder) / "tracking"
        if "tracking" in options.parts:
            mine = fresh.submit(our_training, job + TRACKING, trained).result()
            theirs = fresh.submit(their_training, job + TRACKING, folder / "yolo_tracking").result()
            for who, (losses, _, score) in {"dendritic": mine, "ultralytics": theirs}.items():
                shown = ", ".join(f"{losses[epoch - 1]:.2f}" for epoch in (1, 5, 10, 20, 30))
                print(
                    f"{who}: loss at epochs 1, 5, 10, 20, 30: {shown}; training mAP@0.5 {score:.3f}"
                )
        if "epoch" in options.parts:
            a = fresh.submit(our_training, job + EPOCH, folder / "epoch").result()[1][-1]
            b = fresh.submit(their_training, job + EPOCH, folder / "yolo_epoch").result()[1][-1]
            print(f"second epoch: {a:.1f} s, ultralytics {b:.1f} s, {b / a:.2f}× as fast")
        if "scoring" in options.parts:
            run, few = Run.all_in(trained)[0].folder, [*job, "data.limit=32"]
            a, b = (
                fresh.submit(f, few, run, folder / f.__name__).result()
                for f in (our_scoring, their_scoring)
            )
            print(f"seven conditions: {a:.1f} s, ultralytics {b:.1f} s, {b / a:.2f}× as fast")
        if "map" in options.parts:
            compare_map(job, folder)


if __name__ == "__main__":
    main()
