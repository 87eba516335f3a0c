"""Links torch, and only what torch itself requires, into the folder given."""

import sys
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement


def link(name: str, folder: Path, seen: set[str]) -> None:
    seen.add(name)
    package = distribution(name)
    for top in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(package.locate_file(top))
    for needed in map(Requirement, package.requires or ()):
        if needed.name not in seen and (needed.marker is None or needed.marker.evaluate()):
            link(needed.name, folder, seen)


link("torch", Path(sys.argv[1]), set())
