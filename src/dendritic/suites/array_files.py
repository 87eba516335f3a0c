"""The .npy files of a folder or a tar archive, memory-mapped where they lie."""

import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.lib import format as npy

from dendritic.cache import cached_array, stamp
from dendritic.errors import DendriticError
from dendritic.files import bytes_digest, digest

Place = tuple[Path, int]  # a file, and where in it an array's header begins


class ArrayFiles:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser()
        self._places: dict[str, Place] = {}
        self._mapped: dict[str, np.ndarray] = {}
        for name, place in _listed(self.root):
            if self._places.setdefault(name, place) != place:
                raise DendriticError(f"{root} holds {name}.npy twice. Name the folder of one copy")

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise DendriticError(f"{self.root} has no {name}.npy")
        if name not in self._mapped:
            try:
                self._mapped[name] = _mapped(*self._places[name])
            except (ValueError, SyntaxError) as error:
                message = f"{name}.npy in {self.root} is damaged or cut short: {error}"
                raise DendriticError(message) from error
        return self._mapped[name]

    def digest(self, names: Sequence[str]) -> str:
        """Of the arrays' values. A file is read again only if it was touched."""

        def read(name: str) -> np.ndarray:
            return np.array(bytes_digest(np.ascontiguousarray(self[name])))

        keys = {name: [stamp(self._places[name][0]), name] for name in names}
        found = {name: cached_array("digests", keys[name], partial(read, name)) for name in names}
        return digest({name: str(value) for name, value in found.items()})


def _listed(root: Path) -> list[tuple[str, Place]]:
    if not root.exists():
        raise DendriticError(f"{root} does not exist")
    if root.is_dir():
        files = [*root.glob("[!.]*.npy")] or [*root.glob("*/[!.]*.npy")]
        archives = [] if files else root.glob("[!.]*.tar")
        inside = [entry for archive in archives for entry in _listed(archive)]
        return [(file.stem, (file, 0)) for file in files] + inside
    try:
        with tarfile.open(root, "r:") as tar:
            members = {PurePosixPath(m.name): m.offset_data for m in tar if m.isfile()}
    except tarfile.TarError as error:
        raise DendriticError(
            f"{root} is not a whole, uncompressed tar archive ({error}). Give that, or the folder "
            "of its .npy files"
        ) from error
    return [(path.stem, (root, at)) for path, at in members.items() if path.match("[!.]*.npy")]


def _mapped(file: Path, offset: int) -> np.ndarray:
    with file.open("rb") as opened:
        opened.seek(offset)
        npy.read_magic(opened)
        shape, is_fortran, dtype = npy.read_array_header_1_0(opened)
        if dtype.kind not in "iuf":
            raise ValueError(f"it holds {dtype}, not numbers")
        order = "F" if is_fortran else "C"
        return np.asarray(np.memmap(file, dtype, "r", opened.tell(), shape, order))  # type: ignore[call-overload]
