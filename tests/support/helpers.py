"""Small data sets and short commands for the tests."""

import os
import sys
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dendritic.cli import compose, evaluate
from dendritic.cli import train as train_command
from dendritic.cli.session import hydra_session
from dendritic.data import forget_datasets, load_dataset
from dendritic.job.finding import Job
from dendritic.runs.folder import Run

ROOT = Path(__file__).resolve().parents[2]
REAL_DATA = Path(os.environ.get("DENDRITIC_TEST_DATA", ROOT.parent / "shared" / "data"))
SMALL_NET = ROOT / "examples" / "small_net.yaml"
QUIET = ["wandb.mode=disabled", "device=cpu"]
TRAIN_PY = [sys.executable, str(ROOT / "train.py")]


def small(root, *more):
    """Overrides for a job that takes a fraction of a second."""
    job = [f"model={SMALL_NET}", "data=folder", f"data.root={root}", "data.image_size=16"]
    return [*job, "train.epochs=2", "train.batch_size=8", "train.lr=0.01", *QUIET, *more]


def train(*arguments):
    return train_command.main(list(arguments))


def score(*arguments):
    return evaluate.main(list(arguments))


def specs(*arguments, multirun=False):
    with hydra_session() as hydra:
        return compose.expand(compose.Request(hydra, arguments, multirun))


def config(*arguments):
    return specs(*arguments)[0].config


def assembled(*arguments):
    """The untrained network, its task and its data."""
    from dendritic.job.pipeline import assemble

    job = Job.find(config(*arguments))
    model, task, _ = assemble(job, torch.device("cpu"), trained=False)
    return model, task, job.dataset


@cache
def _request(*arguments):
    """It remembers its compositions, which take longer than reading a small data set."""
    with hydra_session() as hydra:
        return compose.Request(hydra, arguments)


def dataset(kind, root, *more):
    forget_datasets()
    model = ["model=yolo11n"] if kind in ("voc", "voc2007", "yolo", "coco") else []
    request = _request(*model, f"data={kind}", f"data.root={root}", *more)
    with hydra_session():
        return load_dataset(compose.expand(request)[0].config.data)


def contents(data):
    """What a data set holds, whatever its files are called."""
    return data.classes, {name: split.digest(data.classes) for name, split in data.splits.items()}


def sizes(data):
    return {name: len(split) for name, split in data.splits.items()}


def runs(folder="runs"):
    return Run.all_in(Path(folder))


def weights(run):
    return torch.load(run.weights, weights_only=True)


def same_weights(a, b):
    a, b = weights(a), weights(b)
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def metrics(run):
    return {score.condition.key: score.metrics for score in run.scores()}


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def write_image(path, seed=0, size=(24, 20), tint=(0, 0, 0)):
    pixels = np.random.default_rng(seed).integers(0, 128, (size[1], size[0], 3)) + tint
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return Path(path)


def write_class_folders(root, names=("blue", "red"), count=20, seed=0):
    for number, name in enumerate(names):
        for index in range(count):
            tint = np.roll([0, 0, 120], number)
            write_image(
                Path(root, name, f"{number}{index:02}.png"), [seed, number, index], tint=tint
            )
    return Path(root)


def write_boxes(images, labels, count, extra=""):
    """YOLO images that differ from folder to folder, with a box each."""
    for index in range(count):
        write_image(Path(images, f"f{index}.png"), [zlib.crc32(str(images).encode()), index])
        write(Path(labels, f"f{index}.txt"), f"{index % 2} 0.5 0.5 0.5 0.5{extra}\n")


def zero_part(path):
    content, third = Path(path).read_bytes(), Path(path).stat().st_size // 3
    write(path, content[:third] + bytes(third) + content[2 * third :])


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(path)
