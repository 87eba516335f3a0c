"""Writing files safely, and naming content by its hash."""

import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex[:12]}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, separators=(", ", ": ")) + "\n").encode())


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no text starts a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def _is_formula(text: str) -> bool:
    return text.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"[+-][\d.]+(e[+-]?\d+)?", text)


def digest(value: Any) -> str:
    """The hash of a JSON value, whatever the order of its keys."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def bytes_digest(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
