"""The cache folder. Everything in it can be deleted, and is made again when it is damaged."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from dendritic.errors import DendriticError
from dendritic.files import atomic, digest, file_digest

Arrays = dict[str, np.ndarray]


def cache_dir(section: str) -> Path:
    root = os.environ.get("DENDRITIC_CACHE") or user_cache_path("dendritic", appauthor=False)
    folder = Path(root).expanduser().absolute() / section
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def stamp(path: str | Path) -> str:
    """Changes whenever the file does: ctime moves even if an edit restores size and mtime."""
    try:
        stat = os.stat(path)  # noqa: PTH116  # a Path for each of 100,000 files is slow
    except OSError:
        return "missing"
    return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def has_digest(path: Path, expected: str) -> bool:
    """The file is read again only if it was touched since it last matched."""
    matched = cache_dir("matched") / digest([stamp(path), expected])
    if not matched.exists() and path.is_file() and file_digest(path) == expected:
        matched.touch()
    return matched.exists()


def read_arrays(path: Path) -> Arrays | None:
    """None if the file is absent or fails its CRC."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except Exception:  # damage can fail anywhere in the zip reader or in numpy's header
        return None


def write_arrays(path: Path, arrays: Arrays) -> None:
    with atomic(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def cached_array(section: str, key: object, make: Callable[[], np.ndarray]) -> np.ndarray:
    path = cache_dir(section) / f"{digest(key)}.npz"
    arrays = read_arrays(path)
    if not arrays or digest(key) not in arrays:
        arrays = {digest(key): make()}
        write_arrays(path, arrays)
    return arrays[digest(key)]


def download(url: str, md5: str, name: str, otherwise: str) -> Path:
    from torchvision.datasets.utils import download_url

    path = cache_dir("downloads") / url.rsplit("/", 1)[1]
    with FileLock(f"{path}.lock"):
        checked = cache_dir("matched") / digest([stamp(path), md5])
        if checked.exists():
            return path
        try:
            download_url(url, path.parent, path.name, md5)
        except (OSError, RuntimeError) as error:
            message = f"could not download {name} from {url} ({error}). {otherwise}"
            raise DendriticError(message) from error
        checked.with_name(digest([stamp(path), md5])).touch()
    return path
