"""Decodes every image of a set once, before any work starts, and remembers what it found."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dendritic.cache import cache_dir, read_arrays, stamp, write_arrays
from dendritic.data.images import OTHER_SUFFIXES, decode, in_threads
from dendritic.data.listing import name_of
from dendritic.files import bytes_digest, digest

THUMBNAIL = 16
FACTS = np.dtype(
    [
        ("size", np.int64, 2),  # height and width, upright
        ("content", "S16"),  # hash of the bytes as stored
        ("pixels", "S16"),  # hash of the decoded pixels
        ("brightest", np.uint8),
        ("thumbnail", np.uint8, (THUMBNAIL, THUMBNAIL)),
    ]
)


def inspect(paths: Sequence[str]) -> tuple[np.ndarray, dict[int, str]]:
    """A row of `FACTS` for each image, and by index what is wrong with the unusable ones."""
    facts = np.zeros(len(paths), FACTS)
    faults: dict[int, str] = {}
    if not paths:
        return facts, faults
    record = cache_dir("checked") / f"{digest([str(FACTS), posixpath.dirname(paths[0])])}.npz"
    earlier = read_arrays(record) or {"stamps": np.array([]), "facts": facts}
    places = {key: place for place, key in enumerate(earlier["stamps"].tolist())}
    stamps = [f"{name_of(path)} {stamp(path)}".encode(errors="replace") for path in paths]
    known = np.array([places.get(key, -1) for key in stamps])
    facts[known >= 0] = earlier["facts"][known[known >= 0]]

    unknown = np.flatnonzero(known < 0).tolist()
    if unknown:
        found = in_threads(_inspect_one, [paths[index] for index in unknown], "checking images")
        for index, result in zip(unknown, found, strict=True):
            if isinstance(result, str):
                faults[index] = result
            else:
                facts[index] = result
        sound = facts["content"] != b""
        write_arrays(record, {"stamps": np.array(stamps)[sound], "facts": facts[sound]})
    return facts, faults


def _inspect_one(path: str) -> tuple[Any, ...] | str:
    if Path(path).suffix.lower() in OTHER_SUFFIXES:
        return "is in a format that cannot be read; convert it to PNG or JPEG"
    try:
        content = Path(path).read_bytes()
        image = decode(content)
    except ValueError as error:
        return str(error)
    except Exception as error:  # Pillow raises a dozen types for damaged files
        return f"cannot be read: {error}"
    grey = Image.fromarray(image).convert("L")
    thumbnail = np.asarray(grey.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX))
    pixels = bytes_digest(np.ascontiguousarray(image).data)
    return image.shape[:2], bytes_digest(content), pixels, image.max(), thumbnail
