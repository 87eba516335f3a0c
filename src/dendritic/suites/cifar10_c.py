"""CIFAR-10-C (Hendrycks and Dietterich, 2019), from its published files."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from dendritic.cache import download
from dendritic.errors import DendriticError
from dendritic.section import UNHASHED
from dendritic.suites.array_files import ArrayFiles
from dendritic.suites.base import SEVERITIES, GradedSuite, Ranges, SuiteFacts

URL = "https://zenodo.org/records/2535967/files/CIFAR-10-C.tar"
MD5 = "56bf5dcef84df0e2308c6dcbcbbd8499"
CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_BENCHMARK = {
    "gaussian_noise": "Gaussian",
    "shot_noise": "Shot",
    "impulse_noise": "Impulse",
    "defocus_blur": "Defocus",
    "glass_blur": "Glass",
    "motion_blur": "Motion",
    "zoom_blur": "Zoom",
    "snow": "Snow",
    "frost": "Frost",
    "fog": "Fog",
    "brightness": "Brightness",
    "contrast": "Contrast",
    "elastic_transform": "Elastic",
    "pixelate": "Pixelate",
    "jpeg_compression": "JPEG",
}
_FOR_VALIDATION = {
    "speckle_noise": "Speckle",
    "gaussian_blur": "Gaussian blur",
    "spatter": "Spatter",
    "saturate": "Saturate",
}


class Cifar10C(GradedSuite):
    title = "CIFAR-10-C"
    titles = _BENCHMARK | _FOR_VALIDATION
    is_stored = True

    root: Annotated[str | None, UNHASHED] = None

    def summary(self) -> list[str]:
        return list(_BENCHMARK)

    @property
    def chosen(self) -> list[str]:
        return self.summary() if self.names is None else super().chosen

    @cached_property
    def _files(self) -> ArrayFiles:
        if self.root is None:
            return ArrayFiles(download(URL, MD5, self.title, "Give a copy with noise.root=PATH"))
        return ArrayFiles(Path(self.root))

    @cached_property
    def _content(self) -> str:
        names = dict.fromkeys([*self.summary(), *self.chosen])
        return self._files.digest([name for name in names if name in self._files])

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"content": self._content}

    def facts(self) -> SuiteFacts:
        facts = super().facts()
        facts.settings |= {"root": self.root} if self.root else {}
        return facts

    def idle_keys(self) -> dict[str, str]:
        fixed = dict.fromkeys(("seed", "after_resize"), "CIFAR-10-C's images are fixed")
        return fixed | super().idle_keys()

    def check(self, ids: Sequence[str], labels: Sequence[str]) -> None:
        places = [image.partition("/") for image in ids]
        is_test = all(split == "test" and number.isdecimal() for split, _, number in places)
        if not (is_test and labels and set(labels) <= set(CLASSES)):
            raise DendriticError(
                "CIFAR-10-C holds CIFAR-10's test images, so it needs data=cifar10 and its "
                "official test split. noise=cifar10_c_noises makes its four noises for any images"
            )
        files = self._files
        theirs = files["labels"]
        for name in self.chosen:
            found, wanted = files[name], (len(theirs), 32, 32, 3)
            if (found.dtype, found.shape) != (np.uint8, wanted):
                raise DendriticError(
                    f"{name}.npy in {files.root} holds {found.dtype} {found.shape}, but its "
                    f"labels.npy needs uint8 {wanted}"
                )
        count, left = divmod(len(theirs), len(SEVERITIES))
        rows = np.array([int(number) for _, _, number in places])
        ours = [CLASSES.index(label) for label in labels]
        if left or rows.max() >= count or (theirs.reshape(-1, count)[:, rows] != ours).any():
            raise DendriticError(
                f"labels.npy in {files.root} does not match the test images in data.root. It must "
                "list their labels in order, once for each of the five severities"
            )

    def look_up(self, image_id: str, name: str, ranges: Ranges) -> np.ndarray:
        images = self._files[name]
        before = (int(ranges[0][0]) - 1) * len(images) // len(SEVERITIES)
        return images[before + int(image_id.partition("/")[2])]
