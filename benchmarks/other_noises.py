"""Noise that is not independent from pixel to pixel: noise=benchmarks/other_noises.yaml"""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from dendritic.suites import Suite
from dendritic.suites.base import Ranges


class OtherNoises(Suite):
    title = "correlated Gaussian noise"
    titles = {"grey": "Grey", "blurred": "Blurred", "jpeg": "Then JPEG"}
    sigma: float = 0.08
    blur: float = 0.7
    quality: int = 75

    def corrupt(
        self, image: np.ndarray, name: str, ranges: Ranges, rng: np.random.Generator
    ) -> np.ndarray:
        noise = rng.standard_normal((*image.shape[:2], 1 if name == "grey" else 3))
        if name == "blurred":
            noise = gaussian_filter(noise, (self.blur, self.blur, 0))
            noise /= noise.std()
        noisy = np.rint(image + 255 * self.sigma * noise).clip(0, 255).astype(np.uint8)
        if name != "jpeg":
            return noisy
        encoded = io.BytesIO()
        Image.fromarray(noisy).save(encoded, "JPEG", quality=self.quality)
        return np.asarray(Image.open(encoded))
