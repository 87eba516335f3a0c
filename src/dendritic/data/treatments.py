"""What is done to a decoded image before or after its resize: noise, then perhaps denoising."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dendritic.errors import DendriticError
from dendritic.files import digest
from dendritic.noise import NOISES, Range, corrupt, image_generator
from dendritic.suites import Suite
from dendritic.suites.paper import PAPER_NOISES


class Treatment(NamedTuple):
    """The same pixels for every model: they depend on these fields and the image's index."""

    noise: str = "clean"
    ranges: tuple[Range, ...] = ()
    seed: int = 0
    denoiser: str | None = None
    suite: Suite = PAPER_NOISES

    @property
    def key(self) -> str:
        return digest([*self[:-1], self.suite.identity(), self.suite.revision])

    def __call__(self, image: np.ndarray, index: int, image_id: str = "") -> np.ndarray:
        if self.suite.is_stored:
            image = self.suite.look_up(image_id, self.noise, self.ranges)
        elif self.noise != "clean":
            rng = image_generator(self.noise, self.seed, index)
            noisy = np.asarray(self.suite.corrupt(image.copy(), self.noise, self.ranges, rng))
            if (noisy.dtype, noisy.shape) != (image.dtype, image.shape):
                raise DendriticError(
                    f"{self.noise} must give uint8 {image.shape}, not {noisy.dtype} {noisy.shape}"
                )
            image = noisy
        return denoise(image, self.denoiser) if self.denoiser else image


def training_noise(
    image: np.ndarray, names: Sequence[str], share: float, key: Sequence[int]
) -> np.ndarray:
    """With probability `share`, one of the named noises in the paper's range."""
    rng = np.random.default_rng([*key, 1])  # four numbers, so never a scoring generator's three
    if rng.random() >= share:
        return image
    name = sorted(set(names))[rng.integers(len(set(names)))]
    return corrupt(image, name, NOISES[name].ranges, rng)


def denoise(image: np.ndarray, method: str) -> np.ndarray:
    """Blind: the method is told neither the kind of noise nor its strength."""
    from skimage import filters, restoration

    if method == "median":
        return filters.median(image, np.ones((3, 3, 1)))
    x = image / np.float32(255)
    sigma = max(float(restoration.estimate_sigma(x, True, channel_axis=-1)), 1e-4)
    if method == "tv":
        x = restoration.denoise_tv_chambolle(x, weight=sigma, channel_axis=-1)
    else:
        x = restoration.denoise_nl_means(x, 3, 4, h=0.8 * sigma, sigma=sigma, channel_axis=-1)
    return np.rint(x.clip(0, 1) * 255).astype(np.uint8)
