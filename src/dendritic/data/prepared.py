"""A split's images, treated and shrunk once and then read from the cache by every job.

A cache file holds each image followed by its CRC. An image is checked when it is read, so a start
costs nothing, and a damaged one is made again in place.
"""

import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from filelock import FileLock

from dendritic.cache import cache_dir
from dendritic.config import Config
from dendritic.data.dataset import Split
from dendritic.data.images import in_threads, resize
from dendritic.data.treatments import Treatment, training_noise
from dendritic.files import atomic, digest

# Raise this when a change to decoding, resizing or the file's layout gives other bytes.
_PIXELS_VERSION = 2
_PIXELS_PER_TASK = 1 << 18
_CRC_BYTES = 4


class PreparedImages:
    """Images no larger than `shapes`. Enlarging is left to the reader, to keep the cache small."""

    def __init__(self, split: Split, shapes: np.ndarray, treatment: Treatment) -> None:
        self.split, self.shapes, self.treatment = split, shapes, treatment
        shrinks = (shapes.prod(1) < split.sizes.prod(1)) | treatment.suite.after_resize
        self.stored_shapes = np.where(shrinks[:, None], shapes, split.sizes)
        self.offsets = np.concatenate([[0], (3 * self.stored_shapes.prod(1) + _CRC_BYTES).cumsum()])
        self.is_source = split.in_memory and treatment == Treatment() and not shrinks.any()
        self.name = treatment.key
        self.file: Path | None = None

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> np.ndarray:
        if self.file is None:
            return self.make(self.split.image(index), index)
        return self._read(index, index + 1)[0]

    def make(self, decoded: np.ndarray, index: int) -> np.ndarray:
        treatment, image_id = self.treatment, self.split.ids[index]
        if treatment.suite.after_resize:
            decoded = resize(decoded, self.shapes[index])
        return resize(treatment(decoded, index, image_id), self.stored_shapes[index])

    def record(self, decoded: np.ndarray, index: int) -> bytes:
        pixels = self.make(decoded, index).tobytes()
        return pixels + self._crc(pixels, index)

    def stack(self, indices: np.ndarray) -> np.ndarray:
        """Images of one shape as (N, H, W, 3), enlarged where they need it."""
        shape = self.shapes[indices[0]]
        if (self.stored_shapes[indices] == shape).all():
            if self.is_source:
                return self.split.images[indices]
            if self.file is not None and (np.diff(indices) == 1).all():
                return self._read(indices[0], indices[-1] + 1)
        return np.stack([resize(self[index], shape) for index in indices])

    def _crc(self, pixels: bytes | memoryview, index: int) -> bytes:
        """It covers the source and the treatment too, so another file's pixels never pass."""
        origin = zlib.crc32(f"{self.name} {self.split.contents[index]}".encode())
        return zlib.crc32(pixels, origin).to_bytes(_CRC_BYTES)

    def _read(self, start: int, stop: int) -> np.ndarray:
        """Neighbouring images of one shape."""
        records = np.zeros(self.offsets[stop] - self.offsets[start], np.uint8)
        with Path(str(self.file)).open("rb", buffering=0) as file:
            file.seek(self.offsets[start])
            file.readinto(records)  # type: ignore[arg-type]
        records = records.reshape(stop - start, -1)
        for index, record in enumerate(records, start):
            if record.data[-_CRC_BYTES:] != self._crc(record.data[:-_CRC_BYTES], index):
                record[:] = np.frombuffer(self._mend(index), np.uint8)
        pixels = np.ascontiguousarray(records[:, :-_CRC_BYTES])
        return pixels.reshape(-1, *self.stored_shapes[start], 3)

    def _mend(self, index: int) -> bytes:
        record = self.record(self.split.image(index), index)
        with Path(str(self.file)).open("r+b") as file:
            file.seek(self.offsets[index])
            file.write(record)
        return record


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
    alike = defaultdict(list)
    for images in prepared:
        is_on_disk = images.treatment.suite.is_stored and not images.treatment.denoiser
        if not (images.is_source or is_on_disk):
            alike[images.stored_shapes.tobytes()].append(images)
    for cached in alike.values():
        _cache(split, cached)
    return prepared


def _cache(split: Split, cached: list[PreparedImages]) -> None:
    size = cached[0].offsets[-1]
    key = [_PIXELS_VERSION, split.images_digest, cached[0].stored_shapes.tolist()]
    folder = cache_dir(f"images/{digest(key)}")
    files = [folder / f"{images.name}.rgb" for images in cached]
    limit = float(os.environ.get("DENDRITIC_CACHE_GB", 8)) * 2**30

    def whole_files() -> set[Path]:
        return {path for path in folder.glob("*.rgb") if path.stat().st_size == size}

    # Without waiting for a job that is making other conditions.
    if limit and whole_files() >= set(files):
        for images, file in zip(cached, files, strict=True):
            images.file = file
        return
    with FileLock(folder / ".lock"):  # jobs that start together build it once
        for abandoned in folder.glob(".*.tmp"):
            abandoned.unlink()
        whole = whole_files()
        room = min(limit - size * len(whole), shutil.disk_usage(folder).free / 2) // size
        missing: dict[Path, PreparedImages] = {}
        for images, file in zip(cached, files, strict=True) if limit else ():
            if file not in whole and len(missing) < room:
                missing[file] = images
            images.file = file if file in whole or file in missing else None
        if missing:
            _fill(split, missing)


def _fill(split: Split, missing: dict[Path, PreparedImages]) -> None:
    def work(indices: range) -> list[bytes]:
        decoded = [(split.image(index), index) for index in indices]
        return [b"".join(i.record(*pair) for pair in decoded) for i in missing.values()]

    step = max(1, int(_PIXELS_PER_TASK / split.sizes.prod(1).mean()))
    tasks = [range(len(split))[start : start + step] for start in range(0, len(split), step)]
    with ExitStack() as stack:
        files = [stack.enter_context(atomic(path)) for path in missing]
        for pieces in in_threads(work, tasks, "preparing images"):
            for opened, piece in zip(files, pieces, strict=True):
                opened.write(piece)
