"""Finding a data set's files, and reading the small ones."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dendritic.data.images import OTHER_SUFFIXES, SUFFIXES

MAX_ANNOTATION_BYTES, MAX_TABLE_BYTES = 16 << 20, 1 << 30
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin"}
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def split_named(name: str) -> str | None:
    return _SPLITS.get(name.strip().casefold())


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or path.suffix.lower() in OTHER_SUFFIXES


def natural_key(text: str) -> list[object]:
    """Sorts class 2 before class 10."""
    parts = re.split(r"(\d{1,9})", text.casefold())
    return [(int(part), part) if index % 2 else part for index, part in enumerate(parts)]


def walk(folder: Path, _above: frozenset[str] = frozenset()) -> Iterator[Path]:
    """Every file below `folder` in a fixed order, without what systems and editors leave behind."""
    real = os.path.realpath(folder)
    if real in _above:  # a link to its own parent
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "~$")) or entry.name.casefold() in _CLUTTER:
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name, _above | {real})
        else:
            yield folder / entry.name


def read_bytes(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> bytes:
    if path.stat().st_size > limit:
        raise ValueError(f"is larger than {limit >> 20} MiB")
    return path.read_bytes()


def read_text(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; save it as UTF-8") from None
