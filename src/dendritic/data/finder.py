"""The one way to find a file or folder that a table, list or YAML file names.

The path may come from another machine or be in another letter case. In order of preference:

1. an ending of the path, directly beside the file that names it;
2. the path as written;
3. whatever lies deeper and shares the longest ending with it.

An ending is refused where the rest of the path points elsewhere: a missing `test/images` is not
`train/images`, and a missing `cats/1.png` is not `dogs/1.png`.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from dendritic.data.listing import fold, is_image, name_of, split_in, stem, walk

_SHOWN = 3


class NotFound(ValueError):
    pass


def parts_of(written: str) -> list[str]:
    return [part for part in written.replace("\\", "/").split("/") if part not in ("", ".")]


class Finder:
    """Looks below `root`, which is absolute, as every answer is."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).as_posix()
        self._listings: dict[str, dict[str, list[str]]] = {}

    def child(self, folder: str, name: str) -> str | None:
        """What `folder` holds under this name, in any letter case."""
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            for entry in os.listdir(f"{folder}/") if Path(f"{folder}/").is_dir() else ():  # noqa: PTH208
                self._listings[folder][fold(entry)].append(entry)
        spellings = self._listings[folder].get(fold(name))
        if not spellings:
            return None
        if len(spellings) > 1 and name not in spellings:
            raise ValueError(f"{name!r} could be {' or '.join(sorted(spellings))}")
        return f"{folder}/{name if name in spellings else spellings[0]}"

    def below(self, folder: str, parts: Sequence[str]) -> str | None:
        found: str | None = folder
        for part in parts:
            found = found and self.child(found, part)
        return found

    def find(self, written: str) -> str:
        """A folder, or a file that is not an image."""
        return self._find(written, [self.root], None, image=False)

    def find_image(self, written: str, beside: str, split: str | None = None) -> str:
        """It may lack its extension. `beside` is its list's folder, and `split` settles a tie."""
        homes = [self.root] if beside == self.root else [beside, self.root]
        return self._find(written, homes, split, image=True)

    def _find(self, written: str, homes: list[str], split: str | None, image: bool) -> str:
        parts = parts_of(written)
        if is_image(written) == image:
            for start in range(len(parts)):
                for home in homes:
                    found = self.below(home, parts[start:])
                    if found and not (start and self._contradicts(parts[start - 1], found, home)):
                        return found
            # A bare name can be nowhere else, and 100,000 of them should not each ask the disk.
            for home in homes if len(parts) > 1 or not image else ():
                path = Path(home, os.path.expanduser(written.replace("\\", "/")))  # noqa: PTH111
                if os.path.exists(path):  # noqa: PTH110  # Path.exists raises on a long name
                    return Path(os.path.normpath(path)).as_posix()
        namesakes = self._by_name.get(fold(parts[-1]), []) if parts else []
        namesakes = [path for path in namesakes if is_image(path) == image]
        if len(namesakes) == 1 == len(parts):
            return f"{self.root}/{namesakes[0]}"
        return self._closest(written, namesakes, split)

    @cached_property
    def files(self) -> list[str]:
        """Relative to the root."""
        return list(walk(self.root))

    @cached_property
    def _folders(self) -> set[str]:
        folders: set[str] = set()
        for folder in {path.rpartition("/")[0] for path in self.files}:
            while folder:
                folders.add(folder)
                folder = posixpath.dirname(folder)
        return folders

    @cached_property
    def _folder_names(self) -> set[str]:
        return {fold(name_of(folder)) for folder in self._folders}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """An image is also known without its extension."""
        index = defaultdict(list)
        for path in (*self.files, *sorted(self._folders)):
            index[fold(name_of(path))].append(path)
            if is_image(path):
                index[fold(stem(path))].append(path)
        return index

    def _contradicts(self, dropped: str, found: str, home: str) -> bool:
        """Whether the written folder just before the shared ending rules `found` out."""
        inside = found[len(home) + 1 :].split("/")
        folders = inside[:-1] if is_image(found) else inside
        written_split = split_in(dropped)
        if written_split and (splits := set(filter(None, map(split_in, folders)))):
            return written_split not in splits
        if written_split and not is_image(found):
            return written_split != split_in(name_of(home))
        return fold(dropped) in self._folder_names and fold(dropped) not in map(fold, folders)

    def _closest(self, written: str, namesakes: list[str], split: str | None) -> str:
        parts, ranked = parts_of(written), defaultdict(list)
        for path in namesakes:
            own, shared = path.split("/"), 1
            while shared < min(len(own), len(parts)):
                if fold(own[-1 - shared]) != fold(parts[-1 - shared]):
                    break
                shared += 1
            dropped = parts[-1 - shared] if shared < len(parts) else None
            if dropped and self._contradicts(dropped, f"{self.root}/{path}", self.root):
                continue
            wanted = (dropped and split_in(dropped)) or split
            same_spelling = parts[-1] in (own[-1], stem(path))
            in_split = wanted is not None and wanted in map(split_in, own[:-1])
            ranked[shared, same_spelling, in_split, shared == len(own)].append(path)
        if not ranked:
            raise NotFound(f"nothing is called {written!r}")
        best = ranked[max(ranked)]
        if len(best) > 1:
            raise ValueError(f"{written!r} could be {' or '.join(best[:_SHOWN])}")
        return f"{self.root}/{best[0]}"
