import hashlib

import numpy as np
import pytest
from scipy import stats
from skimage.util import random_noise

from dendritic import add_noise
from dendritic.data.treatments import Treatment, denoise, training_noise
from dendritic.noise import NOISES, parameter_ranges
from dendritic.suites.paper import PAPER_NOISES


def flat(level, count=1, size=128):
    return np.full((count, size, size, 3), level, np.uint8)


def test_the_schema_names_every_noise():
    assert tuple(NOISES) == tuple(PAPER_NOISES.titles)


@pytest.mark.parametrize(
    ("name", "options", "law"),
    [
        ("gaussian", {"strength": 0.08}, stats.norm(0, 0.08)),
        ("speckle", {"strength": 0.2}, stats.norm(0, 0.2 * 80 / 255)),
        ("rayleigh", {"strength": 0.15}, stats.rayleigh(scale=0.15)),
        ("gamma", {"strength": 0.05, "shape": 3}, stats.gamma(3, scale=0.05)),
    ],
)
def test_follows_its_distribution(name, options, law):
    noisy, levels = add_noise(flat(80), name, **options).ravel(), np.arange(255)
    observed = np.bincount(noisy, minlength=256).cumsum()[:255] / noisy.size
    assert np.abs(observed - law.cdf((levels + 0.5 - 80) / 255)).max() < 0.008


def test_poisson_counts_photons():
    counts = np.rint(add_noise(flat(102), "poisson", strength=10).ravel() / 25.5).astype(int)
    observed = np.bincount(counts)[:10] / counts.size
    assert observed == pytest.approx(stats.poisson(4).pmf(range(10)), abs=0.006)


def test_salt_and_pepper_hits_whole_pixels_evenly():
    noisy = add_noise(flat(128), "salt_pepper", strength=0.1)[0]
    assert (noisy == noisy[..., :1]).all()
    assert [(noisy == level).mean() for level in (0, 255)] == pytest.approx([0.05] * 2, abs=0.005)


@pytest.mark.parametrize("name", ["gaussian", "speckle"])
def test_agrees_with_scikit_image(name):
    image = np.random.default_rng(0).integers(0, 256, (1, 160, 160, 3), np.uint8)
    theirs = np.rint(255 * random_noise(image[0], name, rng=0, var=0.1**2)) - image[0]
    ours = add_noise(image, name, strength=0.1)[0].astype(float) - image[0]
    assert stats.ks_2samp(ours.ravel(), theirs.ravel()).statistic < 0.01


@pytest.mark.parametrize("name", tuple(PAPER_NOISES.titles))
def test_nothing_wraps_around_and_strength_zero_is_clean(name):
    black, grey, white = (
        add_noise(flat(level, 8, 32), name).astype(int) for level in (0, 128, 255)
    )
    assert black.mean() < grey.mean() < white.mean()
    if name not in ("poisson", "salt_pepper"):  # the same draw on a brighter image is brighter
        assert (black <= grey).all() and (grey <= white).all()
    assert (add_noise(flat(128), name, strength=0) == 128).all()


def test_each_image_draws_its_own_strength_from_the_papers_range():
    sigmas = (add_noise(flat(128, 200, 32), "gaussian") / 255).std((1, 2, 3))
    assert stats.kstest(sigmas, stats.uniform(0.01, 0.11).cdf).pvalue > 0.01


def test_pixels_depend_on_seed_and_index_alone():
    images = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)
    noisy = add_noise(images, "gamma", seed=4)
    assert (Treatment("gamma", parameter_ranges("gamma"), 4)(images[2], 2) == noisy[2]).all()
    assert (noisy != add_noise(images, "gamma", seed=5)).any()


def test_an_upgrade_of_numpy_cannot_change_the_noise_unnoticed():
    pixels = b"".join(
        add_noise(flat(100, 2, 8), name).tobytes() for name in tuple(PAPER_NOISES.titles)
    )
    assert hashlib.sha256(pixels).hexdigest()[:16] == "355797c9a7b50291"


@pytest.mark.parametrize(
    ("images", "name", "options", "message"),
    [
        (flat(0) / 255, "gaussian", {}, "uint8"),
        (flat(0)[0], "gaussian", {}, "N, H, W, 3"),
        (flat(0), "gausian", {}, "Did you mean gaussian"),
        (flat(0), "gaussian", {"strength": (0.2, 0.1)}, "not a possible"),
        (flat(0), "salt_pepper", {"strength": 5}, "not a possible"),
    ],
)
def test_wrong_input_is_refused(images, name, options, message):
    with pytest.raises(ValueError, match=message):
        add_noise(images, name, **options)


@pytest.mark.parametrize("method", ["median", "tv", "nl_means"])
def test_denoising_brings_an_image_closer(method):
    noisy = add_noise(flat(128, size=32), "gaussian", strength=0.1)[0]
    assert (denoise(noisy, method) - 128.0).std() < 0.7 * (noisy - 128.0).std()


def test_training_noise_reaches_its_share_of_images():
    image = flat(128, size=4)[0]
    hit = [(training_noise(image, ["gaussian"], 0.3, (0, 0, i)) != image).any() for i in range(600)]
    assert np.mean(hit) == pytest.approx(0.3, abs=0.05)
