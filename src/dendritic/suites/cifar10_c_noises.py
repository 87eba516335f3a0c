"""CIFAR-10-C's four noises, made afresh from its published constants, for any images."""

import numpy as np

from dendritic import noise
from dendritic.suites.base import GradedSuite, Ranges


def _impulse(x: np.ndarray, rng: np.random.Generator, share: float) -> np.ndarray:
    """Salt and pepper in which each channel draws by itself."""
    return noise.salt_pepper(x.reshape(-1, 1, 1), rng, share).reshape(x.shape)


_NOISES = {
    "gaussian_noise": (noise.gaussian, (0.04, 0.06, 0.08, 0.09, 0.10)),
    "shot_noise": (noise.poisson, (500, 250, 100, 75, 50)),
    "impulse_noise": (_impulse, (0.01, 0.02, 0.03, 0.05, 0.07)),
    "speckle_noise": (noise.speckle, (0.06, 0.10, 0.12, 0.16, 0.20)),
}


class RegeneratedNoises(GradedSuite):
    title = "CIFAR-10-C's noises, regenerated"
    titles = {name: name.removesuffix("_noise").capitalize() for name in _NOISES}

    def summary(self) -> list[str]:
        """The benchmark keeps speckle for validation."""
        return [name for name in self.titles if name != "speckle_noise"]

    def corrupt(
        self, image: np.ndarray, name: str, ranges: Ranges, rng: np.random.Generator
    ) -> np.ndarray:
        apply, constants = _NOISES[name]
        noisy = apply(image / 255, rng, constants[int(ranges[0][0]) - 1])
        return (noisy.clip(0, 1) * 255).astype(np.uint8)  # the published files truncate too
