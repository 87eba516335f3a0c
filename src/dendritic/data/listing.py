"""Listing a data set's files, and reading the small ones.

Paths are strings with forward slashes here, because pathlib takes seconds over 100,000 files.
"""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from dendritic.data.images import OTHER_SUFFIXES, SUFFIXES

MAX_ANNOTATION_BYTES, MAX_TABLE_BYTES = 16 << 20, 1 << 30
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin"}
_PICTURES = tuple(SUFFIXES | OTHER_SUFFIXES)
_SPLITS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
}


@lru_cache(maxsize=4096)
def fold(text: str) -> str:
    """One spelling for names that differ only in case, spacing, a last stop or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def split_named(name: str) -> str | None:
    return _SPLITS.get(name.strip().casefold())


@lru_cache(maxsize=4096)
def split_in(name: str) -> str | None:
    """The split in a name such as training_set, seg-test or val2017."""
    return next(filter(None, map(split_named, re.split(r"[\W\d_]+", name))), None)


def is_image(path: str) -> bool:
    return path.lower().endswith(_PICTURES)


def name_of(path: str) -> str:
    return path[path.rfind("/") + 1 :]


def stem(path: str) -> str:
    name = name_of(path)
    return name.rpartition(".")[0] or name


def natural_key(text: str) -> list[object]:
    """Sorts class 2 before class 10."""
    parts = re.split(r"(\d{1,9})", text.casefold())
    return [(int(part), part) if index % 2 else part for index, part in enumerate(parts)]


def is_clutter(name: str) -> bool:
    """What systems and editors leave behind."""
    return name.startswith((".", "~$")) or name.casefold() in _CLUTTER


def walk(folder: str | Path, _above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every file below `folder`, relative to it, in a fixed order."""
    real = os.path.realpath(folder)
    if real in _above:  # a link to its own parent
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_clutter(entry.name):
            continue
        if entry.is_dir():
            yield from (f"{entry.name}/{below}" for below in walk(entry.path, _above | {real}))
        else:
            yield entry.name


def read_bytes(path: str | Path, limit: int = MAX_ANNOTATION_BYTES) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        if os.fstat(file.fileno()).st_size > limit:
            raise ValueError(f"is larger than {limit >> 20} MiB")
        return file.read()


def read_text(path: str | Path, limit: int = MAX_ANNOTATION_BYTES) -> str:
    """UTF-8, or the encoding that a byte-order mark names."""
    content = read_bytes(path, limit)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; save it as UTF-8") from None
