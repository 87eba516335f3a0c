"""How many clean images the denoising stem changes. Takes the overrides that name the data."""

import sys

import numpy as np
import torch
from common import configured

from dendritic.data import load_dataset
from dendritic.nn.denoising import denoised

split = load_dataset(configured(*sys.argv[1:]).data).whole()
images = (torch.tensor(split.image(index)).permute(2, 0, 1) / 255 for index in range(len(split)))
levels = np.array([255 * (denoised(x) - x).square().mean().sqrt() for x in images])
print(f"Of {len(split)}, {(levels > 0).sum()} change, {(levels > 1).sum()} by over a grey level")
