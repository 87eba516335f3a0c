"""What a reader has to say about a user's files, gathered so that it is all said at once."""

from collections.abc import Sequence
from pathlib import Path

from dendritic.cache import cache_dir
from dendritic.errors import DendriticError, counted
from dendritic.files import digest, write_bytes

SHOWN = 20


class Findings:
    """Problems stop a run before it starts. Notes say what was adjusted."""

    def __init__(self, root: Path) -> None:
        self.root, self.prefix = root, f"{root.as_posix()}/"
        self.problems: list[str] = []
        self.notes: list[str] = []

    def problem(self, where: object, what: object) -> None:
        self.problems.append(printable(f"{self.short(where)}: {what}"))

    def note(self, where: object, what: str) -> None:
        self.notes.append(printable(f"{self.short(where)}: {what}"))

    def stop_on_problems(self) -> None:
        if self.problems:
            count = counted(len(self.problems), "problem")
            raise DendriticError(f"{count} in {self.root}:\n{listed(self.problems)}")

    def short(self, where: object) -> str:
        text = where.as_posix() if isinstance(where, Path) else str(where)
        return printable(text.removeprefix(self.prefix))


def printable(text: str) -> str:
    """A file name that is not UTF-8 comes out with escapes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def listed(lines: Sequence[str]) -> str:
    """The first few lines, and the name of a file that has them all."""
    shown = [f"  {line}" for line in lines[:SHOWN]]
    if len(lines) > SHOWN:
        path = cache_dir("findings") / f"{digest(list(lines))}.txt"
        write_bytes(path, "\n".join(lines).encode())
        shown.append(f"  and {len(lines) - SHOWN} more, listed in {path}")
    return "\n".join(shown)
