"""One epoch and scoring under seven conditions, against the script that a user would write.

The images are random, in CIFAR-10's shape and its 5:1 split. Each contestant has its own process,
imports are not timed, and dendritic starts with an empty cache and its default W&B logging.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from common import DEVICE, configured, hardware, seconds, with_unfold
from PIL import Image
from tabulate import tabulate
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from dendritic.cli import train
from dendritic.models.build import build_model
from dendritic.noise import NOISES, corrupt

IMAGES = {"vgg16": 1920, "efficientnet_b0": 5120, "yolo11n_cls": 10240}


class Images(Dataset):
    def __init__(self, file: Path, transform: transforms.Compose, noise: str | None = None) -> None:
        self.rows, self.transform, self.noise = (
            np.fromfile(file, np.uint8).reshape(-1, 3073),
            transform,
            noise,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.rows[index, 1:].reshape(3, 32, 32).transpose(1, 2, 0)
        if self.noise:
            image = corrupt(
                image, self.noise, NOISES[self.noise].ranges, np.random.default_rng(index)
            )
        return self.transform(Image.fromarray(image)), int(self.rows[index, 0])


def conventional(root: Path, name: str, conv: str) -> None:
    model = build_model(configured(f"model={name}"), 10)[0].to(DEVICE)
    model = with_unfold(model) if conv == "ddc" else model
    plain = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)])
    augmented = transforms.Compose(
        [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), plain]
    )
    workers = {"num_workers": 0} if DEVICE.type == "cpu" else {"num_workers": 4, "pin_memory": True}
    optimizer = torch.optim.SGD(model.parameters(), 0.001, 0.9, weight_decay=5e-4)
    for x, y in DataLoader(
        Images(root / "data_batch_1.bin", augmented), 64, shuffle=True, **workers
    ):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x.to(DEVICE)), y.to(DEVICE))
        loss.backward()
        optimizer.step()
        loss.item()
    torch.save(model.state_dict(), root / "conventional.pt")
    with torch.no_grad():
        for noise in (None, *NOISES):
            for x, y in DataLoader(Images(root / "test_batch.bin", plain, noise), 64, **workers):
                (model.eval()(x.to(DEVICE)).argmax(1).cpu() == y).sum().item()


def ours(root: Path, name: str, conv: str) -> None:
    os.environ["DENDRITIC_CACHE"] = str(root / "cache")
    job = [f"model={name}", f"conv={conv}", f"data.root={root}", f"runs_dir={root / 'runs'}"]
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()) as errors:
        if train.main([*job, "train.epochs=1"]):
            raise RuntimeError(errors.getvalue())


def timed(contestant: str, name: str, conv: str, images: int) -> float:
    for count in (64, images):  # the first pass imports everything
        with tempfile.TemporaryDirectory() as folder:
            rows = np.random.default_rng(0).integers(0, 256, (count + count // 5, 3073), np.uint8)
            rows[:, 0] %= 10
            rows[:count].tofile(Path(folder, "data_batch_1.bin"))
            rows[count:].tofile(Path(folder, "test_batch.bin"))
            elapsed = seconds(lambda: globals()[contestant](Path(folder), name, conv))
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(IMAGES))
    parser.add_argument("--images", type=int, help="training images; 50000 is all of CIFAR-10")
    parser.add_argument("--convs", nargs="*", default=["conv", "ddc"])
    options, rows = parser.parse_args(), []
    print(hardware())
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for name in options.models:
            images = options.images or (IMAGES[name] if DEVICE.type == "cpu" else 50_000)
            for conv in options.convs:
                theirs, mine = (
                    fresh.submit(timed, c, name, conv, images).result()
                    for c in ("conventional", "ours")
                )
                rows.append((name, images, conv, theirs, mine, theirs / mine))
                print(*rows[-1], flush=True)
    header = ("Model", "Images", "Layer", "Conventional (s)", "dendritic (s)", "Times as fast")
    print(f"\n{tabulate(rows, header, 'pipe', floatfmt='.1f')}")


if __name__ == "__main__":
    main()
