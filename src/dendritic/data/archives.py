"""Downloading and unpacking a data set into the cache. The user's folder is only ever read."""

import filecmp
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from gzip import BadGzipFile
from pathlib import Path

from filelock import FileLock

from dendritic import cache
from dendritic.cache import cache_dir, stamp
from dendritic.data.listing import split_named, walk
from dendritic.errors import DendriticError
from dendritic.files import digest, file_digest, write_bytes

MAX_UNPACKED_BYTES, MAX_ARCHIVE_FILES = 200 << 30, 5_000_000
# Images and labels barely compress, so anything past this ratio is not a data set.
MAX_EXPANSION = 200
# A password is a RuntimeError, and so is a compression method that Python lacks.
_UNREADABLE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, BadGzipFile)
_UNREADABLE += (EOFError, RuntimeError, UnicodeError)  # type: ignore[assignment]
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")
_LABEL_FILES = (".csv", ".tsv", ".yaml")


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_ARCHIVES)


def open_root(root: str) -> Path:
    """`data.root` as an absolute path. An archive, or a folder of them, is unpacked first."""
    path = Path(os.path.normpath(Path(root).expanduser().absolute()))
    if not path.exists():
        raise DendriticError(f"data.root={root} does not exist")
    if path.is_file():
        return unpack([path]) if _is_archive(path) else path
    archives = sorted(p for p in path.iterdir() if _is_archive(p) and not p.name.startswith("."))
    data = (p for p in path.iterdir() if p.is_dir() or p.suffix.lower() in _LABEL_FILES)
    unpacked = any(not p.name.startswith(".") for p in data)
    return unpack(archives) if archives and not unpacked else path


def unpack(archives: list[Path]) -> Path:
    """Into one folder of the cache, and again only if a file there was touched."""
    folder = cache_dir("unpacked") / digest([(p.name, file_digest(p)) for p in archives])
    with FileLock(f"{folder}.lock"):
        seal = folder.with_suffix(".seal")
        if not (folder.exists() and seal.exists() and seal.read_bytes() == _seal(folder)):
            draft = folder.with_suffix(".tmp")
            for stale in (draft, folder):
                shutil.rmtree(stale, ignore_errors=True)
            try:
                for archive in archives:
                    _extract(archive, draft / "one")
                    _merge(archive, draft / "one", draft / "all")
                (draft / "all").rename(folder)
                write_bytes(seal, _seal(folder))
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def _seal(folder: Path) -> bytes:
    return digest([stamp(f"{folder}/{path}") for path in walk(folder)]).encode()


def _merge(archive: Path, source: Path, target: Path) -> None:
    """Add one archive's files to the others'. train.zip keeps its name as a folder."""
    target.mkdir(parents=True, exist_ok=True)
    stem = archive.name.partition(".")[0]
    for inside in map(Path, list(walk(source)) if source.exists() else ()):
        path = source / inside
        in_split = split_named(stem) and not split_named(inside.parts[0])
        place = target / stem / inside if in_split else target / inside
        if place.exists() and not filecmp.cmp(path, place, shallow=False):
            raise DendriticError(f"{archive} and another archive both hold {inside}. Unpack them")
        place.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():  # what it points to is about to move
            raise DendriticError(f"{archive} holds a link, {inside}. Unpack it yourself")
        path.replace(place)


def _extract(archive: Path, folder: Path) -> None:
    limit = min(MAX_UNPACKED_BYTES, max(MAX_EXPANSION * archive.stat().st_size, 64 << 20))

    def check(files: int, size: int) -> None:
        if size > limit or files > MAX_ARCHIVE_FILES:
            raise DendriticError(
                f"{archive} unpacks to more than {limit >> 20:,} MiB or {MAX_ARCHIVE_FILES:,} "
                "files. If you trust it, unpack it yourself and give the folder"
            )

    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                check(len(zipped.infolist()), sum(item.file_size for item in zipped.infolist()))
                zipped.extractall(folder)
            return
        with tarfile.open(archive) as tar:
            size = 0
            for count, member in enumerate(tar, 1):
                size += member.size
                check(count, size)
                tar.extract(member, folder, filter="data")
    except _UNREADABLE as error:
        reason = "it needs a password" if "password" in str(error) else error
        raise DendriticError(
            f"{archive} cannot be unpacked: {reason}. Unpack it yourself and give the folder"
        ) from error


def download(url: str, md5: str, name: str) -> Path:
    advice = "Give a copy with data.root=PATH, or try experiment=demo, which needs no network"
    return cache.download(url, md5, name, advice)
