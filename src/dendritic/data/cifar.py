"""CIFAR-10 from the official archives, their unpacked folders or the Hugging Face parquet files."""

import io
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dendritic.cache import cached_array
from dendritic.config import DataConfig
from dendritic.data.archives import download, open_root, unpack
from dendritic.data.dataset import Dataset, Split
from dendritic.data.listing import walk
from dendritic.errors import DendriticError
from dendritic.files import file_digest
from dendritic.suites.cifar10_c import CLASSES

_SIZES = {"train": 50_000, "test": 10_000}
_ARRAY_PARTS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
_LAYOUTS = [
    {"train": r"data_batch_\d\.bin", "test": r"test_batch\.bin"},
    {"train": r"data_batch_\d", "test": r"test_batch"},
    {"train": r"train.*\.parquet", "test": r"test.*\.parquet"},
]


def read(config: DataConfig) -> Dataset:
    if config.root is None:
        from torchvision.datasets import CIFAR10

        root = unpack([download(CIFAR10.url, CIFAR10.tgz_md5, "CIFAR-10")])
    else:
        archives = sorted(Path(config.root).expanduser().glob("cifar-10-*.tar.gz"))
        root = unpack(archives[:1]) if archives else open_root(config.root)
    paths = [root / path for path in walk(root)] if root.is_dir() else []
    for layout in _LAYOUTS:
        files = {
            name: [path for path in paths if re.fullmatch(pattern, path.name)]
            for name, pattern in layout.items()
        }
        if all(files.values()):
            break
    else:
        raise DendriticError(
            f"data.root={config.root} holds no CIFAR-10. Give cifar-10-python.tar.gz, "
            "cifar-10-binary.tar.gz, a folder that one unpacks to, or a folder with "
            "train*.parquet and test*.parquet"
        )
    splits = {}
    for name, batches in files.items():
        if len({path.parent for path in batches}) > 1:
            raise DendriticError(f"data.root={config.root} holds several data sets. Name one")
        rows = np.concatenate([_records(path) for path in batches])
        images = np.ascontiguousarray(rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        splits[name] = Split.of_arrays(name, images, rows[:, 0].astype(np.int64))
    origins = {name: f"the official {name} batches" for name in splits}
    partial = any(len(splits[name]) != size for name, size in _SIZES.items())
    return Dataset(CLASSES, splits, str(root), origins, partial=partial)


def _records(path: Path) -> np.ndarray:
    """The official binary layout: a label byte, then the red, green and blue planes."""
    readers = {".bin": lambda path: np.fromfile(path, np.uint8), ".parquet": _from_parquet}
    try:
        rows = readers.get(path.suffix, _from_pickle)(path).reshape(-1, 1 + 3 * 32 * 32)
        if rows[:, 0].max() >= len(CLASSES):
            raise ValueError("a label is not between 0 and 9")
    except (ValueError, KeyError, TypeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise DendriticError(f"{path} cannot be read as a CIFAR-10 batch: {error}") from error
    return rows


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        arrays = module.split(".")[0] == "numpy" and name in _ARRAY_PARTS
        if not arrays and (module, name) != ("_codecs", "encode"):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _from_pickle(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        batch = _ArraysOnly(file, encoding="latin1").load()
    batch = {key.decode() if isinstance(key, bytes) else key: batch[key] for key in batch}
    return np.column_stack([np.array(batch["labels"]).astype(np.uint8), batch["data"]])


def _from_parquet(path: Path) -> np.ndarray:
    def decoded() -> np.ndarray:
        from pyarrow import parquet

        columns = parquet.ParquetFile(path).read().to_pydict()
        rows = np.empty((len(columns["label"]), 1 + 3 * 32 * 32), np.uint8)
        rows[:, 0] = np.array(columns["label"]).astype(np.uint8)
        for row, cell in zip(rows, columns["img"], strict=True):
            image = Image.open(io.BytesIO(cell["bytes"]), formats=["PNG"]).convert("RGB")
            row[1:] = np.asarray(image).transpose(2, 0, 1).ravel()
        return rows

    return cached_array("images", file_digest(path), decoded)
