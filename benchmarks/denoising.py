"""Inference time with the denoising stem, over the same network's without it."""

from copy import deepcopy
from functools import partial

import numpy as np
import timm
import torch
from common import DEVICE, hardware
from skimage import data

from dendritic import add_denoising, add_noise
from dendritic.check.timing import in_turns, ratio_text
from dendritic.data.images import resize
from dendritic.models import yolo


@torch.inference_mode()
def main() -> None:
    print(hardware())
    cases = {
        "ResNet-18": (timm.create_model("resnet18").eval(), 224, 4),
        "YOLO11n": (yolo.build("yolo11n", 80).eval().fuse(verbose=False), 640, 1),
    }
    for name, (plain, size, batch) in cases.items():
        plain.to(DEVICE, memory_format=torch.channels_last)
        ours = add_denoising(deepcopy(plain))
        clean = np.stack([resize(data.astronaut(), (size, size))] * batch)
        for noise in ("clean", "gaussian", "salt_pepper", "poisson"):
            images = clean if noise == "clean" else add_noise(clean, noise)
            x = torch.from_numpy(images).permute(0, 3, 1, 2).to(DEVICE) / 255
            times = in_turns([partial(plain, x), partial(ours, x)], DEVICE, 4.0, 9)
            print(f"{name}, {batch} × {size} px, {noise}: {ratio_text(times[:, 1] / times[:, 0])}")


if __name__ == "__main__":
    main()
