"""A split's images, treated and shrunk once and then read from the cache by every job."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from filelock import FileLock

from dendritic.config import Config
from dendritic.data.dataset import Split
from dendritic.data.images import in_threads, resize
from dendritic.data.treatments import Treatment, training_noise
from dendritic.files import atomic, cache_dir, digest

# Raise this when a change to decoding, noise or resizing gives other pixels.
_PIXELS_VERSION = 1
_PIXELS_PER_TASK = 1 << 18


class PreparedImages:
    """Images no larger than `shapes`. Enlarging is left to the reader, to keep the cache small."""

    def __init__(self, split: Split, shapes: np.ndarray, treatment: Treatment) -> None:
        self.split, self.shapes, self.treatment = split, shapes, treatment
        shrinks = shapes.prod(1) < split.sizes.prod(1)
        self.stored_shapes = np.where(shrinks[:, None], shapes, split.sizes)
        self.offsets = np.concatenate([[0], 3 * self.stored_shapes.prod(1).cumsum()])
        self.is_source = split.in_memory and treatment == Treatment() and not shrinks.any()
        self.file: Path | None = None

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> np.ndarray:
        if self.file is None:
            return self.make(self.split.image(index), index)
        return self._read(index, index + 1).reshape(*self.stored_shapes[index], 3)

    def make(self, decoded: np.ndarray, index: int) -> np.ndarray:
        return resize(self.treatment(decoded, index), self.stored_shapes[index])

    def stack(self, indices: np.ndarray) -> np.ndarray:
        """Images of one shape as (N, H, W, 3), enlarged where they need it."""
        shape = self.shapes[indices[0]]
        if (self.stored_shapes[indices] == shape).all():
            if self.is_source:
                return self.split.images[indices]
            if self.file is not None and (np.diff(indices) == 1).all():
                return self._read(indices[0], indices[-1] + 1).reshape(-1, *shape, 3)
        return np.stack([resize(self[index], shape) for index in indices])

    def _read(self, start: int, stop: int) -> np.ndarray:
        count = self.offsets[stop] - self.offsets[start]
        return np.fromfile(str(self.file), np.uint8, count, offset=self.offsets[start])


class TrainingImages:
    """A split as training sees it: from the cache, or with new noise in each epoch."""

    def __init__(self, split: Split, shapes: np.ndarray, config: Config) -> None:
        self.split, self.shapes, self._config = split, shapes, config
        self.clean = None if config.train.noise else prepare(split, shapes, [Treatment()])[0]
        self._uncached = PreparedImages(split, shapes, Treatment())

    def read(self, epoch: int, index: int) -> np.ndarray:
        """No larger than its shape, like a prepared image."""
        if self.clean is not None:
            return self.clean[index]
        train, key = self._config.train, (self._config.seed, epoch, index)
        noisy = training_noise(self.split.image(index), train.noise, train.noise_share, key)
        return self._uncached.make(noisy, index)


def prepare(
    split: Split, shapes: np.ndarray, treatments: Sequence[Treatment]
) -> list[PreparedImages]:
    """Fill the cache, decoding each image once for all treatments. What does not fit streams."""
    prepared = [PreparedImages(split, shapes, treatment) for treatment in treatments]
    cached = [images for images in prepared if not images.is_source]
    if not cached:
        return prepared
    size = cached[0].offsets[-1]
    key = [_PIXELS_VERSION, split.images_digest, cached[0].stored_shapes.tolist()]
    folder = cache_dir(f"images/{digest(key)}")
    with FileLock(folder / ".lock"):  # jobs that start together build it once
        for abandoned in folder.glob(".*.tmp"):
            abandoned.unlink()
        limit = float(os.environ.get("DENDRITIC_CACHE_GB", 8)) * 2**30
        whole = {path for path in folder.glob("*.rgb") if path.stat().st_size == size}
        room = min(limit - size * len(whole), shutil.disk_usage(folder).free / 2) // size
        missing: dict[Path, PreparedImages] = {}
        for images in cached if limit else ():
            file = folder / f"{digest(images.treatment)}.rgb"
            if file not in whole and len(missing) < room:
                missing[file] = images
            images.file = file if file in whole or file in missing else None
        if missing:
            _fill(split, missing)
    return prepared


def _fill(split: Split, missing: dict[Path, PreparedImages]) -> None:
    def work(indices: range) -> list[bytes]:
        decoded = [(split.image(index), index) for index in indices]
        return [b"".join(i.make(*pair).tobytes() for pair in decoded) for i in missing.values()]

    step = max(1, int(_PIXELS_PER_TASK / split.sizes.prod(1).mean()))
    tasks = [range(len(split))[start : start + step] for start in range(0, len(split), step)]
    with ExitStack() as stack:
        files = [stack.enter_context(atomic(path)) for path in missing]
        for pieces in in_threads(work, tasks, "preparing images"):
            for opened, piece in zip(files, pieces, strict=True):
                opened.write(piece)
