"""Trains one of our detection jobs with ultralytics' own trainer, and scores it as we score ours.

    python benchmarks/their_trainer.py experiment=small_detection conv=conv seed=0

It starts from our initial weights, with the same split, optimiser, schedule and augmentation. On
a CPU it trains in float32, whatever train.precision is.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from common import DEVICE, configured
from PIL import Image

from dendritic import add_noise
from dendritic.data import load_dataset
from dendritic.data.images import resize
from dendritic.job.finding import Job
from dendritic.job.pipeline import assemble
from dendritic.models.build import build_model


class Training(NamedTuple):
    losses: list[float]
    seconds: list[float]
    scores: dict[str, dict[str, float]]  # of the last weights, and of their moving average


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
            shutil.copyfile(split.images[index], folder / f"images/{index}.jpg")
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


def offline_yolo(arch: str) -> Any:
    from ultralytics import YOLO
    from ultralytics.data import utils

    utils.check_font = lambda *_: None  # it would download one
    return YOLO(f"{arch}.yaml")


def their_training(job: list[str], folder: Path) -> Training:
    from ultralytics.models.yolo.detect import DetectionTrainer

    config, losses, marks = configured(*job), [], []
    recipe = (config.conv.kind, config.train.optimizer, config.train.schedule, config.train.clip)
    if recipe != ("conv", "adam", "linear", 10) or config.train.noise:
        sys.exit("only conv=conv under the detection protocol, with no train.noise, is mirrored")
    found, model = Job.find(config), offline_yolo(config.model.arch)
    settings, augment, threads = config.train, config.train.augment, torch.get_num_threads()

    class Trainer(DetectionTrainer):
        def get_model(self, *arguments: Any, **options: Any) -> Any:
            network = super().get_model(*arguments, **options)
            network.load_state_dict(build_model(config, len(found.dataset.classes))[0].state_dict())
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
        momentum=settings.momentum, weight_decay=settings.weight_decay, seed=config.seed,
        warmup_epochs=settings.warmup * settings.epochs, warmup_bias_lr=0.0, cache="ram",
        close_mosaic=settings.epochs - round(augment.mosaic_until * settings.epochs),
        mosaic=augment.mosaic, scale=augment.scale, translate=augment.shift,
        hsv_h=augment.hsv[0], hsv_s=augment.hsv[1], hsv_v=augment.hsv[2], fliplr=augment.flip,
        amp=DEVICE.type == "cuda", pretrained=False, plots=False, val=False,
    )  # fmt: skip
    network, task, _ = assemble(found, DEVICE, trained=False)
    split, scores = found.scored.split, {}
    for name, weights in {"last": model.trainer.model, "averaged": model.trainer.ema.ema}.items():
        network.load_state_dict(weights.state_dict())
        predictions = task.predict(network.eval(), task.prepare(split)[0])
        scores[name] = task.score(predictions, split).metrics
    return Training(losses, marks, scores)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(their_training(sys.argv[1:], Path(scratch))._asdict()))
