"""Downloading and unpacking a data set into the cache. The user's folder is only ever read."""

import filecmp
import shutil
import tarfile
import zipfile
from pathlib import Path

from filelock import FileLock

from dendritic.data.listing import split_named, walk
from dendritic.errors import DendriticError
from dendritic.files import cache_dir, digest, file_digest

MAX_UNPACKED_BYTES, MAX_ARCHIVE_FILES = 200 << 30, 5_000_000
# Images and labels barely compress, so anything past this ratio is not a data set.
MAX_EXPANSION = 200
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_ARCHIVES)


def open_root(root: str) -> Path:
    """`data.root` as a path. An archive, or a folder with only archives, is unpacked first."""
    path = Path(root).expanduser()
    if not path.exists():
        raise DendriticError(f"data.root={root} does not exist")
    if path.is_file():
        return unpack([path]) if _is_archive(path) else path
    archives = sorted(p for p in path.iterdir() if _is_archive(p) and not p.name.startswith("."))
    data = (
        p for p in path.iterdir() if p.is_dir() or p.suffix.lower() in (".csv", ".tsv", ".yaml")
    )
    unpacked = any(not p.name.startswith(".") for p in data)
    return unpack(archives) if archives and not unpacked else path


def unpack(archives: list[Path]) -> Path:
    """Into one folder of the cache, once."""
    folder = cache_dir("unpacked") / digest([(p.name, file_digest(p)) for p in archives])
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            draft = folder.with_suffix(".tmp")
            shutil.rmtree(draft, ignore_errors=True)
            try:
                for archive in archives:
                    _extract(archive, draft / "one")
                    _merge(archive, draft / "one", draft / "all")
                (draft / "all").rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def _merge(archive: Path, source: Path, target: Path) -> None:
    """Add one archive's files to the others'. train.zip keeps its name as a folder."""
    target.mkdir(parents=True, exist_ok=True)
    stem = archive.name.partition(".")[0]
    for path in list(walk(source)) if source.exists() else ():
        inside = path.relative_to(source)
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
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise DendriticError(f"{archive} cannot be unpacked: {error}") from error


def download(url: str, md5: str, name: str) -> Path:
    from torchvision.datasets.utils import download_url

    path = cache_dir("downloads") / url.rsplit("/", 1)[1]
    with FileLock(f"{path}.lock"):
        try:
            download_url(url, path.parent, path.name, md5)
        except (OSError, RuntimeError) as error:
            raise DendriticError(
                f"could not download {name} from {url} ({error}). Give a copy with "
                "data.root=PATH, or try experiment=demo, which needs no network"
            ) from error
    return path
