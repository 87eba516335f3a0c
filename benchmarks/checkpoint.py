"""Scoring a pretrained timm model under seven conditions, against the loop that a user would write.

FOLDER has a folder for each ImageNet id. Imports are not timed, and our cache starts empty.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from common import DEVICE, hardware, seconds
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import functional as transforms

import dendritic
from dendritic.noise import NOISES, corrupt


def conventional(name: str, files: list[Path]) -> float:
    """Returns the clean accuracy."""
    model = timm.create_model(name, pretrained=True).to(DEVICE).eval()
    ids, settings, right = timm.data.ImageNetInfo().label_names(), model.pretrained_cfg, {}
    for noise in ("clean", *NOISES):

        def load(batch: list[Path], noise: str = noise) -> tuple[torch.Tensor, torch.Tensor]:
            images = [np.asarray(Image.open(file).convert("RGB")) for file in batch]
            if noise != "clean":
                rng = np.random.default_rng(0)
                images = [corrupt(image, noise, NOISES[noise].ranges, rng) for image in images]
            resized = [Image.fromarray(image).resize((224, 224), 2) for image in images]
            x = torch.stack([transforms.to_tensor(image) for image in resized])
            labels = torch.tensor([ids.index(file.parent.name) for file in batch])
            return transforms.normalize(x, settings["mean"], settings["std"]), labels

        loader = DataLoader(files, 64, collate_fn=load, num_workers=4 * (DEVICE.type != "cpu"))
        with torch.no_grad():
            right[noise] = sum(
                int((model(x.to(DEVICE)).argmax(1).cpu() == y).sum()) for x, y in loader
            )
    return right["clean"] / len(files)


def ours(name: str, folder: Path) -> float:
    job = [f"model={name}", "model.pretrained=true", "train.epochs=0", "data=folder"]
    scores = dendritic.train(
        *job, f"data.root={folder / 'set'}", f"runs_dir={folder}", "wandb.mode=off"
    )
    return scores.query("noise == 'clean' and metric == 'accuracy'").value.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--images", type=int, nargs="+", default=[50, 500])
    options = parser.parse_args()
    print(hardware())
    for count in (2, *options.images):  # the first round imports everything
        with tempfile.TemporaryDirectory() as name:
            os.environ["DENDRITIC_CACHE"], files = str(Path(name, "cache")), []
            for source in sorted(options.folder.glob("*/*"))[:count]:
                files.append(Path(name, "set", source.parent.name, source.name))
                files[-1].parent.mkdir(parents=True, exist_ok=True)
                files[-1].write_bytes(source.read_bytes())
            scores: list[float] = []
            theirs = seconds(lambda: scores.append(conventional(options.model, files)))  # noqa: B023
            mine = seconds(lambda: scores.append(ours(options.model, Path(name))))  # noqa: B023
        if count in options.images:
            print(f"{count} images: {mine:.1f} s, the loop {theirs:.1f} s, {theirs / mine:.2f}×")
            print(f"clean accuracy: {scores[1]:.4f}, the loop {scores[0]:.4f}")


if __name__ == "__main__":
    main()
